"""The tile, which compares six queries with a panel in registers, and the loop over panels.

`first_active` is the active index of a tile's first query. An *output* is the flat index of one
(record, query of the tile) pair in `workspace.bitmasks` and `workspace.sums`.
"""

import numpy as np

from nearkin.kernels.decorators import inlined, specialized_kernel, subroutine
from nearkin.kernels.scan.bounds import estimate_panel_rdists, filter_panel
from nearkin.kernels.scan.isa import TILE_QUERIES, TileSpec, list_tiles
from nearkin.kernels.scan.quantizer import PackedCodes
from nearkin.kernels.scan.workspace import MAX_PENDING_ROWS, ScanWorkspace
lazy from nearkin.kernels import simd
lazy from nearkin.kernels.scan.instructions import accumulate, subtract_zero_point, widen_sums


@inlined
def _get_runs(tile: TileSpec, packed: PackedCodes, workspace: ScanWorkspace) -> range:
    """Return the indices of the runs. A stream has one entry for each step and for each run."""
    return range(workspace.streams.shape[1] - packed.words.shape[1] if tile.run_steps else 1)


@inlined
def _get_steps(tile: TileSpec, packed: PackedCodes, run: int) -> range:
    """Return the steps of `run`."""
    step_count, start = packed.words.shape[1], run * tile.run_steps
    stop = min((run + 1) * tile.run_steps, step_count) if tile.run_steps else step_count
    return range(start, max(stop, start + 1))  # Tells LLVM that the range is never empty.


@inlined
def pack_query(tile: TileSpec, packed: PackedCodes, workspace: ScanWorkspace, active: int) -> None:
    """Interleave a query into its tile's stream: for each run, the initial sums, then the words.

    The initial sums are negative, to cancel the rows' zero point. A 16-bit half of a lane may wrap
    around during a run, but not in its final value.
    """
    streams, span, entry_size = workspace.streams, tile.row_span, TILE_QUERIES * tile.row_span
    offset = active // TILE_QUERIES * streams.shape[1] * entry_size + active % TILE_QUERIES * span
    for run in _get_runs(tile, packed, workspace):
        run_offset, initial_sums = offset, simd.splat(streams.dtype.type(0), tile.lanes)
        for step in _get_steps(tile, packed, run):
            words = simd.load(workspace.words, (active, step * span), span)
            initial_sums = subtract_zero_point(tile, initial_sums, words)
            offset += entry_size
            simd.store(streams, offset, words)
        simd.store(streams, run_offset, simd.repeat(initial_sums, span))
        offset += entry_size


@inlined
def _load_stream_entry(
    tile: TileSpec, workspace: ScanWorkspace, offset: int
) -> tuple[simd.Vector, ...]:
    """Load one entry of a stream: each query's words, repeated to fill the lanes."""
    streams, span, lanes = workspace.streams, tile.row_span, tile.lanes
    return (
        simd.repeat(simd.load(streams, offset, span), lanes),
        simd.repeat(simd.load(streams, offset + span, span), lanes),
        simd.repeat(simd.load(streams, offset + 2 * span, span), lanes),
        simd.repeat(simd.load(streams, offset + 3 * span, span), lanes),
        simd.repeat(simd.load(streams, offset + 4 * span, span), lanes),
        simd.repeat(simd.load(streams, offset + 5 * span, span), lanes),
    )


@inlined
def _load_row_words(
    tile: TileSpec, packed: PackedCodes, panel: int, part_start: int, step: int
) -> simd.Vector:
    """Load `tile.lanes` words of a panel's step, from word `part_start` of that step."""
    if not tile.is_wide:
        step_offset = (panel * packed.words.shape[1] + step) * tile.step_words
        return simd.load(packed.words, step_offset + part_start, tile.lanes)
    first_row = panel * tile.panel_rows + part_start // tile.row_span
    row_offsets = simd.load(packed.row_offsets, first_row, tile.part_rows)
    return simd.gather(packed.words, step * tile.row_span, row_offsets, tile.row_span)


