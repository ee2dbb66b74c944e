"""The loops of kernel ridge regression. Each uses only operations that IEEE 754 rounds exactly, in
a fixed order, so its result is the same on every CPU. Neither `exp` nor LAPACK guarantees that.
"""

import math

import numpy as np

from nearkin.kernels.decorators import inlined, kernel
from nearkin.kernels.signatures import Float64_1D, Float64_2D, Int64_1D

SIMILARITY_GRID = 2.0**-16
# A sum of up to 2^9 products of two such coordinates needs 2 * (8 + 12) + 9 bits.
EMBEDDING_GRID, MAX_EMBEDDING_MAGNITUDE = 2.0**-12, 2.0**8
_MIN_PIVOT = 1e-9


@inlined
def _round_to_grid(value: float, grid: float) -> float:
    """Return the nearest multiple of the power of two `grid`, for a value far below 2^51 of it."""
    offset = 1.5 * 2.0**52 * grid
    return (value + offset) - offset


@kernel
def encode_bins(
    features: Float64_2D,
    feature_indices: Int64_1D,
    starts: Float64_1D,
    slopes: Float64_1D,
    out: Float64_2D,
) -> None:
    """Write each row's piecewise-linear bins, from 0 to 1 in multiples of `SIMILARITY_GRID`."""
    for row in range(out.shape[0]):
        for index in range(out.shape[1]):
            value = (features[row, np.uint64(feature_indices[index])] - starts[index]) * slopes[
                index
            ]
            out[row, index] = _round_to_grid(min(max(value, 0.0), 1.0), SIMILARITY_GRID)


@kernel
def round_coordinates(points: Float64_2D) -> None:
    """Replace each value by a multiple of `EMBEDDING_GRID` within `MAX_EMBEDDING_MAGNITUDE`."""
    for row in range(points.shape[0]):
        for column in range(points.shape[1]):
            value = min(max(points[row, column], -MAX_EMBEDDING_MAGNITUDE), MAX_EMBEDDING_MAGNITUDE)
            points[row, column] = _round_to_grid(value, EMBEDDING_GRID)


@inlined
def _compute_matern(squared_distance: float) -> tuple[float, float]:
    """Return k(d) = (1 + 9d/8) / (1 + d/8)^9, and -k'(d) / d.

    This is a mixture over length scales of the Matérn 3/2 kernel (1 + d) exp(-d), so it is
    positive definite too.
    """
    distance = math.sqrt(max(squared_distance, 0.0))
    base = 1 / (1 + 0.125 * distance)
    power = base * base
    power *= power
    power = power * power * base
    return (1 + 1.125 * distance) * power, 1.125 * power * base


@kernel
def convert_to_similarities(
    products: Float64_2D, row_norms: Float64_1D, column_norms: Float64_1D
) -> None:
    """Replace dot products by kernel values, rounded to `SIMILARITY_GRID`. Norms are squared."""
    for row in range(products.shape[0]):
        row_norm = row_norms[row]
        for column in range(products.shape[1]):
            value, _ = _compute_matern(row_norm + column_norms[column] - 2 * products[row, column])
            products[row, column] = _round_to_grid(value, SIMILARITY_GRID)


@kernel
def convert_with_slopes(products: Float64_2D, norms: Float64_1D, slopes: Float64_2D) -> None:
    """Replace a Gram matrix by unrounded kernel values k(d), and write -k'(d) / d to `slopes`."""
    for row in range(products.shape[0]):
        row_norm = norms[row]
        for column in range(products.shape[1]):
            value, slope = _compute_matern(row_norm + norms[column] - 2 * products[row, column])
            products[row, column], slopes[row, column] = value, slope


@inlined
def _subtract_earlier_rows(system: np.ndarray, row: int) -> None:
    """Subtract the contribution of the finished rows of the Cholesky factor, four at a time."""
    start, stop = np.uint64(row), np.uint64(system.shape[1])  # Unsigned indices vectorize.
    for first in range(0, row - 3, 4):
        a, b = system[first, row], system[first + 1, row]
        c, d = system[first + 2, row], system[first + 3, row]
        for column in range(start, stop):
            system[row, column] -= (a * system[first, column] + b * system[first + 1, column]) + (
                c * system[first + 2, column] + d * system[first + 3, column]
            )
    for earlier in range(row - row % 4, row):
        factor = system[earlier, row]
        for column in range(start, stop):
            system[row, column] -= factor * system[earlier, column]


@kernel
def solve_cholesky(system: Float64_2D) -> None:
    """Solve A X = B in place. `system` is [A, B] with A positive definite, and X replaces B."""
    size, width = system.shape
    for row in range(size):
        _subtract_earlier_rows(system, row)
        system[row, row] = max(system[row, row], _MIN_PIVOT)
        scale = 1 / math.sqrt(system[row, row])
        for column in range(row, width):
            system[row, column] *= scale
    for row in range(size - 1, -1, -1):
        for column in range(size, width):
            total = system[row, column]
            for later in range(row + 1, size):
                total -= system[row, later] * system[later, column]
            system[row, column] = total / system[row, row]
