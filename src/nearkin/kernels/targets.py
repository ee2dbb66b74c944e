"""The instruction sets that kernels are compiled for, and which of them this CPU supports."""

import functools
import platform
from typing import NamedTuple

lazy import llvmlite.binding as llvm
lazy import numpy as np


class Target(NamedTuple):
    """A compilation target.

    `cpu`, `features` and `tune_cpu` are LLVM's names. A host supports the target if it has all
    `features`; `tune_cpu` changes only how instructions are chosen and scheduled.
    """

    name: str
    architecture: str
    cpu: str
    features: tuple[str, ...]
    register_bytes: int
    tune_cpu: str = ""
    check_bounds: bool = False

    @property
    def directory_name(self) -> str:
        return f"{self.architecture}-{self.name}{'-checked' if self.check_bounds else ''}"


_AVX2 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vnni")
# Fastest first. NumPy itself requires x86-64-v2.
_X86_TARGETS = [
    Target("avx512vnni", "x86_64", "x86-64-v4", _AVX512, 64),
    Target("avxvnni", "x86_64", "x86-64-v3", (*_AVX2, "avxvnni"), 32),
    Target("avx2", "x86_64", "x86-64-v3", _AVX2, 32, "znver3"),  # Most such servers are Zen.
    Target("portable", "x86_64", "x86-64-v2", (), 16),
]
_NEON_DOT_TARGET = Target("neondot", "aarch64", "generic", ("dotprod",), 16)


def get_host_architecture() -> str:
    """Return the architecture's name in an LLVM triple."""
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def list_targets(architecture: str) -> list[Target]:
    """Return every target of `architecture`, fastest first."""
    if architecture == "x86_64":
        return _X86_TARGETS
    portable = Target("portable", architecture, "generic", (), 16)
    return [_NEON_DOT_TARGET, portable] if architecture == "aarch64" else [portable]


def _get_host_features() -> dict[str, bool]:
    """Return whether this CPU has each feature that a target may need, by LLVM's names."""
    if get_host_architecture() == "x86_64":
        return llvm.get_host_cpu_features()
    # LLVM lists only some of an Arm CPU's features, and on some systems none.
    extensions = np.show_config("dicts")["SIMD Extensions"]
    names = *extensions.get("baseline", ()), *extensions.get("found", ())
    return {"dotprod": "ASIMDDP" in names}


@functools.cache
def list_host_targets() -> list[Target]:
    """Return the targets that this CPU supports, fastest first."""
    targets, host_features = list_targets(get_host_architecture()), _get_host_features()
    return [target for target in targets if all(map(host_features.get, target.features))]


def parse_target(directory_name: str) -> Target:
    """Return the target with this `directory_name`."""
    targets = list_targets(directory_name.partition("-")[0])
    for target in (*targets, *(target._replace(check_bounds=True) for target in targets)):
        if target.directory_name == directory_name:
            return target
    names = ", ".join(target.directory_name for target in targets)
    raise ValueError(f"unknown target {directory_name!r}; choose from {names}")
