import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nearkin import InputError, Recommender

USERS = [0, 0, 1, 1, 1, 2, 3, 3, 4]
ITEMS = [0, 1, 0, 1, 2, 0, 0, 2, 3]
RATINGS = [5, 4, 4, 5, 2, 5, 3, 1, 5]
ID_FACTORIES = {
    "text": lambda n: f"id {n}",
    "bytes": lambda n: bytes([n + 1]),
    "float": lambda n: n / 2,
    "negative": lambda n: n - 10**15,
    "unsigned": lambda n: 2**63 + n,
    "huge": lambda n: 10 ** (20 * n),
    "date": lambda n: date(2020, 1, n + 1),
    "datetime": lambda n: datetime(2020, 1, 1, n),
    "decimal": lambda n: Decimal(n) / 4,
    "uuid": lambda n: UUID(int=n),
    "tuple": lambda n: ("shop", n),
    "mixed": lambda n: n if n % 2 else str(n),
}


@pytest.fixture
def model():
    return Recommender().fit(USERS, ITEMS, RATINGS)


@pytest.mark.parametrize("container", [list, pd.Series])
@pytest.mark.parametrize("id_type", ID_FACTORIES)
def test_ids_of_any_type_round_trip_after_pickling(model, id_type, container):
    create_id = ID_FACTORIES[id_type]
    users, items = (container([create_id(n) for n in ids]) for ids in (USERS, ITEMS))
    restored = pickle.loads(pickle.dumps(Recommender().fit(users, items, RATINGS)))
    for user in (2, 9):
        expected = model.recommend(user)
        actual = restored.recommend(create_id(user))
        assert actual["user"].to_list() == [create_id(user)] * len(expected)
        for column in ("item", "because"):
            assert actual[column].to_list() == [
                n if n is None else create_id(n) for n in expected[column]
            ]
    assert restored.predict(users, items) == pytest.approx(model.predict(USERS, ITEMS))


@pytest.mark.parametrize(
    "container",
    [
        tuple,
        iter,
        np.array,
        pa.array,
        pl.Series,
        pd.Categorical,
        lambda ids: pl.Series(ids, dtype=pl.Categorical),
        lambda ids: pd.Series(ids, dtype="string", index=range(len(ids), 0, -1)),
    ],
)
def test_id_containers_give_same_result(model, container):
    users, items = (container(list(map(str, ids))) for ids in (USERS, ITEMS))
    actual = Recommender().fit(users, items, pl.Series(RATINGS)).recommend(container(["2", "4"]))
    assert actual.rows() == model.recommend([2, 4]).cast({pl.Int64: pl.String}).rows()


def test_equal_numbers_of_different_types_are_one_id(model):
    expected = model.recommend(2)["item"].to_list()
    for user in (2.0, np.uint8(2), np.array(2), np.array([2], np.float32), pd.array([2], "Int64")):
        assert model.recommend(user)["item"].to_list() == expected


@pytest.mark.parametrize("unknown_id", [99, "nobody", None, 2.5])
def test_unknown_ids_get_popular_items_without_reason(model, unknown_id):
    assert model.recommend(unknown_id, 3).drop("user").rows() == [(n, 0, None) for n in (0, 1, 3)]
    assert model.similar(unknown_id, 2).drop("like").rows() == [(0, 0), (1, 0)]


def test_unknown_ids_get_baseline_rating(model):
    global_mean, liked, disliked, high_rater = model.predict([99, 99, 99, 4], [99, 1, 2, 99])
    assert global_mean == pytest.approx(np.mean(RATINGS))
    assert disliked < global_mean < min(liked, high_rater)


def test_short_lists_are_padded_with_all_unseen_popular_items(model):
    actual = model.recommend([2, 4], 10**12)
    assert actual.select("user", "item", "because").rows() == [
        *[(2, 1, 0), (2, 3, None), (2, 2, None)],
        *[(4, 0, None), (4, 1, None), (4, 2, None)],
    ]


def test_repeated_pair_counts_once_with_mean_rating(model):
    repeated = Recommender().fit([*USERS, 1, 1], [*ITEMS, 2, 2], [*RATINGS, 1, 3])
    assert repeated.recommend(range(5)).equals(model.recommend(range(5)))
    assert repeated.predict(2, range(4)).tolist() == model.predict(2, range(4)).tolist()
    single, repeated = (
        Recommender().fit(USERS, ITEMS),
        Recommender().fit(USERS + [0] * 5, ITEMS + [1] * 5),
    )
    assert repeated.recommend(range(5)).equals(single.recommend(range(5)))


