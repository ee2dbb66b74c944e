import math

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csc_matrix, csr_array
from sklearn import neighbors
from sklearn.datasets import make_blobs
from sklearn.model_selection import train_test_split

import nearkin
from nearkin import InputError, KNeighborsClassifier

ROWS = np.random.default_rng(0).integers(100, size=(60, 3))
LABELS = np.random.default_rng(1).integers(3, size=60)


def test_euclidean_distance_matches_known_value():
    model = KNeighborsClassifier(1).fit([[2, 7, 13, 15]], ["a"])
    assert model.kneighbors([[0, 5, 15, 20]])[0].item() == math.sqrt(37)


def test_majority_class_changes_with_k():
    rows, labels = (
        [[1], [2], [3], [4], [5], [9]],
        ["yellow", "yellow", "red", "red", "red", "yellow"],
    )
    model = KNeighborsClassifier(3).fit(rows, labels)
    assert model.predict([[0]]).item() == "yellow"
    assert model.set_params(n_neighbors=5).predict([[0]]).item() == "red"


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_predictions_on_blobs_match_sklearn(metric, weights):
    X, y = make_blobs(500, n_features=2, centers=4, cluster_std=1.5, random_state=4)
    train, test, labels, y_true = train_test_split(X, y, test_size=0.3, random_state=0)
    actual, expected = (
        estimator_class(metric=metric, weights=weights).fit(train, labels)
        for estimator_class in (KNeighborsClassifier, neighbors.KNeighborsClassifier)
    )
    assert_array_equal(actual.predict(test), expected.predict(test))
    assert_allclose(actual.predict_proba(test), expected.predict_proba(test), 1e-13)
    assert actual.score(test, y_true) == expected.score(test, y_true)


@pytest.mark.parametrize("kind", ["grid", "one_decimal", "duplicates"])
@pytest.mark.parametrize("feature_count", [3, 20])
def test_row_order_threads_and_batch_size_change_no_prediction(kind, feature_count):
    queries, rows = oracle.generate_dataset(kind, 0, 4000, feature_count, 600)
    rng = np.random.default_rng(0)
    labels, order = rng.integers(3, size=4000), rng.permutation(4000)
    expected = (
        KNeighborsClassifier(weights="distance", n_jobs=1).fit(rows, labels).predict_proba(queries)
    )
    shuffled = KNeighborsClassifier(weights="distance", n_jobs=3).fit(rows[order], labels[order])
    in_batches = [shuffled.predict_proba(batch) for batch in np.split(queries, [1, 2, 9, 300])]
    assert_array_equal(np.vstack(in_batches), expected)


def test_ties_parameter_selects_shared_votes_or_first_rows():
    rows, labels = [[0], [1], [1], [1], [1]], list("aabbb")
    shared, first = (
        KNeighborsClassifier(2, ties=ties).fit(rows, labels) for ties in ("share", "first")
    )
    assert shared.predict_proba([[0]]).tolist() == [[0.625, 0.375]]
    assert first.predict_proba([[0]]).tolist() == [[1, 0]]


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize(
    "convert",
    [
        *(
            lambda rows, dtype=dtype: rows.astype(dtype)
            for dtype in ["i1", "u2", "f2", "f4", ">f8", "g", "O"]
        ),
        np.asfortranarray,
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        lambda rows: np.broadcast_to(rows.astype(float), rows.shape),
        np.ndarray.tolist,
        np.matrix,
        pd.DataFrame,
        lambda rows: pd.DataFrame(rows).astype({0: "f4", 1: "u1"}),
        lambda rows: pd.DataFrame(rows).astype({0: "Int64"}),
        pl.DataFrame,
    ],
)
def test_any_type_and_layout_gives_the_same_neighbors(convert):
    result = KNeighborsClassifier().fit(convert(ROWS), LABELS).kneighbors(convert(ROWS[:9]))
    assert_array_equal(result, oracle.search_knn(ROWS[:9], ROWS, 5))


