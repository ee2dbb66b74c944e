"""Weights, partial_fit, cross-validation, and bugs of scikit-learn that nearkin avoids."""

from functools import partial

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, neighbors
from sklearn.metrics import get_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearkin
from nearkin import InputError, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.search import segment

X = np.random.default_rng(0).normal(size=(150, 4))
TARGETS = X[:, 0] + np.random.default_rng(1).normal(size=150)
LABELS = np.array(["a", "b", "c"])[np.digitize(TARGETS, [-1, 0.5])]
LINE = [[0], [1], [2], [3]]


def test_weights_multiply_votes():
    model = KNeighborsClassifier(3, class_weight={"b": 5}).fit(LINE, list("aabb"), [1, 2, 1, 1])
    assert model.predict_proba([[0]]).tolist() == [[3 / 8, 5 / 8]]
    assert KNeighborsRegressor(2).fit(LINE, [0, 8, 0, 0], [1, 3, 1, 1]).predict([[0]]) == 6


def test_balanced_classes_have_equal_total_weight():
    model = KNeighborsClassifier(4, class_weight="balanced").fit(LINE, list("aaab"))
    assert_allclose(model.predict_proba([[0]]), [[0.5, 0.5]])


def test_row_of_weight_zero_is_not_a_neighbor():
    model = KNeighborsClassifier(1).fit(LINE, list("abcd"), sample_weight=[0, 0, 1, 1])
    assert model.predict([[0]]) == "c"
    assert model.kneighbors()[1].ravel().tolist() == [2, 2, 3, 2]
    assert (
        KNeighborsClassifier(1, class_weight={"a": 0}).fit(LINE, list("abcd")).predict([[0]]) == "b"
    )


def test_squared_distance_weights():
    model = KNeighborsRegressor(2, weights="distance_squared").fit([[1], [2]], [0, 10])
    assert model.predict([[0]]) == 2


@pytest.mark.parametrize(
    ("name", "settings"),
    [("KNeighborsRegressor", {"n_neighbors": 7}), ("RadiusNeighborsRegressor", {"radius": 2.0})],
)
def test_gaussian_weights_equal_the_documented_function(name, settings):
    def compute_weights(distances):
        return [np.exp(-2 * (row / row.max()) ** 2) for row in distances]

    X, queries = np.random.default_rng(0).normal(size=(2, 60, 2))
    reference = getattr(neighbors, name)(weights=lambda d: np.array(compute_weights(d), d.dtype))
    expected = reference.set_params(**settings).fit(X, X[:, 0] ** 2).predict(queries)
    model = getattr(nearkin, name)(weights="gaussian", **settings).fit(X, X[:, 0] ** 2)
    assert_allclose(model.predict(queries), expected, 1e-12)
    assert model.predict(queries[:1]) == model.predict(queries)[0]


def test_predict_without_x_excludes_only_own_vote():
    model = KNeighborsClassifier(1).fit(np.ones((3, 1)), list("abb"))
    assert model.predict_proba(None).tolist() == [[0, 1], [0.5, 0.5], [0.5, 0.5]]


@pytest.mark.parametrize("ties", ["share", "first"])
def test_partial_fit_equals_a_fit_on_all_rows(ties):
    queries, rows = oracle.generate_dataset("grid", 0, 3000, 4, 300)
    rng = np.random.default_rng(0)
    labels = np.sort(rng.integers(5, size=3000))[::-1]
    weights = rng.integers(3, size=3000) / 3
    options = {"ties": ties, "class_weight": "balanced", "weights": "distance"}
    model, end = KNeighborsClassifier(**options), 0
    for size in [2000, 1, 300, 40, 1, 658]:
        part, end = slice(end, end + size), end + size
        model.partial_fit(rows[part], labels[part], sample_weight=weights[part])
        refitted = KNeighborsClassifier(**options).fit(rows[:end], labels[:end], weights[:end])
        assert_array_equal(model.classes_, refitted.classes_)
        assert_array_equal(model.predict_proba(queries), refitted.predict_proba(queries))
        assert_array_equal(model.predict(None), refitted.predict(None))
        assert_array_equal(model.kneighbors(queries), refitted.kneighbors(queries))


def test_partial_fit_does_not_rebuild_large_segment(monkeypatch):
    built, build = [], segment.create_plan
    monkeypatch.setattr(
        segment, "create_plan", lambda *a: built.append(a[0].row_count) or build(*a)
    )
    rows = np.random.default_rng(0).normal(size=(20_000, 3))
    model = KNeighborsRegressor().fit(rows, rows[:, 0])
    for row in rows[:30]:
        model.partial_fit([row], [0]).predict(rows[:100])
    assert [size for size in built if size > 30] == [20_000]


def test_partial_fit_accepts_declared_classes_and_is_unchanged_by_invalid_batch():
    model = KNeighborsClassifier(1).partial_fit([[0]], ["b"], classes=["a", "b"])
    with pytest.raises(InputError, match="NaN"):
        model.partial_fit([[np.nan]], ["c"])
    assert model.predict_proba([[0]]).tolist() == [[0, 1]]


def weigh_by_kth_distance(distances):
    return 1.5 - distances / distances[:, -1:]


