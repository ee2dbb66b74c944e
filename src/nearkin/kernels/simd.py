"""SIMD operations for kernels, lowered to portable LLVM IR. It needs Numba: import it lazily.

A kernel calls each operation without the `emitter` argument. A vector may be wider than the CPU's
registers, in which case LLVM splits it. `+ - * /` work lane by lane and are never fused; `< <= ==`
return masks, which `&` and `|` combine. The second of two vector operands may be a scalar.

Arrays are C-contiguous. An `index` is a flat index, or a tuple with one index for each axis. It
must not be negative: omitting NumPy's wraparound is what makes `get_item` faster than `array[i]`.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.ir import Value
from numba import types

from nearkin.kernels.compiler import options
from nearkin.kernels.compiler.emitter import (
    I1,
    I8,
    I32,
    I64,
    Emitter,
    infer_mask,
    infer_same_vector,
    intrinsic,
)
from nearkin.kernels.compiler.emitter import Vector as Vector  # For annotations in kernels.
from nearkin.kernels.compiler.operators import register_operators

register_operators()

# Float64 lanes in at least four registers: enough independent sums to hide the latency of an add.
UNROLLED_LANES = 32 if options.target.register_bytes == 64 else 16

type _BinaryInstruction = Callable[[ir.IRBuilder, Value, Value], Value]

# Each decorator declares an operation with one kind of return type.
_returns_vector = intrinsic(infer_same_vector)
_returns_element = intrinsic(lambda first, *_: first.dtype)
_returns_int = intrinsic(lambda *_: types.int64)
_returns_none = intrinsic(lambda *_: types.none)
# The dtype of the first argument, in as many lanes as the last argument, a compile-time constant.
_returns_lanes = intrinsic(lambda first, *rest: Vector(first.dtype, rest[-1].literal_value))


def _get_type_suffix(vector: Value) -> str:
    """Return the suffix that selects an LLVM intrinsic's overload, such as `v8f64`."""
    return f"v{vector.type.count}{vector.type.element.intrinsic_name}"


# Memory.


@_returns_lanes
def load(emitter: Emitter, array: Value, index: Value, lanes: Value) -> Value:
    """Load `lanes` consecutive elements from `index`."""
    return emitter.load(array, index, emitter.return_type.lanes)


@_returns_lanes
def load_partial(emitter: Emitter, array: Value, index: Value, count: Value, lanes: Value) -> Value:
    """Load `count` elements and zero the other lanes, without reading the memory after them."""
    vector_type = emitter.llvm_return_type
    mask, zeros = emitter.mask_first_lanes(count, vector_type.count), vector_type(None)
    address = emitter.get_address(array, index, count)
    address = emitter.builder.bitcast(address, vector_type.as_pointer())
    name = f"llvm.masked.load.{_get_type_suffix(zeros)}.p0"
    return emitter.call_intrinsic(name, vector_type, address, I32(1), mask, zeros)


@intrinsic(lambda array, _, offsets, span: Vector(array.dtype, offsets.lanes * span.literal_value))
def gather(emitter: Emitter, array: Value, index: Value, offsets: Value, span: Value) -> Value:
    """Load `span` elements from the flat `index` plus each lane of `offsets`.

    It emits separate loads, which are faster than x86's gather instruction.
    """
    builder, count = emitter.builder, offsets.type.count
    starts = (builder.add(index, builder.extract_element(offsets, I32(i))) for i in range(count))
    lanes = emitter.return_type.lanes // count
    return emitter.concatenate([emitter.load(array, start, lanes) for start in starts])


@_returns_none
def store(emitter: Emitter, array: Value, index: Value, vector: Value) -> None:
    """Store the lanes from `index`, converted to the array's dtype."""
    builder, address = emitter.builder, emitter.get_address(array, index, I64(vector.type.count))
    element_type = emitter.context.get_value_type(emitter.argument_types[0].dtype)
    vector = emitter.convert(vector, element_type)
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)


@_returns_element
def get_item(emitter: Emitter, array: Value, index: Value) -> Value:
    """Return the element at `index`."""
    return emitter.builder.load(emitter.get_address(array, index, I64(1)))


@_returns_int
def get_int(emitter: Emitter, array: Value, index: Value) -> Value:
    """Return the element at `index` as an int64, whatever the array's dtype."""
    builder, dtype = emitter.builder, emitter.argument_types[0].dtype
    value = builder.load(emitter.get_address(array, index, I64(1)))
    return emitter.context.cast(builder, value, dtype, types.int64)


@_returns_none
def set_item(emitter: Emitter, array: Value, index: Value, value: Value) -> None:
    """Store a scalar at `index`, converted to the array's dtype."""
    array_type, _, value_type = emitter.argument_types
    value = emitter.context.cast(emitter.builder, value, value_type, array_type.dtype)
    emitter.builder.store(value, emitter.get_address(array, index, I64(1)))


