"""Building the k-d tree: split the points in place, group the splits into 8-ary nodes, add boxes.

`columns[c, i]` is split feature c of the i-th point, so a leaf is a short range of each column.

The binary splits need no nodes of their own. A range that is split at position s stores s in one
slot of `splits`. The slot of its lower part is then `s - 1`, and that of its upper part `s`. The
root's slot is the point count, and a leaf's slot holds 0.
"""

import numpy as np

from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.decorators import inlined, kernel, subroutine
from nearkin.kernels.metric_spec import COSINE, LANES, MetricSpec
from nearkin.kernels.points import load_point
from nearkin.kernels.signatures import (
    Float64_2D,
    Float64_4D,
    Int32_1D,
    Int32_3D,
    Int64_1D,
    Int64_2D,
)
from nearkin.kernels.sorting import find_min_max
lazy from nearkin.kernels import simd

SWAP_BATCH_SIZE = 256
MAX_STACK_DEPTH = 64  # Enough, because the smaller part of a range is always split first.

# `nodes[node, child]` is the (START, STOP) of a leaf's points, or (a node's index, INNER_NODE).
START, STOP = range(2)
INNER_NODE = -1
# `boxes[node, column, LOW or HIGH, child]` bounds a child's points. An unused child has LOW = inf.
LOW, HIGH = range(2)


@inlined
def _transpose_rows(
    matrix: np.ndarray, rows: np.ndarray, features: np.ndarray, columns: np.ndarray, first: int
) -> None:
    """Write `matrix[rows][:, features]`, transposed, to `columns[:, first:]`."""
    for column, feature in enumerate(features):
        for i, row in enumerate(rows):
            simd.set_item(columns, (column, first + i), simd.get_item(matrix, (row, feature)))


@kernel
def fill_columns(
    matrix: DenseMatrix,
    row_indices: Int64_1D,
    metric: MetricSpec,
    zero_column: int,
    start: int,
    stop: int,
    split_features: Int64_1D,
    columns: Float64_2D,
    chunk: Float64_2D,
) -> None:
    """Write the `split_features` (m,) of the rows `row_indices[start:stop]`, transposed.

    The output is `columns[:, start:stop]` of `columns` (m, at least stop). `chunk`
    (chunk_size, padded_width) is scratch space.
    """
    simd.disable_unrolling()
    for first in range(start, stop, len(chunk)):
        chunk_size = min(len(chunk), stop - first)
        rows = row_indices[first : first + chunk_size]
        if metric.final_step == COSINE:
            for i, row in enumerate(rows):
                load_point(matrix, row, metric, zero_column, chunk, i)
            for column, feature in enumerate(split_features):
                for i in range(chunk_size):
                    simd.set_item(columns, (column, first + i), simd.get_item(chunk, (i, feature)))
        elif len(matrix.float32):
            _transpose_rows(matrix.float32, rows, split_features, columns, first)
        else:
            _transpose_rows(matrix.float64, rows, split_features, columns, first)


@inlined
def _sample_column(
    columns: np.ndarray, column: int, start: int, count: int, stride: int
) -> tuple[float, float, float]:
    """Return the minimum, maximum and mean of LANES values in every `stride` of a range."""
    minima, maxima = simd.splat(np.inf, LANES), simd.splat(-np.inf, LANES)
    totals, sample_size = simd.splat(0.0, LANES), 0
    for i in range(0, count, stride):
        values = simd.load(columns, (column, start + min(i, count - LANES)), LANES)
        minima, maxima = simd.minimum(minima, values), simd.maximum(maxima, values)
        totals += values
        sample_size += LANES
    return simd.reduce_min(minima), simd.reduce_max(maxima), simd.reduce_add(totals) / sample_size


@inlined
def _select_pivot(columns: np.ndarray, start: int, count: int, stride: int) -> tuple[int, float]:
    """Return the widest column (-1 if all are constant) and a pivot with points on both sides."""
    best_column, best_spread, pivot = -1, 0.0, 0.0
    for column in range(len(columns)):
        low, high, mean = _sample_column(columns, column, start, count, stride)
        if high - low > best_spread:
            # Between the mean, which balances the tree, and the midpoint, which keeps boxes square.
            pivot = (2 * mean + low + high) / 4
            pivot = pivot if low < pivot <= high else high
            best_column, best_spread = column, high - low
    return best_column, pivot


