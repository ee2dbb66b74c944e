"""Declaring kernels, and the functions that they call."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from nearkin.kernels.loader import EntryPoint, get_target, load_entry_point
from nearkin.kernels.object_store import compute_source_digest
from nearkin.kernels.signatures import ParameterType, describe_mismatch, resolve_annotation
from nearkin.kernels.targets import Target

type ConstantLister = Callable[[Target], Sequence[Any]]

_HEADER_SIZE = object.__basicsize__

declared_kernels: list[Kernel] = []
declared_callees: dict[Callable[..., Any], bool] = {}  # Function: whether to inline it.


class Kernel:
    """A function that is called as object code, without the GIL.

    With `list_constants`, the first parameter is a compile-time constant, and there is one
    specialization for each value that `list_constants(target)` returns.
    """

    def __init__(self, function: Callable[..., Any], list_constants: ConstantLister | None) -> None:
        functools.update_wrapper(self, function)
        self.function, self._list_constants = function, list_constants
        self.has_constant = list_constants is not None
        self._entry_points: dict[tuple[Target, Any], EntryPoint] = {}
        declared_kernels.append(self)

    def list_constants(self, target: Target) -> Sequence[Any]:
        return [None] if self._list_constants is None else self._list_constants(target)

    def get_parameter_types(self, constant: Any) -> dict[str, ParameterType]:
        """Return the declared type of each run-time parameter."""
        annotations = list(self.function.__annotations__.items())[self.has_constant :]
        return {
            name: resolve_annotation(annotation, constant)
            for name, annotation in annotations
            if name != "return"
        }

    def get_file_name(self, constant: Any) -> str:
        """Return the name of a specialization's object file, which changes with its source."""
        key = f"{compute_source_digest(self.function.__module__)} {constant!r}"
        return f"{self.function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.bin"

    def __call__(self, *arguments: Any) -> Any:
        return self.bind(arguments)()

    def bind(self, arguments: tuple[Any, ...]) -> Callable[[], Any]:
        """Return the call on `arguments`, with its specialization already looked up."""
        entry_point, ndarray = self._get_entry_point(arguments), np.ndarray

        def call_entry_point() -> Any:
            result = entry_point(arguments, ndarray, _HEADER_SIZE)
            if result is arguments:
                raise TypeError(f"{self.function.__name__}: {self._describe_mismatch(arguments)}")
            if result is ndarray:
                raise IndexError(f"{self.function.__name__} used an index that is out of bounds")
            return result

        return call_entry_point

    def _get_entry_point(self, arguments: tuple[Any, ...]) -> EntryPoint:
        target, constant = key = get_target(), arguments[0] if self.has_constant else None
        if (entry_point := self._entry_points.get(key)) is None:
            if constant not in self.list_constants(target):
                raise TypeError(f"{self.function.__name__} is not declared for {constant!r}")
            entry_point = load_entry_point(target, self.get_file_name(constant))
            self._entry_points[key] = entry_point
        return entry_point

    def _describe_mismatch(self, arguments: tuple[Any, ...]) -> str:
        expected = self.get_parameter_types(arguments[0] if self.has_constant else None)
        for item, value in zip(expected.items(), arguments[self.has_constant :], strict=False):
            if mismatch := describe_mismatch(*item, value):
                return mismatch
        return f"the arguments do not match the parameters {', '.join(expected)}"


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Declare a kernel whose annotations are its signature."""
    return cast("Function", Kernel(function, None))


def specialized_kernel[Function: Callable[..., Any]](
    constants: Sequence[Any] | ConstantLister,
) -> Callable[[Function], Function]:
    """Declare a kernel that is compiled for each of the `constants` as its first argument."""
    list_constants = constants if callable(constants) else lambda _: constants

    def declare(function: Function) -> Function:
        return cast("Function", Kernel(function, list_constants))

    return declare


def bind_arguments[*Arguments, Result](
    function: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Callable[[], Result]:
    """Return a kernel's call on `arguments`. It is faster to repeat than `functools.partial`."""
    return cast("Kernel", function).bind(arguments)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call `function`, with its body in place of the call."""
    declared_callees[function] = True
    return function


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call `function`, which is too long or too rarely run to inline."""
    declared_callees[function] = False
    return function
