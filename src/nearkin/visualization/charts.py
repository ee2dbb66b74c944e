"""Charts of scores: score against k, the confusion matrix, residuals and importances."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm, to_rgb
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from nearkin.errors import InputError
from nearkin.formatting import format_count, format_value
from nearkin.model.rendering import Scores, describe_importance, get_importance_scale
from nearkin.model.scores import Z_95, compute_rmse
from nearkin.visualization.bounds import compute_bounds
from nearkin.visualization.chart_data import (
    ClassResults,
    NumericResults,
    ScoreCurves,
    compute_pooled_matrix,
)
from nearkin.visualization.markers import draw_markers, get_marker
from nearkin.visualization.projection import AxisSpec
from nearkin.visualization.style import (
    CLASS_COLORS,
    DASHED,
    FOREGROUND_COLOR,
    MAX_LEGEND_LENGTH,
    MAX_TICK_LENGTH,
    MUTED_COLOR,
    add_rule_to_title,
    configure_axes,
    escape_mathtext,
    format_labels,
    rotate_x_tick_labels,
)

MAX_LINEAR_K = 40  # A larger k gets a logarithmic axis.
MAX_CLASSES_WITH_ZEROS = 6  # A larger confusion matrix leaves its empty cells blank.
CHARACTER_WIDTH_POINTS = 5.5
SHADE_EXPONENT = 0.6  # Makes rare errors visible in a confusion matrix.
MAX_PLOTTED_COLUMNS = 20


def draw_score_curves(ax: Axes, scores: ScoreCurves, model_k: int) -> None:
    """Draw each curve, and a vertical line at `model_k`."""
    ks = scores.ks
    if not ks:
        raise InputError(
            "no rows can be held out, because all are duplicates of one row, so no k has a score"
        )
    for index, (label, values) in enumerate(scores.curves.items()):
        color = CLASS_COLORS[index % len(CLASS_COLORS)]
        ax.plot(ks, values, color=color, marker=get_marker(index), markersize=4, label=label)
    label = f"in use: k = {model_k}"
    ax.axvline(model_k, color=FOREGROUND_COLOR, linewidth=1, linestyle=DASHED, label=label)
    ax.legend(frameon=False, fontsize="small")
    direction = " (lower is better)" if scores.score_name == "RMSE" else ""
    y_spec = AxisSpec(f"{scores.score_name} on held-out rows{direction}")
    configure_axes(ax, AxisSpec("k, the number of neighbors"), y_spec)
    if ks[-1] > MAX_LINEAR_K:
        ax.set_xscale("log")
        ticks = np.outer(10 ** np.arange(7), [1, 2, 5]).ravel()
        ax.set_xticks(ticks[(ks[0] <= ticks) & (ticks <= ks[-1])])
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_locator(NullLocator())
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    if "accuracy" in scores.score_name.lower():
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * 100:.4g}%"))
    ax.grid(axis="y", color="#e8ebef")


def draw_confusion_matrix(ax: Axes, results: ClassResults) -> None:
    """Draw cells that show counts, and are shaded by their fraction of the true class."""
    counts, *names = compute_pooled_matrix(results, MAX_TICK_LENGTH)
    row_labels, column_labels = (list(map(escape_mathtext, each)) for each in names)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    x, y = (np.arange(len(labels) + 1) - 0.5 for labels in (column_labels, row_labels))
    norm = PowerNorm(SHADE_EXPONENT, 0, 1)
    ax.pcolormesh(x, y, fractions, cmap="Blues", norm=norm, edgecolors="white", linewidth=1)
    ax.set(aspect="equal", ylim=(y[-1], y[0]))
    cell_points = min(ax.bbox.size) * 72 / ax.figure.dpi / len(column_labels)
    min_count = 0 if len(row_labels) <= MAX_CLASSES_WITH_ZEROS else 1
    for row, column in np.argwhere(counts >= min_count):
        text = str(counts[row, column])
        color = "white" if fractions[row, column] > 0.45 else FOREGROUND_COLOR
        size = min(14, cell_points * min(0.7, 1.45 / len(text)))
        ax.text(column, row, text, color=color, size=size, ha="center", va="center_baseline")
    name = results.target_name
    configure_axes(ax, AxisSpec(f"Predicted {name}"), AxisSpec(f"Actual {name}"))
    ax.set_xticks(range(len(column_labels)), column_labels)
    ax.set_yticks(range(len(row_labels)), row_labels)
    ax.tick_params(length=0, labelsize=min(10, cell_points * 0.8))
    if max(map(len, column_labels)) > max(2, cell_points / CHARACTER_WIDTH_POINTS):
        rotate_x_tick_labels(ax)
    ax.spines[:].set_visible(False)
    add_rule_to_title(ax, results.rule)


def draw_predicted_against_actual(ax: Axes, results: NumericResults) -> None:
    """Draw a marker for each prediction, and the identity line."""
    has_prediction = ~np.isnan(results.y_pred)
    if not has_prediction.any():
        raise InputError("no row has a prediction, because none has a neighbor")
    y_true, y_pred = results.y_true[has_prediction], results.y_pred[has_prediction]
    coordinates = np.column_stack([y_true, y_pred])
    limits = compute_bounds(coordinates.reshape(-1, 1))
    bounds = np.hstack([limits, limits])
    colors = np.broadcast_to(to_rgb(CLASS_COLORS[0]), (len(coordinates), 3))
    draw_markers(ax, coordinates, colors, bounds)
    label = "predicted = actual"
    ax.plot(*bounds.T, color=MUTED_COLOR, linewidth=1, linestyle=DASHED, label=label, zorder=3)
    title = f"RMSE {format_value(compute_rmse(y_true, y_pred))}"
    if omitted_count := int(np.sum(~has_prediction)):
        title += f"\n{format_count(omitted_count, 'row')} without a prediction"
    ax.legend(title=title, loc="upper left", edgecolor="none", fontsize="small", alignment="left")
    name = results.target_name
    configure_axes(ax, AxisSpec(f"Actual {name}"), AxisSpec(f"Predicted {name}"), bounds)
    ax.set_aspect("equal")


def draw_importances(ax: Axes, scores: Scores) -> None:
    """Draw a bar with its 95% interval for each of the most important columns."""
    all_names = list(scores["feature_importances"])
    names, scale = all_names[:MAX_PLOTTED_COLUMNS], get_importance_scale(scores["objective"])
    means, errors = (
        np.array([scores[key][name] * scale for name in names])
        for key in ("feature_importances", "feature_importance_errors")
    )
    ax.barh(
        range(len(names)), means, xerr=Z_95 * errors, color=CLASS_COLORS[4], ecolor=FOREGROUND_COLOR
    )
    ax.axvline(0, color=MUTED_COLOR, linewidth=1)
    y_name = "Shuffled column"
    if len(all_names) > len(names):
        y_name += f" (the top {len(names)} of {len(all_names):,})"
    x_name = f"{describe_importance(scores['objective'])}, with its 95% interval"
    configure_axes(ax, AxisSpec(x_name), AxisSpec(y_name))
    ax.set_yticks(range(len(names)), format_labels(names, MAX_LEGEND_LENGTH))
    ax.set_ylim(len(names) - 0.4, -0.6)
