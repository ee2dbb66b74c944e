"""The quantized scan back end, for Euclidean, cosine and Manhattan distance in many dimensions."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from nearkin.backends.compiled import CompiledBackend
from nearkin.backends.projection_choice import choose_projection, estimate_scanned_fraction
from nearkin.backends.projector import Projector
from nearkin.backends.results import UNLIMITED, SearchParameters
from nearkin.backends.scan_clusters import ClusterQuantizer, build_cluster_tree
from nearkin.backends.scan_packing import pack_rows
from nearkin.backends.state_validation import (
    check_cluster_tree,
    check_packed_codes,
    check_projection,
)
from nearkin.backends.workload import COST_PER_NEIGHBOR, Workload
from nearkin.kernels.arrays import DenseMatrix, ScratchArena
from nearkin.kernels.decorators import bind_arguments
from nearkin.kernels.metric_spec import LANES, NORM_TERMS, ZERO_QUERY_COLUMN, MetricSpec
from nearkin.kernels.scan.clustering import ClusterTree
from nearkin.kernels.scan.isa import TILE_QUERIES, select_tile
from nearkin.kernels.scan.projection import Projection
from nearkin.kernels.scan.quantizer import PackedCodes
from nearkin.kernels.scan.query import search_packed_codes
from nearkin.kernels.scan.refinement import NO_REFINEMENT, Refinement, RowCodes
from nearkin.kernels.scan.workspace import ScanWorkspace
from nearkin.kernels.topk import CandidateBuffers, QueryBatch
from nearkin.parallel import Executor

_BATCH_VALUES, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 1 << 20, 16 * TILE_QUERIES, 1536
_MAX_ESTIMATED_K = 2048  # A query's nearest cluster seldom has more rows.
# The cost model, in nanoseconds. It is fitted to timings on 45 data sets, within about a quarter.
_QUERY_COST, _QUERY_FEATURE_COST, _BUILD_ROW_COST, _BUILD_VALUE_COST = 1900, 27, 150, 8
_VALUES_PER_NANOSECOND = 210
_MIN_SLOWDOWN = 2  # AVX-512 speeds up the other back ends too.


def estimate_value_cost(spec: MetricSpec) -> float:
    """Return the nanoseconds in which the tile compares one column of a row with one query."""
    relative_cost = select_tile(spec.term, spec.padded_width).relative_cost
    return max(relative_cost, _MIN_SLOWDOWN) / _VALUES_PER_NANOSECOND


class ScanState(NamedTuple):
    """With a `projection`, `tree` and `packed_codes` are those of the rows' projections."""

    tree: ClusterTree
    packed_codes: PackedCodes
    projection: Projection | None
    row_codes: RowCodes | None


