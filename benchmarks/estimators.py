"""Regression, radius search, graphs, tuning and every metric, against the fastest baseline.

Run as `python -m benchmarks.estimators [--only SECTION ...] [--data DIRECTORY]`.
"""

import argparse
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy.sparse import random_array
from scipy.spatial import cKDTree
from sklearn import neighbors
from sklearn.model_selection import GridSearchCV
lazy import faiss
lazy from pykdtree.kdtree import KDTree

import nearkin
from benchmarks.libraries import CPU_COUNT
from benchmarks.timing import configure_blas, measure_best_time, print_comparison
from benchmarks.workloads import generate_clusters, load_table_workload

MAX_TREE_FEATURES = 10  # Up to here the fastest baselines are trees; above, it is faiss.
SECTIONS = ["searches", "haversine", "tuning", "metrics"]


def compare_functions(case, function, **baselines) -> None:
    """Time nearkin's `function` and each baseline, and print a table row."""
    seconds = measure_best_time(function)
    baseline_seconds = {name: measure_best_time(run, 0) for name, run in baselines.items()}
    print_comparison(case, seconds, baseline_seconds)


def build_baseline_searches(train_data, queries, k) -> dict:
    """Return the fastest baselines for this many features, as functions that return indices."""

    def search_ckdtree():
        return cKDTree(train_data, balanced_tree=False).query(queries, k, workers=CPU_COUNT)[1]

    if train_data.shape[1] <= MAX_TREE_FEATURES:
        return {
            "pykdtree": lambda: KDTree(train_data).query(queries, k)[1],
            "cKDTree": search_ckdtree,
        }
    return {"faiss": lambda: faiss.knn(queries.astype("f4"), train_data.astype("f4"), k)[1]}


def benchmark_regression(rng, row_count, feature_count, query_count) -> None:
    workload = generate_clusters(rng, row_count, feature_count, query_count, center_std=1.0, k=10)
    train_data, queries = workload.train_data, workload.queries
    targets, regressor = train_data.sum(axis=1), nearkin.KNeighborsRegressor(workload.k)
    baselines = {
        name: lambda search=search: targets[search()].mean(axis=1)
        for name, search in build_baseline_searches(train_data, queries, workload.k).items()
    }
    compare_functions(
        f"regression, {workload}",
        lambda: regressor.fit(train_data, targets).predict(queries),
        **baselines,
    )


def benchmark_radius(rng, row_count, feature_count, query_count, neighbor_count=20) -> None:
    """Search the radius within which the median query has `neighbor_count` rows."""
    workload = generate_clusters(rng, row_count, feature_count, query_count, center_std=1.0)
    train_data, queries = workload.train_data, workload.queries
    distances, _ = (
        nearkin.NearestNeighbors().fit(train_data).kneighbors(queries[:500], neighbor_count)
    )
    radius = float(np.median(distances[:, -1]))

    def search_estimator(module):
        estimator = module.NearestNeighbors(n_jobs=CPU_COUNT).fit(train_data)
        return estimator.radius_neighbors(queries, radius)

    def search_faiss():
        index = faiss.IndexFlatL2(feature_count)
        index.add(train_data.astype("f4"))
        return index.range_search(queries.astype("f4"), radius**2)

    def search_ckdtree():
        tree = cKDTree(train_data, balanced_tree=False)
        return tree.query_ball_point(queries, radius, workers=CPU_COUNT)

    use_tree = feature_count <= MAX_TREE_FEATURES
    compare_functions(
        f"radius with {neighbor_count:,} neighbors, {row_count:,} x {feature_count}, "
        f"{query_count:,} queries",
        partial(search_estimator, nearkin),
        sklearn=partial(search_estimator, neighbors),
        **({"cKDTree": search_ckdtree} if use_tree else {"faiss": search_faiss}),
    )


def benchmark_graph(rng, row_count, feature_count) -> None:
    data = generate_clusters(rng, row_count, feature_count, 0, center_std=1.0).train_data
    compare_functions(
        f"graph, {row_count:,} x {feature_count}, k=10",
        partial(nearkin.kneighbors_graph, data, 10, mode="distance"),
        **build_baseline_searches(data, data, 11),  # Their results include the row itself.
    )


def benchmark_classifier(case, options, train_data, labels, queries) -> None:
    """Compare KNeighborsClassifier(**options) with scikit-learn's."""

    def fit_predict(module):
        classifier = module.KNeighborsClassifier(**options, n_jobs=CPU_COUNT)
        return classifier.fit(train_data, labels).predict(queries)

    seconds, baseline_seconds = (
        measure_best_time(partial(fit_predict, module), 0) for module in (nearkin, neighbors)
    )
    case = "{}, {:,} x {:,}".format(case, *train_data.shape)
    print_comparison(case, seconds, {"sklearn": baseline_seconds})


