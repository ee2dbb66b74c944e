"""Summing votes so that neither the order nor the grouping of equal rows changes a bit.

The neighbors at one distance form a *tie group*. A tie group's votes are summed exactly and rounded
once, and the groups are then added from the nearest outwards.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.kernels.decorators import inlined, kernel, subroutine
from nearkin.kernels.signatures import (
    Float64_1D,
    Float64_2D,
    Float64_3D,
    Int32_1D,
    Int32_2D,
    Int64_1D,
    Int64_2D,
)

MAX_PARTIALS = 48  # An exact sum needs about one float64 for every 53 bits that it spans.
# Rows of `VoteAccumulator.sums`: the current tie group, the votes so far, and those times distance.
GROUP_SUM, VOTE, DISTANCE_SUM = range(3)
# Rows of `class_lists`: the classes with votes, those in the tie group, and a flag for each class.
WITH_VOTES, IN_GROUP, HAS_VOTES = range(3)
GAUSSIAN = -1  # The `VoteRule.power` of a Gaussian kernel.


class WeightedTargets(NamedTuple):
    """What rows vote for: each record adds one row of `values` to the totals of one class.

    Row r has record r, or with `indptr` the records from `indptr[r]` to `indptr[r + 1]`. Empty
    `classes` means one class, and empty `values` a single value of 1. The first value is the
    record's weight, and any others are that weight times a numeric target.
    """

    indptr: Int64_1D
    classes: Int32_1D
    values: Float64_2D


class VoteAccumulator(NamedTuple):
    """Scratch space with a *cell* for each value of each class. Kernels leave it zeroed."""

    partials: Float64_2D  # [cell]: floats whose exact sum is the tie group's.
    lengths: Int64_1D  # [cell]: the number of those.
    sums: Float64_2D
    class_lists: Int64_2D

    @classmethod
    def allocate(cls, class_count: int, value_count: int) -> VoteAccumulator:
        cell_count = class_count * value_count
        return cls(
            np.empty((cell_count, MAX_PARTIALS)),
            np.zeros(cell_count, np.int64),
            np.zeros((3, cell_count)),
            np.zeros((3, class_count + 1), np.int64),
        )


@inlined
def _add_exactly(accumulator: VoteAccumulator, cell: int, value: float) -> None:
    """Add `value` to a cell's partials without rounding (Shewchuk's growing expansion)."""
    partials, length = accumulator.partials, 0
    for index in range(accumulator.lengths[cell]):
        other = partials[cell, index]
        total = value + other
        rounded_other = total - value
        error = (value - (total - rounded_other)) + (other - rounded_other)
        if error != 0 and length < MAX_PARTIALS - 1:
            partials[cell, length] = error
            length += 1
        value = total
    partials[cell, length] = value
    accumulator.lengths[cell] = length + 1


@subroutine
def _round_partials(partials: np.ndarray, cell: int, length: int) -> float:
    """Return the float64 nearest to the exact sum of a cell's partials."""
    total = partials[cell, length - 1]
    for index in range(length - 2, -1, -1):
        larger, total = total, total + partials[cell, index]
        error = partials[cell, index] - (total - larger)
        if error != 0:
            # Exactly half way between two floats, the smaller partials decide.
            rounds_up = index > 0 and (error > 0) == (partials[cell, index - 1] > 0)
            return (
                total + 2 * error
                if rounds_up and (total + 2 * error) - total == 2 * error
                else total
            )
    return total


@inlined
def _get_class(targets: WeightedTargets, record: int) -> int:
    return int(targets.classes[record]) if len(targets.classes) else 0


@inlined
def _get_value(targets: WeightedTargets, record: int, column: int) -> float:
    return targets.values[record, column] if len(targets.values) else 1.0


@inlined
def _record_class(accumulator: VoteAccumulator, label: int, voted_count: int) -> int:
    """Add a class to those that have votes for this query, and return their number."""
    accumulator.class_lists[WITH_VOTES, voted_count] = label
    voted_count, accumulator.class_lists[HAS_VOTES, label] = (
        voted_count + 1 - accumulator.class_lists[HAS_VOTES, label],
        1,
    )
    return voted_count


