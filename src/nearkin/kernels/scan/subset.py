"""Copying some rows' codes from the scan's panels into fewer panels."""

from nearkin.kernels.decorators import specialized_kernel
from nearkin.kernels.metric_spec import LANES
from nearkin.kernels.scan.isa import TileSpec, list_tiles
from nearkin.kernels.scan.quantizer import Words3D
from nearkin.kernels.signatures import Int64_2D
lazy from nearkin.kernels import simd


@specialized_kernel(list_tiles)
def gather_panels(tile: TileSpec, source: Words3D, offsets: Int64_2D, words: Words3D) -> None:
    """Fill the panels `words` with the narrow rows whose first words are at `offsets`.

    `offsets` (panel_count, panel_rows) are flat indices in `source`.
    """
    for panel in range(len(offsets)):
        for step in range(words.shape[1]):
            for lane in range(0, tile.panel_rows, LANES):
                row_offsets = simd.load(offsets, (panel, lane), LANES)
                row_words = simd.gather(source, step * tile.panel_rows, row_offsets, 1)
                simd.store(words, (panel, step, lane), row_words)
