"""Where compiled kernels are stored: in the package, or else in a per-user cache.

A file's name holds a digest of the source that it was compiled from, and its contents start with a
checksum. A file that is stale, corrupt or unreadable is therefore never loaded: it is a miss.
"""

import functools
import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
lazy from importlib.metadata import version

lazy from platformdirs import user_cache_path

from nearkin.errors import InputError
from nearkin.kernels.targets import Target
from nearkin.storage import atomic_write

KERNELS_DIRECTORY = Path(__file__).parent
PACKAGED_DIRECTORY = KERNELS_DIRECTORY / "objects"

# Parsing with `ast` would take longer than loading the kernels.
_IMPORT = re.compile(rb"\n(?:lazy )?from nearkin\.kernels([\w.]*) import (\([^)]*\)|.*)")
_CHECKSUM_BYTES = 32


@functools.cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """Return the digest of a module of this package, and the modules of it that it imports."""
    source = KERNELS_DIRECTORY.joinpath(*name.split(".")).with_suffix(".py").read_bytes()
    imported = []
    for path, names in _IMPORT.findall(source):
        parent = path.decode().removeprefix(".")
        if KERNELS_DIRECTORY.joinpath(*parent.split(".")).is_dir():
            children = re.findall(r"(\w+)(?: as \w+)?", names.decode())
            imported += [f"{parent}.{child}".removeprefix(".") for child in children]
        else:
            imported.append(parent)
    return hashlib.sha256(source).digest(), imported


@functools.cache
def compute_source_digest(module_name: str) -> str:
    """Return a digest of a kernel module, the compiler, and all that either imports from here."""
    names = [module_name.removeprefix(f"{__package__}."), "compiler.codegen"]
    for name in names:
        names += sorted(set(_read_module(name)[1]) - set(names))
    return hashlib.sha256(b"".join(_read_module(name)[0] for name in names)).hexdigest()


def get_cache_directory(target: Target) -> Path | None:
    """Return the cache directory for `target` and the installed compiler; None without a home."""
    try:
        root = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path())
    except OSError, KeyError, RuntimeError:
        return None
    if str(root).startswith("~"):
        return None
    compiler = f"numba-{version('numba')}-llvmlite-{version('llvmlite')}"
    return root / "nearkin" / compiler / target.directory_name


def _compute_checksum(path: Path, code: bytes) -> bytes:
    """The target's and the file's names are included, so a misplaced file is a miss too."""
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + code).digest()


def read_object(path: Path) -> bytes | None:
    """Return the object code in `path`, or None if it is missing or corrupt."""
    try:
        contents = path.read_bytes()
    except OSError:
        return None
    checksum, code = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
    return code if checksum == _compute_checksum(path, code) else None


def write_object(path: Path, code: bytes) -> None:
    """Write object code and its checksum atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(_compute_checksum(path, code) + code)


def is_writable(directory: Path) -> bool:
    """Return whether files can be created in `directory`, which is created if necessary."""
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return os.access(directory, os.W_OK)


def cache_object(path: Path, code: bytes) -> None:
    """Write to the cache if that is possible. A failure costs only a later compilation."""
    with suppress(OSError, InputError):
        write_object(path, code)
