"""Parquet files and tables in memory."""

from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nearkin import InputError, read_table, train
from nearkin.tables import open_batches, open_table, parquet


def test_parquet_is_read_whole_and_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_CELLS", 1)
    frame = pl.DataFrame({"n": range(2_500), "vector": [[1.0, 2.0]] * 2_500})
    frame.write_parquet(path := tmp_path / "a [1].parquet")
    batches = list(open_batches(path))
    assert [batch.row_numbers[0] for batch in batches] == [1, 1_001, 2_001]
    assert pl.concat(batch.cells for batch in batches).equals(frame)
    assert read_table(path).dtypes == [pl.Int64, pl.Array(pl.Float64, 2)]


@pytest.mark.parametrize("create_frame", [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_every_library_gives_the_same_table(create_frame):
    columns = {"x": [1.5, None], "city": ["Köln", None], "day": [datetime(2024, 1, 2), None]}
    assert read_table(create_frame(columns)).to_dict(as_series=False) == columns


def test_pandas_extension_and_object_dtypes_are_read():
    frame = pd.DataFrame(
        {
            0: pd.array([1, None], "Int64"),
            "mixed": np.array([1, "?"], object),
            "band": pd.cut([1, 9], [0, 5, 10]),
            "kind": pd.Categorical(["a", None]),
            "flag": np.array([True, np.nan], object),
            "vector": [np.ones(2), np.zeros(2)],
            "half": np.ones(2, np.float16),
        },
        index=[7, 3],
    )
    assert read_table(frame).rows() == [
        (1, 1, "(0, 5]", "a", True, [1, 1], 1),
        (None, None, "(5, 10]", None, None, [0, 0], 1),
    ]
    assert open_table(pd.DataFrame([[1, 2]], columns=["a", "a"])).columns == ["a", "a_2"]


def test_pandas_is_read_without_pyarrow(monkeypatch):
    frame = pd.DataFrame(
        {
            "text": pd.array(["x", None], "string[python]"),
            "flag": pd.array([True, None], "boolean"),
            "day": pd.to_datetime(["2020-01-01", None]).as_unit("s"),
            "zoned": pd.to_datetime(["2020-01-01T05:00+05:00", None]),
            "span": pd.to_timedelta([2, None], "h"),
        }
    )
    monkeypatch.delattr(pa, "array")
    day = datetime(2020, 1, 1)
    assert read_table(frame).rows() == [("x", True, day, day, 2), (None,) * 5]


def test_one_row_may_be_a_dictionary_or_a_row_of_pandas():
    row = {"salary": 900, "city": "Leeds"}
    for source in (row, [row], pd.DataFrame([row]).iloc[0]):
        assert read_table(source).rows(named=True) == [row]


def test_an_array_has_numbered_columns():
    table = open_table(np.eye(2, 3))
    assert (table.columns, table.has_header, len(table)) == (["1", "2", "3"], False, 2)


@pytest.mark.parametrize(
    "source", [None, 3, [], {"a": [1, 2], "b": [1, 2, 3]}, np.ones((2, 2, 2, 2))]
)
def test_object_that_is_not_a_table_raises(source):
    with pytest.raises(InputError):
        open_table(source)


def test_lone_surrogate_in_a_pandas_frame_raises():
    with pytest.raises(InputError, match="surrogates"):
        read_table(pd.DataFrame({"message": pd.Series(["cut \ud83d"], dtype=object)}))


@pytest.mark.parametrize("values", [list(range(40)), [0.5, 1.5, None, 2.5] * 10])
def test_numeric_categorical_in_parquet_equals_the_frame(tmp_path, values):
    frame = pd.DataFrame({"x": range(200), "y": pd.Categorical(values * 5)})
    frame.to_parquet(path := tmp_path / "a.parquet")
    assert read_table(path).equals(read_table(frame))
    actual, expected = (train(source, "y", k=1) for source in (path, frame))
    assert actual.task == "classify"
    assert actual.classes.tolist() == expected.classes.tolist()
    assert set(actual.classes.tolist()) == set(values) - {None}


def test_zero_padded_string_among_numbers_keeps_the_column_text():
    assert read_table({"zip": [98765, "01234"]})["zip"].to_list() == ["98765", "01234"]
