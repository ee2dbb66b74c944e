"""Collecting each query's nearest rows. Every compiled back end pushes its candidates here.

A back end supplies a lower and an upper bound on a row's reduced distance. The k-th smallest upper
bound, plus the error margin, is the query's *threshold*: a row whose lower bound exceeds it cannot
be a neighbor. Candidates within the threshold are only buffered. The few that are still within it
at the end get exact distances (in `rerank` or `inverted_index`), and are sorted and written.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.arrays import ScratchArena, round_up
from nearkin.kernels.decorators import inlined
from nearkin.kernels.distance import add_error_margin, distance_to_rdist
from nearkin.kernels.metric_spec import LANES, MetricSpec
from nearkin.kernels.signatures import (
    Bool1D,
    Float64_1D,
    Float64_2D,
    Float64_3D,
    Int64_1D,
    Int64_2D,
    UInt8_1D,
)
from nearkin.kernels.sorting import (
    FIELD_COUNT,
    LOWER,
    ROW,
    UPPER,
    find_kth_upper_bound,
    get_entry,
    get_entry_row,
    get_field_offset,
    insert_sorted,
    set_entry,
    sort_entries,
)
lazy from nearkin.kernels import simd

OVERFLOWED = -1

# The columns of `CandidateBuffers.limits`.
THRESHOLD = 0  # A reduced distance; negative if the query accepts no more candidates.
OVERFLOW_DISTANCE = 1  # Where a full buffer dropped ties; -1 if none, infinity if it dropped all.
_LIMIT_COLUMNS = 2

# The columns of `CandidateBuffers.states`.
COUNT = 0  # The number of buffered candidates.
COMPACTION_COUNT = 1  # The COUNT at which the buffer must be compacted.
GROUP = 2  # The query's group.
WAS_REBUILT = 3  # Whether `rebuild_candidates` has replaced the bounds that the back end pushed.
_STATE_COLUMNS = 4

_MAX_TRACKED_K = 64  # Above this, the threshold is updated at compactions and not at each push.


class QueryBatch[Matrix](NamedTuple):
    """A batch of queries, and the arrays that a search kernel writes for them.

    Query i is `queries[query_indices[i]]`. Its result is the `k` nearest rows within `radii[i]`,
    and with `include_ties` also the rows that tie with the k-th. It is sorted by distance, or with
    `sort_by_index` by row index.
    """

    metric: MetricSpec
    train_data: Matrix
    queries: Matrix
    query_indices: Int64_1D  # (query_count,)
    k: int
    include_ties: bool
    sort_by_index: bool
    radii: Float64_1D  # (query_count,). After an overflow, lowered to a bound on the result.
    row_groups: Int64_1D  # (row_count,), or empty. Query i skips the rows of its own group,
    query_groups: Int64_1D  # (query_count,), which is this.
    row_mask: UInt8_1D  # (row_count,), or empty. Every query skips the rows that are 0.
    stop_flag: Bool1D  # (1,). The kernel returns early, with undefined results, when it is set.
    counts: Int64_1D  # (query_count,), written: each result's length, or OVERFLOWED.
    distances: Float64_1D  # Written: the concatenated results' distances,
    indices: Int64_1D  # and their row indices.


class CandidateBuffers(NamedTuple):
    """The candidates of several queries, one query in each slot."""

    entries: Float64_3D  # (slot_count + 1, FIELD_COUNT, capacity + LANES); see `sorting`.
    # (slot_count, k rounded up to LANES): ends in the k smallest upper bounds, in ascending order.
    # It has no columns if k exceeds _MAX_TRACKED_K.
    best_bounds: Float64_2D
    limits: Float64_2D  # (slot_count, _LIMIT_COLUMNS)
    states: Int64_2D  # (slot_count, _STATE_COLUMNS)
    pair: Float64_2D  # (2, pair_width): scratch space for an exact distance.

    @classmethod
    def allocate(
        cls, slot_count: int, capacity: int, k: int, pair_width: int, arena: ScratchArena
    ) -> CandidateBuffers:
        """Allocate `capacity` candidates for each slot. `reset_slot` initializes a slot."""
        return cls(
            arena.empty((slot_count + 1, FIELD_COUNT, capacity + LANES)),
            arena.empty((slot_count, round_up(k, LANES) if k <= _MAX_TRACKED_K else 0)),
            np.empty((slot_count, _LIMIT_COLUMNS)),
            np.empty((slot_count, _STATE_COLUMNS), np.int64),
            arena.zeros((2, pair_width)),
        )


# These accessors use constant strides, which a tuple index would read from the array's shape.


@inlined
def get_limit(buffers: CandidateBuffers, slot: int, column: int) -> float:
    """Return `buffers.limits[slot, column]`."""
    return simd.get_item(buffers.limits, slot * _LIMIT_COLUMNS + column)


@inlined
def _set_limit(buffers: CandidateBuffers, slot: int, column: int, value: float) -> None:
    simd.set_item(buffers.limits, slot * _LIMIT_COLUMNS + column, value)


@inlined
def get_state(buffers: CandidateBuffers, slot: int, column: int) -> int:
    """Return `buffers.states[slot, column]`."""
    return simd.get_item(buffers.states, slot * _STATE_COLUMNS + column)


@inlined
def _set_state(buffers: CandidateBuffers, slot: int, column: int, value: int) -> None:
    simd.set_item(buffers.states, slot * _STATE_COLUMNS + column, value)


@inlined
def get_threshold(buffers: CandidateBuffers, slot: int) -> float:
    """Return the reduced distance above which a row cannot be a neighbor of the slot's query."""
    return get_limit(buffers, slot, THRESHOLD)


