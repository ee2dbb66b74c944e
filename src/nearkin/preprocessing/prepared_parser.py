"""Parsing small or all-numeric frames in microseconds per column.

This module has no parsing rules. It passes through the numbers that `Column.parse_values` leaves
unchanged, and caches what that method returned for each categorical cell.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from nearkin.errors import InputError
from nearkin.preprocessing.schema import Column, FeatureType
from nearkin.tables import open_table
from nearkin.tables.dataframes import is_pandas_frame
from nearkin.tables.strings import SMALL_CELL_COUNT

MAX_ROWS = 32
_MAX_EXTRA_CELLS = 1_024  # Cached cells per column, beyond two for each level.
_NUMERIC_DTYPES = (pl.Float64, pl.Float32, pl.Int64, pl.Int32)

type Frame = Any  # A dictionary of lists, or a Polars or pandas DataFrame.


class PreparedParser:
    """Parses new rows for `columns` without building a Table, where that is possible."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._converters = [
            _CodeCache(column).convert_cells
            if column.feature_type == FeatureType.CATEGORY
            else _NumberFilter(column).convert_cells
            for column in columns
        ]
        feature_types = {column.feature_type for column in columns}
        self._is_supported = feature_types <= {FeatureType.NUMBER, FeatureType.CATEGORY}
        self._is_numeric = feature_types == {FeatureType.NUMBER}

    def parse_frame(self, source: Frame) -> list[np.ndarray] | None:
        """Return `Column.parse_values` for each column, or None if `source` needs a Table."""
        indices_by_name = _get_column_indices(source) if self._is_supported else {}
        if not all(column.name in indices_by_name for column in self._columns):
            return None
        indices = [indices_by_name[column.name] for column in self._columns]
        is_large = not isinstance(source, dict) and len(source) * len(indices) > SMALL_CELL_COUNT
        if is_large and self._is_numeric and (numbers := _to_matrix(source, indices)) is not None:
            magnitudes = np.fmax.reduce(np.abs(numbers), axis=1, initial=0)
            limits = [column.max_unchanged_value for column in self._columns]
            return list(numbers) if (magnitudes <= limits).all() else None
        if not (cells := _to_lists(source)):
            return None
        arrays = []
        for index, convert_cells in zip(indices, self._converters, strict=True):
            if (values := convert_cells(cells[index])) is None:
                return None
            arrays.append(values)
        return arrays


class _NumberFilter:
    """Passes through the cells of a numeric column if none of them needs parsing."""

    def __init__(self, column: Column) -> None:
        self._limit = column.max_unchanged_value

    def convert_cells(self, cells: Sequence[Any]) -> np.ndarray | None:
        for cell in cells:
            if cell is not None and (type(cell) not in (int, float) or abs(cell) > self._limit):
                return None
        return np.array(cells, np.float64)


class _CodeCache:
    """Memoizes `Column.parse_values` for the cells of a categorical column."""

    def __init__(self, column: Column) -> None:
        self._column = column
        # Keyed by type too, since 1 and True are equal.
        self._codes: dict[tuple[type, object], int] = {}

    def convert_cells(self, cells: Sequence[Any]) -> np.ndarray | None:
        keys = []
        for cell in cells:
            if type(cell) is float and cell != cell:  # NaN equals no key.
                cell = None
            elif cell is not None and type(cell) not in (str, int, bool):
                return None
            keys.append((type(cell), cell))
        codes = [self._codes.get(key) for key in keys]
        if None in codes:
            self._add_cells(keys)
            codes = [self._codes.get(key) for key in keys]
        return None if None in codes else np.array(codes, np.int32)

    def _add_cells(self, keys: list[tuple[type, Any]]) -> None:
        levels = self._column.levels
        if len(self._codes) > 2 * len(levels) + _MAX_EXTRA_CELLS:
            return
        if not self._codes:
            keys = [*keys, *((str, level) for level in levels)]
        for cell_type in {key[0] for key in keys}:
            cells = [cell for key_type, cell in keys if key_type is cell_type]
            try:
                codes = self._column.parse_values(open_table({self._column.name: cells}))
            except InputError:  # The Table path reports it, with the cell's location.
                return
            for cell, code in zip(cells, codes.tolist(), strict=True):
                self._codes[cell_type, cell] = code


def _get_column_indices(source: Frame) -> dict[str, int]:
    """Return the index of each column by name; nothing if names repeat or this is no frame."""
    if isinstance(source, dict):
        names = list(source)
    elif isinstance(source, pl.DataFrame):
        names = source.columns
    else:
        names = source.columns.tolist() if is_pandas_frame(source) else []
    indices = {str(name): index for index, name in enumerate(names)}
    return indices if len(indices) == len(names) else {}


def _to_matrix(frame: Frame, indices: list[int]) -> np.ndarray | None:
    """Return one row of floats for each column in `indices`, if all have numeric dtypes."""
    if isinstance(frame, pl.DataFrame):
        columns = [frame.to_series(index) for index in indices]
        if all(dtype in _NUMERIC_DTYPES for dtype in {cells.dtype for cells in columns}):
            return np.array([cells.to_numpy() for cells in columns], np.float64)
        return None
    dtypes = set(frame.dtypes.to_numpy()[indices])
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes):
        return np.array(frame.take(indices, axis=1).to_numpy().T, np.float64, order="C")
    return None


def _to_lists(source: Frame) -> list[Sequence[Any]]:
    """Return each column's cells; nothing unless there are 1 to `MAX_ROWS` rows."""
    if isinstance(source, dict):
        lengths = {len(cells) if type(cells) is list else 0 for cells in source.values()}
        return list(source.values()) if len(lengths) == 1 and 0 < max(lengths) <= MAX_ROWS else []
    if not 0 < len(source) <= MAX_ROWS:
        return []
    if isinstance(source, pl.DataFrame):
        return list(zip(*source.rows(), strict=True))
    return list(source.to_numpy(object).T.tolist())
