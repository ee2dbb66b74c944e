"""Numbers in text: 1.234,5  $1,200  (35)  12 %  80 kg  18:30."""

import re
from functools import cached_property

import numpy as np
import polars as pl

from nearkin.errors import format_option
from nearkin.tables.durations import parse_durations
from nearkin.tables.formats import DURATION_UNIT, PERCENT_UNIT, ColumnFormat
from nearkin.tables.strings import SMALL_CELL_COUNT, has_match, map_distinct, set_null, trim_strings

OUTLIER_FRACTION = 0.1  # Cells that contradict the rest are outliers up to this fraction of it.

_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|RUB|MXN|CHF|Rs\.?|S/\.?)"
_UNIT = r"(?:%|\p{Sc}|[\p{L}°][\p{L}°/. ]{0,9}[23]?)"
_WITH_POINT = r"(?:[1-9]\d{0,2}(?:(?:[, '’]\d{3})+|(?:,\d\d)+,\d{3})|\d+)(?:\.\d*)?|\.\d+"  # noqa: RUF001
_WITH_COMMA = r"(?:[1-9]\d{0,2}(?:[. ]\d{3})+|\d+)(?:,\d+)?"
_DIGITS = r"[.]?\d(?:[\d.,'’ ]*\d)?"  # noqa: RUF001
_QUANTITY = rf"(?:{_CURRENCY} ?)?[-+]?(?:{_WITH_POINT}|{_WITH_COMMA})(?: ?{_UNIT})?"
_NUMBER = rf"^(?:(?:[-+] ?)?{_QUANTITY}|{_QUANTITY}-|(?:{_CURRENCY} ?)?\({_QUANTITY}\))$"
# Units are compared in lowercase, except these: MW is not mW, and Mb is not MB.
_CASE_SENSITIVE_UNIT = r"^(?:M(?:[WVAJNΩ]|Wh|Hz|Pa|eV)?|[KMGT]b(?:ps|/s)?)$"
# Units of time are excluded: beside "6 months", a plain 3 usually means years.
_UNIT_OF_MEASURE = re.compile(
    r"[mk]?g|lb|oz|[mck]?m[23]?|ft|mi|sqft|m?l|km/h|m/s|mp[hg]|[rb]pm|hp|kwh?|[kmg]?hz|[kmgt]b"
    r"|[hk]pa|bar|psi|mmhg|kcal|db|ppm|°[cf]|кг|см|мм|км"
)
_MAX_MEDIAN_RATIO = 3
# 10k is not 10 of some unit.
_MULTIPLIER = r"(?i)\d(?:[kmb]|bn| [kb]| bn| ?mil\w*| ?тыс\.?| ?млн\.?)$"
# 1.234 and 1,234 are the only shapes whose value depends on the decimal mark.
_AMBIGUOUS = r"^[^\d,]*?(?:^|[^\d.,])[1-9]\d{{0,2}}[{mark}]\d{{3}}(?:[^\d.,eE][^,]*)?$"
_DECIMAL_PROOF = (
    r"\d[{mark}](?:\d\d?|\d{{4,}})(?:[^\d.,]|$)|(?:^|[^\d.,])0[{mark}]\d|\d{{4}}[{mark}]\d"
)
_THOUSANDS_PROOF = r"\d[{mark}](?:\d{{3}}[.,]|\d\d[{mark}])\d"
OTHER_MARK = {".": ",", ",": "."}


