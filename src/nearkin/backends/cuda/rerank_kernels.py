"""The Triton kernels for exact distances, in the summation order of `kernels.metric_spec`."""

import triton
import triton.language as tl

from nearkin.kernels import metric_spec

LANES = tl.constexpr(metric_spec.LANES)
BLOCK_VALUES = tl.constexpr(512)
# The interpreter's time is proportional to the number of programs, so it gets larger blocks.
BLOCK_PAIRS = tl.constexpr(2048 if triton.knobs.runtime.interpret else 64)
BLOCK_LISTS = tl.constexpr(32 if triton.knobs.runtime.interpret else 1)


@triton.jit
def _split_columns(block):
    """Split 32 columns into four consecutive groups of `LANES`."""
    first_half, second_half = block.reshape(BLOCK_PAIRS, 2, 2, LANES).permute(0, 3, 2, 1).split()
    first, second = first_half.split()
    third, fourth = second_half.split()
    return first, second, third, fourth


@triton.jit
def _add_lanes(sums):
    """Add the eight running sums from first to last."""
    even, odd = sums.reshape(BLOCK_PAIRS, 2, 2, 2).split()
    sums_0_4, sums_2_6 = even.split()
    sums_1_5, sums_3_7 = odd.split()
    sum_0, sum_4 = sums_0_4.split()
    sum_1, sum_5 = sums_1_5.split()
    sum_2, sum_6 = sums_2_6.split()
    sum_3, sum_7 = sums_3_7.split()
    return sum_0 + sum_1 + sum_2 + sum_3 + sum_4 + sum_5 + sum_6 + sum_7


@triton.jit(do_not_specialize=["count"])
def compute_distances(
    queries, rows, query_indices, row_indices, distances, count, width, IS_COSINE: tl.constexpr
):
    """Store each pair's float64 distance. Launch it with `enable_fp_fusion=False`."""
    pairs = tl.program_id(0) * BLOCK_PAIRS + tl.arange(0, BLOCK_PAIRS)
    query = tl.load(query_indices + pairs, pairs < count, 0).to(tl.int64)[:, None]
    row = tl.load(row_indices + pairs, pairs < count, 0).to(tl.int64)[:, None]
    sums = tl.zeros((BLOCK_PAIRS, LANES), tl.float64)
    query_squares, row_squares = sums, sums
    for start in range(0, width, 4 * LANES):
        columns = start + tl.arange(0, 4 * LANES)[None, :]  # Whole cache lines of each row.
        groups = _split_columns(tl.load(rows + row * width + columns, columns < width, 0))
        for group in tl.static_range(4):
            lanes = start + group * LANES + tl.arange(0, LANES)[None, :]
            left = tl.load(queries + query * width + lanes, lanes < width, 0)
            right = groups[group].to(tl.float64)
            if IS_COSINE:
                sums += left * right
                query_squares += left * left
                row_squares += right * right
            else:
                sums += (left - right) * (left - right)
    if IS_COSINE:
        scale = tl.sqrt(_add_lanes(query_squares) * _add_lanes(row_squares))
        distance = tl.minimum(tl.maximum(1 - _add_lanes(sums) / scale, 0.0), 2.0)
        distance = tl.where(scale > 0, distance, 1.0)
    else:
        distance = tl.sqrt(_add_lanes(sums))
    tl.store(distances + pairs, distance, pairs < count)


@triton.jit(do_not_specialize=["list_count", "k"])
def select_kth_values(values, indptr, output, list_count, k, INFINITY: tl.constexpr):
    """Store the `k`-th smallest (from 1) of each list of `values`, or infinity if too short.

    The values are non-negative floats viewed as integers, which preserves their order. Each
    bisection step moves one end of the interval to a value of the list.
    """
    lists = tl.program_id(0) * BLOCK_LISTS + tl.arange(0, BLOCK_LISTS)
    starts = tl.load(indptr + lists, lists < list_count, 0)
    lengths = (tl.load(indptr + lists + 1, lists < list_count, 0) - starts).to(tl.int32)
    max_length = tl.max(lengths)
    low = tl.zeros((BLOCK_LISTS,), values.dtype.element_ty)
    high = low + INFINITY
    while tl.max(high - low) > 0:
        pivot = (low + (high - low) // 2)[:, None]
        counts = tl.zeros((BLOCK_LISTS, BLOCK_VALUES), tl.int32)
        below = counts.to(values.dtype.element_ty)
        above = below + INFINITY
        for start in range(0, max_length, BLOCK_VALUES):
            indices = start + tl.arange(0, BLOCK_VALUES)[None, :]
            block = tl.load(
                values + starts[:, None] + indices, indices < lengths[:, None], INFINITY
            )
            counts += (block <= pivot).to(tl.int32)
            below = tl.where(block <= pivot, tl.maximum(below, block), below)
            above = tl.where(block <= pivot, above, tl.minimum(above, block))
        is_enough = tl.sum(counts, 1) >= k
        high = tl.where(is_enough, tl.max(below, 1), high)
        low = tl.where(is_enough, low, tl.min(above, 1))
    tl.store(output + lists, low, lists < list_count)
