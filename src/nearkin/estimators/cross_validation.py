"""The estimators that select k and the weighting by cross-validation."""

from collections.abc import Sequence
from numbers import Integral

from nearkin.estimators.classification import ClassifierBase
from nearkin.estimators.grid_search import GridSearchMixin, SplitterLike
from nearkin.estimators.parameters import (
    ClassWeight,
    MetricLike,
    MetricParameters,
    select_constraints,
)
from nearkin.estimators.regression import RegressorBase
from nearkin.estimators.scoring import Scorer
from nearkin.voting.weights import Weighting

_DEFAULT_KS = tuple(range(1, 31))
_DEFAULT_WEIGHTINGS = ("uniform", "distance")
_GRID_CONSTRAINTS: dict[str, list[object]] = {
    "n_neighbors": [Integral, range, "array-like"],
    "weights": [str, callable, "array-like"],
}


class KNeighborsClassifierCV(GridSearchMixin, ClassifierBase):
    """A k-neighbors classifier that selects k and the weighting, from one search for each fold.

    Parameters
    ----------
    n_neighbors : int or sequence of int, default=(1, 2, ..., 30)
        The values of k to try.
    weights : str, callable or sequence of those, default=("uniform", "distance")
        The weightings to try: "uniform", "distance", "distance_squared", "gaussian", or functions
        from an array of distances to weights.
    cv : int, splitter or iterable of splits, optional
        As in `GridSearchCV`, but the default is leave-one-out.
    scoring : str or callable, optional
        A scikit-learn scorer. The default is accuracy, weighted by `class_weight`.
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
    split_vote : {"first", "nearest"}, default="first"
        Which class wins among equal vote totals: the first in sorted order, or the one whose
        neighbors are nearer on average.
    class_weight : dict, list of dict or "balanced", optional
        Multiplies the votes of each class. A list has one dict for each output; "balanced" gives
        every class the same total weight.
    verbose : bool, default=False
        Whether to report the progress of searches on standard error.
    device : {"cpu", "cuda"}, default="cpu"
        "cuda" searches dense rows by Euclidean or cosine distance on an NVIDIA GPU, with the same
        results. It needs the extra `gpu`, and overrides `algorithm`.

    Attributes
    ----------
    cv_results_ : dict
        The parameters, scores and rank of each setting, with the keys of `GridSearchCV`. A k that a
        fold is too small for scores NaN.
    best_params_ : dict
        The "n_neighbors" and "weights" with the highest mean score, which predictions use.
    best_score_ : float
        The mean score of that setting.
    best_index_ : int
        Its index in `cv_results_`.
    n_splits_ : int
        The number of folds. Leave-one-out counts as one.
    classes_ : ndarray of shape (n_classes,), or a list of them for several outputs
        The sorted class labels.
    outputs_2d_ : bool
        Whether `y` has several columns.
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
    >>> X, y = [[0], [1], [2], [10], [11], [12]], list("aaabbb")
    >>> KNeighborsClassifierCV([1, 5], weights=["uniform"]).fit(X, y).best_params_
    {'n_neighbors': 1, 'weights': 'uniform'}
    """

    def __init__(
        self,
        n_neighbors: int | Sequence[int] = _DEFAULT_KS,
        *,
        weights: Weighting | Sequence[Weighting] = _DEFAULT_WEIGHTINGS,
        cv: SplitterLike = None,
        scoring: str | Scorer | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: MetricParameters | None = None,
        n_jobs: int | None = None,
        ties: str = "share",
        split_vote: str = "first",
        class_weight: ClassWeight = None,
        verbose: bool = False,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.cv = cv
        self.scoring = scoring
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.ties = ties
        self.split_vote = split_vote
        self.class_weight = class_weight
        self.verbose = verbose
        self.device = device

    _parameter_constraints = select_constraints(__init__) | _GRID_CONSTRAINTS


class KNeighborsRegressorCV(GridSearchMixin, RegressorBase):
    """A k-neighbors regressor that selects k and the weighting, from one search for each fold.

    Parameters
    ----------
    n_neighbors : int or sequence of int, default=(1, 2, ..., 30)
        The values of k to try.
    weights : str, callable or sequence of those, default=("uniform", "distance")
        The weightings to try: "uniform", "distance", "distance_squared", "gaussian", or functions
        from an array of distances to weights.
    cv : int, splitter or iterable of splits, optional
        As in `GridSearchCV`, but the default is leave-one-out.
    scoring : str or callable, optional
        A scikit-learn scorer. The default is R².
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

    Attributes
    ----------
    cv_results_ : dict
        The parameters, scores and rank of each setting, with the keys of `GridSearchCV`. A k that a
        fold is too small for scores NaN.
    best_params_ : dict
        The "n_neighbors" and "weights" with the highest mean score, which predictions use.
    best_score_ : float
        The mean score of that setting.
    best_index_ : int
        Its index in `cv_results_`.
    n_splits_ : int
        The number of folds. Leave-one-out counts as one.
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
    >>> X = [[x] for x in range(20)]
    >>> KNeighborsRegressorCV([1, 2, 9], weights=["uniform"]).fit(X, range(20)).best_params_
    {'n_neighbors': 1, 'weights': 'uniform'}
    """

    def __init__(
        self,
        n_neighbors: int | Sequence[int] = _DEFAULT_KS,
        *,
        weights: Weighting | Sequence[Weighting] = _DEFAULT_WEIGHTINGS,
        cv: SplitterLike = None,
        scoring: str | Scorer | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: MetricParameters | None = None,
        n_jobs: int | None = None,
        ties: str = "share",
        verbose: bool = False,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.cv = cv
        self.scoring = scoring
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.ties = ties
        self.verbose = verbose
        self.device = device

    _parameter_constraints = select_constraints(__init__) | _GRID_CONSTRAINTS
