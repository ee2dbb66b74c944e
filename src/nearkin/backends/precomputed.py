"""`metric="precomputed"`: each query is its own row of distances to the training rows."""

import numpy as np
lazy from scipy.sparse import csr_array

from nearkin.backends.base import Backend
from nearkin.backends.pairwise import BlockSearch
from nearkin.backends.results import UNLIMITED, ResultHandler, SearchParameters, SearchResult
from nearkin.backends.workload import Workload
from nearkin.errors import InputError
from nearkin.metrics.registry import BLOCK_SIZE
from nearkin.metrics.validation import Matrix, is_sparse
from nearkin.parallel import Executor


def _select_columns(distances: np.ndarray, row_ids: np.ndarray) -> np.ndarray:
    is_range = row_ids[-1] - row_ids[0] == len(row_ids) - 1
    block = distances[:, row_ids[0] : row_ids[-1] + 1] if is_range else distances[:, row_ids]
    return np.asarray(block, np.float64)


class PrecomputedBackend(Backend):
    """In a sparse graph, a row that is not stored is not a neighbor."""

    def __init__(self, workload: Workload, executor: Executor) -> None:
        self._row_ids = workload.row_ids

    @classmethod
    def supports(cls, workload: Workload) -> bool:
        return workload.metric.is_precomputed

    def search(
        self,
        queries: Matrix,
        parameters: SearchParameters,
        handler: ResultHandler,
        executor: Executor,
    ) -> None:
        if not is_sparse(queries):
            block_search = BlockSearch(_select_columns, self._row_ids, 4 * BLOCK_SIZE)
            block_search.search(queries, parameters, handler, executor)
            return
        valid_mask = np.zeros(queries.shape[1], np.bool_)
        valid_mask[self._row_ids] = True
        if parameters.row_mask is not None:
            valid_mask &= parameters.row_mask
        query_count = queries.shape[0]
        batch_size = BLOCK_SIZE * query_count // max(queries.nnz, 1)
        executor.run_tasks(
            lambda part: handler(_search_graph(queries, part, valid_mask, parameters)),
            executor.split_range(query_count, batch_size, query_count),
            serial=queries.nnz < BLOCK_SIZE,
        )


def _search_graph(
    graph: csr_array, part: slice, valid_mask: np.ndarray, parameters: SearchParameters
) -> SearchResult:
    """Return the neighbors of the rows `part` of a sparse distance matrix."""
    query_indices = np.arange(part.start, part.stop)
    indptr = graph.indptr[part.start : part.stop + 1]
    offsets = np.repeat(np.arange(len(query_indices)), np.diff(indptr))
    row_indices = graph.indices[indptr[0] : indptr[-1]].astype(np.int64)
    distances = graph.data[indptr[0] : indptr[-1]]
    mask = valid_mask[row_indices] & (distances <= parameters.get_radii(query_indices)[offsets])
    if parameters.row_groups is not None and parameters.query_groups is not None:
        mask &= parameters.row_groups[row_indices] != parameters.query_groups[part][offsets]
    result = SearchResult.from_candidates(
        query_indices, offsets[mask], distances[mask], row_indices[mask], parameters
    )
    if result.counts.min() < parameters.k < UNLIMITED:
        raise InputError(
            f"{parameters.k} neighbors per samples are required, but some samples have only "
            f"{result.counts.min()} in the precomputed graph (row "
            f"{query_indices[result.counts.argmin()]}). Lower n_neighbors, or store more."
        )
    return result
