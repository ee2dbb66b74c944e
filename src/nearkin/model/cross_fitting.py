"""The scores of a dataset's own rows, each from a model that never saw the row or its group."""

from functools import cached_property

import numpy as np

from nearkin.model.dataset import Dataset
from nearkin.model.pipeline import MAX_SCORE_CLASSES, PipelineFactory
from nearkin.parallel import Executor
from nearkin.preprocessing.encoders import embed_targets
from nearkin.preprocessing.metric_learning import limit_blas_threads
from nearkin.preprocessing.row_hashing import hash_rows
from nearkin.preprocessing.score_fitting import (
    FOLD_COUNT,
    MIN_PARALLEL_ROWS,
    PART_COUNT,
    CrossFittedScores,
    fit_score_models,
)
from nearkin.preprocessing.score_model import ScoreModel
from nearkin.preprocessing.transformer import BLOCK_ROWS, FeatureTransformer

MAX_FITTED_ROWS = 20_000
MIN_CORRELATION_Z_SCORE = 5
MAX_GROUPS_PER_DISTINCT_ROW = 4


class ScoreCrossFitter:
    """Fits the score models of a dataset on first use."""

    def __init__(self, data: Dataset, factory: PipelineFactory) -> None:
        self._data, self._factory = data, factory

    @property
    def is_applicable(self) -> bool:
        """Whether every fold has rows to fit, and there are enough distinct rows of features.

        Scores would separate equal rows by their part. Such rows then have similar scores only if
        their parts have similar targets, which a leave-one-out trial mistakes for accuracy.
        """
        hashes = hash_rows(self._data.values)
        pair_count = len(np.unique(hash_rows([hashes, self._data.groups])))
        if pair_count > MAX_GROUPS_PER_DISTINCT_ROW * len(np.unique(hashes)):
            return False
        if len(np.unique(self._parts[self._fitted_indices] % FOLD_COUNT)) < FOLD_COUNT:
            return False
        return bool(np.ptp(self._fitted_features, axis=0).max() > 1e-3)

    @property
    def model(self) -> ScoreModel:
        """The model for new rows."""
        return self._models.model

    def compute_scores(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the scores of training rows, of the shape (row, score)."""
        scores, parts = np.empty((len(row_indices), self.model.score_count)), self._parts

        def score_part(part: int) -> None:
            offsets = np.flatnonzero(parts[row_indices] == part)
            for start in range(0, len(offsets), BLOCK_ROWS):
                block = offsets[start : start + BLOCK_ROWS]
                features = self._encode_rows(part, row_indices[block])
                scores[block] = self._models.part_models[part].predict(features)

        with limit_blas_threads():
            is_small = len(row_indices) < MIN_PARALLEL_ROWS
            Executor().run_tasks(score_part, range(PART_COUNT), serial=is_small)
        return scores

    def has_significant_correlation(self, row_indices: np.ndarray, scores: np.ndarray) -> bool:
        """Return whether `scores` correlate with the rows' targets far more than by chance.

        A leave-one-out trial cannot determine this. The scores of a row's neighbors depend on its
        target, so the trial would reward scores that are fitted to noise.
        """
        targets = self._embed_targets(row_indices)
        targets, scores = targets - targets.mean(axis=0), scores - scores.mean(axis=0)
        standard_error = np.sqrt((targets**2).sum() * (scores**2).sum() / len(scores))
        return bool((targets * scores).sum() > MIN_CORRELATION_Z_SCORE * standard_error)

    @cached_property
    def _parts(self) -> np.ndarray:
        """Each row's part. The parts of a fold are the rows that tuning holds out together."""
        return self._data.assign_folds(PART_COUNT)

    @cached_property
    def _transformers(self) -> list[FeatureTransformer]:
        """For each part, the encoders whose target encodings exclude it."""
        return [
            self._factory.fit_target_encoders("robust", np.flatnonzero(self._parts != part))
            for part in range(PART_COUNT)
        ]

    @cached_property
    def _fitted_indices(self) -> np.ndarray:
        return self._data.sample_rows(np.arange(len(self._data)), MAX_FITTED_ROWS, False)[0]

    @cached_property
    def _fitted_features(self) -> np.ndarray:
        indices, parts = self._fitted_indices, self._parts[self._fitted_indices]
        features = np.empty((len(indices), len(self._transformers[0].column_indices)))
        for part in range(PART_COUNT):
            features[parts == part] = self._encode_rows(part, indices[parts == part])
        return features

    @cached_property
    def _models(self) -> CrossFittedScores:
        return fit_score_models(
            self._fitted_features,
            self._transformers[0].column_indices,
            self._embed_targets(self._fitted_indices),
            self._parts[self._fitted_indices],
        )

    def _embed_targets(self, row_indices: np.ndarray) -> np.ndarray:
        data = self._data
        return embed_targets(data.targets[row_indices], data.target.class_count, MAX_SCORE_CLASSES)

    def _encode_rows(self, part: int, row_indices: np.ndarray) -> np.ndarray:
        return self._transformers[part].encode_features(self._data.take_values(row_indices))
