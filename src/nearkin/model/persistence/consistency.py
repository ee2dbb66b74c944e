"""Invariants between the fields of a loaded model. A valid checksum does not imply them."""

import numpy as np

from nearkin.model.options import WEIGHTS
from nearkin.model.state import ModelState
from nearkin.model.target import ClassTarget
from nearkin.preprocessing.encoders import (
    MAX_CATEGORY_FEATURES,
    CategoricalEncoder,
    Encoder,
    NumericEncoder,
    VectorEncoder,
)
from nearkin.preprocessing.piecewise_linear import MIN_BIN_WIDTH, PiecewiseLinearBasis
from nearkin.preprocessing.schema import MAX_MAGNITUDE, Column, FeatureType
from nearkin.preprocessing.score_model import ScoreModel
from nearkin.preprocessing.tfidf import TfidfEncoder

MAX_SCORE_MAGNITUDE = 1e12  # Far above any fitted value, and far below overflow.


def is_consistent(state: ModelState) -> bool:
    """Return whether the shapes, indices and ranges in `state` agree with each other."""
    return _has_valid_rows(state) and _has_valid_target(state) and _has_valid_pipeline(state)


def _has_valid_rows(state: ModelState) -> bool:
    data = state.data
    row_count = data.groups.size
    columns = [*data.columns, *state.shown, data.target.column]
    index_arrays = [data.groups, data.row_numbers, *([] if data.times is None else [data.times])]
    return (
        all(_is_valid_column(column, row_count) for column in columns)
        and all(_is_index_array(indices, row_count) for indices in index_arrays)
        and data.groups.max() < row_count
    )


def _has_valid_target(state: ModelState) -> bool:
    column, labels = state.data.target.column, state.data.target.labels
    return (
        column.feature_type == (FeatureType.CATEGORY if labels else FeatureType.NUMBER)
        and isinstance(state.data.target, ClassTarget) == bool(labels)
        and len(labels) == len(column.levels)
        and len({type(label) for label in labels}) <= 1
        and len({str(label) for label in labels}) == len(labels)
        and bool(np.isfinite(column.values).all())
        and (bool(labels) or not state.options.balance)
        and state.options.positive in (None, *range(len(labels)))
    )


def _has_valid_pipeline(state: ModelState) -> bool:
    data, pipeline, transformer = state.data, state.pipeline, state.pipeline.transformer
    if not 0 < len(data.columns) == len(transformer.encoders):
        return False
    if not all(map(_is_valid_encoder, transformer.encoders, data.columns, strict=True)):
        return False
    feature_count, linear_transform = len(transformer.column_indices), transformer.linear_transform
    return (
        linear_transform.shape in ((0,), (feature_count,), (feature_count, feature_count))
        and bool((np.abs(linear_transform) <= 1).all())
        and 0 < transformer.text_weight < 1e150
        and 1 <= pipeline.k <= len(data)
        and pipeline.weights in WEIGHTS
        and len(pipeline.ks) == len(pipeline.scores)
        and (pipeline.intervals is None) == bool(data.target.labels)
        and (
            0 < pipeline.bandwidth < 1e200
            if pipeline.weights == "gaussian"
            else not pipeline.bandwidth
        )
        and 0 <= pipeline.prior_weight <= (len(data) if data.target.labels else 0)
        and _has_valid_scores(state)
    )


def _has_valid_scores(state: ModelState) -> bool:
    data, pipeline, transformer = state.data, state.pipeline, state.pipeline.transformer
    model, train_scores = transformer.score_model, pipeline.train_scores
    if model is None or train_scores is None:
        return model is None and train_scores is None and not pipeline.config.score_ratio
    score_count = data.target.class_count if data.target.class_count > 2 else 1
    return (
        not data.has_text
        and data.times is None
        and 0 < pipeline.config.score_ratio < MAX_SCORE_MAGNITUDE
        and 0 < transformer.score_weight < MAX_SCORE_MAGNITUDE
        and _is_bounded_array(train_scores, (len(data), score_count))
        and _is_valid_score_model(model, len(transformer.column_indices), score_count)
    )


def _is_valid_score_model(model: ScoreModel, feature_count: int, score_count: int) -> bool:
    bases = model.kernel_basis, model.additive_basis
    if not all(_is_valid_basis(basis, feature_count) for basis in bases):
        return False
    bin_count, additive_count = map(len, bases)
    return (
        _is_bounded_array(model.origins, (score_count,), MAX_MAGNITUDE)
        and 0 < model.unit <= MAX_MAGNITUDE
        and _is_bounded_array(model.additive_coefficients, (additive_count + 1, score_count))
        and all(
            each.landmarks.ndim == 2
            and _is_bounded_array(each.landmarks, (len(each.landmarks), feature_count))
            and _is_bounded_array(each.coefficients, (len(each.landmarks), score_count))
            and _is_bounded_array(
                each.projection, (bin_count, feature_count)[: each.projection.ndim or 1]
            )
            for each in model.expansions
        )
    )


def _is_valid_basis(basis: PiecewiseLinearBasis, feature_count: int) -> bool:
    bin_count = basis.feature_indices.size
    return (
        _is_index_array(basis.feature_indices, bin_count)
        and bool((basis.feature_indices < feature_count).all())
        and all(_is_bounded_array(knots, (bin_count,)) for knots in (basis.starts, basis.ends))
        and bool((basis.ends - basis.starts >= MIN_BIN_WIDTH).all())
    )


def _is_bounded_array(
    values: np.ndarray, shape: tuple[int, ...], limit: float = MAX_SCORE_MAGNITUDE
) -> bool:
    is_float_array = values.shape == shape and values.dtype == np.float64
    return is_float_array and bool((np.abs(values) <= limit).all())


def _is_index_array(indices: np.ndarray, row_count: int) -> bool:
    is_integer_vector = indices.shape == (row_count,) and indices.dtype.kind == "i"
    return is_integer_vector and bool((indices >= 0).all())


def _is_valid_column(column: Column, row_count: int) -> bool:
    values, feature_type = column.values, column.feature_type
    expected_ndim = 2 if feature_type == FeatureType.VECTOR else 1
    if not column.format.is_valid():
        return False
    if values.ndim != expected_ndim or len(values) != row_count or not values.size:
        return False
    if feature_type == FeatureType.CATEGORY:
        return values.dtype.kind == "i" and 0 <= values.min() <= values.max() < len(column.levels)
    if feature_type == FeatureType.TEXT:
        return values.dtype == object
    return values.dtype == np.float64 and not (np.abs(values) > MAX_MAGNITUDE).any()


def _is_valid_encoder(encoder: Encoder | TfidfEncoder, column: Column) -> bool:
    match encoder, column.feature_type:
        case NumericEncoder(knots=knots, ranks=ranks, unit=unit), (
            FeatureType.NUMBER | FeatureType.DATE
        ):
            return knots.shape == ranks.shape == (knots.size,) and unit > 0
        case CategoricalEncoder(features), FeatureType.CATEGORY:
            has_row_per_level = features.shape[:-1] == (len(column.levels) + 1,)
            return has_row_per_level and features.shape[-1] <= MAX_CATEGORY_FEATURES
        case VectorEncoder(fill, origin, unit), FeatureType.VECTOR:
            return fill.shape == origin.shape == column.values.shape[1:] and unit > 0
        case TfidfEncoder(vocabulary, idf), FeatureType.TEXT:
            return idf.shape == (len(vocabulary),) == (len(set(vocabulary)),)
    return False
