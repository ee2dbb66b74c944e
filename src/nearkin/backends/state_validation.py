"""Checking a back end's state from a file, since kernels do not check the indices that they read.

Each function raises ValueError unless a search of the state stays in bounds and terminates.
"""

import numpy as np

from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import round_up
from nearkin.kernels.kd_tree_build import INNER_NODE, LOW, START, STOP
from nearkin.kernels.kd_tree_query import MAX_CHUNK_SIZE, KDTree
from nearkin.kernels.matmul import PANEL_COLUMNS
from nearkin.kernels.metric_spec import LANES, SQUARE
from nearkin.kernels.scan.clustering import NO_CLUSTER, ClusterTree
from nearkin.kernels.scan.isa import MIN_WIDE_COLUMNS, TileSpec
from nearkin.kernels.scan.projection import Projection
from nearkin.kernels.scan.quantizer import STATISTIC_COUNT, PackedCodes
from nearkin.kernels.scan.refinement import CODE_LANES, OFFSET_STATISTIC_COUNT, RowCodes
from nearkin.metrics.validation import MAX_MAGNITUDE


def check_condition(condition: bool | np.bool_, name: str) -> None:
    if not condition:
        raise ValueError(f"the index has invalid {name}")


def check_array(
    array: np.ndarray, shape: tuple[int, ...], low: float = -np.inf, high: float = np.inf
) -> None:
    """Raise unless `array` has this shape, and its values are in [low, high] and not NaN."""
    check_condition(array.shape == shape, "shapes")
    check_condition(not array.size or (low <= array.min() and array.max() <= high), "values")


def check_row_ids(row_ids: np.ndarray, workload: Workload) -> None:
    """Raise unless `row_ids` holds each of the workload's rows, and no other."""
    check_array(row_ids, row_ids.shape, 0, len(workload.train_data) - 1)
    is_indexed = np.zeros(len(workload.train_data), np.bool_)
    is_indexed[row_ids] = True
    check_condition(np.array_equal(np.flatnonzero(is_indexed), workload.row_ids), "rows")


def check_cluster_tree(tree: ClusterTree, width: int) -> None:
    """Check a tree over points of `width` columns."""
    node_count, cluster_count = len(tree.first_children), len(tree.centers)
    check_condition(0 < node_count < 2**15 and cluster_count > 0, "clusters")
    check_array(tree.first_children, (node_count,), 0, max(node_count - 2, 0))
    parents = np.flatnonzero(tree.first_children)
    check_condition((tree.first_children[parents] > parents).all(), "nodes")
    shapes = tree.normals.shape, tree.thresholds.shape, tree.outlier_rdists.shape
    check_condition(shapes == ((node_count, width), (node_count,), (cluster_count,)), "shapes")
    check_array(tree.leaf_clusters, (node_count,), NO_CLUSTER, cluster_count - 1)
    check_array(tree.centers, (cluster_count, width), -2 * MAX_MAGNITUDE, 2 * MAX_MAGNITUDE)
    check_array(tree.units, (cluster_count,), np.finfo(float).tiny, np.finfo(float).max)


