"""The k-d tree's cost model. It is fitted to timings on 45 data sets, within about a quarter."""

import numpy as np

from nearkin.backends.workload import Workload
from nearkin.kernels.metric_spec import CANBERRA, LANES, MISMATCH

MAX_NARROW_WIDTH = 5  # Up to this many features, a tree is always the fastest index.
_MAX_DIMENSION = 100  # Far more would overflow the estimate.
_CACHED_VALUES = 1 << 22  # A larger tree takes twice as long for each leaf.
# Nanoseconds.
_QUERY_COST, _LEAF_COST, _LEAF_FEATURE_COST, _CANDIDATE_COST = 900, 52, 12, 11
_BUILD_ROW_COST, _BUILD_VALUE_COST = 40, 20
_LEAF_GROWTH = 1.53  # Of the visited leaves, with each intrinsic dimension.
# A sample underestimates the dimension of rows that fill all of their features, by up to a fifth.
# These are fitted to the leaves that queries visit in Gaussian clusters of 2 to 8 features.
_MIN_FULL_FRACTION, _FULL_LEAF_FACTOR, _FULL_LEAF_GROWTH = 0.8, 0.43, 1.83
_NEIGHBORS_PER_LEAF = 12


def select_split_features(workload: Workload) -> np.ndarray:
    """Return the features that a tree would split, with a margin, or all if that is most."""
    spec = workload.spec
    width = spec.point_width
    if width <= LANES or spec.term in (CANBERRA, MISMATCH) or workload.is_tiny:
        return np.arange(width)
    selected = workload.statistics.split_features
    return np.arange(width) if 3 * len(selected) > 2 * width else selected


def compute_query_cost(
    workload: Workload, split_count: int, leaf_count: float, candidate_count: float
) -> float:
    """Return the nanoseconds of a query that visits these numbers of leaves and candidates."""
    width = workload.spec.feature_count
    leaf_cost = _LEAF_COST + _LEAF_FEATURE_COST * split_count
    candidate_cost = _CANDIDATE_COST + width * (split_count < width)
    cache_factor = 1 + min(workload.row_count * split_count / _CACHED_VALUES, 1)
    return (_QUERY_COST + leaf_count * leaf_cost + candidate_count * candidate_cost) * cache_factor


def estimate_tree_cost(workload: Workload) -> float:
    """Return the nanoseconds for each query, including its share of the build."""
    statistics, split_count = workload.statistics, len(select_split_features(workload))
    dimension = min(statistics.intrinsic_dimension, split_count, _MAX_DIMENSION)
    growth = _LEAF_GROWTH**dimension
    if dimension > _MIN_FULL_FRACTION * split_count:
        growth = max(growth, _FULL_LEAF_FACTOR * _FULL_LEAF_GROWTH**split_count)
    leaf_count = min(
        (1 + workload.k / _NEIGHBORS_PER_LEAF) * growth,
        statistics.near_fraction * workload.row_count / _NEIGHBORS_PER_LEAF,
    )
    build_cost = (_BUILD_ROW_COST + _BUILD_VALUE_COST * split_count) * workload.rows_per_query
    return compute_query_cost(workload, split_count, leaf_count, 3 * workload.k) + build_cost
