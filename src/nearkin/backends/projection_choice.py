"""Choosing whether the scan runs on a projection, and of which width, from a sample."""

import math

import numpy as np

from nearkin.backends.projection_families import (
    ColumnSums,
    PrincipalAxes,
    ProjectionFamily,
    multiply_matrices,
    pad_columns,
)
from nearkin.backends.sampling import sample_rows
from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.metric_spec import ABSOLUTE, SQUARE
from nearkin.kernels.points import gather_points
from nearkin.kernels.scan.isa import select_tile
from nearkin.kernels.scan.projection import MAX_OFFSET, Projection, estimate_pairwise_rdists
from nearkin.kernels.scan.quantizer import MAX_ROW_CODE
from nearkin.metrics.validation import is_mapped
from nearkin.parallel import Executor

_MIN_COLUMNS, _MAX_COLUMNS, _MIN_ROWS = 128, 4096, 4096
_SAMPLE_SIZE, _SPECTRUM_SAMPLE_SIZE, _PROBE_COUNT = 3072, 96, 64
_HELD_OUT_STEP = 3  # The fit leaves out every third sampled row, and costs are estimated on those.
# Before any fit, a projected scan is assumed to cost as much as this many columns for each unit of
# effective rank. It must then save a multiple of the projection's own cost.
_COLUMNS_PER_RANK, _MIN_SAVING_RATIO = 2.5, 2
_MIN_AXES, _AXES_PER_RANK = 128, 2  # The widest projection that is tried, by the effective rank.
_MAX_FIT_SHARE = 0.1  # Of the cost of a scan without a projection.
_MAX_SCALE_EXPONENT = 400  # So that the square of the scale is a normal float64.
# The cost model, in the time that the tile takes for one column of one pair of points.
_FLOAT_PRODUCT_COST, _GATHER_COST, _ENCODING_COST, _PAIR_COST = 3, 100, 150, 24
# These are for the AVX-512 tile, and are divided by another's `relative_cost`.
_HIT_COST, _EXACT_COLUMN_COST = 9000, 200
_HIT_COLUMN_COSTS = {SQUARE: 14, ABSOLUTE: 45}
_SCANNED_PER_NEAR_ROW = 1.4
_CODE_ERROR = 0.02  # Of a projection's codes, relative to its norm.
_THRESHOLD_RANK = 2  # A query's threshold is on average that of this many times k neighbors.


def estimate_scanned_fraction(workload: Workload) -> float:
    """Return the fraction of the rows that the scan's clusters do not prune."""
    return min(_SCANNED_PER_NEAR_ROW * workload.statistics.near_fraction, 1)


def choose_projection(
    workload: Workload, executor: Executor, scanned_rows: float | None = None
) -> Projection | None:
    """Return the projection with the lowest estimated cost, or None if a plain scan costs less.

    `scanned_rows` is the number that a query compares, if it is not that of an exact scan.
    """
    spec, row_count = workload.spec, workload.row_count
    width = spec.padded_width
    if not _MIN_COLUMNS <= width <= _MAX_COLUMNS or row_count < _MIN_ROWS:
        return None
    if is_mapped(workload.train_data):  # Its search must not hold a second set of codes.
        return None
    query_count = row_count if workload.queries is None else workload.queries.shape[0]
    scanned_rows = scanned_rows or row_count * estimate_scanned_fraction(workload)
    scan_cost = query_count * scanned_rows * (width + _PAIR_COST)
    if _FLOAT_PRODUCT_COST * _SAMPLE_SIZE * width * (width / 2 + 256) > _MAX_FIT_SHARE * scan_cost:
        return None

    def estimate_projection_cost(projected_width: float) -> float:
        value_cost = _FLOAT_PRODUCT_COST * projected_width if spec.term == SQUARE else _GATHER_COST
        return (value_cost + _ENCODING_COST) * width * (row_count + query_count)

    _, _, offsets = _sample_offsets(workload, _SPECTRUM_SAMPLE_SIZE)
    effective_rank = _estimate_effective_rank(_normalize_rows(offsets))
    likely_width = min(_COLUMNS_PER_RANK * effective_rank, width)
    likely_saving = query_count * scanned_rows * (width - likely_width)
    if likely_saving < _MIN_SAVING_RATIO * estimate_projection_cost(likely_width):
        return None

    center, inverse_scale, offsets = _sample_offsets(workload, _SAMPLE_SIZE)
    directions = _normalize_rows(np.delete(offsets, np.s_[::_HELD_OUT_STEP], axis=0))
    family: ProjectionFamily
    if spec.term == SQUARE:
        max_width = min(_MIN_AXES + _AXES_PER_RANK * effective_rank, width / 2)
        family = PrincipalAxes(directions, max_width, executor)
    else:
        family = ColumnSums(directions, executor)
    costs = _estimate_filter_costs(workload, family, offsets[::_HELD_OUT_STEP].copy(), executor)
    for projected_width in costs:
        query_cost = costs[projected_width] + scanned_rows * (projected_width + _PAIR_COST)
        projection_cost = estimate_projection_cost(projected_width)
        costs[projected_width] = query_count * query_cost + projection_cost
    best_width = min(costs, key=costs.__getitem__)
    if costs[best_width] >= scan_cost:
        return None
    return family.create_projection(best_width, center, inverse_scale)


