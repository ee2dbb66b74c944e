"""Dates in text: 2024-01-31  31/01/24  1/31/2024 6:30 pm  31 Jan 2024."""

import re
from datetime import date, datetime
from functools import cached_property, partial

import numpy as np
import polars as pl

from nearkin.tables.durations import parse_durations
from nearkin.tables.formats import DAY_FIRST, MONTH_FIRST, YEAR_FIRST
from nearkin.tables.numbers import OUTLIER_FRACTION
from nearkin.tables.strings import has_match, map_distinct, set_null, trim_strings

_MONTHS = (
    "january february march april may june july august september october november december",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "января февраля марта апреля мая июня июля августа сентября октября ноября декабря",
)
_MONTH_NUMBERS = {
    name[:length]: str(number)
    for names in _MONTHS
    for number, name in enumerate(names.split(), 1)
    for length in (3, 4, None)
}
_ZONE = r"(?:z|utc|gmt|(?<zone>[-+][\d:]+))"
_TIME_SUFFIX = rf"(?:t|,? +)(?<time>\d\d?:\d\d(?::[\d.]+)?(?: ?[ap]m)?) ?{_ZONE}?$"
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun|lun|mi[eé]|jue|vie|s[aá]b|dom|martes)[a-z]*,? "
_YEAR_SUFFIX = r"(\d{4}) ?(?:года|г\.?)(,? |$)"  # noqa: RUF001
_MERIDIEM = r"([ap])\. ?m\.?$"
# Every pattern has a four-digit year, three numbers, or a month's letters between two numbers.
_DATE_PREFILTER = r"\d{4}|\d\D\d\d?\D\d\d|\d\D*[^ -@]{3}\D*\d\d"
_ISO_FORMATS = ((10, "%F"), (19, "%F %T"), (19, "%FT%T"))
_UNAMBIGUOUS_PATTERNS = (
    r"(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)",
    r"(?<day>\d\d?)\.(?<month>\d\d)\.(?<year>\d\d)",
    r"(?<day>\d\d?)\.(?<month>\d\d?)\.(?<year>\d{4})",
    r"(?<day>\d\d?)(?:st|nd|rd|th| de )?[- /.]*(?<month>\p{L}+)(?: de)?[- /.,]*(?<year>\d\d|\d{4})",
    r"(?<month>\p{L}+)\.? (?<day>\d\d?)(?:st|nd|rd|th)?,? (?<year>\d{4})",
    r"(?<month>\p{L}+)[-. ]+(?<year>\d{4})(?<day>)",
    r"(?<year>(?:19|20)\d\d)-(?<month>\d\d)(?<day>)",
)
_PATTERNS_BY_ORDER = {
    DAY_FIRST: r"(?<day>\d\d?)[-/](?<month>\d\d?)[-/](?<year>\d\d|\d{4})",
    MONTH_FIRST: r"(?<month>\d\d?)[-/](?<day>\d\d?)[-/](?<year>\d\d|\d{4})",
}
_YEAR_FIRST_PATTERN = r"(?<year>\d\d)[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)"
_YEAR_FIRST_PREFILTER = r"^\s*\d\d[-/.]\d\d?[-/.]\d\d?(?:\D|$)"
# Two-digit years are parsed into this century, which has the leap years of 2000 to 2099, and moved
# once the column's format is known.
_PLACEHOLDER_CENTURY = 96
_PLACEHOLDER_RANGE = datetime(9599, 12, 1), datetime(9700, 2, 1)
_MAX_YEARS_AHEAD = 10
_MAX_RUN_YEARS, _MAX_STEP_YEARS = 50, 20
_UNCERTAIN_YEARS_AHEAD = 15
_BIRTH_NAME = re.compile(r"(?i)birth|born|(?<![a-z])dob(?![a-z])|nacim|geburt|naiss|рожд")
_SERIAL_RANGE = 2_200, 80_000  # 1906 to 2119. A smaller number is more likely a year.


