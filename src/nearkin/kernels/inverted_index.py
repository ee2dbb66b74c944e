"""Searching sparse rows through an inverted index.

Let a row's *magnitude* N be its squared L2 norm (SQUARE) or its L1 norm (ABSOLUTE). The reduced
distance is N_q + N_x - 2 P, where the overlap P (see `postings`) depends only on the features that
both rows have. Cancellation makes that inexact, by less than `(error_factor - 1) * (N_q + N_x)`,
so it gives bounds, and the remaining candidates get exact distances.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels import topk
from nearkin.kernels.arrays import CsrMatrix
from nearkin.kernels.decorators import inlined, kernel, specialized_kernel, subroutine
from nearkin.kernels.distance import dot_to_cosine_distance, rdist_to_distance
from nearkin.kernels.metric_spec import COSINE, LANES, NORM_TERMS, SQUARE
from nearkin.kernels.postings import (
    BLOCK_SIZE,
    accumulate_overlaps,
    clear_block,
    collect_dirty_blocks,
    load_block,
)
from nearkin.kernels.signatures import Float64_1D, Int32_1D, Int64_1D, UInt8_1D
from nearkin.kernels.sorting import ROW, UPPER, get_entry, get_entry_row, set_entry, sort_entries
from nearkin.kernels.topk import CandidateBuffers, QueryBatch
lazy from nearkin.kernels import simd

_PRODUCT = -1  # An extra term for `_sum_terms`, which makes it the dot product.
_END_OF_ROW = 1 << 62  # Above every column index.
_SLOT = 0  # Queries run one at a time, in the only slot of the candidate buffers.


class WideCsrMatrix(NamedTuple):
    """A `CsrMatrix` with 64-bit column indices, which hashed features need."""

    indptr: Int64_1D
    indices: Int64_1D
    data: Float64_1D


class SparseVectors(NamedTuple):
    """Training rows or queries, prepared for the inverted index."""

    matrix: WideCsrMatrix  # With sorted indices.
    magnitudes: Float64_1D  # (row_count,)
    list_indices: Int32_1D  # (nonzero_count,): the posting list of each stored value's feature.


class InvertedIndex(NamedTuple):
    """The posting lists of n indexed rows. For cosine, the rows are scaled to unit norm."""

    postings: CsrMatrix  # Its indices are positions in `row_ids`.
    row_ids: Int64_1D  # (n,)
    magnitudes: Float64_1D  # (block_count * BLOCK_SIZE,), padded with infinity.
    block_min_magnitudes: Float64_1D  # (block_count,)
    min_magnitude: float
    has_negative_values: bool


@subroutine
def _sum_terms(
    term: int,
    left: WideCsrMatrix,
    left_row: int,
    right: WideCsrMatrix,
    right_row: int,
    partial_sums: np.ndarray,
) -> float:
    """Sum the terms of two sparse rows. Zeros add nothing, so the bits equal the dense sum's."""
    simd.store(partial_sums, 0, simd.splat(0.0, LANES))
    i, left_end = left.indptr[left_row], left.indptr[left_row + 1]
    j, right_end = right.indptr[right_row], right.indptr[right_row + 1]
    while i < left_end or j < right_end:
        left_column, right_column, x, y = _END_OF_ROW, _END_OF_ROW, 0.0, 0.0
        if i < left_end:
            left_column, x = simd.get_item(left.indices, i), simd.get_item(left.data, i)
        if j < right_end:
            right_column, y = simd.get_item(right.indices, j), simd.get_item(right.data, j)
        take_left, take_right = left_column <= right_column, right_column <= left_column
        x, y = x * take_left, y * take_right
        value = x * y if term == _PRODUCT else (x - y) * (x - y) if term == SQUARE else abs(x - y)
        lane = min(left_column, right_column) % LANES
        simd.set_item(partial_sums, lane, simd.get_item(partial_sums, lane) + value)
        i, j = i + take_left, j + take_right
    return simd.reduce_add_ordered(simd.load(partial_sums, 0, LANES))


@specialized_kernel(NORM_TERMS)
def compute_magnitudes(
    term: int, matrix: WideCsrMatrix, magnitudes: Float64_1D, partial_sums: Float64_1D
) -> None:
    """Write each row's magnitude to `magnitudes` (row_count,), in the order of `metric_spec`.

    `partial_sums` (LANES,) is scratch space.
    """
    for row in range(len(magnitudes)):
        simd.store(partial_sums, 0, simd.splat(0.0, LANES))
        for i in range(matrix.indptr[row], matrix.indptr[row + 1]):
            value = simd.get_item(matrix.data, i)
            lane = simd.get_item(matrix.indices, i) & (LANES - 1)
            magnitude = value * value if term == SQUARE else abs(value)
            simd.set_item(partial_sums, lane, simd.get_item(partial_sums, lane) + magnitude)
        magnitudes[row] = simd.reduce_add_ordered(simd.load(partial_sums, 0, LANES))