@pytest.mark.parametrize("dislike", [0, -1])
def test_nonpositive_rating_only_marks_item_as_seen(dislike):
    model = Recommender().fit(list("aabbc"), list("xyxyx"), [1, 1, 1, 1, dislike])
    assert model.recommend("c").rows() == [("c", "y", 0, None)]


@pytest.mark.parametrize("user_based", [False, True])
def test_empty_queries_give_empty_results(user_based):
    model = Recommender(user_based=user_based).fit(USERS, ITEMS, RATINGS)
    assert model.recommend([]).shape == (0, 4)
    assert model.similar([]).shape == (0, 3)
    assert model.predict([], []).shape == (0,)
    assert len(model.recommend("nobody")) == 4


def test_mutating_input_after_fit_changes_no_result(model):
    columns = np.array(USERS), np.array(ITEMS), np.array(RATINGS, float)
    other = Recommender().fit(*columns)
    for column in columns:
        column[:] = 0
    assert other.recommend(range(5)).equals(model.recommend(range(5)))


def test_concurrent_calls_match_serial_result():
    users, items = np.random.default_rng(0).integers(300, size=(2, 5000))
    with ThreadPoolExecutor(4) as pool:
        lists = pl.concat(pool.map(Recommender().fit(users, items).recommend, range(60)))
    assert lists.equals(Recommender().fit(users, items).recommend(range(60)))


@pytest.mark.parametrize("user_based", [False, True])
def test_memory_is_proportional_to_rating_count(user_based):
    Recommender().fit(USERS, ITEMS, RATINGS).predict(2, 1)
    users, items = np.random.default_rng(0).integers(30_000, size=(2, 60_000))
    tracemalloc.start()
    model = Recommender(user_based=user_based).fit(users, items, items % 5 + 1)
    model.recommend(users[:2000]), model.predict(users[:2000], items[-2000:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda _: Recommender().recommend(1), "call fit first"),
        (lambda _: Recommender().fit([], []), "no rows"),
        (lambda _: Recommender().fit([1, 2], [1]), "users has 2, items has 1"),
        (lambda _: Recommender().fit([1], [1], [1, 2]), "ratings has 2"),
        (lambda _: Recommender().fit([1, None], [1, 2]), "users has a missing value at row 1"),
        (
            lambda _: Recommender().fit([1, 2], np.array([np.nan, 2])),
            "items has a missing value at row 0",
        ),
        (
            lambda _: Recommender().fit(pd.array(["a", pd.NA]), [1, 2]),
            "users has a missing value at row 1",
        ),
        (lambda _: Recommender().fit([(1, 2), None], [1, 2]), "users has a missing value at row 1"),
        (lambda _: Recommender().fit(np.eye(2), [1, 2]), "one-dimensional"),
        (lambda _: Recommender().fit([[1], [2]], [1, 2]), "unhashable"),
        (lambda _: Recommender().fit([1, 2], [1, 2], [1, None]), "nan at row 1"),
        (lambda _: Recommender().fit([1], [1], [1e200]), "1e.200 at row 0"),
        (lambda _: Recommender().fit([1], [1], ["good"]), "must be numbers"),
        (lambda _: Recommender(0).fit([1], [1]), "n_neighbors must be .* not 0"),
        (lambda _: Recommender(shrinkage=-1).fit([1], [1]), "shrinkage must be .* not -1"),
        (lambda _: Recommender().fit([1], [1]).predict(1, 1), "no ratings"),
        (lambda _: Recommender().fit(["1"], [1]).recommend(1), "users as text"),
        (lambda _: Recommender().fit(["007"], [1]).recommend(7), "as text, such as '007'"),
        (lambda _: Recommender().fit([1], ["7"]).recommend(1, excluded_items=[7.0]), "as text"),
        (lambda model: model.recommend("2.0"), "users as numbers"),
        (lambda model: model.recommend("2"), "users as numbers"),
        (lambda model: model.recommend(2, 2.5), "n must be .* not 2.5"),
        (lambda model: model.predict([1, 2], [1, 2, 3]), "lengths must match"),
    ],
)
def test_invalid_arguments_raise_input_error(model, invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call(model)
