"""Any sequence of operations on a VectorIndex agrees with a brute force over a dict."""

import pickle

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

from nearkin import VectorIndex, container

METRICS = ["euclidean", "cosine", "manhattan", "inner_product"]


def assert_search_is_exact(index, stored, queries, k, allowed_ids=None):
    """`stored` maps each ID to its vector, in the order in which they were added."""
    allowed = stored if allowed_ids is None else set(allowed_ids)
    ids = [key for key in stored if key in allowed]
    rows = np.array([stored[key] for key in ids]).reshape(-1, queries.shape[1])
    expected_distances, order = oracle.search_knn(queries, rows, k, index.metric)
    distances, neighbors = index.search(queries, k, allowed_ids)
    assert neighbors.tolist() == [[ids[row] for row in each] for each in order]
    assert_array_equal(distances, expected_distances)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("kind", "feature_count", "create_id"),
    [
        ("float32", 40, int),
        ("grid", 3, lambda number: f"é{number}"),
        ("clusters", 21, lambda number: (int(number) - 3000) << 40),
        ("duplicates", 12, int),
    ],
    ids=["float32", "grid", "clusters", "duplicates"],
)
def test_random_operations_agree_with_brute_force(
    metric, kind, feature_count, create_id, tmp_path, monkeypatch
):
    monkeypatch.setattr(container, "_MIN_MAPPED_BYTES", 100_000)
    rng = np.random.default_rng([METRICS.index(metric), feature_count])
    pool = oracle.DATA_GENERATORS[kind](rng, (6000, feature_count))
    index, stored = VectorIndex(metric), {}

    def draw_ids(count):
        start = rng.integers(6000 - count + 1)
        is_range = rng.random() < 0.3
        numbers = (
            range(start, start + count) if is_range else rng.choice(6000, count, replace=False)
        )
        return [create_id(number) for number in numbers]

    operations = ["add", "add", "add", "remove", "remove", "save", "pickle", "build"]
    for step, operation in enumerate(["add", *rng.choice(operations, 16)]):
        ids = draw_ids(int(rng.choice([1, 7, 60, 400, 3500])) if step else 2500)
        if operation == "add":
            vectors = pool[rng.integers(len(pool), size=len(ids))]
            index.add(vectors, ids)
            for key, vector in zip(ids, vectors, strict=True):
                stored.pop(key, None)
                stored[key] = vector
        elif operation == "remove":
            removed_count = sum(stored.pop(key, None) is not None for key in ids)
            assert index.remove(ids + ids[:2]) == removed_count
        elif operation == "save":
            index.save(tmp_path / "index")
            index = VectorIndex.load(tmp_path / "index")
        elif operation == "pickle":
            index = pickle.loads(pickle.dumps(index))
        else:
            index.build()
        assert len(index) == len(stored)
        assert index.ids.tolist() == list(stored)
        assert (ids[0] in index) == (ids[0] in stored)
        queries, k = (
            pool[rng.integers(len(pool), size=rng.choice([1, 3]))],
            rng.choice([1, 10, 130]),
        )
        assert_search_is_exact(index, stored, queries, k)
        assert_search_is_exact(index, stored, queries, k, 2 * draw_ids(rng.choice([5, 300, 3000])))
    assert_array_equal(index.get_vectors(list(stored)), list(stored.values()))
