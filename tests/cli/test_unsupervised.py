import datetime as dt
import gzip
import re
from pathlib import Path
from zipfile import ZipFile

import pytest
from python_calamine import CalamineWorkbook
from xlsxwriter import Workbook

from nearkin.tables import csv

ORDERS = """\
;zip;day;price;weight;paid
0;01234;31.01.2024;1.200,50 €;1,50;ja
1;01234;31.01.2024;;1,50;ja
2;01234;31.01.2024;1.200,50 €;n/a;ja
3;98765;25.12.2024;20,00 €;9,00;nein
4;;25.12.2024;20,00 €;9,00;nein
5;98765;25.12.2024;20,00 €;9,00;
6;98765;25.12.2024;20,00 €;heavy;nein
"""


def read_sheet(path, index=0):
    return (
        CalamineWorkbook.from_path(path)
        .get_sheet_by_index(index, load_merged_cells=False)
        .to_python()
    )


def test_neighbors_of_streamed_queries_do_not_depend_on_the_batch_size(nearkin, monkeypatch):
    Path("queries.csv").write_text("debt,salary\n" + "0.15,52000\n0.40,57100\n" * 400)
    expected = nearkin("neighbors loans.csv queries.csv -k 2").rows
    assert (len(expected), expected[-2]["row"], expected[-2]["neighbor"]) == (1600, "800", "2")
    monkeypatch.setattr(csv, "BLOCK_CHARACTERS_PER_COLUMN", 1000)
    assert nearkin("neighbors loans.csv queries.csv -k 2").rows == expected


def test_neighbor_ids_stay_text(nearkin):
    Path("parts.csv").write_text("part,size\n007,1.5\n=1+1,1.6\n")
    assert nearkin("neighbors parts.csv --id part").get_column("neighbor") == ["'=1+1", "007"]
    assert nearkin("neighbors parts.csv --id part -o out.xlsx").status == 0
    assert [row[2] for row in read_sheet("out.xlsx")] == ["neighbor", "=1+1", "007"]


def test_no_duplicates_gives_a_header_and_a_note(nearkin):
    result = nearkin("neighbors applicants.csv --radius 0")
    assert result.out == "row,rank,neighbor,distance\n"
    assert "No row has a neighbor" in result.err


def test_impute_keeps_the_spelling_of_every_cell(nearkin):
    Path("orders.csv").write_text(ORDERS, encoding="utf-8")
    result = nearkin("impute orders.csv")
    expected = ORDERS.replace("4;;1,50", "4;1.200,50 €;1,50").replace("n/a", "1,50")
    expected = expected.replace("\n4;;", "\n4;98765;").replace("9,00;\n", "9,00;nein\n")
    assert result.out == expected
    assert 'Left 1 cell of "weight" unchanged' in result.err
    assert "hidden cell" in result.err


def test_impute_adds_no_header(nearkin):
    Path("plain.csv").write_text("1.50,10.5\n1.50,\n1.50,10.5\n8.25,70.5\n8.25,70.5\n")
    assert nearkin("impute plain.csv").out == "1.50,10.5\n" * 3 + "8.25,70.5\n" * 2


def test_impute_from_csv_to_xlsx_keeps_zeros_and_stores_numbers(nearkin):
    Path("sizes.csv").write_text("zip,size\n01234,1.50\n01234,\n01234,1.50\n98765,8.00\n")
    assert nearkin("impute sizes.csv -o out.xlsx").status == 0
    assert read_sheet("out.xlsx")[1:] == [["01234", 1.5]] * 3 + [["98765", 8]]
    with ZipFile("out.xlsx") as archive:
        assert b'formatCode="0.00"' in archive.read("xl/styles.xml")


def test_impute_changes_only_the_missing_cells_of_a_workbook(nearkin):
    with Workbook("book.xlsx") as workbook:
        workbook.add_worksheet("Cover").write("A1", "Cover")
        sheet = workbook.add_worksheet("Data")
        percent, day = (workbook.add_format({"num_format": f}) for f in ("0.0%", "d mmm yy"))
        sheet.write("B2", "Rates")
        sheet.write_row("B4", ["kind", "day", "size", "rate"])
        for index in range(12):
            is_big = index >= 6
            sheet.write_string(4 + index, 1, "=big" if is_big else "small")
            sheet.write(4 + index, 2, dt.date(2024, 1, 1 + 20 * is_big), day)
            sheet.write(4 + index, 3, 1 + 8 * is_big)
            if index not in (1, 8):
                sheet.write(4 + index, 4, 0.75 if is_big else 0.25, percent)
        sheet.write_blank("B14", None, percent)
        sheet.write_formula("D7", "=NA()", None, "#N/A")
    result = nearkin("impute book.xlsx -o out.xlsx")
    assert 'Left 1 cell of "size" unchanged' in result.err
    expected = read_sheet("book.xlsx", 1)
    expected[4][3], expected[11][3], expected[12][0] = 0.25, 0.75, "=big"
    assert read_sheet("out.xlsx", 1) == expected
    with ZipFile("book.xlsx") as before, ZipFile("out.xlsx") as after:
        part = "xl/worksheets/sheet2.xml"
        for name in set(before.namelist()) - {part, "xl/workbook.xml"}:
            assert before.read(name) == after.read(name)
        old, new = (
            dict(re.findall(r'<c r="(\w+)"(.*?)(?=<c |</row>)', each.read(part).decode()))
            for each in (before, after)
        )
    assert new == old | {"E6": old["E5"], "E13": old["E12"], "B14": old["B13"]}


