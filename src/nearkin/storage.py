"""Atomic file writes. Imports only the standard library, so that every layer can use it."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from nearkin.errors import InputError

type AnyPath = str | os.PathLike[str]


def expand_path(path: AnyPath) -> Path:
    """Expand ``~``. Unlike `Path.expanduser`, leave a name such as ``~$book.xlsx`` unchanged."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def check_output(path: AnyPath, inputs: Iterable[AnyPath | None] = ()) -> None:
    """Raise InputError if `path` is not writable, or is one of `inputs` under any name."""
    path = expand_path(path)
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a directory")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no directory {path.parent}")
    for source in filter(None, inputs if path.is_file() else ()):
        with suppress(OSError):
            source_status = os.fstat(0) if source == "-" else expand_path(source).stat()
            if os.path.samestat(source_status, path.stat()):
                raise InputError(f"{path} is an input, and an output never replaces one")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: permission denied")


@contextmanager
def atomic_write(path: AnyPath, inputs: Iterable[AnyPath | None] = ()) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` only if the ``with`` block succeeds.

    A replaced file keeps its group and mode, and its owner where the process may set it.

    Parameters
    ----------
    path : str or path-like
        The destination. A symbolic link is followed; a device or a pipe is written directly.
    inputs : iterable of path-like or None
        Files that must not be replaced. ``"-"`` is standard input.
    """
    check_output(path, inputs)
    path = expand_path(path)
    if str(path).startswith(("/dev/std", "/dev/fd/")) or (path.exists() and not path.is_file()):
        with path.open("ab") as file:
            yield file
        return
    path = path.resolve()
    original = path.stat() if path.exists() else None
    temporary_path = path.with_name(f".nearkin-{os.urandom(6).hex()}.part")
    # Private until it has the original's permissions: an open descriptor outlives a chmod.
    mode = 0o666 if original is None else 0o600
    try:
        with open(temporary_path, "xb", opener=partial(os.open, mode=mode)) as file:
            if original is not None:
                _copy_permissions(original, file.fileno())
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(original: os.stat_result, descriptor: int) -> None:
    """Give an open file the owner, group and mode of `original`, never widening access."""
    mode = stat.S_IMODE(original.st_mode)
    if hasattr(os, "fchown"):
        for owner, group in ((-1, original.st_gid), (original.st_uid, -1)):
            with suppress(OSError):
                os.fchown(descriptor, owner, group)
    if os.fstat(descriptor).st_gid != original.st_gid:
        # The process is not in the original group, and its own group gets no more than others.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    os.fchmod(descriptor, mode)