@inlined
def _swap_misplaced(
    array: np.ndarray, offset: int, misplaced: np.ndarray, low: int, high: int, count: int
) -> None:
    """Swap `count` elements at `offset + misplaced[low:]` and `offset + misplaced[high:]`."""
    for i in range(count):
        left = offset + simd.get_item(misplaced, low + i)
        right = offset + simd.get_item(misplaced, high + i)
        value = simd.get_item(array, left)
        simd.set_item(array, left, simd.get_item(array, right))
        simd.set_item(array, right, value)


@inlined
def _list_misplaced(
    columns: np.ndarray,
    column: int,
    start: int,
    stop: int,
    pivot: float,
    is_lower_part: bool,
    misplaced: np.ndarray,
    end: int,
) -> int:
    """Append the positions on the wrong side of `pivot` at `misplaced[end]`; return the new end."""
    for position in range(start, stop):
        simd.set_item(misplaced, end, position)
        end += (simd.get_item(columns, (column, position)) < pivot) != is_lower_part
    return end


@subroutine
def _partition_range(
    columns: np.ndarray, row_ids: np.ndarray, start: int, stop: int, misplaced: np.ndarray
) -> int:
    """Partition a range of more than LANES points, and return the start of its upper part."""
    count = stop - start
    column, pivot = _select_pivot(columns, start, count, max(count // 32, LANES))
    if column < 0:  # The sample is constant, so read every value.
        column, pivot = _select_pivot(columns, start, count, LANES)
    if column < 0:
        return start + count // 2
    split = start
    for position in range(start, stop, LANES):
        below = simd.to_bitmask(simd.load(columns, (column, position), LANES) < pivot)
        split += simd.count_set_bits(below & simd.mask_low_bits(stop - position))
    # Block partitioning: each part lists a batch of its misplaced points, without branches, in
    # `misplaced[low:low_end]` or `misplaced[high:high_end]`, and the two lists are swapped.
    left, right = start, split
    low = low_end = high = high_end = 0
    while (low < low_end or left < split) and (high < high_end or right < stop):
        if low == low_end:
            low, end = 0, min(left + SWAP_BATCH_SIZE, split)
            low_end = _list_misplaced(columns, column, left, end, pivot, True, misplaced, low)
            left = end
        if high == high_end:
            high, end = SWAP_BATCH_SIZE, min(right + SWAP_BATCH_SIZE, stop)
            high_end = _list_misplaced(columns, column, right, end, pivot, False, misplaced, high)
            right = end
        swap_count = min(low_end - low, high_end - high)
        for other in range(len(columns)):
            _swap_misplaced(columns, other * columns.shape[1], misplaced, low, high, swap_count)
        _swap_misplaced(row_ids, 0, misplaced, low, high, swap_count)
        low, high = low + swap_count, high + swap_count
    return split


@kernel
def split_range(
    columns: Float64_2D,
    row_ids: Int32_1D,
    splits: Int32_1D,
    start: int,
    stop: int,
    slot: int,
    leaf_size: int,
    stack: Int64_2D,
    misplaced: Int64_1D,
) -> None:
    """Split the points from `start` to `stop` recursively, until no part exceeds `leaf_size`.

    Permutes that range of `columns` (m, at least n + LANES) and `row_ids` (n,), and writes `splits`
    (n + 1,), in which `slot` is the range's own. `stack` (MAX_STACK_DEPTH, 3) and `misplaced`
    (2 * SWAP_BATCH_SIZE + LANES,) are scratch space.
    """
    depth = 0
    while True:
        if stop - start > leaf_size:
            split = splits[slot] = _partition_range(columns, row_ids, start, stop, misplaced)
            lower, upper = (start, split, split - 1), (split, stop, split)
            smaller, larger = (lower, upper) if split - start < stop - split else (upper, lower)
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = larger
            start, stop, slot = smaller
            depth += 1
        elif depth:
            depth -= 1
            start, stop, slot = stack[depth, 0], stack[depth, 1], stack[depth, 2]
        else:
            return


@inlined
def _get_child_size(nodes: np.ndarray, node: int, child: int) -> int:
    return nodes[node, child, STOP] - nodes[node, child, START]


@inlined
def _set_child(nodes: np.ndarray, node: int, child: int, start: int, stop: int) -> None:
    nodes[node, child, START], nodes[node, child, STOP] = start, stop


@inlined
def _divide_node(
    splits: np.ndarray, leaf_size: int, nodes: np.ndarray, node: int, child_slots: np.ndarray
) -> int:
    """Divide the range in child 0 of `node` among at most LANES children; return their number."""
    # Stop at a size that fills the nodes below, so that the unused children are near the root.
    node_size, target_size = _get_child_size(nodes, node, 0), 5 * leaf_size
    while LANES * target_size < node_size:
        target_size *= LANES
    if 3 * target_size > 2 * node_size:
        target_size //= LANES
    child_count = 1
    while child_count < LANES:
        largest, largest_size = -1, max(target_size, leaf_size)
        for child in range(child_count):
            if _get_child_size(nodes, node, child) > largest_size:
                largest, largest_size = child, _get_child_size(nodes, node, child)
        if largest < 0:
            break
        split = splits[child_slots[largest]]
        _set_child(nodes, node, child_count, split, nodes[node, largest, STOP])
        nodes[node, largest, STOP] = split
        child_slots[largest], child_slots[child_count] = split - 1, split
        child_count += 1
    return child_count


@kernel
def build_nodes(
    splits: Int32_1D, point_count: int, leaf_size: int, nodes: Int32_3D, slots: Int64_1D
) -> tuple[int, int]:
    """Group the binary `splits` (point_count + 1,) into 8-ary nodes, in breadth-first order.

    Writes `nodes` (max_node_count, LANES, 2), and returns the node count and the tree's depth.
    `slots` (max_node_count + LANES,) is scratch space.
    """
    # Until a node is visited, its child 0 holds its whole range, and `slots` that range's slot.
    _set_child(nodes, 0, 0, 0, point_count)
    slots[0], child_slots = point_count, slots[len(nodes) :]
    node, node_count, depth, level_end = 0, 1, 1, 1
    while node < node_count:
        if node == level_end:
            depth, level_end = depth + 1, node_count
        child_slots[0] = slots[node]
        child_count = _divide_node(splits, leaf_size, nodes, node, child_slots)
        for child in range(LANES):
            start, stop = nodes[node, child, START], nodes[node, child, STOP]
            if child >= child_count:
                _set_child(nodes, node, child, 0, 0)
            elif stop - start > leaf_size:
                _set_child(nodes, node_count, 0, start, stop)
                slots[node_count] = child_slots[child]
                _set_child(nodes, node, child, node_count, INNER_NODE)
                node_count += 1
        node += 1
    return node_count, depth


@inlined
def load_box_bounds(boxes: np.ndarray, node: int, column: int, side: int) -> simd.Vector:
    """Load `boxes[node, column, side]`: the LOW or HIGH bound of each child in one column."""
    return simd.load(boxes, ((node * boxes.shape[1] + column) * 2 + side) * LANES, LANES)


@kernel
def fill_boxes(
    columns: Float64_2D, nodes: Int32_3D, first_column: int, stop_column: int, boxes: Float64_4D
) -> None:
    """Write some columns of the bounding boxes of all children, from the leaves to the root.

    The output is `boxes[:, first_column:stop_column]` of `boxes` (node_count, m, 2, LANES), for
    `columns` (m, at least n + LANES) and `nodes` (node_count, LANES, 2).
    """
    simd.disable_unrolling()
    for node in range(len(nodes) - 1, -1, -1):
        for child in range(LANES):
            start, stop = nodes[node, child, START], nodes[node, child, STOP]
            for column in range(first_column, stop_column):
                if stop == INNER_NODE:
                    low = simd.reduce_min(load_box_bounds(boxes, start, column, LOW))
                    high = simd.reduce_max(load_box_bounds(boxes, start, column, HIGH))
                else:
                    offset = column * columns.shape[1] + start
                    low, high = find_min_max(columns, offset, stop - start)
                boxes[node, column, LOW, child], boxes[node, column, HIGH, child] = low, high
