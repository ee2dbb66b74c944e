"""Building the quantized scan's clusters from a sample, and assigning rows to them."""

from typing import NamedTuple

import numpy as np

from nearkin.backends.sampling import MAX_SAMPLE_SIZE, sample_rows
from nearkin.kernels.arrays import DenseMatrix, allocate_aligned
from nearkin.kernels.metric_spec import MetricSpec
from nearkin.kernels.points import gather_points
from nearkin.kernels.scan.assignment import assign_and_quantize
from nearkin.kernels.scan.clustering import (
    FIRST_CHILD,
    MEMBER_COUNT,
    NO_CLUSTER,
    START,
    STOP,
    ClusterTree,
    fit_clusters,
    grow_cluster_tree,
    prune_cluster_tree,
)
from nearkin.kernels.scan.isa import TileSpec
from nearkin.kernels.scan.quantizer import (
    MAX_ROW_CODE,
    STATISTIC_COUNT,
    QuantizedVectors,
    compute_max_code,
)
from nearkin.parallel import Executor

_ROWS_PER_SAMPLED_POINT = 24
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_VALUES = 128, 1 << 19
_MIN_SPLIT_POINTS, _MIN_CLUSTER_POINTS = 16, 4  # Of the sample.
_MIN_CLUSTER_ROWS = 192  # Preparing a query for a cluster costs as much as scanning these.
_MAX_CLUSTER_ROWS = 10_000  # Plus as many for each 1,024 columns, which make every split slower.
_CLUSTER_BITS = 14  # Enough for the clusters of any sample, and for the ranges of `cell_scan`.
_MIN_TASK_VALUES = 1 << 16
_CHUNK_VALUES, _MAX_CHUNK_SIZE = 2048, 16  # Of the rows that descend the tree together.


