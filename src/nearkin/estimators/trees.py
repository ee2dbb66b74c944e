"""`KDTree` and `BallTree`: scikit-learn's tree interface on an `Index`."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors
from sklearn.utils import check_array

from nearkin.errors import InputError
from nearkin.estimators.base import validate_radius
from nearkin.estimators.features import is_numeric_array
from nearkin.estimators.outputs import check_radius_options, split_by_query
from nearkin.estimators.parameters import IndexSpec, MetricLike
from nearkin.estimators.sklearn_internals import get_tree_metric
from nearkin.parallel import Executor

_PROBE_ROW_COUNT = 2  # The fewest rows on which scikit-learn's tree calls its metric.


def _delegate(name: str) -> property:
    """Return a property that reads `name` from scikit-learn's own tree of the same rows."""
    return property(
        lambda tree: getattr(tree._sklearn_tree, name),
        doc=f"scikit-learn's `{name}`, from a tree of its own that is built at the first use.",
    )


def _convert_rows(X: ArrayLike, name: str) -> np.ndarray:
    if is_numeric_array(X):
        return X
    rows: np.ndarray = check_array(X, dtype=np.float64, estimator=name)
    return rows


class _TreeBase:
    """The searches of both trees. Whatever depends on scikit-learn's nodes is left to its tree."""

    _sklearn_class: ClassVar[type]

    def __init__(
        self,
        data: ArrayLike,
        leaf_size: int = 40,
        metric: MetricLike = "minkowski",
        sample_weight: ArrayLike | None = None,
        *,
        n_jobs: int | None = None,
        **kwargs: object,
    ) -> None:
        rows = _convert_rows(data, type(self).__name__)
        # A tiny tree checks the arguments, so that the same programs are valid with either library.
        probe = self._sklearn_class(rows[:_PROBE_ROW_COUNT], leaf_size, metric, **kwargs)
        self._metric, self._leaf_size, self._n_jobs = get_tree_metric(probe), leaf_size, n_jobs
        self._sample_weight = None if sample_weight is None else np.array(sample_weight, np.float64)
        # Only when asked for a tree does the planner assume that a function is a true metric.
        algorithm = "ball_tree" if callable(metric) or metric == "pyfunc" else "auto"
        index_spec = IndexSpec(self._metric, {}, 2, algorithm, leaf_size, device="cpu")
        self._index = index_spec.create_index(rows, None, n_jobs)

    def __getstate__(self) -> dict[str, Any]:
        cached_names = "data", "_sklearn_tree"
        return {name: value for name, value in vars(self).items() if name not in cached_names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    @cached_property
    def data(self) -> np.ndarray:
        """The training rows, as a read-only float64 array."""
        rows: np.ndarray = np.asarray(self._index.train_data, np.float64).view()
        rows.flags.writeable = False
        return rows

    @cached_property
    def _sklearn_tree(self) -> object:
        return self._sklearn_class(self.data, self._leaf_size, self._metric, self._sample_weight)

    kernel_density = _delegate("kernel_density")
    two_point_correlation = _delegate("two_point_correlation")
    get_arrays = _delegate("get_arrays")
    get_tree_stats = _delegate("get_tree_stats")
    get_n_calls = _delegate("get_n_calls")
    reset_n_calls = _delegate("reset_n_calls")
    idx_array = _delegate("idx_array")
    node_data = _delegate("node_data")
    node_bounds = _delegate("node_bounds")
    sample_weight = _delegate("sample_weight")
    sum_weight = _delegate("sum_weight")

    def _validate_queries(self, X: ArrayLike) -> np.ndarray:
        queries = _convert_rows(X, type(self).__name__)
        if queries.shape[1] != self._index.feature_count:
            raise InputError(
                "query data dimension must match training data dimension: X has "
                f"{queries.shape[1]} features, and the tree has {self._index.feature_count}"
            )
        return queries

    def query(
        self,
        X: ArrayLike,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Find the nearest training rows of each query, ordered by distance and then by index.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.
        k : int, default=1
            The number of neighbors.
        return_distance : bool, default=True
            Whether to return the distances as well as the indices.
        dualtree : bool, default=False
            Ignored.
        breadth_first : bool, default=False
            Ignored.
        sort_results : bool, default=True
            Ignored: the results are always sorted.

        Returns
        -------
        distances : ndarray of shape (n_queries, k)
            The distances, in float64. Omitted if `return_distance` is False.
        indices : ndarray of shape (n_queries, k)
            The indices of the training rows.

        Examples
        --------
        >>> KDTree([[0], [3], [4]]).query([[5]], k=2)
        (array([[1., 2.]]), array([[2, 1]]))
        """
        queries, row_count = self._validate_queries(X), self._index.valid_row_count
        if not isinstance(k, int | np.integer):
            raise TypeError(f"k must be an integer, but it is {k!r}")
        if not 1 <= k <= row_count:
            raise InputError(
                "k must be less than or equal to the number of training points, and at least 1: "
                f"k is {k}, and the tree has {row_count} rows"
            )
        distances, indices = self._index.search_knn(queries, int(k), Executor(self._n_jobs))
        return (distances, indices) if return_distance else indices

    def query_radius(
        self,
        X: ArrayLike,
        r: ArrayLike,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Find or count the training rows within a radius of each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.
        r : float or array-like of shape (n_queries,)
            The largest distance of a neighbor, inclusive.
        return_distance : bool, default=False
            Whether to return the distances as well as the indices.
        count_only : bool, default=False
            Whether to return only the number of neighbors of each query.
        sort_results : bool, default=False
            Whether to order neighbors by distance and then by index, instead of by index alone.

        Returns
        -------
        indices : ndarray of shape (n_queries,) of arrays
            The indices of the training rows. With `count_only`, an array of their numbers.
        distances : ndarray of shape (n_queries,) of arrays
            The distances, in float64. Only with `return_distance`.

        Examples
        --------
        >>> tree = KDTree([[0], [3], [4]])
        >>> tree.query_radius([[5]], r=2)[0], tree.query_radius([[5]], r=2, count_only=True)
        (array([1, 2]), array([2]))
        """
        if count_only and return_distance:
            raise InputError("count_only and return_distance cannot both be true")
        check_radius_options(return_distance, sort_results)
        queries, executor = self._validate_queries(X), Executor(self._n_jobs)
        radii = validate_radius(np.squeeze(r) if np.size(r) == 1 else r, len(queries))
        if count_only:
            return self._index.count_radius(queries, radii, executor)
        if not return_distance:
            return self._index.list_radius_rows(queries, radii, executor)
        result = self._index.search_radius(queries, radii, executor, sort_by_row=not sort_results)
        distances, indices = split_by_query(result, return_distance)
        return indices, distances


class KDTree(_TreeBase, neighbors.KDTree):
    """Exact neighbor search with the interface of scikit-learn's `KDTree`.

    The back end is chosen from the data, so the search stays fast where a tree would not.

    Parameters
    ----------
    data : array-like of shape (n_samples, n_features)
        The training rows, which are copied.
    leaf_size : int, default=40
        Scales the size of the tree's leaves. It affects speed, never results.
    metric : str or DistanceMetric, default="minkowski"
        One of `KDTree.valid_metrics`. Without `p`, "minkowski" is Euclidean.
    sample_weight : array-like of shape (n_samples,), optional
        The weight of each row in `kernel_density`.
    n_jobs : int, optional
        The number of threads. None and -1 use every core available to the process.
    kwargs : dict
        Keyword arguments of the metric, such as `p`.

    Examples
    --------
    >>> KDTree([[0, 0], [3, 4]], metric="manhattan").query([[0, 1]], k=2)
    (array([[1., 6.]]), array([[0, 1]]))
    """

    _sklearn_class = neighbors.KDTree


class BallTree(_TreeBase, neighbors.BallTree):
    """Exact neighbor search with the interface of scikit-learn's `BallTree`.

    The back end is chosen from the data, so the search stays fast where a tree would not.

    Parameters
    ----------
    data : array-like of shape (n_samples, n_features)
        The training rows, which are copied.
    leaf_size : int, default=40
        Scales the size of the tree's leaves. It affects speed, never results.
    metric : str, callable or DistanceMetric, default="minkowski"
        One of `BallTree.valid_metrics`, or a function of two rows that obeys the triangle
        inequality. Without `p`, "minkowski" is Euclidean.
    sample_weight : array-like of shape (n_samples,), optional
        The weight of each row in `kernel_density`.
    n_jobs : int, optional
        The number of threads. None and -1 use every core available to the process.
    kwargs : dict
        Keyword arguments of the metric, such as `p` or `V`.

    Examples
    --------
    >>> cities = np.radians([[48.86, 2.35], [40.71, -74.01]])
    >>> distances, _ = BallTree(cities, metric="haversine").query(np.radians([[51.51, -0.13]]))
    >>> round(distances.item() * 6371)
    343
    """

    _sklearn_class = neighbors.BallTree
