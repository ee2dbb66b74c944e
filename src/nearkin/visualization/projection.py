"""Two-dimensional coordinates for rows: their own one or two columns, or a projection.

A *point* is a row as the search index stores it. Its *coordinates* are its position in a plot.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nearkin.metrics.validation import Matrix
from nearkin.preprocessing.levels import UNSEEN
from nearkin.visualization.bounds import Bounds, compute_bounds

MAX_JITTER = 0.3  # From the center of a category's band, which has a width of 1.
PCA_SAMPLE_SIZE = 2000
MAX_CHUNK_CELLS = 2**17
SUBSPACE_DIMENSION = 10
SUBSPACE_ITERATIONS = 8


@dataclass(frozen=True)
class AxisSpec:
    """An axis of numbers, of days since 1970 (`is_date`), or of indices into `levels`.

    An axis with an empty `name` is unused, and has no ticks.
    """

    name: str
    levels: Sequence[str] = ()
    is_date: bool = False

    @property
    def is_continuous(self) -> bool:
        """Whether the axis shows numbers or dates."""
        return bool(self.name) and not self.levels


class Embedding2D(ABC):
    """A mapping between rows and plot coordinates.

    Attributes
    ----------
    axes
        The x and the y axis.
    coordinates
        Those of the training rows, of the shape (row, 2).
    is_projection
        Whether the mapping discards dimensions, so that plotted distances are not the model's.
    is_invertible
        Whether `inverse_transform` gives meaningful points.
    """

    axes: list[AxisSpec]
    coordinates: np.ndarray
    is_projection: bool
    is_invertible: bool

    @abstractmethod
    def transform(self, columns: Iterable[np.ndarray], points: Matrix) -> np.ndarray:
        """Return the coordinates of rows that are given both as parsed columns and as points."""

    @abstractmethod
    def inverse_transform(self, coordinates: np.ndarray) -> Matrix:
        """Return the points at `coordinates`."""

    @property
    def is_continuous(self) -> bool:
        """Whether both axes show numbers or dates."""
        return all(axis.is_continuous for axis in self.axes)

    def compute_full_bounds(self, queries: np.ndarray | None = None) -> Bounds:
        """Return bounds around the training rows and the coordinates `queries`."""
        return self.include_all_levels(compute_bounds(self.coordinates, queries), queries)

    def include_all_levels(self, bounds: Bounds, queries: np.ndarray | None = None) -> Bounds:
        """Return `bounds` with a band for each category level, and for a query's unseen level."""
        bounds = bounds.copy()
        for index, axis in enumerate(self.axes):
            if axis.levels:
                first_level = 0 if queries is None else queries[:, index].min(initial=0)
                bounds[:, index] = first_level - 0.5, len(axis.levels) - 0.5
        return bounds


