"""A training column in the user's own units, and the schema by which new rows are parsed."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

import numpy as np
import polars as pl

from nearkin.errors import InputError, format_option
from nearkin.preprocessing.levels import LevelIndex, factorize_levels
from nearkin.tables import ColumnFormat, ColumnType, Table
from nearkin.tables.strings import factorize

MAX_MAGNITUDE = 1e100  # The sum of the squares of larger numbers overflows.
MICROSECONDS_PER_DAY = 86_400e6


class FeatureType(StrEnum):
    """How a column's values are compared."""

    NUMBER = "number"
    DATE = "date"
    CATEGORY = "category"
    TEXT = "text"
    VECTOR = "vector"

    @property
    def column_type(self) -> ColumnType:
        """The type as which the cells are parsed."""
        return ColumnType.TEXT if self == FeatureType.CATEGORY else ColumnType(self.value)


@dataclass(frozen=True, eq=False)
class Column:
    """One column of the training rows.

    Attributes
    ----------
    values
        By `feature_type`: numbers, days since 1970, or one vector per row, with NaN if missing;
        indices into `levels`; or strings, with "" if missing.
    levels
        The categories, each in its most common spelling. The level "" is a missing value.
    format
        How the training table wrote the column. New rows are parsed by it.
    """

    name: str
    feature_type: FeatureType
    values: np.ndarray
    levels: list[str] = field(default_factory=list)
    format: ColumnFormat = field(default_factory=ColumnFormat)

    @classmethod
    def from_table(cls, table: Table, name: str, feature_type: FeatureType) -> Column:
        """Infer the format of a training column, and parse the column by it."""
        column_format = table.infer_format(name, feature_type.column_type)
        if feature_type == FeatureType.CATEGORY:
            cells = table.parse_column(name, ColumnType.TEXT, column_format)
            return cls(name, feature_type, *factorize_levels(cells), column_format)
        values = _parse_array(table, name, feature_type, column_format)
        return cls(name, feature_type, values, format=column_format)

    def take(self, row_indices: np.ndarray) -> Column:
        """Return the column with only the rows at `row_indices`."""
        return replace(self, values=self.values[row_indices])

    def parse_values(self, table: Table) -> np.ndarray:
        """Parse this column of another table by `format`, into the form of `values`."""
        name = table.resolve_name(self.name)
        if self.feature_type == FeatureType.CATEGORY:
            indices, cells = factorize(table.parse_column(name, ColumnType.TEXT, self.format))
            return np.asarray(np.array([self.find_code(cell) for cell in cells], np.int32)[indices])
        values = _parse_array(table, name, self.feature_type, self.format)
        if values.shape[1:] == self.values.shape[1:]:
            return values
        if np.isnan(values).all():  # A column of missing vectors has no dimension.
            return np.full((len(table), self.values.shape[1]), np.nan)
        raise InputError(
            f'{table.name}: the vectors in "{name}" have {values.shape[1]} numbers, '
            f"but training's had {self.values.shape[1]}"
        )

    def find_code(self, cell: str) -> int:
        """Return the index in `levels` of a category in any spelling, or UNSEEN."""
        return self._level_index.find_code(cell)

    @cached_property
    def max_unchanged_value(self) -> float:
        """The magnitude up to which `parse_values` returns a typed number as it is."""
        return min(self.format.max_unitless_value or MAX_MAGNITUDE, MAX_MAGNITUDE)

    def to_series(self, row_indices: np.ndarray) -> pl.Series:
        """Return the values at `row_indices` in the user's terms, with null if missing."""
        values = self.values[row_indices]
        if self.feature_type == FeatureType.CATEGORY:
            return pl.Series(self.name, [self.levels[code] or None for code in values], pl.String)
        if self.feature_type == FeatureType.TEXT:
            return pl.Series(self.name, [text or None for text in values], pl.String)
        series = pl.Series(self.name, values, nan_to_null=True)
        if self.feature_type == FeatureType.DATE:
            milliseconds = (series * (MICROSECONDS_PER_DAY / 1000)).round().cast(pl.Int64)
            return milliseconds.cast(pl.Datetime("ms"))
        return series

    @cached_property
    def _level_index(self) -> LevelIndex:
        return LevelIndex(self.levels)


def _parse_array(
    table: Table, name: str, feature_type: FeatureType, column_format: ColumnFormat
) -> np.ndarray:
    """Parse a column that is not categorical into the form of `Column.values`."""
    cells = table.parse_column(name, feature_type.column_type, column_format)
    if feature_type == FeatureType.TEXT:
        return cells.fill_null("").to_numpy()
    if feature_type == FeatureType.DATE:
        return np.asarray(cells.dt.epoch("us").to_numpy() / MICROSECONDS_PER_DAY)
    values = np.asarray(cells.to_numpy(), np.float64)
    is_too_large = np.abs(values) > MAX_MAGNITUDE
    if is_too_large.any():
        index = tuple(np.argwhere(is_too_large)[0])
        raise InputError(
            f'{table.name}, row {table.row_numbers[index[0]]}: "{name}" holds {values[index]:g}, '
            f"which is past the limit of {MAX_MAGNITUDE:g}. If it denotes a missing value, "
            f"declare it with {format_option('missing')}"
        )
    return values