@inlined
def _get_capacity(buffers: CandidateBuffers) -> int:
    return buffers.entries.shape[2] - LANES


@inlined
def is_tracking_bounds(buffers: CandidateBuffers) -> bool:
    """Return whether each push updates `best_bounds` and the threshold."""
    return buffers.best_bounds.shape[1] != 0


@inlined
def is_nearly_full(buffers: CandidateBuffers, count: int) -> bool:
    """Return whether `count` candidates take more than three quarters of a slot."""
    return 4 * count > 3 * _get_capacity(buffers)


@inlined
def reset_slot(
    term: int, batch: QueryBatch, buffers: CandidateBuffers, slot: int, query: int
) -> None:
    """Empty `slot` for `query`, with the query's radius as the threshold."""
    radius, capacity = batch.radii[query], _get_capacity(buffers)
    rdist = distance_to_rdist(batch.metric, radius) if radius < np.inf else np.inf
    _set_limit(buffers, slot, THRESHOLD, add_error_margin(term, batch.metric, rdist))
    _set_limit(buffers, slot, OVERFLOW_DISTANCE, -1.0)
    _set_state(buffers, slot, COUNT, 0)
    _set_state(buffers, slot, WAS_REBUILT, 0)
    compaction_count = capacity if is_tracking_bounds(buffers) else min(batch.k, capacity)
    _set_state(buffers, slot, COMPACTION_COUNT, compaction_count)
    _set_state(buffers, slot, GROUP, batch.query_groups[query] if len(batch.row_groups) else 0)
    width = buffers.best_bounds.shape[1]
    for i in range(0, width, LANES):
        is_padding = simd.mask_first_lanes(simd.splat(0.0, LANES), width - batch.k - i)
        simd.store(buffers.best_bounds, (slot, i), simd.where(is_padding, -np.inf, np.inf))


@inlined
def tighten_threshold(
    term: int, batch: QueryBatch, buffers: CandidateBuffers, slot: int, kth_rdist: float
) -> None:
    """Lower the pruning threshold of `slot` to `kth_rdist` plus the error margin.

    `kth_rdist` must be at least the query's k-th smallest reduced distance.
    """
    threshold = min(get_threshold(buffers, slot), add_error_margin(term, batch.metric, kth_rdist))
    _set_limit(buffers, slot, THRESHOLD, threshold)


