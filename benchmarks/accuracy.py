"""`nearkin.train` with default options, against default CatBoost and HistGradientBoosting.

python -m benchmarks.accuracy --data DIRECTORY --results DIRECTORY --baseline-python PYTHON

Each method trains in its own process, on one thread. Each score is stored in the results directory
and measured only once, so delete the files of a method to measure it again.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy_tables import (
    DEVELOPMENT_TABLES,
    HELD_OUT_TABLES,
    TABLES,
    TableSpec,
    generate_splits,
)

MIN_PROBABILITY = 1e-6
SINGLE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1"
)

type Scores = dict[str, float]
type Predict = Callable[[pd.DataFrame], pd.DataFrame]
"""Returns a column of probabilities for each class, or `prediction` and any `lower` and `upper`."""


def fit_nearkin(table: pd.DataFrame, spec: TableSpec) -> Predict:
    import nearkin

    task = "regress" if spec.is_regression else "classify"
    model = nearkin.train(table, spec.target, task=task, n_jobs=1)
    if spec.is_regression:
        names = ["prediction", "lower", "upper"]
        return lambda rows: pd.DataFrame(
            model.answer(rows).columns[:, :3].to_numpy(), columns=names
        )
    return lambda rows: pd.DataFrame(model.predict_proba(rows), columns=model.classes.astype(str))


def fit_catboost(table: pd.DataFrame, spec: TableSpec) -> Predict:
    from catboost import CatBoostClassifier, CatBoostRegressor

    names = _list_categorical_columns(table, spec)
    estimator = (CatBoostRegressor if spec.is_regression else CatBoostClassifier)(
        cat_features=names, thread_count=1, verbose=False, allow_writing_files=False
    )
    return _fit_estimator(
        estimator, table, spec, lambda rows: rows.fillna(dict.fromkeys(names, ""))
    )


def fit_histogram_boosting(table: pd.DataFrame, spec: TableSpec) -> Predict:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    dtypes = dict.fromkeys(_list_categorical_columns(table, spec), "category")
    estimator = (
        HistGradientBoostingRegressor if spec.is_regression else HistGradientBoostingClassifier
    )(random_state=0)
    return _fit_estimator(estimator, table, spec, lambda rows: rows.astype(dtypes))


METHODS = {"nearkin": fit_nearkin, "catboost": fit_catboost, "histogram": fit_histogram_boosting}


def _list_categorical_columns(table: pd.DataFrame, spec: TableSpec) -> list[str]:
    return list(table.drop(columns=spec.target).select_dtypes(exclude="number").columns)


def _fit_estimator(estimator, table: pd.DataFrame, spec: TableSpec, convert: Callable) -> Predict:
    estimator.fit(convert(table.drop(columns=spec.target)), table[spec.target].to_numpy())
    if spec.is_regression:
        return lambda rows: pd.DataFrame({"prediction": estimator.predict(convert(rows))})
    classes = estimator.classes_
    return lambda rows: pd.DataFrame(estimator.predict_proba(convert(rows)), columns=classes)


def measure_scores(method: str, spec: TableSpec, data_directory: Path) -> Scores:
    """Return the test scores over all splits, and the mean CPU seconds of training."""
    outputs, targets, cpu_times = [], [], []
    for train_table, test_table in generate_splits(spec, data_directory):
        start = time.process_time()
        predict = METHODS[method](train_table, spec)
        cpu_times.append(time.process_time() - start)
        outputs.append(predict(test_table.drop(columns=spec.target)))
        targets.append(test_table[spec.target].to_numpy())
    output, y_true = pd.concat(outputs).fillna(0), np.concatenate(targets)
    scores = {"cpu": float(np.mean(cpu_times))}
    if spec.is_regression:
        scores["rmse"] = float(np.sqrt(np.mean((output["prediction"] - y_true) ** 2)))
        if "lower" in output:
            scores["coverage"] = float(np.mean((output.lower <= y_true) & (y_true <= output.upper)))
        return scores
    true_probabilities = (output.to_numpy() * (y_true[:, None] == output.columns.to_numpy())).sum(1)
    scores["error"] = float(np.mean(output.idxmax(axis=1).to_numpy() != y_true))
    scores["log_loss"] = float(-np.log(np.maximum(true_probabilities, MIN_PROBABILITY)).mean())
    return scores


def store_missing_scores(method: str, names: list[str], options: argparse.Namespace) -> None:
    """Measure `method` in this process, on each table that has no stored scores."""
    warm_up = pd.DataFrame({"x": np.arange(30.0), "y": np.arange(30.0) % 7})
    METHODS[method](warm_up, TableSpec("", "y", True))  # Imports are not part of training.
    for name in names:
        path = options.results / (options.label or method) / f"{name}.json"
        if not path.exists():
            scores = measure_scores(method, TABLES[name], options.data)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(scores))


def print_comparison(title: str, names: list[str], results_directory: Path) -> None:
    """Print CatBoost's scores, and each method's ratios to them with their geometric means."""
    scores = pd.DataFrame(
        {
            (path.parent.name, name): json.loads(path.read_text())
            for name in names
            for path in sorted(results_directory.glob(f"*/{name}.json"))
        }
    ).T
    print(f"\n{title}: CatBoost's scores, and ratios to them")
    for metric in scores.columns.intersection(["error", "rmse", "log_loss", "cpu"]):
        values = scores[metric].dropna().unstack(0)
        ratios = values.drop(columns="catboost").div(values["catboost"], axis=0)
        ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean())
        ratios.insert(0, "catboost", values["catboost"])
        print(f"\n{ratios.rename_axis(columns=metric).to_string(float_format='%.3f', na_rep='')}")
    means = scores.filter(["cpu", "coverage"]).groupby(level=0).mean()
    print(f"\nMean CPU seconds, and coverage of the 90% intervals\n{means.round(3)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--baseline-python", default=sys.executable, help="one that has CatBoost")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--measure", choices=METHODS, help="only store this method's scores")
    parser.add_argument("--label", help="the name to store them under, such as a release's")
    options = parser.parse_args()
    if options.measure:
        store_missing_scores(options.measure, options.tables, options)
        return
    for method in METHODS:
        python = sys.executable if method == "nearkin" else options.baseline_python
        command = [python, "-m", "benchmarks.accuracy", *sys.argv[1:], "--measure", method]
        subprocess.run(command, env=os.environ | SINGLE_THREAD, check=True)
    for title, tables in ("Development", DEVELOPMENT_TABLES), ("Held out", HELD_OUT_TABLES):
        if names := [name for name in options.tables if name in tables]:
            print_comparison(title, names, options.results)


if __name__ == "__main__":
    main()
