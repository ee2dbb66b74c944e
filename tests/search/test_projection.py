"""A scan of projections is exact, each of its bounds holds, and it is chosen only where it pays."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

from nearkin import VectorIndex
from nearkin.backends import projection_choice, scan_clusters
from nearkin.backends.projection_choice import choose_projection
from nearkin.backends.projection_families import create_axes_projection
from nearkin.backends.projector import Projector
from nearkin.backends.workload import Workload
from nearkin.parallel import Executor
from nearkin.search import Index, SearchParameters, resolve_metric

METRICS = ["euclidean", "manhattan", "cosine"]


@pytest.fixture(autouse=True)
def small_clusters(monkeypatch):
    monkeypatch.setattr(scan_clusters, "_MAX_CLUSTER_ROWS", 300)
    monkeypatch.setattr(scan_clusters, "_MIN_CLUSTER_ROWS", 40)


def generate_correlated_rows(row_count, feature_count, seed=0):
    """Return random walks, which have a decaying spectrum and correlated adjacent columns."""
    return np.random.default_rng(seed).normal(size=(row_count, feature_count)).cumsum(axis=1)


def create_workload(rows, metric, queries=None):
    return Workload(rows, np.arange(len(rows)), resolve_metric(metric), 5, queries)


def create_index(rows, metric, **options):
    index = Index(rows, resolve_metric(metric), algorithm="quantized_scan", **options)
    index.build()
    assert index._segments[0].built_plan.backend.state.projection is not None
    return index


def compute_rdists(queries, rows, power):
    rows = rows.astype(np.float64)
    return np.array([(abs(query - rows) ** power).sum(axis=1) for query in queries])


def assert_projection_contracts(projection, rows, metric):
    """Check the inequality of `kernels.scan.projection` for the first rows against all."""
    workload, power = create_workload(rows, metric), 1 if metric == "manhattan" else 2
    projector = Projector(projection, workload.spec)
    projections, _ = projector.project_train_rows(workload, Executor(1))
    offsets = (rows - projection.center[: rows.shape[1]]) * projection.inverse_scale
    offsets = offsets.clip(-(2.0**40), 2.0**40)
    norms = (abs(offsets) ** power).sum(axis=1)
    slacks = projection.margin * (norms[:20, None] + norms) + 2.0**-80
    exact = compute_rdists(offsets[:20], offsets, power)
    lower = compute_rdists(projections[:20], projections, power) - slacks
    assert (lower <= exact).all()
    return lower, exact


@pytest.mark.usefixtures("each_target", "forced_projection")
@pytest.mark.parametrize("metric", METRICS)
def test_projected_scan_is_exact_on_hard_data(metric):
    for seed, kind in enumerate(oracle.DATA_GENERATORS):
        feature_count, k = [(9, 70), (70, 1), (140, 7)][seed % 3]
        queries, rows = oracle.generate_dataset(kind, seed, 500, feature_count, 10)
        if kind == "constant":  # Otherwise the duplicates collapse to one row.
            rows[20:, 0] = np.arange(480)
        result = create_index(rows, metric).search_knn(queries, k)
        assert_array_equal(result, oracle.search_knn(queries, rows, k, metric), kind)


@pytest.mark.usefixtures("forced_projection")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shift", [0, 30, 1e13, 1e100])
def test_projected_scan_is_exact_where_it_prunes_and_for_far_queries(metric, shift):
    rows, queries = (
        generate_correlated_rows(1500, 150),
        generate_correlated_rows(20, 150, 1) + shift,
    )
    rows[7] = queries[3] = 0
    index = create_index(rows, metric)
    distances, neighbors = oracle.search_knn(queries, rows, 40, metric)
    assert_array_equal(index.search_knn(queries, 40), (distances, neighbors))
    for _ in range(2):  # The second call reuses a prepared query.
        assert_array_equal(index.search_knn(queries[:1], 3)[1], neighbors[:1, :3])
        assert_array_equal(index.search_knn(queries[1:2], 3)[1], neighbors[1:2, :3])
    result = index.search_radius(queries, distances[:, 9].copy()).truncate(10)
    assert_array_equal(result.row_indices, neighbors[:, :10].ravel())


@pytest.mark.usefixtures("forced_projection")
@pytest.mark.parametrize("metric", METRICS)
def test_projected_scan_skips_invalid_rows_masked_rows_and_own_groups(metric):
    rng = np.random.default_rng(0)
    rows = generate_correlated_rows(150, 100).repeat(10, axis=0) + rng.normal(size=(1500, 100))
    groups, (valid_mask, row_mask) = np.arange(1500) // 10, rng.random((2, 1500)) < 0.8
    parameters = SearchParameters(
        4, row_groups=groups, query_groups=groups[::50], row_mask=row_mask
    )
    neighbors = np.empty((30, 4), np.int64)

    def store_result(result):
        neighbors[result.query_indices] = result.to_arrays(4)[1]

    create_index(rows, metric, valid_mask=valid_mask).search(rows[::50], parameters, store_result)
    for row, actual in zip(range(0, 1500, 50), neighbors, strict=True):
        (allowed,) = (valid_mask & row_mask & (groups != groups[row])).nonzero()
        assert_array_equal(
            actual, allowed[oracle.search_knn(rows[[row]], rows[allowed], 4, metric)[1][0]]
        )


@pytest.mark.usefixtures("forced_projection")
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_fitted_projection_moves_no_rows_apart(metric):
    for seed, kind in enumerate(oracle.DATA_GENERATORS):
        rows = oracle.generate_dataset(kind, seed, 200, 75)[1].astype(np.float64)
        projection = choose_projection(create_workload(rows, metric), Executor(1))
        assert_projection_contracts(projection, rows, metric)


@pytest.mark.parametrize("noise", [0, 1e-3, 1])
def test_axes_need_not_be_orthonormal(noise):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(200, 31)))[0].T
    rows = rng.normal(size=(300, 31)) @ axes  # No residual, so the bound has the least margin.
    axes = (axes + noise * rng.normal(size=axes.shape)).astype(np.float32)
    projection = create_axes_projection(axes, np.zeros(200), 1.0, Executor(1))
    lower, exact = assert_projection_contracts(projection, rows, "euclidean")
    if noise == 0:
        assert np.median(lower) > 0.99 * np.median(exact)


@pytest.mark.parametrize("metric", METRICS)
def test_projection_is_chosen_only_for_many_queries_of_correlated_columns(metric):
    rows = generate_correlated_rows(8000, 256)
    queries, executor = np.broadcast_to(rows[0], (100_000, 256)), Executor(1)
    assert choose_projection(create_workload(rows, metric, queries), executor).width <= 128
    assert choose_projection(create_workload(rows, metric, queries[:100]), executor) is None
    noise = np.diff(rows, prepend=0)
    assert choose_projection(create_workload(noise, metric, queries), executor) is None


@pytest.mark.usefixtures("forced_projection")
@pytest.mark.parametrize("metric", METRICS)
def test_saved_projection_is_loaded_without_a_fit(metric, tmp_path, monkeypatch):
    rows, queries = generate_correlated_rows(3000, 100), generate_correlated_rows(200, 100, 1)
    rows += np.random.default_rng(2).normal(size=rows.shape) * 5
    index = VectorIndex(metric=metric)
    index.add(rows, np.arange(3000))
    expected = index.search(queries, k=5)
    index.save(tmp_path / "index")
    monkeypatch.setattr(projection_choice, "_sample_offsets", None)
    assert_array_equal(VectorIndex.load(tmp_path / "index").search(queries, k=5), expected)
