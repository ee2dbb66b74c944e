"""Loading float32 or float64 rows as *points*, the form in which kernels search them.

A point is float64 and zero-padded to `MetricSpec.padded_width` columns. For cosine, its norm
is 1.
"""

import math

import numpy as np

from nearkin.kernels.arrays import DenseMatrix, allocate_aligned
from nearkin.kernels.decorators import inlined, kernel, subroutine
from nearkin.kernels.metric_spec import COSINE, LANES, ZERO_ROW_COLUMN, MetricSpec
from nearkin.kernels.signatures import Float64_2D, Int64_1D
lazy from nearkin.kernels import simd

_PREFETCH_DISTANCE = 8  # Rows.


@inlined
def load_features(matrix: np.ndarray, row: int, column: int) -> simd.Vector:
    """Load LANES features from `matrix[row, column]` as float64, with zeros past the row's end."""
    remaining = matrix.shape[1] - column
    if remaining >= LANES:
        values = simd.load(matrix, (row, column), LANES)
    else:
        values = simd.load_partial(matrix, (row, column), remaining, LANES)
    return simd.convert(values, np.float64)


@inlined
def _copy_as_float64(matrix: np.ndarray, row: int, output: np.ndarray, slot: int) -> None:
    simd.disable_unrolling()
    for column in range(0, matrix.shape[1], LANES):
        simd.store(output, (slot, column), load_features(matrix, row, column))


@inlined
def load_row(matrix: DenseMatrix, row: int, output: np.ndarray, slot: int) -> None:
    """Copy `matrix[row]` to `output[slot]`, zero-padded to a multiple of LANES."""
    if len(matrix.float32):
        _copy_as_float64(matrix.float32, row, output, slot)
    else:
        _copy_as_float64(matrix.float64, row, output, slot)


@inlined
def prefetch_row(matrix: DenseMatrix, row: int) -> None:
    """Prefetch the first 512 bytes of a row. The hardware prefetcher follows a longer one."""
    simd.disable_unrolling()
    for column in range(0, min(matrix.float32.shape[1], 128), 16):
        simd.prefetch(matrix.float32, (row, column))
    for column in range(0, min(matrix.float64.shape[1], 64), 8):
        simd.prefetch(matrix.float64, (row, column))


@subroutine
def _normalize_point(points: np.ndarray, slot: int, feature_count: int, zero_column: int) -> None:
    """Scale `points[slot]` to unit norm; if it is zero, set its extra column `zero_column` to 1."""
    squares = simd.splat(0.0, LANES)
    for column in range(0, feature_count, LANES):
        values = simd.load(points, (slot, column), LANES)
        squares = simd.multiply_add(values, values, squares)
    norm = math.sqrt(simd.reduce_add(squares))
    if norm == 0:
        simd.set_item(points, (slot, feature_count + zero_column), 1.0)
        return
    inverse_norm = 1 / norm
    for column in range(0, feature_count, LANES):
        simd.store(points, (slot, column), simd.load(points, (slot, column), LANES) * inverse_norm)


@inlined
def load_point(
    matrix: DenseMatrix,
    row: int,
    metric: MetricSpec,
    zero_column: int,
    points: np.ndarray,
    slot: int,
) -> None:
    """Write `matrix[row]` to `points[slot]`. For cosine, a zero row gets a 1 in `zero_column`."""
    if metric.final_step == COSINE:  # Clear the extra columns.
        simd.store(points, (slot, points.shape[1] - LANES), simd.splat(0.0, LANES))
    load_row(matrix, row, points, slot)
    if metric.final_step == COSINE:
        _normalize_point(points, slot, metric.feature_count, zero_column)


@kernel
def _load_points(
    matrix: DenseMatrix, row_indices: Int64_1D, metric: MetricSpec, points: Float64_2D
) -> None:
    """Write the rows `row_indices` (n,) to `points` (n, padded_width), which starts as zeros."""
    for slot in range(len(row_indices)):
        prefetch_row(matrix, row_indices[min(slot + _PREFETCH_DISTANCE, len(row_indices) - 1)])
        load_point(matrix, row_indices[slot], metric, ZERO_ROW_COLUMN, points, slot)


def gather_points(
    train_data: DenseMatrix, row_indices: np.ndarray, metric: MetricSpec
) -> np.ndarray:
    """Return the training rows `row_indices` as points, of shape (n, padded_width)."""
    points = allocate_aligned((len(row_indices), metric.padded_width))
    _load_points(train_data, row_indices, metric, points)
    return points
