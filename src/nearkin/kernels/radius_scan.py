"""A radius search that computes every distance, a column at a time, for a radius of many rows.

Rows are found in ascending order, and written at once, so a result in that order needs no sort.
"""

import numpy as np

from nearkin.kernels import topk
from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.decorators import inlined, specialized_kernel
from nearkin.kernels.distance import (
    PAIR_QUERY,
    add_error_margin,
    compute_distance,
    distance_to_rdist,
    rdist_to_distance,
)
from nearkin.kernels.kd_tree_query import compute_chunk_rdists
from nearkin.kernels.metric_spec import COSINE, NORM_TERMS, ZERO_QUERY_COLUMN, ZERO_ROW_COLUMN
from nearkin.kernels.points import load_point, load_row
from nearkin.kernels.signatures import Float64_2D, Int64_1D
from nearkin.kernels.sorting import ROW, UPPER, get_entry, get_entry_row, set_entry, sort_entries
from nearkin.kernels.topk import CandidateBuffers, QueryBatch
lazy from nearkin.kernels import simd
lazy from nearkin.kernels.simd import UNROLLED_LANES as CHUNK_SIZE

BLOCK_SIZE = 64  # Rows: one for each bit of a bitmask.


@inlined
def _append_rows(
    term: int,
    batch: QueryBatch,
    pair: np.ndarray,
    query: int,
    row_ids: np.ndarray,
    rdists: np.ndarray,
    bitmask: int,
    end: int,
) -> int:
    """Write the rows in `bitmask` that are neighbors of `query` at `end`; return the new end."""
    metric, radius, row_groups = batch.metric, batch.radii[query], batch.row_groups
    if metric.final_step == COSINE:
        load_row(batch.queries, batch.query_indices[query], pair, PAIR_QUERY)
    while bitmask:
        lane = simd.find_lowest_bit(bitmask)
        bitmask &= bitmask - 1
        row = simd.get_item(row_ids, lane)
        if len(row_groups) and row_groups[row] == batch.query_groups[query]:
            continue
        if metric.final_step == COSINE:
            distance = compute_distance(term, metric, pair, batch.train_data, row)
        else:
            distance = rdist_to_distance(metric, simd.get_item(rdists, (query, lane)))
        simd.set_item(batch.distances, end, distance)
        simd.set_item(batch.indices, end, row)
        end += distance <= radius and not topk.is_masked(batch.row_mask, row)
    return end


@inlined
def _move_neighbors(
    batch: QueryBatch, entries: np.ndarray, source: int, target: int, count: int
) -> None:
    """Move `count` neighbors towards the start of the output, and sort them if `batch` asks to."""
    distances, indices = batch.distances, batch.indices
    if batch.sort_by_index:
        for i in range(count):
            simd.set_item(distances, target + i, simd.get_item(distances, source + i))
            simd.set_item(indices, target + i, simd.get_item(indices, source + i))
        return
    for i in range(count):
        set_entry(entries, 0, UPPER, i, simd.get_item(distances, source + i))
        set_entry(entries, 0, ROW, i, simd.get_item(indices, source + i))
    sorted_slot = sort_entries(entries, 0, count, False)
    for i in range(count):
        simd.set_item(distances, target + i, get_entry(entries, sorted_slot, UPPER, i))
        simd.set_item(indices, target + i, get_entry_row(entries, sorted_slot, i))


@specialized_kernel(NORM_TERMS)
def scan_radius(
    term: int,
    batch: QueryBatch[DenseMatrix],
    buffers: CandidateBuffers,
    row_ids: Int64_1D,
    points: Float64_2D,
    columns: Float64_2D,
    rdists: Float64_2D,
) -> None:
    """Write the neighbors among the ascending `row_ids` (n,) in `batch`, whose k is unlimited.

    The output and the one slot of `buffers` must hold n entries for each query. The other scratch
    space is `points` (query_count + 1, padded_width), `columns` (point_width, at least BLOCK_SIZE)
    and `rdists` (query_count, BLOCK_SIZE).
    """
    simd.disable_unrolling()
    metric, query_count, ends = batch.metric, len(batch.query_indices), batch.counts
    for query in range(query_count):
        query_row = batch.query_indices[query]
        load_point(batch.queries, query_row, metric, ZERO_QUERY_COLUMN, points, query)
        ends[query] = query * len(row_ids)
    for start in range(0, len(row_ids), BLOCK_SIZE):
        if batch.stop_flag[0]:
            return
        block_ids = row_ids[start : start + BLOCK_SIZE]
        for lane, row in enumerate(block_ids):
            load_point(batch.train_data, row, metric, ZERO_ROW_COLUMN, points, query_count)
            for column in range(len(columns)):
                value = simd.get_item(points, (query_count, column))
                simd.set_item(columns, (column, lane), value)
        for lane in range(0, BLOCK_SIZE, CHUNK_SIZE):  # A chunk stays in the L1 cache.
            for query in range(query_count):
                chunk_rdists = compute_chunk_rdists(term, 2.0, columns, lane, points, query)
                simd.store(rdists, (query, lane), chunk_rdists)
        for query in range(query_count):
            limit = add_error_margin(term, metric, distance_to_rdist(metric, batch.radii[query]))
            bitmask = simd.to_bitmask(simd.load(rdists, (query, 0), BLOCK_SIZE) <= limit)
            bitmask &= simd.mask_low_bits(len(block_ids))
            ends[query] = _append_rows(
                term, batch, buffers.pair, query, block_ids, rdists, bitmask, ends[query]
            )
    offset = 0
    for query in range(query_count):
        count = batch.counts[query] = ends[query] - query * len(row_ids)
        _move_neighbors(batch, buffers.entries, query * len(row_ids), offset, count)
        offset += count
