"""Checksummed data files: a header, then a JSON description and arrays in the safetensors layout.

The safetensors library copies every array and aligns none to a cache line, so the layout is read
and written here: a large file is then written without a copy, and searched in its memory map.
"""

import json
import math
import mmap
import os
import struct
import weakref
from collections.abc import Buffer, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple
lazy import hashlib

import numpy as np
lazy import xxhash

from nearkin.errors import InputError
from nearkin.storage import AnyPath, atomic_write, expand_path

type Tensors = dict[str, np.ndarray]
type Json = Any

# What code raises on reading JSON of another shape than it expects.
DECODING_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)

_HEADER = struct.Struct("<8sQ32s")  # The magic, the format version, and the body's checksum.
_LENGTH = struct.Struct("<Q")  # Of the body's table of arrays.
_ALIGNMENT = 64  # A cache line.
_MIN_MAPPED_BYTES = 1 << 24
_DTYPES = {"BOOL": np.dtype(np.bool_)} | {
    f"{dtype.kind.upper()}{8 * dtype.itemsize}": dtype
    for dtype in map(
        np.dtype, ["<f2", "<f4", "<f8", "i1", "<i2", "<i4", "<i8", "u1", "<u2", "<u4", "<u8"]
    )
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def compute_sha256(parts: Iterable[Buffer]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()


def compute_xxh3(parts: Iterable[Buffer]) -> bytes:
    """Return the 128-bit XXH3, padded with zeros. It is about ten times as fast as SHA-256."""
    digest = xxhash.xxh3_128()
    for part in parts:
        digest.update(part)
    return digest.digest().ljust(32, b"\0")


class MappedFile:
    """An open file whose memory map is in use."""

    def __init__(self, path: AnyPath, file: BinaryIO) -> None:
        self._path, self._descriptor = path, os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._version = self._read_version()

    def _read_version(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        """Raise if the file was written in place: reading a truncated map kills the process."""
        if self._read_version() != self._version:
            raise InputError(
                f"{self._path} was modified in place while it was memory-mapped. Load it again; "
                "to update a file that is in use, write another file and rename it."
            )


class Contents(NamedTuple):
    """A file's contents. The tensors are read-only views of `mapped_file`, unless that is None."""

    version: int
    description: Json
    tensors: Tensors
    mapped_file: MappedFile | None


@dataclass(frozen=True)
class FileFormat:
    """One kind of file.

    Attributes
    ----------
    name : str
        What a file holds, for messages.
    magic : bytes
        The first eight bytes of a file.
    version : int
        The version that is written, and the latest that is read.
    creator : str
        The command or method that writes such a file, for messages.
    remedy : str
        How to replace a corrupt file other than by a copy, for messages.
    """

    name: str
    magic: bytes
    version: int
    creator: str
    remedy: str
    compute_checksum: Callable[[Iterable[Buffer]], bytes] = compute_xxh3

    def write(
        self,
        path: AnyPath,
        description: Json,
        tensors: Tensors,
        inputs: Iterable[AnyPath | None] = (),
    ) -> None:
        """Write a file atomically. `path` must not be one of `inputs`."""
        text = json.dumps(description, ensure_ascii=False, allow_nan=False).encode()
        parts = _encode_body(tensors | {"description": np.frombuffer(text, np.uint8)})
        with atomic_write(path, inputs) as file:
            file.write(_HEADER.pack(self.magic, self.version, self.compute_checksum(parts)))
            for part in parts:
                file.write(part)

    def read(self, path: AnyPath, allow_mapping: bool = False) -> Contents:
        """Read and verify a file, or raise InputError. With `allow_mapping`, map a large one."""
        try:
            with expand_path(path).open("rb") as file:
                version, checksum = self._parse_header(path, file.read(_HEADER.size))
                is_large = os.fstat(file.fileno()).st_size >= _MIN_MAPPED_BYTES
                mapped_file = MappedFile(path, file) if allow_mapping and is_large else None
                body = _map_body(file) if mapped_file else _read_body(file)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if version < 1 or checksum != self.compute_checksum([body.data]):
            raise self.create_corruption_error(path, "its checksum does not match")
        with self.report_decoding_errors(path):
            tensors = _decode_body(body)
            description = json.loads(tensors.pop("description").tobytes())
        return Contents(version, description, tensors, mapped_file)

    def has_magic(self, path: AnyPath) -> bool:
        """Return whether `path` is a regular file that starts with the magic bytes."""
        path = expand_path(path)
        try:
            if not path.is_file():  # Reading a pipe would consume its first bytes.
                return False
            with path.open("rb") as file:
                return file.read(len(self.magic)) == self.magic
        except OSError:
            return False

    @contextmanager
    def report_decoding_errors(self, path: AnyPath) -> Iterator[None]:
        """Turn any of DECODING_ERRORS in the block into an InputError about `path`."""
        try:
            yield
        except DECODING_ERRORS as error:
            raise self.create_corruption_error(path, "it does not match the schema") from error

    def create_corruption_error(self, path: AnyPath, reason: str) -> InputError:
        return InputError(f"{path} is corrupt ({reason}). Copy it again, or {self.remedy}")

    def _parse_header(self, path: AnyPath, header: bytes) -> tuple[int, bytes]:
        """Return the format version and the checksum."""
        if not header.startswith(self.magic):
            raise InputError(f"{path} is not a nearkin {self.name}; `{self.creator}` creates one")
        _, version, checksum = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
        if version > self.version:
            raise InputError(
                f"{path} is in {self.name} format {version}, and this nearkin reads up to "
                f"{self.version}: upgrade it"
            )
        return version, checksum


def _encode_body(tensors: Tensors) -> list[Buffer]:
    """Return the body in parts. Each array is aligned to the power of two that divides its size."""
    table: dict[str, Json] = {}
    parts: list[Buffer] = []
    offset = 0
    for name in sorted(tensors, key=lambda name: -math.gcd(tensors[name].nbytes, _ALIGNMENT)):
        array = tensors[name]
        table[name] = {
            "dtype": _DTYPE_NAMES[array.dtype],
            "shape": array.shape,
            "data_offsets": (offset, offset := offset + array.nbytes),
        }
        parts.append(array.ravel().view(np.uint8).data)
    text = json.dumps(table, separators=(",", ":")).encode()
    text += b" " * (-(_HEADER.size + _LENGTH.size + len(text)) % _ALIGNMENT)
    return [_LENGTH.pack(len(text)), text, *parts]


def _decode_body(body: np.ndarray) -> Tensors:
    """Return views of the arrays in `body`."""
    data_start = _LENGTH.size + int.from_bytes(body[: _LENGTH.size].tobytes(), "little")
    tensors = {}
    for name, entry in json.loads(body[_LENGTH.size : data_start].tobytes()).items():
        start, stop = entry["data_offsets"]
        array = body[data_start:][start:stop].view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
        tensors[name] = np.require(array, requirements="A")
    return tensors


def _map_body(file: BinaryIO) -> np.ndarray:
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(mapping, np.uint8)[_HEADER.size :]


def _read_body(file: BinaryIO) -> np.ndarray:
    """Read the rest of `file` to an address that is aligned as in a memory map."""
    contents = np.frombuffer(file.read(), np.uint8)
    buffer = np.empty(len(contents) + _ALIGNMENT, np.uint8)
    body = buffer[(_HEADER.size - buffer.ctypes.data) % _ALIGNMENT :][: len(contents)]
    body[:] = contents
    return body
