"""What shards return: structured arrays of *entries*, ordered by query, distance and training row.

An entry of a neighbor search is one training row, and an entry of a vote is one weighted target.
With `ties="share"`, the targets of a tie group (the same query and distance) are pooled into a few
entries for each class, whose `row_count` fields sum to the group's size. A tie among a million rows
therefore costs as little traffic as one among two. Pooling uses exact sums, so no result changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nearkin.backends.duplicate_groups import DuplicateGroups
from nearkin.backends.results import (
    UNLIMITED,
    SearchParameters,
    SearchResult,
    compute_indptr,
    concatenate_ranges,
    count_closer_rows,
    mark_tie_groups,
)
from nearkin.voting import VoteParameters, VoteResult
from nearkin.voting.aggregation import aggregate_votes
from nearkin.voting.targets import OutputTargets

_KEY_FIELDS = [("query", np.int32), ("distance", np.float64)]


class MergedResult(NamedTuple):
    """The entries of all the shards for one query partition, with an array for each format.

    If the queries are training rows, `first_index` is the index of the first, and `valid_mask`
    marks those that can be neighbors.
    """

    entries: list[np.ndarray]
    query_count: int
    first_index: int | None
    valid_mask: np.ndarray | None


def _compute_query_indptr(entries: np.ndarray, query_count: int = 0) -> np.ndarray:
    return compute_indptr(np.bincount(entries["query"], minlength=query_count))


def _sort_entries(entries: np.ndarray) -> np.ndarray:
    """Sort by query and distance. The stable sort merges sorted runs, and keeps ties in order."""
    keys = np.empty(len(entries), np.complex128)  # Ordered by real part, then imaginary part.
    keys.real, keys.imag = entries["query"], entries["distance"]
    return entries.take(np.argsort(keys, kind="stable"))


class EntryFormat:
    """The dtype of one kind of entry, and the top-k merge of such entries."""

    @property
    def dtype(self) -> np.dtype:
        raise NotImplementedError

    def _allocate_entries(self, result: SearchResult) -> np.ndarray:
        """Return an entry for each neighbor in `result`, with its query and distance."""
        entries = np.zeros(len(result.row_indices), self.dtype)
        entries["query"] = np.repeat(result.query_indices, result.counts)
        entries["distance"] = result.distances
        return entries

    def _compute_ranks(self, entries: np.ndarray, parameters: SearchParameters) -> np.ndarray:
        """Return the number of training rows that rank ahead of each entry."""
        query_starts = _compute_query_indptr(entries)[entries["query"]]
        ranks: np.ndarray = np.arange(len(entries)) - query_starts
        return ranks

    def _count_rows(self, entries: np.ndarray, query_count: int) -> np.ndarray:
        """Return the number of training rows that each query's entries stand for."""
        return np.bincount(entries["query"], minlength=query_count)

    def merge_entries(
        self, chunks: Sequence[np.ndarray], parameters: SearchParameters
    ) -> np.ndarray:
        """Return each query's top k among `chunks`, which must be in training row order."""
        entries = _sort_entries(np.concatenate([np.empty(0, self.dtype), *chunks]))
        return entries.compress(self._compute_ranks(entries, parameters) < parameters.k)

    def compute_radii(
        self, entries: np.ndarray, parameters: SearchParameters, query_count: int
    ) -> np.ndarray:
        """Return, for each query, the distance beyond which no further row can be a neighbor."""
        radii = parameters.get_radii(np.arange(query_count))
        complete = np.flatnonzero(self._count_rows(entries, query_count) >= parameters.k)
        last_entries = _compute_query_indptr(entries, query_count)[complete + 1] - 1
        radii[complete] = entries["distance"][last_entries]
        return radii


class NeighborFormat(EntryFormat):
    """Entries that hold the global index of a training row."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype([*_KEY_FIELDS, ("row", np.int64)])

    def encode_neighbors(
        self, result: SearchResult, parameters: SearchParameters, shard_start: int
    ) -> np.ndarray:
        """Return the entries of a shard's result. Its first row has the index `shard_start`."""
        result = result.expand_duplicates(parameters.k)
        entries = self._allocate_entries(result)
        entries["row"] = result.row_indices + shard_start
        return entries

    def decode_neighbors(self, entries: np.ndarray, query_count: int) -> SearchResult:
        """Return merged entries as the result of a search of the whole training set."""
        indptr = _compute_query_indptr(entries, query_count)
        distances, row_indices = entries["distance"].copy(), entries["row"].copy()
        return SearchResult(np.arange(query_count), indptr, distances, row_indices)


@dataclass
class _PooledResult(SearchResult):
    """A result whose entries stand for `row_counts` rows each, and index pooled targets."""

    row_counts: np.ndarray = field(kw_only=True)

    @property
    def multiplicities(self) -> np.ndarray:
        return self.row_counts

    def expand_duplicates(self, k: int = UNLIMITED) -> SearchResult:
        counts = np.minimum(self.row_counts, k)
        distances, indices = np.repeat(self.distances, counts), np.repeat(self.row_indices, counts)
        indptr = compute_indptr(counts)[self.indptr]
        return SearchResult(self.query_indices, indptr, distances, indices).truncate(k)


