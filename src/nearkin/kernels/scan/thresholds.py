"""A query's initial threshold, from the minima that the tile has found in disjoint sets of rows."""

import numpy as np

from nearkin.kernels.decorators import inlined
from nearkin.kernels.distance import rdist_to_norm
from nearkin.kernels.metric_spec import LANES
from nearkin.kernels.scan.isa import TILE_QUERIES, TileSpec
from nearkin.kernels.scan.quantizer import PackedCodes
from nearkin.kernels.scan.refinement import compute_full_width_bounds, prefetch_codes
from nearkin.kernels.scan.workspace import ScanWorkspace
from nearkin.kernels.sorting import find_kth_upper_bound
from nearkin.kernels.topk import QueryBatch
lazy from nearkin.kernels import simd

_REFINED_PER_NEIGHBOR = 2  # The order of the projections is only roughly that of the rows.


@inlined
def bound_kth_norm(term: int, workspace: ScanWorkspace, active: int, k: int) -> float:
    """Return a distance, in units, within which the decoded query has k decoded rows.

    Each of the query's minima belongs to a different row, so the k-th smallest is such a bound.
    """
    set_count = len(workspace.query_minima)
    for i in range(0, set_count, LANES):
        minima = simd.load(workspace.minima, (active % TILE_QUERIES, i), LANES)
        simd.store(workspace.query_minima, i, simd.maximum(minima, 0.0))
    return rdist_to_norm(term, find_kth_upper_bound(workspace.query_minima, 0, set_count, k))


@inlined
def bound_kth_rdist(
    tile: TileSpec,
    batch: QueryBatch,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    active: int,
    first_panel: int,
) -> float:
    """Return a reduced distance within which the query has k rows, in a scan of projections.

    A projection gives no upper bound, so this takes the full-width codes of the nearest minima.
    """
    simd.disable_unrolling()
    values, query, count = workspace.query_minima, workspace.active_queries[active], 0
    limit = bound_kth_norm(tile.term, workspace, active, _REFINED_PER_NEIGHBOR * batch.k)
    for i in range(len(values)):
        if values[i] < np.inf and rdist_to_norm(tile.term, values[i]) <= limit:
            panel = first_panel + int(workspace.minimum_panels[active % TILE_QUERIES, i])
            row = packed.row_ids[panel, i % tile.panel_rows]
            prefetch_codes(workspace.refinement.rows, row)
            values[count] = row
            count += not len(batch.row_groups) or batch.row_groups[row] != batch.query_groups[query]
    for i in range(count):
        _, values[i] = compute_full_width_bounds(
            tile.term, workspace.refinement, query, int(values[i]), np.inf
        )
    return find_kth_upper_bound(values, 0, count, batch.k) if count >= batch.k else np.inf
