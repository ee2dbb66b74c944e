"""Held-out evaluation against a loop over the public methods."""

import json
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from nearkin import InputError, Recommender
from nearkin.recommend.splitting import split_by_pair


def generate_rows(seed):
    """Pairs repeat, times tie, and the latest rows have a new user and new items."""
    rng = np.random.default_rng(seed)
    times = rng.integers(50, size=600)
    users, items = (rng.integers(count + times // 5) for count in (25, 40))
    ratings = rng.integers(1, 6, 600).astype(float)
    return pl.DataFrame({"user": users, "item": items, "rating": ratings, "time": times})


def score_list(listed, relevant, n):
    gain = sum(1 / np.log2(rank + 2) for rank, item in enumerate(listed) if item in relevant)
    ideal_gain = sum(1 / np.log2(rank + 2) for rank in range(min(n, len(relevant))))
    return gain / ideal_gain, len(relevant & set(listed)) / len(relevant)


@pytest.mark.parametrize("n", [3, 100])
@pytest.mark.parametrize("user_based", [False, True])
@pytest.mark.parametrize("has_times", [False, True])
def test_scores_match_oracle(n, user_based, has_times):
    rows = generate_rows(n)
    if has_times:
        is_held_out = rows["time"] >= rows["time"].sort()[480]
    else:
        users, items = (rows[name].rank("dense").to_numpy() - 1 for name in ("user", "item"))
        is_held_out = pl.Series(split_by_pair(users * (items.max() + 1) + items, 0.2))
    train, held_out = (
        rows.filter(mask).group_by("user", "item").agg(pl.mean("rating"))
        for mask in (~is_held_out, is_held_out)
    )
    assert has_times or len(held_out) == round(0.2 * rows.n_unique(["user", "item"]))
    assert has_times == bool(len(held_out.join(train, ["user", "item"])))
    test = held_out.join(train, ["user", "item"], "anti").join(train, "user", "semi")
    model = Recommender(5, user_based=user_based, feedback="ratings").fit(*train)
    popular_items = model.recommend(-1, 1000)["item"].to_list()
    scores, baseline_scores = [], []
    for user, relevant in test.filter(pl.col("rating") >= 3).group_by("user").agg("item").rows():
        unseen = [item for item in popular_items if item not in train.filter(user=user)["item"]]
        scores.append(score_list(model.recommend(user, n)["item"], set(relevant), n))
        baseline_scores.append(score_list(unseen[:n], set(relevant), n))
    means = dict(train.group_by("item").agg(pl.mean("rating")).rows())
    errors = model.predict(test["user"], test["item"]) - test["rating"].to_numpy()
    baseline_errors = [means.get(i, train["rating"].mean()) - r for _, i, r in test.rows()]
    differences = np.subtract(scores, baseline_scores)[:, 0]

    actual = model.evaluate(*rows.drop("time"), times=rows["time"] if has_times else None, n=n)
    assert (actual.ndcg, actual.recall) == pytest.approx(np.mean(scores, 0))
    assert (actual.baseline_ndcg, actual.baseline_recall) == pytest.approx(
        np.mean(baseline_scores, 0)
    )
    assert actual.ndcg_standard_error == pytest.approx(differences.std(ddof=1) / len(scores) ** 0.5)
    assert actual.rmse**2 == pytest.approx(np.mean(errors**2))
    assert actual.baseline_rmse**2 == pytest.approx(np.mean(np.square(baseline_errors)))
    assert (actual.train_count, actual.test_count) == (len(train), len(test))
    assert actual.user_count == len(scores)
    assert actual.new_user_count == len(set(held_out["user"]) - set(train["user"]))


@pytest.mark.parametrize("has_times", [False, True])
def test_scores_are_independent_of_row_order_and_threads(has_times):
    rows = generate_rows(0).with_columns(pl.col("rating") / 3, pl.col("user").cast(pl.String))
    results = []
    for seed in (1, 2):
        *columns, times = rows.sample(fraction=1, shuffle=True, seed=seed)
        results.append(
            Recommender(n_jobs=seed).evaluate(*columns, times=times if has_times else None)
        )
    assert results[0] == results[1]


def test_repeated_rows_leak_nothing():
    rows = generate_rows(0).drop("time")
    assert Recommender().evaluate(*pl.concat([rows] * 3)) == Recommender().evaluate(*rows)


def test_item_that_becomes_popular_after_cutoff_is_never_listed():
    users = [*range(40)] * 4 + [*range(40)]
    items = [*range(160)] + [999] * 40
    result = Recommender().evaluate(users, items, times=range(200))
    assert (result.cutoff, result.recall, result.baseline_recall, result.rmse) == (160, 0, 0, None)
    assert Recommender().evaluate(users, items).baseline_recall > 0


def test_evaluation_leaves_fitted_recommender_unchanged():
    rows = generate_rows(0).drop("time")
    model = Recommender().fit(*rows)
    model.evaluate(*rows)
    assert model.recommend(range(9)).equals(Recommender().fit(*rows).recommend(range(9)))


@pytest.mark.parametrize(
    "convert",
    [
        lambda days: [date(2020, 1, 1) + timedelta(day) for day in days],
        lambda days: [datetime(2020, 1, 1, tzinfo=UTC) + timedelta(day) for day in days],
        lambda days: np.array(days, "datetime64[D]"),
        lambda days: pd.Series(pd.to_datetime(days, unit="D", utc=True)),
        lambda days: [day if day % 2 else day + 0.5 for day in days],
    ],
)
def test_times_of_any_type_give_same_scores(convert):
    *columns, days = generate_rows(0)
    expected = Recommender().evaluate(*columns, times=days)
    actual = Recommender().evaluate(*columns, times=convert(days.to_list()))
    assert json.loads(json.dumps(actual.to_dict()))["ndcg"] == expected.ndcg
    assert f"{actual.ndcg:.3f}" in str(actual)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_fraction": 1}, "test_fraction must be above 0 and below 1, not 1"),
        ({"times": [1, 2]}, "times has 2"),
        ({"times": [1, None, 3]}, "missing value at row 1"),
        ({"times": ["1/2/24", "2/1/24", "3/1/24"]}, "must be dates or numbers"),
        ({"times": [7, 7, 7]}, "all rows have the time 7"),
        ({"times": [1, 2, 3]}, "no user has both"),
        ({"n": 0}, "n must be"),
    ],
)
def test_invalid_arguments_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        Recommender().evaluate([1, 1, 1], [1, 2, 1], **options)
