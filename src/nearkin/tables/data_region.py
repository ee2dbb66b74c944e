"""Selecting the data rows and the columns of a file, and naming the columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.errors import InputError
from nearkin.formatting import format_count
from nearkin.tables.footer import FOOT_ROW_COUNT, find_footer
from nearkin.tables.header import (
    MAX_PROFILED_COLUMNS,
    Header,
    classify_cell,
    deduplicate_names,
    get_cells,
    number_columns,
)
from nearkin.tables.totals import find_labels, is_bare_label, verify_totals

_MAX_SECTIONS = 100  # The runs of rows in a block that are checked for a header.
_COMMENT = r"^\s*# .*\D"  # In "# 12", the "#" means "number".


class Block(NamedTuple):
    """Consecutive rows of a file as strings, and each row's cell count (0 for a blank line)."""

    cells: pl.DataFrame
    cell_counts: np.ndarray


class Batch(NamedTuple):
    """Data rows with named columns. Rows are numbered from 1 below the header."""

    cells: pl.DataFrame
    row_numbers: np.ndarray


class _Rows(NamedTuple):
    """Rows below the header, without blank lines, comments and repeated headers."""

    cells: pl.DataFrame
    indices: np.ndarray
    cell_counts: np.ndarray
    is_empty: np.ndarray

    def select(self, mask: np.ndarray) -> _Rows:
        """Return the rows where `mask` is true, without a copy if they are contiguous."""
        start, count = (int(mask.argmax()) if len(mask) else 0), int(mask.sum())
        if count == len(mask):
            return self
        is_contiguous = mask[start : start + count].all()
        cells = self.cells.slice(start, count) if is_contiguous else self.cells.filter(mask)
        return _Rows(cells, self.indices[mask], self.cell_counts[mask], self.is_empty[mask])


