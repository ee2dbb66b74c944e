"""Choosing between the two readings of 1,234 and of 01/02/2024.

A *convention* is a decimal mark or a date order, and *evidence* is the set of conventions that
unambiguous cells prove. Evidence never overrides a convention that is known without it, from the
column's format or the file's delimiter: it can only raise an error. So a cell has the same value
in a file, in a batch and alone.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from nearkin.errors import InputError
from nearkin.tables.formats import (
    OPTION_CHOICES,
    ColumnFormat,
    ColumnType,
    FormatOptions,
    format_choices,
)

type ColumnKey = tuple[int, ColumnType]

_OPTIONS = {ColumnType.NUMBER: "decimal", ColumnType.DATE: "dates"}
_PROBLEMS = {
    ColumnType.NUMBER: "could have decimals or thousands",
    ColumnType.DATE: "could have its day or its month first",
}


@dataclass
class ParseContext:
    """The state that all batches and subsets of one table share.

    Attributes
    ----------
    is_batched
        Whether evidence must be collected for cells in other batches.
    evidence
        The evidence found so far, by column index and type.
    assumptions
        For each convention that was applied to a column, a description of the first such cell.
    """

    options: FormatOptions = field(default_factory=FormatOptions)
    is_batched: bool = False
    evidence: defaultdict[ColumnKey, set[str]] = field(default_factory=lambda: defaultdict(set))
    assumptions: dict[tuple[ColumnKey, str], str] = field(default_factory=dict)

    def check_assumptions(self, key: ColumnKey) -> None:
        """Raise if the column's evidence contradicts a convention used in any batch."""
        for convention in OPTION_CHOICES[_OPTIONS[key[1]]]:
            cell = self.assumptions.get((key, convention))
            if cell and self.evidence[key] - {convention}:
                reason = f', and other cells of the column contradict "{convention}"'
                raise create_ambiguity_error(cell, key[1], reason)


def get_known_decimal_mark(mark: str, column_format: ColumnFormat, delimiter: str) -> str:
    """Return the decimal mark for an ambiguous cell with `mark`, or "" if evidence is needed."""
    if mark in (column_format.decimal_mark, column_format.thousands_mark):
        return column_format.decimal_mark
    # Spreadsheets delimit by semicolons exactly in the locales with a decimal comma.
    if delimiter == ",":
        return "."
    if delimiter == ";" and mark == ",":
        return ","
    return column_format.decimal_mark


def choose_convention(
    column_evidence: set[str], get_table_evidence: Callable[[], set[str]], default: str = ""
) -> str:
    """Return the convention that the column proves, or else its table; "" if there is not one.

    `default` is the convention of a cell alone, so evidence for the other one is a conflict.
    """
    candidates = (column_evidence or get_table_evidence()) | ({default} - {""})
    return min(candidates) if len(candidates) == 1 else ""


def create_ambiguity_error(cell: str, column_type: ColumnType, reason: str = "") -> InputError:
    """Return the error for the ambiguous cell described by `cell`, which names the option."""
    choices = format_choices(_OPTIONS[column_type])
    return InputError(f"{cell} {_PROBLEMS[column_type]}{reason}: specify {choices}")
