"""A series of distinct IDs as JSON, and back, with its dtype and each ID's Python type."""

import math
from collections.abc import Callable, Hashable
from datetime import date, datetime, time
from decimal import Decimal
from uuid import UUID

import numpy as np
import polars as pl

from nearkin.container import Json
from nearkin.errors import InputError

_DTYPES: dict[str, type[pl.DataType]] = {
    dtype.__name__: dtype
    for dtype in (
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128),
        *(pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64, pl.UInt128),
        *(pl.Float16, pl.Float32, pl.Float64, pl.Decimal, pl.Boolean),
        *(pl.Date, pl.Datetime, pl.Time, pl.Duration, pl.String, pl.Binary, pl.Object),
    )
}
_DTYPE_PARAMETERS = ("time_unit", "time_zone", "precision", "scale")
# The types that are stored as {tag: str(value)}, with their parsers. A datetime is also a date.
_TEXT_TYPES: dict[str, tuple[type, Callable[[str], Hashable]]] = {
    "float": (float, float),
    "datetime": (datetime, datetime.fromisoformat),
    "date": (date, date.fromisoformat),
    "time": (time, time.fromisoformat),
    "decimal": (Decimal, Decimal),
    "uuid": (UUID, UUID),
}
_JSON_SCALARS = frozenset({str, int, float, bool, type(None)})


def encode_ids(ids: pl.Series, parameter: str) -> Json:
    """Return the JSON for `ids`. Raise InputError, naming `parameter`, if a type has none."""
    dtype = ids.dtype
    values = (ids.to_physical() if dtype.is_temporal() else ids).to_list()
    if not (dtype.is_integer() or dtype == pl.String):
        values = [_encode_id(value, parameter) for value in values]
    parameters = {name: getattr(dtype, name) for name in _DTYPE_PARAMETERS if hasattr(dtype, name)}
    return {"dtype": type(dtype).__name__, "parameters": parameters, "values": values}


def decode_ids(description: Json) -> pl.Series:
    """Invert `encode_ids`, or raise one of the container's decoding errors."""
    if type(description["values"]) is not list:
        raise TypeError("the IDs are not a list")
    values = [_decode_id(value) for value in description["values"]]
    try:
        dtype = _DTYPES[description["dtype"]](**description["parameters"])
        if dtype.is_temporal():
            ids = pl.Series(values, dtype=pl.Int64).cast(dtype)
            ids.to_list()  # Raises or panics beyond the range of Python's types.
        else:
            ids = pl.Series(values, dtype=dtype)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError("the IDs do not match their dtype") from error
    distinct_count = len(set(values)) if dtype == pl.Object else ids.n_unique()
    if None in values or ids.has_nulls() or distinct_count < len(ids):
        raise ValueError("an ID is missing or repeated")
    return ids


def _encode_id(value: object, parameter: str) -> Json:
    if isinstance(value, np.number | np.bool_):  # Inside a tuple.
        value = value.item()
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, tuple):
        return [_encode_id(element, parameter) for element in value]
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    for tag, (value_type, _) in _TEXT_TYPES.items():
        if isinstance(value, value_type):
            return {tag: str(value)}
    raise InputError(
        f"cannot save {parameter} of the type {type(value).__name__}, such as {value!r}: "
        "fit on IDs that are numbers, text, bytes, dates, UUIDs or tuples of those"
    )


def _decode_id(value: Json) -> object:
    if type(value) in _JSON_SCALARS:
        return value
    if isinstance(value, list):
        return tuple(map(_decode_id, value))
    ((tag, text),) = value.items()
    return bytes.fromhex(text) if tag == "bytes" else _TEXT_TYPES[tag][1](text)
