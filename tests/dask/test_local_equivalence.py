"""Sharded results equal local ones bit for bit, for any partitioning of the rows."""

import dask
import dask.array as da
import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.neighbors import KDTree

import nearkin
import nearkin.dask

pytestmark = pytest.mark.usefixtures("client")

TIED_CASES = ["grid", "duplicates", "mostly_zero", "one_decimal", "constant"]


def chunk_unevenly(array, rng, chunk_count=5):
    """Return `array` in uneven chunks, of which one is empty and one has a single row."""
    cuts = rng.integers(len(array), size=max(chunk_count - 3, 1))
    bounds = np.sort([0, *cuts, cuts[0], cuts[0] + 1, len(array)])
    return da.from_array(array, (tuple(np.diff(bounds).tolist()), *array.shape[1:]))


def assert_outputs_equal(sharded, local):
    (sharded,) = dask.compute(sharded)
    if isinstance(local, tuple | list):
        assert type(sharded) is type(local)
        for pair in zip(sharded, local, strict=True):
            assert_outputs_equal(*pair)
    elif sparse.issparse(local):
        assert sharded.shape == local.shape
        for part in ("indptr", "indices", "data"):
            assert_array_equal(getattr(sharded, part), getattr(local, part))
    elif local.dtype == object:
        assert [item.tolist() for item in sharded] == [item.tolist() for item in local]
    else:
        assert_array_equal(sharded, local, strict=True)


def fit_sharded_and_local(name, rng, X, *targets, chunk_count=5, **settings):
    collections = [
        None if item is None else chunk_unevenly(item, rng, chunk_count) for item in (X, *targets)
    ]
    return (
        getattr(nearkin.dask, name)(**settings).fit(*collections),
        getattr(nearkin, name)(**settings).fit(X, *targets),
    )


def create_random_case(seed):
    rng = np.random.default_rng(seed)
    queries, X = oracle.generate_dataset(
        TIED_CASES[seed % 5], seed, 600, int(rng.choice([2, 3, 12]))
    )
    settings = {
        "n_neighbors": int(rng.choice([1, 4, 15, 200])),
        "metric": str(rng.choice(["euclidean", "manhattan", "cosine"])),
        "algorithm": str(
            rng.choice(["auto", "brute"])
        ),  # "brute" groups even a few duplicate rows.
    }
    return rng, queries, X, settings


@pytest.mark.parametrize("seed", range(5))
def test_neighbors_match_oracle(seed):
    rng, queries, X, settings = create_random_case(seed)
    model = nearkin.dask.NearestNeighbors(**settings).fit(chunk_unevenly(X, rng))
    expected = oracle.search_knn(queries, X, settings["n_neighbors"], settings["metric"])
    assert_outputs_equal(model.kneighbors(queries), expected)
    assert_outputs_equal(model.kneighbors(chunk_unevenly(queries, rng, 4)), expected)


@pytest.mark.parametrize("seed", range(12))
def test_votes_match_local_estimator(seed):
    rng, queries, X, settings = create_random_case(seed)
    labels = np.sort(rng.choice(["a", "bb", "c", "rare"], len(X), p=[0.5, 0.3, 0.19, 0.01]))
    weights = rng.random(len(X)) * (rng.random(len(X)) < 0.9) if seed % 2 else None
    sharded, local = fit_sharded_and_local(
        "KNeighborsClassifier",
        rng,
        X,
        labels,
        weights,
        ties="first" if seed % 3 == 2 else "share",
        weights=["uniform", "distance", "distance_squared", "gaussian", lambda d: 1 / (1 + d)][
            seed % 5
        ],
        split_vote=str(rng.choice(["first", "nearest"])),
        class_weight=[None, "balanced", {"rare": 3.3}][rng.integers(3)],
        **settings,
    )
    assert_outputs_equal(sharded.classes_, local.classes_)
    assert_outputs_equal(sharded.predict_proba(queries), local.predict_proba(queries))
    assert_outputs_equal(sharded.predict(queries), local.predict(queries))


@pytest.mark.parametrize("seed", range(5))
def test_means_match_local_estimator_when_sums_cancel(seed):
    rng, queries, X, settings = create_random_case(seed)
    y = rng.normal(size=(len(X), 2)) * 10.0 ** rng.integers(-20, 20, (len(X), 2))
    y, weights = (y, rng.random(len(X))) if seed % 2 else (y[:, 0], None)
    sharded, local = fit_sharded_and_local(
        "KNeighborsRegressor", rng, X, y, weights, weights="distance", **settings
    )
    assert_outputs_equal(sharded.predict(queries), local.predict(queries))


