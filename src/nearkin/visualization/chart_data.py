"""The inputs of the charts, which are the same for a model, an estimator and an evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from nearkin.formatting import abbreviate_names
from nearkin.model import Evaluation
from nearkin.model.labels import Label
from nearkin.model.scores import compute_confusion_matrix
from nearkin.visualization.style import MAX_NAMED_CLASSES


@dataclass(frozen=True)
class ScoreCurves:
    """One or more curves of a score against `ks`, by their label in the legend."""

    score_name: str
    ks: list[int]
    curves: dict[str, ArrayLike]


@dataclass(frozen=True, eq=False)
class ClassResults:
    """True and predicted classes, as indices into `labels`.

    Attributes
    ----------
    probabilities
        Each row's probability by class index, for some or all of the classes.
    confidence
        The probability of each row's predicted class.
    positive
        The class that the curves are drawn for. With None, there is one for each large class.
    rule, threshold, balance
        The decision rule in words, and its parts.
    """

    target_name: str
    y_true: np.ndarray
    y_pred: np.ndarray
    labels: Sequence[Label]
    probabilities: dict[int, np.ndarray] = field(default_factory=dict)
    confidence: np.ndarray | None = None
    positive: int | None = None
    rule: str | None = None
    threshold: float | None = None
    balance: bool = False


@dataclass(frozen=True, eq=False)
class NumericResults:
    """True and predicted numbers. A prediction is NaN where no row voted."""

    target_name: str
    y_true: np.ndarray
    y_pred: np.ndarray


type LabeledPredictions = ClassResults | NumericResults


def extract_predictions(evaluation: Evaluation) -> LabeledPredictions:
    """Return the true and predicted values of an evaluation."""
    fields = evaluation.target, evaluation.actual, evaluation.predicted
    if evaluation.labels:
        return ClassResults(
            *fields,
            labels=evaluation.labels,
            probabilities=evaluation.probabilities,
            confidence=evaluation.confidence,
            positive=evaluation.positive,
            rule=evaluation.rule,
            threshold=evaluation.threshold,
            balance=evaluation.objective.balance,
        )
    return NumericResults(*fields)


def compute_pooled_matrix(
    results: ClassResults, max_label_length: int
) -> tuple[np.ndarray, list[str], list[str]]:
    """Return the confusion matrix with its row and column labels. Rare classes are pooled."""
    frequencies = np.bincount(np.concatenate([results.y_true, results.y_pred]))
    class_count = np.count_nonzero(frequencies)
    named = np.sort(np.argsort(-frequencies, kind="stable")[: min(class_count, MAX_NAMED_CLASSES)])
    pooled_index = len(named)
    matrix_indices = np.full(len(frequencies), pooled_index)
    matrix_indices[named] = np.arange(len(named))
    rows, columns = matrix_indices[results.y_true], matrix_indices[results.y_pred]
    names = [results.labels[index] for index in named]
    row_labels = column_labels = abbreviate_names(names, max_label_length)
    if class_count > len(named):
        # Confusing two pooled classes is an error, so it must stay off the diagonal.
        columns += (columns == pooled_index) & (results.y_true != results.y_pred)
        row_labels = [*row_labels, "(others)"]
        column_labels = [*column_labels, "(others, right)", "(others, wrong)"]
    counts = compute_confusion_matrix(rows, columns, (len(row_labels), len(column_labels)))
    return counts, row_labels, column_labels
