"""Fitting projections of several widths to a sample: principal axes, or sums of columns.

Any fit gives exact results, so it may depend on row order. It affects only the speed.
"""

import math
from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from nearkin.kernels.arrays import allocate_aligned, round_up
from nearkin.kernels.matmul import (
    BLOCK_ROWS,
    PANEL_COLUMNS,
    compute_dot_error,
    multiply_panels,
    orthonormalize_rows,
)
from nearkin.kernels.metric_spec import LANES
from nearkin.kernels.scan.projection import Projection
from nearkin.parallel import Executor

_MIN_TASK_PRODUCTS = 1 << 23
_STRIP_COLUMNS = 3 * PANEL_COLUMNS  # A multiple of BLOCK_ROWS too.
_POWER_STEPS = 1, 2, 3  # Before each orthonormalization; early ones lose the most precision.
_AXIS_COUNTS = 32, 64, 96, 128, 160, 192, 256, 320, 384, 512
_MERGE_COUNT = 4  # So that a sum has up to 16 columns.
_NO_AXES = np.empty((0, 0, PANEL_COLUMNS), np.float32)
_NO_MEMBERS, _NO_SIGNS = np.empty((0, 0), np.int64), np.empty((0, 0), np.float32)


def pad_columns(matrix: np.ndarray) -> np.ndarray:
    """Return a float32 copy of `matrix` with zero columns up to a multiple of PANEL_COLUMNS."""
    padded = allocate_aligned((len(matrix), round_up(matrix.shape[1], PANEL_COLUMNS)), np.float32)
    padded[:, : matrix.shape[1]] = matrix
    return padded


def _pack_panels(matrix: np.ndarray) -> np.ndarray:
    """Return `matrix` as the right operand of `multiply_panels`."""
    if matrix.shape[1] % PANEL_COLUMNS:
        matrix = pad_columns(matrix)
    panels = matrix.reshape(len(matrix), -1, PANEL_COLUMNS).transpose(1, 0, 2)
    packed = allocate_aligned(panels.shape, np.float32, np.empty)
    packed[...] = panels
    return packed


