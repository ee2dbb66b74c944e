"""Counts within a radius equal the oracle's, also for a row exactly on the boundary."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

from nearkin.search import Index, resolve_metric


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "cosine"])
@pytest.mark.parametrize("feature_count", [1, 3, 8, 9])
def test_counts_equal_oracle(metric, feature_count):
    for seed, kind in enumerate(oracle.DATA_GENERATORS):
        queries, rows = oracle.generate_dataset(kind, seed, 700, feature_count, 9)
        distances = np.array([oracle.compute_distances(row, rows, metric) for row in queries])
        index = Index(rows, resolve_metric(metric), algorithm="kd_tree", leaf_size=5)
        boundaries = distances[:, 0]
        for radii in (boundaries, np.nextafter(boundaries, 0), 0 * boundaries, boundaries + np.inf):
            expected = (distances <= radii[:, None]).sum(axis=1)
            assert_array_equal(index.count_radius(queries, radii), expected, kind)


def test_haversine_counts_equal_the_listed_neighbors():
    rows = np.random.default_rng(0).integers(-12, 13, (600, 2)) * [np.pi / 24, np.pi / 12]
    index = Index(rows, resolve_metric("haversine"), algorithm="kd_tree")
    for radius in (0.0, np.pi / 12, 1.0, np.pi / 2, np.nextafter(np.pi, 0), np.pi, 7.0):
        expected = index.search_radius(rows, radius).counts
        assert_array_equal(index.count_radius(rows, radius), expected)
