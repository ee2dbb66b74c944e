"""Saving, histories, item filters, evaluation and lists for all users."""

import io
import json
import shutil
from pathlib import Path

import polars as pl
import pytest

from nearkin import Recommender, read_table
from nearkin.cli import recommend

EXAMPLES = Path(__file__).parents[2] / "examples"
RATINGS = pl.read_csv(EXAMPLES / "ratings.csv")
TIMED_RATINGS = RATINGS.with_columns(timestamp=10**9 + pl.int_range(156) * 37 % 156 * 86_400)
BASE_COMMAND = "recommend ratings.csv --items films.csv"


@pytest.fixture(autouse=True)
def copy_film_examples(tmp_path):
    for name in ("ratings.csv", "films.csv"):
        shutil.copy(EXAMPLES / name, tmp_path)


@pytest.mark.parametrize("method", ["", "--user-based -k 3", "--events"])
def test_saved_recommender_gives_same_output_with_titles(nearkin, method):
    assert nearkin(f"{BASE_COMMAND} {method} --save saved").status == 0
    RATINGS.filter(user="ada").write_csv("ada.csv")
    for action in ("--user Ada", "--like 101 --like 102", "--all-users", "--history ada.csv"):
        expected = nearkin(f"{BASE_COMMAND} {method} {action}").rows
        assert nearkin(f"recommend saved {action}").rows == expected
    assert expected == nearkin("recommend saved --user ada").rows


def test_recommender_saved_from_python_is_usable(nearkin):
    Recommender().fit([(1, 2), (1, 2), (3, 4)], [0.5, 1.5, 0.5]).save("tuples.recommender")
    Path("names.csv").write_text("id,title\n0.5,Half\n1.5,More\n")
    rows = nearkin("recommend tuples.recommender --all-users --items names.csv").rows
    assert [(row["user"], row["title"], row["because"]) for row in rows] == [
        ("(3, 4)", "More", "Half")
    ]
    assert nearkin("recommend tuples.recommender --user", "(3, 4)").get_column("item") == ["1.5"]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "xlsx"])
def test_all_users_are_written_in_batches(nearkin, monkeypatch, suffix):
    expected = Recommender().fit(*RATINGS).recommend(RATINGS["user"].unique().sort(), 3)
    batch_sizes, recommend_batch = [], Recommender.recommend

    def record_batch(self, users, n):
        batch_sizes.append(len(users) * n)
        return recommend_batch(self, users, n)

    monkeypatch.setattr(recommend, "MAX_BATCH_ROWS", 16)
    monkeypatch.setattr(Recommender, "recommend", record_batch)
    assert nearkin(f"recommend ratings.csv --all-users -n 3 -o all.{suffix}").status == 0
    assert read_table(f"all.{suffix}").drop("score").rows() == expected.drop("score").rows()
    assert max(batch_sizes) == 15


def test_ids_stay_text_in_output_files(nearkin):
    Path("few.csv").write_text(
        f"user,item\n=1+1,{10**18 + 1}\n007,{10**18 + 1}\n007,{10**18 + 3}\n"
    )
    for name in ("all.csv", "all.xlsx"):
        nearkin(f"recommend few.csv --all-users -o {name}")
        assert read_table(name).drop("score").rows() == [("=1+1", 10**18 + 3, 10**18 + 1)]
    assert "\n'=1+1," in Path("all.csv").read_text()


@pytest.mark.parametrize(
    "text",
    [
        "film_id,rating\n101,5\n108,1\n999,5\n",
        "Stars;Movie ID\n4;101\n1;108\n6;101\n",
        "101,5\n108,1\n",
        "title,rating\nthe last orbit (2011),5\n108,\n",
    ],
)
def test_history_file_matches_library(nearkin, text):
    Path("history.csv").write_text(text)
    expected = Recommender().fit(*RATINGS).recommend_for_history({101: 5, 108: 1})
    actual = nearkin(f"{BASE_COMMAND} --history history.csv")
    assert actual.get_column("item") == expected["item"].cast(pl.String).to_list()
    assert list(map(float, actual.get_column("score"))) == pytest.approx(expected["score"], 1e-3)
    assert ('"999"' in actual.err) == ("999" in text)


@pytest.mark.parametrize(
    "text",
    [
        "104\n105\n",
        "film_id\n104\n\n105\n999\n",
        "A Year on Titan (2019)\r\nthe quiet moon (2021)\r\n",
        'Unknown, The\n"A Year on Titan (2019)"\n105\n',
        "price,film_id,stock\n101,104,1\n102,105,2\n",
    ],
)
def test_item_files_filter_lists(nearkin, monkeypatch, text):
    Path("two.txt").write_bytes(text.encode())
    full_list = nearkin(f"{BASE_COMMAND} --user ada").rows
    assert nearkin(f"{BASE_COMMAND} --user ada --allowed-items two.txt").rows == full_list[:2]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert nearkin(f"{BASE_COMMAND} --user ada -n 3 --excluded-items -").rows == full_list[2:5]


