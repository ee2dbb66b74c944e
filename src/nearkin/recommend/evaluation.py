"""Scores of lists and rating predictions on held-out rows, beside a popularity baseline."""

from dataclasses import asdict, dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from nearkin.errors import InputError, format_option
from nearkin.formatting import format_count, format_table, format_value
from nearkin.parallel import Executor
from nearkin.recommend.csr_rows import count_row_entries, sum_by_row
from nearkin.recommend.feedback import Feedback
from nearkin.recommend.id_encoder import UNKNOWN, IdEncoder, Ids
from nearkin.recommend.interactions import (
    Interactions,
    build_interactions,
    build_mean_matrix,
    convert_rows,
)
from nearkin.recommend.ranking import RankedItems
from nearkin.recommend.splitting import Time, check_test_fraction, split_by_pair, split_by_time
from nearkin.recommend.state import FittedState, Parameters


@dataclass(frozen=True)
class RecommenderEvaluation:
    """Held-out scores of a recommender. Print it for a table.

    A held-out item is *relevant* if the user liked it. The baseline lists the most popular items
    that a user has not seen, and predicts each item's mean rating.

    Attributes
    ----------
    ndcg, baseline_ndcg : float
        The mean normalized discounted cumulative gain, from 0 to 1. It is 1 if every list starts
        with the user's relevant items.
    ndcg_standard_error : float or None
        The standard error of ``ndcg - baseline_ndcg`` over the users; None for one user.
    recall, baseline_recall : float
        The mean fraction of a user's relevant items that the list contains.
    rmse, baseline_rmse : float or None
        The root mean squared error of the predicted ratings, in their unit; None for events.
    n : int
        The length of the lists.
    user_count : int
        The users whose lists were scored: those with a fitted row and a relevant item.
    new_user_count : int
        The users who were not scored because all their rows were held out.
    train_count, test_count : int
        The distinct (user, item) pairs that were fitted, and that were scored.
    cutoff : number, date, datetime or None
        The time from which rows were held out; None for a pseudo-random split.
    feedback : {"ratings", "counts"} or None
        How the values were interpreted; None for events.
    """

    ndcg: float
    baseline_ndcg: float
    ndcg_standard_error: float | None
    recall: float
    baseline_recall: float
    rmse: float | None
    baseline_rmse: float | None
    n: int
    user_count: int
    new_user_count: int
    train_count: int
    test_count: int
    cutoff: Time | None
    feedback: Feedback | None

    def to_dict(self) -> dict[str, object]:
        """Return the attributes as JSON values. A date is in ISO 8601."""
        cutoff = self.cutoff
        if not isinstance(cutoff, int | float | None):
            return asdict(self) | {
                "cutoff": cutoff.isoformat() if isinstance(cutoff, date) else str(cutoff)
            }
        return asdict(self)

    def __str__(self) -> str:
        scores = [
            (f"NDCG@{self.n} (higher is better)", self.ndcg, self.baseline_ndcg),
            (f"Recall@{self.n} (higher is better)", self.recall, self.baseline_recall),
            ("RMSE (lower is better)", self.rmse, self.baseline_rmse),
        ]
        rows = [
            (name, f"{score:.3f}", f"{baseline:.3f}")
            for name, score, baseline in scores
            if score is not None
        ]
        split = "at random" if self.cutoff is None else f"from {format_value(self.cutoff, 15)} on"
        lines = [
            format_table(["", "nearkin", "popularity"], rows),
            "",
            f"Fitted on {format_count(self.train_count, '(user, item) pair')}, and tested on "
            f"{self.test_count:,} held out {split}.",
            f"Scored the lists of {format_count(self.user_count, 'user')}.",
        ]
        if self.ndcg_standard_error is not None:
            lines[-1] += (
                f" The difference in NDCG is {self.ndcg - self.baseline_ndcg:+.3f}, with a "
                f"standard error of {self.ndcg_standard_error:.3f}."
            )
        if self.new_user_count:
            lines.append(
                f"Left out {format_count(self.new_user_count, 'user')} with no fitted row."
            )
        if self.rmse is not None:
            lines.append("For RMSE, the baseline is each item's mean value.")
        return "\n".join(lines)


class _TestPairs(NamedTuple):
    """Distinct held-out pairs, as fitted indices, with mean values. An item may be UNKNOWN."""

    users: np.ndarray
    items: np.ndarray
    values: np.ndarray


