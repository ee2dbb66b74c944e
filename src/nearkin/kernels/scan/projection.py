"""Projecting wide points to fewer columns, in which they are never much farther apart.

A point's *offset* y is its difference from one center, scaled and clipped to fit float32. Clipping
moves no two points apart. The projection f of offsets satisfies, in reduced distances,

    rdist(f(q), f(x))  <=  rdist(q, x) + G (rdist(q, 0) + rdist(x, 0)),

where G is `Projection.margin`. Since rdist(x, 0) <= 2 rdist(q, 0) + 2 rdist(q, x), a row within the
threshold T has a projection within (1 + 2 G) T + 3 G rdist(q, 0).

Euclidean. Take any matrix A of norm at most 1, so that I - A'A = B'B for some B. The computed
coordinates z are within d |y| of A y, where d covers both float32 rounding and the distance of the
stored axes from such an A. Then f(y) is z followed by r = sqrt((1 + 3 d) |y|^2 - |z|^2). As r is at
least |B y|, Cauchy-Schwarz gives f(q).f(x) >= q.x - 3 d |q| |x|, while |f(y)|^2 = (1 + 3 d) |y|^2.
So G = 6 d, and 7 d also covers the rounding of r. The axes need not be orthonormal.

Manhattan. Each column of f(y) is a signed sum of a few columns of y, and no column is used twice.
The triangle inequality gives the bound, and G covers the rounding of the sums.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.decorators import inlined, specialized_kernel
from nearkin.kernels.distance import compute_terms
from nearkin.kernels.matmul import BLOCK_ROWS, PANEL_COLUMNS, multiply_block
from nearkin.kernels.metric_spec import LANES, NORM_TERMS, SQUARE, MetricSpec
from nearkin.kernels.points import load_point, prefetch_row
from nearkin.kernels.scan.quantizer import MAX_ROW_CODE
from nearkin.kernels.scan.refinement import CODE_ERROR, OFFSET_RDIST, Int16_2D, quantize_offset
from nearkin.kernels.signatures import (
    Float32_2D,
    Float32_3D,
    Float64_1D,
    Float64_2D,
    Int8_2D,
    Int64_1D,
    Int64_2D,
)
lazy from nearkin.kernels import simd

MAX_OFFSET = 2.0**40
_MAX_QUERY_CODE = 2**14


class Projection(NamedTuple):
    """The map from points to offsets, and from offsets to their projections."""

    center: Float64_1D  # (padded_width,)
    inverse_scale: float
    width: int  # Of a projection; a multiple of LANES.
    margin: float
    axes: Float32_3D  # SQUARE: A' in panels (see `matmul`). Its last column is zero.
    members: Int64_2D  # ABSOLUTE: (group_size, width), the columns of each sum,
    signs: Float32_2D  # and their factors: 1, -1, or 0 for padding.


class ProjectionOutput(NamedTuple):
    """The arrays that `project_rows` writes. Exactly one of the two kinds of codes has rows."""

    projections: Float32_2D  # (n, width)
    row_codes: Int8_2D  # (n, code_width)
    query_codes: Int16_2D  # (n, code_width)
    statistics: Float32_2D  # (n, OFFSET_STATISTIC_COUNT)


class ProjectionScratch(NamedTuple):
    """Scratch space, which starts as zeros."""

    point: Float64_2D  # (1, padded_width)
    offsets: Float32_2D  # (a multiple of BLOCK_ROWS, code_width): the latest rows' offsets.
    coordinates: Float32_2D  # (BLOCK_ROWS, width)
    rdists: Float64_1D  # (BLOCK_ROWS,): of the offsets from the origin.


@inlined
def _compute_offset(
    term: int, projection: Projection, scratch: ProjectionScratch, position: int
) -> tuple[float, float]:
    """Write the offset of `scratch.point`; return its maximum magnitude and its reduced norm."""
    maxima = terms = zeros = simd.splat(0.0, LANES)
    for column in range(0, len(projection.center), LANES):
        values = simd.load(scratch.point, column, LANES)
        values = (values - simd.load(projection.center, column, LANES)) * projection.inverse_scale
        values = simd.minimum(simd.maximum(values, -MAX_OFFSET), MAX_OFFSET)
        simd.store(scratch.offsets, (position, column), values)
        maxima = simd.maximum(maxima, simd.absolute(values))
        terms += compute_terms(term, 2.0, values, zeros)
    return simd.reduce_max(maxima), simd.reduce_add(terms)


@inlined
def _append_residual_norm(projection: Projection, scratch: ProjectionScratch, i: int) -> None:
    """Write r to the last of the coordinates of the block's row `i`."""
    squares = simd.splat(0.0, LANES)
    for column in range(0, projection.width, LANES):
        values = simd.convert(simd.load(scratch.coordinates, (i, column), LANES), np.float64)
        squares = simd.multiply_add(values, values, squares)
    total = scratch.rdists[i] * (1 + 3 / 7 * projection.margin)
    residual_norm = math.sqrt(max(total - simd.reduce_add(squares), 0.0))
    simd.set_item(scratch.coordinates, (i, projection.width - 1), residual_norm)


