"""The first run after installation: whole processes, each with an empty home directory.

Run as `python -m benchmarks.first_use --data DIRECTORY`, where DIRECTORY has diamonds.csv.gz.
The exit status is 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.timing import format_target_status
from benchmarks.workloads import generate_clusters

EXAMPLES = Path(__file__).parents[1] / "examples"
MIN_PROCESS_SPEEDUP, MIN_COMMAND_SPEEDUP, MAX_FIRST_SEARCH_OVERHEAD = 2, 1.5, 0.05
# Training rows, features, queries and metric.
WORKLOADS = [
    (100_000, 50, 10_000, "euclidean"),
    (1_000_000, 3, 300_000, "euclidean"),
    (50_000, 50, 2_000, "manhattan"),
]
# Searches are compared at this fraction of the size, where timing noise is below the target.
FIRST_SEARCH_SCALE = 0.2

# Prints the seconds of each fit plus predict, and saves the predictions.
CLASSIFY_PROGRAM = """
import sys, time
from importlib import import_module
import numpy as np

module, directory, metric, repeat_count = sys.argv[1:]
classifier = import_module(module).KNeighborsClassifier
names = "train_data", "labels", "queries"
X, y, queries = (np.load(f"{directory}/{name}.npy") for name in names)
for _ in range(int(repeat_count)):
    start = time.perf_counter()
    predictions = classifier(metric=metric, n_jobs=-1).fit(X, y).predict(queries)
    print(time.perf_counter() - start)
np.save(f"{directory}/{module}.npy", predictions)
"""
# The script that `nearkin predict` replaces.
PANDAS_PROGRAM = """
import sys
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

table, new = map(pd.read_csv, sys.argv[1:3])
target, *columns = sys.argv[3:]
model = make_pipeline(StandardScaler(), KNeighborsClassifier(5)).fit(table[columns], table[target])
new["prediction"] = model.predict(new[columns])
new["confidence"] = model.predict_proba(new[columns]).max(axis=1)
new.to_csv(sys.stdout, index=False)
"""


class ProcessResult(NamedTuple):
    seconds: float
    output: str
    created_file_count: int  # In the home directory. A compilation leaves its cache there.


@dataclass
class Benchmark:
    """Each `measure_` method prints a table, and returns whether its targets are met."""

    python: Path
    run_count: int
    scale: float
    data_directory: Path | None

    def run_process(self, *arguments: object) -> ProcessResult:
        environment = {
            name: value
            for name, value in os.environ.items()
            if not (name.startswith("XDG_") or name.endswith("CACHE_DIR"))
        }
        command = [self.python, *map(str, arguments)]
        with TemporaryDirectory() as home, TemporaryDirectory() as working_directory:
            environment |= dict.fromkeys(["HOME", "USERPROFILE", "LOCALAPPDATA"], home)
            start = time.perf_counter()
            process = subprocess.run(
                command, env=environment, cwd=working_directory, capture_output=True, text=True
            )
            seconds = time.perf_counter() - start
            if process.returncode:
                sys.exit(process.stderr)
            file_count = sum(path.is_file() for path in Path(home).rglob("*"))
        return ProcessResult(seconds, process.stdout, file_count)

    def run_fastest(self, *commands: list[object]) -> list[ProcessResult]:
        """Return each command's fastest run. They alternate, so that load affects all alike."""
        rounds = [[self.run_process(*each) for each in commands] for _ in range(self.run_count)]
        return [min(results) for results in zip(*rounds, strict=True)]

    def measure_processes(self) -> bool:
        print("| Fit plus predict, whole process | nearkin, s | scikit-learn, s | Ratio |", end="")
        print(" Same labels | Files written |\n|---|--:|--:|--:|--:|--:|")
        modules, is_met = ("nearkin", "sklearn.neighbors"), True
        for *sizes, metric in WORKLOADS:
            with TemporaryDirectory() as directory:
                name = save_workload(Path(directory), *sizes, self.scale)
                result, baseline = self.run_fastest(
                    *(["-c", CLASSIFY_PROGRAM, module, directory, metric, 1] for module in modules)
                )
                actual, expected = (np.load(Path(directory, f"{each}.npy")) for each in modules)
            ratio = baseline.seconds / result.seconds
            is_met &= ratio >= MIN_PROCESS_SPEEDUP and not result.created_file_count
            print(
                f"| {name}, {metric} | {result.seconds:.2f} | {baseline.seconds:.2f} "
                f"| **{ratio:.1f}x** | {np.mean(actual == expected):.2%} "
                f"| {result.created_file_count} |"
            )
        return report_target(f"{MIN_PROCESS_SPEEDUP}x and no file written", is_met)

    def measure_searches(self) -> bool:
        print("| Fit plus predict, after imports | First, s | Second, s | Difference, s |")
        print("|---|--:|--:|--:|")
        is_met = True
        for *sizes, metric in WORKLOADS:
            with TemporaryDirectory() as directory:
                name = save_workload(Path(directory), *sizes, self.scale * FIRST_SEARCH_SCALE)
                command = "-c", CLASSIFY_PROGRAM, "nearkin", directory, metric, 2
                outputs = [self.run_process(*command).output for _ in range(self.run_count)]
            first, second = np.loadtxt([" ".join(each.split()) for each in outputs], ndmin=2).min(0)
            is_met &= first - second < MAX_FIRST_SEARCH_OVERHEAD
            print(f"| {name}, {metric} | {first:.3f} | {second:.3f} | **{first - second:.3f}** |")
        return report_target(f"under {MAX_FIRST_SEARCH_OVERHEAD} s", is_met)

    def measure_training(self) -> bool:
        if self.data_directory is None:
            print("nearkin train on diamonds: skipped without --data\n")
            return True
        table = (self.data_directory / "diamonds.csv.gz").resolve()
        (result,) = self.run_fastest(
            ["-m", "nearkin", "train", table, "--target", "price", "-o", "diamonds.nearkin"]
        )
        print(f"nearkin train on diamonds: {result.seconds:.2f} s")
        return report_target("no file written", not result.created_file_count)

    def measure_commands(self) -> bool:
        tables = [EXAMPLES / "loans.csv", EXAMPLES / "applicants.csv"]
        return self.measure_predict_command("200 rows", tables, "repaid", ["salary", "debt"])

    def measure_larger_commands(self) -> bool:
        with TemporaryDirectory() as directory:
            tables = [Path(directory, "train.csv"), Path(directory, "new.csv")]
            columns = save_tables(*tables)
            return self.measure_predict_command("1,500 x 19", tables, "label", columns)

    def measure_predict_command(
        self, size: str, tables: list[Path], target: str, columns: list[str]
    ) -> bool:
        predict = ["-m", "nearkin", "predict", *tables, "--target", target]
        commands = {
            "pandas and scikit-learn": ["-c", PANDAS_PROGRAM, *tables, target, *columns],
            "nearkin predict -k 5": [*predict, "-k", 5],
            "nearkin predict, choosing k": predict,
            "nearkin --help": ["-m", "nearkin", "--help"],
        }
        times = [result.seconds for result in self.run_fastest(*commands.values())]
        print(f"| {size}, whole process | Seconds | Ratio |\n|---|--:|--:|")
        for name, seconds in zip(commands, times, strict=True):
            print(f"| {name} | {seconds:.2f} | {times[0] / seconds:.1f}x |")
        is_met = times[0] / times[1] >= MIN_COMMAND_SPEEDUP
        return report_target(f"{MIN_COMMAND_SPEEDUP}x with -k 5", is_met)