@inlined
def _insert_upper_bound(best_bounds: np.ndarray, slot: int, upper: float) -> float:
    """Insert `upper` into the slot's k smallest upper bounds, and return the k-th of them."""
    width = best_bounds.shape[1]
    previous = updated = simd.splat(-np.inf, LANES)
    for offset in range(slot * width, (slot + 1) * width, LANES):
        current = simd.load(best_bounds, offset, LANES)
        previous, updated = current, insert_sorted(current, previous, upper)
        simd.store(best_bounds, offset, updated)
    return simd.get_last_lane(updated)


@inlined
def is_masked(row_mask: np.ndarray, row: int) -> bool:
    """Return whether `QueryBatch.row_mask` excludes `row`."""
    return len(row_mask) != 0 and simd.get_int(row_mask, row) == 0


@inlined
def push_candidate(
    term: int,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    slot: int,
    row: int,
    lower: float,
    upper: float,
) -> bool:
    """Buffer `row`, whose reduced distance is in [lower, upper], if it is within the threshold.

    Returns whether the caller must compact the slot before the next push.
    """
    simd.disable_unrolling()
    row_groups = batch.row_groups
    if len(row_groups) and simd.get_item(row_groups, row) == get_state(buffers, slot, GROUP):
        return False
    if is_masked(batch.row_mask, row):
        return False
    # Testing against the old threshold keeps the insertion's latency out of the next push.
    threshold = get_threshold(buffers, slot)
    is_within = lower <= threshold
    if is_tracking_bounds(buffers):
        kth_rdist = _insert_upper_bound(buffers.best_bounds, slot, upper)
        threshold = min(threshold, add_error_margin(term, batch.metric, kth_rdist))
        _set_limit(buffers, slot, THRESHOLD, threshold)
    count = get_state(buffers, slot, COUNT)
    set_entry(buffers.entries, slot, LOWER, count, lower)
    set_entry(buffers.entries, slot, UPPER, count, upper)
    set_entry(buffers.entries, slot, ROW, count, row)
    count += is_within
    _set_state(buffers, slot, COUNT, count)
    return count == get_state(buffers, slot, COMPACTION_COUNT)


@inlined
def prune_candidates(term: int, batch: QueryBatch, buffers: CandidateBuffers, slot: int) -> int:
    """Drop the candidates whose lower bound exceeds the threshold; return how many remain."""
    simd.disable_unrolling()
    entries, count = buffers.entries, get_state(buffers, slot, COUNT)
    if not is_tracking_bounds(buffers) and count >= batch.k:
        upper_bounds = get_field_offset(entries, slot, UPPER)
        kth_rdist = find_kth_upper_bound(entries, upper_bounds, count, batch.k)
        tighten_threshold(term, batch, buffers, slot, kth_rdist)
    threshold, kept_count = get_threshold(buffers, slot), 0
    for i in range(count):
        lower = get_entry(entries, slot, LOWER, i)
        set_entry(entries, slot, LOWER, kept_count, lower)
        set_entry(entries, slot, UPPER, kept_count, get_entry(entries, slot, UPPER, i))
        set_entry(entries, slot, ROW, kept_count, get_entry(entries, slot, ROW, i))
        kept_count += lower <= threshold
    return kept_count


