"""Rating prediction: a baseline, corrected by its residuals at the nearest neighbors."""

import numpy as np

from nearkin.kernels import similarity
from nearkin.kernels.arrays import CsrMatrix, allocate_aligned
from nearkin.parallel import Executor
from nearkin.recommend.csr_rows import count_row_entries, get_row_count, sum_by_row
from nearkin.recommend.id_encoder import UNKNOWN
from nearkin.recommend.interactions import Interactions
from nearkin.recommend.sparse_top_k import run_strided

# Each bias is shrunk toward 0 as if by this many ratings with no residual.
USER_REGULARIZATION = 10
ITEM_REGULARIZATION = 5
BIAS_ITERATIONS = 10
# Added to the neighbors' total weight, so that a few weak neighbors change a prediction little.
DAMPING = 0.3


class RatingPredictor:
    """Predicts the mean rating plus a user bias, an item bias and a neighbor correction.

    Correlations are not stored. They are computed for each predicted item or, if `user_based`, for
    each user.
    """

    def __init__(
        self, interactions: Interactions, user_based: bool, k: int, shrinkage: float
    ) -> None:
        by_user, by_item = interactions.by_user, interactions.by_item
        self._user_based, self._k, self._shrinkage = user_based, k, shrinkage
        self._mean = by_user.data.mean()
        self._rating_range = by_user.data.min(), by_user.data.max()
        user_biases, item_biases = _fit_biases(by_user, by_item, self._mean)
        user_means = self._mean + user_biases
        self._residuals_by_user = by_user._replace(
            data=by_user.data
            - user_means.repeat(count_row_entries(by_user))
            - item_biases[by_user.indices]
        )
        self._residuals_by_item = by_item._replace(
            data=by_item.data
            - user_means[by_item.indices]
            - item_biases.repeat(count_row_entries(by_item))
        )
        # UNKNOWN is -1, so it selects the appended bias of 0.
        self._user_biases = np.append(user_biases, 0)
        self._item_biases = np.append(item_biases, 0)

    def predict(self, users: np.ndarray, items: np.ndarray, executor: Executor) -> np.ndarray:
        """Return a rating for each pair of indices. A pair with UNKNOWN gets no correction."""
        ratings: np.ndarray = self._mean + self._user_biases[users] + self._item_biases[items]
        known = np.flatnonzero((users != UNKNOWN) & (items != UNKNOWN))
        if len(known):
            rows, columns = (users, items) if self._user_based else (items, users)
            known = known[np.argsort(rows[known])]
            ratings[known] += self._compute_corrections(rows[known], columns[known], executor)
        return ratings.clip(*self._rating_range)

    def compute_item_correlations(
        self, items: np.ndarray, other_items: np.ndarray, executor: Executor
    ) -> np.ndarray:
        """Return the shrunk correlation, at least 0, of `items[i]` with `other_items[i, j]`."""
        residuals, transposed = self._residuals_by_item, self._residuals_by_user
        correlations = np.zeros(other_items.shape)
        batch = similarity.CorrelationBatch(
            residuals, transposed, self._shrinkage, items, other_items, correlations
        )

        def run_kernel(start: int, stride: int) -> None:
            moments = allocate_aligned((similarity.MOMENT_COUNT * get_row_count(residuals),))
            similarity.compute_correlations(batch, start, stride, executor.stop_flag, moments)

        run_strided(run_kernel, len(items), executor)
        return correlations

    def _compute_corrections(
        self, rows: np.ndarray, columns: np.ndarray, executor: Executor
    ) -> np.ndarray:
        """Return each pair's weighted mean residual, in its column, of the k most correlated rows.

        Rows are items and columns are users, or the reverse if user-based. `rows` must be sorted,
        so that each row's correlations are computed once.
        """
        residuals, transposed = self._residuals_by_item, self._residuals_by_user
        if self._user_based:
            residuals, transposed = transposed, residuals
        row_count = get_row_count(residuals)
        k, corrections = min(self._k, row_count), np.zeros(len(rows))
        run_indptr = np.flatnonzero(np.diff(rows, prepend=-1, append=-1))
        batch = similarity.CorrectionBatch(
            residuals,
            transposed,
            k,
            self._shrinkage,
            DAMPING,
            rows,
            columns,
            run_indptr,
            corrections,
        )

        def run_kernel(start: int, stride: int) -> None:
            workspace = similarity.TopKWorkspace.allocate(row_count, k)
            moments = allocate_aligned((similarity.MOMENT_COUNT * row_count,))
            similarity.compute_corrections(
                batch, start, stride, workspace, executor.stop_flag, moments
            )

        run_strided(run_kernel, len(run_indptr) - 1, executor)
        return corrections


def _fit_biases(
    by_user: CsrMatrix, by_item: CsrMatrix, mean: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the user biases and the item biases, by regularized alternating least squares."""
    user_sums, item_sums = (sum_by_row(each, each.data - mean) for each in (by_user, by_item))
    user_biases = np.zeros(len(user_sums))
    for _ in range(BIAS_ITERATIONS):
        item_biases = item_sums - sum_by_row(by_item, user_biases.take(by_item.indices))
        item_biases /= count_row_entries(by_item) + ITEM_REGULARIZATION
        user_biases = user_sums - sum_by_row(by_user, item_biases.take(by_user.indices))
        user_biases /= count_row_entries(by_user) + USER_REGULARIZATION
    return user_biases, item_biases
