"""The exact distances from a few queries to listed rows, and the k nearest of them.

The rows are scattered, so memory sets the pace: each is prefetched whole, and with `row_codes` most
are pruned without being read. A query's neighbors are a list that is sorted by (distance, row).
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.decorators import inlined, kernel, specialized_kernel, subroutine
from nearkin.kernels.distance import dot_to_cosine_distance
from nearkin.kernels.metric_spec import LANES
from nearkin.kernels.row_codes import (
    COSINE,
    EUCLIDEAN,
    FORMULAS,
    INNER_PRODUCT,
    MANHATTAN,
    STATISTIC_COUNT,
    RowRecords,
    compute_lower_bound,
    encode_query,
)
from nearkin.kernels.signatures import (
    ArrayType,
    Float32_2D,
    Float64_1D,
    Float64_2D,
    Float64_3D,
    Int64_1D,
    Int64_2D,
)
lazy from nearkin.kernels import simd

type Int64_3D = Annotated[np.ndarray, ArrayType("int64", 3)]

_PREFETCH_BYTES = 4096  # How far ahead rows are prefetched.
_MAX_PREFETCH_ROWS = 16
_SQUARED_NORM = -STATISTIC_COUNT - 1  # A column of `queries`, before those of `row_codes`.


class DirectBatch(NamedTuple):
    """Some queries, the rows that they search, and the arrays that `search_rows` writes."""

    matrix: DenseMatrix
    codes: RowRecords
    # Zero-padded to a multiple of LANES that covers both of those, then LANES scratch columns.
    queries: Float64_2D
    distances: Float64_2D  # (query_count, k), written. It ends in infinity if rows are too few,
    rows: Int64_2D  # and this in -1.
    scaled_queries: Float32_2D  # (query_count, code_width); this and the rest are scratch space.
    point: Float64_1D  # (code_width,)
    bounds: Float64_1D  # (chunk_size,): rows that all queries visit while they are in the cache.
    candidates: Int64_1D  # (at least chunk_size and k,)


@inlined
def _add_terms(
    formula: int, sums: simd.Vector, squares: simd.Vector, query: simd.Vector, row: simd.Vector
) -> tuple[simd.Vector, simd.Vector]:
    """Add LANES features to the formula's sums, and for COSINE to the row's squared norm."""
    values = simd.convert(row, np.float64)
    if formula == EUCLIDEAN:
        return sums + (query - values) * (query - values), squares
    if formula == MANHATTAN:
        return sums + simd.absolute(query - values), squares
    return sums + query * values, squares + values * values


@inlined
def _sum_row(
    formula: int, queries: np.ndarray, query: int, matrix: np.ndarray, row: int, later_row: int
) -> tuple[float, float]:
    """Return both sums of `_add_terms` in the order of `metric_spec`, and prefetch `later_row`."""
    width, query_start = matrix.shape[1], query * queries.shape[1]
    sums, squares, tail_start = simd.splat(0.0, LANES), simd.splat(0.0, LANES), width & -LANES
    for column in range(0, tail_start, LANES):
        simd.prefetch(matrix, later_row * width + column)
        query_values = simd.load(queries, query_start + column, LANES)
        row_values = simd.load(matrix, row * width + column, LANES)
        sums, squares = _add_terms(formula, sums, squares, query_values, row_values)
    simd.prefetch(matrix, (later_row + 1) * width - 1)
    if tail_start < width:
        query_values = simd.load(queries, query_start + tail_start, LANES)
        row_values = simd.load_partial(matrix, row * width + tail_start, width - tail_start, LANES)
        sums, squares = _add_terms(formula, sums, squares, query_values, row_values)
    return simd.reduce_add_ordered(sums), simd.reduce_add_ordered(squares)


@subroutine
def _insert_neighbor(
    distances: np.ndarray, rows: np.ndarray, query: int, distance: float, row: int
) -> None:
    """Insert a row into the query's list, unless it is there already or beyond its end."""
    rank = k = distances.shape[1]
    while rank and (distance, row) < (distances[query, rank - 1], rows[query, rank - 1]):
        rank -= 1
    if rank == k or (rank and rows[query, rank - 1] == row):
        return
    for i in range(k - 1, rank, -1):
        distances[query, i], rows[query, i] = distances[query, i - 1], rows[query, i - 1]
    distances[query, rank], rows[query, rank] = distance, row


@inlined
def _get_later_row(row_ids: np.ndarray, index: int, lookahead: int) -> int:
    return simd.get_item(row_ids, min(index + lookahead, len(row_ids) - 1))


