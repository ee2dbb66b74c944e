"""Values of numbers, durations and dates, in training columns and in new rows."""

import random
from datetime import datetime, time, timedelta

import polars as pl
import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from nearkin import InputError, read_table
from nearkin.tables import Table, dates, open_table
from nearkin.tables.ambiguity import ParseContext
from nearkin.tables.table import resolve_batches


@pytest.fixture(autouse=True)
def fixed_year(monkeypatch):
    monkeypatch.setattr(dates, "get_current_year", lambda: 2027)


def parse_cells(cells, **options):
    return open_table(pl.DataFrame({"x": cells}), **options).parse_column("x").to_list()


def infer_schema(cells, **options):
    table = open_table(pl.DataFrame({"x": cells}), **options)
    return table.infer_type("x"), table.infer_format("x")


def parse_new_cells(training_cells, cells, **options):
    table = open_table(pl.DataFrame({"x": cells}), **options)
    return table.parse_column("x", *infer_schema(training_cells)).to_list()


def create_batches(*batch_cells, delimiter="\t"):
    """Return the batches of a one-column source, and a list that counts the source's reads."""
    context, reads = ParseContext(), []

    def read_batches():
        reads.append(1)
        for cells in batch_cells:
            frame, row_numbers = pl.DataFrame({"x": cells}), range(1, len(cells) + 1)
            yield Table("batches", frame, row_numbers, context=context, delimiter=delimiter)

    return resolve_batches(read_batches), reads


@pytest.fixture
def write_file(tmp_path):
    def write(text):
        (tmp_path / "table.csv").write_text(text)
        return tmp_path / "table.csv"

    return write


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1e3", " 2 ", "+3", ".5", "-1,5E-2"], [1000, 2, 3, 0.5, -0.015]),
        (["1,234.5", "1,234", "12,34,567", "1'234.50"], [1234.5, 1234, 1234567, 1234.5]),
        (["1.234,5", "1.234", "2,125", "1.234.567"], [1234.5, 1234, 2.125, 1234567]),
        (["1 234,5", "1\xa0234", "1\u202f234\u202f567"], [1234.5, 1234, 1234567]),
        (["1.250", "2", "NA"], [1.25, 2, None]),
        (["45.000", "900", " 1.250"], [45, 900, 1.25]),
        (["1.250 kg", "2 kg"], [1.25, 2]),
        (["1.200 €", "900 €"], [1200, 900]),
        (["$1,200", "$900"], [1200, 900]),
        (["$3.499", "$3"], [3.499, 3]),
        (["1,234", "12,34,567"], [1234, 1234567]),
        (["5 MW", "7MW"], [5, 7]),
        (["16 GB", "8gb"], [16, 8]),
        (["inf", "-inf", "1", "2"], [None, None, 1, 2]),
        (["$1,200", "-$3.50", "$-4", "($5)", "6", "$ (7)"], [1200, -3.5, -4, -5, 6, -7]),
        (["$5", "6", "7", "8"], [5, 6, 7, 8]),
        (["1.200 €", "3,50€", "€ 4"], [1200, 3.5, 4]),
        (["1 200 руб.", "35,5 руб."], [1200, 35.5]),  # noqa: RUF001
        (["12.3%", "7 %", "-1%", "0"], [0.123, 0.07, -0.01, 0]),
        (["80 kg", "75.5kg", "0"], [80, 75.5, 0]),
        (["1 lb", "2 lbs"], [1, 2]),
        (["\u22123", "4-", "(5.5)", "\uff11\uff12"], [-3, -4, -5.5, 12]),
        (["18:30", "6:15 pm", "12:00:36 AM"], [18.5, 18.25, 0.01]),
        (["48:30", "7:15"], [48.5, 7.25]),
        (["0:45:00", "101:30:00"], [0.75, 101.5]),
        (["0:04.5", "45:00", "1:30:00"], [0.00125, 0.75, 1.5]),
        (["1", "?", "NA", "n/a", "-", "#DIV/0!", " ", "NaN", None], [1] + [None] * 8),
    ],
)
def test_numbers_are_parsed(cells, expected):
    assert parse_cells(cells) == expected
    assert parse_cells(cells * 1_100) == expected * 1_100


