"""The approximate back end: a quantized scan of only the cells that are near each query."""

import copy
import math
from collections.abc import Callable
from typing import Self

import numpy as np

from nearkin.backends.cell_centers import fit_centers
from nearkin.backends.projection_choice import choose_projection, estimate_scanned_fraction
from nearkin.backends.quantized_scan import QuantizedScanBackend, estimate_value_cost
from nearkin.backends.scan_clusters import ClusterQuantizer
from nearkin.backends.scan_packing import CellAssignment, pack_rows
from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import DenseMatrix, ScratchArena
from nearkin.kernels.metric_spec import ZERO_QUERY_COLUMN, ZERO_ROW_COLUMN, MetricSpec
from nearkin.kernels.scan.cell_query import CellWorkspace, search_cells
from nearkin.kernels.scan.cell_scores import REFERENCE_RANK
from nearkin.kernels.scan.clustering import ClusterTree
from nearkin.kernels.scan.isa import TILE_QUERIES, select_tile
from nearkin.kernels.scan.projection import Projection
from nearkin.kernels.scan.quantizer import PackedCodes
from nearkin.kernels.scan.refinement import NO_REFINEMENT, Refinement
from nearkin.kernels.scan.workspace import ScanWorkspace
from nearkin.kernels.topk import CandidateBuffers, QueryBatch
from nearkin.parallel import Executor

_CELLS_PER_ROOT_ROW = 1.5  # Assigning a row costs as much as scanning one row for each cell.
_MIN_CELL_ROWS = 384  # On average. Half a panel of each cell is padding.
_MAX_CELLS = 4096  # Spilling needs the distance of each pair of centers.
# The cost model, in nanoseconds.
_QUERY_COST, _QUERY_FEATURE_COST, _NEIGHBOR_COST, _NEIGHBOR_FEATURE_COST = 2000, 12, 200, 0.8
_CELL_COST_IN_ROWS, _ROW_OVERHEAD = 48, 32  # The second is a number of features.
_BUILD_ROW_COST, _BUILD_VALUE_COST = 200, 2
_PROBES_PER_ROOT_CELL = 2.5
_MIN_PROJECTED_SCAN_COST = 60_000  # Below it, the second filter costs what a projection saves.
_SECOND_FILTER_COST, _REPEAT_CHECK_COST = 1500, 0.5  # For each neighbor, and for each pair of them.
_SIZE_BIAS = 1.5  # The cells that are probed are larger than the average one.


def choose_cell_count(row_count: int) -> int:
    """Return the number of centers that k-means fits for `row_count` rows."""
    cell_count = min(_CELLS_PER_ROOT_ROW * math.sqrt(row_count), row_count / _MIN_CELL_ROWS)
    return min(math.ceil(cell_count), _MAX_CELLS)


def _estimate_scan_cost(spec: MetricSpec, row_count: float) -> float:
    return estimate_value_cost(spec) * row_count * (spec.padded_width + _ROW_OVERHEAD)


def _estimate_query_cost(
    spec: MetricSpec, cell_count: float, row_count: float, neighbor_count: float
) -> float:
    """Return the cost of visiting `cell_count` cells and comparing `row_count` rows or centers."""
    cost: float = _QUERY_COST + _QUERY_FEATURE_COST * spec.padded_width
    cost += neighbor_count * (_NEIGHBOR_COST + _NEIGHBOR_FEATURE_COST * spec.padded_width)
    return cost + _estimate_scan_cost(spec, row_count + _CELL_COST_IN_ROWS * cell_count)


