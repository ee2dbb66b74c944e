"""Filling a missing value with the mean of its *donors*: the nearest rows that have its feature.

One search for a few times k neighbors finds k donors for nearly all of a query's missing values.
Those that remain get a search of the donors alone.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearkin.backends.results import compute_indptr, concatenate_ranges
from nearkin.errors import InputError
from nearkin.metrics.validation import check_matrix
from nearkin.parallel import Executor
from nearkin.search import Index, SearchParameters, SearchResult, resolve_metric
from nearkin.voting.neighborhoods import RankedNeighbors
from nearkin.voting.weights import Weighting

_METRIC = resolve_metric("nan_euclidean")
_MIN_DONOR_FRACTION = 0.2  # The shared search leaves out a feature that fewer rows have.
_MAX_ENTRIES = 1 << 18  # Pairs of a missing value and a neighbor that one thread holds at a time.


class NeighborImputer:
    """Training rows, in which NaN is a missing value. They must not change afterwards.

    Examples
    --------
    >>> imputer = NeighborImputer(np.array([[0, 10], [1, np.nan], [2, 30], [9, 50]]), Executor())
    >>> imputer.impute(np.array([[1, np.nan]]), 2, "uniform", Executor()).tolist()
    [20.0]
    """

    def __init__(self, train_data: np.ndarray, executor: Executor) -> None:
        self._index = Index(train_data, _METRIC, copy=False, executor=executor)
        self._donor_counts = len(train_data) - np.count_nonzero(np.isnan(train_data), axis=0)

    def impute(
        self, queries: np.ndarray, k: int, weighting: Weighting, executor: Executor
    ) -> np.ndarray:
        """Return a value for each NaN of `queries`, in row-major order.

        `weighting` is "uniform", "distance" or a function. Donors tied at the k-th distance share
        the remaining ranks. Where no donor shares a feature with the query, the value is the
        feature's mean, and for a feature without any donor it is 0.
        """
        queries, _ = check_matrix(queries, executor, copy=False, domain=_METRIC.domain)
        train_data, row_count = self._index.train_data, len(self._index)
        cells = _Cells(*np.nonzero(np.isnan(queries)))
        job = _ImputationJob(train_data, queries, cells, min(k, row_count), weighting, executor)
        donor_fractions = self._donor_counts[cells.features] / row_count
        job.values[donor_fractions == 0] = 0
        job.is_pending[donor_fractions == 0] = False
        if len(shared := np.flatnonzero(donor_fractions >= _MIN_DONOR_FRACTION)):
            # The number of donors among the neighbors is about binomial; this leaves 3 deviations.
            fraction = donor_fractions[shared].min()
            neighbor_count = math.ceil((k + 1 + 3 * math.sqrt(k * (1 - fraction))) / fraction)
            job.search_donors(self._index, shared, min(neighbor_count, row_count))
        for donor_mask, cell_indices in _group_by_donors(train_data, cells, job.is_pending):
            donors = Index(
                train_data, _METRIC, valid_mask=donor_mask, copy=False, executor=executor
            )
            job.search_donors(donors, cell_indices, job.k)
        unfilled = np.flatnonzero(np.isnan(job.values))
        features, offsets = np.unique(cells.features[unfilled], return_inverse=True)
        # Sorted, so that no bit depends on the order of rows.
        means = [np.nanmean(np.sort(train_data[:, each]), dtype=np.float64) for each in features]
        job.values[unfilled] = np.array(means)[offsets]
        return job.values


class _Cells(NamedTuple):
    """The coordinates of the missing values, in row-major order."""

    rows: np.ndarray
    features: np.ndarray


def _group_by_donors(
    train_data: np.ndarray, cells: _Cells, is_pending: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each distinct mask of donors, with the ascending indices of its pending cells.

    Features that are missing together, as after a join of two tables, then share one search.
    """
    pending = np.flatnonzero(is_pending)
    features = cells.features[pending]
    groups: dict[bytes, list[int]] = {}
    for feature in np.unique(features).tolist():
        key = np.packbits(np.isnan(train_data[:, feature])).tobytes()
        groups.setdefault(key, []).append(feature)
    for group in groups.values():
        yield ~np.isnan(train_data[:, group[0]]), pending[np.isin(features, group)]