def _sample_offsets(workload: Workload, size: int) -> tuple[np.ndarray, float, np.ndarray]:
    """Return a center, a scale and the offsets of about `size` rows, padded for `matmul`."""
    train_data = DenseMatrix.from_array(workload.train_data)
    points = gather_points(train_data, sample_rows(workload.row_ids, size), workload.spec)
    center = points.mean(axis=0)
    points -= center
    exponent = math.frexp(np.abs(points[:_SPECTRUM_SAMPLE_SIZE]).mean())[1]
    inverse_scale = 2.0 ** -min(max(exponent, -_MAX_SCALE_EXPONENT), _MAX_SCALE_EXPONENT)
    points *= inverse_scale
    return center, inverse_scale, pad_columns(points.clip(-MAX_OFFSET, MAX_OFFSET, out=points))


def _normalize_rows(offsets: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    directions: np.ndarray = offsets / np.maximum(norms, 1e-15)[:, None]
    return directions


def _estimate_effective_rank(directions: np.ndarray) -> float:
    """Return trace(C)^2 / trace(C^2) of the covariance C, from the cosines between rows."""
    cosines = multiply_matrices(directions, directions.T, Executor(1))[:, : len(directions)]
    np.fill_diagonal(cosines, 0)
    # Centering on the sample's own mean adds -1 / n to each cosine.
    return 1 / max(float(np.square(cosines).mean()) - len(cosines) ** -2, 1e-9)


def _estimate_filter_costs(
    workload: Workload, family: ProjectionFamily, offsets: np.ndarray, executor: Executor
) -> dict[int, float]:
    """Return, for each width, what the rows that pass the tile cost for each query."""
    term, row_count, width = workload.spec.term, workload.row_count, offsets.shape[1]
    power, probes = 2 if term == SQUARE else 1, slice(None, None, -(-len(offsets) // _PROBE_COUNT))
    matrices = [offsets, *family.project_offsets(offsets)]
    rdists = np.empty((len(matrices), len(offsets), len(offsets[probes])), np.float32)

    def compute_rdists(i: int) -> None:
        estimate_pairwise_rdists(term, matrices[i], matrices[i][probes].copy(), rdists[i])

    executor.run_tasks(compute_rdists, range(len(matrices)))
    rows_per_sample = row_count / len(offsets)
    threshold_rank = _THRESHOLD_RANK * workload.k / rows_per_sample
    rank = min(math.ceil(threshold_rank), len(offsets) - 1)  # Rank 0 is the probe itself.
    radii = np.partition(rdists[0], rank, axis=0)[rank] ** (1 / power)
    norms = np.linalg.norm(offsets[probes], power, axis=1)

    def count_rows(sample_rdists: np.ndarray, margins: np.ndarray) -> float:
        """Return how many training rows are within a query's radius plus `margins`."""
        count = np.count_nonzero(sample_rdists <= (radii + margins) ** power) / len(radii) - 1
        # The ratio of these rows to the neighbors falls as the rank rises.
        return count * rows_per_sample * math.sqrt(threshold_rank / rank)

    # The rows that pass the full-width codes too, beyond those that would pass finer ones.
    code_errors = np.abs(offsets[probes]).max(axis=1) / (2 * MAX_ROW_CODE) * width ** (1 / power)
    exact_cost = _EXACT_COLUMN_COST * width * count_rows(rdists[0], code_errors)
    exact_cost -= _EXACT_COLUMN_COST * width * count_rows(rdists[0], code_errors / 2)
    relative_cost, costs = select_tile(term, width).relative_cost, {}
    for projected_width, projected_rdists in zip(family.widths, rdists[1:], strict=True):
        slacks = 3 * family.estimate_margin(projected_width) * norms**power
        margins = (radii**power + slacks) ** (1 / power) - radii + _CODE_ERROR * norms
        hit_count = count_rows(projected_rdists, margins)
        hit_cost = (_HIT_COST + _HIT_COLUMN_COSTS[term] * width) * hit_count
        costs[projected_width] = (hit_cost + exact_cost) / relative_cost
    return costs
