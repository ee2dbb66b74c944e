"""Imputation, outliers, the trees and patched DBSCAN, against scikit-learn on all cores.

Run as `python -m benchmarks.sklearn_tasks [CASE ...]`. Each library runs in its own process.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import sklearn.impute
import sklearn.neighbors
from sklearn.cluster import DBSCAN

import nearkin
from benchmarks.libraries import CPU_COUNT
from benchmarks.timing import format_target_status, get_peak_memory, run_in_subprocess

WARM_UP_ROW_COUNT, MIN_SECONDS = 2000, 2.0
LARGE_SHAPE, MAX_LARGE_BYTES = (200_000, 20), 1e9


def generate_clusters(row_count, feature_count):
    """Return unit Gaussians around 20 centers, near enough for the clusters to overlap."""
    rng = np.random.default_rng(0)
    centers = 2 * rng.normal(size=(20, feature_count))
    return rng.normal(size=(row_count, feature_count)) + centers[rng.integers(20, size=row_count)]


def generate_incomplete(row_count, feature_count):
    rows = generate_clusters(row_count, feature_count)
    rows[np.random.default_rng(1).random(rows.shape) < 0.08] = np.nan
    return rows


def generate_coordinates(row_count):
    """Return latitudes and longitudes in radians."""
    return generate_clusters(row_count, 2) * [0.15, 0.3]


def impute_rows(rows):
    return sklearn.impute.KNNImputer().fit_transform(rows)


def score_outliers(rows):
    return sklearn.neighbors.LocalOutlierFactor(n_jobs=-1).fit(rows).negative_outlier_factor_


def cluster_rows(rows):
    return DBSCAN(eps=2.5, min_samples=10, n_jobs=-1).fit(rows).labels_


def query_tree(name, metric, rows):
    """Build on half of the rows, and query the others. scikit-learn's tree gets a thread a core."""
    train_data, queries = np.array_split(rows, 2)
    tree = getattr(sklearn.neighbors, name)(train_data, metric=metric)
    if type(tree).__module__.startswith("nearkin"):
        return tree.query(queries, 10)[0]
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        parts = pool.map(lambda part: tree.query(part, 10)[0], np.array_split(queries, CPU_COUNT))
        return np.concatenate(list(parts))


class Case(NamedTuple):
    description: str
    generate: Callable[[], np.ndarray]
    run: Callable[[np.ndarray], np.ndarray]
    min_speedup: float


CASES = {
    "imputer": Case(
        "KNNImputer, 15,000 x 24", partial(generate_incomplete, 15_000, 24), impute_rows, 10
    ),
    "outliers": Case(
        "LocalOutlierFactor, 40,000 x 24", partial(generate_clusters, 40_000, 24), score_outliers, 4
    ),
    "kd_tree": Case(
        "KDTree, 200,000 x 3",
        partial(generate_clusters, 400_000, 3),
        partial(query_tree, "KDTree", "euclidean"),
        3,
    ),
    "wide_kd_tree": Case(
        "KDTree, 30,000 x 16",
        partial(generate_clusters, 60_000, 16),
        partial(query_tree, "KDTree", "euclidean"),
        3,
    ),
    "ball_tree": Case(
        "BallTree, haversine, 50,000 x 2",
        partial(generate_coordinates, 100_000),
        partial(query_tree, "BallTree", "haversine"),
        3,
    ),
    "wide_ball_tree": Case(
        "BallTree, 30,000 x 16",
        partial(generate_clusters, 60_000, 16),
        partial(query_tree, "BallTree", "euclidean"),
        3,
    ),
    "dbscan": Case("DBSCAN, 60,000 x 12", partial(generate_clusters, 60_000, 12), cluster_rows, 3),
}


def measure_case(name, is_patched):
    """Return the seconds of the fastest of the runs that fill MIN_SECONDS, and the result."""
    if is_patched:
        nearkin.patch_sklearn()
    case, times = CASES[name], []
    rows = case.generate()
    case.run(rows[:WARM_UP_ROW_COUNT])
    while sum(times) < MIN_SECONDS:
        start = time.perf_counter()
        result = case.run(rows)
        times.append(time.perf_counter() - start)
    return min(times), result


def measure_large_imputation():
    """Return the seconds, and the peak resident bytes of the whole process."""
    imputer, rows = nearkin.KNNImputer(), generate_incomplete(*LARGE_SHAPE)
    start = time.perf_counter()
    assert not np.isnan(imputer.fit_transform(rows)).any()
    return time.perf_counter() - start, get_peak_memory()


def main():
    names = [*CASES, "large_imputer"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=names)
    for name in parser.parse_args().cases or names:
        if name not in CASES:
            seconds, peak_bytes = run_in_subprocess(measure_large_imputation)
            status = format_target_status(peak_bytes <= MAX_LARGE_BYTES)
            print(
                f"KNNImputer, {LARGE_SHAPE[0]:,} x {LARGE_SHAPE[1]}: {seconds:.1f} s, peak memory "
                f"{peak_bytes / 1e6:.0f} MB. Target {MAX_LARGE_BYTES / 1e9:g} GB: {status}"
            )
            continue
        seconds, actual = run_in_subprocess(measure_case, name, True)
        baseline_seconds, expected = run_in_subprocess(measure_case, name, False)
        case, speedup = CASES[name], baseline_seconds / seconds
        is_met = speedup >= case.min_speedup and np.allclose(actual, expected, 1e-9, 1e-9)
        print(
            f"{case.description}: nearkin {seconds:.3f} s, scikit-learn {baseline_seconds:.3f} s, "
            f"{speedup:.1f}x; results differ by at most {np.abs(actual - expected).max():.0e}. "
            f"Target {case.min_speedup}x: {format_target_status(is_met)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
