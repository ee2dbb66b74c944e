import copy
import pickle

import numpy as np
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import nearkin

METRICS = [
    ("KDTree", {}),
    ("KDTree", {"p": 3}),
    ("KDTree", {"metric": "infinity"}),
    ("BallTree", {"metric": "haversine"}),
    ("BallTree", {"metric": "minkowski", "p": 1, "w": [1, 4]}),
    ("BallTree", {"metric": "seuclidean", "V": [1, 4]}),
    ("BallTree", {"metric": "mahalanobis", "VI": np.array([[2.0, 1], [1, 2]])}),
    ("BallTree", {"metric": "pyfunc", "func": lambda a, b: abs(a - b).sum()}),
]


@pytest.mark.parametrize(("name", "options"), METRICS)
def test_results_equal_sklearns(name, options):
    rng = np.random.default_rng(0)
    rows, queries, radii = rng.random((150, 2)), rng.random((50, 2)), rng.random(50) / 4
    actual, expected = (
        getattr(module, name)(rows, sample_weight=rows[:, 0], **options)
        for module in (nearkin, sklearn.neighbors)
    )
    assert isinstance(actual, type(expected))
    assert_allclose(actual.query(queries, 4), expected.query(queries, 4))
    for lists in zip(
        *(
            tree.query_radius(queries, radii, True, sort_results=True)
            for tree in (actual, expected)
        ),
        strict=True,
    ):
        assert_allclose(*map(np.concatenate, lists))
    for method, arguments in [
        ("query_radius", (radii, False, True)),
        ("kernel_density", (0.3,)),
        ("two_point_correlation", ([0.1, 0.2],)),
    ]:
        assert_array_equal(
            *(getattr(tree, method)(queries, *arguments) for tree in (actual, expected))
        )
    for estimator_class in (nearkin.NearestNeighbors, sklearn.neighbors.NearestNeighbors):
        distances, _ = estimator_class().fit(actual).kneighbors(queries, 4)
        assert_allclose(distances, expected.query(queries, 4)[0])


def test_counts_and_lists_include_every_duplicate_row():
    rows = np.random.default_rng(0).integers(0, 4, (1200, 2))
    is_neighbor = abs(rows[:, None] - rows).max(axis=2) <= 1
    tree = nearkin.KDTree(rows, metric="chebyshev")
    assert_array_equal(tree.query_radius(rows, 1, count_only=True), is_neighbor.sum(axis=1))
    lists = tree.query_radius(rows, 1)
    assert [each.tolist() for each in lists] == [each.nonzero()[0].tolist() for each in is_neighbor]


def test_tree_owns_its_rows_and_survives_copying():
    rows = np.array([[0], [3], [4]], np.float32)
    tree = nearkin.BallTree(rows)
    rows[:] = 9
    assert sorted(tree.get_arrays()[1]) == [0, 1, 2]
    for each in (tree, copy.deepcopy(tree), pickle.loads(pickle.dumps(tree))):
        assert each.data.tolist() == [[0], [3], [4]]
        assert each.data.dtype == np.float64 and not each.data.flags.writeable
        assert each.query([[5]], return_distance=False).tolist() == [[2]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda tree: tree.query([[0, 1]]), ValueError, "X has 2 features, and the tree has 1"),
        (lambda tree: tree.query([[0]], 4), ValueError, "k is 4, and the tree has 3 rows"),
        (lambda tree: tree.query([[0]], 0), ValueError, "k is 0"),
        (lambda tree: tree.query([[0]], 1.5), TypeError, "k must be an integer"),
        (lambda tree: tree.query(np.array([[np.nan]])), ValueError, "NaN"),
        (lambda tree: tree.query(csr_array([[1]])), TypeError, "Sparse"),
        (lambda tree: tree.query_radius([[0]], [1, 2]), ValueError, "one for each row"),
        (lambda tree: tree.query_radius([[0]], 1, True, True), ValueError, "count_only"),
        (lambda tree: type(tree)(tree.data, metric="canberra"), ValueError, "not valid"),
    ],
)
def test_invalid_argument_raises(call, error, message):
    with pytest.raises(error, match=message):
        call(nearkin.KDTree([[0], [3], [4]]))
