"""Reduced and exact distances between dense rows, in the summation order of `metric_spec`.

`term` is always a compile-time constant, so the branches on it cost nothing.
"""

import math

import numpy as np

from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.decorators import inlined, subroutine
from nearkin.kernels.metric_spec import (
    ARC_LENGTH,
    BRAY_CURTIS,
    CANBERRA,
    COSINE,
    LANES,
    MAXIMUM,
    MEAN,
    MISMATCH,
    POWER,
    POWER_ROOT,
    SAFE_POWER_SUM_RANGE,
    SQUARE,
    SQUARE_ROOT,
    SQUARE_WITH_NANS,
    MetricSpec,
)
from nearkin.kernels.points import load_features, load_row
lazy from nearkin.kernels import simd

PAIR_QUERY, PAIR_ROW = range(2)  # The rows of a `pair`, of shape (2, padded_width).

_MAX_FLOAT = float(np.finfo(np.float64).max)
_SATURATED_POWER = 2.0**999  # From here, `approximate_power` may have clipped a term.
_HIGH_MANTISSA_SCALE = 2.0**20  # The upper word of a float64 has 20 bits of the mantissa.


@inlined
def approximate_power(values: simd.Vector, p: float) -> simd.Vector:
    """Return `values ** p` within a factor of 2 ** (0.008 p + 0.005), clipped to 2 ** ±1000.

    The bits of a float approximate its logarithm, and a parabola corrects each conversion.
    """
    log = simd.get_high_word(values) * (1 / _HIGH_MANTISSA_SCALE) - 1023.0
    fraction = log - simd.floor(log)
    log = (log + (fraction - fraction * fraction) * 0.3466) * p
    log = simd.minimum(simd.maximum(log, -1000.0), 1000.0)
    fraction = log - simd.floor(log)
    biased_exponent = log - (fraction - fraction * fraction) * 0.3431 + 1023.0
    return simd.from_high_word(biased_exponent * _HIGH_MANTISSA_SCALE)


@inlined
def compute_terms(term: int, p: float, left: simd.Vector, right: simd.Vector) -> simd.Vector:
    """Return each lane's term of the reduced distance.

    No term decreases as `left` moves away from `right`, so a bounding box gives a lower bound.
    """
    difference = left - right
    if term == SQUARE:
        return difference * difference
    if term == SQUARE_WITH_NANS:
        return simd.maximum(difference * difference, 0.0)  # Replaces NaN with 0.
    magnitude = simd.absolute(difference)
    if term == POWER:
        return approximate_power(magnitude, p)
    if term == CANBERRA:
        return simd.maximum(magnitude / (simd.absolute(left) + simd.absolute(right)), 0.0)
    if term == MISMATCH:
        return simd.where(left == right, 0.0, 1.0)
    return magnitude


@inlined
def combine_terms(term: int, totals: simd.Vector, terms: simd.Vector) -> simd.Vector:
    """Add `terms` to `totals`, or for MAXIMUM take the larger of the two."""
    return simd.maximum(totals, terms) if term == MAXIMUM else totals + terms


@inlined
def compute_rdist(
    term: int, p: float, points: np.ndarray, slot: int, matrix: np.ndarray, row: int
) -> float:
    """Return the reduced distance from `points[slot]` to `matrix[row]`, which are both padded."""
    return _sum_terms(term, p, points, slot, matrix, row, True)


@inlined
def _sum_terms(
    term: int,
    p: float,
    points: np.ndarray,
    slot: int,
    matrix: np.ndarray,
    row: int,
    is_padded: bool,
) -> float:
    """Return a reduced distance. A `matrix` that `is_padded` needs no test for the end of a row."""
    simd.disable_unrolling()
    sums, denominators, nan_count = simd.splat(0.0, LANES), simd.splat(0.0, LANES), 0
    for column in range(0, points.shape[1], LANES):
        left = simd.load(points, (slot, column), LANES)
        if is_padded:
            right = simd.convert(simd.load(matrix, (row, column), LANES), np.float64)
        else:
            right = load_features(matrix, row, column)
        sums = combine_terms(term, sums, compute_terms(term, p, left, right))
        if term == BRAY_CURTIS:
            denominators += simd.absolute(left + right)
        if term == SQUARE_WITH_NANS:
            nan_count += LANES - simd.count_set_bits(simd.to_bitmask(left - right <= np.inf))
    if term == BRAY_CURTIS:
        total = simd.reduce_add_ordered(sums)
        return total / simd.reduce_add_ordered(denominators) if total else 0.0
    if term == SQUARE_WITH_NANS:
        return simd.reduce_add_ordered(sums) * (p / (p - nan_count)) if nan_count < p else np.inf
    return simd.reduce_max(sums) if term == MAXIMUM else simd.reduce_add_ordered(sums)


