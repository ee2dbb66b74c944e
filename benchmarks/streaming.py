"""The peak memory of `nearkin predict` on a file and on one ten times as long.

Run as `python -m benchmarks.streaming [--rows N]`. It needs Linux or macOS.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import RSS_UNIT_BYTES, format_target_status

MAX_MEMORY_RATIO = 1.5
NEARKIN_COMMAND = [sys.executable, "-m", "nearkin"]
# A child's peak RSS starts at its parent's RSS, so a separate process generates the data.
GENERATE_FILES_PROGRAM = """
import sys
import numpy as np
import polars as pl

rng = np.random.default_rng(0)

def generate_applicants(row_count):
    return pl.DataFrame({
        "salary": rng.normal(52_000, 17_000, row_count).round(),
        "debt": rng.gamma(4, 0.085, row_count).round(3),
        "age": rng.integers(18, 80, row_count),
        "home": pl.Series(["owns", "rents", "family"]).gather(rng.integers(0, 3, row_count)),
    })

repaid = pl.col("salary") / 150_000 - pl.col("debt") + rng.normal(0, 0.1, 5_000) > 0
generate_applicants(5_000).with_columns(repaid=repaid).write_csv("loans.csv")
for name, chunk_count in (("short.csv", 1), ("long.csv", 10)):
    with open(name, "wb") as file:
        for chunk in range(chunk_count):
            generate_applicants(int(sys.argv[1])).write_csv(file, include_header=chunk == 0)
"""


def measure_process(command: list[str], directory: str) -> tuple[float, float]:
    """Run `command`, and return its seconds and peak resident megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss * RSS_UNIT_BYTES / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows of the shorter file")
    row_count = parser.parse_args().rows
    with TemporaryDirectory() as directory:
        measure_process([sys.executable, "-c", GENERATE_FILES_PROGRAM, str(row_count)], directory)
        measure_process(
            [*NEARKIN_COMMAND, "train", "loans.csv", "-k", "5", "-o", "loans.nearkin"], directory
        )
        predict = [*NEARKIN_COMMAND, "predict", "loans.nearkin", "-o", "out.csv"]
        peaks = []
        for name, count in (("short.csv", row_count), ("long.csv", 10 * row_count)):
            seconds, peak = measure_process([*predict, name], directory)
            size = Path(directory, name).stat().st_size / 1e6
            print(f"{count:>12,} rows {size:6.0f} MB file {seconds:6.1f} s {peak:6.0f} MB peak")
            peaks.append(peak)
    ratio = peaks[1] / peaks[0]
    status = format_target_status(ratio <= MAX_MEMORY_RATIO)
    print(f"Peak memory ratio: {ratio:.2f}x. Target: {MAX_MEMORY_RATIO}x at most, {status}")


if __name__ == "__main__":
    main()
