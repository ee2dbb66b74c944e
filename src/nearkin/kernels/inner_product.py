"""Inner products in float64, summed in the order of `metric_spec`."""

import numpy as np

from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.decorators import inlined, kernel
from nearkin.kernels.metric_spec import LANES
from nearkin.kernels.points import load_features
from nearkin.kernels.signatures import Float64_1D, Float64_2D, Int64_1D
lazy from nearkin.kernels import simd


@inlined
def _sum_products(left: np.ndarray, left_row: int, right: np.ndarray, right_row: int) -> float:
    sums = simd.splat(0.0, LANES)
    for column in range(0, left.shape[1], LANES):
        sums += load_features(left, left_row, column) * load_features(right, right_row, column)
    return simd.reduce_add_ordered(sums)


@kernel
def compute_inner_products(
    queries: Float64_2D,
    query_indices: Int64_1D,
    matrix: DenseMatrix,
    row_indices: Int64_1D,
    products: Float64_1D,
) -> None:
    """Write `queries[query_indices[i]] @ matrix[row_indices[i]]` to each `products[i]`."""
    for i in range(len(products)):
        if len(matrix.float32):
            products[i] = _sum_products(queries, query_indices[i], matrix.float32, row_indices[i])
        else:
            products[i] = _sum_products(queries, query_indices[i], matrix.float64, row_indices[i])


@kernel
def compute_squared_norms(matrix: DenseMatrix, squared_norms: Float64_1D) -> None:
    """Write each row's inner product with itself to `squared_norms` (row_count,)."""
    for row in range(len(matrix.float32)):
        squared_norms[row] = _sum_products(matrix.float32, row, matrix.float32, row)
    for row in range(len(matrix.float64)):
        squared_norms[row] = _sum_products(matrix.float64, row, matrix.float64, row)
