"""Finding a kernel's object code and mapping it into the process. Numba is not imported."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any
lazy import logging
lazy import subprocess

lazy import llvmlite.binding as llvm

from nearkin.errors import InputError
from nearkin.kernels import object_store
from nearkin.kernels.targets import Target, list_host_targets

ENTRY_POINT_NAME = "call_kernel"
# (argument tuple, numpy.ndarray, size of a PyObject header); see `compiler.entry_point`.
_ENTRY_POINT_TYPE = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 3, ctypes.c_ssize_t)

type EntryPoint = Callable[[tuple[Any, ...], type, int], Any]

_entry_points: dict[tuple[Target, str], EntryPoint] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child must not inherit a half-finished load.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@functools.cache
def get_target() -> Target:
    """Return this process's target: the fastest that is packaged, else the fastest supported."""
    supported = {target.name: target for target in list_host_targets()}
    if name := os.environ.get("NEARKIN_INSTRUCTIONS"):
        if name not in supported:
            raise InputError(
                f"NEARKIN_INSTRUCTIONS is {name!r}, but this CPU supports {', '.join(supported)}"
            )
        supported = {name: supported[name]}
    packaged = [
        target
        for target in supported.values()
        if (object_store.PACKAGED_DIRECTORY / target.directory_name).is_dir()
    ]
    target = next(iter(packaged or supported.values()))
    return target._replace(check_bounds=os.environ.get("NEARKIN_CHECK_BOUNDS") == "1")


def create_compiler_command(*arguments: str) -> dict[str, Any]:
    """Return the `subprocess.run` arguments that run `python -m nearkin.kernels.compiler`.

    The compiler patches Numba, so it never runs in a user's process. Nor does it see the user's
    Numba settings, which come from the environment and from the working directory.
    """
    environment = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_")}
    source_directory = str(object_store.KERNELS_DIRECTORY.parents[1])
    search_path = [source_directory, *map(os.path.abspath, sys.path)]
    environment["PYTHONPATH"] = os.pathsep.join(search_path)
    # -S: sys.path is already complete, and the sitecustomize of pip would remove entries from it.
    command = [sys.executable, "-S", "-P", "-m", "nearkin.kernels.compiler", *arguments]
    return {"args": command, "env": environment, "cwd": object_store.KERNELS_DIRECTORY}


@functools.cache
def _log_compilation(target: Target, is_cached: bool) -> None:
    """Log one line for all the kernels that a process compiles."""
    outcome = "once" if is_cached else "set NUMBA_CACHE_DIR to keep the result"
    logging.getLogger("nearkin").warning(
        "nearkin: compiling kernels for %s (%s)", target.directory_name, outcome
    )


def _get_object_code(target: Target, file_name: str) -> bytes:
    """Return a kernel's object code from the package, from the cache, or by compiling it."""
    packaged_path = object_store.PACKAGED_DIRECTORY / target.directory_name / file_name
    if code := object_store.read_object(packaged_path):
        return code
    directory = object_store.get_cache_directory(target)
    if directory and (code := object_store.read_object(directory / file_name)):
        return code
    _log_compilation(target, directory is not None and object_store.is_writable(directory))
    command = create_compiler_command(target.directory_name, "--print", file_name)
    process = subprocess.run(**command, stdin=subprocess.DEVNULL, capture_output=True)
    if process.returncode:
        raise RuntimeError(
            f"cannot compile {file_name}:\n{process.stderr.decode(errors='replace')}"
        )
    if directory:
        object_store.cache_object(directory / file_name, process.stdout)
    return bytes(process.stdout)


def _link_object(code: bytes) -> EntryPoint:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, use_lmm=True)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    address = engine.get_function_address(ENTRY_POINT_NAME)
    engine.detach()  # Never unmapped: a daemon thread may still be in a kernel at exit.
    return _ENTRY_POINT_TYPE(address)


def load_entry_point(target: Target, file_name: str) -> EntryPoint:
    """Return the entry point of the kernel specialization with this object file name."""
    with _lock:
        if (target, file_name) not in _entry_points:
            _entry_points[target, file_name] = _link_object(_get_object_code(target, file_name))
        return _entry_points[target, file_name]
