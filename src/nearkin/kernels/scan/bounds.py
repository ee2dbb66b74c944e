"""Bounds on the distance between a query and a row, from their one-byte codes.

Let q' and x' be the decoded query and row, e_q and e_x their ERRORs, R the query's threshold as a
norm, and G = R + e_q. By the triangle inequality, a neighbor has |q' - x'| <= G + e_x. The *filter*
tests this inequality for a whole panel at once.

Euclidean. With MAGNITUDEs N = |.|^2, SCALEs s and the integer dot product P of the codes, squaring
gives

    (N_x - e_x^2) - 2 s_q s_x P - 2 G e_x  <=  G^2 - N_q.

Because |2 s_q s_x P| <= N_q + N_x and 2 G e_x <= G^2 + e_x^2, the float32 error is less than
`get_float32_error` times N_q + N_x + G^2 + e_x^2. Each of these four is therefore moved by that
fraction in the direction that lets the row pass. The term in parentheses is the row's BIAS.

A row that passes gets a second pair of bounds, which is tighter when the neighbors are not much
nearer than the center: |q - x|^2 = |q|^2 + |x|^2 - 2 q.x, and q.x is within e_q |x| + e_x |q'| of
q'.x'. For wide rows, a second byte of the query then removes nearly all of e_q from that pair.

Manhattan. Clipping splits each difference into an inner and an outer part of the same sign. The
inner parts sum to the L1 distance S of the codes, within e_q + e_x. The outer parts sum to between
|N_q - N_x| and N_q + N_x, where the MAGNITUDE N is what clipping removed. A neighbor therefore has

    S + |N_q - N_x| - e_x  <=  G,

in which the ERRORs already include the float32 error.

All quantities are in the cluster's unit. `active` is a query's active index, `lane` a row's
position in `panel`, and `code_sum` their P or S.
"""

import math

import numpy as np

from nearkin.kernels.decorators import inlined
from nearkin.kernels.distance import rdist_to_norm
from nearkin.kernels.metric_spec import SQUARE
from nearkin.kernels.scan.isa import TileSpec
from nearkin.kernels.scan.quantizer import (
    BIAS,
    ERROR,
    MAGNITUDE,
    RADIUS,
    SCALE,
    PackedCodes,
    get_float32_error,
    get_row_statistic,
    get_statistic,
    load_panel_statistic,
)
from nearkin.kernels.scan.workspace import (
    ERROR_FACTOR,
    FILTER_COLUMNS,
    LIMIT,
    QUERY_TERM,
    ScanWorkspace,
)
lazy from nearkin.kernels import simd

_MAX_RDIST = 2.0**120  # Above any reduced distance with finite ERRORs, and it fits float32.


@inlined
def _get_coefficient(workspace: ScanWorkspace, active: int, column: int) -> float:
    return simd.get_item(workspace.filters, active * FILTER_COLUMNS + column)


@inlined
def _set_coefficient(workspace: ScanWorkspace, active: int, column: int, value: float) -> None:
    simd.set_item(workspace.filters, active * FILTER_COLUMNS + column, value)


@inlined
def set_filter(term: int, workspace: ScanWorkspace, active: int, threshold_norm: float) -> None:
    """Write a query's coefficients in the inequality, for the threshold R = `threshold_norm`."""
    queries, epsilon = workspace.quantized, get_float32_error(len(workspace.residual))
    magnitude = get_statistic(queries, active, MAGNITUDE)
    radius = threshold_norm + get_statistic(queries, active, ERROR)  # G
    radius = min(radius, rdist_to_norm(term, _MAX_RDIST))
    if term == SQUARE:
        limit = radius * radius * (1 + epsilon) - magnitude * (1 - epsilon)
        _set_coefficient(workspace, active, QUERY_TERM, -2 * get_statistic(queries, active, SCALE))
        _set_coefficient(workspace, active, ERROR_FACTOR, -2 * radius)
        _set_coefficient(workspace, active, LIMIT, limit)
    else:
        _set_coefficient(workspace, active, QUERY_TERM, magnitude)
        _set_coefficient(workspace, active, LIMIT, radius * (1 + epsilon))


@inlined
def filter_panel(
    tile: TileSpec,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    panel: int,
    active: int,
    code_sums: simd.Vector,
) -> int:
    """Return a bitmask of the panel's rows that satisfy the inequality."""
    sums = simd.convert(code_sums, np.float32)
    left_side = load_panel_statistic(tile, packed, panel, BIAS)
    query_term = _get_coefficient(workspace, active, QUERY_TERM)
    if tile.term == SQUARE:
        errors = load_panel_statistic(tile, packed, panel, ERROR)
        error_factor = _get_coefficient(workspace, active, ERROR_FACTOR)
        left_side = simd.multiply_add(errors, error_factor, left_side)
        products = sums * load_panel_statistic(tile, packed, panel, SCALE)
        left_side = simd.multiply_add(products, query_term, left_side)
    else:
        magnitudes = load_panel_statistic(tile, packed, panel, MAGNITUDE)
        left_side += sums + simd.absolute(magnitudes - query_term)
    return simd.to_bitmask(left_side <= _get_coefficient(workspace, active, LIMIT))


