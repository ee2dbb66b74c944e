"""The methods that return neighbors, as arrays or graphs."""

from typing import Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from nearkin.estimators.base import LocalNeighborsBase, validate_radius
from nearkin.estimators.features import FeaturesLike
from nearkin.estimators.outputs import (
    Graph,
    build_graph,
    build_knn_graph,
    check_graph_mode,
    check_radius_options,
    drop_self_neighbors,
    drop_self_radius_neighbors,
    split_by_query,
)
from nearkin.search import SearchResult
from nearkin.search.calibration import check_recall


class KNeighborsMixin(LocalNeighborsBase):
    """Adds `kneighbors` and `kneighbors_graph`."""

    recall: float | None = None

    @property
    def measured_recall_(self) -> float:
        """The recall of the latest search with a `recall`, on its sample; 1.0 if it was exact."""
        self._check_fitted()
        if self._index.measured_recall is None:
            raise AttributeError("measured_recall_ exists only after a search with a recall")
        return self._index.measured_recall

    def _get_default_k(self) -> int:
        k: int = self.n_neighbors
        return k

    @overload
    def kneighbors(
        self,
        X: FeaturesLike | None = None,
        n_neighbors: int | None = None,
        return_distance: Literal[True] = True,
    ) -> tuple[np.ndarray, np.ndarray]: ...

    @overload
    def kneighbors(
        self,
        X: FeaturesLike | None = None,
        n_neighbors: int | None = None,
        *,
        return_distance: Literal[False],
    ) -> np.ndarray: ...

    @overload
    def kneighbors(
        self,
        X: FeaturesLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]: ...

    def kneighbors(
        self,
        X: FeaturesLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Find the nearest training rows of each query, ordered by distance and then by index.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            The queries. By default the training rows, none of which is its own neighbor.
        n_neighbors : int, optional
            The number of neighbors. The default is the estimator's.
        return_distance : bool, default=True
            Whether to return the distances as well as the indices.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            The distances, in float64. Omitted if `return_distance` is False.
        indices : ndarray of shape (n_queries, n_neighbors)
            The indices of the training rows.

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> NearestNeighbors().fit([[0], [3], [4]]).kneighbors([[5]], n_neighbors=2)
        (array([[1., 2.]]), array([[2, 1]]))
        """
        queries, exclude_self = self._resolve_queries(X), X is None
        k = self._get_default_k() if n_neighbors is None else n_neighbors
        k = self._validate_k(k, queries.shape[0], exclude_self)
        distances, indices = self._index.search_knn(
            queries, k + exclude_self, self._create_executor(), recall=check_recall(self.recall)
        )
        if exclude_self:
            distances, indices = drop_self_neighbors(distances, indices, self._index.valid_mask)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self,
        X: FeaturesLike | None = None,
        n_neighbors: int | None = None,
        mode: str = "connectivity",
    ) -> Graph:
        """Compute the graph that links each query to its nearest training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            The queries. By default the training rows, none of which is its own neighbor.
        n_neighbors : int, optional
            The number of neighbors. The default is the estimator's.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the graph holds ones or distances.

        Returns
        -------
        sparse matrix of shape (n_queries, n_samples_fit)
            The graph, in CSR format.

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> model = NearestNeighbors(n_neighbors=2).fit([[0], [3], [4]])
        >>> model.kneighbors_graph([[5]], mode="distance").toarray()
        array([[0., 2., 1.]])
        """
        self._check_fitted()
        check_graph_mode(mode)
        distances, indices = self.kneighbors(X, n_neighbors)
        return build_knn_graph(distances, indices, mode, self.n_samples_fit_)


class RadiusNeighborsMixin(LocalNeighborsBase):
    """Adds `radius_neighbors` and `radius_neighbors_graph`."""

    radius: float

    def _search_radius(
        self, X: FeaturesLike | None, radius: ArrayLike | None, sort_results: bool
    ) -> SearchResult:
        queries = self._resolve_queries(X)
        radii = validate_radius(self.radius if radius is None else radius, queries.shape[0])
        executor = self._create_executor()
        result = self._index.search_radius(queries, radii, executor, sort_by_row=not sort_results)
        return drop_self_radius_neighbors(result) if X is None else result

    @overload
    def radius_neighbors(
        self,
        X: FeaturesLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: Literal[True] = True,
        sort_results: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]: ...

    @overload
    def radius_neighbors(
        self,
        X: FeaturesLike | None = None,
        radius: ArrayLike | None = None,
        *,
        return_distance: Literal[False],
        sort_results: bool = False,
    ) -> np.ndarray: ...

    @overload
    def radius_neighbors(
        self,
        X: FeaturesLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]: ...

    def radius_neighbors(
        self,
        X: FeaturesLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Find the training rows within a radius of each query.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            The queries. By default the training rows, none of which is its own neighbor.
        radius : float or array-like of shape (n_queries,), optional
            The largest distance of a neighbor, inclusive. The default is the estimator's.
        return_distance : bool, default=True
            Whether to return the distances as well as the indices.
        sort_results : bool, default=False
            Whether to order neighbors by distance and then by index, instead of by index alone.

        Returns
        -------
        distances : ndarray of shape (n_queries,) of arrays
            The distances, in float64. Omitted if `return_distance` is False.
        indices : ndarray of shape (n_queries,) of arrays
            The indices of the training rows.

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> model = NearestNeighbors().fit([[0], [3], [4]])
        >>> distances, indices = model.radius_neighbors([[5]], radius=2)
        >>> distances[0], indices[0]
        (array([2., 1.]), array([1, 2]))
        """
        check_radius_options(return_distance, sort_results)
        if X is not None and not return_distance:  # As in DBSCAN, whose lists fill the memory.
            queries = self._validate_queries(X)
            radii = validate_radius(self.radius if radius is None else radius, queries.shape[0])
            return self._index.list_radius_rows(queries, radii, self._create_executor())
        return split_by_query(self._search_radius(X, radius, sort_results), return_distance)

    def radius_neighbors_graph(
        self,
        X: FeaturesLike | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Graph:
        """Compute the graph that links each query to the training rows within a radius.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            The queries. By default the training rows, none of which is its own neighbor.
        radius : float or array-like of shape (n_queries,), optional
            The largest distance of a neighbor, inclusive. The default is the estimator's.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the graph holds ones or distances.
        sort_results : bool, default=False
            Whether to order neighbors by distance and then by index, instead of by index alone.

        Returns
        -------
        sparse matrix of shape (n_queries, n_samples_fit)
            The graph, in CSR format.

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> NearestNeighbors(radius=2).fit([[0], [3], [4]]).radius_neighbors_graph([[5]]).toarray()
        array([[0., 1., 1.]])
        """
        self._check_fitted()
        check_graph_mode(mode)
        result = self._search_radius(X, radius, sort_results)
        return build_graph(
            result.distances, result.row_indices, result.indptr, mode, self.n_samples_fit_
        )