class NumberCells:
    """Cells parsed as numbers, each by its own shape and independently of the others.

    Attributes
    ----------
    values
        Float64. Until a format says otherwise, 1.234 and 1,234 are decimals and 59:30 is h:mm.
    units
        Each cell's unit or null; None if no cell has a unit.
    is_plain
        Whether every cell is a float literal.
    """

    def __init__(self, text: pl.Series) -> None:
        self.text = text
        self.units: pl.Series | None = None
        self._formatted_text = text.clear()  # The numbers that need a regular expression.
        self.values = text.cast(pl.Float64, strict=False)
        self.is_plain = self.values.null_count() == text.null_count()
        if self.is_plain:
            return
        indices = (self.values.is_null() & text.is_not_null()).arg_true()
        remaining = text.gather(indices)
        values = map_distinct(remaining, _parse_padded_decimals)
        self.values.scatter(indices, values)
        if not values.has_nulls():
            return
        has_digits = values.is_null() & remaining.str.contains(r"\d")
        if has_digits.any():
            indices, remaining = indices.filter(has_digits), remaining.filter(has_digits)
            quantities = map_distinct(remaining, _parse_quantities).struct
            self._formatted_text = remaining.filter(quantities.field("value").is_not_null())
            self.values.scatter(indices, quantities.field("value"))
            if quantities.field("unit").count():
                self.units = text.clear(len(text)).scatter(indices, quantities.field("unit"))

    @cached_property
    def ambiguous(self) -> dict[str, pl.Series]:
        """For each mark that occurs in a cell such as 1.234 or 1,234, the mask of those cells."""
        masks = {m: self._numeric_text.str.contains(_AMBIGUOUS.format(mark=m)) for m in self._marks}
        return {mark: mask.fill_null(False) for mark, mask in masks.items() if mask.any()}

    @cached_property
    def thousands_marks(self) -> set[str]:
        """The marks that a cell such as 1.234,5 or 1,234,567 proves to separate thousands."""
        return {m for m in ",." if has_match(self._formatted_text, _THOUSANDS_PROOF.format(mark=m))}

    @cached_property
    def evidence(self) -> set[str]:
        """The decimal marks that the cells prove. One 1,5 among many 1.250 proves nothing."""
        text, proven = self._numeric_text, {OTHER_MARK[mark] for mark in self.thousands_marks}
        for mark in self._marks:
            proof = _DECIMAL_PROOF.format(mark=mark)
            if has_match(text, proof) and (
                len(self._marks) == 1
                or text.str.contains(proof).sum()
                > OUTLIER_FRACTION * int(text.str.contains(OTHER_MARK[mark], literal=True).sum())
            ):
                proven.add(mark)
        return proven or self._find_price_evidence()

    def _find_price_evidence(self) -> set[str]:
        """Return the decimal mark that prices such as $1,200 and $900 imply, if any.

        Prices with three decimals exist, but not beside whole amounts in the hundreds.
        """
        if self.units is None or len(self.ambiguous) != 1:
            return set()
        ((mark, is_ambiguous),) = self.ambiguous.items()
        has_hundreds = (self.values.filter(~is_ambiguous).abs() >= 100).any()
        is_price = has_hundreds and _is_currency(self.units.filter(is_ambiguous)).any()
        return {OTHER_MARK[mark]} if is_price else set()

    def apply_thousands_mark(self, values: pl.Series, mark: str) -> pl.Series:
        """Return `values` with `mark` read as a thousands separator in the ambiguous cells."""
        if mark not in self.ambiguous:
            return values
        return (values * 1000).round(2).zip_with(self.ambiguous[mark], values)

    @cached_property
    def _numeric_text(self) -> pl.Series:
        text = self.text
        if self.values.null_count() > text.null_count():
            text = set_null(text, self.values.is_null())
        return text if self.units is None else set_null(text, self.units == DURATION_UNIT)

    @cached_property
    def _marks(self) -> list[str]:
        text, candidates = self._numeric_text, "." if self.is_plain else ",."
        head = "".join(filter(None, text.head(SMALL_CELL_COUNT).to_list()))
        return [m for m in candidates if m in head or text.str.contains(m, literal=True).any()]


def parse_numbers(text: pl.Series, decimal_mark: str = "") -> pl.Series:
    """Parse strings as Float64, or null. Without `decimal_mark`, 1.234 and 1,234 are decimals."""
    cells = NumberCells(text)
    if not decimal_mark:
        return cells.values
    return cells.apply_thousands_mark(cells.values, OTHER_MARK[decimal_mark])


def infer_unit_format(values: pl.Series, units: pl.Series | None) -> ColumnFormat:
    """Return a format with the fields set that describe the unit and the scale of `values`."""
    unit, max_unitless_value = "", None
    unitless = values if units is None else values.filter(units.is_null())
    magnitudes = np.abs(unitless.to_numpy())
    is_mostly_above_one = bool(2 * np.count_nonzero(magnitudes > 1) > unitless.count())
    if units is not None and units.count():
        most_common = str(units.drop_nulls().mode().min())
        has_unit = units == most_common
        is_majority = int(has_unit.sum()) >= np.count_nonzero(magnitudes > 0)
        if is_majority or _is_optional_unit(most_common, values, units):
            unit = most_common
        if unit in (PERCENT_UNIT, DURATION_UNIT):
            max_unitless_value = max(1.0, 2 * float(values.filter(has_unit).abs().to_numpy().max()))
    return ColumnFormat(
        unit=unit,
        max_unitless_value=max_unitless_value,
        is_mostly_above_one=is_mostly_above_one,
    )


def find_unit_mismatches(
    values: pl.Series, units: pl.Series | None, column_format: ColumnFormat
) -> pl.Series | None:
    """Return the mask of the cells on another scale than `column_format`, or None if none is."""
    mask = None
    if column_format.max_unitless_value is not None:
        mask = values.abs() > column_format.max_unitless_value
    if units is not None:
        if column_format.accepts_any_unit:
            units = units.str.to_lowercase()
        is_compatible = units == column_format.unit
        if not column_format.unit:
            is_percent = units == PERCENT_UNIT
            is_compatible |= ~is_percent if column_format.accepts_any_unit else _is_currency(units)
            is_compatible |= is_percent & (not column_format.is_mostly_above_one)
        mask = (~is_compatible).fill_null(False if mask is None else mask)
    return mask.fill_null(False) if mask is not None and mask.any() else None


