"""Rating prediction against Surprise and top-n ranking against implicit, latency and scaling.

Run as `python -m benchmarks.recommend --data DIRECTORY`. DIRECTORY/movielens/ratings.csv.gz is the
ratings file of GroupLens's ml-latest-small. Without --data, only scaling is measured.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
lazy import surprise
lazy from implicit import nearest_neighbours
lazy from scipy.sparse import csr_matrix

import nearkin
from benchmarks.timing import format_target_status, get_peak_memory, run_in_subprocess

TOP_N = 10
MIN_PREDICTION_SPEEDUP, MIN_RANKING_SPEEDUP, MAX_MEMORY_BYTES = 30, 2, 2e9
MAX_HISTORY_SECONDS = 2e-3
SIZES = ((1_000_000, 7_000, 4_000), (10_000_000, 70_000, 10_000))  # Ratings, users, items.


def predict_with_nearkin(train: pl.DataFrame, test: pl.DataFrame, **options: bool) -> np.ndarray:
    return nearkin.Recommender(**options).fit(*train).predict(test["user"], test["item"])


def predict_with_surprise(train: pl.DataFrame, test: pl.DataFrame) -> np.ndarray:
    rows = [(*row, None) for row in train.rows()]
    trainset = surprise.Dataset(surprise.Reader(rating_scale=(0.5, 5))).construct_trainset(rows)
    options = {"name": "pearson_baseline", "user_based": False}
    model = surprise.KNNBaseline(sim_options=options, verbose=False).fit(trainset)
    return np.array([prediction.est for prediction in model.test(test.rows())])


def rank_with_nearkin(train: pl.DataFrame, test: pl.DataFrame, **options: bool) -> np.ndarray:
    rankings = (
        nearkin.Recommender(**options).fit(*train).recommend(train["user"].unique().sort(), TOP_N)
    )
    return rankings["item"].to_numpy().reshape(-1, TOP_N)


def rank_with_implicit(name: str, train: pl.DataFrame, test: pl.DataFrame) -> np.ndarray:
    warnings.simplefilter("ignore")  # implicit warns about its own internal conversion.
    users, items, ratings = (column.to_numpy() for column in train)
    matrix = csr_matrix((ratings, (users, items)))
    model = getattr(nearest_neighbours, f"{name}Recommender")(K=20)
    model.fit(matrix, show_progress=False)
    return model.recommend(np.arange(matrix.shape[0]), matrix, TOP_N)[0]


def compute_rmse(predictions: np.ndarray, test: pl.DataFrame) -> float:
    return np.sqrt(np.mean((predictions - test["rating"].to_numpy()) ** 2))


def compute_ndcg(rankings: np.ndarray, test: pl.DataFrame) -> float:
    """Return the mean NDCG, with all held-out items relevant. `rankings` is indexed by user."""
    discounts, scores = 1 / np.log2(np.arange(TOP_N) + 2), []
    for user, items in test.group_by("user").agg("item").rows():
        scores.append(np.isin(rankings[user], items) @ discounts / discounts[: len(items)].sum())
    return np.mean(scores)


def compute_ndcg_liked(rankings: np.ndarray, test: pl.DataFrame) -> float:
    """Return the mean NDCG, with held-out items of four stars or more relevant."""
    return compute_ndcg(rankings, test.filter(pl.col("rating") >= 4))


def measure_method(
    method: Callable, score: Callable, ratings: pl.DataFrame, split_count: int, run_count: int
) -> tuple[np.ndarray, float]:
    """Return the score on each random 80/20 split, and the mean of each split's best time."""
    scores, times = [], []
    for seed in range(split_count):
        is_test = np.random.default_rng(seed).permutation(len(ratings)) < len(ratings) // 5
        train, test = ratings.filter(~is_test), ratings.filter(is_test)
        best_seconds = np.inf
        for _ in range(run_count):
            start = time.perf_counter()
            result = method(train, test)
            best_seconds = min(best_seconds, time.perf_counter() - start)
        scores.append(score(result, test))
        times.append(best_seconds)
    return np.array(scores), np.mean(times)


def compare_methods(
    nearkin_method: Callable,
    baselines: dict[str, Callable],
    score: Callable,
    ratings: pl.DataFrame,
    split_count: int,
    baseline_run_count: int,
    min_speedup: float,
) -> None:
    """Print each method's score and time, and whether nearkin meets the speedup target."""
    methods = {
        "nearkin": nearkin_method,
        "nearkin, user-based": partial(nearkin_method, user_based=True),
        **baselines,
    }
    score_name, results = score.__name__.removeprefix("compute_").upper(), {}
    for name, method in methods.items():
        run_count = baseline_run_count if name in baselines else 5
        scores, seconds = results[name] = run_in_subprocess(
            measure_method, method, score, ratings, split_count, run_count
        )
        print(f"{name:24}{score_name} {scores.mean():.4f}{seconds:9.3f} s", flush=True)
    sign = -1 if score is compute_rmse else 1
    margins = sign * results["nearkin"][0] - np.max(
        [sign * results[baseline][0] for baseline in baselines], axis=0
    )
    speedup = min(results[baseline][1] for baseline in baselines) / results["nearkin"][1]
    status = format_target_status(margins.mean() >= 0 and speedup >= min_speedup)
    print(
        f"As good as the best baseline on {np.sum(margins >= 0)} of {split_count} splits, "
        f"and {speedup:.1f}x as fast as the fastest. Target {min_speedup}x: {status}\n"
    )


