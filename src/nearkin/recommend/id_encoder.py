"""Encoding of user and item IDs, of any hashable type, as indices from 0."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property

import numpy as np
import polars as pl

from nearkin.errors import InputError

type Ids = Hashable | Iterable[Hashable]  # One ID, or a list, array or column of them.

UNKNOWN = -1  # The index of an ID that `fit` did not see.


def convert_ids(ids: Ids, parameter: str) -> pl.Series:
    """Return one or many IDs as a series, with null for missing values.

    `parameter` is the name that error messages use.
    """
    if isinstance(ids, pl.Series):
        series = ids
    elif isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        series = _convert_objects([ids], parameter)
    elif hasattr(ids, "__array__"):
        array = np.atleast_1d(np.asarray(ids))
        if array.ndim != 1:
            raise InputError(f"{parameter} must be one-dimensional, but has shape {array.shape}")
        if array.dtype.kind == "M":
            array = array.astype("datetime64[us]")
        is_native = array.dtype.kind in "iufbM"
        series = pl.Series(array) if is_native else _convert_objects(array.tolist(), parameter)
    else:
        series = _convert_objects(list(ids), parameter)
    if series.dtype.is_nested():
        return _convert_objects(series.to_list(), parameter)
    if series.dtype in (pl.Categorical, pl.Enum):
        return series.cast(pl.String)
    return series.fill_nan(None) if series.dtype.is_float() else series


def _convert_objects(values: list[object], parameter: str) -> pl.Series:
    """Return Python objects as a series of a native dtype if one holds them all, else of Object."""
    types = set(map(type, values))
    if not all(issubclass(each, Hashable) for each in types):
        raise InputError(
            f"{parameter} contains unhashable values, such as lists; an ID is a scalar or a tuple"
        )
    if not types <= {str} and not types <= {int}:
        values = list(map(_normalize_scalar, values))
        types = set(map(type, values)) - {type(None)}
    if len(types) <= 1 and types <= {str, int, float, bool, bytes, date, datetime}:
        series = pl.Series(values, strict=False)
        # A value that does not fit the inferred dtype, such as a huge integer, becomes null.
        if series.null_count() == values.count(None):
            return series
    return pl.Series(values, dtype=pl.Object)


def _normalize_scalar(value: object) -> object:
    """Convert a NumPy scalar to its Python type, and NaN and pandas' NA to None."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    if isinstance(value, np.generic):
        value = value.item()
    return value if (value == value) is True else None  # `NA == NA` is NA, not False.


@dataclass(eq=False)
class IdEncoder:
    """Maps each of the distinct `ids` to its index, and back."""

    ids: pl.Series

    @classmethod
    def fit_encode(cls, series: pl.Series, parameter: str) -> tuple[IdEncoder, np.ndarray]:
        """Return an encoder of the sorted distinct IDs in `series`, and each row's index."""
        if series.has_nulls():
            row = series.is_null().arg_max()
            raise InputError(
                f"{parameter} has a missing value at row {row} (counting from 0). Drop that row."
            )
        if series.dtype == pl.Object:
            distinct = sorted(set(series), key=lambda value: (type(value).__name__, repr(value)))
            encoder = cls(pl.Series(distinct, dtype=pl.Object))
            return encoder, encoder.encode(series, parameter)
        ids = series.unique().sort()
        return cls(ids), series.replace_strict(ids, pl.int_range(len(ids), eager=True)).to_numpy()

    def __len__(self) -> int:
        return len(self.ids)

    def __reduce__(self) -> tuple[object, ...]:
        # Polars cannot pickle a series of dtype Object.
        return _restore_encoder, (self.ids.to_list(), self.ids.dtype)

    def encode(self, series: pl.Series, parameter: str) -> np.ndarray:
        """Return each ID's index, or UNKNOWN."""
        self._check_type(series, parameter)
        get_index = self._index_by_id.get
        return np.array([get_index(value, UNKNOWN) for value in series.to_list()], np.int64)

    def encode_queries(self, ids: Ids, parameter: str) -> tuple[pl.Series, np.ndarray]:
        """Return `ids` as a series and as indices. If the fitted IDs are tuples, a tuple is one."""
        if isinstance(ids, tuple) and isinstance(self.ids[0], tuple):
            ids = [ids]
        series = convert_ids(ids, parameter)
        return series, self.encode(series, parameter)

    def decode(self, indices: np.ndarray) -> pl.Series:
        """Return the ID at each index, and null for UNKNOWN."""
        return self._ids_with_null.gather(np.where(indices == UNKNOWN, len(self), indices))

    def _check_type(self, series: pl.Series, parameter: str) -> None:
        """Raise for "7" where the fitted ID is 7, or for 7 where it is "007": it is not unknown."""
        if self.ids.dtype == pl.String and series.dtype.is_numeric():
            type_name = "text"
        elif self.ids.dtype.is_numeric() and series.dtype == pl.String:
            type_name = "numbers"
        else:
            return
        numbers, fitted = (each.cast(pl.Float64, strict=False) for each in (series, self.ids))
        if len(matches := self.ids.filter(fitted.is_in(numbers.implode()))):
            raise InputError(
                f"fit was given {parameter} as {type_name}, such as {matches[0]!r}: use that type"
            )

    @cached_property
    def _index_by_id(self) -> dict[Hashable, int]:
        return {value: index for index, value in enumerate(self.ids.to_list())}

    @cached_property
    def _ids_with_null(self) -> pl.Series:
        if self.ids.dtype == pl.Object:
            return pl.Series([*self.ids, None], dtype=pl.Object)
        return self.ids.extend_constant(None, 1).rechunk()


def _restore_encoder(ids: list[Hashable], dtype: pl.DataType) -> IdEncoder:
    return IdEncoder(pl.Series(ids, dtype=dtype))
