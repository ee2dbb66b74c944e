"""Replacing the bounds of dense candidates with exact distances, to compact or finish a query.

`has_exact_bounds` says that the back end pushed each row's reduced distance as both its bounds.
"""

import numpy as np

from nearkin.kernels import topk
from nearkin.kernels.decorators import inlined, subroutine
from nearkin.kernels.distance import (
    PAIR_QUERY,
    add_error_margin,
    compute_distance,
    distance_to_rdist,
    rdist_to_distance,
)
from nearkin.kernels.metric_spec import COSINE, POWER
from nearkin.kernels.points import load_row, prefetch_row
from nearkin.kernels.sorting import (
    LOWER,
    ROW,
    UPPER,
    find_kth_upper_bound,
    get_entry,
    get_entry_row,
    get_field_offset,
    set_entry,
)
from nearkin.kernels.topk import WAS_REBUILT, CandidateBuffers, QueryBatch
lazy from nearkin.kernels import simd

_PREFETCH_DISTANCE = 12  # Rows.


@inlined
def _partition_entries(
    entries: np.ndarray, slot: int, start: int, stop: int, field: int, limit: float
) -> int:
    """Move the entries whose `field` is at most `limit` to the front; return where they end."""
    end = start
    for i in range(start, stop):
        is_within = get_entry(entries, slot, field, i) <= limit
        for swapped_field in (LOWER, UPPER, ROW):
            value = get_entry(entries, slot, swapped_field, i)
            set_entry(entries, slot, swapped_field, i, get_entry(entries, slot, swapped_field, end))
            set_entry(entries, slot, swapped_field, end, value)
        end += is_within
    return end


@inlined
def _write_distances(
    term: int, batch: QueryBatch, buffers: CandidateBuffers, slot: int, start: int, stop: int
) -> None:
    """Set UPPER of the entries from `start` to `stop` to their distance from `buffers.pair`."""
    entries, train_data = buffers.entries, batch.train_data
    for i in range(start, min(stop, start + _PREFETCH_DISTANCE)):
        prefetch_row(train_data, get_entry_row(entries, slot, i))
    for i in range(start, stop):
        if i + _PREFETCH_DISTANCE < stop:
            prefetch_row(train_data, get_entry_row(entries, slot, i + _PREFETCH_DISTANCE))
        row = get_entry_row(entries, slot, i)
        distance = compute_distance(term, batch.metric, buffers.pair, train_data, row)
        set_entry(entries, slot, UPPER, i, distance)


@subroutine
def _compute_exact_distances(
    term: int, batch: QueryBatch, buffers: CandidateBuffers, slot: int, query: int, count: int
) -> int:
    """Compute the distances of the candidates that can be neighbors, and return their number.

    The first pass takes the k smallest upper bounds. Their exact distances give a tighter
    threshold, and the second pass takes only the lower bounds within it.
    """
    simd.disable_unrolling()
    load_row(batch.queries, batch.query_indices[query], buffers.pair, PAIR_QUERY)
    entries, field, limit = buffers.entries, UPPER, np.inf
    if 2 * count > 3 * batch.k:  # With fewer candidates, one pass takes them all.
        if topk.is_tracking_bounds(buffers):
            limit = buffers.best_bounds[slot, -1]
        else:
            upper_bounds = get_field_offset(entries, slot, UPPER)
            limit = find_kth_upper_bound(entries, upper_bounds, count, batch.k)
    exact_count = 0
    for _ in range(2):
        start = exact_count
        exact_count = _partition_entries(entries, slot, start, count, field, limit)
        _write_distances(term, batch, buffers, slot, start, exact_count)
        if exact_count == count:
            break
        max_distance = 0.0 if exact_count >= batch.k else np.inf
        for i in range(exact_count):
            max_distance = max(max_distance, get_entry(entries, slot, UPPER, i))
        max_rdist = distance_to_rdist(batch.metric, max_distance)
        field, limit = LOWER, add_error_margin(term, batch.metric, max_rdist)
    return exact_count


@inlined
def _rerank_candidates(
    term: int,
    has_exact_bounds: bool,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    slot: int,
    query: int,
    count: int,
) -> tuple[int, int]:
    """Give `count` candidates exact distances, and return what `topk.select_neighbors` does."""
    simd.disable_unrolling()
    entries, metric = buffers.entries, batch.metric
    can_convert_bounds = has_exact_bounds and term != POWER and metric.final_step != COSINE
    if can_convert_bounds and not topk.get_state(buffers, slot, WAS_REBUILT):
        for i in range(count):
            distance = rdist_to_distance(metric, get_entry(entries, slot, UPPER, i))
            set_entry(entries, slot, UPPER, i, distance)
    else:
        count = _compute_exact_distances(term, batch, buffers, slot, query, count)
    return topk.select_neighbors(batch, buffers, slot, query, count)


@subroutine
def compact_candidates(
    term: int,
    has_exact_bounds: bool,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    slot: int,
    query: int,
) -> None:
    """Free capacity in `slot`: by pruning, and if that is not enough, by exact distances."""
    simd.disable_unrolling()
    count = topk.prune_candidates(term, batch, buffers, slot)
    if topk.is_nearly_full(buffers, count):
        sorted_slot, count = _rerank_candidates(
            term, has_exact_bounds, batch, buffers, slot, query, count
        )
        count = topk.rebuild_candidates(term, batch, buffers, slot, sorted_slot, count)
    topk.finish_compaction(batch, buffers, slot, count)


@inlined
def finalize_query(
    term: int,
    has_exact_bounds: bool,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    slot: int,
    query: int,
    output_offset: int,
) -> int:
    """Write the result of `query` to `batch` at `output_offset`, and return the next offset."""
    count = topk.prune_candidates(term, batch, buffers, slot)
    sorted_slot, count = _rerank_candidates(
        term, has_exact_bounds, batch, buffers, slot, query, count
    )
    return topk.write_neighbors(batch, buffers, slot, query, sorted_slot, count, output_offset)
