"""Warm latency of single queries and small datasets. Run as `python -m benchmarks.latency`."""

from functools import partial

import numpy as np
from sklearn import neighbors
lazy import faiss

import nearkin
from benchmarks.libraries import LIBRARIES
from benchmarks.timing import configure_blas, measure_best_time, print_comparison
from benchmarks.workloads import generate_clusters, generate_embeddings, generate_uneven_scales


def benchmark_single_prediction(rng) -> None:
    workload = generate_clusters(rng, 1500, 19, 1, center_std=1.0, cluster_count=7)
    classifiers = [
        module.KNeighborsClassifier().fit(workload.train_data, workload.labels)
        for module in (nearkin, neighbors)
    ]
    seconds, baseline_seconds = (
        measure_best_time(partial(classifier.predict, workload.queries), 2)
        for classifier in classifiers
    )
    case = "predict one row, fitted on 1,500 x 19"
    print_comparison(case, seconds, {"scikit-learn": baseline_seconds})


def benchmark_tiny_dataset(rng) -> None:
    workload = generate_clusters(rng, 350, 2, 150, cluster_count=4)

    def fit_predict(module):
        classifier = module.KNeighborsClassifier().fit(workload.train_data, workload.labels)
        return classifier.predict(workload.queries)

    seconds, baseline_seconds = (
        measure_best_time(partial(fit_predict, module), 2) for module in (nearkin, neighbors)
    )
    print_comparison("fit 350 x 2, predict 150", seconds, {"scikit-learn": baseline_seconds})


def benchmark_small_datasets(rng) -> None:
    workloads = [
        ("clusters", generate_clusters(rng, 1500, 64, 500, center_std=0.7, cluster_count=10)),
        ("uneven scales", generate_uneven_scales(rng, 1500, 500)),
        ("uneven scales", generate_uneven_scales(rng, 5000, 1500)),
    ]
    for name, workload in workloads:
        seconds = {
            library: measure_best_time(partial(LIBRARIES[library], workload), 0.5)
            for library in ("nearkin", "faiss", "sklearn", "pykdtree")
        }
        print_comparison(f"fit and predict, {name}, {workload}", seconds.pop("nearkin"), seconds)


def benchmark_single_query(rng) -> None:
    workload = generate_embeddings(rng, 100_000, 384, 1)
    estimator = nearkin.NearestNeighbors(n_neighbors=10).fit(workload.train_data)
    index = faiss.IndexFlatL2(384)
    index.add(workload.train_data)
    seconds = measure_best_time(lambda: estimator.kneighbors(workload.queries))
    baseline_seconds = measure_best_time(lambda: index.search(workload.queries, 10))
    print_comparison("one query, fitted on 100,000 x 384", seconds, {"faiss": baseline_seconds})


def main() -> None:
    configure_blas()
    rng = np.random.default_rng(0)
    benchmark_single_prediction(rng)
    benchmark_tiny_dataset(rng)
    benchmark_small_datasets(rng)
    benchmark_single_query(rng)


if __name__ == "__main__":
    main()
