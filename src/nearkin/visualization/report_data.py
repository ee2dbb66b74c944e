"""The data of the report's interactive map. Every vote is computed here; map.js only shows it."""

import json
from collections.abc import Iterable
from io import BytesIO

import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.image import imsave

from nearkin.formatting import (
    CELL_DIGITS,
    abbreviate_names,
    format_value,
    truncate_text,
)
from nearkin.model import Model
from nearkin.model.decision import TIE_RULE
from nearkin.model.tuning import K_GRID
from nearkin.visualization.adapters import ModelAdapter
from nearkin.visualization.bounds import normalize_coordinates
from nearkin.visualization.images import encode_data_url
from nearkin.visualization.label_placement import place_class_labels
from nearkin.visualization.projection import AxisSpec
from nearkin.visualization.report_votes import JsonObject, encode_votes
from nearkin.visualization.style import MAX_LEGEND_CLASSES, configure_axes, format_level_ticks
from nearkin.visualization.targets import ClassDisplay, NumericDisplay

MAX_BYTES = 3_400_000  # With the rest of the page, the report stays under 5 MB.
MAX_SAMPLE_SIZE = 1500
MAX_TOTAL_NEIGHBORS = 80_000
MAX_PROBABILITIES = 2**22  # Sampled rows times values of k times classes.
MAX_NEIGHBORS = 300  # Of one row.
MAX_EXTRA_K = 18  # The slider's largest k, beyond the model's.
MAX_TIED_NEIGHBORS = 50  # Beyond the largest k.
MAX_REGION_CELLS = 30_000

MAX_NEIGHBORS_WITH_CELLS = 15
MAX_LISTED_COLUMNS = 6
MAX_CELL_LENGTH = 40
MAX_AXIS_NAME_LENGTH = 64
SECONDS_PER_DAY = 86_400