class DataRegion:
    """The data rows of a file.

    Parameters
    ----------
    name : str
        The file's name in messages.
    header : Header
        The column names and the start of the data.
    read_blocks : callable
        Yields all rows of the file. It is called again to verify a row of totals.
    notes : list of str
        Receives a note for each kind of row that is skipped.
    keep_empty_rows : bool
        Whether a line of only delimiters above the last data row is a row of missing values.
    training_width : int
        For new rows, the number of training columns. Without a header, cells are matched by
        position, so empty columns within that width are kept.

    Attributes
    ----------
    column_indices : list of int
        The index in the file of each column of the batches, set by the first batch.
    first_row_index : int
        The index in the file of row number 1.
    """

    def __init__(
        self,
        name: str,
        header: Header,
        read_blocks: Callable[[], Iterable[Block]],
        notes: list[str],
        keep_empty_rows: bool = False,
        training_width: int = 0,
    ) -> None:
        self._name, self._header, self._read_blocks = name, header, read_blocks
        self._notes, self._keep_empty_rows = notes, keep_empty_rows
        self._training_width = training_width
        self._reported_topics: set[str] = set()
        # The indices in the file of the verified totals, and of the other rows labeled as totals.
        self._total_indices = self._unverified_indices = np.arange(0)
        self.column_indices: list[int] = []
        self.first_row_index = header.data_start - header.has_units
        if not header.names:
            self._add_note("header", "has no header, so its columns are numbered from 1.")
        if header.note:
            self._add_note("ambiguous header", header.note)
        if header.title_count:
            count = format_count(header.title_count, "row")
            self._add_note("titles", f"has {count} above its table, skipped.")
        if header.has_units:
            self._add_note("units", "has a row of units or dashes below its header, skipped.")

    @property
    def has_totals(self) -> bool:
        """Whether a row of totals or a footer has been skipped so far."""
        return not self._reported_topics.isdisjoint(("totals", "footer"))

    def iter_batches(self, is_streaming: bool = True) -> Iterator[Batch]:
        """Yield the data rows in batches, or as one batch unless `is_streaming`."""
        pending: list[_Rows] = []
        filled_count = 0
        parts = None if is_streaming else list(self._iter_rows())
        for rows in self._remove_totals(self._iter_rows if parts is None else parts.copy):
            count = len(rows.indices) - int(rows.is_empty.sum())
            # A batch is held until enough rows follow it to contain the whole footer.
            if is_streaming and filled_count and count > FOOT_ROW_COUNT:
                yield self._build_batch(_concatenate(pending))
                pending = []
            pending.append(rows)
            filled_count += count
        if not filled_count:
            problem = "has a header but no rows" if self._header.names else "is empty"
            raise InputError(f"{self._name} {problem}")
        rows = _concatenate(pending)
        del pending, parts
        yield self._build_batch(self._remove_footer(rows))

    def _iter_rows(self) -> Iterator[_Rows]:
        start, names = 0, self._header.names
        for cells, cell_counts in self._read_blocks():
            if cells.is_empty():
                continue
            indices = start + np.arange(len(cells))
            start += len(cells)
            is_data = (indices >= self._header.data_start) & (cell_counts > 0)
            if self._keep_empty_rows and cells.width == 1 and (np.diff(indices[is_data]) > 1).any():
                # In a file of one column, a blank line is also how a missing value is written.
                self._add_note("blank", "has blank lines between its rows, skipped.")
            # Comparing is faster than stripping, and leaves few candidates: the rows whose first
            # cell is empty, or starts with whitespace, "#" or the first column name.
            first_cells = cells.to_series(0)
            is_candidate = (first_cells < "$") | (first_cells >= "\xa0")
            if names and names[0]:
                is_candidate |= first_cells.str.starts_with(names[0])
            positions = np.flatnonzero(is_data & is_candidate.fill_null(True).to_numpy())
            if sum(map(bool, names)) > 1:  # Concatenated files repeat their header.
                is_data &= ~_match_rows(cells, positions, names)
            comments = self._find_comments(Block(cells, cell_counts), positions[is_data[positions]])
            if len(comments):
                is_data[comments] = False
                number = self._get_row_number(indices[comments[0]])
                self._add_note("comment", f"has comments, such as row {number:,}, skipped.")
            is_empty = _match_rows(cells, positions, [""] * cells.width)
            is_blank = (is_empty | (cell_counts == 0)) & (indices > self._header.data_start)
            if (position := self._find_second_header(cells, is_blank, is_data)) is not None:
                raise InputError(
                    f"{self._name} has the header of a second table in row "
                    f"{self._get_row_number(indices[position]):,}: save each table in its own file "
                    "or sheet. If that row is data, delete the empty row above it"
                )
            yield _Rows(cells, indices, cell_counts, is_empty).select(is_data)

    def _find_second_header(
        self, cells: pl.DataFrame, is_blank: np.ndarray, is_data: np.ndarray
    ) -> int | None:
        """Return the position of a row of names that follows an empty row and an optional title."""
        if not is_blank.any():
            return None
        is_filled = np.append(is_data & ~is_blank, [False] * 3)
        starts = np.flatnonzero(is_blank & is_filled[1:-2] & is_filled[2:-1])[:_MAX_SECTIONS] + 1
        for start in starts.tolist():
            rows = list(map(get_cells, cells[start : start + 3, :MAX_PROFILED_COLUMNS].rows()))
            offset = int(len(rows[0]) == 1 and is_filled[start + 2])
            names, row_below = rows[offset : offset + 2]
            if len(names) > 1 and all(classify_cell(name) == "text" for name in names.values()):
                columns = names.keys() & row_below.keys() & set(self._header.numeric_columns)
                if any(classify_cell(row_below[column]) == "number" for column in columns):
                    return int(start + offset)
        return None

    def _remove_totals(self, read_rows: Callable[[], Iterable[_Rows]]) -> Iterator[_Rows]:
        """Yield the rows without the labeled totals. The first label starts their verification."""
        numeric_columns = sorted(self._header.numeric_columns)
        text_column = min(set(range(len(numeric_columns) + 1)) - set(numeric_columns))
        label_columns = sorted({0, text_column}) if numeric_columns else []
        labels: dict[int, str] = {}  # By index in the file.

        def read_blocks() -> Iterator[tuple[pl.DataFrame, dict[int, str]]]:
            for part in read_rows():
                found = find_labels(part.cells, label_columns)
                labels.update(zip(part.indices[list(found)].tolist(), found.values(), strict=True))
                yield part.cells, found

        for rows in read_rows():
            if not labels and find_labels(rows.cells, label_columns):
                is_total = verify_totals(read_blocks, numeric_columns)
                self._total_indices = np.compress(is_total, list(labels))
                is_bare = np.array([is_bare_label(label) for label in labels.values()])
                self._unverified_indices = np.compress(~is_total & is_bare, list(labels))
                if is_total.any():
                    count = format_count(len(self._total_indices), "row")
                    number = self._get_row_number(self._total_indices[0])
                    self._add_note(
                        "totals", f"has {count} of totals, such as row {number:,}, skipped."
                    )
            yield rows.select(~np.isin(rows.indices, self._total_indices)) if labels else rows

    def _find_comments(self, block: Block, positions: np.ndarray) -> np.ndarray:
        """Return those of `positions` whose row starts with "# " and cannot be a record."""
        if 0 not in self._header.numeric_columns:
            positions = positions[block.cell_counts[positions] < min(block.cells.width, 2)]
        if not len(positions):
            return positions
        is_comment = block.cells.to_series(0).gather(positions).str.contains(_COMMENT)
        return np.compress(is_comment.fill_null(False).to_numpy(), positions)

    def _remove_footer(self, rows: _Rows) -> _Rows:
        """Remove the totals, the remarks and the trailing empty rows."""
        positions = np.flatnonzero(~rows.is_empty)[-FOOT_ROW_COUNT:]
        last_cells = map(get_cells, rows.cells[:, :MAX_PROFILED_COLUMNS][positions].rows())
        last_rows = dict(zip(rows.indices[positions].tolist(), last_cells, strict=True))
        is_complete = rows.indices[0] == self._header.data_start

        def read_rows_above(index: int) -> Iterator[pl.DataFrame]:
            for part in [rows] if is_complete else self._iter_rows():
                is_included = (part.indices < index) & ~np.isin(part.indices, self._total_indices)
                yield part.select(is_included).cells

        start = find_footer(last_rows, self._header.numeric_columns, read_rows_above)
        if start is not None:
            number = self._get_row_number(start)
            self._add_note("footer", f"ends in totals or remarks, skipped from row {number:,}.")
        last_index = max(index for index in last_rows if start is None or index < start)
        return rows.select(rows.indices <= last_index)

    def _build_batch(self, rows: _Rows) -> Batch:
        if len(self._unverified_indices):
            for index in np.intersect1d(rows.indices, self._unverified_indices)[:1]:
                self._add_note(
                    "unverified total",
                    f"has row {self._get_row_number(index):,} labeled like a total, but it is "
                    "not the sum of other rows, so it is read as data.",
                )
        if rows.is_empty.any():
            number = self._get_row_number(rows.indices[rows.is_empty.argmax()])
            outcome = "read as missing values" if self._keep_empty_rows else "skipped"
            self._add_note("empty", f"has empty rows, such as row {number:,}, {outcome}.")
            rows = rows if self._keep_empty_rows else rows.select(~rows.is_empty)
        row_numbers = rows.indices - self.first_row_index + 1
        cells = self._name_columns(rows, row_numbers)
        is_short = (rows.cell_counts <= max(self.column_indices, default=0)) & ~rows.is_empty
        if is_short.any():
            self._add_note(
                "short",
                f"has rows with too few cells, such as row {row_numbers[is_short][0]:,}. "
                "Their last columns are missing values; if a cell was omitted before those, "
                "the rest are shifted.",
            )
        return Batch(cells, row_numbers)

    def _name_columns(self, rows: _Rows, row_numbers: np.ndarray) -> pl.DataFrame:
        """Drop the empty unnamed columns, and raise if a row has cells beyond the table."""
        header_names = self._header.names
        # Without a header the median row sets the width. Cells beyond it were shifted there.
        width = len(header_names) or int(np.sort(rows.cell_counts)[len(rows.indices) // 2])
        columns = rows.cells.get_columns()
        columns += [columns[0].clear(len(row_numbers))] * (width - len(columns))
        names = header_names + [""] * (len(columns) - len(header_names))
        known_indices = set(self.column_indices)
        first_filled = {
            index: positions[0]
            for index, name in enumerate(names)
            if not name
            and index not in known_indices
            and len(positions := columns[index].str.contains(r"\S").arg_true())
        }
        if not self.column_indices:
            indices = [index for index in range(width) if names[index] or index in first_filled]
            if indices and not header_names:
                start, stop = indices[0], indices[-1] + 1
                if self._training_width - 1 <= width <= self._training_width:
                    start, stop = 0, max(stop, self._training_width - 1)
                indices = list(range(start, stop))
            self.column_indices = indices
        if extra_indices := first_filled.keys() - set(self.column_indices):
            number = row_numbers[min(first_filled[index] for index in extra_indices)]
            raise InputError(
                f"{self._name}, row {number} has more cells than the table has columns: "
                "name every column, and put quotes around a cell that holds the delimiter"
            )
        if header_names:
            names = deduplicate_names(names)
            names = [names[index] for index in self.column_indices]
        else:
            names = number_columns(len(self.column_indices))
        named_indices = zip(names, self.column_indices, strict=True)
        return pl.DataFrame({name: columns[index] for name, index in named_indices})

    def _get_row_number(self, index: int) -> int:
        return index - self.first_row_index + 1

    def _add_note(self, topic: str, text: str) -> None:
        if topic not in self._reported_topics:
            self._reported_topics.add(topic)
            # The file may be read a second time, to resolve an ambiguous format.
            if (note := f"{self._name} {text}") not in self._notes:
                self._notes.append(note)


def _concatenate(parts: list[_Rows]) -> _Rows:
    if len(parts) == 1:
        return parts[0]
    cells, *arrays = zip(*parts, strict=True)
    return _Rows(pl.concat(cells, how="diagonal"), *map(np.concatenate, arrays))


def _match_rows(cells: pl.DataFrame, positions: np.ndarray, expected: Sequence[str]) -> np.ndarray:
    """Return a mask of the rows among `positions` whose stripped cells start with `expected`."""
    # Each column narrows the candidates, and the first usually leaves none.
    for index in range(min(cells.width, len(expected))):
        if not len(positions):
            break
        column = cells.to_series(index).gather(positions).str.strip_chars(" \t\xa0\0\ufeff")
        positions = positions[(column.fill_null("") == expected[index]).to_numpy()]
    is_match = np.zeros(len(cells), bool)
    is_match[positions] = True
    return is_match
