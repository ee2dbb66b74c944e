import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import sklearn.neighbors
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin.estimators

NAMES = [
    name
    for name in nearkin.estimators.__all__
    if hasattr(export := getattr(nearkin, name), "fit") and export.__module__.startswith("nearkin")
]
ESTIMATORS = [getattr(nearkin, name)() for name in NAMES]
ESTIMATORS.append(nearkin.LocalOutlierFactor(novelty=True))
SHARED_NAMES = [name for name in NAMES if name in sklearn.neighbors.__all__]
PASSING_EVERY_CHECK = (
    nearkin.KNeighborsClassifierCV,
    nearkin.KNeighborsRegressorCV,
    nearkin.RadiusNeighborsRegressor,
)


def get_expected_failures(estimator):
    if isinstance(estimator, PASSING_EVERY_CHECK):
        return {}
    return {
        f"check_sample_weight_equivalence_on_{layout}_data": "a weight does not repeat a row"
        for layout in ("dense", "sparse")
    }


@parametrize_with_checks(
    ESTIMATORS, expected_failed_checks=get_expected_failures, xfail_strict=True
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("modules", "min_passed_count"),
    [
        ({"neighbors": ["neighbors", "graph", "neighbors_pipeline"]}, 600),
        (
            {
                "neighbors": ["lof", "neighbors_tree", "kd_tree", "ball_tree"],
                "impute": ["knn", "common"],
            },
            650,
        ),
    ],
    ids=["estimators", "outliers_trees_and_imputer"],
)
def test_sklearns_own_tests_pass_on_nearkin(modules, min_passed_count, tmp_path):
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    run = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "as_sklearn",
            "-p",
            "no:cacheprovider",
            "--pyargs",
        ]
        + [
            f"sklearn.{package}.tests.test_{name}"
            for package in modules
            for name in modules[package]
        ],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path, "SKLEARN_RUN_FLOAT32_TESTS": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-5000:]
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) > min_passed_count


@pytest.mark.parametrize("name", SHARED_NAMES)
def test_estimator_subclasses_sklearns_class_and_overrides_its_search(name):
    actual, base = getattr(nearkin, name), getattr(sklearn.neighbors, name)
    assert issubclass(actual, base)
    for method in ["fit", "predict", "predict_proba", "kneighbors", "radius_neighbors"]:
        if hasattr(base, method) and (name, method) != ("LocalOutlierFactor", "predict"):
            assert getattr(actual, method).__module__.startswith("nearkin"), method


def test_sklearn_accepts_a_fitted_estimator_in_place_of_rows():
    fitted = nearkin.NearestNeighbors().fit([[0], [3], [4]])
    assert sklearn.neighbors.kneighbors_graph(fitted, 1).indices.tolist() == [1, 2, 1]
    refitted = sklearn.neighbors.NearestNeighbors().fit(fitted)
    assert refitted.kneighbors([[5]], 1, return_distance=False).tolist() == [[2]]


def test_first_use_defers_sklearns_slow_modules():
    script = """if True:
        import sys
        import nearkin
        assert "sklearn" not in sys.modules
        nearkin.KNeighborsClassifier(1).fit([[0], [1]], [0, 1]).predict([[0]])
        assert not {"sklearn.linear_model", "sklearn.model_selection"} & set(sys.modules)
        assert not any("nearkin" in repr(finder) for finder in sys.meta_path)
        from sklearn.neighbors import *
        assert NearestCentroid().fit([[0], [1], [5], [6]], [0, 0, 1, 1]).predict([[4]]) == 1
        assert NeighborhoodComponentsAnalysis(n_components=1).n_components == 1
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_public_name_of_sklearn_neighbors_is_exported():
    assert set(sklearn.neighbors.__all__) <= set(nearkin.__all__)
    assert nearkin.KernelDensity is sklearn.neighbors.KernelDensity
