"""Searching the k-d tree for a *packet* of up to LANES nearby queries at once, one in each lane.

A packet descends the tree once, and collects neighbors without branches: a point's *key* is its
reduced distance with its position in the lowest bits, and each lane keeps its k + 1 smallest keys
in order. Keys are within a relative `key_error` of the reduced distances. So if each of those k + 1
exceeds the bound (`_bound_keys`) of the one before, the first k are the neighbors, in order and
without ties. Any other query is marked as OVERFLOWED, and left to `kd_tree_query`.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.arrays import DenseMatrix, ScratchArena
from nearkin.kernels.decorators import inlined, specialized_kernel
from nearkin.kernels.distance import compute_terms, rdist_to_distance
from nearkin.kernels.kd_tree_build import HIGH, INNER_NODE, LOW, START, STOP, load_box_bounds
from nearkin.kernels.kd_tree_query import (
    KDTree,
    TreeWorkspace,
    get_child_offset,
    pop_frame,
    push_frame,
)
from nearkin.kernels.metric_spec import LANES, NORM_TERMS, SQUARE, MetricSpec
from nearkin.kernels.signatures import Float64_2D, Int32_1D, Int64_2D
from nearkin.kernels.topk import OVERFLOWED, QueryBatch
lazy from nearkin.kernels import simd
lazy from nearkin.kernels.float_bits import replace_low_bits

_MIN_KEY = 2.0**-1000  # Added to each reduced distance, so that no key is subnormal.
_MAX_FLOAT = float(np.finfo(np.float64).max)
# A packet that spans more leaves than this, plus k, costs more than its queries would alone.
_MAX_LEAF_COUNT = 40
_MIN_TRIAL_QUERIES = 64  # After these, the kernel gives up if it completed less than half.


class Packets(NamedTuple):
    """The queries of a batch in packets, and the scratch space of one packet."""

    columns: Float64_2D  # (m, at least query_count + LANES): the queries, transposed.
    starts: Int32_1D  # (packet_count + 1,): the first query of each packet.
    position_mask: int  # The bits of a key that hold a position.
    key_error: float
    values: Float64_2D  # (m, LANES): a packet's queries. Unused lanes repeat the first.
    box: Float64_2D  # (m, 2): their LOW and HIGH in each column.
    keys: Float64_2D  # (k + 1, LANES)
    key_bits: Int64_2D  # A view of `keys`.

    @classmethod
    def allocate(
        cls, columns: np.ndarray, splits: np.ndarray, row_count: int, k: int, arena: ScratchArena
    ) -> Packets:
        """Make a packet of each leaf that `splits` records; see `kd_tree_build`."""
        bounds = np.array([0, len(splits) - 1], np.int32)
        starts = np.sort(np.concatenate([bounds, splits.compress(splits != 0)]))
        position_count, keys = 1 << row_count.bit_length(), arena.empty((k + 1, LANES))
        key_error = (position_count + 16) * 2.0**-52  # With the rounding of a sum from _MIN_KEY.
        values, box = arena.empty((len(columns), LANES)), np.empty((len(columns), 2))
        return cls(
            columns, starts, position_count - 1, key_error, values, box, keys, keys.view(np.int64)
        )


@inlined
def _bound_keys(metric: MetricSpec, packets: Packets, keys: simd.Vector) -> simd.Vector:
    """Return the key or reduced distance above which a row is farther than the row of `keys`."""
    factor = simd.splat(metric.error_factor * (1 + 4 * packets.key_error), LANES)
    return factor * (keys + metric.error_floor)


@inlined
def _compute_gap_terms(
    term: int, packets: Packets, column: int, low: simd.Vector, high: simd.Vector
) -> simd.Vector:
    """Return the term of the gap between the packet's box and each interval in one column."""
    below = low - simd.get_item(packets.box, 2 * column + HIGH)
    above = simd.splat(simd.get_item(packets.box, 2 * column + LOW), LANES) - high
    gaps = simd.maximum(simd.maximum(below, above), 0.0)
    return gaps * gaps if term == SQUARE else gaps


