"""The recommender's kernels: the top k of sparse products, and rating corrections by correlation.

Each kernel runs the tasks `range(first, task_count, step)`, so that threads share the popular items
evenly, and returns early when `stop_flag` (1,) is set.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.arrays import CsrMatrix, round_up
from nearkin.kernels.decorators import inlined, kernel, subroutine
from nearkin.kernels.metric_spec import LANES, SQUARE
from nearkin.kernels.postings import (
    BLOCK_BITS,
    BLOCK_SIZE,
    accumulate_overlaps,
    clear_block,
    collect_dirty_blocks,
    load_block,
)
from nearkin.kernels.signatures import (
    Bool1D,
    Float64_1D,
    Float64_2D,
    Float64_3D,
    Int32_2D,
    Int64_1D,
    UInt8_1D,
)
from nearkin.kernels.sorting import (
    FIELD_COUNT,
    ROW,
    UPPER,
    get_entry,
    get_entry_row,
    get_field_offset,
    set_entry,
    sort_entries,
)
lazy from nearkin.kernels import simd

# For each row, `moments` holds four sums over the columns that it shares with the current row.
_PRODUCTS, _OTHER_SQUARES, _OWN_SQUARES, _SUPPORT = range(4)
MOMENT_COUNT = 4

_SLOT = 0  # The slot of `TopKWorkspace.entries` that holds the result.
_NEGATED_SCORE = UPPER  # The sort is ascending, so scores are stored negated.


class TopProductsBatch(NamedTuple):
    """A request for the k largest positive entries in some rows of `queries @ postings`."""

    queries: CsrMatrix
    postings: CsrMatrix
    excluded: CsrMatrix  # For each row of `queries`, the result columns to skip.
    column_mask: Bool1D  # The result columns that any query may have; empty for all.
    query_indices: Int64_1D  # (query_count,)
    top_indices: Int32_2D  # (query_count, k), written: the result columns.
    top_scores: Float64_2D  # (query_count, k), written in descending order. It starts as zeros.
    # (query_count, k) or (0, k), written: the query column that contributes most to each score.
    top_contributors: Int32_2D


class CorrectionBatch(NamedTuple):
    """A request for the corrections to the baseline ratings at some (row, column) pairs.

    Rows are items and columns users, or the reverse. A correction is the mean of the column's
    residuals in the k rows that correlate most with the pair's row, weighted by correlation.
    """

    residuals: CsrMatrix
    transposed: CsrMatrix  # The transpose of `residuals`.
    k: int
    shrinkage: float
    damping: float  # Added to the sum of the weights.
    row_indices: Int64_1D  # (pair_count,), sorted.
    column_indices: Int64_1D  # (pair_count,)
    run_indptr: Int64_1D  # (run_count + 1,): the boundaries of the runs of equal `row_indices`.
    corrections: Float64_1D  # (pair_count,), written.


class CorrelationBatch(NamedTuple):
    """A request for the shrunk correlation of row `row_indices[i]` with rows `other_indices[i]`."""

    residuals: CsrMatrix
    transposed: CsrMatrix  # The transpose of `residuals`.
    shrinkage: float
    row_indices: Int64_1D  # (n,)
    other_indices: Int32_2D  # (n, m)
    correlations: Float64_2D  # (n, m), written. A negative correlation becomes 0.


class TopKWorkspace(NamedTuple):
    """One thread's scratch space. `scores` and `dirty_flags` are zeros between tasks."""

    scores: Float64_1D  # (block_count * BLOCK_SIZE,)
    dirty_flags: UInt8_1D  # (block_count,)
    block_buffer: Int64_1D  # (block_count,)
    entries: Float64_3D  # One slot and the scratch slot; see `sorting`.
    fold_length: int  # The scores are folded to this many maxima to bound the k-th largest.

    @classmethod
    def allocate(cls, score_count: int, k: int) -> TopKWorkspace:
        """Allocate the space to select the `k` largest of `score_count` scores."""
        block_count = -(-score_count // BLOCK_SIZE)
        fold_length = round_up(k + k // 2, BLOCK_SIZE)
        return cls(
            np.zeros(block_count * BLOCK_SIZE),
            np.zeros(block_count, np.uint8),
            np.empty(block_count, np.int64),
            np.zeros((2, FIELD_COUNT, fold_length + 2 * BLOCK_SIZE + LANES)),
            fold_length,
        )


@inlined
def _get_score(entries: np.ndarray, slot: int, rank: int) -> float:
    return -get_entry(entries, slot, _NEGATED_SCORE, rank)


@subroutine
def _truncate_to_top_k(entries: np.ndarray, count: int, k: int) -> int:
    """Sort `count` entries by descending score, keep at most `k`, and return how many remain."""
    sorted_slot = sort_entries(entries, _SLOT, count, False)
    if sorted_slot != _SLOT:
        for rank in range(min(count, k)):
            for field in (_NEGATED_SCORE, ROW):
                set_entry(entries, _SLOT, field, rank, get_entry(entries, sorted_slot, field, rank))
    return min(count, k)


@inlined
def _bound_kth_score(workspace: TopKWorkspace, blocks: np.ndarray, k: int) -> float:
    """Return a close lower bound on the k-th largest score in `blocks`, or 0.

    It is the k-th largest of the maxima of disjoint subsets, so at least k scores reach it.
    """
    entries, fold_length = workspace.entries, workspace.fold_length
    for i in range(fold_length):
        set_entry(entries, _SLOT, _NEGATED_SCORE, i, 0.0)
        set_entry(entries, _SLOT, ROW, i, i)
    maxima, position = get_field_offset(entries, _SLOT, _NEGATED_SCORE), 0
    for block in blocks:
        negated = load_block(workspace.scores, block) * -1.0
        folded = simd.minimum(simd.load(entries, maxima + position, BLOCK_SIZE), negated)
        simd.store(entries, maxima + position, folded)
        position = position + BLOCK_SIZE if position + BLOCK_SIZE < fold_length else 0
    return _get_score(entries, sort_entries(entries, _SLOT, fold_length, False), k - 1)


@subroutine
def _extract_top_k(workspace: TopKWorkspace, block_count: int, k: int) -> int:
    """Move the k largest positive scores in the first `block_count` blocks to `entries`.

    Ties are ordered by index. Clears the scores and their flags, and returns the number of entries.
    """
    scores, dirty_flags, block_buffer, entries, fold_length = workspace
    blocks = block_buffer[: collect_dirty_blocks(dirty_flags[:block_count], block_buffer)]
    threshold, count = max(np.nextafter(_bound_kth_score(workspace, blocks, k), -1.0), 0.0), 0
    for block in blocks:
        bitmask = ~simd.to_bitmask(load_block(scores, block) <= threshold)
        while bitmask:
            index = block * BLOCK_SIZE + simd.find_lowest_bit(bitmask)
            bitmask &= bitmask - 1
            set_entry(entries, _SLOT, _NEGATED_SCORE, count, -simd.get_item(scores, index))
            set_entry(entries, _SLOT, ROW, count, index)
            count += 1
        clear_block(scores, block)
        if count > fold_length + BLOCK_SIZE:
            count = _truncate_to_top_k(entries, count, k)
            threshold = _get_score(entries, _SLOT, k - 1)
    return _truncate_to_top_k(entries, count, k)


@inlined
def _find_top_contributors(
    batch: TopProductsBatch, query: int, count: int, workspace: TopKWorkspace
) -> None:
    """Write the query column that adds most to each of its `count` scores; in a tie, the first."""
    queries, postings, row = batch.queries, batch.postings, batch.query_indices[query]
    # The workspace is reused: for each result column's 1-based rank, and for each rank's maximum.
    ranks, max_contributions = workspace.scores, workspace.entries[_SLOT, UPPER]
    for rank in range(count):
        ranks[batch.top_indices[query, rank]], max_contributions[rank] = rank + 1, 0.0
    for i in range(queries.indptr[row], queries.indptr[row + 1]):
        column, value = queries.indices[i], queries.data[i]
        for j in range(postings.indptr[column], postings.indptr[column + 1]):
            stored_rank = simd.get_item(ranks, simd.get_item(postings.indices, j))
            if stored_rank > 0:
                rank, contribution = int(stored_rank) - 1, value * simd.get_item(postings.data, j)
                if contribution > max_contributions[rank]:
                    max_contributions[rank] = contribution
                    batch.top_contributors[query, rank] = column
    for rank in range(count):
        ranks[batch.top_indices[query, rank]] = 0.0


@inlined
def _clear_masked_scores(column_mask: np.ndarray, workspace: TopKWorkspace) -> None:
    """Set the scores to zero where `column_mask` is false."""
    for block in range(len(workspace.dirty_flags)):
        if workspace.dirty_flags[block]:
            start = block * BLOCK_SIZE
            for column in range(start, min(start + BLOCK_SIZE, len(column_mask))):
                workspace.scores[column] *= column_mask[column]


@kernel
def find_top_products(
    batch: TopProductsBatch, first: int, step: int, workspace: TopKWorkspace, stop_flag: Bool1D
) -> None:
    """Write the `top_` arrays of `batch`. Each query is a task; `workspace` is scratch space."""
    queries, excluded = batch.queries, batch.excluded
    scores, dirty_flags, entries = workspace.scores, workspace.dirty_flags, workspace.entries
    for query in range(first, len(batch.query_indices), step):
        if stop_flag[0]:
            return
        row = batch.query_indices[query]
        start, end = queries.indptr[row], queries.indptr[row + 1]
        columns, values = queries.indices[start:end], queries.data[start:end]
        accumulate_overlaps(SQUARE, batch.postings, columns, values, 1.0, scores, dirty_flags)
        for i in range(excluded.indptr[row], excluded.indptr[row + 1]):
            simd.set_item(scores, simd.get_item(excluded.indices, i), 0.0)
        if len(batch.column_mask):
            _clear_masked_scores(batch.column_mask, workspace)
        count = _extract_top_k(workspace, len(dirty_flags), batch.top_indices.shape[1])
        for rank in range(count):
            batch.top_indices[query, rank] = get_entry_row(entries, _SLOT, rank)
            batch.top_scores[query, rank] = _get_score(entries, _SLOT, rank)
        if len(batch.top_contributors):
            _find_top_contributors(batch, query, count, workspace)


@inlined
def _get_moment(moments: np.ndarray, row: int, moment: int) -> float:
    return simd.get_item(moments, row * MOMENT_COUNT + moment)


@inlined
def _clear_moments(moments: np.ndarray, row: int) -> None:
    simd.store(moments, row * MOMENT_COUNT, simd.splat(0.0, MOMENT_COUNT))


@inlined
def _add_moments(moments: np.ndarray, row: int, terms: simd.Vector) -> None:
    offset = row * MOMENT_COUNT
    simd.store(moments, offset, simd.load(moments, offset, MOMENT_COUNT) + terms)


@inlined
def _accumulate_moments(
    residuals: CsrMatrix, transposed: CsrMatrix, row: int, moments: np.ndarray
) -> None:
    """Add to every row's moments the terms of the columns that it shares with `row`."""
    own_lanes = 1 << _OWN_SQUARES | 1 << _SUPPORT
    for i in range(residuals.indptr[row], residuals.indptr[row + 1]):
        column = residuals.indices[i]
        own = simd.blend(simd.splat(residuals.data[i], MOMENT_COUNT), 1 << _SUPPORT, 1.0)
        for j in range(transposed.indptr[column], transposed.indptr[column + 1]):
            other = simd.splat(simd.get_item(transposed.data, j), MOMENT_COUNT)
            # (other, other, own, 1) * (own, other, own, 1)
            left = simd.blend(other, own_lanes, own)
            right = simd.blend(other, own_lanes | 1 << _PRODUCTS, own)
            _add_moments(moments, simd.get_item(transposed.indices, j), left * right)


@inlined
def _compute_correlation(moments: np.ndarray, row: int, shrinkage: float) -> float:
    """Return the shrunk correlation from the moments of `row`, or 0 unless it is positive."""
    other_squares = _get_moment(moments, row, _OTHER_SQUARES)
    scale = np.sqrt(other_squares * _get_moment(moments, row, _OWN_SQUARES))
    support = _get_moment(moments, row, _SUPPORT) - 1
    correlation = _get_moment(moments, row, _PRODUCTS) * support / (scale * (support + shrinkage))
    return correlation if (scale > 0) & (correlation > 0) else 0.0


@kernel
def compute_correlations(
    batch: CorrelationBatch, first: int, step: int, stop_flag: Bool1D, moments: Float64_1D
) -> None:
    """Write `batch.correlations`. Each of its rows is a task.

    `moments` (MOMENT_COUNT * row_count,) is scratch space.
    """
    for task in range(first, len(batch.row_indices), step):
        if stop_flag[0]:
            return
        for other in batch.other_indices[task]:
            _clear_moments(moments, other)
        _accumulate_moments(batch.residuals, batch.transposed, batch.row_indices[task], moments)
        for i in range(batch.other_indices.shape[1]):
            other = batch.other_indices[task, i]
            batch.correlations[task, i] = _compute_correlation(moments, other, batch.shrinkage)


@inlined
def _compute_correction(
    batch: CorrectionBatch, row: int, column: int, moments: np.ndarray, workspace: TopKWorkspace
) -> float:
    """Return the correction at (`row`, `column`), given the moments accumulated for `row`."""
    transposed = batch.transposed
    start = transposed.indptr[column]
    rating_count = transposed.indptr[column + 1] - start
    for i in range(rating_count):
        other = simd.get_item(transposed.indices, start + i)
        correlation = _compute_correlation(moments, other, batch.shrinkage)
        simd.set_item(workspace.scores, i, correlation * (other != row))
        simd.set_item(workspace.dirty_flags, i >> BLOCK_BITS, 1)
    block_count = (rating_count + BLOCK_SIZE - 1) >> BLOCK_BITS
    weighted_sum = total_weight = 0.0
    for rank in range(_extract_top_k(workspace, block_count, batch.k)):
        weight = _get_score(workspace.entries, _SLOT, rank)
        residual = transposed.data[start + get_entry_row(workspace.entries, _SLOT, rank)]
        weighted_sum += weight * residual
        total_weight += weight
    return weighted_sum / (total_weight + batch.damping)


@kernel
def compute_corrections(
    batch: CorrectionBatch,
    first: int,
    step: int,
    workspace: TopKWorkspace,
    stop_flag: Bool1D,
    moments: Float64_1D,
) -> None:
    """Write `batch.corrections`. Each run of pairs with the same row is a task.

    `workspace` and `moments` (MOMENT_COUNT * row_count,) are scratch space.
    """
    transposed = batch.transposed
    for run in range(first, len(batch.run_indptr) - 1, step):
        if stop_flag[0]:
            return
        start, end = batch.run_indptr[run], batch.run_indptr[run + 1]
        # Only the moments that will be read need to start from zero.
        for column in batch.column_indices[start:end]:
            for i in range(transposed.indptr[column], transposed.indptr[column + 1]):
                _clear_moments(moments, simd.get_item(transposed.indices, i))
        row = batch.row_indices[start]
        _accumulate_moments(batch.residuals, transposed, row, moments)
        for pair in range(start, end):
            column = batch.column_indices[pair]
            batch.corrections[pair] = _compute_correction(batch, row, column, moments, workspace)