@inlined
def _sum_columns(projection: Projection, scratch: ProjectionScratch, position: int, i: int) -> None:
    """Write the signed sums of `scratch.offsets[position]` as the block's row `i`."""
    start = position * scratch.offsets.shape[1]
    for column in range(0, projection.width, LANES):
        sums = simd.splat(np.float32(0), LANES)
        for member in range(len(projection.members)):
            columns = simd.load(projection.members, (member, column), LANES)
            values = simd.gather(scratch.offsets, start, columns, 1)
            sums += values * simd.load(projection.signs, (member, column), LANES)
        simd.store(scratch.coordinates, (i, column), sums)


@specialized_kernel(NORM_TERMS)
def project_rows(
    term: int,
    matrix: DenseMatrix,
    row_indices: Int64_1D,
    metric: MetricSpec,
    zero_column: int,
    projection: Projection,
    slots: Int64_1D,
    output: ProjectionOutput,
    scratch: ProjectionScratch,
) -> None:
    """Write the projection and the codes of each row `row_indices[i]` to `output` at `slots[i]`."""
    simd.disable_unrolling()
    offsets, statistics = scratch.offsets, output.statistics
    # The dot product of a query's codes and a row's must fit 31 bits.
    max_query_code = np.float64(min(_MAX_QUERY_CODE, 2**24 // offsets.shape[1]))
    for start in range(0, len(row_indices), BLOCK_ROWS):
        first, count = start % len(offsets), min(BLOCK_ROWS, len(row_indices) - start)
        for i in range(count):
            slot = slots[start + i]
            prefetch_row(matrix, row_indices[min(start + i + 2, len(row_indices) - 1)])
            load_point(matrix, row_indices[start + i], metric, zero_column, scratch.point, 0)
            max_abs, scratch.rdists[i] = _compute_offset(term, projection, scratch, first + i)
            if len(output.row_codes):
                codes, max_code = output.row_codes, np.float64(MAX_ROW_CODE)
                quantize_offset(
                    term, offsets, first + i, max_abs, max_code, codes, statistics, slot
                )
            else:
                wide_codes, max_code = output.query_codes, max_query_code
                quantize_offset(
                    term, offsets, first + i, max_abs, max_code, wide_codes, statistics, slot
                )
            statistics[slot, OFFSET_RDIST] = scratch.rdists[i]
            if max_abs == MAX_OFFSET:  # Clipping would invalidate the upper bound.
                statistics[slot, CODE_ERROR] = np.inf
        if term == SQUARE:
            multiply_block(offsets, first, projection.axes, scratch.coordinates, 0)
        for i in range(count):
            if term == SQUARE:
                _append_residual_norm(projection, scratch, i)
            else:
                _sum_columns(projection, scratch, first + i, i)
            for column in range(0, projection.width, LANES):
                coordinates = simd.load(scratch.coordinates, (i, column), LANES)
                simd.store(output.projections, (slots[start + i], column), coordinates)


@specialized_kernel(NORM_TERMS)
def estimate_pairwise_rdists(
    term: int, left: Float32_2D, right: Float32_2D, rdists: Float32_2D
) -> None:
    """Write `rdists` (len(left), len(right)), for rows of a multiple of PANEL_COLUMNS columns."""
    simd.disable_unrolling()
    for row in range(len(left)):
        for other in range(len(right)):
            sums = simd.splat(np.float32(0), PANEL_COLUMNS)
            for column in range(0, left.shape[1], PANEL_COLUMNS):
                values = simd.load(left, (row, column), PANEL_COLUMNS)
                differences = values - simd.load(right, (other, column), PANEL_COLUMNS)
                sums += differences * differences if term == SQUARE else simd.absolute(differences)
            simd.set_item(rdists, (row, other), simd.reduce_add(sums))
