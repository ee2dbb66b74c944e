"""Which rows of a text file are data: headers, units, totals, remarks and empty rows."""

import io

import numpy as np
import polars as pl
import pytest

import nearkin
from nearkin import InputError, read_table
from nearkin.tables import TrainingSource, open_batches, open_table
from nearkin.tables import csv as csv_reader

HEADER, ROW = "name,salary,debt\n", "Bo,31000,0.62\n"
TWO_ROWS = "Bo,31000,0.62\nCy,2500,0.13\n"


def number_columns(count):
    return [str(position + 1) for position in range(count)]


@pytest.mark.parametrize(
    ("text", "columns", "row_count"),
    [
        ("5.1,3.5,a\n4.9,3.0,a\n4.7,3.2,b\n", number_columns(3), 3),
        ("2 ? 38.5\n1 1 39.2\n2 1 ?\n", number_columns(3), 3),
        ("1,2,3\n4,5,7\n2,2,2\n", number_columns(3), 3),
        ("0,1,2\n3,4,5\n6,7,8\n", number_columns(3), 3),
        ("name,n\nAna,1\n\nname,n\nBo,2\nCy,4\n", ["name", "n"], 3),
        ("Report,Sales\n\ncountry,2019,2020\nPeru,3,4\nChad,5,5\n", ["country", "2019", "2020"], 2),
        ("id,size,,,k\n,x,y,z,w\na,1,2,3,4\nb,3,5,1,1\n", ["id", "x", "y", "z", "w"], 2),
        ("52000,0.2\n", number_columns(2), 1),
        ("Ana,?,a\nBo,3,a\nCy,4,b\n", number_columns(3), 3),
        ("id1,80 kg\nid2,75 kg\nid3,61 kg\n", number_columns(2), 3),
        ("ham\tHi there\nspam\tWin\nham\tOk\nham\tBye\nspam\tCash\n", number_columns(2), 5),
        ("label\ttext\nspam\tWin\nham\tOk\nham\tBye\n", ["label", "text"], 3),
        ("0,1,2\n0.5,1.5,2.5\n0.1,0.2,0.1\n", ["0", "1", "2"], 2),
        ("0,1,2\n5,3,1\n", number_columns(3), 2),
        ("0,1,2\n" + "1,0,2\n2,2,0\n0,1,1\n" * 9, number_columns(3), 28),
        ("0,1,2,a\n" + "1,0,2,a\n2,2,0,b\n" * 9, number_columns(4), 19),
        ("0,1,2\n" + "1.5,0,2\n2,2,0\n" * 9, number_columns(3), 19),
        ("0,1,2\n" + "51,60,72\n55,62,70\n" * 9, list("012"), 18),
        ("0,1,2,3,4,5\n" + "1,0,2,9,9,4\n2,2,0,1,3,5\n" * 9, list("012345"), 18),
        ("timestamp\n2024-01-31 18:30:00\n2024-02-01 09:00:00\n", ["timestamp"], 2),
        ("created at\n31/01/2024 6:30 pm\n01/02/2024 9:00 am\n", ["created at"], 2),
        ("2024-01-31 18:30\n2024-02-01 09:00\n", ["1"], 2),
        ("day\n31 Jan 2024\n1 Feb 2024\n", ["day"], 2),
        ("day\nJan 31, 2024\nFeb 1, 2024\n", ["day"], 2),
        ("month sales\nJan 1200\nFeb 1300\n", ["month", "sales"], 2),
        ("day,hour\n2024-01-31, 18:30\n2024-02-01, 09:00\n", ["day", "hour"], 2),
        ("day\thour\n2024-01-31\t18:30\n2024-02-01\t09:00\n", ["day", "hour"], 2),
        ("0,1,label\n0.5,1.5,a\n0.1,0.2,a\n", ["0", "1", "label"], 2),
        ("country,2019,2020\nPeru,3,4\nChad,5,5\n", ["country", "2019", "2020"], 2),
        (",x\n0,a\n1,b\n", ["column 1", "x"], 2),
        (",,x,y\n0,0,1.5,2\n0,1,2.5,3\n", ["column 1", "column 2", "x", "y"], 2),
        (",salary,debt\nAna,64000 USD,18 pct\nBo,1,2\nCy,3,4\n", ["column 1", "salary", "debt"], 3),
        ("x,x,X\n1,2,3\n", ["x", "x_2", "X"], 1),
        ("x\n1,5\n2,25\n", ["x"], 2),
        ("text\nhello, you\nsee you at 5\nwell, well, well\nok then\n", ["text"], 4),
        ("text\nHi, there\nOk, see you at 5\nSure, yes\n", ["text"], 3),
        ("full name\nAna Diaz\nBo Wu\n", ["full name"], 2),
        ("name,salary\nAna,lots\n", ["name", "salary"], 1),
        ("a,b\n1,lots\n2,3\n", ["a", "b"], 2),
        ("a,b\nlots,some\n1,2\n3,4\n", ["a", "b"], 3),
        ("a,b,c,d,e\n1,,,,\n2,,,,\n3,4,5,6,7\n", list("abcde"), 3),
        ("Report,Loans\nAuthor,Ana\n\nname,n\nA,1\nB,3\n", ["name", "n"], 2),
        ("Report,Loans\nRows,2\n\nname,n\nA,1\nB,3\n", ["name", "n"], 2),
        ("Report,Mail\nBy,Ana\n\ntext,label\n" + "a,ham\nb,spam\n" * 9, ["text", "label"], 18),
        ("Look,,Fact\nhue,form,y\n" + "red,round,a\n" * 9, ["hue", "form", "y"], 9),
        ("text,label\na,ham\n\nb,spam\n" + "a,ham\nb,spam\n" * 9, ["text", "label"], 20),
        ("Loans\nname, n\nAna, 1\nBo, 2\n", ["name", "n"], 2),
        ("*,^a.*$\n1,x\n2,y\n", ["*", "^a.*$"], 2),
        ("#,name\n1,Ana\n2,Bo\n", ["#", "name"], 2),
        ("#,age\n1,30\n2,40\n", ["#", "age"], 2),
        ("# of rooms,price\n1,30\n2,40\n", ["# of rooms", "price"], 2),
        ("#rooms,#baths\n1,3\n2,4\n", ["#rooms", "#baths"], 2),
        ("# beds,# baths,y\n1,2,a\n3,4,b\n", ["# beds", "# baths", "y"], 2),
        ("# 1,2,3\n# 2,5,6\n# 3,8,9\n", number_columns(3), 3),
        ("a,1,2,3,4\nb,5,3,2,8\nc,1,1,3,9\nd,4,2,6,1\n", number_columns(5), 4),
        ("1,2,3,rare\n4,5,7,a\n5,6,9,a\n7,8,8,b\n6,9,9,b\n", number_columns(4), 5),
        ("Ana,1990,2000,2010\nBo,1985,1999,2004\nCy,1970,1992,2020\n", number_columns(4), 3),
        ("400,410,420,y\n" + "0.5,0.2,0.1,a\n0.7,0.2,0.9,b\n" * 2, ["400", "410", "420", "y"], 4),
        ("smoker,sex,y\n" + "smoker,m,a\nnon,f,b\n" * 2, ["smoker", "sex", "y"], 4),
        ("Zed,,,yes\nAna,1,2,yes\nBo,3,4,no\nCy,5,6,yes\n", number_columns(4), 4),
        ("1.0 2.0\nnan nan\n4.0 5.0\nnan inf\n", number_columns(2), 4),
        (" a | b \n---+---\n 1 | 2\n 3 | 4\n(2 rows)\n", ["a", "b"], 2),
        ("| a | b |\n|---|:---:|\n| 1 | 2 |\n| 3 | 4 |\n", ["a", "b"], 2),
    ],
)
def test_header_is_distinguished_from_data(save_file, text, columns, row_count):
    table = open_table(save_file(text))
    assert (table.columns, len(table)) == (columns, row_count)


