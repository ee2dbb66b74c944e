"""Keywords, threads and processes in calls to a model."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin import InputError, parallel

TABLE = {"x": [0.5, 1.5, 7.5, 8.5], "y": ["a", "a", "b", "b"]}
METHODS = ["predict", "predict_proba", "answer", "evaluate"]


@pytest.fixture(scope="module")
def model():
    return nearkin.train(TABLE, k=1)


@pytest.mark.parametrize("keyword", ["group", "k", "no_such_keyword"])
@pytest.mark.parametrize(
    ("method", "arguments"),
    [*((name, []) for name in METHODS), *((name, [TABLE]) for name in [*METHODS, "explain"])],
)
def test_unknown_keyword_raises(model, method, arguments, keyword):
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{keyword}'"):
        getattr(model, method)(*arguments, **{keyword: 3})


@pytest.mark.parametrize("method", METHODS)
def test_read_option_without_a_table_raises(model, method):
    with pytest.raises(TypeError, match="missing is an option for reading a table"):
        getattr(model, method)(missing=-200)


@pytest.mark.parametrize("function", [nearkin.train, nearkin.load, nearkin.read_table])
def test_unknown_keyword_of_a_function_raises(function):
    with pytest.raises(TypeError, match="n_neighbors"):
        function(TABLE, n_neighbors=3)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_n_jobs_reaches_every_executor(loans, monkeypatch, tmp_path, n_jobs):
    thread_counts, initialize = [], parallel.Executor.__init__

    def record_thread_count(executor, *arguments, **keywords):
        initialize(executor, *arguments, **keywords)
        thread_counts.append(executor.thread_count)

    monkeypatch.setattr(parallel, "get_default_thread_count", lambda: 7)
    monkeypatch.setattr(parallel.Executor, "__init__", record_thread_count)
    table = loans(60)
    trained = nearkin.train(table, "repaid", n_jobs=n_jobs)
    trained.save(tmp_path / "model.nearkin")
    loaded = nearkin.load(tmp_path / "model.nearkin", n_jobs=n_jobs)
    for model in (pickle.loads(pickle.dumps(trained)), loaded):
        model.predict(table), model.answer(), model.evaluate(table), model.explain(table)[0]
    trained.evaluate()
    assert max(thread_counts) == n_jobs
    assert parallel.Executor().thread_count == 7


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2", True])
def test_invalid_n_jobs_raises(n_jobs):
    with pytest.raises(InputError, match="must be a nonzero integer"):
        nearkin.train(TABLE, n_jobs=n_jobs)


FORK_SCRIPT = """
import os, signal, sys
import nearkin

def run_forked(function):
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0
        return
    signal.alarm(60)
    try:
        print(function(), flush=True)
    except RuntimeError as error:
        print("spawn" in str(error), flush=True)
    os._exit(0)

path, train = sys.argv[1], nearkin.train
run_forked(lambda: train(path, k=1).predict(path).tolist())
model = train(path, k=1)
run_forked(lambda: model.predict({"x": [1.0, 8.0]}).tolist())
text_model = train({"x": ["red hat", "blue cap"], "y": ["a", "b"]}, text="x", k=1)
for function in (
    lambda: model.predict(path), model.evaluate, model.answer, text_model.predict,
    lambda: model.explain({"x": [1.0]})[0], lambda: train(path),
):
    run_forked(function)
print(model.predict(path).tolist())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_forked_child_predicts_or_raises_and_never_hangs(tmp_path):
    (path := tmp_path / "table.csv").write_text("x,y\n0.5,a\n8.5,b\n")
    command = [sys.executable, "-W", "ignore", "-c", FORK_SCRIPT, path]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines == ["['a', 'b']"] * 2 + ["True"] * 6 + ["['a', 'b']"]


LATE_IMPORT_SCRIPT = """
import os, signal, sys
import polars as pl

def read_forked():
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0
        return
    signal.alarm(60)
    import nearkin
    try:
        print(len(nearkin.read_table(sys.argv[1])), flush=True)
    except RuntimeError as error:
        print("spawn" in str(error), flush=True)
    os._exit(0)

read_forked()
pl.read_csv(sys.argv[1]).group_by("y").len()
read_forked()
import nearkin
read_forked()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_fork_is_detected_if_only_the_child_uses_nearkin(tmp_path):
    (path := tmp_path / "table.csv").write_text("x,y\n0.5,a\n8.5,b\n")
    command = [sys.executable, "-W", "ignore", "-c", LATE_IMPORT_SCRIPT, path]
    assert subprocess.check_output(command, text=True).split() == ["2", "True", "True"]


def test_k_can_be_a_small_numpy_integer():
    x = np.arange(300) / 7
    assert nearkin.train({"x": x, "y": x > 20}, k=np.uint8(3)).choices["k"] == 3


@pytest.mark.parametrize(
    "times", [[9, 8, 11, 10], ["Feb 2024", "Jan 2024", "May 2024", "Apr 2024"]]
)
def test_time_column_can_be_categorical(times):
    table = pd.DataFrame(TABLE | {"when": pd.Categorical(times)})
    data = nearkin.train(table, "y", k=1, time="when").state.data
    assert data.times[np.argsort(data.row_numbers)].tolist() == [1, 0, 3, 2]
