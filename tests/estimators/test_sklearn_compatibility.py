"""Programs written for scikit-learn, which rely on more than its documented interface."""

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score

import nearkin
from nearkin import InputError
from nearkin.backends import compiled

X, QUERIES = np.split(np.random.default_rng(0).normal(size=(1000, 4)), [300])
LABELS = np.random.default_rng(1).integers(3, size=300)
TARGETS = np.random.default_rng(2).normal(size=300)


def assert_matches_sklearn(function):
    """Call `function` with each library's module, and compare the results."""
    assert_allclose(function(nearkin), function(neighbors))


@pytest.mark.parametrize(
    "function",
    [
        lambda d: np.exp(-d / d.mean()),
        lambda d: np.linspace(1, 9, len(d))[:, None] ** -d,
        lambda d: np.arange(5, 0, -1)[None],
        lambda d: -d,
    ],
    ids=["of all distances", "by query", "by rank", "negative"],
)
def test_weights_function_sees_all_queries_at_once_and_in_order(function, monkeypatch):
    monkeypatch.setattr(compiled, "MAX_CANDIDATES", 5000)
    assert_matches_sklearn(
        lambda library: (
            library.KNeighborsRegressor(weights=function).fit(X, TARGETS).predict(QUERIES)
        )
    )


def test_weights_function_is_called_once_for_a_radius_and_several_outputs(monkeypatch):
    monkeypatch.setattr(compiled, "MAX_CANDIDATES", 5000)
    calls = []

    def function(distances):
        calls.append(len(distances))
        return 1 / (1 + distances)

    y = np.c_[LABELS, TARGETS > 0]
    assert_matches_sklearn(
        lambda library: (
            library.RadiusNeighborsClassifier(3, weights=function).fit(X, y).predict(QUERIES)
        )
    )
    assert calls == [700, 700]


def test_weights_function_shares_tie_too_large_to_cache():
    rows, queries = np.eye(60), np.zeros((9, 60))
    model = nearkin.KNeighborsRegressor(2, weights=lambda d: d).fit(rows, np.arange(60))
    assert_allclose(model.predict(queries), 29.5)


def test_weights_that_are_all_zero_predict_nan_in_regression():
    model = nearkin.KNeighborsRegressor(1, weights=lambda d: d < 1).fit([[0], [5]], [3, 4])
    with pytest.warns(UserWarning, match="no neighbors with a weight"):
        assert_array_equal(model.predict([[0], [9]]), [3, np.nan])


def test_subclass_may_add_parameters_and_constraints():
    class Subclass(nearkin.KNeighborsClassifier):
        _parameter_constraints = nearkin.KNeighborsClassifier._parameter_constraints | {"z": [int]}

        def __init__(self, n_neighbors=5, z=1):
            super().__init__(n_neighbors)
            self.z = z

    assert Subclass(1).fit(X, LABELS).score(X, LABELS) == 1


def test_fitted_targets_have_scikit_learns_private_name():
    assert_matches_sklearn(
        lambda library: library.KNeighborsClassifier().fit(X, LABELS.astype(str))._y
    )
    assert_matches_sklearn(
        lambda library: library.KNeighborsRegressor().fit(X, np.c_[TARGETS, LABELS])._y
    )


def test_estimator_can_be_fitted_on_itself():
    assert_matches_sklearn(
        lambda library: (
            (model := library.NearestNeighbors().fit(X)).fit(model).kneighbors(QUERIES)[1]
        )
    )


@pytest.mark.parametrize("matrix_class", [sparse.csr_matrix, sparse.csr_array])
def test_metric_function_receives_fitted_sparse_class(matrix_class):
    def metric(a, b):
        return 99 - (a * b.T).sum()

    rows = matrix_class(X[:9])
    assert_matches_sklearn(
        lambda library: library.NearestNeighbors(metric=metric).fit(rows).kneighbors(rows)[0]
    )


def test_routing_sends_weights_to_fit_only_on_request():
    def compute_scores(model):
        model.set_score_request(sample_weight=True)
        return cross_val_score(model, X, LABELS, params={"sample_weight": TARGETS**2})

    with sklearn.config_context(enable_metadata_routing=True):
        assert_matches_sklearn(lambda library: compute_scores(library.KNeighborsClassifier()))
        weighted = compute_scores(
            nearkin.KNeighborsClassifier().set_fit_request(sample_weight=True)
        )
        assert (weighted != compute_scores(nearkin.KNeighborsClassifier())).any()


@pytest.mark.skipif(sklearn.__version__.startswith("1.9"), reason="has no automatic requests")
def test_automatic_routing_weights_only_the_score():
    def compute_scores(library):
        model = library.KNeighborsClassifier()
        return cross_val_score(model, X, LABELS, params={"sample_weight": TARGETS**2})

    with sklearn.config_context(enable_metadata_routing=True):
        assert_matches_sklearn(compute_scores)


def test_bagging_repeats_rows_as_in_scikit_learn_under_routing():
    def predict_with_bagging(library):
        bag = BaggingClassifier(library.KNeighborsClassifier(), 3, random_state=0)
        return bag.fit(X, LABELS).predict_proba(QUERIES)

    with sklearn.config_context(enable_metadata_routing=True):
        assert_matches_sklearn(predict_with_bagging)


