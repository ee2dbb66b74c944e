"""Reading tables from files and frames, parsing their columns, and writing results."""

from nearkin.tables.formats import ColumnFormat, ColumnType
from nearkin.tables.reader import (
    ReadOptions,
    Source,
    TrainingSource,
    open_batches,
    open_editable_table,
    open_table,
    read_table,
)
from nearkin.tables.table import Table
from nearkin.tables.writer import (
    check_table_output,
    write_csv,
    write_table,
)

__all__ = [
    "ColumnFormat",
    "ColumnType",
    "ReadOptions",
    "Source",
    "Table",
    "TrainingSource",
    "check_table_output",
    "open_batches",
    "open_editable_table",
    "open_table",
    "read_table",
    "write_csv",
    "write_table",
]
