"""The sparse user-item matrix, which does not depend on the order of the input rows."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from nearkin.errors import InputError
from nearkin.kernels.arrays import CsrMatrix
from nearkin.recommend.feedback import Feedback, find_scale_midpoint, infer_feedback
from nearkin.recommend.id_encoder import IdEncoder, Ids, convert_ids

MAX_ABS_RATING = 1e50  # A correlation multiplies two sums of squares, which must not overflow.


@dataclass(frozen=True)
class Interactions:
    """Each user's mean rating of each item. An event counts as a rating of 1.

    Attributes
    ----------
    users, items
        Users are indexed in the order of their IDs, and items by decreasing popularity, so a tie
        broken by index goes to the more popular item.
    by_user, by_item
        The matrix with a row for each user, and its transpose.
    feedback
        What the values mean; None for events.
    min_liked
        The least value that is evidence that the user likes the item. It is positive.
    """

    users: IdEncoder
    items: IdEncoder
    by_user: CsrMatrix
    by_item: CsrMatrix
    feedback: Feedback | None
    min_liked: float


def convert_rows(
    users: Ids, items: Ids, ratings: ArrayLike | None
) -> tuple[pl.Series, pl.Series, np.ndarray]:
    """Validate the columns of `fit` or `evaluate`. Without `ratings`, every value is 1."""
    user_ids, item_ids = convert_ids(users, "users"), convert_ids(items, "items")
    values = np.ones(len(user_ids)) if ratings is None else _validate_ratings(ratings)
    if not len(user_ids) == len(item_ids) == len(values):
        ratings_length = "" if ratings is None else f", ratings has {len(values):,}"
        raise InputError(
            f"the lengths must match, but users has {len(user_ids):,}, "
            f"items has {len(item_ids):,}{ratings_length}"
        )
    if not len(values):
        raise InputError("users and items are empty: there are no rows to fit")
    return user_ids, item_ids, values


def build_interactions(
    users: Ids, items: Ids, ratings: ArrayLike | None, feedback: Feedback | None
) -> Interactions:
    """Validate and index the arguments of `fit`. If `feedback` is None, it is inferred."""
    user_ids, item_ids, values = convert_rows(users, items, ratings)
    if ratings is None:
        feedback = None
    elif feedback is None:
        feedback = infer_feedback(values, str(getattr(ratings, "name", "")))
    midpoint = find_scale_midpoint(values) if feedback == "ratings" else 0
    min_liked = max(midpoint, math.ulp(0))
    user_encoder, user_indices = IdEncoder.fit_encode(user_ids, "users")
    item_encoder, item_indices = IdEncoder.fit_encode(item_ids, "items")
    shape = len(item_encoder), len(user_encoder)
    by_item = build_mean_matrix(item_indices, user_indices, values, shape)
    like_counts = np.add.reduceat(by_item.data >= min_liked, by_item.indptr[:-1], dtype=np.int64)
    popularity_order = np.argsort(-like_counts, kind="stable")
    by_item = by_item[popularity_order]
    return Interactions(
        users=user_encoder,
        items=IdEncoder(item_encoder.ids.gather(popularity_order)),
        by_user=CsrMatrix.from_scipy(by_item.tocsc()),
        by_item=CsrMatrix.from_scipy(by_item),
        feedback=feedback,
        min_liked=min_liked,
    )


def _validate_ratings(ratings: ArrayLike) -> np.ndarray:
    """Return `ratings` as a float64 vector within ±MAX_ABS_RATING, or raise `InputError`."""
    try:
        values = np.asarray(ratings, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"ratings must be numbers: {error}") from None
    if values.ndim != 1:
        raise InputError(f"ratings must be one-dimensional, but has shape {values.shape}")
    if not (is_valid := np.abs(values) <= MAX_ABS_RATING).all():
        row = np.argmin(is_valid)
        raise InputError(
            f"ratings has {values[row]:g} at row {row} (counting from 0), which is not a number "
            f"within ±{MAX_ABS_RATING:g}. Drop that row."
        )
    return values


def build_mean_matrix(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> csr_array:
    """Return a matrix with the mean of the `values` at each (row, column) pair."""
    coordinates = rows.astype(np.int32), columns.astype(np.int32)
    matrix = csr_array((values, coordinates), shape)
    if values.min() == values.max():
        matrix.data[:] = values[0]
    elif matrix.nnz < len(values):
        pair_counts = csr_array((np.ones(len(values), np.int32), coordinates), shape).data
        if pair_counts.max() > 2 and not _has_exact_sums(values):
            # SciPy sums duplicates in input order, which affects rounding. Sum in sorted order.
            order = np.argsort(values)
            order = order[np.argsort((rows * shape[1] + columns)[order], kind="stable")]
            matrix.data = np.add.reduceat(values[order], np.cumsum(pair_counts) - pair_counts)
        matrix.data /= pair_counts
    return matrix


def _has_exact_sums(values: np.ndarray) -> bool:
    """Return whether no sum of `values` is rounded, as with integers and half stars."""
    doubled = 2 * values
    return bool(np.abs(doubled).sum() < 2**52) and np.array_equal(doubled, np.rint(doubled))
