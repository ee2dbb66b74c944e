"""Attribution of a prediction to columns, by marginalizing out one column at a time.

The mean prediction over copies of a row in which one column takes other values is the prediction
with that column unknown (Robnik-Šikonja and Kononenko, 2008). It needs no second index.
"""

from typing import NamedTuple, Self

import numpy as np

from nearkin.model.predictions import ClassPredictions, Predictions
from nearkin.model.predictor import ClassPredictor, Predictor
from nearkin.preprocessing.schema import Column, FeatureType

MAX_PERTURBED_ROWS = 256
MAX_VALUES_PER_COLUMN = 32
BACKGROUND_ROW_COUNT = 2048
MAX_DRIVERS = 3
MIN_EFFECT = 0.02  # In probability, or in standard deviations of the target.
MIN_RELATIVE_EFFECT = 0.25  # As a fraction of the largest effect.


class BackgroundSample(NamedTuple):
    """Evenly spaced quantiles of a column's training values, and the weight of each."""

    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_column(cls, column: Column, size: int) -> Self:
        """Draw `size` values from a column, and merge those that are equal."""
        sample = column.values[:BACKGROUND_ROW_COUNT]  # Training rows are in pseudo-random order.
        indices = (2 * np.arange(size) + 1) * len(sample) // (2 * size)
        if column.feature_type in (FeatureType.TEXT, FeatureType.VECTOR):
            return cls(sample[indices], np.full(size, 1 / size))
        values, counts = np.unique(np.sort(sample)[indices], return_counts=True)
        return cls(values, counts / size)


class FeatureAttributor:
    """Finds the columns without which a prediction would change most."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, columns = predictor, predictor.data.columns
        self._names = [column.name for column in columns]
        size = min(max(MAX_PERTURBED_ROWS // len(columns), 1), MAX_VALUES_PER_COLUMN)
        self._samples = [BackgroundSample.from_column(column, size) for column in columns]
        self._offsets = np.cumsum([0, *(len(sample.values) for sample in self._samples)])
        self._target_scale = float(predictor.data.targets.std()) or 1.0

    def find_drivers(self, row: list[np.ndarray], predictions: Predictions) -> dict[str, float]:
        """Return the most influential columns for one row, whose prediction is `predictions`.

        Each has the probability of the predicted class, or the predicted number, with that column
        unknown. A column that is evidence against the predicted class is no driver.
        """
        if len(self._names) == 1:
            return {}
        perturbed = self._perturb_row(row)
        match self._predictor, predictions:
            case ClassPredictor() as predictor, ClassPredictions(code, confidence):
                probabilities = predictor.predict(perturbed, [int(code)]).probabilities[:, 0]
                marginals = self._average_by_column(probabilities)
                effects = confidence - marginals
            case predictor, _:
                marginals = self._average_by_column(predictor.predict(perturbed).values)
                effects = np.abs(predictions.values - marginals) / self._target_scale
        min_effect = max(MIN_EFFECT, MIN_RELATIVE_EFFECT * effects.max())
        strongest = np.argsort(-effects, kind="stable")[:MAX_DRIVERS]
        return {self._names[i]: float(marginals[i]) for i in strongest if effects[i] >= min_effect}

    def _perturb_row(self, row: list[np.ndarray]) -> list[np.ndarray]:
        """Return a block of copies of `row` for each column, with its background values."""
        copies = [np.repeat(value, self._offsets[-1], axis=0) for value in row]
        for index, sample in enumerate(self._samples):
            copies[index][self._offsets[index] : self._offsets[index + 1]] = sample.values
        return copies

    def _average_by_column(self, outputs: np.ndarray) -> np.ndarray:
        blocks = zip(np.split(outputs, self._offsets[1:-1]), self._samples, strict=True)
        return np.array([block @ sample.weights for block, sample in blocks])
