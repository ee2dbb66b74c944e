"""Copying cells within a delimited text file, with every other character left as it is.

The reader accepts several dialects of quoting. To avoid parsing them again, the boundaries of rows
and cells are derived from its result: a cell that contains n line ends spans n + 1 lines, and
likewise for delimiters.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import IO

import numpy as np
import polars as pl

from nearkin.tables.csv import WHITESPACE_DELIMITED_CELL, CsvFile
from nearkin.tables.delimiter import WHITESPACE
from nearkin.tables.writer import write_bytes

type CellCopies = Mapping[int, tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class CsvLocation:
    """Where the cells of a table are in a delimited text file.

    Attributes
    ----------
    file
        The file, which must still exist for `write_copy`.
    first_row_index
        The index in the file of row number 1.
    column_indices
        The index in the file of each of the table's columns.
    """

    file: CsvFile
    first_row_index: int
    column_indices: list[int]

    def write_copy(self, output: IO[bytes], copies: CellCopies) -> None:
        """Write the file, in its encoding, with some cells replaced by the text of others.

        `copies` maps a column index to the table's row numbers of the cells to replace, and those
        of the cells to copy.
        """
        text_file = self.file.text_file
        with text_file.path.open(encoding=text_file.encoding, newline="") as file:
            byte_order_mark = "\ufeff" if file.read(1) == "\ufeff" else ""
            if not byte_order_mark:
                file.seek(0)
            lines = file.readlines()
        offset = self.first_row_index - 1
        row_indices = np.unique(np.concatenate([np.arange(0), *chain(*copies.values())]))
        rows = dict(self._split_rows(lines, row_indices + offset))
        for column_index, row_numbers in copies.items():
            index = self.column_indices[column_index]
            for target, source in (np.column_stack(row_numbers) + offset).tolist():
                rows[target].set_cell(index, rows[source].get_cell(index), self.file.delimiter)
        for row in rows.values():
            lines[row.start : row.stop] = ["".join(row.parts)] + [""] * (row.stop - row.start - 1)
        write_bytes(output, "".join([byte_order_mark, *lines]).encode(text_file.encoding))
        output.flush()

    def _split_rows(self, lines: list[str], row_indices: np.ndarray) -> Iterator[tuple[int, _Row]]:
        """Yield each of the ascending `row_indices` with its row."""
        row_count = line_count = 0
        for cells, cell_counts in self.file.iter_blocks():
            line_ends = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
            sizes = cells.select(line_ends).to_series().to_numpy().astype(np.int64) + 1
            bounds = (line_count + np.cumulative_sum(sizes, include_initial=True)).tolist()
            is_in_block = (row_indices >= row_count) & (row_indices < row_count + len(cells))
            for index in (row_indices[is_in_block] - row_count).tolist():
                start, stop = bounds[index : index + 2]
                text = "".join(lines[start:stop])
                content = text.rstrip("\r\n\x1a")
                parts = self._split_cells(content, cells, index, int(cell_counts[index]))
                parts[-1] += text[len(content) :]
                yield row_count + index, _Row(start, stop, parts)
            row_count, line_count = row_count + len(cells), bounds[-1]

    def _split_cells(self, text: str, block: pl.DataFrame, index: int, count: int) -> list[str]:
        """Split `text`, the row `index` of `block` with `count` cells, as in `_Row.parts`."""
        delimiter = self.file.delimiter
        if delimiter == WHITESPACE:
            return re.split(f"({WHITESPACE_DELIMITED_CELL})", text)
        cells = text.split(delimiter) if delimiter else [text]
        if len(cells) != count:
            sizes = [(cell or "").count(delimiter) + 1 for cell in block.row(index)[:count]]
            if sum(sizes) != len(cells):  # The reader has collapsed runs of tabs.
                parts = re.split(r"([^\t]+)", text)
                return parts if len(parts) // 2 == count else re.split(r"([^ \t]+)", text)
            bounds = pairwise(accumulate(sizes, initial=0))
            cells = [delimiter.join(cells[start:stop]) for start, stop in bounds]
        parts = [delimiter] * (2 * count + 1)
        parts[0], parts[1::2], parts[-1] = "", cells, ""
        return parts


@dataclass(slots=True)
class _Row:
    """The lines from `start` to `stop`. In `parts`, cells alternate with the text around them."""

    start: int
    stop: int
    parts: list[str]

    def get_cell(self, index: int) -> str:
        """Return a cell as it is written, with its quotes."""
        return self.parts[2 * index + 1]

    def set_cell(self, index: int, cell: str, delimiter: str) -> None:
        """Replace a cell. A short row is extended with empty cells."""
        empty_cell = '""' if delimiter == WHITESPACE else ""
        self.parts[-1:-1] = [delimiter, empty_cell] * (index + 1 - len(self.parts) // 2)
        self.parts[2 * index + 1] = cell
