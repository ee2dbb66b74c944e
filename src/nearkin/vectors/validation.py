"""Converting and checking the metric, the vectors and the queries of a `VectorIndex`."""

import numpy as np
from numpy.typing import ArrayLike

from nearkin.errors import InputError
from nearkin.metrics.registry import resolve_metric, suggest_metric
from nearkin.metrics.validation import MAX_MAGNITUDE, MIN_MAGNITUDE, get_exact_dtype, is_sparse
lazy from nearkin.backends.cuda.requirements import check_device

INNER_PRODUCT = "inner_product"
METRICS = "euclidean", "cosine", "manhattan", INNER_PRODUCT
MAX_INNER_PRODUCT_MAGNITUDE = 1e30  # A vector's norm then fits float32.
_CHUNK_VALUES = 1 << 16  # These stay in the cache between the minimum and the maximum.


def check_metric(metric: object) -> None:
    if not isinstance(metric, str) or metric not in METRICS:
        raise InputError(
            f"a VectorIndex has no metric {metric!r} ({suggest_metric(metric, METRICS)})"
        )


def check_magnitude(metric: str, max_abs: float) -> None:
    """Raise if an index whose largest magnitude is `max_abs` would give distances of 0."""
    if metric in ("euclidean", INNER_PRODUCT) and 0 < max_abs < MIN_MAGNITUDE:
        raise InputError(
            f"max(abs(vectors)) = {max_abs:g} is below {MIN_MAGNITUDE:g}, so their products "
            "underflow. Rescale them."
        )


def convert_vectors(vectors: ArrayLike, name: str, metric: str, copy: bool) -> np.ndarray:
    """Return one vector, or a matrix of them, as C-contiguous float32 or float64."""
    if is_sparse(vectors):
        raise InputError(f"{name} is sparse; pass a dense array, or use NearestNeighbors")
    if type(vectors) is not np.ndarray and np.ma.is_masked(vectors):
        raise InputError(f"{name} has masked values; fill them")
    try:
        array = np.asarray(vectors)
        if array.dtype == object:  # Such as a column with an array in each cell.
            array = np.array(array.tolist())
    except ValueError:
        raise InputError(f"{name} must be rows of equal length") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} must be real numbers, but its dtype is {array.dtype}")
    if array.ndim not in (1, 2) or (array.shape[-1] == 0 and len(array)):
        raise InputError(
            f"{name} must be a vector or a matrix with one in each row, but has shape {array.shape}"
        )
    is_copied = copy or not array.flags.aligned
    array = np.array(array, get_exact_dtype(array.dtype), order="C", copy=is_copied or None)
    check_values(array, name, metric)
    return array


def check_vector_device(device: str, metric: str, feature_count: int = 1) -> None:
    """Raise `InputError` unless `device` is present and can search such vectors."""
    if device != "cpu":
        searched_metric = resolve_metric("euclidean" if metric == INNER_PRODUCT else metric)
        check_device(device, searched_metric, feature_count=feature_count)


def check_values(matrix: np.ndarray, name: str, metric: str) -> None:
    """Raise for NaN, infinity, or a value so large that the metric would overflow."""
    limit = MAX_INNER_PRODUCT_MAGNITUDE if metric == INNER_PRODUCT else MAX_MAGNITUDE
    values = matrix.ravel()
    for start in range(0, len(values), _CHUNK_VALUES):
        chunk = values[start : start + _CHUNK_VALUES]
        # Both stop at a NaN, and have less overhead than `min` and `max`.
        if not (-limit <= chunk.item(chunk.argmin()) and chunk.item(chunk.argmax()) <= limit):
            offset = int(np.argmin(np.abs(chunk, dtype=np.float64) <= limit))
            row, column = divmod(start + offset, matrix.shape[-1])
            raise InputError(
                f"{name} has {chunk[offset]:g} at row {row}, column {column} (counting from 0); "
                f"values must be finite and within ±{limit:g}"
            )
