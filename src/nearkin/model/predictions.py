"""Predictions as typed arrays, as columns for output, and as counts that add up over batches."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from nearkin.formatting import format_count
from nearkin.model.dataset import Dataset
from nearkin.preprocessing.levels import UNSEEN
from nearkin.preprocessing.schema import FeatureType

MAX_LISTED_ROWS = 5


class ClassPredictions(NamedTuple):
    """Predicted class indices.

    Attributes
    ----------
    confidence
        The probability of the predicted class.
    probabilities
        The probabilities of the requested classes, along the last axis.
    out_of_vocabulary
        Whether the row's texts have no word of the training vocabulary.
    """

    values: np.ndarray
    confidence: np.ndarray
    probabilities: np.ndarray
    out_of_vocabulary: np.ndarray

    def get_uncertainty_columns(self) -> dict[str, np.ndarray]:
        """Return the output columns that follow the prediction."""
        return {"confidence": self.confidence}


class NumericPredictions(NamedTuple):
    """Predicted numbers, with the bounds of their prediction intervals."""

    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    out_of_vocabulary: np.ndarray

    def get_uncertainty_columns(self) -> dict[str, np.ndarray]:
        """Return the output columns that follow the prediction."""
        return {"prediction_low": self.lower, "prediction_high": self.upper}


type Predictions = ClassPredictions | NumericPredictions


def concatenate_predictions[P: Predictions](parts: Sequence[P]) -> P:
    """Join batches of predictions along their first axis."""
    if len(parts) == 1:
        return parts[0]
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def take_predictions[P: Predictions](
    predictions: P, indices: np.ndarray | int | tuple[np.ndarray, int]
) -> P:
    """Index predictions along their first axes."""
    return type(predictions)(*(values[indices] for values in predictions))


@dataclass(frozen=True)
class PredictionDiagnostics:
    """Counts of predicted rows. Those of several batches can be added.

    Attributes
    ----------
    rows : int
        All rows.
    seen : int
        The rows that also occur in training.
    out_of_vocabulary : int
        The rows whose texts have no word of the training vocabulary.
    unseen : Counter
        For each column, the rows with a category that training did not have.
    far : int
        The rows that lie far from all training data.
    first_far_rows : tuple of int
        The numbers of the first five of those.
    """

    rows: int = 0
    seen: int = 0
    out_of_vocabulary: int = 0
    unseen: Counter[str] = field(default_factory=Counter)
    far: int = 0
    first_far_rows: tuple[int, ...] = ()

    @classmethod
    def from_predictions(
        cls,
        data: Dataset,
        columns: list[np.ndarray],
        predictions: Predictions,
        far_rows: np.ndarray,
    ) -> Self:
        """Count the duplicates and unseen values in new rows, parsed as the columns of `data`.

        `far_rows` has the numbers of the rows that lie far from the training data.
        """
        unseen = {
            column.name: int(np.count_nonzero(values == UNSEEN))
            for column, values in zip(data.columns, columns, strict=True)
            if column.feature_type == FeatureType.CATEGORY
        }
        is_seen = data.contains_rows(columns)
        out_of_vocabulary = int(predictions.out_of_vocabulary.sum())
        counts = len(is_seen), int(is_seen.sum()), out_of_vocabulary, +Counter(unseen)
        return cls(*counts, len(far_rows), tuple(far_rows[:MAX_LISTED_ROWS].tolist()))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.rows + other.rows,
            self.seen + other.seen,
            self.out_of_vocabulary + other.out_of_vocabulary,
            self.unseen + other.unseen,
            self.far + other.far,
            (self.first_far_rows + other.first_far_rows)[:MAX_LISTED_ROWS],
        )

    @property
    def notes(self) -> list[str]:
        """A sentence for each count that is not zero."""
        notes = []
        if self.seen:
            verb = "occurs" if self.seen == 1 else "occur"
            total = format_count(self.rows, "row")
            notes.append(f"{self.seen:,} of {total} also {verb} in training.")
        if self.out_of_vocabulary:
            notes.append(
                f"{format_count(self.out_of_vocabulary, 'row')} had no word that training knows; "
                "with no other feature, such a row gets the class frequencies or the mean."
            )
        if self.unseen:
            counts = ", ".join(
                f'{format_count(count, "row")} of "{name}"'
                for name, count in self.unseen.most_common(5)
            )
            notes.append(f"Categories that training never saw are in {counts}.")
        if self.far:
            numbers = ", ".join(map(str, self.first_far_rows))
            numbers += ", ..." if self.far > MAX_LISTED_ROWS else ""
            subject = "row lies" if self.far == 1 else "rows lie"
            notes.append(
                f"{self.far:,} {subject} far from all training data "
                f"({'row' if self.far == 1 else 'rows'} {numbers}), where a prediction is "
                "unreliable whatever its confidence or interval."
            )
        return notes


@dataclass(frozen=True, eq=False)
class PredictionTable:
    """The result of `Model.answer`.

    Attributes
    ----------
    columns : polars.DataFrame
        `prediction` with `confidence`, or with `prediction_low` and `prediction_high` for a
        numeric target. For new rows, a model of text adds `no_known_word`, and every model adds
        `far_from_training`.
    probabilities : polars.DataFrame or None
        A column for each class, named by its label, if they were requested.
    row_numbers : ndarray
        The rows' numbers in their table, from 1 below the header.
    tally : PredictionDiagnostics
        Counts, with `notes` that describe them.
    """

    columns: pl.DataFrame
    probabilities: pl.DataFrame | None
    row_numbers: np.ndarray
    tally: PredictionDiagnostics


def build_prediction_frame(
    data: Dataset, predictions: Predictions, is_far: np.ndarray | None = None
) -> pl.DataFrame:
    """Return `PredictionTable.columns`. `is_far` is None for leave-one-out predictions."""
    columns = predictions.get_uncertainty_columns()
    if is_far is not None:
        if data.has_text:
            columns["no_known_word"] = predictions.out_of_vocabulary
        columns["far_from_training"] = is_far
    return pl.DataFrame({"prediction": data.target.to_series(predictions.values), **columns})


def build_probability_frame(data: Dataset, predictions: ClassPredictions) -> pl.DataFrame:
    """Return `PredictionTable.probabilities`."""
    names = map(str, data.target.labels)
    return pl.DataFrame(dict(zip(names, predictions.probabilities.T, strict=True)))