@inlined
def estimate_panel_rdists(
    tile: TileSpec,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    panel: int,
    active: int,
    code_sums: simd.Vector,
) -> simd.Vector:
    """Return an upper bound on the reduced distance from q' to each x' of the panel."""
    sums = simd.convert(code_sums, np.float32)
    query_magnitude = get_statistic(workspace.quantized, active, MAGNITUDE)
    magnitudes = load_panel_statistic(tile, packed, panel, MAGNITUDE) + query_magnitude
    if tile.term != SQUARE:
        return sums + magnitudes
    products = sums * load_panel_statistic(tile, packed, panel, SCALE)
    magnitudes *= 1 + get_float32_error(len(workspace.residual))
    return simd.multiply_add(products, _get_coefficient(workspace, active, QUERY_TERM), magnitudes)


@inlined
def _bound_by_dot_product(
    tile: TileSpec,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    panel: int,
    lane: int,
    active: int,
    code_sum: float,
    query_error: float,
) -> tuple[float, float]:
    """Return the second pair of Euclidean bounds, for e_q = `query_error`."""
    queries, epsilon = workspace.quantized, get_float32_error(len(workspace.residual))
    row_norm = get_row_statistic(tile, packed, panel, lane, RADIUS)
    row_error = get_row_statistic(tile, packed, panel, lane, ERROR)
    row_scale = get_row_statistic(tile, packed, panel, lane, SCALE)
    row_magnitude = get_row_statistic(tile, packed, panel, lane, MAGNITUDE)
    query_norm = get_statistic(queries, active, RADIUS)
    squared_norms = row_norm * row_norm + query_norm * query_norm
    magnitudes = row_magnitude + get_statistic(queries, active, MAGNITUDE)
    dot_error = query_error * row_norm + row_error * (query_norm + query_error)
    margin = 2 * dot_error * (1 + epsilon) + (squared_norms + magnitudes) * epsilon
    rdist = squared_norms - 2 * row_scale * get_statistic(queries, active, SCALE) * code_sum
    return rdist - margin, rdist + margin


@inlined
def compute_rdist_bounds(
    tile: TileSpec,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    panel: int,
    lane: int,
    active: int,
    code_sum: float,
) -> tuple[float, float]:
    """Return a lower and an upper bound on the reduced distance from a query to a row."""
    queries = workspace.quantized
    query_error = get_statistic(queries, active, ERROR)
    error = get_row_statistic(tile, packed, panel, lane, ERROR) + query_error
    row_magnitude = get_row_statistic(tile, packed, panel, lane, MAGNITUDE)
    query_magnitude = get_statistic(queries, active, MAGNITUDE)
    magnitudes = row_magnitude + query_magnitude
    if tile.term != SQUARE:
        lower = max(code_sum + abs(row_magnitude - query_magnitude) - error, 0.0)
        return lower, code_sum + magnitudes + error
    if error == np.inf:
        return 0.0, np.inf
    row_scale = get_row_statistic(tile, packed, panel, lane, SCALE)
    twice_dot = 2 * row_scale * get_statistic(queries, active, SCALE) * code_sum
    epsilon = get_float32_error(len(workspace.residual))
    min_norm = max(math.sqrt(max(magnitudes * (1 - epsilon) - twice_dot, 0.0)) - error, 0.0)
    max_norm = math.sqrt(magnitudes * (1 + epsilon) - twice_dot) + error
    lower, upper = _bound_by_dot_product(
        tile, packed, workspace, panel, lane, active, code_sum, query_error
    )
    return max(min_norm * min_norm, lower), min(max_norm * max_norm, upper)


@inlined
def compute_refined_bounds(
    tile: TileSpec,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    panel: int,
    lane: int,
    active: int,
    code_sum: float,
    remainder_sum: float,
) -> tuple[float, float]:
    """Return the second pair of bounds, given the row's dot product with the query's remainders.

    With its remainders, each of the query's codes is within 1 / (4 * max_code) of the exact value.
    """
    queries, width = workspace.quantized, len(workspace.residual)
    query_error = get_statistic(queries, active, SCALE) * math.sqrt(width) / (3 * queries.max_code)
    refined_sum = code_sum + remainder_sum / (2 * queries.max_code)
    return _bound_by_dot_product(
        tile, packed, workspace, panel, lane, active, refined_sum, query_error
    )
