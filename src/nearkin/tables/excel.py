"""Reading a worksheet with calamine, keeping the type and the value of each cell."""

import datetime as dt
import re
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from types import NoneType

import numpy as np
import polars as pl
lazy from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from nearkin.errors import InputError, format_option
from nearkin.tables import limits
from nearkin.tables.data_region import Block
from nearkin.tables.strings import ZERO_PADDED_PATTERN, has_match
from nearkin.tables.xlsx_scan import SheetScan, parse_column_letters, scan_sheet

type Cell = str | float | bool | dt.date | dt.time | dt.timedelta | None

# The date of serial number 0 in the 1900 and the 1904 date systems.
_EPOCHS = {1900: dt.datetime(1899, 12, 31), 1904: dt.datetime(1904, 1, 1)}
_HOUR = dt.timedelta(hours=1)


class Worksheet:
    """The cells of the sheet `sheet`, or else of the first sheet that holds a table.

    Attributes
    ----------
    title : the name of the sheet.
    origin : the row and the column index in the sheet of the first cell.
    """

    def __init__(self, path: Path, name: str, sheet: str | None, notes: list[str]) -> None:
        try:
            rows, self.title, self.origin = _read_rows(path, name, sheet, notes)
        except InputError, MemoryError:
            raise
        except Exception:  # Each layer of a corrupt workbook raises its own error types.
            raise InputError(
                f"{name} is corrupt, has a password, or is not a workbook: "
                "save it again as xlsx or CSV"
            ) from None
        self._columns = list(map(_convert_clock_overflow, zip(*rows, strict=True)))

    def to_block(self) -> Block:
        """Return all cells as text, for locating the table."""
        cells = pl.DataFrame({f"c{i}": _format_cells(c) for i, c in enumerate(self._columns)})
        return Block(cells, np.full(len(cells), cells.width))

    def restore_types(
        self, text: pl.DataFrame, row_indices: np.ndarray, column_indices: Sequence[int]
    ) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
        """Convert a selection from `to_block` back to the types of its cells.

        Returns
        -------
        cells : polars.DataFrame
            A column whose cells have one type has that dtype. A mixed column stays text.
        numeric_cells : dict
            For each mixed column, the exact value of its numbers, and of its times in hours.
            A text column with a cell such as 007 is included, so that it is not read as numbers.
        """
        columns, numeric_cells = {}, {}
        indices = row_indices.tolist()
        for column, column_index in zip(text, column_indices, strict=True):
            source = self._columns[column_index]
            cells = [source[index] for index in indices]
            typed = _build_typed_column(cells)
            columns[column.name] = column if typed is None else typed
            if typed is None:
                numbers = pl.Series(list(map(_to_number, cells)), dtype=pl.Float64)
                if numbers.count() or has_match(column, ZERO_PADDED_PATTERN):
                    numeric_cells[column.name] = numbers
        return pl.DataFrame(columns), numeric_cells


def format_duration(duration: dt.timedelta) -> str:
    """Format as a spreadsheet's ``[h]:mm:ss``."""
    minutes, rest = divmod(abs(duration), dt.timedelta(minutes=1))
    seconds = f"{rest.total_seconds():09.6f}".rstrip("0").removesuffix(".")
    return f"{'-' * (duration < dt.timedelta())}{minutes // 60}:{minutes % 60:02}:{seconds}"


def _read_rows(
    path: Path, name: str, sheet: str | None, notes: list[str]
) -> tuple[list[list[Cell]], str, tuple[int, int]]:
    with ExitStack() as stack:
        archive = None
        if zipfile.is_zipfile(path):  # The xls format is uncompressed, and small by design.
            archive = stack.enter_context(zipfile.ZipFile(path))
            _check_archive(archive, path, name)
        # From a file object, because calamine chooses a path's format by its extension.
        workbook = CalamineWorkbook.from_filelike(stack.enter_context(path.open("rb")))
        sheets = {}
        for title in _list_candidate_sheets(workbook, name, sheet):
            scan = SheetScan() if archive is None else scan_sheet(archive, title)
            # calamine allocates the whole rectangle, and aborts the process if it cannot.
            unit = f'cells between the first and the furthest filled cell of sheet "{title}"'
            limits.check_limit(name, scan.area, limits.MAX_SHEET_CELLS, unit)
            sheets[title] = workbook.get_sheet_by_name(title, load_merged_cells=False), scan
        title = _choose_sheet({title: loaded for title, (loaded, _) in sheets.items()})
        table_count = sum(loaded.height > 1 for loaded, _ in sheets.values())
        if sheet is None and (title != workbook.sheet_names[0] or table_count > 1):
            option, titles = format_option("sheet"), _format_titles(workbook)
            notes.append(f'Read sheet "{title}" of {name}; {option} chooses among {titles}.')
    loaded, scan = sheets[title]
    rows: list[list[Cell]] = loaded.to_python(empty_as_none=True)
    top, left = loaded.start or (0, 0)
    if scan.uncomputed_cells:
        letters, row_number = scan.uncomputed_cells[0]
        notes.append(
            f"{name} has formulas with no computed value ({len(scan.uncomputed_cells):,}, such as "
            f"cell {letters}{row_number}), read as missing values. To compute them, open the "
            "workbook in a spreadsheet program and save it."
        )
        for letters, row_number in scan.uncomputed_cells:
            row_index, column_index = row_number - 1 - top, parse_column_letters(letters) - 1 - left
            if 0 <= row_index < len(rows) and 0 <= column_index < loaded.width:
                rows[row_index][column_index] = None
    return rows, title, (top, left)


