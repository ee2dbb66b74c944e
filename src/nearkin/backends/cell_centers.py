"""Fitting the centers of the cells by k-means, and comparing points with them."""

import numpy as np

from nearkin.backends.scan_clusters import ClusterQuantizer, build_cluster_tree
from nearkin.backends.scan_packing import pack_rows
from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import DenseMatrix, ScratchArena, get_thread_arena
from nearkin.kernels.metric_spec import (
    IDENTITY,
    SQUARE,
    ZERO_QUERY_COLUMN,
    ZERO_ROW_COLUMN,
    MetricSpec,
)
from nearkin.kernels.points import gather_points
from nearkin.kernels.scan.cell_scores import WORD_BITS, CellScores, score_cells, sum_cell_points
from nearkin.kernels.scan.isa import TILE_QUERIES, TileSpec
from nearkin.kernels.scan.workspace import ScanWorkspace
from nearkin.metrics.registry import Metric
from nearkin.parallel import Executor

# For each k-means iteration, the sampled rows for each center. More barely improve the cells.
_SAMPLE_SIZES = 12, 12, 24, 32
# Rows are *diffuse* if a typical center explains less than this of its rows' variance.
_MAX_DIFFUSE_SHARE = 0.5
_MAX_CENTER_SCALE = 8  # By which the center of diffuse rows moves away from the origin.
_MIN_TASK_PRODUCTS = 1 << 24
_NO_CELLS, _NO_RDISTS = np.empty(0, np.int16), np.empty((0, 0), np.float32)
_NO_PROBES = np.empty((0, 0), np.int64)


