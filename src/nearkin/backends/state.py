"""A back end's built index as JSON and arrays, to be saved as a cache.

A state is a tree of NamedTuples and dataclasses, whose leaves are arrays and scalars. Decoding
follows the annotations, so a file never names a class to instantiate.
"""

import dataclasses
import functools
import hashlib
from pathlib import Path
from typing import Any, TypeAliasType, Union, get_args, get_origin

import numpy as np

from nearkin.container import Json, Tensors
from nearkin.kernels.loader import get_target

_SOURCE_PACKAGES = "backends", "kernels"


@functools.cache
def _compute_source_digest() -> str:
    root = Path(__file__).parents[1]
    paths = sorted(path for name in _SOURCE_PACKAGES for path in (root / name).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def get_state_version() -> str:
    """Return a key that differs wherever a state's layout may: by CPU target and by source."""
    return f"{get_target().directory_name}-{_compute_source_digest()}"


def _get_field_types(cls: Any) -> dict[str, Any]:
    """Return the annotations of a NamedTuple or dataclass."""
    if dataclasses.is_dataclass(cls):
        return {field.name: field.type for field in dataclasses.fields(cls)}
    return dict(cls.__annotations__)


def encode_state(value: Any, tensors: Tensors) -> Json:
    """Return the JSON form of `value`, and add its arrays to `tensors`."""
    if isinstance(value, np.ndarray):
        tensors[name := str(len(tensors))] = value
        return name
    if hasattr(value, "_fields") or dataclasses.is_dataclass(value):
        names = _get_field_types(type(value))
        return {name: encode_state(getattr(value, name), tensors) for name in names}
    # In hexadecimal, because JSON has no infinity.
    return float(value).hex() if isinstance(value, float | np.floating) else np.array(value).item()


def decode_state(annotation: Any, value: Json, tensors: Tensors) -> Any:
    """Invert `encode_state` for a value of type `annotation`, or raise one of DECODING_ERRORS."""
    if get_origin(annotation) is Union:  # Only `X | None` is supported.
        return None if value is None else decode_state(get_args(annotation)[0], value, tensors)
    if annotation is np.ndarray:
        return tensors[value]
    if isinstance(annotation, TypeAliasType):  # An array from `kernels.signatures`.
        array, (dtype, ndim) = tensors[value], annotation.__value__.__metadata__[0]
        if array.ndim != ndim or not (callable(dtype) or array.dtype == dtype):
            raise TypeError(f"expected {annotation}, got {array.dtype} of shape {array.shape}")
        return array
    if annotation is float:
        return float.fromhex(value) if isinstance(value, str) else float(value)
    if annotation in (int, bool, str):
        if type(value) is not annotation:
            raise TypeError(f"expected {annotation}, got {type(value).__name__}")
        return value
    cls = get_origin(annotation) or annotation
    type_arguments = dict(zip(cls.__type_params__, get_args(annotation), strict=True))
    fields = {
        name: decode_state(type_arguments.get(field_type, field_type), value[name], tensors)
        for name, field_type in _get_field_types(cls).items()
    }
    return cls(**fields)
