"""`nearkin.train` with default options, against scikit-learn's tuned k-NN and a random forest.

python -m benchmarks.tables --data DIRECTORY [--only accuracy trust train row million]
"""

import argparse
import json
import sys
import time
import timeit
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import nearkin
from benchmarks.timing import get_peak_memory
from nearkin.voting import NeighborVoter

# A name with {} has a published split. Other tables are split here, after dropping duplicate rows.
CLASSIFICATION = {
    "adult_{}.csv.gz": "income",
    "dna_{}.csv.gz": "label",
    "optdigits_{}.csv.gz": "label",
    "pendigits_{}.csv.gz": "label",
    "vowel_{}.csv.gz": "label",
    "credit_g.csv": "label",
    "glass.csv": "label",
    "penguins.csv": "species",
    "titanic.csv": "Survived",
    "world_cities.csv.gz": "countrycode",
    "as_saved/bank.csv": "y",
    "as_saved/default_of_credit_card_clients.xlsx": "default payment next month",
    "as_saved/horse-colic.data": "24",
    "as_saved/iris_noheader.csv": "5",
    "as_saved/Social_Network_Ads.csv": "Purchased",
    "as_saved/winequality-red.csv": "quality",
}
REGRESSION = {"california_housing.csv.gz": "median_house_value", "diamonds.csv.gz": "price"}
# nearkin must detect these; the baselines get the tables without them.
IDENTIFIERS = ["PassengerId", "Name", "Ticket", "Cabin", "ID", "User ID"]
MAX_ROWS = 25_000


def read_frame(path: Path) -> pd.DataFrame:
    return nearkin.read_table(path).cast({pl.Boolean: pl.String}).to_pandas()


