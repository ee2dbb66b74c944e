"""Statistics of a sample of points, from which the planner selects a back end."""

import math

import numpy as np

from nearkin.kernels.decorators import inlined, kernel
from nearkin.kernels.distance import compute_rdist
from nearkin.kernels.metric_spec import LANES, SQUARE
from nearkin.kernels.signatures import Float64_1D, Float64_2D, Int64_1D
from nearkin.kernels.sorting import insert_sorted
lazy from nearkin.kernels import simd

MEAN_DEVIATION, VARIANCE = range(2)  # The rows of `spreads`.

_NEIGHBOR_COUNT = LANES
_NEAR_FACTOR = 5  # A point is near within this multiple of the last neighbor's squared distance.
_MIN_SPLIT_FEATURES = 4
_MIN_RDIST, _MAX_RDIST = 1e-300, 1e300  # Keep the logarithms finite.


@inlined
def _compute_spreads(sample: np.ndarray, spreads: np.ndarray) -> None:
    """Write each column's mean absolute deviation and variance."""
    sample_size = len(sample)
    for column in range(0, sample.shape[1], LANES):
        totals = deviations = squares = simd.splat(0.0, LANES)
        for row in range(sample_size):
            totals += simd.load(sample, (row, column), LANES)
        for row in range(sample_size):
            centered = simd.load(sample, (row, column), LANES) - totals / sample_size
            deviations += simd.absolute(centered)
            squares += centered * centered
        simd.store(spreads, (MEAN_DEVIATION, column), deviations / sample_size)
        simd.store(spreads, (VARIANCE, column), squares / sample_size)


@kernel
def compute_sample_statistics(
    sample: Float64_2D, log_ratios: Float64_1D, spreads: Float64_2D, rdists: Float64_1D
) -> tuple[float, float]:
    """Examine the nearest neighbors of a few probe points in `sample` (n, padded_width).

    Returns the fraction of neighbors that tie with the previous one, and the fraction of the sample
    that is near a probe. `rdists` (n,) is scratch space. Writes:

    - `log_ratios` (probe_count,): the mean log ratio of the last neighbor's squared distance to the
      others'. In d dimensions, where the number of points within r grows as r ** d, it is about
      2 / d (Levina and Bickel).
    - `spreads` (2, padded_width): each column's MEAN_DEVIATION and VARIANCE.
    """
    simd.disable_unrolling()
    _compute_spreads(sample, spreads)
    sample_size, probe_count = len(sample), len(log_ratios)
    zeros, tie_count, near_count = simd.splat(0.0, _NEIGHBOR_COUNT), 0, 0
    for probe in range(probe_count):
        probe_row, nearest = probe * sample_size // probe_count, simd.splat(np.inf, _NEIGHBOR_COUNT)
        for row in range(sample_size):
            rdist = compute_rdist(SQUARE, 2.0, sample, probe_row, sample, row) + _MIN_RDIST
            rdists[row] = rdist = min(rdist, _MAX_RDIST) if row != probe_row else _MAX_RDIST
            nearest = insert_sorted(nearest, zeros, rdist)
        last_rdist = simd.get_last_lane(nearest)
        for row in range(sample_size):
            near_count += rdists[row] <= _NEAR_FACTOR * last_rdist
        tie_count += simd.count_set_bits(simd.to_bitmask(nearest == simd.shift_in(nearest, zeros)))
        simd.store(rdists, 0, nearest)
        log_ratios[probe] = 0.0
        for rank in range(_NEIGHBOR_COUNT - 1):
            log_ratio = math.log(last_rdist) - math.log(rdists[rank])
            log_ratios[probe] += log_ratio / (_NEIGHBOR_COUNT - 1)
    return tie_count / (probe_count * _NEIGHBOR_COUNT), (near_count / probe_count + 1) / sample_size


@kernel
def list_split_features(spreads: Float64_2D, row_count: int, features: Int64_1D) -> int:
    """Write the features that a k-d tree of `row_count` rows would split, and count them.

    `features` (point_width,) gets them in ascending order. The `spreads` are overwritten.
    """
    simd.disable_unrolling()
    log_deviations, width = spreads[MEAN_DEVIATION], len(features)
    for feature in range(width):
        log_deviations[feature] = math.log(log_deviations[feature] + _MIN_RDIST)
    # Each split halves the widest feature, until all that were split are equally wide. Those that
    # are narrower than an estimate of that width are not split, which raises the estimate.
    log_leaf_width, previous = -_MAX_RDIST, -np.inf
    while log_leaf_width > previous:
        previous, log_volume, split_count = log_leaf_width, -math.log(row_count), 0
        for log_deviation in log_deviations[:width]:
            log_volume += log_deviation * (log_deviation >= previous)
            split_count += log_deviation >= previous
        log_leaf_width = log_volume / split_count
    for _ in range(_MIN_SPLIT_FEATURES):
        widest = 0
        for feature in range(width):
            widest = feature if log_deviations[feature] > log_deviations[widest] else widest
        log_deviations[widest], spreads[VARIANCE, widest] = -np.inf, np.inf
    count = 0
    for feature in range(width):
        # A rare large value counts too: a query that has one would otherwise read every row.
        log_std = math.log(spreads[VARIANCE, feature] + _MIN_RDIST) / 2
        features[count] = feature
        count += log_std > log_leaf_width - math.log(2.0)
    return count
