"""Conversion between a model's objects and JSON plus tensors, as directed by the schema."""

import math
from enum import StrEnum
from functools import cache
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from nearkin.container import Json, Tensors
from nearkin.model.persistence.schema import RECORDS

_TENSOR_DTYPES = (np.float64, np.int64, np.int32)
_get_attribute_types = cache(get_type_hints)


def encode_value(value: object, tensors: Tensors) -> Json:
    """Return the JSON form of `value`, and add its numeric arrays to `tensors`."""
    if record := RECORDS.get(type(value)):
        fields = {
            key: encode_value(getattr(value, attribute), tensors)
            for key, attribute in record.attributes.items()
        }
        return {"type": record.tag} | fields
    if isinstance(value, list):
        return [encode_value(item, tensors) for item in value]
    if not isinstance(value, np.ndarray):
        return value.item() if isinstance(value, np.generic) else value
    if value.dtype == object:
        return {"strings": value.tolist()}
    name = str(len(tensors))
    dtype = value.dtype if value.dtype in _TENSOR_DTYPES else np.int64
    tensors[name] = np.ascontiguousarray(value, dtype)
    return {"array": name}


def decode_value(annotation: Any, value: Json, tensors: Tensors) -> Any:
    """Build a value of type `annotation`. Only classes in the schema are ever instantiated."""
    if get_origin(annotation) is Union:
        return decode_value(_select_member(annotation, value), value, tensors)
    if get_origin(annotation) is list and isinstance(value, list):
        return [decode_value(get_args(annotation)[0], item, tensors) for item in value]
    if record := RECORDS.get(annotation):
        types = _get_attribute_types(annotation)
        arguments = {
            attribute: decode_value(types[attribute], value[key], tensors)
            for key, attribute in record.attributes.items()
        }
        return annotation(**arguments)
    if annotation is np.ndarray and "strings" in value:
        return np.array(decode_value(list[str], value["strings"], tensors), object)
    if annotation is np.ndarray and tensors[value["array"]].dtype in _TENSOR_DTYPES:
        return tensors.pop(value["array"])
    if isinstance(annotation, type) and issubclass(annotation, StrEnum):
        return annotation(value)
    if type(value) is not annotation or (annotation is float and not math.isfinite(value)):
        raise TypeError(f"expected {annotation}, got {type(value).__name__}")
    if annotation is int and not -(2**63) <= value < 2**64:
        raise ValueError(f"the integer {value} does not fit in 64 bits")
    if annotation is str:
        value.encode()  # Raises for a lone surrogate, which JSON allows and Polars does not.
    return value


def _select_member(union: Any, value: Json) -> Any:
    """Return the member of `union` that a JSON value encodes."""
    if not isinstance(value, dict):
        return {member: member for member in get_args(union)}[type(value)]
    tags = {RECORDS[m].tag if m in RECORDS else m: m for m in get_args(union)}
    return tags[value.get("type", np.ndarray)]
