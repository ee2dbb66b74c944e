import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearkin
from nearkin.preprocessing.duplicates import find_repeated_rows
from nearkin.preprocessing.row_hashing import compute_content_order

ROW_COUNT = 150
DAYS = np.arange(2 * ROW_COUNT)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1), st.randoms())
def test_content_order_is_invariant_to_row_order(rows, random):
    first, second = np.array(rows), np.array(random.sample(rows, len(rows)))
    first_order, second_order = (compute_content_order(list(each.T)) for each in (first, second))
    assert (first[first_order] == second[second_order]).all()


def test_prefix_of_content_order_is_a_fair_sample_of_equal_rows():
    values = np.arange(4000) // 1000
    assert np.bincount(values[compute_content_order([values])[:400]]).min() > 70


def test_correlated_columns_do_not_make_duplicates():
    town, flag, targets = np.random.default_rng(0).integers([[50], [2], [2]], size=(3, 2000))
    assert len(set(find_repeated_rows([town, town, town, flag], targets))) == 2000


def test_concatenated_table_of_few_values_is_pairs_of_duplicates():
    grid = np.tile(np.indices((4, 4, 4)).reshape(3, -1), 2)
    assert find_repeated_rows(list(grid), grid.sum(axis=0) % 2).tolist() == [*range(64)] * 2


def test_duplicates_are_found_even_if_their_targets_differ():
    rng = np.random.default_rng(0)
    columns = list(np.tile(rng.normal(size=(6, 100)), 2))
    assert find_repeated_rows(columns, rng.integers(2, size=200)).tolist() == [*range(100)] * 2


def make_doubled_noise():
    rng = np.random.default_rng(0)
    noise = pl.DataFrame(rng.normal(size=(ROW_COUNT, 2))).with_columns(
        y=rng.integers(2, size=ROW_COUNT)
    )
    return pl.concat([noise, noise])


@pytest.mark.parametrize("is_time_option", [False, True])
@pytest.mark.parametrize(
    "times",
    [
        {"v": np.datetime64("2024-01-01") + DAYS},
        {"v": np.datetime64("2024-01-01") + DAYS // ROW_COUNT},
        {"v": 1_700_000_000 + 977 * DAYS},
        {"v": 1_700_000_000_000 + 977.5 * DAYS},
        {"v": 20240101 + 100 * (DAYS // ROW_COUNT)},
        {"export_date": 45_000 + DAYS},
        {"year": 2023 + DAYS // ROW_COUNT, "month": DAYS % 7 + 1},
    ],
    ids=["dates", "two exports", "seconds", "milliseconds", "yyyymmdd", "serial", "parts"],
)
def test_rows_that_differ_only_in_time_are_held_out_together(times, is_time_option):
    time = next(iter(times)) if is_time_option else None
    model = nearkin.train(make_doubled_noise().with_columns(**times), "y", k=1, time=time)
    data = model.state.data
    groups = data.groups[np.argsort(data.row_numbers)]
    assert groups[:ROW_COUNT].tolist() == groups[ROW_COUNT:].tolist()
    assert len(set(groups)) == ROW_COUNT
    assert model.evaluate().to_dict()["accuracy"] < 0.65


def test_row_number_is_found_among_rows_that_differ_only_in_time():
    table = make_doubled_noise().with_columns(n=DAYS % ROW_COUNT, year=2023 + DAYS // ROW_COUNT)
    assert "n" not in nearkin.train(table, "y", k=1, scale="none").columns


def test_time_series_of_one_subject_is_not_duplicates():
    rng = np.random.default_rng(0)
    stores = np.tile(rng.normal(size=(50, 8)), (6, 1))
    table = pl.DataFrame(stores).with_columns(week=DAYS // 50, y=rng.normal(size=300))
    model = nearkin.train(table, "y", time="week", k=1, scale="none")
    assert len(set(model.state.data.groups)) == 300


@pytest.mark.parametrize("decimals", [4, 15])
@pytest.mark.parametrize("copy_count", [30, 100])
@pytest.mark.parametrize("has_flag", [False, True])
def test_some_duplicates_of_one_continuous_feature_are_found(decimals, copy_count, has_flag):
    rng = np.random.default_rng(0)
    originals = np.r_[:ROW_COUNT, :copy_count]
    x, (flag, y) = rng.normal(size=ROW_COUNT).round(decimals), rng.integers(2, size=(2, ROW_COUNT))
    table = {"x": x[originals], "flag": flag[originals] * has_flag, "y": y[originals]}
    data = nearkin.train(table | {"day": DAYS[: len(originals)]}, "y", k=1, time="day").state.data
    groups = data.groups[np.argsort(data.row_numbers)]
    assert groups[ROW_COUNT:].tolist() == groups[:copy_count].tolist()


@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_chance_ties_of_one_rounded_feature_are_not_duplicates(decimals):
    x = np.random.default_rng(0).normal(size=300).round(decimals)
    assert len(set(find_repeated_rows([x], (x > 0).astype(int)))) == 300
