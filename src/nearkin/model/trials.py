"""Trials: the loss of a configuration under a grid of vote settings, by leave-one-out.

A supervised transformer is scored on rows that it was not fitted on: the rows are split into three
folds, and each is scored, leaving one group out, with a transformer fitted on the other two.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearkin.model.dataset import Dataset, limit_splits
from nearkin.model.intervals import ConformalIntervals
from nearkin.model.options import Options
from nearkin.model.pipeline import MAX_NCA_ROWS, PipelineConfig, PipelineFactory, transform_columns
from nearkin.model.voters import (
    ClassVoter,
    ClassVotes,
    NumericVoter,
    NumericVotes,
    Voter,
    build_index,
    mix_prior,
)
from nearkin.preprocessing.score_fitting import FOLD_COUNT
from nearkin.preprocessing.transformer import FeatureTransformer
from nearkin.search import Index
from nearkin.voting import GaussianWeighting

DEFAULT_K = 5
MAX_SCORED_ROWS = 4000
MAX_SCORED_CELLS = 2_000_000  # Rows times classes.
# Squared bandwidths, in units of the typical gap between the nearest and the k-th squared distance.
SQUARED_BANDWIDTHS = (4, 1, 1 / 4, 1 / 16, 1 / 64)
BANDWIDTH_SAMPLE_ROWS = 64
PRIOR_WEIGHTS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
ROWS_PER_PRIOR_WEIGHT = 10  # In a small table, the prior never outvotes the nearest row.
CLEAR_LOSS_RATIO = 0.9
GAUSSIAN_K_TOLERANCE = 0.001  # The fraction of the loss that fewer neighbors may cost.

type TrialWeighting = str | GaussianWeighting


class VoteGrid(NamedTuple):
    """Vote settings to combine. A bandwidth is in units of the transformer's spread."""

    ks: Sequence[int]
    weightings: Sequence[TrialWeighting]
    prior_weights: Sequence[float] = (0.0,)

    @property
    def is_gaussian(self) -> bool:
        return isinstance(self.weightings[0], GaussianWeighting)


@dataclass(frozen=True)
class Trial:
    """The best setting of a `VoteGrid`. Other fields are as in `FittedPipeline`."""

    loss: float
    k: int
    weighting: TrialWeighting
    ks: list[int]
    scores: list[float]
    intervals: ConformalIntervals | None = None
    prior_weight: float = 0.0


@dataclass(frozen=True, eq=False)
class _Fold[Votes: (ClassVotes, NumericVotes)]:
    """The rows that vote on the scored rows at `offsets`, and the transformer of their points."""

    voter: Voter[Votes]
    offsets: np.ndarray
    transformer: FeatureTransformer
    data: Dataset

    @cached_property
    def spread(self) -> float:
        return self.transformer.compute_spread(self.data.values)


