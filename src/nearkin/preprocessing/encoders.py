"""Encoders from one column's values to features, on a scale that all columns share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nearkin.preprocessing.row_hashing import hash_rows
from nearkin.preprocessing.schema import Column, FeatureType

SCALES = ("none", "standard", "minmax", "robust")
KNOT_COUNT = 65
# Two values this far apart have about the variance of a robustly scaled number.
BINARY_DISTANCE = 1.5
MAX_ONE_HOT_LEVELS = 32  # With more levels, only the frequent ones get a feature each.
MAX_TARGET_FEATURES = 8
MAX_CATEGORY_FEATURES = 2 * MAX_ONE_HOT_LEVELS + MAX_TARGET_FEATURES
_MIN_RANGE = 1e-100


@dataclass(frozen=True, eq=False)
class NumericEncoder:
    """Maps a number to `(x - origin) / unit`, plus its rank interpolated at `knots`, if any.

    A missing value becomes `fill`, and sets a second feature if `has_missing_indicator`.
    """

    fill: float
    has_missing_indicator: bool
    origin: float = 0.0
    unit: float = 1.0
    knots: np.ndarray = field(default_factory=lambda: np.empty(0))
    ranks: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def fit(cls, values: np.ndarray, scale: str) -> NumericEncoder:
        """Fit to `values`, with NaN if missing. `scale` is one of `SCALES`, or "radians"."""
        is_missing = np.isnan(values)
        present = np.sort(values[~is_missing]) if not is_missing.all() else np.zeros(1)
        minimum, value_range = float(present[0]), float(present[-1] - present[0])
        median, has_missing = float(present[len(present) // 2]), bool(is_missing.any())
        if scale == "none":
            return cls(median, has_missing)
        if scale == "radians":
            return cls(median, False, unit=180 / np.pi)
        if value_range < _MIN_RANGE:
            return cls(median, has_missing, minimum)
        if scale == "standard":
            return cls(median, has_missing, float(present.mean()), float(present.std()))
        if scale == "minmax":
            return cls(median, has_missing, minimum, value_range)
        if ((present == present[0]) | (present == present[-1])).all():
            return cls(median, has_missing, minimum, value_range / BINARY_DISTANCE)
        knots = np.unique(present[np.arange(KNOT_COUNT) * (len(present) - 1) // (KNOT_COUNT - 1)])
        # Ranks separate the bulk of a skewed column; the linear term separates its tails.
        ranks = np.searchsorted(present, knots) + np.searchsorted(present, knots, "right")
        return cls(median, has_missing, minimum, value_range / 2, knots, ranks / len(present))

    @property
    def feature_count(self) -> int:
        return 1 + self.has_missing_indicator


class NumericBlockEncoder:
    """Applies several numeric encoders at once, which saves many NumPy calls on a wide table.

    `offsets` has the index of each column's first feature.
    """

    def __init__(self, encoders: Sequence[NumericEncoder], offsets: np.ndarray) -> None:
        self._fills = np.array([[encoder.fill] for encoder in encoders])
        self._origins = np.array([[encoder.origin] for encoder in encoders])
        self._units = np.array([[encoder.unit] for encoder in encoders])
        self._ranked = [(i, encoder) for i, encoder in enumerate(encoders) if len(encoder.knots)]
        self._indicator_columns = np.flatnonzero([e.has_missing_indicator for e in encoders])
        self._offsets, self._indicator_offsets = offsets, offsets[self._indicator_columns] + 1

    def encode(self, columns: Sequence[np.ndarray], features: np.ndarray) -> None:
        """Write the features of `columns` into the whole feature matrix `features`."""
        values = np.array(columns, np.float64)
        is_missing = np.isnan(values)
        np.copyto(values, self._fills, where=is_missing)
        scaled = values - self._origins
        scaled /= self._units
        for index, encoder in self._ranked:
            scaled[index] += np.interp(values[index], encoder.knots, encoder.ranks)
        features.T[self._offsets] = scaled
        features.T[self._indicator_offsets] = is_missing[self._indicator_columns]


@dataclass(frozen=True, eq=False)
class CategoricalEncoder:
    """Maps each level to a row of `features`. The last row is for unseen levels."""

    features: np.ndarray

    @classmethod
    def fit(cls, column: Column, scale: str, target_encoder: TargetEncoder) -> CategoricalEncoder:
        """Fit a one-hot encoding, plus a target encoding for a high-cardinality column."""
        counts = np.bincount(column.values, minlength=len(column.levels) + 1)
        uses_target = is_high_cardinality(column)
        min_count = len(column.values) / (2 * MAX_ONE_HOT_LEVELS) if uses_target else 0
        one_hot_levels = np.flatnonzero(counts > min_count)
        features = (np.arange(len(counts))[:, None] == one_hot_levels).astype(np.float64)
        if uses_target:
            return cls(np.hstack([features, target_encoder.encode_levels(column)]))
        if len(one_hot_levels) == 2:  # One feature from 0 to 1, with unseen levels at 0.5.
            features = (1 + features[:, 1:] - features[:, :1]) / 2
            features *= BINARY_DISTANCE if scale == "robust" else 1
        return cls(features)

    @property
    def feature_count(self) -> int:
        return int(self.features.shape[1])

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write the features of the level codes `values` into `out`."""
        out[:] = self.features.take(values, axis=0)


