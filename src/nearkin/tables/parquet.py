"""Reading Parquet files, whole or in batches."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from nearkin.errors import InputError
from nearkin.tables import limits
from nearkin.tables.data_region import Batch
from nearkin.tables.dataframes import cast_categorical_columns

BATCH_CELLS = 2_000_000
_ASSUMED_LIST_LENGTH = 256


def iter_parquet_batches(
    path: Path, name: str, is_streaming: bool
) -> Iterator[tuple[Batch, dict[str, pl.Series]]]:
    """Yield about `BATCH_CELLS` cells at a time, or the whole file unless `is_streaming`.

    Each batch comes with the values of its numeric categorical columns.
    """
    try:
        scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        schema = scan.collect_schema()
        dtypes = schema.dtypes()
        limits.check_limit(name, len(dtypes), limits.MAX_COLUMNS, "columns")
        row_count = scan.select(pl.len()).collect().item()
        if not row_count:
            raise InputError(f"{name} has no rows")
        width = sum(_ASSUMED_LIST_LENGTH if dtype.is_nested() else 1 for dtype in dtypes)
        batch_size = max(BATCH_CELLS // width, 1_000) if is_streaming else row_count
        limits.check_limit(name, batch_size * len(dtypes), limits.MAX_PARQUET_CELLS, "cells")
        categorical_names = _read_categorical_names(path)
        indices = [index for index, column in enumerate(schema) if column in categorical_names]
        for start in range(0, row_count, batch_size):
            cells = scan.slice(start, batch_size).collect()
            numeric_cells = cast_categorical_columns(cells, indices)
            yield Batch(cells, np.arange(len(cells)) + start + 1), numeric_cells
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError:
        raise InputError(f"{name} is corrupt or truncated: it is not valid Parquet") from None


def _read_categorical_names(path: Path) -> set[str]:
    """Return the names of the pandas categoricals. Parquet stores numeric ones as plain numbers."""
    with path.open("rb") as file:
        metadata = pl.read_parquet_metadata(file)
    try:
        columns = json.loads(metadata["pandas"])["columns"]
        return {
            c.get("field_name", c["name"]) for c in columns if c["pandas_type"] == "categorical"
        }
    except KeyError, TypeError, ValueError, AttributeError:  # pandas did not write the file.
        return set()
