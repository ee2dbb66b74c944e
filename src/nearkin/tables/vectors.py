"""Columns of vectors: lists of numbers, or text such as [0.1, 0.2]."""

import polars as pl

from nearkin.tables.strings import set_null

# NumPy, and so pandas, separates a vector's numbers by spaces and line breaks.
VECTOR_PATTERN = r"^\[\s*[-+\d.eE]+(?:[,\s]+[-+\d.eE]+)+\s*\]$"


def is_vector_dtype(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is a list or an array of numbers."""
    return isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric()


def split_vectors(text: pl.Series) -> pl.Series:
    """Return the items between each cell's brackets, or null for a cell without brackets."""
    items = text.str.extract(r"(?s)^\s*\[\s*(.*?)\s*\]\s*$")
    return items.str.replace_all(r"\s*,\s*|\s+", ",").str.split(",")


def to_float_lists(lists: pl.Series) -> pl.Series:
    """Cast to lists of floats, with null for an empty list. Float32 is not widened."""
    inner = pl.Float32 if getattr(lists.dtype, "inner", None) == pl.Float32 else pl.Float64
    lists = lists.arr.to_list() if lists.dtype == pl.Array else lists
    lists = lists.cast(pl.List(inner), strict=False)
    return set_null(lists, lists.list.len() == 0)


def find_invalid_vectors(lists: pl.Series) -> tuple[int, pl.Series]:
    """Return the most common length, and the indices of lists without that many finite numbers."""
    lengths = lists.list.len()
    dimension = min(lengths.drop_nulls().mode(), default=1)
    finite_counts = lists.list.eval(pl.element().is_finite()).list.sum()
    return dimension, ((lengths != dimension) | (finite_counts != dimension)).arg_true()
