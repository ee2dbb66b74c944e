"""Searches with a target recall, against the exact search."""

import functools
import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy.sparse import csr_array

import nearkin
from nearkin.backends import cell_centers, cell_scan
from nearkin.backends.cell_scan import CellScanBackend
from nearkin.backends.results import SearchParameters, SearchResult, concatenate_results
from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import ScratchArena
from nearkin.kernels.metric_spec import ZERO_QUERY_COLUMN
from nearkin.parallel import Executor
from nearkin.search import Index, resolve_metric
from nearkin.search.calibration import QUERY_Z_SCORE, NeighborScores, get_min_sample_size
from nearkin.search.query_chunks import choose_chunk_size

ROW_COUNT, K = 30_000, 10


@functools.cache
def generate_manifold(row_count, seed):
    """Return rows of 96 features on a curved 10-dimensional surface, which has no gaps."""
    mixing = np.random.default_rng(0).normal(size=(10, 96)) / 4
    return np.sin(np.random.default_rng(seed).normal(size=(row_count, 10)) @ mixing, dtype="f")


@functools.cache
def get_index(metric="euclidean"):
    return Index(generate_manifold(ROW_COUNT, 1), resolve_metric(metric))


def generate_queries(kind, query_count):
    queries = generate_manifold(query_count, 2)
    if kind == "shifted":  # Off the surface, where far more cells are needed.
        return 0.3 * queries + np.random.default_rng(3).normal(0, 0.4, queries.shape)
    return queries


def compute_recall(actual, expected):
    return (actual[:, :, None] == expected[:, None, :]).sum() / expected.size


def assert_approximate(actual, expected, recall):
    """Assert that the target is met, and that the search was not simply exact."""
    assert recall <= compute_recall(actual, expected) < 1


def assert_exact_among_probed_cells(queries, train_data, metric):
    """Check the back end against the oracle on the rows that it should probe, and return it."""
    transform_rows = resolve_metric(metric).transform_rows
    queries, train_data = (transform_rows(each.astype(float)) for each in (queries, train_data))
    row_ids, executor = np.arange(len(train_data))[3:], Executor()
    backend = CellScanBackend(Workload(train_data, row_ids, resolve_metric(metric)), executor)
    rows = train_data[row_ids]
    distances = np.array([oracle.compute_distances(query, rows, metric) for query in queries])
    row_cells = backend.row_cells[:, row_ids]
    scores = backend.compute_scores(queries)[:, row_cells].min(axis=1)
    inputs = backend.wrap_matrix(queries), np.arange(len(queries)), ScratchArena()
    points, indices, _ = backend._project_queries(*inputs)
    (nearest_cells,) = backend.centers.assign_rows(points, indices, ZERO_QUERY_COLUMN, executor)
    is_nearest = (row_cells == nearest_cells[:, None, None]).any(axis=1)
    for max_score, k in [(0.0, 1), (1.0, 7), (1.3, 70), (0.5, 900), (np.inf, 7)]:
        is_probed = (scores <= max_score) | is_nearest
        is_probed[is_probed.sum(axis=1) < k] = True
        for include_ties in (False, True):
            results, parameters = [], SearchParameters(k, include_ties=include_ties)
            backend.limit_probes(max_score).search(queries, parameters, results.append, executor)
            actual = concatenate_results(results, executor)
            offsets, columns = is_probed.nonzero()
            entries = offsets, distances[offsets, columns], row_ids[columns]
            expected = SearchResult.from_candidates(np.arange(len(queries)), *entries, parameters)
            np.testing.assert_array_equal(actual.indptr, expected.indptr)
            np.testing.assert_array_equal(actual.row_indices, expected.row_indices)
            np.testing.assert_array_equal(actual.distances, expected.distances)
    return backend


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(oracle.DATA_GENERATORS)))
@pytest.mark.parametrize("is_projected", [False, True])
def test_the_result_is_exact_among_the_probed_cells(seed, kind, is_projected, request, monkeypatch):
    if is_projected:
        request.getfixturevalue("forced_projection")
        monkeypatch.setattr(cell_scan, "_MIN_PROJECTED_SCAN_COST", 0)
    monkeypatch.setattr(cell_scan, "_MIN_CELL_ROWS", 20)
    for metric in ["euclidean", "cosine", "manhattan"][(seed + is_projected) % 2 :: 2]:
        dataset = oracle.generate_dataset(kind, seed, 1300, 19)
        backend = assert_exact_among_probed_cells(*dataset, metric)
        assert (backend.state.projection is not None) == is_projected