def save_workload(
    directory: Path, row_count: int, feature_count: int, query_count: int, scale: float
) -> str:
    """Write the arrays that `CLASSIFY_PROGRAM` reads, and return their sizes as text."""
    row_count, query_count = int(row_count * scale), int(query_count * scale)
    workload = generate_clusters(np.random.default_rng(0), row_count, feature_count, query_count)
    for name in ("train_data", "labels", "queries"):
        np.save(directory / f"{name}.npy", getattr(workload, name))
    return f"{row_count:,} x {feature_count}, {query_count:,} queries"


def save_tables(train_path: Path, new_path: Path) -> list[str]:
    """Write 1,500 labeled rows of 19 numbers and 500 new rows. Return the features' names."""
    workload = generate_clusters(np.random.default_rng(0), 1500, 19, 500, 1.0, cluster_count=7)
    columns = [f"x{index}" for index in range(19)]
    labels = pl.Series("label", np.array(list("abcdefg"))[workload.labels])
    table = pl.DataFrame(workload.train_data, columns).with_columns(labels)
    table.write_csv(train_path, float_precision=5)
    pl.DataFrame(workload.queries, columns).write_csv(new_path, float_precision=5)
    return columns


def report_target(target: str, is_met: bool) -> bool:
    print(f"\nTarget, {target}: {format_target_status(is_met)}\n", flush=True)
    return is_met


def main() -> None:
    sections = {
        "processes": Benchmark.measure_processes,
        "searches": Benchmark.measure_searches,
        "training": Benchmark.measure_training,
        "commands": Benchmark.measure_commands,
        "larger-commands": Benchmark.measure_larger_commands,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the directory of diamonds.csv.gz")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--runs", type=int, default=3, help="runs per measurement")
    parser.add_argument("--scale", type=float, default=1, help="multiplies generated sizes")
    parser.add_argument(
        "--python", type=Path, default=sys.executable, help="the interpreter to time"
    )
    options = parser.parse_args()
    benchmark = Benchmark(options.python.absolute(), options.runs, options.scale, options.data)
    targets_met = [sections[name](benchmark) for name in options.only]
    sys.exit(0 if all(targets_met) else 1)


if __name__ == "__main__":
    main()
