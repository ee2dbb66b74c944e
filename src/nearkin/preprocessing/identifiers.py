"""Evidence that a numeric column identifies rows and does not describe them.

Dropping a feature is a silent loss, so the evidence must be strong: a name that can only mean an
identifier, or typical values together with a possible name or with a target that they sort.
Values alone are not enough, since a series of doses can count from 1 too.
The order of the rows is never evidence, because shuffling must change no result.
"""

import numpy as np

from nearkin.preprocessing.column_names import (
    is_counter_name,
    is_identifier_name,
    is_quantity_name,
    is_serial_number_name,
)
from nearkin.preprocessing.schema import Column, FeatureType

MIN_ROW_NUMBER_COUNT = 5
MIN_SERIAL_NUMBER_COUNT = 10
MIN_LONG_SERIAL_NUMBER = 10_000
# Integers were assigned, not measured, if chance would give this many times more collisions.
MIN_COLLISION_DEFICIT = 30
# The mean change between consecutive steps of a target, over its mean step, is about 1 in a sorted
# random sample, and about 0 where the target is a smooth function of the column.
MIN_STEP_IRREGULARITY = 0.7


def is_identifier(column: Column, row_indices: np.ndarray) -> bool:
    """Return whether a column's name, with its values in `row_indices`, marks an identifier."""
    if is_identifier_name(column.name):
        return column.feature_type == FeatureType.CATEGORY or (
            column.feature_type == FeatureType.NUMBER and _are_integers(column.values)
        )
    if not is_serial_number_name(column.name):
        return False
    distinct, counts = _count_serial_candidates(column, row_indices)
    if len(distinct) < MIN_SERIAL_NUMBER_COUNT:
        return False
    # Counters that restart, as after concatenating tables, make small values the most frequent.
    if _counts_from_start(distinct) and len(distinct) > 20 and (np.diff(counts) <= 0).all():
        return bool(counts.sum() < 4 * len(distinct))
    lower_quartile = distinct[len(distinct) // 4]
    has_one_magnitude = lower_quartile >= distinct[-1] / 10
    return bool(
        has_one_magnitude and (counts.max() == 1 or lower_quartile >= MIN_LONG_SERIAL_NUMBER)
    )


def is_row_number(column: Column, target: Column, row_indices: np.ndarray) -> bool:
    """Return whether a column could count rows, and its name or `target` confirms that it does."""
    return could_count_rows(column, row_indices) and (
        is_counter_name(column.name)
        or _is_sorted_by_target(column.take(row_indices), target.take(row_indices))
    )


def could_count_rows(column: Column, row_indices: np.ndarray) -> bool:
    """Return whether the values in `row_indices` are like row numbers, perhaps with some removed.

    Years and timestamps are too far from zero to pass, and a grid of doses has a step above 1.
    """
    distinct, counts = _count_serial_candidates(column, row_indices)
    if len(distinct) < MIN_ROW_NUMBER_COUNT:
        return False
    collision_count = counts.sum() - len(distinct)
    if not collision_count and _counts_from_start(distinct):
        return True
    # The birthday problem, for integers drawn between zero and the maximum.
    expected_collision_count = len(distinct) ** 2 / (2 * distinct[-1])
    return bool(expected_collision_count >= MIN_COLLISION_DEFICIT * max(collision_count, 1))


def _is_sorted_by_target(column: Column, target: Column) -> bool:
    """Return whether `column` orders the rows as sorting them by `target` would."""
    is_present = ~np.isnan(column.values)
    targets = target.values[is_present]
    targets = targets[np.lexsort((targets, column.values[is_present]))]
    steps = np.diff(targets)
    if target.feature_type == FeatureType.CATEGORY:
        # A class has two runs if sorted training and test tables were concatenated.
        run_count, class_count = np.count_nonzero(steps) + 1, len(np.unique(targets))
        return bool(run_count <= max(class_count, min(2 * class_count, len(targets) // 4)))
    is_monotonic = (steps >= 0).all() or (steps <= 0).all()
    irregularity = np.abs(np.diff(steps)).mean()
    return bool(is_monotonic and irregularity > MIN_STEP_IRREGULARITY * np.abs(steps).mean())


def _count_serial_candidates(
    column: Column, row_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values and their counts, or none if they cannot be serial numbers.

    Serial numbers are non-negative integers with no common step, under no name of a quantity.
    """
    no_candidates = np.empty(0), np.empty(0, np.int64)
    if column.feature_type != FeatureType.NUMBER or is_quantity_name(column.name):
        return no_candidates
    values = column.values[row_indices]
    if not _are_integers(values):
        return no_candidates
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not len(distinct) or distinct[0] < 0 or distinct[-1] >= 2**63:
        return no_candidates
    # Above 2**53, a common step comes from rounding to float64.
    step = np.gcd.reduce(np.diff(distinct).astype(np.int64))
    return (distinct, counts) if step == 1 or distinct[-1] > 2**53 else no_candidates


def _counts_from_start(distinct: np.ndarray) -> bool:
    """Return whether sorted distinct integers are consecutive from 0 or 1."""
    return bool(distinct[0] <= 1 and distinct[-1] - distinct[0] == len(distinct) - 1)


def _are_integers(values: np.ndarray) -> bool:
    """Return whether every value is an integer or NaN."""
    return not (np.floor(values) < values).any()
