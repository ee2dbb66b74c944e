"""Fitting score models by kernel ridge regression, so that no row's score has seen its target.

The rows are in `FOLD_COUNT` folds, and each fold in parts. A fold's projections and penalties are
learned from the other folds. A part's coefficients are then solved without that part alone, which
loses few rows. The Gram matrices are exact and the solver has a fixed order of operations, so only
the projections and penalties need rounding to be the same on every CPU.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearkin.kernels.ridge import round_coordinates, solve_cholesky
from nearkin.parallel import Executor
from nearkin.preprocessing.agop import compute_kernel_scale, fit_agop_transform
from nearkin.preprocessing.bin_weights import fit_bin_weights
from nearkin.preprocessing.metric_learning import limit_blas_threads
from nearkin.preprocessing.piecewise_linear import PiecewiseLinearBasis
from nearkin.preprocessing.score_model import (
    COEFFICIENT_BITS,
    PROJECTION_BITS,
    Embedding,
    KernelExpansion,
    ScoreModel,
    average_models,
    embed_bins,
    round_to_bits,
)

FOLD_COUNT, PART_COUNT = 3, 9  # Part p is in fold p % FOLD_COUNT.
MAX_LANDMARKS = 512
MAX_BIN_WEIGHT_ROWS = 4000
KERNEL_DISTINCT_BINS, MAX_ADDITIVE_DISTINCT_BINS, ROWS_PER_ADDITIVE_BIN = 4, 128, 50
KERNEL_PENALTIES = (0.01, 0.1, 1.0)
JITTER = 1e-3  # Above the error that rounding the similarities adds to their eigenvalues.
EVIDENCE_ITERATIONS = 4
MIN_PARALLEL_ROWS = 500


@dataclass(frozen=True, eq=False)
class CrossFittedScores:
    """The model for new rows, and for each part the model that was fitted without it."""

    model: ScoreModel
    part_models: dict[int, ScoreModel]


class _RowBlock(NamedTuple):
    """Some rows' [additive bins, 1, targets], whose Gram matrix includes the right-hand sides."""

    row_indices: np.ndarray
    design: np.ndarray
    gram: np.ndarray


def fit_score_models(
    features: np.ndarray, column_indices: np.ndarray, targets: np.ndarray, parts: np.ndarray
) -> CrossFittedScores:
    """Fit two kernels in each fold, and average them.

    Parameters
    ----------
    features, column_indices
        Rows in a pseudorandom order, and the index of the column that each feature comes from.
    targets
        Of the shape (row, score).
    parts
        Each row's part. Every fold must have rows.
    """
    fits: dict[int, list[CrossFittedScores]] = {}

    def fit_and_store_fold(fold: int) -> None:
        fits[fold] = fitter.fit_fold(fold)

    with limit_blas_threads():
        fitter = _FoldFitter(features, column_indices, targets, parts)
        is_small = len(features) < MIN_PARALLEL_ROWS
        Executor().run_tasks(fit_and_store_fold, range(FOLD_COUNT), serial=is_small)
    part_models = {
        part: average_models([fit.part_models[part] for fit in fits[part % FOLD_COUNT]])
        for part in range(PART_COUNT)
    }
    models = [fit.model for fold in range(FOLD_COUNT) for fit in fits[fold]]
    return CrossFittedScores(average_models(models), part_models)


