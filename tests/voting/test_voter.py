import math
from fractions import Fraction

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nearkin.search import Index, resolve_metric
from nearkin.voting import WEIGHTINGS, GaussianWeighting, NeighborVoter, VoteParameters

EUCLIDEAN = resolve_metric("euclidean")
ALL_WEIGHTINGS = (*WEIGHTINGS, GaussianWeighting(0.3))
TIED = {
    "kind": st.sampled_from(["grid", "duplicates", "mostly_zero", "one_decimal", "constant"]),
    "seed": st.integers(0, 10**6),
    "width": st.integers(1, 4),
}


def compute_expected_weights(distances, k, weighting, ties):
    if weighting in ("uniform", "distance", "distance_squared"):
        return oracle.compute_vote_weights(distances, k, WEIGHTINGS[weighting], ties)
    shares = oracle.compute_vote_weights(distances, k, 0, ties)
    bandwidth = (
        distances[list(shares)].max() / 2 if weighting == "gaussian" else weighting.bandwidth
    )
    exponents = (distances.min() ** 2 - distances**2) / (2 * bandwidth**2 or 1)
    return {row: share * Fraction(math.exp(exponents[row])) for row, share in shares.items()}


@given(
    ties=st.sampled_from(["share", "first"]),
    algorithm=st.sampled_from(["brute_force", "kd_tree", "quantized_scan"]),
    group_count=st.sampled_from([0, 3, 40, 10**6]),
    weighted=st.booleans(),
    **TIED,
)
def test_votes_equal_exact_fractions(ties, algorithm, group_count, weighted, kind, seed, width):
    rng = np.random.default_rng(seed)
    queries, rows = oracle.generate_dataset(kind, seed, 150, width, 5)
    labels, targets = rng.integers(3, size=150), rng.normal(size=(150, 2))
    weights = rng.random(150) * (rng.random(150) < 0.8) if weighted else np.ones(150)
    index = Index(rows, EUCLIDEAN, algorithm=algorithm, valid_mask=weights > 0)
    parameters = VoteParameters((1, 2, 5, 30), ALL_WEIGHTINGS, ties)
    voters = [
        NeighborVoter(index, *each, weights if weighted else None)
        for each in [(labels, 3), (targets, None)]
    ]
    if group_count:
        groups, row_indices = rng.integers(group_count, size=150), np.arange(0, 150, 19)
        queries, allowed = rows[row_indices], groups[row_indices, None] != groups
        (classes,), (numbers,) = (
            voter.compute_loo_votes(parameters, row_indices, groups, keep_votes=True)
            for voter in voters
        )
    else:
        allowed = np.ones((len(queries), 150), bool)
        (classes,), (numbers,) = (
            voter.compute_votes(queries, parameters, keep_votes=True) for voter in voters
        )

    for weighting_index, k_index, query in np.ndindex(classes.winners.shape):
        distances = oracle.compute_distances(queries[query], rows, "euclidean")
        distances[~allowed[query] | (weights == 0)] = math.inf
        weighting = ALL_WEIGHTINGS[weighting_index]
        shares = compute_expected_weights(distances, parameters.ks[k_index], weighting, ties)
        tolerances = (1e-13, 0) if weighting_index < 3 else (1e-12, 1e-20)
        votes = {row: share * Fraction(weights[row]) for row, share in shares.items()}
        by_class = [sum(vote for row, vote in votes.items() if labels[row] == c) for c in range(3)]
        position, total = (weighting_index, k_index, query), sum(by_class)
        assert_allclose(
            classes.probabilities[position], [float(vote / total) for vote in by_class], *tolerances
        )
        mean = sum(float(vote / total) * targets[row] for row, vote in votes.items())
        assert_allclose(numbers.means[position], mean, atol=tolerances[0])
        if weighting == "uniform":
            assert classes.winners[position] == by_class.index(max(by_class))


@given(**TIED)
def test_neither_row_order_nor_back_end_changes_a_bit(kind, seed, width):
    rng = np.random.default_rng(seed)
    queries, rows = oracle.generate_dataset(kind, seed, 400, width)
    targets = rng.normal(size=400) * 10.0 ** rng.integers(-30, 30, 400)
    labels, weights = rng.integers(4, size=400), rng.random(400)
    parameters, results = VoteParameters((3, 20), ALL_WEIGHTINGS, split_vote="nearest"), []
    for algorithm in ["brute_force", "kd_tree", "quantized_scan"]:
        order = rng.permutation(400)
        index = Index(rows[order[:350]], EUCLIDEAN, algorithm=algorithm).append_rows(
            rows[order[350:]]
        )
        (numbers,) = NeighborVoter(index, targets[order], None, weights[order]).compute_votes(
            queries, parameters
        )
        (classes,) = NeighborVoter(index, labels[order], 4).compute_votes(
            queries, parameters, keep_votes=True
        )
        results.append((numbers.means, classes.probabilities, classes.winners))
    for result in results[1:]:
        for actual, first in zip(result, results[0], strict=True):
            assert_array_equal(actual, first)


@pytest.mark.parametrize(("split_vote", "winner"), [("first", 0), ("nearest", 1)])
def test_split_vote_chooses_the_winner_of_a_tied_vote(split_vote, winner):
    voter = NeighborVoter(Index([[1.0], [2.0], [9.0]], EUCLIDEAN), np.array([1, 0, 0]), 2)
    assert (
        voter.compute_votes([[0.0]], VoteParameters((2,), split_vote=split_vote))[0].winners.item()
        == winner
    )


def test_tied_rows_share_the_weights_of_their_ranks():
    voter = NeighborVoter(Index([[0.0], [1.0], [-1.0]], EUCLIDEAN), np.arange(3), 3)
    by_rank = VoteParameters(
        (2,), (lambda distances: np.broadcast_to([6.0, 2.0], distances.shape),)
    )
    assert voter.compute_votes([[0.0]], by_rank, keep_votes=True)[
        0
    ].probabilities.ravel().tolist() == [0.75, 0.125, 0.125]


def test_earlier_rows_win_a_tie_when_the_first_duplicate_is_held_out():
    index = Index([[0.0], [1.0], [-1.0], [1.0]], resolve_metric("euclidean"), algorithm="kd_tree")
    voter, groups = NeighborVoter(index, np.array([0, 0, 1, 2]), 3), np.array([0, 0, 1, 1])
    (result,) = voter.compute_loo_votes(VoteParameters((1,), ties="first"), np.array([0]), groups)
    assert result.winners.item() == 1
