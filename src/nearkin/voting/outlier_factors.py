"""The local outlier factor: the mean density of a row's neighbors, divided by its own."""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.validation import Matrix
from nearkin.parallel import Executor
from nearkin.search import Index
from nearkin.voting.neighborhoods import Neighborhoods

# As in scikit-learn: it keeps the density of a row with k duplicates finite.
_DISTANCE_OFFSET = 1e-10


class LocalDensities(NamedTuple):
    """The k-th neighbor's distance, density and outlier factor of each training row."""

    k: int
    k_distances: np.ndarray
    densities: np.ndarray
    factors: np.ndarray

    def score_queries(self, index: Index, queries: Matrix, executor: Executor) -> np.ndarray:
        """Return the outlier factors of rows that are not in `index`."""
        neighborhoods = Neighborhoods(index, queries, self.k, executor)
        densities = _compute_densities(neighborhoods, self.k_distances)
        return _compute_factors(neighborhoods, densities, self.densities)


def compute_outlier_factors(
    index: Index, k: int, executor: Executor | None = None, *, clamp_to_median: bool = False
) -> LocalDensities:
    """Return the local outlier factor of each row of `index`, among its `k` nearest other rows.

    A factor is about 1 inside a cluster, and larger for an outlier. Rows tied at the k-th distance
    share the remaining ranks, so the order of rows does not matter. A row with a neighbor that has
    `k` or more duplicates gets a factor near 1e10 times its distance.

    With `clamp_to_median`, each row's k-th distance counts as at least the median of all of them.
    Otherwise an ordinary row beside a very tight cluster can outrank an extreme row.

    >>> from nearkin.search import resolve_metric
    >>> index = Index([[0.0], [1.0], [2.0], [12.0]], resolve_metric("euclidean"))
    >>> compute_outlier_factors(index, 1).factors.round(3).tolist()
    [1.0, 1.0, 1.0, 10.0]
    """
    neighborhoods = Neighborhoods(index, None, k, executor or Executor())
    k_distances = neighborhoods.k_distances
    if clamp_to_median:
        k_distances = np.maximum(k_distances, np.median(k_distances))
    densities = _compute_densities(neighborhoods, k_distances)
    factors = _compute_factors(neighborhoods, densities, densities)
    return LocalDensities(k, k_distances, densities, factors)


def _compute_densities(neighborhoods: Neighborhoods, k_distances: np.ndarray) -> np.ndarray:
    """Return the inverse of each query's mean reachability distance."""
    means = neighborhoods.compute_means(
        lambda distances, row_indices: np.maximum(distances, k_distances[row_indices])
    )
    densities: np.ndarray = 1 / (means + _DISTANCE_OFFSET)
    return densities


def _compute_factors(
    neighborhoods: Neighborhoods, query_densities: np.ndarray, row_densities: np.ndarray
) -> np.ndarray:
    means = neighborhoods.compute_means(lambda _, row_indices: row_densities[row_indices])
    factors: np.ndarray = means / query_densities
    return factors
