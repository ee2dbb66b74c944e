"""Writing tables as CSV, TSV, Parquet or xlsx, with text kept as text."""

import gzip
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import IO, BinaryIO, NamedTuple, cast

import polars as pl

from nearkin.errors import InputError
from nearkin.storage import AnyPath, atomic_write, check_output
from nearkin.tables.excel import format_duration
from nearkin.tables.formula_escaping import escape_formulas
from nearkin.tables.strings import to_strings
from nearkin.tables.xlsx_writer import write_xlsx

_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".json", ".jsonl", ".html", ".zip", ".nearkin")
# Spreadsheets split at the delimiter of their locale, so a cell with any delimiter is quoted.
_NEEDS_QUOTES = r'[",;\t\r\n]|^#|^$'
_MAY_NEED_ESCAPING = r"""^(?:[-+=@#'\s]|$|[^",;\t\r\n]*[",;\t\r\n])"""


class OutputFormat(NamedTuple):
    """Details that make an output like its input.

    Attributes
    ----------
    header : the names to write in CSV, TSV or xlsx; by default the columns'. Empty for none.
    number_indices : the String columns whose decimal literals xlsx stores as numbers.
    """

    header: Sequence[str] | None = None
    number_indices: Collection[int] = ()


def append_columns(cells: pl.DataFrame, added: list[pl.Series]) -> pl.DataFrame:
    """Append columns. An input column of the same name gets the suffix ``_input``."""
    added_names = {column.name.casefold() for column in added}
    used_names = added_names | {name.casefold() for name in cells.columns}
    new_names = {}
    for name in cells.columns:
        if name.casefold() in added_names:
            new_names[name] = name
            while new_names[name].casefold() in used_names:
                new_names[name] += "_input"
            used_names.add(new_names[name].casefold())
    return cells.rename(new_names).hstack(added)


def check_table_output(path: AnyPath, inputs: Iterable[AnyPath | None] = ()) -> None:
    """Like `check_output`, and reject a suffix that names a format which is not written."""
    if str(path).lower().endswith(_UNSUPPORTED_SUFFIXES):
        raise InputError(f"cannot write {path}: end its name in .csv, .tsv, .xlsx or .parquet")
    check_output(path, inputs)


def write_table(
    batches: Iterable[pl.DataFrame],
    path: AnyPath,
    inputs: Iterable[AnyPath | None] = (),
    output_format: OutputFormat | None = None,
) -> None:
    """Write `batches` atomically, in the format that the suffix of `path` names.

    Parameters
    ----------
    batches : iterable of polars.DataFrame
        Consecutive rows with the same columns.
    path : str or path-like
        Ends in ``.xlsx``, ``.parquet`` or ``.tsv``; any other name gets CSV. A further ``.gz``
        compresses CSV and TSV.
    inputs : iterable of path-like or None
        Files that must not be replaced.
    output_format : OutputFormat, optional
    """
    header, number_indices = output_format or OutputFormat()
    check_table_output(path)
    name = Path(path).name.lower()
    delimiter = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    with open_output(path, inputs) as file:
        if name.endswith(".xlsx"):
            write_xlsx(batches, file, header, number_indices)
        elif name.endswith(".parquet"):
            _write_parquet(batches, file)
        else:
            write_csv(batches, file, delimiter, header)


@contextmanager
def open_output(path: AnyPath, inputs: Iterable[AnyPath | None] = ()) -> Iterator[BinaryIO]:
    """Like `atomic_write`, and compress the content if `path` ends in ``.gz``."""
    with atomic_write(path, inputs) as file:
        if Path(path).name.lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0) as compressed:
                yield cast(BinaryIO, compressed)
        else:
            yield file


def write_bytes(file: IO[bytes], content: bytes | memoryview) -> None:
    """Write all of `content`: an unbuffered standard output may accept only a part per call."""
    unwritten = memoryview(content)
    while unwritten:
        unwritten = unwritten[file.write(unwritten) :]


def write_csv(
    batches: Iterable[pl.DataFrame],
    file: IO[bytes],
    delimiter: str = ",",
    header: Sequence[str] | None = None,
) -> None:
    """Write UTF-8 CSV, with an apostrophe before any text that a spreadsheet would evaluate."""
    for index, batch in enumerate(batches):
        # Through a buffer, so that a full disk or a closed pipe raises Python's own OSError.
        buffer = BytesIO()
        if index == 0 and (names := batch.columns if header is None else header):
            cells = _escape_text(pl.Series([name or None for name in names], dtype=pl.String))
            buffer.write(f"{delimiter.join(cells.fill_null(''))}\n".encode())
        _escape_batch(batch).write_csv(
            buffer, include_header=False, separator=delimiter, quote_style="never"
        )
        write_bytes(file, buffer.getbuffer())
    file.flush()


def _escape_batch(batch: pl.DataFrame) -> pl.DataFrame:
    """Convert every column that is neither numeric nor boolean to escaped and quoted text."""
    columns = [column.alias("") for column in batch]
    indices = [
        i for i, c in enumerate(columns) if not (c.dtype.is_numeric() or c.dtype == pl.Boolean)
    ]
    if indices:
        # Concatenated, thousands of columns take no more Polars calls than one.
        text = _escape_text(pl.concat([_format_column(columns[index]) for index in indices]))
        for position, index in enumerate(indices):
            columns[index] = text.slice(position * len(batch), len(batch))
    return pl.DataFrame({str(index): column for index, column in enumerate(columns)})


def _format_column(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Duration:
        return column.map_elements(format_duration, return_dtype=pl.String)
    return to_strings(column)


def _escape_text(text: pl.Series) -> pl.Series:
    """Escape formulas, and quote the cells that need it."""
    if not len(indices := text.str.contains(_MAY_NEED_ESCAPING).arg_true()):
        return text
    cells = escape_formulas(text.gather(indices))
    quoted = '"' + cells.str.replace_all('"', '""', literal=True) + '"'
    return text.clone().scatter(indices, quoted.zip_with(cells.str.contains(_NEEDS_QUOTES), cells))


def _write_parquet(batches: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Spool the batches to disk, so that memory use does not grow with their number."""
    with TemporaryDirectory(prefix="nearkin-") as directory:
        batch_paths = []
        for index, batch in enumerate(batches):
            batch_paths.append(Path(directory, f"{index}.arrow"))
            batch.write_ipc(batch_paths[-1], compression="lz4")
        parquet_path = Path(directory, "table.parquet")
        pl.scan_ipc(batch_paths, glob=False).sink_parquet(parquet_path)
        with parquet_path.open("rb") as parquet_file:
            copyfileobj(parquet_file, file)
