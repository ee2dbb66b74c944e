"""The choice of held-out rows, which depends on neither the ratings nor the order of the rows."""

from datetime import date
from numbers import Real
from typing import cast

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from nearkin.errors import InputError, format_option
from nearkin.preprocessing.row_hashing import mix_hash
from nearkin.recommend.id_encoder import Ids, convert_ids

type Time = float | date


def check_test_fraction(test_fraction: object) -> None:
    """Raise InputError unless `test_fraction` is strictly between 0 and 1."""
    if not (isinstance(test_fraction, Real) and 0 < float(test_fraction) < 1):
        raise InputError(
            f"{format_option('test_fraction')} must be above 0 and below 1, not {test_fraction!r}"
        )


def split_by_pair(pair_keys: np.ndarray, test_fraction: float) -> np.ndarray:
    """Return whether each row is held out. All rows of a (user, item) pair are on one side."""
    hashes = mix_hash(pair_keys.astype(np.uint64))  # A bijection.
    distinct_hashes = np.unique(hashes, sorted=True)
    if len(distinct_hashes) < 2:
        raise InputError("cannot evaluate on a single (user, item) pair")
    is_held_out: np.ndarray = hashes >= _find_cutoff(distinct_hashes, test_fraction)
    return is_held_out


def split_by_time(
    times: ArrayLike, row_count: int, test_fraction: float
) -> tuple[np.ndarray, Time]:
    """Return whether each row is held out, and the time from which all rows are.

    One cutoff serves all users. Holding out each user's own latest rows would fit on other users'
    later ones, and so on what became popular afterwards.
    """
    series = _convert_times(times, row_count)
    values = series.to_physical().to_numpy()
    sorted_values = np.sort(values)
    if sorted_values[0] == sorted_values[-1]:
        raise InputError(f"cannot split by time: all rows have the time {series[0]}")
    cutoff = _find_cutoff(sorted_values, test_fraction)
    return values >= cutoff, series[int(np.argmax(values == cutoff))]


def _find_cutoff(sorted_values: np.ndarray, test_fraction: float) -> np.generic:
    """Return the value from which `test_fraction` is held out, leaving some on each side."""
    count = len(sorted_values)
    first_above_minimum = int(np.searchsorted(sorted_values, sorted_values[0], "right"))
    index = max(count - max(round(test_fraction * count), 1), first_above_minimum)
    cutoff: np.generic = sorted_values[index]
    return cutoff


def _convert_times(times: ArrayLike, row_count: int) -> pl.Series:
    """Return `times` as a numeric or temporal series with no missing value, or raise."""
    series = convert_ids(cast(Ids, times), "times")
    if series.dtype == pl.Object:  # Such as integers among floats, or pandas' Timestamps.
        series = pl.Series(series.to_list(), strict=False)
    if len(series) != row_count:
        raise InputError(
            f"the lengths must match, but users has {row_count:,}, times has {len(series):,}"
        )
    if series.has_nulls():
        row = series.is_null().arg_max()
        raise InputError(
            f"times has a missing value at row {row} (counting from 0). Drop that row."
        )
    if not (series.dtype.is_numeric() or series.dtype.is_temporal()):
        raise InputError(f"times must be dates or numbers, not {series[0]!r}: parse them first")
    return series.cast(pl.Float64) if series.dtype.is_decimal() else series
