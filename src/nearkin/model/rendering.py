"""The scores of `Evaluation.to_dict` as text, for the terminal and the report."""

import math
import textwrap
from typing import Any, NamedTuple

from nearkin.formatting import (
    abbreviate_names,
    format_count,
    format_table,
    measure_column_widths,
    replace_unprintable,
    truncate_text,
)
from nearkin.model.intervals import COVERAGE
from nearkin.model.scores import Z_95

MAX_PRINTED_CLASSES = 30
LINE_WIDTH = 100

type Scores = dict[str, Any]


class ScoreSummary(NamedTuple):
    """One overall score: its name, its formatted value, and how to read it."""

    name: str
    value: str
    note: str


def format_scores(scores: Scores) -> str:
    """Return a summary line, the overall scores, and for classes the tables of scores."""
    row_count = format_count(scores["rows"], "row")
    heading = f'Predicting "{scores["target"]}": {row_count}, {scores["method"]}.'
    lines = [heading, *([f"Rule: {scores['rule']}"] if scores.get("rule") else [])]
    formatters = [_format_summaries]
    if scores["task"] == "classify":
        formatters += [_format_class_scores, _format_confusion_matrix]
    if "thresholds" in scores:
        formatters.append(_format_thresholds)
    if "feature_importances" in scores:
        formatters.append(_format_importances)
    heading = "\n".join(map(replace_unprintable, lines))
    return "\n\n".join([heading, *(each(scores) for each in formatters)])


def summarize_scores(scores: Scores) -> list[ScoreSummary]:
    """Return the overall scores, beginning with the one that the model's rule optimizes."""
    if scores["task"] == "regress":
        return _summarize_errors(scores)
    low, high = scores["accuracy_interval"]
    accuracy = ScoreSummary(
        "Accuracy",
        format_score(scores["accuracy"]),
        f"95% interval {low:.1%} to {high:.1%}; always predicting "
        f"{_quote(scores['baseline_label'])} gets {scores['baseline_accuracy']:.1%}",
    )
    class_count = sum(each["rows"] > 0 for each in scores["classes"])
    balanced = ScoreSummary(
        "Balanced accuracy",
        format_score(scores["balanced_accuracy"]),
        f"the mean recall of the classes; chance is {1 / class_count:.1%}",
    )
    if scores["objective"] == "accuracy":
        return [accuracy, balanced, *_summarize_ranking(scores)]
    accuracy = accuracy._replace(note=f"not what this rule optimizes; {accuracy.note}")
    if scores["objective"] == "cost":
        return [*_summarize_cost(scores), *_summarize_ranking(scores), balanced, accuracy]
    return [balanced, *_summarize_ranking(scores), accuracy]


def format_score(score: float | None, specification: str = ".1%") -> str:
    """Return a score, by default as a percentage, or a dash if it is undefined."""
    return "-" if score is None else format(score, specification)


def describe_importance(objective: str) -> str:
    """Return the quantity that an importance measures, with its unit."""
    return {
        "accuracy": "Decrease in accuracy, in percentage points",
        "balanced_accuracy": "Decrease in balanced accuracy, in percentage points",
        "cost": "Increase in cost per row",
        "rmse": "Increase in RMSE, in the target's units",
    }[objective]


def get_importance_scale(objective: str) -> int:
    """Return the factor from an importance to the unit of `describe_importance`."""
    return 100 if objective.endswith("accuracy") else 1


def format_importances(scores: Scores) -> list[tuple[str, str]]:
    """Return each importance and its 95% margin of error, all with the same decimals."""
    scale = get_importance_scale(scores["objective"])
    errors = scores["feature_importance_errors"]
    pairs = [
        (scale * value, scale * Z_95 * errors[name])
        for name, value in scores["feature_importances"].items()
    ]
    max_abs = max(abs(value) for pair in pairs for value in pair) or 1
    decimals = 1 if scale > 1 else max(2 - math.floor(math.log10(max_abs)), 0)
    return [(f"{value:z,.{decimals}f}", f"±{margin:,.{decimals}f}") for value, margin in pairs]


def _summarize_errors(scores: Scores) -> list[ScoreSummary]:
    def format_error(key: str) -> str:
        return f"{scores[key]:,.0f}" if 1e3 <= scores[key] < 1e15 else f"{scores[key]:.4g}"

    unit = f"in units of {_quote(scores['target'])}, lower is better"
    baseline = f"always predicting the mean gets {format_error('baseline_rmse')}"
    return [
        ScoreSummary("Root mean squared error (RMSE)", format_error("rmse"), f"{unit}; {baseline}"),
        ScoreSummary("Mean absolute error (MAE)", format_error("mae"), unit),
        ScoreSummary(
            "Variance explained (R²)",
            format_score(scores["r2"], ".3f"),
            "higher is better: 0 is the mean, 1 is perfect",
        ),
        ScoreSummary(
            "Interval coverage",
            format_score(scores["range_coverage"]),
            f"true values within their prediction interval; the aim is {COVERAGE:.0%}",
        ),
    ]


