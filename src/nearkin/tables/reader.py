"""Opening a path, standard input or a data frame as a Table, whole or in batches."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np
import polars as pl

from nearkin.errors import InputError, format_option
from nearkin.fork_guard import check_polars_usable
from nearkin.storage import expand_path
from nearkin.tables.ambiguity import ParseContext
from nearkin.tables.arff import is_arff, read_arff
from nearkin.tables.csv import CsvFile
from nearkin.tables.csv_editor import CsvLocation
from nearkin.tables.data_region import DataRegion
from nearkin.tables.dataframes import convert_frame
from nearkin.tables.excel import Worksheet
from nearkin.tables.formats import FormatOptions
from nearkin.tables.header import HEAD_ROW_COUNT, Head, detect_header
from nearkin.tables.libsvm import is_libsvm, read_libsvm
from nearkin.tables.orange import parse_orange_header
from nearkin.tables.parquet import iter_parquet_batches
from nearkin.tables.source_file import materialize_file, read_signature
from nearkin.tables.table import Table, resolve_batches
from nearkin.tables.text_file import TextFile
lazy from nearkin.tables.xlsx_editor import SheetLocation

Source = str | os.PathLike[str] | Table | Any
_WORKBOOK_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # xlsx and xls


class ReadOptions(TypedDict, total=False):
    """The options of `read_table`."""

    sheet: str | None
    encoding: str | None
    missing: str | float | Sequence[str | float] | None
    decimal: str | None
    dates: str | None
    durations: str | None


class TrainingSource(NamedTuple):
    """What a model knows of its training file, for reading new rows.

    Attributes
    ----------
    columns : the names of all its columns, which identify the header of new rows.
    encoding : its code page, which is used if new rows are not in a Unicode encoding.
    """

    columns: Sequence[str]
    encoding: str | None = None


def read_table(path: Source, **options: Unpack[ReadOptions]) -> pl.DataFrame:
    """Read a table from a file or a data frame, and infer the type of each column.

    Skipped rows and unparsable values are logged as warnings of the logger ``"nearkin"``.

    Parameters
    ----------
    path : str or path-like
        Delimited text, ARFF, libsvm or Orange (optionally compressed), an xlsx workbook or a
        Parquet file; ``"-"`` for standard input. A pandas, Polars or Arrow table has its text
        columns parsed in the same way.
    sheet : str, optional
        The workbook's sheet. By default, the first that holds a table.
    encoding : str, optional
        The text file's encoding, such as ``"cp1251"``. By default it is detected.
    missing : str, number or list of them, optional
        Additional missing-value markers, such as ``-200``.
    decimal : {".", ","}, optional
        The decimal mark, for a file in which nothing shows what 1,234 means.
    dates : {"day-first", "month-first", "year-first"}, optional
        The order, for a file in which nothing shows what 01/02/2024 or 24-01-31 means.
    durations : {"h:mm", "m:ss"}, optional
        What 59:30 means. By default it is h:mm, and an error beside cells such as 1:02:10.

    Returns
    -------
    polars.DataFrame
        Numbers as Float64 (a typed file's integers stay integers), booleans as Boolean, dates
        as Datetime, vectors as Array and the rest as String. Missing values are null.

    Raises
    ------
    InputError
        If the file is not a table, is ambiguous, or exceeds a limit; or if `sheet` or
        `encoding` does not apply to it.
    """
    table = open_table(path, **options)
    frame = table.to_frame()
    table.log_notes()
    return frame


def open_table(
    source: Source,
    training: TrainingSource | None = None,
    /,
    *,
    other_source: Source | None = None,
    **options: Unpack[ReadOptions],
) -> Table:
    """Open a whole table without parsing its cells.

    Parameters
    ----------
    source : path, data frame or Table
        A Table is returned as it is, with `missing` added to its missing-value markers.
    training : TrainingSource, optional
        Specified if `source` holds new rows for a model.
    other_source : path or data frame, optional
        A second table that is read with the same options. A `sheet` or `encoding` raises
        InputError only if it applies to neither.
    **options
        As in `read_table`.
    """
    (table,) = _iter_tables(
        source, training, options, is_streaming=False, other_source=other_source
    )
    return table


@contextmanager
def open_editable_table(
    source: Source, *, other_source: Source | None = None, **options: Unpack[ReadOptions]
) -> Iterator[Table]:
    """Like `open_table`, and keep the file that the table's `sheet` or `csv` refers to."""
    tables = _iter_tables(source, None, options, is_streaming=False, other_source=other_source)
    with closing(tables):
        yield next(tables)


def open_batches(
    source: Source,
    training: TrainingSource | None = None,
    /,
    *,
    other_source: Source | None = None,
    **options: Unpack[ReadOptions],
) -> Generator[Table]:
    """Like `open_table`, but yield batches, which share their columns, formats and notes."""
    return _iter_tables(source, training, options, is_streaming=True, other_source=other_source)


def _iter_tables(
    source: Source,
    training: TrainingSource | None,
    options: ReadOptions,
    is_streaming: bool,
    other_source: Source | None,
) -> Generator[Table]:
    check_polars_usable()
    if unknown := options.keys() - ReadOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if not isinstance(source, str | os.PathLike):
        _check_options_apply(options, "a table in memory", None, other_source)
    missing = _format_missing_markers(options.get("missing"))
    if isinstance(source, Table):
        added = tuple(marker for marker in missing if marker not in source.missing_values)
        yield replace(source, missing_values=source.missing_values + added) if added else source
        return
    context = ParseContext(
        FormatOptions(options.get("decimal"), options.get("dates"), options.get("durations"))
    )
    if not isinstance(source, str | os.PathLike):
        cells, numeric_cells, has_header = convert_frame(source)
        yield Table(
            "the table",
            cells,
            np.arange(1, len(cells) + 1),
            has_header=has_header,
            missing_values=missing,
            context=context,
            numeric_cells=numeric_cells,
        )
        return
    path = None if source == "-" else expand_path(source)
    name = "standard input" if path is None else os.fspath(source)
    template = Table(name, pl.DataFrame(), np.arange(0), path, True, missing, [], context)
    with materialize_file(path, name) as plain_path:
        tables = _select_reader(plain_path, template, training, options, is_streaming, other_source)
        yield from resolve_batches(tables) if is_streaming else tables()


def _format_missing_markers(missing: str | float | Sequence[str | float] | None) -> tuple[str, ...]:
    if missing is None:
        return ()
    markers = (
        missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    )
    return tuple(str(marker).encode(errors="replace").decode() for marker in markers)


def _find_applicable_option(path: Path) -> str | None:
    """Return "sheet" for a workbook, None for a Parquet file, and otherwise "encoding"."""
    signature = read_signature(path)[:4]
    if signature in _WORKBOOK_SIGNATURES:
        return "sheet"
    return None if signature == b"PAR1" else "encoding"


def _may_apply(option: str, source: Source | None) -> bool:
    """Return False if `option` is known not to apply. A pipe cannot be inspected in advance."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = expand_path(source)
    return source == "-" or not path.is_file() or _find_applicable_option(path) == option


def _check_options_apply(
    options: ReadOptions, name: str, applicable: str | None, other_source: Source | None
) -> None:
    """Raise InputError if `sheet` or `encoding` is neither `applicable` nor for `other_source`."""
    for option, source_type in (("sheet", "a workbook"), ("encoding", "a text file")):
        is_unused = options.get(option) is not None and option != applicable
        if is_unused and not _may_apply(option, other_source):
            raise InputError(
                f"{format_option(option)} applies only to {source_type}, and {name} is not one"
            )


def _select_reader(
    path: Path,
    template: Table,
    training: TrainingSource | None,
    options: ReadOptions,
    is_streaming: bool,
    other_source: Source | None,
) -> Callable[[], Iterator[Table]]:
    """Return a function that yields the file's batches as copies of `template`, on every call."""
    name, applicable = template.name, _find_applicable_option(path)
    is_parquet, is_workbook = applicable is None, applicable == "sheet"
    _check_options_apply(options, name, applicable, other_source)
    if is_parquet:
        return lambda: (
            replace(template, cells=cells, row_numbers=row_numbers, numeric_cells=numeric_cells)
            for (cells, row_numbers), numeric_cells in iter_parquet_batches(
                path, name, is_streaming
            )
        )
    training_columns, training_encoding = training or ((), None)
    if is_workbook:
        table = _read_workbook(path, template, options.get("sheet"), training_columns)
        return lambda: iter([table])
    file = TextFile(path, name, options.get("encoding"), training_encoding, template.notes)
    template = replace(template, encoding=file.code_page)
    if is_arff(file.sample):
        cells = read_arff(file)
    elif is_libsvm(file.sample):
        cells = read_libsvm(file, training_columns)
    else:
        csv_file = CsvFile(file, training_columns)
        return partial(_iter_csv_tables, csv_file, template, training, is_streaming)
    table = replace(template, cells=cells, row_numbers=np.arange(len(cells)) + 1)
    return lambda: iter([table])


def _iter_csv_tables(
    file: CsvFile, template: Table, training: TrainingSource | None, is_streaming: bool
) -> Iterator[Table]:
    orange = parse_orange_header(file.head)
    header = (
        orange.header if orange else detect_header(file.head, training.columns if training else ())
    )
    template = replace(template, has_header=bool(header.names), delimiter=file.delimiter)
    if orange:
        template = replace(
            template, default_target=orange.target, metadata_columns=orange.metadata_columns
        )
    # Skipping a line of only delimiters among new rows would shift the later predictions.
    keep_empty_rows = training is not None
    training_width = len(training.columns) if training else 0
    region = DataRegion(
        template.name, header, file.iter_blocks, template.notes, keep_empty_rows, training_width
    )
    for cells, row_numbers in region.iter_batches(is_streaming):
        cells = orange.apply_types(cells) if orange else cells
        names = tuple(header.names[index] for index in region.column_indices if header.names)
        location = CsvLocation(file, region.first_row_index, region.column_indices)
        yield replace(
            template,
            cells=cells,
            row_numbers=row_numbers,
            header_cells=names,
            has_totals=region.has_totals,
            csv=location,
        )


def _read_workbook(
    path: Path, template: Table, sheet: str | None, training_columns: Sequence[str]
) -> Table:
    worksheet = Worksheet(path, template.name, sheet, template.notes)
    block = worksheet.to_block()
    header = detect_header(Head(block.cells.head(HEAD_ROW_COUNT).rows()), training_columns)
    region = DataRegion(template.name, header, lambda: [block], template.notes)
    ((text, row_numbers),) = region.iter_batches(is_streaming=False)
    row_indices = row_numbers - 1 + region.first_row_index
    cells, numeric_cells = worksheet.restore_types(text, row_indices, region.column_indices)
    top, left = worksheet.origin
    column_numbers = [left + index + 1 for index in region.column_indices]
    location = SheetLocation(path, worksheet.title, top + region.first_row_index, column_numbers)
    return replace(
        template,
        has_totals=region.has_totals,
        sheet=location,
        cells=cells,
        row_numbers=row_numbers,
        has_header=bool(header.names),
        numeric_cells=numeric_cells,
    )
