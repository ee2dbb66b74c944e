"""A vectorized scan of rows with missing values, for `nan_euclidean`."""

import math
from collections.abc import Callable

import numpy as np

from nearkin.backends.compiled import CompiledBackend
from nearkin.backends.sampling import sample_rows
from nearkin.backends.workload import COST_PER_NEIGHBOR, Workload
from nearkin.kernels.arrays import DenseMatrix, ScratchArena, allocate_aligned
from nearkin.kernels.decorators import bind_arguments
from nearkin.kernels.masked_scan import (
    MAX_FEATURES,
    MAX_VALUE,
    PANEL_ROWS,
    PackedQueries,
    Panels,
    search_masked_scan,
)
from nearkin.kernels.metric_spec import SQUARE_WITH_NANS
from nearkin.kernels.topk import CandidateBuffers, QueryBatch
from nearkin.parallel import Executor

_SAMPLE_SIZE = 128
_MAX_SCALE_EXPONENT = 500  # The scale's square must be finite.
_PACKED_VALUES = 1 << 16  # That one thread converts at a time.
_BATCH_VALUES = 1 << 14  # Of the queries, which stay in the L2 cache.
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 16, 256
_NANOSECONDS_PER_VALUE, _BUILD_NANOSECONDS_PER_VALUE = 0.025, 3
_ROW_OVERHEAD = 6  # The fixed cost of a row's test, as a number of features.


class MaskedScanBackend(CompiledBackend):
    def __init__(self, workload: Workload, executor: Executor) -> None:
        super().__init__(workload, executor)
        self._panels = _pack_panels(workload.train_data, workload.row_ids, executor)
        width = self.spec.feature_count
        self.max_batch_size = min(max(_BATCH_VALUES // width, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        self.seconds_per_query = self.row_count * (width + _ROW_OVERHEAD) * 3e-11
        self.max_seconds_per_query = 20 * self.seconds_per_query

    @classmethod
    def supports(cls, workload: Workload) -> bool:
        has_nans = workload.metric.term == SQUARE_WITH_NANS
        return has_nans and workload.train_data.shape[1] <= MAX_FEATURES

    @classmethod
    def estimate_cost(cls, workload: Workload) -> float:
        width = workload.spec.feature_count
        scan_cost = workload.row_count * (width + _ROW_OVERHEAD) * _NANOSECONDS_PER_VALUE
        build_cost = workload.rows_per_query * width * _BUILD_NANOSECONDS_PER_VALUE
        return scan_cost + build_cost + COST_PER_NEIGHBOR * workload.k

    def bind_kernel(
        self, batch: QueryBatch[DenseMatrix], capacity: int, arena: ScratchArena
    ) -> Callable[[], None]:
        query_count, width = len(batch.query_indices), self.spec.padded_width
        buffers = CandidateBuffers.allocate(query_count, capacity, batch.k, width, arena)
        queries = PackedQueries.allocate(query_count, self.spec.feature_count, width, arena)
        return bind_arguments(search_masked_scan, batch, buffers, self._panels, queries)


def _estimate_centers_and_scale(sample: np.ndarray) -> tuple[np.ndarray, float]:
    """Return each feature's median, and a power of two that brings a typical row's offset to 1.

    Medians keep a few extreme values from costing all the other rows their precision.
    """
    sample = np.sort(sample.astype(np.float64), axis=0)  # NaN sorts last.
    middles = np.count_nonzero(sample == sample, axis=0) // 2
    centers = np.nan_to_num(sample[middles, np.arange(sample.shape[1])])
    offsets = np.fmax.reduce(np.abs(sample - centers), axis=1, initial=0)
    offsets = offsets[offsets > 0]
    exponent = math.frexp(np.median(offsets))[1] if len(offsets) else 0
    return centers, 2.0 ** -max(exponent, -_MAX_SCALE_EXPONENT)


def _pack_panels(train_data: np.ndarray, row_ids: np.ndarray, executor: Executor) -> Panels:
    centers, scale = _estimate_centers_and_scale(train_data[sample_rows(row_ids, _SAMPLE_SIZE)])
    # In sorted rows, each would be nearer than the last until the query's own range.
    row_ids = np.random.default_rng(0).permutation(row_ids)
    panel_count, feature_count = -(-len(row_ids) // PANEL_ROWS), len(centers)
    values = allocate_aligned((panel_count, feature_count + 1, PANEL_ROWS), np.float32, np.empty)

    def pack_rows(part: slice) -> None:
        selected = row_ids[part.start * PANEL_ROWS : part.stop * PANEL_ROWS]
        rows = np.empty(((part.stop - part.start) * PANEL_ROWS, feature_count))
        np.subtract(train_data[selected], centers, out=rows[: len(selected)])
        rows[len(selected) :] = np.nan
        rows *= scale
        np.clip(rows, -MAX_VALUE, MAX_VALUE, out=rows)
        columns = values[part, :-1]
        columns[...] = rows.reshape(-1, PANEL_ROWS, feature_count).transpose(0, 2, 1)
        values[part, -1] = np.count_nonzero(columns == columns, axis=1)

    parts = executor.split_range(panel_count, _PACKED_VALUES // (PANEL_ROWS * feature_count))
    executor.run_tasks(pack_rows, parts, serial=values.size < _PACKED_VALUES)
    return Panels(values, row_ids, centers, scale)
