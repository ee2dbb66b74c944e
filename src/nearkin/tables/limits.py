"""Size limits that reject a file before it can exhaust memory."""

from nearkin.errors import InputError

MAX_COLUMNS = 100_000
MAX_LINE_CHARACTERS = 32 * 2**20
MAX_PADDING_CELLS = 20_000_000
MAX_SHEET_CELLS = 100_000_000
MAX_DENSIFIED_CELLS = 500_000_000
MAX_PARQUET_CELLS = 2_000_000_000
MAX_WORKBOOK_BYTES = 2 * 2**30
# Tables compress by a factor of 3 to 50. The ratio is not enforced below MIN_DECOMPRESSED_LIMIT.
MAX_COMPRESSION_RATIO = 200
MIN_DECOMPRESSED_LIMIT = 256 * 2**20


def check_limit(name: str, count: int, limit: int, unit: str) -> None:
    """Raise InputError if the file `name` has a `count` of `unit` above `limit`."""
    if count > limit:
        raise InputError(f"{name} is too large: it has more than {limit:,} {unit}")


def check_decompressed_size(name: str, compressed_size: int, decompressed_size: int) -> None:
    """Raise InputError if a file's compression ratio is far above that of any table."""
    limit = max(MIN_DECOMPRESSED_LIMIT, compressed_size * MAX_COMPRESSION_RATIO)
    check_limit(name, decompressed_size, limit, "bytes when decompressed")


def check_dense_shape(name: str, row_count: int, column_count: int) -> None:
    """Raise InputError if a sparse file is too large to hold as a dense table."""
    check_limit(name, column_count, MAX_COLUMNS, "columns")
    check_limit(name, row_count * column_count, MAX_DENSIFIED_CELLS, "cells, zeros included")