@dataclass(frozen=True)
class VoteFormat(EntryFormat):
    """Entries that hold weighted targets of one output. `class_count` is None in regression."""

    class_count: int | None
    value_count: int

    @classmethod
    def from_targets(cls, targets: OutputTargets) -> VoteFormat:
        return cls(None if targets.is_numeric else targets.class_count, targets.value_count)

    @property
    def dtype(self) -> np.dtype:
        values = ("values", np.float64, (self.value_count,))
        return np.dtype([*_KEY_FIELDS, ("row_count", np.int64), ("class", np.int32), values])

    def encode_votes(
        self, result: SearchResult, parameters: SearchParameters, targets: OutputTargets
    ) -> np.ndarray:
        """Return the entries of a shard's result, with the `targets` of its rows."""
        if not parameters.include_ties:
            result = result.expand_duplicates(parameters.k)
        neighbors = self._allocate_entries(result)
        neighbors["row_count"] = 1 if result.duplicates is None else result.multiplicities
        entries = _attach_targets(neighbors, result.row_indices, targets, result.duplicates)
        if (excluded := result.excluded_subgroups) is None:
            return self._pool_ties(entries) if parameters.include_ties else entries
        # Duplicate rows vote together, so a held-out row's target is canceled by its negative.
        mask = excluded >= 0
        negated = _attach_targets(neighbors[mask], excluded[mask], targets, result.subgroups)
        negated["row_count"] = 0
        negated["values"] *= -1
        return self.merge_entries([entries, negated], parameters)

    def aggregate_entries(
        self, entries: np.ndarray, query_count: int, parameters: VoteParameters, keep_votes: bool
    ) -> VoteResult:
        """Return the votes of merged entries, computed by the local estimators' code."""
        result = _PooledResult(
            np.arange(query_count),
            _compute_query_indptr(entries, query_count),
            entries["distance"].copy(),
            np.arange(len(entries)),
            row_counts=entries["row_count"].copy(),
        )
        return aggregate_votes(result, self._extract_targets(entries), parameters, keep_votes)

    def merge_entries(
        self, chunks: Sequence[np.ndarray], parameters: SearchParameters
    ) -> np.ndarray:
        entries = super().merge_entries(chunks, parameters)
        return self._pool_ties(entries) if parameters.include_ties else entries

    def _compute_ranks(self, entries: np.ndarray, parameters: SearchParameters) -> np.ndarray:
        if not parameters.include_ties:
            return super()._compute_ranks(entries, parameters)
        is_start = mark_tie_groups(entries["query"], entries["distance"])
        query_starts = _compute_query_indptr(entries)[entries["query"]]
        return count_closer_rows(entries["row_count"], is_start, query_starts)

    def _count_rows(self, entries: np.ndarray, query_count: int) -> np.ndarray:
        return np.bincount(entries["query"], entries["row_count"], query_count)

    def _pool_ties(self, entries: np.ndarray) -> np.ndarray:
        """Replace the entries of each tie group by the exact sums of their targets."""
        is_start = mark_tie_groups(entries["query"], entries["distance"])
        first_entries = np.flatnonzero(is_start)
        if len(first_entries) == len(entries):
            return entries
        groups = entries.take(first_entries)
        groups["row_count"] = np.add.reduceat(entries["row_count"], first_entries)
        targets = self._extract_targets(entries)
        tie_groups = DuplicateGroups(first_entries[np.cumsum(is_start) - 1])
        return _attach_targets(groups, first_entries, targets, tie_groups)

    def _extract_targets(self, entries: np.ndarray) -> OutputTargets:
        return OutputTargets(entries["class"].copy(), entries["values"].copy(), self.class_count)


def _attach_targets(
    neighbors: np.ndarray,
    row_indices: np.ndarray,
    targets: OutputTargets,
    duplicates: DuplicateGroups | None,
) -> np.ndarray:
    """Return an entry for each target record of the rows, pooled over `duplicates`.

    The first entry of each neighbor carries its `row_count`, and the others 0.
    """
    indptr, classes, values = targets.get_records(duplicates)
    entries, record_indices = neighbors, row_indices
    if len(indptr):
        counts = indptr[row_indices + 1] - indptr[row_indices]
        entries = np.repeat(neighbors, counts)
        record_indices = concatenate_ranges(indptr[row_indices], counts)
        entries["row_count"] = 0
        entries["row_count"][compute_indptr(counts)[:-1]] = neighbors["row_count"]
    entries["class"] = classes[record_indices] if len(classes) else 0
    entries["values"] = values[record_indices] if len(values) else 1
    return entries
