"""The scan's search: prune rows by their codes, one cluster at a time, and push the others.

A cluster's rows are sorted by their distance from its center. A query at distance D from the center
with threshold R needs only the panels with distances from D - R to D + R: its *radial bounds*.
Query i uses slot i of the candidate buffers.

The scanned points may be projections (see `projection`). The rows that pass then get their bounds
from full-width codes (see `refinement`).
"""

import numpy as np

from nearkin.kernels import topk
from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.decorators import inlined, specialized_kernel, subroutine
from nearkin.kernels.distance import compute_rdist, norm_to_rdist, rdist_to_norm
from nearkin.kernels.metric_spec import LANES, ZERO_QUERY_COLUMN
from nearkin.kernels.points import load_point
from nearkin.kernels.rerank import compact_candidates, finalize_query
from nearkin.kernels.scan.bounds import compute_rdist_bounds, compute_refined_bounds, set_filter
from nearkin.kernels.scan.isa import TILE_QUERIES, TileSpec, list_tiles
from nearkin.kernels.scan.microkernel import (
    compute_remainder_sum,
    get_code_sum,
    pack_query,
    scan_panels,
)
from nearkin.kernels.scan.quantizer import (
    ERROR,
    PackedCodes,
    compute_residual,
    get_statistic,
    load_panel_statistic,
    quantize_remainder,
    quantize_residual,
)
from nearkin.kernels.scan.refinement import (
    compute_full_width_bounds,
    is_projected,
    prefetch_codes,
    project_threshold,
)
from nearkin.kernels.scan.thresholds import bound_kth_norm, bound_kth_rdist
from nearkin.kernels.scan.workspace import LIMIT, ScanWorkspace
from nearkin.kernels.sorting import (
    ROW,
    UPPER,
    get_entry_row,
    get_field_offset,
    set_entry,
    sort_entries,
)
from nearkin.kernels.topk import CandidateBuffers, QueryBatch
lazy from nearkin.kernels import simd

_CHUNK_BYTES = 192 * 1024  # Panels that all active queries visit while they are in the L2 cache.
# The codes that a query compares, for each of its k neighbors, to estimate its initial threshold.
# Doubling them costs about as much as the pushes that it saves.
_ESTIMATION_CODES_PER_NEIGHBOR = 50_000
_PROJECTED_ESTIMATION_FACTOR = 8  # A row that passes costs more.
_PREFETCH_DISTANCE = 4  # Rows.
_INNER, _OUTER = range(2)  # The columns of `PackedCodes.radial_bounds`.
_HAS_EXACT_BOUNDS = False


@inlined
def _get_scan_radius(
    term: int, buffers: CandidateBuffers, workspace: ScanWorkspace, query: int
) -> float:
    """Return the query's threshold as a norm among the scanned points."""
    threshold = max(topk.get_threshold(buffers, query), 0.0)
    if is_projected(workspace.refinement):
        threshold = project_threshold(workspace.refinement, query, threshold)
    return rdist_to_norm(term, threshold)


@inlined
def get_radial_bounds(
    term: int, buffers: CandidateBuffers, workspace: ScanWorkspace, cluster: int, query: int
) -> tuple[float, float]:
    """Return the range of distances from the cluster's center that a neighbor can have."""
    center_distance = workspace.center_distances[cluster, query]
    if topk.get_threshold(buffers, query) < 0:
        return np.inf, -np.inf
    radius = _get_scan_radius(term, buffers, workspace, query)
    margin = radius * (1 + 2.0**-20) + center_distance * 2.0**-30
    return center_distance - margin, center_distance + margin


@inlined
def _get_panel_radius(packed: PackedCodes, panel: int, side: int) -> float:
    """Return `packed.radial_bounds[panel, side]`."""
    return simd.get_item(packed.radial_bounds, 2 * panel + side)


@inlined
def is_within_radial_bounds(
    packed: PackedCodes, start: int, stop: int, low: float, high: float
) -> bool:
    """Return whether a nonempty range of panels has distances from the center in [low, high]."""
    inner = _get_panel_radius(packed, start, _INNER)
    return (low <= _get_panel_radius(packed, stop - 1, _OUTER)) & (high >= inner)


@inlined
def _trim_panels(
    packed: PackedCodes, start: int, stop: int, low: float, high: float
) -> tuple[int, int]:
    """Narrow a range of panels to those with distances from the center in [low, high]."""
    while start < stop and _get_panel_radius(packed, start, _OUTER) < low:
        start += 1
    while start < stop and _get_panel_radius(packed, stop - 1, _INNER) > high:
        stop -= 1
    return start, stop


