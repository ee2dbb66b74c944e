"""What the back ends with a search kernel share: batching, threads, and retries after overflow."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nearkin.backends.base import Backend
from nearkin.backends.results import (
    UNLIMITED,
    ResultHandler,
    SearchParameters,
    SearchResult,
    compute_indptr,
)
from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import DenseMatrix, ScratchArena, get_thread_arena
from nearkin.kernels.metric_spec import POWER
from nearkin.kernels.topk import OVERFLOWED, QueryBatch
from nearkin.metrics.validation import Matrix
from nearkin.parallel import Executor

MAX_CANDIDATES = 1 << 20  # That one thread holds at a time, unless a single query needs more.
_INITIAL_RADIUS_CAPACITY = 512
_FIRST_GROWTH, _LATER_GROWTH = 8, 32  # Of the capacity, for queries that overflow it.
_SECONDS_PER_NEIGHBOR = 5e-8
_MIN_TASK_SECONDS = 2e-4  # Waking a thread, and the Python around a batch, cost half of this.
_MAX_UNINTERRUPTIBLE_SECONDS = 0.3  # For which Ctrl-C may have to wait.
_POWER_SLOWDOWN = 100  # Of an exact Minkowski distance against a Euclidean one.
_NO_GROUPS, _NO_MASK = np.empty(0, np.int64), np.empty(0, np.uint8)


class Attempt(NamedTuple):
    """A kernel, as in `CompiledBackend.bind_kernel`, and its candidates for each query."""

    bind_kernel: Callable[[QueryBatch[Any], int, ScratchArena], Callable[[], Any]]
    capacity: int


class CompiledBackend(Backend):
    """A back end whose kernel searches one batch of queries. Subclasses set the attributes."""

    max_batch_size: int
    max_candidates: int | None = None  # Replaces MAX_CANDIDATES.
    seconds_per_query: float  # A rough estimate for one thread.
    max_seconds_per_query: float = np.inf  # If the index prunes nothing.

    def __init__(self, workload: Workload, executor: Executor) -> None:
        self.row_count, self.spec = workload.row_count, workload.spec
        self.train_data = self.wrap_matrix(workload.train_data)

    @abstractmethod
    def bind_kernel(
        self, batch: QueryBatch[Any], capacity: int, arena: ScratchArena
    ) -> Callable[[], Any]:
        """Return the kernel's call for `batch`, with buffers of `capacity` candidates a query."""

    def get_initial_capacity(self, parameters: SearchParameters) -> int:
        """Return the number of candidates that each query's buffer holds at the first attempt."""
        if parameters.k == UNLIMITED:
            return _INITIAL_RADIUS_CAPACITY
        return 4 * min(parameters.k, self.row_count) + 128

    def order_queries(self, queries: Any, query_count: int, executor: Executor) -> np.ndarray:
        """Return an order of the wrapped queries that groups those with shared neighbors."""
        return np.arange(query_count)

    def wrap_matrix(self, matrix: Matrix) -> Any:
        """Return training rows or queries in the form that the kernel takes."""
        return DenseMatrix.from_array(matrix)

    def create_batch(
        self,
        queries: Any,
        query_indices: np.ndarray,
        radii: np.ndarray,
        parameters: SearchParameters,
        capacity: int,
        executor: Executor,
    ) -> QueryBatch[Any]:
        """Return the kernel's inputs and output buffers for some of the wrapped `queries`."""
        groups = _NO_GROUPS, _NO_GROUPS
        if parameters.row_groups is not None and parameters.query_groups is not None:
            groups = parameters.row_groups, parameters.query_groups[query_indices]
        row_mask = _NO_MASK if parameters.row_mask is None else parameters.row_mask.view(np.uint8)
        k, include_ties, query_count = parameters.k, parameters.include_ties, len(query_indices)
        size = query_count * (capacity if include_ties else min(k, capacity))
        inputs = self.spec, self.train_data, queries, query_indices
        options = int(k), include_ties, parameters.sort_by_row, radii
        outputs = np.empty(query_count, np.int64), np.empty(size), np.empty(size, np.int64)
        return QueryBatch(*inputs, *options, *groups, row_mask, executor.stop_flag, *outputs)

    def search(
        self,
        queries: Matrix,
        parameters: SearchParameters,
        handler: ResultHandler,
        executor: Executor,
    ) -> None:
        wrapped = self.wrap_matrix(queries)
        pending = self.order_queries(wrapped, queries.shape[0], executor)
        radii = parameters.get_radii(pending)
        for attempt in self.list_attempts(parameters, len(pending)):
            overflowed = self._run_attempt(
                attempt, wrapped, pending, radii, parameters, handler, executor
            )
            if not overflowed or executor.stop_flag[0]:
                return
            offsets = np.sort(np.concatenate(overflowed))
            pending, radii = pending[offsets], radii[offsets]

    def list_attempts(self, parameters: SearchParameters, query_count: int) -> Iterator[Attempt]:
        """Yield the attempts of a search. Each gets the queries that overflowed the one before."""
        capacity, growth = self.get_initial_capacity(parameters), _FIRST_GROWTH
        while True:
            capacity = min(capacity, 2 * self.row_count + 8)  # Twice the rows cannot overflow.
            yield Attempt(self.bind_kernel, capacity)
            capacity, growth = growth * capacity, _LATER_GROWTH

    def _run_attempt(
        self,
        attempt: Attempt,
        queries: Any,
        pending: np.ndarray,
        radii: np.ndarray,
        parameters: SearchParameters,
        handler: ResultHandler,
        executor: Executor,
    ) -> list[np.ndarray]:
        """Search the `pending` queries. Return the offsets of those that overflow."""
        (bind_kernel, capacity), overflowed = attempt, []

        def search_batch(part: slice) -> None:
            query_indices = pending[part]
            batch = self.create_batch(
                queries, query_indices, radii[part], parameters, capacity, executor
            )
            bind_kernel(batch, capacity, get_thread_arena())()
            if executor.stop_flag[0]:
                return
            counts = batch.counts
            if counts[counts.argmin()] == OVERFLOWED:
                is_complete = counts != OVERFLOWED
                overflowed.append(np.flatnonzero(~is_complete) + part.start)
                query_indices, counts = query_indices[is_complete], counts[is_complete]
            if len(query_indices):
                indptr = compute_indptr(counts)
                entries = batch.distances[: indptr[-1]], batch.indices[: indptr[-1]]
                handler(SearchResult(query_indices, indptr, *entries))

        query_count, max_candidates = len(pending), self.max_candidates or MAX_CANDIDATES
        batch_size = min(self.max_batch_size, max_candidates // capacity)
        seconds = self.seconds_per_query + _SECONDS_PER_NEIGHBOR * min(parameters.k, capacity // 4)
        min_size = math.ceil(_MIN_TASK_SECONDS / max(seconds, _SECONDS_PER_NEIGHBOR))
        parts = executor.split_range(query_count, batch_size, min_size)
        serial = query_count * seconds < 2 * _MIN_TASK_SECONDS
        max_seconds = query_count / len(parts) * self.max_seconds_per_query
        max_seconds *= _POWER_SLOWDOWN if self.spec.term == POWER else 1
        executor.run_tasks(search_batch, parts, serial, max_seconds < _MAX_UNINTERRUPTIBLE_SECONDS)
        return overflowed
