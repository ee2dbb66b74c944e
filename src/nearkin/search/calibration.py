"""Choosing how many cells to probe, from the true neighbors of a sample of queries.

A search returns every true neighbor in the cells that it probes. So a neighbor is missed exactly if
its cell's score exceeds `max_score`, and one exact search gives the recall of every `max_score`.
"""

import math
from numbers import Real
from typing import NamedTuple

import numpy as np

from nearkin.errors import InputError

# Standard errors in the margin. The first covers the sampling error with a probability of 99%.
# Held-out rows get more: they helped to fit the centers, and so are slightly easier than queries.
QUERY_Z_SCORE, HELD_OUT_Z_SCORE = 2.33, 3.3
_EXPECTED_MISSES = 12  # In whole queries, in a sample of the minimum size.
_MIN_SAMPLE_SIZE = 100
# A sample below the minimum size has no room for the margin, so it may miss this much of what the
# target allows.
_MIN_MISS_FRACTION = 0.25


def check_recall(recall: object) -> float | None:
    """Return a target recall as a float, or None for an exact search."""
    if recall is None:
        return None
    if isinstance(recall, bool) or not isinstance(recall, Real) or not 0 < float(recall) <= 1:
        raise InputError(
            f"recall must be a number above 0 and at most 1, such as 0.95, or None for an exact "
            f"search, but it is {recall!r}"
        )
    return float(recall)


def get_min_sample_size(recall: float) -> int:
    """Return the number of queries that can confirm `recall`, which is below 1."""
    return max(round(_EXPECTED_MISSES / (1 - recall)), _MIN_SAMPLE_SIZE)


class NeighborScores(NamedTuple):
    """The true neighbors of a sample. Both arrays have shape (query_count, neighbor_count)."""

    scores: np.ndarray  # Of each neighbor's cell.
    weights: np.ndarray  # Each neighbor's share of its query's recall.

    @classmethod
    def from_mask(cls, scores: np.ndarray, is_counted: np.ndarray) -> NeighborScores:
        """Weigh the counted neighbors of each query equally."""
        return cls(scores, is_counted / np.maximum(is_counted.sum(axis=1, keepdims=True), 1))

    def compute_miss_rates(self, max_score: float) -> np.ndarray:
        """Return the share of each query's neighbors that a search up to `max_score` misses."""
        miss_rates: np.ndarray = (self.weights * (self.scores > max_score)).sum(axis=1)
        return miss_rates

    def choose_max_score(self, recall: float, z_score: float) -> float:
        """Return the smallest `max_score` that reaches `recall`, with a margin for sampling error.

        Suppose that the true miss rate were just the allowed one, m. The sample's would then have
        the variance `dispersion * m / n`, where the dispersion is 1 if a query misses all of its
        neighbors or none, and smaller otherwise. It must lie `z_score` deviations below m.
        """
        order, query_count = self.scores.argsort(axis=None)[::-1], len(self.scores)
        scores, miss_rates = (
            self.scores.take(order),
            self.weights.take(order).cumsum() / query_count,
        )

        def find_max_score(miss_rate: float) -> float:
            return float(scores.take(miss_rates.searchsorted(miss_rate, "right"), mode="clip"))

        allowed_rate = 1 - recall
        rates = self.compute_miss_rates(find_max_score(allowed_rate))
        # Count one more query that misses everything, since the sample may lack such a query.
        dispersion = (np.square(rates).sum() + 1) / (rates.sum() + 1)
        margin = z_score * math.sqrt(dispersion * allowed_rate / query_count)
        return find_max_score(max(allowed_rate - margin, _MIN_MISS_FRACTION * allowed_rate))