class CellScanBackend(QuantizedScanBackend):
    """A scan of the cells whose score is at most `max_score`; see `kernels.scan.cell_scores`.

    It is exact as built. `limit_probes` returns an approximate one that shares its index.
    """

    is_exact = False
    state_type = None
    max_score = np.inf

    def _choose_projection(self, workload: Workload, executor: Executor) -> Projection | None:
        # Clusters that prune little show that many cells are needed too.
        cell_count = choose_cell_count(workload.row_count)
        probe_count = (
            _PROBES_PER_ROOT_CELL * math.sqrt(cell_count) * estimate_scanned_fraction(workload)
        )
        row_count = workload.row_count * probe_count / cell_count + cell_count
        if _estimate_scan_cost(self.spec, row_count) < _MIN_PROJECTED_SCAN_COST:
            return None
        return choose_projection(workload, executor, row_count)

    def _pack_rows(
        self, quantizer: ClusterQuantizer, workload: Workload, executor: Executor
    ) -> tuple[ClusterTree, PackedCodes]:
        """Fit the cells, number them in the order of their clusters, and pack their rows."""
        (tree, spec, _), row_ids = quantizer, workload.row_ids
        self.tile = select_tile(spec.term, 0)  # The narrow one.
        cell_count = choose_cell_count(len(row_ids))
        centers, self._is_spilled = fit_centers(workload, spec, self.tile, cell_count, executor)
        if self._is_spilled:  # One cluster serves such rows as well, and both copies share codes.
            tree = centers.quantizer.tree
        inputs = self.wrap_matrix(centers.points), np.arange(cell_count), ZERO_ROW_COLUMN, executor
        clusters = centers.quantizer._replace(tree=tree).assign_rows(*inputs, quantize=False)[0]
        order = clusters.argsort(kind="stable")
        self.centers, self._cell_clusters = centers.move_to(centers.points[order]), clusters[order]

        points = self.wrap_matrix(workload.train_data)
        cells = self.centers.assign_rows(
            points, row_ids, ZERO_ROW_COLUMN, executor, self._is_spilled
        )
        copy_count = len(cells)
        self.row_cells = np.zeros((copy_count, len(workload.train_data)), np.int16)
        self.row_cells[:, row_ids] = cells
        ranges = cells * copy_count + np.arange(copy_count, dtype=np.int16)[:, None]
        assignment = CellAssignment(self._cell_clusters[cells[0]], ranges, cell_count * copy_count)
        return tree, pack_rows(
            ClusterQuantizer(tree, spec, self.tile), workload, executor, assignment
        )

    @classmethod
    def estimate_build_cost(cls, workload: Workload) -> float:
        """Return the nanoseconds for each row, beyond those of an exact scan's build."""
        cost = _estimate_scan_cost(workload.spec, choose_cell_count(workload.row_count))
        return cost + _BUILD_ROW_COST + _BUILD_VALUE_COST * workload.spec.padded_width

    @classmethod
    def estimate_min_cost(cls, workload: Workload, neighbor_count: float) -> float:
        """Return the nanoseconds for a query that needs as few cells as any."""
        cell_count = choose_cell_count(workload.row_count)
        row_count = REFERENCE_RANK * workload.row_count / cell_count + neighbor_count
        return _estimate_query_cost(
            workload.spec, REFERENCE_RANK, cell_count + _SIZE_BIAS * row_count, neighbor_count
        )

    def estimate_probing_cost(
        self, is_probed: np.ndarray, query_count: int, neighbor_count: float
    ) -> float:
        """Return the nanoseconds for each of `query_count` queries that are like a sample.

        `is_probed` has shape (sample_size, cell_count).
        """
        shares, batch_size = is_probed.mean(axis=0), min(query_count, self.max_batch_size)
        # A cell's last tile costs as much as a full one.
        tile_slots = TILE_QUERIES * (1 - (1 - shares) ** batch_size) / batch_size
        loads = np.maximum(tile_slots, shares + tile_slots / 2)
        panel_counts = np.diff(self.packed_codes.panel_indptr[:: len(self.row_cells)])
        row_count = len(shares) + (loads * panel_counts).sum() * self.tile.panel_rows
        cost = _estimate_query_cost(self._quantizer.spec, shares.sum(), row_count, neighbor_count)
        cost += _SECOND_FILTER_COST * neighbor_count * (self._projector is not None)
        return cost + _REPEAT_CHECK_COST * neighbor_count**2 * self._is_spilled

    def limit_probes(self, max_score: float) -> Self:
        """Return a back end that probes only the cells whose score is at most `max_score`."""
        backend = copy.copy(self)
        backend.max_score = max_score
        return backend

    def order_queries(
        self, queries: DenseMatrix, query_count: int, executor: Executor
    ) -> np.ndarray:
        """Return the queries by nearest cell, unless the cheaper order by cluster will do."""
        has_clusters = not self._is_spilled and self._projector is None
        if has_clusters or query_count <= self.max_batch_size or self.max_score == np.inf:
            return super().order_queries(queries, query_count, executor)
        cells = np.empty(query_count, np.int16)

        def assign_part(part: slice) -> None:
            inputs = queries, np.arange(part.start, part.stop), ScratchArena()
            points, indices, _ = self._project_queries(*inputs)
            cells[part] = self.centers.assign_rows(points, indices, ZERO_QUERY_COLUMN, executor)[0]

        executor.run_tasks(assign_part, executor.split_range(query_count, self.max_batch_size))
        return cells.argsort(kind="stable")

    def compute_scores(self, queries: np.ndarray) -> np.ndarray:
        """Return the score of each cell for each query, of shape (query_count, cell_count)."""
        inputs = self.wrap_matrix(queries), np.arange(len(queries)), ScratchArena()
        points, indices, _ = self._project_queries(*inputs)
        return self.centers.compute_scores(points, indices)

    def _project_queries(
        self, queries: DenseMatrix, query_indices: np.ndarray, arena: ScratchArena
    ) -> tuple[DenseMatrix, np.ndarray, Refinement]:
        """Return these queries as rows of a matrix of scanned points, and their second filter."""
        if self._projector is None or self.state.row_codes is None:
            return queries, query_indices, NO_REFINEMENT
        project, projections, codes = self._projector.bind_queries(queries, query_indices, arena)
        project()
        refinement = Refinement(self.state.row_codes, codes)
        return self.wrap_matrix(projections), np.arange(len(projections)), refinement

    def bind_kernel(
        self, batch: QueryBatch[DenseMatrix], capacity: int, arena: ScratchArena
    ) -> Callable[[], None]:
        """Select the probes now, so that the call cannot be repeated on other queries."""
        query_count, packed = len(batch.query_indices), self.packed_codes
        points, indices, refinement = self._project_queries(
            batch.queries, batch.query_indices, arena
        )
        scores = self.centers.select_probes(points, indices, self.max_score, arena)
        workspace = ScanWorkspace.allocate(
            self.tile, packed, query_count, 0, arena, refinement=refinement
        )
        # A search of all cells needs no spilled copies.
        workspace = workspace._replace(may_repeat_rows=self._is_spilled and self.max_score < np.inf)
        if refinement is not NO_REFINEMENT:
            workspace.points[:query_count] = points.float32
        width = self.spec.padded_width
        buffers = CandidateBuffers.allocate(query_count, capacity, batch.k, width, arena)
        codes, statistics = workspace.quantized[:2]
        quantized = workspace.quantized._replace(
            codes=arena.empty(codes.shape, codes.dtype), statistics=arena.empty(statistics.shape)
        )
        visits = arena.zeros(scores.probes.shape, np.int64)
        cell_workspace = CellWorkspace(quantized, np.full(query_count, -1), visits)
        inputs = self.tile, batch, buffers, packed, self._cell_clusters, scores
        return lambda: search_cells(*inputs, workspace, cell_workspace)
