"""Text as TF-IDF vectors of unit length, in any script."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array

from nearkin.preprocessing.column_selection import UNSPACED_SCRIPTS
from nearkin.tables.strings import normalize_unicode

_TOKEN = rf"[{UNSPACED_SCRIPTS}]|[\w--[{UNSPACED_SCRIPTS}]]+|[\p{{Sc}}\p{{Extended_Pictographic}}]"
_LOGARITHM_GRID = 2.0**-12


@dataclass(frozen=True, eq=False)
class TfidfEncoder:
    """A vocabulary, and each token's inverse document frequency in the training texts."""

    vocabulary: list[str]
    idf: np.ndarray

    @classmethod
    def fit(cls, texts: np.ndarray) -> TfidfEncoder:
        """Fit to an array of strings."""
        counts = (
            _tokenize_texts(texts).group_by("token").agg(pl.col("row").n_unique()).sort("token")
        )
        idf = 1 + np.log((1 + len(texts)) / (1 + counts["row"].to_numpy()))
        return cls(counts["token"].to_list(), _round_logarithms(idf))

    def encode(self, texts: np.ndarray) -> csr_array:
        """Return a row per text and a column per token. A text without known tokens is zero."""
        token_count = max(len(self.vocabulary), 1)
        known = _tokenize_texts(texts).cast({"token": self._token_dtype}, strict=False).drop_nulls()
        flat_indices = known["row"].to_numpy().astype(np.int64) * token_count
        flat_indices += known["token"].to_physical().to_numpy()
        flat_indices, counts = np.unique(flat_indices, return_counts=True)
        row_indices, token_indices = np.divmod(flat_indices, token_count)
        weights = _round_logarithms(1 + np.log(counts)) * self.idf[token_indices]
        weights /= np.sqrt(np.bincount(row_indices, weights**2))[row_indices]
        indptr = np.searchsorted(row_indices, np.arange(len(texts) + 1))
        return csr_array((weights, token_indices, indptr), shape=(len(texts), token_count))

    @cached_property
    def _token_dtype(self) -> pl.Enum:
        return pl.Enum(self.vocabulary)


def _tokenize_texts(texts: np.ndarray) -> pl.DataFrame:
    """Return every token of every text, as the columns `row` and `token`.

    In scripts without spaces, the tokens are characters and bigrams. A long number seldom recurs
    but its length does, so 90210 also yields the token #####.
    """
    lowercase = normalize_unicode(pl.Series("token", texts, pl.String)).str.to_lowercase()
    tokens = lowercase.str.extract_all(_TOKEN).to_frame().with_row_index("row").explode("token")
    row, token, index = pl.col("row"), pl.col("token"), pl.col("index")
    characters = tokens.with_row_index("index").filter(token.str.contains(f"[{UNSPACED_SCRIPTS}]"))
    has_successor = (index.shift(-1) == index + 1) & (row.shift(-1) == row)
    bigrams = characters.select(row, token=pl.when(has_successor).then(token + token.shift(-1)))
    numbers = tokens.filter(token.str.contains(r"\d{3}"))
    masked_numbers = numbers.with_columns(token.str.replace_all(r"\d", "#"))
    return pl.concat([tokens, bigrams, masked_numbers]).drop_nulls()


def _round_logarithms(logarithms: np.ndarray) -> np.ndarray:
    """Drop the last bits of logarithms, which differ between CPUs."""
    return np.asarray(np.rint(logarithms / _LOGARITHM_GRID) * _LOGARITHM_GRID)
