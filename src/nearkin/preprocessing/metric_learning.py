"""Learning a linear transform of the features by neighborhood components analysis (NCA).

Each row is predicted by a soft vote of the others, with weights exp(-distance^2), and gradient
descent minimizes the logarithm of the squared error (Goldberger et al., 2004; Weinberger and
Tesauro, 2007). Unlike a univariate score, this detects interactions between columns, and does not
count a duplicated column twice.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from nearkin.preprocessing.transformer import MIXING_GRID

STEP_COUNT = 28
BATCH_SIZE = 192
INITIAL_NEIGHBOR_COUNT = 20  # The initial kernel width covers about this many neighbors.
WEIGHT_LEARNING_RATE = 0.2
MIXING_LEARNING_RATE = 0.15
# The strength, in rows, of the priors that the weights are equal and that the mixing is zero.
WEIGHT_PRIOR = 2
MIXING_PRIOR = 20
ERROR_FLOOR = 0.02  # Added to the error, to bound the gradient of its logarithm.

_get_blas_controller = cache(ThreadpoolController)
# The limit is process-wide, and two threads would restore it in the wrong order.
_blas_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class NcaTrainingSet:
    """The rows to learn from, in a pseudorandom order.

    Attributes
    ----------
    features, column_indices
        The feature matrix, and the index of the column that each feature comes from.
    targets
        Each row's target, from `embed_targets`.
    groups
        Rows of one group do not vote for each other.
    weights
        The sample weights.
    """

    features: np.ndarray
    column_indices: np.ndarray
    targets: np.ndarray
    groups: np.ndarray
    weights: np.ndarray


def fit_linear_transform(training_set: NcaTrainingSet, mix: bool) -> np.ndarray:
    """Return a weight for each feature or, with `mix`, a square matrix.

    The result is rounded far above the bits in which one BLAS or CPU differs from another.
    """
    column_indices = training_set.column_indices
    row_count, feature_count = training_set.features.shape
    objective = NcaObjective(training_set)
    initial_weight = _compute_initial_weight(objective.features)
    log_weights = np.full(column_indices.max() + 1, np.log(initial_weight))
    mixing = np.zeros((feature_count, feature_count) if mix else 0)
    weight_optimizer, mixing_optimizer = Adam(adaptivity=0.5), Adam(adaptivity=0)

    def build_transform() -> np.ndarray:
        weights: np.ndarray = np.exp(log_weights)[column_indices]
        return weights[:, None] * (np.eye(feature_count) + mixing) if mix else weights

    for step in range(STEP_COUNT):
        batch = (np.arange(min(BATCH_SIZE, row_count)) + step * BATCH_SIZE) % row_count
        decay = min(1, 2 * (1 - step / STEP_COUNT))
        transform = build_transform()
        if mix:
            gradient = objective.compute_matrix_gradient(transform, batch)
            feature_gradient = (gradient * transform).sum(axis=1)
            mixing_gradient = np.exp(log_weights)[column_indices, None] * gradient
            mixing_gradient += MIXING_PRIOR / row_count * mixing
            learning_rate = decay * MIXING_LEARNING_RATE / np.sqrt(feature_count)
            mixing -= learning_rate * mixing_optimizer.compute_step(mixing_gradient)
        else:
            feature_gradient = objective.compute_weight_gradient(transform, batch) * transform
        prior_gradient = WEIGHT_PRIOR / row_count * (log_weights - log_weights.mean())
        log_gradient = np.bincount(column_indices, feature_gradient) + prior_gradient
        log_weights -= decay * WEIGHT_LEARNING_RATE * weight_optimizer.compute_step(log_gradient)
    transform = build_transform()
    return np.asarray(np.rint(transform / np.abs(transform).max() / MIXING_GRID) * MIXING_GRID)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on one thread. On small products more gain little, and lose 5x on a busy machine."""
    with _blas_lock, _get_blas_controller().limit(limits=1, user_api="blas"):
        yield


def _compute_initial_weight(features: np.ndarray) -> float:
    """Return the weight that scales the kernel to `INITIAL_NEIGHBOR_COUNT` neighbors."""
    squared_norms = (features**2).sum(axis=1)
    sample = slice(64)
    squared_distances = np.sort(
        squared_norms[sample, None] + squared_norms - 2 * features[sample] @ features.T, axis=1
    )
    rank = min(INITIAL_NEIGHBOR_COUNT, len(features) - 1)
    squared_width = np.mean(squared_distances[:, rank] - squared_distances[:, 1]) / 2
    return float(1 / np.sqrt(max(squared_width, squared_norms.mean() / 1000, 1e-12)))


