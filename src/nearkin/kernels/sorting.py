"""Selecting and sorting candidates, with few branches that depend on their values.

Candidates are stored in a float64 array `entries` of shape (slot_count + 1, FIELD_COUNT, capacity).
The fields are a LOWER and an UPPER bound on the reduced distance, and the ROW index, which a
float64 holds exactly. The last slot is scratch space.
"""

import numpy as np

from nearkin.kernels.decorators import inlined, subroutine
from nearkin.kernels.metric_spec import LANES
lazy from nearkin.kernels import simd

LOWER, UPPER, ROW = range(3)
FIELD_COUNT = 3

_RUN_LENGTH = 32  # A rank sort is quadratic, but the fastest up to about this length.
_MEAN_BUCKET_SIZE = 2  # Distances concentrate near their maximum, where buckets hold many more.


@inlined
def get_field_offset(entries: np.ndarray, slot: int, field: int) -> int:
    """Return the flat index of `entries[slot, field, 0]`."""
    return (slot * FIELD_COUNT + field) * entries.shape[2]


@inlined
def get_entry(entries: np.ndarray, slot: int, field: int, index: int) -> float:
    """Return `entries[slot, field, index]`."""
    return simd.get_item(entries, get_field_offset(entries, slot, field) + index)


@inlined
def get_entry_row(entries: np.ndarray, slot: int, index: int) -> int:
    """Return `entries[slot, ROW, index]` as an integer."""
    return simd.get_int(entries, get_field_offset(entries, slot, ROW) + index)


@inlined
def set_entry(entries: np.ndarray, slot: int, field: int, index: int, value: float) -> None:
    """Set `entries[slot, field, index]`."""
    simd.set_item(entries, get_field_offset(entries, slot, field) + index, value)


@inlined
def insert_sorted(current: simd.Vector, previous: simd.Vector, value: float) -> simd.Vector:
    """Return one vector of an ascending list after the insertion of `value`.

    `current` is that vector before the insertion, and `previous` the one that precedes it.
    """
    return simd.minimum(current, simd.maximum(simd.shift_in(current, previous), value))


@inlined
def find_min_max(array: np.ndarray, start: int, count: int) -> tuple[float, float]:
    """Return the minimum and maximum of `count` values from the flat index `start`."""
    minima, maxima = simd.splat(np.inf, LANES), simd.splat(-np.inf, LANES)
    for i in range(0, count, LANES):
        values = simd.load(array, start + i, LANES)
        is_valid = simd.mask_first_lanes(values, count - i)
        minima = simd.minimum(minima, simd.where(is_valid, values, np.inf))
        maxima = simd.maximum(maxima, simd.where(is_valid, values, -np.inf))
    return simd.reduce_min(minima), simd.reduce_max(maxima)


@subroutine
def find_kth_upper_bound(array: np.ndarray, start: int, count: int, k: int) -> float:
    """Return a close upper bound on the k-th smallest of `count` values from the flat `start`.

    The bound is not negative. Apart from ties, at most `k + k // 16` values are within it.
    """
    simd.disable_unrolling()
    minimum, maximum = find_min_max(array, start, count)
    # Non-negative floats have the order of their bits, so bisection works at any magnitude.
    low_bits = np.float64(max(minimum, 0.0)).view(np.int64) - 1
    high_bits = np.float64(max(maximum, 0.0)).view(np.int64)
    while high_bits - low_bits > 1:
        middle_bits = low_bits + (high_bits - low_bits) // 2
        bound, within_count = np.int64(middle_bits).view(np.float64), 0
        for i in range(0, count, LANES):
            within = simd.to_bitmask(simd.load(array, start + i, LANES) <= bound)
            within_count += simd.count_set_bits(within & simd.mask_low_bits(count - i))
        if within_count < k:
            low_bits = middle_bits
        else:
            high_bits = middle_bits
            if within_count <= k + k // 16:
                break
    return np.int64(high_bits).view(np.float64)


# The sort orders (key, tag) pairs. `source` and `target` are flat indices of keys in `entries`, and
# each tag is `tag_offset` elements after its key.


@inlined
def _copy_pair(entries: np.ndarray, source: int, target: int, tag_offset: int) -> None:
    simd.set_item(entries, target, simd.get_item(entries, source))
    simd.set_item(entries, target + tag_offset, simd.get_item(entries, source + tag_offset))


@inlined
def _is_pair_less(entries: np.ndarray, left: int, right: int, tag_offset: int) -> bool:
    left_key, right_key = simd.get_item(entries, left), simd.get_item(entries, right)
    left_tag = simd.get_item(entries, left + tag_offset)
    right_tag = simd.get_item(entries, right + tag_offset)
    return (left_key < right_key) | ((left_key == right_key) & (left_tag < right_tag))


