"""The inverted index back end, for Euclidean, cosine and Manhattan distance on sparse rows."""

from collections.abc import Callable

import numpy as np
lazy from scipy.sparse import csr_array

from nearkin.backends.compiled import CompiledBackend
from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import CsrMatrix, ScratchArena, round_up
from nearkin.kernels.decorators import bind_arguments
from nearkin.kernels.inverted_index import (
    InvertedIndex,
    SparseVectors,
    WideCsrMatrix,
    compute_magnitudes,
    scale_columns,
    search_inverted_index,
)
from nearkin.kernels.metric_spec import COSINE, LANES, NORM_TERMS
from nearkin.kernels.postings import BLOCK_SIZE
from nearkin.kernels.topk import CandidateBuffers, QueryBatch
from nearkin.metrics.validation import is_sparse
from nearkin.parallel import Executor

# Hashed features have far more columns than values. Above this many posting lists, only the
# features that occur get one.
_MAX_LISTS_PER_VALUE, _MAX_EXTRA_LISTS = 4, 1 << 20


class InvertedIndexBackend(CompiledBackend):
    """A posting list for each feature, so that a query reads only the features that it has."""

    max_batch_size = 256

    def __init__(self, workload: Workload, executor: Executor) -> None:
        matrix: csr_array = workload.train_data
        self._used_features: np.ndarray | None = None
        if matrix.shape[1] > _MAX_LISTS_PER_VALUE * matrix.nnz + _MAX_EXTRA_LISTS:
            self._used_features = np.unique(matrix.indices)
        super().__init__(workload, executor)
        self._index = self._build_index(matrix, workload.row_ids)
        self.seconds_per_query = 1e-5 + 1e-9 * self.row_count

    def _build_index(self, matrix: csr_array, row_ids: np.ndarray) -> InvertedIndex:
        """Transpose the training rows `row_ids` into posting lists."""
        row_count, list_count = matrix.shape
        if self._used_features is not None:
            list_count = len(self._used_features) + 1  # The last list is empty.
        arrays = matrix.data, self.train_data.list_indices, matrix.indptr
        rows = csr_array(arrays, (row_count, list_count))
        postings = CsrMatrix.from_scipy(
            (rows if len(row_ids) == row_count else rows[row_ids]).tocsc()
        )
        magnitudes = self.train_data.magnitudes[row_ids]
        if self.spec.final_step == COSINE:
            scale_columns(postings, 1 / np.sqrt(np.where(magnitudes, magnitudes, 1)))
            magnitudes = np.ones(len(magnitudes))
        padding = np.full(round_up(len(row_ids), BLOCK_SIZE) - len(row_ids), np.inf)
        magnitudes = np.append(magnitudes, padding)
        block_min_magnitudes = magnitudes.reshape(-1, BLOCK_SIZE).min(axis=1)
        return InvertedIndex(
            postings=postings,
            row_ids=row_ids,
            magnitudes=magnitudes,
            block_min_magnitudes=block_min_magnitudes,
            min_magnitude=block_min_magnitudes.min(initial=np.inf),
            has_negative_values=bool(postings.data.min(initial=0) < 0),
        )

    @classmethod
    def supports(cls, workload: Workload) -> bool:
        return workload.metric.term in NORM_TERMS and is_sparse(workload.train_data)

    def wrap_matrix(self, matrix: csr_array) -> SparseVectors:
        features, list_indices = np.asarray(matrix.indices, np.int64), matrix.indices
        if self._used_features is not None:
            list_indices = np.searchsorted(self._used_features, features)
            is_unused = np.append(self._used_features, -1)[list_indices] != features
            list_indices[is_unused] = len(self._used_features)
        wide_matrix = WideCsrMatrix(matrix.indptr.astype(np.int64), features, matrix.data)
        magnitudes = np.empty(matrix.shape[0])
        compute_magnitudes(self.spec.term, wide_matrix, magnitudes, np.empty(LANES))
        return SparseVectors(wide_matrix, magnitudes, np.asarray(list_indices, np.int32))

    def bind_kernel(
        self, batch: QueryBatch[SparseVectors], capacity: int, arena: ScratchArena
    ) -> Callable[[], None]:
        buffers = CandidateBuffers.allocate(1, capacity, batch.k, LANES, arena)
        block_count = len(self._index.block_min_magnitudes)
        accumulators = arena.zeros((block_count * BLOCK_SIZE,))
        scratch = accumulators, np.zeros(block_count, np.uint8), np.empty(block_count, np.int64)
        return bind_arguments(
            search_inverted_index, self.spec.term, batch, buffers, self._index, *scratch
        )
