"""Reading and typing a million rows of 20 mixed columns, against pandas and Polars.

The baselines are given the delimiter, the decimal mark and the date format; nearkin infers them.
Run as `python -m benchmarks.reading`.
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import numpy as np
import pandas as pd
import polars as pl

import nearkin

ROW_COUNT = 1_000_000
DIALECTS = {
    "plain CSV": (",", ".", "%Y-%m-%d"),
    "semicolons, decimal commas": (";", ",", "%d/%m/%Y"),
}


def generate_mixed_table() -> pl.DataFrame:
    rng = np.random.default_rng(0)

    def sample_values(values: list[str]) -> pl.Series:
        return pl.Series(values).gather(rng.integers(0, len(values), ROW_COUNT))

    return pl.DataFrame(
        {f"amount {n}": rng.normal(50, 20, ROW_COUNT).round(n % 4 + 1) for n in range(9)}
        | {f"count {n}": rng.integers(0, 10**n, ROW_COUNT) for n in (1, 2, 3)}
        | {
            f"category {n}": sample_values([f"type {k}" for k in range(n)])
            for n in (3, 8, 30, 3_000)
        }
        | {
            "id": pl.int_range(ROW_COUNT, eager=True).cast(pl.String).str.pad_start(9, "C"),
            "day": pl.Series(rng.integers(15_000, 20_000, ROW_COUNT)).cast(pl.Date),
            "with missing": sample_values(["NA", "1", "2", "7"]),
            "member": sample_values(["yes", "no"]),
        }
    )


def main() -> None:
    table = generate_mixed_table()
    with TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for name, (separator, decimal_mark, date_format) in DIALECTS.items():
            dialect = {"separator": separator, "decimal_comma": decimal_mark == ","}
            table.write_csv(path, date_format=date_format, **dialect)
            readers = {
                "nearkin": nearkin.read_table,
                "pandas": partial(
                    pd.read_csv,
                    sep=separator,
                    decimal=decimal_mark,
                    parse_dates=["day"],
                    date_format=date_format,
                ),
                "Polars": partial(pl.read_csv, try_parse_dates=True, null_values="NA", **dialect),
            }
            seconds = {
                reader: min(repeat(partial(read, path), number=1, repeat=3))
                for reader, read in readers.items()
            }
            print(name)
            for reader, time in seconds.items():
                print(f"  {reader:8}{time:6.2f} s{time / seconds['pandas']:6.2f} of pandas' time")


if __name__ == "__main__":
    main()
