"""Tables without a target: the nearest city of 100,000 points, and imputation on penguins.

python -m benchmarks.unsupervised --data DIRECTORY
"""

import argparse
import logging
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from sklearn.impute import KNNImputer
from sklearn.metrics.pairwise import haversine_distances

import nearkin

EARTH_RADIUS_KILOMETERS = 6371.0088
SAMPLE_SIZE = 200
MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
CATEGORIES = ["island", "sex", "species"]
BALL_TREE_SCRIPT = """
import sys, numpy as np, pandas as pd
from sklearn.neighbors import NearestNeighbors
cities, points = (np.radians(pd.read_csv(p)[["latitude", "longitude"]]) for p in sys.argv[1:3])
search = NearestNeighbors(n_neighbors=1, metric="haversine", n_jobs=-1).fit(cities)
distances, rows = search.kneighbors(points)
pd.DataFrame({"neighbor": rows[:, 0], "distance": distances[:, 0] * 6371}).to_csv(sys.argv[3])
"""


def time_process(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start


def match_cities(cities_path: Path, point_count: int, directory: Path) -> bool:
    """Time the command from file to file, and return whether a sample equals a brute force."""
    rng = np.random.default_rng(0)
    cities = pl.read_csv(cities_path, columns=["latitude", "longitude"]).to_numpy()
    points = cities[rng.integers(len(cities), size=point_count)] + rng.normal(size=(point_count, 2))
    points[:, 0] = points[:, 0].clip(-90, 90)
    points_path, output = directory / "points.csv", directory / "nearest.csv"
    pl.DataFrame(points, ["latitude", "longitude"]).write_csv(points_path)
    baseline_seconds = time_process("-c", BALL_TREE_SCRIPT, cities_path, points_path, output)
    command = "-m", "nearkin", "neighbors", cities_path, points_path, "-k", 1, "-o", output
    seconds = min(time_process(*command) for _ in range(3))
    result, equal_count = pl.read_csv(output), 0
    for index in rng.choice(point_count, SAMPLE_SIZE, replace=False).tolist():
        angles = haversine_distances(np.radians(points[[index]]), np.radians(cities))[0]
        row, _, neighbor, distance = result.row(index)
        is_close = abs(distance - angles.min() * EARTH_RADIUS_KILOMETERS) < 1e-6
        equal_count += is_close and (row, neighbor) == (index + 1, angles.argmin() + 1)
    print(
        f"{point_count:,} points, {len(cities):,} cities: nearkin neighbors {seconds:.2f} s, "
        f"pandas and scikit-learn's ball tree {baseline_seconds:.2f} s; "
        f"{equal_count} of {SAMPLE_SIZE} equal to a brute force"
    )
    return equal_count == SAMPLE_SIZE


def fill_with_knn_imputer(table: pl.DataFrame, k: int) -> pl.DataFrame:
    """Run KNNImputer on standardized numbers and one-hot categories, and decode its result."""
    numbers = table.select(*MEASUREMENTS, "year").to_numpy()
    means, deviations = np.nanmean(numbers, axis=0), np.nanstd(numbers, axis=0)
    levels = {name: table[name].drop_nulls().unique().sort() for name in CATEGORIES}
    one_hot = [(table[name] == level).cast(float) for name in levels for level in levels[name]]
    filled = KNNImputer(n_neighbors=k).fit_transform(
        np.column_stack([(numbers - means) / deviations, *one_hot])
    )
    columns = dict(zip(MEASUREMENTS, (filled[:, :5] * deviations + means).T, strict=False))
    start = numbers.shape[1]
    for name, values in levels.items():
        columns[name] = values.gather(filled[:, start : start + len(values)].argmax(axis=1))
        start += len(values)
    return pl.DataFrame(columns)


def fill_with_median(table: pl.DataFrame) -> pl.DataFrame:
    numbers, categories = pl.col(MEASUREMENTS), pl.col(CATEGORIES)
    modes = categories.drop_nulls().mode().sort().first()
    return table.select(numbers.fill_null(numbers.median()), categories.fill_null(modes))


def impute_penguins(path: Path, fraction: float, repeat_count: int) -> bool:
    """Print each method's error on hidden cells, and return whether nearkin's is the lowest."""
    complete = nearkin.read_table(path).drop_nulls()
    methods = {
        "nearkin": nearkin.impute_missing,
        "KNNImputer, k = 5": lambda table: fill_with_knn_imputer(table, 5),
        "KNNImputer, k = 15": lambda table: fill_with_knn_imputer(table, 15),
        "median or mode": fill_with_median,
    }
    residuals, mismatches = ({name: [] for name in methods} for _ in range(2))
    for seed in range(repeat_count):
        rng = np.random.default_rng(seed)
        hidden = {
            name: np.flatnonzero(rng.random(len(complete)) < fraction)
            for name in MEASUREMENTS + CATEGORIES
        }
        table = complete.with_columns(
            complete[name].clone().scatter(rows, None) for name, rows in hidden.items()
        )
        for method, fill_table in methods.items():
            filled = fill_table(table)
            for name in MEASUREMENTS:
                errors = (filled[name] - complete[name]) / complete[name].std()
                residuals[method] += errors.gather(hidden[name]).to_list()
            for name in CATEGORIES:
                mismatches[method] += (
                    (filled[name] != complete[name]).gather(hidden[name]).to_list()
                )
    print(f"penguins, {fraction:.0%} hidden: RMSE in standard deviations, error rate of categories")
    scores = {
        name: (np.sqrt(np.mean(np.square(residuals[name]))), np.mean(mismatches[name]))
        for name in methods
    }
    for name, (rmse, error_rate) in scores.items():
        print(f"  {name:20} {rmse:.3f}  {error_rate:.1%}")
    return bool((np.argmin(list(scores.values()), axis=0) == 0).all())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", choices=["cities", "penguins"])
    parser.add_argument("--points", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=10)
    arguments = parser.parse_args()
    logging.getLogger("nearkin").setLevel(logging.ERROR)
    checks = []
    if arguments.only != "penguins":
        with TemporaryDirectory() as directory:
            cities_path = arguments.data / "world_cities.csv.gz"
            checks.append(match_cities(cities_path, arguments.points, Path(directory)))
    if arguments.only != "cities":
        path = arguments.data / "penguins.csv"
        checks += [impute_penguins(path, fraction, arguments.repeats) for fraction in (0.1, 0.3)]
    sys.exit(not all(checks))


if __name__ == "__main__":
    main()
