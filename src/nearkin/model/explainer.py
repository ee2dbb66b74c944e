"""Computation of an `Explanation`, from the same index and votes as the prediction."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from nearkin.formatting import format_value
from nearkin.model.attribution import FeatureAttributor
from nearkin.model.decision import describe_decision, describe_rule
from nearkin.model.explanation import Explanation
from nearkin.model.novelty import NoveltyDetector
from nearkin.model.predictions import ClassPredictions, Predictions, take_predictions
from nearkin.model.predictor import ALL_CLASSES, Predictor
from nearkin.model.state import ModelState
from nearkin.preprocessing.levels import UNSEEN
from nearkin.preprocessing.schema import Column, FeatureType
from nearkin.preprocessing.tfidf import TfidfEncoder
from nearkin.voting.neighbor_votes import NeighborVotes

ALTERNATIVE_KS = (1, 3, 5, 7, 9, 15)
MAX_SHARED_WORDS = 6


class Explainer:
    """Explains a model's predictions. A `row` is an array of one value for each feature column."""

    def __init__(self, state: ModelState, predictor: Predictor, novelty: NoveltyDetector) -> None:
        self._state, self._predictor, self._novelty = state, predictor, novelty
        self._data, self._pipeline = state.data, state.pipeline

    def explain_row(self, row: list[np.ndarray]) -> Explanation:
        """Explain the prediction for a new row."""
        predictor, k = self._predictor, min(self._pipeline.k, len(self._data))
        if predictor.has_only_text:
            prior = take_predictions(predictor.predict(row, ALL_CLASSES), 0)
            if prior.out_of_vocabulary:
                return self._explain_prior(row, prior)
        point, ks = self._pipeline.transformer.transform(row), _list_nearby_ks(k, len(self._data))
        by_k = take_predictions(predictor.predict_by_k(point, ks, ALL_CLASSES), 0)
        (neighbors,) = predictor.voter.find_neighbors(point, k)
        transformer, scores = self._pipeline.transformer, None
        if transformer.score_model:
            scores = transformer.score_model.predict(transformer.encode_features(row))[0]
        explanation = self._explain_vote(row, scores, neighbors, ks, by_k, k)
        drivers = self._attributor.find_drivers(row, take_predictions(by_k, ks.index(k)))
        shown = [column.name for column in self._state.shown]
        first = [name for name in (*shown, *drivers) if name in self.display_columns]
        order = list(dict.fromkeys([*first, *self.display_columns]))
        return replace(
            explanation,
            drivers=drivers,
            records=_select_columns(explanation.records, order),
            notes=explanation.notes + self._novelty.describe_row(row, neighbors.distances[0]),
        )

    def explain_loo_row(self, row_index: int) -> Explanation:
        """Explain the leave-one-out prediction for a training row, with no drivers."""
        indices, max_k = np.array([row_index]), self._data.max_loo_k
        k = min(self._pipeline.k, max_k)
        ks = _list_nearby_ks(k, max_k)
        by_k = take_predictions(self._predictor.predict_loo_by_k(indices, ks, ALL_CLASSES), 0)
        (neighbors,) = self._predictor.voter.find_loo_neighbors(indices, k)
        row, train_scores = self._data.take_values(indices), self._pipeline.train_scores
        scores = None if train_scores is None else train_scores[row_index]
        return self._explain_vote(row, scores, neighbors, ks, by_k, k)

    @cached_property
    def display_columns(self) -> list[str]:
        """The columns to show of a row: those named by `show`, then the features by weight."""
        data = self._data
        shown = (column.name for column in self._state.shown)
        vectors = (each.name for each in data.columns if each.feature_type == FeatureType.VECTOR)
        hidden = {data.target.column.name, *vectors}
        names = dict.fromkeys([*shown, *self._pipeline.compute_column_weights(data)])
        return [name for name in names if name not in hidden]

    def _explain_vote(
        self,
        row: list[np.ndarray],
        scores: np.ndarray | None,
        neighbors: NeighborVotes,
        ks: list[int],
        by_k: Predictions,
        k: int,
    ) -> Explanation:
        """Explain the vote of `neighbors`. `by_k` has a prediction for each of `ks`."""
        order = np.lexsort((self._data.row_numbers[neighbors.row_indices], neighbors.distances))
        weights = self._predictor.compute_vote_fractions([neighbors], [k])[0, 0, order]
        prediction = take_predictions(by_k, ks.index(k))
        explanation = self._create_explanation(
            row, prediction, neighbors.row_indices[order], neighbors.distances, weights
        )
        decoded = dict(zip(ks, map(self._data.target.decode_value, by_k.values), strict=True))
        prior_weight = max(float(1 - weights.sum()), 0.0) if self._pipeline.prior_weight else 0.0
        explanation = replace(explanation, k=k, by_k=decoded, prior_weight=prior_weight)
        if scores is not None:
            explanation = self._add_scores(explanation, scores, neighbors.row_indices[order])
        return replace(explanation, notes=_describe_by_k(explanation))

    def _add_scores(
        self, explanation: Explanation, scores: np.ndarray, neighbor_indices: np.ndarray
    ) -> Explanation:
        """Return `explanation` with the score coordinates of its row and of its neighbors."""
        model, train_scores = self._pipeline.transformer.score_model, self._pipeline.train_scores
        assert model is not None and train_scores is not None
        estimates = model.to_target_units(np.vstack([scores, train_scores[neighbor_indices]]))
        if len(labels := self._data.target.labels) == 2:
            estimates = np.column_stack([1 - estimates, estimates])
        names = labels or [explanation.target]
        shown = estimates[1:, labels.index(explanation.prediction) if labels else 0]
        return replace(
            explanation,
            scores=dict(zip(names, estimates[0].tolist(), strict=True)),
            neighbors=explanation.neighbors.with_columns(score=shown),
        )

    def _explain_prior(self, row: list[np.ndarray], prediction: Predictions) -> Explanation:
        empty = np.empty(0)
        explanation = self._create_explanation(row, prediction, empty.astype(int), empty, empty)
        note = "Training knows none of these words, so this prediction is its prior."
        rule = describe_rule(replace(self._state.options, balance=False), self._data.target.labels)
        return replace(explanation, rule=rule, notes=[note], prior_weight=1.0)

    def _create_explanation(
        self,
        row: list[np.ndarray],
        prediction: Predictions,
        neighbor_indices: np.ndarray,
        distances: np.ndarray,
        weights: np.ndarray,
    ) -> Explanation:
        """Return an explanation with its prediction and neighbors, and no notes or drivers."""
        target, records = self._data.target, self._state.to_frame(neighbor_indices)
        votes, interval, rule = {}, None, None
        if isinstance(prediction, ClassPredictions):
            probabilities = prediction.probabilities
            # Among equal probabilities, the predicted class comes first.
            order = np.lexsort((np.arange(len(probabilities)) != prediction.values, -probabilities))
            votes = {target.decode_value(code): float(probabilities[code]) for code in order}
            options, code = self._state.options, int(prediction.values)
            rule = describe_decision(options, target.labels, probabilities, code)
        else:
            interval = float(prediction.lower), float(prediction.upper)
        neighbors = {
            "row": self._data.row_numbers[neighbor_indices],
            "label": records[target.column.name],
            "distance": distances,
            "vote": weights,
        }
        return Explanation(
            target=target.column.name,
            prediction=target.decode_value(prediction.values),
            votes=votes,
            rule=rule,
            range=interval,
            k=self._pipeline.k,
            neighbors=pl.DataFrame(neighbors | self._find_shared_words(row, neighbor_indices)),
            records=_select_columns(records, self.display_columns),
            values={
                column.name: _decode_cell(column, value)
                for column, value in zip(self._data.columns, row, strict=True)
                if column.feature_type != FeatureType.VECTOR
            },
            drivers={},
            by_k={},
            notes=[],
        )

    def _find_shared_words(
        self, row: list[np.ndarray], neighbor_indices: np.ndarray
    ) -> dict[str, pl.Series]:
        """Return the column of words that contribute most to each neighbor's similarity."""
        if not self._data.has_text:
            return {}
        weighted_words: list[list[tuple[float, str]]] = [[] for _ in neighbor_indices]
        encoders = self._pipeline.transformer.encoders
        for encoder, query, texts in zip(encoders, row, self._data.values, strict=True):
            if isinstance(encoder, TfidfEncoder):
                vectors = encoder.encode(np.concatenate([query, texts[neighbor_indices]]))
                products = vectors[1:].multiply(vectors[:1]).tocoo()
                for rank, word, weight in zip(
                    products.row, products.col, products.data, strict=True
                ):
                    weighted_words[rank].append((-weight, encoder.vocabulary[word]))
        words = [[word for _, word in sorted(each)[:MAX_SHARED_WORDS]] for each in weighted_words]
        return {"shared_words": pl.Series(words, dtype=pl.List(pl.String))}

    @cached_property
    def _attributor(self) -> FeatureAttributor:
        return FeatureAttributor(self._predictor)