@pytest.mark.parametrize("ties", ["share", "first"])
def test_search_in_several_rounds_matches_local_estimator(ties):
    rng = np.random.default_rng(0)
    queries, X = oracle.generate_dataset("grid", 0, 900, 5)
    labels = rng.integers(3, size=len(X))
    sharded, local = fit_sharded_and_local(
        "KNeighborsClassifier", rng, X, labels, chunk_count=40, ties=ties
    )
    assert_outputs_equal(sharded.predict_proba(queries), local.predict_proba(queries))
    assert_outputs_equal(sharded.kneighbors(queries, 300), local.kneighbors(queries, 300))
    assert_outputs_equal(sharded.kneighbors(queries), local.kneighbors(queries))


@pytest.mark.parametrize("ties", ["share", "first"])
def test_without_queries_each_training_row_is_left_out(ties, monkeypatch):
    monkeypatch.setattr("nearkin.dask.base._MAX_TASK_BYTES", 30_000)
    rng = np.random.default_rng(1)
    X, labels = rng.integers(4, size=(300, 3)), rng.integers(3, size=300)
    weights = rng.random(300) * (rng.random(300) < 0.9)
    settings = {"chunk_count": 4, "ties": ties, "algorithm": "kd_tree"}
    sharded, local = fit_sharded_and_local(
        "KNeighborsClassifier", rng, X, labels, weights, **settings
    )
    assert_outputs_equal(sharded.predict_proba(None), local.predict_proba(None))
    assert_outputs_equal(sharded.kneighbors(), local.kneighbors())


def test_radius_searches_and_graphs_match_local_estimator():
    rng = np.random.default_rng(2)
    queries, X = oracle.generate_dataset("grid", 2, 200, 4)
    sharded, local = fit_sharded_and_local("NearestNeighbors", rng, X, chunk_count=4, radius=1.0)
    lazy, radii = chunk_unevenly(queries, rng, 4), rng.integers(3, size=len(queries))
    assert_outputs_equal(sharded.radius_neighbors(queries), local.radius_neighbors(queries))
    assert_outputs_equal(
        sharded.radius_neighbors(lazy, radii, sort_results=True),
        local.radius_neighbors(queries, radii, sort_results=True),
    )
    assert_outputs_equal(sharded.radius_neighbors_graph(), local.radius_neighbors_graph())
    for X_query in (queries, lazy):
        assert_outputs_equal(
            sharded.kneighbors_graph(X_query, mode="distance"),
            local.kneighbors_graph(queries, mode="distance"),
        )


def test_multioutput_votes_match_local_estimator():
    rng = np.random.default_rng(3)
    queries, X = oracle.generate_dataset("grid", 3, 300, 3)
    y = np.column_stack([rng.integers(2, size=300), np.arange(300) // 50 * 7])
    sharded, local = fit_sharded_and_local(
        "KNeighborsClassifier", rng, X, y, class_weight="balanced"
    )
    lazy = chunk_unevenly(queries, rng, 4)
    assert_outputs_equal(sharded.predict_proba(lazy), local.predict_proba(queries))
    assert_outputs_equal(sharded.predict(lazy), local.predict(queries))


def test_partial_fit_matches_local_fit():
    queries, X = oracle.generate_dataset("grid", 4, 300, 3)
    y, model = np.arange(300) // 70, nearkin.dask.KNeighborsClassifier(class_weight="balanced")
    for part in (slice(100), slice(100, None)):
        model.partial_fit(da.from_array(X[part], (80, 3)), y[part])
    local = nearkin.KNeighborsClassifier(class_weight="balanced").fit(X, y)
    assert_outputs_equal(model.predict_proba(queries), local.predict_proba(queries))
    assert_outputs_equal(model.kneighbors(queries), local.kneighbors(queries))


@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree"])
def test_shard_of_tiny_values_is_searched_among_ordinary_ones(algorithm):
    X = np.random.default_rng(6).normal(size=(300, 4))
    X[:100] *= np.logspace(-145, -300, 100)[:, None]
    sharded = nearkin.dask.NearestNeighbors(algorithm=algorithm).fit(da.from_array(X, (100, 4)))
    assert_outputs_equal(sharded.kneighbors(X), oracle.search_knn(X, X, 5, "euclidean"))
    with pytest.raises(nearkin.InputError, match="squared distances underflow"):
        sharded.fit(da.from_array(X[:100], (50, 4)))


def test_sparse_chunks_match_local_estimator():
    queries, X = oracle.generate_dataset("mostly_zero", 5, 300, 12)
    rows = da.from_array(X * 1.0, (110, 12)).map_blocks(sparse.csr_array)
    sharded = nearkin.dask.NearestNeighbors(metric="cosine").fit(rows)
    local = nearkin.NearestNeighbors(metric="cosine").fit(sparse.csr_array(X))
    assert_outputs_equal(sharded.kneighbors(sparse.csr_array(queries)), local.kneighbors(queries))


def test_tree_as_training_data_keeps_its_metric():
    X = np.random.default_rng(0).normal(size=(50, 3))
    model = nearkin.dask.NearestNeighbors().fit(KDTree(X, metric="manhattan"))
    assert_outputs_equal(model.kneighbors(X), oracle.search_knn(X, X, 5, "manhattan"))
