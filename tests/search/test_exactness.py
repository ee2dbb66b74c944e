"""Every back end gives the oracle's neighbors, bit for bit."""

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from nearkin.backends import compiled, radius_scan, scan_clusters, scan_packing
from nearkin.backends.results import concatenate_results
from nearkin.kernels.scan import isa
from nearkin.parallel import Executor
from nearkin.search import Index, SearchParameters, resolve_metric
from nearkin.search import duplicates as copies

SCANNED_METRICS = ["euclidean", "manhattan", "cosine"]
METRICS = [*SCANNED_METRICS, "sqeuclidean", "chebyshev", "minkowski", "hamming", "canberra"]
CASES = {
    "kind": st.sampled_from(sorted(oracle.DATA_GENERATORS)),
    "seed": st.integers(0, 10**6),
    "row_count": st.integers(1, 40) | st.integers(300, 3000),
    "feature_count": st.integers(1, 70),
    "k": st.integers(1, 12) | st.integers(60, 300),
}


@pytest.fixture(autouse=True)
def small_clusters_and_batches(monkeypatch):
    """Let small inputs cross the boundaries of clusters and batches."""
    monkeypatch.setattr(scan_clusters, "_MAX_CLUSTER_ROWS", 500)
    monkeypatch.setattr(scan_clusters, "_MIN_CLUSTER_ROWS", 40)
    monkeypatch.setattr(compiled, "MAX_CANDIDATES", 3000)


def assert_exact(queries, rows, k, metric, algorithms, p=2):
    k = min(k, len(rows))
    distances, neighbors = oracle.search_knn(queries, rows, k, metric, p)
    for algorithm in algorithms:
        result = Index(rows, resolve_metric(metric, p), algorithm=algorithm).search_knn(queries, k)
        assert_array_equal(result[1], neighbors, algorithm)
        assert_array_equal(result[0], distances, algorithm)


@pytest.mark.parametrize("metric", METRICS)
@given(p=st.sampled_from([0.3, 1.5, 3, 7.25, 60]), **CASES)
def test_every_back_end_agrees_with_brute_force(metric, p, kind, seed, row_count, feature_count, k):
    queries, rows = oracle.generate_dataset(
        kind, seed, row_count // (4 if metric == "minkowski" else 1) + 1, feature_count
    )
    assert_exact(queries, rows, k, metric, ["brute_force", "kd_tree", "quantized_scan", "auto"], p)


@pytest.mark.parametrize("metric", SCANNED_METRICS)
@pytest.mark.usefixtures("each_target")
def test_every_instruction_set_is_exact_on_hard_data(metric):
    for seed, kind in enumerate(oracle.DATA_GENERATORS):
        for feature_count, k in [(3, 1), (19, 7), (67, 90)]:
            assert_exact(
                *oracle.generate_dataset(kind, seed, 1500, feature_count),
                k,
                metric,
                ["quantized_scan"],
            )
    assert_exact(*oracle.generate_dataset("grid", 0, 70, 5000, 4), 5, metric, ["quantized_scan"])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.usefixtures("each_target")
def test_the_layout_for_wide_rows_is_exact_on_hard_data(metric, monkeypatch):
    monkeypatch.setattr(isa, "MIN_WIDE_COLUMNS", 1)
    for seed, kind in enumerate(oracle.DATA_GENERATORS):
        for feature_count, k in [(2, 1), (21, 7), (300, 70)]:
            assert_exact(
                *oracle.generate_dataset(kind, seed, 700, feature_count, 15),
                k,
                metric,
                ["quantized_scan"],
            )


@pytest.mark.parametrize("feature_count", [64, 200, isa.MIN_WIDE_COLUMNS + 40])
def test_rows_whose_every_code_is_extreme_overflow_no_sum(feature_count):
    rng = np.random.default_rng(feature_count)
    signs = rng.choice([-1.0, 1.0], (150, feature_count))
    rows = np.vstack([signs, -signs]) * rng.uniform(0.97, 1, (300, feature_count))
    assert_exact(signs[:20], rows, 3, "euclidean", ["quantized_scan"])


@pytest.mark.parametrize("metric", SCANNED_METRICS)
def test_a_scan_built_in_two_passes_is_exact(metric, monkeypatch):
    monkeypatch.setattr(scan_packing, "_MAX_TEMPORARY_BYTES", 0)
    monkeypatch.setattr(scan_packing, "_MIN_TASK_BYTES", 2000)
    for seed, kind in enumerate(oracle.DATA_GENERATORS):
        assert_exact(*oracle.generate_dataset(kind, seed, 1500, 19), 7, metric, ["quantized_scan"])


def test_rows_that_share_only_a_hash_are_not_taken_for_duplicates(monkeypatch):
    monkeypatch.setattr(copies, "hash_rows", lambda rows, chosen, hashes, _: hashes.fill(7))
    assert_exact(*oracle.generate_dataset("grid", 0, 2000, 3), 40, "euclidean", ["kd_tree"])


