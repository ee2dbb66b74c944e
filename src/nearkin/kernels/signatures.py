"""Array annotations. A kernel's annotations are the one signature that it is compiled for.

A parameter is an `int`, a `float`, a `bool`, one of the arrays below, or a NamedTuple of those.
Every array is C-contiguous and in native byte order; a call with any other raises TypeError.
"""

import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple, TypeAliasType, TypeVar

import numpy as np


class ArrayType(NamedTuple):
    """`dtype` is a NumPy dtype's name, or a function of the kernel's compile-time constant."""

    dtype: str | Callable[[Any], Any]
    ndim: int


class TupleType(NamedTuple):
    """A NamedTuple class, and the types of its fields."""

    cls: type
    fields: tuple[ParameterType, ...]


type ParameterType = type[int | float | bool] | ArrayType | TupleType

type Bool1D = Annotated[np.ndarray, ArrayType("bool", 1)]
type UInt8_1D = Annotated[np.ndarray, ArrayType("uint8", 1)]
type Int8_2D = Annotated[np.ndarray, ArrayType("int8", 2)]
type Int16_1D = Annotated[np.ndarray, ArrayType("int16", 1)]
type Int32_1D = Annotated[np.ndarray, ArrayType("int32", 1)]
type Int32_2D = Annotated[np.ndarray, ArrayType("int32", 2)]
type Int32_3D = Annotated[np.ndarray, ArrayType("int32", 3)]
type Int64_1D = Annotated[np.ndarray, ArrayType("int64", 1)]
type Int64_2D = Annotated[np.ndarray, ArrayType("int64", 2)]
type Float32_2D = Annotated[np.ndarray, ArrayType("float32", 2)]
type Float32_3D = Annotated[np.ndarray, ArrayType("float32", 3)]
type Float64_1D = Annotated[np.ndarray, ArrayType("float64", 1)]
type Float64_2D = Annotated[np.ndarray, ArrayType("float64", 2)]
type Float64_3D = Annotated[np.ndarray, ArrayType("float64", 3)]
type Float64_4D = Annotated[np.ndarray, ArrayType("float64", 4)]


def resolve_annotation(
    annotation: Any, constant: Any, type_arguments: Mapping[TypeVar, ParameterType] = {}
) -> ParameterType:
    """Return the type that `annotation` declares in the specialization for `constant`."""
    if isinstance(annotation, TypeVar):
        return type_arguments[annotation]
    if isinstance(annotation, TypeAliasType):
        dtype, ndim = annotation.__value__.__metadata__[0]
        return ArrayType(np.dtype(dtype(constant) if callable(dtype) else dtype).name, ndim)
    if annotation in (int, float, bool):
        return typing.cast("ParameterType", annotation)
    cls = typing.get_origin(annotation) or annotation
    arguments = [
        resolve_annotation(argument, constant, type_arguments)
        for argument in typing.get_args(annotation)
    ]
    bound = dict(zip(cls.__type_params__, arguments, strict=True))
    fields = (resolve_annotation(field, constant, bound) for field in cls.__annotations__.values())
    return TupleType(cls, tuple(fields))


def describe_mismatch(name: str, expected: ParameterType, value: Any) -> str | None:
    """Return how the argument `name` differs from its declared type, or None if it does not."""
    if isinstance(expected, TupleType) and isinstance(value, expected.cls):
        mismatches = (
            describe_mismatch(f"{name}.{key}", field_type, getattr(value, key))
            for key, field_type in zip(expected.cls.__annotations__, expected.fields, strict=True)
        )
        return next(filter(None, mismatches), None)
    if isinstance(expected, ArrayType) and isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            return f"{name} is not C-contiguous"
        if value.dtype == expected.dtype and value.ndim == expected.ndim:
            return None
        return f"{name} is {ArrayType(str(value.dtype), value.ndim)}, not {expected}"
    if isinstance(expected, type) and np.can_cast(type(value), expected, "same_kind"):
        return None
    return f"{name} is of type {type(value).__name__}"