@inlined
def _rank_sort_runs(
    entries: np.ndarray, source: int, target: int, tag_offset: int, count: int
) -> None:
    """Sort each run of _RUN_LENGTH pairs into `target`, by counting the smaller pairs of each."""
    simd.disable_unrolling()
    for start in range(0, count, _RUN_LENGTH):
        stop = min(start + _RUN_LENGTH, count)
        for index in range(source + start, source + stop):
            key, tag = simd.get_item(entries, index), simd.get_item(entries, index + tag_offset)
            rank = start
            for other in range(start, stop, LANES):
                keys = simd.load(entries, source + other, LANES)
                tags = simd.load(entries, source + other + tag_offset, LANES)
                smaller = simd.to_bitmask((keys < key) | ((keys == key) & (tags < tag)))
                rank += simd.count_set_bits(smaller & simd.mask_low_bits(stop - other))
            _copy_pair(entries, index, target + rank, tag_offset)


@subroutine
def _merge_runs(
    entries: np.ndarray, source: int, target: int, tag_offset: int, count: int, run_length: int
) -> None:
    """Merge each two adjacent sorted runs of `run_length` pairs into `target`."""
    simd.disable_unrolling()
    for start in range(0, count, 2 * run_length):
        left, left_end = source + start, source + min(start + run_length, count)
        right, right_end = left_end, source + min(start + 2 * run_length, count)
        # A large group of ties arrives in row order, so its runs are already merged.
        if right == right_end or _is_pair_less(entries, left_end - 1, right, tag_offset):
            for index in range(left, right_end):
                _copy_pair(entries, index, index - source + target, tag_offset)
            continue
        for output in range(target + start, target + right_end - source):
            is_left_less = (right == right_end) | _is_pair_less(entries, left, right, tag_offset)
            take_left = (left < left_end) & is_left_less
            _copy_pair(entries, right + (left - right) * take_left, output, tag_offset)
            left += take_left
            right += 1 - take_left


@inlined
def _merge_sort(entries: np.ndarray, source: int, target: int, tag_offset: int, count: int) -> None:
    """Sort `count` pairs into `target`. Overwrites `source`."""
    _rank_sort_runs(entries, source, target, tag_offset, count)
    run_length = _RUN_LENGTH
    while run_length < count:
        _merge_runs(entries, target, source, tag_offset, count, run_length)
        _merge_runs(entries, source, target, tag_offset, count, 2 * run_length)
        run_length *= 4


@inlined
def _get_bucket(key: float, min_key: float, scale: float, last_bucket: int) -> int:
    position = (key - min_key) * scale  # NaN if all keys are equal, which selects the last bucket.
    return int(position) if position < last_bucket else last_bucket


@subroutine
def _bucket_sort(
    entries: np.ndarray, source: int, scratch: int, tag_offset: int, count: int
) -> None:
    """Sort `count` pairs in place, through buckets of equal width that leave little to merge."""
    simd.disable_unrolling()
    # The sort does not move lower bounds, so that field of the scratch slot holds the counters.
    counters = entries[len(entries) - 1, LOWER]
    last_bucket = count // _MEAN_BUCKET_SIZE
    min_key, max_key = find_min_max(entries, source, count)
    scale = last_bucket / (max_key - min_key)
    for bucket in range(last_bucket + 2):
        simd.set_item(counters, bucket, 0.0)
    for index in range(source, source + count):
        bucket = _get_bucket(simd.get_item(entries, index), min_key, scale, last_bucket)
        simd.set_item(counters, bucket + 1, simd.get_item(counters, bucket + 1) + 1)
    # The prefix sum makes each counter the start of its bucket, and the scatter makes it the end.
    for bucket in range(1, last_bucket + 1):
        total = simd.get_item(counters, bucket) + simd.get_item(counters, bucket - 1)
        simd.set_item(counters, bucket, total)
    for index in range(source, source + count):
        bucket = _get_bucket(simd.get_item(entries, index), min_key, scale, last_bucket)
        _copy_pair(entries, index, scratch + simd.get_int(counters, bucket), tag_offset)
        simd.set_item(counters, bucket, simd.get_item(counters, bucket) + 1)
    start = 0
    for bucket in range(last_bucket + 1):  # Consecutive small buckets are sorted together.
        end = simd.get_int(counters, bucket)
        if bucket == last_bucket or simd.get_item(counters, bucket + 1) > start + 2 * LANES:
            _merge_sort(entries, scratch + start, source + start, tag_offset, end - start)
            start = end


@inlined
def sort_entries(entries: np.ndarray, slot: int, count: int, by_row: bool) -> int:
    """Sort the first `count` entries of `slot` by (UPPER, ROW), or with `by_row` by ROW.

    Returns the slot that holds the result: `slot` or the scratch slot. LOWER is not moved.
    """
    key_field, tag_offset = (ROW, -entries.shape[2]) if by_row else (UPPER, entries.shape[2])
    scratch_slot = len(entries) - 1
    source = get_field_offset(entries, slot, key_field)
    scratch = get_field_offset(entries, scratch_slot, key_field)
    if count > _RUN_LENGTH:
        _bucket_sort(entries, source, scratch, tag_offset, count)
        return slot
    _rank_sort_runs(entries, source, scratch, tag_offset, count)
    return scratch_slot
