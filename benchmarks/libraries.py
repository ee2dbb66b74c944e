"""Fit plus predict in each library.

Each `run_` function classifies a workload's queries, and returns a function from a query count to
the neighbor indices of the first queries, for checking. Each imports its library when called, so a
process loads only the one that it times. (`lazy import` needs Python 3.15; see `fit_predict`.)
"""

import os
from collections.abc import Callable
from importlib import import_module

import numpy as np

from benchmarks.workloads import Workload

CPU_COUNT = os.process_cpu_count()

type NeighborGetter = Callable[[int], np.ndarray]


class UnsupportedWorkloadError(Exception):
    """The library does not support the workload's metric or number of features."""


def _fit_predict(estimator, workload: Workload) -> NeighborGetter:
    estimator.fit(workload.train_data, workload.labels).predict(workload.queries)
    return lambda count: estimator.kneighbors(workload.queries[:count], return_distance=False)


def _compute_majority_vote(workload: Workload, neighbors: np.ndarray) -> NeighborGetter:
    """Vote in NumPy, so that the time of a search-only library includes the prediction."""
    query_count, class_count = len(neighbors), int(workload.labels.max()) + 1
    bins = workload.labels[neighbors] + np.arange(query_count)[:, None] * class_count
    votes = np.bincount(bins.ravel(), minlength=query_count * class_count)
    votes.reshape(-1, class_count).argmax(1)
    return lambda count: neighbors[:count]


def _normalize_for_cosine(workload: Workload) -> list[np.ndarray]:
    """Return the training data and queries. On unit rows, cosine and Euclidean rank alike."""
    matrices = [workload.train_data, workload.queries]
    if workload.metric != "cosine":
        return matrices
    return [matrix / np.linalg.norm(matrix, axis=1, keepdims=True) for matrix in matrices]


def _convert_for_faiss(workload: Workload) -> list[np.ndarray]:
    """Return the training data and queries as float32, normalized if the metric is cosine."""
    is_cosine = workload.metric == "cosine"
    matrices = [
        np.array(matrix, np.float32, copy=is_cosine or None)
        for matrix in (workload.train_data, workload.queries)
    ]
    if is_cosine:
        for matrix in matrices:
            import_module("faiss").normalize_L2(matrix)
    return matrices


def run_nearkin(workload: Workload) -> NeighborGetter:
    classifier = import_module("nearkin").KNeighborsClassifier
    return _fit_predict(classifier(workload.k, metric=workload.metric), workload)


def run_sklearn(workload: Workload, algorithm: str = "auto") -> NeighborGetter:
    classifier = import_module("sklearn.neighbors").KNeighborsClassifier
    estimator = classifier(
        workload.k, metric=workload.metric, algorithm=algorithm, n_jobs=CPU_COUNT
    )
    return _fit_predict(estimator, workload)


def run_sklearn_other(workload: Workload) -> NeighborGetter:
    """Run scikit-learn with the algorithm that its "auto" does not select."""
    if workload.metric == "cosine":
        raise UnsupportedWorkloadError
    return run_sklearn(workload, "brute" if workload.train_data.shape[1] <= 15 else "kd_tree")


def run_sklearnex(workload: Workload) -> NeighborGetter:
    classifier = import_module("sklearnex.neighbors").KNeighborsClassifier
    return _fit_predict(classifier(workload.k, metric=workload.metric, n_jobs=CPU_COUNT), workload)


def run_faiss(workload: Workload) -> NeighborGetter:
    faiss = import_module("faiss")
    metric = {
        "euclidean": faiss.METRIC_L2,
        "manhattan": faiss.METRIC_L1,
        "cosine": faiss.METRIC_INNER_PRODUCT,
    }[workload.metric]
    train_data, queries = _convert_for_faiss(workload)
    return _compute_majority_vote(workload, faiss.knn(queries, train_data, workload.k, metric)[1])


def run_faiss_panorama(workload: Workload) -> NeighborGetter:
    if workload.metric == "manhattan":
        raise UnsupportedWorkloadError
    train_data, queries = _convert_for_faiss(workload)
    feature_count = train_data.shape[1]
    level_count = min(8, max(feature_count // 8, 1))
    description = f"PCA{feature_count},FlatL2Panorama{level_count}"
    index = import_module("faiss").index_factory(feature_count, description)
    index.train(train_data)
    index.add(train_data)
    return _compute_majority_vote(workload, index.search(queries, workload.k)[1])


def run_pykdtree(workload: Workload) -> NeighborGetter:
    if workload.metric == "manhattan" or workload.train_data.shape[1] > 127:
        raise UnsupportedWorkloadError
    train_data, queries = _normalize_for_cosine(workload)
    tree = import_module("pykdtree.kdtree").KDTree(train_data)
    return _compute_majority_vote(workload, tree.query(queries, workload.k)[1])


def run_nanoflann(workload: Workload) -> NeighborGetter:
    metric = "l1" if workload.metric == "manhattan" else "l2"
    tree = import_module("pynanoflann").KDTree(workload.k, metric=metric)
    train_data, queries = _normalize_for_cosine(workload)
    tree.fit(train_data)
    return _compute_majority_vote(workload, tree.kneighbors(queries, n_jobs=CPU_COUNT)[1])


def run_ckdtree(workload: Workload) -> NeighborGetter:
    train_data, queries = _normalize_for_cosine(workload)
    tree = import_module("scipy.spatial").cKDTree(train_data, balanced_tree=False)
    p = 1 if workload.metric == "manhattan" else 2
    neighbors = tree.query(queries, workload.k, p=p, workers=CPU_COUNT)[1]
    return _compute_majority_vote(workload, neighbors)


# Fastest first on the data that suits each group.
HIGH_DIMENSION_BASELINES = {
    "faiss": run_faiss,
    "sklearnex": run_sklearnex,
    "sklearn": run_sklearn,
    "faiss_panorama": run_faiss_panorama,
}
LOW_DIMENSION_BASELINES = {
    "pykdtree": run_pykdtree,
    "ckdtree": run_ckdtree,
    "nanoflann": run_nanoflann,
    "sklearn_other": run_sklearn_other,
}
BASELINES = HIGH_DIMENSION_BASELINES | LOW_DIMENSION_BASELINES
LIBRARIES = {"nearkin": run_nearkin} | BASELINES