@inlined
def compute_row_rdist(
    term: int, p: float, points: np.ndarray, slot: int, matrix: DenseMatrix, row: int
) -> float:
    """Return the reduced distance from `points[slot]` to a row of either dtype."""
    if len(matrix.float32):
        return _sum_terms(term, p, points, slot, matrix.float32, row, False)
    return _sum_terms(term, p, points, slot, matrix.float64, row, False)


@inlined
def rdist_to_norm(term: int, rdist: float) -> float:
    """Return the L2 (SQUARE) or L1 (ABSOLUTE) norm, which obeys the triangle inequality."""
    return math.sqrt(rdist) if term == SQUARE else rdist


@inlined
def norm_to_rdist(term: int, norm: float) -> float:
    """Invert `rdist_to_norm`."""
    return norm * norm if term == SQUARE else norm


@inlined
def rdist_to_distance(metric: MetricSpec, rdist: float) -> float:
    """Apply the metric's final step, which must not be COSINE or POWER_ROOT."""
    if metric.final_step == SQUARE_ROOT:
        return math.sqrt(rdist)
    if metric.final_step == MEAN:
        return rdist / metric.feature_count
    if metric.final_step == ARC_LENGTH:
        return 2 * math.asin(min(math.sqrt(rdist) / 2, 1.0))
    return rdist


@subroutine
def distance_to_rdist(metric: MetricSpec, distance: float) -> float:
    """Return the reduced distance of a row at `distance`, up to rounding errors."""
    if metric.final_step == SQUARE_ROOT:
        return distance * distance
    if metric.final_step == MEAN:
        return distance * metric.feature_count
    if metric.final_step == ARC_LENGTH:
        return (2 * math.sin(distance / 2)) ** 2.0 if distance < math.pi else np.inf
    if metric.final_step == COSINE:
        return 2 * distance
    return distance**metric.p if metric.final_step == POWER_ROOT else distance


@inlined
def add_error_margin(term: int, metric: MetricSpec, rdist: float) -> float:
    """Return a finite reduced distance above which every row is farther than one at `rdist`."""
    if term == POWER and rdist >= _SATURATED_POWER:
        return _MAX_FLOAT
    return min((rdist + metric.error_floor) * metric.error_factor, _MAX_FLOAT)


@inlined
def dot_to_cosine_distance(
    dot: float, left_squared_norm: float, right_squared_norm: float
) -> float:
    """Return the cosine distance of two rows from their dot product; 1 if either is zero."""
    scale = math.sqrt(left_squared_norm * right_squared_norm)
    return min(max(1 - dot / scale, 0.0), 2.0) if scale > 0 else 1.0


@subroutine
def _compute_cosine_distance(pair: np.ndarray, feature_count: int) -> float:
    products = query_squares = row_squares = simd.splat(0.0, LANES)
    for column in range(0, feature_count, LANES):
        query = simd.load(pair, (PAIR_QUERY, column), LANES)
        row = simd.load(pair, (PAIR_ROW, column), LANES)
        products += query * row
        query_squares += query * query
        row_squares += row * row
    return dot_to_cosine_distance(
        simd.reduce_add_ordered(products),
        simd.reduce_add_ordered(query_squares),
        simd.reduce_add_ordered(row_squares),
    )


@subroutine
def _sum_powers(pair: np.ndarray, p: float, scale: float) -> float:
    """Return the sum of `(abs(query - row) / scale) ** p`."""
    sums = simd.splat(0.0, LANES)
    for column in range(0, pair.shape[1], LANES):
        query = simd.load(pair, (PAIR_QUERY, column), LANES)
        row = simd.load(pair, (PAIR_ROW, column), LANES)
        sums += simd.power(simd.absolute(query - row) / scale, p)
    return simd.reduce_add_ordered(sums)


@subroutine
def _compute_minkowski_distance(pair: np.ndarray, p: float) -> float:
    total = _sum_powers(pair, p, 1.0)
    if SAFE_POWER_SUM_RANGE[0] < total < SAFE_POWER_SUM_RANGE[1]:
        return total ** (1 / p)
    scale = compute_rdist(MAXIMUM, p, pair, PAIR_QUERY, pair, PAIR_ROW)
    return scale * _sum_powers(pair, p, scale) ** (1 / p) if scale > 0 else 0.0


@inlined
def compute_distance(
    term: int, metric: MetricSpec, pair: np.ndarray, matrix: DenseMatrix, row: int
) -> float:
    """Return the exact distance from `pair[PAIR_QUERY]` to a row. May write `pair[PAIR_ROW]`."""
    if term == POWER or (term == SQUARE and metric.final_step == COSINE):
        load_row(matrix, row, pair, PAIR_ROW)
        if term == POWER:
            return _compute_minkowski_distance(pair, metric.p)
        return _compute_cosine_distance(pair, metric.feature_count)
    rdist = compute_row_rdist(term, metric.p, pair, PAIR_QUERY, matrix, row)
    return rdist_to_distance(metric, rdist)
