"""The plot adapter for estimators. It is separate so that a `Model` needs no scikit-learn."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from nearkin.errors import InputError
from nearkin.estimators.inspection import VotingState, get_voting_state
from nearkin.estimators.supervised import SupervisedBase
from nearkin.metrics.validation import Matrix, is_sparse
from nearkin.model.scores import compute_rmse
from nearkin.visualization.adapters import PlotAdapter, Queries, Rows, select_row
from nearkin.visualization.chart_data import (
    ClassResults,
    LabeledPredictions,
    NumericResults,
    ScoreCurves,
)
from nearkin.visualization.projection import AxisSpec, ColumnEmbedding, Embedding2D, PcaEmbedding
from nearkin.visualization.targets import ClassDisplay, NumericDisplay, TargetDisplay
from nearkin.voting import VoteParameters, VoteResult
from nearkin.voting.scoring import compute_accuracy, split_grid_by_search

MAX_SCORED_ROWS = 4000
MAX_CONSECUTIVE_K = 30
GEOMETRIC_K_COUNT = 12  # From MAX_CONSECUTIVE_K to a larger k of the estimator's own.


class EstimatorAdapter(PlotAdapter):
    """Adapts a fitted estimator with one output, whose new rows are arrays."""

    is_unscaled = True
    _default_scoring_name: str  # Of the estimator's `score` method.

    def __init__(
        self, estimator: SupervisedBase, state: VotingState, target: TargetDisplay
    ) -> None:
        self._estimator, self._validate_queries = estimator, state.validate_queries
        self.voter, self.parameters, self.target = state.voter, state.parameters, target

    @cached_property
    def embedding(self) -> Embedding2D:
        index = self.voter.index
        if index.metric.is_precomputed:
            raise InputError('with metric="precomputed", rows have no coordinates to plot')
        feature_count = index.train_data.shape[1]
        if is_sparse(index.train_data) or feature_count > 2:
            return PcaEmbedding(index.train_data)
        default_names = [f"column {number}" for number in range(feature_count)]
        names = getattr(self._estimator, "feature_names_in_", default_names)
        axes, swap_axes = [AxisSpec(name) for name in names], index.metric.name == "haversine"
        return ColumnEmbedding(axes, list(index.train_data.T), np.column_stack, swap_axes)

    def read_queries(self, new: Rows, row_index: int | None = None) -> Queries:
        X = cast(ArrayLike, new)
        X = np.atleast_2d(X) if np.ndim(X) == 1 else X
        points = select_row(self._validate_queries(X), row_index)
        if not (isinstance(points, np.ndarray) or is_sparse(self.voter.index.train_data)):
            points = points.toarray()
        predictions = self.predict_by_k(points, [self.k])[:, 0]
        return Queries(points, self.embedding.transform(points.T, points), predictions)

    def predict_by_k(self, points: Matrix, ks: Sequence[int]) -> np.ndarray:
        results = [self.voter.compute_votes(points, each)[0] for each in self._split_by_search(ks)]
        return np.hstack([self._get_predictions(result) for result in results])

    def compute_score_curves(self) -> ScoreCurves:
        if hasattr(self._estimator, "cv_results_"):
            return self._get_tuning_curves()
        max_k = min(max(MAX_CONSECUTIVE_K, self.k), self.voter.index.valid_row_count - 1)
        if not max_k:
            return ScoreCurves(self.target.score_name, [], {})
        ks = [*range(1, min(MAX_CONSECUTIVE_K, max_k))]
        larger_ks = np.geomspace(len(ks) + 1, max_k, GEOMETRIC_K_COUNT).round().astype(int)
        ks += np.unique(larger_ks).tolist()
        targets = self.target.values
        sample = np.random.default_rng(0).permutation(len(targets))[:MAX_SCORED_ROWS]
        results = [
            self.voter.compute_loo_votes(each, sample)[0] for each in self._split_by_search(ks)
        ]
        scores = [s for result in results for s in self._compute_scores(result, targets[sample])]
        return ScoreCurves(self.target.score_name, ks, {"": scores})

    def predict_held_out(self, test: Rows | None, y: ArrayLike | None) -> LabeledPredictions:
        if (test is None) != (y is None):
            raise InputError("for an estimator, pass both test and y, or neither")
        y_pred = self._estimator.predict(test).ravel()
        y_true = self._decode_train_targets() if y is None else np.ravel(y)
        if len(y_true) != len(y_pred):
            raise InputError(
                f"test has {len(y_pred):,} rows, but y has {len(y_true):,}: they must match"
            )
        return self._create_results(y_true, y_pred)

    @abstractmethod
    def _get_predictions(self, result: VoteResult) -> np.ndarray:
        """Return the predictions in a result with one weighting, of the shape (query, k)."""

    @abstractmethod
    def _compute_scores(self, result: VoteResult, y_true: np.ndarray) -> list[float]:
        """Return the score that `target.score_name` names, for each k of `result`."""

    @abstractmethod
    def _decode_train_targets(self) -> np.ndarray:
        """Return the `y` that was passed to `fit`."""

    @abstractmethod
    def _create_results(self, y_true: np.ndarray, y_pred: np.ndarray) -> LabeledPredictions:
        """Pair true and predicted values that are in the form of `y`."""

    def _split_by_search(self, ks: Sequence[int]) -> list[VoteParameters]:
        """Return the parameters of each search that is needed to vote with all `ks`."""
        searches = split_grid_by_search(ks, self.parameters.weightings)
        return [self.parameters._replace(ks=search_ks) for _, search_ks in searches]

    def _get_tuning_curves(self) -> ScoreCurves:
        """Return a curve from `cv_results_` for each value of `weights`."""
        results = self._estimator.cv_results_
        order = np.argsort(results["param_n_neighbors"], kind="stable")
        ks, scores = results["param_n_neighbors"][order], results["mean_test_score"][order]
        weightings = results["param_weights"][order]
        names = np.array([getattr(each, "__name__", each) for each in weightings])
        curves: dict[str, ArrayLike] = {
            name: scores[names == name] for name in dict.fromkeys(names)
        }
        score_name = "Score" if self._estimator.scoring else self._default_scoring_name
        return ScoreCurves(score_name, ks[names == names[0]].tolist(), curves)


class ClassifierAdapter(EstimatorAdapter):
    """Adapts a classifier."""

    target: ClassDisplay
    _default_scoring_name = "Accuracy"

    def predict_held_out_probabilities(
        self, test: Rows | None, y: ArrayLike | None
    ) -> ClassResults:
        results = self.predict_held_out(test, y)
        assert isinstance(results, ClassResults)
        matrix = self._estimator.predict_proba(test)
        matrix = matrix[0] if isinstance(matrix, list) else matrix
        columns = dict(zip(self.target.labels, matrix.T, strict=True))
        zeros = np.zeros(len(matrix))  # For a label that training did not have.
        probabilities = {i: columns.get(label, zeros) for i, label in enumerate(results.labels)}
        labels = list(results.labels)
        is_binary = len(columns) == 2 and self.target.labels[1] in labels
        return replace(
            results,
            probabilities=probabilities,
            confidence=matrix.max(axis=1),
            positive=labels.index(self.target.labels[1]) if is_binary else None,
        )

    def _get_predictions(self, result: VoteResult) -> np.ndarray:
        return np.asarray(result.winners[0].T)

    def _compute_scores(self, result: VoteResult, y_true: np.ndarray) -> list[float]:
        return [float(score) for score in compute_accuracy([result], [y_true])[0]]

    def _decode_train_targets(self) -> np.ndarray:
        return np.asarray(np.array(self.target.labels)[self.target.values])

    def _create_results(self, y_true: np.ndarray, y_pred: np.ndarray) -> ClassResults:
        labels, indices = np.unique(np.concatenate([y_true, y_pred]), return_inverse=True)
        return ClassResults("", indices[: len(y_true)], indices[len(y_true) :], labels.tolist())


class RegressorAdapter(EstimatorAdapter):
    """Adapts a regressor."""

    _default_scoring_name = "R²"

    def _get_predictions(self, result: VoteResult) -> np.ndarray:
        return result.means[0, ..., 0].T

    def _compute_scores(self, result: VoteResult, y_true: np.ndarray) -> list[float]:
        return [compute_rmse(y_true, y_pred) for y_pred in self._get_predictions(result).T]

    def _decode_train_targets(self) -> np.ndarray:
        return self.target.values

    def _create_results(self, y_true: np.ndarray, y_pred: np.ndarray) -> NumericResults:
        return NumericResults("", y_true.astype(np.float64), y_pred)


def create_estimator_adapter(estimator: SupervisedBase) -> EstimatorAdapter:
    """Return the adapter for a fitted classifier or regressor, or raise `InputError`."""
    if type(estimator).__module__.startswith("nearkin.dask"):
        raise InputError("a plot needs the rows on this machine: fit a local estimator on a sample")
    state = get_voting_state(estimator)
    if state is None:
        raise InputError(
            "model must be a Model, or a fitted nearkin classifier or regressor, "
            f"and this {type(estimator).__name__} is neither"
        )
    targets = state.targets
    if targets.shape[1] > 1:
        raise InputError(f"a plot shows one output, but y has {targets.shape[1]}")
    if state.classes is None:
        return RegressorAdapter(estimator, state, NumericDisplay("", targets[:, 0]))
    labels = state.classes[0].tolist()
    return ClassifierAdapter(estimator, state, ClassDisplay("", targets[:, 0], labels))