def multiply_matrices(left: np.ndarray, right: np.ndarray, executor: Executor) -> np.ndarray:
    """Return `left @ right` in float32, with zero columns up to a multiple of PANEL_COLUMNS."""
    panels = _pack_panels(right)
    product = np.empty((len(left), len(panels) * PANEL_COLUMNS), np.float32)

    def multiply_part(part: slice) -> None:
        multiply_panels(np.ascontiguousarray(left[part], np.float32), panels, product[part])

    executor.run_chunks(
        multiply_part, len(left), max(_MIN_TASK_PRODUCTS // panels.size, BLOCK_ROWS)
    )
    return product


def _compute_covariance(rows: np.ndarray, executor: Executor) -> np.ndarray:
    """Return `rows.T @ rows / len(rows)`, with one product for each pair of symmetric entries."""
    panels, size = _pack_panels(rows), rows.shape[1]
    covariance = np.empty((size, size), np.float32)

    def multiply_strip(start: int) -> None:
        strip = slice(start, start + _STRIP_COLUMNS)
        left = np.ascontiguousarray(rows[:, strip].T)
        product = np.empty((len(left), size - start), np.float32)
        multiply_panels(left, panels[start // PANEL_COLUMNS :], product)
        product /= len(rows)
        covariance[strip, start:], covariance[start:, strip] = product, product.T

    executor.run_tasks(multiply_strip, range(0, size, _STRIP_COLUMNS))
    return covariance


class ProjectionFamily(ABC):
    """The projections that are fitted to `directions`: a sample's offsets, scaled to unit norm.

    The scaling keeps outliers from dominating the fit.
    """

    widths: list[int]  # In ascending order.

    def __init__(self, directions: np.ndarray, executor: Executor) -> None:
        self._executor = executor
        self._covariance = _compute_covariance(directions, executor)

    @abstractmethod
    def project_offsets(self, offsets: np.ndarray) -> list[np.ndarray]:
        """Return the approximate projections of `offsets` for each of `widths`."""

    @abstractmethod
    def estimate_margin(self, width: int) -> float:
        """Return about the `Projection.margin` of `width`."""

    @abstractmethod
    def create_projection(self, width: int, center: np.ndarray, inverse_scale: float) -> Projection:
        """Return the projection to `width` columns."""


class PrincipalAxes(ProjectionFamily):
    """The leading principal axes, by subspace iteration, and the norm of the residual."""

    def __init__(self, directions: np.ndarray, max_width: float, executor: Executor) -> None:
        super().__init__(directions, executor)
        self.widths = [width for width in _AXIS_COUNTS if width <= max(max_width, PANEL_COLUMNS)]
        axes = directions[np.linspace(0, len(directions) - 1, self.widths[-1]).astype(np.int64)]
        for step_count in _POWER_STEPS:
            for _ in range(step_count):
                axes = multiply_matrices(axes, self._covariance, executor)
            orthonormalize_rows(axes)
        self._axes = axes

    def project_offsets(self, offsets: np.ndarray) -> list[np.ndarray]:
        coordinates = multiply_matrices(offsets, self._axes.T, self._executor)
        sum_squares = partial(np.einsum, "ij,ij->i")
        squared_norms, projections = sum_squares(offsets, offsets), []
        for width in self.widths:
            projected = coordinates[:, :width].copy()
            residuals = squared_norms - sum_squares(projected[:, :-1], projected[:, :-1])
            projected[:, -1] = np.sqrt(np.maximum(residuals, 0))
            projections.append(projected)
        return projections

    def estimate_margin(self, width: int) -> float:
        return _compute_axes_margin(len(self._covariance), width)

    def create_projection(self, width: int, center: np.ndarray, inverse_scale: float) -> Projection:
        axes = self._axes[: width - 1].copy()
        orthonormalize_rows(axes)  # Again, because the first pass started far from orthogonal.
        return create_axes_projection(axes[:, : len(center)], center, inverse_scale, self._executor)


def create_axes_projection(
    axes: np.ndarray, center: np.ndarray, inverse_scale: float, executor: Executor
) -> Projection:
    """Return a projection on the span of any float32 `axes`, of shape (width - 1, len(center)).

    The axes are divided by a bound on their norm, and then rotated by a cosine transform. That
    spreads the variance over all of the columns, which minimizes the error of one-byte codes.
    """
    count, column_count = axes.shape
    # By Gershgorin's theorem, the squared norm is at most the largest absolute row sum of A A'.
    gram = np.abs(multiply_matrices(axes, axes.T, executor), dtype=np.float64)
    gram_error = 1.01 * count * compute_dot_error(column_count) * gram.max()
    norm = math.sqrt(max(gram.sum(axis=1).max() + gram_error, 1.0))
    indices = np.arange(count) + 0.5
    rotation = np.cos(np.outer(indices, indices) * (np.pi / count)) * (math.sqrt(2 / count) / norm)
    panels = _pack_panels(np.einsum("ij,jk->ki", rotation, axes.astype(np.float64)))
    margin = _compute_axes_margin(column_count, count + 1)
    return Projection(center, inverse_scale, count + 1, margin, panels, _NO_MEMBERS, _NO_SIGNS)


def _compute_axes_margin(column_count: int, width: int) -> float:
    """Return 7 d (see `kernels.scan.projection`), with the rounding of the axes to float32."""
    return 7 * (compute_dot_error(column_count) + 2.0**-23) * math.sqrt(width)


class ColumnSums(ProjectionFamily):
    """Signed sums of correlated columns, by repeatedly merging the groups in pairs."""

    def __init__(self, directions: np.ndarray, executor: Executor) -> None:
        super().__init__(directions, executor)
        covariance = self._covariance
        members, signs = np.arange(len(covariance))[None], np.ones((1, len(covariance)), np.float32)
        self._groups: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for _ in range(_MERGE_COUNT):
            left, right = _pair_columns(covariance)
            pair_signs = np.copysign(1, covariance[left, right])
            members = np.vstack([members[:, left], members[:, right]])
            signs = np.vstack([signs[:, left], signs[:, right] * pair_signs])
            for _ in range(2):  # The rows, then the columns.
                covariance = (covariance[left] + covariance[right] * pair_signs[:, None]).T
            padding = (0, 0), (0, -len(left) % LANES)
            self._groups[round_up(len(left), LANES)] = (
                np.pad(members, padding),
                np.pad(signs, padding),
            )
        self.widths = sorted(self._groups)

    def project_offsets(self, offsets: np.ndarray) -> list[np.ndarray]:
        columns = np.ascontiguousarray(offsets.T)
        return [
            pad_columns(np.einsum("gwn,gw->wn", columns[members], signs).T)
            for members, signs in map(self._groups.__getitem__, self.widths)
        ]

    def estimate_margin(self, width: int) -> float:
        return (len(self._groups[width][0]) + 1) * 2.0**-23

    def create_projection(self, width: int, center: np.ndarray, inverse_scale: float) -> Projection:
        members, signs = map(np.ascontiguousarray, self._groups[width])
        margin = self.estimate_margin(width)
        return Projection(center, inverse_scale, width, margin, _NO_AXES, members, signs)


def _pair_columns(covariance: np.ndarray) -> np.ndarray:
    """Return (2, n / 2) column indices that pair each column with a correlated one, greedily."""
    deviations = np.sqrt(np.maximum(covariance.diagonal(), 1e-30))
    correlations = np.abs(covariance) / np.outer(deviations, deviations)
    np.fill_diagonal(correlations, -np.inf)
    penalties, pairs = np.zeros(len(covariance), np.float32), []
    for column in np.argsort(-correlations.max(axis=1)).tolist():
        if penalties[column] == 0:
            partner = int((correlations[column] + penalties).argmax())
            penalties[column] = penalties[partner] = -np.inf
            pairs.append((column, partner))
    return np.array(pairs).T
