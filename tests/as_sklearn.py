"""A pytest plugin that runs scikit-learn's own tests on nearkin's classes."""

import sklearn.neighbors._ball_tree
import sklearn.neighbors._kd_tree

import nearkin

# Each test that is left out, with the reason.
EXCLUDED_TESTS = {
    "test_auto_algorithm": "reads the private `_fit_method`",
    "test_neighbors_minkowski_semimetric_algo_warn": "reads the private `_fit_method`",
    "test_neigh_predictions_algorithm_agnosticity": "reads the private `_fit_method`",
    "test_kd_tree_numerical_consistency": "expects the private KDTree32's order of unsorted rows",
    "test_ball_tree_numerical_consistency": "expects the private BallTree32's order of ties",
    "test_KDTree_is_KDTree64_subclass": "cannot fail while KDTree64 is replaced too",
    "test_BallTree_is_BallTree64_subclass": "cannot fail while BallTree64 is replaced too",
    "test_thread_safety": "reads the deprecated counters of visited nodes and distance calls",
    "test_neighbors_heap": "tests a private heap, and no tree",
    "test_node_heap": "tests a private heap, and no tree",
    "test_simultaneous_sort": "tests a private sort, and no tree",
}


def pytest_configure():
    """Patch here and not at import, since the main suite imports this module for doctests."""
    nearkin.patch_sklearn()
    # The trees' tests import from private modules, and mostly name the float64 base classes.
    for module, name in [
        (sklearn.neighbors._ball_tree, "BallTree"),
        (sklearn.neighbors._kd_tree, "KDTree"),
    ]:
        setattr(module, name, getattr(nearkin, name))
        setattr(module, f"{name}64", getattr(nearkin, name))


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if item.originalname not in EXCLUDED_TESTS]