class DateCells:
    """Cells parsed as dates, independently of each other, in UTC where a time zone is given."""

    def __init__(self, text: pl.Series) -> None:
        self._text = text
        self._unambiguous = _create_null_dates(len(text))
        self._by_order: dict[str, pl.Series] = {}
        if not has_match(text, _DATE_PREFILTER):
            return
        self._unambiguous = map_distinct(text, _parse_unambiguous)
        if self._unambiguous.count() < text.count():
            for order, pattern in _PATTERNS_BY_ORDER.items():
                parse = partial(_parse_patterns, patterns=(pattern,))
                self._by_order[order] = map_distinct(text, parse)

    @cached_property
    def values(self) -> pl.Series:
        """The dates in any order, with two-digit years still in the placeholder century."""
        return self.get_values(YEAR_FIRST if self.is_year_first else DAY_FIRST)

    @cached_property
    def is_year_first(self) -> bool:
        """Whether more than a few cells, such as 98-01-31, are dates only with the year first."""
        count = self._merge_orders(DAY_FIRST).count()
        min_count = (1 + OUTLIER_FRACTION) * count
        return self._text.count() > min_count and self._year_first.count() > min_count

    def find_year_first_cell(self, date_order: str) -> tuple[int, bool] | None:
        """Return the index of a cell such as 24-01-31, if all such cells could be year-first.

        There are two signs of that order: hyphens, and more distinct years than days when read in
        `date_order`. One is required. The second value is whether the column has both.
        """
        dates = self.get_values(date_order)
        if not (is_short := _is_placeholder(dates)).any():
            return None
        short_dates, text = dates.filter(is_short).unique(), self._text.filter(is_short)
        is_likely = short_dates.dt.year().n_unique() > short_dates.dt.day().n_unique()
        has_hyphens = has_match(text.head(10), r"^\s*\d\d-\d")
        if not (is_likely or has_hyphens) or self._year_first.filter(is_short).has_nulls():
            return None
        indices = (self._year_first != dates).arg_true()
        return (indices[0], is_likely and has_hyphens) if len(indices) else None

    def get_values(self, date_order: str) -> pl.Series:
        """Return the dates in `date_order`, with two-digit years in the placeholder century."""
        if date_order != YEAR_FIRST:
            return self._merge_orders(date_order or DAY_FIRST)
        others = self._merge_orders(DAY_FIRST)
        others = others if self.ambiguous is None else set_null(others, self.ambiguous)
        is_short = self._text.str.contains(_YEAR_FIRST_PREFILTER)
        return self._year_first.fill_null(set_null(others, is_short))

    @cached_property
    def _year_first(self) -> pl.Series:
        if not has_match(self._text, _YEAR_FIRST_PREFILTER):
            return _create_null_dates(len(self._text))
        return map_distinct(self._text, partial(_parse_patterns, patterns=(_YEAR_FIRST_PATTERN,)))

    @cached_property
    def ambiguous(self) -> pl.Series | None:
        """The mask of the cells whose value depends on the date order, or None if none does."""
        if not self._by_order:
            return None
        mask = self._by_order[DAY_FIRST] != self._by_order[MONTH_FIRST]
        return mask.fill_null(False) if mask.any() else None

    @cached_property
    def evidence(self) -> set[str]:
        """The date orders that the cells prove, apart from a few outliers."""
        if not self._by_order:
            return set()
        day_first, month_first = (dates.is_not_null() for dates in self._by_order.values())
        counts = {
            DAY_FIRST: int((day_first & ~month_first).sum()),
            MONTH_FIRST: int((month_first & ~day_first).sum()),
        }
        return {
            order for order in counts if counts[order] > OUTLIER_FRACTION * max(counts.values())
        }

    def resolve_values(self, date_order: str, max_year: int) -> pl.Series:
        """Return the dates, given the order of ambiguous cells and the last two-digit year."""
        dates = self.get_values(date_order)
        if not _is_placeholder(dates).any():
            return dates
        value = pl.first()
        year = value.dt.year()
        shift = max_year - (max_year - year) % 100 - year
        shifted = value.dt.offset_by(pl.format("{}y", shift))
        resolved = pl.when(value.is_between(*_PLACEHOLDER_RANGE)).then(shifted).otherwise(value)
        return map_distinct(dates, lambda cells: cells.to_frame().select(resolved).to_series())

    def _merge_orders(self, preferred_order: str) -> pl.Series:
        dates = self._unambiguous
        for order in sorted(self._by_order, key=preferred_order.__ne__):
            dates = dates.fill_null(self._by_order[order])
        return dates


def get_current_year() -> int:
    """Return the year by the local clock."""
    return date.today().year


def infer_max_year(dates: pl.Series, name: str) -> int:
    """Return the last year that a two-digit year can denote in a column of `DateCells.values`.

    Two-digit years are in the past, as birth years are. Only one run of nearby years, such as 24
    to 31, is never split at the current year: it may end up to `_MAX_YEARS_AHEAD` years ahead,
    unless the column's `name` says that it holds birth dates.
    """
    current_year = get_current_year()
    if _BIRTH_NAME.search(name):
        return current_year
    short_dates = dates.filter(_is_placeholder(dates))
    if len(short_dates):
        years = np.unique(short_dates.dt.year().unique().to_numpy() % 100)
        steps = np.diff(years, append=years[0] + 100)
        span, inner_steps = 100 - int(steps.max()), np.sort(steps)[:-1]
        if span > _MAX_RUN_YEARS or (inner_steps > _MAX_STEP_YEARS).any():
            return current_year
        limit = current_year + _MAX_YEARS_AHEAD
        last = limit - (limit - int(years[steps.argmax()])) % 100
        first = last - span
    else:
        earliest, latest = dates.min(), dates.max()
        if not (isinstance(earliest, date) and isinstance(latest, date)):
            return current_year
        first, last = earliest.year, min(latest.year, current_year + _MAX_RUN_YEARS)
    # New rows can be somewhat later or earlier than any in the column.
    return max(last, min(max(current_year, last + _MAX_YEARS_AHEAD), first + 75))


