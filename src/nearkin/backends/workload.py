"""What a back end is built for, and the statistics from which its cost is estimated."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearkin.backends.sampling import sample_rows
from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.intrinsic_dimension import compute_sample_statistics, list_split_features
from nearkin.kernels.metric_spec import MetricSpec
from nearkin.kernels.points import gather_points
from nearkin.metrics.registry import Metric
from nearkin.metrics.validation import Matrix, is_sparse

PROBE_COUNT = 24  # Sampled rows around which the intrinsic dimension is estimated.
COST_PER_NEIGHBOR = 120  # Nanoseconds that a search of every row spends on each of the k.
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE, _MAX_SAMPLE_VALUES = 128, 2048, 1 << 16
_MAX_SAMPLE_FRACTION = 1 / 16
_MAX_ROWS_PER_QUERY = 4  # A call with few queries is likely to be followed by more.


class DataStatistics(NamedTuple):
    """Estimates from a sample of the training rows."""

    intrinsic_dimension: float
    near_fraction: float  # Of the rows that are not much farther than a row's nearest neighbors.
    split_features: np.ndarray  # Those that a k-d tree would split, with a margin.


@dataclass
class Workload:
    """Training rows, after the metric's transform, and the search that an index is built for.

    Only the rows `row_ids` are searched. Without `queries`, many like the rows are assumed.
    """

    train_data: Matrix
    row_ids: np.ndarray
    metric: Metric
    k: int = 8
    queries: Matrix | None = None
    leaf_size: int | None = None

    @property
    def row_count(self) -> int:
        return len(self.row_ids)

    @property
    def is_tiny(self) -> bool:
        """Whether there are too few rows for `statistics`."""
        return self.row_count <= 2 * PROBE_COUNT

    @cached_property
    def has_dense_kernel(self) -> bool:
        """Whether the rows are dense and the kernels implement the metric."""
        return self.metric.term is not None and not is_sparse(self.train_data)

    @cached_property
    def spec(self) -> MetricSpec:
        return self.metric.get_spec(self.train_data.shape[1])

    @property
    def rows_per_query(self) -> float:
        """The number of rows whose indexing each query pays for."""
        if self.queries is None:
            return 0.0
        query_count: int = self.queries.shape[0]
        return min(self.row_count / query_count, _MAX_ROWS_PER_QUERY)

    @cached_property
    def sample_ids(self) -> np.ndarray:
        """The rows from which `statistics` are estimated."""
        max_size = min(_MAX_SAMPLE_VALUES // self.spec.point_width, _MAX_SAMPLE_SIZE)
        size = min(int(self.row_count * _MAX_SAMPLE_FRACTION), max_size)
        return sample_rows(self.row_ids, max(size, _MIN_SAMPLE_SIZE))

    @cached_property
    def statistics(self) -> DataStatistics:
        sample = gather_points(DenseMatrix.from_array(self.train_data), self.sample_ids, self.spec)
        log_ratios, spreads = np.empty(PROBE_COUNT), np.empty((2, sample.shape[1]))
        tied_fraction, near_fraction = compute_sample_statistics(
            sample, log_ratios, spreads, np.empty(len(sample))
        )
        log_ratios.sort()
        # Tied distances reveal a grid, where a tree prunes as if there were fewer dimensions: a box
        # is either touched or a whole step away.
        dimension = (2 - 1.5 * tied_fraction) / max(log_ratios.item(PROBE_COUNT // 2), 1e-3)
        features = np.empty(self.spec.point_width, np.int64)
        split_count = list_split_features(spreads, self.row_count, features)
        return DataStatistics(dimension, near_fraction, features[:split_count])
