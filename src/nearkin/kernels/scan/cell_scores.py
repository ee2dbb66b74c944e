"""Comparing points with the centers of the *cells*, a k-means partition of the training rows.

The centers are quantized as the rows of a single cluster, so the tile estimates a point's reduced
distance from each. A cell's *score* is that distance, divided by a mean of those from the point's
nearest and REFERENCE_RANK-th nearest center. A query *probes* the cells whose score is within a
limit, so one that is about equally far from many centers probes more of them.

A row may also be *spilled* into a second cell. Its first cell scores badly for the queries that lie
in the direction of the row's residual from that center. So the second center c minimizes
|x - c|^2 plus twice the squared component of x - c in that direction (Sun et al., "SOAR", 2023).
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.decorators import inlined, kernel, specialized_kernel
from nearkin.kernels.distance import rdist_to_norm
from nearkin.kernels.metric_spec import LANES, SQUARE, ZERO_ROW_COLUMN, MetricSpec
from nearkin.kernels.points import load_point, prefetch_row
from nearkin.kernels.scan.bounds import set_filter
from nearkin.kernels.scan.isa import TILE_QUERIES, TileSpec, list_tiles
from nearkin.kernels.scan.microkernel import pack_query, scan_panels
from nearkin.kernels.scan.quantizer import (
    PackedCodes,
    QuantizedVectors,
    compute_residual,
    quantize_residual,
)
from nearkin.kernels.scan.workspace import ScanWorkspace
from nearkin.kernels.signatures import (
    Float32_2D,
    Float64_1D,
    Float64_2D,
    Int16_1D,
    Int64_1D,
    Int64_2D,
)
from nearkin.kernels.targets import Target
lazy from nearkin.kernels import simd

REFERENCE_RANK = 4  # The nearest center alone, or this one alone, needs 10% to 50% more rows.
WORD_BITS = 64

_MIN_REFERENCE, _MAX_REFERENCE = 2.0**-60, 2.0**100  # Their inverses fit float32.


class CellScores(NamedTuple):
    """What `score_cells` writes for n points. It skips the arrays that are empty, but the first."""

    nearest_cells: Int16_1D  # (n,)
    second_cells: Int16_1D  # (n,): for spilling.
    # (n, centers.row_ids.size + 1): the reduced distances, in the order of `centers.row_ids`, and
    # then the factor that turns them into scores.
    rdists: Float32_2D
    # (cell_count, n / WORD_BITS rounded up), initially zeros. Bit i of a row is set if point i
    # probes that cell.
    probes: Int64_2D


def list_narrow_tiles(target: Target) -> list[TileSpec]:
    """Return the tiles that cells use, whatever the width of the rows."""
    return [tile for tile in list_tiles(target) if not tile.is_wide]


@inlined
def quantize_point(
    tile: TileSpec,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    cluster: int,
    point: int,
    output: QuantizedVectors,
) -> float:
    """Quantize `workspace.points[point]` into that slot of `output`; return its center distance."""
    points, residual = workspace.points, workspace.residual
    max_abs, rdist = compute_residual(tile.term, points, point, packed.centers, cluster, residual)
    norm = rdist_to_norm(tile.term, rdist)
    quantize_residual(tile, residual, max_abs, norm, packed.units[cluster], output, point)
    return norm


@inlined
def _fold_rdists(
    tile: TileSpec, centers: PackedCodes, rdists: np.ndarray, slot: int
) -> simd.Vector:
    """Return each lane's minimum of `rdists[slot]` over the panels."""
    minima = simd.load(rdists, (slot, 0), tile.panel_rows)
    for start in range(tile.panel_rows, centers.row_ids.size, tile.panel_rows):
        minima = simd.minimum(simd.load(rdists, (slot, start), tile.panel_rows), minima)
    return minima


@inlined
def _find_min_position(
    tile: TileSpec, centers: PackedCodes, rdists: np.ndarray, slot: int, minima: simd.Vector
) -> int:
    min_rdist = simd.reduce_min(minima)
    lane = simd.find_lowest_bit(simd.to_bitmask(minima <= min_rdist)) % tile.panel_rows
    nearest = 0
    for position in range(lane, centers.row_ids.size, tile.panel_rows):
        nearest = position if simd.get_item(rdists, (slot, position)) == min_rdist else nearest
    return nearest


@inlined
def _find_second_cell(
    tile: TileSpec,
    centers: PackedCodes,
    center_rdists: np.ndarray,
    rdists: np.ndarray,
    slot: int,
    nearest: int,
) -> int:
    """Return the cell to spill into, given the position of the `nearest`. Overwrites `rdists`."""
    cell, min_rdist = simd.get_int(centers.row_ids, nearest), rdists[slot, nearest]
    factor, rdists[slot, nearest] = 0.5 / max(min_rdist, _MIN_REFERENCE), np.inf
    for start in range(0, centers.row_ids.size, tile.panel_rows):
        values = simd.load(rdists, (slot, start), tile.panel_rows)
        # Twice the dot product of the two residuals, by the law of cosines.
        products = values + min_rdist - simd.load(center_rdists, (cell, start), tile.panel_rows)
        simd.store(rdists, (slot, start), values + products * factor * products)
    minima = _fold_rdists(tile, centers, rdists, slot)
    return simd.get_int(centers.row_ids, _find_min_position(tile, centers, rdists, slot, minima))