@seed(0)
@given(
    cents=st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=20),
    marks=st.sampled_from([",.", ".,", " ,", " .", "'."]),
    template=st.sampled_from(["{}", "${}", "{} €", " {} "]),
)
def test_numbers_round_trip_in_any_convention(cents, marks, template):
    translation = str.maketrans(",.", marks)
    cells = [template.format(f"{cent / 100:,.2f}".translate(translation)) for cent in cents]
    assert parse_cells(cells) == [cent / 100 for cent in cents]


def test_one_cell_with_another_mark_does_not_rescale_the_column():
    assert parse_cells(["1.250"] * 50 + ["1,5"]) == [1.25] * 50 + [1.5]
    with pytest.raises(InputError, match=r'row 1, column "x": "1,250".*decimal='):
        parse_cells(["1,250"] * 50 + ["1.5"])


@pytest.mark.parametrize(
    "cells",
    [
        ["45:00", "1:30:00"],
        ["45:00", "1:30:00", "2:00:00"],
        ["15:00", "22:30", "1:30:00"],
    ],
)
def test_mixed_duration_formats_need_the_option(cells):
    with pytest.raises(InputError, match=r'row \d, column "x".*durations='):
        parse_cells(cells)
    minutes = int(cells[0][:2])
    assert parse_cells(cells, durations="m:ss")[0] == minutes / 60
    assert parse_cells(cells, durations="h:mm")[0] == minutes
    assert 1.5 in parse_cells(cells, durations="m:ss")


def test_duration_format_is_stored():
    schema = infer_schema(["45:00", "1:30:00"], durations="m:ss")
    assert open_table({"x": ["30:00"]}).parse_column("x", *schema).to_list() == [0.5]
    with pytest.raises(InputError, match='train with durations="m:ss"'):
        parse_new_cells(["45:00"], ["1:30:00"], durations="m:ss")


@pytest.mark.parametrize(
    "cells",
    [
        ["31/01/2024", "01/02/2024"],
        ["1/31/24", "2/1/24"],
        ["31.01.2024", "1.2.2024"],
        ["2024/1/31", "2024-02-01"],
        ["31 Jan 2024", "1-Feb-24"],
        ["January 31st, 2024", "Feb 1 2024"],
        ["Wednesday, January 31, 2024", "Thu, 01 Feb 2024 00:00:00 GMT"],
        ["31 de enero de 2024", "1 февраля 2024"],
        ["2024-01-31T00:00:00Z", "2024-02-01 05:30:00+05:30"],
        ["1/31/2024 12:00 AM", "2024-01-31 19:00:00.000-0500"],
    ],
)
def test_dates_are_parsed(cells):
    assert parse_cells([*cells, "NA"]) == [datetime(2024, 1, 31), datetime(2024, 2, 1), None]


@pytest.mark.parametrize("date_format", ["%d %b %Y", "%d %B %Y", "%B %d, %Y"])
def test_every_month_name_is_parsed(date_format):
    expected = [datetime(2024, month, 5) for month in range(1, 13)]
    assert parse_cells([day.strftime(date_format) for day in expected]) == expected


@pytest.mark.parametrize(
    "years",
    [
        [1968, 1969, 1990],
        [1968],
        [1935, 1990],
        [1930, 1968, 2010],
        [1940, 1945],
        list(range(1920, 1961)),
        list(range(1929, 2027)),
        list(range(1995, 2031)),
        [2026, 2028, 2033],
    ],
)
@pytest.mark.parametrize("date_format", ["%d/%m/%y", "%d-%b-%y", "%d.%m.%y %H:%M"])
def test_two_digit_years_get_one_century_window(years, date_format):
    expected = [datetime(year, 3, 15) for year in years]
    assert parse_cells([day.strftime(date_format) for day in expected]) == expected


