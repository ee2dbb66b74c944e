"""Validation and encoding of a list's arguments: a history, and the items that it may contain."""

from collections.abc import Hashable, Mapping

import numpy as np
import polars as pl

from nearkin.errors import InputError
from nearkin.recommend.id_encoder import UNKNOWN, IdEncoder, Ids
from nearkin.recommend.interactions import MAX_ABS_RATING, Interactions
from nearkin.recommend.ranking import ItemMask


def create_item_mask(
    items: IdEncoder, allowed_items: Ids | None, excluded_items: Ids | None
) -> ItemMask:
    """Return whether each item is allowed and not excluded."""
    if allowed_items is None and excluded_items is None:
        return None
    mask = np.full(len(items) + 1, allowed_items is None)  # UNKNOWN selects the last element.
    if allowed_items is not None:
        mask[_encode_items(items, allowed_items, "allowed_items")] = True
    if excluded_items is not None:
        mask[_encode_items(items, excluded_items, "excluded_items")] = False
    return mask[:-1]


def encode_history[Item: Hashable](
    history: Mapping[Item, float] | Ids, interactions: Interactions
) -> tuple[np.ndarray, np.ndarray]:
    """Return the increasing indices of the known items, and their values; infinity if omitted."""
    if isinstance(history, Mapping):
        indices = _encode_items(interactions.items, list(history), "history")
        values = np.array([_convert_value(item, value) for item, value in history.items()], float)
        if interactions.feedback is None:
            values = np.sign(values)  # All events are equally strong.
    elif hasattr(history, "to_dict"):
        raise InputError(
            f"history is a {type(history).__name__}, in which the items are ambiguous: "
            "pass a dict of {item: rating}, or a list of items"
        )
    else:
        indices = _encode_items(interactions.items, history, "history")
        values = np.full(len(indices), np.inf)
    items, first_offsets = np.unique(indices, return_index=True)
    is_known = items != UNKNOWN
    return items[is_known], values[first_offsets[is_known]]


def _encode_items(items: IdEncoder, ids: Ids, parameter: str) -> np.ndarray:
    """Return the indices of `ids`. Raise for rows or a boolean mask, which would match no ID."""
    series, indices = items.encode_queries(ids, parameter)
    if items.ids.dtype not in (series.dtype, pl.Object):
        if series.dtype == pl.Boolean:
            raise InputError(f"{parameter} has booleans, but must have item IDs")
        if series.dtype == pl.Object and any(isinstance(each, tuple) for each in series):
            hint = ", or be a dict of {item: rating}" if parameter == "history" else ""
            raise InputError(f"{parameter} has tuples, but must have item IDs{hint}")
    return indices


def _convert_value(item: object, value: float) -> float:
    try:
        if abs(number := float(value)) <= MAX_ABS_RATING:
            return number
    except TypeError, ValueError, OverflowError:  # Faster than `suppress`, for each item.
        pass
    raise InputError(
        f"history has {value!r} for the item {item!r}, which is not a number within "
        f"±{MAX_ABS_RATING:g}"
    )