@inlined
def _add_votes(
    accumulator: VoteAccumulator,
    targets: WeightedTargets,
    row: int,
    sign: float,
    group_class_count: int,
) -> int:
    """Add a row's records to the tie group, and return the number of classes in that group."""
    value_count = targets.values.shape[1]
    start, stop = row, row + 1
    if len(targets.indptr):
        start, stop = targets.indptr[row], targets.indptr[row + 1]
    for record in range(start, stop):
        label = _get_class(targets, record)
        if accumulator.lengths[label * value_count] == 0:
            accumulator.class_lists[IN_GROUP, group_class_count] = label
            group_class_count += 1
        for column in range(value_count):
            value = _get_value(targets, record, column)
            _add_exactly(accumulator, label * value_count + column, sign * value)
    return group_class_count


@kernel
def pool_duplicates(
    targets: WeightedTargets,
    representatives: Int64_1D,
    next_rows: Int64_1D,
    accumulator: VoteAccumulator,
    out: WeightedTargets,
) -> None:
    """Write, for each duplicate group, a few records that hold the exact sums of all its rows.

    `representatives` and `next_rows` have shape (row_count,). `out` starts as zeros, with
    `row_count + 1` pointers and `row_count` records.
    """
    value_count, record_count = targets.values.shape[1], 0
    for first in range(len(representatives)):
        row, group_class_count = (first if representatives[first] == first else -1), 0
        while row >= 0:
            group_class_count, row = (
                _add_votes(accumulator, targets, row, 1.0, group_class_count),
                next_rows[row],
            )
        for index in range(group_class_count):
            label, max_length = accumulator.class_lists[IN_GROUP, index], 0
            for column in range(value_count):
                cell = label * value_count + column
                for part in range(accumulator.lengths[cell]):
                    out.values[record_count + part, column] = accumulator.partials[cell, part]
                    out.classes[record_count + part] = label
                max_length, accumulator.lengths[cell] = (
                    max(max_length, accumulator.lengths[cell]),
                    0,
                )
            record_count += max_length
        out.indptr[first + 1] = record_count


class NeighborLists(NamedTuple):
    """Each query's neighbors, nearest first, from `indptr[query]` to `indptr[query + 1]`.

    An entry stands for `multiplicities[entry]` equal rows, or one if that array is empty. Where
    `excluded_rows[entry]` exists and is not negative, that row's excluded targets are subtracted.
    """

    indptr: Int64_1D
    distances: Float64_1D
    row_indices: Int64_1D
    multiplicities: Int64_1D
    excluded_rows: Int64_1D


class VoteRule(NamedTuple):
    """A vote weighs `1 / distance ** power`, unless `weight_offsets` is not empty.

    Then the weight of a query's r-th neighbor is `weights[weight_offsets[query] + r]`.

    With the power `GAUSSIAN`, a vote weighs `exp(-(distance / bandwidth) ** 2 / 2)`, relative to
    the nearest neighbor's. A `bandwidth` of 0 stands for half the distance of each query's farthest
    voter, and needs `ks` to have one value.
    """

    ks: Int64_1D  # Ascending.
    power: int
    bandwidth: float
    weights: Float64_1D
    weight_offsets: Int64_1D
    share_ties: bool
    nearest_wins: bool


@subroutine
def _compute_gaussian_weight(nearest: float, distance: float, diameter: float) -> float:
    """Return the kernel's value at `distance` over that at `nearest`. `diameter` is 2 bandwidths.

    The last bit of the C library's `exp` depends on the CPU, so exp(x) is its Taylor polynomial at
    x / 256, squared 8 times. The relative error is below 1e-12 for weights above 1e-10.
    """
    if distance == nearest:
        return 1.0
    argument = (distance - nearest) / diameter * ((distance + nearest) / diameter) / 128
    power = 1.0
    for degree in range(9, 0, -1):
        power = 1 + power * (argument * (1 / degree))
    for _ in range(8):
        power *= power
    return 1 / power


@inlined
def _find_farthest_distance(neighbors: NeighborLists, query: int, k: int) -> float:
    """Return the distance of a query's k-th neighbor, or of its last if it has fewer."""
    distance, rank = 0.0, 0
    for entry in range(neighbors.indptr[query], neighbors.indptr[query + 1]):
        if rank >= k:
            break
        distance = neighbors.distances[entry]
        rank += neighbors.multiplicities[entry] if len(neighbors.multiplicities) else 1
    return distance