@inlined
def _compute_box_rdists(term: int, tree: KDTree, packets: Packets, node: int) -> simd.Vector:
    """Return the reduced distance from the packet's box to each child's; infinity if unused."""
    simd.prefetch(tree.nodes, get_child_offset(node, 0))
    rdists = simd.splat(0.0, LANES)
    for column in range(len(tree.columns)):
        low = load_box_bounds(tree.boxes, node, column, LOW)
        high = load_box_bounds(tree.boxes, node, column, HIGH)
        rdists += _compute_gap_terms(term, packets, column, low, high)
    return rdists


@inlined
def _is_child_needed(
    term: int, tree: KDTree, packets: Packets, node: int, child: int, thresholds: simd.Vector
) -> bool:
    """Return whether a child's box is within the threshold of any query."""
    rdists = simd.splat(0.0, LANES)
    for column in range(len(tree.columns)):
        values = simd.load(packets.values, column * LANES, LANES)
        low = simd.get_item(tree.boxes, (node, column, LOW, child))
        high = simd.get_item(tree.boxes, (node, column, HIGH, child))
        rdists += compute_terms(term, 2.0, simd.minimum(simd.maximum(values, low), high), values)
    return simd.to_bitmask(rdists <= thresholds) != 0


@inlined
def _insert_point(term: int, tree: KDTree, packets: Packets, position: int) -> None:
    """Insert the key of the point at `position` into each lane's list."""
    rdists = simd.splat(_MIN_KEY, LANES)
    for column in range(len(tree.columns)):
        value = simd.splat(simd.get_item(tree.columns, (column, position)), LANES)
        rdists += compute_terms(term, 2.0, value, simd.load(packets.values, column * LANES, LANES))
    keys = replace_low_bits(rdists, packets.position_mask, position)
    for offset in range(0, packets.keys.size, LANES):
        current = simd.load(packets.keys, offset, LANES)
        simd.store(packets.keys, offset, simd.minimum(keys, current))
        keys = simd.maximum(keys, current)


@inlined
def _search_leaf(
    term: int, tree: KDTree, packets: Packets, start: int, stop: int, threshold: float
) -> None:
    """Insert those of up to 64 points from `start` that are within `threshold` of the box."""
    bitmask = 0
    simd.prefetch(tree.row_ids, start)
    simd.prefetch(tree.row_ids, stop - 1)
    for first in range(start, stop, LANES):
        rdists = simd.splat(0.0, LANES)
        for column in range(len(tree.columns)):
            values = simd.load(tree.columns, (column, first), LANES)
            rdists += _compute_gap_terms(term, packets, column, values, values)
        bitmask |= simd.to_bitmask(rdists <= threshold) << (first - start)
    bitmask &= simd.mask_low_bits(stop - start)
    while bitmask:
        _insert_point(term, tree, packets, start + simd.find_lowest_bit(bitmask))
        bitmask &= bitmask - 1


@inlined
def _load_packet(packets: Packets, start: int, count: int) -> None:
    for column in range(len(packets.values)):
        values = simd.load(packets.columns, (column, start), LANES)
        first = simd.get_item(packets.columns, (column, start))
        values = simd.where(simd.mask_first_lanes(values, count), values, first)
        simd.store(packets.values, column * LANES, values)
        simd.set_item(packets.box, 2 * column + LOW, simd.reduce_min(values))
        simd.set_item(packets.box, 2 * column + HIGH, simd.reduce_max(values))
    for offset in range(0, packets.keys.size, LANES):
        simd.store(packets.keys, offset, simd.splat(np.inf, LANES))


