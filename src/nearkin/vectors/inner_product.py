"""The largest inner products, found by a Euclidean search.

Each vector x is *augmented* with columns that bring its squared norm close to the largest of all.
Let x' be the result, and H the largest |x'|^2. A query q gets zeros in those columns, and is scaled
by s so that |sq|^2 is about H. Then

    |sq - x'|^2  =  |sq|^2 + |x'|^2 - 2 s q.x  <=  |sq|^2 + H - 2 s q.x.

So if k vectors have inner products of at least p, every vector that belongs in the result is
within the *radius* sqrt(|sq|^2 + H - 2 s p) of sq. H is measured on the stored x', so this holds
however the added columns were rounded. Each of the other quantities is a float64 sum of d terms, at
most 4 H in all, and so errs by less than 4 H (d + 16) 2^-53. The radius allows 32 such errors, and
for products that underflow.

The nearest few rows give p. If the farthest of them is outside the radius, the result is among
them. Otherwise a search of the whole radius finds it.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.inner_product import compute_inner_products, compute_squared_norms
from nearkin.parallel import Executor
from nearkin.search import Index, SearchParameters, SearchResult

# One column would dwarf the others, and set a coarse scale for the scan's one-byte codes.
EXTRA_COLUMN_COUNT = 8  # Part of the file format.
EXTRA_CANDIDATE_COUNT = 2  # Beyond k. Only a near tie among them needs a second search.
_RELATIVE_ERROR, _MIN_SQUARED_RADIUS, _UNDERFLOW_ERROR = 2.0**-46, 2.0**-1000, 2.0**-1070


def _compute_squared_norms(matrix: np.ndarray) -> np.ndarray:
    squared_norms = np.empty(len(matrix))
    compute_squared_norms(DenseMatrix.from_array(matrix), squared_norms)
    return squared_norms


def augment_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return C-contiguous `vectors` followed by the columns that equalize their norms."""
    squared_norms, (row_count, feature_count) = _compute_squared_norms(vectors), vectors.shape
    augmented = np.empty((row_count, feature_count + EXTRA_COLUMN_COUNT), vectors.dtype)
    augmented[:, :feature_count] = vectors
    deficits = squared_norms.max() - squared_norms
    augmented[:, feature_count:] = np.sqrt(deficits / EXTRA_COLUMN_COUNT)[:, None]
    return augmented


def _scale_queries(
    padded: np.ndarray, max_squared_norm: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each sq, and the `max_abs` and `scales` for which s is `scales / max_abs`."""
    # Dividing by max_abs first keeps both the norm and the scale in range.
    max_abs = np.abs(padded).max(axis=1)
    max_abs[max_abs == 0] = 1
    points = padded / max_abs[:, None]
    scales = np.sqrt(max_squared_norm / np.maximum(_compute_squared_norms(points), 1))
    points *= scales[:, None]
    return points, max_abs, scales


def _convert_held_out(max_squared_norm: float, augmented: np.ndarray) -> np.ndarray:
    """Return the points with which the vectors in `augmented` would be searched as queries."""
    padded = augmented.astype(np.float64)
    padded[:, -EXTRA_COLUMN_COUNT:] = 0
    return _scale_queries(padded, max_squared_norm)[0]


class InnerProductSearch:
    """Searches a Euclidean `index` of augmented vectors. A distance is minus an inner product."""

    def __init__(self, index: Index, augmented: np.ndarray) -> None:
        self._index, self._matrix = index, DenseMatrix.from_array(augmented)
        self._max_squared_norm = float(_compute_squared_norms(augmented).max())
        index.convert_held_out = partial(_convert_held_out, self._max_squared_norm)

    def search_knn(
        self,
        queries: np.ndarray,
        k: int,
        executor: Executor,
        row_mask: np.ndarray | None,
        recall: float | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Search as `Index.search_knn` does, for queries without the extra columns."""
        padded = np.zeros((len(queries), self._index.feature_count))
        padded[:, : queries.shape[1]] = queries
        points, max_abs, scales = _scale_queries(padded, self._max_squared_norm)

        allowed_count = len(self._index) if row_mask is None else int(np.count_nonzero(row_mask))
        candidate_count = min(k + EXTRA_CANDIDATE_COUNT, allowed_count)
        norms, rows = self._index.search_knn(points, candidate_count, executor, row_mask, recall)
        query_indices = np.arange(len(queries)).repeat(candidate_count)
        distances = self._compute_distances(padded, query_indices, rows.ravel()).reshape(rows.shape)
        order = np.arange(len(queries))[:, None], np.lexsort((rows, distances))[:, :k]
        distances, rows = distances[order], rows[order]
        if candidate_count == allowed_count:
            return distances, rows

        radii = self._compute_radii(points, distances[:, -1], max_abs, scales)
        pending = np.flatnonzero(norms[:, -1] <= radii)

        def store_result(result: SearchResult) -> None:
            indices, offsets = pending[result.query_indices], result.query_offsets
            exact = self._compute_distances(padded, indices[offsets], result.row_indices)
            entries = offsets, exact, result.row_indices
            nearest = SearchResult.from_candidates(indices, *entries, SearchParameters(k))
            nearest = replace(nearest, duplicates=result.duplicates)
            distances[indices], rows[indices] = nearest.to_arrays(k)

        if len(pending):
            parameters = SearchParameters(radius=radii[pending], row_mask=row_mask)
            self._index.search(points[pending], parameters, store_result, executor)
        return distances, rows

    def _compute_distances(
        self, padded_queries: np.ndarray, query_indices: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        products = np.empty(len(rows))
        compute_inner_products(padded_queries, query_indices, self._matrix, rows, products)
        return 0 - products  # Unlike a negation, this gives no negative zero.

    def _compute_radii(
        self, points: np.ndarray, kth_distances: np.ndarray, max_abs: np.ndarray, scales: np.ndarray
    ) -> np.ndarray:
        """Return the radius of each query, whose s is `scales / max_abs` and p `-kth_distances`."""
        term_count = points.shape[1] + 16
        margin = term_count * _RELATIVE_ERROR * self._max_squared_norm + _MIN_SQUARED_RADIUS
        scaled_distances = (kth_distances + term_count * _UNDERFLOW_ERROR) / max_abs * scales
        squared_radii = _compute_squared_norms(points) + self._max_squared_norm + margin
        radii: np.ndarray = np.sqrt(squared_radii + 2 * scaled_distances)
        return radii
