"""An evaluation as one self-contained HTML page."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from nearkin.formatting import (
    CELL_DIGITS,
    abbreviate_names,
    format_count,
    format_percentage,
    format_value,
    truncate_text,
)
from nearkin.model import Evaluation, Model
from nearkin.model.error_ranking import compute_severities, rank_loo_errors
from nearkin.model.evaluation import MAX_SCORED_ROWS
from nearkin.model.explanation import Explanation
from nearkin.model.labels import Label
from nearkin.model.rendering import (
    describe_importance,
    format_importances,
    format_score,
    summarize_scores,
)
from nearkin.parallel import limit_threads
from nearkin.tables import Table
from nearkin.visualization import charts, curves
from nearkin.visualization.adapters import ModelAdapter
from nearkin.visualization.chart_data import (
    ClassResults,
    LabeledPredictions,
    compute_pooled_matrix,
    extract_predictions,
)
from nearkin.visualization.images import encode_data_url, render_image
from nearkin.visualization.report_data import ReportData, encode_script_json
from nearkin.visualization.style import MAX_LEGEND_LENGTH, MAX_NAMED_CLASSES

LISTED_ERROR_COUNT = 8
MAX_LISTED_ERRORS = 24  # With those that are as severe as the last of the eight.
MAX_LISTED_COLUMNS = 20
MAX_IMPORTANCE_COLUMNS = 200  # The time for importances grows as the square of the columns.
MAX_LISTED_NOTES = 20
FIGURE_SIZE, TALL_FIGURE_SIZE = (4.6, 3.6), (4.6, 4.9)  # In inches.
MAX_DARK_TEXT_SHADE = 0.69  # On darker cells, white text has more contrast than black.


class Misprediction(NamedTuple):
    """A row whose prediction differs from its target."""

    row_number: int
    y_true: Label
    explanation: Explanation


class WorstErrors(NamedTuple):
    """The listed errors, and the numbers of all errors and of unlisted ones as bad as the last."""

    listed: list[Misprediction]
    total_count: int
    tied_count: int


def render_report(model: Model, evaluation: Evaluation, test: Table | None) -> str:
    """Return the HTML for an evaluation made on `test` or, if None, by cross-validation."""
    scores = evaluation.to_dict(importances=len(model.columns) <= MAX_IMPORTANCE_COLUMNS)
    if test is not None and test.path is not None:
        scores["method"] = f"from {test.path.name}"  # The author's directories stay private.
    with limit_threads(model.n_jobs):
        adapter = ModelAdapter(model)
        score_curves = adapter.compute_score_curves()
        map_data = None
        if model.state.data.max_loo_k:
            map_data = ReportData(model, adapter, scores.get("feature_importances", ())).to_dict()
        errors = _explain_worst_errors(model, evaluation, test)
    draw_scores = partial(charts.draw_score_curves, scores=score_curves, model_k=adapter.k)
    classes = sorted(scores.get("classes", []), key=lambda each: -each["rows"])
    importances = []
    if values := scores.get("feature_importances"):
        columns = abbreviate_names(values), values.values(), format_importances(scores)
        importances = list(zip(*columns, strict=True))
    return _load_template().render(
        **_render_results(extract_predictions(evaluation)),
        scores=scores,
        summaries=summarize_scores(scores),
        label_names=dict(zip(evaluation.labels, abbreviate_names(evaluation.labels), strict=True)),
        classes=classes[:MAX_NAMED_CLASSES],
        evaluation_notes=evaluation.notes,
        evaluation_error_count=int(np.sum(evaluation.actual != evaluation.predicted)),
        model_notes=model.state.printed_notes[:MAX_LISTED_NOTES],
        is_k_tuned=model.state.options.k is None,
        score_curves=score_curves,
        score_curve_url=_render_svg_url(draw_scores) if score_curves.ks else None,
        importances=importances,
        importance_name=describe_importance(scores["objective"]),
        max_columns=MAX_LISTED_COLUMNS,
        max_importance_columns=MAX_IMPORTANCE_COLUMNS,
        errors=errors,
        max_ranked_rows=MAX_SCORED_ROWS,
        has_test_table=test is not None,
        train_row_count=len(model.state.data),
        has_scores=model.state.pipeline.train_scores is not None,
        map_data=map_data,
        map_json=encode_script_json(map_data),
    )


def _render_results(results: LabeledPredictions) -> dict[str, object]:
    """Return the template's variables for the charts that depend on the task."""
    if not isinstance(results, ClassResults):
        draw = partial(charts.draw_predicted_against_actual, results=results)
        return {"scatter_url": _render_svg_url(draw)}
    counts, row_labels, column_labels = compute_pooled_matrix(results, MAX_LEGEND_LENGTH)
    shades = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)) ** charts.SHADE_EXPONENT
    cells = [list(map(_style_cell, *row, strict=True)) for row in zip(counts, shades, strict=True)]
    urls = {"calibration": _render_svg_url(partial(curves.draw_calibration, results=results))}
    if curves.select_curve_classes(results):
        size = TALL_FIGURE_SIZE if results.positive is None else FIGURE_SIZE
        for name, draw_curves in (
            ("roc", curves.draw_roc),
            ("precision_recall", curves.draw_precision_recall),
        ):
            urls[name] = _render_svg_url(partial(draw_curves, results=results), size)
    return {
        "matrix_columns": column_labels,
        "matrix_rows": list(zip(row_labels, cells, strict=True)),
        "calibration_bins": list(zip(*curves.compute_bins(results), strict=True)),
        "curve_urls": urls,
    }


