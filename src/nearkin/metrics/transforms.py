"""Row-wise transforms that reduce a metric to one that the kernels implement."""

import numpy as np

from nearkin.errors import InputError
from nearkin.metrics.validation import MAX_MAGNITUDE, Matrix, is_sparse

_CHUNK_VALUES = 1 << 15


def rescale_exponents(rows: Matrix) -> Matrix:
    """Scale extreme rows by a power of two, so that a product of squared norms fits float64.

    The scaling is exact, and changes no cosine.
    """
    if rows.dtype == np.float32:
        return rows
    if is_sparse(rows):
        magnitudes = np.abs(rows.data)
        if (
            magnitudes.max(initial=1) < 1e60
            and magnitudes.min(initial=1, where=magnitudes > 0) > 1e-60
        ):
            return rows
        exponents = np.frexp(abs(rows).max(axis=1).toarray())[1]
        rows = rows.copy()
        rows.data = np.ldexp(rows.data, -np.repeat(exponents, np.diff(rows.indptr)))
        return rows
    squares = np.einsum("ij,ij->i", rows, rows)
    extreme_rows = np.flatnonzero((squares < 1e-140) | (squares > 1e140))
    max_abs = np.abs(rows[extreme_rows]).max(axis=1, keepdims=True)
    if max_abs.any():
        rows = np.array(rows)
        rows[extreme_rows] = np.ldexp(rows[extreme_rows], -np.frexp(max_abs)[1])
    return rows


def center_rows(rows: np.ndarray) -> np.ndarray:
    """Subtract each row's mean, which makes correlation a cosine."""
    # The first column is subtracted first, so that a constant row becomes exactly zero.
    shifted = np.subtract(rows, rows[:, :1], dtype=np.float64)
    shifted -= shifted.mean(axis=1, keepdims=True)
    return rescale_exponents(shifted)


def _check_range(rows: np.ndarray) -> np.ndarray:
    if not max(rows.max(initial=0), -rows.min(initial=0)) <= MAX_MAGNITUDE:
        raise InputError(f"the metric's parameters take X beyond ±{MAX_MAGNITUDE:g}. Rescale X.")
    return rows


def _check_feature_count(rows: np.ndarray, name: str, feature_count: int) -> None:
    if rows.shape[1] != feature_count:
        raise InputError(
            f"the metric's {name} is for {feature_count} columns, but X has {rows.shape[1]}"
        )


def scale_features(name: str, factors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    _check_feature_count(rows, name, len(factors))
    return _check_range(rows * factors)


def project_rows(axes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `rows @ axes` in a fixed order of summation; BLAS's depends on the batch and CPU."""
    result, step = np.zeros((len(rows), axes.shape[1])), max(_CHUNK_VALUES // len(axes), 1)
    for start in range(0, len(rows), step):
        columns = np.ascontiguousarray(rows[start : start + step].T, np.float64)
        total = np.zeros((axes.shape[1], columns.shape[1]))
        for values, axis in zip(columns, axes, strict=True):
            total += axis[:, None] * values
        result[start : start + step] = total.T
    return _check_range(result)


def map_to_sphere(rows: np.ndarray) -> np.ndarray:
    """Return latitudes and longitudes, in radians, as unit vectors: chords order as arcs do."""
    if rows.shape[1] != 2:
        raise InputError(
            f"Haversine distance only valid in 2 dimensions (latitude and longitude, in radians), "
            f"but X has {rows.shape[1]} columns"
        )
    latitude, longitude = np.ascontiguousarray(rows.T, np.float64)
    parallel_radius, points = np.cos(latitude), np.empty((len(rows), 3))
    np.multiply(parallel_radius, np.cos(longitude), out=points[:, 0])
    np.multiply(parallel_radius, np.sin(longitude), out=points[:, 1])
    points[:, 2] = np.sin(latitude)
    return points


def binarize_rows(rows: np.ndarray) -> np.ndarray:
    binary: np.ndarray = (rows != 0).astype(np.float32)
    return binary


def replace_with_nan(missing_value: float, rows: np.ndarray) -> np.ndarray:
    return np.where(rows == missing_value, np.nan, rows)
