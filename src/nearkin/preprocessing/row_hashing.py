"""Hashes of row content, so that no result depends on the order of the rows."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
import polars as pl

_BLOCK_ROW_COUNT = 2**14  # Hashing makes a dozen passes, so a block must stay in cache.


def hash_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return a 64-bit hash of each row, the same on every machine."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for block in _split_blocks(len(hashes)):
        for values in columns:
            hashes[block] = mix_hash(hashes[block] + to_hash_bits(values[block]))
    return hashes


def compute_content_order(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return a pseudo-random order of the rows that is invariant to row and column order.

    Equal rows are spread out too, so the first rows are a fair sample.
    """
    hashes = hash_rows(sorted(columns, key=_hash_column))
    if not are_all_distinct(hashes):
        hashes += count_earlier_occurrences(hashes).astype(np.uint64)
    return np.argsort(mix_hash(hashes))


def count_earlier_occurrences(values: np.ndarray) -> np.ndarray:
    """Return, for each entry, the number of earlier entries that equal it."""
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    earlier = np.empty(len(values), np.int64)
    earlier[order] = np.arange(len(values)) - np.searchsorted(ordered, ordered)
    return earlier


def strip_punctuation(columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the columns with whitespace and punctuation removed from their strings."""
    return [
        pl.Series(values, dtype=pl.String).str.replace_all(r"[\s\p{P}]+", "").to_numpy()
        if values.dtype == object
        else values
        for values in columns
    ]


def find_first_occurrences(values: np.ndarray) -> np.ndarray:
    """Return, for each entry, the index of the first entry that equals it."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def are_all_distinct(hashes: np.ndarray) -> bool:
    """Return whether no hash occurs twice."""
    return bool(np.diff(np.sort(hashes)).all())


def _split_blocks(row_count: int) -> list[slice]:
    return [
        slice(start, start + _BLOCK_ROW_COUNT) for start in range(0, row_count, _BLOCK_ROW_COUNT)
    ]


def _hash_column(values: np.ndarray) -> int:
    """Return a hash of a column that is invariant to the order of its rows."""
    sums = (
        int(mix_hash(to_hash_bits(values[block])).sum()) for block in _split_blocks(len(values))
    )
    return sum(sums) % 2**64


def to_hash_bits(values: np.ndarray) -> np.ndarray:
    """Return a uint64 for each number, string or vector. Equal values get equal bits."""
    if values.dtype == object:
        digests = (blake2b(text.casefold().encode(), digest_size=8).digest() for text in values)
        return np.frombuffer(b"".join(digests), "<u8")
    # Adding zero turns -0.0 into 0.0, and NaN has many bit patterns.
    bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
    if bits.ndim == 1:
        return bits
    return mix_hash(bits + mix_hash(np.arange(bits.shape[1], dtype=np.uint64))).sum(axis=1)


def mix_hash(bits: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's mixing function (Steele, Lea and Flood, 2014)."""
    bits = np.asarray(bits + np.uint64(0x9E3779B97F4A7C15))
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits
