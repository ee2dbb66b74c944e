import numpy as np
import pandas as pd
import polars as pl
import pytest

import nearkin
from nearkin.preprocessing.column_selection import (
    Exclusion,
    find_exclusion,
    find_sentinel,
    infer_feature_type,
)
from nearkin.preprocessing.schema import Column
from nearkin.tables import open_table


def read_column(name, cells):
    table = open_table({name: cells})
    return Column.from_table(table, name, infer_feature_type(table, name))


def find_noise_exclusion(name, cells):
    """Return why a column is left out if the target is unrelated to it."""
    target = read_column("y", np.random.default_rng(1).normal(size=len(cells)))
    return find_exclusion(read_column(name, cells), target, np.arange(len(cells)))


def sample_integers(low, high, size=200):
    return np.random.default_rng(0).integers(low, high, size)


def sample_distinct(high, size=200):
    return np.random.default_rng(0).choice(high, size, replace=False)


def sample_lognormal(mean, sigma):
    return np.random.default_rng(0).lognormal(mean, sigma, 200).round()


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("n", sample_distinct(200), Exclusion.ROW_NUMBER),
        ("n", np.arange(1, 9), Exclusion.ROW_NUMBER),
        ("n", np.arange(1001, 1301), Exclusion.ROW_NUMBER),
        ("n", sample_distinct(600), Exclusion.ROW_NUMBER),
        ("index", sample_distinct(30_000), Exclusion.IDENTIFIER),
        ("index", np.r_[0:150, 0:50], Exclusion.IDENTIFIER),
        ("No.", np.arange(501, 541), Exclusion.IDENTIFIER),
        ("Sample Number", np.r_[1:100, 1:70, 1:30], Exclusion.IDENTIFIER),
        ("User ID", sample_integers(0, 10**8), Exclusion.IDENTIFIER),
        ("patientId", np.arange(200) // 4, Exclusion.IDENTIFIER),
        ("order_num", np.arange(200) * 10, Exclusion.IDENTIFIER),
        ("id_cliente", sample_integers(0, 10**4), Exclusion.IDENTIFIER),
        ("Account", sample_integers(0, 10**6), Exclusion.IDENTIFIER),
        ("Account no", sample_integers(0, 10**6, 50).repeat(4), Exclusion.IDENTIFIER),
        ("phone", sample_integers(2 * 10**9, 10**10), Exclusion.IDENTIFIER),
        ("Nº de cliente", sample_integers(10**5, 10**6), Exclusion.IDENTIFIER),
        ("Номер договора", sample_integers(10**5, 10**6), Exclusion.IDENTIFIER),
        ("ticket", [f"T-{n}" for n in range(200)], Exclusion.MOSTLY_DISTINCT),
        ("remark", [f"came back on day {n}" for n in range(200)], Exclusion.FREE_TEXT),
        ("unit", ["kg"] * 200, Exclusion.CONSTANT),
        ("nothing", [None] * 200, Exclusion.EMPTY),
    ],
)
def test_column_is_excluded_on_strong_evidence(name, cells, expected):
    assert find_noise_exclusion(name, cells) == expected


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("x", np.arange(1700, 2009)),
        ("x", np.arange(0, 5000, 25)),
        ("x", np.arange(150, 200)),
        ("x", np.arange(-100, 100)),
        ("x", 1_700_000_000 + np.arange(5000)),
        ("x", 1_700_000_000 + 3600 * np.arange(500)),
        ("x", sample_integers(10**7, 10**8)),
        ("x", sample_integers(0, 300)),
        ("x", np.tile(np.arange(1, 31), 3)),
        ("day_of_year", np.arange(1, 366)),
        ("week no", np.arange(1, 53)),
        ("Age", np.arange(100)),
        ("depth (cm)", np.arange(500)),
        ("order_count", sample_distinct(200)),
        ("id_count", sample_integers(0, 100)),
        ("comments_num", sample_integers(1, 100, 150)),
        ("views_number", sample_integers(0, 10**7)),
        ("num_orders", sample_integers(0, 10**7)),
        ("NO", sample_integers(0, 400)),
        ("paid", sample_integers(0, 300)),
        ("Account", sample_lognormal(10, 1)),
        ("Invoice", sample_integers(200, 900) * 100),
        ("Número de habitantes", sample_lognormal(11, 2)),
        ("town", [f"T{n % 60}" for n in range(200)]),
        ("ticked", ["x", None] * 100),
    ],
)
def test_years_doses_timestamps_prices_and_counts_are_features(name, cells):
    assert find_noise_exclusion(name, cells) is None


