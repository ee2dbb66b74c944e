"""Cosine similarity between items, or between users, with TF-IDF weights."""

import numpy as np

from nearkin.kernels.arrays import CsrMatrix
from nearkin.memory import check_memory
from nearkin.parallel import Executor
from nearkin.recommend.csr_rows import count_row_entries, create_row, get_row_count, sum_by_row
from nearkin.recommend.sparse_top_k import SparseTopK, compute_top_k_products

COSINE_TOLERANCE = 1e-6  # Far above the rounding error of a computed cosine.
FIRST_ROW = np.zeros(1, np.int64)  # The `row_indices` of a matrix of one row.
_EMPTY_ROW = create_row(np.empty(0), np.empty(0))


class CosineSimilarity:
    """Finds the most similar rows of a matrix of strengths from 0 to 1, given its transpose too.

    An entry's weight is its square root times its column's inverse document frequency: a user who
    has seen nearly every item says little about any two of them.

    Attributes
    ----------
    unit_rows
        The weighted rows, scaled to unit length.
    diagonal
        Has an entry at each (i, i), to exclude a row from its own neighbors. Values are unused.
    k
        The number of neighbors in `compute_graph`, at most the number of rows.
    """

    def __init__(self, matrix: CsrMatrix, transposed: CsrMatrix, k: int) -> None:
        self._row_count = row_count = get_row_count(matrix)
        column_sizes = count_row_entries(transposed)
        self._idf = idf = np.log1p(row_count / column_sizes)
        self.unit_rows, norms = self.normalize_rows(matrix)
        weights = np.sqrt(transposed.data) * idf.repeat(column_sizes)
        self._transposed = transposed._replace(data=weights / norms.take(transposed.indices))
        self.diagonal = CsrMatrix(
            np.arange(row_count + 1), np.arange(row_count, dtype=np.int32), norms
        )
        self.k = k = min(k, row_count)
        check_memory(row_count * k * 12, f"n_neighbors={k} for {row_count:,} users or items")
        self._graph = CsrMatrix(
            np.arange(row_count + 1) * k, np.zeros(row_count * k, np.int32), np.zeros(row_count * k)
        )
        self._is_cached = np.zeros(row_count, np.bool_)

    def normalize_rows(self, matrix: CsrMatrix) -> tuple[CsrMatrix, np.ndarray]:
        """Return weighted unit rows, and their norms before scaling. No row may be empty."""
        weights = np.sqrt(matrix.data) * self._idf.take(matrix.indices)
        norms = np.sqrt(sum_by_row(matrix, weights * weights))
        norms[norms == 0] = 1
        return matrix._replace(data=weights / norms.repeat(count_row_entries(matrix))), norms

    def search(
        self, row_indices: np.ndarray, k: int, executor: Executor, mask: np.ndarray | None = None
    ) -> SparseTopK:
        """Return the `k` most similar other rows for each of `row_indices`, among `mask`."""
        return compute_top_k_products(
            self.unit_rows,
            self._transposed,
            excluded=self.diagonal,
            row_indices=row_indices,
            column_count=self._row_count,
            k=k,
            executor=executor,
            column_mask=mask,
        )

    def search_new_row(self, unit_row: CsrMatrix, k: int, executor: Executor) -> SparseTopK:
        """Return the `k` most similar rows for one result of `normalize_rows`."""
        return compute_top_k_products(
            unit_row,
            self._transposed,
            excluded=_EMPTY_ROW,
            row_indices=FIRST_ROW,
            column_count=self._row_count,
            k=k,
            executor=executor,
        )

    def restore_graph(self, neighbors: np.ndarray, similarities: np.ndarray) -> None:
        """Fill the cache with a complete graph, from arrays of the shape (row, k)."""
        self._graph.indices[:], self._graph.data[:] = neighbors.ravel(), similarities.ravel()
        self._is_cached[:] = True

    def compute_graph(self, row_indices: np.ndarray, executor: Executor) -> CsrMatrix:
        """Return the cached k-neighbors graph, in which at least `row_indices` are filled in.

        Every row has exactly `k` entries: similarities, padded with zeros.
        """
        is_requested = np.zeros(self._row_count, np.bool_)
        is_requested[row_indices] = True
        # No lock is needed: two threads that fill in the same row write the same values.
        if len(uncached := np.flatnonzero(is_requested & ~self._is_cached)):
            result = self.search(uncached, self.k, executor)
            self._graph.indices.reshape(-1, self.k)[uncached] = result.indices
            self._graph.data.reshape(-1, self.k)[uncached] = result.scores
            self._is_cached[uncached] = True
        return self._graph
