"""Learning a linear transform from the average gradient outer product (AGOP).

Kernel ridge regression is fitted, and the space is stretched along the directions in which its
prediction changes most. This is repeated in the new space (Radhakrishnan et al., 2024).
"""

import numpy as np

from nearkin.preprocessing.score_model import compute_kernel_matrix
from nearkin.preprocessing.transformer import MIXING_GRID

MAX_AGOP_FEATURES = 2**9  # The most for which `FeatureTransformer`'s matrix product is exact.
ITERATION_COUNT = 3
BATCH_SIZE = 700
RIDGE_PENALTY = 0.1
RMS_DISTANCE = 1.73  # Between two rows, in length scales of the kernel.
MIN_RELATIVE_VARIANCE = 0.02  # No direction is dropped entirely.


def fit_agop_transform(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return a square matrix of multiples of `MIXING_GRID`, from rows in a pseudorandom order.

    `targets` has the shape (row, output).
    """
    features, targets = features - features.mean(axis=0), targets - targets.mean(axis=0)
    targets /= np.abs(targets).max() or 1.0
    row_count, matrix = len(features), np.eye(features.shape[1])
    for iteration in range(ITERATION_COUNT):
        batch = (np.arange(min(BATCH_SIZE, row_count)) + iteration * BATCH_SIZE) % row_count
        points = features[batch] @ matrix
        points *= compute_kernel_scale(points)
        outer_product = matrix @ sum_gradient_products(points, targets[batch]) @ matrix.T
        # Doubling the diagonal shrinks the correlations, which are the noisier estimates.
        values, vectors = np.linalg.eigh(outer_product + np.diag(outer_product.diagonal()))
        if not values[-1] > 1e-12:  # A constant target, or constant features.
            break
        # The offset keeps the root from amplifying the rounding errors of values near zero.
        roots = np.sqrt(values + 1e-6 * values[-1])
        # The symmetric form does not depend on which eigenvectors LAPACK returns.
        matrix = vectors * np.sqrt(roots / roots.mean() + MIN_RELATIVE_VARIANCE) @ vectors.T
    return np.asarray(np.rint(matrix / np.abs(matrix).max() / MIXING_GRID) * MIXING_GRID)


def compute_kernel_scale(points: np.ndarray) -> float:
    """Return the factor that gives `points` the root-mean-square distance `RMS_DISTANCE`."""
    return RMS_DISTANCE / float(np.sqrt(max(2 * points.var(axis=0).sum(), 1e-6)))


def sum_gradient_products(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the sum, over rows and outputs, of the outer products of the ridge fit's gradients."""
    kernel, slopes = compute_kernel_matrix(points)
    kernel[np.diag_indices(len(points))] += RIDGE_PENALTY
    total = np.zeros((points.shape[1],) * 2)
    for coefficients in np.linalg.solve(kernel, targets).T[:, :, None]:
        gradients = slopes @ (points * coefficients) - slopes @ coefficients * points
        total += gradients.T @ gradients
    return total