class NcaObjective:
    """Gradients of half the logarithm of a batch's error, with respect to the linear transform.

    `running_error` is the moving average of the batches' mean squared errors.
    """

    def __init__(self, training_set: NcaTrainingSet) -> None:
        features, targets = training_set.features, training_set.targets
        self.features = np.ascontiguousarray(features - features.mean(axis=0))
        self._squares = self.features**2
        self._weights = training_set.weights / training_set.weights.mean()
        self._groups = np.unique(training_set.groups, return_inverse=True)[1].astype(np.int32)
        centered = targets - np.average(targets, axis=0, weights=self._weights)
        variance = np.average((centered**2).sum(axis=1), weights=self._weights)
        self._targets = centered / (np.sqrt(variance) or 1.0)
        self.running_error: float | None = None
        # Allocating this at every step would take as long as the arithmetic.
        self._workspace = np.empty((2, min(BATCH_SIZE, len(centered)), len(centered)))

    def compute_weight_gradient(self, weights: np.ndarray, batch: np.ndarray) -> np.ndarray:
        """Return the gradient for a diagonal transform, on the rows at the indices `batch`."""
        queries = self.features[batch]
        squared_norms = self._squares @ weights**2
        query_sums, neighbor_sums = self._sum_pairs(queries * weights**2, squared_norms, batch)
        return np.asarray(
            weights * (2 * (queries * query_sums).sum(axis=0) - neighbor_sums @ self._squares)
        )

    def compute_matrix_gradient(self, matrix: np.ndarray, batch: np.ndarray) -> np.ndarray:
        """Return the gradient for a full transform, on the rows at the indices `batch`."""
        queries = self.features[batch]
        squared_norms = ((self.features @ matrix) ** 2).sum(axis=1)
        mapped_queries = queries @ matrix @ matrix.T
        query_sums, neighbor_sums = self._sum_pairs(mapped_queries, squared_norms, batch)
        cross = queries.T @ query_sums
        return np.asarray(
            (cross + cross.T - self.features.T * neighbor_sums @ self.features) @ matrix
        )

    def _sum_pairs(
        self, mapped_queries: np.ndarray, squared_norms: np.ndarray, batch: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sum the pairs' coefficients: the negated gradients with respect to squared distance.

        Returns each query's coefficient-weighted sum of features, and each neighbor's sum of
        coefficients. A query's own coefficients sum to zero, which cancels a term of each gradient.
        `mapped_queries @ features.T` and `squared_norms` describe the transformed rows.
        """
        votes, coefficients = self._workspace[:, : len(batch)]
        np.matmul(2 * mapped_queries, self.features.T, out=votes)
        votes += np.log(self._weights) - squared_norms
        np.copyto(votes, -1e300, where=self._groups[batch, None] == self._groups)
        votes -= votes.max(axis=1, keepdims=True)
        np.exp(np.maximum(votes, -30, out=votes), out=votes)  # Underflow would be slow.
        totals = votes.sum(axis=1, keepdims=True)
        predictions = votes @ self._targets / totals
        residuals = predictions - self._targets[batch]
        gradient = residuals * self._weights[batch, None] / len(batch)
        error = (gradient * residuals).sum()
        if self.running_error is not None:
            error = 0.7 * self.running_error + 0.3 * error
        self.running_error = error
        gradient /= totals * (error + ERROR_FLOOR) / 2
        # One product computes gradient @ (targets - predictions).T, saving a second pass.
        offsets = -(gradient * predictions).sum(axis=1)
        augmented_targets = np.column_stack([self._targets, np.ones(len(self._targets))])
        np.matmul(np.column_stack([gradient, offsets]), augmented_targets.T, out=coefficients)
        coefficients *= votes
        return coefficients @ self.features, coefficients.sum(axis=0)


class Adam:
    """Adam (Kingma and Ba, 2015), with a second moment that is partly shared by all parameters.

    `adaptivity` is the fraction of the second moment that is each parameter's own.
    """

    def __init__(self, adaptivity: float) -> None:
        self._adaptivity = adaptivity
        self._step_count = 0
        self._first_moment = self._second_moment = np.zeros(())

    def compute_step(self, gradient: np.ndarray) -> np.ndarray:
        """Return the direction to move against, for a learning rate of 1."""
        self._step_count += 1
        squares = self._adaptivity * gradient**2 + (1 - self._adaptivity) * np.mean(gradient**2)
        self._first_moment = 0.7 * self._first_moment + 0.3 * gradient
        self._second_moment = 0.9 * self._second_moment + 0.1 * squares
        scale = np.sqrt(self._second_moment / (1 - 0.9**self._step_count))
        return np.asarray(self._first_moment / (1 - 0.7**self._step_count) / (scale + 1e-6))
