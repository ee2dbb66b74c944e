import pickle
import sys
from importlib import import_module

import numpy as np
import pytest
import sklearn.impute
import sklearn.neighbors
from imblearn import combine, over_sampling, under_sampling
from numpy.testing import assert_allclose
from sklearn.cluster import DBSCAN, HDBSCAN, OPTICS, MeanShift, SpectralClustering
from sklearn.datasets import make_classification
from sklearn.feature_selection import mutual_info_regression
from sklearn.manifold import TSNE, Isomap, LocallyLinearEmbedding
from sklearn.semi_supervised import LabelSpreading

import nearkin
from nearkin.search import Index

X, y = make_classification(120, 5, weights=[0.75], class_sep=0.5, random_state=0)
SAMPLERS = [
    over_sampling.SMOTE(random_state=0),
    over_sampling.ADASYN(random_state=0),
    over_sampling.BorderlineSMOTE(random_state=0),
    under_sampling.CondensedNearestNeighbour(random_state=0),
    under_sampling.EditedNearestNeighbours(),
    under_sampling.NearMiss(),
    under_sampling.NeighbourhoodCleaningRule(),
    under_sampling.OneSidedSelection(random_state=0),
    under_sampling.TomekLinks(),
    combine.SMOTEENN(random_state=0),
]
TASKS = {
    "DBSCAN": lambda: DBSCAN(0.9, min_samples=4).fit_predict(X),
    "HDBSCAN": lambda: HDBSCAN(copy=True).fit_predict(X),
    "OPTICS": lambda: OPTICS().fit(X).core_distances_,
    "MeanShift": lambda: MeanShift(bin_seeding=True).fit_predict(X),
    "TSNE": lambda: TSNE(perplexity=5, max_iter=250, random_state=0).fit_transform(X[:30]),
    "Isomap": lambda: Isomap().fit(X).dist_matrix_,
    "Isomap_on_integers": lambda: Isomap().fit((X * 5000).astype(np.int16)).dist_matrix_,
    "LocallyLinearEmbedding": lambda: LocallyLinearEmbedding().fit(X).reconstruction_error_,
    "SpectralClustering": lambda: SpectralClustering(
        2, affinity="nearest_neighbors", random_state=0
    ).fit_predict(X),
    "LabelSpreading": lambda: (
        LabelSpreading("knn").fit(X, np.where(X[:, 0] > 0, y, -1)).predict_proba(X + 0.1)
    ),
    "mutual_info": lambda: mutual_info_regression(X.round(), X[:, 0], random_state=0),
} | {type(each).__name__: lambda each=each: each.fit_resample(X, y)[0] for each in SAMPLERS}


@pytest.fixture(autouse=True)
def unpatch_afterwards():
    yield
    nearkin.unpatch_sklearn()


@pytest.fixture
def import_source(tmp_path, monkeypatch):
    """Return a function that imports its text as a new module."""
    names = []
    monkeypatch.syspath_prepend(tmp_path)

    def write_and_import(source):
        names.append(f"patched_module_{len(names)}")
        (tmp_path / f"{names[-1]}.py").write_text(source)
        sys.path_importer_cache.pop(str(tmp_path), None)
        return import_module(names[-1])

    yield write_and_import
    for name in names:
        del sys.modules[name]


@pytest.mark.parametrize("name", TASKS)
def test_patched_library_searches_with_nearkin_for_the_same_result(name, monkeypatch):
    calls, search = [], Index.search

    def record_search(*arguments):
        calls.append(name)
        search(*arguments)

    monkeypatch.setattr(Index, "search", record_search)
    expected = TASKS[name]()
    assert not calls
    nearkin.patch_sklearn()
    assert_allclose(TASKS[name](), expected, 1e-9, 1e-12)
    assert calls


@pytest.mark.parametrize("name", ["CondensedNearestNeighbour", "OneSidedSelection"])
def test_sampler_that_checks_the_class_accepts_an_estimator_without_the_patch(name):
    actual, expected = (
        getattr(under_sampling, name)(n_neighbors=module.KNeighborsClassifier(1), random_state=0)
        for module in (nearkin, sklearn.neighbors)
    )
    assert_allclose(actual.fit_resample(X, y)[0], expected.fit_resample(X, y)[0])


def test_unpatch_restores_modules_imported_before_and_after_the_patch(import_source):
    source, original = "from sklearn.neighbors import KDTree", sklearn.neighbors.KDTree
    earlier = import_source(source)
    nearkin.patch_sklearn()
    later = import_source(source)
    explicit = import_source("import sklearn\nfrom nearkin import KDTree")
    nearkin.patch_sklearn()
    assert earlier.KDTree is later.KDTree is sklearn.neighbors.KDTree is nearkin.KDTree
    assert sklearn.impute.KNNImputer is nearkin.KNNImputer
    nearkin.unpatch_sklearn()
    assert earlier.KDTree is later.KDTree is sklearn.neighbors.KDTree is original
    assert explicit.KDTree is nearkin.KDTree is not original
    assert sklearn.impute.KNNImputer is not nearkin.KNNImputer


def test_subclass_that_calls_its_base_by_name_keeps_working(import_source):
    source = """
from sklearn.neighbors import NearestNeighbors
class Subclass(NearestNeighbors):
    def fit(self, X):
        return NearestNeighbors.fit(self, X)
"""
    earlier = import_source(source)
    nearkin.patch_sklearn()
    later = import_source(source)
    assert earlier.Subclass().fit(X).kneighbors(X)[1][7, 0] == 7
    nearkin.unpatch_sklearn()
    assert later.Subclass().fit(X).kneighbors(X)[1][7, 0] == 7


def test_objects_pickle_across_the_patch():
    original = sklearn.neighbors.KNeighborsClassifier().fit(X, y)
    nearkin.patch_sklearn()
    pickles = [
        pickle.dumps(each)
        for each in (original, sklearn.neighbors.KNeighborsClassifier().fit(X, y))
    ]
    restored = pickle.loads(pickles[0])
    nearkin.unpatch_sklearn()
    assert type(restored) is type(original)
    assert (pickle.loads(pickles[1]).predict(X) == restored.predict(X)).all()