@inlined
def _update_filters(
    term: int, buffers: CandidateBuffers, workspace: ScanWorkspace, unit: float, members: range
) -> None:
    """Set the filters of the active indices `members` from their current thresholds."""
    for active in members:
        query = simd.get_item(workspace.active_queries, active)
        radius = _get_scan_radius(term, buffers, workspace, query)
        set_filter(term, workspace, active, radius / unit)


@inlined
def _load_queries(
    term: int,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    packed: PackedCodes,
    workspace: ScanWorkspace,
) -> None:
    """Load each query, reset its slot, and find its nearest nonempty cluster."""
    simd.disable_unrolling()
    points = workspace.points
    for query in range(len(batch.query_indices)):
        if not is_projected(workspace.refinement):
            query_row = batch.query_indices[query]
            load_point(batch.queries, query_row, batch.metric, ZERO_QUERY_COLUMN, points, query)
        topk.reset_slot(term, batch, buffers, query, query)
        min_rdist = np.inf
        for cluster in range(len(packed.centers)):
            rdist = compute_rdist(term, 2.0, points, query, packed.centers, cluster)
            workspace.center_distances[cluster, query] = rdist_to_norm(term, rdist)
            if (
                rdist < min_rdist
                and packed.panel_indptr[cluster] < packed.panel_indptr[cluster + 1]
            ):
                min_rdist, workspace.nearest_clusters[query] = rdist, cluster


@inlined
def _enqueue_queries(
    term: int,
    buffers: CandidateBuffers,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    cluster: int,
    is_first_pass: bool,
) -> tuple[int, int]:
    """List the queries that need `cluster` in this pass; return their slot of `queue` and count.

    The first pass takes the queries whose nearest cluster this is, and the second the others. A
    tile visits every panel that one of its queries needs, so the second pass sorts them by inner
    radial bound.
    """
    simd.disable_unrolling()
    start, stop, count = packed.panel_indptr[cluster], packed.panel_indptr[cluster + 1], 0
    for query in range(len(workspace.nearest_clusters) if start < stop else 0):
        if (workspace.nearest_clusters[query] == cluster) == is_first_pass:
            low, high = get_radial_bounds(term, buffers, workspace, cluster, query)
            set_entry(workspace.queue, 0, UPPER, count, max(low, 0.0))
            set_entry(workspace.queue, 0, ROW, count, query)
            count += is_within_radial_bounds(packed, start, stop, low, high)
    return 0 if is_first_pass else sort_entries(workspace.queue, 0, count, False), count


