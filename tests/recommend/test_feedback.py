"""A low rating is a dislike, and a low count is a weak preference."""

import pickle

import numpy as np
import polars as pl
import pytest

from nearkin import InputError, Recommender

# The highest value of each scale, and one that is low on it.
SCALES = [
    (5, 1),
    (5, 2),
    (5, 0.5),
    (5, 2.5),
    (10, 4),
    (20, 7),
    (100, 30),
    (1, 0.2),
    (1, -1),
    (2, 1),
]


def get_reasons(model, user):
    return dict(model.recommend(user).select("item", "because").rows())


@pytest.mark.parametrize("user_based", [False, True])
@pytest.mark.parametrize(("high", "low"), SCALES)
@pytest.mark.parametrize("low_row", [0, 1, 2])
def test_low_rating_links_no_items(high, low, low_row, user_based):
    """Ann links "a" with "b", and Bob has "a". Each of the three ratings must be high."""
    users, items, ratings = ["Ann", "Ann", "Bob"], ["a", "b", "a"], [high] * 3
    model = Recommender(user_based=user_based)
    assert get_reasons(model.fit(users, items, ratings), "Bob") == {"b": "a"}
    ratings[low_row] = low
    assert get_reasons(model.fit(users, items, ratings), "Bob") == {"b": None}
    assert (model.similar("a")["score"][0] > 0) == (low_row == 2)


@pytest.mark.parametrize("ratings", [[5, 5, 4], [5, 5, 3], [1, 1, 1], [1, 0.9, 0.8], [99, 90, 85]])
def test_lowest_observed_rating_need_not_be_low(ratings):
    model = Recommender().fit(["Ann", "Ann", "Bob"], ["a", "b", "a"], ratings)
    assert get_reasons(model, "Bob") == {"b": "a"}


def test_disliked_item_is_not_popular():
    model = Recommender().fit(range(12), ["hated"] * 10 + ["loved"] * 2, [1] * 10 + [5] * 2)
    assert model.recommend("unknown user")["item"].to_list() == ["loved", "hated"]


def test_low_count_is_a_weak_preference():
    model = Recommender().fit(["Ann", "Ann", "Bob", "Cy"], ["a", "b", "a", "a"], [250, 40, 1, 8])
    lists = model.recommend(["Bob", "Cy"])
    assert lists["because"].to_list() == ["a", "a"]
    assert lists["score"][1] == pytest.approx(8 * lists["score"][0])


def generate_values(kind):
    rng = np.random.default_rng(0)
    return {
        "stars": rng.choice(5, 500, p=[0.06, 0.11, 0.27, 0.34, 0.22]) + 1,
        "polarized stars": rng.choice(5, 500, p=[0.5, 0.1, 0.05, 0.1, 0.25]) + 1,
        "mostly unrated": rng.integers(4, 11, 500) * (rng.random(500) < 0.3),
        "percentages": rng.integers(10, 101, 500),
        "signed": rng.uniform(-10, 10, 500),
        "plays": rng.zipf(1.8, 500),
        "purchases": rng.geometric(0.7, 500),
        "purchases up to 5": rng.geometric(0.6, 500).clip(max=5),
        "purchases up to 10": rng.geometric(0.35, 500).clip(max=10),
        "purchases with returns": rng.geometric(0.1, 500) - 3,
        "purchases up to 3": rng.geometric(0.6, 500).clip(max=3),
        "spending": rng.lognormal(3, 1, 500),
        "minutes": rng.integers(20, 61, 500),
    }[kind]


RATINGS = ["stars", "polarized stars", "mostly unrated", "percentages", "signed"]
COUNTS = [
    *("plays", "purchases", "purchases up to 5", "purchases up to 10", "purchases with returns"),
    *("purchases up to 3", "spending", "minutes"),
]


@pytest.mark.parametrize("kind", RATINGS + COUNTS)
def test_feedback_is_inferred_from_values(kind):
    model = Recommender().fit(range(500), [0] * 500, generate_values(kind))
    assert model.feedback_ == ("ratings" if kind in RATINGS else "counts")


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("Rating", [1, 1, 1, 2, 5], "ratings"),
        ("value", [1, 1, 1, 2, 5], "counts"),
        ("playCount", [5, 5, 4, 2, 1], "counts"),
        ("value", [5, 5, 4, 2, 1], "ratings"),
        ("rating", [1, 1, 1, 2, 500], "counts"),
    ],
)
def test_column_name_decides_where_values_could_be_either(name, values, expected):
    assert Recommender().fit(range(5), [0] * 5, pl.Series(name, values)).feedback_ == expected


@pytest.mark.parametrize(
    ("feedback", "high", "reason"), [("counts", 5, "a"), ("ratings", 500, None)]
)
def test_parameter_overrides_inference_and_survives_pickling(feedback, high, reason):
    model = Recommender(feedback=feedback)
    model.fit(["Ann", "Ann", "Bob"], ["a", "b", "a"], [high, high, 1])
    assert get_reasons(pickle.loads(pickle.dumps(model)), "Bob") == {"b": reason}


@pytest.mark.parametrize(
    ("feedback", "ratings", "message"),
    [
        ("stars", [1], "feedback must be .* not 'stars'"),
        ("counts", None, 'feedback="counts" needs values'),
    ],
)
def test_invalid_feedback_raises(feedback, ratings, message):
    with pytest.raises(InputError, match=message):
        Recommender(feedback=feedback).fit([1], [1], ratings)
