"""Searching the k-d tree. One vector holds the eight boxes of a node, or a chunk of a leaf."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.arrays import DenseMatrix, ScratchArena
from nearkin.kernels.decorators import inlined, specialized_kernel
from nearkin.kernels.distance import combine_terms, compute_rdist, compute_row_rdist, compute_terms
from nearkin.kernels.kd_tree_build import HIGH, INNER_NODE, LOW, START, STOP, load_box_bounds
from nearkin.kernels.metric_spec import (
    BOX_BOUNDED_TERMS,
    COSINE,
    LANES,
    ZERO_QUERY_COLUMN,
    ZERO_ROW_COLUMN,
)
from nearkin.kernels.points import load_point, prefetch_row
from nearkin.kernels.rerank import compact_candidates, finalize_query
from nearkin.kernels.signatures import (
    Float64_1D,
    Float64_2D,
    Float64_4D,
    Int32_1D,
    Int32_3D,
    Int64_1D,
)
from nearkin.kernels.topk import (
    CandidateBuffers,
    QueryBatch,
    get_threshold,
    push_candidate,
    reset_slot,
)
lazy from nearkin.kernels import simd
lazy from nearkin.kernels.simd import UNROLLED_LANES as CHUNK_SIZE

MAX_CHUNK_SIZE = 32  # CHUNK_SIZE depends on the target, so arrays are allocated for its maximum.

_RANKED_LANES = 16
_PREFETCH_DISTANCE = 4  # Queries.
_FRAME_SIZE = 2 * LANES  # A node's LANES child distances and their minimum, padded for alignment.
_PROJECTED_QUERY, _QUERY, _ROW = range(3)  # The rows of `TreeWorkspace.points`.
_SLOT = 0  # Queries run one at a time, in the only slot of the candidate buffers.
_HAS_EXACT_BOUNDS = True


class KDTree(NamedTuple):
    """A k-d tree over n points; `kd_tree_build` describes the layout.

    The tree stores only the m `split_features`. If there are others, its reduced distances are
    lower bounds, and each row that they do not prune is read from the training data.
    """

    split_features: Int64_1D  # (m,)
    columns: Float64_2D  # (m, at least n + MAX_CHUNK_SIZE)
    row_ids: Int32_1D  # (n,)
    nodes: Int32_3D  # (node_count, LANES, 2)
    boxes: Float64_4D  # (node_count, m, 2, LANES)


class TreeWorkspace(NamedTuple):
    """The scratch space of one search."""

    points: Float64_2D  # (3, padded_width): the query's split features, the query, and a row.
    chunk_rdists: Float64_1D  # (MAX_CHUNK_SIZE,)
    stack_nodes: Int64_1D  # (tree_depth,): the current node's ancestors,
    stack_rdists: Float64_1D  # (tree_depth * _FRAME_SIZE,): and their unvisited children.

    @classmethod
    def allocate(cls, padded_width: int, tree_depth: int, arena: ScratchArena) -> TreeWorkspace:
        """Allocate the workspace for a tree of `tree_depth` levels."""
        rdists = arena.empty((MAX_CHUNK_SIZE + tree_depth * _FRAME_SIZE,))
        points, stack_nodes = arena.zeros((3, padded_width)), np.empty(tree_depth, np.int64)
        return cls(points, rdists[:MAX_CHUNK_SIZE], stack_nodes, rdists[MAX_CHUNK_SIZE:])


@inlined
def get_child_offset(node: int, child: int) -> int:
    """Return the flat index of `nodes[node, child]`."""
    return 2 * (node * LANES + child)


@inlined
def push_frame(
    workspace: TreeWorkspace, depth: int, node: int, child_rdists: simd.Vector, min_rdist: float
) -> None:
    simd.set_item(workspace.stack_nodes, depth, node)
    simd.store(workspace.stack_rdists, depth * _FRAME_SIZE, child_rdists)
    simd.set_item(workspace.stack_rdists, depth * _FRAME_SIZE + LANES, min_rdist)


@inlined
def pop_frame(workspace: TreeWorkspace, depth: int) -> tuple[int, simd.Vector, float]:
    return (
        simd.get_item(workspace.stack_nodes, depth),
        simd.load(workspace.stack_rdists, depth * _FRAME_SIZE, LANES),
        simd.get_item(workspace.stack_rdists, depth * _FRAME_SIZE + LANES),
    )


@inlined
def _compute_box_rdists(
    term: int, p: float, tree: KDTree, node: int, points: np.ndarray
) -> simd.Vector:
    """Return the query's reduced distance to each child's box; infinity for an unused child."""
    simd.disable_unrolling()
    simd.prefetch(tree.nodes, get_child_offset(node, 0))
    rdists = simd.splat(0.0, LANES)
    is_unused = load_box_bounds(tree.boxes, node, 0, LOW) == np.inf
    for column in range(len(tree.columns)):
        value = simd.splat(simd.get_item(points, (_PROJECTED_QUERY, column)), LANES)
        low = load_box_bounds(tree.boxes, node, column, LOW)
        high = load_box_bounds(tree.boxes, node, column, HIGH)
        clamped = simd.minimum(simd.maximum(value, low), high)
        rdists = combine_terms(term, rdists, compute_terms(term, p, clamped, value))
    return simd.where(is_unused, np.inf, rdists)


@inlined
def _compute_column_terms(
    term: int, p: float, columns: np.ndarray, start: int, points: np.ndarray, slot: int, column: int
) -> simd.Vector:
    values = simd.load(columns, (column, start), CHUNK_SIZE)
    query_value = simd.get_item(points, (slot, column))
    return compute_terms(term, p, values, simd.splat(query_value, CHUNK_SIZE))


@inlined
def compute_chunk_rdists(
    term: int, p: float, columns: np.ndarray, start: int, points: np.ndarray, slot: int
) -> simd.Vector:
    """Return the reduced distances from `points[slot]` to `columns[:, start:start + CHUNK_SIZE]`.

    They are summed in the order of `metric_spec`.
    """
    simd.disable_unrolling()
    rdists, column_count = simd.splat(0.0, CHUNK_SIZE), len(columns)
    for lane in range(min(column_count, LANES)):
        sums = _compute_column_terms(term, p, columns, start, points, slot, lane)
        for column in range(lane + LANES, column_count, LANES):
            terms = _compute_column_terms(term, p, columns, start, points, slot, column)
            sums = combine_terms(term, sums, terms)
        rdists = combine_terms(term, rdists, sums)
    return rdists


@inlined
def _bound_kth_lane(rdists: simd.Vector, k: int, scratch: np.ndarray) -> float:
    """Return a close upper bound on the k-th smallest lane, for k up to _RANKED_LANES."""
    minima, ranks = simd.fold_min(rdists, _RANKED_LANES), simd.splat(0.0, _RANKED_LANES)
    simd.store(scratch, 0, minima)
    for lane in range(_RANKED_LANES):
        ranks += simd.where(minima < simd.get_item(scratch, lane), 0.0, 1.0)
    return simd.reduce_min(simd.where(ranks < k, np.inf, minima))


@inlined
def _compute_full_rdist(term: int, batch: QueryBatch, points: np.ndarray, row: int) -> float:
    """Return the query's reduced distance to a training row, over all features."""
    metric = batch.metric
    if metric.final_step != COSINE:
        return compute_row_rdist(term, metric.p, points, _QUERY, batch.train_data, row)
    load_point(batch.train_data, row, metric, ZERO_ROW_COLUMN, points, _ROW)
    return compute_rdist(term, metric.p, points, _QUERY, points, _ROW)


