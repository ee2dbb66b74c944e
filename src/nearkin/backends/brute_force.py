"""Every distance in float64: for few queries, few rows, or a metric that no index prunes."""

from collections.abc import Callable
from typing import NamedTuple

from nearkin.backends.compiled import CompiledBackend
from nearkin.backends.workload import COST_PER_NEIGHBOR, Workload
from nearkin.kernels.arrays import DenseMatrix, ScratchArena
from nearkin.kernels.brute_force import search_brute_force
from nearkin.kernels.decorators import bind_arguments
from nearkin.kernels.topk import CandidateBuffers, QueryBatch
from nearkin.parallel import Executor

_CHUNK_VALUES = 3072  # Of the training rows, which share the L1 cache with a query.
_BATCH_VALUES = 1 << 16  # Of the queries, which stay in the L2 cache.
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 8, 512
_NANOSECONDS_PER_VALUE = 0.16
ROW_OVERHEAD = 24  # The fixed cost of a row's distance, as a number of features.


class EmptyState(NamedTuple):
    """There is no index to save, but a saved plan need not choose its back end again."""


class BruteForceBackend(CompiledBackend):
    state_type, state = EmptyState, EmptyState()

    def __init__(
        self, workload: Workload, executor: Executor, state: EmptyState | None = None
    ) -> None:
        super().__init__(workload, executor)
        self._row_ids, width = workload.row_ids, self.spec.padded_width
        self.max_batch_size = min(max(_BATCH_VALUES // width, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        self.seconds_per_query = self.row_count * (width + ROW_OVERHEAD) * 8e-11
        self.max_seconds_per_query = self.seconds_per_query

    @classmethod
    def supports(cls, workload: Workload) -> bool:
        return workload.has_dense_kernel

    @classmethod
    def estimate_cost(cls, workload: Workload) -> float:
        value_count = workload.row_count * (workload.spec.padded_width + ROW_OVERHEAD)
        return value_count * _NANOSECONDS_PER_VALUE + COST_PER_NEIGHBOR * workload.k

    def bind_kernel(
        self, batch: QueryBatch[DenseMatrix], capacity: int, arena: ScratchArena
    ) -> Callable[[], None]:
        query_count, width = len(batch.query_indices), self.spec.padded_width
        buffers = CandidateBuffers.allocate(query_count, capacity, batch.k, width, arena)
        queries = arena.zeros((query_count, width))
        chunk = arena.zeros((max(_CHUNK_VALUES // width, 4), width))
        return bind_arguments(
            search_brute_force, self.spec.term, batch, buffers, self._row_ids, queries, chunk
        )
