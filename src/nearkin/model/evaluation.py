"""Evaluation on a test table, or by a cross-validation that tunes again in each fold."""

from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import numpy as np

from nearkin.errors import InputError, format_option
from nearkin.formatting import format_count, format_names
from nearkin.memory import check_memory
from nearkin.model.dataset import Dataset, Split, limit_splits, read_group_codes
from nearkin.model.decision import describe_rule
from nearkin.model.evaluation_result import Evaluation
from nearkin.model.importance import Fold, HeldOutRows, PermutationImportance
from nearkin.model.novelty import NoveltyDetector
from nearkin.model.objective import Objective
from nearkin.model.options import Options, Progress, ignore_progress
from nearkin.model.predictions import (
    ClassPredictions,
    PredictionDiagnostics,
    Predictions,
    concatenate_predictions,
)
from nearkin.model.predictor import (
    ALL_CLASSES,
    MAX_TRANSFORMED_ROWS,
    ClassPredictor,
    Predictor,
    build_predictor,
)
from nearkin.model.tuning import tune_pipeline
from nearkin.preprocessing.duplicates import find_duplicates
from nearkin.tables import Table

FOLD_COUNT = 5
MAX_FOLD_COUNT = 1000  # Each fold is a whole training.
MAX_SCORED_ROWS = 50_000  # More folds would narrow an interval that is under half a point already.
MAX_KEPT_CLASSES = 30  # The classes whose probabilities are kept for every row.
MAX_BATCH_PROBABILITIES = 2**23


class _ScoredRows(NamedTuple):
    """Predictions with the probabilities of the kept classes, and that of each true class."""

    predictions: Predictions
    true_probabilities: np.ndarray


def cross_validate(
    data: Dataset, options: Options, fold_count: int, n_jobs: int | None, progress: Progress
) -> Evaluation:
    """Score each fold with a pipeline that was scaled, fitted and tuned without its rows."""
    splits = _create_splits(data, fold_count)
    classes = _select_classes(data, options)
    parts: list[_ScoredRows] = []
    baselines, folds = [], []
    for split in splits:
        progress("Cross-validating", len(parts), len(splits))
        train_data = data.take(split.train_indices)
        pipeline = tune_pipeline(train_data, options, ignore_progress)
        predictor = build_predictor(train_data, options, pipeline)
        columns, y_true = data.take_values(split.test_indices), data.targets[split.test_indices]
        parts.append(_predict_rows(predictor, columns, y_true, classes))
        baseline = (data if data.times is None else train_data).target.compute_baseline()
        baselines.append(np.full(len(y_true), baseline))
        folds.append(Fold(pipeline, split.train_indices, split.test_indices))
    progress("Cross-validating", len(splits), len(splits))
    test_indices = np.concatenate([split.test_indices for split in splits])
    held_out = HeldOutRows(data.values, data.targets, data.groups, folds)
    evaluation = Evaluation(
        target=data.target.column.name,
        method=_describe_folds(data, options, splits, int(fold_count)),
        labels=data.target.labels,
        row_numbers=data.row_numbers[test_indices],
        actual=data.targets[test_indices],
        predicted=(scored := _concatenate_rows(parts)).predictions.values,
        baseline=np.concatenate(baselines),
        groups=data.groups[test_indices],
        notes=[],
        objective=(objective := Objective.from_options(data, options)),
        importance=PermutationImportance(data, options, held_out, objective, n_jobs),
    )
    return _add_uncertainty(evaluation, scored, data, options)


def evaluate_test_table(
    predictor: Predictor,
    novelty: NoveltyDetector,
    table: Table,
    n_jobs: int | None,
    progress: Progress,
) -> Evaluation:
    """Score every labeled row of a test table."""
    data, options = predictor.data, predictor.options
    notes: list[str] = []
    table, y_true, labels = data.target.read_test(table, notes)
    columns = data.parse_features(table)
    predictor.pipeline.check_features(data, columns, table.row_numbers)
    if group_name := options.group and table.find_name(options.group):
        groups = read_group_codes(table, group_name)
    else:
        pairs = zip(data.columns, columns, strict=True)
        groups = find_duplicates([replace(each, values=values) for each, values in pairs], y_true)
    classes, distances = _select_classes(data, options), np.empty(len(y_true))
    scored = _predict_rows(predictor, columns, y_true, classes, progress, distances)
    if unseen := labels[data.target.class_count :]:
        notes.append(f"Training had no row labeled {format_names(unseen)}; such rows are errors.")
    far_rows = table.row_numbers[novelty.flag_rows(columns, distances)]
    diagnostics = PredictionDiagnostics.from_predictions(
        data, columns, scored.predictions, far_rows
    )
    fold = Fold(predictor.pipeline, None, np.arange(len(y_true)))
    # A numeric column may share memory with the caller's table, which may change later.
    held_out = HeldOutRows([values.copy() for values in columns], y_true.copy(), groups, [fold])
    evaluation = Evaluation(
        target=data.target.column.name,
        method=f"from {table.name}",
        labels=labels,
        row_numbers=table.row_numbers,
        actual=y_true,
        predicted=scored.predictions.values,
        baseline=np.full(len(y_true), data.target.compute_baseline()),
        groups=groups,
        notes=notes + diagnostics.notes,
        objective=(objective := Objective.from_options(data, options)),
        importance=PermutationImportance(data, options, held_out, objective, n_jobs),
    )
    return _add_uncertainty(evaluation, scored, data, options)


