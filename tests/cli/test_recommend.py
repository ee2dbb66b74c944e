import shutil
from pathlib import Path

import polars as pl
import pytest

from nearkin import Recommender

EXAMPLES = Path(__file__).parents[2] / "examples"
RATINGS = pl.read_csv(EXAMPLES / "ratings.csv")
BASE_COMMAND = "recommend ratings.csv --items films.csv"


@pytest.fixture(autouse=True)
def copy_film_examples(tmp_path):
    for name in ("ratings.csv", "films.csv"):
        shutil.copy(EXAMPLES / name, tmp_path)


def compute_expected_items(*columns, **options):
    listed = Recommender(**options).fit(*RATINGS.select(*columns)).recommend("ada")
    return listed["item"].cast(pl.String).to_list()


def test_user_list_matches_library_and_has_titles_and_reasons(nearkin):
    result = nearkin(f"{BASE_COMMAND} --user ada")
    assert result.get_column("item") == compute_expected_items(pl.all())
    assert result.rows[0] == {
        "item": "104",
        "title": "A Year on Titan (2019)",
        "score": "1.357",
        "because": "Cold Engines (2008)",
    }
    assert 'users in "user", items in "film_id", ratings in "rating"' in result.err


def test_events_and_user_based_options_select_method(nearkin):
    assert nearkin(f"{BASE_COMMAND} --user Ada --events").get_column(
        "item"
    ) == compute_expected_items("user", "film_id")
    by_users = nearkin(f"{BASE_COMMAND} --user ada --user-based -n 4").get_column("item")
    assert by_users == compute_expected_items(pl.all(), user_based=True)[:4]


@pytest.mark.parametrize("query", ["The Last Orbit (2011)", " the last  ORBIT (2011)", "101"])
def test_like_accepts_id_or_title_in_any_case(nearkin, query):
    assert set(nearkin(f"{BASE_COMMAND} -n 2 --like", query).get_column("item")) == {"102", "103"}


@pytest.mark.parametrize("query", ["last orbit", "Lats Orbit, The", "TheLastOrbit(2011)"])
def test_misspelled_title_gets_suggestion(nearkin, query):
    result = nearkin(f"{BASE_COMMAND} --like", query)
    assert (result.status, result.out) == (1, "")
    assert 'did you mean "The Last Orbit (2011)"?' in result.err


@pytest.mark.parametrize(
    "names",
    [
        ["User-ID", "ISBN", "Book-Rating"],
        ["CustomerID", "Stock Code", "Stars"],
        ["Nutzer", "Werk", "Note"],
        ["who", "movie", "rating"],
    ],
)
def test_columns_are_detected_by_name_or_order(nearkin, names):
    table = RATINGS.rename(dict(zip(RATINGS.columns, names, strict=True))).with_row_index("n")
    table.with_columns(time=10**9 + pl.col("n")).reverse().write_csv("other.csv", separator=";")
    result = nearkin("recommend other.csv --items films.csv --user ada")
    assert result.rows == nearkin(f"{BASE_COMMAND} --user ada").rows


def test_file_without_header_is_read_by_column_order(nearkin):
    RATINGS.with_columns(time=10**9).write_csv(
        "headerless.tsv", include_header=False, separator="\t"
    )
    assert nearkin("recommend headerless.tsv --user ada").get_column(
        "item"
    ) == compute_expected_items(pl.all())


def test_price_is_used_as_rating_only_if_specified(nearkin):
    RATINGS.select(price="rating", product="film_id", customer="user").write_csv("sales.csv")
    assert nearkin("recommend sales.csv --user ada").get_column("item") == compute_expected_items(
        "user", "film_id"
    )
    rated = nearkin("recommend sales.csv --user ada --rating-column price")
    assert rated.get_column("item") == compute_expected_items(pl.all())


def test_titles_are_read_from_ratings_file(nearkin):
    RATINGS.join(pl.read_csv("films.csv"), on="film_id").write_csv("joined.csv")
    assert (
        nearkin("recommend joined.csv --user ada").rows
        == nearkin(f"{BASE_COMMAND} --user ada").rows
    )


def test_rows_with_missing_values_are_dropped_and_counted(nearkin):
    Path("missing.csv").write_text(Path("ratings.csv").read_text() + ",101,5\nada,104,\n")
    result = nearkin("recommend missing.csv --user ada")
    assert result.get_column("item") == compute_expected_items(pl.all())
    assert "Left out 2 of 158 rows" in result.err


def test_letter_case_distinguishes_codes_but_not_names(nearkin):
    Path("typed.csv").write_text(Path("ratings.csv").read_text().replace("ada,", "Ada.,", 1))
    result = nearkin("recommend typed.csv --user ada")
    assert result.rows == nearkin("recommend ratings.csv --user ada").rows
    assert '"Ada." for "ada"' in result.err
    Path("codes.csv").write_text("user,item\n1,xKq\n1,xkQ\n2,xKq\n")
    assert nearkin("recommend codes.csv --user 2").get_column("item") == ["xkQ"]