@kernel
def scale_columns(matrix: CsrMatrix, factors: Float64_1D) -> None:
    """Multiply the columns of `matrix` in place by `factors` (column_count,)."""
    for i in range(len(matrix.data)):
        matrix.data[i] *= simd.get_item(factors, simd.get_item(matrix.indices, i))


@subroutine
def _rerank_candidates(
    term: int, batch: QueryBatch, buffers: CandidateBuffers, query: int, count: int
) -> tuple[int, int]:
    """Give `count` candidates exact distances, and return what `topk.select_neighbors` does."""
    queries, train_data, query_row = batch.queries, batch.train_data, batch.query_indices[query]
    for i in range(count):
        row = get_entry_row(buffers.entries, _SLOT, i)
        if batch.metric.final_step == COSINE:
            dot = _sum_terms(
                _PRODUCT, queries.matrix, query_row, train_data.matrix, row, buffers.pair
            )
            distance = dot_to_cosine_distance(
                dot, queries.magnitudes[query_row], train_data.magnitudes[row]
            )
        else:
            rdist = _sum_terms(
                term, queries.matrix, query_row, train_data.matrix, row, buffers.pair
            )
            distance = rdist_to_distance(batch.metric, rdist)
        set_entry(buffers.entries, _SLOT, UPPER, i, distance)
    return topk.select_neighbors(batch, buffers, _SLOT, query, count)


@subroutine
def _compact_candidates(
    term: int, batch: QueryBatch, buffers: CandidateBuffers, query: int
) -> None:
    """Free capacity in the buffer: by pruning, and if that is not enough, by exact distances."""
    count = topk.prune_candidates(term, batch, buffers, _SLOT)
    if topk.is_nearly_full(buffers, count):
        sorted_slot, count = _rerank_candidates(term, batch, buffers, query, count)
        count = topk.rebuild_candidates(term, batch, buffers, _SLOT, sorted_slot, count)
    topk.finish_compaction(batch, buffers, _SLOT, count)


@inlined
def _push_block(
    term: int,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    index: InvertedIndex,
    accumulators: np.ndarray,
    query: int,
    query_magnitude: float,
    block: int,
    with_overlap: bool,
) -> int:
    """Push the block's rows that are within the threshold, and return their number.

    `with_overlap` selects the rows whose overlap is nonzero, or those whose overlap is zero.
    """
    relative_error, overlaps = batch.metric.error_factor - 1, load_block(accumulators, block)
    magnitude_sums = load_block(index.magnitudes, block) + query_magnitude
    lower_bounds = magnitude_sums * (1 - relative_error) - overlaps * 2.0
    bitmask = simd.to_bitmask(lower_bounds <= topk.get_threshold(buffers, _SLOT))
    if bitmask:
        disjoint = simd.to_bitmask(overlaps == 0.0)
        bitmask &= ~disjoint if with_overlap else disjoint
    push_count = simd.count_set_bits(bitmask)
    while bitmask:
        position = block * BLOCK_SIZE + simd.find_lowest_bit(bitmask)
        bitmask &= bitmask - 1
        magnitude_sum = query_magnitude + index.magnitudes[position]
        rdist, error = magnitude_sum - 2 * accumulators[position], magnitude_sum * relative_error
        row = index.row_ids[position]
        if topk.push_candidate(term, batch, buffers, _SLOT, row, rdist - error, rdist + error):
            _compact_candidates(term, batch, buffers, query)
    return push_count


@inlined
def _push_disjoint_rows(
    term: int,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    index: InvertedIndex,
    accumulators: np.ndarray,
    query: int,
    query_magnitude: float,
    are_all_tied: bool,
) -> None:
    """Push the rows whose overlap is zero. With `are_all_tied`, their distance is exactly 1."""
    lower_factor, push_count = 2 - batch.metric.error_factor, 0
    if (query_magnitude + index.min_magnitude) * lower_factor > topk.get_threshold(buffers, _SLOT):
        return
    needs_only_k = not batch.include_ties and len(batch.row_groups) + len(batch.row_mask) == 0
    for block in range(len(index.block_min_magnitudes)):
        lower_bound = (query_magnitude + index.block_min_magnitudes[block]) * lower_factor
        if lower_bound <= topk.get_threshold(buffers, _SLOT):
            push_count += _push_block(
                term, batch, buffers, index, accumulators, query, query_magnitude, block, False
            )
        if are_all_tied and needs_only_k and push_count >= batch.k:
            return


