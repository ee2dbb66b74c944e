"""The map from a table's columns to the feature matrix that is searched."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, batched, pairwise

import numpy as np
lazy from scipy.sparse import csr_array, hstack

from nearkin.parallel import Executor
from nearkin.preprocessing.encoders import (
    CategoricalEncoder,
    Encoder,
    NumericBlockEncoder,
    NumericEncoder,
    VectorEncoder,
)
from nearkin.preprocessing.score_model import ScoreModel
from nearkin.preprocessing.tfidf import TfidfEncoder

# A mixing matrix holds multiples of 2^-12 up to 1, and features are rounded to multiples of 2^-21
# up to 2^11. Sums of up to 2^9 such products fit in 53 bits, so the matrix product is exact: it
# does not depend on BLAS's order of summation, the batch, the threads or the CPU.
MIXING_GRID = 2.0**-12
FEATURE_GRID = 2.0**-21
MAX_FEATURE_MAGNITUDE = 2.0**11
MAX_MIXED_FEATURES = 2**8

VARIANCE_SAMPLE_ROWS = 2000
SPREAD_SAMPLE_ROWS = 500
# A block is small enough to stay in cache, and large enough to amortize its calls.
BLOCK_ROWS = 4096
BLOCK_COLUMNS = 24


@dataclass(frozen=True, eq=False)
class FeatureTransformer:
    """Encodes each column, applies a linear transform, and adds TF-IDF vectors or scores.

    Attributes
    ----------
    encoders
        One for each column.
    linear_transform
        Empty; or a weight for each feature; or a square matrix that multiplies the features.
    text_weight
        The norm of each text's vector.
    score_model, score_weight
        Any model of the encoded features whose scores, times the weight, are the last coordinates.
    """

    encoders: list[Encoder | TfidfEncoder]
    linear_transform: np.ndarray = field(default_factory=lambda: np.empty(0))
    text_weight: float = 1.0
    score_model: ScoreModel | None = None
    score_weight: float = 0.0

    def transform(
        self, columns: Sequence[np.ndarray], scores: np.ndarray | None = None
    ) -> np.ndarray | csr_array:
        """Return the feature matrix of `columns`, which is sparse if one of them is text.

        Training rows bring their own `scores`, since `score_model` has seen their targets.
        """
        feature_count, model = self._offsets[-1], self.score_model
        features = np.empty((len(columns[0]), feature_count + (model.score_count if model else 0)))

        def transform_block(start: int) -> None:
            block = slice(start, start + BLOCK_ROWS)
            encoded = self.encode_features([values[block] for values in columns])
            features[block, :feature_count] = self.apply_linear_transform(encoded)
            if model:
                block_scores = model.predict(encoded) if scores is None else scores[block]
                features[block, feature_count:] = block_scores * self.score_weight

        starts = range(0, len(features), BLOCK_ROWS)
        Executor().run_tasks(transform_block, starts, serial=len(starts) < 2)
        texts = [
            encoder.encode(columns[index]) * self.text_weight
            for index, encoder in self._text_encoders
        ]
        return _stack_with_texts(features, texts, self.text_weight) if texts else features

    def encode_features(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """Return the features of the columns that are not text, before the linear transform."""
        offsets = self._offsets
        features = np.empty((len(columns[0]), offsets[-1]), order="F")
        for indices, block_encoder in self._numeric_blocks:
            block_encoder.encode([columns[index] for index in indices], features)
        for index, encoder in self._single_encoders:
            encoder.encode(columns[index], features[:, offsets[index] : offsets[index + 1]])
        return features

    def apply_linear_transform(self, features: np.ndarray) -> np.ndarray:
        """Return the result of `encode_features`, weighted or mixed."""
        if self.linear_transform.ndim == 2:
            return _multiply_exactly(features, self.linear_transform)
        return features * self.linear_transform if len(self.linear_transform) else features

    def compute_column_variances(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """Return the variance that each column alone gives the first rows' feature vectors."""
        features = self.encode_features([values[:VARIANCE_SAMPLE_ROWS] for values in columns])
        slices = [slice(start, stop) for start, stop in pairwise(self._offsets)]
        if (matrix := self.linear_transform).ndim == 2:
            parts = [_multiply_exactly(features[:, s], matrix[s]).var(axis=0) for s in slices]
        else:
            feature_variances = self.apply_linear_transform(features).var(axis=0)
            parts = [feature_variances[s] for s in slices]
        variances = np.array([part.sum() for part in parts])
        for index, _ in self._text_encoders:
            variances[index] = self.text_weight**2
        return variances

    def compute_spread(self, columns: Sequence[np.ndarray]) -> float:
        """Return the first rows' root-mean-square distance from their mean, without scores."""
        features = self.encode_features([values[:SPREAD_SAMPLE_ROWS] for values in columns])
        variance = self.apply_linear_transform(features).var(axis=0).sum()
        return float(np.sqrt(variance + len(self._text_encoders) * self.text_weight**2)) or 1.0

    @property
    def column_indices(self) -> np.ndarray:
        """The index of the column that each dense feature comes from."""
        return np.repeat(np.arange(len(self.encoders)), np.diff(self._offsets))

    @cached_property
    def _offsets(self) -> list[int]:
        """The index of each column's first dense feature, then the number of dense features."""
        counts = (0 if isinstance(e, TfidfEncoder) else e.feature_count for e in self.encoders)
        return [0, *accumulate(counts)]

    @cached_property
    def _numeric_blocks(self) -> list[tuple[tuple[int, ...], NumericBlockEncoder]]:
        """The numeric columns' indices and encoders, `BLOCK_COLUMNS` at a time."""
        numeric = [(i, e) for i, e in enumerate(self.encoders) if isinstance(e, NumericEncoder)]
        offsets, blocks = np.array(self._offsets), []
        for block in batched(numeric, BLOCK_COLUMNS, strict=False):
            indices, encoders = zip(*block, strict=True)
            blocks.append((indices, NumericBlockEncoder(encoders, offsets.take(indices))))
        return blocks

    @cached_property
    def _single_encoders(self) -> list[tuple[int, CategoricalEncoder | VectorEncoder]]:
        encoders = enumerate(self.encoders)
        return [(i, e) for i, e in encoders if isinstance(e, CategoricalEncoder | VectorEncoder)]

    @cached_property
    def _text_encoders(self) -> list[tuple[int, TfidfEncoder]]:
        return [(i, e) for i, e in enumerate(self.encoders) if isinstance(e, TfidfEncoder)]


def _multiply_exactly(features: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return `features @ matrix`, after rounding the features so that no sum is inexact."""
    rounded = features.clip(-MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE)
    rounded *= 1 / FEATURE_GRID
    product: np.ndarray = np.rint(rounded, out=rounded) @ matrix
    product *= FEATURE_GRID
    return product


def _stack_with_texts(features: np.ndarray, texts: list[csr_array], norm: float) -> csr_array:
    if not features.shape[1]:
        return hstack(texts, format="csr")
    # At the origin, a text without known tokens would be nearer to every text than any other is.
    indicators = [(text.sum(axis=1) == 0) * norm for text in texts]
    return hstack([*texts, csr_array(np.column_stack([features, *indicators]))], format="csr")
