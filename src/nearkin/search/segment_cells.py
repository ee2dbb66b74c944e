"""A segment's cells: whether they can beat an exact search, and building them once."""

import os
import threading
from functools import cached_property
from typing import NamedTuple

from nearkin.backends.cell_scan import CellScanBackend
from nearkin.backends.duplicate_groups import DuplicateGroups
from nearkin.backends.kd_tree import KDTreeBackend
from nearkin.backends.quantized_scan import QuantizedScanBackend
from nearkin.backends.workload import COST_PER_NEIGHBOR, Workload
from nearkin.parallel import Executor
from nearkin.search.planner import collapse_duplicates

_MIN_ROWS = 4096
# Whether cells exist must not depend on the searches so far. So the build is assumed to serve this
# many queries for each row, as an exact index is.
_QUERIES_PER_ROW = 0.25


class CellPlan(NamedTuple):
    """As `SearchPlan`."""

    backend: CellScanBackend
    duplicates: DuplicateGroups | None


class SegmentCells:
    """The cells of the rows of `workload`. Costs are in nanoseconds for each query."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._plan: CellPlan | None = None
        self._locks: dict[int, threading.Lock] = {}

    @cached_property
    def is_worth_building(self) -> bool:
        """Whether probing the fewest cells would pay for building them."""
        workload = self._workload
        if workload.row_count < _MIN_ROWS or not CellScanBackend.supports(workload):
            return False
        build_cost = CellScanBackend.estimate_build_cost(workload) / _QUERIES_PER_ROW
        return self.estimate_min_cost(workload.k, 1.0) + build_cost < self._exact_cost

    @cached_property
    def _exact_cost(self) -> float:
        backends = QuantizedScanBackend, KDTreeBackend
        return min(backend.estimate_cost(self._workload) for backend in backends)

    def estimate_exact_cost(self, k: int, allowed_fraction: float) -> float:
        """Return the cost of an exact search, which indexes a mask's rows alone if that pays."""
        return self._exact_cost * allowed_fraction + COST_PER_NEIGHBOR * k

    def estimate_min_cost(self, k: int, allowed_fraction: float) -> float:
        """Return the cost of an approximate search if the rows suit it perfectly."""
        neighbor_count = k / max(allowed_fraction, 1 / self._workload.row_count)
        return CellScanBackend.estimate_min_cost(self._workload, neighbor_count)

    def get_plan(self, executor: Executor) -> CellPlan:
        """Return the cells, which the first call builds."""
        if self._plan is not None:
            return self._plan
        # One lock for each process, since a fork may copy a lock that another thread holds.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._plan is None:
                workload, duplicates = collapse_duplicates(self._workload, executor)
                self._plan = CellPlan(CellScanBackend(workload, executor), duplicates)
            return self._plan
