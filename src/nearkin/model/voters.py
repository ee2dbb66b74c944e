"""Votes of the training rows, from the search index and the voting package."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from nearkin.backends.results import UNLIMITED
from nearkin.model.dataset import Dataset
from nearkin.model.target import compute_class_weights
from nearkin.search import Index, resolve_metric
from nearkin.voting import NeighborVoter, VoteParameters, VoteResult
from nearkin.voting.neighbor_votes import (
    NeighborVotes,
    list_loo_neighbor_votes,
    list_neighbor_votes,
)
from nearkin.voting.weights import Weighting

type Points = np.ndarray | csr_array

MAX_BATCH_CELLS = 2**23
MAX_BATCH_ROWS = 2**15


class ClassVotes(NamedTuple):
    """Winning class indices, and class probabilities with one more axis, for the class.

    `totals` is the weight of all the votes, in training rows of the mean sample weight.
    """

    winners: np.ndarray
    probabilities: np.ndarray
    totals: np.ndarray

    def add_prior(self, prior: np.ndarray, weight: float) -> ClassVotes:
        """Return the votes after the class probabilities `prior` have voted with `weight`."""
        if not weight:
            return self
        probabilities = mix_prior(self.probabilities, self.totals[..., None], prior, weight)
        # Among equal probabilities, the winner of the neighbors' split vote stays.
        previous = np.take_along_axis(probabilities, self.winners[..., None], -1)[..., 0]
        keeps_winner = previous == probabilities.max(axis=-1)
        winners = np.where(keeps_winner, self.winners, probabilities.argmax(axis=-1))
        return ClassVotes(winners, probabilities, self.totals + weight)


class NumericVotes(NamedTuple):
    """The weighted mean and standard deviation of the neighbors' targets."""

    means: np.ndarray
    deviations: np.ndarray


class Voter[Votes: (ClassVotes, NumericVotes)](ABC):
    """The rows of a dataset, indexed at their `points`, with their targets.

    Votes have the shape (query, k, weighting). In leave-one-out, the queries are training rows,
    and no row of a query's own group votes.
    """

    def __init__(self, data: Dataset, neighbor_voter: NeighborVoter, output_count: int) -> None:
        self.neighbor_voter, self._groups, self._output_count = (
            neighbor_voter,
            data.groups,
            output_count,
        )

    def compute_votes(
        self,
        points: Points,
        ks: Sequence[int],
        weightings: Sequence[Weighting],
        nearest_distances: np.ndarray | None = None,
    ) -> Iterator[tuple[slice, Votes]]:
        """Yield each batch of the query `points` with its votes, and fill `nearest_distances`."""
        parameters = VoteParameters(tuple(ks), tuple(weightings), split_vote="nearest")
        for batch in self._split_batches(points.shape[0], len(ks) * len(weightings)):
            distances = None if nearest_distances is None else nearest_distances[batch]
            (result,) = self.neighbor_voter.compute_votes(
                points[batch], parameters, keep_votes=True, nearest_distances=distances
            )
            yield batch, self._convert_result(result)

    def compute_loo_votes(
        self, row_indices: np.ndarray, ks: Sequence[int], weightings: Sequence[Weighting]
    ) -> Iterator[tuple[slice, Votes]]:
        """Yield each batch of the training rows `row_indices` with its leave-one-out votes."""
        parameters = VoteParameters(tuple(ks), tuple(weightings), split_vote="nearest")
        for batch in self._split_batches(len(row_indices), len(ks) * len(weightings)):
            (result,) = self.neighbor_voter.compute_loo_votes(
                parameters, row_indices[batch], self._groups, keep_votes=True
            )
            yield batch, self._convert_result(result)

    def find_neighbors(self, points: Points, k: int) -> list[NeighborVotes]:
        """Return the rows that vote on each query point."""
        return list_neighbor_votes(self.neighbor_voter, points, VoteParameters((k,)))

    def find_loo_neighbors(
        self, row_indices: np.ndarray, k: int, max_count: int = UNLIMITED
    ) -> list[NeighborVotes]:
        """Return at most `max_count` of the rows that vote on each training row."""
        return list_loo_neighbor_votes(
            self.neighbor_voter, row_indices, VoteParameters((k,)), self._groups, max_count
        )

    @abstractmethod
    def compute_prior_votes(self, query_count: int) -> Votes:
        """Return votes of the shape (query,) in which all training rows count equally."""

    @abstractmethod
    def _convert_result(self, result: VoteResult) -> Votes:
        """Return `result` with its axes in the order (query, k, weighting)."""

    def _split_batches(self, query_count: int, setting_count: int) -> list[slice]:
        size = min(MAX_BATCH_CELLS // (setting_count * self._output_count) + 1, MAX_BATCH_ROWS)
        return [slice(start, start + size) for start in range(0, query_count, size)]


class ClassVoter(Voter[ClassVotes]):
    """Votes for classes. `balance` overrides `row_weights`, and weighs all classes equally.

    `weighted_prior` is each class's fraction of the rows' weights, whose mean is `mean_row_weight`.
    """

    def __init__(
        self, data: Dataset, index: Index, balance: bool, row_weights: np.ndarray | None = None
    ) -> None:
        targets, class_count = data.targets, data.target.class_count
        row_weights = compute_class_weights(targets) if balance else row_weights
        super().__init__(data, NeighborVoter(index, targets, class_count, row_weights), class_count)
        self._prior = np.bincount(targets, minlength=class_count) / len(targets)
        class_weights = (
            (self._prior > 0) * 1.0 if balance else np.bincount(targets, row_weights, class_count)
        )
        self.weighted_prior = class_weights / class_weights.sum()
        self.mean_row_weight = float(class_weights.sum() / len(targets))

    def compute_prior_votes(self, query_count: int) -> ClassVotes:
        winners = np.full(query_count, self._prior.argmax())
        totals = np.full(query_count, np.inf)  # No further vote changes them.
        return ClassVotes(winners, np.tile(self._prior, (query_count, 1)), totals)

    def _convert_result(self, result: VoteResult) -> ClassVotes:
        probabilities = result.probabilities.transpose(2, 1, 0, 3)
        return ClassVotes(result.winners.T, probabilities, result.totals.T / self.mean_row_weight)


class NumericVoter(Voter[NumericVotes]):
    """Averages a numeric target. Its standardized square is averaged too, for the deviation."""

    def __init__(self, data: Dataset, index: Index) -> None:
        self._mean, self._scale = data.targets.mean(), data.targets.std() or 1.0
        moments = np.column_stack([data.targets, self._square_standardized(data.targets)])
        super().__init__(data, NeighborVoter(index, moments), moments.shape[1])

    def compute_prior_votes(self, query_count: int) -> NumericVotes:
        return NumericVotes(np.full(query_count, self._mean), np.full(query_count, self._scale))

    def _convert_result(self, result: VoteResult) -> NumericVotes:
        means, mean_squares = result.means.T
        variances = mean_squares - self._square_standardized(means)
        return NumericVotes(means, np.sqrt(np.maximum(variances, 0)) * self._scale)

    def _square_standardized(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.square((values - self._mean) / self._scale))


def mix_prior(
    probabilities: np.ndarray, totals: np.ndarray, prior: np.ndarray, weight: float | np.ndarray
) -> np.ndarray:
    """Return the mean of `probabilities` and `prior`, weighted by `totals` and `weight`."""
    fractions = weight / (totals + weight)
    return np.asarray(probabilities * (1 - fractions) + prior * fractions)


def build_index(points: Points, metric: str) -> Index:
    """Return an index that shares memory with `points`."""
    return Index(points, resolve_metric(metric), copy=False)
