"""Lists for a history, and lists with allowed or excluded items."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearkin import InputError, Recommender

given_random_problem = given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(1, 1), (6, 1), (30, 4), (9, 12), (70, 25), (12, 330)]),
    density=st.sampled_from([0.05, 0.3, 0.9]),
    k=st.sampled_from([1, 3, 40]),
    user_based=st.booleans(),
    feedback=st.sampled_from(["events", "ratings", "counts"]),
)
USERS, ITEMS, RATINGS = list("aaabbbcc"), [1, 2, 3, 1, 2, 4, 3, 5], [5, 4, 1, 5, 5, 3, 4, 4]


def fit_random_recommender(seed, shape, density, k, user_based, feedback):
    rng = np.random.default_rng(seed)
    is_rated = rng.random(shape) < density
    is_rated[0, 0] = True
    users, items = is_rated.nonzero()
    has_values = feedback != "events"
    ratings = rng.integers(1, 6, len(users)) if has_values else np.ones(len(users))
    model = Recommender(k, user_based=user_based, feedback=feedback if has_values else "auto")
    return model.fit(users, items, ratings if has_values else None), users, items, ratings


@given_random_problem
def test_history_of_fitted_user_gives_that_users_list(
    seed, shape, density, k, user_based, feedback
):
    model, users, items, ratings = fit_random_recommender(
        seed, shape, density, k, user_based, feedback
    )
    for user in np.unique(users)[:8]:
        history = dict(zip(items[users == user][::-1], ratings[users == user][::-1], strict=True))
        actual = model.recommend_for_history(history | {-1: 5}, 7)
        assert actual.rows() == model.recommend(user, 7).drop("user").rows()


@given_random_problem
def test_filtered_list_is_start_of_full_list_without_other_items(
    seed, shape, density, k, user_based, feedback
):
    model, users, items, _ = fit_random_recommender(seed, shape, density, k, user_based, feedback)
    rng = np.random.default_rng(seed)
    allowed, excluded = (
        np.flatnonzero(rng.random(shape[1] + 3) < fraction)
        for fraction in (rng.choice([0, 0.1, 0.8]), 0.3)
    )
    requests = [
        (model.recommend, [*np.unique(users)[:5], -1], "user"),
        (model.similar, [*np.unique(items)[:5], -1], "like"),
        (model.recommend_for_history, items[:3], pl.lit(0)),
    ]
    is_allowed, is_excluded = (pl.col("item").is_in(each.tolist()) for each in (allowed, excluded))
    for filters, condition in [
        ({"allowed_items": allowed}, is_allowed),
        ({"excluded_items": set(excluded)}, ~is_excluded),
        ({"allowed_items": allowed, "excluded_items": excluded}, is_allowed & ~is_excluded),
    ]:
        for method, queries, key in requests:
            full_lists = method(queries, 10**6).filter(condition)
            expected = full_lists.filter(pl.int_range(pl.len()).over(key) < 6)
            assert method(queries, 6, **filters).rows() == expected.rows()


def test_new_history_matches_dense_user_based_formula():
    rng = np.random.default_rng(0)
    matrix = rng.uniform(0.1, 1, (30, 20)) * (rng.random((30, 20)) < 0.5)
    matrix[0, 0] = 1
    history = rng.uniform(0.1, 1, 20) * (np.arange(20) < 6)
    model = Recommender(5, user_based=True, feedback="counts")
    model.fit(*matrix.nonzero(), matrix[matrix > 0])
    weights = np.sqrt(np.vstack([matrix, history])) * np.log1p(30 / (matrix > 0).sum(0))
    *unit_rows, query = weights / np.linalg.norm(weights, axis=1, keepdims=True)
    neighbors = np.argsort(-(unit_rows @ query))[:5]
    contributions = (np.array(unit_rows)[neighbors] * query).T @ matrix[neighbors]
    scores = contributions.sum(0) * (history == 0)
    best = np.argsort(-scores)[:4]
    actual = model.recommend_for_history(dict(enumerate(history[:6])), 4)
    assert actual["item"].to_list() == best.tolist()
    assert actual["because"].to_list() == contributions[:, best].argmax(0).tolist()
    np.testing.assert_allclose(actual["score"], scores[best])


@pytest.mark.parametrize("user_based", [False, True])
def test_omitted_or_excessive_value_counts_as_highest(user_based):
    model = Recommender(user_based=user_based).fit(USERS, ITEMS, RATINGS)
    expected = model.recommend_for_history({1: 5}).rows()
    assert expected[0][::2] == (2, 1)
    for history in (1, [1, 1], {1}, np.array([1]), {1: 1e40}):
        assert model.recommend_for_history(history).rows() == expected


@pytest.mark.parametrize("user_based", [False, True])
def test_history_without_liked_known_item_gives_popular_items(user_based):
    model = Recommender(user_based=user_based).fit(USERS, ITEMS, RATINGS)
    popular = model.recommend("nobody").drop("user").rows()
    for history in ({}, [], {99: 5}):
        assert model.recommend_for_history(history).rows() == popular
    assert model.recommend_for_history({1: 1}).rows() == popular[1:]


def test_all_positive_values_of_events_are_equal():
    model = Recommender().fit(USERS, ITEMS)
    assert model.recommend_for_history({1: 0.5, 3: 7}).equals(model.recommend_for_history([1, 3]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"history": {1: "good"}}, "'good' for the item 1"),
        ({"history": {1: None}}, "None for the item 1"),
        ({"history": {1: np.nan}}, "nan for the item 1"),
        ({"history": {"1": 5}}, "as numbers"),
        ({"history": [(1, 5)]}, "be a dict"),
        ({"history": pd.Series([5], index=[1])}, "ambiguous"),
        ({"history": [1], "n": 0}, "n must be"),
        ({"history": [1], "excluded_items": ["2"]}, "excluded_items as numbers"),
        ({"history": [1], "allowed_items": np.array([True, False])}, "has booleans"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        Recommender().fit(USERS, ITEMS, RATINGS).recommend_for_history(**arguments)