def evaluate_held_out(
    parameters: Parameters,
    users: Ids,
    items: Ids,
    ratings: ArrayLike | None,
    times: ArrayLike | None,
    n: int,
    test_fraction: float,
    executor: Executor,
) -> RecommenderEvaluation:
    """Split the rows, fit on one part, and score on the other; see `Recommender.evaluate`."""
    check_test_fraction(test_fraction)
    user_ids, item_ids, values = convert_rows(users, items, ratings)
    # The codes sort as the IDs do, so they break ties in the same way.
    user_codes = IdEncoder.fit_encode(user_ids, "users")[1].astype(np.int64)
    item_codes = IdEncoder.fit_encode(item_ids, "items")[1].astype(np.int64)
    pair_keys = user_codes * (item_codes.max() + 1) + item_codes
    cutoff = None
    if times is None:
        is_test = split_by_pair(pair_keys, float(test_fraction))
        is_train = ~is_test
    else:
        is_held_out, cutoff = split_by_time(times, len(values), float(test_fraction))
        is_train = ~is_held_out
        # A fitted pair is never listed, and predicting its rating would be a leak.
        is_test = ~np.isin(pair_keys, pair_keys[is_train])
    # The name of the ratings is evidence for the type of feedback.
    named_values = pl.Series(str(getattr(ratings, "name", "")), values[is_train])
    interactions = build_interactions(
        user_codes[is_train],
        item_codes[is_train],
        None if ratings is None else named_values,
        parameters.feedback,
    )
    test_rows = user_codes[is_test], item_codes[is_test], values[is_test]
    test, new_user_count = _encode_test_pairs(interactions, *test_rows)
    is_relevant = test.values >= interactions.min_liked
    if not is_relevant.any():
        raise InputError(
            "cannot evaluate: no user has both a fitted row and a held-out item that is new to "
            f"them and liked. Use more rows, or another {format_option('test_fraction')}."
        )
    state = FittedState(interactions, parameters)
    scored_users, query_indices = np.unique(test.users[is_relevant], return_inverse=True)
    relevant = query_indices, test.items[is_relevant]
    lists = state.ranker.rank_for_users(scored_users, n, None, executor)
    ndcgs, recalls = _score_lists(lists, *relevant, n)
    popular_lists = state.ranker.rank_popular_items(scored_users, n)
    baseline_ndcgs, baseline_recalls = _score_lists(popular_lists, *relevant, n)
    rmse, baseline_rmse = _score_ratings(state, test, executor)
    return RecommenderEvaluation(
        ndcg=float(ndcgs.mean()),
        baseline_ndcg=float(baseline_ndcgs.mean()),
        ndcg_standard_error=_compute_standard_error(ndcgs - baseline_ndcgs),
        recall=float(recalls.mean()),
        baseline_recall=float(baseline_recalls.mean()),
        rmse=rmse,
        baseline_rmse=baseline_rmse,
        n=n,
        user_count=len(scored_users),
        new_user_count=new_user_count,
        train_count=len(interactions.by_user.data),
        test_count=len(test.values),
        cutoff=cutoff,
        feedback=interactions.feedback,
    )


def _encode_test_pairs(
    interactions: Interactions, user_codes: np.ndarray, item_codes: np.ndarray, values: np.ndarray
) -> tuple[_TestPairs, int]:
    """Return the pairs of the fitted users, and the number of other users."""
    if len(values):
        shape = user_codes.max() + 1, item_codes.max() + 1
        pairs = build_mean_matrix(user_codes, item_codes, values, shape).tocoo()
        user_codes, item_codes, values = pairs.row, pairs.col, pairs.data
    users = interactions.users.encode(pl.Series(user_codes), "users")
    items = interactions.items.encode(pl.Series(item_codes), "items")
    is_known = users != UNKNOWN
    new_user_count = len(np.unique(user_codes[~is_known]))
    return _TestPairs(users[is_known], items[is_known], values[is_known]), new_user_count


def _score_lists(
    lists: RankedItems, relevant_queries: np.ndarray, relevant_items: np.ndarray, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's NDCG and recall. A relevant item that is UNKNOWN counts as missed."""
    queries, relevant_counts = lists.query_indices, np.bincount(relevant_queries)
    stride = max(lists.items.max(initial=0), relevant_items.max()) + 2  # Reserves UNKNOWN's key.
    is_hit = np.isin(queries * stride + lists.items, relevant_queries * stride + relevant_items)
    ranks = np.arange(len(queries)) - np.searchsorted(queries, queries)
    gains = np.bincount(queries, is_hit / np.log2(ranks + 2), len(relevant_counts))
    max_hit_count = min(n, int(relevant_counts.max()))
    ideal_gains = np.cumsum(1 / np.log2(np.arange(max_hit_count) + 2))
    hit_counts = np.bincount(queries, is_hit, len(relevant_counts))
    return gains / ideal_gains.take(relevant_counts - 1, mode="clip"), hit_counts / relevant_counts


def _score_ratings(
    state: FittedState, test: _TestPairs, executor: Executor
) -> tuple[float, float] | tuple[None, None]:
    """Return the RMSE of the predictions, and of the items' means."""
    if state.predictor is None:
        return None, None
    by_item = state.interactions.by_item
    item_means = sum_by_row(by_item, by_item.data) / count_row_entries(by_item)
    baseline = np.append(item_means, by_item.data.mean())[test.items]  # UNKNOWN selects the last.
    predictions = state.predictor.predict(test.users, test.items, executor)
    rmse, baseline_rmse = (
        float(np.sqrt(np.mean((each - test.values) ** 2))) for each in (predictions, baseline)
    )
    return rmse, baseline_rmse


def _compute_standard_error(values: np.ndarray) -> float | None:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
