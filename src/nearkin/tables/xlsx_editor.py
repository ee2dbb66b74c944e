"""Copying cells within an xlsx worksheet, with every other part of the workbook left as it is.

A library that loads and saves a workbook drops what it does not model, such as charts and the
cached values of formulas. So the sheet's XML is edited in place.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from shutil import copyfileobj
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, ZipFile, is_zipfile
lazy from xml.etree import ElementTree

import numpy as np
lazy from xlsxwriter.utility import xl_col_to_name

from nearkin.tables.csv_editor import CellCopies
from nearkin.tables.xlsx_scan import find_sheet_part, iter_sheet_xml, parse_column_letters

_ROW = re.compile(r"<((?:\w+:)?row)\b([^<>]*?)(?:/>|>(.*?)</\1>)", re.DOTALL)
_CELL = re.compile(r"<((?:\w+:)?c)\b([^<>]*?)(?:/>|>(.*?)</\1>)", re.DOTALL)
_FORMULA = re.compile(r"<((?:\w+:)?f)\b[^<>]*?(?:/>|>.*?</\1>)", re.DOTALL)
_REFERENCE = re.compile(r"""\sr\s*=\s*["']([A-Za-z]*)(\d+)["']""")
_STYLE = re.compile(r"""\ss\s*=\s*["'](\d+)["']""")
_MERGED_RANGE = re.compile(r"""[<:]mergeCell\s+ref\s*=\s*["']([A-Z]+)(\d+):([A-Z]+)(\d+)""")
# The columns that a row spans are an optional hint, and `cm` marks an array formula.
_STALE_ATTRIBUTE = re.compile(r"""\s(?:r|spans|cm)\s*=\s*["'][^"']*["']""")
_CALCULATION = re.compile(rb"""(<(?:\w+:)?calcPr\b)([^<>]*)""")
_FULL_CALCULATION = re.compile(rb"""\sfullCalcOnLoad\s*=\s*["']\w*["']""")


@dataclass(frozen=True, eq=False)
class SheetLocation:
    """Where the cells of a table are in an xlsx file.

    Attributes
    ----------
    path, title
        The workbook and its sheet.
    row_offset
        The sheet's row number, less the table's.
    column_numbers
        The sheet's number of each of the table's columns, with 1 for A.
    """

    path: Path
    title: str
    row_offset: int
    column_numbers: list[int]

    @cached_property
    def is_editable(self) -> bool:
        """Whether a copy of the file is a valid xlsx file, unlike one with macros or in xls."""
        if not is_zipfile(self.path):
            return False
        with ZipFile(self.path) as archive:
            name = "[Content_Types].xml"
            return name in archive.namelist() and b".sheet.main+xml" in archive.read(name)

    def find_protected_cells(self, column_index: int, row_numbers: np.ndarray) -> np.ndarray:
        """Return a mask of the table's rows in which a column's cell is a formula or merged."""
        ranges = self._protected_ranges
        column_number = self.column_numbers[column_index]
        ranges = ranges[(ranges[:, 0] <= column_number) & (column_number <= ranges[:, 2])]
        sheet_rows = row_numbers + self.row_offset
        started_counts = np.searchsorted(np.sort(ranges[:, 1]), sheet_rows, "right")
        return np.asarray(started_counts > np.searchsorted(np.sort(ranges[:, 3]), sheet_rows))

    def write_copy(self, file: BinaryIO, copies: CellCopies) -> None:
        """Write the workbook with some cells replaced by the value and number format of others.

        `copies` maps a column index to the table's row numbers of the cells to replace, and those
        of the cells to copy.
        """
        sources: dict[int, dict[int, int]] = {}  # By the sheet's row number, then column number.
        for column_index, row_numbers in copies.items():
            for target, source in (np.column_stack(row_numbers) + self.row_offset).tolist():
                sources.setdefault(target, {})[self.column_numbers[column_index]] = source
        source_rows = {row for columns in sources.values() for row in columns.values()}
        source_cells = {
            number: _split_cells(row[3])
            for _, rows in self._iter_pieces()
            for number, row in rows
            if number in source_rows
        }

        with ZipFile(self.path) as archive:
            number_formats = _read_number_formats(archive)

        def edit_row(number: int, row: re.Match[str]) -> str:
            cells = _split_cells(row[3])
            for column, source in sources[number].items():
                cell = _FORMULA.sub("", source_cells[source][column])
                cells[column] = _keep_style(cell, cells.get(column), number_formats)
            content = "".join(_move_cell(cells[each], each, number) for each in sorted(cells))
            return f'<{row[1]} r="{number}"{_STALE_ATTRIBUTE.sub("", row[2])}>{content}</{row[1]}>'

        with ZipFile(self.path) as archive, ZipFile(file, "w", ZIP_DEFLATED) as output:
            sheet_part = find_sheet_part(archive, self.title)
            for name in archive.namelist():
                with archive.open(name) as original, output.open(name, "w") as copy:
                    if name == sheet_part:
                        for xml, rows in self._iter_pieces():
                            parts, end = [], 0
                            for number, row in rows:
                                if number in sources:
                                    parts += [xml[end : row.start()], edit_row(number, row)]
                                    end = row.end()
                            copy.write("".join([*parts, xml[end:]]).encode())
                    elif name == "xl/workbook.xml" and sources:
                        copy.write(_CALCULATION.sub(_request_calculation, original.read()))
                    else:
                        copyfileobj(original, copy)

    @cached_property
    def _protected_ranges(self) -> np.ndarray:
        """The left, top, right and bottom number of each formula and each merged range."""
        ranges = []
        for xml, rows in self._iter_pieces() if self.is_editable else ():
            for left, top, right, bottom in _MERGED_RANGE.findall(xml):
                left, right = parse_column_letters(left), parse_column_letters(right)
                ranges.append((left, int(top), right, int(bottom)))
            for number, row in rows:
                if _FORMULA.search(row[0]):
                    for column, cell in _split_cells(row[3]).items():
                        if _FORMULA.search(cell):
                            ranges.append((column, number, column, number))
        return np.array(ranges, np.int64).reshape(-1, 4)

    def _iter_pieces(self) -> Iterator[tuple[str, list[tuple[int, re.Match[str]]]]]:
        """Yield the sheet's XML in pieces, each with its rows and their numbers."""
        number = 0
        with ZipFile(self.path) as archive:
            for xml in iter_sheet_xml(archive, find_sheet_part(archive, self.title) or ""):
                rows = []
                for row in _ROW.finditer(xml):
                    reference = _REFERENCE.search(row[2])
                    number = int(reference[2]) if reference else number + 1
                    rows.append((number, row))
                yield xml, rows


def _split_cells(row_content: str | None) -> dict[int, str]:
    """Return each cell's XML by column number. A cell without a reference follows the previous."""
    cells, number = {}, 0
    for cell in _CELL.finditer(row_content or ""):
        reference = _REFERENCE.search(cell[2])
        number = parse_column_letters(reference[1]) if reference else number + 1
        cells[number] = cell[0]
    return cells


def _read_number_formats(archive: ZipFile) -> dict[int, str]:
    """Return the ID of each cell style's number format, by the style's index."""
    if (name := "xl/styles.xml") not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read(name)).findall("{*}cellXfs/{*}xf")
    return {index: style.get("numFmtId", "0") for index, style in enumerate(styles)}


