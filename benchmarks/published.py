"""Check accuracy on public datasets. Run as `python -m benchmarks.published --data DIRECTORY`.

On optdigits and pendigits, the accuracies must equal the published ones. On Fashion-MNIST, the
predictions must equal scikit-learn's. The exit status is 1 if any differs.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.sparse import eye_array
from sklearn import neighbors

import nearkin
from benchmarks.workloads import FASHION_DIRECTORY, read_fashion_mnist

# Accuracy in percent for k from 1 to 11, from each dataset's description in the UCI repository.
DIGITS_ACCURACIES = {
    "optdigits": [98.00, 97.38, 97.83, 97.61, 97.89, 97.77, 97.66, 97.66, 97.72, 97.55, 97.89],
    "pendigits": [97.74, 97.37, 97.80, 97.66, 97.60, 97.57, 97.54, 97.54, 97.46, 97.48, 97.34],
}
# Xiao, Rasul and Vollgraf (2017), table 3, by metric and k: uniform and distance weights.
FASHION_ACCURACIES = {
    "manhattan": {1: (0.838, 0.838), 5: (0.852, 0.854), 9: (0.853, 0.854)},
    "euclidean": {1: (0.839, 0.839), 5: (0.849, 0.852), 9: (0.847, 0.849)},
}


def read_digits(path: Path) -> tuple[np.ndarray, np.ndarray]:
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1]


def report_check(case: str, details: str, is_equal: bool) -> bool:
    print(f"{case:38}{details}{'' if is_equal else '  DIFFERS'}", flush=True)
    return is_equal


def check_digits(directory: Path) -> Iterator[bool]:
    """Yield whether each accuracy rounds to the published one."""
    for name, accuracies in DIGITS_ACCURACIES.items():
        train, test = (
            read_digits(directory / f"{name}_{split}.csv.gz") for split in ("train", "test")
        )
        classifier = nearkin.KNeighborsClassifier(ties="first").fit(*train)
        for k, expected in enumerate(accuracies, 1):
            actual = 100 * classifier.set_params(n_neighbors=k).score(*test)
            details = f"accuracy {actual:.2f}%, published {expected:.2f}%"
            yield report_check(f"{name} k={k}", details, abs(actual - expected) <= 0.005)


def check_fashion_mnist(directory: Path, query_count: int) -> Iterator[bool]:
    """Yield whether each setting's predictions equal scikit-learn's."""
    X_train, y_train, X_test, y_test = read_fashion_mnist(directory)
    X_test, y_test = X_test[:query_count], y_test[:query_count]
    differences = []
    for metric, accuracies_by_k in FASHION_ACCURACIES.items():
        classifier = nearkin.KNeighborsClassifier(metric=metric).fit(X_train, y_train)
        # scikit-learn's search is slow, so it runs once, at the largest k, for all settings.
        transformer = neighbors.KNeighborsTransformer(
            n_neighbors=max(accuracies_by_k), metric=metric, n_jobs=-1
        )
        graph = transformer.fit(X_train).transform(X_test)
        baseline = neighbors.KNeighborsClassifier(metric="precomputed")
        baseline.fit(eye_array(len(X_train), format="csr"), y_train)
        for k, accuracies in accuracies_by_k.items():
            for weights, published in zip(("uniform", "distance"), accuracies, strict=True):
                actual = classifier.set_params(n_neighbors=k, weights=weights).predict(X_test)
                expected = baseline.set_params(n_neighbors=k, weights=weights).predict(graph)
                accuracy, equal_count = np.mean(actual == y_test), np.sum(actual == expected)
                differences.append(accuracy - published)
                yield report_check(
                    f"Fashion-MNIST {metric} k={k} {weights}",
                    f"accuracy {accuracy:.4f}, {equal_count:,} of {len(actual):,} predictions "
                    "equal scikit-learn's",
                    equal_count == len(actual),
                )
    print(
        f"Accuracy on {len(X_test):,} test images minus that of Xiao, Rasul and Vollgraf (2017) "
        f"on 10,000: {min(differences):+.3f} to {max(differences):+.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="the directory of optdigits and pendigits"
    )
    parser.add_argument(
        "--fashion", type=Path, default=FASHION_DIRECTORY, help="the directory of Fashion-MNIST"
    )
    parser.add_argument(
        "--queries", type=int, default=10_000, help="the number of Fashion-MNIST test images"
    )
    options = parser.parse_args()
    results = [*check_digits(options.data), *check_fashion_mnist(options.fashion, options.queries)]
    print(f"{sum(results)} of {len(results)} checks passed")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
