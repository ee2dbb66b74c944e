"""The rectangle of data coordinates that a plot shows."""

import numpy as np

type Bounds = np.ndarray  # [[left, bottom], [right, top]]

MAX_UNCLIPPED_ROWS = 1000
QUANTILE_SAMPLE_SIZE = 20_000


def compute_bounds(coordinates: np.ndarray, required: np.ndarray | None = None) -> Bounds:
    """Return bounds around `coordinates` and all `required` coordinates, with a 5% margin.

    Of more than MAX_UNCLIPPED_ROWS `coordinates`, extreme outliers are left outside, because they
    would compress the rest into a few pixels.
    """
    bounds = np.array([[values.min(), values.max()] for values in coordinates.T]).T
    if len(coordinates) > MAX_UNCLIPPED_ROWS:
        sample = coordinates[:: len(coordinates) // QUANTILE_SAMPLE_SIZE + 1]
        low, high = np.quantile(sample, [0.002, 0.998], axis=0)
        half_range = np.where(high > low, high - low, np.inf) / 2
        bounds = bounds.clip(low - half_range, high + half_range)
    if required is not None:
        corners = np.vstack([bounds, required])
        bounds = np.array([corners.min(axis=0), corners.max(axis=0)])
    margin = np.where(bounds[1] > bounds[0], (bounds[1] - bounds[0]) / 20, 0.5)
    # A smaller margin would be lost to rounding.
    margin = np.maximum(margin, np.abs(bounds).max(axis=0) * 1e-12)
    return np.asarray(bounds + np.array([-margin, margin]))


def is_inside(bounds: Bounds, coordinates: np.ndarray) -> np.ndarray:
    """Return a mask of the `coordinates` that are strictly inside `bounds`."""
    (left, bottom), (right, top) = bounds
    x, y = coordinates.T
    return np.asarray((left < x) & (x < right) & (bottom < y) & (y < top))


def normalize_coordinates(bounds: Bounds, coordinates: np.ndarray) -> np.ndarray:
    """Return `coordinates` as fractions of the width and height of `bounds`."""
    return np.asarray((coordinates - bounds[0]) / (bounds[1] - bounds[0]))


def create_grid(bounds: Bounds, width: int, height: int) -> np.ndarray:
    """Return the cell centers of a grid, of the shape (height, width, 2), bottom row first."""
    fractions = [(np.arange(count) + 0.5) / count for count in (width, height)]
    return np.asarray(
        bounds[0] + np.stack(np.meshgrid(*fractions), axis=-1) * (bounds[1] - bounds[0])
    )
