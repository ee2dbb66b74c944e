"""Data transfer, task threads, and recovery from worker failure."""

import os
import signal
import threading
import time
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import get_task_stream
from numpy.testing import assert_array_equal

import nearkin
from nearkin.dask import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors


def list_transferred_keys(client):
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
    return {key for log in logs.values() for transfer in log for key in transfer["keys"]}


def create_normal_rows(row_count, feature_count, chunk_count):
    return da.random.default_rng(0).normal(
        size=(row_count, feature_count), chunks=(row_count // chunk_count, feature_count)
    )


def test_training_rows_never_reach_the_client_or_the_scheduler(client):
    rows = create_normal_rows(200_000, 32, 4)
    tracemalloc.start()
    try:
        KNeighborsClassifier().fit(rows, rows[:, 0] > 0).predict(np.eye(32))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < rows.nbytes / 8


def test_searches_do_not_move_shards(client, cluster):
    model = NearestNeighbors().fit(create_normal_rows(800, 4, 8))
    stealing = cluster.scheduler.extensions["stealing"]  # An idle worker may take a small shard.
    cluster.sync(stealing.stop)
    try:
        model.kneighbors(np.eye(4))
        dask.compute(model.kneighbors(create_normal_rows(60, 4, 6)))
    finally:
        cluster.sync(stealing.start)
    transferred = list_transferred_keys(client)
    assert transferred
    assert transferred.isdisjoint(shard.key for shard in model._shards.futures)


@pytest.mark.parametrize("estimator_class", [KNeighborsClassifier, KNeighborsRegressor])
def test_large_tie_among_distinct_rows_has_small_partial_results(client, estimator_class):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (40_000, 20))
    y, queries = np.arange(40_000) % 3, np.zeros((20, 20))
    model = estimator_class().fit(da.from_array(signs, (10_000, 20)), y)
    with get_task_stream(client) as tasks:
        predictions = model.predict(queries)
    byte_counts = [task["nbytes"] for task in tasks.data if task["key"].startswith("_search_shard")]
    assert len(byte_counts) == 4
    assert max(byte_counts) < 10_000
    assert_array_equal(
        predictions, getattr(nearkin, estimator_class.__name__)().fit(signs, y).predict(queries)
    )


@pytest.mark.parametrize(("n_jobs", "thread_count"), [(None, 1), (-1, 1), (2, 2)])
def test_task_thread_count_follows_n_jobs(client, n_jobs, thread_count):
    def get_thread_id(a, b):
        time.sleep(0.0002)
        return float(threading.get_ident() % 1_000_003)

    model = NearestNeighbors(n_neighbors=40, metric=get_thread_id, n_jobs=n_jobs)
    model.fit(da.zeros((130, 1)))
    assert len(np.unique(model.kneighbors(da.zeros((32, 1)))[0].compute())) == thread_count


def test_replicated_shards_give_same_results(client):
    rng = np.random.default_rng(0)
    X, y = rng.integers(3, size=(300, 3)), rng.integers(4, size=300)
    model = KNeighborsClassifier(class_weight="balanced").fit(da.from_array(X, (80, 3)), y)
    client.replicate([*model._shards.futures, *model._targets.futures])
    local = nearkin.KNeighborsClassifier(class_weight="balanced").fit(X, y)
    for worker in client.nthreads():
        future = client.compute(model.predict_proba(da.from_array(X)), workers=[worker])
        assert_array_equal(future.result(), local.predict_proba(X))


def test_result_is_correct_after_worker_is_killed_during_search(client, tmp_path):
    started, resume = tmp_path / "started", tmp_path / "resume"
    started.mkdir()

    def wait_and_compute_distance(a, b):
        if not resume.exists():
            (started / str(os.getpid())).touch()
            while not resume.exists():
                time.sleep(0.01)
        return np.abs(a - b).sum()

    rng = np.random.default_rng(0)
    X, y, queries = rng.integers(3, size=(240, 3)), rng.integers(4, size=240), np.eye(3)
    model = KNeighborsClassifier(metric=wait_and_compute_distance).fit(da.from_array(X, (30, 3)), y)
    future = client.compute(model.predict_proba(da.from_array(queries)))
    while not (worker_pids := [int(path.name) for path in started.iterdir()]):
        assert not future.done()
        time.sleep(0.01)
    assert worker_pids[0] in client.run(os.getpid).values()
    os.kill(worker_pids[0], getattr(signal, "SIGKILL", signal.SIGTERM))
    resume.touch()

    local = nearkin.KNeighborsClassifier(metric="manhattan").fit(X, y)
    assert_array_equal(future.result(), local.predict_proba(queries))
    assert_array_equal(model.kneighbors(queries), local.kneighbors(queries))
    client.wait_for_workers(2)
    assert worker_pids[0] not in client.run(os.getpid).values()
