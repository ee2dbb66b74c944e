"""Searches in which each query has thousands of neighbors, against scikit-learn.

Run as `python -m benchmarks.many_neighbors`. Times include `fit`.
"""

from functools import partial

import numpy as np
from scipy.sparse import csr_matrix, random_array
from sklearn import neighbors

import nearkin
from benchmarks.timing import configure_blas, measure_best_time, print_comparison

ROW_COUNT, QUERY_COUNT, CLASS_COUNT = 20_000, 500, 5


def compare_libraries(case, class_name, method, data, targets, **parameters) -> None:
    def fit_and_query(module):
        estimator = getattr(module, class_name)(n_jobs=-1, **parameters)
        return getattr(estimator.fit(data[:ROW_COUNT], targets), method)(data[ROW_COUNT:])

    seconds, baseline_seconds = (
        measure_best_time(partial(fit_and_query, module), 0.3) for module in (nearkin, neighbors)
    )
    print_comparison(case, seconds, {"scikit-learn": baseline_seconds})


def main() -> None:
    configure_blas()
    rng, total_count = np.random.default_rng(0), ROW_COUNT + QUERY_COUNT
    for feature_count in (3, 30, 200):
        data = rng.normal(size=(total_count, feature_count))
        radius = np.quantile(np.linalg.norm(np.diff(data, axis=0), axis=1), 0.2)
        case = f"a radius that holds a fifth of the rows, {feature_count} features"
        compare_libraries(case, "NearestNeighbors", "radius_neighbors", data, None, radius=radius)
    # About four values in a row, so that most queries share a feature with fewer than k rows.
    data = csr_matrix(random_array((total_count, 200_000), density=2e-5, rng=rng))
    labels = rng.integers(CLASS_COUNT, size=ROW_COUNT)
    for class_name in ("KNeighborsClassifier", "KNeighborsRegressor"):
        case = f"sparse cosine with all rows tied, {class_name}"
        compare_libraries(case, class_name, "predict", data, labels, metric="cosine")


if __name__ == "__main__":
    main()