def _summarize_cost(scores: Scores) -> list[ScoreSummary]:
    label = _quote(scores["positive"])
    weighting = ", classes weighted equally" if scores["balance"] else ""
    return [
        ScoreSummary(
            "Cost per row",
            format_score(scores["cost"], "#.3g"),
            f"lower is better; the best constant decision costs {scores['baseline_cost']:#.3g}. "
            f"At this threshold a missed {label} costs {scores['false_negative_cost']:,.4g} and "
            f"a false {label} 1{weighting}",
        ),
        ScoreSummary("Recall", format_score(scores["recall"]), f"of the {label} rows are found"),
        ScoreSummary(
            "Precision", format_score(scores["precision"]), f"of the {label} predictions are right"
        ),
    ]


def _summarize_ranking(scores: Scores) -> list[ScoreSummary]:
    """Return F1 and the scores of the probabilities, as far as they are defined."""
    subject = f"for {_quote(scores['positive'])}" if "positive" in scores else "mean over classes"
    baseline = scores["baseline_log_loss"]
    log_loss_note = f"in nats, lower is better; the class frequencies get {baseline:.3f}"
    if count := scores["zero_probability_rows"]:
        log_loss_note += (
            f". It is inflated by {format_count(count, 'row')} whose true class had no vote"
        )
    summaries = [
        ("F1", "f1", f"{subject}; 0 to 1, higher is better"),
        (
            "Area under the ROC curve (AUC)",
            "auc",
            f"{subject}; higher is better: 0.5 is chance, 1 is perfect",
        ),
        ("Average precision", "average_precision", f"{subject}; 0 to 1, higher is better"),
        ("Log loss", "log_loss", log_loss_note),
    ]
    return [
        ScoreSummary(name, format(scores[key], ".3f"), note)
        for name, key, note in summaries
        if scores[key] is not None
    ]


def _format_summaries(scores: Scores) -> str:
    summaries = summarize_scores(scores)
    name_width, value_width, _ = measure_column_widths(summaries)
    lines = []
    for name, value, note in summaries:
        prefix = f"{name:{name_width}}  {value:>{value_width}}  "
        indent = " " * len(prefix)
        lines.append(
            textwrap.fill(note, LINE_WIDTH, initial_indent=prefix, subsequent_indent=indent)
        )
    return "\n".join(lines)


def _format_importances(scores: Scores) -> str:
    names = abbreviate_names(scores["feature_importances"])
    rows = [[name, *texts] for name, texts in zip(names, format_importances(scores), strict=True)]
    quantity = describe_importance(scores["objective"])
    heading = f"{quantity}, when a column is shuffled among the held-out rows"
    return f"{heading}\n" + format_table(["column", "importance", "95% margin"], rows)


def _format_class_scores(scores: Scores) -> str:
    classes = scores["classes"]
    if len(classes) > MAX_PRINTED_CLASSES:
        classes = sorted(classes, key=lambda entry: -entry["rows"])[:MAX_PRINTED_CLASSES]
    rows = [[entry["label"], *_format_class_entry(entry), entry["rows"]] for entry in classes]
    return format_table(["class", "precision", "recall", "F1", "rows"], rows)


def _format_confusion_matrix(scores: Scores) -> str:
    labels, matrix = scores["labels"], scores["confusion_matrix"]
    if len(labels) > MAX_PRINTED_CLASSES:
        return "These are the largest classes. --json and to_dict() have them all."
    rows = [[label, *counts] for label, counts in zip(labels, matrix, strict=True)]
    return "Confusion matrix\n" + format_table(["actual \\ predicted", *labels], rows)


def _format_thresholds(scores: Scores) -> str:
    heading = replace_unprintable(f'Predicting "{scores["positive"]}" from this share of the vote')
    rows = [
        [
            f"{each['threshold']:g}{' (in use)' * (each['threshold'] == scores['threshold'])}",
            *_format_class_entry(each),
        ]
        for each in scores["thresholds"]
    ]
    return f"{heading}\n" + format_table(["threshold", "precision", "recall", "F1"], rows)


def _format_class_entry(entry: Scores) -> list[str]:
    precision, recall = format_score(entry["precision"]), format_score(entry["recall"])
    return [precision, recall, format_score(entry["f1"], ".3f")]


def _quote(name: object) -> str:
    return f'"{truncate_text(name)}"'
