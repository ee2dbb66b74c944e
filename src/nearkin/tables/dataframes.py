"""Tables in memory: pandas, Polars, Arrow, dictionaries and arrays."""

from collections.abc import Mapping, Sequence
from datetime import date, time, timedelta
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin.errors import InputError
from nearkin.tables.header import deduplicate_names
from nearkin.tables.strings import set_null, to_strings

# pandas is optional, so its objects are duck-typed.
type PandasObject = Any

_HOUR = timedelta(hours=1)
_NUMPY_SCALARS = (np.float64, np.int64, np.int32, np.bool, np.str_)
_NATIVE_TYPES = ({bool}, {str}, {date}, {time}, {timedelta})


class ConvertedFrame(NamedTuple):
    """The fields of a Table that an in-memory source determines."""

    cells: pl.DataFrame
    numeric_cells: dict[str, pl.Series]
    has_header: bool


def convert_frame(source: object) -> ConvertedFrame:
    """Convert a table to Polars, keeping the type of each cell. A pandas index is not a column."""
    try:
        cells, objects = _convert_to_polars(source)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"this {type(source).__name__} is not a table: {error}") from None
    if cells is None:
        raise InputError(
            f"expected a path, or a pandas, Polars or Arrow table, not {type(source).__name__}"
        )
    if not (has_header := _has_column_names(source)):
        cells.columns = [str(index + 1) for index in range(cells.width)]
    names = cells.columns
    numbers = {names[index]: _extract_numbers(values) for index, values in objects.items()}
    numbers |= cast_categorical_columns(cells, _find_categorical_columns(source))
    return ConvertedFrame(cells, {n: v for n, v in numbers.items() if v is not None}, has_header)


def cast_categorical_columns(cells: pl.DataFrame, indices: Sequence[int]) -> dict[str, pl.Series]:
    """Cast the columns at `indices` to Categorical in place; return the numeric ones' values."""
    numbers = {}
    for index in indices:
        column = cells.to_series(index)
        if column.dtype.is_numeric():  # Polars has categories of strings only.
            numbers[column.name] = column.cast(pl.Float64)
        if column.dtype.is_numeric() or column.dtype == pl.String:
            cells.replace_column(index, to_strings(column).cast(pl.Categorical))
    return numbers


def is_pandas_frame(source: PandasObject) -> bool:
    """Return whether `source` is a pandas DataFrame, without importing pandas."""
    return hasattr(source, "iloc") and source.ndim == 2


def _has_column_names(source: object) -> bool:
    if isinstance(source, np.ndarray):
        return source.dtype.names is not None
    return not isinstance(source, list | tuple) or isinstance(source[0], Mapping)


def _find_categorical_columns(source: Any) -> list[int]:
    """Return the indices of the pandas categoricals and the Arrow dictionary columns."""
    if is_pandas_frame(source):
        dtypes = source.dtypes.tolist()
    elif isinstance(source, Mapping):
        dtypes = [getattr(each, "dtype", getattr(each, "type", None)) for each in source.values()]
    elif isinstance(source, pl.DataFrame | pl.LazyFrame):
        return []
    else:
        dtypes = getattr(getattr(source, "schema", None), "types", [])
    return [
        index
        for index, dtype in enumerate(dtypes)
        if hasattr(dtype, "categories")
        or hasattr(getattr(dtype, "pyarrow_dtype", dtype), "index_type")
    ]


