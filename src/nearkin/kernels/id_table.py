"""A hash table from int64 IDs to their rows, with linear probing.

`table` has a power of two of buckets, more than there are IDs. Each holds a row of `ids`, or EMPTY.
"""

import numpy as np

from nearkin.kernels.decorators import inlined, kernel
from nearkin.kernels.signatures import Int32_1D, Int64_1D
lazy from nearkin.kernels import simd

EMPTY = -1
_MULTIPLIER, _SHIFT = np.uint64(0x2545F4914F6CDD1D), np.uint64(32)
_PREFETCH_DISTANCE = 16  # IDs.


@inlined
def _hash_id(key: int, table: Int32_1D) -> int:
    """Return the first bucket to probe. Two rounds spread IDs that differ in any few bits."""
    mixed = np.uint64(key)
    for _ in range(2):
        mixed = (mixed ^ (mixed >> _SHIFT)) * _MULTIPLIER
    return int(np.int64(mixed >> _SHIFT)) & (len(table) - 1)


@inlined
def _find_bucket(ids: Int64_1D, table: Int32_1D, keys: Int64_1D, index: int) -> int:
    """Return the bucket that holds `keys[index]`, or else the empty one that would."""
    later_key = simd.get_item(keys, min(index + _PREFETCH_DISTANCE, len(keys) - 1))
    simd.prefetch(table, _hash_id(later_key, table))
    key = simd.get_item(keys, index)
    bucket = _hash_id(key, table)
    row = simd.get_int(table, bucket)
    while row != EMPTY and simd.get_item(ids, row) != key:
        bucket = (bucket + 1) & (len(table) - 1)
        row = simd.get_int(table, bucket)
    return bucket


@kernel
def insert_ids(ids: Int64_1D, table: Int32_1D) -> int:
    """Fill an EMPTY `table`. Return the first row that repeats an ID, or `len(ids)` if none."""
    for row in range(len(ids)):
        bucket = _find_bucket(ids, table, ids, row)
        if table[bucket] != EMPTY:
            return row
        table[bucket] = row
    return len(ids)


@kernel
def find_rows(ids: Int64_1D, table: Int32_1D, keys: Int64_1D, rows: Int64_1D) -> None:
    """Write the row of each of `keys` (n,) to `rows` (n,), or EMPTY if it is not in `ids`.

    With no buckets, `ids` must be consecutive integers.
    """
    if len(table):
        for i in range(len(keys)):
            rows[i] = simd.get_int(table, _find_bucket(ids, table, keys, i))
    else:
        first, last = ids[0], ids[len(ids) - 1]
        for i in range(len(keys)):
            key = simd.get_item(keys, i)
            simd.set_item(rows, i, key - first if (key >= first) & (key <= last) else EMPTY)
