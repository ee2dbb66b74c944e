"""The regressors."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors
from sklearn.base import MultiOutputMixin, RegressorMixin

from nearkin.estimators.base import validate_radius
from nearkin.estimators.features import FeaturesLike
from nearkin.estimators.mixins import NumericTargetMixin
from nearkin.estimators.outputs import extract_means
from nearkin.estimators.parameters import (
    MetricLike,
    MetricParameters,
    select_constraints,
)
from nearkin.estimators.queries import KNeighborsMixin, RadiusNeighborsMixin
from nearkin.estimators.supervised import SupervisedBase
from nearkin.search.calibration import check_recall
from nearkin.voting import VoteParameters
from nearkin.voting.weights import Weighting


# This order puts nearkin's methods before those of scikit-learn's class, and its mixins after.
class RegressorBase(SupervisedBase, NumericTargetMixin, RegressorMixin, MultiOutputMixin):
    """Adds `predict` to a local regressor."""

    def predict(self, X: FeaturesLike | None) -> np.ndarray:
        """Predict the weighted mean of the targets of each query's neighbors.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            The queries. With None, each training row is predicted from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The predictions, in float64. NaN for a query without a weighted neighbor.

        Examples
        --------
        >>> model = KNeighborsRegressor(2).fit([[0], [1], [5]], [10, 20, 90])
        >>> model.predict([[0.4]]), model.predict(None)
        (array([15.]), array([55., 50., 15.]))
        """
        (result,) = self._compute_votes(X)
        return extract_means(
            result, self._training_set.target_shape, isinstance(self, RadiusNeighborsMixin)
        )


class KNeighborsRegressor(KNeighborsMixin, RegressorBase, neighbors.KNeighborsRegressor):
    """Regressor that predicts the mean target of the k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbors, k.
    weights : {"uniform", "distance", "distance_squared", "gaussian"} or callable, default="uniform"
        The weight of a vote at distance d: 1, 1 / d, 1 / d**2, or exp(-2 * (d / r)**2) where r is
        the distance of the farthest voter. With 1 / d and 1 / d**2, neighbors at distance 0 take
        all the weight. A callable maps an array of distances to weights of the same shape.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        The k-d tree (either tree name) or the scan; "auto" chooses from the data. It affects speed,
        never results.
    leaf_size : int, default=30
        Scales the size of the tree's leaves. It affects speed, never results.
    p : float, default=2
        The Minkowski power: 1 is Manhattan, 2 Euclidean and infinity Chebyshev.
    metric : str, callable or DistanceMetric, default="minkowski"
        A scikit-learn metric, "precomputed", or a function of two rows.
    metric_params : dict, optional
        Keyword arguments of the metric, such as "w", "V" or "VI".
    n_jobs : int, optional
        The number of threads. None and -1 use every core available to the process.
    ties : {"share", "first"}, default="share"
        Whether rows tied at the k-th distance share the remaining votes, or the rows with the
        lowest indices take them.
    verbose : bool, default=False
        Whether to report the progress of searches on standard error.
    device : {"cpu", "cuda"}, default="cpu"
        "cuda" searches dense rows by Euclidean or cosine distance on an NVIDIA GPU, with the same
        results. It needs the extra `gpu`, and overrides `algorithm`.
    recall : float, optional
        Allows a faster k-neighbors search that finds at least this share of the true neighbors, on
        average; see `measured_recall_`. Distances stay exact. By default the search is exact.

    Attributes
    ----------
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
    >>> KNeighborsRegressor(2).fit([[0], [1], [5]], [10, 20, 90]).predict([[0.4]]).tolist()
    [15.0]
    """

    # scikit-learn's class takes no weights in `fit`, so metadata routing sends none by default.
    __metadata_request__fit: ClassVar = {"sample_weight": False}

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: MetricParameters | None = None,
        n_jobs: int | None = None,
        ties: str = "share",
        verbose: bool = False,
        device: str = "cpu",
        recall: float | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.ties = ties
        self.verbose = verbose
        self.device = device
        self.recall = recall

    _parameter_constraints = select_constraints(__init__)

    def _get_vote_parameters(self, query_count: int, exclude_self: bool) -> VoteParameters:
        k = self._validate_k(self.n_neighbors, query_count, exclude_self)
        return VoteParameters(
            (k,), (self.weights or "uniform",), self.ties, recall=check_recall(self.recall)
        )

    def partial_fit(
        self, X: FeaturesLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Append training rows. Results equal those of one `fit` on all the rows so far.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to append.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's vote. A row of weight 0 is never a neighbor.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> model = KNeighborsRegressor(2).partial_fit([[0]], [10]).partial_fit([[1]], [20])
        >>> model.predict([[0]])
        array([15.])
        """
        self._set_training_set(self._extend_training_set(X, y, sample_weight))
        return self


class RadiusNeighborsRegressor(
    RadiusNeighborsMixin, RegressorBase, neighbors.RadiusNeighborsRegressor
):
    """Regressor that predicts the mean target of the training rows within a radius.

    A query without neighbors gets NaN, with a warning.

    Parameters
    ----------
    radius : float, default=1.0
        The largest distance of a neighbor, inclusive.
    weights : {"uniform", "distance", "distance_squared", "gaussian"} or callable, default="uniform"
        The weight of a vote at distance d: 1, 1 / d, 1 / d**2, or exp(-2 * (d / r)**2) where r is
        the distance of the farthest voter. With 1 / d and 1 / d**2, neighbors at distance 0 take
        all the weight. A callable maps an array of distances to weights of the same shape.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        The k-d tree (either tree name) or the scan; "auto" chooses from the data. It affects speed,
        never results.
    leaf_size : int, default=30
        Scales the size of the tree's leaves. It affects speed, never results.
    p : float, default=2
        The Minkowski power: 1 is Manhattan, 2 Euclidean and infinity Chebyshev.
    metric : str, callable or DistanceMetric, default="minkowski"
        A scikit-learn metric, "precomputed", or a function of two rows.
    metric_params : dict, optional
        Keyword arguments of the metric, such as "w", "V" or "VI".
    n_jobs : int, optional
        The number of threads. None and -1 use every core available to the process.
    verbose : bool, default=False
        Whether to report the progress of searches on standard error.

    Attributes
    ----------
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
    >>> RadiusNeighborsRegressor(2).fit([[0], [1], [5]], [10, 20, 90]).predict([[4]]).tolist()
    [90.0]
    """

    # scikit-learn's class takes no weights in `fit`, so metadata routing sends none by default.
    __metadata_request__fit: ClassVar = {"sample_weight": False}

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weighting | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: MetricParameters | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.verbose = verbose

    _parameter_constraints = select_constraints(__init__)

    def _get_vote_parameters(self, query_count: int, exclude_self: bool) -> VoteParameters:
        radius = validate_radius(self.radius, query_count)
        return VoteParameters(weightings=(self.weights or "uniform",), radius=radius)

    def partial_fit(
        self, X: FeaturesLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Append training rows. Results equal those of one `fit` on all the rows so far.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to append.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's vote. A row of weight 0 is never a neighbor.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> model = RadiusNeighborsRegressor(2).partial_fit([[0]], [10]).partial_fit([[1]], [20])
        >>> model.predict([[0]])
        array([15.])
        """
        self._set_training_set(self._extend_training_set(X, y, sample_weight))
        return self