@inlined
def _activate_queries(
    tile: TileSpec,
    buffers: CandidateBuffers,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    cluster: int,
    is_first_pass: bool,
) -> int:
    """Quantize and pack the queries that need `cluster` in this pass, and return their number."""
    simd.disable_unrolling()
    unit, residual, quantized = packed.units[cluster], workspace.residual, workspace.quantized
    queue_slot, active_count = _enqueue_queries(
        tile.term, buffers, packed, workspace, cluster, is_first_pass
    )
    for active in range(active_count):
        query = workspace.active_queries[active] = get_entry_row(
            workspace.queue, queue_slot, active
        )
        max_abs, _ = compute_residual(
            tile.term, workspace.points, query, packed.centers, cluster, residual
        )
        norm = workspace.center_distances[cluster, query]
        quantize_residual(tile, residual, max_abs, norm, unit, quantized, active)
        pack_query(tile, packed, workspace, active)
        if tile.is_wide and get_statistic(quantized, active, ERROR) < np.inf:
            total = quantize_remainder(residual, unit, quantized, active, workspace.remainders)
            workspace.remainder_biases[active] = np.int64(total) * (-tile.zero_point // tile.lanes)
    for unused in range(active_count, active_count + TILE_QUERIES):  # The rest of the last tile.
        workspace.filters[unused, LIMIT] = np.nan
    return active_count


@inlined
def _estimate_thresholds(
    tile: TileSpec,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    cluster: int,
    active_count: int,
) -> None:
    """Set initial thresholds from the cluster's first panels, or all their rows would pass."""
    simd.disable_unrolling()
    term, unit, start = tile.term, packed.units[cluster], packed.panel_indptr[cluster]
    code_count = batch.k * _ESTIMATION_CODES_PER_NEIGHBOR // tile.relative_cost
    code_count *= _PROJECTED_ESTIMATION_FACTOR if is_projected(workspace.refinement) else 1
    row_count = max(code_count // (len(workspace.residual) + 32), len(workspace.query_minima))
    stop = min(start + row_count // tile.panel_rows, packed.panel_indptr[cluster + 1])
    row_errors = simd.splat(np.float32(0), tile.panel_rows)
    for panel in range(start, stop):
        row_errors = simd.maximum(row_errors, load_panel_statistic(tile, packed, panel, ERROR))
    max_row_error = simd.reduce_max(row_errors)
    for first_active in range(0, active_count, TILE_QUERIES):
        members = range(first_active, min(first_active + TILE_QUERIES, active_count))
        for offset in range(0, workspace.minima.size, LANES):
            simd.store(workspace.minima, offset, simd.splat(np.inf, LANES))
        for offset in range(0, workspace.minimum_panels.size, LANES):
            simd.store(workspace.minimum_panels, offset, simd.splat(0.0, LANES))
        _update_filters(term, buffers, workspace, unit, members)
        scan_panels(tile, packed, workspace, first_active, start, stop, True)
        for active in members:
            if not tile.is_wide and is_projected(workspace.refinement):
                kth_rdist = bound_kth_rdist(tile, batch, packed, workspace, active, start)
            else:
                kth_norm = bound_kth_norm(term, workspace, active, batch.k)
                query_error = get_statistic(workspace.quantized, active, ERROR)
                kth_rdist = norm_to_rdist(term, (kth_norm + max_row_error + query_error) * unit)
            topk.tighten_threshold(
                term, batch, buffers, workspace.active_queries[active], kth_rdist
            )


@inlined
def _is_repeated(buffers: CandidateBuffers, workspace: ScanWorkspace, query: int, row: int) -> bool:
    """Return whether `row` is among the query's candidates already.

    One that was dropped may be pushed again. It is at least as far as the k-th neighbor, so a
    second upper bound cannot take the threshold below that.
    """
    count = topk.get_state(buffers, query, topk.COUNT) if workspace.may_repeat_rows else 0
    start, matches = get_field_offset(buffers.entries, query, ROW), 0
    for i in range(0, count, LANES):
        is_match = simd.load(buffers.entries, start + i, LANES) == np.float64(row)
        matches |= simd.to_bitmask(is_match) & simd.mask_low_bits(count - i)
    return matches != 0


@inlined
def _push_hits(
    tile: TileSpec,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    unit: float,
    first_active: int,
    hit_count: int,
) -> None:
    """Push the rows that passed the filters in `scan_panels`, each with its bounds."""
    term, rdist_unit = tile.term, norm_to_rdist(tile.term, unit)
    for hit in range(hit_count):
        output = simd.get_item(workspace.hits, hit)
        active = first_active + output % TILE_QUERIES
        panel = simd.get_item(workspace.record_panels, output // TILE_QUERIES)
        query = simd.get_item(workspace.active_queries, active)
        bitmask = simd.get_item(workspace.bitmasks, output)
        while bitmask:
            lane = simd.find_lowest_bit(bitmask)
            bitmask &= bitmask - 1
            row = simd.get_int(packed.row_ids, panel * tile.panel_rows + lane)
            if topk.is_masked(batch.row_mask, row) or _is_repeated(buffers, workspace, query, row):
                continue
            code_sum = get_code_sum(tile, workspace, output, lane)
            lower, upper = compute_rdist_bounds(
                tile, packed, workspace, panel, lane, active, code_sum
            )
            if tile.is_wide and upper < np.inf:
                if lower * rdist_unit > topk.get_threshold(buffers, query):
                    continue
                remainder_sum = compute_remainder_sum(tile, packed, workspace, panel, lane, active)
                refined_lower, refined_upper = compute_refined_bounds(
                    tile, packed, workspace, panel, lane, active, code_sum, remainder_sum
                )
                lower, upper = max(lower, refined_lower), min(upper, refined_upper)
            lower, upper = lower * rdist_unit, upper * rdist_unit
            if topk.push_candidate(term, batch, buffers, query, row, lower, upper):
                compact_candidates(term, _HAS_EXACT_BOUNDS, batch, buffers, query, query)


@subroutine
def _refine_hits(
    tile: TileSpec,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    first_active: int,
    hit_count: int,
) -> None:
    """Push the rows whose projections passed the filters, with bounds from full-width codes."""
    simd.disable_unrolling()
    term, refinement = tile.term, workspace.refinement
    pairs, pair_count = workspace.pairs, 0
    for hit in range(hit_count):
        output = simd.get_item(workspace.hits, hit)
        panel = simd.get_item(workspace.record_panels, output // TILE_QUERIES)
        query = simd.get_item(workspace.active_queries, first_active + output % TILE_QUERIES)
        bitmask = simd.get_item(workspace.bitmasks, output)
        while bitmask:
            lane = simd.find_lowest_bit(bitmask)
            bitmask &= bitmask - 1
            row = simd.get_int(packed.row_ids, panel * tile.panel_rows + lane)
            simd.set_item(pairs, 2 * pair_count, query)
            simd.set_item(pairs, 2 * pair_count + 1, row)
            pair_count += not topk.is_masked(batch.row_mask, row)
    for i in range(-_PREFETCH_DISTANCE, pair_count):
        if i + _PREFETCH_DISTANCE < pair_count:
            prefetch_codes(refinement.rows, simd.get_item(pairs, 2 * (i + _PREFETCH_DISTANCE) + 1))
        if i >= 0:
            query, row = simd.get_item(pairs, 2 * i), simd.get_item(pairs, 2 * i + 1)
            if _is_repeated(buffers, workspace, query, row):
                continue
            threshold = topk.get_threshold(buffers, query)
            lower, upper = compute_full_width_bounds(term, refinement, query, row, threshold)
            if lower <= threshold and topk.push_candidate(
                term, batch, buffers, query, row, lower, upper
            ):
                compact_candidates(term, _HAS_EXACT_BOUNDS, batch, buffers, query, query)


@inlined
def scan_cluster(
    tile: TileSpec,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    cluster: int,
    panels: range,
    active_count: int,
) -> None:
    """Scan `panels` of `cluster` for the active queries, one cache-sized chunk at a time."""
    simd.disable_unrolling()
    unit, cluster_stop = packed.units[cluster], panels.stop
    chunk_panels = max(_CHUNK_BYTES // (tile.panel_rows * len(workspace.residual)), 1)
    for chunk_start in range(panels.start, cluster_stop, chunk_panels):
        if batch.stop_flag[0]:
            return
        chunk_stop = min(chunk_start + chunk_panels, cluster_stop)
        for first_active in range(0, active_count, TILE_QUERIES):
            members = range(first_active, min(first_active + TILE_QUERIES, active_count))
            low, high = np.inf, -np.inf
            for active in members:
                query = workspace.active_queries[active]
                inner, outer = get_radial_bounds(tile.term, buffers, workspace, cluster, query)
                low, high = min(low, inner), max(high, outer)
            panel, stop = _trim_panels(packed, chunk_start, chunk_stop, low, high)
            while panel < stop:
                _update_filters(tile.term, buffers, workspace, unit, members)
                panel, hit_count = scan_panels(
                    tile, packed, workspace, first_active, panel, stop, False
                )
                if not tile.is_wide and is_projected(workspace.refinement):
                    _refine_hits(tile, batch, buffers, packed, workspace, first_active, hit_count)
                else:
                    _push_hits(
                        tile, batch, buffers, packed, workspace, unit, first_active, hit_count
                    )


@specialized_kernel(list_tiles)
def search_packed_codes(
    tile: TileSpec,
    batch: QueryBatch[DenseMatrix],
    buffers: CandidateBuffers,
    packed: PackedCodes,
    workspace: ScanWorkspace,
) -> None:
    """Scan `packed` for each query, and write the results in `batch`.

    `buffers`, with one slot for each query, and `workspace` are scratch space. Only the first
    `len(batch.counts)` queries are finalized; the others keep their candidates' bounds in
    `buffers`.
    """
    simd.disable_unrolling()
    _load_queries(tile.term, batch, buffers, packed, workspace)
    cluster_count = len(packed.centers)
    # Each query visits its nearest cluster first, so that its threshold is tight for the others.
    for visit in range(2 * cluster_count):
        cluster, is_first_pass = visit % cluster_count, visit < cluster_count
        active_count = _activate_queries(tile, buffers, packed, workspace, cluster, is_first_pass)
        if is_first_pass and active_count and len(workspace.query_minima):
            _estimate_thresholds(tile, batch, buffers, packed, workspace, cluster, active_count)
        panels = range(packed.panel_indptr[cluster], packed.panel_indptr[cluster + 1])
        scan_cluster(tile, batch, buffers, packed, workspace, cluster, panels, active_count)
        if batch.stop_flag[0]:
            return
    offset = 0
    for query in range(len(batch.counts)):
        offset = finalize_query(tile.term, _HAS_EXACT_BOUNDS, batch, buffers, query, query, offset)
