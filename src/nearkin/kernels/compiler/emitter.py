"""Vector types for Numba, and how an operation on them is declared and lowered to LLVM IR."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from nearkin.kernels.compiler import options

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))

# From the Numba types of an operation's arguments to that of its result; None if they do not match.
type TypingRule = Callable[..., Any]
# From an Emitter and the LLVM values of the arguments to the LLVM value of the result.
type Lowering = Callable[..., Any]


class Vector(types.Type):
    """The Numba type of a SIMD vector with `lanes` elements of `dtype`."""

    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Vector) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, vector_type.lanes))


class VectorMask(types.Type):
    """The Numba type of a lane-wise comparison of two vectors of `vector_type`.

    AVX has no mask registers, and LLVM would concatenate the masks of a wide vector with slow
    shuffles. On AVX a mask is therefore an array of parts, one for each register.
    """

    def __init__(self, vector_type: Vector) -> None:
        self.vector_type, self.dtype, self.lanes = vector_type, vector_type.dtype, vector_type.lanes
        is_avx = options.target.register_bytes == 32
        self.part_lanes = min(self.lanes, 256 // self.dtype.bitwidth) if is_avx else self.lanes
        super().__init__(f"VectorMask({vector_type})")


@register_model(VectorMask)
class _VectorMaskModel(models.PrimitiveModel):
    def __init__(self, manager: Any, mask_type: VectorMask) -> None:
        part_count = mask_type.lanes // mask_type.part_lanes
        parts = ir.ArrayType(ir.VectorType(I1, mask_type.part_lanes), part_count)
        super().__init__(manager, mask_type, parts)


class Emitter:
    """LLVM's IR builder, with the Numba types of one operation's arguments and result."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any) -> None:
        self.context, self.builder = context, builder
        self.argument_types, self.return_type = signature.args, signature.return_type
        self.llvm_return_type = context.get_value_type(self.return_type)

    def call_intrinsic(self, name: str, return_type: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Declare the LLVM intrinsic `name` if necessary, and call it."""
        signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments)

    def apply_arithmetic(self, name: str, left: ir.Value, right: ir.Value) -> ir.Value:
        """Emit the integer instruction `name`, or its floating-point form for float vectors."""
        prefix = "" if isinstance(left.type.element, ir.IntType) else "f"
        return getattr(self.builder, prefix + name)(left, right)

    def shuffle(self, first: ir.Value, second: ir.Value, lanes: Iterable[int]) -> ir.Value:
        """Select `lanes` from the concatenation of `first` and `second`."""
        indices = list(lanes)
        return self.builder.shuffle_vector(first, second, ir.VectorType(I32, len(indices))(indices))

    def concatenate(self, vectors: list[ir.Value]) -> ir.Value:
        """Concatenate vectors of one type. Their number must be a power of two."""
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [self.shuffle(a, b, range(2 * a.type.count)) for a, b in pairs]
        return vectors[0]

    def split(self, vector: ir.Value, lanes: int) -> list[ir.Value]:
        """Split `vector` into consecutive vectors of `lanes` lanes."""
        starts = range(0, vector.type.count, lanes)
        return [self.shuffle(vector, vector, range(start, start + lanes)) for start in starts]

    def splat(self, value: ir.Value, lanes: int) -> ir.Value:
        """Repeat a scalar, or the lanes of a vector, to fill `lanes` lanes."""
        if not isinstance(value.type, ir.VectorType):
            value = self.builder.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0))
        return self.shuffle(value, value, [lane % value.type.count for lane in range(lanes)])

    def broadcast_argument(self, value: ir.Value, position: int) -> ir.Value:
        """Return argument `position` as a vector with the dtype and lanes of argument 0."""
        value_type, first_type = self.argument_types[position], self.argument_types[0]
        if isinstance(value_type, Vector):
            return value
        scalar = self.context.cast(self.builder, value, value_type, first_type.dtype)
        return self.splat(scalar, first_type.lanes)

    def mask_first_lanes(self, count: ir.Value, lanes: int) -> ir.Value:
        """Return `lanes` booleans, of which the first `count` are true."""
        indices = ir.VectorType(I64, lanes)(list(range(lanes)))
        return self.builder.icmp_signed("<", indices, self.splat(count, lanes))

    def pack_mask(self, parts: Iterable[ir.Value]) -> ir.Value:
        """Return the VectorMask that consists of `parts`."""
        return cgutils.pack_array(self.builder, list(parts))

    def unpack_mask(self, mask: ir.Value) -> list[ir.Value]:
        """Return the parts of a VectorMask."""
        return cgutils.unpack_tuple(self.builder, mask)

    def hide_from_optimizer(self, value: ir.Value) -> ir.Value:
        """Pass an int64 through an empty assembly instruction, which LLVM cannot analyze."""
        result = self.builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [value], False)
        result.attributes.add("readnone")
        return result

    def _flatten_index(self, shape: ir.Value, index: ir.Value) -> ir.Value:
        """Return argument 1, an integer or a tuple with one for each axis, as a flat index."""
        builder, (array_type, index_type, *_) = self.builder, self.argument_types
        if not isinstance(index_type, types.BaseTuple):
            return self.context.cast(builder, index, index_type, types.int64)
        lengths = cgutils.unpack_tuple(builder, shape, array_type.ndim)
        coordinates = cgutils.unpack_tuple(builder, index, len(index_type))
        flat_index = I64(0)
        for length, value, value_type in zip(lengths, coordinates, index_type, strict=True):
            coordinate = self.context.cast(builder, value, value_type, types.int64)
            scaled = builder.mul(flat_index, length, flags=["nsw"])
            flat_index = builder.add(scaled, coordinate, flags=["nsw"])
        return flat_index

    def get_address(self, array: ir.Value, index: ir.Value, count: ir.Value = None) -> ir.Value:
        """Return the address of `array[index]`, which must be arguments 0 and 1.

        A target with bounds checks verifies that the array has `count` elements from there.
        """
        builder = self.builder
        fields = self.context.make_array(self.argument_types[0])(self.context, builder, array)
        first = self._flatten_index(fields.shape, index)
        if config.BOUNDSCHECK and count is not None:
            for end in (first, builder.add(first, builder.sub(count, I64(1)))):
                cgutils.do_boundscheck(self.context, builder, end, fields.nitems)
        return builder.gep(fields.data, [first])

    def load(self, array: ir.Value, index: ir.Value, lanes: int) -> ir.Value:
        """Load `lanes` elements from `array[index]`, which need not be aligned."""
        address = self.get_address(array, index, I64(lanes))
        vector_type = ir.VectorType(self.llvm_return_type.element, lanes)
        return self.builder.load(self.builder.bitcast(address, vector_type.as_pointer()), align=1)

    def convert(self, vector: ir.Value, target: ir.Type) -> ir.Value:
        """Convert the lanes to `target`. Integers are signed, and meet floats as int32."""
        builder, source = self.builder, vector.type.element
        result = ir.VectorType(target, vector.type.count)
        if source == target:
            return vector
        if isinstance(source, ir.IntType):
            if not isinstance(target, ir.IntType):
                return builder.sitofp(self.convert(vector, I32), result)
            return (builder.sext if source.width < target.width else builder.trunc)(vector, result)
        if isinstance(target, ir.IntType):
            return self.convert(builder.fptosi(vector, ir.VectorType(I32, result.count)), target)
        return (builder.fpext if target == ir.DoubleType() else builder.fptrunc)(vector, result)


def infer_same_vector(first: types.Type, *_: types.Type) -> Vector | None:
    """The typing rule of an operation that returns the type of its first argument, a vector."""
    return first if isinstance(first, Vector) else None


def infer_mask(first: types.Type, *_: types.Type) -> VectorMask | None:
    """The typing rule of an operation that returns a mask for its first argument, a vector."""
    return VectorMask(first) if isinstance(first, Vector) else None


def intrinsic(typing_rule: TypingRule) -> Callable[[Lowering], Any]:
    """Turn `lowering(emitter, *values)` into a function that kernels call with `*values`."""

    def declare(lowering: Lowering) -> Any:
        def stub(*_: Any) -> None:
            raise TypeError(f"{lowering.__name__} can be called only inside a kernel")

        register_operation(stub, typing_rule, lowering, [types.VarArg(types.Any)])
        return stub

    return declare


def register_operation(
    function: Any, typing_rule: TypingRule, lowering: Lowering, type_patterns: Sequence[Any]
) -> None:
    """Register a function or operator with Numba, for arguments that match `type_patterns`."""

    class Template(AbstractTemplate):
        key, prefer_literal = function, True

        def generic(self, argument_types: Any, _keywords: Any) -> Any:
            return_type = typing_rule(*argument_types)
            return return_type and return_type(*argument_types)

    infer_global(function, types.Function(Template))

    @lower_builtin(function, *type_patterns)
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        result = lowering(Emitter(context, builder, signature), *values)
        return context.get_dummy_value() if result is None else result
