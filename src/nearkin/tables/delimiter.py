"""Detecting the delimiter of a text file."""

import re
from collections import Counter
from collections.abc import Collection

import polars as pl

from nearkin.tables.dates import DateCells
from nearkin.tables.header import HEAD_ROW_COUNT
from nearkin.tables.strings import looks_like_value

WHITESPACE = " "  # Any run of spaces and tabs.
NO_DELIMITER = ""
# A quoted cell, with or without backslash escapes.
_QUOTED_CELL = re.compile(
    r'(?<![^\s,;|])"(?:(?:[^"\\]++|""|\\.)*+|(?:[^"]++|"")*+)"(?![^\s,;|])', re.DOTALL
)
_MASK = "\ue000"  # Replaces a quoted cell, whose content says nothing about the delimiter.
_VALUE_TOKENS = {_MASK, "?", "NA", "NaN", "nan", "inf", "-inf"}
_DECIMAL_COMMA = re.compile(r"(?<!\S)-?[\d.]+,\d+(?:e[-+]?\d+)?(?!\S)")
_SPACED_NUMBERS = re.compile(r"(?:^|\t) *[-+.\deE?]+(?: +[-+.\deE?]+)+ *(?:\t|$)")


def detect_delimiter(sample: str, training_columns: Collection[str] = ()) -> str:
    """Return the delimiter that splits the most lines of `sample` into equally many cells."""
    sample = _QUOTED_CELL.sub(_MASK, sample) if '"' in sample else sample
    lines = [line for line in sample.split("\n") if line.strip()]
    lines = ([line for line in lines if not line.startswith("# ")] or lines)[:HEAD_ROW_COUNT]
    if not lines or lines[0].strip() in training_columns or _is_date_column(lines):
        return NO_DELIMITER
    if all(re.match(r"\w+::[^:]", line) for line in lines):
        return "::"
    delimiter, score = NO_DELIMITER, 0
    # On a tie the earlier candidate wins, because it is less likely to be part of a cell.
    for candidate in "\t;|," if _may_be_comma_delimited(lines) else "\t;|":
        if (candidate_score := _count_regular_lines(lines, candidate)) > score:
            delimiter, score = candidate, candidate_score
    if delimiter != "\t" and score > len(lines) // 4:
        return delimiter
    whitespace_score = _count_whitespace_delimited_lines(lines)
    if delimiter == "\t":
        # Tabs are mere whitespace if their count varies or if spaces delimit numbers too.
        # A margin of one line could be a title that happens to have as many words as columns.
        if 2 * sum(bool(_SPACED_NUMBERS.search(line)) for line in lines) > len(lines):
            margin = 0
        else:
            margin = 1 if all("\t\t" in line for line in lines[1:]) else 2
        is_whitespace = whitespace_score >= score + margin
    else:
        is_whitespace = whitespace_score > 0
    return WHITESPACE if is_whitespace else delimiter


def _is_date_column(lines: list[str]) -> bool:
    """Test whether the lines are single dates that contain spaces, such as 2024-01-31 18:30."""
    body = lines[len(lines) // 2 :]
    line = max(body, key=len).strip()
    if (
        "," in lines[0]
        or " " not in line
        or len(line) > 50
        or not re.search(r"\d:|[^\W\d]{3}", line)
    ):
        return False
    # "Jan 1200" below "month sales" is two cells.
    if ":" not in line and len(line.split()) == len(lines[0].split()):
        return False
    return 2 * DateCells(pl.Series(body)).values.count() > len(body)


def _may_be_comma_delimited(lines: list[str]) -> bool:
    """Return False if every comma is a decimal mark, or punctuation in one column of prose."""
    body = "\n".join(lines[1:])
    has_name = re.fullmatch(r"[^\d\s,;|]+( [^\d\s,;|]+)?", lines[0]) is not None
    has_only_decimals = all("," not in _DECIMAL_COMMA.sub("", line) for line in lines)
    if has_only_decimals and (has_name or len(lines[0].split()) > 1):
        return False
    is_prose = (
        has_name and ", " in body and not re.search(r"[\t;|]|,\S|(?m:^|, )[-\d.]+(?m:,|$)", body)
    )
    return not is_prose


def _count_regular_lines(lines: list[str], delimiter: str) -> int:
    """Count the lines with the modal number of delimiters; 0 if they do not form a table."""
    counts = [line.count(delimiter) for line in lines]
    # Reversed so that later lines win a tie, since titles come first.
    for mode, line_count in Counter(filter(None, reversed(counts))).most_common(1):
        lines_from_first = len(counts) - counts.index(mode)
        if counts[0] or (line_count > 1 and line_count >= 0.6 * lines_from_first):
            return line_count
    return 0


def _count_whitespace_delimited_lines(lines: list[str]) -> int:
    """Count the lines with the modal number of tokens; 0 if they could be one column of text."""
    widths = [len(line.split()) for line in lines]
    body = [line.split() for line in lines[len(lines) // 2 :]]
    width, line_count = Counter(map(len, body)).most_common(1)[0]
    if width < 2 or line_count < 0.8 * len(body):
        return 0
    value_counts = [
        sum(t in _VALUE_TOKENS or looks_like_value(t) for t in row[:20]) for row in body
    ]
    if sum(map(bool, value_counts)) >= 0.8 * len(body):
        # One number per line may be part of a text, as in "iPhone 14".
        is_table = value_counts[-1] > 1 or widths[0] >= max(width - 1, 2)
    else:
        is_table = width > 2 and len(lines) > 4 and set(widths) == {width}
    return widths.count(width) if is_table else 0