def _check_archive(archive: zipfile.ZipFile, path: Path, name: str) -> None:
    size = sum(part.file_size for part in archive.infolist())
    limits.check_limit(name, size, limits.MAX_WORKBOOK_BYTES, "bytes when decompressed")
    limits.check_decompressed_size(name, path.stat().st_size, size)
    if not any(re.search(r"worksheets/[^/]+$", part) for part in archive.namelist()):
        raise InputError(f"{name} is not an xlsx workbook: extract it, or save it as xlsx")


def _list_candidate_sheets(workbook: CalamineWorkbook, name: str, sheet: str | None) -> list[str]:
    if sheet is None:
        return [
            metadata.name
            for metadata in workbook.sheets_metadata
            if (metadata.visible, metadata.typ)
            == (SheetVisibleEnum.Visible, SheetTypeEnum.WorkSheet)
        ] or workbook.sheet_names[:1]
    for title in workbook.sheet_names:
        if title.strip().casefold() == sheet.strip().casefold():
            return [title]
    raise InputError(f'{name} has no sheet "{sheet}"; its sheets are {_format_titles(workbook)}')


def _choose_sheet(sheets: dict[str, CalamineSheet]) -> str:
    """Return the first title, skipping a cover or notes, which are far smaller than the table."""
    sizes = {t: s.width * s.height * (min(s.width, s.height) > 1) for t, s in sheets.items()}
    return next(title for title, size in sizes.items() if 4 * size >= max(sizes.values()))


def _format_titles(workbook: CalamineWorkbook) -> str:
    return ", ".join(f'"{title}"' for title in workbook.sheet_names)


def _format_cells(cells: Sequence[Cell]) -> pl.Series:
    numbers = pl.Series([cell if type(cell) is float else None for cell in cells], dtype=pl.Float64)
    text = numbers.cast(pl.String).str.strip_suffix(".0")
    indices = [
        index for index in numbers.is_null().arg_true().to_list() if cells[index] is not None
    ]
    return text.scatter(indices, [_format_cell(cells[i]) for i in indices]) if indices else text


def _format_cell(cell: Cell) -> str:
    if isinstance(cell, dt.timedelta):
        return format_duration(cell)
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def _convert_clock_overflow(cells: Sequence[Cell]) -> Sequence[Cell]:
    """Convert the dates that a clock format such as ``h:mm`` makes of 24 hours or more."""
    types = set(map(type, cells))
    if not (types & {dt.time, dt.timedelta} and types & {dt.date, dt.datetime}):
        return cells
    return [
        _to_datetime(cell) - _EPOCHS[cell.year]
        if isinstance(cell, dt.date) and cell.year in _EPOCHS and cell.month < 3
        else cell
        for cell in cells
    ]


def _build_typed_column(cells: list[Cell]) -> pl.Series | None:
    """Return the cells in their common dtype, or None if they are text or of mixed types."""
    types = set(map(type, cells)) - {NoneType}
    if str in types:
        if any(isinstance(cell, str) and cell.strip() for cell in cells):
            return None
        return _build_typed_column([None if isinstance(cell, str) else cell for cell in cells])
    if not types:
        return None
    if types <= {int, float}:
        numbers = pl.Series(cells, dtype=pl.Float64)
        is_integer = ((numbers == numbers.round()) & (numbers.abs() < 2**53)).all()
        return numbers.cast(pl.Int64) if is_integer else numbers
    if len(types) == 1:
        return pl.Series(cells)
    if types == {dt.date, dt.datetime}:
        return pl.Series([_to_datetime(c) if isinstance(c, dt.date) else None for c in cells])
    if types == {dt.time, dt.timedelta}:
        return pl.Series([_to_timedelta(c) if isinstance(c, dt.time) else c for c in cells])
    return None


def _to_number(cell: Cell) -> float | None:
    if isinstance(cell, dt.time):
        return _to_timedelta(cell) / _HOUR
    if isinstance(cell, dt.timedelta):
        return cell / _HOUR
    return float(cell) if isinstance(cell, int | float) and not isinstance(cell, bool) else None


def _to_datetime(day: dt.date) -> dt.datetime:
    return day if isinstance(day, dt.datetime) else dt.datetime.combine(day, dt.time())


def _to_timedelta(time: dt.time) -> dt.timedelta:
    return dt.datetime.combine(dt.date.min, time) - dt.datetime.min