@pytest.mark.parametrize("text", ["", "film_id\n"])
def test_empty_item_file_lists_no_item(nearkin, text):
    Path("none.csv").write_text(text)
    command = f"{BASE_COMMAND} --all-users"
    assert nearkin(f"{command} --excluded-items none.csv").rows == nearkin(command).rows
    assert nearkin(f"{command} --allowed-items none.csv").out == "user,item,title,score,because\n"


def test_history_with_only_empty_ratings_marks_items_as_seen(nearkin):
    Path("history.csv").write_text("film_id,rating\n101,\n102,\n")
    result = nearkin(f"{BASE_COMMAND} --history history.csv -n 20")
    assert set(result.get_column("score")) == {"0.0"}
    assert {"101", "102"}.isdisjoint(result.get_column("item"))


def test_first_item_of_list_is_not_taken_as_header(nearkin):
    Path("shop.csv").write_text("user,item\n1,book\n1,pen\n1,ink\n1,tea\n2,tea\n")
    Path("sold.txt").write_text("book\npen\n")
    pl.DataFrame({"book": ["pen"]}).write_excel("sold.xlsx")
    for name in ("sold.txt", "sold.xlsx"):
        result = nearkin(f"recommend shop.csv --user 2 --excluded-items {name}")
        assert result.get_column("item") == ["ink"]


@pytest.mark.parametrize(
    ("text", "expected", "note"),
    [
        ("1984\nDune\n", ["040", "1984"], '"1984" as a title'),
        ("1984\n003\n", ["002", "040"], '"1984" as an ID'),
        ("2\n40.0\n", ["003", "1984"], ""),
    ],
)
def test_item_file_may_have_numeric_titles_and_reformatted_ids(nearkin, text, expected, note):
    titles = {"001": "Emma", "002": "1984", "003": "Dune", "040": "Ulysses", "1984": "Beloved"}
    rows = [f"ann,{item},{title}\n" for item, title in titles.items()]
    Path("books.csv").write_text("".join(["user,item,title\n", "bob,001,Emma\n", *rows]))
    Path("sold.txt").write_text(text)
    result = nearkin("recommend books.csv --user bob --excluded-items sold.txt")
    assert sorted(result.get_column("item")) == expected
    assert note in result.err


DATES = pl.from_epoch("timestamp").dt.date()


@pytest.mark.parametrize(
    ("column", "has_header", "options", "is_by_time"),
    [
        (pl.col("timestamp"), True, "", True),
        (pl.col("timestamp"), False, "", True),
        (pl.col("timestamp").alias("created_at"), True, "", True),
        (DATES.alias("when"), True, "", True),
        (pl.col("timestamp").alias("step"), True, "--time-column step", True),
        (pl.col("timestamp"), True, "--random-split", False),
        (DATES.min().over("film_id").alias("released"), True, "", False),
    ],
)
def test_evaluation_is_by_time_where_there_are_times(
    nearkin, column, has_header, options, is_by_time
):
    table = TIMED_RATINGS.select(*RATINGS.columns, column)
    table.reverse().write_csv("timed.csv", include_header=has_header)
    times = TIMED_RATINGS["timestamp"] if is_by_time else None
    expected = Recommender(5).evaluate(*RATINGS, times=times, n=3, test_fraction=0.3).to_dict()
    command = f"recommend timed.csv --evaluate -k 5 -n 3 --test-fraction 0.3 {options}"
    actual = json.loads(nearkin(f"{command} --json").out)
    assert (actual.pop("cutoff") is None) == (expected.pop("cutoff") is None)
    assert actual == expected
    assert f"{expected['baseline_ndcg']:.3f}" in nearkin(command).out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("saved --user ada --user-based", "already fitted: pass --user-based"),
        ("saved --user ada --decimal ,", "none was given"),
        ("saved --user adda", 'saved has no user "adda" (did you mean "ada"?)'),
        ("saved --evaluate", "needs the table of ratings"),
        ("saved --save saved", "never replaces"),
        ("empty.recommender --user ada", "not a nearkin recommender"),
        ("ratings.csv --all-users -o ratings.csv", "never replaces"),
        ("ratings.csv --all-users -o out --save ./out", "both name"),
        ("ratings.csv --all-users --save all.csv", "not a table"),
        ("ratings.csv --save other -o all.csv", "--output applies only with"),
        ("ratings.csv --evaluate --save other", "only part of the rows"),
        ("ratings.csv --user ada --json", "--json applies only with --evaluate"),
        ("ratings.csv --user ada -k 0", "-k must be a positive integer"),
        ("ratings.csv --evaluate --test-fraction 0", "--test-fraction must be above 0"),
        ("ratings.csv --evaluate --time-column rating", "which is in use"),
        ("ratings.csv --history ratings.csv", "several users"),
        ("ratings.csv --history films.csv --allowed-items absent", "cannot read absent"),
        ("ratings.csv --user ada --excluded-items applicants.csv", "which column"),
        ("ratings.csv --user ada --excluded-items other.csv", "none of the rated items"),
    ],
)
def test_invalid_arguments_are_reported(nearkin, line, message):
    Recommender().fit(*RATINGS).save("saved")
    Path("empty.recommender").touch()
    Path("other.csv").write_text("item\n1\n2\n")
    result = nearkin(f"recommend {line}")
    assert (result.status, result.out) == (1, "")
    assert message in result.err
