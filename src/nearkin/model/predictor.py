"""From parsed columns to predictions: transform, vote, and apply the threshold or the interval."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from nearkin.model.dataset import Dataset
from nearkin.model.options import Options, Progress, ignore_progress
from nearkin.model.pipeline import FittedPipeline, transform_columns
from nearkin.model.predictions import (
    ClassPredictions,
    NumericPredictions,
    Predictions,
    concatenate_predictions,
    take_predictions,
)
from nearkin.model.scores import meets_threshold
from nearkin.model.target import ClassTarget
from nearkin.model.voters import (
    ClassVoter,
    ClassVotes,
    NumericVoter,
    NumericVotes,
    Points,
    Voter,
    build_index,
)
from nearkin.preprocessing.tfidf import TfidfEncoder
from nearkin.voting.neighbor_votes import NeighborVotes, compute_vote_fractions

type ClassSelection = slice | list[int]

NO_CLASSES, ALL_CLASSES = slice(0), slice(None)
MAX_TRANSFORMED_ROWS = 2**16


class BasePredictor[Votes: (ClassVotes, NumericVotes), P: Predictions](ABC):
    """A fitted pipeline with an index of its training rows.

    In each method, `classes` selects the classes whose probabilities are returned.
    """

    def __init__(
        self, data: Dataset, options: Options, pipeline: FittedPipeline, voter: Voter[Votes]
    ) -> None:
        self.data, self.options, self.pipeline = data, options, pipeline
        self.voter: Voter[Votes] = voter
        encoders = pipeline.transformer.encoders
        text_encoders = [each for each in encoders if isinstance(each, TfidfEncoder)]
        self._word_feature_count = sum(len(each.vocabulary) or 1 for each in text_encoders)
        self.has_only_text = len(text_encoders) == len(encoders)

    def predict(
        self,
        columns: list[np.ndarray],
        classes: ClassSelection = NO_CLASSES,
        progress: Progress = ignore_progress,
        nearest_distances: np.ndarray | None = None,
    ) -> P:
        """Predict new rows, given as the parsed values of the training columns.

        `nearest_distances` receives each row's smallest distance, or 0 if it gets the prior.
        """
        row_count, parts = len(columns[0]), []
        for start in range(0, row_count, MAX_TRANSFORMED_ROWS):
            stop = min(start + MAX_TRANSFORMED_ROWS, row_count)
            block = [values[start:stop] for values in columns]
            points = transform_columns(self.pipeline.transformer, block)
            predict_block = (
                self._predict_texts if self._word_feature_count else self._predict_points
            )
            distances = None if nearest_distances is None else nearest_distances[start:stop]
            parts.append(predict_block(points, classes, distances))
            progress("Predicting", stop, row_count)
        return self._concatenate_batches(parts, classes)

    def predict_loo(
        self, classes: ClassSelection = NO_CLASSES, progress: Progress = ignore_progress
    ) -> P:
        """Predict each training row from the rows outside its group."""
        row_count, parts = len(self.data), []
        ks, weightings = [min(self.pipeline.k, self.data.max_loo_k)], [self.pipeline.weighting]
        for batch, votes in self.voter.compute_loo_votes(np.arange(row_count), ks, weightings):
            parts.append(self._convert_votes(_select_setting(votes, 0), classes))
            progress("Predicting", min(batch.stop, row_count), row_count)
        return concatenate_predictions(parts)

    def predict_by_k(
        self, points: Points, ks: Sequence[int], classes: ClassSelection = NO_CLASSES
    ) -> P:
        """Return predictions of the shape (point, k)."""
        batches = self.voter.compute_votes(points, ks, [self.pipeline.weighting])
        return concatenate_predictions(self._convert_batches(batches, slice(None), classes))

    def predict_loo_by_k(
        self, row_indices: np.ndarray, ks: Sequence[int], classes: ClassSelection = NO_CLASSES
    ) -> P:
        """Return leave-one-out predictions of the shape (training row, k)."""
        batches = self.voter.compute_loo_votes(row_indices, ks, [self.pipeline.weighting])
        return concatenate_predictions(self._convert_batches(batches, slice(None), classes))

    def compute_vote_fractions(
        self, queries: Sequence[NeighborVotes], ks: Sequence[int]
    ) -> np.ndarray:
        """Return the fractions of the vote by (query, k, rank). The remainder is the prior's."""
        return compute_vote_fractions(queries, ks, self.pipeline.weighting, self._prior_vote)

    @property
    def _prior_vote(self) -> float:
        """The weight of the prior's vote, in the unit of the rows' sample weights."""
        return 0.0

    @abstractmethod
    def _convert_votes(self, votes: Votes, classes: ClassSelection) -> P:
        """Return the predictions for votes of any shape."""

    def _predict_points(
        self, points: Points, classes: ClassSelection, nearest_distances: np.ndarray | None
    ) -> P:
        ks, weightings = [self.pipeline.k], [self.pipeline.weighting]
        batches = self.voter.compute_votes(points, ks, weightings, nearest_distances)
        return self._concatenate_batches(self._convert_batches(batches, 0, classes), classes)

    def _predict_texts(
        self, points: Points, classes: ClassSelection, nearest_distances: np.ndarray | None
    ) -> P:
        """Flag the rows with no known word. With no other feature, they get the prior."""
        is_unknown = points[:, : self._word_feature_count].sum(axis=1) == 0
        if self.has_only_text:
            prior = self._convert_votes(self.voter.compute_prior_votes(is_unknown.sum()), classes)
            distances = None if nearest_distances is None else np.zeros(len(is_unknown))
            parts = [self._predict_points(points[~is_unknown], classes, distances), prior]
            ranks = np.argsort(np.argsort(is_unknown, kind="stable"))
            if nearest_distances is not None and distances is not None:
                nearest_distances[:] = distances[ranks]
            predictions = take_predictions(concatenate_predictions(parts), ranks)
        else:
            predictions = self._predict_points(points, classes, nearest_distances)
        predictions.out_of_vocabulary[:] = is_unknown
        return predictions

    def _convert_batches(
        self, batches: Iterable[tuple[slice, Votes]], k_index: int | slice, classes: ClassSelection
    ) -> list[P]:
        return [self._convert_votes(_select_setting(each, k_index), classes) for _, each in batches]

    def _concatenate_batches(self, parts: list[P], classes: ClassSelection) -> P:
        """Concatenate batches, of which an empty table has none."""
        if not parts:
            return self._convert_votes(self.voter.compute_prior_votes(0), classes)
        return concatenate_predictions(parts)


