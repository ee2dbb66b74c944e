"""A range of training rows, with its own index."""

import os
import threading
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearkin.backends.radius_scan import RadiusScanBackend, is_radius_large
from nearkin.backends.results import UNLIMITED, SearchParameters
from nearkin.backends.workload import Workload
from nearkin.metrics.registry import Metric
from nearkin.metrics.validation import Matrix, is_sparse
from nearkin.parallel import Executor
from nearkin.search.filtering import (
    FilteredSearch,
    choose_algorithm_by_probing,
    choose_subset_algorithm,
    create_subset_plan,
)
from nearkin.search.planner import IndexAmortizer, SearchPlan, create_plan, create_unindexed_plan
lazy from nearkin.container import Json, Tensors
lazy from nearkin.search.saved_plan import decode_plan
lazy from nearkin.search.segment_cells import SegmentCells

_RADIUS_SEARCH_K = 16  # The number of neighbors that a radius is assumed to hold.


class IndexOptions(NamedTuple):
    metric: Metric
    algorithm: str
    leaf_size: int | None


class Segment:
    """The index is built once the queries so far have paid for it, and is never pickled."""

    def __init__(
        self, train_data: Matrix, valid_mask: np.ndarray | None, options: IndexOptions
    ) -> None:
        self.train_data, self._valid_mask, self._options = train_data, valid_mask, options
        self.valid_row_count = len(self) if valid_mask is None else int(valid_mask.sum())
        self.built_plan: SearchPlan | None = None
        self._amortizer, self._temporary_row_count = IndexAmortizer(), 0
        self._locks: dict[int, threading.Lock] = {}

    def __len__(self) -> int:
        return int(self.train_data.shape[0])

    def __reduce__(self) -> tuple[object, ...]:
        return Segment, (self.train_data, self._valid_mask, self._options)

    @property
    def valid_mask(self) -> np.ndarray:
        return np.ones(len(self), np.bool_) if self._valid_mask is None else self._valid_mask

    @cached_property
    def _transformed_data(self) -> Matrix:
        return self._options.metric.transform_rows(self.train_data)

    @cached_property
    def _row_ids(self) -> np.ndarray:
        mask = self._valid_mask
        return np.arange(len(self)) if mask is None else np.flatnonzero(mask)

    @cached_property
    def cells(self) -> SegmentCells | None:
        """The index for searches with a target recall. A search on the GPU is always exact."""
        if self._options.algorithm == "cuda":
            return None
        return SegmentCells(Workload(self._transformed_data, self._row_ids, self._options.metric))

    def restore_plan(self, description: Json, tensors: Tensors, executor: Executor) -> None:
        """Take the plan from `saved_plan.encode_plan` as built, unless it is out of date."""
        workload = Workload(self._transformed_data, self._row_ids, self._options.metric)
        self.built_plan = decode_plan(description, tensors, workload, executor)
        del self._row_ids

    def get_masked_plan(
        self, queries: Matrix, k: int, row_mask: np.ndarray, executor: Executor
    ) -> SearchPlan:
        """Return the plan for a search with `row_mask`: of the allowed rows alone, if cheaper."""
        metric, algorithm, leaf_size = self._options
        if algorithm != "auto" or metric.term is None or is_sparse(self.train_data):
            return self.get_plan(queries, k, executor)
        if self._valid_mask is not None:
            row_mask = row_mask & self._valid_mask
        k, data = _RADIUS_SEARCH_K if k == UNLIMITED else k, self._transformed_data
        search = FilteredSearch(
            len(self), data.shape[1], int(np.count_nonzero(row_mask)), queries.shape[0], k
        )
        if self.built_plan is None and self._temporary_row_count > len(self):
            self.get_plan(queries, k, executor)  # It may cost less than more temporary indexes.
        subset_algorithm = choose_subset_algorithm(search, self.built_plan, executor.thread_count)
        if subset_algorithm is None:
            plan = self.get_plan(queries, k, executor)
            subset_algorithm = choose_algorithm_by_probing(
                search, plan, queries, row_mask, executor
            )
            if subset_algorithm is None:
                return plan
        self._temporary_row_count += search.allowed_count * (subset_algorithm != "brute_force")
        workload = Workload(data, np.flatnonzero(row_mask), metric, k, queries, leaf_size)
        return create_subset_plan(workload, subset_algorithm, self.built_plan, executor)

    def get_radius_plan(
        self, queries: Matrix, parameters: SearchParameters, executor: Executor
    ) -> SearchPlan:
        """Return the plan for an unlimited k: without the index, if the radius holds many rows."""
        plan, data = self.get_plan(queries, parameters.k, executor), self._transformed_data
        metric = self._options.metric
        if self._options.algorithm not in ("auto", "brute") or not self.valid_row_count:
            return plan
        if not is_radius_large(data, metric, queries, parameters, executor):
            return plan
        row_ids = np.flatnonzero(self.valid_mask)
        if plan.duplicates is not None:
            row_ids = row_ids[plan.duplicates.representatives[row_ids] == row_ids]
        return plan._replace(backend=RadiusScanBackend(Workload(data, row_ids, metric), executor))

    def get_plan(self, queries: Matrix | None, k: int, executor: Executor) -> SearchPlan:
        """Return the plan for these transformed queries; None stands for very many."""
        if self.built_plan is not None:
            return self.built_plan
        metric, algorithm, leaf_size = self._options
        k = _RADIUS_SEARCH_K if k == UNLIMITED else k
        workload = Workload(self._transformed_data, self._row_ids, metric, k, queries, leaf_size)
        if not self._amortizer.should_build_index(workload, algorithm):
            return create_unindexed_plan(workload, executor)
        # One lock for each process, since a fork may copy a lock that another thread holds.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self.built_plan is None:
                self.built_plan = create_plan(workload, algorithm, executor)
                vars(self).pop("_row_ids", None)  # The back end keeps what it needs of them.
            return self.built_plan
