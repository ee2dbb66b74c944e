"""The public recommender, which takes IDs and returns tables."""

from collections.abc import Hashable, Mapping
from numbers import Integral, Real
from typing import Literal, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from nearkin.errors import InputError, format_option
from nearkin.parallel import Executor
from nearkin.recommend.feedback import Feedback
from nearkin.recommend.id_encoder import IdEncoder, Ids
from nearkin.recommend.interactions import build_interactions
from nearkin.recommend.queries import create_item_mask, encode_history
from nearkin.recommend.ranking import RankedItems
from nearkin.recommend.state import FittedState, Parameters
from nearkin.storage import AnyPath
lazy from nearkin.recommend.evaluation import RecommenderEvaluation, evaluate_held_out
lazy from nearkin.recommend.persistence import load_state, save_state


class Recommender:
    """Collaborative filtering by nearest neighbors: top-n lists and rating predictions.

    Parameters
    ----------
    n_neighbors : int, default=40
        The number of similar items, or users, that vote.
    user_based : bool, default=False
        Whether neighbors are users similar to this user, rather than items similar to this user's.
    shrinkage : float, default=100
        A correlation that is based on about this many shared ratings is halved.
    feedback : {"auto", "ratings", "counts"}, default="auto"
        What the values passed to `fit` mean. A rating below the middle of its scale is a dislike,
        whereas every positive count (plays, purchases) is a preference of that strength. "auto"
        infers it from the values and the column's name.
    n_jobs : int, optional
        The number of threads; by default, one for each usable core. It changes no result.

    Attributes
    ----------
    feedback_ : {"ratings", "counts"} or None
        How `fit` interpreted its values; None for events.

    Examples
    --------
    >>> users = ["Ann", "Ann", "Bob", "Bob", "Cy"]
    >>> items = ["tea", "milk", "tea", "milk", "tea"]
    >>> Recommender().fit(users, items).recommend("Cy").select("item", "because").rows()
    [('milk', 'tea')]
    """

    def __init__(
        self,
        n_neighbors: int = 40,
        *,
        user_based: bool = False,
        shrinkage: float = 100,
        feedback: Feedback | Literal["auto"] = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.user_based = user_based
        self.shrinkage = shrinkage
        self.feedback = feedback
        self.n_jobs = n_jobs
        self._state: FittedState | None = None

    def __repr__(self) -> str:
        return (
            f"Recommender(n_neighbors={self.n_neighbors}, user_based={self.user_based}, "
            f"shrinkage={self.shrinkage}, feedback={self.feedback!r})"
        )

    @property
    def feedback_(self) -> Feedback | None:
        """How `fit` interpreted its values: "ratings" or "counts", or None for events."""
        if self._state is None:
            raise AttributeError("feedback_ exists only after fit")
        return self._state.interactions.feedback

    def fit(self, users: Ids, items: Ids, ratings: ArrayLike | None = None) -> Self:
        """Fit on one row for each rating or event. The order of the rows does not matter.

        Parameters
        ----------
        users : array-like of shape (n_rows,)
            Each row's user ID, which may be any hashable value.
        items : array-like of shape (n_rows,)
            Each row's item ID. A repeated (user, item) pair counts once, with its mean rating.
        ratings : array-like of shape (n_rows,), optional
            Ratings or counts (see `feedback`); higher is better. Omit them for events. In top-n
            lists, a low rating, or a value of zero or less, only marks an item as seen.

        Returns
        -------
        Recommender
            This recommender.

        Examples
        --------
        >>> Recommender().fit(["Ann", "Ann", "Bob"], ["tea", "milk", "tea"], [5, 4, 2]).feedback_
        'ratings'
        """
        parameters = self._validate_parameters(ratings is not None)
        interactions = build_interactions(users, items, ratings, parameters.feedback)
        self._state = FittedState(interactions, parameters)
        return self

    def predict(self, users: Ids, items: Ids) -> np.ndarray:
        """Predict the rating for each (user, item) pair. An unknown ID gets the baseline.

        Parameters
        ----------
        users : ID or array-like of shape (n_pairs,)
            A single user is paired with every item.
        items : ID or array-like of shape (n_pairs,)
            A single item is paired with every user.

        Returns
        -------
        ndarray of shape (n_pairs,)
            Floats within the range of the fitted ratings.

        Examples
        --------
        >>> users, items = ["Ann", "Ann", "Bob"], ["tea", "milk", "tea"]
        >>> recommender = Recommender().fit(users, items, [5, 1, 5])
        >>> recommender.predict("Cy", ["tea", "milk"]).round(1).tolist()
        [4.1, 3.2]
        """
        state = self.get_state()
        if state.predictor is None:
            raise InputError("fit was given no ratings, so predict has none: use recommend")
        _, user_indices = state.interactions.users.encode_queries(users, "users")
        _, item_indices = state.interactions.items.encode_queries(items, "items")
        user_count, item_count = len(user_indices), len(item_indices)
        if user_count != item_count and 1 not in (user_count, item_count):
            raise InputError(
                f"users has {user_count:,} IDs and items has {item_count:,}: "
                "the lengths must match, or one must be 1"
            )
        user_indices, item_indices = np.broadcast_arrays(user_indices, item_indices)
        return state.predictor.predict(user_indices, item_indices, Executor(self.n_jobs))

    def recommend(
        self,
        users: Ids,
        n: int = 10,
        *,
        allowed_items: Ids | None = None,
        excluded_items: Ids | None = None,
    ) -> pl.DataFrame:
        """List the `n` best items that each user has not seen, best first.

        Parameters
        ----------
        users : ID or array-like of shape (n_users,)
            The users to recommend items to.
        n : int, default=10
            The length of each list, which is less only if fewer unseen items are allowed.
        allowed_items : ID or array-like, optional
            List only these items. Those that `fit` did not see are ignored.
        excluded_items : ID or array-like, optional
            List none of these items, even if they are allowed.

        Returns
        -------
        polars.DataFrame
            The columns `user`, `item`, `score` (for ranking; not a rating) and `because`: the
            user's own item that added most to the score. The most popular items fill a short list,
            or an unknown user's, with a score of 0 and a null `because`.

        Examples
        --------
        >>> recommender = Recommender().fit(["Ann", "Ann", "Bob"], ["tea", "milk", "tea"])
        >>> recommender.recommend(["Bob", "Cy"], n=1).drop("score").rows()
        [('Bob', 'milk', 'tea'), ('Cy', 'tea', None)]
        """
        state = self.get_state()
        ids, indices = state.interactions.users.encode_queries(users, "users")
        n = _validate_positive_integer(n, "n")
        mask = create_item_mask(state.interactions.items, allowed_items, excluded_items)
        ranked = state.ranker.rank_for_users(indices, n, mask, Executor(self.n_jobs))
        columns = _decode_lists(ranked, state.interactions.items)
        return pl.DataFrame({"user": ids.gather(ranked.query_indices)} | columns)

    def recommend_for_history[Item: Hashable](
        self,
        history: Mapping[Item, float] | Ids,
        n: int = 10,
        *,
        allowed_items: Ids | None = None,
        excluded_items: Ids | None = None,
    ) -> pl.DataFrame:
        """List the `n` best other items for a user with this history, without fitting again.

        The history of a fitted user gives that user's list.

        Parameters
        ----------
        history : mapping or array-like
            Each item's rating or count, or only the items, which then have the highest fitted
            value. So does a value above it. Items that `fit` did not see are ignored.
        n : int, default=10
            The length of the list, which is less only if fewer other items are allowed.
        allowed_items : ID or array-like, optional
            List only these items. Those that `fit` did not see are ignored.
        excluded_items : ID or array-like, optional
            List none of these items, even if they are allowed.

        Returns
        -------
        polars.DataFrame
            The columns `item`, `score` and `because`, as in `recommend`.

        Examples
        --------
        >>> users, items = ["Ann", "Ann", "Bob"], ["tea", "milk", "beer"]
        >>> recommender = Recommender().fit(users, items, [5, 4, 5])
        >>> recommender.recommend_for_history({"tea": 5}, n=1).drop("score").rows()
        [('milk', 'tea')]
        """
        state = self.get_state()
        items, values = encode_history(history, state.interactions)
        n = _validate_positive_integer(n, "n")
        mask = create_item_mask(state.interactions.items, allowed_items, excluded_items)
        ranked = state.ranker.rank_for_history(items, values, n, mask, Executor(self.n_jobs))
        return pl.DataFrame(_decode_lists(ranked, state.interactions.items))

    def similar(
        self,
        items: Ids,
        n: int = 10,
        *,
        allowed_items: Ids | None = None,
        excluded_items: Ids | None = None,
    ) -> pl.DataFrame:
        """List the `n` most similar items for each item: those that the same users rate alike.

        Parameters
        ----------
        items : ID or array-like of shape (n_items,)
            The items to find similar ones for.
        n : int, default=10
            The length of each list, which is less only if fewer other items are allowed.
        allowed_items : ID or array-like, optional
            List only these items. Those that `fit` did not see are ignored.
        excluded_items : ID or array-like, optional
            List none of these items, even if they are allowed.

        Returns
        -------
        polars.DataFrame
            The columns `like` (the query item), `item` and `score` (from 0 to 1), best first. The
            most popular items fill a short list, or an unknown item's, with a score of 0.

        Examples
        --------
        >>> recommender = Recommender().fit(["Ann", "Ann", "Bob"], ["tea", "milk", "beer"])
        >>> recommender.similar("tea").rows()
        [('tea', 'milk', 1.0), ('tea', 'beer', 0.0)]
        """
        state = self.get_state()
        ids, indices = state.interactions.items.encode_queries(items, "items")
        n = _validate_positive_integer(n, "n")
        mask = create_item_mask(state.interactions.items, allowed_items, excluded_items)
        ranked = state.ranker.rank_similar_items(
            indices, n, mask, state.predictor, Executor(self.n_jobs)
        )
        return pl.DataFrame(
            {
                "like": ids.gather(ranked.query_indices),
                "item": state.interactions.items.decode(ranked.items),
                "score": ranked.scores.clip(max=1),  # Rounding can take a cosine above 1.
            }
        )

    def evaluate(
        self,
        users: Ids,
        items: Ids,
        ratings: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        n: int = 10,
        test_fraction: float = 0.2,
    ) -> RecommenderEvaluation:
        """Score this recommender's parameters on held-out rows, beside a popularity baseline.

        A separate recommender is fitted on the other rows. This one is unchanged, and need not be
        fitted. The order of the rows does not matter.

        Parameters
        ----------
        users, items, ratings : array-like of shape (n_rows,)
            As in `fit`.
        times : array-like of shape (n_rows,), optional
            Each row's date, time or number. The latest rows are then held out, so that no fitted
            row is as late as a test row. By default, pseudo-random (user, item) pairs are.
        n : int, default=10
            The length of the lists that are scored.
        test_fraction : float, default=0.2
            The fraction of the rows, or of the pairs, to hold out.

        Returns
        -------
        RecommenderEvaluation
            NDCG, recall and RMSE, each with its baseline. Print it for a table.

        Examples
        --------
        >>> users, items = ["Ann", "Ann", "Bob", "Bob"], ["tea", "milk", "tea", "milk"]
        >>> Recommender().evaluate(users, items, times=[1, 2, 3, 4], test_fraction=0.25).recall
        1.0
        """
        parameters = self._validate_parameters(ratings is not None)
        n = _validate_positive_integer(n, "n")
        return evaluate_held_out(
            parameters, users, items, ratings, times, n, test_fraction, Executor(self.n_jobs)
        )

    def save(self, path: AnyPath) -> None:
        """Write this recommender to a file, atomically. It contains every fitted rating and ID.

        An item-based recommender first finds all items' neighbors, so that the loaded one answers
        at full speed from the start.

        Parameters
        ----------
        path : str or path-like
            The file, usually with the extension ``.recommender``.
        """
        save_state(self.get_state(), path, Executor(self.n_jobs))

    @classmethod
    def load(cls, path: AnyPath, *, n_jobs: int | None = None) -> Self:
        """Read a file that `save` or ``nearkin recommend --save`` wrote. This runs no code from it.

        Parameters
        ----------
        path : str or path-like
            The file.
        n_jobs : int, optional
            The number of threads; by default, one for each usable core.

        Returns
        -------
        Recommender
            A fitted recommender, which gives exactly the results of the saved one.

        Raises
        ------
        InputError
            If the file is unreadable, corrupt, of another kind, or in a newer format.
        """
        state = load_state(path)
        k, user_based, shrinkage, feedback = state.parameters
        recommender = cls(
            k,
            user_based=user_based,
            shrinkage=shrinkage,
            feedback=feedback or "auto",
            n_jobs=n_jobs,
        )
        recommender._state = state
        return recommender

    def _validate_parameters(self, has_ratings: bool) -> Parameters:
        k = _validate_positive_integer(self.n_neighbors, "n_neighbors")
        if not (isinstance(self.shrinkage, Real) and 0 <= float(self.shrinkage) < np.inf):
            raise InputError(
                f"shrinkage must be a finite number of at least 0, not {self.shrinkage!r}"
            )
        if self.feedback not in ("auto", "ratings", "counts"):
            raise InputError(
                f'{format_option("feedback")} must be "auto", "ratings" or "counts", '
                f"not {self.feedback!r}"
            )
        feedback = None if self.feedback == "auto" else self.feedback
        if not has_ratings and feedback is not None:
            raise InputError(
                f"{format_option('feedback', feedback)} needs values, but ratings is None"
            )
        return Parameters(k, bool(self.user_based), float(self.shrinkage), feedback)

    def get_state(self) -> FittedState:
        """Return the fitted data, which is internal to nearkin.

        :meta private:
        """
        if self._state is None:
            raise InputError("this Recommender is not fitted: call fit first")
        return self._state


def _decode_lists(ranked: RankedItems, items: IdEncoder) -> dict[str, pl.Series | np.ndarray]:
    return {
        "item": items.decode(ranked.items),
        "score": ranked.scores,
        "because": items.decode(ranked.reasons),
    }


def _validate_positive_integer(value: object, parameter: str) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise InputError(f"{format_option(parameter)} must be a positive integer, not {value!r}")
    return int(value)
