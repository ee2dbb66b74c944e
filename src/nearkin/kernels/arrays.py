"""Matrices as kernels take them, and scratch arrays that are aligned to cache lines."""

import math
import threading
from collections.abc import Callable
from ctypes import addressof, c_char
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nearkin.kernels.signatures import Float32_2D, Float64_1D, Float64_2D, Int32_1D, Int64_1D

if TYPE_CHECKING:
    from numpy.typing import DTypeLike
    from scipy.sparse import csc_array, csr_array

_CACHE_LINE_BYTES = 64
_MAX_ARENA_BYTES = 12 << 20  # In a larger search, page faults are a negligible part of the time.
_EMPTY_BUFFER = np.empty(0, np.uint8)
_EMPTY_FLOAT64, _EMPTY_FLOAT32 = np.empty((0, 0)), np.empty((0, 0), np.float32)
_thread_state = threading.local()


class DenseMatrix(NamedTuple):
    """A C-contiguous matrix in the field for its dtype, so that one kernel serves both dtypes.

    The other field has shape (0, 0).
    """

    float64: Float64_2D
    float32: Float32_2D

    @classmethod
    def from_array(cls, array: np.ndarray) -> DenseMatrix:
        """Wrap a float32 or float64 array without copying it."""
        is_float32 = array.dtype == np.float32
        return cls(_EMPTY_FLOAT64, array) if is_float32 else cls(array, _EMPTY_FLOAT32)


class CsrMatrix(NamedTuple):
    """A matrix in SciPy's compressed sparse row layout, with fixed dtypes."""

    indptr: Int64_1D
    indices: Int32_1D
    data: Float64_1D

    @classmethod
    def from_scipy(cls, matrix: csr_array | csc_array) -> CsrMatrix:
        """Convert a CSR matrix, or the transpose of a CSC matrix."""
        return cls(
            np.asarray(matrix.indptr, np.int64), np.asarray(matrix.indices, np.int32), matrix.data
        )


def round_up(count: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `count`."""
    return -(-count // multiple) * multiple


def allocate_aligned(
    shape: tuple[int, ...],
    dtype: DTypeLike = np.float64,
    allocate: Callable[..., np.ndarray] = np.zeros,
) -> np.ndarray:
    """Return an array that starts on a cache line. A load across two lines is half as fast."""
    buffer = allocate(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE_BYTES, np.uint8)
    offset = -addressof(c_char.from_buffer(buffer)) % _CACHE_LINE_BYTES
    return np.ndarray(shape, dtype, buffer, offset)


class ScratchArena:
    """A bump allocator of aligned arrays, whose memory is reused after `reset`.

    The C allocator returns large freed blocks to the system. Without reuse, every small search
    would therefore take a page fault for each page of its scratch space, and up to 50% longer.
    """

    def __init__(self) -> None:
        self._buffer, self._used_bytes = _EMPTY_BUFFER, 0

    def reset(self) -> None:
        """Invalidate the arrays allocated so far, and grow to hold as many bytes the next time."""
        if len(self._buffer) < self._used_bytes and len(self._buffer) < _MAX_ARENA_BYTES:
            byte_count = min(2 * self._used_bytes, _MAX_ARENA_BYTES)
            self._buffer = allocate_aligned((byte_count,), np.uint8, np.empty)
        self._used_bytes = 0

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
        """Allocate an uninitialized array, on the heap if the arena is full."""
        offset, byte_count = self._used_bytes, math.prod(shape) * np.dtype(dtype).itemsize
        self._used_bytes += round_up(byte_count, _CACHE_LINE_BYTES)
        if self._used_bytes > len(self._buffer):
            return allocate_aligned(shape, dtype, np.empty)
        return np.ndarray(shape, dtype, self._buffer, offset)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
        """Allocate an array of zeros."""
        array = self.empty(shape, dtype)
        array.fill(0)
        return array


def get_thread_arena() -> ScratchArena:
    """Return this thread's arena, reset. Its arrays are valid until the thread's next call."""
    if (arena := getattr(_thread_state, "arena", None)) is None:
        arena = _thread_state.arena = ScratchArena()
    arena.reset()
    return arena