@dataclass(frozen=True, eq=False)
class VectorEncoder:
    """Scales a vector as a whole, which keeps its geometry. A missing vector becomes `fill`."""

    fill: np.ndarray
    origin: np.ndarray
    unit: float

    @classmethod
    def fit(cls, values: np.ndarray, scale: str) -> VectorEncoder:
        """Fit to one vector per row, with NaN if missing."""
        mean = np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)
        if scale == "none":
            return cls(mean, np.zeros_like(mean), 1.0)
        rms_norm = float(np.sqrt(np.nansum((values - mean) ** 2) / len(values)))
        return cls(mean, mean, rms_norm / 2 or 1.0)

    @property
    def feature_count(self) -> int:
        return len(self.fill)

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write the scaled vectors into `out`."""
        out[:] = (np.where(np.isnan(values), self.fill, values) - self.origin) / self.unit


@dataclass(frozen=True, eq=False)
class TargetEncoder:
    """Encodes levels by their mean target, using only the rows at `train_indices`."""

    targets: np.ndarray
    class_count: int
    train_indices: np.ndarray

    def encode_levels(self, column: Column) -> np.ndarray:
        """Return each level's standardized mean target, shrunk toward zero.

        This is the random-effects estimate: a level of m rows keeps m / (m + noise / signal) of
        its mean. A column that is independent of the target has no signal, and gets zeros.
        """
        codes, targets = column.values[self.train_indices], self._standardize_targets()
        counts = np.bincount(codes, minlength=len(column.levels) + 1)[:, None]
        sums = np.column_stack([np.bincount(codes, target, len(counts)) for target in targets.T])
        row_count, level_count = len(codes), int(np.count_nonzero(counts))
        between_squares = (sums**2 / np.maximum(counts, 1)).sum()
        noise = max((targets**2).sum() - between_squares, 1e-9) / max(row_count - level_count, 1)
        chance_squares = noise * (level_count + 2 * np.sqrt(2 * level_count))
        signal = (between_squares - chance_squares) / row_count
        return sums / (counts + max(noise / signal, 1)) if signal > 0 else np.zeros_like(sums)

    def _standardize_targets(self) -> np.ndarray:
        train_targets = self.targets[self.train_indices]
        targets = embed_targets(train_targets, self.class_count, MAX_TARGET_FEATURES)
        centered = targets - targets.mean(axis=0)
        return np.asarray(centered / (np.sqrt((centered**2).sum() / len(centered)) or 1.0))


Encoder = NumericEncoder | CategoricalEncoder | VectorEncoder


def embed_targets(targets: np.ndarray, class_count: int, max_dimension: int) -> np.ndarray:
    """Return numeric targets or equidistant classes as rows of up to `max_dimension` numbers.

    More than `max_dimension` classes get random bits, which are nearly equidistant.
    """
    if class_count <= 2:
        return targets[:, None].astype(np.float64)
    if class_count <= max_dimension:
        return np.asarray(np.eye(class_count)[targets])
    return np.asarray(
        (hash_rows([targets])[:, None] >> np.arange(max_dimension, dtype=np.uint64) & 1) * 1.0
    )


def is_high_cardinality(column: Column) -> bool:
    """Return whether the column has too many levels to encode without the target."""
    return len(column.levels) > MAX_ONE_HOT_LEVELS


def fit_encoder(column: Column, scale: str, target_encoder: TargetEncoder) -> Encoder:
    """Fit the encoder for a column of any feature type but text."""
    if column.feature_type == FeatureType.CATEGORY:
        return CategoricalEncoder.fit(column, scale, target_encoder)
    if column.feature_type == FeatureType.VECTOR:
        return VectorEncoder.fit(column.values, scale)
    return NumericEncoder.fit(column.values, scale)
