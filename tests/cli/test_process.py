"""The command as a whole process: what it imports, and how it ends."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

NEARKIN = [sys.executable, "-m", "nearkin"]
PREDICT = [*NEARKIN, "predict", "loans.csv", "many.csv", "-k", "5"]
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "nearkin", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def write_new_rows(row_count):
    Path("many.csv").write_text("salary,debt\n" + "50000,0.3\n" * row_count)


def test_help_imports_no_numeric_library():
    modules = list_imported_modules("predict", "--help")
    assert "typer" in modules and not modules & {"numba", "polars", "numpy", "sklearn"}


def test_small_job_does_not_import_numba():
    modules = list_imported_modules("predict", "loans.csv", "applicants.csv", "-k", "5")
    assert "polars" in modules and not modules & {"numba", "scipy", "sklearn", "pandas", "rich"}


@requires_posix
def test_closed_pipe_exits_without_a_message():
    write_new_rows(3)
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(PREDICT, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert result.returncode == 1
    assert not any(word in result.stderr for word in ("Traceback", "Error", "nearkin:"))


@requires_posix
@pytest.mark.parametrize("output", ["out.csv", "out.xlsx", "out.parquet", "-"])
def test_a_full_disk_gets_one_line_and_leaves_no_file(working_directory, output):
    import resource

    write_new_rows(300)
    with Path("redirected").open("wb") as redirected:
        before = set(working_directory.iterdir())
        result = subprocess.run(
            [*PREDICT, "-o", output],
            stdout=redirected,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
        )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("nearkin: ")
    assert set(working_directory.iterdir()) == before


@requires_posix
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_the_old_output_and_leaves_nothing(
    working_directory, signal_number
):
    write_new_rows(1_000_000)
    Path("out.csv").write_text("old")
    before = set(working_directory.iterdir())
    with subprocess.Popen(
        [*PREDICT, "-o", "out.csv"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while set(working_directory.iterdir()) == before and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal_number)
        try:
            assert "Traceback" not in process.communicate(timeout=300)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + signal_number
    assert (set(working_directory.iterdir()), Path("out.csv").read_text()) == (before, "old")


@requires_posix
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_waits_for_no_thread(signal_number):
    script = f"""
import signal, sys, threading, time
from nearkin import cli
from nearkin.parallel import Executor

def run_slow_task():
    def work(_):
        signal.pthread_kill(threading.main_thread().ident, {signal_number})
        time.sleep(5)
        print("waited", file=sys.stderr)

    Executor(1).run_tasks(work, [0], short_tasks=False)

signal.signal(signal.SIGINT, signal.default_int_handler)
cli.COMMANDS = (run_slow_task,)
cli.main()
"""
    result = subprocess.run(
        [sys.executable, "-c", script, "run-slow-task"], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (128 + signal_number, "")
