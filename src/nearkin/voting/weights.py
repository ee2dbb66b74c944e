"""Vote weights from class frequencies, or from a user's function of the distances."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nearkin.backends.results import SearchResult, concatenate_results
from nearkin.errors import InputError
from nearkin.memory import check_memory
from nearkin.parallel import Executor

_MAX_ENTRIES_PER_RANK = 4  # A chunk with larger ties is searched again instead of being kept.


@dataclass(frozen=True)
class GaussianWeighting:
    """Votes of `exp(-(distance / bandwidth) ** 2 / 2)`, scaled so that the nearest row's is 1.

    The weighting named "gaussian" instead takes half the distance of each query's farthest voter.
    """

    bandwidth: float


type WeightFunction = Callable[[np.ndarray], ArrayLike]
type Weighting = str | GaussianWeighting | WeightFunction


def compute_balanced_weights(
    class_counts: np.ndarray, class_totals: float | np.ndarray | None = None
) -> np.ndarray:
    """Return the weight of a row of each class, such that a class's rows sum to `class_totals`.

    The default is the mean size of the classes that occur, as in scikit-learn.
    """
    if class_totals is None:
        class_totals = class_counts.sum() / np.count_nonzero(class_counts)
    weights: np.ndarray = class_totals / np.maximum(class_counts, 1)
    return weights


class RankWeights(NamedTuple):
    """The weights of each query's first k ranks, in CSR layout."""

    values: np.ndarray
    indptr: np.ndarray


class DistanceCollector:
    """Collects a whole search, since a weight function sees all queries at once and in order."""

    def __init__(self, k: int) -> None:
        self._k, self._entry_count = k, 0
        self._truncated: list[SearchResult] = []
        self._chunks: list[SearchResult] = []

    def add_result(self, result: SearchResult) -> None:
        truncated = result.expand_duplicates(self._k)
        self._entry_count += len(truncated.row_indices)
        check_memory(self._entry_count * 64, "the distances for the weights function")
        self._truncated.append(copied := truncated.copy())
        if len(result.row_indices) <= _MAX_ENTRIES_PER_RANK * len(truncated.row_indices):
            self._chunks.append(copied if truncated is result else result.copy())

    @property
    def chunks(self) -> list[SearchResult] | None:
        """The results with their ties, or None if those were too large to keep."""
        return self._chunks if len(self._chunks) == len(self._truncated) else None

    def compute_weights(self, weightings: Sequence[Weighting]) -> list[RankWeights | None]:
        """Return the weights from each function in `weightings`, and None for each name."""
        result = concatenate_results(self._truncated, Executor(1))
        return [
            _call_weight_function(weighting, result.distances.copy(), result.indptr, self._k)
            if callable(weighting)
            else None
            for weighting in weightings
        ]


def _call_weight_function(
    function: WeightFunction, distances: np.ndarray, indptr: np.ndarray, k: int
) -> RankWeights:
    """Pass `function` a matrix of distances or, for a radius, an object array of arrays."""
    counts = np.diff(indptr)
    if (counts == k).all():
        weights = np.asarray(function(distances.reshape(-1, k)), np.float64)
        weights = np.tile(weights, len(counts)) if weights.shape in ((k,), (1, k)) else weights
        weights = weights.ravel()
    else:
        rows: Any = function(np.fromiter(np.split(distances, indptr[1:-1]), object))
        weights = np.concatenate([np.ravel(row) for row in rows], dtype=np.float64)
    if len(weights) != len(distances) or not (weights > -np.inf).all():
        raise InputError("the weights function must give one weight for each distance, and no NaN")
    max_abs = np.maximum.reduceat(np.abs(weights), indptr[:-1][counts > 0])
    max_abs = np.repeat(max_abs, counts[counts > 0])
    # As with 1 / 0, infinite weights take the whole vote. Scaling the others by a power of two
    # keeps their sums within float64's range, and changes no probability.
    scaled = np.ldexp(weights, -np.frexp(max_abs)[1])
    return RankWeights(np.where(max_abs == np.inf, weights == np.inf, scaled), indptr)
