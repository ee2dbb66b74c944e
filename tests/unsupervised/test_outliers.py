import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist

from nearkin import InputError, score_outliers


@pytest.fixture
def table():
    """Row 1 is an outlier in `b`, which otherwise follows `a`."""
    values = np.random.default_rng(0).normal(size=(300, 3))
    values[:, 1] = values[:, 0] + values[:, 1] / 10
    values[0] = 0, 7, 0
    return pl.DataFrame(values * [1, 1000, 1], ["a", "b", "c"])


def test_scores_equal_brute_force_on_standardized_columns(table):
    result = score_outliers(table.with_row_index("order_id"))
    scaled = table.to_numpy() / table.to_numpy().std(axis=0)
    all_distances = cdist(scaled, scaled)
    neighbors, distances = np.argsort(all_distances)[:, 1:21], np.sort(all_distances)[:, 1:21]
    k_distances = np.maximum(distances[:, -1], np.median(distances[:, -1]))
    densities = 1 / np.maximum(distances, k_distances[neighbors]).mean(axis=1)
    expected = densities[neighbors].mean(axis=1) / densities
    np.testing.assert_allclose(result.sort("row")["score"], expected, rtol=1e-8)
    assert result["score"].is_sorted(descending=True)
    assert result.row(0)[:5] == (0, *table.row(0), 1)
    assert result["differs_in"][0] == "b"


@pytest.mark.parametrize("copied_row", [(0.0, 0.0, 0.0), (-6.0, -6000.0, 6.0)])
def test_frequent_row_makes_no_outlier_of_itself_or_its_neighbors(table, copied_row):
    copies = pl.DataFrame([copied_row] * 300, table.columns, orient="row")
    result = score_outliers(pl.concat([table, table.head(1), copies]), n=2)
    assert result["row"].to_list() == [1, 301]


def test_ordinary_row_beside_a_tight_cluster_does_not_outrank_an_extreme_row(table):
    cluster = np.random.default_rng(1).normal(size=(60, 3)) * [1, 1000, 1] / 1000
    result = score_outliers(pl.concat([table, pl.DataFrame(cluster, table.columns)]))
    assert result["row"][0] == 1


def test_missing_values_make_no_outlier(table):
    extremes = table["a"].abs().arg_sort(descending=True).head(5)
    before = score_outliers(table).filter(pl.col("row").is_in((extremes + 1).to_list()))
    after = score_outliers(table.with_columns(table["b"].clone().scatter(extremes, None)))
    assert after.filter(pl.col("b").is_null())["score"].max() < 1.1 * before["score"].max()


def test_shuffling_rows_with_ties_changes_no_result(table):
    table = table.with_columns(pl.col("a", "c").round(), kind=pl.col("c") > 1).drop("b")
    shuffled = table.sample(fraction=1, shuffle=True, seed=0)
    assert score_outliers(table).drop("row").equals(score_outliers(shuffled).drop("row"))


def test_text_and_coordinates_are_scored():
    texts = [f"please send the {a} {b} report" for a in "abcde" for b in "fghij"]
    assert score_outliers({"text": [*texts, "win cash now ok"]})["row"][0] == 26
    across_date_line = {"lat": np.arange(12) / 10, "lon": [179.9, -179.9] * 5 + [179.9, 170]}
    assert score_outliers(across_date_line)["row"][0] == 12


@pytest.mark.parametrize(
    ("options", "message"), [({"n": 0}, "n must be"), ({"k": 300}, "needs at least 301")]
)
def test_invalid_options_raise(table, options, message):
    with pytest.raises(InputError, match=message):
        score_outliers(table, **options)


def test_rare_category_is_ranked_first():
    table = {"color": ["red", "tan", "blue"] * 40 + ["bleu"], "size": ["s", "l"] * 60 + ["s"]}
    assert score_outliers(table)["color"][0] == "bleu"
