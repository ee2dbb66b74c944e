"""Dividing a sample of the rows into compact clusters, by a binary tree of hyperplanes.

A short residual from a nearby center loses little in one-byte codes, and a query can skip distant
clusters. The clusters affect only the speed of a search, never its result.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.decorators import inlined, kernel, specialized_kernel, subroutine
from nearkin.kernels.distance import compute_rdist
from nearkin.kernels.metric_spec import LANES, NORM_TERMS, SQUARE
from nearkin.kernels.scan.quantizer import MAX_ROW_CODE, compute_residual
from nearkin.kernels.signatures import Float64_1D, Float64_2D, Int64_1D, Int64_2D
from nearkin.kernels.sorting import find_kth_upper_bound
lazy from nearkin.kernels import simd

NO_CLUSTER = -1
# The columns of `nodes`: a node's range of `order`, and the first of its two children (0 if none).
START, STOP, FIRST_CHILD = range(3)
MEMBER_COUNT = 24  # The sampled points from which a cluster's center and unit are estimated.

_SPLIT_SAMPLE_SIZE = 32  # Enough points to find the direction of a split.
_MAX_SCATTER_RATIO = 0.55  # Small clusters pay off only if they leave less of the variance.
_RANGE_MARGIN = 1.25  # A cluster's rows have a wider range than its few sampled members.
_OUTLIER_FACTOR = 2.5  # Times the median squared distance from the cluster's center.
_VALUES_PER_CLIPPED = 508  # This clipping rate minimizes the total error of Manhattan codes.


class ClusterTree(NamedTuple):
    """A binary tree of hyperplanes whose leaves are clusters."""

    first_children: Int64_1D  # (node_count,): the first of a node's two children; 0 for a leaf.
    normals: Float64_2D  # (node_count, padded_width)
    thresholds: Float64_1D  # (node_count,): a larger projection selects the second child.
    leaf_clusters: Int64_1D  # (node_count,): a leaf's cluster, or NO_CLUSTER.
    centers: Float64_2D  # (cluster_count, padded_width)
    units: Float64_1D  # (cluster_count,): see `quantizer`.
    outlier_rdists: Float64_1D  # (cluster_count,): beyond it, a point takes the nearest center.


@inlined
def compute_dot(left: np.ndarray, left_row: int, right: np.ndarray, right_row: int) -> float:
    """Return `left[left_row] @ right[right_row]` for two padded matrices."""
    sums = simd.splat(0.0, LANES)
    for column in range(0, left.shape[1], LANES):
        values = simd.load(left, (left_row, column), LANES)
        sums = simd.multiply_add(values, simd.load(right, (right_row, column), LANES), sums)
    return simd.reduce_add(sums)


@subroutine
def _scale_and_add(
    target: np.ndarray, row: int, scale: float, source: np.ndarray, source_row: int, weight: float
) -> None:
    """Set `target[row]` to `scale * target[row] + weight * source[source_row]`."""
    simd.disable_unrolling()
    for column in range(0, target.shape[1], LANES):
        scaled = simd.load(target, (row, column), LANES) * scale
        values = simd.load(source, (source_row, column), LANES)
        simd.store(target, (row, column), simd.multiply_add(values, weight, scaled))


@inlined
def _add_row(
    target: np.ndarray, row: int, source: np.ndarray, source_row: int, weight: float
) -> None:
    """Add `weight * source[source_row]` to `target[row]`."""
    _scale_and_add(target, row, 1.0, source, source_row, weight)


@inlined
def _assign_row(
    target: np.ndarray, row: int, source: np.ndarray, source_row: int, weight: float
) -> None:
    """Set `target[row]`, which must be finite, to `weight * source[source_row]`."""
    _scale_and_add(target, row, 0.0, source, source_row, weight)


@subroutine
def _compute_squared_distance(
    left: np.ndarray, left_row: int, right: np.ndarray, right_row: int
) -> float:
    return compute_rdist(SQUARE, 2.0, left, left_row, right, right_row)


@inlined
def _find_split_threshold(projections: np.ndarray, start: int, stop: int) -> float:
    """Return a threshold by 1-D 2-means, stopping before a side has under 1/8 of the points."""
    total, count = 0.0, stop - start
    for i in range(start, stop):
        total += projections[i]
    threshold = candidate = total / count
    for _ in range(4):
        lower_total, lower_count = 0.0, 0
        for i in range(start, stop):
            lower_total += projections[i] * (projections[i] <= candidate)
            lower_count += projections[i] <= candidate
        if 8 * min(lower_count, count - lower_count) < count:
            break
        threshold = candidate
        candidate = (lower_total / lower_count + (total - lower_total) / (count - lower_count)) / 2
    return threshold


@inlined
def _refine_normal(
    sample: np.ndarray,
    order: np.ndarray,
    positions: range,
    means: np.ndarray,
    normals: np.ndarray,
    node: int,
    scratch: np.ndarray,
) -> None:
    """Turn `normals[node]` toward the principal axis of `sample[order[positions]]`.

    This is one step of power iteration, with the sign of each projection as its weight.
    """
    mean_projection = compute_dot(normals, node, means, node)
    _assign_row(scratch, 0, scratch, 0, 0.0)
    for i in positions:
        projection = compute_dot(normals, node, sample, order[i])
        weight = np.sign(projection - mean_projection) / len(positions)
        _add_row(scratch, 0, sample, order[i], weight)
        _add_row(scratch, 0, means, node, -weight)
    _assign_row(normals, node, scratch, 0, 1.0)


@kernel
def grow_cluster_tree(
    sample: Float64_2D,
    order: Int64_1D,
    min_split_size: int,
    nodes: Int64_2D,
    normals: Float64_2D,
    thresholds: Float64_1D,
    means: Float64_2D,
    scatters: Float64_1D,
    scratch: Float64_2D,
    projections: Float64_1D,
) -> int:
    """Split `sample` (n, padded_width) until each leaf has fewer than `min_split_size` points.

    Returns the node count. Permutes `order` (n,), so that each node's points are a range of it.
    Writes `nodes` (m, 3), `normals` and `means` (m, padded_width), and `thresholds` and `scatters`
    (m,), which must all start as zeros; m is the maximum node count, and a *scatter* is the sum of
    squared distances from the mean. `scratch` (1, padded_width) and `projections` (n,) are
    overwritten.
    """
    simd.disable_unrolling()
    nodes[0, STOP], node, node_count = len(sample), 0, 1
    while node < node_count:
        start, stop = nodes[node, START], nodes[node, STOP]
        positions = range(start, stop, max((stop - start) // _SPLIT_SAMPLE_SIZE, 1))
        for i in positions:
            _add_row(means, node, sample, order[i], 1 / len(positions))
        farthest, max_rdist = start, 0.0
        for i in positions:
            rdist = _compute_squared_distance(means, node, sample, order[i])
            scatters[node] += rdist * (stop - start) / len(positions)
            if rdist > max_rdist:
                farthest, max_rdist = i, rdist
        if stop - start >= min_split_size and node_count + 2 <= len(nodes):
            _assign_row(normals, node, sample, order[farthest], 1.0)
            _add_row(normals, node, means, node, -1.0)
            for _ in range(2):
                _refine_normal(sample, order, positions, means, normals, node, scratch)
            for i in range(start, stop):
                projections[i] = compute_dot(normals, node, sample, order[i])
            thresholds[node], split = _find_split_threshold(projections, start, stop), start
            for i in range(start, stop):
                is_above = projections[i] > thresholds[node]
                order[i], order[split] = order[split], order[i]
                split += not is_above
            if start < split < stop:
                nodes[node, FIRST_CHILD] = node_count
                nodes[node_count, START], nodes[node_count, STOP] = start, split
                nodes[node_count + 1, START], nodes[node_count + 1, STOP] = split, stop
                node_count += 2
        node += 1
    return node_count


@kernel
def prune_cluster_tree(
    nodes: Int64_2D, scatters: Float64_1D, max_size: float, leaf_scatters: Float64_1D
) -> None:
    """Undo the splits that barely reduce the scatter, of nodes with at most `max_size` points.

    Updates `nodes` (m, 3): the descendants of such a node get empty ranges. Reads `scatters` (m,);
    `leaf_scatters` (m,) is scratch space for the total scatter of each node's leaves.
    """
    for node in range(len(nodes) - 1, -1, -1):
        size, child = nodes[node, STOP] - nodes[node, START], nodes[node, FIRST_CHILD]
        # A sample's scatter about its own mean underestimates that of the rows.
        scatter = scatters[node] * (size + 1) / max(size - 1, 1)
        leaf_scatters[node] = leaf_scatters[child] + leaf_scatters[child + 1] if child else scatter
        if child and size <= max_size and not leaf_scatters[node] < _MAX_SCATTER_RATIO * scatter:
            nodes[node, FIRST_CHILD] = -child  # Marks the split for removal.
    for node in range(len(nodes)):
        child = nodes[node, FIRST_CHILD]
        if child < 0 or (child and nodes[node, STOP] == 0):
            nodes[node, FIRST_CHILD] = 0
            for removed in (abs(child), abs(child) + 1):
                nodes[removed, START] = nodes[removed, STOP] = 0


@subroutine
def _compute_median_rdist(
    term: int,
    sample: np.ndarray,
    members: np.ndarray,
    centers: np.ndarray,
    cluster: int,
    rdists: np.ndarray,
) -> float:
    """Write the members' reduced distances from the center to `rdists`; return their median."""
    for i in range(MEMBER_COUNT):
        rdists[i] = compute_rdist(term, 2.0, sample, members[i], centers, cluster)
    bound, median = find_kth_upper_bound(rdists, 0, len(rdists), len(rdists) // 2 + 1), 0.0
    for i in range(MEMBER_COUNT):
        median = max(median, rdists[i] if rdists[i] <= bound else 0.0)
    return median


@inlined
def _estimate_clipping_level(residuals: np.ndarray, max_abs: float) -> float:
    """Return the magnitude at which Manhattan codes clip. Overwrites `residuals`."""
    for i in range(residuals.size):
        simd.set_item(residuals, i, max_abs - abs(simd.get_item(residuals, i)))
    rank = residuals.size // _VALUES_PER_CLIPPED + 1
    return (max_abs - find_kth_upper_bound(residuals, 0, residuals.size, rank)) * _RANGE_MARGIN


@inlined
def _estimate_center(
    term: int,
    sample: np.ndarray,
    members: np.ndarray,
    centers: np.ndarray,
    cluster: int,
    rdists: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Move `centers[cluster]` to the mean of the members that are near the most central one."""
    _compute_median_rdist(term, sample, members, centers, cluster, rdists)
    central = 0
    for i in range(MEMBER_COUNT):
        central = i if rdists[i] < rdists[central] else central
    _assign_row(centers, cluster, sample, members[central], 1.0)
    median, inlier_count = _compute_median_rdist(term, sample, members, centers, cluster, rdists), 0
    for i in range(MEMBER_COUNT):
        if rdists[i] <= 4 * median:  # An incremental mean keeps a constant column exact.
            inlier_count += 1
            compute_residual(term, sample, members[i], centers, cluster, residuals[i])
            _add_row(centers, cluster, residuals, i, 1 / inlier_count)


@specialized_kernel(NORM_TERMS)
def fit_clusters(
    term: int,
    sample: Float64_2D,
    cluster_members: Int64_2D,
    tree: ClusterTree,
    rdists: Float64_1D,
    residuals: Float64_2D,
) -> None:
    """Write `tree.centers`, `tree.units` and `tree.outlier_rdists`, robustly to outliers.

    `cluster_members` (cluster_count, MEMBER_COUNT) indexes `sample` (n, padded_width), and the
    centers must start as the clusters' means. `rdists` (MEMBER_COUNT,) and `residuals`
    (MEMBER_COUNT, padded_width) are scratch space.
    """
    simd.disable_unrolling()
    centers, outlier_factor = (
        tree.centers,
        _OUTLIER_FACTOR if term == SQUARE else _OUTLIER_FACTOR**0.5,
    )
    for cluster in range(len(cluster_members)):
        members = cluster_members[cluster]
        _estimate_center(term, sample, members, centers, cluster, rdists, residuals)
        median = _compute_median_rdist(term, sample, members, centers, cluster, rdists)
        tree.outlier_rdists[cluster] = median * outlier_factor
        code_range, full_range, inlier_count = 0.0, 0.0, 0
        for i in range(MEMBER_COUNT):
            residual = residuals[inlier_count]
            max_abs, _ = compute_residual(term, sample, members[i], centers, cluster, residual)
            full_range = max(full_range, max_abs)
            if rdists[i] <= 64 * median:
                code_range, inlier_count = max(code_range, max_abs), inlier_count + 1
        if term != SQUARE:
            code_range = _estimate_clipping_level(residuals[:inlier_count], code_range)
        code_range = code_range if code_range > 0 else full_range if full_range > 0 else 1.0
        tree.units[cluster] = max(code_range / MAX_ROW_CODE, 1e-150)
