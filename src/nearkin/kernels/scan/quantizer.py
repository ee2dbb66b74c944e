"""Quantizing residuals to one byte a column, and packing the training rows' codes into panels.

A *residual* is a point minus its cluster's center. Each vector of codes has five statistics. They
are expressed in the cluster's *unit*, so that they fit float32 whatever the scale of the data.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from nearkin.kernels.decorators import inlined, specialized_kernel
from nearkin.kernels.distance import compute_terms
from nearkin.kernels.metric_spec import LANES, SQUARE
from nearkin.kernels.scan.isa import TileSpec, list_tiles
from nearkin.kernels.signatures import (
    ArrayType,
    Float32_2D,
    Float32_3D,
    Float64_1D,
    Float64_2D,
    Int32_2D,
    Int64_1D,
    Int64_2D,
)
lazy from nearkin.kernels import simd

# The statistics of a quantized vector.
BIAS = 0  # The term of the inequality in `bounds` that depends only on the row.
SCALE = 1  # SCALE times the codes is the decoded vector. It is 1 for ABSOLUTE.
ERROR = 2  # An upper bound on the norm of the rounding error.
MAGNITUDE = 3  # SQUARE: the decoded vector's squared norm. ABSOLUTE: the norm lost to clipping.
RADIUS = 4  # The norm of the exact residual.
STATISTIC_COUNT = 5

MAX_ROW_CODE = 127

_MAX_RESIDUAL = 2.0**40  # In units. A larger residual gets an infinite ERROR and is never pruned.
_MIN_SCALE = 2.0**-40
_COLUMN_PAIRS = LANES // 2
_CACHE_LINE_BYTES, _PREFETCH_BYTES = 64, 512

# Arrays whose dtype depends on the tile.
type Words2D = Annotated[np.ndarray, ArrayType(lambda tile: tile.word_dtype, 2)]
type Words3D = Annotated[np.ndarray, ArrayType(lambda tile: tile.word_dtype, 3)]


class QuantizedVectors[Codes, Statistics](NamedTuple):
    """The codes of n vectors, in `zero_point ± max_code`, and their statistics."""

    codes: Codes  # (n, code_width)
    statistics: Statistics  # (n, STATISTIC_COUNT)
    max_code: float
    zero_point: float


class PackedCodes(NamedTuple):
    """The quantized training rows, by cluster, and in each cluster by distance from its center.

    `isa.TileSpec` describes the two layouts of `words`.
    """

    centers: Float64_2D  # (cluster_count, padded_width)
    units: Float64_1D  # (cluster_count,)
    panel_indptr: Int64_1D  # (cluster_count + 1,): each cluster's range of panels.
    # (panel_count, step_count, panel_rows); for wide rows, (row_count, step_count, row_span).
    words: Words3D
    row_offsets: Int64_2D  # (panel_count, panel_rows): the flat index of a wide row in `words`.
    statistics: Float32_3D  # (panel_count, STATISTIC_COUNT, panel_rows)
    row_ids: Int32_2D  # (panel_count, panel_rows)
    radial_bounds: Float64_2D  # (panel_count, 2): bounds on its rows' distances from the center.


def compute_max_code(padded_width: int, limit: int) -> float:
    """Return the largest code, up to `limit`, for which a dot product of two rows fits 31 bits."""
    return float(min(limit, math.isqrt(2**31 // padded_width) - 1))


@inlined
def get_float32_error(padded_width: int) -> float:
    """Return the relative error of the scan's float32 arithmetic, with a sum over all columns."""
    return (padded_width + 16) * 2.0**-23


@inlined
def get_statistic(vectors: QuantizedVectors, slot: int, statistic: int) -> float:
    """Return `vectors.statistics[slot, statistic]`."""
    return simd.get_item(vectors.statistics, slot * STATISTIC_COUNT + statistic)


@inlined
def _get_statistics_offset(tile: TileSpec, panel: int, statistic: int) -> int:
    return (panel * STATISTIC_COUNT + statistic) * tile.panel_rows


