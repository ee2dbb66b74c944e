"""Writing a worksheet in which each cell has the type of its column."""

import datetime as dt
import math
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from io import BytesIO
from tempfile import TemporaryDirectory
from typing import BinaryIO
lazy from traceback import clear_frames

import numpy as np
import polars as pl
lazy from xlsxwriter import Workbook
lazy from xlsxwriter.exceptions import FileCreateError
lazy from xlsxwriter.worksheet import Worksheet

from nearkin.errors import InputError
from nearkin.tables.excel import Cell
from nearkin.tables.strings import is_missing, to_strings

MAX_ROWS, MAX_COLUMNS, MAX_CELL_UTF16_UNITS = 1_048_576, 16_384, 32_767
_MAX_DIGITS = 15  # A spreadsheet rounds any further digits.
_DECIMAL = re.compile(rf"-?(?=.{{1,{_MAX_DIGITS}}}$)(?:0|[1-9][0-9]*)(?:\.([0-9]+))?")
_FIRST_VALID_DATE = dt.date(1900, 3, 1)  # Spreadsheets count a 29 February 1900.
_NUMBER_FORMATS = {
    pl.Date: "yyyy-mm-dd",
    pl.Datetime: "yyyy-mm-dd hh:mm:ss",
    pl.Time: "hh:mm:ss",
    pl.Duration: "[h]:mm:ss",
}


def write_xlsx(
    batches: Iterable[pl.DataFrame],
    file: BinaryIO,
    header: Sequence[str] | None = None,
    number_indices: Collection[int] = (),
) -> None:
    """Write one sheet. A String column is stored as text, never as a number, formula or link.

    Only in the columns `number_indices` is a decimal literal stored as a number, in a format that
    displays it as written. `header` replaces the column names; if it is empty, there are none.
    """
    with TemporaryDirectory(prefix="nearkin-") as directory:
        buffer = BytesIO()
        workbook = Workbook(buffer, {"constant_memory": True, "tmpdir": directory})
        sheet = workbook.add_worksheet()
        sheet.add_write_handler(str, _write_text)
        try:
            _write_rows(batches, workbook, sheet, header, number_indices)
            workbook.close()
        except FileCreateError as error:
            # Release XlsxWriter's unclosed ZipFile now, while its buffer is still open.
            clear_frames(error.args[0].__traceback__)
            raise error.args[0] from None
        finally:
            with suppress(OSError):
                sheet.row_data_fh.close()
    file.write(buffer.getbuffer())


def convert_losslessly(column: pl.Series) -> pl.Series:
    """Convert text to numbers or dates if a spreadsheet would display every cell unchanged."""
    if column.dtype != pl.String or not column.count():
        return column
    text = column.alias("")
    is_number = text.str.contains(r"^(?:0|-?(?:[1-9][0-9]*|(?:0|[1-9][0-9]*)\.[0-9]*[1-9]))$")
    if is_number.all() and (text.str.count_matches(r"\d") <= _MAX_DIGITS).all():
        return column.cast(pl.Float64)
    if text.str.contains(r"^\d{4}-\d\d-\d\d$").all():
        dates = text.str.to_date("%F", strict=False)
        return dates.alias(column.name) if dates.count() == text.count() else column
    return column


def convert_numeric_column(column: pl.Series, values: np.ndarray) -> pl.Series:
    """Replace text by its parsed `values`, unless that would lose a unit, a digit or a word."""
    if column.dtype != pl.String:
        return column
    text, numbers = column.alias(""), pl.Series(values, nan_to_null=True)
    is_plain = text.str.contains(r"^\s*[-+]?(?:0(?:[.,]\d*)?|[1-9.][\d.,\s]*)(?:[eE][-+]?\d+)?\s*$")
    is_exact = (is_plain & (numbers.abs() < 10**_MAX_DIGITS)).fill_null(False)
    is_convertible = (is_exact | (is_missing(text) & numbers.is_null())).all()
    return numbers.alias(column.name) if is_convertible else column


