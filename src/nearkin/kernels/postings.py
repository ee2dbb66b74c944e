"""Accumulating a sparse query's overlap with every row, through posting lists.

`postings` is the transposed matrix: row j lists the rows that have feature j, with their values.
The *overlap* of two rows is their dot product (SQUARE), or the sum of `(|a| + |b| - |a - b|) / 2`
(ABSOLUTE). The accumulators form blocks of BLOCK_SIZE, each with a flag that marks it as dirty.
"""

import numpy as np

from nearkin.kernels.arrays import CsrMatrix
from nearkin.kernels.decorators import inlined, subroutine
from nearkin.kernels.metric_spec import ABSOLUTE
lazy from nearkin.kernels import simd

BLOCK_BITS = 6
BLOCK_SIZE = 1 << BLOCK_BITS

_DENSE_POSTINGS_PER_BLOCK = 8  # Above this, setting flags one by one costs more than it saves.
_FLAG_LANES = 64


@inlined
def _accumulate_posting_list(
    term: int,
    postings: CsrMatrix,
    list_index: int,
    query_value: float,
    accumulators: np.ndarray,
    dirty_flags: np.ndarray,
) -> None:
    """Add one feature's overlaps, and flag their blocks unless `dirty_flags` is empty."""
    for i in range(postings.indptr[list_index], postings.indptr[list_index + 1]):
        row, value = simd.get_int(postings.indices, i), simd.get_item(postings.data, i)
        overlap = query_value * value
        if term == ABSOLUTE:
            overlap = (abs(query_value) + abs(value) - abs(query_value - value)) / 2
        simd.set_item(accumulators, row, simd.get_item(accumulators, row) + overlap)
        if len(dirty_flags):
            simd.set_item(dirty_flags, row >> BLOCK_BITS, 1)


@inlined
def accumulate_overlaps(
    term: int,
    postings: CsrMatrix,
    list_indices: np.ndarray,
    values: np.ndarray,
    scale: float,
    accumulators: np.ndarray,
    dirty_flags: np.ndarray,
) -> None:
    """Add each row's overlap with the query that has `values * scale` at `list_indices`."""
    posting_count = 0
    for list_index in list_indices:
        start = postings.indptr[list_index]
        posting_count += postings.indptr[list_index + 1] - start
        simd.prefetch(postings.indices, start)
        simd.prefetch(postings.data, start)
    # Two loops, so that the test of the flags' length is compiled out of the first.
    if posting_count > _DENSE_POSTINGS_PER_BLOCK * len(dirty_flags):
        dirty_flags[:] = 1
        for i in range(len(list_indices)):
            _accumulate_posting_list(
                term, postings, list_indices[i], values[i] * scale, accumulators, dirty_flags[:0]
            )
    else:
        for i in range(len(list_indices)):
            _accumulate_posting_list(
                term, postings, list_indices[i], values[i] * scale, accumulators, dirty_flags
            )


@subroutine
def collect_dirty_blocks(dirty_flags: np.ndarray, blocks: np.ndarray) -> int:
    """Write the indices of the flagged blocks to `blocks`, clear the flags, and count them."""
    count = 0
    for first in range(0, len(dirty_flags), _FLAG_LANES):
        flag_count = min(len(dirty_flags) - first, _FLAG_LANES)
        flags = simd.load_partial(dirty_flags, first, flag_count, _FLAG_LANES)
        bitmask = simd.to_bitmask(simd.convert(flags, np.float32) == 1.0)
        while bitmask:
            block = first + simd.find_lowest_bit(bitmask)
            bitmask &= bitmask - 1
            simd.set_item(dirty_flags, block, 0)
            simd.set_item(blocks, count, block)
            count += 1
    return count


@inlined
def load_block(array: np.ndarray, block: int) -> simd.Vector:
    """Load the BLOCK_SIZE elements of `block`."""
    return simd.load(array, block * BLOCK_SIZE, BLOCK_SIZE)


@inlined
def clear_block(accumulators: np.ndarray, block: int) -> None:
    """Set the BLOCK_SIZE accumulators of `block` to zero."""
    simd.store(accumulators, block * BLOCK_SIZE, simd.splat(0.0, BLOCK_SIZE))
