"""The second filter of a projected scan: bounds from full-width codes that are stored by row.

The codes are those of a point's *offset* (see `projection`). With q' and x' the decoded query and
row, and e_q and e_x their errors, |q - x| is within e_q + e_x of |q' - x'|. A query has two bytes
for each column, so e_q is small.
"""

from typing import Annotated, NamedTuple

import numpy as np

from nearkin.kernels.decorators import inlined
from nearkin.kernels.distance import norm_to_rdist, rdist_to_norm
from nearkin.kernels.metric_spec import SQUARE
from nearkin.kernels.scan.quantizer import get_float32_error
from nearkin.kernels.signatures import ArrayType, Float32_2D, Int8_2D
lazy from nearkin.kernels import simd
lazy from nearkin.kernels.simd import UNROLLED_LANES

CODE_LANES = 32  # Offsets and their codes are zero-padded to a multiple of this.

# The statistics of an offset.
CODE_SCALE = 0  # This times the codes is the decoded offset.
CODE_ERROR = 1  # An upper bound on the norm of the rounding error.
DECODED_SQUARES = 2  # The decoded offset's squared Euclidean norm.
OFFSET_RDIST = 3  # The offset's reduced distance from the origin.
OFFSET_STATISTIC_COUNT = 4

_CODE_PAIRS = CODE_LANES // 2
_MIN_SCALE = 2.0**-50
_MIN_SLACK = 2.0**-80  # Covers every underflow of float32 in the projection.
_CACHE_LINE_BYTES, _PREFETCH_BYTES = 64, 1024

type Int16_2D = Annotated[np.ndarray, ArrayType("int16", 2)]


class RowCodes(NamedTuple):
    """The training rows' offsets, by row index, and the margin of their projection."""

    codes: Int8_2D  # (row_count, code_width)
    statistics: Float32_2D  # (row_count, OFFSET_STATISTIC_COUNT)
    rdist_unit: float  # The reduced distance of two points whose offsets are 1 apart.
    projection_margin: float  # G in `projection`.


class QueryCodes(NamedTuple):
    """The offsets of a batch of queries."""

    offsets: Float32_2D  # (at least query_count, code_width)
    codes: Int16_2D  # (query_count, code_width)
    statistics: Float32_2D  # (query_count, OFFSET_STATISTIC_COUNT)


class Refinement(NamedTuple):
    """The inputs of the second filter. Its arrays are empty if the scan has no projection."""

    rows: RowCodes
    queries: QueryCodes


_EMPTY = np.empty((0, 0), np.float32)
NO_REFINEMENT = Refinement(
    RowCodes(np.empty((0, 0), np.int8), _EMPTY, 1.0, 0.0),
    QueryCodes(_EMPTY, np.empty((0, 0), np.int16), _EMPTY),
)


@inlined
def is_projected(refinement: Refinement) -> bool:
    return len(refinement.rows.codes) != 0


@inlined
def get_offset_statistic(statistics: np.ndarray, slot: int, statistic: int) -> float:
    """Return `statistics[slot, statistic]` as a float64."""
    return np.float64(simd.get_item(statistics, slot * OFFSET_STATISTIC_COUNT + statistic))


@inlined
def quantize_offset(
    term: int,
    offsets: np.ndarray,
    position: int,
    max_abs: float,
    max_code: float,
    codes: np.ndarray,
    statistics: np.ndarray,
    slot: int,
) -> None:
    """Write the codes of `offsets[position]` and their three statistics to `slot`."""
    width, scale = offsets.shape[1], np.float32(max(max_abs / max_code, _MIN_SCALE))
    inverse_scale = np.float32(1) / scale
    errors = squares = simd.splat(np.float32(0), UNROLLED_LANES)
    for column in range(0, width, UNROLLED_LANES):
        exact = simd.load(offsets, (position, column), UNROLLED_LANES) * inverse_scale
        rounded = simd.rint(exact)
        simd.store(codes, (slot, column), rounded)
        if term == SQUARE:
            errors = simd.multiply_add(exact - rounded, exact - rounded, errors)
            squares = simd.multiply_add(rounded, rounded, squares)
        else:
            errors += simd.absolute(exact - rounded)
    # In each column, float32 rounds the offset, `exact` and the decoded value.
    float32_error = rdist_to_norm(term, np.float64(width)) * max_code * 2.0**-21
    error = rdist_to_norm(term, np.float64(simd.reduce_add(errors))) + float32_error
    simd.set_item(statistics, (slot, CODE_SCALE), scale)
    simd.set_item(statistics, (slot, CODE_ERROR), error * (1 + get_float32_error(width)) * scale)
    decoded_squares = np.float64(simd.reduce_add(squares)) * scale * scale
    simd.set_item(statistics, (slot, DECODED_SQUARES), decoded_squares)