def _write_rows(
    batches: Iterable[pl.DataFrame],
    workbook: Workbook,
    sheet: Worksheet,
    header: Sequence[str] | None,
    number_indices: Collection[int],
) -> None:
    @cache
    def get_decimal_format(decimal_count: int) -> object:
        return workbook.add_format({"num_format": f"{0:.{decimal_count}f}"})

    formats = {
        dtype: workbook.add_format({"num_format": number_format})
        for dtype, number_format in _NUMBER_FORMATS.items()
    }
    row_index = 0
    for batch in batches:
        if max(row_index, 1) + len(batch) > MAX_ROWS or batch.width > MAX_COLUMNS:
            raise InputError(
                f"an xlsx sheet holds at most {MAX_ROWS - 1:,} rows and {MAX_COLUMNS:,} columns: "
                "write .csv or .parquet"
            )
        if row_index == 0 and (names := batch.columns if header is None else header):
            _check_text_length(pl.Series(names), "the header")
            sheet.write_row(0, 0, names, workbook.add_format({"bold": True}))
            sheet.freeze_panes(1, 0)
            row_index = 1
        cell_formats = [formats.get(dtype.base_type()) for dtype in batch.dtypes]
        for row in zip(*map(_convert_column, batch), strict=True):
            for column_index, cell in enumerate(row):
                if column_index in number_indices and (match := _DECIMAL.fullmatch(str(cell))):
                    cell_format = get_decimal_format(len(match[1] or ""))
                    sheet.write_number(row_index, column_index, float(match[0]), cell_format)
                elif cell is not None:
                    sheet.write(row_index, column_index, cell, cell_formats[column_index])
            row_index += 1


def _write_text(sheet: Worksheet, row: int, column: int, text: str, *cell_format: object) -> int:
    # In constant-memory mode, XlsxWriter copies such a string into the XML unescaped.
    if text.startswith("<r>") and text.endswith("</r>"):
        return int(sheet.write_rich_string(row, column, text[0], text[1], text[2:]))
    return int(sheet.write_string(row, column, text, *cell_format))


def _convert_column(column: pl.Series) -> list[Cell]:
    """Return the cells for XlsxWriter. A value that a sheet cannot hold becomes text."""
    dtype, values = column.dtype, column.alias("")
    if dtype in (pl.Boolean, pl.Time, pl.Duration):
        return values.to_list()
    text = to_strings(values)
    if dtype.is_float():
        # Through the shortest text, so that a Float32 0.1 does not become 0.10000000149.
        numbers = text.cast(pl.Float64).to_list()
        return [x if x is None or math.isfinite(x) else str(x) for x in numbers]
    if dtype.is_numeric():
        is_valid = text.str.count_matches(r"\d") <= _MAX_DIGITS
        return _select_valid(values.cast(pl.Float64), is_valid, text)
    if dtype in (pl.Date, pl.Datetime) and getattr(dtype, "time_zone", None) is None:
        is_valid = values.cast(pl.Date).is_between(_FIRST_VALID_DATE, dt.date.max)
        return _select_valid(values, is_valid, text)
    _check_text_length(text, f'column "{column.name}"')
    return text.to_list()


def _select_valid(values: pl.Series, is_valid: pl.Series, text: pl.Series) -> list[Cell]:
    valid_values = values.zip_with(is_valid.fill_null(False), values.clear(len(values)))
    pairs = zip(valid_values.to_list(), text.to_list(), strict=True)
    return [cell_text if value is None else value for value, cell_text in pairs]


def _check_text_length(text: pl.Series, location: str) -> None:
    # A character beyond U+FFFF, such as an emoji, takes two UTF-16 code units.
    lengths = text.str.len_chars() + text.str.count_matches(r"[\x{10000}-\x{10FFFF}]")
    if len(excessive := lengths.filter(lengths > MAX_CELL_UTF16_UNITS)):
        raise InputError(
            f"{location} has a text of {excessive[0]:,} UTF-16 code units, which is too long "
            f"for an xlsx cell (limit {MAX_CELL_UTF16_UNITS:,}): write .csv or .parquet"
        )
