"""A piecewise-linear basis: each feature becomes ramps between its quantiles."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from nearkin.kernels.ridge import encode_bins

QUANTILE_BIN_COUNT = 8
MAX_BIN_COUNT = 512  # For all features together, though each gets at least one bin.
MIN_BIN_WIDTH = 2.0**-20


@dataclass(frozen=True, eq=False)
class PiecewiseLinearBasis:
    """Bin b rises from 0 to 1 as feature `feature_indices[b]` goes from `starts[b]` to `ends[b]`.

    A weighted sum of a feature's bins is any piecewise-linear function with those knots
    (Gorishniy, Rubachev and Babenko, 2022).
    """

    feature_indices: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, distinct_bin_count: int) -> Self:
        """Put knots at quantiles of the values, and at those of the distinct values.

        The latter resolve a feature that is mostly one value. Both counts shrink until the bins
        fit in `MAX_BIN_COUNT`.
        """
        ordered = np.sort(features.T, axis=1)
        distinct = [values[np.diff(values, prepend=-np.inf) > MIN_BIN_WIDTH] for values in ordered]
        quantile_bin_count = QUANTILE_BIN_COUNT
        while True:
            knots = [
                _select_knots(values, quantile_bin_count, distinct_values, distinct_bin_count)
                for values, distinct_values in zip(ordered, distinct, strict=True)
            ]
            counts = [len(each) - 1 for each in knots]
            if sum(counts) <= MAX_BIN_COUNT or quantile_bin_count == 1:
                break
            if distinct_bin_count > 1:
                distinct_bin_count = distinct_bin_count * 3 // 4
            else:
                quantile_bin_count //= 2
        return cls(
            np.repeat(np.arange(len(knots)), counts),
            np.concatenate([each[:-1] for each in knots]),
            np.concatenate([each[1:] for each in knots]),
        )

    def __len__(self) -> int:
        return len(self.feature_indices)

    def encode(self, features: np.ndarray) -> np.ndarray:
        """Return the bins of each row, as multiples of 2^-16."""
        bins = np.empty((len(features), len(self)))
        encode_bins(np.ascontiguousarray(features), *self._kernel_arguments, bins)
        return bins

    @cached_property
    def _kernel_arguments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        slopes = 1 / (self.ends - self.starts)
        return self.feature_indices.astype(np.int64), self.starts.copy(), slopes


def _select_knots(
    values: np.ndarray, bin_count: int, distinct_values: np.ndarray, distinct_bin_count: int
) -> np.ndarray:
    """Return evenly spaced entries of the two sorted arrays, merged."""
    knots = np.sort(
        np.concatenate(
            [
                each[np.arange(count + 1) * (len(each) - 1) // count]
                for each, count in ((values, bin_count), (distinct_values, distinct_bin_count))
            ]
        )
    )
    return np.asarray(knots[np.diff(knots, prepend=-np.inf) > MIN_BIN_WIDTH])
