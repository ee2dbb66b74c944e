"""The time of the HTML report and an explanation on adult, and of plotting a million rows.

python -m benchmarks.report --data DIRECTORY
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import nearkin
from benchmarks.timing import measure_best_time
from nearkin import plot
from nearkin.visualization.images import render_image

EXPLAINED_ROW_COUNT = 50


def measure_command(*arguments: object) -> float:
    command = [sys.executable, "-m", "nearkin", *map(str, arguments)]
    return measure_best_time(lambda: subprocess.run(command, check=True, capture_output=True), 0.01)


def measure_report_overhead(name: str, *arguments: object) -> float:
    """Return the time of `nearkin evaluate` with --report, relative to that without."""
    with TemporaryDirectory() as directory:
        report_path = Path(directory, "report.html")
        base_seconds = measure_command("evaluate", *arguments)
        report_seconds = measure_command("evaluate", *arguments, "--report", report_path)
        ratio = report_seconds / base_seconds
        print(
            f"{name}: {base_seconds:.2f} s, with the report {report_seconds:.2f} s: {ratio:.2f}x "
            f"(target: under 2x), {report_path.stat().st_size / 1e6:.1f} MB"
        )
    return ratio


def measure_explanation_ratio(train_path: Path, test_path: Path) -> float:
    """Return the time to explain one row, relative to that of predicting 1,000."""
    model, rows = nearkin.train(train_path), nearkin.read_table(test_path).head(1000)
    predict_seconds = measure_best_time(lambda: model.predict(rows))
    start = time.perf_counter()
    model.explain(rows[0])[0]
    first_seconds = time.perf_counter() - start
    single_rows = [rows[index] for index in range(EXPLAINED_ROW_COUNT)]
    explain_seconds = (
        measure_best_time(lambda: [model.explain(row)[0] for row in single_rows])
        / EXPLAINED_ROW_COUNT
    )
    print(
        f"explaining a row {explain_seconds * 1e3:.1f} ms "
        f"(first call: {first_seconds * 1e3:.0f} ms), "
        f"predicting 1,000 {predict_seconds * 1e3:.1f} ms: "
        f"{explain_seconds / predict_seconds:.2f}x (target: 1x)"
    )
    return explain_seconds / predict_seconds


def benchmark_plots() -> None:
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=1_000_000)
    rows = rng.normal(0, 2, (5, 2))[labels] + rng.normal(size=(len(labels), 2))
    model = nearkin.KNeighborsClassifier(15).fit(rows, labels)
    for name, draw in {
        "plot.points": lambda ax: plot.points(model, ax=ax),
        "plot.regions": lambda ax: plot.regions(model, ax=ax),
        "Matplotlib's scatter": lambda ax: ax.scatter(*rows.T, s=1, c=labels),
    }.items():
        seconds = measure_best_time(lambda draw=draw: render_image(draw, "png"), 0.01)
        print(f"a million rows as a PNG, {name}: {seconds:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    directory = parser.parse_args().data
    train_path, test_path = directory / "adult_train.csv.gz", directory / "adult_test.csv.gz"
    report_ratios = [
        measure_report_overhead("cross-validated", train_path),
        measure_report_overhead("a test table", train_path, test_path),
    ]
    with TemporaryDirectory() as model_directory:
        nearkin.train(train_path).save(model_path := Path(model_directory, "adult.nearkin"))
        report_ratios.append(
            measure_report_overhead("a saved model and a test table", model_path, test_path)
        )
    explanation_ratio = measure_explanation_ratio(train_path, test_path)
    benchmark_plots()
    if max(report_ratios) >= 2 or explanation_ratio > 1:
        sys.exit("Missed a target")


if __name__ == "__main__":
    main()
