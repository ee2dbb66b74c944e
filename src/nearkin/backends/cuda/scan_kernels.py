"""The Triton kernels that quantize points to int8, and prune pairs by a bound on their distance.

Let `q' = s a` and `x' = t b` be the quantized offsets of a query and a row from the row's center,
with codes `a` and `b`, scales `s` and `t`, and errors `e_q` and `e_x`, which are computed in
float64 and rounded up. If `|q - x| <= r`, then `|q' - x'| <= R = r + e_q + e_x`. Squared and
divided by `2 s t`, that is

    A - a.b <= C - B,   A = t |b|² / 2s,   B = s |a|² / 2t,   C = R² / 2st,   |a.b| <= A + B

`a.b` is an exact int32. In float32, fused or not, the total rounding error is below
`20 x 2^-24 (A + B + C)`, and `scan_tiles` moves each of the three by `MARGIN` of itself in the
direction that lets a row pass. Scales lie within `2^±45` units and `e >= scale / 1024`, so only `C`
can overflow, which passes the row, and no normal result is lost to underflow. That floor on `e`
also covers the rounding of the centering. A point out of range is clipped, and has a large `e`.

`r` is the distance plus `2^-500`, for squares that underflow. Cosine uses unit vectors and
`r² = 2 distance + (width + 16) 2^-48`. A zero vector stays at the origin, which only understates
its distance.

Triton reads annotations as part of a kernel's signature, so only constants have them. Every launch
specifies `enable_fp_fusion`, whose default depends on Triton's version.
"""

import triton
import triton.language as tl

TILE_ROWS = tl.constexpr(128)  # Rows that share one scale and one error bound.
TILE_WORDS = tl.constexpr(4)  # 32-bit words of the candidate mask, for each query and tile.
BLOCK_QUERIES = tl.constexpr(128)
BLOCK_COLUMNS = tl.constexpr(128)  # Codes are zero-padded to a multiple of this width.
BLOCK_WORDS = tl.constexpr(1024)
# The interpreter's time is proportional to the number of programs, so it gets larger blocks.
BLOCK_POINTS = tl.constexpr(128 if triton.knobs.runtime.interpret else 8)
MIN_SCALE, MAX_SCALE = tl.constexpr(2.0**-45), tl.constexpr(2.0**45)
MARGIN = tl.constexpr(2.0**-18)  # 64 float32 roundings.


@triton.jit
def _load_offsets(points, factors, centers, inverse_unit, indices, clusters, start, width):
    """`(point * factor - center) / unit` in float64; 0 beyond `width` and where index is -1."""
    columns = start + tl.arange(0, BLOCK_COLUMNS)[None, :]
    mask = (indices >= 0)[:, None] & (columns < width)
    values = tl.load(points + indices[:, None] * width + columns, mask, 0).to(tl.float64)
    values *= tl.load(factors + indices, indices >= 0, 0)[:, None]
    values -= tl.load(centers + clusters[:, None] * width + columns, mask, 0)
    return values * tl.load(inverse_unit)


@triton.jit(do_not_specialize=["count"])
def compute_scales(points, factors, centers, inverse_unit, indices, clusters, scales, count, width):
    """Store the scale that maps the largest offset of `points[indices[i]]` to code 127."""
    entries = tl.program_id(0) * BLOCK_POINTS + tl.arange(0, BLOCK_POINTS)
    index = tl.load(indices + entries, entries < count, -1)
    cluster = tl.load(clusters + entries, entries < count, 0)
    max_abs = tl.zeros((BLOCK_POINTS, BLOCK_COLUMNS), tl.float32)
    for start in range(0, width, BLOCK_COLUMNS):
        offsets = _load_offsets(
            points, factors, centers, inverse_unit, index, cluster, start, width
        )
        max_abs = tl.maximum(max_abs, tl.abs(offsets).to(tl.float32))
    scale = tl.minimum(tl.maximum(tl.max(max_abs, 1) / 127, MIN_SCALE), MAX_SCALE)
    tl.store(scales + entries, scale, entries < count)


@triton.jit
def quantize_points(
    points, factors, centers, inverse_unit, indices, clusters, scales, codes, norms, errors, width
):
    """Store int8 codes, their squared norm, and an upper bound on `|offset - scale * codes|`.

    The entry count is a multiple of `BLOCK_POINTS`. Index -1 is padding: its norm is infinite.
    """
    entries = tl.program_id(0).to(tl.int64) * BLOCK_POINTS + tl.arange(0, BLOCK_POINTS)
    index, cluster = tl.load(indices + entries), tl.load(clusters + entries)
    scale = tl.load(scales + entries).to(tl.float64)
    inverse_scale = 1 / scale[:, None]
    code_width = tl.cdiv(width, BLOCK_COLUMNS) * BLOCK_COLUMNS
    outputs = codes + entries[:, None] * code_width + tl.arange(0, BLOCK_COLUMNS)[None, :]
    code_squares = tl.zeros((BLOCK_POINTS, BLOCK_COLUMNS), tl.int32)
    residual_squares = tl.zeros((BLOCK_POINTS, BLOCK_COLUMNS), tl.float64)
    for start in range(0, width, BLOCK_COLUMNS):
        offsets = _load_offsets(
            points, factors, centers, inverse_unit, index, cluster, start, width
        )
        rounded = tl.floor((offsets * inverse_scale).to(tl.float32) + 0.5)
        code = tl.minimum(tl.maximum(rounded, -127.0), 127.0).to(tl.int32)
        residuals = offsets - code.to(tl.float64) * scale[:, None]
        code_squares += code * code
        residual_squares += residuals * residuals
        tl.store(outputs + start, code.to(tl.int8))
    norm = tl.sum(code_squares, 1).to(tl.float32)
    error = tl.sqrt(tl.sum(residual_squares, 1)) * (1 + MARGIN) + scale / 1024
    tl.store(norms + entries, tl.where(index >= 0, norm, float("inf")))
    tl.store(errors + entries, error.to(tl.float32))


