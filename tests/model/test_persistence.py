"""Saving and loading models, in the current format and in every earlier one."""

import contextlib
import dataclasses
import hashlib
import json
import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from polars.testing import assert_frame_equal

import nearkin
from nearkin import InputError
from nearkin.model import is_model_file
from nearkin.model.persistence.schema import FORMAT_VERSION, RECORDS

FIXTURE_DIRECTORY = Path(__file__).parent / "files"
FIXTURE_NAMES = ["classes", "amounts", "formats"]
HEADER_SIZE = 48
INVALID_VALUES = [
    *(None, True, -1, 0, 10**30, 1e308, 1e-320, -0.5),
    *("", "text", "\ud800", [], {}, {"array": "0"}),
]
ARRAY_MUTATIONS = [
    lambda array: array[:-1],
    lambda array: array[:0],
    lambda array: array[..., None],
    lambda array: array.reshape(-1)[:1].reshape(()) if array.size else array,
    lambda array: array.astype(np.float32),
    lambda array: array.astype(np.float64),
    lambda array: array * -1000,
    lambda array: array * np.nan,
    lambda array: np.full(array.shape, 2**62),
]


@pytest.fixture
def create_table(loans, messages):
    """Return a function that creates a table with every type of column."""

    def create(row_count, seed):
        rng = np.random.default_rng(seed)
        return loans(row_count, seed).with_columns(
            name=pl.Series([f"Secret Person{row}" for row in range(row_count)]),
            code=pl.Series([f"REF{row}" for row in range(row_count)]),
            day=np.datetime64("2024-01-01") + rng.integers(90, size=row_count),
            vector=rng.normal(size=(row_count, 3)).round(1),
            message=messages(row_count, seed)["message"],
        )

    return create


def read_body(path):
    tensors = safetensors.numpy.load(path.read_bytes()[HEADER_SIZE:])
    return json.loads(tensors.pop("description").tobytes()), tensors


