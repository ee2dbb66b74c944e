"""Packets of queries in the k-d tree give the oracle's neighbors, or leave a query to a retry."""

from unittest import mock

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nearkin.backends import kd_tree
from nearkin.backends.kd_tree import KDTreeBackend
from nearkin.search import Index, resolve_metric

METRICS = ["euclidean", "sqeuclidean", "manhattan"]


@pytest.fixture(autouse=True)
def packets_for_few_queries(monkeypatch):
    monkeypatch.setattr(kd_tree, "_MIN_PACKET_QUERIES", 1)
    monkeypatch.setattr(kd_tree, "_MAX_ROWS_PER_PACKET_QUERY", dict.fromkeys(range(1, 5), 1000))


def assert_exact(queries, rows, k, metric, **options):
    index = Index(rows, resolve_metric(metric), algorithm="kd_tree", **options)
    actual, expected = index.search_knn(queries, k), oracle.search_knn(queries, rows, k, metric)
    assert_array_equal(actual[1], expected[1])
    assert_array_equal(actual[0], expected[0])


@given(
    kind=st.sampled_from(sorted(oracle.DATA_GENERATORS)),
    seed=st.integers(0, 10**6),
    row_count=st.integers(1, 40) | st.integers(300, 2000),
    feature_count=st.integers(1, 4),
    k=st.integers(1, 32),
    leaf_size=st.sampled_from([1, 30, 100]),
)
@pytest.mark.parametrize("metric", METRICS)
def test_packets_agree_with_oracle(metric, kind, seed, row_count, feature_count, k, leaf_size):
    queries, rows = oracle.generate_dataset(kind, seed, row_count, feature_count, 60)
    assert_exact(queries, rows, min(k, row_count), metric, leaf_size=leaf_size)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.usefixtures("each_target")
def test_untied_queries_need_no_retry(metric):
    queries, rows = np.split(np.random.default_rng(0).random((900, 3)), [300])
    with mock.patch.object(KDTreeBackend, "bind_kernel", side_effect=AssertionError):
        assert_exact(np.vstack([queries, rows[:9]]), rows, 6, metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("step", [2.0**-52, 2.0**-46, 2.0**-42, 2.0**-38])
def test_distances_that_differ_only_in_the_position_bits_are_ordered(metric, step):
    rng = np.random.default_rng(0)
    rows = rng.choice([-1, 1], (500, 1)) * (1 + step * rng.permutation(500)[:, None])
    assert_exact(step * rng.integers(-9, 9, (40, 1)), rows, 3, metric)
