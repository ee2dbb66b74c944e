"""Compile the Triton kernels for one compute capability, and print their PTX as JSON.

The back end's own launches supply the arguments and options, but no kernel runs. This is a script
because kernels that were defined for the interpreter cannot be compiled.
"""

import json
import sys
import warnings
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from nearkin.backends.cuda import quantizer, rerank, segment


def launch_kernels(dtype, width):
    """Launch every variant that a search of such rows can need."""
    rows, indices = torch.eye(width, dtype=dtype), torch.arange(width, dtype=torch.int32)
    points = quantizer.prepare_points(rows, False)
    device_segment = segment.DeviceSegment.from_points(points, False, 1 << 20)
    codes = device_segment.quantizer.quantize_queries(points, torch.arange(2))
    search = segment.SegmentSearch(device_segment, None, 1, False, None, 1 << 20)
    for minimum_count in segment.COARSE_MINIMA, segment.FINE_MINIMA:
        search._scan_tiles(codes, device_segment.sample_tiles, minimum_count, None)
    masks, _ = search._scan_tiles(codes, device_segment.tiles, segment.TILE_WORDS, codes.errors)
    indptr = torch.arange(len(masks) + 1)
    segment.expand_masks(masks, indptr, len(masks))
    for is_cosine in False, True:
        rerank.compute_distances(rows.double(), rows, indices, indices, is_cosine)
    rerank.select_kth_values(rows, indptr, 1)


def compile_kernels(capability):
    """Return each kernel's variants, by its name."""
    outputs, run = {}, triton.JITFunction.run

    def compile_launch(kernel, *arguments, warmup, **options):
        compiled = run(kernel, *arguments, warmup=True, **options)
        variant = {"ptx": compiled.asm["ptx"], "shared_bytes": compiled.metadata.shared}
        outputs.setdefault(kernel.__name__, []).append(variant)

    triton.JITFunction.run = compile_launch
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    with warnings.catch_warnings(action="error", category=UserWarning):  # A user would see them.
        launch_kernels(torch.float32, 128)
        launch_kernels(torch.float64, 131)
    return outputs


if __name__ == "__main__":
    json.dump(compile_kernels(int(sys.argv[1])), sys.stdout)
