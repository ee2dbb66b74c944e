"""The shortcuts for plain majorities and for ties among all rows give the general kernel's bits."""

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from nearkin.search import Index, resolve_metric
from nearkin.voting import NeighborVoter, VoteParameters, aggregation


def assert_same_votes(actual, expected):
    assert_array_equal(actual.winners, expected.winners)
    assert_array_equal(actual.votes, expected.votes)


@given(
    kind=st.sampled_from(["grid", "duplicates", "one_decimal", "constant", "clusters"]),
    seed=st.integers(0, 10**6),
    class_count=st.sampled_from([1, 3, 50]),
    parameters=st.sampled_from(
        [VoteParameters((k,), ties=ties) for k in (1, 4, 20) for ties in ("share", "first")]
        + [VoteParameters(radius=radius) for radius in (0.0, 1.0)]
    ),
)
def test_majority_equals_vote_with_unit_weights(kind, seed, class_count, parameters):
    queries, rows = oracle.generate_dataset(kind, seed, 150, 2)
    labels = np.random.default_rng(seed).integers(class_count, size=150)
    index = Index(rows, resolve_metric("euclidean"))
    (actual,), (expected,) = (
        NeighborVoter(index, labels, class_count, weights).compute_votes(
            queries, parameters, keep_votes=True
        )
        for weights in (None, np.ones(150))
    )
    assert_same_votes(actual, expected)


@pytest.mark.parametrize("class_count", [None, 4])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("is_held_out", [False, True])
def test_sparse_tie_among_all_rows_equals_dense_vote(
    class_count, is_weighted, is_held_out, monkeypatch
):
    rng = np.random.default_rng(0)
    rows, queries = np.split(rng.random((630, 500)) * (rng.random((630, 500)) < 0.003), [600])
    magnitudes = 10.0 ** rng.integers(-20, 20, 600)
    targets = rng.integers(4, size=600) if class_count else rng.normal(size=600) * magnitudes
    weights = rng.permutation(magnitudes) if is_weighted else None
    groups = (rng.integers(5, size=600), rng.integers(5, size=30)) if is_held_out else None
    parameters = VoteParameters((1, 4, 9), ("uniform", "distance"))

    def compute_votes(convert):
        voter = NeighborVoter(
            Index(convert(rows), resolve_metric("cosine")), targets, class_count, weights
        )
        return voter.compute_votes(convert(queries), parameters, keep_votes=True, groups=groups)[0]

    actual = compute_votes(csr_array)
    monkeypatch.setattr(aggregation, "_MIN_FULL_TIE_ROWS", np.inf)
    assert_same_votes(actual, compute_votes(np.asarray))