@inlined
def _search_packet(
    term: int, batch: QueryBatch, tree: KDTree, packets: Packets, workspace: TreeWorkspace
) -> int:
    """Fill `packets.keys`, and return a bitmask of the lanes whose keys give their neighbors."""
    thresholds, max_threshold = simd.splat(np.inf, LANES), _MAX_FLOAT
    depth = node = leaf_count = 0
    while depth >= 0:
        child_rdists = _compute_box_rdists(term, tree, packets, node)
        min_rdist = simd.reduce_min(child_rdists)
        while True:  # As in `search_kd_tree`.
            if min_rdist > max_threshold:
                depth -= 1
                if depth < 0:
                    break
                node, child_rdists, min_rdist = pop_frame(workspace, depth)
                continue
            child = simd.find_lowest_bit(simd.to_bitmask(child_rdists == min_rdist))
            start = simd.get_int(tree.nodes, get_child_offset(node, child) + START)
            stop = simd.get_int(tree.nodes, get_child_offset(node, child) + STOP)
            child_rdists = simd.blend(child_rdists, 1 << child, np.inf)
            min_rdist = simd.reduce_min(child_rdists)
            if leaf_count and not _is_child_needed(term, tree, packets, node, child, thresholds):
                continue
            if stop == INNER_NODE:
                push_frame(workspace, depth, node, child_rdists, min_rdist)
                depth, node = depth + 1, start
                break
            for first in range(start, stop, 64):
                _search_leaf(term, tree, packets, first, min(first + 64, stop), max_threshold)
            leaf_count += 1
            if leaf_count > _MAX_LEAF_COUNT + batch.k:
                return 0
            kth_keys = simd.load(packets.keys, (batch.k - 1) * LANES, LANES)
            thresholds = _bound_keys(batch.metric, packets, kth_keys)
            max_threshold = min(simd.reduce_max(thresholds), _MAX_FLOAT)
    bitmask = -1
    for offset in range(0, batch.k * LANES, LANES):
        bounds = _bound_keys(batch.metric, packets, simd.load(packets.keys, offset, LANES))
        bitmask &= simd.to_bitmask(bounds < simd.load(packets.keys, offset + LANES, LANES))
    return bitmask


@inlined
def _write_neighbors(
    term: int, batch: QueryBatch, tree: KDTree, packets: Packets, lane: int, offset: int
) -> None:
    """Write the exact distances and the rows of the first k keys in `lane` at `offset`."""
    for rank in range(batch.k):
        position = simd.get_item(packets.key_bits, rank * LANES + lane) & packets.position_mask
        rdist = 0.0
        for column in range(len(tree.columns)):
            difference = simd.get_item(tree.columns, (column, position))
            difference -= simd.get_item(packets.values, column * LANES + lane)
            rdist += difference * difference if term == SQUARE else abs(difference)
        simd.set_item(batch.distances, offset + rank, rdist_to_distance(batch.metric, rdist))
        simd.set_item(batch.indices, offset + rank, simd.get_item(tree.row_ids, position))


@specialized_kernel(NORM_TERMS)
def search_packets(
    term: int,
    batch: QueryBatch[DenseMatrix],
    tree: KDTree,
    packets: Packets,
    workspace: TreeWorkspace,
) -> None:
    """Write k neighbors, or OVERFLOWED, for each query in `batch`.

    `tree` must hold all features, at most LANES, and `batch` no radius, groups, mask or cosine.
    """
    simd.disable_unrolling()
    batch.counts[:] = OVERFLOWED
    done_count = 0
    for packet in range(len(packets.starts) - 1):
        start, stop = packets.starts[packet], packets.starts[packet + 1]
        if batch.stop_flag[0] or start > 2 * done_count + _MIN_TRIAL_QUERIES:
            return
        _load_packet(packets, start, stop - start)
        bitmask = _search_packet(term, batch, tree, packets, workspace)
        for lane in range(stop - start):
            if bitmask >> lane & 1:
                _write_neighbors(term, batch, tree, packets, lane, done_count * batch.k)
                batch.counts[start + lane] = batch.k
                done_count += 1
