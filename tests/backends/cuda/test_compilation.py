"""The kernels compile to the intended instructions. No GPU is needed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

# ptxas may also fuse a float64 instruction that has no rounding modifier, such as ".rn".
INEXACT_INSTRUCTION = re.compile(r"fma\.\w+\.f64|(add|sub|mul)\.f64|approx")


# 99 KB is the limit of sm_86 and sm_89, which run the same kernels as sm_80.
@pytest.mark.parametrize(("capability", "max_shared_bytes"), [(80, 99 << 10), (90, 227 << 10)])
def test_kernels_compile_with_tensor_cores_and_unfused_distances(capability, max_shared_bytes):
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), str(capability)]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    kernels = json.loads(subprocess.check_output(command, env=environment))
    for name, variants in kernels.items():
        assert max(variant["shared_bytes"] for variant in variants) <= max_shared_bytes, name
    assert INEXACT_INSTRUCTION.search(kernels["quantize_points"][0]["ptx"])  # It may fuse.
    for variant in kernels["compute_distances"]:
        assert not INEXACT_INSTRUCTION.search(variant["ptx"])
    for variant in kernels["scan_tiles"]:
        assert re.search(r"mma.*\.s32\.s8\.s8", variant["ptx"])
        # Many shuffles would mean that the products leave the accumulator's layout.
        assert capability < 90 or variant["ptx"].count("shfl.sync") < 64
