"""The layout of the scan's register tile, for each instruction set."""

import functools
from typing import NamedTuple

import numpy as np

from nearkin.kernels.arrays import round_up
from nearkin.kernels.loader import get_target
from nearkin.kernels.metric_spec import NORM_TERMS, SQUARE
from nearkin.kernels.targets import Target

TILE_QUERIES = 6  # With four registers of rows each, they fill 24 of 32 (AVX-512 and NEON).
# From this width, the exact distances of the rows that pass one-byte bounds cost about as much as
# the tile.
MIN_WIDE_COLUMNS = 2048

_STEP_BYTES = 256  # Of a panel: four AVX-512 registers.
_AVX2_RUN_STEPS = 16  # With 8, widening the sums costs 5%; with 32, coarser codes cost up to 20%.

AVX512_VNNI, AVX_VNNI, AVX2, PORTABLE, NEON_DOT = range(5)
_INSTRUCTION_SETS = {
    "avx512vnni": AVX512_VNNI,
    "avxvnni": AVX_VNNI,
    "avx2": AVX2,
    "portable": PORTABLE,
    "neondot": NEON_DOT,
}


class TileSpec(NamedTuple):
    """The layout of the codes for one instruction set, one term, and narrow or wide rows.

    A *word* is a few consecutive one-byte codes of a row, which one lane processes. A *panel* is
    the rows that the tile compares with TILE_QUERIES queries at once, and one *step* of the tile
    consumes `row_span` words of each of them.

    Narrow rows have a span of 1, and a panel stores all its first words, then all its second words,
    and so on. A *wide* row fills a register by itself and is stored contiguously, so that it is
    cheap to read again for a tighter bound.

    AVX2 multiplies fastest if each half of a lane sums its two columns in 16 bits. It does so for a
    *run* of steps at a time, and `quantizer.quantize_residual` scales the codes so that they fit.
    """

    term: int
    instruction_set: int
    is_wide: bool
    zero_point: int  # The code of 0 in a row: the x86 instructions take rows as unsigned bytes.
    word_bytes: int
    panel_rows: int
    row_span: int  # Words of one row in a step.
    step_words: int  # panel_rows * row_span
    lanes: int  # Sums for each query that fit in registers. A step may take several *parts*,
    part_rows: int  # each of lanes // row_span rows.
    run_steps: int  # 0 if the sums never need widening.
    relative_cost: int  # The time relative to AVX-512 VNNI, on an otherwise equal CPU.

    def get_code_width(self, padded_width: int) -> int:
        """Return the number of bytes that the codes of one point take."""
        if self.is_wide:
            return round_up(padded_width, self.lanes * self.word_bytes)
        return padded_width

    def get_stream_length(self, step_count: int) -> int:
        """Return the entries of a packed query: one for each step, and one to start each run."""
        return step_count + (-(-step_count // self.run_steps) if self.run_steps else 1)

    @property
    def word_dtype(self) -> np.dtype:
        return np.dtype(f"i{self.word_bytes}")

    @property
    def query_code_dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.instruction_set == PORTABLE else np.int8)

    @property
    def sum_dtype(self) -> np.dtype:
        return np.dtype(np.float32) if self.instruction_set == PORTABLE else self.word_dtype

    @property
    def query_zero_point(self) -> float:
        """The code of 0 in a query. The dot-product instructions take queries as signed bytes."""
        return 0.0 if self.term == SQUARE else float(self.zero_point)

    @property
    def max_query_code(self) -> int:
        """AVX2 adds two products in 16 bits, which 2 * 255 * 127 would overflow."""
        return 63 if self.run_steps else 127


@functools.cache
def _create_tile(target: Target, term: int, has_wide_rows: bool) -> TileSpec:
    instruction_set = _INSTRUCTION_SETS[target.name]
    if instruction_set == PORTABLE:
        # The float32 sums take half of the vector registers, or slightly more.
        lanes = 16 if target.architecture == "aarch64" else 8
        zero_point, word_bytes, row_span, step_words, relative_cost = 0, 1, 1, 64, 5
    else:
        registers_per_query = 4 if instruction_set in (AVX512_VNNI, NEON_DOT) else 2
        relative_cost = 1 if instruction_set == AVX512_VNNI else 2
        if instruction_set == NEON_DOT:  # It multiplies signed bytes, and subtracts unsigned ones.
            zero_point, word_bytes = 0 if term == SQUARE else 128, 4
        else:
            zero_point, word_bytes = 128, 4 if term == SQUARE else 8
        register_words = target.register_bytes // word_bytes
        row_span = register_words if term == SQUARE and has_wide_rows else 1
        step_words, lanes = _STEP_BYTES // word_bytes, registers_per_query * register_words
    return TileSpec(
        term=term,
        instruction_set=instruction_set,
        is_wide=row_span > 1,
        zero_point=zero_point,
        word_bytes=word_bytes,
        panel_rows=step_words // row_span,
        row_span=row_span,
        step_words=step_words,
        lanes=lanes,
        part_rows=lanes // row_span,
        run_steps=_AVX2_RUN_STEPS if instruction_set == AVX2 and term == SQUARE else 0,
        relative_cost=relative_cost,
    )


def list_tiles(target: Target) -> list[TileSpec]:
    """Return every tile that `select_tile` can return on `target`."""
    tiles = (_create_tile(target, term, wide) for term in NORM_TERMS for wide in (False, True))
    return list(dict.fromkeys(tiles))


def select_tile(term: int, padded_width: int) -> TileSpec:
    """Return this process's tile for points of `padded_width` columns."""
    return _create_tile(get_target(), term, padded_width >= MIN_WIDE_COLUMNS)
