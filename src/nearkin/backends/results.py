"""The parameters and the results of a search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from nearkin.backends.duplicate_groups import DuplicateGroups
from nearkin.errors import InputError
from nearkin.parallel import Executor

UNLIMITED = 1 << 40  # A k that takes every row within the radius.
_MIN_PARALLEL_ENTRIES = 1 << 16


@dataclass(frozen=True)
class SearchParameters:
    """A search for the `k` nearest rows within `radius`.

    Attributes
    ----------
    radius : float or ndarray of shape (query_count,)
    include_ties : bool
        Also return every row that is as far as the k-th.
    row_groups, query_groups : ndarray of non-negative int64, or None
        A query ignores the training rows of its own group.
    sort_by_row : bool
        Allows a search with an unlimited `k` to order its results by row instead of by distance.
    row_mask : C-contiguous ndarray of bool of shape (row_count,), or None
        Every query ignores the training rows that are False.
    recall : float or None
        Allows `Index.search` to return only this share of the true neighbors, on average.
    """

    k: int = UNLIMITED
    radius: float | np.ndarray = np.inf
    include_ties: bool = False
    row_groups: np.ndarray | None = None
    query_groups: np.ndarray | None = None
    sort_by_row: bool = False
    row_mask: np.ndarray | None = None
    recall: float | None = None

    def get_radii(self, query_indices: np.ndarray) -> np.ndarray:
        """Return a new float64 array with the radius of each of these queries."""
        if isinstance(self.radius, np.ndarray):
            return np.asarray(self.radius[query_indices], np.float64)
        return np.full(len(query_indices), self.radius, np.float64)

    def select_rows(self, start: int, stop: int) -> SearchParameters:
        """Return the parameters for a search of these training rows alone, numbered from 0."""
        if self.row_groups is None and self.row_mask is None:
            return self
        groups = None if self.row_groups is None else self.row_groups[start:stop]
        mask = None if self.row_mask is None else self.row_mask[start:stop]
        return replace(self, row_groups=groups, row_mask=mask)

    def select_queries(self, query_indices: np.ndarray) -> SearchParameters:
        """Return the parameters for a search of these queries alone."""
        groups = None if self.query_groups is None else self.query_groups[query_indices]
        return replace(self, radius=self.get_radii(query_indices), query_groups=groups)


@dataclass
class SearchResult:
    """The neighbors of some queries in CSR layout, ordered by (distance, row).

    The neighbors of query `query_indices[i]` are the entries `indptr[i]` to `indptr[i + 1]` of
    `distances` and `row_indices`.

    With `duplicates`, an entry stands for every row that equals its own, so there may be more than
    k rows in all. `subgroups` divides those by `row_groups`, and the subgroup
    `excluded_subgroups[entry]`, unless that is -1, is in the query's group and does not count.
    """

    query_indices: np.ndarray
    indptr: np.ndarray
    distances: np.ndarray
    row_indices: np.ndarray
    duplicates: DuplicateGroups | None = None
    subgroups: DuplicateGroups | None = None
    excluded_subgroups: np.ndarray | None = None

    @classmethod
    def from_candidates(
        cls,
        query_indices: np.ndarray,
        query_offsets: np.ndarray,
        distances: np.ndarray,
        row_indices: np.ndarray,
        parameters: SearchParameters,
    ) -> SearchResult:
        """Select the top k of unordered candidates; `query_offsets` index `query_indices`."""
        order = np.lexsort((row_indices, distances, query_offsets))
        indptr = compute_indptr(np.bincount(query_offsets, minlength=len(query_indices)))
        result = cls(query_indices, indptr, distances[order], row_indices[order])
        return result.truncate(parameters.k, parameters.include_ties)

    @property
    def counts(self) -> np.ndarray:
        """The number of entries of each query."""
        counts: np.ndarray = self.indptr[1:] - self.indptr[:-1]
        return counts

    @property
    def query_offsets(self) -> np.ndarray:
        """For each entry, the offset of its query in `query_indices`."""
        return np.repeat(np.arange(len(self.query_indices)), self.counts)

    @property
    def multiplicities(self) -> np.ndarray | None:
        """The number of rows that each entry stands for, or None if that is always 1."""
        if self.duplicates is None:
            return None
        sizes: np.ndarray = self.duplicates.sizes[self.row_indices]
        if self.subgroups is not None and (excluded := self.excluded_subgroups) is not None:
            sizes -= np.where(excluded < 0, 0, self.subgroups.sizes[excluded])
        return sizes

    def select_queries(self, offsets: np.ndarray) -> SearchResult:
        """Return the entries of the queries `query_indices[offsets]`, without `duplicates`."""
        counts = self.counts[offsets]
        entries = concatenate_ranges(self.indptr[offsets], counts)
        arrays = compute_indptr(counts), self.distances[entries], self.row_indices[entries]
        return SearchResult(self.query_indices[offsets], *arrays)

    def truncate(self, k: int, include_ties: bool = False) -> SearchResult:
        """Return each query's first `k` entries, and with `include_ties` those tied with them."""
        counts = self.counts
        if counts.max(initial=0) <= k:
            return self
        query_offsets = self.query_offsets
        last_entries = (self.indptr[:-1] + np.minimum(counts, k) - 1)[query_offsets]
        ranks = self.distances if include_ties else np.arange(len(last_entries))
        mask = ranks <= ranks[last_entries]
        indptr = compute_indptr(np.bincount(query_offsets[mask], minlength=len(counts)))
        return SearchResult(
            self.query_indices, indptr, self.distances[mask], self.row_indices[mask]
        )

    def sort_by_row(self) -> SearchResult:
        """Return each query's entries in ascending order of row."""
        row_indices = self.row_indices
        is_descent = np.zeros(len(row_indices) + 1, np.bool_)
        is_descent[1:-1] = row_indices[1:] < row_indices[:-1]
        is_descent[self.indptr] = False
        if not is_descent.any():
            return self
        order = np.argsort(self.query_offsets * (row_indices.max() + 1) + row_indices)
        return replace(self, distances=self.distances[order], row_indices=row_indices[order])

    def to_arrays(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and row indices of a k-nearest search, each with `k` columns."""
        result = self if self.duplicates is None else self.expand_duplicates(k)
        if len(result.row_indices) != k * len(result.query_indices):
            query_index = result.query_indices[np.argmin(result.counts)]
            raise InputError(
                f"fewer than {k} training rows are at a finite distance from row {query_index}"
            )
        return result.distances.reshape(-1, k), result.row_indices.reshape(-1, k)

    def copy(self) -> SearchResult:
        """Return a copy that holds no reference to a back end's buffers."""
        return replace(self, distances=self.distances.copy(), row_indices=self.row_indices.copy())

    def expand_duplicates(self, k: int = UNLIMITED) -> SearchResult:
        """Return each query's first `k` rows, with one entry for each row."""
        multiplicities = self.multiplicities
        if self.duplicates is None or multiplicities is None:
            return self.truncate(k)
        query_offsets = self.query_offsets
        is_start = mark_tie_groups(query_offsets, self.distances)
        closer_counts = count_closer_rows(multiplicities, is_start, self.indptr[query_offsets])
        counts = np.clip(k - closer_counts, 0, multiplicities)
        row_indices = self.duplicates.list_members(
            self.row_indices, counts, self.subgroups, self.excluded_subgroups
        )
        if not is_start.all():  # Merge the rows of duplicate groups that are at the same distance.
            tie_groups = np.cumsum(is_start) - 1
            key_offsets = np.repeat(tie_groups * len(self.duplicates.representatives), counts)
            row_indices = np.sort(row_indices + key_offsets) - key_offsets
        indptr, distances = compute_indptr(counts)[self.indptr], np.repeat(self.distances, counts)
        return SearchResult(self.query_indices, indptr, distances, row_indices).truncate(k)


type ResultHandler = Callable[[SearchResult], None]


def concatenate_results(chunks: Sequence[SearchResult], executor: Executor) -> SearchResult:
    """Return the chunks of one search as one result, with the queries in order."""
    counts = np.empty(sum(len(chunk.query_indices) for chunk in chunks), np.int64)
    for chunk in chunks:
        counts[chunk.query_indices] = chunk.counts
    indptr = compute_indptr(counts)
    distances, row_indices = np.empty(indptr[-1]), np.empty(indptr[-1], np.int64)

    def copy_chunk(chunk: SearchResult) -> None:
        starts = indptr[chunk.query_indices]
        entries: slice | np.ndarray
        if np.array_equal(starts - starts[:1], chunk.indptr[:-1]):  # Its queries are consecutive.
            entries = slice(starts[0], starts[0] + len(chunk.distances))
        else:
            entries = concatenate_ranges(starts, chunk.counts)
        distances[entries], row_indices[entries] = chunk.distances, chunk.row_indices

    executor.run_tasks(copy_chunk, chunks, serial=len(row_indices) < _MIN_PARALLEL_ENTRIES)
    return SearchResult(np.arange(len(counts)), indptr, distances, row_indices)


def split_entries(values: np.ndarray, indptr: np.ndarray) -> np.ndarray:
    """Return an object array that holds each query's slice of `values`."""
    slices = (values[start:stop] for start, stop in pairwise(indptr.tolist()))
    return np.fromiter(slices, object, len(indptr) - 1)


def mark_tie_groups(query_ids: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return a mask of the sorted entries that start a run with the same query and distance."""
    is_start = np.ones(len(distances), np.bool_)
    is_start[1:] = (query_ids[1:] != query_ids[:-1]) | (distances[1:] != distances[:-1])
    return is_start


def count_closer_rows(
    multiplicities: np.ndarray, is_start: np.ndarray, query_starts: np.ndarray
) -> np.ndarray:
    """Return, for each sorted entry, the number of rows that are strictly closer to its query.

    `is_start` comes from `mark_tie_groups`, and `query_starts[i]` starts the query of entry `i`.
    """
    preceding_rows = compute_indptr(multiplicities)
    closer_counts: np.ndarray = preceding_rows[:-1][is_start][np.cumsum(is_start) - 1]
    closer_counts -= preceding_rows[query_starts]
    return closer_counts


def compute_indptr(counts: np.ndarray) -> np.ndarray:
    """Return 0 followed by the cumulative sums of `counts`."""
    indptr = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, out=indptr[1:])
    return indptr


def concatenate_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return `counts[i]` consecutive integers from each `starts[i]`, in one array."""
    indptr = compute_indptr(counts)
    indices: np.ndarray = np.repeat(starts - indptr[:-1], counts) + np.arange(indptr[-1])
    return indices
