import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
import sklearn.impute
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import InputError, KNNImputer
from nearkin.voting import imputation


def hide_values(rng, rows, fraction):
    return np.where(rng.random(rows.shape) < fraction, np.nan, rows)


def generate_joined_tables(rng):
    """Each of two distant clusters lacks its own features, so no near row is a donor."""
    rows = rng.normal(size=(200, 6))
    rows[:100, :2] += 50
    rows[:100, 2:4] = rows[100:, 4:] = np.nan
    return rows


GENERATORS = {
    "continuous": lambda rng: hide_values(rng, rng.normal(size=(200, 6)), 0.15),
    "mostly_missing": lambda rng: hide_values(rng, rng.normal(size=(200, 6)), 0.85),
    "uneven": lambda rng: hide_values(rng, rng.normal(size=(200, 6)), np.linspace(0, 0.99, 6)),
    "joined": generate_joined_tables,
    "ties": lambda rng: hide_values(rng, rng.integers(0, 4, (200, 6)) / 10, 0.2),
    "duplicates": lambda rng: hide_values(rng, rng.integers(0, 3, (1200, 3)) / 10, 0.04),
}


def impute_by_oracle(rows, k, power):
    completed = rows.copy()
    for row, feature in np.argwhere(np.isnan(rows)):
        distances = oracle.compute_distances(rows[row], rows, "nan_euclidean")
        distances[np.isnan(rows[:, feature])] = np.inf
        votes = oracle.compute_vote_weights(distances, k, power)
        weights = [float(weight) for weight in votes.values()]
        completed[row, feature] = (
            np.average(rows[list(votes), feature], weights=weights)
            if votes
            else np.nanmean(rows[:, feature])
        )
    return completed


@pytest.mark.parametrize(("weights", "power", "k"), [("uniform", 0, 5), ("distance", 1, 3)])
@pytest.mark.parametrize("kind", GENERATORS)
def test_values_equal_oracle_in_any_row_order(kind, weights, power, k, monkeypatch):
    monkeypatch.setattr(imputation, "_MAX_ENTRIES", 3000)
    rng = np.random.default_rng(0)
    rows, imputer = GENERATORS[kind](rng), KNNImputer(n_neighbors=k, weights=weights)
    actual = imputer.fit_transform(rows)
    assert_allclose(actual, impute_by_oracle(rows, k, power), atol=1e-12)
    order = rng.permutation(len(rows))
    assert_array_equal(imputer.fit_transform(rows[order]), actual[order])
    assert_array_equal(np.vstack([imputer.transform(row[None]) for row in rows[:20]]), actual[:20])


@pytest.mark.parametrize("keep_empty_features", [False, True])
@pytest.mark.parametrize("missing_value", [np.nan, -1])
@pytest.mark.parametrize("k", [4, 500])
def test_data_frame_equals_sklearns(k, missing_value, keep_empty_features):
    rng = np.random.default_rng(0)
    rows = hide_values(rng, rng.normal(size=(120, 5)), 0.3)
    rows[:100, 2] = np.nan
    frame = pd.DataFrame(rows, columns=list("abcde")).fillna(missing_value)
    actual, expected = (
        imputer_class(
            n_neighbors=k,
            weights=lambda distances: 1 / (1 + distances),
            missing_values=missing_value,
            add_indicator=True,
            keep_empty_features=keep_empty_features,
        )
        .fit(frame[:100])
        .transform(frame[100:])
        for imputer_class in (KNNImputer, sklearn.impute.KNNImputer)
    )
    assert_allclose(actual, expected, 1e-9)


@pytest.mark.parametrize(("keep_empty_features", "names"), [(False, "ac"), (True, "abc")])
def test_data_frame_output_names_every_column(keep_empty_features, names):
    frame = pd.DataFrame({"a": [1, 2], "b": np.nan, "c": [3, np.nan]}, index=[7, 5])
    imputer = KNNImputer(add_indicator=True, keep_empty_features=keep_empty_features)
    actual = imputer.set_output(transform="pandas").fit_transform(frame)
    assert list(actual) == [*names, "missingindicator_b", "missingindicator_c"]
    assert actual["c"].to_dict() == {7: 3, 5: 3}


@pytest.mark.parametrize("copy", [True, False])
def test_changing_the_training_array_changes_no_value(copy):
    rows = np.array([[0, 10], [1, np.nan], [9, 50]])
    imputer = KNNImputer(n_neighbors=1, copy=copy).fit(rows)
    assert (imputer.transform(rows) is rows) != copy
    rows[:] = 0
    for fitted in (imputer, pickle.loads(pickle.dumps(imputer))):
        assert fitted.transform([[8, np.nan]]).tolist() == [[8, 50]]


def test_large_offset_loses_no_precision():
    rows = np.array([[1e9, 1], [1e9 + 1, 2], [1e9 + 2, 3], [1e9 + 1.9, np.nan]])
    assert KNNImputer(n_neighbors=1).fit_transform(rows)[3, 1] == 3


def test_weights_that_sum_to_zero_raise():
    with pytest.raises(InputError, match="total weight of 0"):
        KNNImputer(weights=np.zeros_like).fit_transform([[0, 1], [1, np.nan]])
