"""The description of a metric that kernels take.

A *reduced distance* (`rdist`) is the sum of one *term* for each feature, and a *final step*, such
as a square root, turns it into the distance. Reduced distances are cheaper and have the same order,
so a search compares them and applies the final step only to its results.

The order of summation is fixed, so that all back ends return the same bits: feature j is added to
partial sum j mod 8 in ascending order of j, and the eight partial sums are then added from first to
last. For up to eight features, that is the left-to-right sum. No multiply-add is fused.
"""

from typing import NamedTuple

from nearkin.kernels.arrays import round_up

LANES = 8

# The terms. MAXIMUM is reduced with max instead of +. The last two sums are divided by a second
# one: SQUARE_WITH_NANS by the fraction of features that are present in both rows. A row whose
# distance is infinite as a result is never a neighbor.
SQUARE, ABSOLUTE, MAXIMUM, POWER, CANBERRA, MISMATCH, BRAY_CURTIS, SQUARE_WITH_NANS = range(8)

ALL_TERMS = range(8)
BOX_BOUNDED_TERMS = SQUARE, ABSOLUTE, MAXIMUM, POWER, CANBERRA, MISMATCH  # For the k-d tree.
NORM_TERMS = SQUARE, ABSOLUTE  # For the quantized scan and the inverted index.

# The final steps. With COSINE and POWER_ROOT the reduced distance serves only for pruning, and
# `distance.compute_distance` computes the distance from the rows.
IDENTITY, SQUARE_ROOT, MEAN, ARC_LENGTH, COSINE, POWER_ROOT = range(6)

# A cosine search runs on unit vectors with two extra columns. An all-zero training row has a 1 in
# the first and an all-zero query in the second, which puts each at distance 1 from every row.
ZERO_ROW_COLUMN, ZERO_QUERY_COLUMN = range(2)
COSINE_EXTRA_COLUMNS = 2

# A sum of powers outside this range is recomputed on the differences divided by their maximum.
SAFE_POWER_SUM_RANGE = 2.0**-900, 2.0**900

# More than any row in memory has. A sparse row may be wider, but its zeros add no rounding error.
_MAX_NONZERO_COUNT = 2**36


class MetricSpec(NamedTuple):
    """A metric on rows of `feature_count` features.

    A row whose reduced distance exceeds `(rdist + error_floor) * error_factor` is farther than a
    row whose reduced distance is `rdist`, whatever the rounding errors of both.
    """

    term: int
    final_step: int
    p: float  # The exponent of POWER; the feature count for SQUARE_WITH_NANS.
    feature_count: int
    error_factor: float
    error_floor: float

    @classmethod
    def create(cls, term: int, final_step: int, p: float, feature_count: int) -> MetricSpec:
        """Return the specification with the error margin that `feature_count` terms need."""
        rounding_error = (min(feature_count, _MAX_NONZERO_COUNT) + 16) * 2.0**-50
        error_factor, error_floor = 1 + rounding_error, 2.0**-1000
        if final_step == COSINE:
            error_floor = 2 * rounding_error
        if term == POWER:
            # Twice the relative error of `distance.approximate_power`, and its result for a zero
            # difference in every column, padding included.
            error_factor = 2 ** min(0.017 * p + 0.011, 1000)
            error_floor = 4 * round_up(feature_count, LANES) * 2 ** max(-1000, -1021 * p)
        p = float(feature_count if term == SQUARE_WITH_NANS else p)
        return cls(term, final_step, p, feature_count, error_factor, error_floor)

    @property
    def point_width(self) -> int:
        """The number of columns of a point (see `points`), without padding."""
        return self.feature_count + COSINE_EXTRA_COLUMNS * (self.final_step == COSINE)

    @property
    def padded_width(self) -> int:
        """The number of columns of a point, padded to a multiple of LANES."""
        return round_up(self.point_width, LANES)
