"""Scatter plots of the training rows: alone, over decision regions, or around one query."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from nearkin.errors import InputError
from nearkin.formatting import truncate_text
from nearkin.metrics.validation import Matrix
from nearkin.search import Index
from nearkin.visualization.adapters import PlotAdapter, Rows
from nearkin.visualization.bounds import Bounds, compute_bounds, create_grid, is_inside
from nearkin.visualization.label_placement import PlacedLabel, place_class_labels
from nearkin.visualization.markers import (
    MAX_VECTOR_MARKERS,
    compute_marker_size,
    draw_image,
    draw_markers,
    get_marker,
)
from nearkin.visualization.style import (
    FOREGROUND_COLOR,
    MAX_LEGEND_CLASSES,
    MAX_LEGEND_LENGTH,
    add_rule_to_title,
    configure_axes,
    escape_mathtext,
)
from nearkin.visualization.targets import ClassDisplay, NumericDisplay, TargetDisplay

MAX_REGION_CELLS = 100_000
CONTOUR_GRID_SIZE = 320, 240
MAX_NEIGHBOR_LINES = 500
MAX_BOLD_LINES = 12
MIN_ZOOM_ROWS = 16  # A plot of neighbors shows at least this many rows, and three times k.
MAX_EQUAL_ASPECT_RATIO = 5
LINE_STYLES = "-", (0, (5, 2.5)), (0, (1, 1.8)), (0, (6, 2, 1, 2))

# A larger legend would hide too many rows, so it goes beside the axes.
MAX_INSIDE_LEGEND_ENTRIES = 5
MAX_INSIDE_LEGEND_LENGTH = 20
LEGEND_STYLE: dict[str, Any] = {"fontsize": "small", "edgecolor": "#dde2e8", "framealpha": 0.92}


class ZOrder(float, Enum):
    """The layers of a scatter plot. Matplotlib draws the axes at 2.5 and the legend at 5."""

    REGIONS = 0
    BOUNDARIES = 1
    TRAIN_ROWS = 2
    NEIGHBOR_LINES = 2.2
    NEIGHBORS = 2.4
    CLASS_LABELS = 3
    QUERIES = 4


class ScatterPlot[Target: TargetDisplay](ABC):
    """Draws a model's rows on `ax`. A subclass adds what depends on the type of the target."""

    def __init__(self, adapter: PlotAdapter, target: Target, ax: Axes) -> None:
        self._adapter, self._embedding, self._target = adapter, adapter.embedding, target
        self._ax = ax
        self._target_name = escape_mathtext(truncate_text(target.name, MAX_LEGEND_LENGTH))

    def draw_points(self, new: Rows | None, color_queries: bool, k: int | None = None) -> Bounds:
        """Draw the training rows and the `new` rows, and return the bounds of the plot.

        With `color_queries`, a new row has the color of its prediction with `k` neighbors.
        """
        coordinates, handles = None, []
        if new is not None:
            points, coordinates, predictions = self._adapter.read_queries(new)
            if k is not None:
                predictions = self._adapter.predict_by_k(points, [k])[:, 0]
            self._draw_queries(coordinates, predictions if color_queries else None)
            add_rule_to_title(self._ax, self._adapter.rule if color_queries else None)
            label = "new, as predicted" if color_queries else "new"
            handles = [_create_legend_handle(label, marker="X", markersize=9)]
        bounds = self._embedding.compute_full_bounds(coordinates)
        self._draw_train_rows(bounds)
        self._draw_legend(bounds, handles, MAX_INSIDE_LEGEND_ENTRIES)
        return bounds

    def draw_regions(self, new: Rows | None, k: int | None) -> None:
        """Draw the rows over the decision regions for `k` neighbors."""
        adapter = self._adapter
        if not self._embedding.is_invertible:
            raise InputError("text and sparse rows have no decision regions; use plot.points")
        ks = adapter.validate_ks(k)
        if len(ks) > 1:
            raise InputError(f"regions are drawn for one k at a time, not k={k!r}")
        bounds = self.draw_points(new, color_queries=True, k=None if k is None else ks[0])
        grid = adapter.predict_grid(bounds, ks, MAX_REGION_CELLS)[..., 0]
        self._draw_background(grid, bounds)
        title = f"Predictions for k = {ks[0]}" if adapter.has_k else "Predictions"
        if self._embedding.is_projection:
            title += " on the projection's plane"
        self._ax.set_title(title, fontsize="medium")
        add_rule_to_title(self._ax, adapter.rule)

    def draw_neighbors(self, new: Rows, row_index: int, k: int | Sequence[int] | None) -> None:
        """Draw one new row, lines to its neighbors, and the contour of each k-th distance."""
        adapter, ks = self._adapter, self._adapter.validate_ks(k)
        point, (origin,), _ = adapter.read_queries(new, row_index)
        voters = adapter.find_voters(point, ks[-1])
        endpoints = self._embedding.coordinates[voters.row_indices]
        bounds = self._zoom_to_query(point, origin, endpoints, ks[-1])
        is_projection = self._embedding.is_projection
        distance_grid = None if is_projection else self._compute_distance_grid(point, bounds)
        (predictions,) = adapter.predict_by_k(point, ks)
        handles, drawn_count = [], 0
        for each_k, prediction, line_style in zip(ks, predictions, cycle(LINE_STYLES)):
            count = voters.count_voters(each_k) if adapter.parameters.ties == "share" else each_k
            style: dict[str, Any] = {
                "colors": FOREGROUND_COLOR,
                "linestyles": [line_style],
                "zorder": ZOrder.NEIGHBOR_LINES,
            }
            new_endpoints = endpoints[drawn_count : min(count, MAX_NEIGHBOR_LINES)]
            lines = [(origin, endpoint) for endpoint in new_endpoints]
            width = 1 if count <= MAX_BOLD_LINES else 0.6
            self._ax.add_collection(LineCollection(lines, linewidths=width, alpha=width, **style))
            if distance_grid is not None:
                radius = voters.distances[count - 1]
                self._ax.contour(*distance_grid, [radius], linewidths=1.3, **style)
            text = escape_mathtext(self._target.format_prediction(prediction))
            handles.append(_create_legend_handle(f"k = {each_k}: {text}", linestyle=line_style))
            drawn_count = count
        self._draw_queries(origin[None], predictions if len(ks) == 1 else None)
        self._draw_train_rows(bounds, voters.row_indices[:MAX_NEIGHBOR_LINES])
        self._draw_legend(bounds, handles, max_inside_count=0)  # It could hide a neighbor.
        add_rule_to_title(self._ax, adapter.rule)

    @abstractmethod
    def _draw_legend(self, bounds: Bounds, handles: list[Line2D], max_inside_count: int) -> None:
        """Explain the colors, and add a legend with `handles`."""

    @abstractmethod
    def _get_marker_classes(self, bounds: Bounds) -> np.ndarray | None:
        """Return the class that selects each training row's marker, or None for all circles."""

    def _draw_background(self, grid: np.ndarray, bounds: Bounds) -> None:
        """Fill `bounds` with the colors of a grid of predictions."""
        draw_image(self._ax, self._target.compute_background_colors(grid), bounds, ZOrder.REGIONS)

    def _zoom_to_query(
        self, point: Matrix, origin: np.ndarray, neighbors: np.ndarray, k: int
    ) -> Bounds:
        """Return bounds that contain the contour around the coordinates `origin` and `neighbors`.

        If both axes have the same unit, this sets an equal aspect, so that a circle is round.
        """
        index, embedding = self._adapter.voter.index, self._embedding
        _, (nearby_indices,) = index.search_knn(
            point, min(max(MIN_ZOOM_ROWS, 3 * k), index.valid_row_count)
        )
        nearby, offsets = embedding.coordinates[nearby_indices], np.abs(neighbors - origin)
        extents = np.ptp(compute_bounds(nearby, origin), axis=0)
        has_same_unit = self._adapter.is_unscaled and embedding.is_continuous
        if not has_same_unit or extents.max() >= MAX_EQUAL_ASPECT_RATIO * extents.min():
            radii = 1.4 * offsets.max(axis=0)
            bounds = compute_bounds(nearby, np.array([origin - radii, origin + radii]))
            return embedding.include_all_levels(bounds, origin[None])
        radius = offsets.sum(axis=1).max()  # No contour is wider than the Manhattan one.
        bounds = compute_bounds(nearby, np.array([origin - radius, origin + radius]))
        self._ax.set_aspect("equal")
        axes_size = np.array(self._ax.bbox.size)
        half_size = axes_size * (np.ptp(bounds, axis=0) / axes_size).max() / 2
        return np.asarray(bounds.mean(axis=0) + np.array([-half_size, half_size]))

    def _compute_distance_grid(self, point: Matrix, bounds: Bounds) -> tuple[np.ndarray, ...]:
        """Return x, y and the model's distance from `point`, on a grid over `bounds`."""
        grid = create_grid(bounds, *CONTOUR_GRID_SIZE)
        grid_points = self._embedding.inverse_transform(grid.reshape(-1, 2))
        distances, _ = Index(point, self._adapter.voter.index.metric).search_knn(grid_points, 1)
        return grid[..., 0], grid[..., 1], distances.reshape(grid.shape[:2])

    def _draw_queries(self, coordinates: np.ndarray, predictions: np.ndarray | None) -> None:
        """Draw crosses in the colors of `predictions`, or in white."""
        size = compute_marker_size(len(coordinates), scale=900, min_size=12, max_size=150)
        self._ax.scatter(
            coordinates[:, 0],
            coordinates[:, 1],
            s=size,
            c="white" if predictions is None else self._target.compute_colors(predictions),
            marker="X",
            edgecolors=FOREGROUND_COLOR,
            linewidths=size / 130,
            zorder=ZOrder.QUERIES,
        )

    def _draw_train_rows(self, bounds: Bounds, neighbors: np.ndarray | None = None) -> None:
        """Draw the rows and the axes. The rows at the indices `neighbors` are redrawn on top."""
        ax, coordinates = self._ax, self._embedding.coordinates
        colors = self._target.compute_colors(self._target.values)
        classes = self._get_marker_classes(bounds)
        draw_markers(ax, coordinates, colors, bounds, classes, ZOrder.TRAIN_ROWS)
        if neighbors is not None:
            coordinates, colors = coordinates[neighbors], colors[neighbors]
            classes = None if classes is None else classes[neighbors]
            draw_markers(ax, coordinates, colors, bounds, classes, ZOrder.NEIGHBORS)
        x_spec, y_spec = self._embedding.axes
        configure_axes(ax, x_spec, y_spec, bounds)


