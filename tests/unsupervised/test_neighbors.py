import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from nearkin import InputError, find_neighbors
from nearkin.unsupervised import neighbors as neighbors_module

CUSTOMERS = {
    "customer_id": ["C1", "C2", "C3", "C4", "C5", "C6"],
    "name": ["Ann Lee", "Bob Ray", "ann lee", "Cy Young", "Di Wu", "Ed Poe"],
    "age": [30, 30, 30, 41, 52, 63],
}


def generate_mixed_table(row_count, seed, level_count=3):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "x": rng.normal(size=row_count),
            "y": rng.normal(size=row_count) * 1000,
            "kind": [f"kind {chr(0x4E00 + i)}" for i in rng.integers(level_count, size=row_count)],
        }
    )


def compute_expected_distances(reference, queries):
    numbers = [table.select("x", "y").to_numpy() for table in (queries, reference)]
    squares = cdist(*(each / numbers[1].std(axis=0) for each in numbers), "sqeuclidean")
    return np.sqrt(
        squares + 2 * (queries["kind"].to_numpy()[:, None] != reference["kind"].to_numpy())
    )


def list_pairs(result):
    return result.select("row", "neighbor").rows()


@pytest.mark.parametrize("level_count", [3, 100, 900])
def test_neighbors_equal_brute_force_on_scaled_and_one_hot_columns(level_count):
    reference = generate_mixed_table(1500, 0, level_count)
    queries = generate_mixed_table(40, 1, level_count + 2)
    result = find_neighbors(reference, queries, k=4, categorical="kind")
    expected = compute_expected_distances(reference, queries)
    assert result.columns == ["row", "rank", "neighbor", "distance"]
    assert result["rank"].to_list() == [1, 2, 3, 4] * 40
    assert result["neighbor"].to_list() == (expected.argsort()[:, :4].ravel() + 1).tolist()
    np.testing.assert_allclose(result["distance"], np.sort(expected)[:, :4].ravel())


@pytest.mark.parametrize("options", [{"radius": 0.4}, {"k": 3}, {"k": 2, "radius": 0.1}])
def test_own_rows_with_duplicates_equal_brute_force_in_small_chunks(monkeypatch, options):
    monkeypatch.setattr(neighbors_module, "MAX_CHUNK_PAIRS", 500)
    table = generate_mixed_table(150, 0).sample(400, with_replacement=True, seed=0)
    distances = compute_expected_distances(table, table)
    np.fill_diagonal(distances, np.inf)
    expected = [
        (row + 1, neighbor + 1)
        for row, each in enumerate(distances)
        for neighbor in each.argsort(kind="stable")[: options.get("k")]
        if each[neighbor] <= options.get("radius", np.inf)
    ]
    assert list_pairs(find_neighbors(table, **options)) == expected


def test_coordinates_give_kilometers_under_any_column_names_and_order():
    rng = np.random.default_rng(0)
    stores, customers = (rng.uniform([-80, -180], [80, 180], (n, 2)) for n in (300, 50))
    reference = {"store": range(1, 301), "lng": stores[:, 1], "lat": stores[:, 0]}
    queries = {"Latitude": customers[:, 0], "Longitude": customers[:, 1]}
    expected = haversine_distances(np.radians(customers), np.radians(stores)) * 6371.0088
    result = find_neighbors(reference, queries, k=1)
    assert result["neighbor"].to_list() == (expected.argmin(axis=1) + 1).tolist()
    np.testing.assert_allclose(result["distance"], expected.min(axis=1))
    for radius in result["distance"].head(10):
        assert radius in find_neighbors(reference, queries, radius=radius)["distance"]


def test_row_with_a_missing_coordinate_is_neither_query_nor_neighbor(caplog):
    table = {"lat": [10, None, 11, 50], "lon": [10, 10, 10, 10]}
    assert list_pairs(find_neighbors(table, k=1)) == [(1, 3), (3, 1), (4, 3)]
    assert list_pairs(find_neighbors(table, table, k=1)) == [(1, 1), (3, 3), (4, 4)]
    assert "Skipped 1 row" in caplog.text
    assert find_neighbors(table, {"lat": [None], "lon": [1]}).is_empty()


def test_duplicates_differ_in_their_id_but_not_in_their_name():
    assert list_pairs(find_neighbors(CUSTOMERS, radius=0)) == [(1, 3), (3, 1)]
    result = find_neighbors(CUSTOMERS, radius=0, id="Customer_ID", show="name")
    assert result.row(0) == (1, 1, "C3", 0.0, "Ann Lee", "ann lee")


@pytest.mark.parametrize(
    "query",
    [{"name": "Ann Lee Jones", "age": 30}, {"name": "Cy Young", "age": None}, {"name": "Zed"}],
)
def test_unseen_word_or_missing_number_is_no_duplicate(query):
    assert find_neighbors(CUSTOMERS, [query], radius=0).is_empty()
    assert len(find_neighbors(CUSTOMERS, [{"name": "Cy Young", "age": 41}], radius=0)) == 1


def test_vectors_are_compared_by_cosine_without_their_text():
    vectors = np.random.default_rng(0).normal(size=(30, 5)) + 1
    table = pl.DataFrame({"text": [f"a b c {i}" for i in range(30)], "embedding": vectors})
    expected = np.sort(cdist(vectors, vectors, "cosine"))[:, 1]
    np.testing.assert_allclose(find_neighbors(table, k=1)["distance"], expected)


def test_shuffling_the_reference_changes_no_tied_neighbor():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"key": rng.permutation(200), "a": rng.integers(4, size=200) / 10})
    queries, shuffled = {"a": [0.0, 0.15]}, table.sample(fraction=1, shuffle=True, seed=1)
    assert find_neighbors(table, queries, id="key").equals(
        find_neighbors(shuffled, queries, id="key")
    )


def test_k_above_the_row_count_returns_every_other_row():
    assert len(find_neighbors({"x": [0.5, 1.5, 4.0]}, k=10)) == 6
    assert find_neighbors({"x": [0.5]}).is_empty()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"radius": float("nan")}, "radius must be"),
        ({"id": "age", "use": "age"}, "both id and use"),
        ({"metric": "chebyshev"}, "cannot be compared"),
        ({"scale": "z"}, "scale must be"),
        ({"queries": {"ages": [1]}, "use": "age"}, 'did you mean "ages"'),
        ({"queries": {"other": [1]}}, "has no column"),
        ({"show": "town"}, 'no column "town"'),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(InputError, match=message):
        find_neighbors(CUSTOMERS, **options)