@triton.jit
def _count_bits(words):
    """Population count of uint32 values. LLVM compiles this idiom to one instruction."""
    words -= (words >> 1) & 0x55555555
    words = (words & 0x33333333) + ((words >> 2) & 0x33333333)
    return ((((words + (words >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit(do_not_specialize=["query_count", "tile_count"])
def scan_tiles(
    query_codes, query_scales, query_norms, query_radii,
    row_codes, row_norms, tile_scales, tile_errors, spans,
    output, counts, query_count, tile_count, width,
    IS_NARROW: tl.constexpr, IS_ESTIMATE: tl.constexpr, WORDS: tl.constexpr,
):  # fmt: skip
    """Multiply a block of queries by a span of tiles, and store `WORDS` values for each tile.

    With `IS_ESTIMATE`, a value is the least squared distance to a group of quantized rows.
    Otherwise it has a bit set for each row that may be within the radius, and `counts` is increased
    by the number of bits. `query_radii` includes the query's quantization error. The codes are
    tensor descriptors. `IS_NARROW` means `width <= BLOCK_COLUMNS`: the queries are loaded once.

    Row `8 * a + 2 * word + b` of a tile is bit `2 * a + b`: in the tensor cores' accumulator
    layout, one thread then holds all rows of a word.
    """
    span = spans + 3 * tl.program_id(1)
    cluster, first_tile, end_tile = tl.load(span), tl.load(span + 1), tl.load(span + 2)
    queries = tl.program_id(0) * BLOCK_QUERIES + tl.arange(0, BLOCK_QUERIES)
    first_entry = cluster * query_count + tl.program_id(0) * BLOCK_QUERIES
    entries = cluster * query_count + queries
    query_scale = tl.load(query_scales + entries)[:, None]
    query_square = tl.load(query_norms + entries)[:, None] * query_scale * query_scale
    radius = tl.load(query_radii + entries)[:, None]
    outputs = output + queries.to(tl.int64)[:, None] * tile_count * WORDS + tl.arange(0, WORDS)
    tile_rows = tl.arange(0, TILE_ROWS)
    bits = (1 << (tile_rows // 8 * 2 + tile_rows % 2)).to(tl.uint32)[None, :]
    totals = tl.zeros((BLOCK_QUERIES, WORDS), tl.int32)
    if IS_NARROW:
        query_block = query_codes.load([first_entry, 0])
    for tile in tl.range(first_tile, end_tile, flatten=not IS_NARROW):
        products = tl.zeros((BLOCK_QUERIES, TILE_ROWS), tl.int32)
        if IS_NARROW:
            row_block = row_codes.load([tile * TILE_ROWS, 0])
            products = tl.dot(query_block, row_block.T, products, out_dtype=tl.int32)
        else:
            for start in range(0, width, BLOCK_COLUMNS):
                query_block = query_codes.load([first_entry, start])
                row_block = row_codes.load([tile * TILE_ROWS, start])
                products = tl.dot(query_block, row_block.T, products, out_dtype=tl.int32)
        tile_scale, tile_error = tl.load(tile_scales + tile), tl.load(tile_errors + tile)
        # A two-dimensional load here would move the products out of the accumulator layout.
        row_norm = tl.load(row_norms + tile * TILE_ROWS + tile_rows)[None, :]
        divisor = 2 * query_scale * tile_scale
        inverse = 1 / divisor
        weight = tile_scale * tile_scale * inverse
        if IS_ESTIMATE:
            scores = weight * row_norm - products.to(tl.float32)
            groups = scores.reshape(BLOCK_QUERIES, TILE_ROWS // WORDS // 2, WORDS, 2)
            minima = tl.min(tl.min(groups, 3), 1)
            tl.store(outputs + tile * WORDS, tl.maximum(minima * divisor + query_square, 0.0))
        else:
            scores = weight * (1 - MARGIN) * row_norm - products.to(tl.float32)
            square = (radius + tile_error) * (radius + tile_error)
            limit = (square * (1 + MARGIN) - query_square * (1 - MARGIN)) * inverse
            passed = tl.where(scores < limit, bits, 0).reshape(BLOCK_QUERIES, 16, WORDS, 2)
            words = tl.sum(tl.sum(passed, 3), 1)
            totals += _count_bits(words)
            tl.store(outputs + tile * WORDS, words.to(tl.int32, bitcast=True))
    if not IS_ESTIMATE:
        tl.atomic_add(counts + queries, tl.sum(totals, 1), sem="relaxed")


@triton.jit(do_not_specialize=["tile_count"])
def expand_masks(masks, cursors, positions, tile_count):
    """Store the position of each set bit of `masks[query]` from `cursors[query]`, in any order."""
    query, word_count = tl.program_id(0).to(tl.int64), tile_count * TILE_WORDS
    indices = tl.program_id(1) * BLOCK_WORDS + tl.arange(0, BLOCK_WORDS)
    words = tl.load(masks + query * word_count + indices, indices < word_count, 0)
    words = words.to(tl.uint32, bitcast=True)
    counts = _count_bits(words)
    slots = tl.atomic_add(cursors + query + 0 * indices, counts, counts > 0, sem="relaxed")
    bases = indices // TILE_WORDS * TILE_ROWS + indices % TILE_WORDS * 2
    for step in range(tl.max(counts)):
        remaining = words & (words - 1)
        bit = _count_bits((words ^ remaining) - 1)
        tl.store(positions + slots + step, bases + bit // 2 * 8 + bit % 2, step < counts)
        words = remaining
