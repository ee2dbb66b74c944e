"""Inspecting an xlsx archive for what the workbook parser does not report."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from zipfile import ZipFile
lazy from xml.etree import ElementTree

import polars as pl

_PREFIX = r"(?:\w+:)?"
# The start of a cell that has a value or a formula, unlike one that is only formatted.
_FILLED_CELL = rf"<{_PREFIX}c(?:\s[^<>]*[^<>/])?>\s*<{_PREFIX}[vfi]"
_FORMULA_CELL = (
    rf"<{_PREFIX}c\s[^<>]*>\s*<{_PREFIX}f(?:\s[^<>]*)?(?:/>|>[^<]*</[^<>]*>)"
    rf"\s*(?:<{_PREFIX}v(?:\s[^<>/]*)?>[^<]*)?"
)
# Without a match, all cells lie within A1:ZZ99999, which is below the limit on a sheet's area.
_POSSIBLY_DISTANT_CELL = r"""[<:]c(?:>|\s(?:[^r]|r[^=]|r=.(?:[A-Za-z]{3}|[A-Za-z]*[0-9]{6})))"""
_UP_TO_LAST_ROW_END = re.compile(rf"(?s).*</{_PREFIX}row>".encode())
_REFERENCE = r"""\sr\s*=\s*["']([A-Za-z]+)(\d+)"""


class SheetScan(NamedTuple):
    """The result of scanning one worksheet.

    Attributes
    ----------
    area : the number of cells in the rectangle that spans all filled cells; 0 if it is small.
    uncomputed_cells : the column letters and row number of each formula that has no value.
    """

    area: int = 0
    uncomputed_cells: tuple[tuple[str, int], ...] = ()


def scan_sheet(archive: ZipFile, title: str) -> SheetScan:
    """Scan the worksheet `title`, ignoring its ``<dimension>``, which may be stale."""
    if (part := find_sheet_part(archive, title)) is None:
        return SheetScan()
    may_be_large = False
    formula_blocks = []
    for xml in iter_sheet_xml(archive, part):
        block = pl.Series([xml])
        may_be_large = may_be_large or block.str.contains(_POSSIBLY_DISTANT_CELL).item()
        if block.str.contains(r"[<:]f[\s/>]").item():
            formula_blocks.append(block.str.extract_all(_FORMULA_CELL)[0])
    return SheetScan(
        _measure_area(archive, part) if may_be_large else 0,
        _find_uncomputed_cells(archive, pl.concat(formula_blocks)) if formula_blocks else (),
    )


def _measure_area(archive: ZipFile, part: str) -> int:
    row_numbers: list[int] = []
    column_numbers: list[int] = []
    for xml in iter_sheet_xml(archive, part):
        references = _parse_references(pl.Series([xml]).str.extract_all(_FILLED_CELL)[0])
        rows = references["row"].drop_nulls()
        if references["row"].has_nulls():  # Such a cell follows the previous one in its row.
            rows = pl.Series([1, *rows, *map(int, re.findall(r'row [^<>]*\br="(\d{1,9})"', xml))])
            width = max(len(re.findall(r"[<:]c[\s>/]", row)) for row in xml.split("row>"))
            column_numbers += [1, width]
        row_numbers += rows.sort().gather([0, -1]).to_list() if len(rows) else []
        column_numbers += map(parse_column_letters, references["column"].drop_nulls().unique())
    if not row_numbers:
        return 0
    height = max(row_numbers) - min(row_numbers) + 1
    return height * (max(column_numbers) - min(column_numbers) + 1)


def _find_uncomputed_cells(archive: ZipFile, formulas: pl.Series) -> tuple[tuple[str, int], ...]:
    values = formulas.str.extract(rf"<{_PREFIX}v(?:\s[^<>/]*)?>([^<]+)$")
    # A computed formula whose result is the empty string has the type "str".
    is_uncomputed = values.is_null() & ~formulas.str.contains('t="str"', literal=True)
    # XlsxWriter stores 0 for every formula, and asks the spreadsheet to recalculate on load.
    if (values == "0").all() and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml"):
        is_uncomputed |= values.is_not_null()
    return tuple(_parse_references(formulas.filter(is_uncomputed)).drop_nulls().rows())


def parse_column_letters(letters: str) -> int:
    """Convert column letters to a number: A is 1 and AA is 27."""
    digits = reversed(letters.upper().encode()[:7])
    return sum((digit - ord("A") + 1) * 26**power for power, digit in enumerate(digits))


def find_sheet_part(archive: ZipFile, title: str) -> str | None:
    """Return the archive member that holds the worksheet `title`; None in a binary workbook."""
    if "xl/workbook.xml" not in archive.namelist():
        return None
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    sheet = next(sheet for sheet in workbook.findall(".//{*}sheet") if sheet.get("name") == title)
    identifier = next(value for key, value in sheet.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(item.get("Target", "") for item in relationships if item.get("Id") == identifier)
    suffix = target.lower().lstrip("/")
    return next(name for name in archive.namelist() if name.lower() in (suffix, f"xl/{suffix}"))


def iter_sheet_xml(archive: ZipFile, part: str) -> Iterator[str]:
    """Yield the XML of a worksheet in pieces that end at the end of a row."""
    pending: list[bytes] = []
    with archive.open(part) as stream:
        while content := stream.read(2**22):
            if rows := _UP_TO_LAST_ROW_END.match(content):
                yield b"".join([*pending, rows[0]]).decode(errors="replace")
                pending, content = [], content[rows.end() :]
            pending.append(content)
    yield b"".join(pending).decode(errors="replace")


def _parse_references(cells: pl.Series) -> pl.DataFrame:
    references = cells.str.extract_groups(_REFERENCE).struct.rename_fields(["column", "row"])
    return references.struct.unnest().cast({"row": pl.Int64})
