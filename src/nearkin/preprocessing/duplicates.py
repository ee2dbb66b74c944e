"""Detection of duplicate rows, which must be held out together."""

from collections.abc import Sequence

import numpy as np

from nearkin.preprocessing.column_names import is_time_name
from nearkin.preprocessing.row_hashing import (
    are_all_distinct,
    count_earlier_occurrences,
    find_first_occurrences,
    hash_rows,
    mix_hash,
    strip_punctuation,
    to_hash_bits,
)
from nearkin.preprocessing.schema import Column, FeatureType

# Equal rows are duplicates if they are this many times as frequent as chance would make them.
MIN_EXCESS_OVER_CHANCE = 3
# Duplicates share their target. Equal rows whose targets differ more often than this fraction of
# the rate for any two rows are separate observations.
MAX_TARGET_DISAGREEMENT = 0.25
# A row whose expected frequency is below this is a duplicate even if its targets differ.
NEGLIGIBLE_FREQUENCY = 1e-6
MAX_COPY_COUNT = 10  # A value that occurs more often is a common value.
MIN_DISTINCT_COUNT = 20
DENSITY_RADIUS = 5  # The distinct values on each side from which a density is estimated.
MIN_TIMESTAMP = 1e7  # 20240131 and Unix times in any unit are above this.


def find_duplicates(columns: Sequence[Column], targets: np.ndarray) -> np.ndarray:
    """Return, for each row, the index of its first duplicate, which may be its own index.

    Rows that differ only in columns of dates or times are duplicates too: a record that is
    entered or exported again gets a new date.
    """
    values = strip_punctuation([column.values for column in columns])
    first_indices = find_repeated_rows(values, targets)
    undated = [
        each for each, column in zip(values, columns, strict=True) if not is_time_column(column)
    ]
    if not 0 < len(undated) < len(values):
        return first_indices
    # Equal rows with other dates and other targets are a time series of one subject.
    undated_indices = find_repeated_rows(undated, targets, require_equal_targets=True)
    return find_first_occurrences(undated_indices[first_indices])


def find_repeated_rows(
    columns: Sequence[np.ndarray], targets: np.ndarray, require_equal_targets: bool = False
) -> np.ndarray:
    """Return, for each row, the index of the first row that equals it by more than chance.

    Rows can be equal merely because the columns have few values. With independent columns, a row
    would occur n times the product of its values' frequencies. It counts as repeated only if that
    is below one and it, like the table as a whole, occurs much more often. A table that was
    concatenated with itself is detected however few its values.

    With `require_equal_targets`, no row is repeated unless most equal rows share their target.
    """
    row_count = len(targets)
    own_indices = np.arange(row_count)
    hashes = hash_rows(columns)
    if are_all_distinct(hashes):
        return own_indices
    originals = _find_concatenation_originals(mix_hash(hashes + to_hash_bits(targets)))
    if originals is not None:
        kept, inverse = np.unique(originals, return_inverse=True)
        kept_columns = [values[kept] for values in columns]
        repeated = find_repeated_rows(kept_columns, targets[kept], require_equal_targets)
        return np.take(kept[repeated], inverse)
    first_indices = find_first_occurrences(hashes)
    other_counts = _count_equal_values(first_indices) - 1
    expected = _estimate_frequencies(columns)
    is_rare = expected < 1
    is_repeated = is_rare & (other_counts > MIN_EXCESS_OVER_CHANCE * expected)
    is_later = is_repeated & (first_indices != own_indices)
    is_chance = other_counts[is_rare].sum() < MIN_EXCESS_OVER_CHANCE * expected[is_rare].sum()
    if is_chance or not is_later.any():
        return own_indices
    disagreement = np.mean(targets[is_later] != targets[first_indices[is_later]])
    chance_disagreement = 1 - _count_equal_values(targets).mean() / row_count
    if disagreement > MAX_TARGET_DISAGREEMENT * chance_disagreement:
        if require_equal_targets:
            return own_indices
        is_repeated &= expected < NEGLIGIBLE_FREQUENCY
    return np.where(is_repeated, first_indices, own_indices)


def is_time_column(column: Column) -> bool:
    """Return whether a column holds points in time, by its type, its name or its range."""
    if column.feature_type == FeatureType.DATE or is_time_name(column.name):
        return True
    if column.feature_type != FeatureType.NUMBER:
        return False
    # A time that is stored as a number is far from zero, compared with its range.
    minimum = np.fmin.reduce(column.values)
    return bool(minimum >= MIN_TIMESTAMP and np.fmax.reduce(column.values) < 4 * minimum)


def _estimate_frequencies(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return how often each row would occur if the columns were independent."""
    row_count = len(columns[0])
    expected = np.full(row_count, float(row_count))
    for values in columns:
        counts = _count_equal_values(values)
        # Varied texts and vectors are drawn from so many values that they do not recur by chance.
        is_unbounded = (values.dtype == object or values.ndim > 1) and np.median(counts) <= 20
        if values.dtype.kind == "f" and values.ndim == 1:
            counts = _estimate_chance_counts(values, counts)
        expected *= 0 if is_unbounded else counts / row_count
    return expected


def _estimate_chance_counts(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return how often each number would occur by chance, given that it occurs `counts` times.

    A number's own count includes its duplicates. Where the numbers around it leave most of the
    possible values unused, their density is the better estimate.
    """
    distinct, inverse, distinct_counts = np.unique(values, return_inverse=True, return_counts=True)
    distinct = distinct[~np.isnan(distinct)]
    if len(distinct) < MIN_DISTINCT_COUNT:
        return counts
    # Not the minimum, which one rounding error such as 0.1 + 0.2 would make negligible.
    resolution = np.quantile(np.diff(distinct), 0.01, method="higher")
    indices = np.arange(len(distinct_counts))
    low = np.maximum(indices - DENSITY_RADIUS, 0)
    high = np.minimum(indices + DENSITY_RADIUS, len(distinct) - 1)
    occupancy = ((high - low) * resolution / (distinct[high] - distinct[low]))[inverse]
    is_sparse = (counts <= MAX_COPY_COUNT) & (occupancy < 0.5) & ~np.isnan(values)
    return np.where(is_sparse, counts * occupancy, counts)


def _find_concatenation_originals(hashes: np.ndarray) -> np.ndarray | None:
    """Return each row's original if the table is 2 to 10 copies of 20 or more distinct rows."""
    counts = np.unique(hashes, return_counts=True)[1]
    copy_count = np.gcd.reduce(counts)
    if len(counts) < MIN_DISTINCT_COUNT or not 1 < copy_count <= MAX_COPY_COUNT:
        return None
    ordinals = (count_earlier_occurrences(hashes) // copy_count).astype(np.uint64)
    return find_first_occurrences(mix_hash(hashes + ordinals))


def _count_equal_values(values: np.ndarray) -> np.ndarray:
    """Return how many entries equal each entry. Integers are codes or indices, and so are small."""
    if values.dtype.kind == "i":
        codes = values - values.min()
    else:
        codes = np.unique(to_hash_bits(values), return_inverse=True)[1]
    return np.asarray(np.bincount(codes)[codes])