@inlined
def _write_scores(
    tile: TileSpec,
    centers: PackedCodes,
    rdists: np.ndarray,
    slot: int,
    minima: simd.Vector,
    max_score: float,
    output: CellScores,
    point: int,
) -> None:
    """Write the scores and the probes of `point`, from `rdists[slot]` and their lanes' `minima`."""
    min_rdist = simd.reduce_min(minima)
    for _ in range(REFERENCE_RANK - 1):  # Near centers seldom share a lane.
        minima = simd.where(minima <= simd.reduce_min(minima), np.inf, minima)
    reference = (min_rdist + 2 * simd.reduce_min(minima)) / 3
    factor = 1 / min(max(reference, _MIN_REFERENCE), _MAX_REFERENCE)
    if len(output.rdists):
        output.rdists[point, centers.row_ids.size] = factor
    word, bit = point // WORD_BITS, 1 << (point % WORD_BITS)
    for start in range(0, centers.row_ids.size, tile.panel_rows):
        values = simd.load(rdists, (slot, start), tile.panel_rows)
        if len(output.rdists):
            simd.store(output.rdists, (point, start), values)
        bitmask = simd.to_bitmask(values * factor <= max_score) if len(output.probes) else 0
        while bitmask:
            index = simd.get_int(centers.row_ids, start + simd.find_lowest_bit(bitmask)), word
            bitmask &= bitmask - 1
            simd.set_item(output.probes, index, simd.get_item(output.probes, index) | bit)


@specialized_kernel(list_narrow_tiles)
def score_cells(
    tile: TileSpec,
    matrix: DenseMatrix,
    row_indices: Int64_1D,
    metric: MetricSpec,
    zero_column: int,
    centers: PackedCodes,
    center_rdists: Float32_2D,
    workspace: ScanWorkspace,
    max_score: float,
    output: CellScores,
) -> None:
    """Write `output` for the rows `row_indices` (n,). Each row's output depends on that row alone.

    `center_rdists`, which only `second_cells` needs, is the finite `rdists` of the centers.
    `workspace` is scratch space for TILE_QUERIES queries, with a column of `minima` for each of
    `centers.row_ids`.
    """
    simd.disable_unrolling()
    rdists, row_count = workspace.minima, len(row_indices)
    for first in range(0, row_count, TILE_QUERIES):
        member_count = min(TILE_QUERIES, row_count - first)
        for slot in range(member_count):
            load_point(
                matrix, row_indices[first + slot], metric, zero_column, workspace.points, slot
            )
            prefetch_row(matrix, row_indices[min(first + slot + TILE_QUERIES, row_count - 1)])
            quantize_point(tile, centers, workspace, 0, slot, workspace.quantized)
            pack_query(tile, centers, workspace, slot)
            set_filter(tile.term, workspace, slot, 0.0)
            for start in range(0, centers.row_ids.size, tile.panel_rows):
                simd.store(rdists, (slot, start), simd.splat(np.float32(np.inf), tile.panel_rows))
        scan_panels(tile, centers, workspace, 0, 0, len(centers.row_ids), True)
        for slot in range(member_count):
            point, minima = first + slot, _fold_rdists(tile, centers, rdists, slot)
            nearest = _find_min_position(tile, centers, rdists, slot, minima)
            output.nearest_cells[point] = simd.get_int(centers.row_ids, nearest)
            if len(output.second_cells):
                output.second_cells[point] = _find_second_cell(
                    tile, centers, center_rdists, rdists, slot, nearest
                )
            elif len(output.rdists) or len(output.probes):
                _write_scores(tile, centers, rdists, slot, minima, max_score, output, point)


@kernel
def sum_cell_points(
    matrix: DenseMatrix,
    row_indices: Int64_1D,
    metric: MetricSpec,
    cells: Int16_1D,
    origin: Float64_2D,
    sums: Float64_2D,
    squares: Float64_1D,
    scratch: Float64_2D,
) -> None:
    """Sum the offsets from `origin` (1, padded_width) of the rows `row_indices` (n,), by `cells`.

    Adds the offsets to `sums` (cell_count, padded_width), and their squared norms to `squares`
    (cell_count,). `scratch` (2, padded_width) starts as zeros.
    """
    for i in range(len(row_indices)):
        prefetch_row(matrix, row_indices[min(i + 4, len(row_indices) - 1)])
        load_point(matrix, row_indices[i], metric, ZERO_ROW_COLUMN, scratch, 0)
        offset = scratch[1]
        squares[cells[i]] += compute_residual(SQUARE, scratch, 0, origin, 0, offset)[1]
        for column in range(0, sums.shape[1], LANES):
            total = simd.load(sums, (cells[i], column), LANES) + simd.load(offset, column, LANES)
            simd.store(sums, (cells[i], column), total)