@pytest.mark.parametrize(
    "names",
    [
        ["2024-01", "2024-02", "2024-03"],
        ["31/01/2024", "29/02/2024", "31/03/2024"],
        ["08:00", "09:00", "10:00"],
        ["0-9", "10-19", "20-29"],
        ["2010", "2015", "2017"],
        ["1", "2", "3"],
        ["400.5", "402.1", "404.9"],
    ],
)
def test_header_of_dates_ranges_or_measurement_points_is_detected(save_file, names):
    rows = "".join(f"c{i},{3 * i},{7 * i},{i % 5}\n" for i in range(30))
    table = open_table(save_file(",".join(["customer", *names]) + "\n" + rows))
    assert (table.columns, len(table)) == (["customer", *names], 30)


@pytest.mark.parametrize("column_count", [2, 3, 10, 40])
@pytest.mark.parametrize("sorted_row_count", [1, 50])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("label", ["", ",a"])
def test_sorted_first_row_is_data(save_file, column_count, sorted_row_count, direction, label):
    values = np.random.default_rng(column_count).normal(size=(50, column_count))
    values[:sorted_row_count] = np.sort(values[:sorted_row_count])[:, ::direction]
    np.savetxt(text := io.StringIO(), values, "%.4f", ",", newline=label + "\n")
    assert len(open_table(save_file(text.getvalue()))) == 50


