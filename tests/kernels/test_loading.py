"""Kernels load from the package or from a cache, whatever state the machine is in."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import nearkin
from nearkin.kernels.loader import get_target
from nearkin.kernels.targets import list_host_targets

# The kernel that is quickest to compile.
CALL_KERNEL = """
import numpy as np
from nearkin.kernels.deduplicate import link_duplicates
next_rows = np.full(3, -1)
link_duplicates(np.array([0, 1, 0]), next_rows)
assert next_rows.tolist() == [2, -1, -1]
"""
PREDICT = """
import numpy as np, nearkin
rows = np.random.default_rng(0).random((3000, 20))
model = nearkin.KNeighborsClassifier(1).fit(rows, np.arange(3000))
assert (model.predict(rows) == np.arange(3000)).all()
"""
REMOVE_PASSWD_ENTRY = """
import pwd
def raise_key_error(uid): raise KeyError(uid)
pwd.getpwuid = raise_key_error
"""
NO_HOME = {"HOME": None, "XDG_CACHE_HOME": None, "NUMBA_CACHE_DIR": None}


def run_python(code, cwd=None, **overrides):
    """Run `code`, which must succeed, and return its stderr. None unsets a variable."""
    environment = {
        name: str(value) for name, value in (os.environ | overrides).items() if value is not None
    }
    process = subprocess.run(
        [sys.executable, "-c", code], env=environment, cwd=cwd, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stderr


def format_notice(outcome="once", target=None):
    return f"nearkin: compiling kernels for {(target or get_target()).directory_name} ({outcome})\n"


@pytest.fixture
def unpackaged(tmp_path):
    """The environment of a copy of the package that has no object code, and an empty cache."""
    ignore = shutil.ignore_patterns("objects")
    shutil.copytree(Path(nearkin.__file__).parent, tmp_path / "nearkin", ignore=ignore)
    return {
        "PYTHONPATH": tmp_path,
        "NUMBA_CACHE_DIR": tmp_path / "cache",
        "NEARKIN_INSTRUCTIONS": get_target().name,
    }


def test_installed_package_predicts_without_numba_and_writes_nothing(tmp_path):
    code = PREDICT + "import sys; assert not {'numba'} & set(sys.modules)"
    assert run_python(code, **NO_HOME | {"HOME": tmp_path}) == ""
    assert list(tmp_path.iterdir()) == []


def test_importing_the_package_imports_no_library():
    run_python("import sys, nearkin; assert not {'numpy', 'llvmlite'} & set(sys.modules)")


def test_installed_package_needs_no_home_or_passwd_entry():
    assert run_python(REMOVE_PASSWD_ENTRY + PREDICT, **NO_HOME) == ""


def test_compiling_needs_no_home_or_passwd_entry(unpackaged, tmp_path):
    (working_directory := tmp_path / "cwd").mkdir()
    stderr = run_python(
        REMOVE_PASSWD_ENTRY + CALL_KERNEL, working_directory, **unpackaged | NO_HOME
    )
    assert stderr == format_notice("set NUMBA_CACHE_DIR to keep the result")
    assert list(working_directory.iterdir()) == []


def test_concurrent_processes_fill_one_cache_for_later_ones(unpackaged):
    with ThreadPoolExecutor(2) as pool:
        outputs = set(pool.map(lambda _: run_python(CALL_KERNEL, **unpackaged), range(2)))
    assert outputs - {""} == {format_notice()}
    assert run_python(CALL_KERNEL, **unpackaged) == ""


def test_corrupt_cache_file_is_a_miss_and_is_replaced(unpackaged):
    run_python(CALL_KERNEL, **unpackaged)
    (path,) = unpackaged["NUMBA_CACHE_DIR"].rglob("*.bin")
    original = path.read_bytes()
    for corrupt in (original[: len(original) // 2], bytes(len(original))):
        path.write_bytes(corrupt)
        assert run_python(CALL_KERNEL, **unpackaged) == format_notice()
        assert path.read_bytes() == original


def test_failed_cache_write_leaves_no_file_and_the_call_succeeds(unpackaged):
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    stderr = run_python(limit_file_size + CALL_KERNEL, PYTHONDONTWRITEBYTECODE=1, **unpackaged)
    assert stderr == format_notice()
    assert not [path for path in unpackaged["NUMBA_CACHE_DIR"].rglob("*") if path.is_file()]


def test_unwritable_cache_directory_is_reported_and_the_call_succeeds(unpackaged):
    unpackaged["NUMBA_CACHE_DIR"].touch()  # Not even root can create a directory inside a file.
    stderr = run_python(CALL_KERNEL, **unpackaged)
    assert stderr == format_notice("set NUMBA_CACHE_DIR to keep the result")


@pytest.mark.skipif(len(list_host_targets()) < 2, reason="this CPU supports only one target")
def test_two_cpu_types_share_one_cache(unpackaged):
    targets = list_host_targets()[0], list_host_targets()[-1]
    for is_first_run in (True, False):
        for target in targets:
            stderr = run_python(CALL_KERNEL, **unpackaged | {"NEARKIN_INSTRUCTIONS": target.name})
            assert stderr == (format_notice(target=target) if is_first_run else "")


def test_only_an_edit_to_a_dependency_recompiles(unpackaged, tmp_path):
    run_python(CALL_KERNEL, **unpackaged)
    for module, expected in [("tally.py", ""), ("metric_spec.py", format_notice())]:
        with (tmp_path / "nearkin/kernels" / module).open("a") as file:
            file.write("\n")
        assert run_python(CALL_KERNEL, **unpackaged) == expected


def test_numba_disable_jit_has_no_effect(unpackaged):
    assert run_python(PREDICT, NUMBA_DISABLE_JIT=1) == ""
    assert run_python(CALL_KERNEL, NUMBA_DISABLE_JIT=1, **unpackaged) == format_notice()


def test_numba_compiles_a_generated_function_after_a_search():
    code = """
import numba
namespace = {}
exec("def add_one(x): return x + 1", namespace)
assert numba.njit(namespace["add_one"])(1) == 2
"""
    assert run_python(PREDICT + code + PREDICT) == ""


def test_bounds_checks_raise_index_error(unpackaged):
    code = """
import pytest
with pytest.raises(IndexError, match="link"):
    link_duplicates(np.array([0, 5]), np.full(2, -1))
"""
    run_python(CALL_KERNEL + code, NEARKIN_CHECK_BOUNDS=1, **unpackaged)