@inlined
def load_panel_statistic(
    tile: TileSpec, packed: PackedCodes, panel: int, statistic: int
) -> simd.Vector:
    """Load `packed.statistics[panel, statistic]`, which has one lane for each row."""
    offset = _get_statistics_offset(tile, panel, statistic)
    return simd.load(packed.statistics, offset, tile.panel_rows)


@inlined
def get_row_statistic(
    tile: TileSpec, packed: PackedCodes, panel: int, lane: int, statistic: int
) -> float:
    """Return `packed.statistics[panel, statistic, lane]` as a float64."""
    offset = _get_statistics_offset(tile, panel, statistic)
    return np.float64(simd.get_item(packed.statistics, offset + lane))


@inlined
def compute_residual(
    term: int,
    points: np.ndarray,
    slot: int,
    centers: np.ndarray,
    cluster: int,
    residual: np.ndarray,
) -> tuple[float, float]:
    """Write `points[slot] - centers[cluster]`; return its maximum magnitude and reduced norm."""
    maxima, terms = simd.splat(0.0, LANES), simd.splat(0.0, LANES)
    for column in range(0, len(residual), LANES):
        point = simd.load(points, (slot, column), LANES)
        center = simd.load(centers, (cluster, column), LANES)
        simd.store(residual, column, point - center)
        maxima = simd.maximum(maxima, simd.absolute(point - center))
        terms += compute_terms(term, 2.0, point, center)
    return simd.reduce_max(maxima), simd.reduce_add(terms)


@inlined
def _compute_max_run_norm(tile: TileSpec, residual: np.ndarray, inverse_unit: float) -> float:
    """Return the largest norm, in units, of the columns that half a lane sums in one run."""
    step_columns = tile.row_span * tile.word_bytes
    stride, run_columns = max(step_columns, LANES), tile.run_steps * step_columns
    maxima = simd.splat(0.0, _COLUMN_PAIRS)
    for run_start in range(0, len(residual), run_columns):
        for first in range(run_start, run_start + stride, LANES):
            squares = simd.splat(0.0, LANES)
            for column in range(first, min(run_start + run_columns, len(residual)), stride):
                values = simd.load(residual, column, LANES) * inverse_unit
                squares = simd.multiply_add(values, values, squares)
            pair_sums = simd.add_adjacent_lanes(squares, _COLUMN_PAIRS)
            if not tile.is_wide:  # One vector holds two steps.
                pair_sums += simd.swap_halves(pair_sums)
            maxima = simd.maximum(maxima, pair_sums)
    return math.sqrt(simd.reduce_max(maxima))


@inlined
def quantize_residual(
    tile: TileSpec,
    residual: np.ndarray,
    max_abs: float,
    norm: float,
    unit: float,
    output: QuantizedVectors,
    slot: int,
) -> None:
    """Write the codes and statistics of `residual`, which has this `max_abs` and `norm`, to `slot`.

    For SQUARE, the residual is within ERROR of SCALE times the codes. For ABSOLUTE, clipping to
    ±max_code moves it by MAGNITUDE, and rounding then moves it by at most ERROR.

    In a tile with runs, half a lane sums 32 columns in 16 bits. The scale limits their norm to
    2 * max_code - 2, and rounding adds less than 3. By Cauchy-Schwarz, a sum is at most 255 * 127.
    """
    term, width, max_code, inverse_unit = tile.term, len(residual), output.max_code, 1 / unit
    is_in_range, scale = max_abs * inverse_unit < _MAX_RESIDUAL, 1.0
    if term == SQUARE and is_in_range:
        scale = max(max_abs * inverse_unit / max_code, _MIN_SCALE)
        if tile.run_steps:
            run_norm = _compute_max_run_norm(tile, residual, inverse_unit)
            scale = max(scale, run_norm / (2 * max_code - 2))
        scale = np.float64(np.float32(scale))
    code_factor = inverse_unit / scale if is_in_range else 0.0
    errors = magnitudes = simd.splat(0.0, LANES)
    for column in range(0, width, LANES):
        exact = clipped = simd.load(residual, column, LANES) * code_factor
        if term != SQUARE:
            clipped = simd.minimum(simd.maximum(exact, -max_code), max_code)
        codes = simd.rint(clipped)
        simd.store(output.codes, (slot, column), codes + output.zero_point)
        rounding_errors = clipped - codes
        if term == SQUARE:
            errors = simd.multiply_add(rounding_errors, rounding_errors, errors)
            magnitudes = simd.multiply_add(codes, codes, magnitudes)
        else:
            errors += simd.absolute(rounding_errors)
            magnitudes += simd.absolute(exact - clipped)
    error, magnitude = simd.reduce_add(errors), simd.reduce_add(magnitudes)
    epsilon = get_float32_error(width)
    if term == SQUARE:
        # The second term covers the float64 rounding of the residual: under 127 * 2^-50 a column.
        error = (math.sqrt(error) + width * 2.0**-40) * scale
        magnitude = magnitude * scale * scale
    else:
        error += epsilon * (magnitude + max_code * width)
    error = error * (1 + 2.0**-20) if is_in_range else np.inf
    bias = magnitude * (1 - epsilon) - error * error * (1 + epsilon) if term == SQUARE else -error
    for statistic, value in enumerate((bias, scale, error, magnitude, norm * inverse_unit)):
        simd.set_item(output.statistics, slot * STATISTIC_COUNT + statistic, value)


