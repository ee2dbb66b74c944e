"""Learning a weight for each piecewise-linear bin, by a Gaussian process's marginal likelihood.

A squared distance between bins grows about linearly with the difference of the features, so this
kernel suits the steps and thresholds that a smooth kernel on a rotation of the features misses.
"""

from typing import NamedTuple

import numpy as np

from nearkin.preprocessing.metric_learning import Adam
from nearkin.preprocessing.score_model import compute_kernel_matrix

STEP_COUNT = 40
BATCH_SIZE = 160
# For the logarithms of the columns' weights, the bins' factors, and the two variances.
LEARNING_RATES, ADAPTIVITIES = (0.3, 0.15, 0.3), (0.5, 0.5, 1.0)
BIN_PRIOR = 2  # The strength, in rows, of the prior that a column's bins share one weight.
MIN_NOISE = 1e-3


class BinWeights(NamedTuple):
    """A weight for each bin, and the variance of the noise over that of the kernel."""

    weights: np.ndarray
    noise: float


def fit_bin_weights(
    bins: np.ndarray, widths: np.ndarray, column_indices: np.ndarray, targets: np.ndarray
) -> BinWeights:
    """Fit to rows in a pseudorandom order. `widths` and `column_indices` describe each bin."""
    row_count, column_count = len(bins), int(column_indices.max()) + 1
    bins = bins - bins.mean(axis=0)
    squared_bins, initial_weights = bins**2, np.sqrt(1.4 * widths / column_count)
    log_columns, log_bins = np.zeros(column_count), np.zeros(len(widths))
    log_variances = np.log([0.2, 0.2 / column_count])
    optimizers = [Adam(adaptivity) for adaptivity in ADAPTIVITIES]

    def compute_weights() -> np.ndarray:
        return np.asarray(initial_weights * np.exp(log_columns[column_indices] + log_bins))

    for step in range(STEP_COUNT):
        weights, start = compute_weights(), step // 2 * BATCH_SIZE
        batch = (np.arange(min(BATCH_SIZE, row_count)) + start) % row_count
        if step % 2 and row_count > BATCH_SIZE:  # Near rows show the short length scales.
            center = bins[step * row_count // STEP_COUNT] * weights**2
            distances = squared_bins @ weights**2 - bins @ (2 * center)
            # Rounding keeps BLAS's last bits from ordering rows at equal distances.
            batch = np.argsort(distances.round(6), kind="stable")[:BATCH_SIZE]
        by_bin, by_variance = compute_likelihood_gradients(
            bins[batch], targets[batch], weights, np.exp(log_variances)
        )
        gradients = (
            np.bincount(column_indices, by_bin) + (log_columns - log_columns.mean()) / row_count,
            by_bin + BIN_PRIOR * log_bins / row_count,
            by_variance,
        )
        decay = min(1, 2 * (1 - step / STEP_COUNT))
        for values, gradient, optimizer, rate in zip(
            (log_columns, log_bins, log_variances),
            gradients,
            optimizers,
            LEARNING_RATES,
            strict=True,
        ):
            values -= decay * rate * optimizer.compute_step(gradient)
    return BinWeights(compute_weights(), float(np.exp(log_variances[0])) + MIN_NOISE)


def compute_likelihood_gradients(
    bins: np.ndarray, targets: np.ndarray, weights: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a loss's gradients with respect to the logarithms of `weights` and of `variances`.

    The covariance C is the kernel, plus noise and a linear kernel with the two `variances`. The
    loss is `(log det C / rows + log trace(Y' C^-1 Y)) / 2`: the negative log likelihood for each
    row and output, at the best overall scale of C.
    """
    points, linear = bins * weights, variances[1] * (bins @ bins.T)
    covariance, slopes = compute_kernel_matrix(points)
    covariance += linear
    covariance[np.diag_indices(len(bins))] += variances[0] + MIN_NOISE
    inverse = np.linalg.inv(covariance)
    solved = inverse @ targets
    by_covariance = inverse / len(bins) - solved @ solved.T / (np.vdot(solved, targets) + 1e-9)
    slopes *= by_covariance
    by_points = slopes @ points - slopes.sum(axis=1, keepdims=True) * points
    by_variances = [np.trace(by_covariance) * variances[0], np.vdot(by_covariance, linear)]
    return (by_points * points).sum(axis=0), np.array(by_variances) / 2
