"""Detection of new rows that lie far from the training data, where a prediction extrapolates."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from nearkin.formatting import CELL_DIGITS, format_distance, format_value
from nearkin.model.predictor import Predictor
from nearkin.preprocessing.schema import FeatureType
from nearkin.search import Index

# A row is far if its nearest neighbor is this many times as far as that of 99% of a sample,
MAX_DISTANCE_RATIO = 1.5
SAMPLE_SIZE = 200
# or if a value is outside its column's training range by this many times the range's width.
MAX_RANGE_EXCESS = 2
SCREENING_SIZE = 12
MAX_DESCRIBED_COLUMNS = 3


class NoveltyDetector:
    """Flags rows by their nearest neighbor's distance, and by each numeric column's range.

    The distance alone would miss an impossible value in a column with a small learned weight.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._data = predictor, predictor.data

    def flag_rows(self, columns: list[np.ndarray], nearest_distances: np.ndarray) -> np.ndarray:
        """Return whether each row of `columns` is far from the training data."""
        is_far = self._exceeds_distance(nearest_distances)
        for index in self._ranges:
            is_far |= self._exceeds_range(index, columns[index])
        return is_far

    def describe_row(self, row: list[np.ndarray], nearest_distance: float) -> list[str]:
        """Return a note on why `flag_rows` flags one row, or no note if it does not."""
        indices = [index for index in self._ranges if self._exceeds_range(index, row[index])[0]]
        reasons = [self._describe_value(i, row[i][0]) for i in indices[:MAX_DESCRIBED_COLUMNS]]
        if self._exceeds_distance(np.array([nearest_distance]))[0]:
            reasons.append(
                f"its nearest neighbor is {format_distance(nearest_distance)} away, where nearly "
                f"all training rows have one within {format_distance(self._typical_distance)}"
            )
        if not reasons:
            return []
        return [f"This row lies far from all training data: {'; '.join(reasons)}."]

    def _exceeds_distance(self, distances: np.ndarray) -> np.ndarray:
        # For a few ordinary rows, the bound saves a search that would take longer than theirs.
        is_far = distances > MAX_DISTANCE_RATIO * self._typical_distance_bound
        return distances > MAX_DISTANCE_RATIO * self._typical_distance if is_far.any() else is_far

    def _measure_sample(self, size: int) -> np.ndarray:
        """Return the nearest-neighbor distance of `size` training rows, outside their groups."""
        if not self._data.max_loo_k:
            return np.empty(0)
        # Training rows are in pseudo-random order, so a prefix is a random sample.
        sample = np.arange(min(len(self._data), size))
        results = self._predictor.voter.find_loo_neighbors(sample, 1, max_count=1)
        return np.array([neighbors.distances[0] for neighbors in results])

    def _exceeds_range(self, column_index: int, values: np.ndarray) -> np.ndarray:
        low, high = self._ranges[column_index]
        margin = MAX_RANGE_EXCESS * (high - low)
        return (values < low - margin) | (values > high + margin)

    def _describe_value(self, column_index: int, value: float) -> str:
        values = np.array([value, *self._ranges[column_index]])
        column = replace(self._data.columns[column_index], values=values)
        text, low, high = (format_value(v, CELL_DIGITS) for v in column.to_series(np.arange(3)))
        return f'"{column.name}" is {text}, where training has {low} to {high}'

    @cached_property
    def _ranges(self) -> dict[int, tuple[float, float]]:
        """The minimum and maximum of each column of numbers or dates that varies, by its index."""
        ranges = {
            index: (float(np.fmin.reduce(column.values)), float(np.fmax.reduce(column.values)))
            for index, column in enumerate(self._data.columns)
            if column.feature_type in (FeatureType.NUMBER, FeatureType.DATE)
        }
        return {index: (low, high) for index, (low, high) in ranges.items() if low < high}

    @cached_property
    def _typical_distance_bound(self) -> float:
        """A lower bound: the 99th percentile of 200 values is at least their third largest."""
        distances = np.sort(self._measure_sample(SCREENING_SIZE))
        return float(distances[-3]) if len(distances) >= 3 else 0.0

    @cached_property
    def _typical_distance(self) -> float:
        """The 99th percentile of the training rows' nearest-neighbor distances."""
        if not len(sample := self._measure_sample(SAMPLE_SIZE)):
            return np.inf
        if distance := np.quantile(sample, 0.99):
            return float(distance)
        # The columns are so discrete that every row has an equal. Use the step between distinct
        # rows, or a value between two training values would be flagged.
        index = self._predictor.voter.neighbor_voter.index
        points = index.train_data[: len(sample)]
        distances, _ = Index(points, index.metric).search_knn(points, len(sample))
        return float(distances.min(axis=1, where=distances > 0, initial=np.inf).max())
