"""One-byte codes that are stored row by row, and the lower bound that they give on a distance.

The scan's panels interleave 64 rows, so reading a few scattered rows costs as much as reading all.
These codes take a quarter of the cache lines of a float32 row.

A *point* is a vector, of unit norm for COSINE. Let v be a row's point minus the center c, and u the
query's (for INNER_PRODUCT, the query itself). A row stores integer codes z and a scale s, with
v = s z + r. A query stores g = u / t in float32, with t = max(abs(u)). Let eps be (width + 16)
2^-23: twice the relative error of a float32 sum, and far above that of every float64 step, the
exact distance included. With the row's ERROR e = |r| + eps (|v| + |r|),

    u.v  <=  s t (g.z) + |u| e                           in the L2 norm, by Cauchy-Schwarz,
    |u - v|  >=  t |g - (s / t) z| - eps |u| - e         in the L1 norm.

The first bounds both |u - v|^2 = |u|^2 + |v|^2 - 2 u.v, which is twice a cosine distance, and
-q.x = -q.c - u.v. Scales have a minimum, and norms a small surplus, which cover underflow.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.decorators import inlined, specialized_kernel
from nearkin.kernels.metric_spec import LANES
from nearkin.kernels.points import load_features
from nearkin.kernels.signatures import Float64_1D, Float64_2D, Int8_2D
lazy from nearkin.kernels import simd

EUCLIDEAN, MANHATTAN, COSINE, INNER_PRODUCT = FORMULAS = range(4)

CODE_LANES = 32  # Codes are padded to a multiple of this.
# The float64 statistics of a row, or of a query, counted from the end of its record.
SCALE = -1  # s or t.
ERROR = -2  # A row's e, or a query's |u|.
BIAS = -3  # The terms of the bound that depend on this vector alone.
STATISTIC_COUNT = 3

_MAX_CODE = 127
_MIN_SCALE, _NORM_SURPLUS, _ABSOLUTE_ERROR = 2.0**-500, 2.0**-20, 2.0**-1000
_MAX_SCALE_RATIO = 2.0**60  # Of s to t, for which float32 cannot overflow.


class RowRecords(NamedTuple):
    """Each row's record: its codes, then its statistics. Without rows, nothing is pruned."""

    center: Float64_1D  # (code_width,)
    codes: Int8_2D  # (row_count, code_width + 8 * STATISTIC_COUNT)
    statistics: Float64_2D  # A view of `codes`.


@inlined
def _get_epsilon(codes: RowRecords) -> float:
    return (len(codes.center) + 16) * 2.0**-23


@inlined
def _get_statistic(records: np.ndarray, row: int, statistic: int) -> float:
    return simd.get_item(records, (row + 1) * records.shape[1] + statistic)


@inlined
def _copy_features(matrix: np.ndarray, row: int, feature_count: int, point: np.ndarray) -> None:
    """Write the first `feature_count` columns of a row to `point`, and zeros after them."""
    for column in range(0, len(point), LANES):
        values = simd.splat(0.0, LANES)
        if column < feature_count:
            values = load_features(matrix, row, column)
            values = simd.where(simd.mask_first_lanes(values, feature_count - column), values, 0.0)
        simd.store(point, column, values)


@inlined
def _subtract_center(formula: int, center: np.ndarray, point: np.ndarray, weight: float) -> float:
    """Replace a vector with its point minus `weight * center`, and return the largest magnitude.

    Returns infinity for a zero vector under COSINE, which has no point.
    """
    factor, squares, maxima = 1.0, simd.splat(0.0, LANES), simd.splat(0.0, LANES)
    if formula == COSINE:
        for column in range(0, len(point), LANES):
            values = simd.load(point, column, LANES)
            squares = simd.multiply_add(values, values, squares)
        if simd.reduce_add(squares) == 0:
            return np.inf
        factor = 1 / math.sqrt(simd.reduce_add(squares))
    for column in range(0, len(point), LANES):
        values = simd.load(point, column, LANES) * factor
        values -= simd.load(center, column, LANES) * weight
        simd.store(point, column, values)
        maxima = simd.maximum(maxima, simd.absolute(values))
    return simd.reduce_max(maxima)


@inlined
def _add_norm_terms(formula: int, sums: simd.Vector, values: simd.Vector) -> simd.Vector:
    if formula == MANHATTAN:
        return sums + simd.absolute(values)
    return simd.multiply_add(values, values, sums)


@inlined
def _finish_norm(formula: int, sums: simd.Vector) -> float:
    return simd.reduce_add(sums) if formula == MANHATTAN else math.sqrt(simd.reduce_add(sums))


