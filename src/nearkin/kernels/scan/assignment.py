"""Assigning rows or queries to clusters, and quantizing their residuals."""

import numpy as np

from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.decorators import inlined, specialized_kernel
from nearkin.kernels.distance import compute_rdist, rdist_to_norm
from nearkin.kernels.metric_spec import MetricSpec
from nearkin.kernels.points import load_point
from nearkin.kernels.scan.clustering import NO_CLUSTER, ClusterTree, compute_dot
from nearkin.kernels.scan.isa import TileSpec, list_tiles
from nearkin.kernels.scan.quantizer import QuantizedVectors, compute_residual, quantize_residual
from nearkin.kernels.signatures import (
    Float32_2D,
    Float64_1D,
    Float64_2D,
    Int8_2D,
    Int16_1D,
    Int64_1D,
)
lazy from nearkin.kernels import simd


@inlined
def _find_leaves(tree: ClusterTree, points: np.ndarray, nodes: np.ndarray) -> None:
    """Write each point's leaf to `nodes`. They descend together, so that the CPU overlaps them."""
    simd.disable_unrolling()
    for i in range(len(nodes)):
        nodes[i] = 0
    is_descending = True
    while is_descending:
        is_descending = False
        for i in range(len(nodes)):
            node = int(nodes[i])
            if tree.first_children[node]:
                is_above = compute_dot(tree.normals, node, points, i) > tree.thresholds[node]
                nodes[i], is_descending = tree.first_children[node] + is_above, True


@inlined
def _find_nearest_cluster(term: int, tree: ClusterTree, points: np.ndarray, slot: int) -> int:
    nearest, min_rdist = 0, np.inf
    for cluster in range(len(tree.centers)):
        rdist = compute_rdist(term, 2.0, points, slot, tree.centers, cluster)
        if rdist < min_rdist:
            nearest, min_rdist = cluster, rdist
    return nearest


@inlined
def _select_cluster(
    term: int,
    tree: ClusterTree,
    points: np.ndarray,
    slot: int,
    leaf: int,
    is_assigned: bool,
    residual: np.ndarray,
) -> tuple[int, float, float]:
    """Select the leaf's cluster, or the nearest if the leaf has none or the point is an outlier.

    With `is_assigned`, `leaf` is the cluster.
    Writes `residual`. Returns the cluster, and the residual's maximum magnitude and reduced norm.
    """
    cluster, is_nearest = int(leaf) if is_assigned else tree.leaf_clusters[leaf], is_assigned
    while True:
        if cluster == NO_CLUSTER:
            cluster, is_nearest = _find_nearest_cluster(term, tree, points, slot), True
        max_abs, rdist = compute_residual(term, points, slot, tree.centers, cluster, residual)
        if is_nearest or rdist <= tree.outlier_rdists[cluster]:
            return cluster, max_abs, rdist
        cluster = NO_CLUSTER


@specialized_kernel(list_tiles)
def assign_and_quantize(
    tile: TileSpec,
    matrix: DenseMatrix,
    row_indices: Int64_1D,
    metric: MetricSpec,
    zero_column: int,
    tree: ClusterTree,
    is_assigned: bool,
    clusters: Int16_1D,
    center_distances: Float64_1D,
    quantized: QuantizedVectors[Int8_2D, Float32_2D],
    scratch: Float64_2D,
) -> None:
    """Write `clusters` (n,) and `center_distances` (n,) for the rows `row_indices` (n,).

    With `is_assigned`, `clusters` is an input instead.
    Unless `quantized` is empty, this also writes each row's codes while the row is in the cache.
    `scratch` (chunk_size + 1, padded_width) is overwritten.
    """
    simd.disable_unrolling()
    points, residual = scratch[:-1], scratch[-1]
    for start in range(0, len(row_indices), len(points)):
        chunk_size = min(len(points), len(row_indices) - start)
        for i in range(chunk_size):
            load_point(matrix, row_indices[start + i], metric, zero_column, points, i)
        leaves = clusters[start : start + chunk_size]
        if not is_assigned:
            _find_leaves(tree, points, leaves)
        for i in range(chunk_size):
            cluster, max_abs, rdist = _select_cluster(
                tile.term, tree, points, i, leaves[i], is_assigned, residual
            )
            norm = rdist_to_norm(tile.term, rdist)
            clusters[start + i], center_distances[start + i] = cluster, norm
            if len(quantized.codes):
                unit = tree.units[cluster]
                quantize_residual(tile, residual, max_abs, norm, unit, quantized, start + i)