@inlined
def project_threshold(refinement: Refinement, query: int, threshold: float) -> float:
    """Return the largest reduced distance between the projections of a query and a neighbor."""
    rows = refinement.rows
    query_rdist = get_offset_statistic(refinement.queries.statistics, query, OFFSET_RDIST)
    slack = 3 * rows.projection_margin * query_rdist + _MIN_SLACK
    return threshold / rows.rdist_unit * (1 + 2 * rows.projection_margin) + slack


@inlined
def prefetch_codes(rows: RowCodes, row: int) -> None:
    simd.prefetch(rows.statistics, row * OFFSET_STATISTIC_COUNT)
    for column in range(0, min(rows.codes.shape[1], _PREFETCH_BYTES), _CACHE_LINE_BYTES):
        simd.prefetch(rows.codes, (row, column))


@inlined
def _bound_decoded_squares(refinement: Refinement, query: int, row: int) -> tuple[float, float]:
    """Return the squared Euclidean distance |q' - x'|^2, and a bound on its error."""
    rows, queries = refinement
    width, sums = rows.codes.shape[1], simd.splat(np.int32(0), _CODE_PAIRS)
    for column in range(0, width, CODE_LANES):
        row_codes = simd.convert(simd.load(rows.codes, (row, column), CODE_LANES), np.int32)
        codes = simd.convert(simd.load(queries.codes, (query, column), CODE_LANES), np.int32)
        sums += simd.add_adjacent_lanes(row_codes * codes, _CODE_PAIRS)
    dot = np.float64(simd.reduce_add_wrapping(sums))
    dot *= get_offset_statistic(rows.statistics, row, CODE_SCALE)
    dot *= get_offset_statistic(queries.statistics, query, CODE_SCALE)
    squares = get_offset_statistic(rows.statistics, row, DECODED_SQUARES)
    squares += get_offset_statistic(queries.statistics, query, DECODED_SQUARES)
    return squares - 2 * dot, squares * get_float32_error(width)


@inlined
def _bound_decoded_sum(refinement: Refinement, query: int, row: int) -> tuple[float, float]:
    """Return the Manhattan distance from the query's offset to x', and a bound on its error."""
    rows, queries = refinement
    width, sums = rows.codes.shape[1], simd.splat(np.float32(0), CODE_LANES)
    factor = -get_offset_statistic(rows.statistics, row, CODE_SCALE)
    for column in range(0, width, CODE_LANES):
        row_codes = simd.convert(simd.load(rows.codes, (row, column), CODE_LANES), np.float32)
        offsets = simd.load(queries.offsets, (query, column), CODE_LANES)
        sums += simd.absolute(simd.multiply_add(row_codes, factor, offsets))
    total = np.float64(simd.reduce_add(sums))
    return total, total * get_float32_error(width)


@inlined
def compute_full_width_bounds(
    term: int, refinement: Refinement, query: int, row: int, threshold: float
) -> tuple[float, float]:
    """Return a lower and an upper bound on the reduced distance from a query to a row.

    Both are infinite if the lower bound exceeds `threshold`, as it does for most rows.
    """
    rows, queries = refinement
    if term == SQUARE:
        rdist, margin = _bound_decoded_squares(refinement, query, row)
    else:
        rdist, margin = _bound_decoded_sum(refinement, query, row)
    error = get_offset_statistic(rows.statistics, row, CODE_ERROR)
    error += get_offset_statistic(queries.statistics, query, CODE_ERROR)
    radius = rdist_to_norm(term, max(threshold, 0.0) / rows.rdist_unit) + error
    if rdist - margin > norm_to_rdist(term, radius) * (1 + 2.0**-40):
        return np.inf, np.inf
    min_norm = max(rdist_to_norm(term, max(rdist - margin, 0.0)) - error, 0.0)
    max_norm = rdist_to_norm(term, rdist + margin) + error
    unit = rows.rdist_unit
    return norm_to_rdist(term, min_norm) * unit, norm_to_rdist(term, max_norm) * unit
