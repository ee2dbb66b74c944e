"""A reference k-NN that handles one query at a time, and numerically difficult test data."""

import math
from fractions import Fraction

import numpy as np


def sum_in_lanes(terms):
    """Sum each row in the specified order: column j into lane j % 8, then the lanes in turn."""
    sums = np.zeros((len(terms), 8))
    for column in range(terms.shape[1]):
        sums[:, column % 8] += terms[:, column]
    return sum(sums.T)


def _compute_minkowski(differences, p):
    """Return the p-norm of each row, rescaled where the sum of powers overflows or underflows."""
    sums = sum_in_lanes(np.float_power(differences, p))
    max_abs = differences.max(axis=1)
    scaled = max_abs * np.float_power(
        sum_in_lanes(np.float_power(differences / max_abs[:, None], p)), 1 / p
    )
    is_in_range = (sums > 2.0**-900) & (sums < 2.0**900)
    return np.where(is_in_range, np.float_power(sums, 1 / p), np.where(max_abs > 0, scaled, 0))


def _compute_cosine(query, rows):
    """Return the cosine distances, with each row first scaled by a power of two."""
    query, rows = (
        np.ldexp(a, -np.frexp(abs(a).max(axis=1, keepdims=True))[1]) for a in (query, rows)
    )
    norm_products = np.sqrt(sum_in_lanes(query * query) * sum_in_lanes(rows * rows))
    return np.where(
        norm_products > 0, np.clip(1 - sum_in_lanes(query * rows) / norm_products, 0, 2), 1
    )


def _compute_nan_euclidean(differences):
    """Return the distances over the shared features, or infinity where there is none."""
    shared_counts = (~np.isnan(differences)).sum(axis=1)
    sums = sum_in_lanes(np.nan_to_num(differences) ** 2)
    return np.where(shared_counts, np.sqrt(sums * (differences.shape[1] / shared_counts)), np.inf)


@np.errstate(all="ignore")
def compute_distances(query, rows, metric, p=2):
    """Return the float64 distance from `query` to each of `rows`."""
    query, rows = np.asarray(query, np.float64)[None], np.asarray(rows, np.float64)
    differences, feature_count = abs(query - rows), rows.shape[1]
    return {
        "euclidean": lambda: np.sqrt(sum_in_lanes(differences**2)),
        "sqeuclidean": lambda: sum_in_lanes(differences**2),
        "manhattan": lambda: sum_in_lanes(differences),
        "chebyshev": lambda: differences.max(axis=1),
        "minkowski": lambda: _compute_minkowski(differences, p),
        "cosine": lambda: _compute_cosine(query, rows),
        "inner_product": lambda: 0 - sum_in_lanes(query * rows),
        "hamming": lambda: (differences > 0).sum(axis=1) / feature_count,
        "nan_euclidean": lambda: _compute_nan_euclidean(differences),
        "canberra": lambda: sum_in_lanes(np.nan_to_num(differences / (abs(query) + abs(rows)))),
    }[metric]()


def search_knn(queries, rows, k, metric="euclidean", p=2):
    """Return the distances and indices of each query's k nearest rows, with ties in row order."""
    distances = np.array([compute_distances(query, rows, metric, p) for query in queries])
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, order, axis=1), order


def compute_vote_weights(distances, k, power=0, ties="share"):
    """Return one query's exact vote weights by row index. Rows at infinite distance do not vote."""
    order = [row for row in np.argsort(distances, kind="stable") if distances[row] < math.inf][:k]
    fractions = dict.fromkeys(order, Fraction(1))
    if ties == "share" and order:
        tied = np.flatnonzero(distances == distances[order[-1]])
        fractions |= dict.fromkeys(tied, Fraction(sum(row in fractions for row in tied), len(tied)))
    if power and order and distances[order[0]] == 0:
        return {row: fraction for row, fraction in fractions.items() if distances[row] == 0}
    return {
        row: fraction / Fraction(distances[row]) ** power for row, fraction in fractions.items()
    }


def _assign_values(rows, index, value):
    """Set `rows[index] = value`, and return `rows`."""
    rows[index] = value
    return rows


def _generate_clusters(rng, shape, center_std):
    """Return unit Gaussians around 12 normally distributed centers."""
    return (
        rng.normal(size=shape)
        + center_std * rng.normal(size=(12, shape[1]))[rng.integers(12, size=shape[0])]
    )


DATA_GENERATORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "float32": lambda rng, shape: rng.normal(size=shape).astype(np.float32),
    "bytes": lambda rng, shape: rng.integers(256, size=shape, dtype=np.uint8),
    "offset": lambda rng, shape: rng.normal(size=shape) + 1e12,
    "timestamp": lambda rng, shape: _assign_values(
        rng.normal(size=shape), np.s_[:, 0], 1.7e9 + rng.integers(10**7, size=shape[0])
    ),
    "outlier": lambda rng, shape: _assign_values(rng.normal(size=shape), np.s_[1::997, -1], 1e140),
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-120,
    "huge": lambda rng, shape: rng.normal(size=shape) * 1e140,
    "scales": lambda rng, shape: rng.normal(size=shape) * np.logspace(-4, 4, shape[1]),
    "row_scales": lambda rng, shape: (
        rng.normal(size=shape) * 10.0 ** rng.integers(-200, 100, (shape[0], 1))
        + (np.arange(shape[0]) == shape[0] - 1)[:, None]
    ),
    "heavy_tails": lambda rng, shape: rng.standard_cauchy(size=shape),
    "clusters": lambda rng, shape: _generate_clusters(rng, shape, 3),
    "far_clusters": lambda rng, shape: _generate_clusters(rng, shape, 1e9),
    "duplicates": lambda rng, shape: rng.normal(size=(40, shape[1]))[
        rng.integers(40, size=shape[0])
    ],
    "grid": lambda rng, shape: rng.integers(-1, 2, size=shape),
    "mostly_zero": lambda rng, shape: rng.random(shape) < 1 / shape[1],
    "one_decimal": lambda rng, shape: rng.normal(size=shape).round(1),
    "constant": lambda rng, shape: np.full(shape, 0.1),
}


def generate_dataset(kind, seed, row_count, feature_count, query_count=24):
    """Return queries and training rows from `DATA_GENERATORS[kind]`; three rows are in both."""
    data = DATA_GENERATORS[kind](
        np.random.default_rng(seed), (row_count + query_count, feature_count)
    )
    return data[: query_count + 3], data[query_count:]