def _style_cell(count: int, shade: float) -> tuple[int, str, str]:
    """Return a count of the confusion matrix with its background and text colors."""
    text_color = "#fff" if shade > MAX_DARK_TEXT_SHADE else "#000"
    return count, to_hex(colormaps["Blues"](float(shade))), text_color


def _load_template() -> Template:
    loader = PackageLoader("nearkin.visualization")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters |= {
        "truncate_text": truncate_text,
        "format_value": format_value,
        "format_cell": partial(format_value, digits=CELL_DIGITS),
        "format_score": format_score,
        "format_percentage": format_percentage,
        "format_count": format_count,
    }
    return environment.get_template("report.html")


def _explain_worst_errors(model: Model, evaluation: Evaluation, test: Table | None) -> WorstErrors:
    """Explain the most confident misclassifications, or the largest absolute errors.

    With no `test`, the errors are those of the final model's leave-one-out predictions, so that
    rows are selected by the same vote that their explanations show.
    """
    if test is None:
        data = model.state.data
        y_true, row_numbers = data.targets, data.row_numbers
        indices, _, severities = rank_loo_errors(model.predictor, min(len(data), MAX_SCORED_ROWS))
    else:
        y_true, row_numbers = evaluation.actual, evaluation.row_numbers
        severities = compute_severities(y_true, evaluation.predicted, evaluation.confidence)
        wrong = np.flatnonzero(evaluation.predicted != y_true)
        indices = wrong[np.argsort(-severities[wrong], kind="stable")]
        severities = severities[indices]
    if not len(indices):
        return WorstErrors([], 0, 0)
    severe_count = int(np.sum(severities >= severities[:LISTED_ERROR_COUNT][-1]))
    worst = indices[: min(severe_count, MAX_LISTED_ERRORS)]
    if test is None:
        explanations = [model.explainer.explain_loo_row(index) for index in worst.tolist()]
    else:
        rows = test.take(test.row_numbers.searchsorted(row_numbers[worst]))
        explanations = list(model.explain(rows))
    targets = y_true[worst].tolist()
    if evaluation.labels:
        targets = [evaluation.labels[index] for index in targets]
    listed = list(
        map(Misprediction, row_numbers[worst].tolist(), targets, explanations, strict=True)
    )
    return WorstErrors(listed, len(indices), severe_count - len(worst))


def _render_svg_url(draw: Callable[[Axes], None], size: tuple[float, float] = FIGURE_SIZE) -> str:
    return encode_data_url(render_image(draw, "svg", size), "svg+xml")