def test_outliers_lists_rows_with_their_cells(nearkin):
    Path("odd.csv").write_text(Path("loans.csv").read_text() + "52000,9.50,yes\n")
    rows = nearkin("outliers odd.csv").rows
    assert len(rows) == 20
    assert (rows[0]["debt"], rows[0]["row"], rows[0]["differs_in"]) == ("9.50", "201", "debt")
    assert nearkin("outliers odd.csv -o all.xlsx").status == 0
    assert len(read_sheet("all.xlsx")) == 202


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict loans.csv applicants.csv --sheet Data", "--sheet applies only to a workbook"),
        ("evaluate loans.csv --sheet Data", "--sheet applies only to a workbook"),
        ("neighbors loans.csv applicants.csv --sheet Data", "--sheet applies only to a workbook"),
        ("neighbors loans.csv --radius -1", "--radius must be"),
        ("impute loans.csv -o loans.csv", "an output never replaces one"),
        ("outliers loans.csv -k 900", "-k 900 needs at least 901"),
    ],
)
def test_invalid_command_lines_fail(nearkin, line, message):
    result = nearkin(line)
    assert (result.status, result.out) == (1, "")
    assert message in result.err


def test_row_of_dimensionless_units_is_not_imputed(nearkin):
    rows = "a,1.5,10\nb,2.5,20\na,1.5,10\nb,2.5,20\n"
    Path("units.csv").write_text("kind,ratio,count\n,-,-\n" + rows)
    assert nearkin("impute units.csv").out == "kind,ratio,count\n,-,-\n" + rows


# The text before and after the rows, the template of a row, and the spelling of a missing cell.
TEXT_FILES = {
    "titles": ("Sales\n\nkind,size,note\n,kg,\n", "Total,,\n\nSource: us", "{},{},+49 30\n", ""),
    "comments": ('# 5" wide\nkind,size,note\n', "# end of file\n", "{},{},=A1\n\n", "NA"),
    "quotes": ('"kind","size","note"\r\n', "", '"{}, x","{}","a\r\n""b"", c"\r\n', ""),
    "backslashes": ("kind,size,note\n", "", '"{} \\", x",{},"\\\\"\n', ""),
    "literal quotes": ("kind;size;note\r", "\x1a", '{} 5";{}; "a;b" \r', "?"),
    "byte-order mark": ("\ufeff", "", "{1},{2}\n", ""),
    "empty columns": (",kind,size,,\n", ",,,,\n", ",{},{},,\n", ""),
    "spaces": ("kind  size weight\n", "", '  "{} x"  {} {}  \n', "?"),
    "tabs": ("kind\tsize\tweight\n", "", "{}\t{}\t{}\n", ""),
    "runs of tabs": ("kind\tsize\tweight\n" + "a\t1.50\t3\n" * 30, "", "{}\t\t{}\t{}\n", "?"),
    "colons": ("kind::size::weight\n", "", "{}::{}::{}\n", "?"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("name", TEXT_FILES)
def test_impute_changes_only_the_missing_cells_of_a_text_file(nearkin, monkeypatch, name, encoding):
    head, tail, template, marker = TEXT_FILES[name]
    rows = [("a", "1.50", 3), ("é", "9.00", 8)] * 8
    lines = [template.format(*row) for row in rows]
    expected = "".join([head, *lines, tail]).encode(encoding)
    for index in (2, 15):
        lines[index] = template.format(rows[index][0], marker, rows[index][2])
    Path("in.txt").write_bytes("".join([head, *lines, tail]).encode(encoding))
    monkeypatch.setattr(csv, "BLOCK_CHARACTERS_PER_COLUMN", 20)
    result = nearkin(f"impute in.txt -o out.txt --encoding {encoding}")
    assert ("Totals in the output" in result.err) == (name == "titles")
    assert Path("out.txt").read_bytes() == expected


def test_impute_extends_a_short_row_of_a_compressed_file(nearkin):
    text = "Title\nsize,note,kind\n" + "1.5,,a\n9.5,,b\n" * 3
    Path("in.csv.gz").write_bytes(gzip.compress(f"{text}9.5\n1.5,,a".encode()))
    assert nearkin("impute in.csv.gz -o out.csv.gz").status == 0
    assert gzip.decompress(Path("out.csv.gz").read_bytes()).decode() == f"{text}9.5,,b\n1.5,,a"


def test_impute_converts_to_the_delimiter_that_the_suffix_names(nearkin):
    Path("in.tsv").write_text("size\tkind\n1.5\ta\n1.5\t\n9.5\tb\n1.5\ta\n")
    assert nearkin("impute in.tsv -o out.csv").status == 0
    assert Path("out.csv").read_text() == "size,kind\n1.5,a\n1.5,a\n9.5,b\n1.5,a\n"


def test_impute_keeps_merged_cells_and_the_style_of_a_filled_cell(nearkin):
    with Workbook("book.xlsx") as workbook:
        sheet, highlight = workbook.add_worksheet(), workbook.add_format({"bg_color": "yellow"})
        sheet.merge_range("B2:B3", "")
        for index, row in enumerate([("size", "kind")] + [(1, "a"), (9, "b")] * 6):
            sheet.write_row(index, 0, row[:1] if index in (2, 3) else row)
        sheet.write_blank("B4", None, highlight)
    assert 'Left 1 cell of "kind" unchanged' in nearkin("impute book.xlsx -o out.xlsx").err
    assert [row[1] for row in read_sheet("out.xlsx")[1:4]] == ["a", "", "a"]
    with ZipFile("out.xlsx") as archive:
        xml = archive.read("xl/worksheets/sheet1.xml").decode()
    assert re.findall(r'<c r="(\w+)"[^>]* s="[1-9]', xml) == ["B4"]
