"""The apostrophe that stops a spreadsheet from evaluating a CSV cell, and its removal.

Text that already has apostrophes before a formula gets one more, so escaping is reversible.
"""

import polars as pl

_FORMULA = r"^'*(?:\s*[-+=@]|[\t\r])"
_SIGNED_NUMBER = r"^'*\s*[-+]+[\d\s.,%\p{Sc}]*(?:\d[eE][-+]?\d+|inf)?$"


def escape_formulas(text: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each cell that a spreadsheet would evaluate."""
    indices = _find_formulas(text, text.str.contains(_FORMULA))
    return text.clone().scatter(indices, "'" + text.gather(indices)) if len(indices) else text


def unescape_formulas(text: pl.Series) -> pl.Series:
    """Invert `escape_formulas`."""
    indices = _find_formulas(text, text.str.starts_with("'"))
    if not len(indices):
        return text
    return text.clone().scatter(indices, text.gather(indices).str.slice(1))


def may_have_escaped_formulas(csv_text: str) -> bool:
    """Return False if `unescape_formulas` would change no cell of `csv_text`."""
    return "'" in csv_text and bool(pl.Series([csv_text]).str.contains(r"'(?:\s*[-+=@]|\t)").item())


def _find_formulas(text: pl.Series, is_candidate: pl.Series) -> pl.Series:
    indices = is_candidate.arg_true()
    cells = text.gather(indices)
    return indices.filter(cells.str.contains(_FORMULA) & ~cells.str.contains(_SIGNED_NUMBER))