@pytest.mark.usefixtures("each_target")
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_every_target_returns_a_spilled_row_once_among_ties(metric, monkeypatch):
    monkeypatch.setattr(cell_scan, "_MIN_CELL_ROWS", 20)
    monkeypatch.setattr(cell_centers, "_MAX_DIFFUSE_SHARE", np.inf)
    data = np.random.default_rng(0).random((2600, 40)) < 0.5
    data[1000:1400] = data[0]
    backend = assert_exact_among_probed_cells(data[:70], data[70:], metric)
    assert len(backend.row_cells) == (2 if metric == "euclidean" else 1)


@pytest.mark.parametrize(
    ("metric", "recall"), [("euclidean", 0.99), ("cosine", 0.95), ("manhattan", 0.9)]
)
def test_a_batch_meets_its_target(metric, recall):
    index, queries = get_index(metric), generate_queries("similar", 4 * get_min_sample_size(recall))
    actual = index.search_knn(queries, K, recall=recall)[1]
    assert_approximate(actual, index.search_knn(queries, K)[1], recall)
    assert recall < index.measured_recall < 1


def test_diffuse_rows_meet_the_target():
    data = np.random.default_rng(0).normal(size=(21_000, 128)) / np.arange(3, 131) ** 0.6
    index, queries = Index(data[1000:], resolve_metric("cosine")), data[:1000]
    actual = index.search_knn(queries, K, recall=0.9)[1]
    assert len(index._segments[0].cells.get_plan(Executor()).backend.row_cells) == 2
    assert_approximate(actual, index.search_knn(queries, K)[1], 0.9)


@pytest.mark.parametrize("query_count", [300, 2000])
def test_queries_from_another_distribution_meet_the_target(query_count):
    index, queries = get_index(), generate_queries("shifted", query_count)
    actual = index.search_knn(queries, K, recall=0.9)[1]
    assert_approximate(actual, index.search_knn(queries, K)[1], 0.9)


