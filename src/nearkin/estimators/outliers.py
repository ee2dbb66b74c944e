"""The local outlier factor."""

import warnings
from typing import Self

import numpy as np
from sklearn import neighbors
from sklearn.utils.metaestimators import available_if

from nearkin.estimators.features import FeaturesLike
from nearkin.estimators.parameters import (
    PACKAGE_PREFIXES,
    MetricLike,
    MetricParameters,
    select_constraints,
)
from nearkin.estimators.queries import KNeighborsMixin
from nearkin.voting.outlier_factors import compute_outlier_factors

_DEFAULT_OFFSET = -1.5  # From the paper that defines the factor.
_MAX_MEANINGFUL_FACTOR = 1e7  # A larger one comes from a neighbor with k or more duplicates.


def _check_novelty(estimator: LocalOutlierFactor) -> bool:
    if not estimator.novelty:
        raise AttributeError(
            "score_samples is not available when novelty=False. Read the training rows' scores "
            "from negative_outlier_factor_, or pass novelty=True to score new rows."
        )
    return True


class LocalOutlierFactor(KNeighborsMixin, neighbors.LocalOutlierFactor):
    """Outlier detector that compares the density around a row with that around its neighbors.

    Rows tied at the k-th distance share the remaining weight, so row order changes no score.

    Parameters
    ----------
    n_neighbors : int, default=20
        The number of neighbors, k. With fewer other rows, all of them are used.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        The k-d tree (either tree name) or the scan; "auto" chooses from the data. It affects speed,
        never results.
    leaf_size : int, default=30
        Scales the size of the tree's leaves. It affects speed, never results.
    metric : str, callable or DistanceMetric, default="minkowski"
        A scikit-learn metric, "precomputed", or a function of two rows.
    p : float, default=2
        The Minkowski power: 1 is Manhattan, 2 Euclidean and infinity Chebyshev.
    metric_params : dict, optional
        Keyword arguments of the metric, such as "w", "V" or "VI".
    contamination : "auto" or float, default="auto"
        The fraction of training rows that are outliers, up to 0.5. With "auto", they are the rows
        whose factor exceeds 1.5.
    novelty : bool, default=False
        If False, `fit_predict` labels the training rows. If True, `predict`, `decision_function`
        and `score_samples` take new rows.
    n_jobs : int, optional
        The number of threads. None and -1 use every core available to the process.
    verbose : bool, default=False
        Whether to report the progress of searches on standard error.
    device : {"cpu", "cuda"}, default="cpu"
        "cuda" searches dense rows by Euclidean or cosine distance on an NVIDIA GPU, with the same
        results. It needs the extra `gpu`, and overrides `algorithm`.

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        Minus the factor of each training row: about -1 inside a cluster, and lower for an outlier.
    n_neighbors_ : int
        The number of neighbors in use.
    offset_ : float
        The score below which a row is an outlier.
    effective_metric_ : str or callable
        The metric in use, such as "euclidean" for "minkowski" with p=2.
    effective_metric_params_ : dict
        Its keyword arguments.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of `X`, if it has names and all are strings.
    n_samples_fit_ : int
        The number of training rows.

    Examples
    --------
    >>> LocalOutlierFactor(2).fit_predict([[0], [1], [2], [3], [50]]).tolist()
    [1, 1, 1, 1, -1]
    """

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: MetricParameters | None = None,
        contamination: str | float = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.contamination = contamination
        self.novelty = novelty
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    _parameter_constraints = select_constraints(__init__)

    def fit(self, X: FeaturesLike, y: object = None) -> Self:
        """Store a copy of the training rows, and compute their outlier factors.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. A large memory map is not copied.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> LocalOutlierFactor(1).fit([[0], [1], [2], [12]]).negative_outlier_factor_.round(3)
        array([ -1.,  -1.,  -1., -10.])
        """
        self._fit_index(X)
        try:
            self._fit_factors()
        except BaseException:
            self._mark_unfitted()  # The previous fit's densities belong to other rows.
            raise
        return self

    def _fit_factors(self) -> None:
        row_count = self.n_samples_fit_
        if self.n_neighbors > row_count:
            warnings.warn(
                f"n_neighbors ({self.n_neighbors}) is greater than the total number of samples "
                f"({row_count}). n_neighbors will be set to (n_samples - 1) for estimation.",
                skip_file_prefixes=PACKAGE_PREFIXES,
            )
        k = max(min(int(self.n_neighbors), row_count - 1), 1)
        self.n_neighbors_ = self._validate_k(k, row_count, exclude_self=True)
        self._densities = compute_outlier_factors(self._index, k, self._create_executor())
        factors = self._densities.factors
        self.negative_outlier_factor_ = _convert_to_scores(factors, self._is_float32)
        if isinstance(self.contamination, str):
            self.offset_ = _DEFAULT_OFFSET
        else:
            self.offset_ = np.percentile(self.negative_outlier_factor_, 100.0 * self.contamination)
        if factors.max() > _MAX_MEANINGFUL_FACTOR and not self.novelty:
            warnings.warn(
                "Duplicate values are leading to incorrect results. Increase the number of "
                "neighbors for more accurate results.",
                skip_file_prefixes=PACKAGE_PREFIXES,
            )

    @available_if(_check_novelty)  # type: ignore[untyped-decorator]
    def score_samples(self, X: FeaturesLike) -> np.ndarray:
        """Compute minus the outlier factor of new rows. It needs `novelty=True`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
            The queries. A training row among them is its own neighbor.

        Returns
        -------
        ndarray of shape (n_queries,)
            The scores: about -1 inside a cluster, and lower for an outlier.

        Examples
        --------
        >>> model = LocalOutlierFactor(1, novelty=True).fit([[0], [1], [2]])
        >>> model.score_samples([[1.5], [12]]).round(3)
        array([ -1., -10.])
        """
        queries = self._validate_queries(X)
        factors = self._densities.score_queries(self._index, queries, self._create_executor())
        return _convert_to_scores(factors, self._is_float32 and queries.dtype == np.float32)


def _convert_to_scores(factors: np.ndarray, is_float32: bool) -> np.ndarray:
    """Return minus `factors`, in the dtype that scikit-learn returns."""
    return (-factors).astype(np.float32 if is_float32 else np.float64)