@pytest.mark.parametrize("metric", SCANNED_METRICS)
@pytest.mark.parametrize("shift", [5, 1e6, 1e100])
def test_queries_far_from_the_training_rows_are_exact(metric, shift):
    queries, rows = oracle.generate_dataset("clusters", 1, 2000, 20)
    assert_exact(queries * 3 + shift, rows, 5, metric, ["kd_tree", "quantized_scan"])


@pytest.mark.parametrize("metric", SCANNED_METRICS)
@given(hashed=st.booleans(), **CASES)
def test_sparse_rows_give_the_dense_result(metric, hashed, kind, seed, row_count, feature_count, k):
    rng, k = np.random.default_rng(seed), min(k, row_count)
    dense = [
        matrix * (rng.random(matrix.shape) < 0.2)
        for matrix in oracle.generate_dataset(kind, seed, row_count, feature_count)
    ]
    dense[1][-1, 0] = 1
    queries, rows = (csr_array(matrix.astype(float)) for matrix in dense)
    if hashed:
        for matrix in (queries, rows):
            matrix.resize(matrix.shape[0], 2**62)
    result = Index(rows, resolve_metric(metric)).search_knn(queries, k)
    for actual, expected in zip(result, oracle.search_knn(*dense, k, metric), strict=True):
        assert_array_equal(actual, expected)


def test_sparse_rows_of_64_bit_hashes_can_be_held_out():
    dense = np.random.default_rng(0).random((10, 6)).round(1) * (np.eye(10, 6) == 0)
    rows, groups, neighbors_by_query = csr_array(dense), np.arange(10), {}
    rows.resize(10, 2**62)
    Index(rows, resolve_metric("euclidean")).search(
        rows,
        SearchParameters(3, row_groups=groups, query_groups=groups),
        lambda result: neighbors_by_query.update(
            zip(result.query_indices, result.row_indices.reshape(-1, 3), strict=True)
        ),
    )
    assert_array_equal(
        [neighbors_by_query[row] for row in groups], oracle.search_knn(dense, dense, 4)[1][:, 1:]
    )


def test_nearly_equidistant_wide_rows_are_exact():
    rows = np.linalg.qr(np.random.default_rng(0).normal(size=(2000, 200)))[0].T.astype(np.float32)
    assert_exact(rows[:60], rows, 3, "euclidean", ["auto"])


@pytest.mark.parametrize("signs", [[1], [1, -1]])
@pytest.mark.parametrize("include_ties", [False, True])
def test_sparse_rows_that_share_no_column_tie_in_row_order(signs, include_ties):
    rng, neighbors_by_query = np.random.default_rng(0), {}
    dense = rng.choice(signs, (1530, 3000)) * (rng.random((1530, 3000)) < 0.0007)
    dense[:, 0] = 1e-30 * (rng.random(1530) < 0.1)  # An overlap that leaves the distance at 1.
    queries, rows = dense[:30], dense[30:]

    def store_result(result):
        neighbors_by_query.update(
            zip(
                result.query_indices,
                np.split(result.row_indices.copy(), result.indptr[1:-1]),
                strict=True,
            )
        )

    index = Index(csr_array(rows), resolve_metric("cosine"))
    index.search(csr_array(queries), SearchParameters(9, include_ties=include_ties), store_result)
    for query, (distances, order) in enumerate(
        zip(*oracle.search_knn(queries, rows, 1500, "cosine"), strict=True)
    ):
        assert_array_equal(
            neighbors_by_query[query],
            order[distances <= distances[8]] if include_ties else order[:9],
        )


