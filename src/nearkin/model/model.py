"""`Model`, which `train` and `load` return."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np
import polars as pl

from nearkin.errors import InputError, format_option
from nearkin.fork_guard import check_polars_usable
from nearkin.model.decision import describe_rule, replace_threshold
from nearkin.model.error_ranking import build_error_frame
from nearkin.model.evaluation import (
    FOLD_COUNT,
    check_fold_count,
    cross_validate,
    evaluate_test_table,
)
from nearkin.model.evaluation_result import Evaluation
from nearkin.model.explainer import Explainer
from nearkin.model.explanation import Explanation, Explanations
from nearkin.model.labels import Label
from nearkin.model.novelty import NoveltyDetector
from nearkin.model.options import Progress, check_n_jobs, ignore_progress
from nearkin.model.persistence import load_state, save_state
from nearkin.model.predictions import (
    ClassPredictions,
    PredictionDiagnostics,
    Predictions,
    PredictionTable,
    build_prediction_frame,
    build_probability_frame,
    take_predictions,
)
from nearkin.model.predictor import (
    ALL_CLASSES,
    NO_CLASSES,
    ClassSelection,
    Predictor,
    build_predictor,
)
from nearkin.model.state import ModelState
from nearkin.model.target import ClassTarget
from nearkin.parallel import limit_threads
from nearkin.preprocessing.prepared_parser import PreparedParser
from nearkin.tables import Source, Table, TrainingSource, open_table
from nearkin.tables.reader import ReadOptions


class Choices(TypedDict):
    """The type of `Model.choices`."""

    k: int
    metric: str
    weights: str
    scale: str


class Model:
    """A k-nearest-neighbors model of a table. `train` and `load` create one.

    A model is immutable, can be pickled, and may be used from several threads at once. New tables
    are matched to it by column name.

    Attributes
    ----------
    notes : list of str
        What was chosen, any threshold, and what was left out and why.
    n_jobs : int or None
        The number of threads, as given to `train` or `load`.
    """

    def __init__(
        self, state: ModelState, source: Path | None = None, n_jobs: int | None = None
    ) -> None:
        self.state, self.source, self.n_jobs = state, source, n_jobs
        # The rule follows the task and the method. It is not stored, because it can be changed.
        notes = state.printed_notes
        self.notes = [*notes[:2], *self.rule_notes, *notes[2:]]

    def __reduce__(self) -> tuple[object, ...]:
        return Model, (self.state, self.source, self.n_jobs), {"notes": self.notes}

    def __repr__(self) -> str:
        return "\n".join(self.notes)

    @property
    def target(self) -> str:
        """The name of the column that is predicted."""
        return self.state.data.target.column.name

    @property
    def task(self) -> str:
        """Either "classify" or "regress"."""
        return self.state.data.target.task

    @property
    def classes(self) -> np.ndarray | None:
        """The labels as written, in the order of `predict_proba`'s columns; None for regression."""
        target = self.state.data.target
        return target.classes.copy() if isinstance(target, ClassTarget) else None

    @property
    def columns(self) -> list[str]:
        """The names of the columns that a new table must have."""
        return [column.name for column in self.state.data.columns]

    @property
    def column_weights(self) -> dict[str, float]:
        """Each column's fraction of the variance between rows, largest first.

        This is the scale of the distance, not importance: see `Evaluation.feature_importances`.
        """
        return self.state.pipeline.compute_column_weights(self.state.data)

    @property
    def choices(self) -> Choices:
        """The `k`, `metric`, `weights` and `scale` in use, whether specified or tuned."""
        pipeline = self.state.pipeline
        scale = "none" if pipeline.config.scale == "radians" else pipeline.config.scale
        return Choices(
            k=pipeline.k, metric=pipeline.config.metric, weights=pipeline.weights, scale=scale
        )

    @property
    def positive(self) -> Label | None:
        """The label that `threshold` applies to, if one was specified."""
        index = self.state.options.positive
        return None if index is None else self.state.data.target.labels[index]

    @property
    def threshold(self) -> float | None:
        """The share of the vote from which `positive` is predicted; None if the plurality wins."""
        return self.state.options.threshold

    @property
    def rule_notes(self) -> list[str]:
        """The line of `notes` on the threshold and the balancing of classes, if there is one."""
        rule = describe_rule(self.state.options, self.state.data.target.labels)
        return [f"Rule: {rule}"] if rule else []

    def with_threshold(self, threshold: float | None, positive: object = None) -> Model:
        """Return a model with the same probabilities and another threshold, without training.

        Parameters
        ----------
        threshold : float or None
            Predict `positive` once its share of the vote reaches this. None removes the threshold.
        positive : label, optional
            By default, this model's.

        Returns
        -------
        Model
        """
        options = replace_threshold(self.state.options, self.state.data.target, threshold, positive)
        model = Model(replace(self.state, options=options), self.source, self.n_jobs)
        # Any further notes are those of the training file's reader.
        model.notes += self.notes[len(self.state.printed_notes) + len(self.rule_notes) :]
        return model

    def predict(self, new: Source | None = None, **read_options: Unpack[ReadOptions]) -> np.ndarray:
        """Predict each row's label or number.

        Parameters
        ----------
        new : path, or a pandas, Polars or Arrow table, optional
            Without it, each labeled training row is predicted from the rows outside its group.
        **read_options
            The options of `read_table`, for `new`.

        Returns
        -------
        ndarray of shape (n_rows,)
            In the order of the rows.
        """
        values = self._predict_source(new, read_options, NO_CLASSES).values
        return self.state.data.target.decode_values(values)

    def predict_proba(
        self, new: Source | None = None, **read_options: Unpack[ReadOptions]
    ) -> np.ndarray:
        """Predict each class's share of each row's vote.

        Parameters
        ----------
        new, **read_options
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            With a column for each of `classes`.
        """
        self._check_classification()
        predictions = self._predict_source(new, read_options, ALL_CLASSES)
        assert isinstance(predictions, ClassPredictions)
        return predictions.probabilities

    def answer(
        self,
        new: Source | None = None,
        *,
        probabilities: bool = False,
        progress: Progress | None = None,
        **read_options: Unpack[ReadOptions],
    ) -> PredictionTable:
        """Predict each row with its confidence or prediction interval.

        Parameters
        ----------
        new, **read_options
            As in `predict`.
        probabilities : bool
            Whether to return the probability of every class too.
        progress : callable, optional
            As in `train`.

        Returns
        -------
        PredictionTable
        """
        check_polars_usable()
        _check_read_options(new, read_options)
        if probabilities:
            self._check_classification()
        data, classes = self.state.data, ALL_CLASSES if probabilities else NO_CLASSES
        if new is None:
            predictions = self._predict_loo(classes, progress or ignore_progress)
            row_numbers, diagnostics = np.sort(data.row_numbers), PredictionDiagnostics(len(data))
            frame = build_prediction_frame(data, predictions)
        else:
            table = self.open_table(new, **read_options)
            columns = self._parse_table(table, new)
            row_numbers, distances = table.row_numbers, np.empty(len(table))
            with limit_threads(self.n_jobs):
                predictions = self.predictor.predict(
                    columns, classes, progress or ignore_progress, distances
                )
                is_far = self._novelty.flag_rows(columns, distances)
            diagnostics = PredictionDiagnostics.from_predictions(
                data, columns, predictions, row_numbers[is_far]
            )
            frame = build_prediction_frame(data, predictions, is_far)
        probability_frame = None
        if probabilities and isinstance(predictions, ClassPredictions):
            probability_frame = build_probability_frame(data, predictions)
        return PredictionTable(frame, probability_frame, row_numbers, diagnostics)

    def find_label_errors(self) -> pl.DataFrame:
        """Rank the training rows that their neighbors contradict, the likeliest error first.

        Each row is predicted from the rows outside its group. `threshold` and `balance` are
        ignored, because they express costs and not which label is true.

        Returns
        -------
        polars.DataFrame
            Each row's number `row` and its `label`. For classes, the outvoted rows, with their
            `prediction` and ranked by its `confidence`. For numbers, the rows outside their
            prediction interval, with the columns of `answer` and ranked by absolute `error`.
        """
        check_polars_usable()
        self._check_loo()
        options = replace(self.state.options, threshold=None, balance=False)
        with limit_threads(self.n_jobs):
            return build_error_frame(build_predictor(self.state.data, options, self.state.pipeline))

    def evaluate(
        self,
        test: Source | None = None,
        *,
        folds: int | None = None,
        progress: Progress | None = None,
        **read_options: Unpack[ReadOptions],
    ) -> Evaluation:
        """Score the model on held-out rows.

        Parameters
        ----------
        test : path, or a pandas, Polars or Arrow table, optional
            A labeled table. Without it the training rows are cross-validated, and all that `train`
            tuned is tuned again in each fold, without the rows that are scored.
        folds : int, optional
            The number of folds or, with `time`, of periods; 5 by default. Not with `test`.
        progress : callable, optional
            As in `train`.
        **read_options
            The options of `read_table`, for `test`.

        Returns
        -------
        Evaluation
            Print it, or read its attributes.
        """
        check_polars_usable()
        _check_read_options(test, read_options)
        check_fold_count(folds, test is not None)
        progress = progress or ignore_progress
        with limit_threads(self.n_jobs):
            if test is None:
                data, options = self.state.data, self.state.options
                return cross_validate(data, options, folds or FOLD_COUNT, self.n_jobs, progress)
            table = self.open_table(test, **read_options)
            evaluation = evaluate_test_table(
                self.predictor, self._novelty, table, self.n_jobs, progress
            )
        _log_notes(table, test)
        return evaluation

    def explain(self, new: Source, **read_options: Unpack[ReadOptions]) -> Explanations:
        """Explain each row's prediction: which rows voted, and which columns drove the vote.

        Parameters
        ----------
        new : path, or a pandas, Polars or Arrow table
        **read_options
            The options of `read_table`, for `new`.

        Returns
        -------
        sequence of Explanation
            One for each row, computed on access. Print it, or call its `to_dict`.
        """
        columns = self.read_features(new, **read_options)

        def explain_row(index: int) -> Explanation:
            check_polars_usable()
            with limit_threads(self.n_jobs):
                return self.explainer.explain_row([each[index : index + 1] for each in columns])

        return Explanations(explain_row, range(len(columns[0])))

    def training_rows(self) -> pl.DataFrame:
        """Return the stored rows in their table's order: features, shown columns and target."""
        check_polars_usable()
        return self.state.to_frame(np.argsort(self.state.data.row_numbers))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file. It contains the training rows, and is as confidential as they are.

        Parameters
        ----------
        path : str or path-like
        """
        save_state(self.state, path, [self.source])

    def read_features(self, new: Source, **read_options: Unpack[ReadOptions]) -> list[np.ndarray]:
        """Return a table's parsed values, in the form and order of the training columns."""
        if isinstance(new, pl.DataFrame):
            check_polars_usable()
        has_options = read_options or self.state.missing_values
        columns = None if has_options else self._prepared_parser.parse_frame(new)
        if not columns:
            return self._parse_table(self.open_table(new, **read_options), new)
        self.state.pipeline.check_features(self.state.data, columns)
        return columns

    def open_table(self, new: Source, **read_options: Unpack[ReadOptions]) -> Table:
        """Open a table with the model's `missing` values, and its column names if it has none."""
        _check_read_options(new, read_options)
        table = open_table(new, self.training_source, **read_options)
        table = open_table(table, missing=self.state.missing_values)
        return table.assign_names(self.state.header, self.target)

    @property
    def training_source(self) -> TrainingSource:
        """What the reader of new rows needs to know of the training file."""
        return TrainingSource(self.state.header, self.state.encoding)

    @cached_property
    def predictor(self) -> Predictor:
        """The indexed training rows, built on first use."""
        return build_predictor(self.state.data, self.state.options, self.state.pipeline)

    @cached_property
    def explainer(self) -> Explainer:
        """The explainer for `predictor`, built on first use."""
        return Explainer(self.state, self.predictor, self._novelty)

    @cached_property
    def _novelty(self) -> NoveltyDetector:
        return NoveltyDetector(self.predictor)

    @cached_property
    def _prepared_parser(self) -> PreparedParser:
        return PreparedParser(self.state.data.columns)

    def _parse_table(self, table: Table, source: Source) -> list[np.ndarray]:
        columns = self.state.data.parse_features(table)
        self.state.pipeline.check_features(self.state.data, columns, table.row_numbers)
        _log_notes(table, source)
        return columns

    def _predict_source(
        self, new: Source | None, read_options: ReadOptions, classes: ClassSelection
    ) -> Predictions:
        _check_read_options(new, read_options)
        if new is None:
            return self._predict_loo(classes, ignore_progress)
        columns = self.read_features(new, **read_options)
        with limit_threads(self.n_jobs):
            return self.predictor.predict(columns, classes)

    def _predict_loo(self, classes: ClassSelection, progress: Progress) -> Predictions:
        """Return leave-one-out predictions in the order of the training table."""
        data = self.state.data
        if data.has_text:
            check_polars_usable()  # Polars splits the texts into words.
        self._check_loo()
        with limit_threads(self.n_jobs):
            predictions = self.predictor.predict_loo(classes, progress)
        return take_predictions(predictions, np.argsort(data.row_numbers))

    def _check_loo(self) -> None:
        if not self.state.data.max_loo_k:
            raise InputError("all training rows are duplicates, so none can be held out")

    def _check_classification(self) -> None:
        if self.task == "regress":
            raise InputError(
                f'"{self.target}" is a numeric target, which has no probabilities. '
                f"If it holds classes, train with {format_option('task', 'classify')}"
            )


def load(path: str | os.PathLike[str], *, n_jobs: int | None = None) -> Model:
    """Open a model file. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path-like
    n_jobs : int, optional
        As in `train`. A model file does not store it.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the file is not a model, is corrupt, or is in a newer format.
    """
    check_n_jobs(n_jobs)
    return Model(load_state(path), n_jobs=n_jobs)


def _check_read_options(source: Source | None, read_options: ReadOptions) -> None:
    """Raise `TypeError` for a keyword that is no read option, or that has no table to apply to."""
    for name, value in read_options.items():
        if name not in ReadOptions.__optional_keys__:
            raise TypeError(
                f"unexpected keyword argument {name!r}: a model's methods take only the options "
                "of read_table. Give the options of training to nearkin.train"
            )
        if source is None and value is not None:
            raise TypeError(f"{name} is an option for reading a table, but no table was given")


def _log_notes(table: Table, source: Source) -> None:
    """Log the reader's notes, unless the caller opened the table and so reports them itself."""
    if not isinstance(source, Table):
        table.log_notes()
