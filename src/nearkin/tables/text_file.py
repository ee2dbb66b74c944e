"""Decoding a text file, and rejecting content that is not a table."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

lazy import chardet

from nearkin.errors import InputError, format_option
from nearkin.tables.limits import MAX_LINE_CHARACTERS

SAMPLE_CHARACTERS = 2**20
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = (
    *(f"cp{number}" for number in (874, 932, 949, *range(1250, 1258))),
    *("big5hkscs", "euc_jis_2004", "gb18030", "koi8-r", "koi8-u"),
)
# The second byte of a Chinese or Japanese character can be any byte from "@" on.
_WORD = re.compile(rb"[@-~\x80-\xff]+")
# Windows code pages extend ASCII's letter case to 0xC0-0xFF. Valid UTF-8 has no such word.
_UPPERCASE_WORD = re.compile(rb"[A-Z]*[\xc0-\xde][A-Z\xc0-\xdf]*")


class TextFile:
    """A text file and its encoding.

    Parameters
    ----------
    path : Path
        The uncompressed file.
    name : str
        The file's name in messages.
    encoding : str or None
        The encoding that the user specified. If None, chardet detects it.
    training_encoding : str or None
        For new rows, the training file's code page: the only alternative to Unicode.
    notes : list of str
        Receives a note if a code page is detected.

    Attributes
    ----------
    code_page : str or None
        The encoding unless it is a Unicode one, for a model to store.
    sample : str
        The first `SAMPLE_CHARACTERS` characters.
    """

    def __init__(
        self,
        path: Path,
        name: str,
        encoding: str | None,
        training_encoding: str | None,
        notes: list[str],
    ) -> None:
        self.name, self.path = name, path
        self.encoding = encoding or _detect_encoding(path, training_encoding) or ""
        if self.encoding:
            with self.open() as file:
                self.sample = file.read(SAMPLE_CHARACTERS)
        if not self.encoding or self.sample.count("\0") > len(self.sample) // 4:
            raise InputError(f"{name} is not a table: save it as CSV, xlsx or Parquet")
        if self.sample.lstrip().startswith(('{"', "{\n", "[{", "[\n", "<?xml", "<!", "<html")):
            raise InputError(f"{name} holds JSON, XML or HTML: save the table as CSV")
        self.code_page = None if _is_unicode(self.encoding) else self.encoding
        if self.code_page and not (encoding or training_encoding):
            notes.append(
                f"Decoded {name} as {self.encoding}; if its characters are wrong, specify "
                f"{format_option('encoding')}."
            )

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Open the file past its byte-order mark, converting decoding errors to InputError."""
        try:
            file = self.path.open(encoding=self.encoding)
        except LookupError:
            raise InputError(f'"{self.encoding}" is not an encoding (try cp1252)') from None
        try:
            with file:
                if file.read(1) != "\ufeff":
                    file.seek(0)
                yield file
        except UnicodeError:
            raise InputError(
                f"{self.name} is not {self.encoding} text: specify {format_option('encoding')}"
            ) from None


def _detect_encoding(path: Path, training_encoding: str | None) -> str | None:
    """Return chardet's result, which is None for binary data."""
    if not (sample := _sample_words(path)):
        return "utf-8"
    candidates = (training_encoding,) if training_encoding else _CODE_PAGES
    try:
        return chardet.detect(
            sample, include_encodings=_UNICODE + candidates, no_match_encoding=training_encoding
        )["encoding"]
    except ValueError:  # chardet knows fewer encodings than Python.
        option = format_option("encoding", training_encoding)
        raise InputError(f"the training encoding cannot be detected: specify {option}") from None


def _sample_words(path: Path) -> bytes:
    """Return the distinct words of the first non-ASCII blocks; empty for an ASCII file.

    chardet's models are trained on prose, so digits, repeats and uppercase text mislead them.
    """
    with path.open("rb") as file:
        if b"\0" in (start := file.read(4096))[:256]:
            return start  # UTF-16 and UTF-32 cannot be split at single bytes.
        file.seek(0)
        blocks = iter(lambda: file.read(2**18) + file.readline(4 * MAX_LINE_CHARACTERS), b"")
        text = b"".join(islice((block for block in blocks if not block.isascii()), 2))
    return b"".join(
        b" %b " % (bytes(byte | 32 for byte in word) if _UPPERCASE_WORD.fullmatch(word) else word)
        for word in dict.fromkeys(_WORD.findall(text))
    )


def _is_unicode(encoding: str) -> bool:
    return encoding.lower().startswith("utf")