@inlined
def select_neighbors(
    batch: QueryBatch, buffers: CandidateBuffers, slot: int, query: int, count: int
) -> tuple[int, int]:
    """Sort `count` candidates whose UPPER is their exact distance, and apply k and the radius.

    Returns the slot that holds the sorted neighbors, and their number.
    """
    simd.disable_unrolling()
    entries, radius = buffers.entries, batch.radii[query]
    sorted_slot = sort_entries(entries, slot, count, batch.sort_by_index)
    if batch.sort_by_index:
        kept_count = 0
        for i in range(count):
            distance = get_entry(entries, sorted_slot, UPPER, i)
            row = get_entry(entries, sorted_slot, ROW, i)
            set_entry(entries, sorted_slot, UPPER, kept_count, distance)
            set_entry(entries, sorted_slot, ROW, kept_count, row)
            kept_count += distance <= radius
        return sorted_slot, kept_count
    if count > batch.k:
        radius = min(radius, get_entry(entries, sorted_slot, UPPER, batch.k - 1))
        count = count if batch.include_ties else batch.k
    while count and get_entry(entries, sorted_slot, UPPER, count - 1) > radius:
        count -= 1
    return sorted_slot, count


@inlined
def rebuild_candidates(
    term: int, batch: QueryBatch, buffers: CandidateBuffers, slot: int, sorted_slot: int, count: int
) -> int:
    """Refill `slot` from the output of `select_neighbors`, and return its new candidate count.

    If the slot is still nearly full, this drops the ties with the k-th neighbor, or with fewer than
    k neighbors all of them, and records that in OVERFLOW_DISTANCE.
    """
    entries = buffers.entries
    if count >= batch.k:
        kth_distance = get_entry(entries, sorted_slot, UPPER, batch.k - 1)
        tighten_threshold(term, batch, buffers, slot, distance_to_rdist(batch.metric, kth_distance))
        if is_nearly_full(buffers, count):
            _set_limit(buffers, slot, OVERFLOW_DISTANCE, kth_distance)
            count = batch.k
    elif is_nearly_full(buffers, count):
        _set_limit(buffers, slot, THRESHOLD, -1.0)
        _set_limit(buffers, slot, OVERFLOW_DISTANCE, np.inf)
        count = 0
    _set_state(buffers, slot, WAS_REBUILT, 1)
    for i in range(count):
        rdist = distance_to_rdist(batch.metric, get_entry(entries, sorted_slot, UPPER, i))
        upper = add_error_margin(term, batch.metric, rdist) if rdist < 1e300 else np.inf
        set_entry(entries, slot, ROW, i, get_entry(entries, sorted_slot, ROW, i))
        set_entry(entries, slot, LOWER, i, min(rdist, get_threshold(buffers, slot)))
        set_entry(entries, slot, UPPER, i, upper)
    return count


@inlined
def finish_compaction(batch: QueryBatch, buffers: CandidateBuffers, slot: int, count: int) -> None:
    """Record that `count` candidates remain, and schedule the next compaction."""
    _set_state(buffers, slot, COUNT, count)
    if not is_tracking_bounds(buffers):
        _set_state(buffers, slot, COMPACTION_COUNT, min(count + batch.k, _get_capacity(buffers)))


@inlined
def write_neighbors(
    batch: QueryBatch,
    buffers: CandidateBuffers,
    slot: int,
    query: int,
    sorted_slot: int,
    count: int,
    output_offset: int,
) -> int:
    """Write the output of `select_neighbors` at `output_offset`, and return the next offset.

    If a dropped candidate belongs in the result, this marks the query as OVERFLOWED instead.
    """
    simd.disable_unrolling()
    entries, overflow_distance = buffers.entries, get_limit(buffers, slot, OVERFLOW_DISTANCE)
    if overflow_distance == np.inf or (
        overflow_distance >= 0
        and get_entry(entries, sorted_slot, UPPER, batch.k - 1) == overflow_distance
    ):
        batch.counts[query] = OVERFLOWED
        batch.radii[query] = min(overflow_distance, batch.radii[query])
        return output_offset
    for i in range(count):
        simd.set_item(batch.distances, output_offset + i, get_entry(entries, sorted_slot, UPPER, i))
        simd.set_item(batch.indices, output_offset + i, get_entry_row(entries, sorted_slot, i))
    batch.counts[query] = count
    return output_offset + count