def _convert_to_polars(source: Any) -> tuple[pl.DataFrame | None, dict[int, Sequence[object]]]:
    """Return the frame, and by column index the Python objects that became strings."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.collect() if isinstance(source, pl.LazyFrame) else source, {}
    if is_pandas_frame(source):
        originals = [column for _, column in source.items()]
        series = map(_convert_pandas_column, originals)
        frame = pl.DataFrame(dict(zip(deduplicate_names(source.columns), series, strict=True)))
    elif hasattr(source, "iloc"):
        # A named Series is a column. One with string labels is a row of a frame.
        is_row = all(isinstance(label, str) for label in source.index)
        return _convert_to_polars(
            source.to_frame().T.infer_objects() if is_row else source.to_frame()
        )
    elif isinstance(source, Mapping):
        columns = {str(name): _convert_dictionary_column(cells) for name, cells in source.items()}
        frame, originals = pl.DataFrame(columns, strict=False), list(source.values())
    elif isinstance(source, np.ndarray) and source.dtype == object and source.ndim == 2:
        return _convert_to_polars(source.tolist())
    elif isinstance(source, list | tuple | np.ndarray) and len(source):
        frame = pl.DataFrame(source, orient="row", strict=False, infer_schema_length=None)
        return frame, {i: _get_row_cells(source, frame, i) for i in _find_string_columns(frame)}
    else:
        return pl.DataFrame(source) if hasattr(source, "__arrow_c_stream__") else None, {}
    return frame, {
        index: originals[index]
        for index in _find_string_columns(frame)
        if isinstance(originals[index], list | tuple)
        or getattr(originals[index], "dtype", None) == np.dtype(object)
    }


def _find_string_columns(frame: pl.DataFrame) -> list[int]:
    return [index for index, dtype in enumerate(frame.dtypes) if dtype == pl.String]


def _get_row_cells(rows: Any, frame: pl.DataFrame, column_index: int) -> list[object]:
    """Return one column of a sequence of rows; nothing if the rows are not containers."""
    if isinstance(rows[0], Mapping):
        name = frame.columns[column_index]
        return [row and row.get(name) for row in rows]
    if all(isinstance(row, list | tuple | np.ndarray) and len(row) == frame.width for row in rows):
        return [row[column_index] for row in rows]
    return []


def _extract_numbers(objects: Sequence[Any]) -> pl.Series | None:
    """Return the numbers, and durations in hours, with null for other objects; None if none."""
    types = set(map(type, objects)) - {bool, complex}
    if not (number_types := {cls for cls in types if issubclass(cls, Number | timedelta)}):
        return None
    cells = (cell if type(cell) in number_types else None for cell in objects)
    values = (cell / _HOUR if isinstance(cell, timedelta) else cell for cell in cells)
    text = [None if value is None else str(value) for value in values]
    numbers = pl.Series(text, dtype=pl.String).cast(pl.Float64, strict=False).fill_nan(None)
    return numbers if numbers.count() else None


def _convert_dictionary_column(cells: Any) -> object:
    """Convert what Polars would not, or would with a loss. Return other columns as they are."""
    if hasattr(cells, "iloc") and cells.ndim == 1:
        return _convert_pandas_column(cells)
    # Polars replaces some cells of a list of mixed types by null.
    if isinstance(cells, list | tuple) and len(set(map(type, cells)) - {type(None)}) > 1:
        return _convert_objects(cells)
    return cells


def _convert_pandas_column(column: PandasObject) -> pl.Series:
    if column.dtype.name == "category":
        levels = _convert_pandas_column(column.cat.categories.to_series())
        codes = pl.Series(column.cat.codes.to_numpy())
        return levels.gather(set_null(codes, codes < 0))
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "mM":
        return pl.Series(column.dt.as_unit("us").to_numpy())
    # Polars converts every other dtype through PyArrow, which may not be installed.
    if getattr(column.dtype, "storage", None) == "pyarrow":
        return pl.Series(column)
    return _convert_objects(column.to_numpy(dtype=object, na_value=None).tolist())


def _convert_objects(cells: Sequence[Any]) -> pl.Series:
    """Convert Python objects to their common type, or to strings if they have none."""
    types = set(map(type, cells)) - {type(None)}
    if any(issubclass(cls, _NUMPY_SCALARS) for cls in types):
        cells = [cell.item() if isinstance(cell, _NUMPY_SCALARS) else cell for cell in cells]
        types = set(map(type, cells)) - {type(None)}
    if float in types and not types <= {int, float}:  # NaN marks a missing value of any type.
        cells = [None if type(cell) is float and cell != cell else cell for cell in cells]
        types = set(map(type, cells)) - {type(None)}
    if types and types <= {list, tuple, np.ndarray}:
        cells = [None if cell is None else np.asarray(cell).tolist() for cell in cells]
    elif not (types <= {int, float} or types in _NATIVE_TYPES):
        cells = [None if cell is None else str(cell) for cell in cells]
    return pl.Series(cells, strict=False)