class CellCenters:
    """The quantized centers of the cells; see `kernels.scan.cell_scores`.

    `points` (cell_count, padded_width) are the centers, and `quantizer` has a single cluster.
    `spec` is the metric of the scanned points: the rows, or their projections.
    """

    def __init__(
        self, points: np.ndarray, quantizer: ClusterQuantizer, spec: MetricSpec, metric: Metric
    ) -> None:
        self.points, self.quantizer, self._spec, self._metric = points, quantizer, spec, metric
        workload = Workload(points, np.arange(len(points)), metric)
        self._packed = pack_rows(quantizer, workload, Executor(1))

    def move_to(self, points: np.ndarray) -> CellCenters:
        """Return centers at other `points`."""
        return CellCenters(points, self.quantizer, self._spec, self._metric)

    def assign_rows(
        self,
        matrix: DenseMatrix,
        row_indices: np.ndarray,
        zero_column: int,
        executor: Executor,
        spill: bool = False,
    ) -> np.ndarray:
        """Return the nearest cell of each of these rows, and with `spill` a second one.

        The result is int16, of shape (1 + spill, len(row_indices)).
        """
        cells, center_rdists = np.empty((1 + spill, len(row_indices)), np.int16), _NO_RDISTS
        if spill:
            inputs = DenseMatrix.from_array(self.points), np.arange(len(self.points))
            center_rdists = self._compute_rdists(*inputs, self.quantizer.spec)
            center_rdists[:, len(self.points) :] = 0

        def assign_part(part: slice) -> None:
            output = CellScores(
                cells[0, part], cells[1, part] if spill else _NO_CELLS, _NO_RDISTS, _NO_PROBES
            )
            inputs = matrix, row_indices[part], self._spec, zero_column, self._packed, center_rdists
            score_cells(
                self.quantizer.tile,
                *inputs,
                self._allocate_workspace(get_thread_arena()),
                0.0,
                output,
            )

        executor.run_chunks(assign_part, len(row_indices), _MIN_TASK_PRODUCTS // self.points.size)
        return cells

    def compute_scores(self, queries: DenseMatrix, query_indices: np.ndarray) -> np.ndarray:
        """Return the score of each cell for each query, of shape (query_count, cell_count)."""
        rdists = self._compute_rdists(queries, query_indices, self._spec)
        positions = self._packed.row_ids.ravel()[: len(self.points)].argsort()
        scores: np.ndarray = rdists.take(positions, axis=1) * rdists[:, -1:]
        return scores

    def select_probes(
        self, queries: DenseMatrix, query_indices: np.ndarray, max_score: float, arena: ScratchArena
    ) -> CellScores:
        """Return the nearest cell of each of these queries, and the cells within `max_score`."""
        probes = arena.zeros((len(self.points), -(-len(query_indices) // WORD_BITS)), np.int64)
        output = CellScores(np.empty(len(query_indices), np.int16), _NO_CELLS, _NO_RDISTS, probes)
        inputs = queries, query_indices, self._spec, ZERO_QUERY_COLUMN, self._packed, _NO_RDISTS
        score_cells(
            self.quantizer.tile, *inputs, self._allocate_workspace(arena), max_score, output
        )
        return output

    def _compute_rdists(
        self, matrix: DenseMatrix, indices: np.ndarray, spec: MetricSpec
    ) -> np.ndarray:
        """Return `CellScores.rdists` of the queries `matrix[indices]`."""
        rdists = np.empty((len(indices), self._packed.row_ids.size + 1), np.float32)
        output = CellScores(np.empty(len(indices), np.int16), _NO_CELLS, rdists, _NO_PROBES)
        inputs = matrix, indices, spec, ZERO_QUERY_COLUMN, self._packed, _NO_RDISTS
        score_cells(
            self.quantizer.tile, *inputs, self._allocate_workspace(ScratchArena()), 0.0, output
        )
        return rdists

    def _allocate_workspace(self, arena: ScratchArena) -> ScanWorkspace:
        shape = TILE_QUERIES, 1 << (self._packed.row_ids.size - 1).bit_length()
        workspace = ScanWorkspace.allocate(
            self.quantizer.tile, self._packed, TILE_QUERIES, 0, arena
        )
        return workspace._replace(minima=arena.zeros(shape, np.float32))


def fit_centers(
    workload: Workload, spec: MetricSpec, tile: TileSpec, cell_count: int, executor: Executor
) -> tuple[CellCenters, bool]:
    """Return `cell_count` centers for the workload's rows, and whether the rows are diffuse.

    Among diffuse rows, such as text embeddings, the mean of a wide cell lies near the middle of the
    data, so that every query would probe it. Each center is therefore moved outwards, to its rows'
    typical distance from the middle. With spilling, that saves over half of the rows to scan.
    """
    train_data, row_ids = DenseMatrix.from_array(workload.train_data), workload.row_ids
    rng, is_diffuse = np.random.default_rng(0), False

    def draw_rows(count: int) -> np.ndarray:
        return np.sort(rng.choice(row_ids, min(count, len(row_ids)), replace=False))

    points = gather_points(train_data, draw_rows(cell_count), spec)
    tree = build_cluster_tree(train_data, row_ids, spec, min_cluster_rows=len(row_ids))
    origin = tree.centers
    origin[0] = np.median(points, axis=0)
    # Centers are points already, so they are not normalized again.
    point_spec = spec._replace(final_step=IDENTITY, feature_count=spec.point_width)
    centers = CellCenters(points, ClusterQuantizer(tree, point_spec, tile), spec, workload.metric)
    means = points - origin
    squares = np.vecdot(means, means)
    for sample_size in _SAMPLE_SIZES:
        sample = draw_rows(sample_size * cell_count)
        (cells,) = centers.assign_rows(train_data, sample, ZERO_ROW_COLUMN, executor)
        # The previous means count as a row, so that an empty cell keeps its center.
        counts = np.bincount(cells, minlength=cell_count) + 1
        scratch = np.zeros((2, spec.padded_width))
        sum_cell_points(train_data, sample, spec, cells, origin, means, squares, scratch)
        means, squares = means / counts[:, None], squares / counts
        with np.errstate(all="ignore"):
            shares = np.nan_to_num(np.vecdot(means, means) / squares, nan=1)
        is_diffuse = spec.term == SQUARE and bool(np.median(shares) < _MAX_DIFFUSE_SHARE)
        factors = shares.clip(_MAX_CENTER_SCALE**-2, 1)[:, None] ** -0.5 if is_diffuse else 1
        centers = centers.move_to(origin + means * factors)
    return centers, is_diffuse