@inlined
def _push_lanes(
    term: int,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    tree: KDTree,
    workspace: TreeWorkspace,
    query: int,
    chunk_start: int,
    bitmask: int,
) -> None:
    """Push the points of the chunk at `chunk_start` whose bits are set in `bitmask`."""
    has_all_features = len(tree.split_features) >= batch.metric.feature_count
    to_prefetch = 0 if has_all_features else bitmask
    while to_prefetch:
        position = chunk_start + simd.find_lowest_bit(to_prefetch)
        prefetch_row(batch.train_data, simd.get_int(tree.row_ids, position))
        to_prefetch &= to_prefetch - 1
    while bitmask:
        lane = simd.find_lowest_bit(bitmask)
        bitmask &= bitmask - 1
        rdist = simd.get_item(workspace.chunk_rdists, lane)
        row = simd.get_int(tree.row_ids, chunk_start + lane)
        if not has_all_features:
            rdist = _compute_full_rdist(term, batch, workspace.points, row)
        if push_candidate(term, batch, buffers, _SLOT, row, rdist, rdist):
            compact_candidates(term, _HAS_EXACT_BOUNDS, batch, buffers, _SLOT, query)


@inlined
def _search_leaf(
    term: int,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    tree: KDTree,
    workspace: TreeWorkspace,
    query: int,
    start: int,
    stop: int,
) -> int:
    """Push the points from `start` to `stop` that are within the threshold; return their number."""
    simd.disable_unrolling()
    push_count = 0
    for chunk_start in range(start, stop, CHUNK_SIZE):
        simd.prefetch(tree.row_ids, chunk_start)
        rdists = compute_chunk_rdists(
            term, batch.metric.p, tree.columns, chunk_start, workspace.points, _PROJECTED_QUERY
        )
        pending = simd.to_bitmask(rdists <= get_threshold(buffers, _SLOT))
        pending &= simd.mask_low_bits(stop - chunk_start)
        if not pending:
            continue
        # If many points pass, as in a query's first leaf, pushing the nearest k prunes the others.
        selected = pending
        if batch.k <= _RANKED_LANES and simd.count_set_bits(pending) > batch.k + 4:
            valid = simd.where(simd.mask_first_lanes(rdists, stop - chunk_start), rdists, np.inf)
            kth_rdist = _bound_kth_lane(valid, batch.k, workspace.chunk_rdists)
            selected &= simd.to_bitmask(rdists <= kth_rdist)
        simd.store(workspace.chunk_rdists, 0, rdists)
        while selected:
            pending &= ~selected
            push_count += simd.count_set_bits(selected)
            _push_lanes(term, batch, buffers, tree, workspace, query, chunk_start, selected)
            rdists = simd.load(workspace.chunk_rdists, 0, CHUNK_SIZE)
            selected = pending & simd.to_bitmask(rdists <= get_threshold(buffers, _SLOT))
    return push_count


