"""Repeated one-row searches, whose set-up would otherwise take longer than the search."""

import math
from collections.abc import Callable
from typing import TypeGuard

import numpy as np

from nearkin.backends.compiled import CompiledBackend
from nearkin.backends.duplicate_groups import DuplicateGroups
from nearkin.backends.results import SearchParameters, SearchResult
from nearkin.kernels.arrays import ScratchArena
from nearkin.metrics.registry import Metric
from nearkin.metrics.validation import MAX_MAGNITUDE, get_exact_dtype
from nearkin.parallel import Executor

# Takes the buffers of a prepared query, of which the first `indptr[1]` entries will be valid, and
# returns the function that turns their current contents into an output.
type ReducerFactory[Output] = Callable[[SearchResult], Callable[[], Output]]


class PreparedQuery[Output]:
    """A search of one row and the reduction of its result, with every array allocated in advance.

    One thread at a time may use it.
    """

    def __init__(
        self,
        backend: CompiledBackend,
        duplicates: DuplicateGroups | None,
        metric: Metric,
        feature_count: int,
        parameters: SearchParameters,
        create_reducer: ReducerFactory[Output],
    ) -> None:
        self._shape, self._transform = (1, feature_count), metric.transform
        self._query, query_indices = (
            np.zeros((1, backend.spec.feature_count)),
            np.zeros(1, np.int64),
        )
        self._radius, self._radii = parameters.radius, parameters.get_radii(query_indices)
        queries, capacity = (
            backend.wrap_matrix(self._query),
            backend.get_initial_capacity(parameters),
        )
        batch = backend.create_batch(
            queries, query_indices, self._radii, parameters, capacity, Executor()
        )
        self._search = backend.bind_kernel(batch, capacity, ScratchArena())
        self._counts, self._indptr = batch.counts, np.zeros(2, np.int64)
        self._reduce = create_reducer(
            SearchResult(query_indices, self._indptr, batch.distances, batch.indices, duplicates)
        )

    def run(self, query: np.ndarray) -> Output | None:
        """Return the output, or None if `query` needs `Index.search` to raise or to retry."""
        if query.shape != self._shape or not math.hypot(*query.tolist()[0]) <= MAX_MAGNITUDE:
            return None
        if self._transform:  # In the dtype that `Index.search` would use.
            query = self._transform(query.astype(get_exact_dtype(query.dtype)))
        self._query[...] = query
        self._search()
        self._indptr[1] = count = self._counts.item()
        if count < 0:
            self._radii[0] = self._radius
            return None
        return self._reduce()


def is_single_row(queries: object) -> TypeGuard[np.ndarray]:
    """Return whether `queries` is an array that `PreparedQuery.run` accepts."""
    return type(queries) is np.ndarray and len(queries) == 1 and queries.dtype.kind in "fiub"


def create_knn_reducer(k: int, buffers: SearchResult) -> Callable[[], SearchResult]:
    """Return a function that copies the `k` nearest rows out of a prepared query's buffers."""

    def copy_neighbors() -> SearchResult:
        indptr, count = buffers.indptr.copy(), buffers.indptr.item(1)
        entries = buffers.distances[:count].copy(), buffers.row_indices[:count].copy()
        result = SearchResult(buffers.query_indices, indptr, *entries, buffers.duplicates)
        return result if buffers.duplicates is None else result.expand_duplicates(k)

    return copy_neighbors