@pytest.mark.parametrize(
    ("name", "years", "has_note"),
    [
        ("due", [2028, 2033, 2037], True),
        ("due", [1930, 1968, 2010], True),
        ("due", [1968, 2010], False),
        ("DateOfBirth", [1928, 1933, 1937], False),
        ("born", [1929, 1930], False),
    ],
)
def test_century_that_the_cells_do_not_show_is_reported(name, years, has_note):
    table = open_table({name: [f"15/03/{year % 100}" for year in years]})
    assert table.to_frame()[name].dt.year().to_list() == years
    notes = [note for note in table.notes if "century" in note]
    assert [f"a date in {years[0]}" in note for note in notes] == [True] * has_note


def test_serial_date_before_1927_is_a_date():
    assert parse_new_cells(["1920-01-31"], [5000]) == [datetime(1913, 9, 8)]


def test_decimal_commas_between_commas_are_not_overridden_by_the_delimiter(write_file):
    table = open_table(write_file('x,y\n1.250,a\n"2,5",b\n'))
    with pytest.raises(InputError, match=r'"1\.250".*contradict'):
        table.parse_column("x", *infer_schema(["3,5"]))


def test_leap_days_with_two_digit_years_are_parsed():
    assert parse_cells(["29/02/00", "29/02/68"]) == [datetime(2000, 2, 29), datetime(1968, 2, 29)]


def test_stored_century_window_is_independent_of_the_clock(monkeypatch):
    schema = infer_schema(["15/03/68", "15/03/99"])
    monkeypatch.setattr(dates, "get_current_year", lambda: 2070)
    assert open_table({"x": ["15/03/50"]}).parse_column("x", *schema)[0].year == 1950


@pytest.mark.parametrize(
    ("training_cells", "cell", "expected"),
    [
        (["1.5"], "1.250", 1.25),
        (["1.5"], "2,5", 2.5),
        (["1,234.5"], "1,250", 1250),
        (["1.234,5"], "1.250", 1250),
        (["1.234,5"], "1,250", 1.25),
        (["1.234,5"], 1.25, 1.25),
        (["18%"], 0.25, 0.25),
        (["18%", "120%"], 1.3, 1.3),
        ([0.18, 0.5, float("nan"), float("nan"), float("nan")], "25%", 0.25),
        (["$18"], "0.25", 0.25),
        ([18], "$25", 25),
        (["80 kg"], "75 KGS", 75),
        (["80 kg"], 75, 75),
        (["18:30"], time(6, 15), 6.25),
        ([timedelta(hours=2)], "6:15", 6.25),
        (["1", "about 2", "3", "4"], "two", None),
        (["1 kg", "2 g", "3 kg", "4 kg"], "5 g", None),
        (["31/01/2024"], "01/02/2024", datetime(2024, 2, 1)),
        (["01/31/2024"], "01/02/2024", datetime(2024, 1, 2)),
        (["01/31/2024"], "31/01/2024", datetime(2024, 1, 31)),
        (["15/03/68", "15/03/90"], "15/03/35", datetime(1935, 3, 15)),
        (["1922-03-15", "1960-03-15"], "15/03/25", datetime(1925, 3, 15)),
        ([datetime(2026, 1, 1)], "15/03/30", datetime(2030, 3, 15)),
    ],
)
def test_new_cell_is_parsed_by_the_training_format(training_cells, cell, expected):
    assert parse_new_cells(training_cells, [cell]) == [expected]