@pytest.mark.parametrize(
    ("name", "y", "scoring"),
    [
        ("KNeighborsClassifier", LABELS, None),
        ("KNeighborsClassifier", LABELS, "neg_log_loss"),
        ("KNeighborsClassifier", LABELS == "a", "roc_auc"),
        ("KNeighborsClassifier", X[:, :2] > 0, None),
        ("KNeighborsRegressor", TARGETS, None),
        ("KNeighborsRegressor", X[:, :2] ** 2, "neg_mean_absolute_error"),
    ],
)
def test_cv_scores_match_grid_search(name, y, scoring):
    grid = {"n_neighbors": [8, 1, 3], "weights": ["uniform", weigh_by_kth_distance, "distance"]}
    expected = GridSearchCV(getattr(neighbors, name)(), grid, cv=3, scoring=scoring).fit(X, y)
    actual = getattr(nearkin, name + "CV")(**grid, cv=3, scoring=scoring).fit(X, y)
    for key in ["split1_test_score", "mean_test_score", "std_test_score"]:
        assert_allclose(actual.cv_results_[key], expected.cv_results_[key], atol=1e-12)
    assert actual.best_params_ == expected.best_params_
    assert actual.score(X + 0.1, y) == pytest.approx(expected.best_estimator_.score(X + 0.1, y))


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("sample_weight", [None, np.arange(150) % 4 / 3])
@pytest.mark.parametrize(
    ("y", "name"),
    [
        (LABELS, "accuracy"),
        (X[:, :2] > 0, "accuracy"),
        (TARGETS, "r2"),
        (TARGETS, "neg_mean_squared_error"),
        (X[:, :2] ** 2, "neg_root_mean_squared_error"),
    ],
)
def test_named_scorers_on_the_whole_grid_match_scikit_learn(y, name, sample_weight, cv):
    classifier = partial(nearkin.KNeighborsClassifierCV, class_weight="balanced")
    create_model = classifier if name == "accuracy" else nearkin.KNeighborsRegressorCV
    actual, expected = (
        create_model([1, 4, 9], cv=cv, scoring=scoring).fit(X, y, sample_weight).cv_results_
        for scoring in (name, get_scorer(name))
    )
    assert_allclose(actual["mean_test_score"], expected["mean_test_score"], rtol=1e-12)


@pytest.mark.parametrize(
    ("splitter", "groups"), [(LeaveOneOut(), None), (LeaveOneGroupOut(), np.arange(150) % 7)]
)
def test_leave_one_out_equals_refitting_without_each_row_or_group(splitter, groups):
    rows = X.round()
    tuned = nearkin.KNeighborsClassifierCV([4], weights="uniform").fit(rows, LABELS, groups=groups)
    refitted = cross_val_predict(KNeighborsClassifier(4), rows, LABELS, groups=groups, cv=splitter)
    assert tuned.best_score_ == np.mean(refitted == LABELS)


def test_integer_cv_keeps_groups_together():
    doubled, targets, groups = np.vstack([X, X]), np.tile(TARGETS, 2), np.tile(np.arange(150), 2)
    scores = [
        nearkin.KNeighborsRegressorCV([1], cv=cv).fit(doubled, targets, groups=groups).best_score_
        for cv in (3, GroupKFold(3))
    ]
    assert scores[0] == scores[1] < 0.5


def test_weights_are_routed_through_a_pipeline():
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        model = make_pipeline(scaler, KNeighborsClassifier(1).set_fit_request(sample_weight=True))
        assert model.fit(LINE, list("abcd"), sample_weight=[0, 1, 1, 1]).predict([[0]]) == "b"


def test_verbose_reports_on_standard_error_and_not_to_root_logger(capsys, caplog):
    caplog.set_level("DEBUG")
    KNeighborsClassifier(verbose=True).fit(X, LABELS).predict(X)
    assert capsys.readouterr().err.count("150 of 150 rows") == 1
    assert "150 of 150 rows" not in caplog.text


def test_empty_radius_predicts_nan_for_integer_targets():
    with pytest.warns(UserWarning, match="predicting NaN") as records:
        assert np.isnan(nearkin.RadiusNeighborsRegressor().fit(LINE, [1, 2, 3, 4]).predict([[9]]))
    assert records[0].filename == __file__


def test_metric_params_are_not_modified():
    params = {"w": np.ones(4)}
    KNeighborsClassifier(p=3, metric_params=params).fit(X, LABELS).predict_proba(X)
    assert list(params) == ["w"]


def test_metric_named_p_uses_p():
    assert NearestNeighbors(metric="p", p=1).fit([[1, 1]]).kneighbors([[0, 0]], 1)[0] == 2


def test_row_without_common_features_is_not_a_neighbor():
    rows = [[np.nan, 1], [5, np.nan], [7, np.nan]]
    model = KNeighborsRegressor(3, weights="distance", metric="nan_euclidean").fit(rows, [9, 1, 1])
    assert model.predict([[0, np.nan]]) == pytest.approx(1)
    with pytest.raises(InputError, match="finite distance from row 0"):
        model.predict([[np.nan, np.nan]])
    with pytest.raises(InputError, match="fewer than 3 training rows"):
        model.kneighbors([[0, np.nan]])
