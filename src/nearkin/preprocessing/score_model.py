"""Scores: a smooth estimate of the target from a row's features, for use as extra coordinates.

Every operand of a matrix product is a bounded multiple of a power of two, so that each sum fits in
53 bits and is exact. A score therefore depends on neither the batch, the threads nor the CPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearkin.kernels.ridge import convert_to_similarities, convert_with_slopes, round_coordinates
from nearkin.preprocessing.piecewise_linear import PiecewiseLinearBasis

PROJECTION_BITS = 12
# Up to 2^10 products with a similarity or a bin, of 16 bits, need 16 + 24 + 10 bits.
COEFFICIENT_BITS = 24
BLOCK_ROWS = 256  # The similarities of a block stay in the cache.


class Embedding(NamedTuple):
    """Rows in the space of a kernel, and their squared norms."""

    points: np.ndarray
    squared_norms: np.ndarray

    def compute_similarities(self, other: Embedding) -> np.ndarray:
        """Return the kernel's value for each pair of a row of this and one of `other`."""
        products: np.ndarray = self.points @ other.points.T
        convert_to_similarities(products, self.squared_norms, other.squared_norms)
        return products


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    """A weighted sum of a row's similarities to some training rows.

    Attributes
    ----------
    projection
        A weight for each bin of `ScoreModel.kernel_basis`, or a matrix that multiplies the bins.
    landmarks
        The features of those training rows.
    coefficients
        Of the shape (landmark, score).
    """

    projection: np.ndarray
    landmarks: np.ndarray
    coefficients: np.ndarray


@dataclass(frozen=True, eq=False)
class ScoreModel:
    """The sum of an additive model and of kernel expansions, in standardized units of the target.

    Attributes
    ----------
    additive_coefficients
        A row for each bin of `additive_basis`, and a last one for the intercept.
    origins, unit
        `origins + unit * scores` estimates a numeric target, the indicator of the second of two
        classes, or the indicator of each of more classes.
    """

    kernel_basis: PiecewiseLinearBasis
    expansions: list[KernelExpansion]
    additive_basis: PiecewiseLinearBasis
    additive_coefficients: np.ndarray
    origins: np.ndarray
    unit: float

    @property
    def score_count(self) -> int:
        return len(self.origins)

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the scores of encoded rows, of the shape (row, score)."""
        scores = np.empty((len(features), self.score_count))
        for start in range(0, len(features), BLOCK_ROWS):
            block = np.ascontiguousarray(features[start : start + BLOCK_ROWS])
            total = self.additive_basis.encode(block) @ self.additive_coefficients[:-1]
            bins = self.kernel_basis.encode(block)
            for expansion, landmarks in zip(self.expansions, self._landmarks, strict=True):
                embedding = embed_bins(bins, expansion.projection)
                total += embedding.compute_similarities(landmarks) @ expansion.coefficients
            scores[start : start + BLOCK_ROWS] = total + self.additive_coefficients[-1]
        return scores

    def to_target_units(self, scores: np.ndarray) -> np.ndarray:
        """Return the estimates of the target, or of class indicators, that `scores` stand for."""
        return np.asarray(self.origins + self.unit * scores)

    @cached_property
    def _landmarks(self) -> list[Embedding]:
        return [
            embed_bins(self.kernel_basis.encode(each.landmarks), each.projection)
            for each in self.expansions
        ]


def average_models(models: Sequence[ScoreModel]) -> ScoreModel:
    """Return the mean of models that have the same bases and units."""
    expansions = [
        replace(each, coefficients=round_to_bits(each.coefficients / len(models), COEFFICIENT_BITS))
        for model in models
        for each in model.expansions
    ]
    additive = np.mean([model.additive_coefficients for model in models], axis=0)
    additive = round_to_bits(additive, COEFFICIENT_BITS)
    return replace(models[0], expansions=expansions, additive_coefficients=additive)


def embed_bins(bins: np.ndarray, projection: np.ndarray) -> Embedding:
    """Return the embedding of rows by the `projection` of a `KernelExpansion`."""
    points = bins * projection if projection.ndim == 1 else bins @ projection
    round_coordinates(points)
    return Embedding(points, np.vecdot(points, points))


def round_to_bits(values: np.ndarray, bit_count: int) -> np.ndarray:
    """Round to multiples of one power of two, such that the largest value has `bit_count` bits."""
    exponent = bit_count - np.frexp(np.abs(values).max(initial=0))[1]
    return np.asarray(np.ldexp(np.rint(np.ldexp(values, exponent)), -exponent))


def compute_kernel_matrix(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unrounded kernel k(d) between all `points`, and -k'(d) / d for its gradients."""
    kernel = points @ points.T
    slopes = np.empty_like(kernel)
    convert_with_slopes(kernel, kernel.diagonal().copy(), slopes)
    return kernel, slopes
