"""Scaling, TF-IDF and the linear transform."""

import numpy as np
import pytest
from hypothesis import given, seed
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from nearkin.preprocessing import transformer
from nearkin.preprocessing.encoders import NumericEncoder
from nearkin.preprocessing.metric_learning import ERROR_FLOOR, NcaObjective, NcaTrainingSet
from nearkin.preprocessing.tfidf import TfidfEncoder
from nearkin.preprocessing.transformer import FEATURE_GRID, MIXING_GRID, FeatureTransformer


def scale_values(values, scale):
    return FeatureTransformer([NumericEncoder.fit(values, scale)]).transform([values])


@seed(0)
@given(
    st.lists(st.floats(-1e100, 1e100), min_size=1),
    st.sampled_from(["standard", "minmax", "robust"]),
)
def test_every_scale_is_monotonic_and_finite(numbers, scale):
    scaled = scale_values(np.sort(numbers), scale)
    assert np.isfinite(scaled).all() and (np.diff(scaled[:, 0]) >= 0).all()


def test_one_outlier_does_not_compress_the_robust_scale():
    assert np.ptp(scale_values(np.r_[0:100, 1e9], "robust")[:100]) > 1.8


def test_matrix_product_is_exact_at_its_limits():
    rng, feature_count = np.random.default_rng(0), transformer.MAX_MIXED_FEATURES
    matrix = 1 - rng.integers(9, size=(feature_count, feature_count)) * MIXING_GRID
    features = transformer.MAX_FEATURE_MAGNITUDE - rng.random((2, feature_count))
    integer_features = np.rint(features / FEATURE_GRID).astype(np.int64)
    expected = integer_features @ (matrix / MIXING_GRID).astype(np.int64)
    actual = FeatureTransformer([], matrix).apply_linear_transform(features)
    assert ((actual / FEATURE_GRID / MIXING_GRID).astype(np.int64) == expected).all()


@pytest.mark.parametrize("shape", [(3,), (3, 3)])
def test_nca_gradient_matches_finite_differences(shape):
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(12, 3)), rng.normal(size=(12, 2))
    groups, weights = np.arange(12) // 2, rng.uniform(1, 2, 12)
    training_set = NcaTrainingSet(features, np.arange(3), targets, groups, weights)

    def compute_gradient_and_loss(transform):
        objective = NcaObjective(training_set)
        if transform.ndim == 1:
            gradient = objective.compute_weight_gradient(transform, np.arange(8))
        else:
            gradient = objective.compute_matrix_gradient(transform, np.arange(8))
        return gradient, np.log(objective.running_error + ERROR_FLOOR) / 2

    start = rng.normal(size=shape) / 2
    differences = [
        compute_gradient_and_loss(start + step)[1] - compute_gradient_and_loss(start - step)[1]
        for step in 1e-6 * np.eye(start.size).reshape(-1, *shape)
    ]
    actual = compute_gradient_and_loss(start)[0].ravel()
    np.testing.assert_allclose(actual, np.divide(differences, 2e-6), atol=1e-6)


def test_tfidf_matches_scikit_learn_with_sublinear_tf():
    texts = np.array(["the cat sat", "The dog, the DOG", "a cat and a dog", ""], object)
    new_texts = np.array(["dog dog emu cat", "emu"], object)
    vectorizer = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+").fit(texts)
    actual = TfidfEncoder.fit(texts).encode(new_texts).toarray()
    np.testing.assert_allclose(actual, vectorizer.transform(new_texts).toarray(), atol=1e-3)