@pytest.mark.parametrize("matrix_class", [np.asarray, sparse.csr_array])
def test_model_loaded_as_memory_map_supports_predict_and_partial_fit(matrix_class, tmp_path):
    model = nearkin.KNeighborsClassifier(class_weight="balanced").fit(
        matrix_class(X), LABELS, TARGETS**2
    )
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    for _ in range(2):
        assert_array_equal(loaded.predict_proba(QUERIES), model.predict_proba(QUERIES))
        for estimator in (model, loaded):
            estimator.partial_fit(X[:9] + 1, LABELS[:9])


@pytest.mark.parametrize(
    ("y", "weights"),
    [([1e200], None), ([1], [1e200]), ([1e100], [1e100]), (np.array(["NaT"], "m8[D]"), None)],
)
def test_out_of_range_targets_raise_and_leave_fit_unchanged(y, weights):
    model = nearkin.KNeighborsRegressor(1).fit([[0]], [7])
    with pytest.raises(InputError, match="row 0"):
        model.partial_fit([[1]], y, weights)
    assert model.predict([[1]]) == 7


def test_repeated_partial_fit_keeps_few_batches_and_matches_fit():
    labels, weights = np.sort(LABELS)[::-1], np.where(np.arange(300) % 7, 1, 2.5)
    model = nearkin.KNeighborsClassifier(class_weight={0: 3})
    for index in range(300):
        model.partial_fit(X[[index]], labels[[index]], sample_weight=None if index % 7 else [2.5])
    refitted = sklearn.clone(model).fit(X, labels, weights)
    assert len(model._training_set.batches) < 10
    assert_array_equal(model.predict_proba(QUERIES), refitted.predict_proba(QUERIES))


def test_misspelled_class_weight_key_raises():
    with pytest.raises(InputError, match="class_weight names"):
        nearkin.KNeighborsClassifier(1, class_weight={"no": 1, "Yes": 5}).fit(X[:2], ["no", "yes"])


@pytest.mark.parametrize(
    "scorer",
    [
        lambda model, X, y: model.score(X, y),
        lambda model, X, y: np.mean(model.predict(X[::-1]) == y[::-1]),
        lambda model, X, y: model.kneighbors(X)[0].mean(),
    ],
)
def test_scorer_can_call_any_estimator_method(scorer):
    grid = {"n_neighbors": [1, 4], "weights": ["uniform", "distance"]}
    actual = nearkin.KNeighborsClassifierCV(**grid, cv=3, scoring=scorer)
    expected = GridSearchCV(neighbors.KNeighborsClassifier(), grid, cv=3, scoring=scorer)
    assert_allclose(
        *(
            estimator.fit(X, LABELS).cv_results_["mean_test_score"]
            for estimator in (actual, expected)
        )
    )


def test_loo_scorer_cannot_predict_other_rows():
    model = nearkin.KNeighborsClassifierCV(scoring=lambda model, X, y: model.score(X[:9], y[:9]))
    with pytest.raises(InputError, match="the X that it is given"):
        model.fit(X, LABELS)


def test_scorer_without_weights_counts_rows_equally():
    model = nearkin.KNeighborsClassifierCV([1], scoring=lambda model, X, y: model.score(X, y))
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        model.fit(X, LABELS, TARGETS**2)
    assert model.best_score_ == nearkin.KNeighborsClassifierCV([1]).fit(X, LABELS).best_score_


def test_setting_that_leaves_a_row_without_a_vote_has_no_score():
    weights = ["uniform", lambda d: d < 0.3]
    model = nearkin.KNeighborsClassifierCV([3], weights=weights, scoring="accuracy").fit(X, LABELS)
    assert np.isnan(model.cv_results_["mean_test_score"]).tolist() == [False, True]


def test_cv_accepts_pandas_labels_and_fold_without_weighted_class():
    booleans = pd.Series(LABELS > 0, dtype="boolean")
    plain, nullable = (
        nearkin.KNeighborsClassifierCV([3], cv=3, scoring="f1").fit(X, y).best_score_
        for y in (LABELS > 0, booleans)
    )
    assert plain == nullable
    split = [(np.flatnonzero(LABELS != 2), np.flatnonzero(LABELS == 2))]
    model = nearkin.KNeighborsClassifierCV([3], cv=split, class_weight={2: 5}).fit(X, LABELS)
    assert model.best_score_ == 0


@pytest.mark.parametrize("magnitude", [1e308, 1e-320])
def test_weights_function_may_return_any_magnitude(magnitude):
    model = nearkin.RadiusNeighborsRegressor(2, weights=lambda d: d * 0 + magnitude)
    with pytest.warns(UserWarning, match="no neighbors"):
        predictions = model.fit([[0], [1]], [10.25, 20.5]).predict([[9], [0], [3], [9]])
    assert_array_equal(predictions, [np.nan, 15.375, 20.5, np.nan])
    with pytest.warns(UserWarning, match="no neighbors"):
        assert np.isnan(model.predict([[9]]))


def test_empty_list_of_classes_adds_none():
    model = nearkin.KNeighborsClassifier(1).partial_fit(X[:2], [4, 7], classes=[])
    assert_array_equal(model.classes_, [4, 7], strict=True)


def test_groups_with_missing_values_raise():
    with pytest.raises(InputError, match="groups has missing values"):
        nearkin.KNeighborsRegressorCV().fit(X, TARGETS, groups=[None, "a", "b"] * 100)
