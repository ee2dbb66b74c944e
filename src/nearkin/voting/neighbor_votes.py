"""Which rows vote on a query, and with what weight: the basis of explanations and plots."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearkin.backends.results import UNLIMITED, SearchParameters, SearchResult
from nearkin.metrics.validation import Matrix
from nearkin.voting.aggregation import VoteParameters, aggregate_votes
from nearkin.voting.targets import OutputTargets
from nearkin.voting.voter import NeighborVoter
from nearkin.voting.weights import Weighting


@dataclass(frozen=True, eq=False)
class NeighborVotes:
    """One query's neighbors, nearest first, with their sample weights."""

    row_indices: np.ndarray
    distances: np.ndarray
    sample_weights: np.ndarray

    def count_voters(self, k: int) -> int:
        """Return how many rows vote under `k`: more than `k` if rows tie at the k-th distance."""
        return int(np.searchsorted(self.distances, self.distances[:k].max(initial=0), "right"))

    def compute_vote_fractions(self, k: int, weighting: Weighting) -> np.ndarray:
        """Return each voter's fraction of the vote: its probability, were it a class of its own.

        >>> neighbors = NeighborVotes(np.arange(4), np.array([1.0, 2.0, 2.0, 3.0]), np.ones(4))
        >>> neighbors.compute_vote_fractions(2, "uniform").tolist()
        [0.5, 0.25, 0.25]
        """
        return compute_vote_fractions([self], [k], weighting)[0, 0, : self.count_voters(k)]


def compute_vote_fractions(
    queries: Sequence[NeighborVotes],
    ks: Sequence[int],
    weighting: Weighting,
    prior_vote: float = 0.0,
) -> np.ndarray:
    """Return each neighbor's fraction of the vote, of the shape (query, k, rank).

    The fractions sum to less than 1 if a prior has a vote too, of the weight `prior_vote`.
    """
    counts = [len(each.distances) for each in queries]
    ranks = np.concatenate([np.arange(count) for count in counts])
    distances = np.concatenate([each.distances for each in queries])
    weights = np.concatenate([each.sample_weights for each in queries])
    indptr = np.cumsum([0, *counts])
    result = SearchResult(np.arange(len(queries)), indptr, distances, np.arange(len(ranks)))
    targets = OutputTargets.from_targets(ranks, max(counts), weights)
    votes = aggregate_votes(result, targets, VoteParameters(tuple(ks), (weighting,)), True)
    fractions: np.ndarray = votes.probabilities[0]
    if prior_vote:
        fractions *= (votes.totals[0] / (votes.totals[0] + prior_vote))[..., None]
    return fractions.swapaxes(0, 1)


def list_neighbor_votes(
    voter: NeighborVoter, queries: Matrix, parameters: VoteParameters, max_count: int = UNLIMITED
) -> list[NeighborVotes]:
    """Return at most `max_count` of the rows that vote on each query under the largest k."""
    return _collect_voters(voter, queries, parameters, parameters.to_search_parameters(), max_count)


def list_loo_neighbor_votes(
    voter: NeighborVoter,
    row_indices: np.ndarray,
    parameters: VoteParameters,
    groups: np.ndarray,
    max_count: int = UNLIMITED,
) -> list[NeighborVotes]:
    """Return at most `max_count` of the rows that vote on each training row, outside its group."""
    groups = np.ascontiguousarray(groups, np.int64)
    search_parameters = parameters.to_search_parameters(groups, groups[row_indices])
    queries = voter.index.train_data[row_indices]
    return _collect_voters(voter, queries, parameters, search_parameters, max_count)


def _collect_voters(
    voter: NeighborVoter,
    queries: Matrix,
    parameters: VoteParameters,
    search_parameters: SearchParameters,
    max_count: int,
) -> list[NeighborVotes]:
    values = voter.outputs[0].get_records(None).values
    by_query: dict[int, NeighborVotes] = {}

    def store_result(result: SearchResult) -> None:
        result = result.expand_duplicates(max_count)
        result = result.truncate(search_parameters.k, parameters.shares_ties)
        for offset, query in enumerate(result.query_indices.tolist()):
            entries = slice(*result.indptr[offset : offset + 2])
            row_indices = result.row_indices[entries].copy()
            weights = values[row_indices, 0] if len(values) else np.ones(len(row_indices))
            by_query[query] = NeighborVotes(row_indices, result.distances[entries].copy(), weights)

    voter.index.search(queries, search_parameters, store_result)
    return [by_query[query] for query in range(queries.shape[0])]