@pytest.mark.parametrize(
    ("training_cells", "cells", "message"),
    [
        (["1", "2"], ["two"], "is not a number.*with the option missing"),
        (["1", "2"], ["inf"], "is not a number.*with the option missing"),
        (["1", "2"], [float("inf")], "is not a number.*with the option missing"),
        (["3", "40"], ["6 months"], 'unit "month", but the column has no unit'),
        (["5 kg"], ["500 g"], 'unit "g", but the column has the unit "kg"'),
        (["1 kg", "2 g", "3 kg", "4 kg"], ["5 lb"], 'unit "lb"'),
        (["$5"], ["€5"], 'unit "€"'),
        (["70 €"], ["1.200 €", "900 €"], "decimal="),
        (["5 mW"], ["5 MW"], 'unit "MW"'),
        (["5 MPa"], ["5 mPa"], 'column has the unit "MPa"'),
        (["5 MB"], ["5 Mb"], 'unit "Mb"'),
        (["18%"], [25.0, 0.1, 0.2], "write 25% or 0.25"),
        ([18], ["25%"], "write 25, not 25%"),
        (["45322"], ["2024-01-31"], "day counts"),
        (["48:10"], ["1:02:10"], "durations="),
        (["1:02:10"], ["59:30"], "durations="),
        (["1", "2"], ["1,250"], "decimal="),
        (["1.5"], ["1,250", "2,5"], "contradict.*decimal="),
        (["1,5"], ["1.250", "2.5"], "contradict.*decimal="),
        (["1", "2"], ["1.250", "2,5"], "decimal="),
        (["31/01/2024"], ["01/02/2024", "1/31/2024"], "contradict.*dates="),
    ],
)
def test_new_cell_that_conflicts_with_the_format_raises(training_cells, cells, message):
    with pytest.raises(InputError, match=f'row 1, column "x": .*{message}'):
        parse_new_cells(training_cells, cells)


def test_option_overrides_the_training_format():
    assert parse_new_cells(["1.5"], ["1,250", "2,5"], decimal=",") == [1.25, 2.5]
    assert parse_new_cells(["31/01/24"], ["01/02/24"], dates="month-first")[0].month == 1


@pytest.mark.parametrize(
    ("text", "option", "expected"),
    [
        ("x;y\n1.234;a\n", {"decimal": ","}, 1234),
        ("x\ty\n1,234\ta\n", {"decimal": ","}, 1.234),
        ("x\ty\n1.234\t0,5\n", {"decimal": "."}, 1.234),
        ("x,y\n01/02/2024,a\n", {"dates": "day-first"}, datetime(2024, 2, 1)),
    ],
)
def test_ambiguous_cell_raises_naming_the_option(write_file, text, option, expected):
    with pytest.raises(InputError, match=f'row 1, column "x".*{min(option)}='):
        read_table(write_file(text))
    assert read_table(write_file(text), **option)["x"][0] == expected


@pytest.mark.parametrize("option", ["decimal", "dates", "durations"])
def test_invalid_option_value_raises(option):
    with pytest.raises(InputError, match=f'"other" is not valid: specify {option}='):
        read_table({"x": [1]}, **{option: "other"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('x,y\n"1,234",a\n', 1234),
        ("x,y\n1.234,a\n", 1.234),
        ('x,y\n1.234,"0,5"\n', 1.234),
        ("x;y\n1,234;a\n", 1.234),
        ("x;y\n1.234;0,5\n", 1234),
        ("x;y\n1.234;0.5\n", 1.234),
        ("x,y\n01/02/2024,31/01/2024\n", datetime(2024, 2, 1)),
    ],
)
def test_delimiter_or_other_columns_resolve_an_ambiguous_cell(write_file, text, expected):
    assert read_table(write_file(text))["x"][0] == expected


def test_delimiter_resolves_a_mark_that_training_never_had(write_file):
    table = open_table(write_file("x;y\n1,250;a\n"))
    assert table.parse_column("x", *infer_schema(["1.5"]))[0] == 1.25
    assert table.parse_column("x", *infer_schema(["1,234.5"]))[0] == 1250


def test_evidence_in_the_last_batch_resolves_the_first():
    batches, reads = create_batches(["01/02/2024"], ["03/02/2024"], ["31/01/2024"])
    assert [batch.parse_column("x")[0].month for batch in batches] == [2, 2, 1]
    assert len(reads) == 2