class _ImputationJob:
    """The missing values of one call. A cell is pending until all of its k donors are known."""

    def __init__(
        self,
        train_data: np.ndarray,
        queries: np.ndarray,
        cells: _Cells,
        k: int,
        weighting: Weighting,
        executor: Executor,
    ) -> None:
        self._train_data, self._queries, self._cells = train_data, queries, cells
        self.k, self._weighting, self._executor = k, weighting, executor
        self.values = np.full(len(cells.rows), np.nan)
        self.is_pending = np.ones(len(cells.rows), np.bool_)

    def search_donors(self, index: Index, cell_indices: np.ndarray, neighbor_count: int) -> None:
        """Fill those of the ascending `cell_indices` that `neighbor_count` neighbors decide."""
        rows, starts, counts = np.unique(
            self._cells.rows[cell_indices], return_index=True, return_counts=True
        )

        def fill_cells(result: SearchResult) -> None:
            cell_counts = counts[result.query_indices]
            selected = cell_indices[concatenate_ranges(starts[result.query_indices], cell_counts)]
            query_offsets = np.repeat(np.arange(len(cell_counts)), cell_counts)
            # A search that found fewer entries than it was asked for has found every neighbor.
            is_exhausted = result.counts < neighbor_count
            step = max(_MAX_ENTRIES // max(result.counts.max(), self.k), 1)
            for start in range(0, len(selected), step):
                offsets = query_offsets[start : start + step]
                self._fill_cells(result, selected[start : start + step], offsets, is_exhausted)

        parameters = SearchParameters(neighbor_count, include_ties=True)
        index.search(self._queries[rows], parameters, fill_cells, self._executor)

    def _fill_cells(
        self,
        result: SearchResult,
        cell_indices: np.ndarray,
        query_offsets: np.ndarray,
        is_exhausted: np.ndarray,
    ) -> None:
        """Average the donors of each cell among the neighbors of its query in `result`."""
        counts = result.counts[query_offsets]
        entries = concatenate_ranges(result.indptr[query_offsets], counts)
        features = np.repeat(self._cells.features[cell_indices], counts)
        values = self._train_data[result.row_indices[entries], features]
        is_donor = values == values
        indptr = compute_indptr(is_donor.astype(np.int64))[compute_indptr(counts)]
        entries, values = entries[is_donor], values[is_donor].astype(np.float64, copy=False)
        row_indices = result.row_indices[entries]
        sizes = None if result.duplicates is None else result.duplicates.sizes[row_indices]
        donors = SearchResult(cell_indices, indptr, result.distances[entries], row_indices)
        ranked = RankedNeighbors(donors, sizes, self.k)
        is_complete = (ranked.rank_counts == self.k) | is_exhausted[query_offsets]
        self.is_pending[cell_indices[is_complete]] = False
        if (is_filled := is_complete & (ranked.rank_counts > 0)).any():
            weights = _compute_weights(ranked.rank_distances[is_filled], self._weighting)
            sums = np.nansum(ranked.average_ties(values)[is_filled] * weights, axis=1)
            self.values[cell_indices[is_filled]] = sums / weights.sum(axis=1)


def _compute_weights(distances: np.ndarray, weighting: Weighting) -> np.ndarray:
    """Return the weight of each rank: 0 where `distances` is NaN, and of a nonzero sum."""
    is_unfilled = np.isnan(distances)
    raw_weights = None
    with np.errstate(divide="ignore"):
        if callable(weighting):
            raw_weights = weighting(distances)
        elif weighting == "distance":
            raw_weights = 1 / distances
    if raw_weights is None:  # scikit-learn lets a function return None too.
        return np.where(is_unfilled, 0.0, 1.0)
    weights = np.where(is_unfilled | np.isnan(raw_weights), 0.0, raw_weights)
    # As with 1 / 0, infinite weights take the whole vote. Scaling the others by a power of two
    # keeps their products finite.
    max_abs = np.abs(weights).max(axis=1, keepdims=True)
    weights = np.where(
        max_abs == np.inf, weights == np.inf, np.ldexp(weights, -np.frexp(max_abs)[1])
    )
    if not weights.sum(axis=1).all():
        raise InputError(
            "the weights function gives the donors of a missing value a total weight of 0; "
            "return a positive weight for every distance"
        )
    return weights