class ClassScatterPlot(ScatterPlot[ClassDisplay]):
    """Gives each class a marker and a name, and outlines the decision regions."""

    def _get_marker_classes(self, bounds: Bounds) -> np.ndarray | None:
        visible_count = is_inside(bounds, self._embedding.coordinates).sum()
        return self._target.values if visible_count <= MAX_VECTOR_MARKERS else None

    def _draw_background(self, grid: np.ndarray, bounds: Bounds) -> None:
        super()._draw_background(grid, bounds)
        # The edges between cells of different classes, as one path with a NaN after each segment.
        vertical = np.argwhere(grid[:, 1:] != grid[:, :-1])[:, None] + [[0, 1], [1, 1]]
        horizontal = np.argwhere(grid[1:] != grid[:-1])[:, None] + [[1, 0], [1, 1]]
        segments = (np.vstack([vertical, horizontal]) / grid.shape)[..., ::-1]
        path = np.full((len(segments), 3, 2), np.nan)
        path[:, :2] = bounds[0] + segments * (bounds[1] - bounds[0])
        x, y = path.reshape(-1, 2).T
        self._ax.plot(x, y, color="white", linewidth=0.7, zorder=ZOrder.BOUNDARIES)

    def _draw_legend(self, bounds: Bounds, handles: list[Line2D], max_inside_count: int) -> None:
        coordinates, style = self._embedding.coordinates, dict(LEGEND_STYLE)
        is_visible = is_inside(bounds, coordinates)
        targets = self._target.values[is_visible]
        classes = np.flatnonzero(np.bincount(targets))
        if len(classes) > MAX_LEGEND_CLASSES:
            labels = self._target.labels
            for label in place_class_labels(coordinates[is_visible], targets, labels, bounds):
                self._draw_class_label(label)
        elif len(classes):
            handles = self._create_class_handles(classes, bounds) + handles
            style |= {"title": self._target_name, "title_fontsize": "small"}
        max_length = max((len(str(handle.get_label())) for handle in handles), default=0)
        if len(handles) > max_inside_count or max_length > MAX_INSIDE_LEGEND_LENGTH:
            style |= {"loc": "upper left", "bbox_to_anchor": (1, 1), "edgecolor": "none"}
        if handles:
            self._ax.legend(handles=handles, **style)

    def _create_class_handles(self, classes: np.ndarray, bounds: Bounds) -> list[Line2D]:
        has_shapes = self._get_marker_classes(bounds) is not None
        return [
            _create_legend_handle(
                escape_mathtext(self._target.legend_labels[index]),
                marker=get_marker(index) if has_shapes else "o",
                markerfacecolor=color,
                markeredgewidth=0,
            )
            for index, color in zip(classes, self._target.compute_colors(classes), strict=True)
        ]

    def _draw_class_label(self, label: PlacedLabel) -> None:
        self._ax.text(
            label.x,
            label.y,
            escape_mathtext(label.text),
            transform=self._ax.transAxes,
            color=FOREGROUND_COLOR,
            size="small",
            weight="bold",
            ha="center",
            va="center",
            path_effects=[withStroke(linewidth=3, foreground="white")],
            zorder=ZOrder.CLASS_LABELS,
        )


