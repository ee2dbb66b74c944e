"""Provisional values for the missing features of a row, so that the row can be searched.

A column's mean would pull a row toward the center, in the very feature that may matter most. The
conditional mean of a Gaussian, given the row's other features, leaves it among similar rows.
"""

from collections.abc import Sequence

import numpy as np

from nearkin.metrics.validation import Matrix
from nearkin.preprocessing.metric_learning import limit_blas_threads
from nearkin.preprocessing.schema import Column, FeatureType
from nearkin.unsupervised.columns import find_missing_values
from nearkin.unsupervised.features import MAX_DENSE_LEVELS

RIDGE = 0.02  # Added to the correlations' diagonal: one-hot features are linearly dependent.
CONJUGATE_GRADIENT_STEPS = 8
COVARIANCE_ROUNDS = 2
MAX_COVARIANCE_ROWS = 10_000
_CHUNK_CELLS = 2**17


class NarrowFeatures:
    """The features of the columns that are not wide, from their `ColumnEncoder` blocks.

    The rows must be in content order: the first are a sample, and BLAS rounds by position.

    Attributes
    ----------
    column_indices : the index in `columns` of each feature's column.
    covariance : that of the standardized features.
    """

    def __init__(self, columns: Sequence[Column], blocks: Sequence[Matrix]) -> None:
        parts, column_indices = [np.empty((blocks[0].shape[0], 0))], []
        for index, (column, block) in enumerate(zip(columns, blocks, strict=True)):
            is_missing = find_missing_values(column, column.values)
            if is_wide(column) or is_missing.all():
                continue
            if is_missing.any():  # Drop the feature that marks a missing value.
                is_category = column.feature_type == FeatureType.CATEGORY
                block = block[:, 1:] if is_category else block[:, :1]
            parts.append(np.where(is_missing[:, None], np.nan, block))
            column_indices += [index] * block.shape[1]
        self.column_indices = np.array(column_indices, np.int64)
        self._features = features = np.hstack(parts)
        self._means, self._deviations = np.nanmean(features, axis=0), np.nanstd(features, axis=0)
        self._deviations[self._deviations == 0] = 1
        features -= self._means
        features /= self._deviations
        with limit_blas_threads():
            self.covariance = estimate_covariance(features)

    def find_missing(self, row_indices: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return a boolean mask of the missing values of some rows in the features `indices`."""
        return np.asarray(np.isnan(self._features[row_indices])[:, indices])

    def fill_features(
        self,
        indices: np.ndarray,
        row_indices: np.ndarray | slice = slice(None),
        is_hidden: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the features `indices`, with missing ones estimated from these features alone.

        The values in the mask `is_hidden` count as missing too.
        """
        features = self._features[row_indices][:, indices]
        if is_hidden is not None:
            features[is_hidden] = np.nan
        with limit_blas_threads():
            covariance = self.covariance[np.ix_(indices, indices)]
            features = fill_conditional_means(features, covariance)
        features *= self._deviations[indices]
        features += self._means[indices]
        return features


def is_wide(column: Column) -> bool:
    """Return whether a column is text, a vector, or a category with many levels."""
    is_text_or_vector = column.feature_type in (FeatureType.TEXT, FeatureType.VECTOR)
    return is_text_or_vector or len(column.levels) > MAX_DENSE_LEVELS


def estimate_covariance(features: np.ndarray) -> np.ndarray:
    """Return the covariance of standardized `features`, with NaN if missing, in random order."""
    sample = features[:MAX_COVARIANCE_ROWS]
    filled = np.nan_to_num(sample)
    for _ in range(COVARIANCE_ROUNDS):
        filled = fill_conditional_means(sample, filled.T @ filled / len(sample))
    return np.asarray(filled.T @ filled / len(sample))


def fill_conditional_means(features: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return centered `features` with each NaN replaced by its mean given the rest of its row."""
    is_missing = np.isnan(features)
    filled: np.ndarray = np.where(is_missing, 0.0, features)
    row_indices = np.flatnonzero(is_missing.any(axis=1))
    if not len(row_indices):
        return filled
    precision = np.linalg.inv(covariance + RIDGE * np.eye(len(covariance)))
    chunk_count = len(row_indices) * len(covariance) // _CHUNK_CELLS + 1
    for chunk in np.array_split(row_indices, chunk_count):
        filled[chunk] = _minimize_quadratic(filled[chunk], is_missing[chunk], precision)
    return filled


def _minimize_quadratic(rows: np.ndarray, is_free: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Minimize `x @ precision @ x` over each row's free entries, by conjugate gradients.

    All rows advance together, so the cost does not depend on the number of missing patterns.
    """
    residuals = -(rows @ precision) * is_free
    directions, squares = residuals.copy(), np.vecdot(residuals, residuals)
    for _ in range(min(CONJUGATE_GRADIENT_STEPS, int(is_free.sum(axis=1).max()))):
        products = (directions @ precision) * is_free
        step_sizes = (squares / (np.vecdot(directions, products) + 1e-30))[:, None]
        rows += step_sizes * directions
        residuals -= step_sizes * products
        previous_squares, squares = squares, np.vecdot(residuals, residuals)
        directions = residuals + (squares / (previous_squares + 1e-30))[:, None] * directions
    return rows
