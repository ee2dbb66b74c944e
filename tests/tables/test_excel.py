"""Reading workbooks."""

import re
import zipfile
from datetime import date, datetime, time

import pytest
from xlsxwriter import Workbook

from nearkin import InputError, read_table
from nearkin.tables import open_table

LOANS = [["name", "salary"], ["Ana", 52000], ["Bo", 900], ["Cy", 31000], ["Di", 1]]


@pytest.fixture
def save_workbook(tmp_path):
    """Return a function that saves sheets of rows. A tuple cell is (value, number format)."""

    def save(origin=(0, 0), date_1904=False, **sheets):
        options = {"default_date_format": "dd/mm/yyyy hh:mm", "date_1904": date_1904}
        with Workbook(path := tmp_path / "book.xlsx", options) as workbook:
            for title, rows in sheets.items():
                sheet = workbook.add_worksheet(title)
                for row_index, row in enumerate(rows, origin[0]):
                    for column_index, cell in enumerate(row, origin[1]):
                        if isinstance(cell, tuple):
                            cell = cell[0], workbook.add_format({"num_format": cell[1]})
                            sheet.write(row_index, column_index, *cell)
                        else:
                            sheet.write(row_index, column_index, cell)
        return path

    return save


def edit_sheet_xml(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    parts[sheet], count = re.subn(pattern, replacement, parts[sheet])
    assert count
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("date_1904", [False, True])
def test_cells_keep_their_types_and_digits(save_workbook, date_1904):
    rows = [
        ["Survey"],
        [],
        ["small", "three", "day", "hour", "member", "code"],
        [1.25e-12, 1.234, date(2024, 1, 2), (18.5 / 24, "h:mm"), True, "007"],
        [1 / 3, 2, datetime(2024, 1, 2, 3, 4), (0, "h:mm"), False, "008"],
    ]
    table = open_table(save_workbook((3, 2), date_1904, Data=rows))
    assert table.cells.rows() == [
        (1.25e-12, 1.234, datetime(2024, 1, 2), time(18, 30), True, "007"),
        (1 / 3, 2, datetime(2024, 1, 2, 3, 4), time(0), False, "008"),
    ]


@pytest.mark.parametrize("date_1904", [False, True])
@pytest.mark.parametrize("number_format", ["[h]:mm:ss", "[mm]:ss", "[hh]:mm", "h:mm"])
@pytest.mark.parametrize("other", [None, "n/a"])
def test_durations_are_hours(save_workbook, date_1904, number_format, other):
    hours = [0.25, 22.5, 24, 25.5, 1000.75]
    rows = [["finish", "age"], [other, 30], *([(h / 24, number_format), 30] for h in hours)]
    actual = read_table(save_workbook(date_1904=date_1904, Data=rows))["finish"].to_list()
    assert actual == pytest.approx([None, *hours])


@pytest.mark.parametrize(("text", "value"), [("n/a", None), ("1,5", 1.5), (" ", None), ("2", 2)])
def test_numeric_cells_keep_their_value_among_text(save_workbook, text, value):
    densities = [1.234, 2.125, text, 1.875]
    rows = [["density", "weight"], *([density, "1,5 kg"] for density in densities)]
    assert read_table(save_workbook(Data=rows))["density"].to_list() == [1.234, 2.125, value, 1.875]


def test_total_does_not_retype_its_columns(save_workbook):
    table = open_table(save_workbook(Data=[["id", "n"], [1, 1.25], [2, 2.5], ["Total", 3.75]]))
    assert table.cells.rows() == [(1, 1.25), (2, 2.5)]


@pytest.mark.parametrize("stored_value", [b"<v>0</v>", b"<v></v>", b"<v />", b""])
def test_formulas_without_a_computed_value_are_missing_and_reported(save_workbook, stored_value):
    path = save_workbook((1, 1), Data=[["x", "y"], [1, 5], [2, "=B4*2"], [3, "=B5*2"]])
    edit_sheet_xml(path, rb"(?<=</f>)<v>0</v>", stored_value)
    table = open_table(path)
    assert table.cells["y"].to_list() == [5, None, None]
    assert "formulas with no computed value (2, such as cell C4)" in table.notes[0]


def test_computed_formulas_give_their_values(save_workbook):
    path = save_workbook(Data=[["x", "y"], [1, "=A2*2"], [0, "=A3*2"], [2, '=""']])
    edit_sheet_xml(path, rb"(?<=A2\*2</f><v>)0", b"2")
    edit_sheet_xml(path, rb'<c r="B4">(<f>.*?</f>)<v>0', rb'<c r="B4" t="str">\1<v>')
    table = open_table(path)
    assert (table.cells["y"].to_list(), table.notes) == ([2, 0, None], [])


def test_first_sheet_with_a_table_is_read_unless_another_is_named(save_workbook):
    path = save_workbook(Notes=[["Read me"], ["Thanks"]], Old=LOANS, New=LOANS[:3])
    table = open_table(path)
    assert len(table) == 4 and 'sheet "Old"' in table.notes[0]
    assert len(open_table(path, sheet="new")) == 2
    with pytest.raises(InputError, match='no sheet "Nw"; its sheets are "Notes", "Old", "New"'):
        open_table(path, sheet="Nw")


@pytest.mark.parametrize(
    "cell",
    [
        b'<c r="XFD1048576"><v>1</v></c>',
        b"<c t='n' r='XFD1048576'>\n<v>1</v></c>",
        b"<c><v>1</v></c>" * 1000,
    ],
    ids=["plain", "reordered attributes", "no references"],
)
def test_distant_cell_raises_although_the_dimension_is_stale(save_workbook, cell):
    path = save_workbook(Data=LOANS)
    edit_sheet_xml(path, b"</sheetData>", b'<row r="1048576">%s</row></sheetData>' % cell)
    with pytest.raises(InputError, match="too large"):
        open_table(path)


@pytest.mark.parametrize("dimension", [b"A1", b"A1:XFD1048576"])
def test_stale_dimension_and_distant_formatting_are_ignored(save_workbook, dimension):
    path = save_workbook(Data=LOANS)
    edit_sheet_xml(path, b"A1:B5", dimension)
    edit_sheet_xml(
        path, b"</sheetData>", b'<row r="999999"><c r="XFD999999" s="0"/></row></sheetData>'
    )
    assert open_table(path).cells.rows() == list(map(tuple, LOANS[1:]))


def test_empty_sheet_raises(save_workbook):
    with pytest.raises(InputError, match="is empty"):
        open_table(save_workbook(Data=[]))


def test_option_that_does_not_apply_raises_unless_it_applies_to_the_other_source(
    save_workbook, save_file
):
    with pytest.raises(InputError, match="encoding applies only to a text file"):
        read_table(save_workbook(Data=LOANS), encoding="cp1252")
    for source in (save_file("a\n1\n"), {"a": [1]}):
        with pytest.raises(InputError, match="sheet applies only to a workbook"):
            read_table(source, sheet="Data")
        with pytest.raises(InputError, match="sheet applies only to a workbook"):
            open_table(source, sheet="Data", other_source=source)
        assert len(open_table(source, sheet="Data", other_source=save_workbook(Data=LOANS))) == 1


@pytest.mark.parametrize("other", [98765, "98765"])
def test_zero_padded_text_cell_keeps_the_column_text(save_workbook, other):
    path = save_workbook(Data=[["zip", "n"], ["01234", 1], *[[other, 2]] * 60])
    assert read_table(path).rows() == [("01234", 1), *[("98765", 2)] * 60]
