import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.metrics import DistanceMetric, pairwise_distances
from sklearn.neighbors import VALID_METRICS, BallTree

from nearkin import NearestNeighbors
from nearkin.metrics.pairwise import BOOLEAN_METRICS

WEIGHTS = np.random.default_rng(0).random(11)
COVARIANCE = np.cov(np.random.default_rng(1).normal(size=(11, 40)))
CASES = [
    *(
        (name, {})
        for name in VALID_METRICS["brute"]
        if name not in ("precomputed", "seuclidean", "mahalanobis")
    ),
    *(("minkowski", {"p": p, "w": WEIGHTS}) for p in (1, 2, 2.5)),
    ("seuclidean", {"V": WEIGHTS}),
    ("mahalanobis", {"VI": COVARIANCE}),
    ("hamming", {"w": WEIGHTS}),
    (lambda a, b, scale: scale * abs(a - b).max(), {"scale": 3}),
]


def create_rows(metric, row_count):
    rng = np.random.default_rng(row_count)
    rows = rng.normal(size=(row_count, 11)).round(1)
    if metric == "nan_euclidean":
        rows[:, 1:][rng.random((row_count, 10)) < 0.3] = np.nan
    return (
        rows > -0.2 if metric in BOOLEAN_METRICS else rows[:, :2] if metric == "haversine" else rows
    )


@pytest.mark.filterwarnings("ignore:Parameter p")
@pytest.mark.parametrize(("metric", "params"), CASES)
def test_distances_match_sklearn_for_every_metric(metric, params):
    rows, queries = create_rows(metric, 300 if callable(metric) else 2500), create_rows(metric, 60)
    expected = pairwise_distances(queries, rows, metric, **params)
    result = NearestNeighbors(metric=metric, metric_params=params).fit(rows).kneighbors(queries)
    assert_allclose(result[0], np.sort(expected)[:, :5], atol=1e-6)
    assert_allclose(result[0], np.take_along_axis(expected, result[1], axis=1), atol=1e-6)
    # With so few queries, the planner chooses brute force.
    model = NearestNeighbors(metric=metric, metric_params=params).fit(rows)
    assert_array_equal(model.kneighbors(queries[:3]), np.array(result)[:, :3])


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("manhattan", {}),
        ("minkowski", {"p": 3}),
        ("minkowski", {"p": 3, "w": WEIGHTS}),
        ("mahalanobis", {"V": COVARIANCE}),
        ("seuclidean", {"V": WEIGHTS}),
    ],
)
def test_distance_metric_or_tree_supplies_metric_parameters(name, params):
    rows, metric = create_rows(name, 50), DistanceMetric.get_metric(name, **params)
    expected = np.sort(metric.pairwise(rows))[:, :5]
    assert_allclose(NearestNeighbors(metric=metric).fit(rows).kneighbors(rows)[0], expected)
    assert_allclose(
        NearestNeighbors().fit(BallTree(rows, metric=metric)).kneighbors(rows)[0], expected
    )


def test_sparse_queries_on_dense_rows_and_the_reverse():
    rows = create_rows("", 50)
    expected = NearestNeighbors().fit(rows).kneighbors(rows)
    assert_array_equal(NearestNeighbors().fit(rows).kneighbors(csr_array(rows)), expected)
    assert_array_equal(NearestNeighbors().fit(csr_array(rows)).kneighbors(rows), expected)