def check_fold_count(fold_count: int | None, has_test_table: bool) -> None:
    """Raise `InputError` unless `fold_count` is None, or can apply to a cross-validation."""
    if fold_count is None:
        return
    option = format_option("folds")
    if has_test_table:
        raise InputError(f"{option} is for cross-validation: omit it, or omit the test table")
    if not (isinstance(fold_count, Integral) and 2 <= fold_count <= MAX_FOLD_COUNT):
        raise InputError(
            f"{option} must be an integer from 2 to {MAX_FOLD_COUNT}, not {fold_count!r}"
        )


def _create_splits(data: Dataset, fold_count: int) -> list[Split]:
    check_memory(int(fold_count) * len(data) * 8, f"{fold_count} folds")
    splits = data.create_splits(int(fold_count))
    if not splits:
        raise InputError(
            "all rows are duplicates of one, so none can be held out: give a test table"
        )
    return limit_splits(splits, MAX_SCORED_ROWS) if data.times is None else splits


def _predict_rows(
    predictor: Predictor,
    columns: list[np.ndarray],
    y_true: np.ndarray,
    classes: list[int],
    progress: Progress = ignore_progress,
    nearest_distances: np.ndarray | None = None,
) -> _ScoredRows:
    """Predict labeled rows in batches, so that memory does not grow as rows times classes."""
    if not isinstance(predictor, ClassPredictor):
        predictions = predictor.predict(columns, [], progress, nearest_distances)
        return _ScoredRows(predictions, np.empty(0))
    class_count, parts = predictor.data.target.class_count, []
    size = min(MAX_BATCH_PROBABILITIES // class_count + 1, MAX_TRANSFORMED_ROWS)
    for start in range(0, len(y_true), size):
        batch = slice(start, start + size)
        distances = None if nearest_distances is None else nearest_distances[batch]
        block = [values[batch] for values in columns]
        result = predictor.predict(block, ALL_CLASSES, nearest_distances=distances)
        is_true = y_true[batch, None] == np.arange(class_count)  # An unseen label matches none.
        true_probabilities = result.probabilities.sum(axis=1, where=is_true)
        kept = result._replace(probabilities=result.probabilities[:, classes])
        parts.append(_ScoredRows(kept, true_probabilities))
        progress("Predicting", min(batch.stop, len(y_true)), len(y_true))
    return _concatenate_rows(parts)


def _concatenate_rows(parts: list[_ScoredRows]) -> _ScoredRows:
    return _ScoredRows(
        concatenate_predictions([part.predictions for part in parts]),
        np.concatenate([part.true_probabilities for part in parts]),
    )


def _add_uncertainty(
    evaluation: Evaluation, scored: _ScoredRows, data: Dataset, options: Options
) -> Evaluation:
    """Return `evaluation` with the predictions' intervals or probabilities."""
    predictions = scored.predictions
    if not isinstance(predictions, ClassPredictions):
        return replace(evaluation, ranges=np.column_stack([predictions.lower, predictions.upper]))
    classes = _select_classes(data, options)
    return replace(
        evaluation,
        confidence=predictions.confidence,
        probabilities=dict(zip(classes, predictions.probabilities.T, strict=True)),
        true_probabilities=scored.true_probabilities,
        positive=_find_positive_class(data, options),
        threshold=options.threshold,
        rule=describe_rule(options, data.target.labels),
    )


def _describe_folds(data: Dataset, options: Options, splits: list[Split], fold_count: int) -> str:
    if options.time:
        description = f'the later half by "{options.time}", each from earlier rows'
    else:
        description = f"cross-validated in {format_count(len(splits), 'fold')}"
        if sum(len(split.test_indices) for split in splits) < len(data):
            description += f" of {fold_count}"
    if options.group:
        description += f', each "{options.group}" held out whole'
    elif len(np.unique(data.groups)) < len(data):
        description += ", duplicates held out together"
    return description


def _find_positive_class(data: Dataset, options: Options) -> int | None:
    """Return the class that AUC refers to, if any: the user's, or the rarer of two."""
    if options.positive is None and data.target.class_count == 2:
        return int(data.targets.mean() <= 0.5)
    return options.positive


def _select_classes(data: Dataset, options: Options) -> list[int]:
    """Return the classes whose probabilities are kept: the largest, and the positive one."""
    if not data.target.class_count:
        return []
    counts = np.bincount(data.targets, minlength=data.target.class_count)
    largest = np.argsort(-counts, kind="stable")[:MAX_KEPT_CLASSES].tolist()
    return sorted({*largest, *([] if options.positive is None else [options.positive])})
