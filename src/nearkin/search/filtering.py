"""Searching the rows that a mask allows. No choice here changes a result."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.backends.brute_force import ROW_OVERHEAD
from nearkin.backends.duplicate_groups import DuplicateGroups
from nearkin.backends.kd_tree import KDTreeBackend
from nearkin.backends.quantized_scan import QuantizedScanBackend
from nearkin.backends.results import SearchParameters, SearchResult
from nearkin.backends.sampling import sample_rows
from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import round_up
from nearkin.kernels.metric_spec import SQUARE
from nearkin.kernels.scan.isa import TILE_QUERIES, select_tile
from nearkin.metrics.validation import Matrix
from nearkin.parallel import Executor
from nearkin.search.planner import SearchPlan, create_plan, create_unindexed_plan
lazy from nearkin.backends.scan_subset import select_scan_rows

REPACK = "repack"  # The algorithm that copies the allowed rows' codes out of a built scan.

# The cost model, in nanoseconds of one thread, from timings of 100,000 rows of 384 features.
_DIRECT_VALUE_COST, _GATHER_VALUE_COST = 0.17, 0.17  # For each query, and once for all of them.
_LOAD_VALUE_COST = 0.7
_SCAN_VALUE_COST = 0.0095  # Times the tile's relative cost.
_MASKED_HIT_COST = 100  # For each excluded row that is nearer than the k-th allowed one.
_BLOCKED_ROW_COST = 4  # For each excluded row, which a blocked query may have to visit.
_BUILD_FIXED_COST, _BUILD_ROW_COST, _BUILD_VALUE_COST = 8e5, 100, 2.5
# Otherwise a temporary index is a scan: the planner would expect later queries to pay for it.
_MAX_PLANNED_WIDTH, _MIN_PLANNED_QUERIES = 16, 1000
_MAX_TEMPORARY_FRACTION = 0.75  # Above it, the gain is less than the error of the cost model.
_REPACK_FIXED_COST, _REPACK_ROW_COST = 8e5, 3  # On one thread.
_REPACK_READ_COST, _REPACK_WRITE_COST, _ROWS_PER_CACHE_LINE = 0.12, 0.15, 16  # For each byte.
_PROBE_COUNT, _MAX_PROBE_K = 32, 1024


class FilteredSearch(NamedTuple):
    """The size of a search of `allowed_count` of `row_count` dense rows."""

    row_count: int
    width: int
    allowed_count: int
    query_count: int
    k: int
    # Of the queries whose nearest rows are all excluded, as under a filter on their own features.
    blocked_fraction: float = 0.0


def choose_subset_algorithm(
    search: FilteredSearch,
    plan: SearchPlan | None,
    thread_count: int,
    direct_speedup: float | None = None,
) -> str | None:
    """Return the algorithm for the allowed rows alone, or None to mask the index of all rows.

    `plan` is that index, if it is built. With `direct_speedup`, the caller has a faster brute force
    than the back end, which also divides the rows among threads.
    """
    row_count, width, allowed_count, query_count, k, blocked_fraction = search
    fraction, row_values = max(allowed_count, 1) / row_count, width + ROW_OVERHEAD
    query_cost = (
        row_count * row_values * _SCAN_VALUE_COST * select_tile(SQUARE, width).relative_cost
    )
    # A scan computes whole tiles, and each thread has its own queries.
    charged_count = round_up(query_count, TILE_QUERIES * thread_count)
    if plan is not None and isinstance(plan.backend, KDTreeBackend):
        query_cost, charged_count = plan.backend.seconds_per_query * 1e9, query_count
    hit_cost = _MASKED_HIT_COST * min(k / fraction, row_count)
    hit_cost += _BLOCKED_ROW_COST * blocked_fraction * (row_count - allowed_count)
    build_cost = _BUILD_FIXED_COST * thread_count
    build_cost += allowed_count * (_BUILD_ROW_COST + _BUILD_VALUE_COST * width)
    if direct_speedup:
        direct_value_cost = (_GATHER_VALUE_COST + _DIRECT_VALUE_COST * query_count) / direct_speedup
    else:  # Each thread loads every row, without a prefetch.
        direct_value_cost = _LOAD_VALUE_COST * thread_count
        direct_value_cost += _DIRECT_VALUE_COST * round_up(query_count, thread_count)
    if fraction > _MAX_TEMPORARY_FRACTION and not blocked_fraction:
        build_cost = np.inf
    is_planned = width <= _MAX_PLANNED_WIDTH or query_count >= _MIN_PLANNED_QUERIES
    temporary_algorithm = "auto" if is_planned else "quantized_scan"
    costs = {
        "brute_force": allowed_count * row_values * direct_value_cost,
        None: charged_count * query_cost + query_count * hit_cost,
        temporary_algorithm: build_cost + charged_count * query_cost * fraction,
    }
    if plan and isinstance(plan.backend, QuantizedScanBackend) and plan.duplicates is None:
        # A projection has fewer columns than the rows.
        code_bytes = plan.backend.packed_codes.words.nbytes / row_count
        scan_cost = charged_count * query_cost * min((code_bytes + ROW_OVERHEAD) / row_values, 1)
        read_fraction = min(_ROWS_PER_CACHE_LINE * fraction, 1)
        byte_cost = _REPACK_READ_COST * read_fraction + _REPACK_WRITE_COST * fraction
        repack_cost = (_REPACK_FIXED_COST + _REPACK_ROW_COST * row_count) * thread_count
        costs[None] = scan_cost + query_count * hit_cost
        if fraction <= _MAX_TEMPORARY_FRACTION:
            costs[REPACK] = repack_cost + row_count * code_bytes * byte_cost + scan_cost * fraction
    return min(costs, key=costs.__getitem__)


def choose_algorithm_by_probing(
    search: FilteredSearch,
    plan: SearchPlan,
    queries: Matrix,
    row_mask: np.ndarray,
    executor: Executor,
) -> str | None:
    """Try some queries if `plan` is a tree, and choose as `choose_subset_algorithm` does.

    A blocked query visits a tree's excluded rows until it finds others, which can take a thousand
    times as long as a usual one.
    """
    choose = partial(choose_subset_algorithm, plan=plan, thread_count=executor.thread_count)
    if not isinstance(plan.backend, KDTreeBackend):
        return None
    if choose(search._replace(blocked_fraction=1.0)) is None:
        return None
    # Under a mask that is unrelated to the features, these rows hold about 16 allowed ones.
    probe_k = min(16 * search.row_count // max(search.allowed_count, 1), _MAX_PROBE_K)
    probes = queries[sample_rows(np.arange(search.query_count), _PROBE_COUNT)]
    is_blocked: list[np.bool_] = []

    def record_result(result: SearchResult) -> None:
        has_allowed_rows = np.logical_or.reduceat(row_mask[result.row_indices], result.indptr[:-1])
        is_blocked.extend(~has_allowed_rows)

    plan.backend.search(probes, SearchParameters(probe_k), record_result, executor)
    return choose(search._replace(blocked_fraction=float(np.mean(is_blocked))))


def create_subset_plan(
    workload: Workload, algorithm: str, plan: SearchPlan | None, executor: Executor
) -> SearchPlan:
    """Return a plan for one search, by an algorithm from `choose_subset_algorithm`."""
    if algorithm == "brute_force" or not workload.row_count:
        return create_unindexed_plan(workload, executor)
    if algorithm == REPACK and plan and isinstance(plan.backend, QuantizedScanBackend):
        row_mask = np.zeros(len(workload.train_data), np.bool_)
        row_mask[workload.row_ids] = True
        return SearchPlan(select_scan_rows(plan.backend, row_mask, executor))
    return create_plan(workload, algorithm, executor)


class MaskedDuplicates:
    """Applies a row mask to a search of duplicate groups, whose representatives it may exclude.

    A back end searches the representative of every group that has an allowed row. The result then
    names the group by its first allowed row instead.
    """

    def __init__(self, duplicates: DuplicateGroups, row_mask: np.ndarray) -> None:
        row_count, allowed_rows = len(row_mask), np.flatnonzero(row_mask)
        searched_rows = duplicates.representatives[allowed_rows]
        self._first_allowed = np.full(row_count, row_count)
        np.minimum.at(self._first_allowed, searched_rows, allowed_rows)
        representatives = np.arange(row_count)
        representatives[allowed_rows] = self._first_allowed[searched_rows]
        self.groups = DuplicateGroups(representatives)  # Of the allowed rows.

    def adjust_parameters(self, parameters: SearchParameters) -> SearchParameters:
        """Return the parameters for the back ends."""
        row_groups, row_mask = parameters.row_groups, self._first_allowed < len(self._first_allowed)
        if row_groups is not None:
            row_groups = row_groups.take(self._first_allowed, mode="clip")
        # Tied groups are ranked by their representatives, which may be excluded, so all are needed.
        return replace(parameters, row_groups=row_groups, row_mask=row_mask, include_ties=True)

    def rename_rows(self, result: SearchResult, parameters: SearchParameters) -> SearchResult:
        """Return a back end's `result` in terms of `groups`, for the unadjusted `parameters`."""
        entries = result.query_offsets, result.distances, self._first_allowed[result.row_indices]
        return SearchResult.from_candidates(result.query_indices, *entries, parameters)
