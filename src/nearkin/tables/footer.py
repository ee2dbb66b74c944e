"""Detecting the summary rows and remarks below a table. `totals` finds the labeled totals.

A label alone is no evidence, since Max is also a name: a row is a summary only if its numbers
equal that statistic of the rows above it.
"""

import re
from collections.abc import Callable, Collection, Iterable
from functools import partial

import numpy as np
import polars as pl

from nearkin.tables.header import Cells, classify_cell
from nearkin.tables.numbers import parse_numbers
from nearkin.tables.totals import TOTAL_LABEL, match_rounded

FOOT_ROW_COUNT = 20
_MAX_VERIFIED_ROWS = 3  # Each verification reads the whole file.
_LABEL = re.compile(
    rf"(?i)(?P<sum>{TOTAL_LABEL})|(?:grand )?(?:(?P<mean>average|avg|mean|promedio|media|среднее)"
    r"|(?P<min>min|minimum)|(?P<max>max|maximum)|(?P<other>count|median|std|stdev|sd))"
    r"(?: ?[:.(].{0,30}|(?(mean) .{0,30})|)"
)
_SOURCE_NOTE = re.compile(r"(?i)(?:sources?|notes?|fuente|notas?|источник)\b.*: ")
# A lone "Total" remains of a row of formulas that have no computed value.
_REMARK = re.compile(r"(?i)# |[*©]|\(\d.*\)$|```$|[-=_]{3,}$|(?:grand )?totals?:?$")

type ReadRows = Callable[[int], Iterable[pl.DataFrame]]


def find_footer(
    rows: dict[int, Cells], numeric_columns: Collection[int], read_rows_above: ReadRows
) -> int | None:
    """Return the index of the first footer row, or None if the table has no footer.

    Parameters
    ----------
    rows : dict
        The last non-empty rows of the table, by row index.
    numeric_columns : collection of int
        The indices of the columns that hold numbers.
    read_rows_above : callable
        Yields all data rows above a row index, in blocks.
    """
    indices = list(rows)
    widths = sorted(map(len, rows.values()))
    is_sparse = widths[-1] == 1 or (widths[len(widths) // 2] == 1 and not numeric_columns)
    remark_start = None
    candidates: list[int] = []
    for position in range(len(indices) - 1, 0, -1):
        index, row = indices[position], rows[indices[position]]
        first_cell = next(iter(row.values()), "")
        follows_gap = index - 1 not in rows and indices[position - 1] - 1 in rows
        is_text = len(row) == 1 and classify_cell(first_cell) == "text" and not is_sparse
        is_rule = re.fullmatch("```|[-=_]{3,}", "".join(row.values()))
        # Unquoted delimiters split a note into several cells.
        if is_text or is_rule or (follows_gap and _SOURCE_NOTE.match(first_cell)):
            if not candidates and _is_remark(row, numeric_columns, follows_gap):
                remark_start = index
        elif _get_label(row):
            candidates.append(index)
        else:
            if rows[indices[position - 1]].keys() - row.keys():
                candidates.append(index)
            break
    for index in candidates[::-1][:_MAX_VERIFIED_ROWS]:
        if _is_summary(rows[index], partial(read_rows_above, index)):
            return index
    return remark_start


def _is_remark(row: Cells, numeric_columns: Collection[int], follows_gap: bool) -> bool:
    """Test whether a row's first cell is a remark, rather than a record with missing values."""
    column, text = next(iter(row.items()))
    if _REMARK.match(text) or _SOURCE_NOTE.match(text):
        return True
    is_prose = ": " in text or len(text.split()) > (2 if follows_gap else 3)
    return is_prose and (follows_gap or column in numeric_columns)


def _get_label(row: Cells) -> tuple[int, str] | None:
    """Return the column of the row's first text and the statistic that it names, if any."""
    for column, cell in row.items():
        if classify_cell(cell) == "text":
            match = _LABEL.fullmatch(cell)
            return (column, str(match.lastgroup)) if match else None
    return None


def _is_summary(row: Cells, read_rows: Callable[[], Iterable[pl.DataFrame]]) -> bool:
    """Test whether every number in `row` is the statistic that its label names, or else the sum.

    A record can equal a statistic by chance, so the label must be the row's first cell and its
    only text, and the columns above must have enough terms.
    """
    label_column, statistic = _get_label(row) or (None, "sum")
    cells = {column: cell for column, cell in row.items() if column != label_column}
    if any(classify_cell(cell) == "text" for cell in cells.values()) or statistic == "other":
        return False
    cells = {column: cell for column, cell in cells.items() if re.search(r"\d", cell)}
    if (
        not cells
        or (label_column or 0) > min(cells)
        or (statistic in ("min", "max") and len(cells) < 2)
    ):
        return False
    # The decimal mark is not resolved yet. Under the wrong one, the statistics do not match.
    for decimal_mark in ".,":
        term_count = 0
        for column, cell in cells.items():  # The first column rejects most rows.
            parts = [block.to_series(column) for block in read_rows() if column < block.width]
            numbers = parse_numbers(pl.concat([*parts, pl.Series([cell])]), decimal_mark).to_numpy()
            value, terms = numbers[-1:], numbers[:-1][np.isfinite(numbers[:-1])]
            expected = getattr(terms, statistic)() if len(terms) else np.nan
            if not match_rounded(value, expected, allows_rounding=label_column is not None)[0]:
                break
            if statistic == "sum" or terms.min() < terms.max():
                term_count += max(int(np.count_nonzero(terms)) - 1, 0)
        else:
            return term_count >= (4 if label_column is None else 2)
    return False