class _FoldFitter:
    """Fits ridge regression on Nyström features of a kernel, together with additive bins."""

    def __init__(
        self,
        features: np.ndarray,
        column_indices: np.ndarray,
        targets: np.ndarray,
        parts: np.ndarray,
    ) -> None:
        self._features, self._column_indices, self._parts = features, column_indices, parts
        origins, unit = targets.mean(axis=0), float(np.sqrt(targets.var(axis=0).sum())) or 1.0
        self._targets = np.ascontiguousarray((targets - origins) / unit)
        round_coordinates(self._targets)
        bin_count = min(len(features) // ROWS_PER_ADDITIVE_BIN, MAX_ADDITIVE_DISTINCT_BINS)
        kernel_basis = PiecewiseLinearBasis.fit(features, KERNEL_DISTINCT_BINS)
        additive_basis = PiecewiseLinearBasis.fit(features, max(bin_count, KERNEL_DISTINCT_BINS))
        self._template = ScoreModel(kernel_basis, [], additive_basis, np.empty(0), origins, unit)
        self._kernel_bins, self._blocks = kernel_basis.encode(features), []
        for mask in np.arange(PART_COUNT)[:, None] == parts:
            bins = additive_basis.encode(features[mask])
            design = np.column_stack([bins, np.ones(len(bins)), self._targets[mask]])
            self._blocks.append(_RowBlock(np.flatnonzero(mask), design, design.T @ design))

    def fit_fold(self, fold: int) -> list[CrossFittedScores]:
        """Return the fits of the kernel on weighted bins, and of the kernel on mixed features."""
        basis = self._template.kernel_basis
        rows = np.flatnonzero(self._parts % FOLD_COUNT != fold)[:MAX_BIN_WEIGHT_ROWS]
        columns = self._column_indices[basis.feature_indices]
        bins, widths, targets = (
            self._kernel_bins[rows],
            basis.ends - basis.starts,
            self._targets[rows],
        )
        weights, noise = fit_bin_weights(bins, widths, columns, targets)
        # This sums each feature's bins again, with the square roots of the slopes that their
        # weights imply. The slopes themselves would make the kernels too alike for averaging.
        matrix = np.zeros((len(basis), self._features.shape[1]))
        matrix[range(len(basis)), basis.feature_indices] = widths * np.sqrt(
            weights / np.sqrt(widths)
        )
        matrix = matrix @ fit_agop_transform(bins @ matrix, targets)
        matrix *= compute_kernel_scale(bins @ matrix)
        indices, designs, grams = zip(
            *(block for part, block in enumerate(self._blocks) if part % FOLD_COUNT != fold),
            strict=True,
        )
        others = _RowBlock(np.concatenate(indices), np.vstack(designs), np.sum(grams, axis=0))
        bin_features = self._template.additive_basis.feature_indices
        penalties = _fit_additive_penalties(
            others.gram, bin_features, self._column_indices[bin_features]
        )
        noise = float(_round_penalties(np.array(noise)))
        return [
            self._fit_kernel(fold, others, round_to_bits(each, PROJECTION_BITS), noise, penalties)
            for each in (weights, matrix)
        ]

    def _fit_kernel(
        self,
        fold: int,
        others: _RowBlock,
        projection: np.ndarray,
        noise: float,
        penalties: np.ndarray,
    ) -> CrossFittedScores:
        """Solve for the coefficients of one kernel. `others` is the rows outside `fold`."""
        row_count = len(self._features)
        # Few or noisy rows determine few coefficients, so fewer landmarks lose nothing.
        count = min(int(6 * np.sqrt(row_count / noise)) + 1, row_count, MAX_LANDMARKS)
        # Each kernel of each fold has other landmarks, so their average resolves more detail.
        landmark_indices = (np.arange(count) + (2 * fold + projection.ndim) * count) % row_count
        embedding = embed_bins(self._kernel_bins, projection)
        landmarks = Embedding(*(values[landmark_indices] for values in embedding))

        def compute_gram(block: _RowBlock) -> np.ndarray:
            """Return the upper triangle of the Gram matrix of [similarities, block.design]."""
            rows = Embedding(*(values[block.row_indices] for values in embedding))
            similarities = rows.compute_similarities(landmarks)
            gram = np.zeros((count + len(block.gram),) * 2)
            gram[:count, :count] = similarities.T @ similarities
            gram[:count, count:] = similarities.T @ block.design
            gram[count:, count:] = block.gram
            return gram

        held_out = {
            part: compute_gram(self._blocks[part]) for part in range(fold, PART_COUNT, FOLD_COUNT)
        }
        system = compute_gram(others)
        fold_gram = np.sum(list(held_out.values()), axis=0)
        size = count + len(penalties)
        system[range(count, size), range(count, size)] += penalties
        prior = landmarks.compute_similarities(landmarks) + JITTER * np.eye(count)
        if projection.ndim == 2:  # `noise` is relative to the other kernel.
            noise = _select_kernel_penalty(system[:size], prior, fold_gram)
        system[:count, :count] += noise * prior
        system += fold_gram
        expansion = KernelExpansion(projection, self._features[landmark_indices], np.empty(0))

        def solve_model(equations: np.ndarray) -> ScoreModel:
            solve_cholesky(equations[:size])
            kernel_part, additive_part = (
                round_to_bits(each, COEFFICIENT_BITS)
                for each in np.split(equations[:size, size:], [count])
            )
            expansions = [replace(expansion, coefficients=kernel_part)]
            return replace(
                self._template, expansions=expansions, additive_coefficients=additive_part
            )

        part_models = {
            part: solve_model(np.subtract(system, gram, out=gram))
            for part, gram in held_out.items()
        }
        return CrossFittedScores(solve_model(system), part_models)


def _select_kernel_penalty(equations: np.ndarray, prior: np.ndarray, gram: np.ndarray) -> float:
    """Return the multiple of `prior` whose solution has the least error on the rows of `gram`."""
    size, symmetric, errors = len(equations), np.triu(gram) + np.triu(gram, 1).T, []
    for penalty in KERNEL_PENALTIES:
        system = equations.copy()
        system[: len(prior), : len(prior)] += penalty * prior
        solve_cholesky(system)
        weights = np.vstack([system[:, size:], -np.eye(len(gram) - size)])
        errors.append(np.vdot(weights, symmetric @ weights))
    return KERNEL_PENALTIES[np.argmin(errors)]


def _fit_additive_penalties(
    gram: np.ndarray, feature_indices: np.ndarray, column_indices: np.ndarray
) -> np.ndarray:
    """Return a ridge penalty for each bin and the intercept, by MacKay's evidence updates.

    A column's bins share one prior variance. So a column whose effect jumps between adjacent values
    is fitted closely, and the others stay smooth. `gram` is that of [bins, 1, targets].
    """
    size, column_count = len(feature_indices) + 1, int(column_indices.max()) + 1
    products, row_count = gram[:size, size:], gram[size - 1, size - 1]
    base_variances = 0.1 / column_count * np.minimum(10 / np.bincount(feature_indices).clip(1), 1)
    base_variances = base_variances[feature_indices]
    noise, factors = 0.5, np.ones(column_count)
    for _ in range(EVIDENCE_ITERATIONS):
        penalties = noise / (base_variances * factors[column_indices])
        inverse = np.linalg.inv(gram[:size, :size] + np.diag(np.r_[penalties, 1]))
        coefficients = inverse @ products
        freedom = 1 - penalties * inverse.diagonal()[:-1]
        squares = (coefficients[:-1] ** 2).sum(axis=1)
        residual = np.trace(gram[size:, size:]) - np.vdot(coefficients, products)
        # Each added 1 is a prior of one observation, at the initial value.
        noise = (max(residual - penalties @ squares, 0) + 1) / (row_count - freedom.sum() + 1)
        factors = np.bincount(column_indices, squares / base_variances) + 1
        factors /= np.bincount(column_indices, freedom) + 1
    return np.append(_round_penalties(noise / (base_variances * factors[column_indices])), 1)


def _round_penalties(penalties: np.ndarray) -> np.ndarray:
    """Keep 4 bits of each value, far fewer than those on which all CPUs agree."""
    mantissas, exponents = np.frexp(penalties)
    return np.asarray(np.ldexp(np.rint(mantissas * 16), exponents - 4))
