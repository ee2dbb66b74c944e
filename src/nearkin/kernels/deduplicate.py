"""Finding duplicate rows. The first row of each group of duplicates is its *representative*."""

import numpy as np

from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.decorators import inlined, kernel
from nearkin.kernels.metric_spec import LANES
from nearkin.kernels.points import load_row, prefetch_row
from nearkin.kernels.signatures import Float64_2D, Int32_1D, Int64_1D, Int64_2D
lazy from nearkin.kernels import simd

_PREFETCH_DISTANCE = 8  # Rows.
# Each lane has its own seed, so that swapping two columns changes the hash.
_LANE_SEEDS = np.arange(1, LANES + 1) * 0x0123456789ABCDEF


@inlined
def _look_ahead(array: np.ndarray, index: int) -> int:
    """Return the element to prefetch for while `array[index]` is processed."""
    return array[min(index + _PREFETCH_DISTANCE, len(array) - 1)]


@kernel
def hash_rows(
    matrix: DenseMatrix, row_indices: Int64_1D, hashes: Int64_1D, scratch: Float64_2D
) -> None:
    """Write a hash of the float64 bits of each of the rows `row_indices` (n,) to `hashes` (n,).

    `scratch` (1, feature_count rounded up to LANES) is overwritten.
    """
    simd.disable_unrolling()
    for i in range(len(row_indices)):
        prefetch_row(matrix, _look_ahead(row_indices, i))
        load_row(matrix, row_indices[i], scratch, 0)
        state = simd.load(_LANE_SEEDS, 0, LANES)
        for column in range(0, scratch.shape[1], LANES):
            state = simd.mix_hash(state, simd.load(scratch, column, LANES))
        hashes[i] = simd.reduce_add_wrapping(simd.mix_hash(state, simd.splat(0.0, LANES)))


@kernel
def find_first_occurrences(hashes: Int64_1D, table: Int32_1D, first_indices: Int64_1D) -> None:
    """Write the index of the first occurrence of each of `hashes` (n,) to `first_indices` (n,).

    `table` (a power of two above n,) is scratch space for linear probing, filled with -1.
    """
    bucket_mask = len(table) - 1
    for i in range(len(hashes)):
        simd.prefetch(table, (_look_ahead(hashes, i) >> 32) & bucket_mask)
        bucket = (hashes[i] >> 32) & bucket_mask
        while table[bucket] >= 0 and hashes[table[bucket]] != hashes[i]:
            bucket = (bucket + 1) & bucket_mask
        if table[bucket] < 0:
            table[bucket] = i
        first_indices[i] = table[bucket]


@kernel
def resolve_hash_collisions(
    matrix: DenseMatrix,
    row_indices: Int64_1D,
    representatives: Int64_1D,
    pair: Float64_2D,
    pair_bits: Int64_2D,
) -> None:
    """Make each of the rows `row_indices` (n,) its own representative if it differs from that row.

    Updates `representatives` (n,). `pair` (2, feature_count rounded up to LANES) is scratch space,
    and `pair_bits` is an int64 view of it.
    """
    for i in range(len(row_indices)):
        prefetch_row(matrix, _look_ahead(representatives, i))
        if representatives[i] != row_indices[i]:
            load_row(matrix, row_indices[i], pair, 0)
            load_row(matrix, representatives[i], pair, 1)
            differing_bits = 0
            for column in range(pair.shape[1]):
                row_bits = simd.get_item(pair_bits, (0, column))
                differing_bits |= row_bits ^ simd.get_item(pair_bits, (1, column))
            if differing_bits:
                representatives[i] = row_indices[i]


@kernel
def link_duplicates(representatives: Int64_1D, next_rows: Int64_1D) -> None:
    """Link the rows with equal `representatives` (n,) into lists in ascending order.

    Writes each row's successor to `next_rows` (n,), which must be filled with -1.
    """
    for row in range(len(representatives) - 1, -1, -1):
        head = representatives[row]
        if head != row:
            next_rows[row], next_rows[head] = next_rows[head], row


@kernel
def list_group_members(
    representatives: Int64_1D,
    member_counts: Int64_1D,
    next_rows: Int64_1D,
    row_subgroups: Int64_1D,
    excluded_subgroups: Int64_1D,
    members: Int64_1D,
) -> None:
    """Write the first `member_counts[i]` rows of the list at `representatives[i]`, for each i.

    The output is concatenated in `members` (sum(member_counts),). `next_rows` (row_count,) comes
    from `link_duplicates`. Unless `row_subgroups` (row_count,) is empty, list i skips the rows in
    subgroup `excluded_subgroups[i]`.
    """
    offset = 0
    for i in range(len(representatives)):
        row, end = representatives[i], offset + member_counts[i]
        while offset < end:
            if len(row_subgroups) == 0 or row_subgroups[row] != excluded_subgroups[i]:
                members[offset] = row
                offset += 1
            row = next_rows[row]