@pytest.mark.parametrize("metric", [*SCANNED_METRICS, "minkowski"])
@given(**CASES)
def test_a_radius_gives_every_row_within_it(metric, kind, seed, row_count, feature_count, k):
    queries, rows = oracle.generate_dataset(kind, seed, row_count // 2 + 1, feature_count, 8)
    distances, neighbors = oracle.search_knn(queries, rows, len(rows), metric, 3)
    radius = distances[0, min(3 * k, len(rows) - 1)]
    for algorithm in ["brute_force", "kd_tree", "quantized_scan"]:
        index = Index(rows, resolve_metric(metric, 3), algorithm=algorithm)
        result = index.search_radius(queries, radius)
        assert_array_equal(result.counts, (distances <= radius).sum(axis=1))
        assert_array_equal(result.row_indices, neighbors[distances <= radius])
        assert_array_equal(result.distances, distances[distances <= radius])
        by_row = index.search_radius(queries, radius, sort_by_row=True)
        order = np.lexsort((result.row_indices, result.query_offsets))
        assert_array_equal(
            [by_row.row_indices, by_row.distances],
            [result.row_indices[order], result.distances[order]],
        )


@pytest.mark.parametrize("metric", SCANNED_METRICS)
@pytest.mark.parametrize("kind", oracle.DATA_GENERATORS)
def test_a_radius_of_many_rows_is_exact_without_an_index(metric, kind, monkeypatch):
    monkeypatch.setattr(radius_scan, "_MIN_QUERY_COUNT", 16)
    monkeypatch.setattr(radius_scan, "_MIN_ROW_COUNT", 256)
    monkeypatch.setattr(radius_scan.RadiusScanBackend, "max_batch_size", 7)
    rng = np.random.default_rng(len(kind))
    queries, rows = oracle.generate_dataset(kind, 0, 1100, rng.integers(1, 30), 17)
    is_valid, groups, query_groups = rng.random(1100) < 0.9, *rng.integers(4, size=(2, 1100))
    distances = np.array([oracle.compute_distances(query, rows, metric) for query in queries])
    radii = np.sort(distances)[:, 300].copy()
    radii[:2] = 0, np.inf
    index, results = Index(rows, resolve_metric(metric), valid_mask=is_valid), []
    (segment,) = index._segments
    plan = segment.get_radius_plan(queries * 1.0, SearchParameters(radius=radii), Executor())
    assert isinstance(plan.backend, radius_scan.RadiusScanBackend)

    is_neighbor = (distances <= radii[:, None]) & is_valid
    by_row = index.search_radius(queries, radii, sort_by_row=True)
    assert_array_equal([by_row.query_offsets, by_row.row_indices], is_neighbor.nonzero())
    assert_array_equal(by_row.distances, distances[is_neighbor])

    parameters = SearchParameters(radius=radii, row_groups=groups, query_groups=query_groups[:20])
    index.search(queries, parameters, lambda result: results.append(result.expand_duplicates()))
    result = concatenate_results(results, Executor())
    offsets, expected = (is_neighbor & (groups != query_groups[:20, None])).nonzero()
    order = np.lexsort((distances[offsets, expected], offsets))
    assert_array_equal([result.query_offsets, result.row_indices], [offsets, expected[order]])
    assert_array_equal(result.distances, distances[offsets, expected][order])


@pytest.mark.parametrize("algorithm", ["brute_force", "kd_tree", "quantized_scan"])
def test_a_tie_of_any_size_is_returned_in_full(algorithm):
    rows, counts = np.eye(900), {}
    queries = np.vstack([np.zeros(900), rows[5]])

    def store_result(result):
        counts.update(zip(result.query_indices.tolist(), result.counts.tolist(), strict=True))

    index = Index(rows, resolve_metric("euclidean"), algorithm=algorithm)
    index.search(queries, SearchParameters(1, include_ties=True), store_result)
    assert counts == {0: 900, 1: 1}


@given(cuts=st.lists(st.integers(1, 2999), max_size=6, unique=True), **CASES)
def test_added_rows_are_found_as_if_they_had_always_been_there(
    cuts, kind, seed, row_count, feature_count, k
):
    queries, rows = oracle.generate_dataset(
        kind if kind != "row_scales" else "grid", seed, 3000, feature_count
    )
    first, *appended = np.split(rows, sorted(cuts))
    index = Index(
        first,
        resolve_metric("euclidean"),
        algorithm=["kd_tree", "quantized_scan", "auto"][seed % 3],
    )
    for chunk in appended:
        index = index.append_rows(chunk)
    for actual, expected in zip(
        index.search_knn(queries, k), oracle.search_knn(queries, rows, k), strict=True
    ):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("kind", "row_count", "feature_count"), [("one_decimal", 90_000, 3), ("clusters", 52_000, 24)]
)
def test_an_index_built_on_threads_is_exact(kind, row_count, feature_count):
    queries, rows = oracle.generate_dataset(kind, 0, row_count, feature_count, 30_000)
    distances, neighbors = oracle.search_knn(queries[::2000], rows, 5)
    for algorithm in ["kd_tree", "quantized_scan"]:
        result = Index(rows, resolve_metric("euclidean"), algorithm=algorithm).search_knn(
            queries, 5, Executor(3)
        )
        assert_array_equal(result[1][::2000], neighbors)
        assert_array_equal(result[0][::2000], distances)


@given(**CASES)
def test_pivots_lose_no_neighbor_of_a_true_metric(kind, seed, row_count, feature_count, k):
    queries, rows = oracle.generate_dataset(
        kind, seed, row_count // 6 + 1, feature_count % 4 + 1, 3
    )
    metric, k = resolve_metric(lambda a, b: abs(a - b).max()), min(k, len(rows))
    result = Index(rows, metric, algorithm="kd_tree").search_knn(queries, k)
    assert_array_equal(result, oracle.search_knn(queries, rows, k, "chebyshev"))


def test_a_missing_value_code_is_read_as_nan():
    metric = resolve_metric("nan_euclidean", options={"missing_values": -1, "squared": True})
    assert Index([[3, -1]], metric).search_knn([[0, 5]], 1)[0] == 18


def test_a_power_whose_root_would_overflow_raises():
    with pytest.raises(ValueError, match="so small that distances over 3 columns overflow"):
        Index(np.eye(3), resolve_metric("minkowski", 0.001)).search_knn(np.eye(3), 1)


@pytest.mark.parametrize("algorithm", ["brute_force", "kd_tree"])
def test_minkowski_radius_of_zero_finds_a_duplicate_in_one_column(algorithm):
    index = Index([[1.0], [2.0]], resolve_metric("minkowski", 3), algorithm=algorithm)
    assert index.search_radius([[2.0]], 0).row_indices.tolist() == [1]
