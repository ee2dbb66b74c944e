"""The k-d tree back end, for data of low intrinsic dimension."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.backends.compiled import Attempt, CompiledBackend
from nearkin.backends.kd_tree_cost import (
    compute_query_cost,
    estimate_tree_cost,
    select_split_features,
)
from nearkin.backends.results import SearchParameters
from nearkin.backends.state_validation import check_kd_tree
from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import (
    DenseMatrix,
    ScratchArena,
    allocate_aligned,
    get_thread_arena,
    round_up,
)
from nearkin.kernels.decorators import bind_arguments
from nearkin.kernels.kd_tree_build import (
    MAX_STACK_DEPTH,
    SWAP_BATCH_SIZE,
    build_nodes,
    fill_boxes,
    fill_columns,
    split_range,
)
from nearkin.kernels.kd_tree_packets import Packets, search_packets
from nearkin.kernels.kd_tree_query import MAX_CHUNK_SIZE, KDTree, TreeWorkspace, search_kd_tree
from nearkin.kernels.metric_spec import (
    BOX_BOUNDED_TERMS,
    COSINE,
    LANES,
    NORM_TERMS,
    ZERO_QUERY_COLUMN,
    ZERO_ROW_COLUMN,
)
from nearkin.kernels.topk import CandidateBuffers, QueryBatch
from nearkin.parallel import Executor

_DEFAULT_LEAF_SIZE = 30  # As in scikit-learn.
_LEAF_SIZE_FACTOR = 1.7  # Makes the default the fastest size.
_MIN_TASK_VALUES, _MAX_TASK_POINTS = 1 << 15, 1 << 20
_TRANSPOSE_CHUNK_SIZE = 32
_QUERY_LEAF_SIZE = 128  # The queries of such a leaf find the same training leaves in the cache.
_MAX_CACHED_VALUES = 1 << 15  # A tree of these stays in the cache in any order of the queries.
_MAX_ORDERED_VALUES = 1 << 22  # Of the queries that are ordered at a time.
_COST_DISCOUNT = 1.15  # Estimates err, and a tree is the cheaper error: it is faster to build.
_ROWS_PER_LEAF = 32  # On average.
_HARMLESS_COST_RATIO = 4  # No trial is run if visiting every leaf would cost less than this.
_TRIAL_QUERIES, _QUERIES_PER_TRIAL_ROUND, _MAX_TRIAL_ROUNDS = 12, 768, 20
# By feature count: the most rows for each query at which packets are faster than single queries.
_MAX_ROWS_PER_PACKET_QUERY = {1: 16, 2: 16, 3: 8, 4: 2}
_MIN_PACKET_QUERIES, _MAX_PACKET_K = 1024, 32


class _PointRange(NamedTuple):
    """A range of points, and the slot of `splits` that records where it is split."""

    start: int
    stop: int
    slot: int

    @property
    def size(self) -> int:
        return self.stop - self.start


def _split_points(
    columns: np.ndarray, row_ids: np.ndarray, leaf_size: int, executor: Executor
) -> np.ndarray:
    """Permute `columns` and `row_ids` into leaf order; return `splits` (see `kd_tree_build`)."""
    point_count = len(row_ids)
    splits = np.zeros(point_count + 1, np.int32)

    def split_until(part: _PointRange, max_size: int) -> None:
        stack = np.empty((MAX_STACK_DEPTH, 3), np.int64)
        misplaced = np.empty(2 * SWAP_BATCH_SIZE + LANES, np.int64)
        split_range(columns, row_ids, splits, *part, max_size, stack, misplaced)

    root = _PointRange(0, point_count, point_count)
    min_task_size = max(_MIN_TASK_VALUES // len(columns), leaf_size)
    if point_count < 2 * min_task_size:
        split_until(root, leaf_size)
        return splits
    task_size = min(point_count // (2 * executor.thread_count), _MAX_TASK_POINTS)
    task_size = max(task_size, min_task_size)
    # Split each large range once, in parallel, until there are enough ranges for all threads.
    small_parts: list[_PointRange] = []
    large_parts = [root]
    while large_parts:
        executor.run_tasks(lambda part: split_until(part, part.size - 1), large_parts)
        parents, large_parts = large_parts, []
        for start, stop, slot in parents:
            split = splits.item(slot)
            for part in _PointRange(start, split, split - 1), _PointRange(split, stop, split):
                (large_parts if part.size > task_size else small_parts).append(part)
    small_parts.sort(key=lambda part: -part.size)
    executor.run_tasks(lambda part: split_until(part, leaf_size), small_parts)
    return splits


def _is_same_matrix(left: DenseMatrix, right: DenseMatrix) -> bool:
    """Return whether two matrices are views of the same rows."""
    return all(
        a.shape == b.shape and (a.size == 0 or np.may_share_memory(a[:1], b[:1]))
        for a, b in zip(left, right, strict=True)
    )


class TreeState(NamedTuple):
    tree: KDTree
    depth: int


class KDTreeBackend(CompiledBackend):
    """A k-d tree with 8-ary nodes, over the features that are worth splitting."""

    max_batch_size = 8192
    state_type = TreeState

    def __init__(
        self, workload: Workload, executor: Executor, state: TreeState | None = None
    ) -> None:
        super().__init__(workload, executor)
        if state is None:
            self.split_features = select_split_features(workload)
            leaf_size = min(int(workload.leaf_size or _DEFAULT_LEAF_SIZE), self.row_count)
            leaf_size = max(round(_LEAF_SIZE_FACTOR * leaf_size), LANES)
            state = TreeState(*self._build_tree(workload.row_ids, leaf_size, executor))
        else:
            check_kd_tree(*state, workload)
            self.split_features = state.tree.split_features
        self.state, self._tree, self._depth = state, state.tree, state.depth
        self.seconds_per_query = 5e-8 * len(self.split_features) ** 1.5
        self.max_seconds_per_query = self.row_count * self.spec.point_width * 5e-11

    def _load_columns(
        self, matrix: DenseMatrix, row_indices: np.ndarray, zero_column: int, executor: Executor
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' split features, transposed and zero-padded, and their int32 indices.

        For cosine, an all-zero row gets a 1 in the extra feature `zero_column`; see `metric_spec`.
        """
        point_count, features = len(row_indices), self.split_features
        # The padding allows a whole vector load at the end. The length is an odd number of cache
        # lines, which keeps the columns in different cache sets.
        length = round_up(point_count, 2 * LANES) + MAX_CHUNK_SIZE + LANES
        columns, row_ids = np.empty((len(features), length)), np.empty(point_count, np.int32)
        columns[:, point_count:] = 0

        def fill_part(part: slice) -> None:
            chunk = np.zeros((_TRANSPOSE_CHUNK_SIZE, self.spec.padded_width))
            source = matrix, row_indices, self.spec, zero_column
            fill_columns(*source, part.start, part.stop, features, columns, chunk)
            row_ids[part] = row_indices[part]

        executor.run_chunks(fill_part, point_count, max(_MIN_TASK_VALUES // len(features), 1))
        return columns, row_ids

    def _build_tree(
        self, row_indices: np.ndarray, leaf_size: int, executor: Executor
    ) -> tuple[KDTree, int]:
        """Return the tree over the training rows `row_indices`, and its depth."""
        columns, row_ids = self._load_columns(
            self.train_data, row_indices, ZERO_ROW_COLUMN, executor
        )
        splits = _split_points(columns, row_ids, leaf_size, executor)
        max_node_count = np.count_nonzero(splits) + 1
        nodes = np.empty((max_node_count, LANES, 2), np.int32)
        slots = np.empty(max_node_count + LANES, np.int64)
        node_count, depth = build_nodes(splits, self.row_count, leaf_size, nodes, slots)
        nodes = nodes[:node_count].copy()
        boxes = allocate_aligned((node_count, len(columns), 2, LANES), allocate=np.empty)
        executor.run_chunks(
            lambda part: fill_boxes(columns, nodes, part.start, part.stop, boxes),
            len(columns),
            4 * _MIN_TASK_VALUES // self.row_count,
        )
        return KDTree(self.split_features, columns, row_ids, nodes, boxes), depth

    @classmethod
    def supports(cls, workload: Workload) -> bool:
        return workload.has_dense_kernel and workload.metric.term in BOX_BOUNDED_TERMS

    @classmethod
    def estimate_cost(cls, workload: Workload) -> float:
        return estimate_tree_cost(workload) / _COST_DISCOUNT

    def confirm_cost(self, workload: Workload, max_cost: float, executor: Executor) -> bool:
        """Count the work of a few of the queries or, without enough, of some sampled rows.

        The estimate sees neither structure finer than its sample nor queries unlike the rows. Rare
        queries can take most of the time, so a long job gets several rounds.
        """
        max_cost *= _COST_DISCOUNT
        compute_cost = partial(compute_query_cost, workload, len(self.split_features))
        worst_leaf_count = self.row_count / _ROWS_PER_LEAF
        if compute_cost(worst_leaf_count, worst_leaf_count) < _HARMLESS_COST_RATIO * max_cost:
            return True
        queries, indices, round_count = self.train_data, workload.sample_ids, 1
        if workload.queries is not None and len(workload.queries) >= _TRIAL_QUERIES:
            queries, indices = self.wrap_matrix(workload.queries), np.arange(len(workload.queries))
            round_count = len(indices) // (_QUERIES_PER_TRIAL_ROUND * executor.thread_count)
            round_count = min(max(round_count, 1), _MAX_TRIAL_ROUNDS)
        indices = indices[:: len(indices) // (round_count * _TRIAL_QUERIES)]
        parameters, total_cost = SearchParameters(workload.k), 0.0
        capacity = self.get_initial_capacity(parameters)
        for round_index in range(round_count):
            trial = indices[round_index::round_count].copy()
            radii = parameters.get_radii(trial)
            batch = self.create_batch(queries, trial, radii, parameters, capacity, executor)
            leaf_count, candidate_count = self.bind_kernel(batch, capacity, get_thread_arena())()
            total_cost += compute_cost(leaf_count / len(trial), candidate_count / len(trial))
            if total_cost > round_count * max_cost:
                return False
        return True

    def order_queries(
        self, queries: DenseMatrix, query_count: int, executor: Executor
    ) -> np.ndarray:
        """Return the queries in the leaf order of a k-d tree over them."""
        if query_count == self.row_count and _is_same_matrix(queries, self.train_data):
            return self._tree.row_ids.astype(np.int64)
        order = np.arange(query_count)
        if query_count > 4 * _QUERY_LEAF_SIZE and self._tree.columns.size > _MAX_CACHED_VALUES:
            step = max(_MAX_ORDERED_VALUES // len(self.split_features), _QUERY_LEAF_SIZE)
            for part in np.split(order, range(step, query_count, step)):
                columns, query_indices = self._load_columns(
                    queries, part, ZERO_QUERY_COLUMN, executor
                )
                _split_points(columns, query_indices, _QUERY_LEAF_SIZE, executor)
                part[:] = query_indices
                del columns  # Free its memory before the next part's is allocated.
        return order

    def list_attempts(self, parameters: SearchParameters, query_count: int) -> Iterator[Attempt]:
        """Start with packets of queries if they are dense, and nothing limits the k neighbors."""
        spec, radius = self.spec, parameters.radius
        if (
            query_count >= _MIN_PACKET_QUERIES
            and query_count * _MAX_ROWS_PER_PACKET_QUERY.get(spec.point_width, 0) >= self.row_count
            and spec.term in NORM_TERMS
            and spec.final_step != COSINE
            and len(self.split_features) == spec.feature_count
            and parameters.k <= _MAX_PACKET_K
            and np.all(radius == np.inf)
            and parameters.row_groups is None
            and parameters.row_mask is None
        ):
            yield Attempt(self._bind_packet_kernel, parameters.k)
        yield from super().list_attempts(parameters, query_count)

    def _bind_packet_kernel(
        self, batch: QueryBatch[DenseMatrix], capacity: int, arena: ScratchArena
    ) -> Callable[[], None]:
        """Return the call of `search_packets`. This reorders `batch.query_indices` in place."""
        query_indices, executor = batch.query_indices, Executor(1)
        columns, order = self._load_columns(
            batch.queries, query_indices, ZERO_QUERY_COLUMN, executor
        )
        splits = _split_points(columns, order, LANES, executor)
        query_indices[:] = order
        packets = Packets.allocate(columns, splits, self.row_count, batch.k, arena)
        workspace = TreeWorkspace.allocate(LANES, self._depth, arena)
        return bind_arguments(search_packets, self.spec.term, batch, self._tree, packets, workspace)

    def bind_kernel(
        self, batch: QueryBatch[DenseMatrix], capacity: int, arena: ScratchArena
    ) -> Callable[[], tuple[int, int]]:
        width = self.spec.padded_width
        workspace = TreeWorkspace.allocate(width, self._depth, arena)
        buffers = CandidateBuffers.allocate(1, capacity, batch.k, width, arena)
        return bind_arguments(search_kd_tree, self.spec.term, batch, buffers, self._tree, workspace)