@inlined
def _measure_matrix_rows(
    formula: int, search: DirectBatch, matrix: np.ndarray, query: int, row_ids: np.ndarray
) -> None:
    queries, distances = search.queries, search.distances
    lookahead = min(_PREFETCH_BYTES // (matrix.shape[1] * matrix.itemsize) + 1, _MAX_PREFETCH_ROWS)
    for i in range(len(row_ids)):
        row, later_row = simd.get_item(row_ids, i), _get_later_row(row_ids, i, lookahead)
        distance, squared_norm = _sum_row(formula, queries, query, matrix, row, later_row)
        if formula == EUCLIDEAN:
            distance = math.sqrt(distance)
        elif formula == COSINE:
            distance = dot_to_cosine_distance(distance, queries[query, _SQUARED_NORM], squared_norm)
        elif formula == INNER_PRODUCT:
            distance = 0.0 - distance
        if distance <= distances[query, -1]:
            _insert_neighbor(distances, search.rows, query, distance, row)


@subroutine
def _measure_rows(formula: int, search: DirectBatch, query: int, row_ids: np.ndarray) -> None:
    """Insert each of `row_ids` into the query's list, by its exact distance."""
    if len(search.matrix.float32):
        _measure_matrix_rows(formula, search, search.matrix.float32, query, row_ids)
    else:
        _measure_matrix_rows(formula, search, search.matrix.float64, query, row_ids)


@inlined
def _clear_neighbors(search: DirectBatch, query: int) -> None:
    for rank in range(search.distances.shape[1]):
        search.distances[query, rank], search.rows[query, rank] = np.inf, -1


@inlined
def _seed_neighbors(formula: int, search: DirectBatch, query: int, row_ids: np.ndarray) -> None:
    """Fill an empty list with the rows that have the lowest bounds, or most rows would pass."""
    for i in range(len(row_ids)):
        if search.bounds[i] < search.distances[query, -1]:
            _insert_neighbor(search.distances, search.rows, query, search.bounds[i], row_ids[i])
    count = 0
    for rank in range(search.rows.shape[1]):
        search.candidates[count] = search.rows[query, rank]
        count += search.rows[query, rank] >= 0
    _clear_neighbors(search, query)
    _measure_rows(formula, search, query, search.candidates[:count])


@inlined
def _prune_and_measure_rows(
    formula: int, search: DirectBatch, query: int, row_ids: np.ndarray
) -> None:
    codes, bounds, candidates = search.codes, search.bounds, search.candidates
    lookahead = min(_PREFETCH_BYTES // codes.codes.shape[1] + 1, _MAX_PREFETCH_ROWS)
    for i in range(len(row_ids)):
        row, later_row = simd.get_item(row_ids, i), _get_later_row(row_ids, i, lookahead)
        bound = compute_lower_bound(
            formula, codes, search.queries, search.scaled_queries, query, row, later_row
        )
        simd.set_item(bounds, i, bound)
    if search.rows[query, 0] < 0:
        _seed_neighbors(formula, search, query, row_ids)
    count, kth_distance = 0, search.distances[query, -1]
    for i in range(len(row_ids)):
        simd.set_item(candidates, count, simd.get_item(row_ids, i))
        count += simd.get_item(bounds, i) <= kth_distance
    _measure_rows(formula, search, query, candidates[:count])


@specialized_kernel(FORMULAS)
def search_rows(formula: int, search: DirectBatch, row_ids: Int64_1D) -> None:
    """Write each query's k nearest of `row_ids`, which may repeat, to `search`."""
    queries, has_codes = search.queries, len(search.codes.codes) > 0
    for query in range(len(queries)):
        squares = simd.splat(0.0, LANES)
        for column in range(0, queries.shape[1] - LANES, LANES):
            values = simd.load(queries, (query, column), LANES)
            squares += values * values
        queries[query, _SQUARED_NORM] = simd.reduce_add_ordered(squares)
        if has_codes:
            encode_query(formula, search.codes, queries, query, search.scaled_queries, search.point)
        _clear_neighbors(search, query)
    for start in range(0, len(row_ids), len(search.bounds)):
        chunk = row_ids[start : start + len(search.bounds)]
        for query in range(len(queries)):
            if has_codes:
                _prune_and_measure_rows(formula, search, query, chunk)
            else:
                _measure_rows(formula, search, query, chunk)


@kernel
def merge_neighbors(distances: Float64_3D, rows: Int64_3D) -> None:
    """Merge outputs of `search_rows`, of shape (part_count, query_count, k), into part 0."""
    for part in range(1, len(distances)):
        for query in range(distances.shape[1]):
            for rank in range(distances.shape[2]):
                distance, row = distances[part, query, rank], rows[part, query, rank]
                _insert_neighbor(distances[0], rows[0], query, distance, row)
