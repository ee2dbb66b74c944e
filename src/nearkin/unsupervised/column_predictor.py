"""Predicting one column of a table from its other columns, which have missing values too."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearkin.metrics.validation import Matrix
from nearkin.preprocessing.duplicates import find_duplicates, is_time_column
from nearkin.preprocessing.encoders import embed_targets
from nearkin.preprocessing.metric_learning import (
    NcaTrainingSet,
    fit_linear_transform,
    limit_blas_threads,
)
from nearkin.preprocessing.row_hashing import hash_rows
from nearkin.preprocessing.schema import Column, FeatureType
from nearkin.search import Index, resolve_metric
from nearkin.unsupervised.columns import find_missing_values
from nearkin.unsupervised.conditional_means import NarrowFeatures, is_wide
from nearkin.unsupervised.features import (
    MAX_DENSE_LEVELS,
    ColumnEncoder,
    requires_sparse,
    stack_blocks,
)
from nearkin.voting import NeighborVoter, VoteParameters, VoteResult

KS = (1, 2, 3, 5, 8, 12, 20, 32, 50)
WEIGHTINGS = ("uniform", "distance")
HIDDEN_FRACTION = 0.2
MAX_HIDDEN_CELLS = 1000
MAX_TUNING_ROWS = 1000
MIN_NCA_ROWS = 40
MIN_TUNING_ROWS = 10  # With fewer, leave-one-out selects by chance.
UNTUNED_K = 2
MAX_PREDICTOR_FEATURES = 128  # Beyond this, only the most correlated columns are predictors.
MIN_WEIGHT = 0.02  # A feature with a smaller learned weight only slows the search.


class ColumnPredictions(NamedTuple):
    """The predictions for the requested rows, and for the rows `hidden_rows` without their cell."""

    values: np.ndarray
    hidden_rows: np.ndarray
    hidden_values: np.ndarray


class _Rows(NamedTuple):
    """The rows of one column's prediction.

    Attributes
    ----------
    donors, groups : the rows that have a value, and each one's group of duplicates.
    held_out : offsets in `donors`: the first `hidden_count` for the report, the rest for tuning.
    queries : the rows to predict.
    """

    donors: np.ndarray
    groups: np.ndarray
    held_out: np.ndarray
    hidden_count: int
    queries: np.ndarray


class _Encoding(NamedTuple):
    """The points of all rows, and those of the held-out rows with further cells hidden."""

    points: Matrix
    held_out: Matrix


class ColumnPredictor:
    """Encodes `columns` once, and predicts any of them. Their rows are in content order.

    Narrow columns (numbers, dates, and categories with few levels) get learned weights. Wide ones
    (text, vectors and other categories) are used if they lower the leave-one-out error.
    """

    def __init__(self, columns: list[Column]) -> None:
        self._columns = columns
        self._groups = find_duplicates(columns, np.zeros(len(columns[0].values)))
        blocks = [ColumnEncoder(each, "standard").encode(each.values)[0] for each in columns]
        self._narrow = NarrowFeatures(columns, blocks)
        self._wide_blocks = {
            index: block for index, block in enumerate(blocks) if is_wide(columns[index])
        }

    def predict(self, column_index: int, row_indices: np.ndarray) -> ColumnPredictions:
        """Predict a column in the rows `row_indices`, from the rows that have a value in it."""
        column = self._columns[column_index]
        donors = np.flatnonzero(~find_missing_values(column, column.values))
        targets, class_count = column.values[donors], len(column.levels) or None
        groups = self._group_donors(column_index, donors, row_indices)
        # Leave-one-out needs k rows outside the group of every row.
        max_k = len(donors) - int(np.bincount(groups).max())
        if not max_k:
            groups, max_k = np.arange(len(donors)), len(donors) - 1
        hidden_count = min(MAX_HIDDEN_CELLS, int(HIDDEN_FRACTION * len(donors)))
        hidden = np.arange(hidden_count)
        # Neither the weights nor k are fitted to the hidden cells or their duplicates.
        tuning = np.flatnonzero(~np.isin(groups, groups[hidden]))[:MAX_TUNING_ROWS]
        rows = _Rows(donors, groups, np.concatenate([hidden, tuning]), hidden_count, row_indices)
        grid = VoteParameters(tuple(k for k in KS if k <= max_k), WEIGHTINGS, split_vote="nearest")
        best: tuple[float, _Encoding, NeighborVoter, VoteParameters] | None = None

        def predict_held_out(
            voter: NeighborVoter, encoding: _Encoding, parameters: VoteParameters, part: slice
        ) -> np.ndarray:
            both_groups = groups, groups[rows.held_out[part]]
            (votes,) = voter.compute_votes(encoding.held_out[part], parameters, groups=both_groups)
            return _get_values(votes, class_count)

        for encoding in self._list_encodings(column_index, rows):
            index = Index(encoding.points[donors], resolve_metric("euclidean"), copy=False)
            voter = NeighborVoter(index, targets, class_count)
            if len(tuning) < MIN_TUNING_ROWS:
                ks = (max(min(UNTUNED_K, max_k), 1),)
                best = 0.0, encoding, voter, grid._replace(ks=ks, weightings=("distance",))
                break
            predictions = predict_held_out(voter, encoding, grid, slice(hidden_count, None))
            errors = compute_errors(column, predictions, targets[tuning])
            # Among equal errors, the largest k is the most stable.
            k_offset, weighting = np.unravel_index(errors.T[::-1].argmin(), errors.T.shape)
            if best is None or errors.min() < best[0]:
                ks, weightings = (grid.ks[-1 - k_offset],), (WEIGHTINGS[weighting],)
                best = errors.min(), encoding, voter, grid._replace(ks=ks, weightings=weightings)
        assert best is not None
        _, encoding, voter, parameters = best
        (votes,) = voter.compute_votes(encoding.points[row_indices], parameters)
        hidden_values = predict_held_out(voter, encoding, parameters, slice(hidden_count))[0, 0]
        return ColumnPredictions(
            _get_values(votes, class_count)[0, 0], donors[hidden], hidden_values
        )

    def _group_donors(
        self, column_index: int, donors: np.ndarray, queries: np.ndarray
    ) -> np.ndarray:
        """Return each donor's group: the rows that are held out with it.

        Copies of a record lack the same cells, so a held-out row must not be predicted from its
        duplicates. But if the queries have equal rows among the donors too, as when a product
        determines its price, those are the very neighbors to tune for.
        """
        groups: np.ndarray = self._groups[donors]
        if duplicate_fraction := np.mean(np.bincount(groups)[groups] > 1):
            predictors = [
                column.values
                for index, column in enumerate(self._columns)
                if index != column_index and not is_time_column(column)
            ]
            hashes = hash_rows(predictors or [np.zeros(len(self._groups))])
            if np.isin(hashes[queries], hashes[donors]).mean() > duplicate_fraction / 2:
                return np.arange(len(donors))
        return groups

    def _list_encodings(self, column_index: int, rows: _Rows) -> Iterator[_Encoding]:
        """Yield the candidate encodings. None depends on a row's own target."""
        selected, held_out_rows = self._select_features(column_index), rows.donors[rows.held_out]
        is_missing = self._narrow.find_missing(rows.queries, selected)
        is_known = ~is_missing.all(axis=0)  # What no query has cannot find its neighbors.
        selected, is_missing = selected[is_known], is_missing[:, is_known]
        narrow: _Encoding | None = None
        if len(selected):
            is_hidden = _draw_missing_patterns(
                is_missing, self._narrow.find_missing(held_out_rows, selected)
            )
            narrow = _Encoding(
                self._narrow.fill_features(selected),
                self._narrow.fill_features(selected, held_out_rows, is_hidden),
            )
            yield narrow
            column_indices = np.unique_inverse(self._narrow.column_indices[selected])[1]
            tuning = rows.held_out[rows.hidden_count :]
            if len(tuning) >= MIN_NCA_ROWS and column_indices.max() > 0:
                column, features = self._columns[column_index], narrow.held_out[rows.hidden_count :]
                targets = embed_targets(
                    column.values[rows.donors[tuning]], len(column.levels), MAX_DENSE_LEVELS
                )
                training_set = NcaTrainingSet(
                    features, column_indices, targets, rows.groups[tuning], np.ones(len(tuning))
                )
                with limit_blas_threads():
                    weights = fit_linear_transform(training_set, False)
                narrow = _Encoding(*((each * weights)[:, weights >= MIN_WEIGHT] for each in narrow))
                yield narrow
        if wide_indices := [index for index in self._wide_blocks if index != column_index]:
            as_sparse = requires_sparse([self._columns[index] for index in wide_indices])
            points = stack_blocks([self._wide_blocks[index] for index in wide_indices], as_sparse)
            wide = _Encoding(points, points[held_out_rows])
            yield wide
            if narrow is not None:
                pairs = zip(narrow, wide, strict=True)
                yield _Encoding(*(stack_blocks(pair, as_sparse) for pair in pairs))
        elif narrow is None:  # All rows tie, and so all vote.
            yield _Encoding(np.zeros((len(self._groups), 1)), np.zeros((len(held_out_rows), 1)))

    def _select_features(self, column_index: int) -> np.ndarray:
        """Return the indices of the narrow features that predict a column."""
        is_target = self._narrow.column_indices == column_index
        candidates = np.flatnonzero(~is_target)
        strengths = np.abs(self._narrow.covariance[np.ix_(candidates, is_target)]).max(
            axis=1, initial=0
        )
        limit = MAX_PREDICTOR_FEATURES if is_target.any() else None
        return np.sort(candidates[np.argsort(-strengths, kind="stable")[:limit]])


