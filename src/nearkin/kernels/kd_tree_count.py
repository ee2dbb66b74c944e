"""Counting the rows within a radius in a k-d tree. A box that is wholly inside counts at once.

The tree must hold every feature, and at most LANES of them, so that a sum from left to right is the
order of `metric_spec`. Rounding is monotonic, so such sums over a box's nearest and farthest
corners bound the reduced distance of each of its points.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.decorators import inlined, kernel, specialized_kernel
from nearkin.kernels.distance import (
    add_error_margin,
    combine_terms,
    compute_terms,
    distance_to_rdist,
    rdist_to_distance,
)
from nearkin.kernels.kd_tree_build import HIGH, INNER_NODE, LOW, START, STOP, load_box_bounds
from nearkin.kernels.kd_tree_query import KDTree
from nearkin.kernels.metric_spec import ABSOLUTE, LANES, MAXIMUM, SQUARE, MetricSpec
from nearkin.kernels.points import load_row
from nearkin.kernels.signatures import Float64_1D, Float64_2D, Int64_1D, Int64_2D
lazy from nearkin.kernels import simd

COUNTED_TERMS = SQUARE, ABSOLUTE, MAXIMUM


class CountedTree(NamedTuple):
    """A tree, and the number of rows that each of its parts stands for."""

    tree: KDTree
    sizes: Int64_1D  # By row id: the size of the row's duplicate group. Empty without groups.
    child_counts: Int64_2D  # (node_count, LANES), from `fill_child_counts`.


class RadiusBounds(NamedTuple):
    """A radius, and the reduced distances that are certainly inside and possibly inside it."""

    radius: float
    inner: float
    outer: float


@kernel
def fill_child_counts(counted: CountedTree) -> None:
    """Write `counted.child_counts`, from the leaves to the root."""
    tree = counted.tree
    for node in range(len(tree.nodes) - 1, -1, -1):
        for child in range(LANES):
            start, stop, count = tree.nodes[node, child, START], tree.nodes[node, child, STOP], 0
            if stop == INNER_NODE:
                for grandchild in range(LANES):
                    count += counted.child_counts[start, grandchild]
            elif len(counted.sizes):
                for position in range(start, stop):
                    count += counted.sizes[tree.row_ids[position]]
            else:
                count = stop - start
            counted.child_counts[node, child] = count


@inlined
def _classify_boxes(
    term: int, tree: KDTree, node: int, point: np.ndarray, bounds: RadiusBounds
) -> tuple[int, int]:
    """Return the bitmasks of the children that are wholly inside, and that may be partly so."""
    simd.disable_unrolling()
    nearest = farthest = simd.splat(0.0, LANES)
    for column in range(len(tree.columns)):
        value = simd.splat(simd.get_item(point, column), LANES)
        low = load_box_bounds(tree.boxes, node, column, LOW)
        high = load_box_bounds(tree.boxes, node, column, HIGH)
        clamped = simd.minimum(simd.maximum(value, low), high)
        nearest = combine_terms(term, nearest, compute_terms(term, 0.0, clamped, value))
        low_terms = compute_terms(term, 0.0, low, value)
        high_terms = compute_terms(term, 0.0, high, value)
        farthest = combine_terms(term, farthest, simd.maximum(low_terms, high_terms))
    is_used = load_box_bounds(tree.boxes, node, 0, LOW) < np.inf
    inside = simd.to_bitmask(is_used & (farthest <= bounds.inner))
    return inside, simd.to_bitmask(is_used & (nearest <= bounds.outer)) & ~inside


@inlined
def _count_leaf(
    term: int,
    metric: MetricSpec,
    counted: CountedTree,
    start: int,
    stop: int,
    point: np.ndarray,
    bounds: RadiusBounds,
) -> int:
    """Return the number of rows within the radius among the points from `start` to `stop`."""
    simd.disable_unrolling()
    tree, count = counted.tree, 0
    for first in range(start, stop, LANES):
        rdists = simd.splat(0.0, LANES)
        for column in range(len(tree.columns)):
            values = simd.load(tree.columns, (column, first), LANES)
            value = simd.splat(simd.get_item(point, column), LANES)
            rdists = combine_terms(term, rdists, compute_terms(term, 0.0, values, value))
        valid = simd.mask_low_bits(stop - first)
        inside = simd.to_bitmask(rdists <= bounds.inner) & valid
        undecided = simd.to_bitmask(rdists <= bounds.outer) & valid & ~inside
        while undecided:
            bit = undecided & -undecided
            undecided ^= bit
            rdist = simd.reduce_min(simd.blend(rdists, ~bit, np.inf))
            if rdist_to_distance(metric, rdist) <= bounds.radius:
                inside |= bit
        if len(counted.sizes) == 0:
            count += simd.count_set_bits(inside)
            continue
        while inside:
            row = simd.get_int(tree.row_ids, first + simd.find_lowest_bit(inside))
            count += simd.get_item(counted.sizes, row)
            inside &= inside - 1
    return count


@specialized_kernel(COUNTED_TERMS)
def count_kd_tree(
    term: int,
    metric: MetricSpec,
    counted: CountedTree,
    queries: DenseMatrix,
    query_indices: Int64_1D,
    radii: Float64_1D,
    counts: Int64_1D,
    point: Float64_2D,
    stack: Int64_1D,
) -> None:
    """For each i in `query_indices`, write to `counts[i]` the number of rows within `radii[i]`.

    `point` (1, LANES) and `stack` (LANES * tree_depth,) are scratch space.
    """
    simd.disable_unrolling()
    tree = counted.tree
    for query in query_indices:
        load_row(queries, query, point, 0)
        rdist = distance_to_rdist(metric, radii[query])
        inner = rdist / metric.error_factor - metric.error_floor
        bounds = RadiusBounds(radii[query], inner, add_error_margin(term, metric, rdist))
        stack[0], stack_size, count = 0, 1, 0
        while stack_size:
            stack_size -= 1
            node = stack[stack_size]
            inside, crossing = _classify_boxes(term, tree, node, point, bounds)
            while inside:
                count += simd.get_item(counted.child_counts, (node, simd.find_lowest_bit(inside)))
                inside &= inside - 1
            while crossing:
                child = simd.find_lowest_bit(crossing)
                crossing &= crossing - 1
                start = simd.get_int(tree.nodes, (node, child, START))
                stop = simd.get_int(tree.nodes, (node, child, STOP))
                if stop == INNER_NODE:
                    stack[stack_size] = start
                    stack_size += 1
                else:
                    count += _count_leaf(term, metric, counted, start, stop, point, bounds)
        counts[query] = count
