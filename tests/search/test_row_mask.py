"""A masked search gives the oracle's neighbors among the allowed rows, on every back end."""

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from nearkin import InputError
from nearkin.backends import scan_clusters
from nearkin.backends.quantized_scan import QuantizedScanBackend
from nearkin.backends.workload import Workload
from nearkin.kernels.scan import isa
from nearkin.parallel import Executor
from nearkin.search import Index, SearchParameters, resolve_metric, segment
from nearkin.search.filtering import (
    REPACK,
    FilteredSearch,
    choose_subset_algorithm,
    create_subset_plan,
)
from nearkin.search.planner import SearchPlan


@pytest.fixture(autouse=True)
def small_clusters(monkeypatch):
    monkeypatch.setattr(scan_clusters, "_MAX_CLUSTER_ROWS", 500)
    monkeypatch.setattr(scan_clusters, "_MIN_CLUSTER_ROWS", 40)


def create_mask(seed, row_count, fraction):
    row_mask = np.random.default_rng(seed).random(row_count) < fraction
    row_mask[seed % row_count] = True
    return row_mask


def assert_exact(index, queries, rows, k, row_mask, metric, index_queries=None):
    k = min(k, row_mask.sum())
    distances, neighbors = oracle.search_knn(queries, rows[row_mask], k, metric)
    queries = queries if index_queries is None else index_queries
    actual = index.search_knn(queries, k, row_mask=row_mask)
    assert_array_equal(actual[1], np.flatnonzero(row_mask)[neighbors])
    assert_array_equal(actual[0], distances)


@pytest.mark.parametrize("algorithm", ["brute_force", "kd_tree", "quantized_scan", "auto"])
@settings(max_examples=25)
@given(
    metric=st.sampled_from(["euclidean", "manhattan", "cosine"]),
    kind=st.sampled_from(sorted(oracle.DATA_GENERATORS)),
    seed=st.integers(0, 10**6),
    feature_count=st.integers(1, 40),
    fraction=st.sampled_from([0, 0.01, 0.1, 0.5, 0.99]),
    k=st.integers(1, 12) | st.integers(60, 100),
    appended_count=st.sampled_from([0, 150]),
)
def test_masked_search_agrees_with_the_oracle(
    algorithm, metric, kind, seed, feature_count, fraction, k, appended_count
):
    queries, rows = oracle.generate_dataset(kind, seed, 1500, feature_count, 10)
    index = Index(rows[appended_count:], resolve_metric(metric), algorithm=algorithm)
    if appended_count:
        index = index.append_rows(rows[:appended_count])
    rows = np.roll(rows, -appended_count, axis=0)
    assert_exact(index, queries, rows, k, create_mask(seed, len(rows), fraction), metric)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.usefixtures("each_target")
def test_masked_scan_is_exact_on_every_instruction_set(metric):
    queries, rows = oracle.generate_dataset("normal", 0, 1500, 19)
    index = Index(rows, resolve_metric(metric), algorithm="quantized_scan")
    for fraction in [0.02, 0.5]:
        assert_exact(index, queries, rows, 7, create_mask(0, len(rows), fraction), metric)


@pytest.mark.parametrize("subset_algorithm", [None, "brute_force", "quantized_scan", "auto"])
@pytest.mark.parametrize("kind", ["normal", "duplicates"])
def test_every_plan_applies_both_masks(subset_algorithm, kind, monkeypatch):
    monkeypatch.setattr(segment, "choose_subset_algorithm", lambda *_: subset_algorithm)
    queries, rows = oracle.generate_dataset(kind, 0, 4000, 6)
    valid_mask, row_mask = create_mask(1, 4000, 0.8), create_mask(2, 4000, 0.5)
    index = Index(rows, resolve_metric("euclidean"), valid_mask=valid_mask)
    index.build()
    expected = oracle.search_knn(queries, rows[valid_mask & row_mask], 50)[1]
    actual = index.search_knn(queries, 50, row_mask=row_mask)[1]
    assert_array_equal(actual, np.flatnonzero(valid_mask & row_mask)[expected])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("min_wide_columns", [1, isa.MIN_WIDE_COLUMNS])