@specialized_kernel(FORMULAS)
def encode_rows(
    formula: int, matrix: DenseMatrix, feature_count: int, codes: RowRecords, point: Float64_1D
) -> None:
    """Write the records of all rows of `matrix`. `point` (code_width,) is scratch space."""
    epsilon = _get_epsilon(codes)
    for row in range(len(codes.codes)):
        if len(matrix.float32):
            _copy_features(matrix.float32, row, feature_count, point)
        else:
            _copy_features(matrix.float64, row, feature_count, point)
        scale = max(_subtract_center(formula, codes.center, point, 1.0) / _MAX_CODE, _MIN_SCALE)
        norms, errors, inverse_scale = simd.splat(0.0, LANES), simd.splat(0.0, LANES), 1 / scale
        for column in range(0, len(point), LANES):
            values = simd.load(point, column, LANES) * inverse_scale
            simd.store(codes.codes, (row, column), simd.rint(values))
            norms = _add_norm_terms(formula, norms, values)
            errors = _add_norm_terms(formula, errors, values - simd.rint(values))
        norm, error = _finish_norm(formula, norms), _finish_norm(formula, errors)
        error = (error + epsilon * (norm + error) + _NORM_SURPLUS) * scale
        bias = (norm * scale) * (norm * scale) * (1 - epsilon)
        codes.statistics[row, SCALE], codes.statistics[row, ERROR] = scale, error
        codes.statistics[row, BIAS] = 0.0 if formula == INNER_PRODUCT else bias


@inlined
def encode_query(
    formula: int,
    codes: RowRecords,
    queries: np.ndarray,
    query: int,
    scaled_queries: np.ndarray,
    point: np.ndarray,
) -> None:
    """Write g to `scaled_queries[query]`, and the statistics to the end of `queries[query]`."""
    _copy_features(queries, query, len(point), point)
    products, magnitudes, norms = (
        simd.splat(0.0, LANES),
        simd.splat(0.0, LANES),
        simd.splat(0.0, LANES),
    )
    scale = _subtract_center(formula, codes.center, point, 0.0 if formula == INNER_PRODUCT else 1.0)
    scale, epsilon = max(scale, _MIN_SCALE), _get_epsilon(codes)
    for column in range(0, len(point), LANES):
        values = simd.load(point, column, LANES)
        terms = values * simd.load(codes.center, column, LANES)
        products, magnitudes = products + terms, magnitudes + simd.absolute(terms)
        simd.store(scaled_queries, (query, column), values / scale)
        norms = _add_norm_terms(formula, norms, values / scale)
    norm = _finish_norm(formula, norms) * scale
    bias = norm * norm * (1 - epsilon)
    if formula == INNER_PRODUCT:  # These are float64 sums, so their error is far smaller.
        bias = -simd.reduce_add(products) - simd.reduce_add(magnitudes) * epsilon * 2.0**-25
    queries[query, SCALE], queries[query, BIAS] = scale, bias
    queries[query, ERROR] = norm + _NORM_SURPLUS * scale


@inlined
def _sum_codes(
    formula: int,
    codes: RowRecords,
    scaled_queries: np.ndarray,
    query: int,
    row: int,
    later_row: int,
    ratio: float,
) -> float:
    """Return g.z, or for MANHATTAN |g - ratio z|, and prefetch `later_row`."""
    length, sums = codes.codes.shape[1], simd.splat(np.float32(0), CODE_LANES)
    for column in range(0, len(codes.center), CODE_LANES):
        simd.prefetch(codes.codes, later_row * length + column)
        values = simd.convert(simd.load(codes.codes, row * length + column, CODE_LANES), np.float32)
        query_values = simd.load(scaled_queries, (query, column), CODE_LANES)
        if formula == MANHATTAN:
            sums += simd.absolute(query_values - values * np.float32(ratio))
        else:
            sums = simd.multiply_add(values, query_values, sums)
    simd.prefetch(codes.codes, (later_row + 1) * length - 1)
    return np.float64(simd.reduce_add(sums))


@inlined
def compute_lower_bound(
    formula: int,
    codes: RowRecords,
    queries: np.ndarray,
    scaled_queries: np.ndarray,
    query: int,
    row: int,
    later_row: int,
) -> float:
    """Return a lower bound on the distance from a query to `row`, and prefetch `later_row`."""
    statistics, epsilon = codes.statistics, _get_epsilon(codes)
    scale, error = _get_statistic(statistics, row, SCALE), _get_statistic(statistics, row, ERROR)
    query_scale = _get_statistic(queries, query, SCALE)
    query_norm, ratio = _get_statistic(queries, query, ERROR), scale / query_scale
    total = _sum_codes(formula, codes, scaled_queries, query, row, later_row, ratio) * query_scale
    bias = _get_statistic(statistics, row, BIAS) + _get_statistic(queries, query, BIAS)
    max_product = total * scale + query_norm * error
    if formula == MANHATTAN:
        bound = total - epsilon * query_norm - error if ratio < _MAX_SCALE_RATIO else 0.0
    elif formula == INNER_PRODUCT:
        bound = bias - max_product - _ABSOLUTE_ERROR
    elif formula == COSINE:  # Scaling to unit norm has an absolute error.
        bound = bias / 2 - max_product - epsilon * 2.0**-25
    else:
        bound = math.sqrt(max(bias - 2 * max_product - _ABSOLUTE_ERROR, 0.0))
    return bound if bound < np.inf else -np.inf  # The infinite scale of a zero vector gives NaN.
