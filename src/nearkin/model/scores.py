"""Scores of predictions against true targets."""

from typing import NamedTuple

import numpy as np

Z_95 = 1.959964
MIN_PROBABILITY = float(np.finfo(np.float64).eps)  # scikit-learn's log loss clips here too.
MAX_CALIBRATION_BINS = 10
MIN_CALIBRATION_BIN_ROWS = 20


class ThresholdCounts(NamedTuple):
    """The positives that are predicted at each distinct probability, from the highest down."""

    true_positives: np.ndarray
    false_positives: np.ndarray

    @property
    def recalls(self) -> np.ndarray:
        """The true positive rates."""
        return np.asarray(self.true_positives / self.true_positives[-1])

    @property
    def precisions(self) -> np.ndarray:
        """The fractions of the predicted positives that are true."""
        return np.asarray(self.true_positives / (self.true_positives + self.false_positives))


class CalibrationBins(NamedTuple):
    """Each bin's mean predicted probability, observed frequency, and number of rows."""

    probabilities: np.ndarray
    frequencies: np.ndarray
    row_counts: np.ndarray


def compute_rmse(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    """Return the root mean squared error."""
    return float(np.sqrt(np.mean((y_pred - y_true) ** 2)))


def compute_confusion_matrix(
    y_true: np.ndarray, y_pred: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Return the count of each pair of class indices, with a row for each true class."""
    pairs = np.ravel_multi_index((y_true, y_pred), shape)
    return np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape)


def compute_class_scores(
    correct_count: int, predicted_count: int, true_count: int
) -> dict[str, float | None]:
    """Return the precision, recall and F1 of one class. Each is None where it is undefined."""
    total_count = predicted_count + true_count
    return {
        "precision": float(correct_count / predicted_count) if predicted_count else None,
        "recall": float(correct_count / true_count) if true_count else None,
        "f1": float(2 * correct_count / total_count) if total_count else None,
    }


def compute_accuracy_interval(is_correct: np.ndarray, groups: np.ndarray) -> list[float]:
    """Return Wilson's 95% interval, with the effective sample size of rows in `groups`."""
    accuracy, row_count = is_correct.mean(), len(is_correct)
    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    variance = np.sum(np.bincount(group_indices, is_correct - accuracy) ** 2) / row_count**2
    n = row_count**2 / float(np.sum(sizes**2))
    if variance > 0:
        n = accuracy * (1 - accuracy) / variance * (len(sizes) - 1) / len(sizes) + 1
        n = min(row_count, n)
    return compute_wilson_interval(accuracy, n)


def compute_wilson_interval(proportion: float, n: float) -> list[float]:
    """Return Wilson's 95% interval for a proportion of `n` independent rows."""
    center = proportion + Z_95**2 / (2 * n)
    margin = Z_95 * np.sqrt(proportion * (1 - proportion) / n + Z_95**2 / (4 * n**2))
    low, high = np.array([center - margin, center + margin]) / (1 + Z_95**2 / n)
    return [float(np.clip(low, 0, proportion)), float(np.clip(high, proportion, 1))]


def compute_auc(is_positive: np.ndarray, probabilities: np.ndarray) -> float | None:
    """Return the area under the ROC curve, or None if only one class occurs."""
    negatives, positives = np.sort(probabilities[~is_positive]), probabilities[is_positive]
    if not (len(negatives) and len(positives)):
        return None
    # The mean of the two ranks counts a tie as half.
    ranks = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, "right")
    return float(ranks.mean() / 2 / len(negatives))


def count_by_threshold(is_positive: np.ndarray, probabilities: np.ndarray) -> ThresholdCounts:
    """Return the points of the ROC and precision-recall curves. Equal probabilities are one."""
    _, ranks = np.unique(-probabilities, return_inverse=True)
    true_positives = np.bincount(ranks, is_positive).cumsum()
    return ThresholdCounts(true_positives, np.bincount(ranks).cumsum() - true_positives)


def compute_average_precision(is_positive: np.ndarray, probabilities: np.ndarray) -> float | None:
    """Return the mean precision, weighted by the steps in recall, or None with no positive."""
    if not is_positive.any():
        return None
    counts = count_by_threshold(is_positive, probabilities)
    return float(np.sum(np.diff(counts.recalls, prepend=0) * counts.precisions))


def compute_log_loss(true_probabilities: np.ndarray) -> float:
    """Return the mean negative natural logarithm of each row's probability for its true class."""
    return abs(float(np.log(np.maximum(true_probabilities, MIN_PROBABILITY)).mean()))


def compute_calibration(is_positive: np.ndarray, probabilities: np.ndarray) -> CalibrationBins:
    """Bin the rows by probability into equal widths, and merge each small bin into the next."""
    # Rounding keeps equal votes in one bin, where their sums differ in the last bit.
    bins = np.minimum((probabilities * MAX_CALIBRATION_BINS).round(9), MAX_CALIBRATION_BINS - 1)
    counts, *sums = (
        np.bincount(bins.astype(int), values) for values in (None, probabilities, is_positive)
    )
    starts = [0]
    for index in range(1, len(counts)):
        smaller_count = min(counts[starts[-1] : index].sum(), counts[index:].sum())
        if smaller_count >= MIN_CALIBRATION_BIN_ROWS:
            starts.append(index)
    row_counts = np.add.reduceat(counts, starts)
    means, frequencies = np.add.reduceat(sums, starts, axis=1) / row_counts
    return CalibrationBins(means, frequencies, row_counts)


def meets_threshold(probabilities: np.ndarray, threshold: float) -> np.ndarray:
    """Compare with a tolerance, because 3 votes in 10 can sum to 0.29999..."""
    return probabilities >= threshold * (1 - 1e-12)
