"""The learned transforms and the score models, against direct formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin.kernels.ridge import solve_cholesky
from nearkin.preprocessing import agop, bin_weights, piecewise_linear
from nearkin.preprocessing.piecewise_linear import PiecewiseLinearBasis
from nearkin.preprocessing.score_fitting import PART_COUNT, fit_score_models


def compute_matern(left, right):
    distances = np.linalg.norm(left[:, None] - right, axis=-1)
    return (1 + 9 * distances / 8) / (1 + distances / 8) ** 9


def estimate_gradient(function, point):
    steps = np.eye(len(point)) * 1e-6
    return np.array([function(point + step) - function(point - step) for step in steps]) / 2e-6


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    features = rng.uniform(0, 4, (180, 3))
    targets = np.sin(features[:, :1]) + 2 * (features[:, 1:2] > 3) + rng.normal(size=(180, 1)) / 10
    return features, np.arange(3), targets, np.arange(180) % PART_COUNT


@pytest.fixture(scope="module")
def fitted(problem):
    return fit_score_models(*problem)


@pytest.mark.parametrize("size", [1, 4, 7, 30])
def test_cholesky_solver_matches_lapack_and_reads_only_the_upper_triangle(size):
    design = np.random.default_rng(size).normal(size=(2 * size + 3, size + 2))
    gram = (design.T @ design)[:size]
    solve_cholesky(system := np.triu(gram))
    assert_allclose(system[:, size:], np.linalg.solve(gram[:, :size], gram[:, size:]), 1e-9)


def test_bins_sum_to_the_clipped_feature_and_respect_the_limit(monkeypatch):
    monkeypatch.setattr(piecewise_linear, "MAX_BIN_COUNT", 9)
    features = np.random.default_rng(0).lognormal(size=(200, 4)).round(1)
    features[:, 2] = 7
    basis = PiecewiseLinearBasis.fit(features, 50)
    assert len(basis) <= 9 and set(basis.feature_indices) == {0, 1, 3}
    widths = np.eye(4)[basis.feature_indices] * (basis.ends - basis.starts)[:, None]
    queries, low = features * 3 - 2, features.min(axis=0)
    expected = queries.clip(low, features.max(axis=0)) - low
    assert_allclose(basis.encode(queries) @ widths, expected, atol=1e-3)


def test_likelihood_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    bins, targets, logs = rng.random((20, 4)), rng.normal(size=(20, 2)), rng.normal(size=6) / 2

    def compute_loss(logs):
        weights, (noise, linear) = np.split(np.exp(logs), [4])
        covariance = compute_matern(bins * weights, bins * weights) + linear * bins @ bins.T
        covariance += (noise + bin_weights.MIN_NOISE) * np.eye(20)
        fit = np.trace(targets.T @ np.linalg.solve(covariance, targets))
        return (np.linalg.slogdet(covariance)[1] / 20 + np.log(fit)) / 2

    actual = bin_weights.compute_likelihood_gradients(bins, targets, *np.split(np.exp(logs), [4]))
    assert_allclose(np.concatenate(actual), estimate_gradient(compute_loss, logs), atol=1e-7)


def test_gradient_outer_product_matches_finite_differences():
    rng = np.random.default_rng(0)
    points, targets = rng.normal(size=(15, 3)), rng.normal(size=(15, 2))
    kernel = compute_matern(points, points) + agop.RIDGE_PENALTY * np.eye(15)
    coefficients = np.linalg.solve(kernel, targets)
    gradients = [
        estimate_gradient(lambda x: compute_matern(x[None], points)[0] @ coefficients, point)
        for point in points
    ]
    expected = sum(each @ each.T for each in gradients)
    assert_allclose(agop.sum_gradient_products(points, targets), expected, 1e-6)


def test_agop_stretches_the_direction_that_the_target_depends_on():
    features = np.random.default_rng(0).normal(size=(300, 6))
    matrix = agop.fit_agop_transform(features, np.sin(features[:, :1] + features[:, 1:2]))
    along, across, unused = np.array([[1, 1, 0, 0, 0, 0], [1, -1, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0]])
    lengths = np.linalg.norm(np.array([along, across, unused]) @ matrix, axis=1)
    assert lengths[0] > 1.25 * lengths[1] and lengths[0] > 3 * lengths[2]


def test_scores_equal_the_documented_formula(fitted):
    model, queries = fitted.model, np.random.default_rng(1).uniform(-1, 5, (20, 3))

    def encode_bins(basis, rows):
        ramps = (rows[:, basis.feature_indices] - basis.starts) / (basis.ends - basis.starts)
        return ramps.clip(0, 1)

    expected = encode_bins(model.additive_basis, queries) @ model.additive_coefficients[:-1]
    for each in model.expansions:
        matrix = np.diag(each.projection) if each.projection.ndim == 1 else each.projection
        left, right = (
            encode_bins(model.kernel_basis, x) @ matrix for x in (queries, each.landmarks)
        )
        expected += compute_matern(left, right) @ each.coefficients
    assert_allclose(model.predict(queries), expected + model.additive_coefficients[-1], atol=0.005)


def test_scores_are_accurate_and_independent_of_the_batch(fitted):
    queries = np.random.default_rng(1).uniform(0, 4, (300, 3))
    scores = fitted.model.predict(queries)
    assert_array_equal(scores, np.vstack([fitted.model.predict(row[None]) for row in queries]))
    expected = np.sin(queries[:, :1]) + 2 * (queries[:, 1:2] > 3)
    assert np.median(np.abs(fitted.model.to_target_units(scores) - expected)) < 0.08


def test_model_of_a_part_ignores_the_targets_of_that_part(problem, fitted):
    features, columns, targets, parts = problem
    changed = targets.copy()
    changed[parts == 0] = targets[parts == 0][::-1]  # Keeps the mean and the variance.
    other = fit_score_models(features, columns, changed, parts)
    scores = [[each.part_models[p].predict(features) for each in (fitted, other)] for p in (0, 1)]
    assert_array_equal(*scores[0])
    assert np.abs(np.subtract(*scores[1])).max() > 0.1
