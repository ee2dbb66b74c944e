"""The benchmarks' datasets: generated from a seed, or read from a directory of public data."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from platformdirs import user_cache_path

FASHION_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist.
EMBEDDINGS_PATH = user_cache_path("nearkin-benchmarks") / "minilm.npz"
SMALL_TABLES = "concrete", "chile_vote", "ames", "wage", "hpc_jobs", "credit_data", "spambase"


@dataclass
class Workload:
    """The input of one fit and predict."""

    train_data: np.ndarray
    labels: np.ndarray
    queries: np.ndarray
    k: int = 5
    metric: str = "euclidean"

    def __str__(self) -> str:
        row_count, feature_count = self.train_data.shape
        return f"{row_count:,} x {feature_count}, {len(self.queries):,} queries, k={self.k}"


def _split_queries(data, labels, query_count, **options) -> Workload:
    """Use the first `query_count` rows as queries, and the others for training."""
    data = np.ascontiguousarray(data)
    return Workload(data[query_count:], labels[query_count:], data[:query_count], **options)


def generate_clusters(
    rng, row_count, feature_count, query_count, center_std=2.0, cluster_count=20, **options
) -> Workload:
    """Generate unit Gaussians around normally distributed centers, labeled by cluster."""
    labels = rng.integers(cluster_count, size=row_count + query_count)
    data = rng.normal(size=(len(labels), feature_count))
    data += center_std * rng.normal(size=(cluster_count, feature_count))[labels]
    return _split_queries(data, labels, query_count, **options)


def generate_plane(rng, row_count, query_count) -> Workload:
    """Generate uniform points in the unit square."""
    data = rng.random((row_count + query_count, 2))
    return _split_queries(data, (data * 6).astype(int).sum(axis=1) % 3, query_count)


def generate_noise(rng, row_count, feature_count, query_count, **options) -> Workload:
    """Generate standard normal float32 rows with random labels."""
    data = rng.standard_normal((row_count + query_count, feature_count), np.float32)
    return _split_queries(data, rng.integers(10, size=len(data)), query_count, **options)


def generate_embeddings(rng, row_count, feature_count, query_count) -> Workload:
    """Imitate text embeddings: overlapping clusters, an offset, a rotated decaying spectrum."""
    topics = generate_clusters(
        rng, row_count + query_count, feature_count, 0, center_std=0.7, cluster_count=200
    )
    rotation = np.linalg.qr(rng.normal(size=(feature_count, feature_count)))[0]
    axes = rotation / np.sqrt(np.arange(feature_count) + 4)[:, None]
    data = (topics.train_data + 0.5).astype(np.float32) @ axes.astype(np.float32)
    return _split_queries(data, topics.labels, query_count, k=10, metric="cosine")


def generate_uneven_scales(rng, row_count, query_count) -> Workload:
    """Generate clusters in 30 features whose scales range from 1 to 1,000."""
    workload = generate_clusters(rng, row_count, 30, query_count)
    scales = rng.permutation(np.logspace(0, 3, 30))
    return Workload(workload.train_data * scales, workload.labels, workload.queries * scales)


def generate_sorted_far_clusters(rng, row_count, query_count) -> Workload:
    """Generate widely separated clusters, with the training rows sorted by cluster."""
    workload = generate_clusters(rng, row_count, 32, query_count, center_std=1000)
    order = np.argsort(workload.labels)
    return Workload(workload.train_data[order], workload.labels[order], workload.queries)


def generate_booleans(rng, row_count, query_count) -> Workload:
    """Generate 20 boolean features, which give many duplicate rows and tied distances."""
    data = rng.random((row_count + query_count, 20)) < rng.uniform(0.05, 0.5, 20)
    return _split_queries(data.astype(np.float64), data[:, :3].sum(axis=1), query_count)


def generate_shifted_queries(rng, row_count, query_count) -> Workload:
    """Generate clusters, with queries from a different distribution."""
    workload = generate_clusters(rng, row_count, 32, 0)
    return replace(workload, queries=rng.uniform(-4, 12, (query_count, 32)))


def _read_idx(path: Path, header_size: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_size)


def read_fashion_images(directory: Path, split: str) -> np.ndarray:
    """Return the images of the split "train" or "t10k", of shape (image_count, 28, 28)."""
    return _read_idx(directory / f"{split}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)


def read_fashion_mnist(directory: Path) -> tuple[np.ndarray, ...]:
    """Return X_train, y_train, X_test and y_test, standardized on the training set."""
    splits = "train", "t10k"
    X_train, X_test = (read_fashion_images(directory, split).reshape(-1, 784) for split in splits)
    y_train, y_test = (
        _read_idx(directory / f"{split}-labels-idx1-ubyte.gz", 8) for split in splits
    )
    mean, std = X_train.mean(axis=0), X_train.std(axis=0)
    return (X_train - mean) / std, y_train, (X_test - mean) / std, y_test


def load_fashion_workload(directory, query_count, metric) -> Workload:
    X_train, y_train, X_test, _ = read_fashion_mnist(directory)
    return Workload(X_train, y_train, X_test[:query_count], 5, metric)


def load_embeddings_workload() -> Workload:
    """Read the sentence embeddings that `benchmarks.embeddings` has cached."""
    if not EMBEDDINGS_PATH.exists():
        raise FileNotFoundError("run `make embeddings` first")
    with np.load(EMBEDDINGS_PATH) as arrays:
        return Workload(arrays["train"], arrays["labels"], arrays["queries"], 10, "cosine")


def load_table_workload(rng, directory, *names, features=None) -> Workload:
    """Read CSV files whose last column is the target, with a random quarter as queries.

    Features are unscaled, categories are one-hot encoded, and missing values are 0. A numeric
    target of over 30 values is binned into quintiles.
    """
    frame = pl.concat(
        [pl.read_csv(directory / f"{name}.csv.gz", infer_schema_length=None) for name in names]
    )
    target = frame[frame.columns[-1]]
    columns = frame.select(features) if features else frame.drop(target.name)
    data = columns.to_dummies(pl.selectors.string()).fill_null(0).to_numpy().astype(np.float64)
    if target.dtype.is_numeric() and target.n_unique() > 30:
        target = target.rank("min") * 5 // (len(target) + 1)
    labels = target.fill_null(strategy="backward").rank("dense").to_numpy().astype(np.int64) - 1
    order = rng.permutation(len(data))
    return _split_queries(data[order], labels[order], len(data) // 4)


def build_suites(
    seed: int, scale: float, data_directory: Path, fashion_directory: Path
) -> dict[str, dict[str, Callable[[], Workload]]]:
    """Return workload factories by suite and name. `scale` multiplies the generated sizes."""

    def bind_generator(generate, row_count, query_count, **options):
        sizes = {"row_count": int(row_count * scale), "query_count": int(query_count * scale)}
        return lambda: generate(np.random.default_rng(seed), **sizes, **options)

    def bind_table(*names, **options):
        return lambda: load_table_workload(
            np.random.default_rng(seed), data_directory, *names, **options
        )

    bind_clusters = partial(bind_generator, generate_clusters)
    # From 16 features, the default clusters are so far apart that most rows are never compared.
    bind_overlapping = partial(bind_clusters, center_std=0.7)
    bind_noise = partial(bind_generator, generate_noise)
    fashion = {
        "fashion": partial(load_fashion_workload, fashion_directory, 10_000, "euclidean"),
        "fashion-manhattan": partial(load_fashion_workload, fashion_directory, 2_000, "manhattan"),
    }
    return {
        "headline": {
            "plane": bind_generator(generate_plane, 1_000_000, 500_000),
            "clusters-8": bind_clusters(200_000, 20_000, feature_count=8),
            "clusters-16": bind_overlapping(100_000, 10_000, feature_count=16, k=10),
            "clusters-50": bind_overlapping(100_000, 10_000, feature_count=50, k=10),
            "clusters-50-manhattan": bind_overlapping(
                50_000, 2_000, feature_count=50, k=10, metric="manhattan"
            ),
            "noise-128": bind_noise(100_000, 5_000, feature_count=128, k=10),
            "embeddings-384": bind_generator(
                generate_embeddings, 100_000, 3_000, feature_count=384
            ),
            **fashion,
        },
        "wide": {"minilm": load_embeddings_workload, **fashion},
        "stress": {
            **{
                name: bind_table(f"{name}_train", f"{name}_test")
                for name in ("pendigits", "optdigits", "adult")
            },
            "california_housing": bind_table("california_housing"),
            "diamonds": bind_table("diamonds"),
            "world_cities": bind_table("world_cities", features=["latitude", "longitude"]),
            "uneven-scales": bind_generator(generate_uneven_scales, 100_000, 10_000),
            "sorted-far-clusters": bind_generator(generate_sorted_far_clusters, 100_000, 10_000),
            "booleans-20": bind_generator(generate_booleans, 100_000, 10_000),
            "k-500": bind_clusters(100_000, 2_000, feature_count=32, center_std=0.5, k=500),
            "clusters-4096": bind_clusters(20_000, 1_000, feature_count=4096, center_std=0.3),
            "noise-4096": bind_noise(20_000, 1_000, feature_count=4096),
            "shifted-queries": bind_generator(generate_shifted_queries, 100_000, 5_000),
        },
        "small": {
            **{name: bind_table(f"{name}_train", f"{name}_test") for name in ("vowel", "dna")},
            **{name: bind_table(f"tables/{name}") for name in SMALL_TABLES},
        },
    }