def iter_json_entries(node):
    """Yield (container, key) for the values of a JSON tree, and up to 12 items of each list."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(min(len(node), 12)):
            yield node, key
            yield from iter_json_entries(node[key])


@pytest.mark.parametrize(
    "options",
    [
        {"target": "repaid", "positive": "no", "threshold": 0.2, "balance": True, "k": np.int64(5)},
        {"target": "debt", "time": "day", "missing": 30},
        {"target": "owner", "text": "message", "group": "job", "k": 3},
    ],
)
def test_loaded_model_equals_the_saved_one(tmp_path, create_table, options):
    new, path = create_table(30, 1), tmp_path / "model"
    original = nearkin.train(create_table(45, 0), show="code", **options)
    original.save(path)
    loaded = nearkin.load(path)
    assert is_model_file(path) and not is_model_file(__file__)
    assert loaded.notes == original.notes
    assert loaded.answer(new).columns.equals(original.answer(new).columns)
    assert loaded.training_rows().equals(original.training_rows())
    assert loaded.evaluate().to_dict() == original.evaluate().to_dict()


def test_file_stores_only_used_and_shown_columns(tmp_path, loans, create_table):
    table = create_table(45, 0).with_columns(clinic="Secret" + pl.col("job"))
    nearkin.train(table, "repaid", show="code", group="clinic", k=3).save(tmp_path / "model")
    assert b"Secret" not in (tmp_path / "model").read_bytes()
    stored = nearkin.load(tmp_path / "model").training_rows()
    assert stored.columns == [*loans().columns, "code", "day", "vector"]
    actual = stored.cast({"day": pl.Date}).drop("owner")
    assert actual.rows() == table[actual.columns].rows()


def test_saving_over_the_training_file_raises(tmp_path, loans):
    loans(20).write_csv(path := tmp_path / "loans.csv")
    with pytest.raises(InputError, match="is an input"):
        nearkin.train(path, k=1).save(path)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_every_format_gives_its_recorded_predictions(tmp_path, version, name):
    model = nearkin.load(FIXTURE_DIRECTORY / f"v{version}-{name}.nearkin")
    recorded = json.loads((FIXTURE_DIRECTORY / f"v{version}-{name}.json").read_bytes())
    model.save(tmp_path / "upgraded")
    for candidate in (model, nearkin.load(tmp_path / "upgraded")):
        actual = candidate.answer(recorded["new"]).columns
        actual = actual.drop("far_from_training")
        assert_frame_equal(actual, pl.DataFrame(recorded["answers"]), rel_tol=1e-12, abs_tol=0)
        assert candidate.training_rows()["code"][0] == "REF0"


@pytest.mark.parametrize("version", [1, 2])
def test_note_on_column_weights_is_stored_but_not_printed(tmp_path, version):
    path = FIXTURE_DIRECTORY / f"v{version}-classes.nearkin"
    stored_notes, model = read_body(path)[0]["notes"], nearkin.load(path)
    expected = [note for note in stored_notes if "Weighing most" not in note]
    assert len(expected) == len(stored_notes) - 1
    for candidate in (model, model.with_threshold(None)):
        assert [note for note in candidate.notes if note not in candidate.rule_notes] == expected
    model.save(tmp_path / "upgraded")
    assert read_body(tmp_path / "upgraded")[0]["notes"] == stored_notes


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_current_format_is_written_as_recorded(tmp_path, name):
    path = FIXTURE_DIRECTORY / f"v{FORMAT_VERSION}-{name}.nearkin"
    nearkin.load(path).save(tmp_path / "model")
    np.testing.assert_equal(read_body(tmp_path / "model"), read_body(path))


@pytest.mark.parametrize("record_class", RECORDS)
def test_schema_lists_every_attribute(record_class):
    expected = {field.name for field in dataclasses.fields(record_class)}
    assert set(RECORDS[record_class].attributes.values()) == expected


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda data: b"", "not a nearkin model"),
        (lambda data: b"\x80\x04pickle", "not a nearkin model"),
        (lambda data: data[:10], "corrupt"),
        (lambda data: data[:-1], "corrupt"),
        (lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:], "corrupt"),
        (lambda data: data[:8] + b"\x00" + data[9:], "corrupt"),
        (lambda data: data[:8] + b"\x02" + data[9:], "corrupt"),
        (lambda data: data[:8] + b"\x07" + data[9:], "format 7.*upgrade"),
    ],
)
def test_foreign_corrupt_or_newer_file_raises(tmp_path, mutate, message):
    original = (FIXTURE_DIRECTORY / "v1-classes.nearkin").read_bytes()
    (tmp_path / "model").write_bytes(mutate(original))
    with pytest.raises(InputError, match=message):
        nearkin.load(tmp_path / "model")


@pytest.mark.parametrize(
    "name", ["v1-classes", "v1-formats", "v2-amounts", "v2-formats", "v3-amounts"]
)
def test_mutated_file_with_valid_checksum_works_or_raises_input_error(tmp_path, name):
    path, rng = FIXTURE_DIRECTORY / f"{name}.nearkin", random.Random(0)
    new = json.loads(path.with_suffix(".json").read_bytes())["new"]
    round_count, success_count = 150, 0
    for _ in range(round_count):
        description, tensors = read_body(path)
        if rng.random() < 0.7:
            node, key = rng.choice(list(iter_json_entries(description)))
            node[key] = rng.choice(INVALID_VALUES)
        else:
            key = rng.choice(sorted(tensors))
            tensors[key] = np.array(rng.choice(ARRAY_MUTATIONS)(tensors[key]))
        tensors["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
        body = safetensors.numpy.save(tensors)
        header = path.read_bytes()[:16] + hashlib.sha256(body).digest()
        (tmp_path / "model").write_bytes(header + body)
        with contextlib.suppress(InputError), np.errstate(all="ignore"):
            model = nearkin.load(tmp_path / "model")
            success_count += len(model.answer(new).columns) > 0 and len(model.training_rows()) > 0
    assert 0 < success_count < round_count / 2
