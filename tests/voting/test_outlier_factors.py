import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearkin.parallel import Executor
from nearkin.search import Index, resolve_metric
from nearkin.voting.outlier_factors import compute_outlier_factors


def compute_shares(distances, k):
    """Return the k-th distance of each query, and each row's fraction of its neighborhood."""
    kth = np.sort(distances)[:, k - 1 : k]
    is_closer, is_tied = distances < kth, distances == kth
    remaining = k - is_closer.sum(1, keepdims=True)
    return kth[:, 0], (is_closer + is_tied * remaining / is_tied.sum(1, keepdims=True)) / k


def compute_expected_factors(rows, queries, k):
    distances = cdist(rows, rows)
    k_distances, shares = compute_shares(distances + np.diag([np.inf] * len(rows)), k)
    densities = 1 / ((shares * np.maximum(distances, k_distances)).sum(1) + 1e-10)
    query_distances = cdist(queries, rows)
    _, query_shares = compute_shares(query_distances, k)
    reachability = (query_shares * np.maximum(query_distances, k_distances)).sum(1) + 1e-10
    return shares @ densities / densities, query_shares @ densities * reachability


GENERATORS = {
    "continuous": lambda rng: rng.normal(size=(300, 5)),
    "ties": lambda rng: rng.integers(0, 5, (300, 5)).astype(float),
    "duplicates": lambda rng: rng.integers(0, 7, (300, 3)).astype(float),
    "large_ties": lambda rng: np.eye(100) * rng.integers(1, 3, 100),
}


@pytest.mark.parametrize("algorithm", ["auto", "kd_tree"])
@pytest.mark.parametrize("k", [1, 7])
@pytest.mark.parametrize("kind", GENERATORS)
def test_factors_equal_oracle_in_any_row_order(kind, k, algorithm):
    rng = np.random.default_rng(0)
    rows, queries = GENERATORS[kind](rng), GENERATORS[kind](rng)[:40]
    expected, expected_for_queries = compute_expected_factors(rows, queries, k)
    index = Index(rows, resolve_metric("euclidean"), algorithm=algorithm)
    actual = compute_outlier_factors(index, k)
    np.testing.assert_allclose(actual.factors, expected, rtol=1e-12)
    scores = actual.score_queries(index, queries, Executor())
    np.testing.assert_allclose(scores, expected_for_queries, rtol=1e-12)

    order = rng.permutation(len(rows))
    shuffled = Index(rows[order], resolve_metric("euclidean"), algorithm=algorithm)
    assert compute_outlier_factors(shuffled, k).factors.tolist() == actual.factors[order].tolist()
