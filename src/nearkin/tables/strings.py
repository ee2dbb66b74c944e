"""Operations on columns of strings: normalization, missing values and booleans."""

import re
import unicodedata
from collections.abc import Callable
from typing import Literal

import numpy as np
import polars as pl

# Words such as "None" and "unknown" are real categories, so text has few missing-value markers.
TEXT_MISSING_MARKERS = (
    *("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>"),
    *("NaN", "nan", "NULL", "null", "\\N"),
)
# The markers among numbers, dates and booleans, including spreadsheet errors.
MISSING_PATTERN = re.compile(
    r"(?i)^(?:[-\u2013\u2014?.*]*|n[./]?[ad]\.?|<na>|-?nan|nat|null|none|nil|missing|unknown|\\n"
    r"|s/d|н/д|#[^\s\d#]+(?:/0!|[!?])|#n/[ad]|#н/д|#{3,})$"
)
_TRUE = ("yes", "true", "y", "t", "sí", "si", "verdadero", "да", "истина", "ja", "wahr", "oui")
_FALSE = ("no", "false", "n", "f", "falso", "нет", "ложь", "nein", "falsch", "non")
BOOLEANS = dict.fromkeys((*_TRUE, "1", "1.0"), True) | dict.fromkeys((*_FALSE, "0", "0.0"), False)
_WHITESPACE = " \t\r\n\0\xa0\u200b\u202f\u3000\ufeff"
_NEEDS_CLEANING = rf"[^ -~]|^ | $|\.00?$|^(?:{'|'.join(map(re.escape, TEXT_MISSING_MARKERS))})$"
ZERO_PADDED_PATTERN = r"^\s*0\d+\s*$"
_NON_ASCII = r"[^\x00-\x7f]"
_VALUE = re.compile(r"[\W\d]*\d(?:[\W\d]|[eET][-+]?\d)*Z?")

SMALL_CELL_COUNT = 100  # One Polars call costs as much as visiting this many cells in Python.
LARGE_CELL_COUNT = 2_000  # Above this, a few extra calls pay if they skip most of the cells.

type NormalForm = Literal["NFC", "NFKC"]


def looks_like_value(cell: str) -> bool:
    """Return whether `cell` resembles a number, a date or a time."""
    return len(cell) < 50 and _VALUE.fullmatch(cell) is not None


def has_match(text: pl.Series, pattern: str) -> bool:
    """Return whether any cell contains `pattern`, which must be valid in Python and in Polars."""
    search = re.compile(pattern).search
    head = text if len(text) <= SMALL_CELL_COUNT else text.head(10)
    if any(search(cell) for cell in head.to_list() if cell is not None):
        return True
    return len(head) < len(text) and text.str.contains(pattern).any()


def set_null(values: pl.Series, mask: pl.Series) -> pl.Series:
    """Return `values` with null wherever `mask` is true."""
    if not mask.any():
        return values
    return values.zip_with(~mask.fill_null(False), values.clear(1))


def normalize_unicode(text: pl.Series, form: NormalForm = "NFKC") -> pl.Series:
    """Apply a Unicode normal form. This is slow, so ASCII cells are skipped."""
    if not has_match(text, _NON_ASCII):
        return text
    return set_null(text, ~text.str.contains(_NON_ASCII)).str.normalize(form).fill_null(text)


def trim_strings(text: pl.Series, form: NormalForm = "NFKC") -> pl.Series:
    """Strip the whitespace around each cell, and normalize it."""
    return normalize_unicode(text.str.strip_chars(_WHITESPACE), form)


def needs_cleaning(text: pl.Series) -> bool:
    """Return False if no cell is a missing-value marker or can be trimmed or normalized."""
    return has_match(text, _NEEDS_CLEANING)


def has_many_duplicates(cells: pl.Series, min_length: int = LARGE_CELL_COUNT) -> bool:
    """Return whether processing only the distinct cells would be faster."""
    if len(cells) <= min_length:
        return False
    head = cells.head(20_000)
    return 2 * head.n_unique() < len(head)