@pytest.mark.parametrize("units", [",EUR,ratio", "-,[k$],(%)", "text,USD,%", ",kg,m/s"])
def test_units_row_is_skipped(save_file, units):
    table = open_table(save_file(f"{HEADER}{units}\n{TWO_ROWS}"))
    assert table.row_numbers.tolist() == [2, 3]
    assert "row of units" in table.notes[0]


@pytest.mark.parametrize(
    "row",
    ["Ana,64000 USD,18 pct", "Ana,tbd,pending", ",lots,some", "Ana,n/a,?", "Ana,kg,", "Ana,$5k,9%"],
)
def test_first_row_with_unparsable_values_is_data(save_file, row):
    assert len(open_table(save_file(f"{HEADER}{row}\n{TWO_ROWS}"))) == 3


@pytest.mark.parametrize(
    ("footer", "data_row_count"),
    [
        ("Total,33500,0.75", 0),
        ("Grand total,33500,0.38", 0),
        ('TOTAL:,"33,500",', 0),
        ("All,33500,0.75", 0),
        ("Total (2 rows),33500,0.8\nAverage,16750,0.375\nSource: the ledger", 0),
        ("Average,16750,0.375\nTotal,33500,0.75", 0),
        (",,\nEnd of the report,,", 0),
        ("* provisional,,", 0),
        ("-----\nTotal,33500,", 0),
        ("Total,,", 0),
        ("Total,33500,0.75\n\nSource: the ledger, 2024", 0),
        ("\nNote: a, b, c, d and e", 0),
        ("Min,2500,0.13\nMax,31000,0.62", 0),
        ("Max,31000,", 1),
        ("Max Smith,31000,0.62", 1),
        ("All Stars,16750,0.375", 1),
        ("(500) Days of Summer,,", 1),
        ("(unknown),,", 1),
        (",not known yet,", 1),
        ("Suma,58500,0.71", 1),
        ("Total,33501000,", 1),
        ("Max,58500,0.71\nTotal,92000,", 1),
        ("Min,100,0.9\nMax,58500,0.71", 2),
        ("Di,33500,0.75", 1),
        ("Zed,,", 1),
        ("\nAna Diaz,,", 1),
        ("Re: your loan,,", 1),
    ],
)
def test_footer_is_skipped_only_with_evidence(save_file, footer, data_row_count):
    assert len(open_table(save_file(f"{HEADER}{TWO_ROWS}{footer}\n"))) == 2 + data_row_count


@pytest.mark.parametrize(
    ("text", "row_count"),
    [
        ("name,n\na,1\nb,2\nc,3\nd,4\ne,5\n,15\n", 5),
        ("name,n\na,1\nb,2\nc,3\nd,4\ne,5\n,16\n", 6),
        ("name,n\na,1\nb,2\n,3\n", 3),
        ("part,n\nTotal,1\nHalf,2\nTotal,3\n", 3),
        ("grade,n\nGood,3\nPoor,1\nAverage,2\n", 3),
        ("name,n,member\nBo,31,1\nCy,20,0\nSuma,58,1\n", 3),
        ("name;n\na;1.000,5\nb;2,25\nTotal;1.002,75\n", 2),
        ("name,n\na,1\nb,2\nSubtotal,3\nc,4\nTotal,7\n", 3),
        ("name,a,b,y\nAna,1,2,x\nBo,3,4,x\nCy,2,1,z\nMax,3,4,z\n", 4),
        ("name,a,b\n" + "Bo,31,2\n" * 5 + "Max,31,2\n", 6),
        ("a,b,grade\n1,2,good\n3,4,poor\n2,3,good\n2,3,average\n", 4),
        ("name,n\na,1\nb,3\nc,2\nd,9\nCount Basie,4\n", 5),
        ("text,label\nhello,\nSource: the ledger,\n", 2),
    ],
)
def test_totals_require_matching_sums(save_file, text, row_count):
    assert len(open_table(save_file(text))) == row_count


def test_skipped_rows_keep_their_numbers_and_are_reported(save_file, caplog):
    path = save_file("Loans\n\na,b\n1,2\n\n3,4\nTotal,6\n")
    assert open_table(path).row_numbers.tolist() == [1, 3]
    read_table(path)
    titles, totals = caplog.messages
    assert "1 row above its table" in titles and "totals, such as row 4, skipped" in totals