def test_source_is_read_once_if_the_first_batch_has_evidence():
    batches, reads = create_batches(["1,250", "2,5"], ["1,250"])
    assert [batch.parse_column("x")[0] for batch in batches] == [1.25, 1.25]
    assert len(reads) == 1


@pytest.mark.parametrize("step", [1, -1])
def test_contradiction_between_batches_raises(step):
    schema = infer_schema(["1.5"])
    batches, _ = create_batches(*[["1.250"], ["2,5"]][::step])
    with pytest.raises(InputError, match=r'"1\.250".*contradict'):
        [batch.parse_column("x", *schema) for batch in batches]


ROUND_COUNT = 40
CELL_POOLS = [
    ["1.250", "1,250", "2", "2.5", "2,5", "1.234,5", "1,234.5", "0", "-200", "NA", "x", "$1,250"],
    ["5 kg", "7 kgs", "9 g", "1.250 kg", "5%", "150%", "0.5", "25", "$3", "6 months", "10k", ""],
    ["48:10", "9:30", "1:02:10", "6:15 pm", "1:23.4", "2", "45", "-", "soon"],
    ["01/02/24", "31/01/68", "01/31/2024", "2024-03-04", "5 Jan 30", "45322", "2019", "?"],
    ["NA", "EU", "eu ", "7", "7.0", "-200,0", "yes", "null", "Ko\u0308ln"],
]


@pytest.mark.parametrize("pool", CELL_POOLS)
def test_value_of_a_new_cell_is_independent_of_the_other_cells(pool):
    rng, comparison_count = random.Random(0), 0
    for _ in range(ROUND_COUNT):
        options = rng.choice([{}, {"missing": -200}])
        training_cells = rng.choices(rng.sample(pool, 2), k=6) + rng.choices(pool, k=1)
        cells = rng.sample(pool, 3)
        try:
            schema = infer_schema(training_cells, **options)
            values = open_table({"x": cells}, **options).parse_column("x", *schema)
        except InputError:
            continue
        for cell, expected in zip(cells, values, strict=True):
            try:
                actual = open_table({"x": [cell]}, **options).parse_column("x", *schema)[0]
            except InputError as error:  # Alone, the cell lacks the evidence of the others.
                assert "could have" in str(error)
            else:
                assert actual == expected, (training_cells, cells)
                comparison_count += 1
    assert comparison_count > ROUND_COUNT / 2


def test_likely_year_first_dates_raise_without_the_option():
    cells = ["24-01-31", "24-02-15", "23-12-01 18:30"]
    with pytest.raises(InputError, match=r"year first or last.*year-first"):
        parse_cells(cells)
    expected = [datetime(2024, 1, 31), datetime(2024, 2, 15), datetime(2023, 12, 1, 18, 30)]
    assert parse_cells(cells, dates="year-first") == expected
    assert parse_cells(cells, dates="day-first")[1] == datetime(2015, 2, 24)


@pytest.mark.parametrize("cells", [["31-01-24", "15-02-24"], ["24/01/20", "24/02/15"]])
def test_possibly_year_first_dates_are_reported(cells):
    table = open_table({"x": cells})
    assert table.parse_column("x")[0].day == int(cells[0][:2])
    assert "year-first" in table.notes[0]


@pytest.mark.parametrize("cells", [["31/01/24", "15/02/24"], ["31-01-98", "15-02-24"]])
def test_day_first_dates_have_no_note(cells):
    table = open_table({"x": cells})
    assert table.parse_column("x")[0].day == 31 and not table.notes


def test_year_first_order_is_inferred_and_applied_to_new_rows():
    cells = ["98-01-31", "03-02-01"]
    assert parse_cells(cells) == [datetime(1998, 1, 31), datetime(2003, 2, 1)]
    assert parse_new_cells(cells, ["01-02-03", "2001-02-03"]) == [datetime(2001, 2, 3)] * 2
    with pytest.raises(InputError, match="is not a date"):
        parse_new_cells(cells, ["01/02/2003"])
