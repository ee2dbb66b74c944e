"""The cells of one column, and the inference of their type from all of them."""

import math
import re
from functools import cached_property

import polars as pl

from nearkin.tables import strings
from nearkin.tables.dates import DateCells
from nearkin.tables.formats import ColumnFormat, ColumnType
from nearkin.tables.numbers import (
    OUTLIER_FRACTION,
    NumberCells,
    count_omitted_units,
    find_unit_mismatches,
    infer_unit_format,
    parse_numbers,
)
from nearkin.tables.strings import map_distinct, set_null, trim_strings
from nearkin.tables.vectors import VECTOR_PATTERN, is_vector_dtype

_VALUE_PREFIX = r"^\W*(?:\p{L}{1,3}[\p{Sc} ./]\W*|USD|EUR)?\d|^(?:\p{L}{3,10}[-., ]+)+\d"
_DATE_HINT = re.compile(r"\d[-/.]\w+[-/.]\d")
# In a column with few distinct values, such as 0, 1, 2 and 3+, a frequent outlier is a category.
_MAX_CATEGORY_COUNT = 20
_CATEGORY_OUTLIER_FRACTION = 0.02
_NO_INDICES = pl.Series(dtype=pl.UInt32)


class ColumnCells:
    """A column's cells and their readings as each type, computed on demand and cached.

    Parameters
    ----------
    cells
        The column as its source holds it.
    missing_values
        The user's `missing` markers.
    numeric_cells
        For a column of strings, the values of the cells that the source typed as numbers.
    """

    def __init__(
        self,
        cells: pl.Series,
        missing_values: tuple[str, ...] = (),
        numeric_cells: pl.Series | None = None,
    ) -> None:
        # Polars interprets some column names, such as "*", as patterns.
        self.cells = cells.alias("")
        self.is_categorical = isinstance(cells.dtype, pl.Categorical | pl.Enum)
        if self.is_categorical or cells.dtype == pl.Null:
            self.cells = self.cells.cast(pl.String)
        self.dtype = self.cells.dtype
        self.missing_values, self._numeric_cells = missing_values, numeric_cells
        self._last_unparsable: tuple[pl.Series, pl.Series] | None = None

    @cached_property
    def column_type(self) -> ColumnType:
        """The type of the values, which does not depend on the order of the rows."""
        if self.is_categorical:
            return ColumnType.TEXT
        if self.dtype == pl.Boolean:
            return ColumnType.BOOLEAN
        if self.dtype.is_numeric() or self.is_typed_duration:
            return ColumnType.NUMBER
        if self.dtype.is_temporal():
            return ColumnType.DATE
        if is_vector_dtype(self.dtype):
            return ColumnType.VECTOR
        # A source that types its cells stores 01234 as text to keep the zero: it is a code.
        if self._numeric_cells is not None and strings.has_match(
            self.text, strings.ZERO_PADDED_PATTERN
        ):
            return ColumnType.TEXT
        if column_type := self._infer_value_type():
            return column_type
        return ColumnType.BOOLEAN if strings.is_boolean_column(self.distinct) else ColumnType.TEXT

    @property
    def is_typed_duration(self) -> bool:
        """Whether the source typed the column as times or durations."""
        return self.dtype in (pl.Time, pl.Duration)

    @cached_property
    def text(self) -> pl.Series:
        """The cells as strings, with null for the user's `missing` markers."""
        text = strings.to_strings(self.cells)
        if not self.missing_values:
            return text
        return set_null(text, map_distinct(text, self._is_missing_marker))

    @cached_property
    def distinct(self) -> pl.Series:
        """Every string at least once: deduplicated if that saves time."""
        text = self.text
        return (
            text.unique() if strings.has_many_duplicates(text, strings.SMALL_CELL_COUNT) else text
        )

    @cached_property
    def missing_numbers(self) -> list[float]:
        """The user's `missing` markers that are numbers."""
        numbers = parse_numbers(pl.Series(self.missing_values, dtype=pl.String)).drop_nulls()
        return (numbers.cast(pl.Float32) if self.dtype == pl.Float32 else numbers).to_list()

    @cached_property
    def numbers(self) -> NumberCells | None:
        """The cells that need parsing, as numbers; None if the source typed the whole column."""
        if self.dtype.is_numeric() or self.dtype == pl.Boolean or self.is_typed_duration:
            return None
        if self._numeric_cells is None:
            return NumberCells(self.text)
        # The text of a typed duration is kept for its unit. That of a typed number is no evidence.
        is_typed = self._numeric_cells.is_not_null() & ~self.text.str.contains(":", literal=True)
        return NumberCells(set_null(self.text, is_typed))

    @cached_property
    def number_values(self) -> pl.Series:
        """Finite Float64 values or null, before a format applies. Durations are in hours."""
        if self.numbers is not None:
            values = self.numbers.values
            if self._numeric_cells is not None:
                values = set_null(self._numeric_cells, self.text.is_null()).fill_null(values)
        elif self.is_typed_duration:
            microseconds = self.cells.cast(pl.Duration("us")).cast(pl.Int64).to_numpy()
            values = pl.Series(microseconds / 1e6 / 3600, nan_to_null=True)
        else:
            values = self.cells if self.dtype == pl.Float64 else self.cells.cast(pl.Float64)
        return values if math.isfinite(values.sum()) else set_null(values, ~values.is_finite())

    @property
    def units(self) -> pl.Series | None:
        """Each cell's unit or null; None if no cell has a unit."""
        return None if self.numbers is None else self.numbers.units

    @cached_property
    def unit_format(self) -> ColumnFormat:
        """The part of the column's format that describes its unit."""
        return infer_unit_format(self.number_values, self.units)

    @cached_property
    def dates(self) -> DateCells:
        """The cells as dates."""
        return DateCells(self.text)

    def get_evidence(self, column_type: ColumnType) -> set[str]:
        """Return the decimal marks or the date orders that the cells prove."""
        if self.dtype != pl.String:
            return set()
        if column_type == ColumnType.DATE:
            return self.dates.evidence
        return set() if self.numbers is None else self.numbers.evidence

    def find_unparsable(self, values: pl.Series) -> pl.Series:
        """Return the indices of the cells that are null in `values` and are not missing values."""
        if values.null_count() == self.cells.null_count():
            return _NO_INDICES
        # Type inference, format inference and parsing all ask about the same values.
        if (cached := self._last_unparsable) is not None and cached[0] is values:
            return cached[1]
        indices = (values.is_null() & self.cells.is_not_null()).arg_true()
        candidates = ColumnCells(self.cells.gather(indices), self.missing_values)
        indices = indices.filter(~strings.is_missing(candidates.text))
        self._last_unparsable = values, indices
        return indices

    def _is_missing_marker(self, text: pl.Series) -> pl.Series:
        markers = trim_strings(pl.Series(self.missing_values)).str.to_lowercase().to_list()
        text = trim_strings(text).str.to_lowercase()
        # -200,0 is the marker -200, but 1,000 is not the marker 1.
        literals = text.str.replace(r"[.,](\d\d?)$", ".$1").str.replace(r"\.\d{3}$", "?")
        numbers = literals.cast(pl.Float64, strict=False)
        return text.is_in(markers) | numbers.is_in(self.missing_numbers)

    def _infer_value_type(self) -> ColumnType | None:
        """Return NUMBER, DATE or VECTOR if the strings have that type. No cell has two of them."""
        # The first cell and the prefilters only save time; they never change the result.
        first = next(filter(None, self.text.head(10).to_list()), "")
        is_likely = strings.looks_like_value(first)
        if not is_likely and not (
            strings.has_match(self.distinct, r"\d")
            and self.distinct.str.contains(_VALUE_PREFIX).any()
        ):
            return None
        candidates = [ColumnType.NUMBER, ColumnType.DATE]
        for column_type in candidates[:: -1 if _DATE_HINT.search(first) else 1]:
            if (is_likely or not self._is_excluded(column_type)) and self._has_type(column_type):
                return column_type
        vectors = set_null(self.text, ~self.text.str.contains(VECTOR_PATTERN))
        return ColumnType.VECTOR if self._has_few_outliers(vectors) else None

    def _get_values(self, column_type: ColumnType) -> pl.Series:
        return self.number_values if column_type == ColumnType.NUMBER else self.dates.values

    def _is_excluded(self, column_type: ColumnType) -> bool:
        """Return True if a small part of the column shows that `_has_type` is false."""
        if len(self.distinct) < len(self.text):
            return not ColumnCells(self.distinct)._get_values(column_type).count()
        if len(self.text) <= strings.LARGE_CELL_COUNT:
            return False
        head = ColumnCells(self.text.head(len(self.text) // 8))
        unparsable_count = len(head.find_unparsable(head._get_values(column_type)))
        return unparsable_count > OUTLIER_FRACTION * len(self.text)

    def _has_type(self, column_type: ColumnType) -> bool:
        values = self._get_values(column_type)
        if column_type != ColumnType.NUMBER or self.numbers is None:
            return self._has_few_outliers(values)
        if self.units is None:
            # "inf" becomes a missing value, but it is no evidence of text.
            return self._has_few_outliers(values) or (
                bool(values.count()) and self._has_few_outliers(self.numbers.values.fill_nan(None))
            )
        if (mismatches := find_unit_mismatches(values, self.units, self.unit_format)) is not None:
            values = set_null(values, mismatches)
        omitted_count = count_omitted_units(values, self.units, self.unit_format)
        return self._has_few_outliers(values, omitted_count)

    def _has_few_outliers(self, values: pl.Series, omitted_unit_count: int = 0) -> bool:
        """Return whether few cells are unparsable or lack their unit, compared with the rest."""
        valid_count = values.count() - omitted_unit_count
        if not valid_count:
            return False
        outlier_count = len(self.find_unparsable(values)) + omitted_unit_count
        if outlier_count <= max(_CATEGORY_OUTLIER_FRACTION * valid_count, valid_count >= 3):
            return True
        if outlier_count > OUTLIER_FRACTION * valid_count:
            return False
        return values.drop_nulls().n_unique() > min(_MAX_CATEGORY_COUNT, valid_count / 2)