@inlined
def _load_query(batch: QueryBatch, tree: KDTree, points: np.ndarray, query: int) -> None:
    """Write the query and its split features to `points`, and prefetch a later query."""
    query_indices = batch.query_indices
    later_query = min(query + _PREFETCH_DISTANCE, len(query_indices) - 1)
    prefetch_row(batch.queries, query_indices[later_query])
    load_point(batch.queries, query_indices[query], batch.metric, ZERO_QUERY_COLUMN, points, _QUERY)
    for column in range(len(tree.split_features)):
        value = simd.get_item(points, (_QUERY, simd.get_item(tree.split_features, column)))
        simd.set_item(points, (_PROJECTED_QUERY, column), value)


@specialized_kernel(BOX_BOUNDED_TERMS)
def search_kd_tree(
    term: int,
    batch: QueryBatch[DenseMatrix],
    buffers: CandidateBuffers,
    tree: KDTree,
    workspace: TreeWorkspace,
) -> tuple[int, int]:
    """Search `tree` depth first for each query, visiting the nearest child first.

    Writes the results in `batch`; `buffers`, with one slot, and `workspace` are scratch space.
    Returns the number of leaves visited and of candidates pushed.
    """
    simd.disable_unrolling()
    leaf_count = push_count = offset = 0
    for query in range(len(batch.query_indices)):
        if batch.stop_flag[0]:
            break
        _load_query(batch, tree, workspace.points, query)
        reset_slot(term, batch, buffers, _SLOT, query)
        depth = node = 0
        while depth >= 0:
            child_rdists = _compute_box_rdists(term, batch.metric.p, tree, node, workspace.points)
            min_rdist = simd.reduce_min(child_rdists)
            while True:  # Visit leaves and backtrack, until there is a new node to descend into.
                if min_rdist > get_threshold(buffers, _SLOT):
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
                if stop == INNER_NODE:
                    push_frame(workspace, depth, node, child_rdists, min_rdist)
                    depth, node = depth + 1, start
                    break
                leaf_count += 1
                push_count += _search_leaf(
                    term, batch, buffers, tree, workspace, query, start, stop
                )
        offset = finalize_query(term, _HAS_EXACT_BOUNDS, batch, buffers, _SLOT, query, offset)
    return leaf_count, push_count