def _keep_style(cell: str, replaced_cell: str | None, number_formats: dict[int, str]) -> str:
    """Return `cell` in the style of `replaced_cell`, unless that changes its number format."""
    if replaced_cell is None:
        return cell
    style, replaced_style = (
        int(match[1]) if (match := _STYLE.search(each.partition(">")[0])) else 0
        for each in (cell, replaced_cell)
    )
    if style == replaced_style or number_formats.get(style) != number_formats.get(replaced_style):
        return cell
    start_tag, _, rest = cell.partition(">")
    return f'{_STYLE.sub("", start_tag)} s="{replaced_style}">{rest}'


def _move_cell(cell: str, column_number: int, row_number: int) -> str:
    """Return a cell's XML with its reference set."""
    reference = f' r="{xl_col_to_name(column_number - 1)}{row_number}"'
    start_tag, _, rest = cell.partition(">")
    if reference in start_tag:
        return cell
    name_end = start_tag.index("c", start_tag.find(":", 0, len(start_tag.split()[0])) + 1) + 1
    attributes = _STALE_ATTRIBUTE.sub("", start_tag[name_end:])
    return f"{start_tag[:name_end]}{reference}{attributes}>{rest}"


def _request_calculation(element: re.Match[bytes]) -> bytes:
    """Make a spreadsheet recompute its formulas on load, since their inputs have changed."""
    return element[1] + b' fullCalcOnLoad="1"' + _FULL_CALCULATION.sub(b"", element[2])
