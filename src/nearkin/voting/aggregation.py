"""Turning a search result into votes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearkin.backends.results import UNLIMITED, SearchParameters, SearchResult
from nearkin.kernels.decorators import bind_arguments
from nearkin.kernels.majority import MAX_CLASS_COUNT, MAX_SCORE, count_majority_votes
from nearkin.kernels.voting import GAUSSIAN, NeighborLists, VoteRule, WeightedTargets, count_votes
from nearkin.voting.targets import NO_RECORDS, OutputTargets
from nearkin.voting.weights import DistanceCollector, GaussianWeighting, RankWeights, Weighting

# The `VoteRule.power` of each named weighting.
WEIGHTINGS = {"uniform": 0, "distance": 1, "distance_squared": 2, "gaussian": GAUSSIAN}

_NO_INDICES, _NO_WEIGHTS, _NO_VOTES = np.empty(0, np.int64), np.empty(0), np.empty((0, 0, 0))
_MIN_GATHERED_ENTRIES, _MIN_FULL_TIE_ROWS = 4096, 256


class VoteParameters(NamedTuple):
    """Which rows vote, and how. Each pair of a weighting and a k is one *setting*.

    `ks` ascends. A weighting is a name in WEIGHTINGS, a `GaussianWeighting`, or a function from
    distances to weights. `ties`, `split_vote` and `recall` are as in the estimators.
    """

    ks: tuple[int, ...] = (UNLIMITED,)
    weightings: tuple[Weighting, ...] = ("uniform",)
    ties: str = "share"
    split_vote: str = "first"
    radius: float = np.inf
    recall: float | None = None

    @property
    def shares_ties(self) -> bool:
        return self.ties == "share" or self.ks == (UNLIMITED,)

    @property
    def has_weight_function(self) -> bool:
        return any(map(callable, self.weightings))

    def to_search_parameters(
        self, row_groups: np.ndarray | None = None, query_groups: np.ndarray | None = None
    ) -> SearchParameters:
        """Return the search that finds the voters of every setting."""
        include_ties = self.ties == "share"
        return SearchParameters(
            self.ks[-1], self.radius, include_ties, row_groups, query_groups, recall=self.recall
        )


@dataclass
class VoteResult:
    """One output's votes, indexed by [weighting, k, query].

    `winners` holds class indices, and -1 where no neighbor has a vote. `votes`, if it was kept, has
    one more axis: the vote for each class or, for numeric targets, the total weight followed by
    each target's weighted sum.
    """

    winners: np.ndarray
    votes: np.ndarray | None

    @classmethod
    def allocate(
        cls, targets: OutputTargets, parameters: VoteParameters, query_count: int, keep_votes: bool
    ) -> VoteResult:
        shape = len(parameters.weightings), len(parameters.ks), query_count
        has_votes = keep_votes or targets.is_numeric
        votes = np.zeros((*shape, targets.cell_count)) if has_votes else None
        return cls(np.empty(shape, np.int32), votes)

    def select_setting(self, weighting_index: int, k_index: int) -> VoteResult:
        """Return a view of one setting, with both axes kept."""
        part = np.s_[weighting_index : weighting_index + 1, k_index : k_index + 1]
        return VoteResult(self.winners[part], None if self.votes is None else self.votes[part])

    @property
    def has_missing_votes(self) -> bool:
        """Whether some query has no vote."""
        minimum = self.winners.item() if self.winners.size == 1 else self.winners.min(initial=0)
        return bool(minimum < 0)

    @cached_property
    def totals(self) -> np.ndarray:
        """The sum of the votes for all classes."""
        assert self.votes is not None
        totals: np.ndarray = self.votes.sum(axis=-1)
        return totals

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Each class's fraction of the vote; all 0 where there is no vote."""
        assert self.votes is not None
        totals = self.totals[..., None]
        probabilities: np.ndarray = self.votes / np.where(totals == 0, 1, totals)
        return probabilities

    @cached_property
    def means(self) -> np.ndarray:
        """Each numeric target's weighted mean; NaN where there is no vote."""
        assert self.votes is not None
        weights = self.votes[..., :1]
        means: np.ndarray = self.votes[..., 1:] / np.where(weights == 0, np.nan, weights)
        return means


