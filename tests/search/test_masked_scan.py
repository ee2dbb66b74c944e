"""The float32 scan for nan_euclidean prunes no neighbor."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

from nearkin.backends.masked_scan import MaskedScanBackend
from nearkin.search import Index, resolve_metric

METRIC = resolve_metric("nan_euclidean")


def generate_incomplete_dataset(kind, seed, row_count, feature_count, missing_fraction):
    rng = np.random.default_rng(seed)
    return [
        np.where(rng.random(part.shape) < missing_fraction, np.float32("nan"), part)
        for part in oracle.generate_dataset(kind, seed, row_count, feature_count, 12)
    ]


def assert_exact(queries, rows, k):
    index = Index(rows, METRIC, algorithm="masked_scan")
    distances, neighbors = oracle.search_knn(queries, rows, k, "nan_euclidean")
    has_k_neighbors = np.isfinite(distances[:, -1])
    actual = index.search_knn(queries[has_k_neighbors], k)
    assert_array_equal(actual[1], neighbors[has_k_neighbors])
    assert_array_equal(actual[0], distances[has_k_neighbors])


@pytest.mark.usefixtures("each_target")
def test_neighbors_equal_oracle_on_hard_data():
    for seed, kind in enumerate(oracle.DATA_GENERATORS):
        for feature_count, missing_fraction, k in [(3, 0.5, 1), (19, 0.1, 7), (41, 0.8, 70)]:
            dataset = generate_incomplete_dataset(kind, seed, 500, feature_count, missing_fraction)
            assert_exact(*dataset, k)


@pytest.mark.parametrize("shift", [1e3, 1e7, 1e16, 1e100])
def test_far_queries_and_far_minority_of_rows_are_exact(shift):
    queries, rows = generate_incomplete_dataset("normal", 0, 600, 6, 0.2)
    assert_exact(queries + shift, rows, 5)
    rows[::3] += shift
    assert_exact(queries + shift, rows, 5)


@pytest.mark.parametrize("kind", ["one_decimal", "offset", "scales"])
def test_row_exactly_at_the_radius_is_included(kind):
    queries, rows = generate_incomplete_dataset(kind, 0, 900, 9, 0.2)
    distances = np.array([oracle.compute_distances(row, rows, "nan_euclidean") for row in queries])
    radii = np.sort(distances)[:, 600]
    result = Index(rows, METRIC, algorithm="masked_scan").search_radius(queries, radii, None, True)
    assert_array_equal(result.row_indices, np.nonzero(distances <= radii[:, None])[1])


def test_planner_selects_the_scan():
    index = Index(generate_incomplete_dataset("normal", 0, 2000, 9, 0.2)[1], METRIC)
    index.build()
    assert isinstance(index._segments[0].built_plan.backend, MaskedScanBackend)
