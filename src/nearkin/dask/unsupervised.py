"""The Dask estimator that finds neighbors without targets."""

from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from nearkin.dask.base import ShardedBase
from nearkin.dask.outputs import finalize_radius_graph, finalize_radius_neighbors
from nearkin.dask.partitions import Collection, Output
from nearkin.errors import InputError
from nearkin.estimators.base import validate_radius
from nearkin.estimators.outputs import check_radius_options
from nearkin.estimators.parameters import MetricLike, MetricParameters, select_constraints
from nearkin.search import SearchParameters


class NearestNeighbors(ShardedBase):
    """Exact search among training rows that stay on the workers of the current Dask client.

    Results equal those of `nearkin.NearestNeighbors` bit for bit.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbors, k.
    radius : float, default=1.0
        The largest distance of a neighbor, inclusive.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        The k-d tree (either tree name) or the scan; "auto" chooses from the data. It affects speed,
        never results.
    leaf_size : int, default=30
        Scales the size of the tree's leaves. It affects speed, never results.
    metric : str, callable or DistanceMetric, default="minkowski"
        A scikit-learn metric other than "precomputed", or a function of two rows.
    p : float, default=2
        The Minkowski power: 1 is Manhattan, 2 Euclidean and infinity Chebyshev.
    metric_params : dict, optional
        Keyword arguments of the metric, such as "w", "V" or "VI".
    n_jobs : int, optional
        Threads for each task. The default is 1, since a worker runs a task on each of its threads.
    verbose : bool, default=False
        Whether to report the progress of searches with local queries on standard error.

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
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from nearkin.dask import NearestNeighbors
    >>> client = Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None)
    >>> X = da.from_array([[0], [3], [4]], chunks=2)
    >>> distances, indices = NearestNeighbors(n_neighbors=1).fit(X).kneighbors()
    >>> indices.compute().tolist()
    [[1], [2], [1]]
    >>> client.close()
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: MetricParameters | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.verbose = verbose

    _parameter_constraints = select_constraints(__init__)

    def fit(self, X: Collection, y: object = None) -> Self:
        """Index each partition of `X` on a worker, and return when all are built.

        Parameters
        ----------
        X : Dask array, Dask data frame or array-like of shape (n_samples, n_features)
            The training rows. Each chunk or partition becomes a shard.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import dask.array as da
        >>> from distributed import Client
        >>> from nearkin.dask import NearestNeighbors
        >>> client = Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None)
        >>> X = da.from_array([[0], [3], [4]], chunks=2)
        >>> NearestNeighbors().fit(X).n_samples_fit_
        3
        >>> client.close()
        """
        self._set_shards(self._build_shards(X))
        return self

    def partial_fit(self, X: Collection, y: object = None) -> Self:
        """Append shards, whose row indices follow those of the earlier rows.

        Parameters
        ----------
        X : Dask array, Dask data frame or array-like of shape (n_samples, n_features)
            The training rows. Each chunk or partition becomes a shard.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import dask.array as da
        >>> from distributed import Client
        >>> from nearkin.dask import NearestNeighbors
        >>> client = Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None)
        >>> X = da.from_array([[0], [3], [4]], chunks=2)
        >>> NearestNeighbors().partial_fit(X).partial_fit(X + 9).kneighbors([[9]], 1)
        (array([[0.]]), array([[3]]))
        >>> client.close()
        """
        self._set_shards(self._build_shards(X, is_partial=True))
        return self

    def _create_radius_parameters(
        self, X: Collection | None, radius: ArrayLike | None
    ) -> SearchParameters:
        query_count, radius = self._count_queries(X), self.radius if radius is None else radius
        if np.isnan(query_count) and np.ndim(radius):
            raise InputError(
                "a radius for each row needs the lengths of X's chunks: use "
                "X.to_dask_array(lengths=True) or X.compute_chunk_sizes()"
            )
        return SearchParameters(radius=validate_radius(radius, query_count))

    def radius_neighbors(
        self,
        X: Collection | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Output:
        """Find the training rows within a radius of each query.

        Parameters
        ----------
        X : Dask collection or array-like of shape (n_queries, n_features), optional
            The queries. By default the training rows, none of which is its own neighbor. The result
            is lazy unless `X` is local.
        radius : float or array-like of shape (n_queries,), optional
            The largest distance of a neighbor, inclusive. The default is the estimator's.
        return_distance : bool, default=True
            Whether to return the distances as well as the indices.
        sort_results : bool, default=False
            Whether to order neighbors by distance and then by index, instead of by index alone.

        Returns
        -------
        distances : ndarray or Dask array of shape (n_queries,) of arrays
            The distances, in float64. Omitted if `return_distance` is False.
        indices : ndarray or Dask array of shape (n_queries,) of arrays
            The indices of the training rows, counted through all the shards.

        Examples
        --------
        >>> import dask.array as da
        >>> from distributed import Client
        >>> from nearkin.dask import NearestNeighbors
        >>> client = Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None)
        >>> X = da.from_array([[0], [3], [4]], chunks=2)
        >>> distances, indices = NearestNeighbors().fit(X).radius_neighbors([[5]], radius=2)
        >>> distances[0], indices[0]
        (array([2., 1.]), array([1, 2]))
        >>> client.close()
        """
        check_radius_options(return_distance, sort_results)
        parameters, empty = self._create_radius_parameters(X, radius), np.empty(0, object)
        build_output = partial(
            finalize_radius_neighbors, sort_results=sort_results, return_distance=return_distance
        )
        meta = (empty, empty) if return_distance else empty
        return self._run_query(X, parameters, build_output, meta)

    def radius_neighbors_graph(
        self,
        X: Collection | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Output:
        """Compute the graph that links each query to the training rows within a radius.

        Parameters
        ----------
        X : Dask collection or array-like of shape (n_queries, n_features), optional
            The queries. By default the training rows, none of which is its own neighbor. The result
            is lazy unless `X` is local.
        radius : float or array-like of shape (n_queries,), optional
            The largest distance of a neighbor, inclusive. The default is the estimator's.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the graph holds ones or distances.
        sort_results : bool, default=False
            Whether to order neighbors by distance and then by index, instead of by index alone.

        Returns
        -------
        sparse matrix or Dask array of shape (n_queries, n_samples_fit)
            The graph, in CSR format. The chunks of a Dask array are CSR matrices.

        Examples
        --------
        >>> import dask.array as da
        >>> from distributed import Client
        >>> from nearkin.dask import NearestNeighbors
        >>> client = Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None)
        >>> X = da.from_array([[0], [3], [4]], chunks=2)
        >>> NearestNeighbors(radius=2).fit(X).radius_neighbors_graph([[5]]).toarray()
        array([[0., 1., 1.]])
        >>> client.close()
        """
        parameters = self._create_radius_parameters(X, radius)
        build_output = partial(
            finalize_radius_graph,
            sort_results=sort_results,
            mode=mode,
            column_count=self.n_samples_fit_,
        )
        return self._run_query(X, parameters, build_output, self._create_empty_graph(mode))