def check_packed_codes(
    packed: PackedCodes, tree: ClusterTree, tile: TileSpec, point_width: int, workload: Workload
) -> None:
    """Check the codes of the workload's rows, as points of `point_width` unpadded columns."""
    panel_count, indptr = len(packed.row_ids), packed.panel_indptr
    panels = panel_count, tile.panel_rows
    check_condition(np.array_equal(packed.centers, tree.centers), "centers")
    check_condition(np.array_equal(packed.units, tree.units), "units")
    check_array(indptr, (len(tree.centers) + 1,), 0, panel_count)
    check_condition(indptr[0] == 0 and indptr[-1] == panel_count, "panels")
    check_condition((np.diff(indptr) >= 0).all() and packed.row_ids.shape == panels, "panels")
    check_row_ids(packed.row_ids, workload)
    check_array(packed.statistics, (panel_count, STATISTIC_COUNT, tile.panel_rows))
    check_array(packed.radial_bounds, (panel_count, 2), 0)
    shape = panel_count, -(-point_width // tile.word_bytes), tile.panel_rows
    if tile.is_wide:
        row_words = tile.get_code_width(tree.centers.shape[1]) // tile.word_bytes
        shape = workload.row_count, row_words // tile.row_span, tile.row_span
        check_array(packed.row_offsets, panels, 0, packed.words.size - row_words)
    check_condition(packed.words.shape == shape and packed.words.dtype == tile.word_dtype, "codes")


def check_projection(
    projection: Projection | None, row_codes: RowCodes | None, workload: Workload
) -> None:
    """Check a projection of the workload's rows and their full-width codes, if there is one."""
    if projection is None or row_codes is None:
        check_condition(projection is None and row_codes is None, "projection")
        return
    width, padded_width = projection.width, workload.spec.padded_width
    check_condition(0 < width < MIN_WIDE_COLUMNS and width % LANES == 0, "projection")
    check_array(projection.center, (padded_width,), -2 * MAX_MAGNITUDE, 2 * MAX_MAGNITUDE)
    check_array(np.array([projection.inverse_scale, row_codes.rdist_unit]), (2,), 1e-300, 1e300)
    check_array(np.array([projection.margin, row_codes.projection_margin]), (2,), 0, 1)
    if workload.spec.term == SQUARE:
        check_condition(width % PANEL_COLUMNS == 0, "projection")
        check_array(projection.axes, (width // PANEL_COLUMNS, padded_width, PANEL_COLUMNS), -1, 1)
    else:
        shape = len(projection.members), width
        check_array(projection.members, shape, 0, round_up(padded_width, CODE_LANES) - 1)
        check_array(projection.signs, shape, -1, 1)
    row_count = len(workload.train_data)
    shape = row_count, round_up(padded_width, CODE_LANES)
    check_condition(row_codes.codes.shape == shape, "codes")
    check_array(row_codes.statistics, (row_count, OFFSET_STATISTIC_COUNT), 0)


def check_kd_tree(tree: KDTree, depth: int, workload: Workload) -> None:
    """Check a tree of `depth` levels over the workload's rows."""
    point_count, node_count = workload.row_count, len(tree.nodes)
    column_count, point_width = len(tree.split_features), workload.spec.point_width
    check_condition(0 < column_count <= point_width and 0 < depth <= node_count, "shapes")
    check_array(tree.split_features, (column_count,), 0, point_width - 1)
    check_condition(tree.row_ids.shape == (point_count,), "rows")
    check_row_ids(tree.row_ids, workload)
    check_array(
        tree.columns, (column_count, max(tree.columns.shape[1], point_count + MAX_CHUNK_SIZE))
    )
    check_array(tree.boxes, (node_count, column_count, 2, LANES))
    check_array(tree.nodes, (node_count, LANES, 2), INNER_NODE, max(point_count, node_count))
    starts, stops = tree.nodes[..., START], tree.nodes[..., STOP]
    is_inner = stops == INNER_NODE
    check_condition(((starts >= 0) & (stops <= point_count)).all(), "leaves")
    check_condition((stops - starts)[~is_inner].clip(0).sum() == point_count, "leaves")
    # A box whose first LOW is infinite is unused. Any other infinite bound would give a NaN.
    used_boxes = tree.boxes.transpose(0, 3, 1, 2)[tree.boxes[:, 0, LOW] != np.inf]
    check_condition(np.isfinite(used_boxes).all(), "boxes")
    # Nodes are in breadth-first order, so each level's children are the next range of nodes.
    check_condition(np.array_equal(starts[is_inner], np.arange(1, node_count)), "nodes")
    level_end, child_counts = 1, is_inner.sum(axis=1).cumsum()
    for _ in range(depth - 1):
        level_end = 1 + child_counts[level_end - 1]
    check_condition(level_end == node_count, "depth")