def count_omitted_units(values: pl.Series, units: pl.Series, column_format: ColumnFormat) -> int:
    """Count the nonzero cells that lack the column's unit, and so may have another meaning.

    `max_unitless_value` already checks percentages and durations.
    """
    unit = column_format.unit
    if unit in ("", PERCENT_UNIT, DURATION_UNIT) or _is_optional_unit(unit, values, units):
        return 0
    return int((units.is_null() & (values != 0)).sum())


def describe_unit_mismatch(actual: str, expected: str) -> str:
    """Return the end of the error message for a cell whose unit is `actual`."""
    if (actual, expected) == ("", PERCENT_UNIT):
        return "is in a column that had % signs in training: write 25% or 0.25, not 25"
    if (actual, expected) == (PERCENT_UNIT, ""):
        return "is in a column that had no % signs in training: write 25, not 25%"
    names = {"": "no unit", DURATION_UNIT: "a duration's format"}
    actual, expected = (names.get(unit, f'the unit "{unit}"') for unit in (actual, expected))
    return (
        f"has {actual}, but the column has {expected}. "
        f"Convert it, or declare it a missing value with the option {format_option('missing')}"
    )


def _is_optional_unit(unit: str, values: pl.Series, units: pl.Series) -> bool:
    """Test whether a number has the same meaning with and without `unit`, unlike 14 Pro and 14.

    A currency always does. A unit of measure does if it is the column's only one, and the numbers
    with and without it have the same magnitude, unlike 180 cm and 1.75.
    """
    if not _UNIT_OF_MEASURE.fullmatch(unit):
        return bool(_is_currency(pl.Series([unit]))[0])
    if (units != unit).any():
        return False
    magnitudes = set_null(values.abs(), values == 0)
    marked, plain = (
        magnitudes.filter(mask).drop_nulls().to_numpy()
        for mask in (units.is_not_null(), units.is_null())
    )
    if not (len(marked) and len(plain)):
        return True
    low, high = sorted([np.median(marked), np.median(plain)])
    return bool(high <= _MAX_MEDIAN_RATIO * low or plain.min() <= np.median(marked) <= plain.max())


def _is_currency(units: pl.Series) -> pl.Series:
    return units.str.contains(rf"(?i)^(?:{_CURRENCY})$")


def _parse_padded_decimals(text: pl.Series) -> pl.Series:
    """Parse the common cases, padding and a decimal comma, without a regular expression."""
    return text.str.strip_chars().str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def _parse_quantities(text: pl.Series) -> pl.Series:
    """Parse any supported shape into a struct of `value` and `unit`."""
    text = trim_strings(text).str.replace("[\u2212\u2013]", "-")
    is_number = text.str.contains(_NUMBER)
    values, units = pl.Series(dtype=pl.Float64).clear(len(text)), text.clear(len(text))
    if is_number.any():
        values, units = _split_quantities(set_null(text, ~is_number))
    if has_match(text, ":"):
        hours = parse_durations(text)
        values = values.fill_null(hours)
        units = pl.Series([DURATION_UNIT]).zip_with(hours.is_not_null(), units)
    return pl.DataFrame({"value": values, "unit": units}).to_struct()


def _split_quantities(text: pl.Series) -> list[pl.Series]:
    """Return the values and the units of cells that match `_NUMBER`."""
    cell, digits, unit = pl.first(), pl.col("digits"), pl.col("unit")
    quantity = pl.when(~cell.str.contains(_MULTIPLIER)).then(cell)
    parts = text.to_frame().select(
        digits=quantity.str.extract(_DIGITS, 0),
        unit=quantity.str.replace(_DIGITS, "").str.strip_chars("()+-. "),
        sign=pl.when(cell.str.contains(r"^\D*[-(]|-$")).then(-1).otherwise(1),
    )
    has_one_point = digits.str.contains(r"^\d+\.\d+$")
    has_decimal_comma = digits.str.contains(f"^(?:{_WITH_COMMA})$") & ~has_one_point
    literal = (
        pl.when(has_decimal_comma)
        .then(digits.str.replace_all(r"[^\d,]", "").str.replace(",", ".", literal=True))
        .otherwise(digits.str.replace_all(r"[^\d.]", ""))
    )
    # An exponent, unlike a division, makes 12.3% exactly the float 0.123.
    exponent = pl.when(unit == PERCENT_UNIT).then(pl.lit("e-2")).otherwise(pl.lit(""))
    is_case_sensitive = unit.str.contains(_CASE_SENSITIVE_UNIT)
    unit = pl.when(is_case_sensitive).then(unit).otherwise(unit.str.to_lowercase())
    return parts.select(
        value=(literal + exponent).cast(pl.Float64, strict=False) * pl.col("sign"),
        # A plural is the same unit: kgs is kg, but ms is not m.
        unit=pl.when(unit != "").then(unit.str.replace(r"^(\p{L}{2,})s$", "$1")),
    ).get_columns()