def compute_errors(column: Column, predictions: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the error rate of categories, or the RMSE of numbers, along the last axis."""
    if column.feature_type == FeatureType.CATEGORY:
        return np.asarray(np.mean(predictions != truth, axis=-1))
    return np.asarray(np.sqrt(np.mean((predictions - truth) ** 2, axis=-1)))


def _draw_missing_patterns(in_queries: np.ndarray, in_held_out: np.ndarray) -> np.ndarray:
    """Return a mask of the features to hide, so that held-out rows are as incomplete as queries.

    When a device fails, all of its columns are missing at once. Hiding one cell of a complete row
    would then understate the error many times over. Both arguments are masks of missing features.
    """
    query_rates, own_rates = in_queries.mean(axis=0), in_held_out.mean(axis=0)
    excess_rates = np.maximum(query_rates - own_rates, 0)
    probabilities = excess_rates / np.maximum(query_rates * (1 - own_rates), 1e-12)
    row_indices = np.arange(len(in_held_out))
    # One draw for each row keeps the columns that are missing together.
    draws = hash_rows([row_indices]) / 2.0**64
    return np.asarray(in_queries[row_indices % len(in_queries)] & (draws[:, None] < probabilities))


def _get_values(votes: VoteResult, class_count: int | None) -> np.ndarray:
    return votes.means[..., 0] if class_count is None else votes.winners
