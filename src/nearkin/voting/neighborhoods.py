"""Averages over each query's k nearest rows, in which tied rows share the remaining ranks."""

from collections.abc import Callable

import numpy as np

from nearkin.backends.results import count_closer_rows, mark_tie_groups
from nearkin.errors import InputError
from nearkin.memory import check_memory
from nearkin.metrics.validation import Matrix
from nearkin.parallel import Executor
from nearkin.search import Index, SearchParameters, SearchResult

_MAX_ENTRIES_PER_RANK = 4  # A chunk with larger ties is searched again instead of being kept.

type EntryFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


class RankedNeighbors:
    """A search result with ties, in which each tie group takes as many of k ranks as remain.

    Attributes
    ----------
    rank_counts : ndarray of shape (query_count,)
        The number of ranks that each query fills: k, unless it has fewer neighbors.
    """

    def __init__(self, result: SearchResult, sizes: np.ndarray | None, k: int) -> None:
        """`sizes` is the number of rows that each entry stands for, or None if that is always 1."""
        self.result, self._k = result, k
        query_offsets = result.query_offsets
        self.rank_counts = np.minimum(np.bincount(query_offsets, sizes, len(result.counts)), k)
        is_start = mark_tie_groups(query_offsets, result.distances)
        self._group_starts: np.ndarray | slice = slice(None)
        self._ties: tuple[np.ndarray, np.ndarray] | None = None  # Each entry's group and size.
        self._group_ranks: np.ndarray | None = None  # How many each group takes; None for 1.
        if sizes is not None or not is_start.all():
            sizes = np.ones(len(is_start), np.int64) if sizes is None else sizes
            self._group_starts, self._ties = is_start, (np.cumsum(is_start) - 1, sizes)
            closer_counts = count_closer_rows(sizes, is_start, result.indptr[query_offsets])
            group_sizes = np.bincount(*self._ties).astype(np.int64)
            self._group_ranks = np.clip(k - closer_counts[is_start], 0, group_sizes)
        elif result.counts.max(initial=0) > k:
            self._group_ranks = np.arange(len(is_start)) - result.indptr[query_offsets] < k

    @property
    def rank_distances(self) -> np.ndarray:
        """The distance at each rank, of shape (query_count, k). An unfilled rank is NaN."""
        return self._spread_over_ranks(self.result.distances[self._group_starts])

    def average_ties(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of the entries' `values` in the tie group at each query's ranks."""
        if self._ties is not None:
            values = _compute_group_means(values, *self._ties)
        return self._spread_over_ranks(values)

    def _spread_over_ranks(self, group_values: np.ndarray) -> np.ndarray:
        ranks = self._group_ranks
        values = group_values if ranks is None else np.repeat(group_values, ranks)
        if len(values) == len(self.rank_counts) * self._k:
            return values.reshape(-1, self._k)
        padded = np.full((len(self.rank_counts), self._k), np.nan)
        padded[np.arange(self._k) < self.rank_counts[:, None]] = values
        return padded


def _compute_group_means(values: np.ndarray, groups: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the mean of each of the ascending `groups`, with `sizes` as weights.

    Each distinct value is added once, in ascending order, so no bit depends on the order of rows or
    on whether duplicate rows were collapsed.
    """
    order = np.lexsort((values, groups))
    values = values[order]
    is_start = mark_tie_groups(groups, values)
    counts = np.bincount(np.cumsum(is_start) - 1, sizes[order])
    groups = groups[is_start]
    return np.bincount(groups, values[is_start] * (counts / np.bincount(groups, counts)[groups]))


class Neighborhoods:
    """The k nearest rows of each query, for several averages after one search.

    With `queries=None` the queries are the training rows, none of which is its own neighbor.

    Attributes
    ----------
    k_distances : ndarray of shape (query_count,)
        The distance of each query's k-th neighbor.
    """

    def __init__(self, index: Index, queries: Matrix | None, k: int, executor: Executor) -> None:
        groups = np.arange(len(index)) if queries is None else None
        self._index, self._k, self._executor = index, k, executor
        self._queries = index.train_data if queries is None else queries
        self._parameters = SearchParameters(k, np.inf, True, groups, groups)
        query_count = self._queries.shape[0]
        check_memory(query_count * k * 16, f"{k:,} neighbors for each of {query_count:,} rows")
        self.k_distances = np.empty(query_count)
        self._chunks: list[RankedNeighbors] = []
        self._is_discarded = np.zeros(query_count, np.bool_)
        index.search(self._queries, self._parameters, self._add_result, executor)

    def _add_result(self, result: SearchResult) -> None:
        is_kept = len(result.distances) <= _MAX_ENTRIES_PER_RANK * self._k * len(result.counts)
        chunk = RankedNeighbors(
            result.copy() if is_kept else result, result.multiplicities, self._k
        )
        if chunk.rank_counts.min() < self._k:
            raise InputError(
                f"fewer than {self._k} neighbors are at a finite distance from row "
                f"{result.query_indices[chunk.rank_counts.argmin()]}; lower the number of neighbors"
            )
        self.k_distances[result.query_indices] = chunk.rank_distances[:, -1]
        if is_kept:
            self._chunks.append(chunk)
        else:
            self._is_discarded[result.query_indices] = True

    def compute_means(self, function: EntryFunction) -> np.ndarray:
        """Return each query's mean of `function(distances, row_indices)` over its neighbors.

        `function` must give duplicate rows equal values.
        """
        means = np.empty(len(self.k_distances))

        def store_means(chunk: RankedNeighbors, query_indices: np.ndarray) -> None:
            values = function(chunk.result.distances, chunk.result.row_indices)
            means[query_indices] = chunk.average_ties(values).mean(axis=1)

        self._executor.run_tasks(
            lambda chunk: store_means(chunk, chunk.result.query_indices),
            self._chunks,
            serial=len(self._chunks) == 1,
        )
        if len(discarded := np.flatnonzero(self._is_discarded)):
            self._index.search(
                self._queries[discarded],
                self._parameters.select_queries(discarded),
                lambda result: store_means(
                    RankedNeighbors(result, result.multiplicities, self._k),
                    discarded[result.query_indices],
                ),
                self._executor,
            )
        return means
