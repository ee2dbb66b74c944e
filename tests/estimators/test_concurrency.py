"""Threads, processes, pickling, signals and memory limits."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV

from nearkin import InputError, KNeighborsClassifier, NearestNeighbors

QUERIES, ROWS = oracle.generate_dataset("clusters", 0, 6000, 30, 400)
LABELS = np.arange(6000) % 3


def start_process(code, *arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", code, *arguments],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def fit_model():
    return KNeighborsClassifier(weights="distance").fit(ROWS, LABELS)


def test_threads_can_share_a_model_from_its_first_query():
    model = fit_model()
    with ThreadPoolExecutor(6) as pool:
        outputs = list(pool.map(model.predict_proba, np.array_split(QUERIES, 12)))
    assert_array_equal(np.vstack(outputs), fit_model().predict_proba(QUERIES))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_fork_after_first_use_can_search():
    model = fit_model()
    expected = model.predict(QUERIES)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(model.predict, [QUERIES]).get(120), expected)


def test_parallel_grid_search_matches_serial():
    serial, parallel = (
        GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 9]}, cv=2, n_jobs=jobs).fit(
            ROWS, LABELS
        )
        for jobs in (None, 2)
    )
    assert_array_equal(*(search.cv_results_["mean_test_score"] for search in (serial, parallel)))


def test_used_model_unpickles_under_another_instruction_set(tmp_path):
    model = fit_model()
    (tmp_path / "case").write_bytes(pickle.dumps((model, QUERIES, model.kneighbors(QUERIES)[0])))
    code = (
        "import pickle, sys\n"
        "model, queries, expected = pickle.load(open(sys.argv[1], 'rb'))\n"
        "print((model.kneighbors(queries)[0] == expected).all())"
    )
    child = start_process(code, str(tmp_path / "case"), NEARKIN_INSTRUCTIONS="portable")
    assert child.communicate()[0] == "True\n"


def test_changing_the_callers_arrays_after_fit_changes_nothing():
    rows, labels, weights = ROWS.copy(), LABELS.astype(np.int32), np.ones(len(ROWS))
    model = KNeighborsClassifier(weights="distance").fit(rows, labels, weights)
    rows[:], labels[:], weights[::2] = 0, 0, 9
    assert_array_equal(model.predict_proba(QUERIES), fit_model().predict_proba(QUERIES))


def test_result_too_large_for_memory_raises():
    rows = np.zeros((3_000_000, 1))
    with pytest.raises(InputError, match=r"would take .* GB"):
        NearestNeighbors().fit(rows).kneighbors(rows, 1_000_000)


@pytest.mark.parametrize(
    "options", [{"algorithm": "kd_tree"}, {"algorithm": "brute"}, {"metric": "jaccard"}]
)
def test_sigint_stops_search_and_leaves_model_usable(options, request):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs lack it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    rng = np.random.default_rng(0)
    rows = (rng.random((300_000, 64)) < 0.5).astype(np.float32)
    model, results = NearestNeighbors(**options).fit(rows), []
    expected = model.kneighbors(rows[:30])
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        results.append(model.kneighbors(rows))
        time.sleep(5)
    assert not results
    assert_array_equal(model.kneighbors(rows[:30]), expected)