def test_total_that_does_not_check_is_reported(save_file):
    (note,) = open_table(save_file("a,b\nx,2\ny,4\nTotal,9\n")).notes
    assert "row 3 labeled like a total" in note
    assert not open_table(save_file("a,b\nx,2\nTotal Recall,9\ny,4\n")).notes


@pytest.mark.parametrize("error", [0, 1000])
def test_total_is_verified_across_batches(save_file, small_blocks, error):
    for row_count in range(150, 260, 9):
        body = "".join(f"n{n},{n}\n" for n in range(row_count))
        total = sum(range(row_count)) + error
        path = save_file(f"Loans\n\nname,n\n{body}Total,{total}\n" + ",\n" * 500)
        batches = list(open_batches(path))
        assert len(batches) > 1
        actual = [int(cell) for batch in batches for cell in batch.cells["n"]]
        assert actual == [*range(row_count), *[total] * bool(error)]


@pytest.mark.parametrize("valid_row_count", [3, 1_000])
def test_row_with_too_many_cells_raises(save_file, valid_row_count):
    text = "name,n\n" + "Bo,1\n" * valid_row_count + "Diaz, Ana,2\nCy,3\n"
    with pytest.raises(InputError, match=f"row {valid_row_count + 1} has more cells"):
        open_table(save_file(text))


@pytest.mark.parametrize("row_number", [2, 250, 300])
def test_row_with_too_few_cells_is_reported(save_file, small_blocks, row_number):
    rows = [f'{n},"a,\nb",{n if n % 3 else ""}\n' for n in range(1, 301)]
    assert not open_table(save_file("x,y,z\n\n" + "".join(rows) + "\n")).notes
    rows[row_number - 1] = "7,8\n"
    notes = open_table(save_file("Title\nx,y,z\n" + "".join(rows))).notes
    assert f"too few cells, such as row {row_number}." in notes[-1]


@pytest.mark.parametrize(
    ("training_columns", "text", "has_header", "row_count"),
    [
        (["410", "405", "kind"], "410,405\n400,420\n", True, 1),
        (["color", "shape", "kind"], "Scores,draft\ncolor,shape\nred,round\n", True, 1),
        (["1", "2", "3"], "red,round\nblue,flat\n", False, 2),
        (["0", "1", "2", "3"], "0,1,1\n5,1,0\n", False, 2),
        (["review text", "label"], "review text\nworth 5\nonly 2\n", True, 2),
    ],
)
def test_training_columns_decide_the_header(
    save_file, training_columns, text, has_header, row_count
):
    table = open_table(save_file(text), TrainingSource(training_columns))
    assert (table.has_header, len(table)) == (has_header, row_count)


def test_delimiter_only_line_is_a_row_only_among_new_rows(save_file):
    path = save_file(f"{HEADER}{ROW},,\n\n{ROW},,\n,,\n")
    assert open_table(path).row_numbers.tolist() == [1, 4]
    new_rows = open_table(path, TrainingSource(["salary", "debt"]))
    assert new_rows.row_numbers.tolist() == [1, 2, 4]
    assert "empty rows, such as row 2" in new_rows.notes[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",,\n1,2,m\n", [(None, None, None), ("1", "2", "m")]),
        (",,m\n1,2,m\n3,4,g\n", [(None, None, "m"), ("1", "2", "m"), ("3", "4", "g")]),
        (",2,m\n,4,g\n", [(None, "2", "m"), (None, "4", "g")]),
        (",2,3,4\n,5,6,7\n", [(None, "2", "3", "4"), (None, "5", "6", "7")]),
        ("1,2,\n3,4,\n", [("1", "2", None), ("3", "4", None)]),
        ("1,2,m,\n3,4,g,\n", [("1", "2", "m"), ("3", "4", "g")]),
    ],
)
def test_empty_cells_of_headerless_new_rows_keep_their_positions(save_file, text, expected):
    assert (
        open_table(save_file(text), TrainingSource(["a", "b", "c", "y"])).cells.rows() == expected
    )


@pytest.mark.parametrize("row", ["1,2\n", "x,2\n"])
def test_comment_between_rows_is_skipped_and_reported(save_file, row):
    table = open_table(save_file(f"a,b\n{row * 3}# second part\n{row}# 7,2\n{row}"))
    assert table.row_numbers.tolist() == [1, 2, 3, 5, 6, 7]
    assert "comments, such as row 4" in table.notes[0]


