"""Converting input to one layout and two dtypes, and rejecting values that overflow float64."""

import sys
from collections.abc import Sequence
from enum import Enum, auto
from functools import cache
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse import csr_array

from nearkin.errors import InputError
from nearkin.metrics.memory_map import find_memory_map
from nearkin.parallel import Executor

type Matrix = np.ndarray | csr_array

# Squares of differences neither overflow nor all underflow between these.
MAX_MAGNITUDE, MIN_MAGNITUDE = 1e150, 1e-140
_CHUNK_VALUES = 1 << 16  # These are still in the cache when they are checked.
_MIN_VALUES_PER_THREAD = 1 << 18
# A smaller memory map is copied, which costs less than checking it for changes in every search.
_MIN_UNCOPIED_MAP_BYTES = 1 << 24


class Domain(Enum):
    """The values that a metric accepts."""

    FINITE = auto()
    FINITE_OR_NAN = auto()
    NON_NEGATIVE = auto()


def is_sparse(matrix: object) -> TypeGuard[csr_array]:
    """Return whether `matrix` is sparse, without importing SciPy."""
    if type(matrix) is np.ndarray:  # SciPy's test takes several times as long.
        return False
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(matrix)


def is_mapped(array: object) -> bool:
    return find_memory_map(array) is not None


def is_large_map(array: Matrix) -> bool:
    """Whether `array` is a memory map that is searched in location, without a copy."""
    return is_mapped(array) and array.nbytes >= _MIN_UNCOPIED_MAP_BYTES


@cache
def get_exact_dtype(dtype: np.dtype) -> type[np.floating]:
    """Return float32 if that holds every value of `dtype`, else float64."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def has_kernel_layout(array: object) -> bool:
    """Whether the kernels can read `array` without a conversion."""
    if not isinstance(array, np.ndarray):
        return False
    flags = array.flags
    return array.dtype == get_exact_dtype(array.dtype) and flags.c_contiguous and flags.aligned


def _create_value_error(value: float, row: int, column: int) -> InputError:
    location = f"at row {row}, column {column} (counting from 0)"
    if np.isnan(value):
        return InputError(
            f"Input X contains NaN {location}. Impute or drop the missing values, "
            "or use metric='nan_euclidean'."
        )
    if np.isinf(value):
        return InputError(f"Input X contains infinity {location}. Replace it or drop the row.")
    if abs(float(value)) <= MAX_MAGNITUDE:
        return InputError(
            f"Negative values in data passed to precomputed distance matrix, {location}"
        )
    return InputError(
        f"Input X contains {value:g} {location}; the limit is ±{MAX_MAGNITUDE:g}. Rescale it."
    )


def _find_invalid_value(values: np.ndarray, domain: Domain) -> int:
    """Return the index of the first value that is too large or outside `domain`."""
    magnitudes = np.abs(values, dtype=np.float64)
    is_invalid = (
        magnitudes > MAX_MAGNITUDE
        if domain is Domain.FINITE_OR_NAN
        else ~(magnitudes <= MAX_MAGNITUDE)
    )
    if domain is Domain.NON_NEGATIVE:
        is_invalid |= values < 0
    return int(np.argmax(is_invalid))


def _compute_max_abs(values: np.ndarray, domain: Domain) -> float:
    """Return the largest magnitude, or NaN if a value is outside `domain`."""
    minimum, maximum = (
        (np.fmin, np.fmax) if domain is Domain.FINITE_OR_NAN else (np.minimum, np.maximum)
    )
    low, high = minimum.reduce(values, None, initial=0), maximum.reduce(values, None, initial=0)
    return np.nan if domain is Domain.NON_NEGATIVE and low < 0 else max(float(high), -float(low))


def _check_sparse(matrix: ArrayLike | Matrix, domain: Domain, offset: int) -> tuple[Matrix, float]:
    rows = csr_array(matrix, dtype=np.float64, copy=True)
    rows.sum_duplicates()
    max_abs = _compute_max_abs(rows.data, domain)
    if not max_abs <= MAX_MAGNITUDE:
        entry = _find_invalid_value(rows.data, domain)
        row = int(np.searchsorted(rows.indptr, entry, "right")) - 1
        raise _create_value_error(rows.data[entry], offset + row, rows.indices[entry])
    return rows, max_abs


def _check_dense(
    array: np.ndarray, copy: bool, domain: Domain, executor: Executor, offset: int
) -> tuple[Matrix, float]:
    may_share = not copy or is_large_map(array)
    if may_share and has_kernel_layout(array):
        rows = array
    else:
        rows = np.empty(array.shape, get_exact_dtype(array.dtype))
    feature_count, maxima = array.shape[1], [0.0]
    step = max(_CHUNK_VALUES // feature_count, 1)

    def convert_rows(part: slice) -> None:
        for start in range(part.start, part.stop, step):
            chunk = slice(start, min(start + step, part.stop))
            if rows is not array:
                rows[chunk] = array[chunk]
            maxima.append(_compute_max_abs(rows[chunk], domain))

    executor.run_chunks(convert_rows, len(rows), _MIN_VALUES_PER_THREAD // feature_count)
    if not all(max_abs <= MAX_MAGNITUDE for max_abs in maxima):
        for start in range(0, len(rows), step):
            if not _compute_max_abs(chunk := rows[start : start + step], domain) <= MAX_MAGNITUDE:
                row, column = divmod(_find_invalid_value(chunk.ravel(), domain), feature_count)
                raise _create_value_error(chunk[row, column], offset + start + row, column)
    return rows, max(maxima)


def check_matrix(
    matrix: ArrayLike | Matrix, executor: Executor, *, copy: bool, domain: Domain, offset: int = 0
) -> tuple[Matrix, float]:
    """Return `matrix` as C-contiguous float32 or float64, or as CSR, and its largest magnitude.

    With `copy`, the result shares no memory with `matrix` unless that is a large memory map.
    Errors number the rows from `offset`.
    """
    if is_sparse(matrix):
        return _check_sparse(matrix, domain, offset)
    array = np.asarray(matrix)
    if array.ndim != 2 or array.shape[1] == 0:
        raise InputError(f"X must be 2-D with at least one column, but its shape is {array.shape}")
    return _check_dense(array, copy, domain, executor, offset)


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    """Concatenate matrices that are all dense or all sparse."""
    if len(matrices) == 1:
        return matrices[0]
    if is_sparse(matrices[0]):
        return sys.modules["scipy.sparse"].vstack(matrices, format="csr")
    return np.concatenate(matrices)
