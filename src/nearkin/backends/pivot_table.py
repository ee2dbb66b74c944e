"""Search with a callable metric that obeys the triangle inequality, as `ball_tree` declares.

For any pivot p, d(q, x) >= |d(q, p) - d(x, p)|. Distances are computed in the order of that bound
until it exceeds the k-th distance, so the function is called for few of the rows.
"""

import numpy as np

from nearkin.backends.base import Backend
from nearkin.backends.pairwise import PairwiseBackend, select_candidates
from nearkin.backends.results import ResultHandler, SearchParameters, SearchResult
from nearkin.backends.workload import Workload
from nearkin.metrics.validation import Matrix, is_sparse
from nearkin.parallel import Executor

_PIVOT_COUNT = 8
_INITIAL_CHUNK_SIZE = 8  # Rows between updates of the threshold. It grows by half each time.
_RELATIVE_ERROR = 1e-6  # Allows the function to compute in float32.


class PivotTableBackend(Backend):
    is_exact = False

    def __init__(self, workload: Workload, executor: Executor) -> None:
        self._compute_distances = PairwiseBackend(workload, executor).compute_distances
        self._row_ids = row_ids = workload.row_ids
        pivots, pivot_distances = [0], []
        for _ in range(_PIVOT_COUNT):  # Each is the row farthest from the earlier ones.
            pivot = workload.train_data[row_ids[pivots[-1:]]]
            pivot_distances.append(self._compute_distances(pivot, row_ids)[0])
            pivots.append(int(np.min(pivot_distances, axis=0).argmax()))
        self._pivots, self._pivot_distances = row_ids[pivots[:-1]], np.array(pivot_distances)

    @classmethod
    def supports(cls, workload: Workload) -> bool:
        is_dense = workload.row_count > 0 and not is_sparse(workload.train_data)
        return is_dense and workload.metric.name == "callable"

    def search(
        self,
        queries: Matrix,
        parameters: SearchParameters,
        handler: ResultHandler,
        executor: Executor,
    ) -> None:
        for index in range(queries.shape[0]):  # A Python function gains nothing from threads.
            handler(self._search_query(queries[index : index + 1], np.array([index]), parameters))

    def _search_query(
        self, query: Matrix, query_indices: np.ndarray, parameters: SearchParameters
    ) -> SearchResult:
        query_distances = self._compute_distances(query, self._pivots).T
        errors = _RELATIVE_ERROR * (self._pivot_distances + query_distances)
        bounds = np.fmax.reduce(np.abs(self._pivot_distances - query_distances) - errors, initial=0)
        radii, pending = parameters.get_radii(query_indices), np.arange(len(bounds))
        result = SearchResult(query_indices, np.zeros(2, np.int64), bounds[:0], pending[:0])
        chunk_size = _INITIAL_CHUNK_SIZE
        while len(pending := pending[bounds[pending] <= radii[0]]):
            pending = pending[np.argpartition(bounds[pending], min(chunk_size, len(pending) - 1))]
            row_ids, pending = self._row_ids[pending[:chunk_size]], pending[chunk_size:]
            block, chunk_size = self._compute_distances(query, row_ids), chunk_size * 3 // 2
            new = select_candidates(block, query_indices, row_ids, radii, parameters)
            old = result.query_offsets, result.distances, result.row_indices
            offsets, distances, row_ids = map(np.append, old, new, strict=True)
            result = SearchResult.from_candidates(
                query_indices, offsets, distances, row_ids, parameters
            )
            if len(result.row_indices) >= parameters.k:
                radii[0] = result.distances[-1]
        return result
