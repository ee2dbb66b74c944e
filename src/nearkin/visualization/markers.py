"""Drawing of rows: as markers or, when they are many, as a density image."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path

from nearkin.visualization.bounds import Bounds, is_inside, normalize_coordinates

MARKERS = "os^Dvph"  # With ten colors, seven markers give seventy distinct combinations.
MAX_VECTOR_MARKERS = 3000  # More are rasterized, and are all circles.
MAX_MARKERS = 40_000  # More are drawn as a density image.
IMAGE_WIDTH, IMAGE_HEIGHT = 480, 360  # In pixels.


def get_marker(class_index: int) -> str:
    """Return the Matplotlib marker of a class."""
    return MARKERS[class_index % len(MARKERS)]


def compute_marker_size(count: int, scale: float, min_size: float, max_size: float) -> float:
    """Return the area of each of `count` markers: `scale / sqrt(count)`, within the limits."""
    return float(np.clip(scale / max(count, 1) ** 0.5, min_size, max_size))


def draw_markers(
    ax: Axes,
    coordinates: np.ndarray,
    colors: np.ndarray,
    bounds: Bounds,
    class_indices: np.ndarray | None = None,
    zorder: float = 2,
) -> None:
    """Draw the `coordinates` inside `bounds`. `class_indices` select the markers' shapes."""
    visible = np.flatnonzero(is_inside(bounds, coordinates))
    if len(visible) > MAX_MARKERS:
        normalized = normalize_coordinates(bounds, coordinates[visible])
        draw_image(ax, _compute_density_image(normalized, colors[visible]), bounds, zorder)
        return
    # One shuffled collection, so that no class is systematically drawn over another.
    visible = np.random.default_rng(0).permutation(visible)
    is_vector = len(visible) <= MAX_VECTOR_MARKERS
    size = compute_marker_size(len(visible), scale=500, min_size=2, max_size=70)
    collection = ax.scatter(
        coordinates[visible, 0],
        coordinates[visible, 1],
        s=size,
        c=colors[visible],
        edgecolors="white",
        linewidths=0.5 if size > 15 else 0,
        alpha=0.9 if is_vector else 0.55,
        rasterized=not is_vector,
        zorder=zorder,
    )
    if class_indices is not None:
        paths = {marker: _create_marker_path(marker) for marker in MARKERS}
        collection.set_paths([paths[get_marker(index)] for index in class_indices[visible]])


def draw_image(ax: Axes, pixels: np.ndarray, bounds: Bounds, zorder: float) -> None:
    """Draw `pixels`, bottom row first, so that they fill `bounds`."""
    (left, bottom), (right, top) = bounds
    extent = left, right, bottom, top
    ax.imshow(pixels, extent=extent, origin="lower", aspect=ax.get_aspect(), zorder=zorder)


def _create_marker_path(marker: str) -> Path:
    """Return a marker's outline. Squares and diamonds look larger, so they are scaled down."""
    style = MarkerStyle(marker).scaled(0.9 if marker in "sD" else 1)
    return style.get_path().transformed(style.get_transform())


def _compute_density_image(normalized: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Return RGBA pixels with their rows' mean color, and an opacity that grows with the count."""
    x, y = (normalized * (IMAGE_WIDTH, IMAGE_HEIGHT)).astype(int).T
    pixel_indices = np.ravel_multi_index((y, x), (IMAGE_HEIGHT, IMAGE_WIDTH), mode="clip")
    counts = np.bincount(pixel_indices, minlength=IMAGE_WIDTH * IMAGE_HEIGHT)
    sums = np.array([np.bincount(pixel_indices, channel, len(counts)) for channel in colors.T])
    density = np.log1p(counts) / np.log1p(np.quantile(counts[counts > 0], 0.98))
    opacity = np.where(counts > 0, 0.3 + 0.7 * density, 0)
    pixels = np.column_stack([*(sums / np.maximum(counts, 1)), opacity])
    return pixels.clip(0, 1).reshape(IMAGE_HEIGHT, IMAGE_WIDTH, 4)
