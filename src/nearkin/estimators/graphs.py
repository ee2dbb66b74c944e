"""Functions that compute the neighbor graph of a set of rows with itself."""

from collections.abc import Callable

from sklearn.base import BaseEstimator

from nearkin.errors import InputError
from nearkin.estimators.features import FeaturesLike
from nearkin.estimators.outputs import Graph
from nearkin.estimators.parameters import MetricLike, MetricParameters, select_constraints
from nearkin.estimators.sklearn_internals import extract_train_data, validate_parameter_constraints
from nearkin.estimators.unsupervised import NearestNeighbors


def _check_arguments(function: Callable[..., Graph], **arguments: object) -> None:
    validate_parameter_constraints(select_constraints(function), arguments, function.__name__)


def _prepare_estimator(
    X: FeaturesLike | BaseEstimator,
    metric: MetricLike,
    p: float | None,
    metric_params: MetricParameters | None,
    n_jobs: int | None,
    recall: float | None = None,
) -> NearestNeighbors:
    """Fit an estimator on `X` or, if `X` is one, check that it has these parameters."""
    if not isinstance(X, BaseEstimator):
        unfitted = NearestNeighbors(
            metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs, recall=recall
        )
        return unfitted.fit(X)
    estimator: NearestNeighbors = X
    expected: dict[str, object] = {"metric": metric, "p": p, "metric_params": metric_params}
    if recall is not None:
        expected["recall"] = recall
    for name, value in expected.items():
        if value is not (actual := getattr(estimator, name, None)) and value != actual:
            raise InputError(
                f"Got {value} for {name}, while the estimator has {actual} for the same parameter."
            )
    return estimator


def _select_queries(
    estimator: NearestNeighbors, include_self: bool | str, mode: str
) -> FeaturesLike | None:
    """Return the training rows, or None, with which a search excludes each row itself."""
    if include_self == "auto":
        include_self = mode == "connectivity"
    return extract_train_data(estimator)[0] if include_self else None


def kneighbors_graph(
    X: FeaturesLike | BaseEstimator,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float | None = 2,
    metric_params: MetricParameters | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    recall: float | None = None,
) -> Graph:
    """Compute the graph that links each row of `X` to its k nearest rows.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features), or fitted estimator
        The rows.
    n_neighbors : int
        The number of neighbors of each row.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether the graph holds ones or distances.
    metric : str, callable or DistanceMetric, default="minkowski"
        A scikit-learn metric, "precomputed", or a function of two rows.
    p : float, default=2
        The Minkowski power: 1 is Manhattan, 2 Euclidean and infinity Chebyshev.
    metric_params : dict, optional
        Keyword arguments of the metric, such as "w", "V" or "VI".
    include_self : bool or "auto", default=False
        Whether a row is its own neighbor. "auto" is True for `mode="connectivity"`.
    n_jobs : int, optional
        The number of threads. None and -1 use every core available to the process.
    recall : float, optional
        Allows a faster search that finds at least this share of the true neighbors, on average.
        By default the search is exact, unless `X` is an estimator with a `recall`.

    Returns
    -------
    sparse matrix of shape (n_samples, n_samples)
        The graph, in CSR format.

    Examples
    --------
    >>> kneighbors_graph([[0], [3], [4]], 1).indices.tolist()
    [1, 2, 1]
    """
    _check_arguments(
        kneighbors_graph, n_neighbors=n_neighbors, mode=mode, include_self=include_self
    )
    estimator = _prepare_estimator(X, metric, p, metric_params, n_jobs, recall)
    queries = _select_queries(estimator, include_self, mode)
    return estimator.kneighbors_graph(queries, n_neighbors, mode)


def radius_neighbors_graph(
    X: FeaturesLike | BaseEstimator,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float | None = 2,
    metric_params: MetricParameters | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Graph:
    """Compute the graph that links each row of `X` to the rows within a radius.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features), or fitted estimator
        The rows.
    radius : float
        The largest distance of a neighbor, inclusive.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether the graph holds ones or distances.
    metric : str, callable or DistanceMetric, default="minkowski"
        A scikit-learn metric, "precomputed", or a function of two rows.
    p : float, default=2
        The Minkowski power: 1 is Manhattan, 2 Euclidean and infinity Chebyshev.
    metric_params : dict, optional
        Keyword arguments of the metric, such as "w", "V" or "VI".
    include_self : bool or "auto", default=False
        Whether a row is its own neighbor. "auto" is True for `mode="connectivity"`.
    n_jobs : int, optional
        The number of threads. None and -1 use every core available to the process.

    Returns
    -------
    sparse matrix of shape (n_samples, n_samples)
        The graph, in CSR format.

    Examples
    --------
    >>> radius_neighbors_graph([[0], [3], [4]], 1.5).toarray().tolist()
    [[0.0, 0.0, 0.0], [0.0, 0.0, 1.0], [0.0, 1.0, 0.0]]
    """
    _check_arguments(radius_neighbors_graph, radius=radius, mode=mode, include_self=include_self)
    estimator = _prepare_estimator(X, metric, p, metric_params, n_jobs)
    queries = _select_queries(estimator, include_self, mode)
    return estimator.radius_neighbors_graph(queries, radius, mode)