def test_blank_line_in_one_column_of_new_rows_is_reported(save_file):
    table = open_table(save_file("x\n1\n\n2\n"), TrainingSource(["x", "y"]))
    assert len(table) == 2 and "blank lines" in table.notes[0]


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    columns = {"salary": rng.normal(50_000, 9_000, 60), "debt": rng.random(60)}
    return nearkin.train(columns | {"repaid": rng.choice(["yes", "no"], 60)}, "repaid", k=3)


@pytest.mark.parametrize("seed", range(25))
def test_every_data_row_gets_its_own_prediction(model, save_file, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS_PER_COLUMN", int(rng.integers(10, 400)))
    names = ["Total", "Suma", "Max", "Min", "Average", "Count", "Ana", "# 1", "kg", None]
    rows = []
    for _ in range(rng.integers(1, 90)):
        row = [rng.choice(names), int(rng.integers(20_000, 80_000)), round(rng.random(), 2)]
        rows.append([None if rng.random() < 0.3 else cell for cell in row])
    rows.append([rng.choice(names), 1_234, 0.987])
    schema = {"name": pl.String, "salary": pl.Int64, "debt": pl.Float64}
    frame = pl.DataFrame(rows, schema, orient="row")
    delimiter = rng.choice(list(",;\t|"))
    lines = frame.write_csv(separator=delimiter).splitlines()
    lines = ["Applicants", ""] * (seed % 2) + [line + "\n" * (rng.random() < 0.1) for line in lines]
    path = save_file("\n".join([*lines, *[delimiter * 2] * (seed % 3)]))
    expected = model.predict(frame).tolist()
    assert model.predict(path).tolist() == expected
    batches = open_batches(path, model.training_source)
    assert [label for batch in batches for label in model.predict(batch)] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("0,1,2\n5,3,1\n", "read as data"), ("0,1,2\n0.5,0.3,0.1\n", "only numbers in its header")],
)
def test_ambiguous_numeric_first_row_is_reported(save_file, text, expected):
    assert expected in open_table(save_file(text)).notes[-1]


@pytest.mark.parametrize("label", ["Subtotal", "{} Total", "Total {}", "TOTAL:"])
@pytest.mark.parametrize("is_above", [False, True])
@pytest.mark.parametrize("grand_total_index", [None, 0, 1_000])
def test_totals_are_skipped_anywhere(save_file, small_blocks, label, is_above, grand_total_index):
    rng = np.random.default_rng(0)
    groups = [rng.integers(1, 900, (size, 2)) for size in (70, 2, 1, 150, 5)]
    lines = []
    for name, group in zip("ABCDE", groups, strict=True):
        records = [f"{name},{x},{y}" for x, y in group]
        subtotal = "{},{},{}".format(label.format(name), *group.sum(axis=0))
        lines += [subtotal, *records] if is_above else [*records, subtotal]
    expected = np.concatenate(groups)
    if grand_total_index is not None:
        lines.insert(grand_total_index, "Grand total,{},{}".format(*expected.sum(axis=0)))
    path = save_file("\n".join(["region,x,y", *lines]))
    for tables in ([open_table(path)], list(open_batches(path))):
        assert [int(x) for table in tables for x in table.cells["x"]] == expected[:, 0].tolist()
        (note,) = tables[0].notes
        assert f"{len(lines) - len(expected)} rows of totals" in note


@pytest.mark.parametrize(("total", "row_count"), [(9, 3), (10, 4)])
def test_first_row_is_a_total_only_if_its_sum_matches(save_file, total, row_count):
    table = open_table(save_file(f"name,n\nTotal,{total}\na,2\nb,3\nc,4\n"))
    assert len(table) == row_count and "row 1" in table.notes[0]


def test_category_named_total_is_data_although_one_row_matches(save_file):
    text = "cover,n\n" + "Part,1\nPart,2\nTotal,3\n" + "Part,1\nPart,5\nTotal,4\n" * 3
    assert len(open_table(save_file(text))) == 12


@pytest.mark.parametrize("row_count", [2, 10, 300])
@pytest.mark.parametrize("separator", ["\n", ",,\n", "\n\nBranches\n"])
@pytest.mark.parametrize("second_table", ["city,staff,rent\nLima,4,900\n", "city,staff\nLima,4\n"])
def test_second_table_raises(save_file, row_count, separator, second_table):
    with pytest.raises(InputError, match="header of a second table in row"):
        open_table(save_file(HEADER + ROW * row_count + separator + second_table))


@pytest.mark.parametrize("section", [HEADER + ROW * 2, ROW * 2, "Ana,n/a,?\n" + ROW])
def test_rows_after_a_blank_line_continue_the_table(save_file, section):
    assert len(open_table(save_file(f"{HEADER}{ROW * 5}\n{section}"))) == 7
