"""Colors, axis formatting, and the escaping of the user's text for Matplotlib."""

import textwrap
from collections.abc import Iterable

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from nearkin.formatting import abbreviate_names
from nearkin.preprocessing.levels import UNSEEN
from nearkin.visualization.bounds import Bounds
from nearkin.visualization.projection import AxisSpec

# Distinguishable with color blindness: six of Okabe and Ito's, three of Paul Tol's, and gray.
CLASS_COLORS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"),
    *("#882255", "#999933", "#332288", "#777777"),
)
FOREGROUND_COLOR = "#1d2733"
MUTED_COLOR = "#8b95a1"
DASHED = (0, (4, 3))

MAX_LEGEND_CLASSES = len(CLASS_COLORS)
MAX_NAMED_CLASSES = 30  # In a scatter plot, a confusion matrix or a table.

# In characters.
MAX_TICK_LENGTH = 16
MAX_LEGEND_LENGTH = 32
MAX_LINE_LENGTH = 44
MAX_TITLE_LINE_LENGTH = 60
MAX_AXIS_LABEL_LENGTH = 2 * MAX_LINE_LENGTH - 8  # Two lines, less what word wrapping leaves empty.


def escape_mathtext(text: str) -> str:
    """Escape dollar signs, between which Matplotlib would parse a formula."""
    return text.replace("$", r"\$")


def format_labels(names: Iterable[object], max_length: int) -> list[str]:
    """Return `names` abbreviated to `max_length` characters and escaped for Matplotlib."""
    return [escape_mathtext(name) for name in abbreviate_names(names, max_length)]


def format_level_ticks(axis: AxisSpec) -> dict[int, str]:
    """Return the unescaped tick label for each position on a categorical axis."""
    names = abbreviate_names([level or "(missing)" for level in axis.levels], MAX_TICK_LENGTH)
    return {UNSEEN: "(not in training)"} | dict(enumerate(names))


def configure_axes(
    ax: Axes, x_spec: AxisSpec, y_spec: AxisSpec, bounds: Bounds | None = None
) -> None:
    """Set the spines, axis labels and ticks of `ax` and, if `bounds` is given, its limits."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED_COLOR)
    ax.tick_params(color=MUTED_COLOR, labelsize="small")
    names = abbreviate_names([x_spec.name, y_spec.name], MAX_AXIS_LABEL_LENGTH)
    for axis, spec, name in zip((ax.xaxis, ax.yaxis), (x_spec, y_spec), names, strict=True):
        axis.set_label_text(escape_mathtext(textwrap.fill(name, MAX_LINE_LENGTH)))
        if not spec.name:
            axis.set_ticks([])
        elif spec.levels:
            ticks = format_level_ticks(spec)
            axis.set_ticks(list(ticks), [escape_mathtext(text) for text in ticks.values()])
        elif spec.is_date:
            locator = AutoDateLocator(maxticks=8)  # type: ignore[no-untyped-call]
            axis.set_major_locator(locator)
            axis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        elif isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
            formatter.set_useOffset(False)
            formatter.set_powerlimits((-5, 8))
            # Few ticks, so that long numbers do not overlap.
            axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    if _has_overlapping_ticks(x_spec):
        rotate_x_tick_labels(ax)
    if bounds is not None:
        ax.set(xlim=bounds[:, 0], ylim=bounds[:, 1])


def add_rule_to_title(ax: Axes, rule: str | None) -> None:
    """Append a model's decision rule, if it has one, to the title of `ax`."""
    if rule:
        lines = escape_mathtext(textwrap.fill(rule, MAX_TITLE_LINE_LENGTH))
        ax.set_title(f"{ax.get_title()}\n{lines}".strip(), fontsize="small")


def rotate_x_tick_labels(ax: Axes) -> None:
    """Rotate the tick labels of the x axis by 45 degrees."""
    for label in ax.get_xticklabels():
        label.set(rotation=45, horizontalalignment="right", rotation_mode="anchor")


def _has_overlapping_ticks(axis: AxisSpec) -> bool:
    """Return whether the level names of a categorical axis are too long to be horizontal."""
    max_length = min(max(map(len, axis.levels), default=0), MAX_TICK_LENGTH)
    return max_length * len(axis.levels) > MAX_LINE_LENGTH
