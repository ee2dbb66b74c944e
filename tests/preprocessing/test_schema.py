"""New rows get the same values and predictions as a file, in batches, as a frame and alone."""

import csv
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nearkin
from nearkin.preprocessing.prepared_parser import PreparedParser
from nearkin.preprocessing.schema import Column, FeatureType
from nearkin.tables import csv as csv_reader
from nearkin.tables import open_batches, open_table

ROW_COUNT = 100
EPOCH = datetime(1970, 1, 1)


def generate_columns(rng, decimal_mark, date_format):
    """Return, by column name, cells and their expected values. Many cells are ambiguous alone."""
    marks = str.maketrans(".,", decimal_mark + ("," if decimal_mark == "." else "."))
    thousandths = rng.choice([250, 1250, 2000, 3125, 4500], ROW_COUNT)
    prices = rng.choice([900, 1250, 45000, 1234567], ROW_COUNT)
    weights, percentages = rng.integers(1, 100, (2, ROW_COUNT))
    seconds = rng.integers(2400, 4500, ROW_COUNT)
    days = rng.integers(-9000, 9000, ROW_COUNT)
    columns = {
        "density": (
            [f"{n / 1000:.3f}".removesuffix(".000").translate(marks) for n in thousandths],
            thousandths / 1000,
        ),
        "price": ([f"${n:,}".translate(marks) for n in prices], prices),
        "weight": ([f"{n} {rng.choice(['kg', 'KG', 'kgs'])}" for n in weights], weights),
        "share": ([f"{n}%" for n in percentages], percentages / 100),
        "finish": (
            [str(timedelta(seconds=int(n))).removeprefix("0:") for n in seconds],
            seconds / 3600,
        ),
        "born": ([(EPOCH + timedelta(int(n))).strftime(date_format) for n in days], days),
    }
    for name, (cells, values) in columns.items():
        is_missing = rng.random(ROW_COUNT) < 0.05
        cells = np.where(is_missing, rng.choice(["", "NA", "-"], ROW_COUNT), cells).tolist()
        columns[name] = cells, np.where(is_missing, np.nan, values)
    return columns


def write_rows(path, rows, delimiter):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.mark.parametrize(
    ("seed", "delimiter", "decimal_mark", "date_format"),
    [
        (0, ",", ".", "%m/%d/%y"),
        (1, ",", ",", "%d/%m/%Y"),
        (2, ";", ",", "%d/%m/%y"),
        (3, ";", ".", "%m-%d-%Y"),
        (4, "\t", ",", "%d.%m.%y"),
        (5, "\t", ".", "%Y-%m-%d"),
    ],
)
def test_file_batches_frames_and_single_rows_agree(
    tmp_path, monkeypatch, seed, delimiter, decimal_mark, date_format
):
    rng = np.random.default_rng(seed)

    def generate_rows():
        columns = generate_columns(rng, decimal_mark, date_format)
        cells = {name: cells for name, (cells, _) in columns.items()}
        cells["region"] = rng.choice(["NA", "EU", " EU", "AS", ""], ROW_COUNT).tolist()
        cells["label"] = rng.choice(["a", "b", "c"], ROW_COUNT).tolist()
        return pl.DataFrame(cells).to_dicts(), {n: values for n, (_, values) in columns.items()}

    training_rows, _ = generate_rows()
    training_path = write_rows(tmp_path / "train.csv", training_rows, delimiter)
    features = list(training_rows[0])[:-1]
    model = nearkin.train(training_path, use=features, k=5, scale="robust", durations="m:ss")
    model.save(tmp_path / "model")
    model = nearkin.load(tmp_path / "model")

    rows, expected_values = generate_rows()
    path = write_rows(tmp_path / "new.csv", rows, delimiter)
    training_table, table = open_table(training_path, durations="m:ss"), open_table(path)
    for name, values in expected_values.items():
        feature_type = FeatureType.DATE if name == "born" else FeatureType.NUMBER
        column = Column.from_table(training_table, name, feature_type)
        np.testing.assert_array_equal(column.parse_values(table), values)

    expected = model.predict_proba(path)
    for frame in (
        pl.DataFrame(rows),
        pd.DataFrame(rows),
        nearkin.read_table(path, durations="m:ss"),
    ):
        np.testing.assert_array_equal(model.predict_proba(frame), expected)
    for index in rng.choice(ROW_COUNT, 6, replace=False):
        row_path = write_rows(tmp_path / "row.csv", [rows[index]], delimiter)
        for source in (row_path, {name: [cell] for name, cell in rows[index].items()}):
            np.testing.assert_array_equal(model.predict_proba(source)[0], expected[index])
    monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS_PER_COLUMN", 200)
    batches = [model.predict_proba(batch) for batch in open_batches(path, model.training_source)]
    assert len(batches) > 2
    np.testing.assert_array_equal(np.concatenate(batches), expected)


def test_prepared_parser_returns_what_the_table_path_returns():
    training = open_table({"c": ["NA", "EU", "007", "true", None], "x": ["10%"] * 5})
    columns = [
        Column.from_table(training, "c", FeatureType.CATEGORY),
        Column.from_table(training, "x", FeatureType.NUMBER),
    ]
    parser = PreparedParser(columns)
    for category in ["NA", " eu", "other", "?", 7, 1, True, None, float("nan")] * 2:
        for number in (0.25, 1, None, float("nan")):
            row = {"c": [category], "x": [number]}
            expected = [column.parse_values(open_table(row)) for column in columns]
            for source in (row, pl.DataFrame(row), pd.DataFrame(row)):
                np.testing.assert_equal(parser.parse_frame(source), expected)
    for number in (25, float("inf"), "25%", True):
        assert parser.parse_frame({"c": ["EU"], "x": [number]}) is None


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1251", "жен"), ("cp1250", "żółw"), ("cp866", "жен")]
)
def test_training_encoding_decodes_new_files_that_are_not_utf8(tmp_path, encoding, word):
    rows = "".join(f"{word},{age},a\nother,{age},b\n?,{age},b\n" for age in range(10))
    (tmp_path / "train.csv").write_text("group,age,label\n" + rows, encoding)
    model = nearkin.train(tmp_path / "train.csv", use="group", k=3, encoding=encoding)
    model.save(tmp_path / "model")
    for new_encoding in (encoding, "utf-8"):
        (tmp_path / "new.csv").write_text(f"group,age\n{word},3\n", new_encoding)
        assert nearkin.load(tmp_path / "model").predict(tmp_path / "new.csv").tolist() == ["a"]