class TrialEvaluator[Votes: (ClassVotes, NumericVotes)](ABC):
    """Scores configurations on the same held-out rows. `row_weights` weigh a sampled dataset.

    A configuration with score coordinates needs `train_scores`, the rows' cross-fitted scores.
    """

    def __init__(self, data: Dataset, options: Options, row_weights: np.ndarray | None) -> None:
        self.data, self.options, self._row_weights = data, options, row_weights
        self.factory = PipelineFactory(data, options)
        self.train_scores: np.ndarray | None = None
        self.splits = data.create_splits(FOLD_COUNT)
        if data.times is None:
            self.splits = limit_splits(self.splits, MAX_SCORED_ROWS * 3 // 4)
        self._latest_folds: dict[PipelineConfig, list[_Fold[Votes]]] = {}

    @abstractmethod
    def run_trial(self, config: PipelineConfig, grid: VoteGrid) -> Trial:
        """Score every setting of `grid` for `config`, and return the best."""

    @abstractmethod
    def skip_trial(self, ks: list[int], weights: list[str]) -> Trial | None:
        """Return the defaults if a trial is impossible or has nothing to determine, else None."""

    @abstractmethod
    def is_clearly_better(self, trial: Trial, other: Trial) -> bool:
        """Return whether `trial` predicts better than `other` by a wide margin."""

    def create_grid(self, config: PipelineConfig, ks: list[int], weights: list[str]) -> VoteGrid:
        """Return the settings of the named `weights`. A Gaussian kernel gets only the largest k."""
        if weights != ["gaussian"]:
            return VoteGrid(ks, weights)
        fold = self._latest_folds.setdefault(config, list(self._generate_folds(config)))[0]
        sample = np.arange(min(BANDWIDTH_SAMPLE_ROWS, len(fold.data)))
        gaps = [
            (each.distances[-1] / fold.spread) ** 2 - (each.distances[0] / fold.spread) ** 2
            for each in fold.voter.find_loo_neighbors(sample, ks[-1], max_count=ks[-1])
            if len(each.distances) and each.distances[-1] > each.distances[0]
        ]
        unit = float(np.median(gaps or 1)) or 1.0
        weightings = [GaussianWeighting(float(np.sqrt(unit * s))) for s in SQUARED_BANDWIDTHS]
        if not self.data.target.class_count:
            return VoteGrid(ks[-1:], weightings)
        max_weight = max(1, len(self.data) / ROWS_PER_PRIOR_WEIGHT)
        return VoteGrid(ks[-1:], weightings, [w for w in PRIOR_WEIGHTS if w <= max_weight])

    def fit_final_transformer(self, config: PipelineConfig) -> FeatureTransformer:
        """Fit on all rows. A linear transform that already had a full sample is reused."""
        all_indices = nca_indices = np.arange(len(self.data))
        if self.splits and len(self.splits[0].train_indices) >= MAX_NCA_ROWS:
            nca_indices = self.splits[0].train_indices
        return self.factory.fit_transformer(config, all_indices, nca_indices)

    @abstractmethod
    def _create_voter(
        self, data: Dataset, index: Index, row_indices: np.ndarray | slice
    ) -> Voter[Votes]:
        """Return a voter for `data`, which is the rows `row_indices` of this dataset."""

    @cached_property
    def _test_sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the rows to score, and their sample weights."""
        test_indices = np.sort(np.concatenate([split.test_indices for split in self.splits]))
        size = min(MAX_SCORED_ROWS, MAX_SCORED_CELLS // max(self.data.target.class_count, 1) + 200)
        return self.data.sample_rows(test_indices, size, self.options.balance)

    def _clip_ks(self, ks: Sequence[int]) -> list[int]:
        """Limit each k to the number of rows that can vote on every test row."""
        if self.data.times is None:
            max_k = self.data.max_loo_k
        else:
            max_k = min(len(split.train_indices) for split in self.splits)
        return sorted({min(k, max_k) for k in ks})

    def _generate_folds(self, config: PipelineConfig) -> Iterator[_Fold[Votes]]:
        """Yield the indexed rows for each split: those kept for this configuration, or new ones."""
        if config in self._latest_folds:
            yield from self._latest_folds[config]
            return
        self._latest_folds.clear()
        data, factory, test_indices = self.data, self.factory, self._test_sample[0]
        is_shared = data.times is None and not factory.is_supervised(config)
        for split in self.splits[:1] if is_shared else self.splits:
            offsets = np.flatnonzero(is_shared | np.isin(test_indices, split.test_indices))
            transformer = factory.fit_transformer(config, split.train_indices, split.train_indices)
            if data.times is None:
                points = factory.transform_rows(config, transformer)
                if config.score_ratio:
                    assert self.train_scores is not None
                    weight = config.score_ratio * transformer.compute_spread(data.values)
                    points = np.hstack([points, self.train_scores * weight])
                voter = self._create_voter(data, build_index(points, config.metric), slice(None))
                yield _Fold(voter, offsets, transformer, data)
            else:
                earlier = data.take(split.train_indices)
                index = build_index(transform_columns(transformer, earlier.values), config.metric)
                voter = self._create_voter(earlier, index, split.train_indices)
                yield _Fold(voter, offsets, transformer, earlier)

    def _compute_votes(
        self, config: PipelineConfig, ks: list[int], weightings: Sequence[TrialWeighting]
    ) -> Iterator[tuple[np.ndarray, Voter[Votes], Votes]]:
        """Yield batches of held-out votes, each with its offsets in the test sample and voter."""
        for fold in self._generate_folds(config):
            row_indices = self._test_sample[0][fold.offsets]
            scaled = [
                each if isinstance(each, str) else GaussianWeighting(each.bandwidth * fold.spread)
                for each in weightings
            ]
            if self.data.times is None:
                batches = fold.voter.compute_loo_votes(row_indices, ks, scaled)
            else:
                queries = transform_columns(fold.transformer, self.data.take_values(row_indices))
                batches = fold.voter.compute_votes(queries, ks, scaled)
            for batch, votes in batches:
                yield fold.offsets[batch], fold.voter, votes


class ClassTrialEvaluator(TrialEvaluator[ClassVotes]):
    """Minimizes the log loss of Gaussian votes, which have a prior and so no probability of 0.

    For other votes it minimizes the Brier score plus the error rate or, with a threshold, the Brier
    score.
    """

    def run_trial(self, config: PipelineConfig, grid: VoteGrid) -> Trial:
        test_indices, sample_weights = self._test_sample
        if self._row_weights is not None and not self.options.balance:
            sample_weights = sample_weights * self._row_weights[test_indices]
        ks, y_true = self._clip_ks(grid.ks), self.data.targets[test_indices]
        shape = len(y_true), len(ks), len(grid.weightings), len(grid.prior_weights)
        errors = np.empty((*shape, 2))
        for offsets, voter, votes in self._compute_votes(config, ks, grid.weightings):
            assert isinstance(voter, ClassVoter)
            prior, classes = voter.weighted_prior, y_true[offsets]
            if grid.is_gaussian:
                losses = _compute_log_losses(votes, classes, prior, grid.prior_weights, len(y_true))
            else:
                losses = _compute_brier_scores(votes, classes)[..., None]
            # Only a trial of a single prior weight is used for its error rates.
            winners = votes.add_prior(prior, grid.prior_weights[0]).winners
            errors[offsets, ..., 0] = losses
            errors[offsets, ..., 1] = (winners != classes[:, None, None])[..., None]
        losses, error_rates = np.moveaxis(np.average(errors, 0, sample_weights), -1, 0)
        if grid.is_gaussian:
            losses = losses.round(10)  # The last bit of a logarithm depends on the CPU.
        elif self.options.threshold is None:
            # The error rate alone is noisy. The Brier score also reflects the margin of each vote.
            losses = losses + error_rates
        k_index, index = _find_best_setting(losses.reshape(len(ks), -1), grid.is_gaussian)
        weighting_index, prior_index = divmod(index, len(grid.prior_weights))
        scores = (1 - error_rates[:, weighting_index, prior_index]).tolist()
        weighting, prior_weight = grid.weightings[weighting_index], grid.prior_weights[prior_index]
        return Trial(losses.min(), ks[k_index], weighting, ks, scores, None, prior_weight)

    def is_clearly_better(self, trial: Trial, other: Trial) -> bool:
        if self.options.threshold is not None:  # A threshold needs probabilities, not accuracy.
            return False
        error, other_error = (1 - each.scores[each.ks.index(each.k)] for each in (trial, other))
        # Both trials score the same rows, so their difference varies far less than this.
        standard_error = np.sqrt((other_error + 1 / len(self.data)) / len(self._test_sample[0]))
        return bool(error < min(other_error - standard_error, CLEAR_LOSS_RATIO * other_error))

    def skip_trial(self, ks: list[int], weights: list[str]) -> Trial | None:
        if self.splits and (len(ks) * len(weights) > 1 or weights == ["gaussian"]):
            return None
        return Trial(0.0, DEFAULT_K, _get_default_weighting(weights[0]), [], [])

    def _create_voter(
        self, data: Dataset, index: Index, row_indices: np.ndarray | slice
    ) -> ClassVoter:
        row_weights = None if self._row_weights is None else self._row_weights[row_indices]
        return ClassVoter(data, index, self.options.balance, row_weights)


class NumericTrialEvaluator(TrialEvaluator[NumericVotes]):
    """Minimizes the mean squared error, and calibrates the intervals for the best setting."""

    def run_trial(self, config: PipelineConfig, grid: VoteGrid) -> Trial:
        ks, y_true = self._clip_ks(grid.ks), self.data.targets[self._test_sample[0]]
        means, deviations = np.empty((2, len(y_true), len(ks), len(grid.weightings)))
        for offsets, _, votes in self._compute_votes(config, ks, grid.weightings):
            means[offsets], deviations[offsets] = votes
        losses = np.mean((means - y_true[:, None, None]) ** 2, axis=0)
        k_index, weighting_index = best = _find_best_setting(losses, grid.is_gaussian)
        best_votes = NumericVotes(means[:, *best], deviations[:, *best])
        intervals = ConformalIntervals.fit(best_votes, y_true, self.data.targets)
        scores, weighting = np.sqrt(losses[:, weighting_index]), grid.weightings[weighting_index]
        return Trial(losses.min(), ks[k_index], weighting, ks, scores.tolist(), intervals)

    def is_clearly_better(self, trial: Trial, other: Trial) -> bool:
        return trial.loss < CLEAR_LOSS_RATIO * other.loss

    def skip_trial(self, ks: list[int], weights: list[str]) -> Trial | None:
        if self.splits:  # Even a single setting needs a trial, to calibrate its intervals.
            return None
        intervals = ConformalIntervals.from_range(self.data.targets)
        return Trial(0.0, DEFAULT_K, _get_default_weighting(weights[0]), [], [], intervals)

    def _create_voter(
        self, data: Dataset, index: Index, row_indices: np.ndarray | slice
    ) -> NumericVoter:
        return NumericVoter(data, index)


type Evaluator = ClassTrialEvaluator | NumericTrialEvaluator


def create_evaluator(
    data: Dataset, options: Options, row_weights: np.ndarray | None = None
) -> Evaluator:
    """Return the evaluator for the dataset's type of target."""
    if data.target.class_count:
        return ClassTrialEvaluator(data, options, row_weights)
    return NumericTrialEvaluator(data, options, row_weights)


def _get_default_weighting(name: str) -> TrialWeighting:
    return GaussianWeighting(1.0) if name == "gaussian" else name


def _find_best_setting(losses: np.ndarray, is_gaussian: bool) -> tuple[int, int]:
    """Return the indices of k and of the weighting with the least loss.

    Ties go to the largest k and the first weighting. Under a Gaussian kernel the far neighbors
    hardly count, so there the smallest k that is nearly as good wins.
    """
    reversed_k_index, weighting_index = divmod(int(losses[::-1].argmin()), losses.shape[1])
    if is_gaussian:
        is_close = losses[:, weighting_index] <= losses.min() * (1 + GAUSSIAN_K_TOLERANCE)
        return int(is_close.argmax()), weighting_index
    return len(losses) - 1 - reversed_k_index, weighting_index


def _compute_brier_scores(votes: ClassVotes, y_true: np.ndarray) -> np.ndarray:
    true_probabilities = votes.probabilities[np.arange(len(y_true)), :, :, y_true]
    return np.asarray((votes.probabilities**2).sum(axis=-1) - 2 * true_probabilities + 1)


def _compute_log_losses(
    votes: ClassVotes,
    y_true: np.ndarray,
    prior: np.ndarray,
    prior_weights: Sequence[float],
    scored_count: int,
) -> np.ndarray:
    """Return each vote's log loss with each of `prior_weights`, along a new last axis.

    As in Laplace's rule of succession, the `scored_count` rows share the loss of one more row, for
    whose class no neighbor votes. Without it, a few separable rows would imply certainty.
    """
    true_probabilities = votes.probabilities[np.arange(len(y_true)), :, :, y_true, None]
    totals, weights = votes.totals[..., None], np.array(prior_weights)
    # With times, a class can be absent from the earlier rows. It then costs every setting the same.
    true_priors = prior[y_true, None, None, None]
    mixed = np.where(
        true_priors > 0, mix_prior(true_probabilities, totals, true_priors, weights), 1
    )
    return np.asarray(np.log1p(totals / weights) / scored_count - np.log(mixed))
