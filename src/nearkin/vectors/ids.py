"""The IDs of vectors: an int64 array, or an object array of strings."""

from collections.abc import Iterable
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from nearkin.errors import InputError
from nearkin.kernels.id_table import EMPTY, find_rows, insert_ids

type Ids = int | str | np.integer | Iterable[int | np.integer] | Iterable[str]

_NO_BUCKETS = np.empty(0, np.int32)


def convert_ids(ids: Ids, name: str, dtype: np.dtype | None) -> np.ndarray:
    """Return one or many IDs as a 1-D array, which may share memory with `ids`.

    `name` is the parameter, for messages, and `dtype` that of the index's IDs if it has had any.
    """
    if hasattr(ids, "__array__"):
        array = np.array(ids, copy=None, ndmin=1)
        if array.ndim != 1:
            raise InputError(f"{name} must be one-dimensional, but has shape {array.shape}")
        if type(ids) is not np.ndarray and np.ma.is_masked(ids):
            raise InputError(f"{name} has masked values; fill or remove them")
        # One missing value turns a data frame's integer column into floats.
        if array.dtype.kind == "f" and (is_missing := np.isnan(array)).any():
            raise InputError(f"{name}[{is_missing.argmax()}] is missing; fill or remove it")
        if array.dtype.kind == "i" or (array.dtype.kind == "u" and array.max(initial=0) < 2**63):
            array = array.astype(np.int64, "C", copy=not array.flags.aligned)
        else:
            array = _convert_objects(
                list(array) if array.dtype.kind in "mM" else array.tolist(), name
            )
    elif isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        array = _convert_objects([ids], name)
    else:
        array = _convert_objects(list(ids), name)
    if dtype is None or array.dtype == dtype:
        return array
    if len(array):
        expected = "integers" if dtype == np.int64 else "strings"
        raise InputError(f"{name} has {array.item(0)!r}, but this index's IDs are {expected}")
    return array.astype(dtype)


def _is_integer_type(cls: type) -> bool:
    return issubclass(cls, int | np.integer) and not issubclass(cls, bool | np.timedelta64)


def _convert_objects(values: list[Any], name: str) -> np.ndarray:
    types = set(map(type, values))
    if all(map(_is_integer_type, types)):
        try:
            return np.array(values if types <= {int} else list(map(int, values)), np.int64)
        except OverflowError:
            raise InputError(f"{name} has an integer outside int64; use string IDs") from None
    if all(issubclass(cls, str) for cls in types):
        return np.array(values if types == {str} else list(map(str.__str__, values)), object)
    for offset, value in enumerate(values):
        if not (isinstance(value, str) or _is_integer_type(type(value))):
            hint = ". Pass the IDs, not a mask" if isinstance(value, bool | np.bool_) else ""
            raise InputError(
                f"{name}[{offset}] is {value!r:.40}, but an ID is an integer or a string{hint}"
            )
    raise InputError(f"{name} mixes integers and strings; an index has IDs of one type")


class IdTable:
    """The rows of one or more distinct `ids`. The constructor raises if an ID is repeated."""

    def __init__(self, ids: np.ndarray) -> None:
        self.ids, self._buckets, repeated_row = ids, _NO_BUCKETS, len(ids)
        if ids.dtype == object:
            # Sorting the hashes takes a fifth as long as the dict, which a search may never need.
            hashes = np.sort(np.fromiter(map(hash, ids.tolist()), np.int64, len(ids)))
            if (hashes[1:] == hashes[:-1]).any() and len(self._rows) < len(ids):
                repeated_row = next(row for row, key in enumerate(ids) if self._rows[key] != row)
        elif ids.item(-1) - ids.item(0) != len(ids) - 1 or not (ids[:-1] < ids[1:]).all():
            self._buckets = np.full(2 << len(ids).bit_length(), EMPTY, np.int32)
            repeated_row = insert_ids(ids, self._buckets)
        if repeated_row < len(ids):
            raise InputError(f"ids has {ids.item(repeated_row)!r} twice; give each vector its own")

    @cached_property
    def _rows(self) -> dict[str, int]:
        return dict(zip(self.ids.tolist(), range(len(self.ids)), strict=True))

    def find_rows(self, keys: np.ndarray) -> np.ndarray:
        """Return the row of each of `keys`, or -1 for one that is not in `ids`."""
        if keys.dtype == object:
            return np.fromiter(map(self._rows.get, keys, repeat(EMPTY)), np.int64, len(keys))
        rows = np.empty(len(keys), np.int64)
        find_rows(self.ids, self._buckets, keys, rows)
        return rows