def benchmark_haversine(rng, data_directory) -> None:
    features = ["latitude", "longitude"]
    workload = load_table_workload(rng, data_directory, "world_cities", features=features)
    train_data, queries = np.radians(workload.train_data), np.radians(workload.queries)
    options = {"metric": "haversine"}
    benchmark_classifier("haversine, world_cities", options, train_data, workload.labels, queries)


def benchmark_tuning(rng, row_count) -> None:
    workload = generate_clusters(rng, row_count, 20, 0, center_std=0.5, cluster_count=3)
    X, y = workload.train_data, workload.labels
    grid = {"n_neighbors": range(1, 31), "weights": ["uniform", "distance"]}
    classifier = nearkin.KNeighborsClassifierCV(**grid, cv=5, scoring="accuracy")
    baseline = GridSearchCV(neighbors.KNeighborsClassifier(), grid)
    seconds = measure_best_time(lambda: classifier.fit(X, y))
    baseline_seconds = timeit.timeit(lambda: baseline.fit(X, y), number=1)
    scores = f"best scores {classifier.best_score_:.6f} and {baseline.best_score_:.6f}"
    case = f"60 settings, 5 folds, {row_count:,} x 20 ({scores})"
    print_comparison(case, seconds, {"GridSearchCV": baseline_seconds})


def compute_manhattan_distance(a, b):
    return np.abs(a - b).sum()


def generate_metric_cases(rng, row_count, feature_count):
    """Yield a name, estimator options, training data and queries for each metric and algorithm."""
    total_count = row_count + row_count // 40
    data = generate_clusters(rng, total_count, feature_count, 0, center_std=1.0).train_data + 4
    is_missing = rng.random(data.shape) < 0.1 * (np.arange(feature_count) > 0)
    plain_metrics = ["chebyshev", "sqeuclidean", "correlation", "canberra", "braycurtis"]
    function = compute_manhattan_distance
    cases = [
        *((name, {"metric": name}, data) for name in plain_metrics),
        *((f"minkowski {p}", {"p": p}, data) for p in (1.5, 3)),
        ("weighted minkowski", {"metric_params": {"w": rng.random(feature_count)}}, data),
        ("seuclidean", {"metric": "seuclidean", "metric_params": {"V": data.var(axis=0)}}, data),
        (
            "mahalanobis",
            {"metric": "mahalanobis", "metric_params": {"VI": np.linalg.inv(np.cov(data.T))}},
            data[::4],
        ),
        ("hamming", {"metric": "hamming"}, data.round()),
        ("nan_euclidean", {"metric": "nan_euclidean"}, np.where(is_missing, np.nan, data)),
        *((name, {"metric": name}, data > 4) for name in ("jaccard", "russellrao", "yule")),
        ("callable", {"metric": function}, data[::10]),
        ("callable, ball_tree", {"metric": function, "algorithm": "ball_tree"}, data[::4]),
        *((name, {"algorithm": name}, data) for name in ("kd_tree", "ball_tree", "brute")),
    ]
    sparse = random_array((total_count, 200 * feature_count), density=0.005, format="csr", rng=rng)
    cases += [(f"sparse {name}", {"metric": name}, sparse) for name in ("euclidean", "manhattan")]
    for name, options, matrix in cases:
        query_count = matrix.shape[0] // 41
        yield name, options, matrix[query_count:], matrix[:query_count]
    disjoint = random_array((total_count, 1_000_000), density=3e-6, format="csr", rng=rng)
    yield "sparse cosine, most rows tied", {"metric": "cosine"}, disjoint[500:], disjoint[:500]
    distances = rng.random((3000, 3000))
    yield "precomputed", {"metric": "precomputed"}, distances, distances


def benchmark_metrics(rng, row_count, feature_count) -> None:
    for name, options, train_data, queries in generate_metric_cases(rng, row_count, feature_count):
        labels = rng.integers(3, size=train_data.shape[0])
        benchmark_classifier(name, options, train_data, labels, queries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument(
        "--data", type=Path, default="data", help="the directory of world_cities.csv.gz"
    )
    options = parser.parse_args()
    configure_blas()
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    if "searches" in options.only:
        for benchmark in (benchmark_regression, benchmark_radius):
            benchmark(rng, 300_000, 3, 60_000)
            benchmark(rng, 60_000, 40, 6_000)
        benchmark_radius(rng, 20_000, 3, 300, neighbor_count=4000)
        benchmark_radius(rng, 20_000, 30, 300, neighbor_count=4000)
        benchmark_graph(rng, 200_000, 3)
        benchmark_graph(rng, 30_000, 40)
    if "haversine" in options.only:
        benchmark_haversine(rng, options.data)
    if "tuning" in options.only:
        benchmark_tuning(rng, 12_000)
    if "metrics" in options.only:
        benchmark_metrics(rng, 20_000, 4)
        benchmark_metrics(rng, 10_000, 40)


if __name__ == "__main__":
    main()
