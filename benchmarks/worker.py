"""One library's process in `benchmarks.fit_predict`, under the Python with that library.

Run as `python -m benchmarks.worker LIBRARY WORKLOAD_FILE DESCRIPTOR`. It sends its progress, and
then its result, through the pipe with that file descriptor.
"""

import pickle
import sys
import time
import warnings
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.libraries import LIBRARIES, UnsupportedWorkloadError
from benchmarks.workloads import Workload

CHECKED_QUERY_COUNT = 50
MIN_SECONDS, MAX_RUN_COUNT = 1, 200  # The runs after the first continue until either is reached.


def compute_correct_fraction(workload: Workload, neighbors: np.ndarray) -> float:
    """Return the fraction of queries whose neighbors are at the true distances, in any order."""
    metric = "cityblock" if workload.metric == "manhattan" else workload.metric
    distances = cdist(workload.queries[: len(neighbors)], workload.train_data, metric)
    actual = np.sort(np.take_along_axis(distances, neighbors.astype(np.int64), axis=1))
    expected = np.sort(np.partition(distances, workload.k - 1)[:, : workload.k])
    return float(np.isclose(actual, expected, rtol=1e-11, atol=1e-14).all(axis=1).mean())


def time_library(library: str, workload_path: Path, pipe: Connection) -> None:
    """Send the best time and the correct fraction, or None if the workload is unsupported."""
    warnings.simplefilter("ignore")
    fit_predict = LIBRARIES[library]
    with workload_path.open("rb") as file:
        workload = pickle.load(file)
    pipe.send("loaded")
    try:
        # A small run loads the library, so that the first timed run does not.
        head = slice(max(workload.k, 600))
        train_data, queries = workload.train_data[head, :32], workload.queries[:50, :32]
        fit_predict(
            replace(workload, train_data=train_data, queries=queries, labels=workload.labels[head])
        )
        pipe.send("imported")
        times = []
        while len(times) < 2 or (len(times) < MAX_RUN_COUNT and sum(times[1:]) < MIN_SECONDS):
            get_neighbors, start = None, time.perf_counter()  # Frees the previous index.
            get_neighbors = fit_predict(workload)
            times.append(time.perf_counter() - start)
            pipe.send("ran")
        pipe.send(min(times))
        neighbors = get_neighbors(CHECKED_QUERY_COUNT)
        pipe.send(compute_correct_fraction(workload, neighbors))
    except UnsupportedWorkloadError:
        pipe.send(None)
    except ModuleNotFoundError as error:
        print(f"Skipped {library}: {error} in {sys.executable}", file=sys.stderr, flush=True)
        pipe.send(None)


if __name__ == "__main__":
    time_library(sys.argv[1], Path(sys.argv[2]), Connection(int(sys.argv[3])))