@pytest.mark.parametrize(
    "index",
    [
        np.sort(sample_distinct(30_000, 60)),
        np.r_[0:45, 0:15],
        np.arange(60) / 4,
        pd.date_range("2024-01-01", periods=60),
        ["first"] * 30 + ["second"] * 30,
        pd.MultiIndex.from_product([[10, 20], range(30)]),
    ],
    ids=["filtered", "concatenated", "float", "dates", "text", "two levels"],
)
@pytest.mark.parametrize("reader", [str, pl.read_csv, pd.read_csv])
def test_unnamed_index_is_not_a_feature(tmp_path, index, reader):
    if reader is not str and isinstance(index, pd.MultiIndex):
        index = index.get_level_values(0)
    path = tmp_path / "table.csv"
    noise = np.random.default_rng(0).normal(size=60)
    pd.DataFrame({"x": noise, "z": noise**2, "y": ["a"] * 30 + ["b"] * 30}, index).to_csv(path)
    model = nearkin.train(reader(path), "y", k=1, scale="none")
    assert model.columns == ["x", "z"]
    assert "(an unnamed index)" in str(model)


def test_unnamed_columns_are_features_if_requested_or_if_no_feature_has_a_name(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(",x,y\n0.5,1.5,a\n2.5,3.5,b\n4.5,1.5,b\n")
    assert nearkin.train(path, k=1, use=["column 1", "x"]).columns == ["column 1", "x"]
    table = {"column 1": [0.5, 2.5], "column 2": [1.5, 3.5], "y": ["a", "b"]}
    assert nearkin.train(table, k=1).columns == ["column 1", "column 2"]


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ([-200] * 3, "-200"),
        ([9999] * 3, "9999"),
        ([-1] * 9, "-1"),
        ([99] * 3, None),
        ([5000] * 3, None),
    ],
)
def test_sentinel_for_missing_values_is_found(extra, expected):
    assert find_sentinel(read_column("x", [*range(20, 95), *extra])) == expected


def test_counter_is_a_feature_if_it_is_the_only_column():
    assert nearkin.train({"x": np.arange(50), "y": np.arange(50) * 2.5}, k=1).columns == ["x"]


def test_index_in_parquet_is_neither_the_default_target_nor_a_feature(tmp_path):
    table = pd.DataFrame({"x": [0.5, 1.5, 2.5], "y": ["a", "b", "b"]}, index=[3, 7, 20])
    table.to_parquet(tmp_path / "table.parquet")
    model = nearkin.train(tmp_path / "table.parquet", k=1)
    assert (model.target, model.columns) == ("y", ["x"])


COUNTER = np.arange(1, 121)
NOISE, OTHER_NOISE = np.random.default_rng(0).normal(size=(2, 120))


@pytest.mark.parametrize(
    ("name", "target", "is_feature"),
    [
        ("visits", COUNTER * 0.37, True),
        ("visits", np.log(COUNTER), True),
        ("visits", COUNTER + 5 * NOISE, True),
        ("visits", COUNTER + 20 * NOISE > 60, True),
        ("visits", NOISE, True),
        ("visits", [f"class {index % 60}" for index in COUNTER], True),
        ("dose", COUNTER > 60, True),
        ("specimen", COUNTER // 41, False),
        ("specimen", COUNTER // 21 % 3, False),
        ("specimen", np.sort(NOISE), False),
        ("specimen", -np.sort(np.exp(NOISE)), False),
        *((name, NOISE, False) for name in ("n", "Obs", "rownames", "S.No", "Rank", "1")),
    ],
)
def test_counter_is_a_row_number_only_by_its_name_or_a_sorted_target(name, target, is_feature):
    table = pl.DataFrame({name: COUNTER, "z": OTHER_NOISE, "y": target})
    for rows in (table, table.sample(fraction=1, shuffle=True, seed=0)):
        model = nearkin.train(rows, "y", k=1, scale="none")
        assert (name in model.columns) == is_feature
        assert ('ignore="visits"' in str(model)) == (name == "visits")
