"""Writing tables."""

import csv
import io
import zipfile
from datetime import UTC, date, datetime, time, timedelta

import polars as pl
import pytest
from python_calamine import CalamineWorkbook

from nearkin import InputError, cli
from nearkin.tables import open_table, write_csv, write_table, xlsx_writer

FORMULAS = ["=1+1", "+ve", "-2+3", "@SUM(A1)", " =A1", "\t=A1", "-cmd|' /C calc'!A0", "'=A1"]
NUMBER_LIKE_TEXTS = ["192.168.100.200", "612 345 678", "250.10", "4e5", "007", "1", "2024-01-31"]


def format_csv(frame):
    write_csv([frame], file := io.BytesIO())
    return file.getvalue().decode()


def read_sheet(path):
    sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
    return sheet.to_python(empty_as_none=True)


def test_csv_escapes_formulas_but_not_negative_numbers():
    safe = ["-5", "-1,5", "-1e-3", "+34 600", "-$5", "-7%", "-", "a=b", "'-5", "'a"]
    rows = list(
        csv.reader(io.StringIO(format_csv(pl.DataFrame({"=x": FORMULAS + safe, "n": -1.5}))))
    )
    assert [row[0] for row in rows] == ["'" + text for text in ["=x", *FORMULAS]] + safe
    assert rows[1][1] == "-1.5"


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_escaped_formulas_read_back_unescaped(tmp_path, name):
    frame = pl.DataFrame({"# n": "1", "=x": [*FORMULAS, "'-5", "'a", "a;=1+1", 'é\n"', None]})
    write_table([frame], tmp_path / name)
    assert open_table(tmp_path / name).cells.equals(frame)


def test_csv_quotes_cells_that_hold_any_delimiter():
    frame = pl.DataFrame({"a;b": ["a;=1+1", "a\t=1", "plain"]})
    assert format_csv(frame) == '"a;b"\n"a;=1+1"\n"a\t=1"\nplain\n'


def test_csv_keeps_time_zones_and_long_durations():
    frame = pl.DataFrame({"at": [datetime(2020, 1, 1, tzinfo=UTC)], "d": [timedelta(hours=25.5)]})
    assert format_csv(frame) == "at,d\n2020-01-01 00:00:00+00:00,25:30:00\n"


def test_xlsx_stores_strings_as_text(tmp_path):
    texts = [*FORMULAS, *NUMBER_LIKE_TEXTS, "{=A1}", "https://example.com", "<r><t>a</t>&</r>"]
    write_table([pl.DataFrame({"=text": texts})], path := tmp_path / "out.xlsx")
    xml = zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    assert b"<f>" not in xml and b"hyperlink" not in xml
    assert read_sheet(path) == [[text] for text in ["=text", *texts]]


def test_xlsx_stores_typed_values_and_falls_back_to_text(tmp_path):
    valid = [-2, 0.1, True, date(2024, 1, 31), datetime(2024, 1, 31, 6), time(6), timedelta(1.5)]
    invalid = [2**60, float("inf"), None, date(1850, 1, 1), None, None, None]
    write_table([pl.DataFrame([valid, invalid], orient="row")], path := tmp_path / "out.xlsx")
    assert read_sheet(path)[1:] == [valid, [str(2**60), "inf", None, "1850-01-01", *[None] * 3]]


def test_predict_converts_only_numeric_columns_for_xlsx(save_file, tmp_path):
    training = save_file("x;code\n0,1;250.10\n0,2;250.10\n0,8;401\n0,9;401\n1;V10\n", "train.csv")
    new = save_file("ip;version;n;day;x\n192.168.100.200;1.10;7;2024-01-31;0,80\n", "new.csv")
    output = tmp_path / "out.xlsx"
    assert cli.run_command(["predict", str(training), str(new), "-k", "1", "-o", str(output)]) == 0
    assert read_sheet(output)[1][:6] == [
        "192.168.100.200",
        "1.10",
        7,
        date(2024, 1, 31),
        0.8,
        "401",
    ]


def test_xlsx_cell_limit_counts_utf16_units(tmp_path):
    longest, path = "😀" * 16_383 + "a", tmp_path / "out.xlsx"
    write_table([pl.DataFrame({"text": [longest]})], path)
    assert read_sheet(path)[1] == [longest]
    for columns in ({"text": [longest + "a"]}, {longest + "a": [1]}):
        with pytest.raises(InputError, match="32,768 UTF-16 code units"):
            write_table([pl.DataFrame(columns)], path)


def test_xlsx_row_limit_counts_the_header_and_all_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx_writer, "MAX_ROWS", 5)
    batch = pl.DataFrame({"n": [1, 2]})
    write_table([batch, batch], tmp_path / "out.xlsx")
    with pytest.raises(InputError, match="at most 4 rows"):
        write_table([batch, batch, batch[:1]], tmp_path / "out.xlsx")


def test_input_is_never_replaced_under_any_name(save_file, tmp_path):
    path = save_file("a\n1\n")
    (tmp_path / "soft.csv").symlink_to(path)
    (tmp_path / "hard.csv").hardlink_to(path)
    for name in (path.name, f"../{tmp_path.name}/{path.name}", "soft.csv", "hard.csv"):
        with pytest.raises(InputError, match="never replaces"):
            write_table([pl.DataFrame({"b": [2]})], tmp_path / name, [None, path])
    assert path.read_text() == "a\n1\n"


@pytest.mark.parametrize("name", ["old.csv", "old.xlsx", "old.parquet"])
@pytest.mark.parametrize("error_type", [KeyboardInterrupt, InputError])
def test_failed_write_keeps_the_old_file_and_leaves_no_other(save_file, tmp_path, name, error_type):
    def generate_batches():
        yield pl.DataFrame({"a": [1]})
        raise error_type

    path = save_file("old", name)
    with pytest.raises(error_type):
        write_table(generate_batches(), path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


@pytest.mark.parametrize("name", [".", "absent/out.csv", "out.json"])
def test_invalid_output_path_raises(tmp_path, name):
    with pytest.raises(InputError, match="cannot write"):
        write_table([pl.DataFrame({"a": [1]})], tmp_path / name)