@inlined
def _store_run_sums(
    tile: TileSpec,
    workspace: ScanWorkspace,
    output: int,
    part_start: int,
    run: int,
    run_sums: simd.Vector,
) -> None:
    """Add the sums of `run` to those of the earlier runs in `workspace.sums`."""
    offset, sums = output * tile.step_words + part_start, widen_sums(tile, run_sums)
    if run:
        sums += simd.load(workspace.sums, offset, tile.lanes)
    simd.store(workspace.sums, offset, sums)


@inlined
def _compute_tile(
    tile: TileSpec,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    first_active: int,
    panel: int,
    record: int,
) -> None:
    """Write the lane sums of six queries and `panel` to `workspace.sums[record]`."""
    entry_size, output = TILE_QUERIES * tile.row_span, record * TILE_QUERIES
    stream_offset = first_active * workspace.streams.shape[1] * tile.row_span
    for run in _get_runs(tile, packed, workspace):
        for part_start in range(0, tile.step_words, tile.lanes):
            # Otherwise LLVM loads the initial sums once for all parts, and spills registers.
            offset = simd.hide_from_optimizer(stream_offset + part_start) - part_start
            offset += run * (tile.run_steps + 1) * entry_size
            sums0, sums1, sums2, sums3, sums4, sums5 = _load_stream_entry(tile, workspace, offset)
            for step in _get_steps(tile, packed, run):
                offset += entry_size
                row_words = _load_row_words(tile, packed, panel, part_start, step)
                query_words = _load_stream_entry(tile, workspace, offset)
                sums0 = accumulate(tile, sums0, row_words, query_words[0])
                sums1 = accumulate(tile, sums1, row_words, query_words[1])
                sums2 = accumulate(tile, sums2, row_words, query_words[2])
                sums3 = accumulate(tile, sums3, row_words, query_words[3])
                sums4 = accumulate(tile, sums4, row_words, query_words[4])
                sums5 = accumulate(tile, sums5, row_words, query_words[5])
            _store_run_sums(tile, workspace, output, part_start, run, sums0)
            _store_run_sums(tile, workspace, output + 1, part_start, run, sums1)
            _store_run_sums(tile, workspace, output + 2, part_start, run, sums2)
            _store_run_sums(tile, workspace, output + 3, part_start, run, sums3)
            _store_run_sums(tile, workspace, output + 4, part_start, run, sums4)
            _store_run_sums(tile, workspace, output + 5, part_start, run, sums5)


@inlined
def compute_remainder_sum(
    tile: TileSpec,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    panel: int,
    lane: int,
    active: int,
) -> float:
    """Return the dot product of a wide row's codes and a query's remainders."""
    row_offset, lanes = packed.row_offsets[panel, lane], tile.lanes
    sums = simd.splat(simd.get_item(workspace.remainder_biases, active), lanes)
    zeros = simd.splat(workspace.streams.dtype.type(0), lanes)
    for word in range(0, workspace.remainder_words.shape[1], lanes):
        remainders = simd.load(workspace.remainder_words, (active, word), lanes)
        row_words = simd.load(packed.words, row_offset + word, lanes)
        sums += widen_sums(tile, accumulate(tile, zeros, row_words, remainders))
    return np.float64(simd.get_last_lane(simd.add_adjacent_lanes(sums, 1)))


@inlined
def _reduce_lane_sums(tile: TileSpec, workspace: ScanWorkspace, output: int) -> simd.Vector:
    """Return one sum for each row of the panel, and store them for `get_code_sum`."""
    offset = output * tile.step_words
    lane_sums = simd.load(workspace.sums, offset, tile.step_words)
    row_sums = simd.add_adjacent_lanes(lane_sums, tile.panel_rows)
    if tile.is_wide:
        simd.store(workspace.sums, offset, row_sums)
    return row_sums


