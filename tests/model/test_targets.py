import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nearkin
from nearkin import InputError


def make_table(labels, repeats=4):
    """Return a table in which x identifies the label."""
    cells = labels * repeats if isinstance(labels, list) else labels
    return {"x": np.arange(len(cells)) % (len(cells) // repeats) + 0.5, "y": cells}


def train_model(table, **options):
    return nearkin.train(table, "y", k=1, scale="none", **options)


@pytest.mark.parametrize("task", [None, "classify"])
@pytest.mark.parametrize(
    "labels",
    [
        ["0389", "389", "4019"],
        ["007", "07", "7", "V30"],
        ["AABB", "AaBb"],
        ["AABB", "AaBb", "aabb", "AAbb", "CC"],
        ["AA", "Aa", "aa"],
        ["1e3", "1000", "5"],
        ["250", "250.0", "250.1", "250.10"],
        ["01/02/2024", "1/2/2024"],
        [str(2**60 + 1), str(2**60 + 2), "x"],
    ],
)
def test_distinct_labels_stay_distinct(tmp_path, labels, task):
    path = tmp_path / "table.csv"
    pl.DataFrame(table := make_table(labels)).write_csv(path)
    train_model(path, task=task).save(tmp_path / "model.nearkin")
    model = nearkin.load(tmp_path / "model.nearkin")
    assert model.predict(table).tolist() == table["y"]
    scores = model.evaluate(path).to_dict()
    assert (scores["accuracy"], sorted(scores["labels"])) == (1, sorted(labels))


@pytest.mark.parametrize(
    ("labels", "expected", "merged"),
    [
        (["cat", "cat", "CAT", "dog"], ["cat", "dog"], '"cat", "CAT"'),
        ([">50K", ">50K", ">50K.", "low"], [">50K", "low"], '">50K", ">50K."'),
        (["yes", "yes", "TRUE", "no"], ["no", "yes"], '"yes", "TRUE"'),
        (["1", "1", "1.0", "2"], [1, 2], '"1", "1.0"'),
        (["1", "1", "1.0", "x"], ["1", "x"], '"1", "1.0"'),
    ],
)
def test_merged_spellings_are_reported(labels, expected, merged):
    model = train_model(make_table(labels))
    assert model.classes.tolist() == expected
    assert f"count as one label: {merged}." in str(model)
    assert model.evaluate(make_table(labels)).to_dict()["accuracy"] == 1


def test_categorical_target_keeps_every_spelling():
    model = train_model(make_table(["Polish", "polish", "wax"]), categorical="y")
    assert model.classes.tolist() == ["Polish", "polish", "wax"]
    assert 'Letter case distinguishes these labels of "y": "Polish", "polish".' in model.notes


@pytest.mark.parametrize(
    ("labels", "unseen"), [(["AABB", "AaBb"], "aabb"), (["0389", "389"], "00389")]
)
def test_new_spelling_is_a_new_label_where_spelling_separates_labels(labels, unseen):
    evaluation = train_model(make_table(labels)).evaluate(
        {"x": [0.5, 1.5], "y": [unseen, labels[1]]}
    )
    assert (evaluation.labels, evaluation.actual.tolist()) == ([*labels, unseen], [2, 1])
    with pytest.raises(InputError, match="has no label"):
        train_model(make_table(labels), positive=unseen)


def test_spellings_merged_in_a_test_table_are_reported():
    evaluation = train_model(make_table(["cat", "dog"])).evaluate(
        {"x": [0, 0], "y": ["cat", "Cat"]}
    )
    assert evaluation.actual.tolist() == [0, 0]
    assert 'These spellings of "y" count as one label: "Cat", "cat".' in evaluation.notes


CODES = list(range(100, 1600, 50))


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(make_table(pd.Categorical(CODES * 4))),
        pd.DataFrame(make_table(pd.Categorical([str(code) for code in CODES] * 4))),
        pl.DataFrame(make_table(CODES)).cast({"y": pl.String}).cast({"y": pl.Categorical}),
    ],
    ids=["pandas integers", "pandas strings", "polars"],
)
def test_categorical_dtype_is_classified_unless_task_says_otherwise(table):
    assert sorted(train_model(table).classes) == CODES
    assert train_model(table, task="regress").predict({"x": [1.5]}).tolist() == [150.0]


def test_codes_with_leading_zeros_are_classified_unless_task_says_otherwise():
    table = make_table([f"{code:04d}" for code in CODES])
    assert train_model(table).predict({"x": [1.5]}).tolist() == ["0150"]
    assert train_model(table, task="regress").predict({"x": [1.5]}).tolist() == [150.0]


@pytest.mark.parametrize(
    ("task", "values", "expected"),
    [
        ("classify", np.arange(40) * 1.25, "classify"),
        ("classification", [f"name{i}" for i in range(40)], "classify"),
        ("classification", [*map(str, range(100, 139)), "other"], "classify"),
        ("regress", [0, 1] * 20, "regress"),
        ("regression", [True, False] * 20, "regress"),
    ],
)
def test_task_overrides_detection(task, values, expected):
    table = {"x": np.arange(40) + 0.5, "y": values}
    model = train_model(table, task=task)
    assert model.task == expected
    assert model.predict(table).tolist() == list(values)


@pytest.mark.parametrize("step", [7, 0.25])
@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.to_batches()[0],
        lambda table: {name: table[name] for name in table.column_names},
        lambda table: table.to_pandas(),
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        lambda table: dict(table.to_pandas().items()),
    ],
    ids=["arrow", "batch", "arrow columns", "pandas", "arrow dtype", "pandas columns"],
)
def test_dictionary_of_numbers_is_classified_and_keeps_its_labels(convert, step):
    labels = np.arange(120) % 40 * step
    table = convert(pa.table({"x": labels + 0.5, "y": pa.array(labels).dictionary_encode()}))
    model = nearkin.train(table, "y", k=1, scale="none")
    assert model.task == "classify"
    assert model.predict(table).tolist() == labels.tolist()
    assert model.evaluate(table).to_dict()["accuracy"] == 1


def test_boolean_labels_beside_nan_stay_booleans():
    model = nearkin.train({"x": [0.5, 1.5, 2.5], "y": [True, np.nan, False]}, k=1)
    assert model.classes.dtype == bool
