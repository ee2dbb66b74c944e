"""The levels of a categorical column: which spellings are one category."""

import re
from collections import defaultdict

import numpy as np
import polars as pl

from nearkin.tables.numbers import OUTLIER_FRACTION
from nearkin.tables.strings import BOOLEANS, are_boolean_words, factorize

UNSEEN = -1
_MAX_CODE_LENGTH = 2
_PADDED_NUMBER = re.compile(r"0{0,20}(?:(\d+)|(\d+\.\d{1,20}?)0*)")


def factorize_levels(cells: pl.Series) -> tuple[np.ndarray, list[str]]:
    """Return each cell's code, and the sorted levels, each in its most common spelling.

    Spellings that differ only in a final period or in letter case are one level, except for codes
    in which case carries meaning, such as AA and Aa, or AABB and AaBb.
    """
    indices, spellings = factorize(cells)
    counts = np.bincount(indices).tolist()
    keys = [_normalize_spelling(spelling) for spelling in spellings]
    if _is_boolean_pair(set(keys)):
        keys = [key and str(BOOLEANS[key]) for key in keys]
    else:
        case_sensitive = _find_case_sensitive_keys(keys, spellings, counts)
        keys = [
            f"{key}\0{spelling[: len(key)]}" if key in case_sensitive else key
            for key, spelling in zip(keys, spellings, strict=True)
        ]
    most_common: dict[str, str] = {}
    for _, spelling, key in sorted(zip((-count for count in counts), spellings, keys, strict=True)):
        most_common.setdefault(key, spelling)
    codes = {key: code for code, key in enumerate(sorted(most_common))}
    values = np.array([codes[key] for key in keys], np.int32)[indices]
    return values, [most_common[key] for key in codes]


class LevelIndex:
    """Maps a category to its index in `levels`, also as another program would spell it."""

    def __init__(self, levels: list[str]) -> None:
        self._exact_codes = {level: code for code, level in enumerate(levels)}
        codes: dict[str, int] = {}
        for code, level in enumerate(levels):
            key = _strip_zeros(_normalize_spelling(level))
            codes[key] = UNSEEN if key in codes else code  # Two levels match: neither is chosen.
        if _is_boolean_pair(set(codes)):
            boolean_codes = {BOOLEANS[key]: code for key, code in codes.items() if key}
            codes |= {word: boolean_codes[value] for word, value in BOOLEANS.items()}
        # Parsers turn a column into booleans if it lacks the other levels, as "unknown" or "no".
        for word, value in ("true", True), ("false", False):
            matches = {code for key, code in codes.items() if BOOLEANS.get(key) is value}
            if len(matches) == 1:
                codes[word] = matches.pop()
        self._folded_codes = codes

    def find_code(self, cell: str) -> int:
        """Return the index of the level that `cell` spells, or UNSEEN."""
        if cell in self._exact_codes:
            return self._exact_codes[cell]
        return self._folded_codes.get(_strip_zeros(_normalize_spelling(cell)), UNSEEN)


def _find_case_sensitive_keys(keys: list[str], spellings: list[str], counts: list[int]) -> set[str]:
    """Return the short codes, and the keys with several frequent spellings, one in mixed case."""
    distinct_keys = set(keys)
    is_binary = len(distinct_keys - {""}) == 2  # m, M and F are two levels.
    sensitive = set() if is_binary else {k for k in distinct_keys if len(k) <= _MAX_CODE_LENGTH}
    if len(distinct_keys) == len(keys):
        return sensitive
    variants = defaultdict(list)
    for key, spelling, count in zip(keys, spellings, counts, strict=True):
        variants[key].append((count, spelling))
    for key, group in variants.items():
        min_count = OUTLIER_FRACTION * max(group)[0]
        frequent = [spelling for count, spelling in group if count > min_count]
        if len(frequent) > 1 and any(map(_is_mixed_case, frequent)):
            sensitive.add(key)
    return sensitive


def _is_mixed_case(spelling: str) -> bool:
    """Return whether a word is not in lower, upper or title case."""
    words = re.findall(r"[^\W\d_]+", spelling)
    return any(word not in (word.lower(), word.upper(), word.title()) for word in words)


def _normalize_spelling(cell: str) -> str:
    return cell.casefold().removesuffix(".") or cell


def _strip_zeros(cell: str) -> str:
    """Spell 007 as 7 and 2.50 as 2.5, as spreadsheets and pandas do."""
    match = _PADDED_NUMBER.fullmatch(cell)
    return (match[1] or match[2]) if match else cell


def _is_boolean_pair(keys: set[str]) -> bool:
    words = keys - {""}
    return are_boolean_words(words) and len({BOOLEANS[word] for word in words}) == 2