@inlined
def get_code_sum(tile: TileSpec, workspace: ScanWorkspace, output: int, lane: int) -> float:
    """Return the dot product or L1 distance of the codes of row `lane` in a recorded `output`."""
    return np.float64(simd.get_item(workspace.sums, output * tile.step_words + lane))


@inlined
def _filter_tile(
    tile: TileSpec,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    first_active: int,
    panel: int,
    record: int,
) -> int:
    """Write `workspace.bitmasks[record]`, and return the number of rows that pass the filters."""
    passed_count = 0
    for i in range(TILE_QUERIES):
        output = record * TILE_QUERIES + i
        code_sums = _reduce_lane_sums(tile, workspace, output)
        bitmask = filter_panel(tile, packed, workspace, panel, first_active + i, code_sums)
        simd.set_item(workspace.bitmasks, output, bitmask)
        passed_count += simd.count_set_bits(bitmask)
    return passed_count


@inlined
def _update_minima(
    tile: TileSpec,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    first_active: int,
    panel: int,
    first_panel: int,
) -> None:
    """Fold the reduced distances that the sums of record 0 estimate into `workspace.minima`."""
    minima = workspace.minima
    first_set, masked_lanes = (panel * tile.panel_rows) & (minima.shape[1] - 1), 0
    for lane in range(tile.panel_rows if len(workspace.row_mask) else 0):
        row = simd.get_int(packed.row_ids, panel * tile.panel_rows + lane)
        masked_lanes |= (0 if simd.get_int(workspace.row_mask, row) else 1) << lane
    for i in range(TILE_QUERIES):
        code_sums = _reduce_lane_sums(tile, workspace, i)
        rdists = estimate_panel_rdists(tile, packed, workspace, panel, first_active + i, code_sums)
        if masked_lanes:
            rdists = simd.blend(rdists, masked_lanes, np.inf)
        previous = simd.load(minima, (i, first_set), tile.panel_rows)
        simd.store(minima, (i, first_set), simd.minimum(rdists, previous))
        if workspace.minimum_panels.size:
            panels = simd.load(workspace.minimum_panels, (i, first_set), tile.panel_rows)
            panels = simd.maximum(simd.where(rdists < previous, panel - first_panel, 0.0), panels)
            simd.store(workspace.minimum_panels, (i, first_set), panels)


@subroutine
def scan_panels(
    tile: TileSpec,
    packed: PackedCodes,
    workspace: ScanWorkspace,
    first_active: int,
    panel: int,
    stop: int,
    estimate_only: bool,
) -> tuple[int, int]:
    """Filter the panels from `panel` for six queries, until `stop` or MAX_PENDING_ROWS rows pass.

    Returns the next panel and the number of `workspace.hits`. With `estimate_only`, it updates
    `workspace.minima` instead of filtering.
    """
    simd.disable_unrolling()
    record_count, pending_count, hit_count, first_panel = 0, 0, 0, panel
    while panel < stop and pending_count < MAX_PENDING_ROWS:
        _compute_tile(tile, packed, workspace, first_active, panel, record_count)
        if estimate_only:
            _update_minima(tile, packed, workspace, first_active, panel, first_panel)
        else:
            passed_count = _filter_tile(tile, packed, workspace, first_active, panel, record_count)
            simd.set_item(workspace.record_panels, record_count, panel)
            record_count += passed_count > 0
            pending_count += passed_count
        panel += 1
    for output in range(record_count * TILE_QUERIES):
        simd.set_item(workspace.hits, hit_count, output)
        hit_count += simd.get_item(workspace.bitmasks, output) != 0
    return panel, hit_count


@specialized_kernel(list_tiles)
def benchmark_microkernel(
    tile: TileSpec, packed: PackedCodes, workspace: ScanWorkspace, repeat_count: int
) -> None:
    """Scan all panels of narrow rows `repeat_count` times, to measure the CPU's peak rate.

    Writes only `workspace`, whose filters must let no row pass.
    """
    for _ in range(repeat_count):
        scan_panels(tile, packed, workspace, 0, 0, len(packed.words), False)