def benchmark_histories(ratings: pl.DataFrame, user_based: bool) -> None:
    """Time each whole history of every fifth user, once, on a recommender of the other users."""
    is_new = pl.col("user") % 5 == 0
    rows = ratings.filter(is_new).group_by("user").agg("item", "rating").sort("user").rows()
    histories = [dict(zip(items, values, strict=True)) for _, items, values in rows]
    fitted = nearkin.Recommender(user_based=user_based).fit(*ratings.filter(~is_new))
    with TemporaryDirectory() as directory:
        path = Path(directory, "movielens.recommender")
        nearkin.Recommender(user_based=user_based).fit(*ratings.filter(~is_new)).save(path)
        nearkin.Recommender.load(path).recommend_for_history(histories[0])  # Loads the kernels.
        start = time.perf_counter()
        loaded = nearkin.Recommender.load(path)
        load_seconds, size = time.perf_counter() - start, path.stat().st_size
    method = "user-based" if user_based else "item-based"
    print(f"{method}: a file of {size / 1e6:.1f} MB loads in {load_seconds * 1e3:.0f} ms")
    half_of_items = ratings["item"].unique().sort().gather_every(2)
    for name, recommender, allowed_items in (
        ("loaded", loaded, None),
        ("loaded, half of the items allowed", loaded, half_of_items),
        ("just fitted", fitted, None),
    ):
        times = []
        for history in histories:
            start = time.perf_counter()
            recommender.recommend_for_history(history, TOP_N, allowed_items=allowed_items)
            times.append(time.perf_counter() - start)
        median, high, maximum = np.quantile(times, [0.5, 0.95, 1])
        print(
            f"  {name:35}median {median * 1e3:.2f} ms, 95th percentile {high * 1e3:.2f} ms, "
            f"maximum {maximum * 1e3:.2f} ms. Target median {MAX_HISTORY_SECONDS * 1e3:g} ms: "
            f"{format_target_status(median < MAX_HISTORY_SECONDS)}",
            flush=True,
        )


def generate_ratings(rating_count: int, user_count: int, item_count: int) -> tuple[np.ndarray, ...]:
    """Return users, items and ratings, with log-normal activity and Zipf popularity."""
    rng = np.random.default_rng(0)
    activity, popularity = rng.lognormal(0, 1, user_count), 1 / (np.arange(item_count) + 20)
    sizes = np.clip(1.03 * rating_count * activity / activity.sum(), 1, item_count // 2).astype(int)
    # The n smallest exponential variates are a weighted sample without replacement.
    sort_keys = (rng.exponential(size=item_count) / popularity for _ in sizes)
    rated = [keys.argpartition(n)[:n].copy() for keys, n in zip(sort_keys, sizes, strict=True)]
    sample_indices = rng.permutation(sizes.sum())[:rating_count]
    user, item = (
        np.repeat(np.arange(user_count), sizes)[sample_indices],
        np.concatenate(rated)[sample_indices],
    )
    mean_ratings = rng.normal(0, 0.4, user_count)[user] + rng.normal(3.5, 0.5, item_count)[item]
    return user, item, np.clip(np.round(2 * rng.normal(mean_ratings, 0.8)) / 2, 0.5, 5)


def benchmark_scaling(size: tuple[int, int, int]) -> None:
    warm_up = pl.DataFrame(generate_ratings(100_000, 700, 900), ["user", "item", "rating"])
    rank_with_nearkin(warm_up, warm_up)
    predict_with_nearkin(warm_up, warm_up)
    users, items, ratings = generate_ratings(*size)
    model = nearkin.Recommender()
    steps = {
        "fit": lambda: model.fit(users, items, ratings),
        "top-n for all users": lambda: model.recommend(np.arange(size[1]), TOP_N),
        "100,000 predictions": lambda: model.predict(users[:100_000], items[-100_000:]),
    }
    report = f"{len(users):>10,} ratings:"
    for name, step in steps.items():
        start = time.perf_counter()
        step()
        report += f" {name} {time.perf_counter() - start:.2f} s,"
    peak = get_peak_memory()
    status = format_target_status(peak < MAX_MEMORY_BYTES)
    print(f"{report} peak {peak / 1e9:.2f} GB. Target {MAX_MEMORY_BYTES / 1e9:g} GB: {status}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--only", choices=("prediction", "ranking", "history", "scaling"))
    options = parser.parse_args()
    if options.data:
        ratings = pl.read_csv(options.data / "movielens" / "ratings.csv.gz").select(
            user=pl.col("userId").rank("dense").cast(pl.Int64) - 1,
            item=pl.col("movieId").rank("dense").cast(pl.Int64) - 1,
            rating="rating",
        )
        if options.only in (None, "prediction"):
            baselines = {"Surprise KNNBaseline": predict_with_surprise}
            compare_methods(
                predict_with_nearkin,
                baselines,
                compute_rmse,
                ratings,
                options.splits,
                1,
                MIN_PREDICTION_SPEEDUP,
            )
        if options.only in (None, "ranking"):
            baselines = {
                f"implicit {n}": partial(rank_with_implicit, n) for n in ("Cosine", "TFIDF", "BM25")
            }
            for score in (compute_ndcg, compute_ndcg_liked):
                compare_methods(
                    rank_with_nearkin,
                    baselines,
                    score,
                    ratings,
                    options.splits,
                    5,
                    MIN_RANKING_SPEEDUP,
                )
        if options.only in (None, "history"):
            for user_based in (False, True):
                run_in_subprocess(benchmark_histories, ratings, user_based)
    if options.only in (None, "scaling"):
        for size in SIZES:
            run_in_subprocess(benchmark_scaling, size)


if __name__ == "__main__":
    main()
