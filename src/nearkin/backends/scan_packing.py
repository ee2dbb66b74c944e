"""Quantizing the training rows, and arranging their codes in the scan's panels."""

from typing import NamedTuple

import numpy as np

from nearkin.backends.results import compute_indptr
from nearkin.backends.scan_clusters import ClusterAssignment, ClusterQuantizer
from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import DenseMatrix, allocate_aligned
from nearkin.kernels.metric_spec import LANES, ZERO_ROW_COLUMN
from nearkin.kernels.scan.quantizer import (
    BIAS,
    MAGNITUDE,
    STATISTIC_COUNT,
    PackedCodes,
    pack_panels,
)
from nearkin.metrics.validation import is_mapped
from nearkin.parallel import Executor

# A build in one pass holds every code twice. Above this, the rows are read a second time instead.
_MAX_TEMPORARY_BYTES = 100_000_000
_MAX_MAPPED_TEMPORARY_BYTES = _MAX_TEMPORARY_BYTES // 16
_MIN_TASK_BYTES = 1 << 18  # Of panels.
# A row with these statistics passes no filter.
PADDING_STATISTICS = np.where(np.isin(range(STATISTIC_COUNT), [BIAS, MAGNITUDE]), np.inf, 0)


class CellAssignment(NamedTuple):
    """Ranges of panels that are finer than the clusters, and may hold several copies of a row."""

    row_clusters: np.ndarray  # (row_count,), int16
    row_ranges: np.ndarray  # (copy_count, row_count), int16
    range_count: int


def assign_panels(
    cluster_sizes: np.ndarray, panel_rows: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Divide rows that are sorted by cluster into panels. A cluster's last row pads its last panel.

    Returns
    -------
    panel_indptr : ndarray of shape (cluster_count + 1,)
    positions : ndarray of shape (panel_count, panel_rows)
        Each lane's position among the sorted rows.
    padding_lanes : ndarray
        The flat indices in `positions` of the padding.
    """
    panel_counts, cluster_ends = -(-cluster_sizes // panel_rows), cluster_sizes.cumsum()
    panel_indptr = compute_indptr(panel_counts)
    earlier_padding = panel_indptr[:-1] * panel_rows - (cluster_ends - cluster_sizes)
    lanes = np.arange(panel_indptr[-1] * panel_rows).reshape(-1, panel_rows)
    lanes -= earlier_padding.repeat(panel_counts)[:, None]
    last_positions = (cluster_ends - 1).repeat(panel_counts)[:, None]
    return panel_indptr, np.minimum(lanes, last_positions), np.flatnonzero(lanes > last_positions)


def pack_rows(
    quantizer: ClusterQuantizer,
    workload: Workload,
    executor: Executor,
    cells: CellAssignment | None = None,
) -> PackedCodes:
    """Return the training rows' codes. With `cells`, `panel_indptr` has their ranges."""
    tree, spec, tile = quantizer
    train_data, row_ids = DenseMatrix.from_array(workload.train_data), workload.row_ids

    def assign_rows(offsets: np.ndarray | slice, quantize: bool) -> ClusterAssignment:
        clusters = None if cells is None else cells.row_clusters[offsets]
        inputs = train_data, row_ids[offsets], ZERO_ROW_COLUMN, executor
        return quantizer.assign_rows(*inputs, quantize=quantize, clusters=clusters)

    is_memory_map = is_mapped(workload.train_data)
    max_bytes = _MAX_MAPPED_TEMPORARY_BYTES if is_memory_map else _MAX_TEMPORARY_BYTES
    code_bytes = len(row_ids) * (spec.padded_width + 4 * STATISTIC_COUNT)
    assignment = assign_rows(slice(None), quantize=tile.is_wide or code_bytes < max_bytes)
    range_count = len(tree.centers)
    if cells is not None:
        distances = np.tile(assignment.center_distances, len(cells.row_ranges))
        assignment = ClusterAssignment(cells.row_ranges.ravel(), distances, assignment.quantized)
        range_count = cells.range_count
    cluster_sizes = np.bincount(assignment.clusters, minlength=range_count)
    panel_indptr, positions, padding_lanes = assign_panels(cluster_sizes, tile.panel_rows)
    members, panel_count = assignment.argsort_rows().take(positions), len(positions)
    radial_bounds = assignment.compute_radial_bounds(members[:, :: tile.panel_rows - 1])
    if cells is not None:
        members %= len(row_ids)
    panel_row_ids = row_ids[members].astype(np.int32)

    step_count = 0 if tile.is_wide else -(-spec.point_width // tile.word_bytes)
    shape = panel_count, step_count, tile.panel_rows
    words = allocate_aligned(shape, tile.word_dtype, np.empty)
    shape = panel_count, STATISTIC_COUNT, tile.panel_rows
    statistics = allocate_aligned(shape, np.float32, np.empty)

    def pack_part(part: slice) -> None:
        quantized, indices = assignment.quantized, members[part]
        if len(quantized.codes) == 0:
            quantized = assign_rows(indices.ravel(), quantize=True).quantized
            indices = np.arange(indices.size).reshape(indices.shape)
        inputs = indices, quantized.codes.view(tile.word_dtype), quantized.statistics
        pack_panels(tile, *inputs, words[part], statistics[part], np.empty(LANES, np.int64))

    min_task_size = _MIN_TASK_BYTES * panel_count // (words.nbytes + statistics.nbytes)
    executor.run_chunks(pack_part, panel_count, min_task_size)
    panels, lanes = np.divmod(padding_lanes, tile.panel_rows)
    statistics[panels, :, lanes] = PADDING_STATISTICS
    row_offsets = np.empty((0, tile.panel_rows), np.int64)
    if tile.is_wide:
        words = assignment.quantized.codes.view(tile.word_dtype)
        row_offsets = members * words.shape[1]
        words = words.reshape(len(row_ids), -1, tile.row_span)
    return PackedCodes(
        centers=tree.centers,
        units=tree.units,
        panel_indptr=panel_indptr,
        words=words,
        row_offsets=row_offsets,
        statistics=statistics,
        row_ids=panel_row_ids,
        radial_bounds=radial_bounds,
    )
