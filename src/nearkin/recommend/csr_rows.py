"""Row operations on the CSR matrices that the kernels take."""

import numpy as np

from nearkin.backends.results import concatenate_ranges
from nearkin.kernels.arrays import CsrMatrix


def get_row_count(matrix: CsrMatrix) -> int:
    """Return the number of rows."""
    return len(matrix.indptr) - 1


def create_row(columns: np.ndarray, values: np.ndarray) -> CsrMatrix:
    """Return a matrix of one row."""
    return CsrMatrix(np.array([0, len(columns)]), columns.astype(np.int32), values)


def get_row(matrix: CsrMatrix, row: int) -> tuple[np.ndarray, np.ndarray]:
    """Return views of the columns and the values of one row."""
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[entries], matrix.data[entries]


def count_row_entries(matrix: CsrMatrix) -> np.ndarray:
    """Return the number of stored entries in each row."""
    return np.diff(matrix.indptr)


def sum_by_row(matrix: CsrMatrix, values: np.ndarray) -> np.ndarray:
    """Sum `values`, one for each entry of `matrix`, by row. No row may be empty."""
    return np.add.reduceat(values, matrix.indptr[:-1])


def gather_entries(matrix: CsrMatrix, row_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each entry of some rows, its row's offset in `row_indices` and its column."""
    counts = matrix.indptr[row_indices + 1] - matrix.indptr[row_indices]
    columns = matrix.indices[concatenate_ranges(matrix.indptr[row_indices], counts)]
    return np.repeat(np.arange(len(row_indices)), counts), columns