class ColumnEmbedding(Embedding2D):
    """Uses one or two of the user's columns as axes. `encode` converts columns to points.

    Training rows are jittered along a categorical or unused axis, where they would overlap. With
    `swap_axes`, the first column is the y axis, as latitude is on a map.
    """

    is_projection = False
    is_invertible = True

    def __init__(
        self,
        axes: list[AxisSpec],
        columns: Sequence[np.ndarray],
        encode: Callable[[list[np.ndarray]], Matrix],
        swap_axes: bool = False,
    ) -> None:
        self._column_axes, self._train_columns, self._encode = axes, columns, encode
        self._axis_indices = [1, 0] if swap_axes else [0, 1]
        self.axes = [[*axes, AxisSpec("")][index] for index in self._axis_indices]
        self.coordinates = self._stack_columns(columns)
        rng = np.random.default_rng(0)
        for values, axis in zip(self.coordinates.T, self.axes, strict=True):
            if not axis.is_continuous:
                values += rng.uniform(-MAX_JITTER, MAX_JITTER, len(values))

    def transform(self, columns: Iterable[np.ndarray], points: Matrix) -> np.ndarray:
        return self._stack_columns(list(columns))

    def inverse_transform(self, coordinates: np.ndarray) -> Matrix:
        columns = []
        for index, axis in zip(self._axis_indices, self._column_axes, strict=False):
            values = coordinates[:, index]
            if axis.levels:
                values = values.round().clip(UNSEEN, len(axis.levels) - 1).astype(int)
            columns.append(values)
        return self._encode(columns)

    def _stack_columns(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """Return `columns` as coordinates, with the training median for a missing value."""
        coordinates = np.zeros((len(columns[0]), 2))
        triples = zip(self._axis_indices, columns, self._train_columns, strict=False)
        for index, values, train_values in triples:
            coordinates[:, index] = values
            if (is_missing := np.isnan(values)).any():
                present = train_values[~np.isnan(train_values)]
                coordinates[is_missing, index] = np.median(present) if len(present) else 0
        return coordinates


class PcaEmbedding(Embedding2D):
    """Projects points onto their first two principal components."""

    is_projection = True

    def __init__(self, points: Matrix) -> None:
        # A linear combination of sparse word features corresponds to no text.
        self.is_invertible = isinstance(points, np.ndarray)
        rng, row_count = np.random.default_rng(0), points.shape[0]
        sample_size = min(row_count, PCA_SAMPLE_SIZE)
        sample = points[np.sort(rng.choice(row_count, sample_size, replace=False))]
        if isinstance(sample, np.ndarray):
            sample = _impute_means(sample.astype(np.float64))
        self._center: np.ndarray = sample.mean(axis=0)
        squared_norms = _compute_squared_distances(sample, self._center)
        self._components = _compute_principal_components(sample, self._center, squared_norms, rng)
        variance_ratios = (self._project_points(sample) ** 2).sum(axis=0) / (
            squared_norms.sum() or 1
        )
        self.axes = [
            AxisSpec(f"Projection, axis {number} ({ratio:.0%} of the variance)")
            for number, ratio in enumerate(variance_ratios, 1)
        ]
        self.coordinates = self._project_points(points)

    def transform(self, columns: Iterable[np.ndarray], points: Matrix) -> np.ndarray:
        return self._project_points(points)

    def inverse_transform(self, coordinates: np.ndarray) -> np.ndarray:
        return np.asarray(self._center + coordinates @ self._components.T)

    def _project_points(self, points: Matrix) -> np.ndarray:
        """Return the coordinates of `points`, with the column's mean for a missing value."""
        if not isinstance(points, np.ndarray):
            return np.asarray(points @ self._components - self._center @ self._components)
        parts = []
        for chunk in np.array_split(points, points.size // MAX_CHUNK_CELLS + 1):
            centered = chunk - self._center
            centered[np.isnan(centered)] = 0
            parts.append(centered @ self._components)
        return np.vstack(parts)


def _impute_means(points: np.ndarray) -> np.ndarray:
    """Replace each NaN with its column's mean, or with 0 if the column has no value."""
    is_missing = np.isnan(points)
    means = np.nansum(points, axis=0) / np.maximum((~is_missing).sum(axis=0), 1)
    return np.where(is_missing, means, points)


def _compute_squared_distances(points: Matrix, center: np.ndarray) -> np.ndarray:
    """Return each point's squared Euclidean distance from `center`."""
    if isinstance(points, np.ndarray):
        return np.asarray(((points - center) ** 2).sum(axis=1))
    return np.asarray(points.multiply(points).sum(axis=1) - 2 * (points @ center) + center @ center)


def _compute_principal_components(
    points: Matrix, center: np.ndarray, squared_norms: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the first two principal components, of the shape (feature, 2).

    Subspace iteration needs only matrix products, so sparse points are never centered or densified.
    """
    # Cap each row's contribution at the median, or a few outliers would determine both axes.
    cap = np.median(squared_norms) or squared_norms.max() or 1.0
    row_weights = (cap / np.maximum(squared_norms, cap))[:, None]

    def multiply_by_covariance(basis: np.ndarray) -> np.ndarray:
        projected = (points @ basis - center @ basis) * row_weights
        return np.asarray(points.T @ projected - np.outer(center, projected.sum(axis=0)))

    basis = rng.normal(size=(len(center), min(len(center), SUBSPACE_DIMENSION)))
    for _ in range(SUBSPACE_ITERATIONS):
        basis = np.linalg.qr(multiply_by_covariance(basis)).Q
    ascending = basis @ np.linalg.eigh(basis.T @ multiply_by_covariance(basis)).eigenvectors
    components = np.zeros((len(center), 2))  # A single feature leaves the second one zero.
    for index, component in enumerate(ascending.T[::-1][:2]):
        components[:, index] = component * np.sign(component[np.abs(component).argmax()])
    return components
