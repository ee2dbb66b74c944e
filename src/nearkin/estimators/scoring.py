"""Scoring every k and weighting on the held-out rows of one fold, from one search."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from sklearn.metrics import get_scorer, r2_score

from nearkin.estimators.parameters import PACKAGE_PREFIXES
from nearkin.estimators.sklearn_internals import accepts_sample_weight
from nearkin.estimators.targets import Classes
from nearkin.metrics.validation import Matrix
from nearkin.voting import VoteParameters, VoteResult
from nearkin.voting.scoring import compute_accuracy, sum_squared_deviations, sum_squared_errors

type Scorer = Callable[..., float]

_REGRESSION_SCORERS = "r2", "neg_mean_squared_error", "neg_root_mean_squared_error"
_UNKNOWN_CLASS = -2  # Matches neither a class index nor the -1 of a query without a vote.


class MissingVoteError(Exception):
    """A held-out row got no vote, so the setting has no score."""


@dataclass(frozen=True)
class Fold:
    """Held-out rows, and the votes of the other rows on them.

    Attributes
    ----------
    compute_votes : callable
        Takes the vote parameters and `keep_votes`, and returns the results for `X`.
    classes : list of ndarray, or None
        The classes of the fold's training rows; None in regression.
    max_k : int
        The largest k that every held-out row has enough training rows for.
    vote_weights : ndarray or None
        `sample_weight` times the class weights, by which accuracy is weighted. Unweighted accuracy
        would select the k at which the class weights have the least effect.
    """

    compute_votes: Callable[[VoteParameters, bool], list[VoteResult]]
    classes: Classes | None
    max_k: int
    X: Matrix
    y: np.ndarray
    sample_weight: np.ndarray | None
    vote_weights: np.ndarray | None
    is_leave_one_out: bool


@dataclass
class VoteCache:
    """A fold's votes for a grid of settings, computed when a scorer first predicts."""

    fold: Fold
    parameters: VoteParameters
    _results: list[VoteResult] = field(default_factory=list)

    def get_votes(self, weighting_index: int, k_index: int, keep_votes: bool) -> list[VoteResult]:
        """Return the votes of one setting, or raise `MissingVoteError`."""
        if not self._results or (keep_votes and self._results[0].votes is None):
            self._results = self.fold.compute_votes(self.parameters, keep_votes)
        results = [result.select_setting(weighting_index, k_index) for result in self._results]
        is_classification = self.fold.classes is not None
        if results[0].has_missing_votes and (is_classification or np.isnan(results[0].means).any()):
            raise MissingVoteError
        return results


def resolve_scorer(scoring: str | Scorer, sample_weight: np.ndarray | None) -> Scorer:
    """Return the scorer that `scoring` names, bound to `sample_weight` if it accepts that."""
    scorer: Scorer = get_scorer(scoring)
    if sample_weight is None:
        return scorer
    if accepts_sample_weight(scorer):
        return partial(scorer, sample_weight=sample_weight)
    warnings.warn(
        "The scorer takes no sample_weight; it counts rows equally.",
        skip_file_prefixes=PACKAGE_PREFIXES,
    )
    return scorer


def compute_grid_scores(
    fold: Fold, parameters: VoteParameters, scoring: str | Scorer | None
) -> np.ndarray | None:
    """Return every setting's score at once, with shape (weighting_count, k_count).

    Return None unless `scoring` is None, for accuracy or R², or the name of a common scorer.
    """
    names = _REGRESSION_SCORERS if fold.classes is None else ("accuracy",)
    if scoring is not None and scoring not in names:
        return None
    results, y_true = fold.compute_votes(parameters, False), fold.y.reshape(len(fold.y), -1)
    if fold.classes is not None:
        class_indices = list(map(_find_class_indices, fold.classes, y_true.T, strict=True))
        if scoring is None:
            return compute_accuracy(results, class_indices, fold.vote_weights)
        accuracy = compute_accuracy(results, class_indices, fold.sample_weight)
        return np.where((results[0].winners < 0).any(axis=-1), np.nan, accuracy)
    if scoring in (None, "r2"):
        return _compute_r2(results[0], y_true, fold.sample_weight)
    weights = np.ones(len(y_true)) if fold.sample_weight is None else fold.sample_weight
    errors = sum_squared_errors(results[0], y_true, weights / np.sort(weights).sum())
    errors = np.sqrt(errors) if scoring == "neg_root_mean_squared_error" else errors
    return np.asarray(-errors.mean(axis=-1))


def _find_class_indices(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each label's index in the sorted `classes`, or `_UNKNOWN_CLASS`."""
    indices = np.minimum(np.searchsorted(classes, labels), len(classes) - 1)
    return np.where(classes[indices] == labels, indices, _UNKNOWN_CLASS)


def _compute_r2(
    result: VoteResult, y_true: np.ndarray, sample_weight: np.ndarray | None
) -> np.ndarray:
    """Return R², averaged over the outputs, for each setting."""
    weights = np.ones(len(y_true)) if sample_weight is None else sample_weight
    deviations = sum_squared_deviations(y_true, weights)
    if deviations.all():
        errors = sum_squared_errors(result, y_true, weights)
        return np.asarray((1 - errors / deviations).mean(axis=-1))
    scores = np.full(result.winners.shape[:2], np.nan)
    for setting in np.ndindex(scores.shape):  # scikit-learn has conventions for a constant target.
        if not np.isnan(y_pred := result.select_setting(*setting).means[0, 0]).any():
            scores[setting] = r2_score(y_true, y_pred, sample_weight=sample_weight)
    return scores
