"""The back end for a radius that holds so many rows that an index would only add work."""

from collections.abc import Callable

import numpy as np

from nearkin.backends.compiled import CompiledBackend
from nearkin.backends.results import SearchParameters
from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import DenseMatrix, ScratchArena
from nearkin.kernels.decorators import bind_arguments
from nearkin.kernels.metric_spec import LANES, NORM_TERMS
from nearkin.kernels.radius_scan import BLOCK_SIZE, scan_radius
from nearkin.kernels.topk import CandidateBuffers, QueryBatch
from nearkin.metrics.registry import Metric
from nearkin.metrics.validation import Matrix
from nearkin.parallel import Executor

_MAX_OUTPUT_ENTRIES = 1 << 24  # Of a batch. Only the pages of those within the radius are touched.
_MIN_BATCH_SIZE = 4  # A batch transposes the rows, which costs about as much as this many queries.
_MIN_QUERY_COUNT, _MIN_ROW_COUNT = 64, 2048  # A smaller search does not pay for the estimate.
_SAMPLED_QUERIES, _SAMPLED_ROWS = 16, 256
# An index spends 30 to 40 times as long on each neighbor as this scan does on each row.
_MIN_FRACTION = 1 / 32


class RadiusScanBackend(CompiledBackend):
    """Every distance, for searches with an unlimited k. It builds nothing."""

    max_batch_size, max_candidates = 64, _MAX_OUTPUT_ENTRIES

    def __init__(self, workload: Workload, executor: Executor) -> None:
        super().__init__(workload, executor)
        self._row_ids = workload.row_ids
        self.seconds_per_query = self.row_count * (self.spec.point_width + 50) * 1e-10
        self.max_seconds_per_query = 10 * self.seconds_per_query

    @classmethod
    def supports(cls, workload: Workload) -> bool:
        return workload.has_dense_kernel and workload.metric.term in NORM_TERMS

    def get_initial_capacity(self, parameters: SearchParameters) -> int:
        return self.row_count

    def bind_kernel(
        self, batch: QueryBatch[DenseMatrix], capacity: int, arena: ScratchArena
    ) -> Callable[[], None]:
        query_count, width = len(batch.query_indices), self.spec.padded_width
        points = arena.zeros((query_count + 1, width))
        # An odd number of cache lines keeps the columns in different cache sets.
        columns = arena.zeros((self.spec.point_width, BLOCK_SIZE + LANES))
        scratch = columns, arena.empty((query_count, BLOCK_SIZE))
        buffers = CandidateBuffers.allocate(1, capacity, batch.k, width, arena)
        return bind_arguments(
            scan_radius, self.spec.term, batch, buffers, self._row_ids, points, *scratch
        )


def is_radius_large(
    train_data: Matrix,
    metric: Metric,
    queries: Matrix,
    parameters: SearchParameters,
    executor: Executor,
) -> bool:
    """Return whether a sample shows `RadiusScanBackend` to be faster than an index."""
    row_count, query_count = train_data.shape[0], queries.shape[0]
    max_row_count = _MAX_OUTPUT_ENTRIES // _MIN_BATCH_SIZE
    if query_count < _MIN_QUERY_COUNT or not _MIN_ROW_COUNT <= row_count <= max_row_count:
        return False
    sample = Workload(train_data, np.arange(0, row_count, row_count // _SAMPLED_ROWS), metric)
    if not RadiusScanBackend.supports(sample):
        return False
    backend = RadiusScanBackend(sample, executor)
    # The offset keeps queries that are training rows from all being in the sample.
    query_indices = np.arange(1, query_count, query_count // _SAMPLED_QUERIES)
    inputs = backend.wrap_matrix(queries), query_indices, parameters.get_radii(query_indices)
    batch = backend.create_batch(
        *inputs, SearchParameters(sort_by_row=True), sample.row_count, executor
    )
    backend.bind_kernel(batch, sample.row_count, ScratchArena())()
    return bool(batch.counts.sum() >= _MIN_FRACTION * sample.row_count * len(query_indices))
