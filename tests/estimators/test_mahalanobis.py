"""The Mahalanobis matrix gives SciPy's distances or a clear error from fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.metrics import DistanceMetric

from nearkin import InputError, NearestNeighbors


def fit_model(rows, **parameters):
    return NearestNeighbors(metric="mahalanobis", metric_params=parameters).fit(rows)


def create_dependent_rows(kind, seed):
    """Return rows of four or more features whose covariance is singular."""
    rng = np.random.default_rng(seed)
    base = rng.normal(size=(200, 3))
    return {
        "sum": np.column_stack([base, base[:, 0] + base[:, 1]]),
        "other unit": np.column_stack([base, 1.8 * base[:, 0] + 32]),
        "large offset": np.column_stack([base, base.sum(axis=1)]) + 1e6,
        "one-hot": np.column_stack([base, np.eye(3)[rng.integers(3, size=200)]]),
        "constant": np.column_stack([base, np.ones(200)]),
        "few rows": rng.normal(size=(20, 30)),
    }[kind]


KINDS = ["sum", "other unit", "large offset", "one-hot", "constant", "few rows"]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kind", KINDS)
def test_singular_covariance_raises(kind, dtype):
    for seed in range(20):
        rows = create_dependent_rows(kind, seed)
        with pytest.raises(InputError, match=r"V is singular.*pinv"):
            fit_model(rows, V=np.cov(rows, rowvar=False).astype(dtype))


@pytest.mark.parametrize("kind", ["sum", "other unit", "one-hot", "few rows"])
def test_inverse_of_singular_covariance_raises(kind):
    inverses = []
    for seed in range(20):
        rows = create_dependent_rows(kind, seed)
        if np.linalg.slogdet(covariance := np.cov(rows, rowvar=False)).sign:
            inverses.append((rows, covariance))
    assert inverses
    for rows, covariance in inverses:
        with pytest.raises(InputError, match="VI is numerically singular"):
            fit_model(rows, VI=np.linalg.inv(covariance))
        with pytest.raises(InputError, match="VI is numerically singular"):
            NearestNeighbors(metric=DistanceMetric.get_metric("mahalanobis", V=covariance)).fit(
                rows
            )


@pytest.mark.parametrize("kind", KINDS)
def test_pseudo_inverse_gives_scipy_distances(kind):
    rows = create_dependent_rows(kind, 0)
    inverse = np.linalg.pinv(np.cov(rows, rowvar=False))
    expected = np.sort(cdist(rows[:5], rows[5:], "mahalanobis", VI=inverse))[:, :5]
    assert_allclose(fit_model(rows[5:], VI=inverse).kneighbors(rows[:5])[0], expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["V", "VI"])
def test_unequal_scales_and_strong_correlation_are_not_singular(name):
    base = np.random.default_rng(0).normal(size=(200, 3))
    rows = (base @ [[1, 1, 0], [0, 1e-4, 0], [0, 0, 1]]) * [1e-9, 1, 1e9]
    covariance = np.cov(rows, rowvar=False)
    model = fit_model(rows[5:], **{name: covariance if name == "V" else np.linalg.inv(covariance)})
    inverse = np.linalg.inv(np.cov(base, rowvar=False))  # The distance is invariant to linear maps.
    expected = np.sort(cdist(base[:5], base[5:], "mahalanobis", VI=inverse))[:, :5]
    assert_allclose(model.kneighbors(rows[:5])[0], expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["V", "VI"])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.eye(2), r"shape \(2, 2\), but X has 3 features"),
        (np.eye(10), r"shape \(10, 10\), but X has 3 features"),
        (np.ones(3), "must be square"),
        (np.ones((3, 2)), "must be square"),
        (np.full((3, 3), np.nan), "contains NaN"),
    ],
)
def test_invalid_matrix_raises_in_fit(name, matrix, message):
    with pytest.raises(InputError, match=f"^{name} .*{message}"):
        fit_model(np.eye(10, 3), **{name: matrix})


def test_indefinite_matrix_is_checked_too():
    with pytest.raises(InputError, match="but X has 3 features"):
        fit_model(np.eye(10, 3), VI=np.diag([1.0, -1, 1, 1]))
    with pytest.raises(InputError, match="not positive definite"):
        fit_model(np.eye(10, 3), V=np.diag([1.0, -1, 1]))


@pytest.mark.parametrize("seed", range(5))
def test_inverse_of_singular_covariance_raises_on_few_training_rows(seed):
    features = np.random.default_rng(seed).normal(size=(200, 3))
    rows = np.column_stack([features, features.sum(axis=1)])
    inverse = np.linalg.inv(np.cov(rows, rowvar=False) + np.diag([0, 0, 0, 2e-15]))
    with pytest.raises(InputError, match="VI is numerically singular"):
        fit_model(rows[:8], VI=inverse)
