"""The scan of the cells that each query probes. Among their rows, the result is exact.

A cell's rows are quantized as residuals from the center of the cluster that the cell belongs to.
A cluster's cells are adjacent, so a query is quantized once for all of them.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels import topk
from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.decorators import inlined, specialized_kernel
from nearkin.kernels.metric_spec import LANES, ZERO_QUERY_COLUMN
from nearkin.kernels.points import load_point
from nearkin.kernels.rerank import finalize_query
from nearkin.kernels.scan.cell_scores import (
    WORD_BITS,
    CellScores,
    list_narrow_tiles,
    quantize_point,
)
from nearkin.kernels.scan.isa import TILE_QUERIES, TileSpec
from nearkin.kernels.scan.microkernel import pack_query
from nearkin.kernels.scan.quantizer import (
    STATISTIC_COUNT,
    PackedCodes,
    QuantizedVectors,
    get_statistic,
)
from nearkin.kernels.scan.query import get_radial_bounds, is_within_radial_bounds, scan_cluster
from nearkin.kernels.scan.refinement import is_projected
from nearkin.kernels.scan.workspace import LIMIT, QueryCodes2D, ScanWorkspace
from nearkin.kernels.signatures import Float64_2D, Int16_1D, Int64_1D, Int64_2D
from nearkin.kernels.topk import CandidateBuffers, QueryBatch
lazy from nearkin.kernels import simd

# A query visits its nearest cell first, so that its threshold is tight for the others that it
# probes. If all of those have fewer than k allowed rows, it also visits the remaining cells.
_NEAREST_PASS, _PROBED_PASS, _REMAINING_PASS = range(3)


class CellWorkspace(NamedTuple):
    """The state of a batch of queries, in addition to its `ScanWorkspace`."""

    quantized: QuantizedVectors[QueryCodes2D, Float64_2D]  # For each query, relative to
    quantized_clusters: Int64_1D  # (query_count,): this cluster, initially -1.
    visits: Int64_2D  # As `CellScores.probes`, initially zeros: the visits of the current pass.


@inlined
def _schedule_visits(
    batch: QueryBatch, buffers: CandidateBuffers, scores: CellScores, visits: np.ndarray, phase: int
) -> bool:
    """Turn the `visits` of the previous pass into those of pass `phase`; return False if none."""
    simd.disable_unrolling()
    query_count, probes = len(batch.query_indices), scores.probes
    if phase == _NEAREST_PASS:
        for query in range(query_count):
            index = scores.nearest_cells[query], query // WORD_BITS
            bit = 1 << (query % WORD_BITS)
            visits[index] |= bit
            probes[index] |= bit
        return True
    if phase == _PROBED_PASS:
        for i in range(visits.size):
            simd.set_item(visits, i, simd.get_item(visits, i) ^ simd.get_item(probes, i))
        return True
    has_visits = False
    for word in range(visits.shape[1]):
        incomplete = 0
        for query in range(word * WORD_BITS, min((word + 1) * WORD_BITS, query_count)):
            is_incomplete = topk.get_state(buffers, query, topk.COUNT) < batch.k
            incomplete |= (1 if is_incomplete else 0) << (query % WORD_BITS)
        has_visits |= incomplete != 0
        for cell in range(len(visits)):
            simd.set_item(visits, (cell, word), incomplete & ~simd.get_item(probes, (cell, word)))
    return has_visits


@inlined
def _copy_codes(
    source: QuantizedVectors, query: int, target: QuantizedVectors, active: int
) -> None:
    for column in range(0, source.codes.shape[1], LANES):
        simd.store(target.codes, (active, column), simd.load(source.codes, (query, column), LANES))
    for statistic in range(STATISTIC_COUNT):
        value = get_statistic(source, query, statistic)
        simd.set_item(target.statistics, active * STATISTIC_COUNT + statistic, value)


@inlined
def _activate_queries(
    tile: TileSpec,
    buffers: CandidateBuffers,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    cell_workspace: CellWorkspace,
    cell: int,
    cluster: int,
    ranges: range,
) -> int:
    """Pack the queries that need the `ranges` of `cell` in this pass, and return their number."""
    simd.disable_unrolling()
    quantized, quantized_clusters, visits = cell_workspace
    active_count = 0
    for word in range(visits.shape[1]):
        bitmask = simd.get_item(visits, (cell, word))
        while bitmask:
            query = word * WORD_BITS + simd.find_lowest_bit(bitmask)
            bitmask &= bitmask - 1
            if quantized_clusters[query] != cluster:
                quantized_clusters[query] = cluster
                norm = quantize_point(tile, packed, workspace, cluster, query, quantized)
                workspace.center_distances[cluster, query] = norm
            low, high = get_radial_bounds(tile.term, buffers, workspace, cluster, query)
            is_needed = False
            for i in ranges:
                start, stop = packed.panel_indptr[i], packed.panel_indptr[i + 1]
                is_needed |= start < stop and is_within_radial_bounds(
                    packed, start, stop, low, high
                )
            if is_needed:
                workspace.active_queries[active_count] = query
                _copy_codes(quantized, query, workspace.quantized, active_count)
                pack_query(tile, packed, workspace, active_count)
                active_count += 1
    for unused in range(active_count, active_count + TILE_QUERIES * (active_count > 0)):
        workspace.filters[unused, LIMIT] = np.nan
    return active_count


@specialized_kernel(list_narrow_tiles)
def search_cells(
    tile: TileSpec,
    batch: QueryBatch[DenseMatrix],
    buffers: CandidateBuffers,
    packed: PackedCodes,
    cell_clusters: Int16_1D,
    scores: CellScores,
    workspace: ScanWorkspace,
    cell_workspace: CellWorkspace,
) -> None:
    """Scan the cells that `scores` selects for each query, and write the results in `batch`.

    `packed.panel_indptr` has a range for each cell's own rows, which is followed by one for its
    spilled rows if rows are spilled. Those are scanned if `workspace.may_repeat_rows`.
    `cell_clusters` (cell_count,) has each cell's cluster. The other arguments are scratch space.
    """
    simd.disable_unrolling()
    for query in range(len(batch.query_indices)):
        if not is_projected(workspace.refinement):
            row = batch.query_indices[query]
            load_point(batch.queries, row, batch.metric, ZERO_QUERY_COLUMN, workspace.points, query)
        topk.reset_slot(tile.term, batch, buffers, query, query)
    ranges_per_cell = (len(packed.panel_indptr) - 1) // len(cell_clusters)
    for phase in range(_REMAINING_PASS + 1):
        has_visits = _schedule_visits(batch, buffers, scores, cell_workspace.visits, phase)
        for cell in range(len(cell_clusters) if has_visits else 0):
            cluster, first = simd.get_int(cell_clusters, cell), cell * ranges_per_cell
            ranges = range(first, first + 1 + workspace.may_repeat_rows)
            count = _activate_queries(
                tile, buffers, packed, workspace, cell_workspace, cell, cluster, ranges
            )
            for i in range(first, ranges.stop if count else first):
                panels = range(packed.panel_indptr[i], packed.panel_indptr[i + 1])
                scan_cluster(tile, batch, buffers, packed, workspace, cluster, panels, count)
        if batch.stop_flag[0]:
            return
    offset = 0
    for query in range(len(batch.counts)):
        offset = finalize_query(tile.term, False, batch, buffers, query, query, offset)