def generate_splits(data_directory: Path, name: str) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield five folds of a small table, or one of a large one."""
    if "{}" in name:
        yield (
            read_frame(data_directory / name.format("train")),
            read_frame(data_directory / name.format("test")),
        )
        return
    table = (
        read_frame(data_directory / name)
        .drop_duplicates()
        .sample(frac=1, random_state=0)[:MAX_ROWS]
    )
    folds = np.arange(len(table)) % 5
    for fold in range(5 if len(table) < 5000 else 1):
        yield table[folds != fold], table[folds == fold]


def build_baseline(method: str, columns: pd.DataFrame, is_regression: bool) -> Any:
    """Return a pipeline: imputation, scaling, one-hot encoding, then "grid", "forest" or "knn"."""
    from sklearn import compose, ensemble, impute, model_selection, neighbors, preprocessing
    from sklearn.pipeline import make_pipeline

    numeric_columns = columns.select_dtypes("number").columns
    scale = make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler())
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encode = compose.make_column_transformer(
        (scale, list(numeric_columns)), (one_hot, list(columns.columns.difference(numeric_columns)))
    )
    knn = neighbors.KNeighborsRegressor() if is_regression else neighbors.KNeighborsClassifier()
    forest = ensemble.RandomForestRegressor if is_regression else ensemble.RandomForestClassifier
    estimators = {
        "knn": knn,
        "grid": model_selection.GridSearchCV(knn, {"n_neighbors": range(1, 32, 2)}, cv=5),
        "forest": forest(200, random_state=0, n_jobs=-1),
    }
    return make_pipeline(encode, estimators[method])


def measure_error(method: str, data_directory: Path, name: str, target: str) -> float:
    """Return the test error rate, or the RMSE."""
    is_regression = name in REGRESSION
    losses = []
    for train_frame, test_frame in generate_splits(data_directory, name):
        y_true = test_frame[target].to_numpy()
        if method == "nearkin":
            y_pred = nearkin.train(train_frame, target).predict(test_frame)
        else:
            columns = train_frame.drop(columns=[target, *IDENTIFIERS], errors="ignore")
            fitted = build_baseline(method, columns, is_regression).fit(
                columns, train_frame[target]
            )
            y_pred = fitted.predict(test_frame[columns.columns])
        losses.append((y_pred - y_true) ** 2 if is_regression else y_pred != y_true)
    return float(np.concatenate(losses).mean() ** (0.5 if is_regression else 1))


def benchmark_accuracy(data_directory: Path, cache_path: Path | None) -> bool:
    baseline_errors = (
        json.loads(cache_path.read_text()) if cache_path and cache_path.exists() else {}
    )
    print(f"{'test error (%) or RMSE':46}{'nearkin':>9}{'grid':>9}{'forest':>9}")
    errors = {}
    for name, target in (CLASSIFICATION | REGRESSION).items():
        if name not in baseline_errors:
            baseline_errors[name] = [
                measure_error(method, data_directory, name, target) for method in ("grid", "forest")
            ]
        if cache_path:
            cache_path.write_text(json.dumps(baseline_errors))
        errors[name] = np.array(
            [measure_error("nearkin", data_directory, name, target), *baseline_errors[name]]
        )
        values = errors[name] * (100 if name in CLASSIFICATION else 1)
        print(f"{name:46}" + "".join(f"{value:9.1f}" for value in values), flush=True)
    means = np.mean([errors[name] for name in CLASSIFICATION], axis=0)
    print(f"{'mean over classification':46}" + "".join(f"{100 * mean:9.1f}" for mean in means))
    print(f"{1 - means[0] / means[1]:.0%} below the grid search (target: 10%)")
    return means[0] <= 0.9 * means[1] and all(errors[n][0] < errors[n][1] for n in REGRESSION)


def benchmark_trust(data_directory: Path) -> bool:
    """Cross-validate the cases of docs/trust.md, and return whether their claims hold."""

    def evaluate_case(case: str, table: Any, target: str, **options: Any) -> dict[str, Any]:
        scores = nearkin.train(table, target, **options).evaluate().to_dict()
        keys = [key for key in ("accuracy", "balanced_accuracy", "auc", "rmse") if key in scores]
        if "positive" in options:
            (_, false_negatives), (false_positives, _) = scores["confusion_matrix"]
            scores["cost"] = (5 * false_negatives + false_positives) / scores["rows"]
            keys.append("cost")
        print(f"{case:34}" + "  ".join(f"{key} {scores[key]:.3f}" for key in keys), flush=True)
        return scores

    credit, bank = read_frame(data_directory / "credit_g.csv"), data_directory / "as_saved/bank.csv"
    original = evaluate_case("credit_g", credit, "label", positive="bad")
    duplicated = evaluate_case("credit_g, doubled", pd.concat([credit, credit]), "label")
    thresholded = evaluate_case(
        "credit_g, threshold 0.167", credit, "label", positive="bad", threshold=0.167
    )
    unbalanced, balanced = (
        evaluate_case("bank", bank, "y"),
        evaluate_case("bank, balanced", bank, "y", balance=True),
    )
    vowel = pd.concat(next(generate_splits(data_directory, "vowel_{}.csv.gz")))
    by_row = evaluate_case("vowel", vowel, "label")
    vowel["speaker"] = np.arange(len(vowel)) // 66
    by_speaker = evaluate_case("vowel, by speaker", vowel, "label", group="speaker")
    air = data_directory / "as_saved/AirQualityUCI.csv"
    evaluate_case("AirQuality", air, "T", missing=-200)
    evaluate_case("AirQuality, by date", air, "T", missing=-200, time="Date")
    rng = np.random.default_rng(0)
    flags = rng.random((20_000, 3)) < 0.5
    parity = (flags.sum(axis=1) % 2 == 1) ^ (rng.random(len(flags)) < 0.15)
    boolean_scores = evaluate_case(
        "three boolean columns, true 0.85", pl.DataFrame(flags).with_columns(y=parity), "y"
    )
    noise = pl.DataFrame(rng.normal(size=(2000, 5))).with_row_index("n")
    noise_scores = evaluate_case(
        "sorted noise, true 0.5", noise.with_columns(y=pl.col("n") // 1000), "y"
    )
    return (
        abs(duplicated["accuracy"] - original["accuracy"]) <= 0.03
        and thresholded["cost"] <= 0.6
        and balanced["balanced_accuracy"] > unbalanced["balanced_accuracy"]
        and balanced["auc"] >= unbalanced["auc"] - 0.02
        and by_speaker["accuracy"] < by_row["accuracy"] - 0.2
        and abs(boolean_scores["accuracy"] - 0.85) < 0.01
        and abs(noise_scores["accuracy"] - 0.5) < 0.04
    )


def benchmark_train(data_directory: Path) -> bool:
    table = read_frame(data_directory / "adult_train.csv.gz")
    nearkin_time = min(timeit.repeat(lambda: nearkin.train(table, "income"), number=1, repeat=3))
    columns = table.drop(columns="income")
    search = build_baseline("grid", columns, False)
    baseline_time = timeit.timeit(lambda: search.fit(columns, table["income"]), number=1)
    print(
        f"train on adult: {nearkin_time:.2f} s, grid {baseline_time:.1f} s: "
        f"{baseline_time / nearkin_time:.0f}x (target: 10x)"
    )
    return baseline_time >= 10 * nearkin_time


def benchmark_single_row(data_directory: Path) -> bool:
    ratios = []
    for name, target in [("penguins.csv", "species"), ("credit_g.csv", "label")]:
        table = read_frame(data_directory / name)
        columns = table.drop(columns=target)
        model = nearkin.train(table[1:], target)
        pipeline = build_baseline("knn", columns, False)
        pipeline[-1].set_params(n_neighbors=model.choices["k"])
        pipeline.fit(columns[1:], table[target][1:])
        nearkin_time, baseline_time = (
            min(timeit.Timer(partial(predictor.predict, columns[:1])).repeat(8, 50)) / 50
            for predictor in (model, pipeline)
        )
        ratios.append(baseline_time / nearkin_time)
        print(
            f"one row of {name}: {nearkin_time * 1e6:.0f} µs, "
            f"pipeline {baseline_time * 1e6:.0f} µs: "
            f"{ratios[-1]:.1f}x (target: 5x)"
        )
    return min(ratios) >= 5


def generate_mixed_table(row_count: int, seed: int) -> pl.DataFrame:
    """Twenty columns: numbers, skewed ones with missing values, categories, booleans and a date."""
    rng = np.random.default_rng(seed)
    normal, skewed = rng.normal(size=(7, row_count)), rng.lognormal(size=(4, row_count))
    codes = [rng.integers(level_count, size=row_count) for level_count in (3, 5, 8, 12, 2000)]
    flags = rng.random((3, row_count)) < 0.3
    score = normal[0] * normal[1] + normal[2] + np.log(skewed[0]) + np.sin(codes[2]) + flags[0]
    score += np.sin(codes[4]) + rng.normal(size=row_count) / 2
    skewed[rng.random(skewed.shape) < 0.03] = np.nan
    columns = [*normal, *skewed, *("c" + pl.Series(c).cast(pl.String) for c in codes), *flags]
    columns.append(np.datetime64("2020-01-01") + rng.integers(1500, size=row_count))
    return pl.DataFrame({f"x{i}": cells for i, cells in enumerate(columns)} | {"y": score > 0})


def benchmark_million_rows() -> bool:
    nearkin.train(generate_mixed_table(50_000, 2), "y").predict(
        generate_mixed_table(5000, 3)
    )  # Warm-up.
    table, test_table = generate_mixed_table(1_000_000, 0), generate_mixed_table(100_000, 1)
    search_times = []
    compute_votes = NeighborVoter.compute_votes

    def time_compute_votes(*arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        results = compute_votes(*arguments, **options)
        search_times.append(time.perf_counter() - start)
        return results

    NeighborVoter.compute_votes = time_compute_votes
    start = time.perf_counter()
    model = nearkin.train(table, "y")
    train_end = time.perf_counter()
    accuracy = np.mean(model.predict(test_table) == test_table["y"].to_numpy())
    end = time.perf_counter()
    NeighborVoter.compute_votes = compute_votes
    peak = get_peak_memory()
    search_fraction = sum(search_times) / (end - start)
    print(
        f"1,000,000 rows: train {train_end - start:.1f} s, predict 100,000 {end - train_end:.1f} s "
        f"(accuracy {accuracy:.1%}), search {search_fraction:.0%} of the time, "
        f"peak memory {peak / 1e9:.1f} GB"
    )
    return search_fraction > 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="a JSON file that caches the baselines' errors")
    sections = {
        "million": benchmark_million_rows,  # First, because it reports the process's peak memory.
        "row": lambda: benchmark_single_row(options.data),
        "train": lambda: benchmark_train(options.data),
        "trust": lambda: benchmark_trust(options.data),
        "accuracy": lambda: benchmark_accuracy(options.data, options.cache),
    }
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The least populated class")
    if missed := [name for name in options.only if not sections[name]()]:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
