"""The executor, and the limits on its default number of threads."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from fake_cgroups import mount_cgroups
from threadpoolctl import threadpool_limits

from nearkin import NearestNeighbors, thread_limits
from nearkin.parallel import Executor, limit_threads


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(thread_limits, "_get_cpu_quota", thread_limits._get_cpu_quota.__wrapped__)
    mount_cgroups(monkeypatch, tmp_path, "", {})


def run_program(program, **variables):
    """Return the words that `program` prints in a process that has eight cores and no quota."""
    environment = {name: value for name, value in os.environ.items() if "_THRE" not in name}
    prelude = """
def print_thread_count():
    from nearkin import parallel, thread_limits
    thread_limits._get_cpu_quota = lambda: None
    print(parallel.Executor().thread_count)
"""
    command = [sys.executable, "-X", "cpu_count=8", "-c", prelude + program]
    result = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def create_v1_files(quota, group="cpu"):
    return {f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/a/b", {"a/cpu.max": "150000 50000", "a/b/cpu.max": "500000 100000"}, 3),
        ("3:cpu,cpuacct:/docker/abc", create_v1_files(400_000), 4),
        ("3:cpu:/job\n2:cpuset:/", create_v1_files(-1) | create_v1_files(200_000, "cpu/job"), 2),
        ("3:cpu:/", create_v1_files(-1), 8),
    ],
)
def test_thread_count_follows_cpu_quota(membership, files, expected, monkeypatch, tmp_path):
    mount_cgroups(monkeypatch, tmp_path, membership, files)
    assert Executor().thread_count == expected
    assert Executor(-2).thread_count == max(expected - 1, 1)
    assert Executor(5).thread_count == 5


@pytest.mark.parametrize(("value", "expected"), [("3", 3), ("4,2", 4), ("0", 8), ("x", 8)])
def test_thread_count_follows_omp_num_threads(value, expected, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert Executor().thread_count == expected


@pytest.mark.parametrize(("user_api", "expected"), [(None, 3), ("openmp", 3), ("blas", 8)])
def test_thread_count_follows_threadpool_limits(user_api, expected):
    with threadpool_limits(3, user_api):
        with threadpool_limits(1):
            assert (Executor().thread_count, Executor(5).thread_count) == (1, 5)
        assert Executor().thread_count == expected
    assert Executor().thread_count == 8


def test_search_under_threadpool_limit_runs_on_calling_thread():
    thread_ids = set()

    def compute_distance(a, b):
        thread_ids.add(threading.get_ident())
        return abs(a[0] - b[0])

    rows = np.arange(200.0)[:, None]
    with threadpool_limits(1):
        NearestNeighbors(metric=compute_distance).fit(rows).kneighbors(rows)
    assert thread_ids == {threading.get_ident()}


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, NumPy must be imported first")
def test_threadpool_limits_apply_before_any_submodule_is_imported():
    program = """
import nearkin, threadpoolctl
with threadpoolctl.threadpool_limits(2):
    print_thread_count()
print_thread_count()
"""
    assert run_program(program) == ["2", "8"]


@pytest.mark.parametrize(
    ("imports", "variables", "expected"),
    [("import nearkin", {}, "8"), ("", {}, "8"), ("", {"OMP_NUM_THREADS": "1"}, "1")],
)
def test_dask_client_limits_only_its_workers(imports, variables, expected):
    program = f"""
{imports}
from distributed import Client
def get_thread_count():
    from nearkin.parallel import Executor
    return Executor().thread_count
scheduler = dict(dashboard=False, dashboard_address="127.0.0.1:0")
with Client(
    n_workers=1, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=scheduler
) as client:
    print_thread_count()
    print(client.submit(get_thread_count).result())
print_thread_count()
"""
    assert run_program(program, **variables) == [expected, "1", expected]


@pytest.mark.parametrize("count", [0, 1, 19, 20, 1001])
def test_run_chunks_covers_range_exactly_once(count):
    chunks = []
    Executor(3).run_chunks(chunks.append, count, 10)
    assert sorted(index for chunk in chunks for index in range(count)[chunk]) == list(range(count))


def test_run_tasks_raises_exception_of_task():
    with pytest.raises(ZeroDivisionError):
        Executor(3).run_tasks(lambda task: 1 / task, [2, 1, 0, 3])


def test_nested_executor_is_serial():
    counts = []
    Executor(2).run_tasks(lambda _: counts.append(Executor(4).thread_count), range(4))
    assert counts == [1] * 4


def test_limit_threads_sets_default_n_jobs_within_block():
    with limit_threads(3), limit_threads(None):
        assert (Executor().thread_count, Executor(5).thread_count) == (3, 5)
    assert Executor().thread_count == 8