@subroutine
def _write_all_rows(
    batch: QueryBatch,
    buffers: CandidateBuffers,
    index: InvertedIndex,
    query: int,
    sorted_slot: int,
    count: int,
    offset: int,
) -> int:
    """Write the first `count` sorted entries, then every other row at a cosine distance of 1.

    Like `topk.write_neighbors`, it returns the next offset, or marks the query as OVERFLOWED.
    """
    entries, start = buffers.entries, offset
    if len(index.row_ids) >= len(batch.indices) // len(batch.counts):
        batch.counts[query] = topk.OVERFLOWED
        return offset
    offset = topk.write_neighbors(batch, buffers, _SLOT, query, sorted_slot, count, offset)
    if batch.counts[query] == topk.OVERFLOWED:
        return offset
    for i in range(count):
        set_entry(entries, _SLOT, ROW, i, batch.indices[start + i])
    sorted_slot = sort_entries(entries, _SLOT, count, True)
    set_entry(entries, sorted_slot, ROW, count, -1.0)
    indices, row_groups, row_mask = batch.indices, batch.row_groups, batch.row_mask
    group, rank = topk.get_state(buffers, _SLOT, topk.GROUP), 0
    next_written_row = get_entry_row(entries, sorted_slot, rank)
    for row in index.row_ids:
        if row == next_written_row:
            rank += 1
            next_written_row = get_entry_row(entries, sorted_slot, rank)
        elif not (len(row_groups) and simd.get_item(row_groups, row) == group):
            simd.set_item(indices, offset, row)
            offset += not topk.is_masked(row_mask, row)
    batch.distances[start + count : offset] = 1.0
    batch.counts[query] = offset - start
    return offset


@specialized_kernel(NORM_TERMS)
def search_inverted_index(
    term: int,
    batch: QueryBatch[SparseVectors],
    buffers: CandidateBuffers,
    index: InvertedIndex,
    accumulators: Float64_1D,
    dirty_flags: UInt8_1D,
    block_buffer: Int64_1D,
) -> None:
    """Search `index` for each query, and write the results in `batch`.

    The scratch space is `buffers`, with one slot, `accumulators` (block_count * BLOCK_SIZE,) and
    `dirty_flags` (block_count,), which start and end as zeros, and `block_buffer` (block_count,).
    """
    queries, is_cosine, offset = batch.queries, batch.metric.final_step == COSINE, 0
    entries = buffers.entries
    for query in range(len(batch.query_indices)):
        if batch.stop_flag[0]:
            return
        query_row = batch.query_indices[query]
        magnitude, scale = queries.magnitudes[query_row], 1.0
        if is_cosine:
            magnitude, scale = 1.0, 1 / np.sqrt(magnitude) if magnitude else 0.0
        start, end = queries.matrix.indptr[query_row], queries.matrix.indptr[query_row + 1]
        list_indices, values = queries.list_indices[start:end], queries.matrix.data[start:end]
        accumulate_overlaps(
            term, index.postings, list_indices, values, scale, accumulators, dirty_flags
        )
        topk.reset_slot(term, batch, buffers, _SLOT, query)
        dirty_blocks = block_buffer[: collect_dirty_blocks(dirty_flags, block_buffer)]
        # Rows with an overlap come first, because they usually prune all the others.
        for block in dirty_blocks:
            _push_block(term, batch, buffers, index, accumulators, query, magnitude, block, True)
        # Without negative values, an overlap of 0 cannot be the result of cancellation.
        are_all_tied = is_cosine and not index.has_negative_values
        for value in values:
            are_all_tied &= value >= 0
        # A tie among most of the rows is written directly, since it needs no distances and no sort.
        writes_ties = are_all_tied and batch.include_ties and not batch.sort_by_index
        if not writes_ties:
            _push_disjoint_rows(
                term, batch, buffers, index, accumulators, query, magnitude, are_all_tied
            )
        for block in dirty_blocks:
            clear_block(accumulators, block)
        count = topk.prune_candidates(term, batch, buffers, _SLOT)
        sorted_slot, count = _rerank_candidates(term, batch, buffers, query, count)
        while writes_ties and count and get_entry(entries, sorted_slot, UPPER, count - 1) == 1:
            count -= 1
        if writes_ties and count < batch.k and batch.radii[query] >= 1:
            offset = _write_all_rows(batch, buffers, index, query, sorted_slot, count, offset)
        else:
            offset = topk.write_neighbors(batch, buffers, _SLOT, query, sorted_slot, count, offset)
