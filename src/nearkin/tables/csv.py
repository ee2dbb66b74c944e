"""Parsing delimited text into blocks of string cells."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import TextIO

import numpy as np
import polars as pl

from nearkin.tables import limits
from nearkin.tables.data_region import Block
from nearkin.tables.delimiter import WHITESPACE, detect_delimiter
from nearkin.tables.formula_escaping import may_have_escaped_formulas, unescape_formulas
from nearkin.tables.header import HEAD_ROW_COUNT, Head
from nearkin.tables.text_file import TextFile

# About 50,000 rows per block: enough to amortize a batch's fixed costs, in little memory.
BLOCK_CHARACTERS_PER_COLUMN = 2**18
_MAX_BLOCK_CHARACTERS = 32 * 2**20
_MAX_CELL_CHARACTERS = 2**20
# Polars splits at one character. This one replaces whitespace runs and "::".
_UNIT_SEPARATOR = "\x1f"
WHITESPACE_DELIMITED_CELL = r'(?:"(?:[^"\\]|\\.)*")+[^ \t\n]*|[^ \t\n]+'
# In "# of rooms", "# 1," and "# beds,# baths", the "#" means "number".
_LEADING_COMMENTS = re.compile(r"(?:(?:#(?: (?!of |\d+[,;|\t]|.*[,;|\t]#).*)?| *)\n)*")


class CsvFile:
    """A delimited text file.

    Attributes
    ----------
    text_file : TextFile
    delimiter : str
        One character, ``"::"``, `WHITESPACE` or `NO_DELIMITER`.
    head : Head
        The first rows, unpadded, for header detection.
    """

    def __init__(self, file: TextFile, training_columns: Collection[str] = ()) -> None:
        self.text_file = file
        self._has_backslash_escapes = False
        sample_lines = file.sample.split("\n", 2 * HEAD_ROW_COUNT)[: 2 * HEAD_ROW_COUNT]
        sample = next(self._iter_text(sum(map(len, sample_lines)) + 1, ",;|\t"), "")
        comments, sample = _extract_comments(sample)
        self.delimiter = detect_delimiter(sample, training_columns)
        is_character = len(self.delimiter) == 1 and self.delimiter != WHITESPACE
        self._separator = self.delimiter if is_character else _UNIT_SEPARATOR
        text = self._normalize(sample)
        rows = self._split_rows(text)
        widths = Counter(len(row) for row in reversed(rows) if len(row) > 1)
        self._modal_width = widths.most_common(1)[0][0] if widths else 1
        if self.delimiter == "\t" and len(set(map(len, rows))) > 1:
            rows = self._split_rows(self._collapse_tabs(text))
        self._width = max(map(len, rows), default=0) or 1
        limits.check_limit(file.name, self._width, limits.MAX_COLUMNS, "columns")
        if may_have_escaped_formulas(text):
            rows = [unescape_formulas(pl.Series(row, dtype=pl.String)).to_list() for row in rows]
        self.head = Head(rows, comments, self.delimiter, sample.lstrip().startswith('"'))

    def iter_blocks(self) -> Iterator[Block]:
        """Yield every row of the file, blank lines included."""
        size = min(self._width * BLOCK_CHARACTERS_PER_COLUMN, _MAX_BLOCK_CHARACTERS)
        for index, text in enumerate(self._iter_text(size, self._separator + "\t")):
            yield self._parse_block(self._normalize(text if index else _extract_comments(text)[1]))

    def _parse_block(self, text: str) -> Block:
        with suppress(pl.exceptions.ComputeError, pl.exceptions.SchemaError):
            cells = self._parse_cells(text, self._width)
            if self._width > 1 and not cells[:, -1].has_nulls():
                return Block(cells, np.full(len(cells), self._width))
            cell_counts = self._count_cells(text)
            if self.delimiter != "\t" or np.isin(cell_counts, (0, self._modal_width)).all():
                return Block(cells, cell_counts)
        text = self._collapse_tabs(text)
        cell_counts = self._count_cells(text)
        return Block(self._parse_cells(text, max(self._width, int(cell_counts.max()))), cell_counts)

    def _parse_cells(self, text: str, width: int) -> pl.DataFrame:
        name = self.text_file.name
        limits.check_limit(name, width, limits.MAX_COLUMNS, "columns")
        # An empty first line stops Polars from taking "x^" for a zlib header. It costs a copy.
        prefix = b"\n" if text.startswith("x") else b""
        content = prefix + text.encode()
        # Short lines are padded to `width`, which must not multiply the memory needed.
        line_count = int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))
        padding = line_count * width - 8 * len(text)
        limits.check_limit(name, padding, limits.MAX_PADDING_CELLS, "cells missing from short rows")
        cells = pl.read_csv(
            content,
            has_header=False,
            separator=self._separator,
            schema={f"c{index}": pl.String for index in range(width)},
            missing_columns="insert",
        ).slice(len(prefix))
        if may_have_escaped_formulas(text):
            return pl.DataFrame([unescape_formulas(column) for column in cells])
        return cells

    def _count_cells(self, text: str) -> np.ndarray:
        """Count the cells in each row of strict CSV; a blank line has none."""
        lines = pl.Series([text[:-1]]).str.replace_all('"[^"]*"', "q").str.split("\n")[0]
        is_filled = lines.str.strip_chars(" \xa0\0") != ""
        return np.asarray(lines.str.count_matches(self._separator, literal=True) + is_filled)

    def _split_rows(self, text: str) -> list[list[str]]:
        """Split the first `HEAD_ROW_COUNT` rows of strict CSV."""
        lines = text.split("\n")[:-1]
        if max(map(len, lines), default=0) > csv.field_size_limit() // 2:
            # The csv module rejects long cells, and header detection needs only their start.
            character = rf'[^"{re.escape(self._separator)}]'
            long_run = re.compile(rf"(?<!{character})({character}{{500}}){character}+")
            lines = [long_run.sub(r"\1", line) for line in lines]
        rows: list[list[str]] = []
        reader = csv.reader((line + "\n" for line in lines), delimiter=self._separator)
        with suppress(StopIteration, csv.Error):
            while len(rows) < HEAD_ROW_COUNT:
                rows.append(next(reader))
        return rows

    def _iter_text(self, size: int, separators: str) -> Iterator[str]:
        """Yield pieces of about `size` characters that end at the end of a row."""
        with self.text_file.open() as file:
            while text := file.read(size):
                text += self._read_to_row_end(file, text, separators)
                # DOS ended its text files with Ctrl-Z.
                yield text if text.endswith("\n") else text.rstrip("\x1a") + "\n"

    def _read_to_row_end(self, file: TextIO, text: str, separators: str) -> str:
        """Read to a line end that is outside quotes. Reading further than that is harmless."""
        lines = [file.readline(limits.MAX_LINE_CHARACTERS + 1)]
        size = len(lines[0])
        limits.check_limit(
            self.text_file.name, size, limits.MAX_LINE_CHARACTERS, "characters in a line"
        )
        latest, max_size = text[-_MAX_CELL_CHARACTERS:] + lines[0], size + _MAX_CELL_CHARACTERS
        may_be_quoted = False
        while latest and size < max_size:
            if '"' in latest:
                before, quote, _ = latest.replace('\\"', "").replace('""', "").rpartition('"')
                may_be_quoted = before[-1:] in "\n " + separators if quote else may_be_quoted
            if not may_be_quoted:
                break
            latest = file.readline(limits.MAX_LINE_CHARACTERS)
            lines.append(latest)
            size += len(latest)
        return "".join(lines)

    def _normalize(self, text: str) -> str:
        """Rewrite `text` as strict CSV (RFC 4180) with a one-character separator."""
        if self.delimiter == WHITESPACE:
            text = _replace_whitespace(text)
        elif self.delimiter == "::":
            text = text.replace("::", _UNIT_SEPARATOR)
        return self._normalize_quotes(text) if '"' in text else text

    def _normalize_quotes(self, text: str) -> str:
        """Convert backslash escapes, and quote any cell in which a quote is a literal character."""
        separator = f"\\x{ord(self._separator):02x}"
        content = '[^"]*(?:""[^"]*)*'
        if self.delimiter == "\t":
            # A cell with both tabs and line ends is really the rows between two literal quotes.
            content = "|".join(content.replace('^"', f'^"{end}') for end in (r"\t", r"\n"))
        strict_cell = rf'"(?:{content})"|[^"{separator}\n]*'
        escaped_cell = rf'"(?:[^"\\]|\\.)*"|(?:[^"\\{separator}\n]|\\.)*'

        def consists_of(cell: str) -> bool:
            pattern = rf"(?s)\A(?:(?:{cell})[{separator}\n])*\z"
            return bool(pl.Series([text]).str.contains(pattern).item())

        if not (self._has_backslash_escapes and "\\" in text) and consists_of(strict_cell):
            return text
        if (self._has_backslash_escapes or '\\"' in text) and consists_of(escaped_cell):
            self._has_backslash_escapes = True
            escape = re.compile(rf'\\(["\\{separator}\n])')

            def requote_cell(match: re.Match[str]) -> str:
                if "\\" not in (cell := match[0]):
                    return cell
                return _quote(escape.sub(r"\1", cell[1:-1] if cell[0] == '"' else cell))

            return re.sub(f"(?s){escaped_cell}", requote_cell, text)
        other = rf"[^{separator}\n]"
        cell = rf'(?<!{other})(?: *+("(?:{content})") *+(?!{other})|[^"{separator}\n]*+"{other}*)'
        return re.sub(cell, lambda match: match[1] or _quote(match[0]), text)

    def _collapse_tabs(self, text: str) -> str:
        """Collapse repeated tabs in the irregular lines that then have the modal width.

        Between numbers, spaces delimit too. In a regular line, two tabs enclose an empty cell.
        """
        if self.delimiter != "\t" or '"' in text:
            return text
        line = pl.first()
        cells = (
            pl.when(line.str.contains(r"^[-+.\deE? \t]*$"))
            .then(line.str.extract_all(r"[^ \t]+"))
            .otherwise(line.str.extract_all(r"[^\t]+"))
        )
        is_irregular = line.str.count_matches("\t", literal=True) != self._modal_width - 1
        is_repairable = is_irregular & (cells.list.len() == self._modal_width)
        repaired = pl.when(is_repairable).then(cells.list.join("\t")).otherwise(line)
        lines = pl.Series([text]).str.split("\n")[0].to_frame()
        return str(lines.select(repaired.str.join("\n")).item())


def _extract_comments(text: str) -> tuple[list[str], str]:
    """Return the ``#`` lines that start `text`, and `text` with blank lines in their place."""
    prefix = match[0] if (match := _LEADING_COMMENTS.match(text)) else ""
    comments = [line for line in prefix.split("\n") if line.strip("# ")]
    return comments, "\n" * prefix.count("\n") + text[len(prefix) :]


def _replace_whitespace(text: str) -> str:
    """Empty the `# ` comment lines, and replace whitespace between cells with `_UNIT_SEPARATOR`."""
    series = pl.Series([text]).str.replace_all(r"(?m)^#(?: .*)?$", "")
    if '"' in text:
        pattern = rf"[ \t]*({WHITESPACE_DELIMITED_CELL})[ \t]*"
        series = series.str.replace_all(pattern, "${1}" + _UNIT_SEPARATOR)
    else:
        series = series.str.replace_all(r"[ \t]+", _UNIT_SEPARATOR)
    return str(series.str.replace_all(r"(?m)^(?:\x1f|[ \t]+$)|\x1f$", "").item())


def _quote(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'