def build_cluster_tree(
    train_data: DenseMatrix,
    row_ids: np.ndarray,
    spec: MetricSpec,
    min_cluster_rows: int = _MIN_CLUSTER_ROWS,
) -> ClusterTree:
    """Cluster a sample of the training rows `row_ids`."""
    row_count, width = len(row_ids), spec.padded_width
    size = min(row_count // _ROWS_PER_SAMPLED_POINT, MAX_SAMPLE_SIZE, _MAX_SAMPLE_VALUES // width)
    sample = gather_points(train_data, sample_rows(row_ids, max(size, _MIN_SAMPLE_SIZE)), spec)
    size, order = len(sample), np.arange(len(sample))

    min_split_size = max(_MIN_SPLIT_POINTS, 2 * min_cluster_rows * size // row_count)
    max_node_count = 8 * size // min_split_size + 1
    nodes = np.zeros((max_node_count, 3), np.int64)
    thresholds, scatters, leaf_scatters = np.zeros((3, max_node_count))
    normals, means = allocate_aligned((2, max_node_count, width))
    scratch = allocate_aligned((MEMBER_COUNT, width))
    outputs = nodes, normals, thresholds, means, scatters
    node_count = grow_cluster_tree(sample, order, min_split_size, *outputs, scratch, np.empty(size))
    nodes, normals, thresholds = nodes[:node_count], normals[:node_count], thresholds[:node_count]
    max_cluster_points = _MAX_CLUSTER_ROWS * (1 + width // 1024) * size / row_count
    prune_cluster_tree(nodes, scatters, max_cluster_points, leaf_scatters)

    first_children = nodes[:, FIRST_CHILD].copy()
    leaf_sizes = (nodes[:, STOP] - nodes[:, START]) * (first_children == 0)
    (leaves,) = (leaf_sizes >= min(_MIN_CLUSTER_POINTS, leaf_sizes.max())).nonzero()
    leaves = leaves[nodes[leaves, START].argsort()]  # Nearby clusters get adjacent indices.
    leaf_clusters = np.full(node_count, NO_CLUSTER)
    leaf_clusters[leaves] = np.arange(len(leaves))
    centers = means.take(leaves, axis=0, out=allocate_aligned((len(leaves), width)))
    units, outlier_rdists = np.empty((2, len(leaves)))
    tree = ClusterTree(
        first_children, normals, thresholds, leaf_clusters, centers, units, outlier_rdists
    )
    member_offsets = leaf_sizes[leaves, None] * np.arange(MEMBER_COUNT) // MEMBER_COUNT
    members = order[nodes[leaves, START, None] + member_offsets]
    fit_clusters(spec.term, sample, members, tree, np.empty(MEMBER_COUNT), scratch)
    return tree


class ClusterAssignment(NamedTuple):
    """Some rows' clusters, their distances from the centers, and optionally their codes."""

    clusters: np.ndarray
    center_distances: np.ndarray
    quantized: QuantizedVectors[np.ndarray, np.ndarray]

    def argsort_rows(self) -> np.ndarray:
        """Return the order by cluster, then by the leading bits of the distance from the center."""
        # Sorting (cluster, distance, index) packed in an int64 is much faster than an argsort.
        keys: np.ndarray = self._distance_bits >> self._truncated_bit_count
        keys <<= self._index_bit_count
        keys |= self.clusters.astype(np.int64) << (63 - _CLUSTER_BITS)
        keys |= np.arange(len(keys))
        keys.sort()
        keys &= (1 << self._index_bit_count) - 1
        return keys

    def compute_radial_bounds(self, endpoints: np.ndarray) -> np.ndarray:
        """Return bounds on the center distances in ranges of `argsort_rows`.

        `endpoints` (n, 2) holds each range's first and last row. The bounds are rounded outwards,
        because the order ignores the low bits.
        """
        bounds, low_bits = self._distance_bits.take(endpoints), (1 << self._truncated_bit_count) - 1
        bounds[:, 0] &= ~low_bits
        bounds[:, 1] |= low_bits
        return bounds.view(np.float64)

    @property
    def _distance_bits(self) -> np.ndarray:
        return self.center_distances.view(np.int64)

    @property
    def _index_bit_count(self) -> int:
        return len(self.center_distances).bit_length()

    @property
    def _truncated_bit_count(self) -> int:
        return _CLUSTER_BITS + self._index_bit_count


class ClusterQuantizer(NamedTuple):
    """Assigns rows to the clusters of `tree`, and encodes their residuals for `tile`."""

    tree: ClusterTree
    spec: MetricSpec
    tile: TileSpec

    def assign_rows(
        self,
        matrix: DenseMatrix,
        row_indices: np.ndarray,
        zero_column: int,
        executor: Executor,
        *,
        quantize: bool,
        clusters: np.ndarray | None = None,
    ) -> ClusterAssignment:
        """Return the clusters of the rows `row_indices`, and with `quantize` also their codes.

        `clusters`, of dtype int16, replaces the clusters that the tree would select.
        """
        tree, spec, tile = self
        width, row_count = spec.padded_width, len(row_indices)
        is_assigned, center_distances = clusters is not None, np.empty(row_count)
        clusters = np.empty(row_count, np.int16) if clusters is None else clusters
        code_shape = (row_count, tile.get_code_width(width)) if quantize else (0, 0)
        codes = allocate_aligned(code_shape, np.int8, np.empty)
        statistics = np.empty((len(codes), STATISTIC_COUNT), np.float32)
        code_range = compute_max_code(width, MAX_ROW_CODE), float(tile.zero_point)
        chunk_size = min(max(_CHUNK_VALUES // width, 1), _MAX_CHUNK_SIZE)

        def assign_part(part: slice) -> None:
            inputs = matrix, row_indices[part], spec, zero_column, tree, is_assigned
            quantized = QuantizedVectors(codes[part], statistics[part], *code_range)
            outputs = clusters[part], center_distances[part], quantized
            assign_and_quantize(tile, *inputs, *outputs, allocate_aligned((chunk_size + 1, width)))

        executor.run_chunks(assign_part, row_count, _MIN_TASK_VALUES // width)
        quantized = QuantizedVectors(codes, statistics, *code_range)
        return ClusterAssignment(clusters, center_distances, quantized)
