"""`Evaluation`: predictions for held-out rows, and their scores."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import Any, Self, overload

import numpy as np

from nearkin.model.importance import PermutationImportance
from nearkin.model.labels import Label
from nearkin.model.objective import Objective
from nearkin.model.rendering import Scores, format_scores
from nearkin.model.scores import (
    compute_accuracy_interval,
    compute_auc,
    compute_average_precision,
    compute_class_scores,
    compute_confusion_matrix,
    compute_log_loss,
    compute_rmse,
    meets_threshold,
)

THRESHOLDS = (0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
MAX_CONFUSION_CLASSES = 1000


class _Score[T]:
    # An attribute with the value of the key of its name in `to_dict`, or None without that key.

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: Evaluation, owner: type) -> T | None: ...
    def __get__(self, instance: Evaluation | None, owner: type) -> Self | T | None:
        return self if instance is None else instance._scores.get(self._name)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """A model's predictions for held-out rows, and their scores. Print it for a summary.

    A score is None where it is undefined, or does not apply to the task. Proportions are fractions.

    Attributes
    ----------
    accuracy, baseline_accuracy, balanced_accuracy : float
        The fraction predicted correctly; that of the majority class; the mean recall.
    accuracy_interval : list of float
        The bounds of the accuracy's 95% confidence interval.
    precision, recall, f1, auc, average_precision : float
        For the class `positive` or, without one, the unweighted mean over the classes, each against
        the rest. Over 30 classes have no mean `auc` or `average_precision`.
    log_loss, baseline_log_loss : float
        In nats; the baseline predicts the class frequencies.
    cost, baseline_cost : float
        With a threshold t, the mean cost if a false positive costs 1 and a false negative
        (1 - t) / t; the baseline makes the cheaper decision for all rows.
    confusion_matrix : list of list of int
        Actual by predicted class, for up to 1,000 classes.
    rmse, baseline_rmse, mae : float
        The root mean squared error, that of the mean, and the mean absolute error.
    r2, range_coverage : float
        The variance explained, and the fraction of rows within their prediction interval.
    target : str
        The column that was predicted.
    method : str
        Which rows were scored, and how they were held out.
    labels : list
        The classes, as written; empty for regression.
    row_numbers : ndarray
        The scored rows' numbers in their table, from 1 below the header.
    actual, predicted : ndarray
        Indices into `labels`, or numbers.
    baseline : ndarray
        The prediction of the majority-class or mean baseline.
    groups : ndarray
        Equal for rows that are not independent, which widens the confidence interval.
    notes : list of str
        Caveats on the scores.
    confidence, true_probabilities : ndarray or None
        The probability of each row's predicted class, and that of its actual class.
    probabilities : dict of int to ndarray
        Each row's probability by class index, for the 30 largest classes and `positive`.
    ranges : ndarray of shape (n_rows, 2) or None
        The prediction intervals of a numeric target.
    positive : int or None
        The index of the class that AUC and the thresholds refer to.
    threshold : float or None
        The model's threshold.
    rule : str or None
        The threshold and the balancing of classes in words, if either is in use.
    """

    target: str
    method: str
    labels: list[Label]
    row_numbers: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    baseline: np.ndarray
    groups: np.ndarray
    notes: list[str]
    objective: Objective
    importance: PermutationImportance
    confidence: np.ndarray | None = None
    true_probabilities: np.ndarray | None = None
    probabilities: dict[int, np.ndarray] = field(default_factory=dict)
    ranges: np.ndarray | None = None
    positive: int | None = None
    threshold: float | None = None
    rule: str | None = None

    accuracy = _Score[float]()
    accuracy_interval = _Score[list[float]]()
    baseline_accuracy = _Score[float]()
    balanced_accuracy = _Score[float]()
    precision = _Score[float]()
    recall = _Score[float]()
    f1 = _Score[float]()
    auc = _Score[float]()
    average_precision = _Score[float]()
    log_loss = _Score[float]()
    baseline_log_loss = _Score[float]()
    cost = _Score[float]()
    baseline_cost = _Score[float]()
    confusion_matrix = _Score[list[list[int]]]()
    rmse = _Score[float]()
    baseline_rmse = _Score[float]()
    mae = _Score[float]()
    r2 = _Score[float]()
    range_coverage = _Score[float]()

    @property
    def positive_probabilities(self) -> np.ndarray | None:
        """Each row's probability of the class `positive`, if there is one."""
        return None if self.positive is None else self.probabilities[self.positive]

    @property
    def feature_importances(self) -> dict[str, float]:
        """How much the leading score worsens when a column is shuffled among the held-out rows.

        The score is accuracy, balanced accuracy with `balance`, `cost` with a threshold, or RMSE.
        The columns are in order, largest first. They are computed on first access.
        """
        return dict(self.importance.compute().means)

    @property
    def feature_importance_errors(self) -> dict[str, float]:
        """The standard error of each of `feature_importances`."""
        return dict(self.importance.compute().errors)

    def to_dict(self, *, importances: bool = False) -> dict[str, Any]:
        """Return the scores as JSON-serializable values.

        Parameters
        ----------
        importances : bool
            Whether to add `feature_importances` and `feature_importance_errors`.

        Returns
        -------
        dict
            The scores that apply to the task, with those of each class in `classes` and those of
            each threshold in `thresholds`. `objective` names the leading score.
        """
        scores = self._compute_scores()
        if importances:
            scores["feature_importances"] = self.feature_importances
            scores["feature_importance_errors"] = self.feature_importance_errors
        return scores

    def __repr__(self) -> str:
        return format_scores(self._scores)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"

    @cached_property
    def _scores(self) -> Scores:
        return self._compute_scores()

    def _compute_scores(self) -> Scores:
        summary = {
            "target": self.target,
            "task": "classify" if self.labels else "regress",
            "method": self.method,
            "rows": len(self.actual),
            "objective": self.objective.name,
        }
        if self.ranges is not None:
            return summary | self._score_regression(self.ranges)
        return summary | self._score_classes() | self._score_probabilities() | self._score_rule()

    def _score_regression(self, intervals: np.ndarray) -> dict[str, object]:
        residuals, variance = self.predicted - self.actual, self.actual.var()
        is_covered = (intervals[:, 0] <= self.actual) & (self.actual <= intervals[:, 1])
        return {
            "rmse": compute_rmse(self.actual, self.predicted),
            "mae": float(np.abs(residuals).mean()),
            "r2": float(1 - np.mean(residuals**2) / variance) if variance else None,
            "baseline_rmse": compute_rmse(self.actual, self.baseline),
            "range_coverage": float(is_covered.mean()),
        }

    def _score_classes(self) -> dict[str, object]:
        class_count, is_correct = len(self.labels), self.actual == self.predicted
        correct_counts, predicted_counts, true_counts = (
            np.bincount(classes, minlength=class_count)
            for classes in (self.actual[is_correct], self.predicted, self.actual)
        )
        occurs, confusion = true_counts > 0, None
        if class_count <= MAX_CONFUSION_CLASSES:
            shape = class_count, class_count
            confusion = compute_confusion_matrix(self.actual, self.predicted, shape).tolist()
        counts = np.column_stack([correct_counts, predicted_counts, true_counts]).tolist()
        by_class = [compute_class_scores(*each) for each in counts]
        if self.positive is None:
            # As in scikit-learn: over the classes that occur or are predicted, with 0 if undefined.
            present = [each for each in by_class if each["f1"] is not None]
            overall: dict[str, float | None] = {
                key: float(np.mean([each[key] or 0 for each in present])) for key in by_class[0]
            }
        else:
            overall = by_class[self.positive]
        return {
            "accuracy": float(is_correct.mean()),
            "accuracy_interval": compute_accuracy_interval(is_correct, self.groups),
            "baseline_accuracy": float(np.mean(self.actual == self.baseline)),
            "baseline_label": self.labels[np.bincount(self.baseline).argmax()],
            "balanced_accuracy": float(np.mean(correct_counts[occurs] / true_counts[occurs])),
            **overall,
            "labels": self.labels,
            "classes": [
                {"label": label, "rows": int(count)} | scores
                for label, count, scores in zip(self.labels, true_counts, by_class, strict=True)
            ],
            "confusion_matrix": confusion,
        }

    def _score_probabilities(self) -> dict[str, object]:
        assert self.true_probabilities is not None
        frequencies = np.bincount(self.actual) / len(self.actual)
        return {
            "auc": self._average_classes(compute_auc),
            "average_precision": self._average_classes(compute_average_precision),
            "log_loss": compute_log_loss(self.true_probabilities),
            "baseline_log_loss": compute_log_loss(frequencies[self.actual]),
            "zero_probability_rows": int(np.sum(self.true_probabilities == 0)),
        }

    def _average_classes(
        self, compute_score: Callable[[np.ndarray, np.ndarray], float | None]
    ) -> float | None:
        """Return the score of `positive`, or the mean over the classes that occur."""
        classes = np.unique(self.actual).tolist() if self.positive is None else [self.positive]
        if not self.probabilities.keys() >= set(classes):
            return None
        scores = [compute_score(self.actual == i, self.probabilities[i]) for i in classes]
        defined = [score for score in scores if score is not None]
        return float(np.mean(defined)) if defined else None

    def _score_rule(self) -> dict[str, object]:
        objective, y_true = self.objective, self.actual
        scores: dict[str, object] = {
            "rule": self.rule,
            "threshold": self.threshold,
            "balance": objective.balance,
        }
        if self.positive is None:
            return scores
        is_positive, thresholds = y_true == self.positive, []
        for threshold in sorted({*THRESHOLDS, self.threshold or 0.5}):
            is_predicted = meets_threshold(self.probabilities[self.positive], threshold)
            counts = np.sum(is_predicted & is_positive), is_predicted.sum(), is_positive.sum()
            thresholds.append({"threshold": threshold} | compute_class_scores(*counts))
        scores |= {"positive": self.labels[self.positive], "thresholds": thresholds}
        if objective.name == "cost":
            constants = (np.full(len(y_true), index) for index in (self.positive, -1))
            scores["cost"] = objective.compute_mean_loss(y_true, self.predicted)
            scores["baseline_cost"] = min(objective.compute_mean_loss(y_true, c) for c in constants)
            scores["false_negative_cost"] = objective.false_negative_cost
        return scores
