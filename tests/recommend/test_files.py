"""Recommender files. Never regenerate those in files/: they stand for released versions."""

import json
import pickle
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import polars as pl
import pytest

from nearkin import InputError, Recommender
from nearkin.recommend.persistence import FORMAT

FILES = Path(__file__).parent / "files"
USERS, ITEMS = [0, 0, 1, 1, 1, 2, 3, 3, 4], [0, 1, 0, 1, 2, 0, 0, 2, 3]
RATINGS = [5, 4, 4, 5, 2, 5, 3, 1, 5]
ID_COLUMNS = {
    "text": ["", "=1", "é\n", "007", "\0"],
    "bytes": [b"", b"\xff", b"a", b"b", b"c"],
    "float": [0.1, 1e300, np.inf, -np.inf, 2.0],
    "float32": np.arange(5, dtype=np.float32) / 3,
    "unsigned": np.arange(5, dtype=np.uint64) + 2**63,
    "huge": [10 ** (20 * n) for n in range(5)],
    "date": [date(2020, 1, n + 1) for n in range(5)],
    "datetime": [datetime(2020, 1, 1, n, tzinfo=UTC) for n in range(5)],
    "duration": pl.Series([timedelta(n) for n in range(5)]),
    "decimal": pl.Series([Decimal(n) / 4 for n in range(5)]),
    "uuid": [UUID(int=n) for n in range(5)],
    "tuple": [("a", 1), ("a", None), (np.int8(1), (2.5,)), (date(2020, 1, 1), time(3)), (b"x",)],
    "mixed": [1, "1", 2.5, Decimal("0.1"), datetime(2020, 1, 1)],
}


@pytest.fixture
def path(tmp_path):
    Recommender(2).fit(USERS, ITEMS, RATINGS).save(tmp_path / "saved.recommender")
    return tmp_path / "saved.recommender"


def compute_results(model, users, items):
    has_ratings = model.feedback_ is not None
    return {
        "parameters": repr(model),
        "lists": model.recommend(users, 4).rows(),
        "history": model.recommend_for_history(items[:2], 4).rows(),
        "similar": model.similar(items, 4).rows(),
        "predictions": [model.predict(users[:3], items[:3]).tolist()] if has_ratings else [],
    }


@pytest.mark.parametrize("user_based", [False, True])
@pytest.mark.parametrize("feedback", ["auto", "counts", None])
def test_loaded_recommender_gives_same_results(tmp_path, user_based, feedback):
    users, items, ratings = np.random.default_rng(0).integers(1, [40, 90, 6], (700, 3)).T
    model = Recommender(7, user_based=user_based, shrinkage=3.0, feedback=feedback or "auto")
    model.fit(users, items, ratings if feedback else None)
    expected = compute_results(model, range(45), range(95))
    model.n_neighbors = 1  # Has no effect until the next fit.
    model.save(tmp_path / "a")
    loaded = Recommender.load(tmp_path / "a", n_jobs=1)
    assert compute_results(loaded, range(45), range(95)) == expected
    assert compute_results(pickle.loads(pickle.dumps(loaded)), range(45), range(95)) == expected
    loaded.save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("id_type", ID_COLUMNS)
def test_ids_keep_their_type(path, id_type):
    ids = ID_COLUMNS[id_type]
    users, items = (
        [ids[n] for n in each] if type(ids) is list else ids[each] for each in (USERS, ITEMS)
    )
    model = Recommender().fit(users, items, RATINGS)
    model.save(path)
    expected, actual = model.recommend(ids), Recommender.load(path).recommend(ids)
    assert actual["score"].max() > 0
    assert (actual.schema, actual.rows()) == (expected.schema, expected.rows())