def find_uncertain_year(dates: pl.Series, max_year: int, name: str) -> tuple[int, int] | None:
    """Return the index and the year of the first date whose two digits could be the near future."""
    is_short = _is_placeholder(dates)
    if _BIRTH_NAME.search(name) or not is_short.any():
        return None
    years_ahead = (dates.dt.year() - get_current_year()) % 100
    indices = (is_short & years_ahead.is_between(1, _UNCERTAIN_YEARS_AHEAD)).arg_true()
    if not len(indices):
        return None
    return indices[0], max_year - (max_year - dates[indices[0]].year) % 100


def convert_numbers_to_dates(numbers: pl.Series) -> pl.Series:
    """Convert 20240131, and a spreadsheet's serial number such as 45322, to dates."""
    number = pl.first()
    days = pl.when(number.is_between(*_SERIAL_RANGE)).then(number)
    from_serial = pl.datetime(1899, 12, 30) + pl.duration(seconds=(days * 86_400).round())
    digits = pl.when(number.is_between(1e7, 3e7)).then(number).cast(pl.Int64).cast(pl.String)
    from_digits = digits.str.to_datetime("%Y%m%d", time_unit="us", strict=False)
    return numbers.to_frame().select(pl.coalesce(from_serial, from_digits)).to_series()


def _is_placeholder(dates: pl.Series) -> pl.Series:
    return dates.is_between(*_PLACEHOLDER_RANGE)


def _create_null_dates(count: int) -> pl.Series:
    return pl.Series(dtype=pl.Datetime("us")).clear(count)


def _parse_unambiguous(text: pl.Series) -> pl.Series:
    """Parse the dates that have one reading. Polars' own ISO parser is many times faster."""
    dates = _create_null_dates(len(text))
    lengths = set_null(text, ~text.str.contains(r"^\d{4}-")).str.len_bytes()
    for length, iso_format in _ISO_FORMATS:
        if (lengths == length).any():
            cells = set_null(text, lengths.ne_missing(length))
            dates = dates.fill_null(cells.str.to_datetime(iso_format, time_unit="us", strict=False))
    if dates.count() == text.count():
        return dates
    remaining = set_null(text, dates.is_not_null())
    return dates.fill_null(_parse_patterns(remaining, _UNAMBIGUOUS_PATTERNS))


def _parse_patterns(text: pl.Series, patterns: tuple[str, ...]) -> pl.Series:
    """Parse dates that match one of `patterns`, with an optional weekday and time."""
    dates = _create_null_dates(len(text))
    indices = text.str.contains(_DATE_PREFILTER).arg_true()
    if len(indices) == 0:
        return dates
    text = trim_strings(text.gather(indices)).str.to_lowercase().str.replace(_WEEKDAY, "")
    text = text.str.replace(_YEAR_SUFFIX, "$1$2").str.replace(_MERIDIEM, "${1}m")
    days = map_distinct(text.str.replace(_TIME_SUFFIX, ""), partial(_parse_days, patterns=patterns))
    if days.count() and text.str.contains(":").any():
        days += _parse_time_of_day(text)
    return dates.scatter(indices, days)


def _parse_days(text: pl.Series, patterns: tuple[str, ...]) -> pl.Series:
    year, month, day = pl.col("year"), pl.col("month"), pl.col("day")
    year = pl.when(year.str.len_chars() == 4).then(year).otherwise(f"{_PLACEHOLDER_CENTURY}" + year)
    iso = pl.format("{}-{}-{}", year, month.replace(_MONTH_NUMBERS), day.replace("", "1"))
    days = _create_null_dates(len(text))
    for pattern in patterns:
        if text.str.contains(f"^{pattern}$").any():
            fields = text.str.extract_groups(f"^{pattern}$").struct.unnest()
            parsed = fields.select(iso.str.to_datetime("%F", time_unit="us", strict=False))
            days = days.fill_null(parsed.to_series())
    return days


def _parse_time_of_day(text: pl.Series) -> pl.Series:
    fields = text.str.extract_groups(_TIME_SUFFIX).struct.unnest()
    zone = fields["zone"].str.replace(":", "").str.pad_end(5, "0").cast(pl.Int16, strict=False)
    offset_hours = zone.sign() * (zone.abs() // 100 + zone.abs() % 100 / 60)
    utc_hours = parse_durations(fields["time"]).fill_null(0) - offset_hours.fill_null(0)
    return (utc_hours * 3.6e9).round().cast(pl.Int64).cast(pl.Duration("us"))
