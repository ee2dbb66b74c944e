"""Listing the declared specializations, and compiling them on all cores."""

import functools
import gc
import itertools
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

from nearkin.kernels import object_store
from nearkin.kernels.compiler import options
from nearkin.kernels.decorators import Kernel, declared_kernels
from nearkin.kernels.targets import Target, parse_target
from nearkin.thread_limits import get_default_thread_count
lazy from nearkin.kernels.compiler.codegen import compile_kernel


@functools.cache
def list_specializations(target: Target) -> dict[str, tuple[Kernel, Any]]:
    """Return the kernel and the constant behind each object file name of `target`."""
    for path in sorted(object_store.KERNELS_DIRECTORY.rglob("*.py")):
        if (
            b"from nearkin.kernels.decorators " in path.read_bytes()
            and path.parent.name != "compiler"
        ):
            parts = path.relative_to(object_store.KERNELS_DIRECTORY).with_suffix("").parts
            import_module(".".join(("nearkin.kernels", *parts)))
    return {
        kernel.get_file_name(constant): (kernel, constant)
        for kernel in declared_kernels
        for constant in kernel.list_constants(target)
    }


def compile_file(target_name: str, file_name: str) -> bytes:
    """Return the object code that belongs in `file_name`."""
    gc.disable()  # Collections take an eighth of Numba's time, and this process is short-lived.
    options.target = parse_target(target_name)
    return compile_kernel(*list_specializations(options.target)[file_name])


def _write_files(target_name: str, paths: list[Path]) -> None:
    for path in paths:
        object_store.write_object(path, compile_file(target_name, path.name))


def update_directory(target_name: str, directory: Path) -> None:
    """Compile what `directory` lacks, and delete the files of other source from it."""
    specializations = list_specializations(parse_target(target_name))
    for path in directory.glob("*"):
        if path.name not in specializations:
            path.unlink()
    paths = [directory / name for name in specializations]
    missing = [path for path in paths if object_store.read_object(path) is None]
    # One task for each kernel, since its specializations share most of Numba's work. Those with
    # the most go first, so that the processes finish together.
    by_kernel = itertools.groupby(missing, lambda path: specializations[path.name][0])
    tasks = sorted((list(group) for _, group in by_kernel), key=len, reverse=True)
    if tasks:
        with ProcessPoolExecutor(min(get_default_thread_count(), len(tasks))) as pool:
            list(pool.map(functools.partial(_write_files, target_name), tasks))