def test_ids_keep_leading_zeros_and_titles_are_escaped(nearkin):
    Path("few.csv").write_text("user,item,liked\n1,007,yes\n1,7,yes\n2,007,yes\n3,8,no\n")
    Path("names.csv").write_text("code,name\n7,=1+1\n007,Bond\n")
    result = nearkin("recommend few.csv --items names.csv --user 2")
    assert [(row["item"], row["title"], row["because"]) for row in result.rows] == [
        ("7", "'=1+1", "Bond"),
        ("8", "8", ""),
    ]
    assert "just popular" in result.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ratings.csv", "or --like ITEM; or --save FILE; or --evaluate"),
        ("ratings.csv --user ada --like 101", "give only one of --user ID"),
        ("ratings.csv --user adda", 'ratings.csv has no user "adda" (did you mean "ada"?)'),
        ("ratings.csv --like 999", 'ratings.csv has no item "999"\n'),
        ("ratings.csv --user ada --item-column flim_id", 'did you mean "film_id"'),
        ("ratings.csv --user ada --item-column user --user-column user", "different columns"),
        ("ratings.csv --user ada --events --rating-column rating", "either --events"),
        ("ratings.csv --user ada --events --feedback counts", "either --events or --feedback"),
        ("both.csv --user 1 --user-column user_id --feedback counts", "give --rating-column"),
        ("ratings.csv --user nobody --user ada", 'has no user "nobody"'),
        ("ratings.csv --items duplicates.csv --like Twin", "give one of the IDs 101, 102"),
        ("ratings.csv --items duplicates.csv --like New", 'no user in ratings.csv has "New"'),
        ("ratings.csv --items both.csv --user ada", "none of the rated items"),
        ("both.csv --user ada", "set --user-column to"),
        ("grid.csv --user ada", "cannot tell which column"),
        ("sparse.csv --user ada", "cannot tell which column"),
    ],
)
def test_invalid_arguments_are_reported(nearkin, line, message):
    Path("duplicates.csv").write_text("id,title\n101,Twin\n102,Twin\n200,New\n")
    Path("grid.csv").write_text("user,Jaws,Alien,Up\nada,1,2,3\nben,1,2,3\n")
    Path("sparse.csv").write_text("name,Jaws,Up,Heat\nada,5,4,\nben,4,,3\ncy,,4,3\n")
    Path("both.csv").write_text("user_id,customer_id,item\n1,2,3\n")
    result = nearkin(f"recommend {line}")
    assert (result.status, result.out) == (1, "")
    assert message in result.err


@pytest.mark.parametrize(
    "names", [("Película", "ID de usuario", "Valoración"), ("Код товара", "Покупатель", "Оценка")]
)
def test_spanish_and_russian_column_names_are_detected(nearkin, tmp_path, names):
    rows = "tea;Ann;5 stars\nmilk;Ann;4 stars\ntea;Bob;1 star\n"
    (tmp_path / "rated.csv").write_text(";".join(names) + "\n" + rows, "utf-8")
    result = nearkin("recommend rated.csv --user Bob")
    assert result.get_column("item") == ["milk"] and "3 ratings" in result.err


@pytest.mark.parametrize(
    ("option", "values", "names"),
    [
        ("user", ["ben", "ada"], ["ben", "ada"]),
        (
            "like",
            ["102", "The Last Orbit (2011)"],
            ["Signal from Vesta (2015)", "The Last Orbit (2011)"],
        ),
    ],
)
def test_repeated_option_gives_one_list_for_each_value(nearkin, option, values, names):
    expected_rows = [
        {option: name} | row
        for value, name in zip(values, names, strict=True)
        for row in nearkin(f"{BASE_COMMAND} -n 3 --{option}", value).rows
    ]
    actual = nearkin(f"{BASE_COMMAND} -n 3", *(f"--{option}={value}" for value in values))
    assert actual.rows == expected_rows
    assert list(actual.rows[0])[:3] == [option, "item", "title"]


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("stars", "", ""),
        ("stars", "--feedback counts", "a"),
        ("plays", "--rating-column plays", "a"),
        ("plays", "--rating-column plays --feedback ratings", ""),
    ],
)
def test_low_value_is_a_reason_only_as_a_count(nearkin, name, options, reason):
    Path("few.csv").write_text(f"user,item,{name}\nann,a,5\nann,b,5\nbob,a,1\n")
    result = nearkin(f"recommend few.csv --user bob {options}")
    assert result.get_column("because") == [reason]
    assert ("as counts" in result.err) == (options == "--rating-column plays")