def factorize(text: pl.Series) -> tuple[np.ndarray, list[str]]:
    """Return each cell's index into the distinct strings, and those strings. Null becomes ""."""
    if len(text) <= LARGE_CELL_COUNT:
        indices: dict[str, int] = {}
        codes = [indices.setdefault(cell or "", len(indices)) for cell in text.to_list()]
        return np.array(codes, np.int32), list(indices)
    text = text.fill_null("")
    distinct = text.unique()
    return text.cast(pl.Enum(distinct)).to_physical().to_numpy(), distinct.to_list()


def map_distinct(cells: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply an element-wise conversion, once per distinct cell if there are many duplicates."""
    if not has_many_duplicates(cells):
        return convert(cells)
    distinct = cells.unique()
    converted = convert(distinct)
    if converted.dtype == cells.dtype and converted.equals(distinct):
        return cells
    if converted.dtype == pl.Struct:
        return converted.gather(cells.replace_strict(distinct, range(len(distinct))))
    return cells.replace_strict(distinct, converted, return_dtype=converted.dtype)


def to_strings(cells: pl.Series) -> pl.Series:
    """Convert cells of any dtype to strings."""
    if cells.dtype == pl.String:
        return cells
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration, pl.Extension):
        text = [None if cell is None else str(cell) for cell in cells.to_list()]
        return pl.Series(cells.name, text, pl.String)
    if cells.dtype == pl.Datetime:
        zone = "%:z" if getattr(cells.dtype, "time_zone", None) else ""
        return cells.dt.to_string(f"%F %T%.f{zone}").str.strip_suffix(" 00:00:00")
    return (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)


def is_missing(text: pl.Series) -> pl.Series:
    """Return a mask of the cells that are null or match `MISSING_PATTERN`."""
    pattern = MISSING_PATTERN.pattern
    mask = map_distinct(text, lambda cells: trim_strings(cells).str.contains(pattern))
    return mask.fill_null(True)


def has_two_letter_codes(text: pl.Series) -> bool:
    """Return whether NA would be a value: Namibia beside ZA, or North America beside EU."""
    if not has_match(text, r"^\s*[A-Z]{2}\s*$"):
        return False
    codes = text.unique().str.strip_chars()
    codes = codes.filter(~codes.is_in(TEXT_MISSING_MARKERS))
    return 2 * codes.str.contains("^[A-Z]{2,5}$").sum() > len(codes)


def parse_booleans(text: pl.Series) -> pl.Series:
    """Parse the words in `BOOLEANS`, in any letter case. Any other cell becomes null."""

    def convert(cells: pl.Series) -> pl.Series:
        words = trim_strings(cells).str.to_lowercase().str.strip_suffix(".")
        return words.replace_strict(BOOLEANS, default=None, return_dtype=pl.Boolean)

    return map_distinct(text, convert)


def is_boolean_column(text: pl.Series) -> bool:
    """Return whether every cell is a boolean word or missing, and one is not missing."""
    if text.head(1_000).n_unique() > 50:
        return False
    words = set()
    for cell in (text.unique() if len(text) > SMALL_CELL_COUNT else text).to_list():
        cell = unicodedata.normalize("NFKC", (cell or "").strip(_WHITESPACE))
        if MISSING_PATTERN.match(cell):
            continue
        word = cell.lower().removesuffix(".")
        if word not in _TRUE + _FALSE:
            return False
        words.add(word)
    return len(words) > 0 and are_boolean_words(words)


def are_boolean_words(words: set[str]) -> bool:
    """Return whether lowercase `words` are all booleans. "n" beside "t" is a pair of codes."""
    letters = words & {"y", "n", "t", "f"}
    return words <= BOOLEANS.keys() and (letters <= {"y", "n"} or letters <= {"t", "f"})
