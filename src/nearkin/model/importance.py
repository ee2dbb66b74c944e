"""Permutation importance: how much a held-out score worsens when one column is shuffled."""

from collections.abc import Callable
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from nearkin.fork_guard import check_polars_usable
from nearkin.model.dataset import Dataset
from nearkin.model.objective import Objective
from nearkin.model.options import Options, Progress, ignore_progress
from nearkin.model.pipeline import FittedPipeline
from nearkin.model.predictor import Predictor, build_predictor
from nearkin.parallel import limit_threads
from nearkin.preprocessing.row_hashing import compute_content_order

# The predictions for one column are a sample of the rows, or several shuffles of all of them.
MAX_TOTAL_PREDICTIONS = 100_000
MIN_COLUMN_PREDICTIONS, MAX_COLUMN_PREDICTIONS = 500, 5000
MAX_SHUFFLES = 10
MAX_BATCH_CELLS = 2**21


class Fold(NamedTuple):
    """A pipeline, the training rows that it was fitted on (None is all), and the rows it scored."""

    pipeline: FittedPipeline
    train_indices: np.ndarray | None
    test_indices: np.ndarray


class HeldOutRows(NamedTuple):
    """The labeled rows that the `test_indices` of `folds` refer to."""

    columns: list[np.ndarray]
    targets: np.ndarray
    groups: np.ndarray
    folds: list[Fold]


class Importances(NamedTuple):
    """Each column's importance, largest first, and its standard error, by the column's name."""

    means: dict[str, float]
    errors: dict[str, float]


class PermutationImportance:
    """Computes `Importances` on first use, from the pipelines that an evaluation fitted."""

    def __init__(
        self,
        data: Dataset,
        options: Options,
        rows: HeldOutRows,
        objective: Objective,
        n_jobs: int | None,
    ) -> None:
        def compute_result(progress: Progress) -> Importances:
            check_polars_usable()
            with limit_threads(n_jobs):
                return _compute_importances(data, options, rows, objective, progress)

        self._result: Importances | Callable[[Progress], Importances] = compute_result

    def __getstate__(self) -> dict[str, Importances]:
        """Store only the result, so that a pickled evaluation holds no feature of any row."""
        return {"_result": self.compute()}

    def compute(self, progress: Progress = ignore_progress) -> Importances:
        """Return the importances. The first call computes them, and releases the rows."""
        if callable(result := self._result):
            self._result = result = result(progress)
        return result


def _compute_importances(
    data: Dataset, options: Options, rows: HeldOutRows, objective: Objective, progress: Progress
) -> Importances:
    column_count = len(rows.columns)
    size = MAX_TOTAL_PREDICTIONS // column_count
    size = min(max(size, MIN_COLUMN_PREDICTIONS), MAX_COLUMN_PREDICTIONS)
    sample, weights = _sample_rows(data, rows, size, objective)
    # A value comes from a row of any fold, because a fold may have only one row or group.
    rng, shuffle_count = np.random.default_rng(0), min(size // len(sample), MAX_SHUFFLES)
    donors = np.array([rng.permutation(sample) for _ in range(shuffle_count)])
    base_losses, losses = np.empty(len(sample)), np.empty((column_count, len(sample)))
    for number, fold in enumerate(rows.folds):
        progress("Shuffling the columns", number, len(rows.folds))
        if not (is_test := np.isin(sample, fold.test_indices)).any():
            continue
        train_data = data if fold.train_indices is None else data.take(fold.train_indices)
        predictor = build_predictor(train_data, options, fold.pipeline)
        indices, y_true = sample[is_test], rows.targets[sample[is_test]]
        y_pred = predictor.predict([values[indices] for values in rows.columns]).values
        base_losses[is_test] = objective.compute_losses(y_true, y_pred)
        shuffled = _predict_shuffled(predictor, rows.columns, indices, donors[:, is_test])
        # The difference comes before the mean, so that an unused column gets exactly 0.
        increases = objective.compute_losses(y_true, shuffled) - base_losses[is_test]
        losses[:, is_test] = increases.mean(axis=1)
    progress("Shuffling the columns", len(rows.folds), len(rows.folds))
    means, errors = _average_rows(losses, weights, rows.groups[sample])
    if objective.name == "rmse":
        # The increase in RMSE is that in the mean squared error over the sum of both roots.
        base_mse = np.sum(base_losses * weights)
        root_sums = np.sqrt(np.maximum(base_mse + means, 0)) + np.sqrt(base_mse)
        means, errors = np.array([means, errors]) / np.where(root_sums > 0, root_sums, 1)
    names = {i: data.columns[i].name for i in np.argsort(-means, kind="stable").tolist()}
    return Importances(
        {name: float(means[i]) for i, name in names.items()},
        {name: float(errors[i]) for i, name in names.items()},
    )


def _sample_rows(
    data: Dataset, rows: HeldOutRows, size: int, objective: Objective
) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `size` scored rows, whatever their order, and weights that sum to 1."""
    scored = np.sort(np.concatenate([fold.test_indices for fold in rows.folds]))
    keys = [values[scored] for values in (*rows.columns, rows.targets)]
    scored = scored[compute_content_order(keys)]
    # `sample_rows` reads only the targets, and keeps a rare class represented.
    column = replace(data.target.column, values=rows.targets)
    labeled = replace(data, target=replace(data.target, column=column))
    sample, weights = labeled.sample_rows(scored, size, objective.balance)
    return sample, weights / weights.sum()


def _predict_shuffled(
    predictor: Predictor, columns: list[np.ndarray], row_indices: np.ndarray, donors: np.ndarray
) -> np.ndarray:
    """Return predictions by (column, shuffle, row), with that column taken from rows `donors`."""
    cell_count = donors.size * sum(values[:1].size for values in columns)
    parts = []
    for batch in batched(range(len(columns)), MAX_BATCH_CELLS // cell_count + 1, strict=False):
        indices = np.tile(row_indices, len(batch) * len(donors))
        block = [values[indices] for values in columns]
        for offset, index in enumerate(batch):
            copies = slice(offset * donors.size, (offset + 1) * donors.size)
            block[index][copies] = columns[index][donors.ravel()]
        parts.append(predictor.predict(block).values)
    return np.concatenate(parts).reshape(len(columns), *donors.shape)


def _average_rows(
    losses: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's weighted mean loss, and its standard error over independent `groups`."""
    means = (losses * weights).sum(axis=1)
    distinct, group_indices = np.unique(groups, return_inverse=True)
    deviations = (losses - means[:, None]) * weights
    squares = np.array([np.sum(np.bincount(group_indices, each) ** 2) for each in deviations])
    return means, np.sqrt(squares * len(distinct) / max(len(distinct) - 1, 1))
