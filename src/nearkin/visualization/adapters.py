"""One interface through which plots read a `Model` or an estimator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nearkin.errors import InputError
from nearkin.formatting import format_count
from nearkin.metrics.validation import Matrix
from nearkin.model import Model
from nearkin.model.decision import describe_rule
from nearkin.model.target import ClassTarget
from nearkin.model.tuning import compute_scores_by_k
from nearkin.preprocessing.schema import FeatureType
from nearkin.tables import Source
from nearkin.visualization.bounds import Bounds, create_grid
from nearkin.visualization.chart_data import LabeledPredictions, ScoreCurves, extract_predictions
from nearkin.visualization.projection import AxisSpec, ColumnEmbedding, Embedding2D, PcaEmbedding
from nearkin.visualization.targets import ClassDisplay, NumericDisplay, TargetDisplay
from nearkin.voting import NeighborVoter, VoteParameters
from nearkin.voting.neighbor_votes import NeighborVotes, list_neighbor_votes

type Rows = Source | ArrayLike  # A table for a Model, an array for an estimator.

MAX_AXIS_LEVELS = 12  # A category with more levels is projected.

# Limits that make the grid of the decision regions coarser.
MAX_GRID_VALUES = 2**22  # Cells times features.
MAX_GRID_VOTES = 2**26  # Cells times values of k times classes.
MAX_GRID_OPERATIONS = 2**36  # Cells times training values: a projection may need a full scan.
MIN_PROJECTED_CELLS = 12_000
MIN_GRID_HEIGHT = 24


class Queries(NamedTuple):
    """New rows as points of the index, with their plot coordinates and their predictions."""

    points: Matrix
    coordinates: np.ndarray
    predictions: np.ndarray


class PlotAdapter(ABC):
    """A fitted model, as the plots need it. Predictions are class indices or numbers.

    Attributes
    ----------
    target
        The training targets, and how to display them.
    voter, parameters
        The indexed training rows, and the model's own settings for their vote.
    is_unscaled
        Whether distances are computed in the units of the user's columns.
    rule
        How a threshold or balanced classes change the decision, in words.
    """

    target: TargetDisplay
    voter: NeighborVoter
    parameters: VoteParameters
    is_unscaled: bool
    rule: str | None = None

    @property
    @abstractmethod
    def embedding(self) -> Embedding2D:
        """The mapping between rows and plot coordinates."""

    @abstractmethod
    def read_queries(self, new: Rows, row_index: int | None = None) -> Queries:
        """Convert and predict the user's `new` rows, or only the one at `row_index`."""

    @abstractmethod
    def predict_by_k(self, points: Matrix, ks: Sequence[int]) -> np.ndarray:
        """Return predictions of the shape (point, k), with NaN or -1 where no row votes."""

    @abstractmethod
    def compute_score_curves(self) -> ScoreCurves:
        """Return the held-out score for each k, which is empty if no row can be held out."""

    @abstractmethod
    def predict_held_out(self, test: Rows | None, y: ArrayLike | None) -> LabeledPredictions:
        """Predict the `test` rows or, without them, each training row from other rows."""

    def predict_held_out_probabilities(
        self, test: Rows | None, y: ArrayLike | None
    ) -> LabeledPredictions:
        """Return the result of `predict_held_out`, with the probabilities of any classes."""
        return self.predict_held_out(test, y)

    @property
    def k(self) -> int:
        """The model's own number of neighbors."""
        return self.parameters.ks[0]

    @property
    def has_k(self) -> bool:
        """Whether neighbors are selected by their count, and not by a radius."""
        return bool(np.all(self.parameters.radius == np.inf))

    def validate_ks(self, k: int | Sequence[int] | None) -> list[int]:
        """Return the user's `k` as sorted distinct values; the model's own for None."""
        if k is None:
            return [self.k]
        ks = np.unique(k)
        if ks.dtype.kind not in "iu" or not len(ks) or ks[0] < 1:
            raise InputError(f"k must be one or more positive integers, not {k!r}")
        self.voter.index.check_k(ks[-1])
        return [int(each) for each in ks]

    def find_voters(self, point: Matrix, k: int) -> NeighborVotes:
        """Return the rows that vote on one point, by the model's own rule for ties."""
        return list_neighbor_votes(self.voter, point, self.parameters._replace(ks=(k,)))[0]

    def predict_grid(self, bounds: Bounds, ks: Sequence[int], max_cell_count: int) -> np.ndarray:
        """Return predictions over `bounds`, of the shape (height, width, k), bottom row first."""
        row_count, feature_count = self.voter.index.train_data.shape
        vote_count = len(ks) * self.target.output_count
        cell_count = min(
            max_cell_count, MAX_GRID_VALUES // feature_count, MAX_GRID_VOTES // vote_count
        )
        if self.embedding.is_projection:
            scan_limit = MAX_GRID_OPERATIONS // (row_count * feature_count)
            cell_count = min(cell_count, max(scan_limit, MIN_PROJECTED_CELLS))
        height = max(int((cell_count * 0.75) ** 0.5), MIN_GRID_HEIGHT)
        grid = create_grid(bounds, height * 4 // 3, height)
        predictions = self.predict_by_k(self.embedding.inverse_transform(grid.reshape(-1, 2)), ks)
        return predictions.reshape(height, -1, len(ks))


class ModelAdapter(PlotAdapter):
    """Adapts a `Model`, whose new rows are tables."""

    def __init__(self, model: Model) -> None:
        self._model, self._data, self._pipeline = model, model.state.data, model.state.pipeline
        if isinstance(self._data.target, ClassTarget):
            self.target = ClassDisplay(model.target, self._data.targets, self._data.target.labels)
        else:
            self.target = NumericDisplay(model.target, self._data.targets)
        self.voter = model.predictor.voter.neighbor_voter
        self.parameters = VoteParameters((self._pipeline.k,))
        self.is_unscaled = model.choices["scale"] == "none"
        self.rule = describe_rule(model.state.options, self._data.target.labels)

    @cached_property
    def embedding(self) -> Embedding2D:
        columns = self._data.columns
        if len(columns) > 2 or any(
            column.feature_type in (FeatureType.TEXT, FeatureType.VECTOR)
            or len(column.levels) > MAX_AXIS_LEVELS
            for column in columns
        ):
            return PcaEmbedding(self.voter.index.train_data)
        axes = [
            AxisSpec(column.name, column.levels, is_date=column.feature_type == FeatureType.DATE)
            for column in columns
        ]
        encode = self._pipeline.transformer.transform
        swap_axes = self._pipeline.config.metric == "haversine"
        return ColumnEmbedding(axes, self._data.values, encode, swap_axes)

    def read_queries(self, new: Rows, row_index: int | None = None) -> Queries:
        columns = [select_row(values, row_index) for values in self._model.read_features(new)]
        points = self._pipeline.transformer.transform(columns)
        predictions = self._model.predictor.predict(columns).values
        return Queries(points, self.embedding.transform(columns, points), predictions)

    def predict_by_k(self, points: Matrix, ks: Sequence[int]) -> np.ndarray:
        return self._model.predictor.predict_by_k(points, ks).values

    def compute_score_curves(self) -> ScoreCurves:
        options = self._model.state.options
        ks, scores = compute_scores_by_k(self._data, options, self._pipeline)
        score_name = "Balanced accuracy" if options.balance else self.target.score_name
        return ScoreCurves(score_name, ks, {"": scores})

    def predict_held_out(self, test: Rows | None, y: ArrayLike | None) -> LabeledPredictions:
        if y is not None:
            raise InputError("y must be None for a Model, whose test table has the target column")
        return extract_predictions(self._model.evaluate(test))


def select_row(rows: Matrix, row_index: int | None) -> Matrix:
    """Return only the row at `row_index`, which may be negative, or all `rows` for None."""
    if row_index is None:
        return rows
    row_count = rows.shape[0]
    if not -row_count <= row_index < row_count:
        raise InputError(
            f"row={row_index} is out of range: new has {format_count(row_count, 'row')}, "
            "indexed from 0"
        )
    return rows[[row_index]]
