"""Charts of held-out probabilities: the ROC, precision-recall and calibration curves."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from nearkin.errors import InputError
from nearkin.formatting import truncate_text
from nearkin.model.decision import format_threshold
from nearkin.model.scores import (
    CalibrationBins,
    compute_auc,
    compute_average_precision,
    compute_calibration,
    compute_wilson_interval,
    count_by_threshold,
)
from nearkin.visualization.chart_data import ClassResults
from nearkin.visualization.projection import AxisSpec
from nearkin.visualization.style import (
    CLASS_COLORS,
    DASHED,
    FOREGROUND_COLOR,
    MAX_LEGEND_CLASSES,
    MAX_TICK_LENGTH,
    MUTED_COLOR,
    configure_axes,
    format_labels,
)

LINE_STYLES = "-", (0, (5, 1.5)), (0, (1.5, 1.5))
REFERENCE_STYLE: dict[str, Any] = {"color": MUTED_COLOR, "linewidth": 1, "linestyle": DASHED}
AXIS_LIMITS = -0.02, 1.02


class _Curve(NamedTuple):
    """One class against the rest, with its escaped name and the properties of its line."""

    name: str
    is_positive: np.ndarray
    is_predicted: np.ndarray
    probabilities: np.ndarray
    style: dict[str, Any]


def select_curve_classes(results: ClassResults) -> list[int]:
    """Return the positive class or the largest ones, if they have rows and are not all rows."""
    counts = np.bincount(results.y_true, minlength=len(results.labels))
    candidates = list(results.probabilities) if results.positive is None else [results.positive]
    classes = [index for index in candidates if 0 < counts[index] < len(results.y_true)]
    return sorted(sorted(classes, key=lambda index: -counts[index])[:MAX_LEGEND_CLASSES])


def compute_bins(results: ClassResults) -> CalibrationBins:
    """Return the calibration of the positive class or, without one, of the predicted classes."""
    if results.positive is None:
        assert results.confidence is not None
        return compute_calibration(results.y_true == results.y_pred, results.confidence)
    is_positive = results.y_true == results.positive
    return compute_calibration(is_positive, results.probabilities[results.positive])


def draw_roc(ax: Axes, results: ClassResults) -> None:
    """Draw recall against the false positive rate. Rows of equal probability are one segment."""
    for name, is_positive, is_predicted, probabilities, style in _list_curves(results):
        counts = count_by_threshold(is_positive, probabilities)
        rates = counts.false_positives / counts.false_positives[-1]
        label = f"{name}: AUC {compute_auc(is_positive, probabilities):.3f}"
        ax.plot(np.r_[0, rates], np.r_[0, counts.recalls], label=label, **style)
        point = is_predicted[~is_positive].mean(), is_predicted[is_positive].mean()
        _draw_decisions(ax, results, point, style["color"])
    ax.plot([0, 1], [0, 1], label="chance: AUC 0.5", **REFERENCE_STYLE)
    _finish_chart(ax, results, "False positive rate", "Recall (true positive rate)", "lower right")


def draw_precision_recall(ax: Axes, results: ClassResults) -> None:
    """Draw precision against recall, as the steps whose area is the average precision."""
    score_name = "AP" if results.positive is None else "average precision"
    for name, is_positive, is_predicted, probabilities, style in _list_curves(results):
        counts = count_by_threshold(is_positive, probabilities)
        label = f"{name}: {score_name} {compute_average_precision(is_positive, probabilities):.3f}"
        x, y = np.r_[0, counts.recalls], np.r_[counts.precisions[0], counts.precisions]
        ax.plot(x, y, drawstyle="steps-pre", label=label, **style)
        if is_predicted.any():
            point = is_predicted[is_positive].mean(), is_positive[is_predicted].mean()
            _draw_decisions(ax, results, point, style["color"])
    if results.positive is not None:
        frequency = float(np.mean(results.y_true == results.positive))
        ax.axhline(frequency, label=f"chance: {frequency:.3f}", **REFERENCE_STYLE)
    _finish_chart(ax, results, "Recall", "Precision", "best")


def draw_calibration(ax: Axes, results: ClassResults) -> None:
    """Draw each bin's observed frequency, with its 95% interval, against its mean probability."""
    bins, color = compute_bins(results), CLASS_COLORS[0]
    low, high = np.transpose([*map(compute_wilson_interval, *bins[1:], strict=True)])
    label = "observed, with 95% intervals"
    ax.plot(bins.probabilities, bins.frequencies, "o-", color=color, markersize=4, label=label)
    ax.vlines(bins.probabilities, low, high, color=color, linewidth=1)
    ax.plot([0, 1], [0, 1], label="perfectly calibrated", **REFERENCE_STYLE)
    if results.positive is None:
        names = "Probability of the predicted class", "Predictions that are right"
    else:
        name = truncate_text(results.labels[results.positive], MAX_TICK_LENGTH)
        names = f'Predicted probability of "{name}"', f'Rows that are "{name}"'
    if results.balance:
        ax.set_title("The probabilities assume equally frequent classes", fontsize="small")
    _configure_unit_square(ax, *names)
    ax.legend(loc="best", frameon=False, fontsize="small")


def _list_curves(results: ClassResults) -> Iterator[_Curve]:
    classes = select_curve_classes(results)
    if not classes:
        raise InputError("a curve needs scored rows both of its class and of another class")
    names = format_labels([results.labels[index] for index in classes], MAX_TICK_LENGTH)
    for rank, (index, name) in enumerate(zip(classes, names, strict=True)):
        # With few classes, each has its color of the scatter plots.
        color = CLASS_COLORS[index if len(results.labels) <= len(CLASS_COLORS) else rank]
        style = {"color": color, "linestyle": LINE_STYLES[rank % len(LINE_STYLES)]}
        masks = results.y_true == index, results.y_pred == index
        yield _Curve(name, *masks, results.probabilities[index], style)


def _draw_decisions(
    ax: Axes, results: ClassResults, point: tuple[float, float], color: str
) -> None:
    """Mark the rates of the model's own decisions for one class."""
    label = "" if results.positive is None else "in use: the largest vote"
    if results.threshold is not None:
        label = f"in use: threshold {format_threshold(results.threshold)}"
    elif results.rule and label:
        label = "the decisions in use"
    ax.plot(*point, "o", color=color, markeredgecolor=FOREGROUND_COLOR, label=label, zorder=3)


def _finish_chart(
    ax: Axes, results: ClassResults, x_name: str, y_name: str, legend_location: str
) -> None:
    """Label the axes and add the legend, which goes below them if there are several curves."""
    _configure_unit_square(ax, x_name, y_name)
    # Explicit handles, because a label that starts with an underscore would be left out.
    lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    style: dict[str, Any] = {"loc": legend_location, "fontsize": "small"}
    if results.positive is None:
        style |= {"loc": "upper center", "bbox_to_anchor": (0.45, -0.18), "ncols": 2}
        title = "Each class against the rest"
        if len(np.unique(results.y_true)) > MAX_LEGEND_CLASSES:
            title = f"The {MAX_LEGEND_CLASSES} largest classes, each against the rest"
        ax.set_title(title, fontsize="small")
    ax.legend(lines, [str(line.get_label()) for line in lines], frameon=False, **style)


def _configure_unit_square(ax: Axes, x_name: str, y_name: str) -> None:
    configure_axes(ax, AxisSpec(x_name), AxisSpec(y_name))
    ax.set(xlim=AXIS_LIMITS, ylim=AXIS_LIMITS)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
