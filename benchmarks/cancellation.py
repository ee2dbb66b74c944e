"""The latency of Ctrl-C during a search. Run as `python -m benchmarks.cancellation`."""

import signal
import threading
import time

import numpy as np

from nearkin import NearestNeighbors

SETTINGS = [{}, {"algorithm": "kd_tree"}, {"metric": "chebyshev"}, {"metric": "jaccard"}]


def measure_cancellation(options: dict[str, str]) -> None:
    """Print the delay from SIGINT to KeyboardInterrupt, and the CPU time in the next second."""
    train_data = np.random.default_rng(0).standard_normal((500_000, 100), np.float32).clip(0)
    estimator = NearestNeighbors(**options).fit(train_data)
    estimator.kneighbors(train_data[:20])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
    signal_time = time.perf_counter() + 1
    try:
        estimator.kneighbors(train_data)
    except KeyboardInterrupt:
        delay, cpu_start = time.perf_counter() - signal_time, time.process_time()
        time.sleep(1)
        cpu_seconds = time.process_time() - cpu_start
        print(f"{options}: stopped after {delay:.2f} s; {cpu_seconds:.2f} s CPU")


if __name__ == "__main__":
    for settings in SETTINGS:
        measure_cancellation(settings)
