"""The training rows that their neighbors contradict, ranked by the strength of the evidence."""

import numpy as np
import polars as pl

from nearkin.model.predictions import (
    ClassPredictions,
    Predictions,
    build_prediction_frame,
    take_predictions,
)
from nearkin.model.predictor import ALL_CLASSES, ClassPredictor, Predictor

MIN_WIDER_K = 15
MAX_BATCH_PROBABILITIES = 2**22


def compute_severities(
    y_true: np.ndarray, y_pred: np.ndarray, confidence: np.ndarray | None
) -> np.ndarray:
    """Return each row's `confidence` in its prediction or, for numbers, its absolute error."""
    # Equal votes can differ by the rounding error of their sums.
    return np.asarray(np.abs(y_pred - y_true) if confidence is None else confidence.round(12))


def rank_loo_errors(
    predictor: Predictor, row_count: int
) -> tuple[np.ndarray, Predictions, np.ndarray]:
    """Return the mispredicted rows among the first `row_count`, with predictions and severities.

    The most severe come first. Among equal votes, a wider vote for the row's label decides.
    """
    data = predictor.data
    k = min(predictor.pipeline.k, data.max_loo_k)
    predictions: Predictions = predictor.predict_loo_by_k(np.arange(row_count), [k])
    wrong = np.flatnonzero(predictions.values[:, 0] != data.targets[:row_count])
    predictions = take_predictions(predictions, (wrong, 0))
    confidence = predictions.confidence if isinstance(predictions, ClassPredictions) else None
    severities = compute_severities(data.targets[wrong], predictions.values, confidence)
    support = np.zeros(len(wrong))
    if isinstance(predictor, ClassPredictor) and len(wrong):
        support = _compute_label_support(predictor, wrong, max(3 * k, MIN_WIDER_K))
    order = np.lexsort((data.row_numbers[wrong], support, -severities))
    return wrong[order], take_predictions(predictions, order), severities[order]


def build_error_frame(predictor: Predictor) -> pl.DataFrame:
    """Return the result of `Model.find_label_errors`."""
    data = predictor.data
    row_indices, predictions, severities = rank_loo_errors(predictor, len(data))
    y_true = data.targets[row_indices]
    frame = pl.DataFrame(
        {"row": data.row_numbers[row_indices], "label": data.target.to_series(y_true)}
    ).hstack(build_prediction_frame(data, predictions))
    if isinstance(predictions, ClassPredictions):
        return frame.with_columns(confidence=severities)
    is_outside = (y_true < predictions.lower) | (y_true > predictions.upper)
    return frame.with_columns(error=severities).filter(is_outside)


def _compute_label_support(
    predictor: ClassPredictor, row_indices: np.ndarray, k: int
) -> np.ndarray:
    """Return the leave-one-out probability of each row's own label, among `k` neighbors."""
    data, parts = predictor.data, []
    size = MAX_BATCH_PROBABILITIES // data.target.class_count + 1
    for batch in np.split(row_indices, range(size, len(row_indices), size)):
        votes = predictor.predict_loo_by_k(batch, [min(k, data.max_loo_k)], ALL_CLASSES)
        parts.append(votes.probabilities[np.arange(len(batch)), 0, data.targets[batch]])
    return np.concatenate(parts).round(12)