@pytest.mark.parametrize("name", ["v1-ratings", "v1-user-based", "v1-events"])
def test_released_file_gives_recorded_results(name):
    recorded = json.loads((FILES / f"{name}.json").read_text("utf-8"))
    users, items = (
        [tuple(each) if type(each) is list else each for each in recorded.pop(key)]
        for key in ("users", "items")
    )
    actual = compute_results(Recommender.load(FILES / f"{name}.recommender"), users, items)
    assert actual.pop("parameters") == recorded.pop("parameters")
    for key, rows in json.loads(json.dumps(actual)).items():
        assert len(rows) == len(recorded[key])
        for row, expected_row in zip(rows, recorded[key], strict=True):
            assert row == [pytest.approx(v) if type(v) is float else v for v in expected_row]


def test_failed_save_keeps_existing_file(path):
    contents = path.read_bytes()
    with pytest.raises(InputError, match="cannot save items of the type frozenset"):
        Recommender().fit([1], [frozenset()]).save(path)
    with pytest.raises(InputError, match="not fitted"):
        Recommender().save(path)
    assert path.read_bytes() == contents


def test_damaged_or_foreign_file_raises_input_error(path):
    contents = path.read_bytes()
    for damaged, message in [
        (b"", "not a nearkin recommender"),
        (b"\x89nearkin" + contents[8:], "not a nearkin recommender"),
        (contents[:8] + b"\x02" + contents[9:], "format 2.*upgrade"),
        (contents[:20], "corrupt"),
        (contents[:-1], "corrupt"),
        (contents[:-1] + b"?", "corrupt"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=message):
            Recommender.load(path)
    with pytest.raises(InputError, match="cannot read"):
        Recommender.load(path.with_name("absent"))


def create_ids(values, dtype="Int64", **parameters):
    return {"dtype": dtype, "parameters": parameters, "values": values}


@pytest.mark.parametrize(
    "changes",
    [
        *({"n_neighbors": value} for value in (0, 3, 2.0, None)),
        *({"shrinkage": value} for value in (-1.0, "1")),
        *({"min_liked": value} for value in (0.0, 1e60, None)),
        *({"feedback": value} for value in (None, "stars")),
        *({"user_based": value} for value in (True, 0)),
        *({"titles": value} for value in ([], {"1": 2})),
        {"specified_feedback": "counts"},
        *(
            {"items": create_ids(values)}
            for values in ([], [0, 1, 2], [0, 1, 2, 2], [0, 1, 2, None], [0, 1, 2, "a"], "abcd")
        ),
        *({"users": create_ids(list(range(count)))} for count in (4, 6)),
        {"items": create_ids([0, 1, 2, 300], "Int8")},
        {"items": create_ids([0, 1, 2, 3], "List")},
        {"items": create_ids([0, 1, 2, 3], "Datetime", time_unit="us", time_zone="Nowhere")},
        {"items": create_ids([0, 1, 2, 2**31 - 1], "Date")},
        {"items": create_ids([0, 1, 2, {"uuid": "x"}], "Object")},
        {"items": create_ids([0, 1, 2, 2.0], "Object")},
    ],
    ids=str,
)
def test_inconsistent_description_raises_input_error(path, changes):
    _, description, tensors, _ = FORMAT.read(path)
    FORMAT.write(path, description | changes, tensors)
    with pytest.raises(InputError, match="corrupt"):
        Recommender.load(path)


@pytest.mark.parametrize("name", ["indptr", "user_indices", "values", "neighbors", "similarities"])
def test_inconsistent_tensor_raises_input_error(path, name):
    _, description, tensors, _ = FORMAT.read(path)
    tensor = tensors.pop(name)
    variants = [{}, {name: tensor[:-1]}, {name: tensor[None]}, {name: tensor.astype(np.float32)}]
    for value in (np.nan, np.inf, -1e60) if tensor.dtype.kind == "f" else (-1, 10**6):
        for index in (0, 1, -1):
            variants.append({name: tensor.copy()})
            variants[-1][name].flat[index] = value
    if name in ("indptr", "user_indices", "similarities"):
        variants.append({name: np.flip(tensor)})
    for variant in variants:
        FORMAT.write(path, description, tensors | variant)
        with pytest.raises(InputError, match="corrupt"):
            Recommender.load(path)
