"""Times and durations, in hours: 18:30  6:30 pm  1:02:10  1:23.45."""

import polars as pl

from nearkin.tables.formats import HOURS_MINUTES, MINUTES_SECONDS, THREE_FIELDS, TWO_FIELDS
from nearkin.tables.strings import has_match, trim_strings

_DURATION = (
    r"(?i)^(?<first>\d{1,4}):(?<second>[0-5]\d)(?::(?<third>[0-5]\d))?(?<fraction>\.\d+)?"
    r" ?(?<meridiem>[ap]m)?$"
)
_AMBIGUOUS = r"^\s*\d+:\d\d\s*$"
_HAS_SECONDS = r":\d\d[:.]\d"


def parse_durations(text: pl.Series, duration_format: str = HOURS_MINUTES) -> pl.Series:
    """Parse cells as hours, or null. `duration_format` applies only to cells such as 59:30."""
    first, second, third = (pl.col(name) for name in ("first", "second", "third"))
    fraction, meridiem = pl.col("fraction"), pl.col("meridiem").str.to_lowercase()
    has_no_hours = third.is_null() & meridiem.is_null()
    if duration_format != MINUTES_SECONDS:
        has_no_hours &= fraction.is_not_null()

    def to_float(field: pl.Expr) -> pl.Expr:
        return field.cast(pl.Float64, strict=False)

    hours = pl.coalesce(to_float(first) % 12 + 12 * (meridiem == "pm"), to_float(first))
    seconds = (
        pl.when(has_no_hours)
        .then(to_float(first) * 60 + to_float(second + fraction.fill_null("")))
        .otherwise(
            hours * 3600
            + to_float(second) * 60
            + to_float(third + fraction.fill_null("")).fill_null(0)
        )
    )
    fields = trim_strings(text).str.extract_groups(_DURATION).struct.unnest()
    # Polars divides by a scalar in two ways, depending on the length; NumPy rounds correctly.
    return pl.Series(fields.select(seconds).to_series().to_numpy() / 3600, nan_to_null=True)


def infer_duration_format(durations: pl.Series) -> str:
    """Return the format that a column of durations shows."""
    if has_match(durations, r"(?i)[ap]m"):
        return HOURS_MINUTES
    if has_match(durations, r"^\s*\d+:\d\d\.\d"):
        return MINUTES_SECONDS
    # 48:10 beside 1:02:10 can be h:mm or m:ss. The less common shape is reported as a conflict.
    has_seconds = durations.str.contains(_HAS_SECONDS)
    return THREE_FIELDS if 2 * has_seconds.sum() >= has_seconds.count() else TWO_FIELDS


def find_format_conflicts(durations: pl.Series, duration_format: str) -> pl.Series:
    """Return the indices of the cells whose scale relative to `duration_format` is unknown."""
    pattern = {TWO_FIELDS: _HAS_SECONDS, THREE_FIELDS: _AMBIGUOUS}.get(duration_format)
    return durations.str.contains(pattern).arg_true() if pattern else pl.Series(dtype=pl.UInt32)
