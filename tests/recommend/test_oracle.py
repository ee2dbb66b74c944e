"""The recommender against the manual's formulas, written out on dense matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from nearkin import Recommender
from nearkin.recommend.ranking import CORRELATION_WEIGHT, RERANK_COUNT
from nearkin.recommend.rating_prediction import (
    BIAS_ITERATIONS,
    DAMPING,
    ITEM_REGULARIZATION,
    USER_REGULARIZATION,
)

given_random_problem = given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(1, 1), (1, 6), (6, 1), (9, 12), (25, 70), (70, 25), (12, 330)]),
    density=st.sampled_from([0.05, 0.3, 2]),
    k=st.sampled_from([1, 3, 40, 100]),
    user_based=st.booleans(),
)


def generate_rows(seed, shape, density, min_rating=1):
    """Some pairs repeat. Ratings are not round, so that only equal rows tie."""
    rng = np.random.default_rng(seed)
    count = 1 + int(density * shape[0] * shape[1])
    users, items = (np.unique(rng.integers(n, size=count), return_inverse=True)[1] for n in shape)
    return users, items, rng.uniform(min_rating, 5, count)


def build_dense_matrix(users, items, ratings, min_liked=1e-300):
    """Mean ratings, with NaN where missing, and the items by decreasing popularity."""
    matrix = np.full((users.max() + 1, items.max() + 1), np.nan)
    for user, item in set(zip(users, items, strict=True)):
        matrix[user, item] = ratings[(users == user) & (items == item)].mean()
    return matrix, np.argsort(-np.sum(matrix >= min_liked, axis=0), kind="stable")


def compute_baselines(matrix):
    seen, mean, users = ~np.isnan(matrix), np.nanmean(matrix), np.zeros((len(matrix), 1))
    for _ in range(BIAS_ITERATIONS):
        items = np.nansum(matrix - mean - users, 0) / (seen.sum(0) + ITEM_REGULARIZATION)
        users = (np.nansum(matrix - mean - items, 1) / (seen.sum(1) + USER_REGULARIZATION))[:, None]
    return mean + users + items


def compute_correlation(residuals, one, other, shrinkage):
    both = residuals[:, [one, other]]
    a, b = both[~np.isnan(both).any(axis=1)].T
    if len(a) < 2 or a @ b <= 0:
        return 0
    return (a @ b) / np.sqrt(a @ a * (b @ b)) * (len(a) - 1) / (len(a) - 1 + shrinkage)


def create_oracle_predictor(matrix, k, user_based, shrinkage):
    baselines = compute_baselines(matrix)
    residuals = (matrix - baselines).T if user_based else matrix - baselines

    def predict_rating(user, item):
        row, column = (item, user) if user_based else (user, item)
        others = set(np.flatnonzero(~np.isnan(residuals[row]))) - {column}
        votes = [
            (compute_correlation(residuals, column, o, shrinkage), residuals[row, o])
            for o in others
        ]
        votes = sorted(votes, reverse=True)[:k]
        correction = sum(w * r for w, r in votes) / (sum(w for w, _ in votes) + DAMPING)
        return np.clip(baselines[user, item] + correction, np.nanmin(matrix), np.nanmax(matrix))

    return predict_rating


def compute_unit_rows(strengths, seen):
    weighted = np.sqrt(strengths) * np.log(1 + len(seen) / seen.sum(0))
    return weighted / np.maximum(np.linalg.norm(weighted, axis=1, keepdims=True), 1e-300)


def compute_neighbor_graph(unit_rows, k):
    cosines = np.round(unit_rows @ unit_rows.T, 13)
    np.fill_diagonal(cosines, 0)
    return np.where(np.argsort(np.argsort(-cosines, kind="stable")) < k, cosines, 0)


def assert_top_n(actual, scores, allowed, n):
    """`actual` holds the best `n` allowed items, then the most popular of those that score 0."""
    best = sorted(np.flatnonzero(allowed), key=lambda item: -scores[item])[:n]
    assert len(set(actual["item"])) == len(best)
    assert allowed[actual["item"]].all()
    np.testing.assert_allclose(actual["score"], scores[best], atol=1e-9)
    np.testing.assert_allclose(actual["score"], scores[actual["item"]], atol=1e-9)
    assert actual.filter(score=0)["item"].to_list() == [item for item in best if not scores[item]]


@given_random_problem
def test_predictions_match_oracle(seed, shape, density, k, user_based):
    users, items, ratings = generate_rows(seed, shape, density, min_rating=-5)
    model = Recommender(k, user_based=user_based, shrinkage=7).fit(users, items, ratings)
    predict_rating = create_oracle_predictor(
        build_dense_matrix(users, items, ratings)[0], k, user_based, 7
    )
    pairs = users[:12], items[::-1][:12]
    np.testing.assert_allclose(
        model.predict(*pairs), list(map(predict_rating, *pairs, strict=True)), atol=1e-9
    )


@given_random_problem
def test_lists_and_reasons_match_oracle(seed, shape, density, k, user_based):
    users, items, ratings = generate_rows(seed, shape, density, min_rating=-1)
    feedback = "ratings" if seed % 2 else "counts"
    midpoint = (min(*ratings, 1 if ratings.max() > 1 else 0) + ratings.max()) / 2
    min_liked = max(midpoint if feedback == "ratings" else 0, 1e-300)
    matrix, popularity_order = build_dense_matrix(users, items, ratings, min_liked)
    matrix, items = matrix[:, popularity_order], np.argsort(popularity_order)[items]
    model = Recommender(k, user_based=user_based, feedback=feedback).fit(users, items, ratings)
    seen = ~np.isnan(matrix)
    strengths = np.where(matrix >= min_liked, matrix, 0) / np.nanmax(matrix)
    unit_rows = (
        compute_unit_rows(strengths, seen) if user_based else compute_unit_rows(strengths.T, seen.T)
    )
    graph = compute_neighbor_graph(unit_rows, k)
    for user in np.unique(users)[:6]:
        if user_based:
            is_neighbor = graph[user] > 0
            contributions = (unit_rows[user] * unit_rows[is_neighbor]).T @ strengths[is_neighbor]
        else:
            contributions = strengths[user][:, None] * graph
        actual = model.recommend(user, 7)
        assert_top_n(actual, contributions.sum(0), ~seen[user], 7)
        for _, item, score, because in actual.rows():
            assert (because is None) == (score == 0)
            assert score == 0 or contributions[because, item] == pytest.approx(
                contributions[:, item].max()
            )
    cosines = compute_neighbor_graph(compute_unit_rows(strengths.T, seen.T), len(popularity_order))
    residuals = matrix - compute_baselines(matrix)
    for item in np.unique(items)[-3:]:
        scores = cosines[item].copy()
        rerank_count = min(RERANK_COUNT, np.count_nonzero(scores))
        for other in np.argsort(-scores, kind="stable")[:rerank_count]:
            scores[other] += CORRELATION_WEIGHT * compute_correlation(residuals, item, other, 100)
        others = np.arange(len(popularity_order)) != item
        assert_top_n(model.similar(item, 2 * k), scores / (1 + CORRELATION_WEIGHT), others, 2 * k)


def test_event_similarity_is_cosine_only():
    users, items, ratings = generate_rows(0, (30, 20), 0.4)
    seen = ~np.isnan(build_dense_matrix(users, items, ratings)[0].T)
    cosines = compute_neighbor_graph(compute_unit_rows(1.0 * seen, seen), 20)[0]
    assert_top_n(Recommender().fit(users, items).similar(0, 5), cosines, np.arange(20) > 0, 5)


@pytest.mark.parametrize("user_based", [False, True])
@pytest.mark.parametrize("value_type", ["events", "stars", "fractions"])
@pytest.mark.parametrize(
    ("shape", "density"), [((300, 9000), 0.004), ((8, 2000), 0.2), ((30, 60), 3)]
)
def test_results_are_independent_of_threads_batching_and_row_order(
    user_based, value_type, shape, density
):
    users, items, ratings = generate_rows(1, shape, density)
    ratings = {"events": None, "stars": ratings.round(), "fractions": ratings}[value_type]
    query_users, query_items, results = np.arange(-1, 41), np.arange(-1, 41), []
    for n_jobs in (1, 2, 3):
        order = np.random.default_rng(len(results)).permutation(len(users))
        model = Recommender(user_based=user_based, n_jobs=n_jobs)
        model.fit(users[order], items[order], None if ratings is None else ratings[order])
        single_list, lists = model.recommend(5), model.recommend(query_users)
        assert_frame_equal(single_list, lists.filter(user=5), check_exact=True)
        predictions = (
            None if ratings is None else model.predict(query_users % 8, query_items).tolist()
        )
        results.append((lists.rows(), model.similar(query_items, 70).rows(), predictions))
    assert results[0] == results[1] == results[2]
