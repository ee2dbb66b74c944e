"""Column types, outliers, missing values, and column names."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from nearkin import InputError, read_table
from nearkin.tables import ColumnType, open_table

WEIGHTS = [f"{50 + index % 60} kg" for index in range(300)]
RATINGS = [str(1 + index % 5) for index in range(300)]


def create_table(*cells, **options):
    return open_table(pl.DataFrame({"x": cells}), **options)


def parse_cells(*cells, **options):
    return create_table(*cells, **options).parse_column("x").to_list()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Yes", "no ", "YES", "?"], ColumnType.BOOLEAN),
        (["да", "нет"], ColumnType.BOOLEAN),
        (["T", "F"], ColumnType.BOOLEAN),
        (["T", "N"], ColumnType.TEXT),
        (["yes", "no", "maybe"], ColumnType.TEXT),
        (["0", "1"], ColumnType.NUMBER),
        (["0", "1", "2"] * 10 + ["3+"] * 2, ColumnType.TEXT),
        (["1st", "2nd", "3rd"], ColumnType.TEXT),
        (["5 kg", "500 g"], ColumnType.TEXT),
        (["3", "3a", "4a"], ColumnType.TEXT),
        (["14", "14 Pro", "15", "15 Pro"] * 20, ColumnType.TEXT),
        (["14", "14 Pro", "15 Pro", "16 Pro"] * 20, ColumnType.TEXT),
        (["12", "13", "14", "13 mini"] * 20, ColumnType.TEXT),
        (["45", "50", "1:05", "1:10"], ColumnType.TEXT),
        (["10k", "20k"], ColumnType.TEXT),
        (["18-25", "26-35"], ColumnType.TEXT),
        (["1.2.10", "1.3.11"], ColumnType.TEXT),
        (["A11", "A12"], ColumnType.TEXT),
        (["[1, 2.5]", "[0,1e-3]", "NA"], ColumnType.VECTOR),
        (["?", ""], ColumnType.TEXT),
        ([[1.0, 2.0]], ColumnType.VECTOR),
        ([["a"], ["b"]], ColumnType.TEXT),
        ([date(2024, 1, 1)], ColumnType.DATE),
        ([time(1)], ColumnType.NUMBER),
        ([True], ColumnType.BOOLEAN),
    ],
)
def test_column_type_is_inferred(cells, expected):
    assert create_table(*cells).infer_type("x") == expected
    assert create_table(*cells[::-1]).infer_type("x") == expected


@pytest.mark.parametrize(
    ("cells", "outliers"),
    [
        (WEIGHTS, ["72 kilo", "160 lb", "900 g"]),
        (WEIGHTS, ["heavy", "7O kg"]),
        (RATINGS, ["five", "4 or 5", "3?"]),
        (["3", "12", "40"], ["6 months"]),
        ([f"${index}" for index in range(100)], ["€5"]),
        ([f"{index}%" for index in range(100)], ["45"]),
        ([str(index) for index in range(100)], ["45%", "1:30", "10k"]),
        ([f"2024-01-{day:02}" for day in range(1, 31)], ["2019", "soon"]),
        (["[1, 2]"] * 5, ["error"]),
    ],
)
def test_few_outliers_become_missing_values_with_a_note(cells, outliers):
    table = create_table(*cells, *outliers)
    assert table.parse_column("x").to_list() == parse_cells(*cells) + [None] * len(outliers)
    assert any(f'row {len(cells) + 1}, column "x": "{outliers[0]}"' in note for note in table.notes)


@pytest.mark.parametrize("cell", ["72 kgs", "72KG", "72 Kg.", "72"])
def test_variant_or_omitted_unit_keeps_its_value(cell):
    assert parse_cells(*WEIGHTS, cell)[-1] == 72


@pytest.mark.parametrize(
    ("outlier_count", "expected"), [(250, ColumnType.NUMBER), (400, ColumnType.TEXT)]
)
@pytest.mark.parametrize("step", [1, -1])
def test_type_of_long_column_is_independent_of_outlier_indices(outlier_count, expected, step):
    cells = [f"about {index}" for index in range(outlier_count)]
    cells += [f"{index}.5" for index in range(3000 - outlier_count)]
    assert open_table({"x": cells[::step]}).infer_type("x") == expected


@pytest.mark.parametrize(
    "convert",
    [
        lambda columns: columns,
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).to_dict("records"),
        lambda columns: pd.DataFrame(columns).to_numpy(),
        lambda columns: pd.DataFrame(columns).to_numpy().tolist(),
    ],
)
def test_typed_number_among_strings_keeps_its_value(convert):
    source = convert({"x": [1.234, "n/a", "2,5", "1.500,5"], "y": ["0,5"] * 4})
    assert read_table(source)[:, 0].to_list() == [1.234, None, 2.5, 1500.5]
    assert read_table(source, decimal=",")[0, 0] == 1.234


def test_typed_objects_keep_their_values():
    frame = pd.DataFrame(
        {"x": [Decimal("1.250")], "y": pd.Series([timedelta(hours=26)], dtype=object), "z": ["0,5"]}
    )
    assert read_table(frame, decimal=",").rows() == [(1.25, 26, 0.5)]
    assert read_table({"x": [timedelta(hours=30), "n/a"]})["x"].to_list() == [30, None]


def test_subset_keeps_typed_cells_and_evidence():
    table = open_table({"x": ["2,5", 1.234, "n/a"], "y": ["31/01/2024", "01/02/2024", None]})
    subset = table.take(np.array([1]))
    assert subset.to_frame().rows() == [(1.234, datetime(2024, 2, 1))]


@pytest.mark.parametrize("cells", [[10, None, 20], ["10", None, "20"]])
def test_categorical_dtype_is_text(cells):
    table = open_table(pd.DataFrame({"x": pd.Categorical(cells)}))
    assert table.is_categorical("x")
    assert table.get_labels("x").to_list() == ["10", None, "20"]


def test_typed_times_are_hours_and_zoned_dates_are_utc():
    assert parse_cells(time(18, 30)) + parse_cells(timedelta(days=1)) == [18.5, 24]
    assert parse_cells(datetime.fromisoformat("2024-01-01T05:00+05:00")) == [datetime(2024, 1, 1)]


def test_na_is_a_value_only_among_two_letter_codes():
    countries = create_table("NA", "ZA", "?")
    assert countries.get_labels("x").to_list() == ["NA", "ZA", None]
    actual = create_table("NA").parse_column("x", ColumnType.TEXT, countries.infer_format("x"))
    assert actual.to_list() == ["NA"]
    assert parse_cells("NA", "MALE", "FEMALE", "None") == [None, "MALE", "FEMALE", "None"]


def test_labels_keep_their_spelling():
    assert create_table("01", " 1.0", "-").get_labels("x").to_list() == ["01", "1.0", None]
    assert create_table("Yes", "no").get_labels("x").to_list() == ["Yes", "no"]
    assert create_table(1.5, float("nan")).get_labels("x").to_list() == [1.5, None]


def test_category_is_equal_for_every_dtype():
    for cell in (3, 3.0, "3", "3.0", " 3"):
        assert create_table(cell).parse_column("x", ColumnType.TEXT).to_list() == ["3"]
    assert parse_cells("Ko\u0308ln", "New\xa0York") == ["Köln", "New York"]


def test_missing_marker_matches_any_spelling_of_the_number():
    assert parse_cells("-200", "-200,0", "1,5", missing=-200) == [None, None, 1.5]
    assert parse_cells(-200.0, 1.5, missing="-200") == [None, 1.5]
    assert parse_cells("1,000", "1", "2.5", missing=1) == [1000, None, 2.5]
    assert parse_cells("5%", "-1", "999", missing=[-1, 999]) == [0.05, None, None]
    assert parse_cells("Refused", "a", "9.0", missing=["refused", 9]) == [None, "a", None]
    assert create_table(9, 1, missing=9).get_labels("x").to_list() == [None, 1]
    table = open_table(create_table(1, 2, 3, missing=1), missing=2)
    assert table.parse_column("x").to_list() == [None, None, 3]


@pytest.mark.parametrize(
    ("cells", "column_type", "expected"),
    [
        (("45322", "20240131"), ColumnType.DATE, [datetime(2024, 1, 31)] * 2),
        ((1, 0), ColumnType.BOOLEAN, [True, False]),
        (("maybe", "y"), ColumnType.BOOLEAN, [None, True]),
        ((None, None), ColumnType.NUMBER, [None, None]),
    ],
)
def test_column_is_parsed_as_the_requested_type(cells, column_type, expected):
    assert create_table(*cells).parse_column("x", column_type).to_list() == expected


def test_vectors_must_have_one_dimension_and_finite_numbers():
    assert parse_cells("[1, 2.5]", None) == parse_cells([1.0, 2.5], None) == [[1, 2.5], None]
    for invalid in ([1.0], [1.0, float("nan")], [1.0, None]):
        with pytest.raises(InputError, match=r"row 3.* 2 finite numbers"):
            parse_cells([1.0, 2.0], [3.0, 4.0], invalid)


def test_long_integers_keep_every_digit():
    assert read_table({"id": ["9007199254740993", "1"]})["id"][0] == 9007199254740993


def test_names_match_in_any_case_and_exact_match_wins():
    table = open_table({"Debt ": [1], "age": [1], "Age": [1], "Año": [1]})
    actual = [table.resolve_name(name) for name in (" debt", "Age", "AN\u0303O")]
    assert actual == ["Debt ", "Age", "Año"]
    assert table.find_name("salary") is None
    with pytest.raises(InputError, match='both "age" and "Age"'):
        table.resolve_name("AGE")
    with pytest.raises(InputError, match='no column "debts" \\(did you mean "Debt "'):
        table.resolve_name("debts")


def test_table_without_header_takes_training_names():
    table = open_table([[1, 5], [7, 4]])
    assert table.assign_names(["a", "y", "b"], "y").columns == ["a", "b"]
    assert table.assign_names(["a", "y"], "y").columns == ["a", "y"]
    with pytest.raises(InputError, match="no header and 2 columns"):
        table.assign_names(["a", "b", "c", "y"], "y")


@pytest.mark.parametrize("convert", [dict, pd.DataFrame])
@pytest.mark.parametrize("number", [np.int64(1), np.float32(1), np.float64(1)])
def test_numpy_scalar_beside_a_string_loses_no_cell(convert, number):
    table = open_table(convert({"x": [number, "a"]}))
    assert table.parse_column("x", ColumnType.TEXT).to_list() == ["1", "a"]


@pytest.mark.parametrize("unit", [" kg", "kg", " cm", " °C", " km/h"])
@pytest.mark.parametrize("period", [2, 5, 100])
def test_only_unit_of_measure_is_optional(unit, period):
    expected = [50 + index % 60 for index in range(100)]
    cells = [f"{value}{unit * (index % period == 0)}" for index, value in enumerate(expected)]
    assert parse_cells(*cells) == expected


@pytest.mark.parametrize(
    "cells",
    [["6 months", "3"], ["14 Pro", "14"], ["180 cm", "1.75"], ["80 kg", "75", "160 lb", "70"]],
)
def test_other_suffix_beside_plain_numbers_is_text(cells):
    assert parse_cells(*cells * 20) == cells * 20