class ReportData:
    """A sample of the training rows, with their leave-one-out predictions for several k.

    The columns that are listed are those named by `show`, then the first of `ranked_columns`.
    """

    def __init__(self, model: Model, adapter: ModelAdapter, ranked_columns: Iterable[str]) -> None:
        displayable = model.explainer.display_columns
        names = [*(column.name for column in model.state.shown), *ranked_columns, *displayable]
        self._columns = sorted(displayable, key=names.index)[:MAX_LISTED_COLUMNS]
        self._model, self._adapter, self._data = model, adapter, model.state.data
        self._target, self._embedding = adapter.target, adapter.embedding
        self._bounds = self._embedding.compute_full_bounds()
        k, max_k = adapter.k, self._data.max_loo_k
        max_slider_k = max(25, k + min(k, MAX_EXTRA_K))
        ks = [k, *range(1, 11), *(each for each in K_GRID if each <= max_slider_k)]
        self._initial_k = min(k, max_k)
        self._ks = sorted({min(each, max_k) for each in ks})
        self._max_neighbor_count = min(self._ks[-1] + MAX_TIED_NEIGHBORS, MAX_NEIGHBORS)

    def to_dict(self) -> JsonObject:
        """Return the object that report.html and map.js read."""
        regions = [] if self._embedding.is_projection else self._render_regions()
        return {
            **self._build_largest_sample(MAX_BYTES - sum(map(len, regions))),
            **self._build_color_key(),
            "ks": self._ks,
            "initialK": self._initial_k,
            "maxNeighborCount": self._max_neighbor_count,
            "targetName": truncate_text(self._model.target),
            "tieRule": TIE_RULE,
            "isProjection": self._embedding.is_projection,
            "isJittered": not self._embedding.is_continuous,
            "palette": [to_hex(color) for color in self._target.palette],
            "axes": self._build_axes(),
            "regions": regions,
        }

    def _build_largest_sample(self, max_bytes: int) -> JsonObject:
        """Return a sample within the limits above whose JSON has at most `max_bytes`."""
        size = min(
            len(self._data),
            MAX_SAMPLE_SIZE,
            MAX_TOTAL_NEIGHBORS // min(self._ks[-1], MAX_NEIGHBORS),
            MAX_PROBABILITIES // (len(self._ks) * self._target.output_count) + 1,
        )
        while True:
            sample = self._build_sample(size)
            byte_count = len(encode_script_json(sample))
            if byte_count <= max_bytes or size == 1:
                return sample
            size = max(int(size * 0.9 * max_bytes / byte_count), 1)

    def _build_sample(self, size: int) -> JsonObject:
        """Return the votes on `size` rows as "queries", and all the rows involved as "rows".

        "rows" begins with the queries. "neighbors" and the keys of "cells" are indices into it.
        """
        target, options = self._target, self._model.state.options
        # Training rows are ordered by a hash of their content, so a prefix is a random sample.
        queries = np.arange(size)
        votes, neighbors, classes = encode_votes(
            self._model.predictor, target, queries, self._ks, self._max_neighbor_count
        )
        rows = np.unique(np.concatenate([queries, *neighbors]))
        nearest = (each[:MAX_NEIGHBORS_WITH_CELLS] for each in neighbors)
        listed_rows = np.unique(np.concatenate([queries, *nearest]))
        cells = self._format_cells(listed_rows, self._columns)
        y_true, labels = target.values[rows], None
        coordinates = normalize_coordinates(self._bounds, self._embedding.coordinates[rows])
        if isinstance(target, ClassDisplay):
            # Only the classes that occur, because there may be too many for the page.
            labels = {i: target.format_prediction(i) for i in sorted({*classes, *y_true.tolist()})}
        return {
            "labels": labels,
            "thresholdClass": None if options.threshold is None else options.positive,
            "isBalanced": options.balance,
            "columns": abbreviate_names(self._columns),
            "cells": dict(zip(rows.searchsorted(listed_rows).tolist(), cells, strict=True)),
            "rows": {
                "numbers": self._data.row_numbers[rows].tolist(),
                "coordinates": coordinates.round(6).tolist(),
                "targets": target.encode_json(y_true, CELL_DIGITS),
                "colors": target.compute_color_indices(y_true).tolist(),
            },
            "queries": [
                vote | {"neighbors": rows.searchsorted(indices).tolist()}
                for vote, indices in zip(votes, neighbors, strict=True)
            ],
        }

    def _format_cells(self, row_indices: np.ndarray, columns: list[str]) -> list[list[str]]:
        """Return the text of some training rows' cells, by row and column."""
        frame = self._model.state.to_frame(row_indices)
        cells: list[list[str]] = [[] for _ in row_indices]
        for name in columns:
            for row, value in zip(cells, frame[name], strict=True):
                row.append(truncate_text(format_value(value, CELL_DIGITS), MAX_CELL_LENGTH))
        return cells

    def _build_color_key(self) -> JsonObject:
        """Return the limits of a color bar, a legend, or class labels to draw on the map."""
        match self._target:
            case NumericDisplay(color_scale=scale):
                return {"colorLimits": [format_value(float(each)) for each in scale.get_clim()]}
            case ClassDisplay(labels=labels, values=values) if len(labels) > MAX_LEGEND_CLASSES:
                placed = place_class_labels(
                    self._embedding.coordinates, values, labels, self._bounds
                )
                return {"placedLabels": placed}
            case target:
                return {"legend": target.legend_labels}

    def _build_axes(self) -> list[JsonObject]:
        """Return each axis's name, and the ticks that Matplotlib selects for a small figure."""
        x_spec, y_spec = self._embedding.axes
        ax = Figure((3.6, 3)).add_subplot()
        configure_axes(ax, x_spec, y_spec, self._bounds)
        x_name, y_name = abbreviate_names([x_spec.name, y_spec.name], MAX_AXIS_NAME_LENGTH)
        return [
            {"name": x_name, "ticks": _format_ticks(x_spec, ax.get_xticks(), *ax.get_xlim())},
            {"name": y_name, "ticks": _format_ticks(y_spec, ax.get_yticks(), *ax.get_ylim())},
        ]

    def _render_regions(self) -> list[str]:
        """Return the decision regions for each k, as the data URL of a PNG image."""
        grids, urls = self._adapter.predict_grid(self._bounds, self._ks, MAX_REGION_CELLS), []
        for grid in grids.transpose(2, 0, 1):
            file = BytesIO()
            imsave(file, self._target.compute_background_colors(grid), format="png", origin="lower")
            urls.append(encode_data_url(file.getvalue(), "png"))
        return urls


def encode_script_json(value: object) -> str:
    """Return compact JSON with no "<", so that it cannot close its script element."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _format_ticks(
    axis: AxisSpec, ticks: np.ndarray, low: float, high: float
) -> list[tuple[float, str]]:
    """Return each tick from `low` to `high`, as a fraction of the axis and a label."""
    visible = ticks[(low <= ticks) & (ticks <= high)].tolist()
    return [((tick - low) / (high - low), _format_tick(axis, tick)) for tick in visible]


def _format_tick(axis: AxisSpec, tick: float) -> str:
    if axis.levels:
        return format_level_ticks(axis)[int(tick)]
    if axis.is_date:
        timestamp = np.datetime64(round(tick * SECONDS_PER_DAY), "s")
        return str(timestamp).removesuffix(":00").removesuffix("T00:00").replace("T", " ")
    return f"{tick:z.12g}"
