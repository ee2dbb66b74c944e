"""The interface of VectorIndex: its inputs, its errors, its threads and its cost."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from nearkin import InputError, VectorIndex
from nearkin.vectors import direct_search, segment

METRICS = ["euclidean", "cosine", "manhattan", "inner_product"]


def create_index(vectors, ids=None, metric="euclidean"):
    index = VectorIndex(metric)
    index.add(vectors, range(len(vectors)) if ids is None else ids)
    return index


def generate_dataset(kind, metric, *arguments):
    """Return hard data, clipped to the limit of inner product."""
    dataset = oracle.generate_dataset(kind, *arguments)
    is_too_large = metric == "inner_product" and np.vstack(dataset).astype(float).max() > 1e30
    return [each.clip(-1e30, 1e30) for each in dataset] if is_too_large else dataset


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("has_codes", [False, True])
def test_direct_search_is_exact_on_hard_data(metric, has_codes, monkeypatch):
    monkeypatch.setattr(direct_search, "_MIN_CODED_FEATURES", 1)
    monkeypatch.setattr(direct_search, "_MAX_CHUNK_SIZE", 30)
    monkeypatch.setattr(direct_search, "_MIN_CODED_ROWS", 1 if has_codes else np.inf)
    monkeypatch.setattr(segment, "_MAX_UNINDEXED_VALUES", np.inf)
    monkeypatch.setattr(direct_search, "_MIN_TASK_VALUES", 20_000)
    monkeypatch.setattr(direct_search, "_MAX_TASK_VALUES", 40_000)
    for seed, kind in enumerate(oracle.DATA_GENERATORS):
        queries, rows = generate_dataset(kind, metric, seed, 300, 1 + 3 * seed, 2)
        queries = np.vstack([queries, queries[:1] * [[0], [1e-30], [-1e-320]]])
        allowed = np.random.default_rng(seed).integers(300, size=400)
        distances, order = oracle.search_knn(queries, rows[np.unique(allowed)], 9, metric)
        index = create_index(rows, metric=metric)
        index.search(queries[0])  # Reading every row once pays for the codes.
        actual = index.search(queries, 9, allowed)
        assert len(index._segments[0].direct_search.codes.codes) == 300 * has_codes
        assert_array_equal(actual[1], np.unique(allowed)[order], kind)
        assert_array_equal(actual[0], distances, kind)


@pytest.mark.parametrize("metric", METRICS)
def test_row_codes_prune_most_allowed_vectors_unread(metric, monkeypatch):
    monkeypatch.setattr(segment, "_SMALL_FRACTION", np.inf)
    queries, rows = oracle.generate_dataset("float32", 0, 2000, 100, 1)
    index = create_index(rows + 10, metric=metric)
    query, allowed = queries[0] + 10 * (metric != "inner_product"), range(2000)
    index.search(query, 5, allowed)
    ranked = index.search(query, 100, allowed)[1]
    # If any of the other vectors were read, it would now be the nearest.
    nearest = query * (1e6 if metric == "inner_product" else 1)
    index._segments[0].matrix[np.setdiff1d(allowed, ranked), :100] = nearest
    assert_array_equal(index.search(query, 5, allowed)[1], ranked[:5])


@pytest.mark.parametrize(("feature_count", "k"), [(2, 1), (13, 7), (40, 140)])
def test_inner_product_search_is_exact_on_hard_data(feature_count, k):
    for seed, kind in enumerate(oracle.DATA_GENERATORS):
        queries, rows = generate_dataset(kind, "inner_product", seed, 1500, feature_count, 6)
        queries = np.vstack([queries, queries[:1] * 1e-200, queries[:1] * 0, queries[:1] * -1e-320])
        index = create_index(rows, metric="inner_product")
        index.build()
        expected = oracle.search_knn(queries, rows, k, "inner_product")
        assert_array_equal(index.search(queries, k), expected, kind)


def test_inner_products_that_differ_by_less_than_float32_rounding_are_ordered():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 20)).astype(np.float32)
    rows[:, 0] = 1 + rng.integers(50, size=3000) * np.float32(2.0**-23)
    queries = np.eye(20)[[0] * 5] + rng.normal(size=(5, 20)) * 1e-12
    actual = create_index(rows, metric="inner_product").search(queries, 5)
    assert_array_equal(actual, oracle.search_knn(queries, rows, 5, "inner_product"))


def test_fewer_than_k_allowed_vectors_are_all_returned():
    index = create_index(np.arange(5.0)[:, None])
    assert index.search([[0], [4]], 10, [3, 1, 3, 99])[1].tolist() == [[1, 3], [3, 1]]
    assert index.search([[0]], 10**30)[1].tolist() == [[0, 1, 2, 3, 4]]
    assert index.search([[0]], 10, [])[1].shape == (1, 0)
    assert index.search(np.empty((0, 1)), 2)[1].shape == (0, 2)
    assert VectorIndex().search([[0, 1]], 3, ["a"])[0].shape == (1, 0)


def test_one_vector_needs_no_outer_list():
    index = VectorIndex()
    index.add([3, 4], "only")
    distances, ids = index.search([0, 0], allowed_ids="only")
    assert (distances.tolist(), ids.tolist()) == ([5], ["only"])
    assert index.remove("only") == 1
    assert len(index) == 0


@pytest.mark.parametrize("convert", [list, iter, np.array, pd.Series, pd.Index, pl.Series])
@pytest.mark.parametrize("ids", [[2**63 - 1, -(2**63), 0], ["a", "", "007"]])
def test_ids_may_be_any_sequence(convert, ids):
    index = create_index(np.eye(3), convert(ids))
    assert index.search(np.eye(3), 1, convert(ids))[1].ravel().tolist() == ids
    assert index.search(np.eye(3)[1], 3, set(ids[:2]))[1].tolist() == ids[1::-1]
    assert type(index.ids.item(0)) is type(ids[0])


def test_column_of_arrays_is_a_matrix():
    index = create_index(pd.Series(list(np.eye(3, dtype=np.float32))))
    assert_array_equal(index.get_vectors([2, 0]), np.eye(3, dtype=np.float32)[[2, 0]], strict=True)


@pytest.mark.parametrize("metric", METRICS)
def test_float32_vectors_stay_float32_through_merges(metric):
    index = create_index(np.eye(4, dtype=np.float32), metric=metric)
    index.add(np.ones((4, 4), np.float32), range(2, 6))
    assert [each.matrix.dtype for each in index._segments] == [np.float32]


def test_changing_the_callers_arrays_changes_no_result():
    vectors, ids = np.eye(3), np.array([5, 7, 9])
    index = create_index(vectors, ids)
    vectors[:], ids[:], index.ids[:], index.get_vectors([5])[:] = 0, 0, 0, 0
    assert_array_equal(index.search(np.eye(3), 1), [[[0]] * 3, [[5], [7], [9]]])


def test_generator_of_ids_may_use_the_index():
    index = create_index(np.eye(3))
    assert index.remove(key for key in range(3) if index.remove(key) == 0) == 0
    assert len(index) == 0


def test_copy_is_independent():
    index = create_index(np.eye(3))
    copy.copy(index).remove(0)
    assert len(index) == 3


@pytest.mark.parametrize(
    ("vectors", "ids", "message"),
    [
        ([[1, np.nan]], [0], "vectors has nan at row 0, column 1"),
        (np.float32([[0, 0], [-np.inf, 1]]), [0, 1], "vectors has -inf at row 1, column 0"),
        ([[1, 1e200]], [0], r"within ±1e\+150"),
        ([[1, 2, 3]], [0], "vectors have 3 features, but the index has 2"),
        ([[1, 2], [3]], [0, 1], "rows of equal length"),
        ([["1", "2"]], [0], "real numbers"),
        ([[1j, 2]], [0], "real numbers"),
        ([[1, None]], [0], "real numbers"),
        (np.ma.masked_equal([[1, 2]], 2), [0], "masked values"),
        (csr_array([[1, 2]]), [0], "sparse"),
        ([[[1, 2]]], [0], r"has shape \(1, 1, 2\)"),
        ([[1, 2]], [0, 1], "1 vectors, but 2 ids"),
        ([[1, 2]] * 3, [0, 7, 7], "ids has 7 twice"),
        ([[1, 2]] * 2, {0, 1}, "no order"),
        ([[1, 2]], ["0"], "ids has '0', but this index's IDs are integers"),
        ([[1, 2]] * 2, [0, "1"], "mixes integers and strings"),
        ([[1, 2]], [1.0], r"ids\[0\] is 1.0"),
        ([[1, 2]], [None], r"ids\[0\] is None"),
        ([[1, 2]], np.array([2**63], np.uint64), "outside int64"),
        ([[1, 2]], np.array([1], "datetime64[ns]"), "an ID is an integer or a string"),
    ],
)
def test_invalid_addition_raises_and_changes_nothing(vectors, ids, message):
    index = create_index(np.eye(2))
    with pytest.raises(InputError, match=message):
        index.add(vectors, ids)
    assert_array_equal(index.get_vectors(index.ids), np.eye(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.search([[1, 2]], 0), "k must be a positive integer"),
        (lambda index: index.search([[1, 2]], 2.0), "k must be a positive integer"),
        (lambda index: index.search([[1]]), "queries have 1 features"),
        (lambda index: index.search([[np.nan, 1]]), "queries has nan"),
        (lambda index: index.search([[1, 2]], 1, np.array([True, False])), "not a mask"),
        (lambda index: index.search([[1, 2]], 1, ["0"]), "allowed_ids has '0'"),
        (lambda index: index.remove(pl.Series([0, None])), r"ids\[1\] is missing"),
        (lambda index: index.remove(np.ma.array([0, 1], mask=[0, 1])), "ids has masked values"),
        (lambda index: index.remove("0"), "IDs are integers"),
        (lambda index: index.get_vectors([0, 5]), "no ID 5"),
        (lambda _: create_index([[1], [2]], ["a", "a"]), "'a' twice"),
        (lambda _: create_index([[1e31]], metric="inner_product"), r"within ±1e\+30"),
        (lambda _: create_index([[1e-200], [2e-200]]), "underflow"),
        (lambda _: VectorIndex("cosin"), "did you mean 'cosine'"),
        (lambda _: VectorIndex(n_jobs=0), "n_jobs is 0"),
    ],
)
def test_invalid_call_raises(call, message):
    with pytest.raises(InputError, match=message):
        call(create_index(np.eye(2)))


def test_rows_are_copied_a_logarithmic_number_of_times(monkeypatch):
    copied_counts, from_vectors = [], segment.VectorSegment.from_vectors

    def count_rows(vectors, *arguments):
        copied_counts.append(len(vectors))
        return from_vectors(vectors, *arguments)

    index = create_index(np.zeros((100_000, 1)))
    monkeypatch.setattr(segment.VectorSegment, "from_vectors", count_rows)
    for key in range(1024):
        index.add([key], key)
        index.remove(50_000 + key)
        assert len(index._segments) <= 7
    assert sum(copied_counts) <= 4 * 1024 * np.log2(1024) / 2
    index.remove(range(1024, 99_000))
    assert index.search([2000], 2)[1].tolist() == [1023, 1022]
    index.build()
    assert sum(len(each.ids) for each in index._segments) == len(index) == 2024


def test_concurrent_search_sees_each_update_wholly_or_not_at_all():
    """The 40 nearest vectors, if present, are always those of a single `add`."""
    rng, is_done = np.random.default_rng(0), threading.Event()
    index = create_index(rng.normal(size=(3000, 8)) + 1000, range(100, 3100))

    def search_until_done():
        search_count = 0
        while not (is_done.is_set() and search_count):
            distances, ids = index.search(
                np.zeros(8), 40, range(4000) if search_count % 2 else None
            )
            assert (ids >= 100).all() or (len(set(ids)), len(set(distances))) == (40, 1)
            search_count += 1

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(search_until_done) for _ in range(3)]
        try:
            for version in range(150):
                index.add(np.full((40, 8), version), range(40))
                index.add(rng.normal(size=(7, 8)) + 1000, rng.choice(3000, 7, replace=False) + 100)
                if version % 3 == 0:
                    index.remove(range(40))
        finally:
            is_done.set()
    for future in futures:
        future.result()