class ClassPredictor(BasePredictor[ClassVotes, ClassPredictions]):
    """Predicts the winning class, or the positive class once it reaches the threshold."""

    voter: ClassVoter

    @property
    def _prior_vote(self) -> float:
        return self.pipeline.prior_weight * self.voter.mean_row_weight

    def _convert_votes(self, votes: ClassVotes, classes: ClassSelection) -> ClassPredictions:
        prior, prior_weight = self.voter.weighted_prior, self.pipeline.prior_weight
        winners, probabilities, _ = votes.add_prior(prior, prior_weight)
        positive, threshold = self.options.positive, self.options.threshold
        if positive is not None and threshold is not None:
            is_positive = np.arange(probabilities.shape[-1]) == positive
            best_others = np.where(is_positive, -1, probabilities).argmax(axis=-1)
            is_reached = meets_threshold(probabilities[..., positive], threshold)
            winners = np.where(winners == positive, best_others, winners)
            winners = np.where(is_reached, positive, winners)
        confidence = np.take_along_axis(probabilities, winners[..., None], -1)[..., 0]
        # A view would keep the probabilities of all classes alive.
        selected = probabilities[..., classes].copy()
        return ClassPredictions(winners, confidence, selected, np.zeros(winners.shape, bool))


class NumericPredictor(BasePredictor[NumericVotes, NumericPredictions]):
    """Predicts the weighted mean, with its conformal interval."""

    def _convert_votes(self, votes: NumericVotes, classes: ClassSelection) -> NumericPredictions:
        assert self.pipeline.intervals is not None
        lower, upper = self.pipeline.intervals.compute_bounds(votes)
        return NumericPredictions(votes.means.copy(), lower, upper, np.zeros(lower.shape, bool))


type Predictor = ClassPredictor | NumericPredictor


def build_predictor(
    data: Dataset, options: Options, pipeline: FittedPipeline, is_trial: bool = False
) -> Predictor:
    """Index the training rows. A trial is a predictor that is used once, as in a fold."""
    points = transform_columns(pipeline.transformer, data.values, pipeline.train_scores)
    index = build_index(points, pipeline.config.metric)
    if isinstance(data.target, ClassTarget):
        return ClassPredictor(data, options, pipeline, ClassVoter(data, index, options.balance))
    return NumericPredictor(data, options, pipeline, NumericVoter(data, index))


def _select_setting[Votes: (ClassVotes, NumericVotes)](votes: Votes, k_index: int | slice) -> Votes:
    """Index the k axis of `votes`, and drop the axis of their one weighting."""
    return type(votes)(*(values[:, k_index, 0] for values in votes))
