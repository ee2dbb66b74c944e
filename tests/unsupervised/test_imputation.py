import datetime as dt

import numpy as np
import polars as pl
import pytest
from sklearn.impute import KNNImputer

from nearkin import impute_missing
from nearkin.unsupervised.conditional_means import RIDGE, fill_conditional_means


@pytest.fixture(scope="module")
def tables():
    """Return a complete table, and a copy with 15% of its cells missing."""
    rng = np.random.default_rng(0)
    latent = rng.normal(size=300)
    columns = {name: latent + rng.normal(size=300) / 5 for name in "abc"}
    columns |= {name: rng.normal(size=300) for name in "uvw"}
    complete = pl.DataFrame(columns | {"sign": np.where(latent > 0, "plus", "minus")})
    hidden = [each.clone().scatter(rng.choice(300, 45, replace=False), None) for each in complete]
    return complete, pl.DataFrame(hidden)


@pytest.fixture(scope="module")
def imputed(tables):
    return impute_missing(tables[1], return_report=True)


def test_filled_values_beat_knn_imputer_and_known_cells_are_unchanged(tables, imputed):
    (complete, holed), (filled, _) = tables, imputed
    assert filled.schema == complete.schema
    for column in holed:
        assert column.fill_null(filled[column.name]).equals(filled[column.name])
        assert not filled[column.name].has_nulls()
    baseline = KNNImputer().fit_transform(holed.drop("sign").to_numpy())[:, :3]
    truth, actual = (table.select("a", "b", "c").to_numpy() for table in (complete, filled))
    assert np.linalg.norm(actual - truth) < 0.7 * np.linalg.norm(baseline - truth)
    assert (filled["sign"] != complete["sign"]).sum() <= 6


def test_reported_error_matches_the_error_on_missing_cells(tables, imputed):
    (complete, _), (filled, report) = tables, imputed
    for name, filled_count, hidden_count, measure, error, baseline in report.head(6).rows():
        actual = np.sqrt(((filled[name] - complete[name]) ** 2).sum() / 45)
        assert (filled_count, hidden_count, measure) == (45, 51, "rmse")
        assert error == pytest.approx(actual, rel=0.45)
        assert error < 0.5 * baseline if name in "abc" else error > 0.9 * baseline


def test_shuffling_rows_changes_no_filled_value(tables, imputed):
    order = np.random.default_rng(1).permutation(300)
    filled, report = impute_missing(tables[1][order], return_report=True)
    assert filled.equals(imputed[0][order])
    assert report.equals(imputed[1])


def test_ids_and_dates_are_not_filled_and_dtypes_are_kept():
    table = pl.DataFrame(
        {
            "user_id": [1, 2, None, 4, 5, 6],
            "day": [dt.date(2024, 1, day) for day in (1, 1, 1, 20, 20)] + [None],
            "size": pl.Series([1, 1, np.nan, 9, 9, 9], dtype=pl.Float32, strict=False),
            "is_big": [False, False, False, True, None, True],
            "color": pl.Series(["red", None, "red", "tan", "tan", "tan"], dtype=pl.Categorical),
        }
    )
    filled = impute_missing(table)
    assert filled.schema == table.schema
    assert filled.select("user_id", "day").equals(table.select("user_id", "day"))
    assert filled[:, 2:].rows() == [(1, False, "red")] * 3 + [(9, True, "tan")] * 3


def test_category_is_predicted_from_text_or_vectors():
    texts = [f"{topic} item number {i}" for i in range(15) for topic in ("red apple", "fast car")]
    labels = [None, None] + ["food", "vehicle"] * 14
    filled = impute_missing({"text": texts, "label": labels}, text="text")
    assert filled["label"].head(2).to_list() == ["food", "vehicle"]
    vectors = np.tile(np.eye(2), (15, 1)) + np.random.default_rng(0).normal(size=(30, 2)) / 10
    filled = impute_missing(pl.DataFrame({"vector": vectors, "label": labels}))
    assert filled["label"].head(2).to_list() == ["food", "vehicle"]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"x": [1.0, None, 2.0, 3.0]}, [1, 2, 2, 3]),
        ({"x": [None, 7.0], "y": [1.5, 2.5]}, [None, 7]),
        ({"x": [None, None], "y": [1.5, 2.5]}, [None, None]),
        ({"x": [1.0, 2.0]}, [1, 2]),
    ],
)
def test_tiny_tables(table, expected):
    assert impute_missing(table)["x"].to_list() == expected


def test_conditional_means_solve_each_rows_linear_system():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(50, 6)) @ rng.normal(size=(6, 6))
    covariance, is_missing = np.cov(features.T), rng.random((50, 6)) < 0.4
    filled = fill_conditional_means(np.where(is_missing, np.nan, features), covariance)
    covariance += RIDGE * np.eye(6)
    for row, mask, actual in zip(features, is_missing, filled, strict=True):
        solution = np.linalg.solve(covariance[np.ix_(~mask, ~mask)], row[~mask])
        np.testing.assert_allclose(actual, covariance[:, ~mask] @ solution, atol=1e-6)


def test_reported_error_accounts_for_columns_that_are_missing_together(tables):
    complete = tables[0].drop("sign")
    is_failure = pl.int_range(pl.len()) < 60
    holed = complete.with_columns(pl.when(~is_failure).then(pl.col("a", "b", "c")))
    filled, report = impute_missing(holed, return_report=True)
    actual = np.sqrt(((filled["a"] - complete["a"]) ** 2).sum() / 60)
    assert report["error"][0] == pytest.approx(actual, rel=0.3)


def test_variable_that_counts_from_zero_is_a_predictor():
    table = {"x": range(40), "y": [None if x == 30 else x // 10 * 2.5 for x in range(1, 41)]}
    assert impute_missing(table)["y"][29] in (5.0, 7.5)


@pytest.mark.parametrize(
    "cells", [["x", None, "x"] * 4, [1, None, 1] * 4, ["late", "lost"] * 2 + [None] * 8]
)
def test_flags_and_remarks_are_filled_only_on_request(cells, caplog):
    table = {"size": [1.5, 2.5, 4.0] * 4, "mark": cells}
    assert impute_missing(table)["mark"].to_list() == cells
    assert 'Did not fill "mark"' in caplog.text
    assert not impute_missing(table, categorical="mark")["mark"].has_nulls()


@pytest.mark.parametrize("product_count", [30, 100])
def test_value_that_another_column_determines_is_looked_up(product_count):
    rng = np.random.default_rng(0)
    products = rng.integers(product_count, size=15 * product_count)
    prices = pl.Series(rng.integers(5, 99, product_count)[products])
    names = [f"part{chr(97 + each % 26)}{chr(97 + each // 26)}" for each in products]
    table = {"product": names, "price": prices.clone().scatter(range(40), None)}
    filled, report = impute_missing(table, return_report=True)
    assert filled["price"].to_list() == prices.to_list()
    assert report["error"][0] == 0


def test_reported_error_ignores_copies_that_lack_the_same_cells(tables):
    report = impute_missing(pl.concat([tables[1]] * 2), return_report=True)[1]
    _, _, _, _, error, baseline = report.row(by_predicate=pl.col("column") == "u")
    assert error > 0.9 * baseline
