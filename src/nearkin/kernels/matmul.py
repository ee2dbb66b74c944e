"""Float32 linear algebra for fitting and applying a projection.

BLAS is not used because it starts threads of its own, which `n_jobs` would not limit.
"""

import math

import numpy as np

from nearkin.kernels.decorators import inlined, kernel, subroutine
from nearkin.kernels.signatures import Float32_2D, Float32_3D
lazy from nearkin.kernels import simd
lazy from nearkin.kernels.simd import UNROLLED_LANES

PANEL_COLUMNS = 32  # A right operand is stored as (panel_count, inner_size, PANEL_COLUMNS).
BLOCK_ROWS = 6
_RUN_LENGTH = 128  # Products that are summed separately, which limits the rounding error.
_MIN_REMAINING_FRACTION = 1e-10  # Of a row's squared norm. Less than this is rounding error.


def compute_dot_error(inner_size: int) -> float:
    """Return a bound on the error of an entry of a product, relative to its terms' magnitudes."""
    return (_RUN_LENGTH + inner_size // _RUN_LENGTH + 4) * 2.0**-24 * 1.01


@inlined
def _add_run(output: np.ndarray, row: int, column: int, start: int, sums: simd.Vector) -> None:
    """Add the `sums` of the run from `start` to those of the earlier runs in `output`."""
    if start:
        sums += simd.load(output, (row, column), UNROLLED_LANES)
    simd.store(output, (row, column), sums)


@subroutine
def multiply_block(
    left: np.ndarray, row: int, panels: np.ndarray, output: np.ndarray, output_row: int
) -> None:
    """Write BLOCK_ROWS rows of `left @ panels`, from `row`, to `output` from `output_row`."""
    simd.disable_unrolling()
    inner_size, stride = panels.shape[1], left.shape[1]
    for start in range(0, inner_size, _RUN_LENGTH):
        for column in range(0, len(panels) * PANEL_COLUMNS, UNROLLED_LANES):
            offset = column // PANEL_COLUMNS * inner_size * PANEL_COLUMNS + column % PANEL_COLUMNS
            sums0 = sums1 = sums2 = simd.splat(np.float32(0), UNROLLED_LANES)
            sums3 = sums4 = sums5 = sums0
            for i in range(start, min(start + _RUN_LENGTH, inner_size)):
                right = simd.load(panels, offset + i * PANEL_COLUMNS, UNROLLED_LANES)
                first = row * stride + i
                sums0 = simd.multiply_add(right, simd.get_item(left, first), sums0)
                sums1 = simd.multiply_add(right, simd.get_item(left, first + stride), sums1)
                sums2 = simd.multiply_add(right, simd.get_item(left, first + 2 * stride), sums2)
                sums3 = simd.multiply_add(right, simd.get_item(left, first + 3 * stride), sums3)
                sums4 = simd.multiply_add(right, simd.get_item(left, first + 4 * stride), sums4)
                sums5 = simd.multiply_add(right, simd.get_item(left, first + 5 * stride), sums5)
            _add_run(output, output_row, column, start, sums0)
            _add_run(output, output_row + 1, column, start, sums1)
            _add_run(output, output_row + 2, column, start, sums2)
            _add_run(output, output_row + 3, column, start, sums3)
            _add_run(output, output_row + 4, column, start, sums4)
            _add_run(output, output_row + 5, column, start, sums5)


@kernel
def multiply_panels(left: Float32_2D, panels: Float32_3D, output: Float32_2D) -> None:
    """Write `left @ panels` to `output`. `left` has at least BLOCK_ROWS rows."""
    for start in range(0, len(left), BLOCK_ROWS):
        row = min(start, len(left) - BLOCK_ROWS)
        multiply_block(left, row, panels, output, row)


@inlined
def _compute_row_dot(matrix: np.ndarray, left_row: int, right_row: int) -> float:
    sums = simd.splat(np.float32(0), PANEL_COLUMNS)
    for column in range(0, matrix.shape[1], PANEL_COLUMNS):
        left = simd.load(matrix, (left_row, column), PANEL_COLUMNS)
        sums = simd.multiply_add(left, simd.load(matrix, (right_row, column), PANEL_COLUMNS), sums)
    return np.float64(simd.reduce_add(sums))


@inlined
def _add_scaled_row(matrix: np.ndarray, row: int, scale: float, source: int, weight: float) -> None:
    """Set `matrix[row]` to `scale * matrix[row] + weight * matrix[source]`."""
    for column in range(0, matrix.shape[1], PANEL_COLUMNS):
        scaled = simd.load(matrix, (row, column), PANEL_COLUMNS) * scale
        values = simd.load(matrix, (source, column), PANEL_COLUMNS)
        simd.store(matrix, (row, column), simd.multiply_add(values, weight, scaled))


@kernel
def orthonormalize_rows(matrix: Float32_2D) -> None:
    """Apply modified Gram-Schmidt to rows of a multiple of PANEL_COLUMNS columns.

    A row that the earlier ones span becomes zero.
    """
    simd.disable_unrolling()
    for row in range(len(matrix)):
        min_squared_norm = _compute_row_dot(matrix, row, row) * _MIN_REMAINING_FRACTION + 2.0**-100
        for earlier in range(row):
            _add_scaled_row(matrix, row, 1.0, earlier, -_compute_row_dot(matrix, row, earlier))
        squared_norm = _compute_row_dot(matrix, row, row)
        scale = 1 / math.sqrt(squared_norm) if squared_norm > min_squared_norm else 0.0
        _add_scaled_row(matrix, row, scale, row, 0.0)