@pytest.mark.parametrize(
    "labels",
    [
        ["sí", "no", "да"],
        [True, False, True],
        [-7, 10**15, 3],
        [2.0, 1.0, 5.0],
        np.array([b"x", b"y", b"z"]),
        np.array(["2020", "2021", "2019"], "datetime64[D]"),
        pd.Series(["b", "a", "c"], dtype="category"),
        pl.Series(["b", "a", "c"]),
    ],
)
def test_predicted_labels_keep_their_type(labels):
    rows = [[0], [1], [2]]
    assert list(KNeighborsClassifier(1).fit(rows, labels).predict(rows)) == list(labels)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e200, r"1e\+200")]
)
def test_invalid_value_error_names_row_and_column(value, message):
    rows = np.ones((300_000, 3))
    rows[250_001, 2] = value
    with pytest.raises(InputError, match=f"{message} at row 250001, column 2"):
        KNeighborsClassifier().fit(rows, np.zeros(len(rows)))
    with pytest.raises(InputError, match=f"{message} at row 1, column 2"):
        KNeighborsClassifier().fit(ROWS, LABELS).predict(rows[250_000:])


@pytest.mark.parametrize(
    ("rows", "labels", "queries", "message"),
    [
        (np.empty((0, 3)), [], ROWS, "0 sample"),
        (ROWS, LABELS, ROWS[:, :2], "X has 2 features, but .* is expecting 3"),
        (ROWS[:4], LABELS[:4], ROWS, "n_neighbors = 5, n_samples_fit = 4"),
        (ROWS, LABELS[1:], ROWS, r"\[60, 59\]"),
        (ROWS * 1e-200, LABELS, ROWS, "squared distances underflow"),
        (ROWS[:2], ["a", None], ROWS, r"missing label\) at row 1"),
        (ROWS[:2], ["a", np.nan], ROWS, r"missing label\) at row 1"),
        (ROWS[:2], pd.array(["a", None], "string"), ROWS, r"missing label\) at row 1"),
        (ROWS[:2], np.array(["a", 1], object), ROWS, "mixes labels of type int and str"),
        (ROWS[:2], [0.5, 1], ROWS, "use a regressor"),
    ],
)
def test_invalid_input_raises_descriptive_error(rows, labels, queries, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier().fit(rows, labels).predict(queries)


@pytest.mark.parametrize("kind", ["normal", "duplicates", "mostly_zero"])
@pytest.mark.parametrize("feature_count", [3, 200])
@pytest.mark.parametrize(
    "options", [{}, {"ties": "first"}, {"metric": "correlation", "weights": "distance"}]
)
def test_single_row_queries_match_batch_results(kind, feature_count, options):
    queries, rows = oracle.generate_dataset(kind, 0, 1500, feature_count)
    rng = np.random.default_rng(0)
    model = KNeighborsClassifier(**options).fit(rows, rng.integers(4, size=1500))
    for method in (model.predict, model.predict_proba, lambda X: np.hstack(model.kneighbors(X))):
        assert_array_equal(np.concatenate([method(row[None]) for row in queries]), method(queries))
    with pytest.raises(InputError, match="NaN at row 0"):
        model.predict(np.full((1, feature_count), np.nan))
    new_row = rng.normal(size=(1, feature_count))
    assert model.partial_fit(new_row, [9]).kneighbors(new_row)[0].min() == 0


@pytest.mark.parametrize("container", [csr_array, csc_matrix])
@pytest.mark.parametrize(
    "name", ["KNeighborsClassifier", "KNeighborsClassifierCV", "KNeighborsRegressor"]
)
def test_sparse_multilabel_targets_equal_dense_ones(name, container):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 3)), rng.integers(2, size=(60, 4))
    y[:, 2] = 0
    expected = getattr(nearkin, name)().fit(X, y)
    actual = getattr(nearkin, name)().fit(X, container(y))
    assert actual.predict(X).tolist() == expected.predict(X).tolist()
    if name != "KNeighborsRegressor":  # R² takes no sparse targets.
        assert actual.score(X, container(y)) == expected.score(X, y)
