"""The tile's innermost operations in each instruction set. It needs Numba: import it lazily."""

from collections.abc import Callable

from llvmlite import ir
from llvmlite.ir import Value

from nearkin.kernels.compiler import options
from nearkin.kernels.compiler.emitter import I8, I16, I64, Emitter, intrinsic
from nearkin.kernels.metric_spec import SQUARE
from nearkin.kernels.scan.isa import NEON_DOT, PORTABLE, TileSpec

_AVX2_HALF_LANES = ir.VectorType(I16, 16)
_returns_sums = intrinsic(lambda tile, sums, *_: sums)


def _get_tile(emitter: Emitter) -> TileSpec:
    """Return the operation's first argument, which is a compile-time constant."""
    return TileSpec(*(field.literal_value for field in emitter.argument_types[0]))


def _map_registers(emitter: Emitter, lower: Callable[..., Value], *vectors: Value) -> Value:
    """Apply `lower` to each register-sized part of `vectors`, and concatenate the results."""
    lanes = options.target.register_bytes // _get_tile(emitter).word_bytes
    parts = zip(*(emitter.split(vector, lanes) for vector in vectors), strict=True)
    return emitter.concatenate([lower(emitter, *registers) for registers in parts])


def _accumulate_neon_bytes(emitter: Emitter, sums: Value, rows: Value, query: Value) -> Value:
    if _get_tile(emitter).term == SQUARE:
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        return emitter.call_intrinsic(name, sums.type, sums, rows, query)
    differences = emitter.call_intrinsic("llvm.aarch64.neon.uabd.v16i8", rows.type, rows, query)
    name, ones = "llvm.aarch64.neon.udot.v4i32.v16i8", emitter.splat(I8(1), rows.type.count)
    return emitter.call_intrinsic(name, sums.type, sums, differences, ones)


def _accumulate_register(emitter: Emitter, sums: Value, rows: Value, query: Value) -> Value:
    builder, bits = emitter.builder, sums.type.count * sums.type.element.width
    rows, query = (builder.bitcast(words, ir.VectorType(I8, bits // 8)) for words in (rows, query))
    if _get_tile(emitter).instruction_set == NEON_DOT:
        return _accumulate_neon_bytes(emitter, sums, rows, query)
    if sums.type.element == I64:  # ABSOLUTE
        name = "llvm.x86.avx512.psad.bw.512" if bits == 512 else "llvm.x86.avx2.psad.bw"
        return builder.add(sums, emitter.call_intrinsic(name, sums.type, rows, query))
    if not _get_tile(emitter).run_steps:
        name = f"llvm.x86.avx512.vpdpbusd.{bits}"
        return emitter.call_intrinsic(name, sums.type, sums, rows, query)
    products = emitter.call_intrinsic("llvm.x86.avx2.pmadd.ub.sw", _AVX2_HALF_LANES, rows, query)
    half_sums = builder.add(builder.bitcast(sums, _AVX2_HALF_LANES), products)
    return builder.bitcast(half_sums, sums.type)


@_returns_sums
def accumulate(emitter: Emitter, _tile: Value, sums: Value, rows: Value, query: Value) -> Value:
    """Add each lane's dot product (SQUARE) or L1 distance of a row word and a query word."""
    tile, builder, lanes = _get_tile(emitter), emitter.builder, sums.type.count
    if tile.instruction_set != PORTABLE:
        return _map_registers(emitter, _accumulate_register, sums, rows, query)
    rows = emitter.convert(rows, query.type.element)
    if tile.term == SQUARE:
        return emitter.call_intrinsic(f"llvm.fmuladd.v{lanes}f32", sums.type, rows, query, sums)
    differences = builder.fsub(rows, query)
    magnitudes = emitter.call_intrinsic(f"llvm.fabs.v{lanes}f32", sums.type, differences)
    return builder.fadd(sums, magnitudes)


@_returns_sums
def subtract_zero_point(emitter: Emitter, _tile: Value, sums: Value, query_words: Value) -> Value:
    """Subtract from `sums` what the rows' zero point adds to their products with `query_words`."""
    tile, builder = _get_tile(emitter), emitter.builder
    if tile.term != SQUARE or not tile.zero_point:
        return sums
    zero_codes = emitter.splat(I8(tile.zero_point), tile.lanes * tile.word_bytes)
    rows, query = builder.bitcast(zero_codes, sums.type), emitter.splat(query_words, tile.lanes)
    bias = _map_registers(emitter, _accumulate_register, sums.type(None), rows, query)
    sum_type = ir.VectorType(I16, 2 * tile.lanes) if tile.run_steps else sums.type
    difference = builder.sub(builder.bitcast(sums, sum_type), builder.bitcast(bias, sum_type))
    return builder.bitcast(difference, sums.type)


def _add_half_lanes(emitter: Emitter, sums: Value) -> Value:
    half_sums = emitter.builder.bitcast(sums, _AVX2_HALF_LANES)
    ones = emitter.splat(I16(1), _AVX2_HALF_LANES.count)
    return emitter.call_intrinsic("llvm.x86.avx2.pmadd.wd", sums.type, half_sums, ones)


@_returns_sums
def widen_sums(emitter: Emitter, _tile: Value, sums: Value) -> Value:
    """Return a run's sums as one number in each lane, by adding AVX2's two 16-bit halves."""
    return _map_registers(emitter, _add_half_lanes, sums) if _get_tile(emitter).run_steps else sums