def test_repacked_scan_is_exact_on_hard_data(metric, min_wide_columns, monkeypatch):
    monkeypatch.setattr(isa, "MIN_WIDE_COLUMNS", min_wide_columns)
    monkeypatch.setattr(segment, "choose_subset_algorithm", lambda *_: REPACK)
    for seed, kind in enumerate(oracle.DATA_GENERATORS):
        queries, rows = oracle.generate_dataset(kind, seed, 1500, 19, 6)
        index = Index(rows, resolve_metric(metric))
        workload = Workload(index._segments[0]._transformed_data, np.arange(1500), index.metric)
        index._segments[0].built_plan = SearchPlan(QuantizedScanBackend(workload, Executor()))
        assert_exact(index, queries, rows, 7, create_mask(seed, 1500, seed % 4 / 5), metric)


def test_planner_measures_a_small_allowed_set_directly():
    def choose_algorithm(allowed_count, query_count):
        search = FilteredSearch(100_000, 384, allowed_count, query_count, 10)
        return choose_subset_algorithm(search, None, 2)

    assert choose_algorithm(1000, 1) == "brute_force"
    assert choose_algorithm(10_000, 200) == "quantized_scan"
    assert choose_algorithm(99_000, 100_000) is None


def test_tree_is_masked_unless_the_mask_excludes_the_region_of_the_queries(monkeypatch):
    rows, algorithms = np.random.default_rng(0).random((50_000, 2)), []
    index, queries = Index(rows, resolve_metric("euclidean")), rows[:500] / 4
    index.build()

    def record_algorithm(workload, algorithm, *arguments):
        algorithms.append(algorithm)
        return create_subset_plan(workload, algorithm, *arguments)

    monkeypatch.setattr(segment, "create_subset_plan", record_algorithm)
    index.search_knn(queries, 5, row_mask=create_mask(0, len(rows), 0.5))
    assert algorithms == []
    neighbors = index.search_knn(queries, 5, row_mask=rows[:, 0] > 0.5)[1]
    assert algorithms == ["auto"]
    assert (rows[neighbors, 0] > 0.5).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_masked_sparse_rows_give_the_dense_result(metric):
    rng = np.random.default_rng(0)
    dense = rng.random((820, 300)) * (rng.random((820, 300)) < 0.005)
    queries, rows = dense[:20], dense[20:]
    index = Index(csr_array(rows), resolve_metric(metric))
    assert_exact(index, queries, rows, 9, create_mask(0, 800, 0.1), metric)


@pytest.mark.parametrize("algorithm", ["auto", "ball_tree"])
def test_callable_metric_applies_the_mask(algorithm):
    queries, rows = oracle.generate_dataset("normal", 0, 100, 3, 3)
    index = Index(rows, resolve_metric(lambda a, b: abs(a - b).max()), algorithm=algorithm)
    assert_exact(index, queries, rows, 4, create_mask(0, 100, 0.3), "chebyshev")


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_precomputed_distances_apply_the_mask(convert):
    queries, rows = np.split(np.random.default_rng(0).normal(size=(70, 3)), [10])
    distances = np.array([oracle.compute_distances(query, rows, "euclidean") for query in queries])
    index = Index(np.ones((60, 60)), resolve_metric("precomputed"))
    assert_exact(index, queries, rows, 4, create_mask(0, 60, 0.3), "euclidean", convert(distances))


def test_mask_combines_with_row_groups_among_duplicates():
    rows = oracle.generate_dataset("grid", 0, 300, 3)[1]
    groups, row_mask = np.arange(300) % 4, create_mask(0, 300, 0.3)
    neighbors = np.empty((300, 8), np.int64)

    def store_result(result):
        neighbors[result.query_indices] = result.to_arrays(8)[1]

    parameters = SearchParameters(8, row_groups=groups, query_groups=groups, row_mask=row_mask)
    index = Index(rows, resolve_metric("euclidean"), algorithm="kd_tree")
    index.search(rows, parameters, store_result)
    for group in range(4):
        allowed = np.flatnonzero(row_mask & (groups != group))
        expected = oracle.search_knn(rows[groups == group], rows[allowed], 8)[1]
        assert_array_equal(neighbors[groups == group], allowed[expected])


def test_mask_of_another_length_raises():
    index = Index(np.eye(3), resolve_metric("euclidean"))
    with pytest.raises(InputError, match="row_mask must be 3 booleans"):
        index.search_knn(np.eye(3), 1, row_mask=np.ones(2, bool))