def aggregate_votes(
    result: SearchResult,
    targets: OutputTargets,
    parameters: VoteParameters,
    keep_votes: bool,
    rank_weights: Sequence[RankWeights | None] = (),
) -> VoteResult:
    """Return the votes of `result`, a search with `parameters.to_search_parameters()`.

    If it holds only some of the queries, `rank_weights` has the weight functions' values for all.
    """
    if parameters.has_weight_function and not rank_weights:
        collector = DistanceCollector(parameters.ks[-1])
        collector.add_result(result)
        rank_weights = collector.compute_weights(parameters.weightings)
    if not parameters.shares_ties and result.duplicates is not None:
        result = result.expand_duplicates(parameters.ks[-1])
    row_indices, records = result.row_indices, targets.get_records(result.duplicates)
    output = VoteResult.allocate(targets, parameters, len(result.query_indices), keep_votes)
    has_full_tie = _has_full_tie(result, targets, parameters)
    if not has_full_tie and _is_majority_vote(result, targets, parameters):
        inputs = result.indptr, result.distances, row_indices, records.classes, parameters.ks[0]
        scores = np.zeros(targets.class_count, np.int64)
        votes = _NO_VOTES if output.votes is None else output.votes[0]
        count_majority_votes(*inputs, scores, output.winners[0, 0], votes)
        return output
    if result.duplicates is None and not has_full_tie and len(row_indices) > _MIN_GATHERED_ENTRIES:
        # A separate gather overlaps its cache misses, which the kernel's loop cannot.
        records = WeightedTargets(
            *(part.take(row_indices, 0) if len(part) else part for part in records)
        )
        row_indices = np.arange(len(row_indices))
    multiplicities, excluded = (
        _NO_INDICES if part is None else part
        for part in (result.multiplicities, result.excluded_subgroups)
    )
    neighbors = NeighborLists(
        result.indptr, result.distances, row_indices, multiplicities, excluded
    )
    for call in _bind_kernels(
        result, neighbors, records, targets, parameters, output, rank_weights, has_full_tie
    ):
        call()
    return output


def _has_full_tie(result: SearchResult, targets: OutputTargets, parameters: VoteParameters) -> bool:
    """Return whether a large tie at the k-th distance makes every row some query's neighbor."""
    return (
        max(2 * parameters.ks[-1], _MIN_FULL_TIE_ROWS) < targets.row_count <= len(result.distances)
        and result.duplicates is None
        and result.counts.max() == targets.row_count
    )


def _is_majority_vote(
    result: SearchResult, targets: OutputTargets, parameters: VoteParameters
) -> bool:
    """Return whether `count_majority_votes` can count these votes."""
    k, entry_count = int(parameters.ks[0]), len(result.row_indices)
    return (
        (parameters.weightings, len(parameters.ks)) == (("uniform",), 1)
        and parameters.split_vote == "first"
        and result.duplicates is None
        and not len(targets.get_records(None).values)
        and targets.class_count < MAX_CLASS_COUNT
        and (k >= entry_count or k * entry_count < MAX_SCORE)
    )


def create_vote_reducer(
    outputs: Sequence[OutputTargets],
    parameters: VoteParameters,
    keep_votes: bool,
    buffers: SearchResult,
) -> Callable[[], list[VoteResult]]:
    """Return a function that counts the votes in the `buffers` of a `PreparedQuery`."""
    duplicates, indptr, row_indices = buffers.duplicates, buffers.indptr, buffers.row_indices
    multiplicities = _NO_INDICES if duplicates is None else np.empty(len(row_indices), np.int64)
    neighbors = NeighborLists(indptr, buffers.distances, row_indices, multiplicities, _NO_INDICES)
    results = [VoteResult.allocate(targets, parameters, 1, keep_votes) for targets in outputs]
    calls = [
        call
        for targets, result in zip(outputs, results, strict=True)
        for call in _bind_kernels(
            buffers, neighbors, targets.get_records(duplicates), targets, parameters, result, ()
        )
    ]

    def reduce_buffers() -> list[VoteResult]:
        if duplicates is not None:
            multiplicities[: indptr[1]] = duplicates.sizes[row_indices[: indptr[1]]]
        for call in calls:
            call()
        copies = []
        for result in results:
            copies.append(VoteResult(result.winners.copy(), None))
            if result.votes is not None:
                copies[-1].votes = result.votes.copy()
                result.votes.fill(0)
        return copies

    return reduce_buffers


def _bind_kernels(
    result: SearchResult,
    neighbors: NeighborLists,
    records: WeightedTargets,
    targets: OutputTargets,
    parameters: VoteParameters,
    output: VoteResult,
    rank_weights: Sequence[RankWeights | None],
    has_full_tie: bool = False,
) -> list[Callable[[], None]]:
    """Return, for each weighting, the kernel calls that fill its part of `output`."""
    totals = targets.totals if has_full_tie else NO_RECORDS
    inputs = neighbors, records, targets.get_records(result.subgroups), totals
    accumulator, ks = targets.create_accumulator(), np.array(parameters.ks, np.int64)
    nearest_wins = parameters.split_vote == "nearest"
    calls: list[Callable[[], None]] = []
    for index, weighting in enumerate(parameters.weightings):
        if isinstance(weighting, str):
            weights = WEIGHTINGS[weighting], 0.0, _NO_WEIGHTS, _NO_INDICES
        elif isinstance(weighting, GaussianWeighting):
            weights = GAUSSIAN, weighting.bandwidth, _NO_WEIGHTS, _NO_INDICES
        else:
            computed = rank_weights[index]
            assert computed is not None
            weights = 0, 0.0, computed.values, computed.indptr[result.query_indices]
        step = 1 if weighting == "gaussian" else len(ks)  # Its bandwidth depends on k.
        for start in range(0, len(ks), step):
            part = slice(start, start + step)
            rule = VoteRule(ks[part], *weights, parameters.shares_ties, nearest_wins)
            votes = _NO_VOTES if output.votes is None else output.votes[index, part]
            winners = output.winners[index, part]
            calls.append(bind_arguments(count_votes, *inputs, rule, accumulator, winners, votes))
    return calls
