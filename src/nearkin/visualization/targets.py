"""How each type of target is displayed: classes by name and color, numbers by a colormap."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_rgba_array

from nearkin.formatting import abbreviate_names, format_value
from nearkin.model.labels import Label
from nearkin.visualization.style import CLASS_COLORS, MAX_LEGEND_LENGTH

COLORMAP = ListedColormap(colormaps["viridis"](np.linspace(0, 0.95, 255)))


class BaseTargetDisplay(ABC):
    """The training targets, with the colors and texts of target values.

    Attributes
    ----------
    name
        The target column's name; empty for an estimator.
    values
        The target of each training row.
    palette
        RGB colors, of the shape (color, 3).
    output_count
        The number of values in the vote on one query.
    score_name
        The score that is plotted against k by default.
    """

    score_name: ClassVar[str]
    _background_opacity: ClassVar[float]
    name: str
    values: np.ndarray
    palette: np.ndarray
    output_count: int

    @abstractmethod
    def compute_color_indices(self, values: np.ndarray) -> np.ndarray:
        """Return the index of each value's color in `palette`."""

    @abstractmethod
    def format_prediction(self, value: float) -> str:
        """Return one prediction as unescaped text."""

    @abstractmethod
    def encode_json(self, values: np.ndarray, digits: int) -> list[int] | list[str]:
        """Return values for the report's script: class indices, or formatted numbers."""

    @abstractmethod
    def _is_undefined(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the predictions on which no row voted."""

    def compute_colors(self, values: np.ndarray) -> np.ndarray:
        """Return each value's RGB color, which is white where no row voted."""
        colors: np.ndarray = self.palette[self.compute_color_indices(values)]
        colors[self._is_undefined(values)] = 1
        return colors

    def compute_background_colors(self, values: np.ndarray) -> np.ndarray:
        """Return lighter colors, for the decision regions behind the markers."""
        return np.asarray(1 - self._background_opacity * (1 - self.compute_colors(values)))


class ClassDisplay(BaseTargetDisplay):
    """Values are indices into `labels`, or -1 where no row voted."""

    score_name = "Accuracy"
    _background_opacity = 0.22

    def __init__(self, name: str, values: np.ndarray, labels: Sequence[Label]) -> None:
        self.name, self.values, self.labels, self.output_count = name, values, labels, len(labels)
        base = to_rgba_array(list(CLASS_COLORS))[:, :3]
        lighter, darker = 0.45 + 0.55 * base, 0.55 * base
        self.palette = np.vstack([base, lighter, darker])

    @cached_property
    def legend_labels(self) -> list[str]:
        """The labels, abbreviated for a legend and not escaped."""
        return abbreviate_names(self.labels, MAX_LEGEND_LENGTH)

    def compute_color_indices(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(values % len(self.palette))

    def format_prediction(self, value: float) -> str:
        return self.legend_labels[int(value)]

    def encode_json(self, values: np.ndarray, digits: int) -> list[int]:
        return [int(value) for value in values.tolist()]

    def _is_undefined(self, values: np.ndarray) -> np.ndarray:
        return values < 0


class NumericDisplay(BaseTargetDisplay):
    """Values are numbers, or NaN where no row voted. Colors span the 1st to 99th percentile."""

    score_name = "RMSE"
    _background_opacity = 0.38

    def __init__(self, name: str, values: np.ndarray) -> None:
        self.name, self.values, self.output_count = name, values, 1
        self.palette = np.asarray(COLORMAP.colors)[:, :3]

    @cached_property
    def color_scale(self) -> ScalarMappable:
        """The mapping from numbers to colors, for a color bar."""
        low, high = np.quantile(self.values, [0.01, 0.99])
        return ScalarMappable(Normalize(low, high if high > low else low + 1), COLORMAP)

    def compute_color_indices(self, values: np.ndarray) -> np.ndarray:
        fractions = np.nan_to_num(np.asarray(self.color_scale.norm(values))).clip(0, 1)
        return np.asarray(np.rint(fractions * (len(self.palette) - 1)).astype(int))

    def format_prediction(self, value: float) -> str:
        return format_value(value)

    def encode_json(self, values: np.ndarray, digits: int) -> list[str]:
        return [format_value(value, digits) for value in values.tolist()]

    def _is_undefined(self, values: np.ndarray) -> np.ndarray:
        return np.isnan(values)


type TargetDisplay = ClassDisplay | NumericDisplay