@inlined
def quantize_remainder(
    residual: np.ndarray, unit: float, vectors: QuantizedVectors, slot: int, remainders: np.ndarray
) -> float:
    """Quantize the rounding error of the SQUARE codes in `slot`, whose ERROR must be finite.

    Writes `remainders[slot]` in steps of 1 / (2 * max_code), and returns their sum.
    """
    code_factor, totals = 1 / unit / get_statistic(vectors, slot, SCALE), simd.splat(0.0, LANES)
    for column in range(0, len(residual), LANES):
        codes = simd.convert(simd.load(vectors.codes, (slot, column), LANES), np.float64)
        rounding_errors = simd.load(residual, column, LANES) * code_factor - codes
        remainder_codes = simd.rint(rounding_errors * (2 * vectors.max_code))
        simd.store(remainders, (slot, column), remainder_codes)
        totals += remainder_codes
    return simd.reduce_add(totals)


@specialized_kernel(list_tiles)
def pack_panels(
    tile: TileSpec,
    members: Int64_2D,
    row_words: Words2D,
    row_statistics: Float32_2D,
    words: Words3D,
    statistics: Float32_3D,
    offsets: Int64_1D,
) -> None:
    """Transpose the rows `members` (panel_count, panel_rows) into panels.

    Reads `row_words` (n, words in a row) and `row_statistics` (n, STATISTIC_COUNT). Writes `words`
    (panel_count, step_count, panel_rows), which has no steps for wide rows, and `statistics`
    (panel_count, STATISTIC_COUNT, panel_rows). `offsets` (LANES,) is scratch space.
    """
    panel_rows, step_count = members.shape[1], words.shape[1]
    prefetched_steps = min(step_count, _PREFETCH_BYTES // words.itemsize)
    for panel in range(len(members)):
        for lane in range(panel_rows):
            next_row = simd.get_item(
                members, min((panel + 1) * panel_rows + lane, members.size - 1)
            )
            for step in range(0, prefetched_steps, _CACHE_LINE_BYTES // words.itemsize):
                simd.prefetch(row_words, (next_row, step))
            simd.prefetch(row_statistics, (next_row, 0))
            for statistic in range(STATISTIC_COUNT):
                value = simd.get_item(row_statistics, (members[panel, lane], statistic))
                statistics[panel, statistic, lane] = value
        for lane in range(0, panel_rows if step_count else 0, LANES):
            for i in range(LANES):
                offsets[i] = members[panel, lane + i] * row_words.shape[1]
            row_offsets = simd.load(offsets, 0, LANES)
            for step in range(step_count):
                simd.store(words, (panel, step, lane), simd.gather(row_words, step, row_offsets, 1))
