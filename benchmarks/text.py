"""SMS spam: accuracy with default options, and speed against scikit-learn's TF-IDF and k-NN.

python -m benchmarks.text --data DIRECTORY
"""

import argparse
import sys
import timeit
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import nearkin

K = 9


def generate_spliced_messages(messages: pl.DataFrame, row_count: int, seed: int) -> pl.DataFrame:
    """Return new messages, each the halves of two real messages of the same class."""
    rng = np.random.default_rng(seed)
    rows = []
    for (label,), class_messages in messages.group_by("label", maintain_order=True):
        texts = [text.split() for text in class_messages["message"]]
        pairs = rng.integers(
            len(texts), size=(round(row_count * len(class_messages) / len(messages)), 2)
        )
        for first, second in ((texts[a], texts[b]) for a, b in pairs):
            rows.append((" ".join(first[: len(first) // 2] + second[len(second) // 2 :]), label))
    table = pl.DataFrame(rows, ["message", "label"], orient="row")
    return table.sample(fraction=1, shuffle=True, seed=seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    path = parser.parse_args().data / "sms_spam.csv"

    scores = nearkin.train(path, "label").evaluate().to_dict()
    recall = next(entry["recall"] for entry in scores["classes"] if entry["label"] == "spam")
    accuracy = scores["accuracy"]
    print(f"accuracy {accuracy:.1%} (target: 97.5%), spam recall {recall:.1%} (target: 80%)")

    messages = nearkin.read_table(path).drop_nulls()
    train_table, test_table = (
        generate_spliced_messages(messages, 50_000, 0),
        generate_spliced_messages(messages, 10_000, 1),
    )

    def run_nearkin() -> np.ndarray:
        return nearkin.train(train_table, "label", k=K).predict(test_table)

    def run_sklearn() -> np.ndarray:
        knn = KNeighborsClassifier(K, metric="cosine", weights="distance", n_jobs=-1)
        pipeline = make_pipeline(TfidfVectorizer(), knn).fit(
            train_table["message"], train_table["label"]
        )
        return pipeline.predict(test_table["message"])

    seconds, baseline_seconds = (
        min(timeit.repeat(run, number=1, repeat=2)) for run in (run_nearkin, run_sklearn)
    )
    print(
        f"train on 50,000 messages and predict 10,000: {seconds:.2f} s, "
        f"scikit-learn {baseline_seconds:.2f} s: {baseline_seconds / seconds:.1f}x (target: 2x)"
    )
    if accuracy < 0.975 or recall < 0.8 or baseline_seconds < 2 * seconds:
        sys.exit("Missed a target")


if __name__ == "__main__":
    main()