@pytest.mark.parametrize("batch_size", [1, 20, 50])
def test_queries_that_are_far_from_every_row_are_exact_in_a_small_batch(batch_size):
    index, queries = get_index(), generate_queries("similar", 200).copy()
    queries[::2] = generate_queries("shifted", 100)
    batches = np.split(queries, len(queries) // batch_size)
    actual = np.vstack([index.search_knn(batch, K, recall=0.8)[1] for batch in batches])
    expected = index.search_knn(queries, K)[1]
    np.testing.assert_array_equal(actual[::2], expected[::2])
    assert_approximate(actual[1::2], expected[1::2], 0.8)


@pytest.mark.parametrize("k", [1, K])
def test_single_queries_meet_the_target(k):
    index, queries = get_index(), generate_queries("similar", 600)
    actual = np.vstack([index.search_knn(query[None], k, recall=0.9)[1] for query in queries])
    assert_approximate(actual, index.search_knn(queries, k)[1], 0.9)


@pytest.mark.parametrize("dispersion", [1, 0.2])
def test_the_margin_covers_the_sampling_error(dispersion):
    """Scores are uniform, so that the true recall of `max_score` is `max_score`."""
    rng, shape = np.random.default_rng(0), (get_min_sample_size(0.95), round(1 / dispersion))
    weights = np.full(shape, dispersion)
    recalls = [
        NeighborScores(rng.random(shape), weights).choose_max_score(0.95, QUERY_Z_SCORE)
        for _ in range(500)
    ]
    assert np.quantile(recalls, 0.02) >= 0.95
    assert np.median(recalls) < 0.99


@pytest.mark.parametrize("query_count", [5, 200, 1500])
def test_a_result_depends_on_neither_threads_nor_earlier_searches(query_count):
    used, queries = get_index(), generate_queries("similar", query_count)
    used.search_knn(generate_queries("shifted", 300), K, recall=0.9)
    fresh = pickle.loads(pickle.dumps(used))
    expected = fresh.search_knn(queries, K, Executor(1), recall=0.9)
    np.testing.assert_array_equal(used.search_knn(queries, K, Executor(3), recall=0.9), expected)
    assert used.measured_recall == fresh.measured_recall < 1


@pytest.mark.parametrize(
    ("train_data", "metric", "recall"),
    [
        (lambda rng: rng.normal(size=(8000, 256)), "euclidean", 0.95),  # No cell can be skipped.
        (lambda rng: rng.normal(size=(20_000, 2)), "euclidean", 0.5),  # A tree is faster.
        (lambda rng: rng.normal(size=(50, 96)), "euclidean", 0.5),
        (lambda _: generate_manifold(5000, 1), "chebyshev", 0.5),
        (lambda _: csr_array(generate_manifold(5000, 1)[:, :8]), "euclidean", 0.5),
        (lambda _: generate_manifold(ROW_COUNT, 1), "euclidean", 1),
        (lambda _: generate_manifold(ROW_COUNT, 1), "euclidean", 0.99999),
    ],
)
def test_the_search_is_exact_where_approximation_gains_nothing(train_data, metric, recall):
    train_data = train_data(np.random.default_rng(0))
    index = Index(train_data[10:], resolve_metric(metric))
    for queries in (train_data[:10], train_data[:1]):
        index.build()
        index.measured_recall = None
        actual = index.search_knn(queries, K, recall=recall)
        np.testing.assert_array_equal(actual, index.search_knn(queries, K))
        assert index.measured_recall == 1


@pytest.mark.parametrize("query_count", [20, 1000])
@pytest.mark.parametrize("mask_kind", ["random", "half space", "rare"])
def test_a_row_mask_is_honored_and_the_target_met(mask_kind, query_count):
    index, queries = get_index(), generate_queries("similar", 1000)
    row_mask = {
        "random": np.random.default_rng(0).random(ROW_COUNT) < 0.7,
        "half space": index.train_data[:, 0] > -0.1,
        "rare": np.arange(ROW_COUNT) % 2000 == 0,
    }[mask_kind]
    batches = np.split(queries, len(queries) // query_count)
    actual = np.vstack([index.search_knn(each, K, None, row_mask, 0.9)[1] for each in batches])
    assert row_mask[actual].all()
    assert compute_recall(actual, index.search_knn(queries, K, None, row_mask)[1]) >= 0.9
    assert mask_kind != "random" or index.measured_recall < 1


def test_appended_duplicate_and_invalid_rows_meet_the_target():
    rows, queries = generate_manifold(ROW_COUNT, 1), generate_queries("similar", 1000)
    valid_mask = np.arange(2 * ROW_COUNT) % 7 > 0
    index = Index(np.vstack([rows, rows]), resolve_metric("euclidean"), valid_mask=valid_mask)
    index = index.append_rows(generate_manifold(14_000, 4)).append_rows(generate_manifold(50, 5))
    expected = index.search_knn(queries, K)[1]
    for batches in ([queries], np.split(queries, 50)):
        actual = np.vstack([index.search_knn(batch, K, recall=0.9)[1] for batch in batches])
        assert index.valid_mask[actual].all()
        assert_approximate(actual, expected, 0.9)


def test_a_graph_meets_the_target_without_counting_each_row_itself():
    rows = generate_manifold(ROW_COUNT, 1)
    actual = nearkin.kneighbors_graph(rows, 1, recall=0.9).indices[::10, None]
    assert_approximate(actual, get_index().search_knn(rows[::10], 2)[1][:, 1:], 0.9)
    transformer = nearkin.KNeighborsTransformer(n_neighbors=1, recall=0.9)
    graph = transformer.fit_transform(rows)
    np.testing.assert_array_equal(graph.indices[1::2][::10, None], actual)


@pytest.mark.parametrize("estimator", [nearkin.KNeighborsClassifier, nearkin.KNeighborsRegressor])
def test_predictions_use_the_approximate_neighbors(estimator):
    rows, queries = generate_manifold(ROW_COUNT, 1), generate_queries("similar", 1000)
    targets = np.arange(ROW_COUNT) % 50
    model = estimator(1, recall=0.8).fit(rows, targets)
    assert not hasattr(model, "measured_recall_")
    predictions, neighbors = model.predict(queries), model.kneighbors(queries)[1]
    np.testing.assert_array_equal(predictions, targets[neighbors[:, 0]])
    assert 0.8 < model.measured_recall_ < 1
    assert_approximate(neighbors, model.set_params(recall=None).kneighbors(queries)[1], 0.8)


def test_leave_one_out_predictions_exclude_each_row():
    rows = generate_manifold(ROW_COUNT, 1)
    model = nearkin.KNeighborsRegressor(1, recall=0.9).fit(rows, np.arange(ROW_COUNT))
    actual = model.predict(None).astype(int)[:, None]
    assert (actual[:, 0] != np.arange(ROW_COUNT)).all()
    assert_approximate(actual[::10], get_index().search_knn(rows[::10], 2)[1][:, 1:], 0.9)


def test_queries_that_are_converted_in_chunks_give_the_same_result(monkeypatch):
    queries = generate_queries("similar", 1000)
    expected = get_index().search_knn(queries, K, recall=0.9)
    monkeypatch.setattr("nearkin.search.query_chunks._MAX_CONVERTED_VALUES", 30_000)
    monkeypatch.setattr("nearkin.estimators.features._MIN_CHUNKED_VALUES", 1)
    model = nearkin.NearestNeighbors(n_neighbors=K, recall=0.9).fit(get_index().train_data)
    strided = np.asfortranarray(queries)
    assert choose_chunk_size(strided, get_index().metric, False)
    for matrix in (strided, pd.DataFrame(queries), csr_array(queries)):
        np.testing.assert_array_equal(model.kneighbors(matrix), expected)
    strided[900:, 3] = np.nan
    with pytest.raises(ValueError, match=r"row 9\d\d"):
        model.kneighbors(strided)


@pytest.mark.parametrize("metric", ["cosine", "inner_product"])
def test_a_vector_index_meets_the_target_after_removals(metric):
    index, queries = nearkin.VectorIndex(metric), generate_queries("similar", 1000)
    index.add(generate_manifold(ROW_COUNT, 1), range(ROW_COUNT))
    index.add(generate_manifold(100, 5), range(100))
    index.remove(range(0, ROW_COUNT, 10))
    expected = index.search(queries)[1]
    assert index.measured_recall is None
    for batches in ([queries], np.split(queries, 50)):
        actual = np.vstack([index.search(batch, recall=0.9)[1] for batch in batches])
        assert (actual % 10 > 0).all()
        assert_approximate(actual, expected, 0.9)
        assert 0.9 < index.measured_recall < 1


@pytest.mark.parametrize("recall", [0, -1, 95, np.nan, "0.9", True])
def test_an_invalid_recall_raises(recall):
    with pytest.raises(nearkin.InputError, match="recall must be a number above 0 and at most 1"):
        nearkin.VectorIndex().search([[0.0]], recall=recall)
    model = nearkin.NearestNeighbors(n_neighbors=1).fit([[0.0]]).set_params(recall=recall)
    with pytest.raises(ValueError, match="recall"):
        model.kneighbors([[0.0]])


@pytest.mark.parametrize(("group_size", "noise"), [(12, 0.01), (60, 0.01), (60, 0)])
def test_small_batches_meet_the_target_on_rows_with_near_duplicates(group_size, noise):
    """A held-out row finds its near-duplicates in its own cell, but a new query has none."""
    rows, queries = generate_manifold(ROW_COUNT, 1).copy(), generate_queries("similar", 1000)
    copies = rows[:24_000:group_size].repeat(group_size, axis=0)
    rows[:24_000] = copies + np.random.default_rng(0).normal(0, noise, copies.shape)
    index = Index(rows, resolve_metric("euclidean"))
    batches = np.split(queries, 50)
    actual = np.vstack([index.search_knn(batch, K, recall=0.95)[1] for batch in batches])
    assert compute_recall(actual, index.search_knn(queries, K)[1]) >= 0.95
