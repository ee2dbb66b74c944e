"""Python's operators on vectors and masks."""

import operator
from functools import partial

from llvmlite import ir
from numba import types

from nearkin.kernels.compiler.emitter import (
    Emitter,
    Vector,
    VectorMask,
    infer_mask,
    infer_same_vector,
    register_operation,
)

_ARITHMETIC = {
    "add": (operator.add, operator.iadd),
    "sub": (operator.sub, operator.isub),
    "mul": (operator.mul, operator.imul),
    "div": (operator.truediv, operator.itruediv),
}
_COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq}


def _lower_arithmetic(name: str, emitter: Emitter, left: ir.Value, right: ir.Value) -> ir.Value:
    return emitter.apply_arithmetic(name, left, emitter.broadcast_argument(right, 1))


def _lower_comparison(symbol: str, emitter: Emitter, left: ir.Value, right: ir.Value) -> ir.Value:
    operands = left, emitter.broadcast_argument(right, 1)
    parts = (emitter.split(operand, emitter.return_type.part_lanes) for operand in operands)
    compare = partial(emitter.builder.fcmp_ordered, symbol)
    return emitter.pack_mask(map(compare, *parts, strict=True))


def _lower_logic(name: str, emitter: Emitter, left: ir.Value, right: ir.Value) -> ir.Value:
    parts = emitter.unpack_mask(left), emitter.unpack_mask(right)
    return emitter.pack_mask(map(getattr(emitter.builder, name), *parts, strict=True))


def _infer_same_mask(left: types.Type, _right: types.Type) -> VectorMask | None:
    return left if isinstance(left, VectorMask) else None


def register_operators() -> None:
    """Define `+ - * /` and `< <= ==` on vectors, and `& |` on masks."""
    for name, functions in _ARITHMETIC.items():
        for function in functions:
            lowering = partial(_lower_arithmetic, name)
            register_operation(function, infer_same_vector, lowering, [Vector, types.Any])
    for symbol, function in _COMPARISONS.items():
        lowering = partial(_lower_comparison, symbol)
        register_operation(function, infer_mask, lowering, [Vector, types.Any])
    for name in ("and_", "or_"):
        lowering = partial(_lower_logic, name)
        register_operation(getattr(operator, name), _infer_same_mask, lowering, [VectorMask] * 2)
