"""The leave-one-out votes of the report's map, as JSON for map.js."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nearkin.formatting import format_distance
from nearkin.model.decision import TIE_TOLERANCE, compute_margins
from nearkin.model.options import Options
from nearkin.model.predictions import ClassPredictions
from nearkin.model.predictor import ALL_CLASSES, Predictor
from nearkin.visualization.targets import TargetDisplay
from nearkin.voting.neighbor_votes import NeighborVotes

type JsonObject = dict[str, object]

# Votes are integers, in these fractions of the whole vote.
CLASS_VOTE_UNITS = 1000
NEIGHBOR_VOTE_UNITS = 10_000
MAX_LISTED_CLASSES = 8
MIN_LISTED_PROBABILITY = 0.005
OTHER_CLASSES = -1
PREDICTION_DIGITS = 4


def encode_votes(
    predictor: Predictor,
    target: TargetDisplay,
    row_indices: np.ndarray,
    ks: list[int],
    max_neighbor_count: int,
) -> tuple[list[JsonObject], list[np.ndarray], set[int]]:
    """Return each training row's votes for all `ks`, its neighbors, and the classes mentioned.

    Where more than `max_neighbor_count` rows vote, "weights" is null and the neighbors are cut.
    """
    row_numbers = predictor.data.row_numbers
    # One more neighbor shows whether the list is complete.
    results = predictor.voter.find_loo_neighbors(row_indices, ks[-1], max_neighbor_count + 1)
    results = [_sort_ties(each, row_numbers) for each in results]
    fractions = predictor.compute_vote_fractions(results, ks)
    weights = np.rint(NEIGHBOR_VOTE_UNITS * fractions).astype(int)
    # What the neighbors leave of the vote is the prior's.
    prior_weights = np.rint(NEIGHBOR_VOTE_UNITS * (1 - fractions.sum(axis=-1))).astype(int)
    predictions = predictor.predict_loo_by_k(row_indices, ks, ALL_CLASSES)
    votes: list[JsonObject] = []
    for result, by_k, y_pred in zip(results, weights, predictions.values, strict=True):
        counts = [result.count_voters(k) for k in ks]
        votes.append(
            {
                "distances": list(map(format_distance, result.distances[:max_neighbor_count])),
                "weights": [
                    each[:count].tolist() if count <= max_neighbor_count else None
                    for each, count in zip(by_k, counts, strict=True)
                ],
                "predictions": target.encode_json(y_pred, PREDICTION_DIGITS),
                "colors": target.compute_color_indices(y_pred).tolist(),
            }
        )
    if prior_weights.any():
        for vote, by_k in zip(votes, prior_weights, strict=True):
            vote["priorWeights"] = by_k.tolist()
    classes = set()
    if isinstance(predictions, ClassPredictions):
        classes = _add_class_votes(votes, predictions, predictor.options)
    return votes, [each.row_indices[:max_neighbor_count] for each in results], classes


def round_to_total(fractions: np.ndarray, total: int) -> np.ndarray:
    """Round fractions, along the last axis, to integers that sum to `total`, by largest remainder.

    >>> round_to_total(np.array([1, 1, 1, 0]) / 3, 1000).tolist()
    [334, 333, 333, 0]
    """
    scaled = (fractions * total).round(6)  # Equal votes must have equal remainders.
    floors = np.floor(scaled)
    ranks = np.argsort(np.argsort(floors - scaled, axis=-1, kind="stable"), axis=-1)
    return np.asarray(floors + (ranks < total - floors.sum(axis=-1, keepdims=True)), int)


def _sort_ties(neighbors: NeighborVotes, row_numbers: np.ndarray) -> NeighborVotes:
    """Order equally distant neighbors by their row numbers, as an explanation does."""
    order = np.lexsort((row_numbers[neighbors.row_indices], neighbors.distances))
    return replace(
        neighbors,
        row_indices=neighbors.row_indices[order],
        sample_weights=neighbors.sample_weights[order],
    )


def _add_class_votes(
    votes: Sequence[JsonObject], predictions: ClassPredictions, options: Options
) -> set[int]:
    """Add "classVotes", "tiedKs" and "closeKs" to each of `votes`, and return the listed classes.

    "classVotes" has [class, vote, class, vote, ...] for each k, where the votes sum to
    CLASS_VOTE_UNITS. The other two are the indices of the ks that need a line on who won.
    """
    probabilities, y_pred = predictions.probabilities.round(12), predictions.values
    all_classes = np.arange(probabilities.shape[-1])
    is_predicted = all_classes == y_pred[..., None]
    has_threshold = options.threshold is not None
    is_required = is_predicted | (has_threshold & (all_classes == options.positive))
    priorities = np.where(is_required, 2, probabilities)
    classes = np.argsort(-priorities, axis=-1, kind="stable")[..., :MAX_LISTED_CLASSES]
    listed = np.take_along_axis(probabilities, classes, -1)
    order = np.lexsort((classes != y_pred[..., None], -listed))
    classes, listed = (np.take_along_axis(each, order, -1) for each in (classes, listed))
    is_listed = np.take_along_axis(priorities, classes, -1) >= MIN_LISTED_PROBABILITY
    is_listed |= (listed > 0) & (len(all_classes) <= MAX_LISTED_CLASSES)
    listed = listed * is_listed
    remainders = np.maximum(1 - listed.sum(axis=-1, keepdims=True), 0)
    units = round_to_total(np.concatenate([listed, remainders], -1), CLASS_VOTE_UNITS)
    is_shown = np.concatenate([is_listed, units[..., -1:] > 0], -1)
    pairs = np.stack([np.insert(classes, classes.shape[-1], OTHER_CLASSES, -1), units], -1)
    margins = compute_margins(predictions.probabilities, y_pred, options)
    for vote, by_k, masks, row_margins in zip(votes, pairs, is_shown, margins, strict=True):
        vote["classVotes"] = [
            each[mask].ravel().tolist() for each, mask in zip(by_k, masks, strict=True)
        ]
        vote["tiedKs"] = np.flatnonzero(row_margins <= TIE_TOLERANCE).tolist()
        vote["closeKs"] = np.flatnonzero(row_margins < 1 / CLASS_VOTE_UNITS).tolist()
    return set(np.unique(classes[is_listed]).tolist())