class QuantizedScanBackend(CompiledBackend):
    """An exact search that prunes rows by their one-byte codes; see `kernels.scan`."""

    state_type: ClassVar[type | None] = ScanState

    def __init__(
        self, workload: Workload, executor: Executor, state: ScanState | None = None
    ) -> None:
        super().__init__(workload, executor)
        projection = (
            self._choose_projection(workload, executor) if state is None else state.projection
        )
        self._projector = None if projection is None else Projector(projection, self.spec)
        spec = self._projector.projected_spec if self._projector else self.spec
        width = self.spec.padded_width
        self.max_batch_size = min(max(_BATCH_VALUES // width, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        self.seconds_per_query = self.row_count * (spec.padded_width + 16) * 5e-12 + 1e-6
        self.max_seconds_per_query = self.row_count * (width + 24) * 2e-10
        self.tile = select_tile(spec.term, spec.padded_width)
        if state is None:
            state = self._build_state(workload, spec, executor)
        else:
            check_projection(state.projection, state.row_codes, workload)
            check_cluster_tree(state.tree, spec.padded_width)
            check_packed_codes(
                state.packed_codes, state.tree, self.tile, spec.point_width, workload
            )
        self._quantizer = ClusterQuantizer(state.tree, spec, self.tile)
        self.state, self.packed_codes = state, state.packed_codes

    def _choose_projection(self, workload: Workload, executor: Executor) -> Projection | None:
        return choose_projection(workload, executor)

    def _build_state(self, workload: Workload, spec: MetricSpec, executor: Executor) -> ScanState:
        """Build the index of points that have the metric `spec`: the rows, or their projections."""
        projection = row_codes = None
        if self._projector:
            projection = self._projector.projection
            projections, row_codes = self._projector.project_train_rows(workload, executor)
            workload = replace(workload, train_data=projections)
        points = DenseMatrix.from_array(workload.train_data)
        tree = build_cluster_tree(points, workload.row_ids, spec)
        tree, packed_codes = self._pack_rows(
            ClusterQuantizer(tree, spec, self.tile), workload, executor
        )
        return ScanState(tree, packed_codes, projection, row_codes)

    def _pack_rows(
        self, quantizer: ClusterQuantizer, workload: Workload, executor: Executor
    ) -> tuple[ClusterTree, PackedCodes]:
        """Return the rows' codes, with the clusters that they are relative to."""
        return quantizer.tree, pack_rows(quantizer, workload, executor)

    @classmethod
    def supports(cls, workload: Workload) -> bool:
        return workload.has_dense_kernel and workload.metric.term in NORM_TERMS

    @classmethod
    def estimate_cost(cls, workload: Workload) -> float:
        width = workload.spec.padded_width
        value_count = estimate_scanned_fraction(workload) * workload.row_count * (width + LANES)
        query_cost = _QUERY_COST + _QUERY_FEATURE_COST * width + COST_PER_NEIGHBOR * workload.k
        build_cost = (_BUILD_ROW_COST + _BUILD_VALUE_COST * width) * workload.rows_per_query
        return value_count * estimate_value_cost(workload.spec) + query_cost + build_cost

    def get_initial_capacity(self, parameters: SearchParameters) -> int:
        if parameters.k == UNLIMITED:  # A retry would cost a whole scan.
            return 4 * super().get_initial_capacity(parameters)
        # On wide rows the bounds overlap more, and a compaction's exact distances cost more.
        return super().get_initial_capacity(parameters) + self.spec.feature_count // 256 * 128

    def order_queries(
        self, queries: DenseMatrix, query_count: int, executor: Executor
    ) -> np.ndarray:
        """Return the queries by cluster, and in each cluster by distance from its center."""
        query_indices = np.arange(query_count)
        # The order saves less than it would cost to project the queries twice.
        if query_count <= 2 * TILE_QUERIES or self._projector:
            return query_indices
        return self._quantizer.assign_rows(
            queries, query_indices, ZERO_QUERY_COLUMN, executor, quantize=False
        ).argsort_rows()

    def bind_kernel(
        self, batch: QueryBatch[DenseMatrix], capacity: int, arena: ScratchArena
    ) -> Callable[[], None]:
        query_count, width = len(batch.query_indices), self.spec.padded_width
        refinement, row_codes = NO_REFINEMENT, self.state.row_codes
        if self._projector and row_codes:
            project_queries, projections, query_codes = self._projector.bind_queries(
                batch.queries, batch.query_indices, arena
            )
            refinement = Refinement(row_codes, query_codes)
        # An estimate that lists no rows would count those of the query's own group.
        can_estimate = batch.k <= _MAX_ESTIMATED_K and (row_codes or len(batch.row_groups) == 0)
        estimated_k = batch.k if can_estimate else 0
        workspace = ScanWorkspace.allocate(
            self.tile,
            self.packed_codes,
            query_count,
            estimated_k,
            arena,
            batch.row_mask,
            refinement,
        )
        buffers = CandidateBuffers.allocate(query_count, capacity, batch.k, width, arena)
        search = bind_arguments(
            search_packed_codes, self.tile, batch, buffers, self.packed_codes, workspace
        )

        def project_and_search() -> None:
            project_queries()
            workspace.points[:query_count] = projections
            search()

        return search if refinement is NO_REFINEMENT else project_and_search
