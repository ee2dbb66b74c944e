"""A table as its source holds it, whose columns are typed and parsed on demand."""

import logging
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path

import numpy as np
import polars as pl

from nearkin.errors import InputError
from nearkin.parallel import Executor
from nearkin.tables.ambiguity import ParseContext
from nearkin.tables.formats import ColumnFormat, ColumnType
from nearkin.tables.parsing import ColumnParser
from nearkin.tables.strings import set_null
from nearkin.tables.type_inference import ColumnCells
lazy from nearkin.tables.csv_editor import CsvLocation
lazy from nearkin.tables.xlsx_editor import SheetLocation

_MIN_PARALLEL_ROWS = 20_000  # With fewer rows, most of the time is spent in Python.
_MAX_QUOTED_LENGTH = 40
_MAX_LISTED_COLUMNS = 12
# Every ambiguous cell of each type contains a match.
_AMBIGUITY_PREFILTERS = {
    ColumnType.NUMBER: r"\d[.,]\d{3}(?:\D|$)",
    ColumnType.DATE: r"^\D*\d\d?[-/]\d\d?[-/]\d\d",
}


@dataclass(frozen=True, eq=False)
class Table:
    """The unmodified cells of a file or a data frame, with methods that parse them.

    Attributes
    ----------
    name
        The table's name in messages.
    cells
        The cells; all strings if they come from a text file.
    row_numbers
        Each row's number in messages: from 1 below the header, counting empty rows.
    path
        The source file, which no output may replace.
    has_header
        False if the columns are only numbered.
    missing_values
        The user's `missing` markers.
    notes
        Messages for the user. Parsing a column can append to them.
    context
        The format options and the evidence that all batches of the source share.
    delimiter, encoding
        A text file's delimiter, and its encoding unless that is Unicode.
    numeric_cells
        For string and categorical columns, the cells that the source typed as numbers.
    default_target, metadata_columns
        The class column and the columns that are not features, if the source declares them.
    header_cells
        A text file's column names before empty and repeated ones were made distinct.
    has_totals
        Whether the file has totals or a footer, which are not among the rows.
    sheet, csv
        Where the cells are in a workbook or in delimited text. A pipe or a compressed file can be
        read again only within `open_editable_table`.
    parent
        The table from which `take` selected these rows.
    """

    name: str
    cells: pl.DataFrame
    row_numbers: np.ndarray
    path: Path | None = None
    has_header: bool = True
    missing_values: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    context: ParseContext = field(default_factory=ParseContext)
    delimiter: str = ""
    encoding: str | None = None
    numeric_cells: Mapping[str, pl.Series] = field(default_factory=dict)
    default_target: str | None = None
    metadata_columns: tuple[str, ...] = ()
    header_cells: tuple[str, ...] = ()
    has_totals: bool = False
    sheet: SheetLocation | None = None
    csv: CsvLocation | None = None
    parent: Table | None = None

    @cached_property
    def columns(self) -> list[str]:
        """The column names."""
        return self.cells.columns

    def __len__(self) -> int:
        return len(self.row_numbers)

    def take(self, indices: np.ndarray) -> Table:
        """Return the rows at `indices`, with their row numbers."""
        return replace(
            self,
            cells=self.cells[indices],
            row_numbers=self.row_numbers[indices],
            numeric_cells={name: cells[indices] for name, cells in self.numeric_cells.items()},
            parent=self if self.parent is None else self.parent,
        )

    def assign_names(self, columns: Sequence[str], target: str) -> Table:
        """Give a table without a header the names `columns`, with or without `target`."""
        if self.has_header:
            return self
        features = [column for column in columns if column != target]
        for names in (columns, features):
            if len(names) == len(self.columns):
                new_names = dict(zip(self.columns, names, strict=True))
                return replace(
                    self,
                    cells=pl.DataFrame(dict(zip(names, self.cells, strict=True))),
                    numeric_cells={new_names[old]: c for old, c in self.numeric_cells.items()},
                )
        raise InputError(
            f"{self.name} has no header and {len(self.columns)} columns, but training had "
            f"{len(features)} and a target: add a header, or use training's columns in their order"
        )

    def find_name(self, name: str) -> str | None:
        """Return the column that matches `name` in any case and spacing. An exact match wins."""
        name = str(name)
        matches = self._names_by_key.get(_normalize_name(name), [])
        if name in matches:
            return name
        if len(matches) > 1:
            raise InputError(
                f'{self.name} has both "{matches[0]}" and "{matches[1]}": '
                f'spell "{name}" as one of them'
            )
        return matches[0] if matches else None

    def resolve_name(self, name: str) -> str:
        """Like `find_name`, but raise InputError if no column matches."""
        if (column := self.find_name(name)) is not None:
            return column
        if close_keys := get_close_matches(_normalize_name(str(name)), self._names_by_key, 1):
            hint = f' (did you mean "{self._names_by_key[close_keys[0]][0]}"?)'
        elif not self.has_header:
            hint = f": it has no header, so its columns are numbered 1 to {len(self.columns)}"
        else:
            listed = [f'"{c[:_MAX_QUOTED_LENGTH]}"' for c in self.columns[:_MAX_LISTED_COLUMNS]]
            hint = f"; it has {', '.join(listed)}" + ", ..." * (len(self.columns) > len(listed))
        raise InputError(f'{self.name} has no column "{name}"{hint}')

    def is_categorical(self, column: str) -> bool:
        """Return whether the source declares the column categorical."""
        return self._get_cells(column).is_categorical

    def infer_type(self, column: str) -> ColumnType:
        """Return the type of the column's values."""
        return self._get_cells(column).column_type

    def infer_types(self, columns: Sequence[str]) -> None:
        """Infer and cache the types of `columns` in parallel."""
        cells = [self._get_cells(column) for column in columns]
        Executor().run_tasks(
            attrgetter("column_type"), cells, serial=len(self) < _MIN_PARALLEL_ROWS
        )

    def infer_format(self, column: str, column_type: ColumnType | None = None) -> ColumnFormat:
        """Return how the column writes values of `column_type`, by default its inferred type."""
        return self._create_parser(column).infer_format(column_type or self.infer_type(column))

    def parse_column(
        self,
        column: str,
        column_type: ColumnType | None = None,
        column_format: ColumnFormat | None = None,
    ) -> pl.Series:
        """Parse a column as Float64, Boolean, Datetime, String or Array, with null if missing.

        `column_type` and `column_format` are inferred by default. For new rows, pass those of the
        training column: each value then depends on its own cell alone.
        """
        parser, column_type = self._create_parser(column), column_type or self.infer_type(column)
        column_format = column_format or parser.infer_format(column_type)
        return parser.parse(column_type, column_format).alias(column)

    def get_labels(self, column: str) -> pl.Series:
        """Return the column as written, trimmed, with null for a missing value."""
        return self._create_parser(column).get_labels().alias(column)

    def to_frame(self) -> pl.DataFrame:
        """Parse every column as its inferred type. Integers stay integers."""
        results: dict[str, pl.Series | InputError] = {}
        notes: dict[str, list[str]] = {column: [] for column in self.columns}

        def parse_column(column: str) -> None:
            try:
                results[column] = self._to_series(column, notes[column])
            except InputError as error:
                results[column] = error

        Executor().run_tasks(parse_column, self.columns, serial=len(self) < _MIN_PARALLEL_ROWS)
        # Notes and errors are reported in column order, whichever thread finishes first.
        series = []
        for column in self.columns:
            if isinstance(result := results[column], InputError):
                raise result
            series.append(result)
            self.notes.extend(notes[column])
        return pl.DataFrame(series)

    def describe_cell(self, column: str, row_index: int) -> str:
        """Return the location and the content of a cell, to start a message."""
        cell = str(self.cells.get_column(column).slice(row_index, 1).to_list()[0])
        if len(cell) > _MAX_QUOTED_LENGTH:
            cell = cell[: _MAX_QUOTED_LENGTH - 3] + "..."
        return f'{self.name}, row {self.row_numbers[row_index]}, column "{column}": "{cell}"'

    def log_notes(self) -> None:
        """Log the notes as warnings, for results that cannot carry them."""
        for note in self.notes:
            logging.getLogger("nearkin").warning(note)

    def collect_evidence(self, column_type: ColumnType) -> set[str]:
        """Add to `context`, and return, the conventions that columns of `column_type` prove."""
        if self.parent is not None:
            return self.parent.collect_evidence(column_type)
        evidence = self.context.evidence
        for index, column in enumerate(self.columns):
            if self.infer_type(column) == column_type:
                evidence[index, column_type] |= self._get_cells(column).get_evidence(column_type)
        return set().union(*(evidence[index, column_type] for index in range(len(self.columns))))

    def lacks_evidence(self, column_type: ColumnType) -> bool:
        """Return whether a column may have ambiguous cells that no evidence so far resolves."""
        evidence = self.context.evidence
        indices = [
            index
            for index, dtype in enumerate(self.cells.dtypes)
            if dtype == pl.String and not evidence[index, column_type]
        ]
        pattern = _AMBIGUITY_PREFILTERS[column_type]
        matches = self.cells.select(pl.nth(indices).str.contains(pattern).any())
        for index, has_match in zip(indices, matches, strict=True):
            column = self.columns[index]
            if has_match.item() and self.infer_type(column) == column_type:
                evidence[index, column_type] |= self._get_cells(column).get_evidence(column_type)
                if not evidence[index, column_type]:
                    return True
        return False

    def _to_series(self, column: str, notes: list[str]) -> pl.Series:
        if self.infer_type(column) == ColumnType.TEXT:
            return self.get_labels(column)
        cells = self.cells.get_column(column)
        values = self._create_parser(column, notes).parse_inferred().alias(column)
        if cells.dtype == pl.String and values.dtype == pl.Boolean and values.has_nulls():
            # Beside "yes", a word such as "none" is a category, as it is in a model.
            labels = self.get_labels(column)
            return labels if labels.null_count() < values.null_count() else values
        if cells.dtype.is_integer():
            return set_null(cells, values.is_null()) if values.has_nulls() else cells
        # Float64 would merge integers from 2**53 on, such as long identifiers.
        if (
            cells.dtype == pl.String
            and values.dtype == pl.Float64
            and (np.abs(values.to_numpy()) >= 2**53).any()
        ):
            integers = cells.cast(pl.Int64, strict=False)
            if integers.null_count() == values.null_count():
                return integers
        return values

    def _create_parser(self, column: str, notes: list[str] | None = None) -> ColumnParser:
        # Not cached: its references to this table would keep a batch alive until a collection.
        return ColumnParser(
            column=self._get_cells(column),
            name=column,
            index=self._column_indices[column],
            delimiter=self.delimiter,
            context=self.context,
            notes=self.notes if notes is None else notes,
            describe_cell=partial(self.describe_cell, column),
            get_table_evidence=self.collect_evidence,
        )

    def _get_cells(self, column: str) -> ColumnCells:
        if column not in self._cells_by_name:
            self._cells_by_name[column] = ColumnCells(
                self.cells.get_column(column), self.missing_values, self.numeric_cells.get(column)
            )
        return self._cells_by_name[column]

    @cached_property
    def _cells_by_name(self) -> dict[str, ColumnCells]:
        return {}

    @cached_property
    def _column_indices(self) -> dict[str, int]:
        return {column: index for index, column in enumerate(self.columns)}

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for column in self.columns:
            names.setdefault(_normalize_name(column), []).append(column)
        return names


def resolve_batches(read_batches: Callable[[], Iterator[Table]]) -> Iterator[Table]:
    """Yield the batches of `read_batches()`, each with the evidence that it needs for parsing.

    If a batch has ambiguous cells and no evidence yet, the whole source is scanned first, once.
    """
    unscanned_types = set(_AMBIGUITY_PREFILTERS)
    for batch in read_batches():
        batch.context.is_batched = True
        if batch.delimiter == "," or batch.context.options.decimal:
            unscanned_types.discard(ColumnType.NUMBER)
        if batch.context.options.dates:
            unscanned_types.discard(ColumnType.DATE)
        if needed_types := set(filter(batch.lacks_evidence, unscanned_types)):
            unscanned_types -= needed_types
            for scanned_batch in read_batches():
                for column_type in needed_types:
                    scanned_batch.collect_evidence(column_type)
        yield batch


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
