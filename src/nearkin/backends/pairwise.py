"""Search by blocks of the distance matrix, for metrics that have no kernel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nearkin.backends.base import Backend
from nearkin.backends.results import ResultHandler, SearchParameters, SearchResult
from nearkin.backends.workload import Workload
from nearkin.errors import InputError
from nearkin.metrics.validation import Matrix
from nearkin.parallel import Executor

_MIN_BATCH_SIZE = 16  # With fewer queries, slicing the rows would outweigh computing distances.
_MAX_GROUP_SIZE = 16


@dataclass
class BlockSearch:
    """`compute_distances(queries, row_ids)` returns a block of at most about `block_size` pairs."""

    compute_distances: Callable[[Matrix, np.ndarray], np.ndarray]
    row_ids: np.ndarray
    block_size: int

    def search(
        self,
        queries: Matrix,
        parameters: SearchParameters,
        handler: ResultHandler,
        executor: Executor,
    ) -> None:
        """Search as `Backend.search` does."""
        query_count, row_count = queries.shape[0], len(self.row_ids)
        batch_size = max(self.block_size // max(row_count, 1), _MIN_BATCH_SIZE)
        chunk_size = max(self.block_size // min(batch_size, max(query_count, 1)), 1)

        def search_batch(part: slice) -> None:
            query_indices = np.arange(part.start, part.stop)
            radii = parameters.get_radii(query_indices)
            candidates = [(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))]
            for start in range(0, row_count, chunk_size):
                if executor.stop_flag[0]:
                    return
                row_ids = self.row_ids[start : start + chunk_size]
                block = self.compute_distances(queries[part], row_ids)
                candidates.append(
                    select_candidates(block, query_indices, row_ids, radii, parameters)
                )
            offsets, distances, row_ids = map(np.concatenate, zip(*candidates, strict=True))
            handler(
                SearchResult.from_candidates(query_indices, offsets, distances, row_ids, parameters)
            )

        parts = executor.split_range(query_count, batch_size, batch_size)
        executor.run_tasks(search_batch, parts, serial=query_count <= batch_size)


class PairwiseBackend(BlockSearch, Backend):
    """Calls the metric's `pairwise` function for every pair."""

    def __init__(self, workload: Workload, executor: Executor) -> None:
        train_data, pairwise = workload.train_data, workload.metric.pairwise
        assert pairwise is not None
        super().__init__(
            lambda queries, row_ids: pairwise(queries, train_data[row_ids]),
            workload.row_ids,
            workload.metric.block_size,
        )

    @classmethod
    def supports(cls, workload: Workload) -> bool:
        return workload.metric.pairwise is not None


def select_candidates(
    distances: np.ndarray,
    query_indices: np.ndarray,
    row_ids: np.ndarray,
    radii: np.ndarray,
    parameters: SearchParameters,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the query offsets, distances and rows of a block's pairs that may be neighbors.

    Lowers `radii` in place to an upper bound on each query's k-th distance.
    """
    k = parameters.k
    if parameters.row_groups is not None and parameters.query_groups is not None:
        is_allowed = parameters.query_groups[query_indices, None] != parameters.row_groups[row_ids]
        distances = np.where(is_allowed, distances, np.inf)
    if parameters.row_mask is not None:
        distances = np.where(parameters.row_mask[row_ids], distances, np.inf)
    # The k-th smallest of some groups' minima is nearly the k-th distance, and faster to find.
    group_size = max(min(len(row_ids) // (8 * k), _MAX_GROUP_SIZE), 1)
    grouped_count = len(row_ids) // group_size * group_size
    minima = distances[:, :grouped_count].reshape(len(query_indices), group_size, -1).min(axis=1)
    if np.isnan(minima).any() or np.isnan(distances[:, grouped_count:]).any():
        query, row = np.argwhere(np.isnan(distances))[0]
        raise InputError(
            f"the metric gives NaN between query {query_indices[query]} and training row "
            f"{row_ids[row]}"
        )
    np.minimum(radii, np.finfo(np.float64).max, out=radii)
    if k <= len(row_ids):
        np.minimum(radii, np.partition(minima, k - 1)[:, k - 1], out=radii)
    queries, rows = np.divmod(np.flatnonzero(distances <= radii[:, None]), len(row_ids))
    return queries, distances[queries, rows], row_ids[rows]
