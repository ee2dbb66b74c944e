"""Choosing a back end, and when to build its index. No choice here changes a result."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from nearkin.backends.base import Backend
from nearkin.backends.brute_force import ROW_OVERHEAD, BruteForceBackend
from nearkin.backends.cuda.backend import CudaBackend
from nearkin.backends.duplicate_groups import DuplicateGroups
from nearkin.backends.inverted_index import InvertedIndexBackend
from nearkin.backends.kd_tree import KDTreeBackend
from nearkin.backends.kd_tree_cost import MAX_NARROW_WIDTH
from nearkin.backends.masked_scan import MaskedScanBackend
from nearkin.backends.pairwise import PairwiseBackend
from nearkin.backends.pivot_table import PivotTableBackend
from nearkin.backends.precomputed import PrecomputedBackend
from nearkin.backends.quantized_scan import QuantizedScanBackend
from nearkin.backends.workload import Workload
from nearkin.metrics.validation import is_mapped, is_sparse
from nearkin.parallel import Executor
from nearkin.search.duplicates import find_duplicates

BACKENDS: dict[str, type[Backend]] = {
    "kd_tree": KDTreeBackend,
    "quantized_scan": QuantizedScanBackend,
    "masked_scan": MaskedScanBackend,
    "brute_force": BruteForceBackend,
    "inverted_index": InvertedIndexBackend,
    "pairwise": PairwiseBackend,
    "pivot_table": PivotTableBackend,
    "precomputed": PrecomputedBackend,
    "cuda": CudaBackend,
}
# Each value of `algorithm`, with the back ends that it asks for. The first that supports the
# workload is used; if none does, the choice is automatic. The last four are scikit-learn's values.
ALGORITHMS = {name: [name] for name in BACKENDS} | {
    "auto": [],
    "kd_tree": ["kd_tree", "pivot_table"],
    "ball_tree": ["kd_tree", "pivot_table"],
    "brute": ["quantized_scan", "masked_scan", "brute_force"],
}

# An index costs about as much as this many brute-force queries, or half as many for a narrow tree.
_INDEX_COST_IN_QUERIES = 40
_MAX_CHEAP_TREE_WIDTH = 4
# A repeated call makes further calls likely, so it counts as this many more queries.
_QUERIES_PER_REPEATED_CALL = 20
_MAX_CALLS_WITHOUT_INDEX = 3
_INDEX_FIXED_COST = 1 << 22  # In values compared by brute force.
_MIN_DEDUPLICATED_ROWS = 1000
# A tree copies the rows in float64, so a memory map gets one only if it is narrow or small.
_MAX_MAPPED_TREE_WIDTH, _MAX_MAPPED_TREE_VALUES = 8, 1 << 23


class SearchPlan(NamedTuple):
    """A built back end, and the duplicate groups of which it holds only the representatives."""

    backend: Backend
    duplicates: DuplicateGroups | None = None


@dataclass
class IndexAmortizer:
    """Counts the queries on one set of rows, to tell when building an index has become cheaper."""

    query_count: int = 0
    call_count: int = 0

    def should_build_index(self, workload: Workload, algorithm: str) -> bool:
        """Record a search, and return False if brute force should run it."""
        if not workload.has_dense_kernel:
            return True
        if not workload.row_count:
            return False
        if algorithm != "auto" or workload.queries is None:
            return True
        width: int = workload.train_data.shape[1]
        self.query_count += workload.queries.shape[0]
        self.query_count += _QUERIES_PER_REPEATED_CALL * (self.call_count > 0)
        self.call_count += 1
        discount = 2 if width <= _MAX_CHEAP_TREE_WIDTH else 1
        if discount * self.query_count < _INDEX_COST_IN_QUERIES:
            return False
        value_count = self.query_count * workload.row_count * (width + ROW_OVERHEAD)
        exceeds_fixed_cost = discount**2 * value_count >= _INDEX_FIXED_COST
        return exceeds_fixed_cost or self.call_count > _MAX_CALLS_WITHOUT_INDEX


def create_unindexed_plan(workload: Workload, executor: Executor) -> SearchPlan:
    """Return the plan for dense rows that `IndexAmortizer` does not index yet."""
    return SearchPlan(BruteForceBackend(workload, executor))


def collapse_duplicates(
    workload: Workload, executor: Executor
) -> tuple[Workload, DuplicateGroups | None]:
    """Return a workload of one dense row from each duplicate group, and the groups if any."""
    row_ids = workload.row_ids
    duplicates = find_duplicates(workload.train_data, row_ids, executor)
    if duplicates is not None:
        row_ids = row_ids[duplicates.representatives[row_ids] == row_ids]
        workload = replace(workload, row_ids=row_ids)
    return workload, duplicates


def create_plan(workload: Workload, algorithm: str, executor: Executor) -> SearchPlan:
    """Collapse duplicate rows, then choose and build a back end."""
    duplicates = None
    min_row_count = _MIN_DEDUPLICATED_ROWS if algorithm == "auto" else 1
    is_dense = not (is_sparse(workload.train_data) or workload.metric.is_precomputed)
    if is_dense and workload.row_count >= min_row_count:
        workload, duplicates = collapse_duplicates(workload, executor)
    return SearchPlan(_build_backend(workload, algorithm, executor), duplicates)


def _list_candidates(workload: Workload, algorithm: str) -> list[type[Backend]]:
    """Return the back ends among which cost decides."""
    for name in ALGORITHMS[algorithm]:
        if BACKENDS[name].supports(workload):
            return [BACKENDS[name]]
    automatic = [each for each in BACKENDS.values() if each.is_exact and each.device == "cpu"]
    candidates = [each for each in automatic if each.supports(workload)]
    if KDTreeBackend in candidates:
        train_data = workload.train_data
        if workload.spec.point_width <= MAX_NARROW_WIDTH or workload.is_tiny:
            return [KDTreeBackend]  # Estimating the costs would take longer than it could save.
        is_wide = train_data.shape[1] > _MAX_MAPPED_TREE_WIDTH
        if is_wide and train_data.size > _MAX_MAPPED_TREE_VALUES and is_mapped(train_data):
            candidates.remove(KDTreeBackend)
    return candidates


def _build_backend(workload: Workload, algorithm: str, executor: Executor) -> Backend:
    """Build the candidate with the lowest estimated cost, or the next if that was too low."""
    candidates = _list_candidates(workload, algorithm)
    if len(candidates) > 1:
        costs = {candidate: candidate.estimate_cost(workload) for candidate in candidates}
        candidates.sort(key=costs.__getitem__)
        for candidate, runner_up in pairwise(candidates):
            backend = candidate(workload, executor)
            if backend.confirm_cost(workload, costs[runner_up], executor):
                return backend
            del backend  # Free its memory before the next build.
    return candidates[-1](workload, executor)