@_returns_none
def prefetch(emitter: Emitter, array: Value, index: Value) -> None:
    """Prefetch the cache line at `index` for reading. The index may be out of bounds."""
    address = emitter.builder.bitcast(emitter.get_address(array, index), I8.as_pointer())
    emitter.call_intrinsic("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


# Optimizer hints.


@_returns_none
def disable_unrolling(emitter: Emitter) -> None:
    """Stop LLVM unrolling and vectorizing the calling function's loops, which slows short ones."""
    emitter.builder.function.attributes.add("optsize")


hide_from_optimizer = _returns_int(Emitter.hide_from_optimizer)


# Creating vectors and rearranging their lanes.


@intrinsic(lambda value, lanes: Vector(types.unliteral(value), lanes.literal_value))
def splat(emitter: Emitter, value: Value, lanes: Value) -> Value:
    """Return a vector with the scalar `value` in each of `lanes` lanes."""
    return emitter.splat(value, emitter.return_type.lanes)


@_returns_lanes
def repeat(emitter: Emitter, vector: Value, lanes: Value) -> Value:
    """Repeat `vector` cyclically, or truncate it, to `lanes` lanes."""
    return emitter.splat(vector, emitter.return_type.lanes)


@intrinsic(lambda vector, dtype: Vector(dtype.instance_type, vector.lanes))
def convert(emitter: Emitter, vector: Value, dtype: Value) -> Value:
    """Convert each lane to `dtype`."""
    return emitter.convert(vector, emitter.llvm_return_type.element)


@_returns_vector
def swap_halves(emitter: Emitter, vector: Value) -> Value:
    """Return the second half of the lanes, followed by the first."""
    return emitter.concatenate(emitter.split(vector, vector.type.count // 2)[::-1])


@_returns_vector
def shift_in(emitter: Emitter, vector: Value, previous: Value) -> Value:
    """Return the last lane of `previous`, followed by all lanes of `vector` but its last."""
    lanes = vector.type.count
    return emitter.shuffle(previous, vector, range(lanes - 1, 2 * lanes - 1))


@_returns_element
def get_last_lane(emitter: Emitter, vector: Value) -> Value:
    return emitter.builder.extract_element(vector, I32(vector.type.count - 1))


# Lane-wise arithmetic.


def _select_min(builder: ir.IRBuilder, left: Value, right: Value) -> Value:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _select_max(builder: ir.IRBuilder, left: Value, right: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _declare_selection(select: _BinaryInstruction) -> Any:
    def lower(emitter: Emitter, left: Value, right: Value) -> Value:
        selected = select(emitter.builder, left, emitter.broadcast_argument(right, 1))
        # Without the fence, storing the result becomes a masked store, which is slow on AMD's AVX2.
        name = f"llvm.arithmetic.fence.{_get_type_suffix(left)}"
        return emitter.call_intrinsic(name, left.type, selected)

    return _returns_vector(lower)


def _declare_math_function(llvm_name: str) -> Any:
    def lower(emitter: Emitter, first: Value, *others: Value) -> Value:
        rest = [emitter.broadcast_argument(value, i) for i, value in enumerate(others, 1)]
        name = f"llvm.{llvm_name}.{_get_type_suffix(first)}"
        return emitter.call_intrinsic(name, first.type, first, *rest)

    return _returns_vector(lower)


# Each returns its second argument in the lanes where the first is NaN.
minimum, maximum = map(_declare_selection, (_select_min, _select_max))
absolute, floor, rint, power = map(_declare_math_function, ("fabs", "floor", "rint", "pow"))
# a * b + c, fused if the CPU supports it: for bounds and heuristics only, never for a distance.
multiply_add = _declare_math_function("fmuladd")


@_returns_vector
def get_high_word(emitter: Emitter, vector: Value) -> Value:
    """Return the upper 32 bits of each float64 as an integer-valued float64."""
    builder, bits_type = emitter.builder, ir.VectorType(I64, vector.type.count)
    shifted = builder.lshr(builder.bitcast(vector, bits_type), bits_type([32] * bits_type.count))
    return emitter.convert(shifted, vector.type.element)


@_returns_vector
def from_high_word(emitter: Emitter, vector: Value) -> Value:
    """Invert `get_high_word`, with zeros in the lower 32 bits."""
    words = emitter.convert(vector, I64)
    shifted = emitter.builder.shl(words, words.type([32] * words.type.count))
    return emitter.builder.bitcast(shifted, vector.type)


@_returns_vector
def mix_hash(emitter: Emitter, state: Value, values: Value) -> Value:
    """Mix the bits of the float64 `values` into the int64 hash `state` of each lane."""
    builder, lanes = emitter.builder, state.type.count
    mixed = builder.xor(state, builder.bitcast(values, state.type))
    mixed = builder.xor(mixed, builder.lshr(mixed, state.type([32] * lanes)))
    return builder.mul(mixed, state.type([0x2545F4914F6CDD1D] * lanes))


# Reductions.


def _fold_halves(emitter: Emitter, combine: _BinaryInstruction, vector: Value, lanes: int) -> Value:
    """Combine the two halves of `vector` lane by lane, until `lanes` lanes remain."""
    while (half := vector.type.count // 2) >= lanes:
        vector = combine(emitter.builder, *emitter.split(vector, half))
    return vector


def _declare_reduction(combine: _BinaryInstruction) -> Any:
    def lower(emitter: Emitter, vector: Value) -> Value:
        return emitter.builder.extract_element(_fold_halves(emitter, combine, vector, 1), I32(0))

    return _returns_element(lower)


reduce_min, reduce_max = map(_declare_reduction, (_select_min, _select_max))
reduce_add = _declare_reduction(ir.IRBuilder.fadd)  # In tree order, so never for a distance.
reduce_add_wrapping = _declare_reduction(ir.IRBuilder.add)


@_returns_element
def reduce_add_ordered(emitter: Emitter, vector: Value) -> Value:
    """Return the sum of the lanes, added from first to last."""
    name, element = f"llvm.vector.reduce.fadd.{_get_type_suffix(vector)}", vector.type.element
    return emitter.call_intrinsic(name, element, element(-0.0), vector)


@_returns_lanes
def fold_min(emitter: Emitter, vector: Value, lanes: Value) -> Value:
    """Return a vector whose lane i is the minimum of `vector[i::lanes]`."""
    return _fold_halves(emitter, _select_min, vector, emitter.return_type.lanes)


@_returns_lanes
def add_adjacent_lanes(emitter: Emitter, vector: Value, lanes: Value) -> Value:
    """Add adjacent pairs of lanes, until `lanes` lanes remain."""
    while (count := vector.type.count) > emitter.return_type.lanes:
        even, odd = (emitter.shuffle(vector, vector, range(first, count, 2)) for first in (0, 1))
        vector = emitter.apply_arithmetic("add", even, odd)
    return vector


# Masks, and bitmasks: int64 values in which bit i stands for lane i.


@intrinsic(infer_mask)
def mask_first_lanes(emitter: Emitter, vector: Value, count: Value) -> Value:
    """Return a mask for `vector` that is true in the first `count` lanes."""
    mask = emitter.mask_first_lanes(count, emitter.return_type.lanes)
    return emitter.pack_mask(emitter.split(mask, emitter.return_type.part_lanes))


@intrinsic(lambda mask, *_: mask.vector_type)
def where(emitter: Emitter, mask: Value, if_true: Value, if_false: Value) -> Value:
    """Select each lane from `if_true` or `if_false`. Either may be a scalar."""
    condition = emitter.concatenate(emitter.unpack_mask(mask))
    choices = emitter.broadcast_argument(if_true, 1), emitter.broadcast_argument(if_false, 2)
    return emitter.builder.select(condition, *choices)


@_returns_vector
def blend(emitter: Emitter, vector: Value, bitmask: Value, replacement: Value) -> Value:
    """Return `vector` with `replacement` in the lanes whose bit is set in `bitmask`."""
    builder, lanes = emitter.builder, vector.type.count
    condition = builder.bitcast(builder.trunc(bitmask, ir.IntType(lanes)), ir.VectorType(I1, lanes))
    return builder.select(condition, emitter.broadcast_argument(replacement, 2), vector)


@_returns_int
def to_bitmask(emitter: Emitter, mask: Value) -> Value:
    builder, lanes, bitmask = emitter.builder, emitter.argument_types[0].part_lanes, I64(0)
    for i, part in enumerate(parts := emitter.unpack_mask(mask)):
        bits = builder.zext(builder.bitcast(part, ir.IntType(lanes)), I64)
        if len(parts) > 1:  # LLVM would concatenate the parts again; see VectorMask.
            bits = emitter.hide_from_optimizer(bits)
        bitmask = builder.or_(bitmask, builder.shl(bits, I64(i * lanes)))
    return bitmask


@_returns_int
def find_lowest_bit(emitter: Emitter, bitmask: Value) -> Value:
    """Return the index of the lowest set bit."""
    return emitter.builder.cttz(bitmask, I1(0))


@_returns_int
def count_set_bits(emitter: Emitter, bitmask: Value) -> Value:
    return emitter.builder.ctpop(bitmask)


@_returns_int
def mask_low_bits(emitter: Emitter, count: Value) -> Value:
    """Return a bitmask of the lowest `min(count, 64)` bits. `count` must be positive."""
    shift = emitter.call_intrinsic("llvm.usub.sat.i64", I64, I64(64), count)
    return emitter.builder.lshr(I64(-1), shift)
