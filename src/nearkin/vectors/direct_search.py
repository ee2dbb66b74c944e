"""Measuring a few queries against a list of rows, with less set-up than any back end needs."""

from functools import cached_property

import numpy as np

from nearkin.backends.sampling import sample_rows
from nearkin.kernels import row_codes
from nearkin.kernels.arrays import DenseMatrix, round_up
from nearkin.kernels.direct_search import DirectBatch, merge_neighbors, search_rows
from nearkin.kernels.metric_spec import LANES
from nearkin.kernels.row_codes import CODE_LANES, STATISTIC_COUNT, RowRecords, encode_rows
from nearkin.metrics.transforms import rescale_exponents
from nearkin.parallel import Executor
from nearkin.vectors.validation import INNER_PRODUCT

MAX_K = 128  # An insertion into a query's neighbors takes time in proportion to k.
_MIN_TASK_VALUES, _MAX_TASK_VALUES = 1 << 20, 1 << 24  # Waking a thread costs half of the first.
_MIN_CODED_FEATURES, _MIN_CODED_ROWS = 48, 1000  # With fewer, codes save too little.
_CODE_SPEEDUP = 3
_CHUNK_VALUES, _MAX_CHUNK_SIZE = 1 << 18, 2048  # Their codes stay in the L2 cache.
_CENTER_SAMPLE_SIZE = 128
_NO_CODES = RowRecords(np.empty(0), np.empty((0, 0), np.int8), np.empty((0, 0)))
_FORMULAS = {
    "euclidean": row_codes.EUCLIDEAN,
    "manhattan": row_codes.MANHATTAN,
    "cosine": row_codes.COSINE,
    INNER_PRODUCT: row_codes.INNER_PRODUCT,
}


class DirectSearch:
    """Searches rows of `matrix`, by its first `feature_count` columns, with the back ends' bits.

    Once the searches have read as many rows as there are, it builds codes that prune most of them.

    Attributes
    ----------
    speedup : float
        Over the brute-force back end, with the codes.
    """

    def __init__(self, matrix: np.ndarray, feature_count: int, metric: str) -> None:
        self._matrix, self._feature_count, self._formula = matrix, feature_count, _FORMULAS[metric]
        self._code_width, self.codes = round_up(feature_count, CODE_LANES), _NO_CODES
        has_codes = feature_count >= _MIN_CODED_FEATURES and len(matrix) >= _MIN_CODED_ROWS
        self.speedup = _CODE_SPEEDUP if has_codes else 1
        self._rows_until_codes = len(matrix) if has_codes else np.inf

    def _transform_rows(self, rows: np.ndarray) -> np.ndarray:
        return rescale_exponents(rows) if self._formula == row_codes.COSINE else rows

    @cached_property
    def _transformed_matrix(self) -> np.ndarray:
        return self._transform_rows(self._matrix)

    def restore_codes(self, center: np.ndarray, records: np.ndarray) -> None:
        """Use the first two fields of earlier `codes`. Raises ValueError if they do not fit."""
        shape = len(self._matrix), self._code_width + 8 * STATISTIC_COUNT
        layout = center.shape, center.dtype.name, records.shape, records.dtype.name
        if layout != ((self._code_width,), "float64", shape, "int8"):
            raise ValueError("the row codes do not match the vectors")
        self.codes, self._rows_until_codes = (
            RowRecords(center, records, records.view(float)),
            np.inf,
        )

    def _build_codes(self, executor: Executor) -> None:
        matrix, feature_count, width = (
            self._transformed_matrix,
            self._feature_count,
            self._code_width,
        )
        sample_ids = sample_rows(np.arange(len(matrix)), _CENTER_SAMPLE_SIZE)
        sample, center = matrix[sample_ids, :feature_count].astype(np.float64), np.zeros(width)
        if self._formula == row_codes.COSINE:
            norms = np.linalg.norm(sample, axis=1, keepdims=True)
            sample /= np.where(norms > 0, norms, 1)
        center[:feature_count] = np.sort(sample, axis=0)[len(sample) // 2]
        records = np.empty((len(matrix), width + 8 * STATISTIC_COUNT), np.int8)

        def encode_part(part: slice) -> None:
            codes = RowRecords(center, records[part], records[part].view(np.float64))
            rows = DenseMatrix.from_array(matrix[part])
            encode_rows(self._formula, rows, feature_count, codes, np.empty(width))

        executor.run_chunks(encode_part, len(matrix), _MIN_TASK_VALUES // width)
        self.restore_codes(center, records)

    def search_knn(
        self, queries: np.ndarray, k: int, executor: Executor, row_ids: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and rows of the nearest `k` of `row_ids`, or of all if fewer.

        There must be at least one query and one row. `row_ids` may repeat.
        """
        if self._rows_until_codes <= 0:
            self._rows_until_codes = np.inf  # Other threads continue without codes.
            self._build_codes(executor)
        self._rows_until_codes -= len(row_ids)
        query_count, width, codes = len(queries), self._code_width, self.codes
        padded = np.zeros((query_count, max(round_up(self._matrix.shape[1], LANES), width) + LANES))
        padded[:, : self._feature_count] = self._transform_rows(queries)
        matrix = DenseMatrix.from_array(self._transformed_matrix)

        chunk_size = min(_CHUNK_VALUES // width + 1, _MAX_CHUNK_SIZE)

        def search_part(
            padded: np.ndarray, part: np.ndarray, distances: np.ndarray, rows: np.ndarray
        ) -> None:
            scratch = np.empty((query_count, width), np.float32), np.empty(width)
            buffers = np.empty(chunk_size), np.empty(chunk_size + k, np.int64)
            batch = DirectBatch(matrix, codes, padded, distances, rows, *scratch, *buffers)
            search_rows(self._formula, batch, part)

        if padded.size * len(row_ids) < 2 * _MIN_TASK_VALUES:
            distances, rows = np.empty((query_count, k)), np.empty((query_count, k), np.int64)
            search_part(padded, row_ids, distances, rows)
        else:
            sizes = (max(count // padded.size, 1) for count in (_MAX_TASK_VALUES, _MIN_TASK_VALUES))
            parts = executor.split_range(len(row_ids), *sizes)
            shape = len(parts), query_count, k
            distances, rows = np.empty(shape), np.empty(shape, np.int64)
            executor.run_tasks(
                lambda i: search_part(padded.copy(), row_ids[parts[i]], distances[i], rows[i]),
                range(len(parts)),
            )
            merge_neighbors(distances, rows)
            distances, rows = distances[0], rows[0]
        if rows.item(k - 1) < 0:
            k = int(rows[0].argmin())
            return distances[:, :k].copy(), rows[:, :k]
        return distances, rows