def _list_nearby_ks(k: int, max_k: int) -> list[int]:
    """Return `k`, and the odd values near it that would be reasonable with `max_k` voters."""
    others = (*ALTERNATIVE_KS, k // 2 | 1, 2 * k + 1)
    return sorted({k, *(each for each in others if k / 5 <= each <= min(max_k / 2, 3 * k + 2))})


def _describe_by_k(explanation: Explanation) -> list[str]:
    """Return a note on the values of k that give a materially different prediction."""
    ks_by_prediction: dict[str, list[str]] = {}
    for k, prediction in explanation.by_k.items():
        if explanation.range is None:
            is_different, text = prediction != explanation.prediction, str(prediction)
        else:
            change = abs(float(prediction) - float(explanation.prediction))
            is_different, text = change > np.ptp(explanation.range) / 4, format_value(prediction)
        if is_different:
            ks_by_prediction.setdefault(text, []).append(str(k))
    cases = [f"{text} with k = {' or '.join(ks)}" for text, ks in ks_by_prediction.items()]
    return [f"Another k gives another answer: {'; '.join(cases)}."] if cases else []


def _select_columns(frame: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """Select columns by name. `DataFrame.select` would take a name such as "*" for a pattern."""
    return pl.DataFrame([frame.get_column(name) for name in names])


def _decode_cell(column: Column, value: np.ndarray) -> object:
    if column.feature_type == FeatureType.CATEGORY and value[0] == UNSEEN:
        return "(not in training)"
    return replace(column, values=value).to_series(np.arange(1))[0]
