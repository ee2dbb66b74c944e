"""A SIMD operation on the bits of floats. It needs Numba: import it lazily."""

from llvmlite import ir
from llvmlite.ir import Value

from nearkin.kernels.compiler.emitter import I64, Emitter, infer_same_vector, intrinsic


@intrinsic(infer_same_vector)
def replace_low_bits(emitter: Emitter, vector: Value, low_mask: Value, bits: Value) -> Value:
    """Return the float64 `vector` with the int64 `bits` in place of the bits of `low_mask`."""
    builder, lanes = emitter.builder, vector.type.count
    words = builder.bitcast(vector, ir.VectorType(I64, lanes))
    words = builder.and_(words, emitter.splat(builder.not_(low_mask), lanes))
    return builder.bitcast(builder.or_(words, emitter.splat(bits, lanes)), vector.type)
