"""Turning a path, a pipe or a compressed file into a plain file that can be read repeatedly."""

import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
lazy import lzma

from nearkin.errors import InputError
from nearkin.tables import limits

# The signature of each compression format, by the standard-library module that reads it.
_SIGNATURES = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh[1-9]1AY&SY", "lzma": rb"\xfd7zXZ\x00"}


@contextmanager
def materialize_file(path: Path | None, name: str) -> Iterator[Path]:
    """Yield an uncompressed regular file with the content of `path`; None is standard input."""
    with ExitStack() as stack:

        def create_temporary_path() -> Path:
            return Path(stack.enter_context(TemporaryDirectory(prefix="nearkin-"))) / "table"

        if path is None and (sys.stdin is None or sys.stdin.isatty()):
            raise InputError('"-" stands for standard input, but nothing is piped in')
        try:
            file = sys.stdin.buffer if path is None else stack.enter_context(path.open("rb"))
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {name}: {getattr(error, 'strerror', error)}") from None
        if path is None or not path.is_file():
            path = create_temporary_path()
            with path.open("wb") as copy:
                copyfileobj(file, copy)
        signature = read_signature(path)
        for module_name, pattern in _SIGNATURES.items():
            if re.match(pattern, signature):
                compressed_path, path = path, create_temporary_path()
                _decompress_file(module_name, compressed_path, path, name)
        yield path


def read_signature(path: Path) -> bytes:
    """Return the first bytes of a file, which identify its format better than its name does."""
    with path.open("rb") as file:
        return file.read(10)


def _decompress_file(module_name: str, source: Path, destination: Path, name: str) -> None:
    with import_module(module_name).open(source) as file, destination.open("wb") as copy:
        while True:
            try:
                block = file.read(2**22)
            except OSError, EOFError, zlib.error, lzma.LZMAError:
                raise InputError(f"{name} is corrupt or truncated: decompression failed") from None
            if not block:
                return
            limits.check_decompressed_size(name, source.stat().st_size, file.tell())
            copy.write(block)
