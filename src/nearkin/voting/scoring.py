"""Scoring a grid of settings, indexed by [weighting, k], from as few searches as possible."""

from collections.abc import Sequence

import numpy as np

from nearkin.voting.aggregation import VoteResult
from nearkin.voting.weights import Weighting


def split_grid_by_search(
    ks: Sequence[int], weightings: Sequence[Weighting]
) -> list[tuple[list[int], tuple[int, ...]]]:
    """Return the weighting indices and the ks of each search that the grid needs.

    Named weightings share one search. A weights function may depend on all k distances, so it
    needs a search for each k.

    >>> split_grid_by_search([1, 3], ["uniform", np.exp, "distance"])
    [([0, 2], (1, 3)), ([1], (1,)), ([1], (3,))]
    """
    named = [index for index, weighting in enumerate(weightings) if not callable(weighting)]
    searches = [(named, tuple(ks))] if named and ks else []
    functions = [index for index in range(len(weightings)) if index not in named]
    return searches + [([index], (k,)) for index in functions for k in ks]


def _sum_sorted(values: np.ndarray) -> np.ndarray:
    """Sum over the last axis in sorted order, so that row order cannot change the result."""
    total: np.ndarray = np.sort(values).sum(axis=-1)
    return total


def compute_accuracy(
    results: Sequence[VoteResult], y_true: Sequence[np.ndarray], weights: np.ndarray | None = None
) -> np.ndarray:
    """Return, for each setting, the weighted fraction of queries whose outputs are all correct.

    `y_true` has an array of class indices for each output in `results`.
    """
    is_correct = np.ones(results[0].winners.shape, np.bool_)
    for result, class_indices in zip(results, y_true, strict=True):
        is_correct &= result.winners == class_indices
    if weights is None:
        return np.asarray(np.count_nonzero(is_correct, axis=-1) / is_correct.shape[-1])
    correct_weight = np.apply_along_axis(lambda mask: _sum_sorted(mask * weights), -1, is_correct)
    return np.asarray(correct_weight / _sum_sorted(weights))


def sum_squared_errors(result: VoteResult, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted squared error by [weighting, k, column] of the 2-D `y_true`."""
    errors = np.empty((*result.winners.shape[:2], y_true.shape[1]))
    for setting in np.ndindex(errors.shape[:2]):  # One at a time, to bound memory.
        y_pred = result.select_setting(*setting).means[0, 0]
        errors[setting] = _sum_sorted((y_pred - y_true).T ** 2 * weights)
    return errors


def sum_squared_deviations(y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted squared deviation of each column of `y_true` from its mean."""
    mean = _sum_sorted(y_true.T * weights) / _sum_sorted(weights)
    return _sum_sorted((y_true - mean).T ** 2 * weights)
