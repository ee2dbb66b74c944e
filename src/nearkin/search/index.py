"""The search interface."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse import csr_array

from nearkin.backends.compiled import CompiledBackend
from nearkin.backends.duplicate_groups import DuplicateGroups, concatenate_groups
from nearkin.backends.results import (
    UNLIMITED,
    ResultHandler,
    SearchParameters,
    SearchResult,
    compute_indptr,
    concatenate_results,
    split_entries,
)
from nearkin.errors import InputError
from nearkin.kernels.metric_spec import LANES
from nearkin.memory import check_memory
from nearkin.metrics.memory_map import MemoryMapGuard
from nearkin.metrics.registry import Metric
from nearkin.metrics.validation import (
    Matrix,
    check_matrix,
    is_large_map,
    is_mapped,
    is_sparse,
    stack_rows,
)
from nearkin.parallel import Executor, ObjectPool
from nearkin.search.default_device import get_default_device
from nearkin.search.duplicates import GroupExclusion
from nearkin.search.filtering import FilteredSearch, MaskedDuplicates, choose_subset_algorithm
from nearkin.search.merging import search_segments, search_with_fallback
from nearkin.search.planner import ALGORITHMS, SearchPlan
from nearkin.search.prepared_query import (
    PreparedQuery,
    ReducerFactory,
    create_knn_reducer,
    is_single_row,
)
from nearkin.search.query_chunks import choose_chunk_size
from nearkin.search.segment import IndexOptions, Segment
lazy from nearkin.backends.cuda.requirements import check_device
lazy from nearkin.container import Json, Tensors
lazy from nearkin.search.approximate import (
    ApproximatePlan,
    ApproximatePlanner,
    Plans,
    SearchFunctions,
)
lazy from nearkin.search.counting import count_in_tree
lazy from nearkin.search.saved_plan import encode_plan

_MAX_PREPARED_QUERY_VALUES = 10**7  # On more training values, a search's set-up is negligible.
_MAX_ROWS = 2_000_000_000  # Back ends store row indices in 32 bits.
_SEGMENT_RATIO = 4  # Appended rows merge with an older segment that is less than this much longer.
_TYPICAL_K = 8


class Index:
    """Training rows that can be searched exactly.

    An index is immutable, may be searched from several threads, and pickles as its rows alone.

    Parameters
    ----------
    train_data : array-like or sparse matrix of shape (row_count, feature_count)
        Copied, unless `copy` is False or it is a large memory map of C-contiguous float32 or
        float64. A search raises if such a map has changed.
    algorithm : str
        A key of `planner.ALGORITHMS`.
    device : {"cpu", "cuda"} or None
        "cuda" overrides `algorithm`, and raises if the GPU cannot search these rows. None is "cpu",
        except within `use_default_device`.
    valid_mask : ndarray of bool or None
        Rows that are False keep their indices but are never neighbors.
    check_magnitude : bool
        False for a shard, whose owner checks the largest `max_abs` of all shards instead.

    Attributes
    ----------
    measured_recall : float or None
        That of the latest search with a `recall`, on its calibration sample.
    convert_held_out : callable or None
        Makes training rows resemble queries, for calibration, if the two differ by construction.
    """

    measured_recall: float | None = None
    convert_held_out: Callable[[np.ndarray], np.ndarray] | None = None

    def __init__(
        self,
        train_data: ArrayLike | Matrix,
        metric: Metric,
        *,
        algorithm: str = "auto",
        device: str | None = None,
        leaf_size: int | None = None,
        valid_mask: np.ndarray | None = None,
        copy: bool = True,
        check_magnitude: bool = True,
        executor: Executor | None = None,
    ) -> None:
        if algorithm not in ALGORITHMS:
            raise InputError(f"algorithm is {algorithm!r}; choose from {', '.join(ALGORITHMS)}")
        device = get_default_device(metric) if device is None else device
        algorithm = algorithm if device == "cpu" else "cuda"
        self.metric, self._options = metric, IndexOptions(metric, algorithm, leaf_size)
        executor = executor or Executor()
        copy = copy or is_mapped(train_data)  # Another process can write to a map.
        data, self.max_abs = check_matrix(train_data, executor, copy=copy, domain=metric.domain)
        if data.shape[0] == 0:
            raise InputError("X has no rows; at least one training row is needed")
        if data.shape[0] > _MAX_ROWS:
            raise InputError(f"X has over {_MAX_ROWS:,} rows; split it with nearkin.dask")
        if check_magnitude:
            metric.check_magnitude(self.max_abs)
        self.feature_count: int = data.shape[1]
        self.is_sparse = is_sparse(data)
        if self.is_sparse and not metric.supports_sparse:
            raise InputError(
                f"Metric '{metric.name}' not valid for sparse input. Use euclidean, manhattan, "
                "cosine or a callable, or pass a dense array."
            )
        if device != "cpu":
            check_device(device, metric, self.is_sparse, self.feature_count)
        if metric.check_train_data:
            metric.check_train_data(data)
        self._set_segments([Segment(data, valid_mask, self._options)], [], executor)

    def _set_segments(
        self, segments: list[Segment], guards: list[MemoryMapGuard], executor: Executor
    ) -> None:
        """Store `segments`, and reset what is derived from them. `guards` may be reused."""
        self._segments = segments
        self.valid_row_count = sum([segment.valid_row_count for segment in segments])
        reusable = {id(guard.rows): guard for guard in guards}
        self._guards = [
            reusable.get(id(segment.train_data)) or MemoryMapGuard(segment.train_data, executor)
            for segment in segments
            if is_large_map(segment.train_data)
        ]
        self._prepared_queries: ObjectPool[PreparedQuery[SearchResult]] = ObjectPool()
        self._duplicates: tuple[list[DuplicateGroups | None], DuplicateGroups | None] = [], None
        self._approximate_planner: ApproximatePlanner | None = None

    def __len__(self) -> int:
        return sum(map(len, self._segments))

    def __getstate__(self) -> dict[str, Any]:
        self._check_memory_maps(Executor())
        return vars(self) | {"_duplicates": None, "_guards": None, "_approximate_planner": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._set_segments(self._segments, [], Executor())  # joblib restores arrays as maps.

    def _check_memory_maps(self, executor: Executor) -> None:
        for guard in self._guards:
            guard.check_unchanged(executor)

    @property
    def valid_mask(self) -> np.ndarray:
        return np.concatenate([segment.valid_mask for segment in self._segments])

    @property
    def train_data(self) -> Matrix:
        self._check_memory_maps(Executor())
        return stack_rows([segment.train_data for segment in self._segments])

    def append_rows(
        self,
        rows: ArrayLike | Matrix,
        valid_mask: np.ndarray | None = None,
        executor: Executor | None = None,
    ) -> Index:
        """Return an index with more rows. Each row is reindexed a logarithmic number of times."""
        executor = executor or Executor()
        self._check_memory_maps(executor)
        matrices = [self._convert_rows(rows, executor, copy=True)]
        masks = [np.ones(matrices[0].shape[0], np.bool_) if valid_mask is None else valid_mask]
        segments = list(self._segments)
        while segments and len(segments[-1]) < _SEGMENT_RATIO * sum(map(len, masks)):
            matrices.insert(0, segments[-1].train_data)
            masks.insert(0, segments.pop().valid_mask)
        segments.append(Segment(stack_rows(matrices), np.concatenate(masks), self._options))
        extended = Index.__new__(Index)  # copy.copy would checksum memory maps again.
        vars(extended).update(vars(self))
        extended._set_segments(segments, self._guards, executor)
        return extended

    def build(self, executor: Executor | None = None) -> None:
        """Build the back ends now, instead of when enough queries have arrived."""
        executor = executor or Executor()
        self._check_memory_maps(executor)
        for segment in self._segments:
            segment.get_plan(None, _TYPICAL_K, executor)

    def encode_plans(self, tensors: Tensors, executor: Executor) -> Json:
        """Build the back ends, return their JSON form, and add their arrays to `tensors`."""
        if self._options.algorithm == "cuda":  # The GPU's index is never saved.
            return [None] * len(self._segments)
        plans = [segment.get_plan(None, _TYPICAL_K, executor) for segment in self._segments]
        return [encode_plan(plan, tensors) for plan in plans]

    def restore_plans(self, description: Json, tensors: Tensors, executor: Executor) -> None:
        """Use the output of `encode_plans` on the same rows, instead of building the back ends."""
        if self._options.algorithm == "cuda":
            return
        for segment, plan in zip(self._segments, description, strict=True):
            segment.restore_plan(plan, tensors, executor)

    def prepare_query[Output](
        self,
        parameters: SearchParameters,
        create_reducer: ReducerFactory[Output],
        allow_duplicates: bool = True,
    ) -> PreparedQuery[Output] | None:
        """Return a reusable one-row search, or None until a dense kernel's index is built.

        Without `allow_duplicates`, also return None if the index collapses duplicate rows.
        """
        if parameters.recall is not None:
            if not self._get_approximate_planner().is_always_exact:
                return None
            self.measured_recall = 1.0
        plan = self._segments[0].built_plan
        if plan is None or not isinstance(plan.backend, CompiledBackend) or self.is_sparse:
            return None
        is_large = len(self) * self.feature_count > _MAX_PREPARED_QUERY_VALUES
        if is_large or self._guards or len(self._segments) > 1:
            return None
        if plan.duplicates and not allow_duplicates:
            return None
        return PreparedQuery(
            plan.backend,
            plan.duplicates,
            self.metric,
            self.feature_count,
            parameters,
            create_reducer,
        )

    def search(
        self,
        queries: ArrayLike | Matrix,
        parameters: SearchParameters,
        handler: ResultHandler,
        executor: Executor | None = None,
        preset_plans: Plans | None = None,
    ) -> None:
        """Pass each query's neighbors to `handler` once: in chunks, in any order and thread.

        Chunks are small however large the ties are, so `handler` should reduce them, not keep them.
        Queries that need a conversion are sliced, and converted a chunk at a time. `preset_plans`
        replace the planner's for some segments.
        """
        executor = executor or Executor()
        self._check_memory_maps(executor)
        matrix: Matrix = queries if hasattr(queries, "ndim") else np.asarray(queries)
        chunk_size = choose_chunk_size(matrix, self.metric, self.is_sparse)
        chunk = self._transform_queries(matrix, 0, chunk_size, executor)
        query_count, done_count, lock = matrix.shape[0], 0, threading.Lock()
        if query_count == 0:
            return
        fallback = None
        if (recall := parameters.recall) is not None:
            preset_plans, _, fallback = self._plan_approximation(
                matrix, parameters, recall, executor
            )
        plans = self._get_plans(chunk, parameters, executor, preset_plans)
        search_chunk = partial(search_segments, self._segments, plans)
        if fallback:
            search_chunk = partial(search_with_fallback, self._segments, fallback, plans)
        duplicates, masked, exclusion = self._get_duplicates(plans), None, None
        if duplicates and parameters.row_mask is not None:
            masked = MaskedDuplicates(duplicates, parameters.row_mask)
            duplicates = masked.groups
        if duplicates and parameters.row_groups is not None and parameters.query_groups is not None:
            exclusion = GroupExclusion(duplicates, parameters.row_groups, parameters.query_groups)
            parameters = exclusion.adjust_parameters(parameters)
        unmasked_parameters = parameters
        if masked:
            parameters = masked.adjust_parameters(parameters)

        def complete_result(offset: int, result: SearchResult) -> None:
            nonlocal done_count
            if masked:
                result = masked.rename_rows(result, unmasked_parameters)
            result.duplicates = duplicates
            if offset:
                result.query_indices = result.query_indices + offset
            if exclusion:
                exclusion.mark_excluded(result)
            handler(result)
            if executor.progress:
                with lock:
                    done_count += len(result.query_indices)
                    executor.progress(done_count, query_count)

        if chunk_size is None:
            search_chunk(chunk, parameters, partial(complete_result, 0), executor)
            return
        for offset in range(0, query_count, chunk_size):
            if offset:
                del chunk
                chunk = self._transform_queries(matrix, offset, chunk_size, executor)
            selected = parameters.select_queries(np.arange(offset, offset + chunk.shape[0]))
            search_chunk(chunk, selected, partial(complete_result, offset), executor)

    def search_knn(
        self,
        queries: ArrayLike | Matrix,
        k: int,
        executor: Executor | None = None,
        row_mask: np.ndarray | None = None,
        recall: float | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and indices of each query's `k` nearest rows, nearest first.

        `row_mask` and `recall` are as in `SearchParameters`. The mask must allow `k` valid rows.
        """
        self.check_k(k)
        if row_mask is None and is_single_row(queries) and not (executor and executor.progress):
            result = self._search_single_row(queries, k, recall)
            if result is not None and len(result.row_indices) == k:
                return result.distances[None], result.row_indices[None]
        query_count = np.shape(queries)[0]
        check_memory(query_count * k * 16, f"{k:,} neighbors for each of {query_count:,} rows")
        distances, indices = np.empty((query_count, k)), np.empty((query_count, k), np.int64)

        def store_result(result: SearchResult) -> None:
            distances[result.query_indices], indices[result.query_indices] = result.to_arrays(k)

        parameters = SearchParameters(k, row_mask=row_mask, recall=recall)
        self.search(queries, parameters, store_result, executor)
        return distances, indices

    def search_radius(
        self,
        queries: ArrayLike | Matrix,
        radius: float | np.ndarray,
        executor: Executor | None = None,
        sort_by_row: bool = False,
    ) -> SearchResult:
        """Return every row within `radius` of each query, nearest first unless `sort_by_row`."""
        chunks, entry_count, executor = [], 0, executor or Executor()

        def store_result(result: SearchResult) -> None:
            nonlocal entry_count
            sizes = result.multiplicities
            entry_count += len(result.row_indices) if sizes is None else int(sizes.sum())
            check_memory(entry_count * 32, "the neighbors within this radius")
            result = result.expand_duplicates()
            chunks.append((result.sort_by_row() if sort_by_row else result).copy())

        parameters = SearchParameters(radius=radius, sort_by_row=sort_by_row)
        self.search(queries, parameters, store_result, executor)
        return concatenate_results(chunks, executor)

    def list_radius_rows(
        self, queries: Matrix, radius: float | np.ndarray, executor: Executor
    ) -> np.ndarray:
        """Return an object array with each query's ascending rows within `radius`.

        Without distances or a concatenation, this needs a quarter of `search_radius`'s memory.
        """
        row_lists, entry_count = np.empty(queries.shape[0], object), 0

        def store_rows(result: SearchResult) -> None:
            nonlocal entry_count
            sizes = result.multiplicities
            entry_count += len(result.row_indices) if sizes is None else int(sizes.sum())
            check_memory(entry_count * 8, "the neighbors within this radius")
            result = result.expand_duplicates().sort_by_row()
            row_lists[result.query_indices] = split_entries(
                result.row_indices.copy(), result.indptr
            )

        self.search(
            queries, SearchParameters(radius=radius, sort_by_row=True), store_rows, executor
        )
        return row_lists

    def count_radius(
        self, queries: np.ndarray, radius: float | np.ndarray, executor: Executor | None = None
    ) -> np.ndarray:
        """Return the number of rows within `radius` of each query, in bounded memory."""
        executor = executor or Executor()
        parameters = SearchParameters(radius=radius, sort_by_row=True)
        if len(self._segments) == 1 and self.feature_count <= LANES and len(queries):
            self._check_memory_maps(executor)
            points = self._transform_queries(queries, 0, None, executor)
            plan = self._segments[0].get_plan(points, parameters.k, executor)
            radii = parameters.get_radii(np.arange(len(queries)))
            if (tree_counts := count_in_tree(plan, points, radii, executor)) is not None:
                return tree_counts
        counts = np.empty(len(queries), np.int64)

        def store_counts(result: SearchResult) -> None:
            sizes = result.multiplicities
            indptr = result.indptr if sizes is None else compute_indptr(sizes)[result.indptr]
            counts[result.query_indices] = np.diff(indptr)

        self.search(queries, parameters, store_counts, executor)
        return counts

    def prefers_brute_force(
        self, allowed_count: int, query_count: int, k: int, speedup: float, executor: Executor
    ) -> bool:
        """Return whether measuring `allowed_count` of the dense rows costs less than any index.

        The caller measures them `speedup` times as fast as the brute-force back end.
        """
        search = FilteredSearch(len(self), self.feature_count, allowed_count, query_count, k)
        plan = self._segments[0].built_plan
        return (
            choose_subset_algorithm(search, plan, executor.thread_count, speedup) == "brute_force"
        )

    def check_k(self, k: int) -> None:
        """Raise unless there are `k` valid training rows."""
        if k > self.valid_row_count:
            raise InputError(f"k is {k}, but there are only {self.valid_row_count} training rows")

    def _search_single_row(
        self, query: np.ndarray, k: int, recall: float | None
    ) -> SearchResult | None:
        prepared = self._prepared_queries.acquire(
            (k, recall),
            lambda: self.prepare_query(
                SearchParameters(k, recall=recall), partial(create_knn_reducer, k)
            ),
        )
        if prepared is None:
            return None
        result = prepared.run(query)
        self._prepared_queries.release((k, recall), prepared)
        return result

    def _convert_rows(
        self, rows: Matrix, executor: Executor, copy: bool, offset: int = 0
    ) -> Matrix:
        """Validate `rows`, as sparse or dense as the training rows. Errors count from `offset`."""
        if not self.metric.is_precomputed and self.is_sparse != is_sparse(rows):
            rows = rows.toarray() if is_sparse(rows) else csr_array(rows)
        rows, _ = check_matrix(rows, executor, copy=copy, domain=self.metric.domain, offset=offset)
        if rows.shape[1] != self.feature_count:
            raise InputError(
                f"X has {rows.shape[1]} columns, but the training rows have {self.feature_count}"
            )
        return rows

    def _transform_queries(
        self, queries: Matrix, offset: int, count: int | None, executor: Executor
    ) -> Matrix:
        """Validate and transform `count` queries from `offset`, or all if `count` is None."""
        if count is not None:
            queries = queries[offset : offset + count]
        return self.metric.transform_rows(self._convert_rows(queries, executor, False, offset))

    def _get_approximate_planner(self) -> ApproximatePlanner:
        if self._approximate_planner is None:
            self._approximate_planner = ApproximatePlanner(self._segments)
        return self._approximate_planner

    def _plan_approximation(
        self, queries: Matrix, parameters: SearchParameters, recall: float, executor: Executor
    ) -> ApproximatePlan:
        """Return the plan that reaches `recall` on these untransformed queries."""

        def take_queries(indices: np.ndarray) -> np.ndarray:
            if isinstance(queries, np.ndarray):
                with suppress(InputError):
                    return self._convert_rows(queries[indices], executor, False)
            # One row at a time: a frame takes only slices, and an error must name the right row.
            rows = (self._convert_rows(queries[i : i + 1], executor, False, i) for i in indices)
            return np.vstack(list(rows))

        functions = SearchFunctions(
            self.search, self.metric.transform_rows, take_queries, self.convert_held_out
        )
        planner = self._get_approximate_planner()
        plan = planner.create_plan(queries.shape[0], parameters, recall, functions, executor)
        self.measured_recall = plan.measured_recall
        return plan

    def _get_plans(
        self,
        queries: Matrix,
        parameters: SearchParameters,
        executor: Executor,
        preset_plans: Plans | None,
    ) -> list[SearchPlan]:
        """Return each segment's plan for these transformed queries."""
        k, row_mask = parameters.k, parameters.row_mask
        pairs = zip(self._segments, preset_plans or repeat(None), strict=False)
        if row_mask is None and k == UNLIMITED:
            return [each.get_radius_plan(queries, parameters, executor) for each in self._segments]
        if row_mask is None:
            return [plan or segment.get_plan(queries, k, executor) for segment, plan in pairs]
        if row_mask.shape != (len(self),) or row_mask.dtype != np.bool_:  # Kernels trust it.
            raise InputError(f"row_mask must be {len(self)} booleans, one for each training row")
        plans = []
        for segment, plan in pairs:
            segment_mask = row_mask[: len(segment)]
            plans.append(plan or segment.get_masked_plan(queries, k, segment_mask, executor))
            row_mask = row_mask[len(segment) :]
        return plans

    def _get_duplicates(self, plans: list[SearchPlan]) -> DuplicateGroups | None:
        """Return the duplicate groups of all segments, cached until a plan changes."""
        if len(plans) == 1:
            return plans[0].duplicates
        parts, cached = [plan.duplicates for plan in plans], self._duplicates
        if parts != cached[0]:
            row_counts = [len(segment) for segment in self._segments]
            self._duplicates = cached = parts, concatenate_groups(parts, row_counts)
        return cached[1]