@inlined
def _compute_weight(
    rule: VoteRule,
    query: int,
    scales: tuple[float, float],
    distance: float,
    rank: int,
    rank_count: int,
) -> float:
    """Return the mean weight of `rank_count` ranks from `rank`, which are all at `distance`.

    `scales` is the query's nearest distance, and twice its Gaussian bandwidth.
    """
    nearest, diameter = scales
    if len(rule.weight_offsets):
        total, first = 0.0, rule.weight_offsets[query] + rank
        for index in range(first, first + rank_count):
            total += rule.weights[index]
        return total / rank_count
    if rule.power == 0:
        return 1.0
    if rule.power == GAUSSIAN:
        return _compute_gaussian_weight(nearest, distance, diameter)
    if nearest == 0:
        return 1.0 if distance == 0 else 0.0
    if not 1e-30 < nearest < 1e30:
        distance /= nearest  # Keeps the weights finite, and their ratios as they were.
    return 1 / distance if rule.power == 1 else 1 / (distance * distance)


@inlined
def _write_result(
    accumulator: VoteAccumulator,
    rule: VoteRule,
    value_count: int,
    voted_count: int,
    last_group: tuple[float, float, int],
    position: tuple[int, int],
    winners: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Write the winner and the votes at `position`, a pair of k index and query.

    `last_group` is the distance, total weight and size of the tie group that holds the k-th rank.
    Dividing by the size comes last, so that equal votes made of integers stay equal.
    """
    (distance, weight, group_size), sums = last_group, accumulator.sums
    winner, max_vote, min_distance_sum = -1, 0.0, 0.0
    for offset in range(voted_count):
        label = accumulator.class_lists[WITH_VOTES, offset]
        cell = label * value_count
        vote = sums[VOTE, cell] * group_size + sums[GROUP_SUM, cell] * weight
        distance_sum = 0.0
        if rule.nearest_wins:
            distance_sum = (
                sums[DISTANCE_SUM, cell] * group_size + sums[GROUP_SUM, cell] * weight * distance
            )
        is_closer = (distance_sum < min_distance_sum) | (
            (distance_sum == min_distance_sum) & (label < winner)
        )
        wins = (vote > max_vote) | ((vote == max_vote) & (vote > 0) & is_closer)
        if wins:
            winner, max_vote, min_distance_sum = label, vote, distance_sum
        if votes.shape[2]:
            for cell in range(label * value_count, (label + 1) * value_count):
                votes[position[0], position[1], cell] = (
                    sums[VOTE, cell] * group_size + sums[GROUP_SUM, cell] * weight
                ) / group_size
    winners[position[0], position[1]] = winner


@inlined
def _add_untied_row(
    accumulator: VoteAccumulator, targets: WeightedTargets, row: int, weight: float, distance: float
) -> int:
    """Add a tie group of one row, with the arithmetic of any group, and return its class."""
    value_count, label = targets.values.shape[1], _get_class(targets, row)
    for column in range(value_count):
        vote = _get_value(targets, row, column) * weight
        accumulator.sums[VOTE, label * value_count + column] += vote
        accumulator.sums[DISTANCE_SUM, label * value_count + column] += vote * distance
    return label


@inlined
def _round_tie_group(
    accumulator: VoteAccumulator, value_count: int, group_class_count: int, voted_count: int
) -> int:
    """Round the tie group's exact sums, and return the number of classes that have votes."""
    for offset in range(group_class_count):
        label = accumulator.class_lists[IN_GROUP, offset]
        voted_count = _record_class(accumulator, label, voted_count)
        for cell in range(label * value_count, (label + 1) * value_count):
            length, accumulator.lengths[cell] = accumulator.lengths[cell], 0
            if length == 1:
                accumulator.sums[GROUP_SUM, cell] = accumulator.partials[cell, 0]
            else:
                accumulator.sums[GROUP_SUM, cell] = _round_partials(
                    accumulator.partials, cell, length
                )
    return voted_count


@inlined
def _add_tie_group(
    accumulator: VoteAccumulator,
    value_count: int,
    group_class_count: int,
    weight: float,
    distance: float,
) -> None:
    sums = accumulator.sums
    for offset in range(group_class_count):
        label = accumulator.class_lists[IN_GROUP, offset]
        for cell in range(label * value_count, (label + 1) * value_count):
            sums[VOTE, cell] += sums[GROUP_SUM, cell] * weight
            sums[DISTANCE_SUM, cell] += sums[GROUP_SUM, cell] * weight * distance
            sums[GROUP_SUM, cell] = 0.0


@inlined
def _clear_votes(accumulator: VoteAccumulator, value_count: int, voted_count: int) -> None:
    for offset in range(voted_count):
        label = accumulator.class_lists[WITH_VOTES, offset]
        accumulator.class_lists[HAS_VOTES, label] = 0
        for cell in range(label * value_count, (label + 1) * value_count):
            accumulator.sums[VOTE, cell] = accumulator.sums[DISTANCE_SUM, cell] = 0.0


@kernel
def count_votes(
    neighbors: NeighborLists,
    targets: WeightedTargets,
    excluded_targets: WeightedTargets,
    totals: WeightedTargets,
    rule: VoteRule,
    accumulator: VoteAccumulator,
    winners: Int32_2D,
    votes: Float64_3D,
) -> None:
    """Count the votes of each query for each k. A k beyond a query's neighbors takes them all.

    Writes `winners` of shape (k_count, query_count), with -1 where no class has a vote, and unless
    it is empty `votes` of shape (k_count, query_count, cell_count), which starts as zeros.

    `totals` is empty, or `targets` pooled into the first of its rows. If a query's neighbors are
    all of the rows, it gives the sum of the last tie group without a pass over that group.
    """
    value_count, distances = targets.values.shape[1], neighbors.distances
    has_plain_rows = len(targets.indptr) == 0 and len(neighbors.multiplicities) == 0
    for query in range(len(neighbors.indptr) - 1):
        entry, end = neighbors.indptr[query], neighbors.indptr[query + 1]
        diameter = 2 * rule.bandwidth
        if rule.power == GAUSSIAN and diameter == 0:
            diameter = _find_farthest_distance(neighbors, query, rule.ks[0])
        scales = (distances[entry] if entry < end else math.inf), diameter
        rank = voted_count = k_index = 0
        while k_index < len(rule.ks):
            # The usual case: tie groups of one row, before the k-th.
            while has_plain_rows and entry + 1 < end and rank + 1 < rule.ks[k_index]:
                distance = distances[entry]
                if distance == distances[entry + 1] and rule.share_ties:
                    break
                weight = _compute_weight(rule, query, scales, distance, rank, 1)
                label = _add_untied_row(
                    accumulator, targets, neighbors.row_indices[entry], weight, distance
                )
                voted_count = _record_class(accumulator, label, voted_count)
                entry, rank = entry + 1, rank + 1

            distance, group_size, group_class_count = (
                (distances[entry] if entry < end else 0.0),
                0,
                0,
            )
            start = neighbors.indptr[query]
            has_all_rows = end - start == len(totals.indptr) - 1
            if has_all_rows and entry < end and distance == distances[end - 1]:
                group_class_count = _add_votes(accumulator, totals, 0, 1.0, 0)
                for row in neighbors.row_indices[start:entry]:
                    group_class_count = _add_votes(
                        accumulator, targets, row, -1.0, group_class_count
                    )
                group_size, entry = end - entry, end
            while (
                entry < end and distances[entry] == distance and (rule.share_ties or not group_size)
            ):
                group_class_count = _add_votes(
                    accumulator, targets, neighbors.row_indices[entry], 1.0, group_class_count
                )
                if len(neighbors.excluded_rows) and neighbors.excluded_rows[entry] >= 0:
                    group_class_count = _add_votes(
                        accumulator,
                        excluded_targets,
                        neighbors.excluded_rows[entry],
                        -1.0,
                        group_class_count,
                    )
                group_size += (
                    neighbors.multiplicities[entry] if len(neighbors.multiplicities) else 1
                )
                entry += 1
            voted_count = _round_tie_group(accumulator, value_count, group_class_count, voted_count)

            while k_index < len(rule.ks) and (
                rule.ks[k_index] <= rank + group_size or entry == end
            ):
                rank_count = min(rule.ks[k_index] - rank, group_size)
                weight = (
                    _compute_weight(rule, query, scales, distance, rank, rank_count)
                    if group_size
                    else 0.0
                )
                last_group = (distance, weight, 1)
                if rank_count < group_size:
                    last_group = (distance, weight * rank_count, group_size)
                _write_result(
                    accumulator,
                    rule,
                    value_count,
                    voted_count,
                    last_group,
                    (k_index, query),
                    winners,
                    votes,
                )
                k_index += 1
            has_next_k = k_index < len(rule.ks)
            weight = (
                _compute_weight(rule, query, scales, distance, rank, group_size)
                if has_next_k
                else 0.0
            )
            _add_tie_group(accumulator, value_count, group_class_count, weight, distance)
            rank += group_size
        _clear_votes(accumulator, value_count, voted_count)
