"""Distance matrices for the metrics that have no kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy.spatial.distance import cdist

from nearkin.metrics.validation import Matrix, is_sparse

# A numerator and a denominator, from the counts of features that are true in both rows, in the
# first only, in the second only, and of all features.
BOOLEAN_METRICS: dict[str, Callable[..., tuple[np.ndarray, np.ndarray]]] = {
    "dice": lambda both, a, b, n: (a + b, 2 * both + a + b),
    "jaccard": lambda both, a, b, n: (a + b, both + a + b),
    "rogerstanimoto": lambda both, a, b, n: (2 * (a + b), n + a + b),
    "russellrao": lambda both, a, b, n: (n - both, n),
    "sokalmichener": lambda both, a, b, n: (2 * (a + b), n + a + b),
    "sokalsneath": lambda both, a, b, n: (2 * (a + b), both + 2 * (a + b)),
    "yule": lambda both, a, b, n: (2 * a * b, both * (n - both - a - b) + a * b),
}


def compute_boolean_distances(name: str, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the distances between rows of 0 and 1, whose counts a matrix product gives exactly.

    0 / 0 is taken as 0.
    """
    both = (queries @ rows.T).astype(np.float64)
    first, second = queries.sum(axis=1)[:, None] - both, rows.sum(axis=1) - both
    numerator, denominator = BOOLEAN_METRICS[name](both, first, second, rows.shape[1])
    distances: np.ndarray = np.divide(numerator, np.maximum(denominator, 1), out=numerator)
    return distances


def compute_scipy_distances(
    name: str, options: dict[str, Any], queries: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    return np.asarray(cdist(queries, rows, name, **options))


def compute_callable_distances(
    function: Callable[..., float], options: dict[str, Any], queries: Matrix, rows: Matrix
) -> np.ndarray:
    if is_sparse(rows):
        queries, rows = (
            [matrix[[index]] for index in range(matrix.shape[0])] for matrix in (queries, rows)
        )
    else:
        queries, rows = (list(matrix.astype(np.float64)) for matrix in (queries, rows))
    distances = [function(query, row, **options) for query in queries for row in rows]
    return np.array(distances, np.float64).reshape(len(queries), len(rows))
