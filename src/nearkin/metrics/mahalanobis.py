"""Validating and factorizing the matrix of the Mahalanobis distance."""

import numpy as np
from numpy.typing import ArrayLike

from nearkin.errors import InputError

# An eigenvalue of a matrix with a unit diagonal is zero up to this. A computed covariance has
# rounding errors of several machine epsilons, and its inverse keeps only four digits at 1e-12.
_MIN_EIGENVALUE = 1e-12
_MAX_RELATIVE_ERROR = 0.01  # Of squared distances, from the rounding of VI alone.
_MAX_ABSOLUTE_ERROR = 1e-6  # Squared Mahalanobis distances have no unit.
_SAMPLE_SIZE = 64


def check_matrix(name: str, values: ArrayLike | None) -> np.ndarray:
    """Return a float64 copy of the metric parameter `name`, which must be square and finite."""
    if values is None:
        raise InputError("Must provide either V or VI for Mahalanobis distance, in metric_params")
    matrix = np.array(values, np.float64)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise InputError(
            f"{name} must be square, of shape (n_features, n_features), but has shape "
            f"{matrix.shape}"
        )
    if not np.isfinite(matrix).all():
        raise InputError(f"{name} contains NaN or infinity. Compute it from finite values.")
    return matrix


def _normalize_diagonal(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the symmetric part of `matrix` scaled to a unit diagonal, and the scale factors.

    This keeps small eigenvalues precise when the features differ in scale.
    """
    scales = np.sqrt(np.abs(matrix.diagonal()))
    scales[scales == 0] = 1
    return (matrix + matrix.T) / 2 / scales / scales[:, None], scales


def invert_covariance(values: ArrayLike | None) -> np.ndarray:
    """Return the inverse of V, which must be positive definite within its own precision."""
    covariance = check_matrix("V", values)
    eigenvalues = np.linalg.eigvalsh(_normalize_diagonal(covariance)[0])
    tolerance = _MIN_EIGENVALUE
    if (dtype := np.asarray(values).dtype).kind == "f":
        tolerance = max(tolerance, eigenvalues[-1] * float(np.finfo(dtype).eps))
    if eigenvalues[0] <= tolerance:
        raise InputError(
            f"V is singular or not positive definite: only {np.sum(eigenvalues > tolerance)} of "
            f"its {len(covariance)} eigenvalues are positive beyond rounding error. If X "
            "has fewer features, compute V as np.cov(X, rowvar=False). Otherwise remove "
            "constant or linearly dependent features, or pass "
            "metric_params={'VI': np.linalg.pinv(V)}."
        )
    return np.linalg.inv(covariance)


def factorize_precision(inverse: np.ndarray) -> np.ndarray | None:
    """Return `A` such that `A @ A.T` is the symmetric part of VI, or None if that is indefinite."""
    normalized, scales = _normalize_diagonal(inverse)
    eigenvalues, eigenvectors = np.linalg.eigh(normalized)
    if eigenvalues[0] < -_MIN_EIGENVALUE:
        return None
    factor: np.ndarray = eigenvectors * (scales[:, None] * np.sqrt(np.maximum(eigenvalues, 0)))
    return factor


def check_shape(name: str, matrix: np.ndarray, train_data: np.ndarray) -> None:
    """Raise unless the metric parameter `name` has a row and a column for each feature."""
    if (feature_count := train_data.shape[1]) != len(matrix):
        raise InputError(
            f"{name} has shape {matrix.shape}, but X has {feature_count} features, so it must "
            f"have shape {(feature_count, feature_count)}. Compute V as np.cov(X, rowvar=False)."
        )


def check_inverse(inverse: np.ndarray, train_data: np.ndarray) -> None:
    """Raise if VI has the wrong shape, or if its rounding errors would decide the distances.

    Inverting a singular covariance gives entries near 1e16 that cancel on the data. Only the data
    tells such a matrix from one that has a low rank on purpose, such as a pseudo-inverse.
    """
    check_shape("VI", inverse, train_data)
    sample = np.asarray(train_data[:: max(len(train_data) // _SAMPLE_SIZE, 1)], np.float64)
    differences = np.diff(sample, axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.abs(np.vecdot(differences @ inverse, differences)).sum()
        magnitudes = np.vecdot(np.abs(differences) @ np.abs(inverse), np.abs(differences)).sum()
    error = np.finfo(np.float64).eps * magnitudes
    # A few rows can lie in the null space of a valid matrix by chance, but its errors are tiny.
    if error > _MAX_RELATIVE_ERROR * squares and (len(sample) > 8 or error > _MAX_ABSOLUTE_ERROR):
        raise InputError(
            "VI is numerically singular: its rounding errors are as large as the distances "
            "between the rows of X. If it is the inverse of a singular covariance V, remove "
            "linearly dependent features, or pass metric_params={'VI': np.linalg.pinv(V)}."
        )
