"""The scan of some of a built scan's rows. Copying their codes is cheaper than quantizing them."""

import copy

import numpy as np

from nearkin.backends.quantized_scan import QuantizedScanBackend
from nearkin.backends.scan_packing import PADDING_STATISTICS, assign_panels
from nearkin.kernels.arrays import allocate_aligned
from nearkin.kernels.scan.quantizer import STATISTIC_COUNT
from nearkin.kernels.scan.subset import gather_panels
from nearkin.parallel import Executor

_MIN_TASK_BYTES = 1 << 18  # Of the new panels.


def select_scan_rows(
    backend: QuantizedScanBackend, row_mask: np.ndarray, executor: Executor
) -> QuantizedScanBackend:
    """Return a back end for the rows of `backend` in `row_mask`, of which there must be one."""
    packed, tile = backend.packed_codes, backend.tile
    row_ids = packed.row_ids.ravel()
    is_selected = row_mask.take(row_ids)
    is_selected[1:] &= row_ids[1:] != row_ids[:-1]  # Padding repeats a cluster's last row.
    selected = np.flatnonzero(is_selected)
    cluster_sizes = np.diff(selected.searchsorted(packed.panel_indptr * tile.panel_rows))
    panel_indptr, positions, padding_lanes = assign_panels(cluster_sizes, tile.panel_rows)
    sources = selected.take(positions)
    panels = sources // tile.panel_rows
    lanes = sources - panels * tile.panel_rows

    first_statistics = panels * packed.statistics[0].size + lanes
    statistic_offsets = np.arange(STATISTIC_COUNT)[:, None] * tile.panel_rows
    statistics = packed.statistics.take(first_statistics[:, None] + statistic_offsets)
    padding_panels, padding_lanes = np.divmod(padding_lanes, tile.panel_rows)
    statistics[padding_panels, :, padding_lanes] = PADDING_STATISTICS
    if tile.is_wide:
        words, row_offsets = packed.words, packed.row_offsets[panels, lanes]
    else:
        words = allocate_aligned((len(panels), *packed.words.shape[1:]), tile.word_dtype, np.empty)
        offsets, row_offsets = panels * packed.words[0].size + lanes, packed.row_offsets
        executor.run_chunks(
            lambda part: gather_panels(tile, packed.words, offsets[part], words[part]),
            len(panels),
            _MIN_TASK_BYTES // words[0].nbytes,
        )
    subset = copy.copy(backend)
    subset.packed_codes = packed._replace(
        panel_indptr=panel_indptr,
        words=words,
        row_offsets=row_offsets,
        statistics=statistics,
        row_ids=row_ids.take(sources),
        # The rows keep their order, so the panels of the first and the last bound all of them.
        radial_bounds=np.ascontiguousarray(packed.radial_bounds[panels[:, [0, -1]], [0, 1]]),
    )
    subset.row_count = len(selected)
    subset.seconds_per_query *= len(selected) / backend.row_count
    return subset