class NumericScatterPlot(ScatterPlot[NumericDisplay]):
    """Has a color bar beside the axes, so its legend is always inside them."""

    def _get_marker_classes(self, bounds: Bounds) -> None:
        return None

    def _draw_legend(self, bounds: Bounds, handles: list[Line2D], max_inside_count: int) -> None:
        ax = self._ax
        bar = ax.figure.colorbar(self._target.color_scale, ax=ax, shrink=0.8, aspect=25, pad=0.02)
        bar.set_label(self._target_name or "y")
        bar.outline.set_visible(False)
        bar.ax.tick_params(labelsize="small", length=0)
        if handles:
            ax.legend(handles=handles, **LEGEND_STYLE)


def create_scatter_plot(adapter: PlotAdapter, ax: Axes) -> ClassScatterPlot | NumericScatterPlot:
    """Return the scatter plot for the type of the model's target."""
    if isinstance(adapter.target, ClassDisplay):
        return ClassScatterPlot(adapter, adapter.target, ax)
    return NumericScatterPlot(adapter, adapter.target, ax)


def _create_legend_handle(label: str, **style: Any) -> Line2D:
    """Return a legend entry. `style` has properties of `Line2D`."""
    defaults: dict[str, Any] = {
        "color": FOREGROUND_COLOR,
        "linestyle": "",
        "markerfacecolor": "white",
    }
    return Line2D([], [], label=label, **defaults | style)
