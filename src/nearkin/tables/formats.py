"""The schema of one column: its type, and the format in which its cells are written."""

from dataclasses import dataclass, field
from enum import StrEnum

from nearkin.errors import InputError, format_option

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day-first", "month-first", "year-first"
HOURS_MINUTES, MINUTES_SECONDS = "h:mm", "m:ss"
# Duration columns that do not show whether two fields are h:mm or m:ss.
TWO_FIELDS, THREE_FIELDS = "a:b", "h:mm:ss"
PERCENT_UNIT, DURATION_UNIT = "%", ":"


class ColumnType(StrEnum):
    """The type of a column's values. TEXT covers categories and free text."""

    NUMBER = "number"
    BOOLEAN = "boolean"
    DATE = "date"
    TEXT = "text"
    VECTOR = "vector"


@dataclass(frozen=True)
class ColumnFormat:
    """How a column is written. It is inferred once, and parses every later cell of the column.

    Attributes
    ----------
    decimal_mark, thousands_mark
        "." or ",", or "" if the column does not show one.
    unit
        The unit or currency, lowercase unless case matters; `PERCENT_UNIT`, `DURATION_UNIT`, or "".
    outlier_units
        Other units that a few cells had, with "" for none. Such cells are missing values.
    accepts_any_unit
        Whether new cells can have `unit` in any letter case or, if it is "", any unit. Set by
        model format 1.
    max_unitless_value
        The largest magnitude allowed without the unit: among percentages, 25 is not 2,500%.
    is_mostly_above_one
        Whether the numbers are too large to be fractions, so that 25% cannot mean 0.25.
    duration_format
        `HOURS_MINUTES`, `MINUTES_SECONDS`, `TWO_FIELDS` or `THREE_FIELDS`; "" without durations.
    date_order
        `DAY_FIRST`, `MONTH_FIRST` or `YEAR_FIRST`, or "" if the column does not show one.
    max_year
        The last of the 100 years that a two-digit year can denote.
    has_unparsable_cells
        Whether a few cells were not of the column's type. If so, such cells are missing values.
    is_na_a_value
        Whether "NA" is a code, like "ZA", and not a missing value.
    """

    decimal_mark: str = ""
    thousands_mark: str = ""
    unit: str = ""
    outlier_units: list[str] = field(default_factory=list)
    accepts_any_unit: bool = False
    max_unitless_value: float | None = None
    is_mostly_above_one: bool = False
    duration_format: str = ""
    date_order: str = ""
    max_year: int | None = None
    has_unparsable_cells: bool = False
    is_na_a_value: bool = False

    def is_valid(self) -> bool:
        """Return whether each field has one of its allowed values."""
        durations = ("", HOURS_MINUTES, MINUTES_SECONDS, TWO_FIELDS, THREE_FIELDS)
        return (
            {self.decimal_mark, self.thousands_mark} <= {"", ".", ","}
            and self.duration_format in durations
            and self.date_order in ("", *OPTION_CHOICES["dates"])
            and (self.max_year is None or 0 <= self.max_year < 10_000)
        )


@dataclass(frozen=True)
class FormatOptions:
    """The read options that override inference. None means that the option is not specified."""

    decimal: str | None = None
    dates: str | None = None
    durations: str | None = None

    def __post_init__(self) -> None:
        for option, choices in OPTION_CHOICES.items():
            if (value := getattr(self, option)) not in (None, *choices):
                raise InputError(f'"{value}" is not valid: specify {format_choices(option)}')


OPTION_CHOICES = {
    "decimal": (".", ","),
    "dates": (DAY_FIRST, MONTH_FIRST, YEAR_FIRST),
    "durations": (HOURS_MINUTES, MINUTES_SECONDS),
}


def format_choices(option: str) -> str:
    """Return the ways to specify a format option, for a message."""
    return " or ".join(format_option(option, choice) for choice in OPTION_CHOICES[option])
