"""The kernels' disk cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import steepest
from steepest.kernels.caching import compile_kernel

SALES_PATH = Path(__file__).parents[2] / "examples" / "sales.csv"


def start_fit(**variables):
    command = sys.executable, "-m", "steepest", "fit", SALES_PATH, "--target", "Revenue_Generation"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    overrides = {name: str(value) for name, value in variables.items()} | {"PYTHONUTF8": "1"}
    return subprocess.Popen(command, env=os.environ | overrides, **pipes)


def wait_for_stderr(process):
    stdout, stderr = process.communicate()
    assert (process.returncode, "89.67624" in stdout) == (0, True), stderr
    return stderr


@pytest.mark.slow
def test_concurrent_processes_populate_a_valid_cache(tmp_path):
    processes = [start_fit(NUMBA_CACHE_DIR=tmp_path) for _ in range(3)]
    assert "Compiling" in "".join(map(wait_for_stderr, processes))
    assert wait_for_stderr(start_fit(NUMBA_CACHE_DIR=tmp_path)) == ""


@pytest.mark.slow
def test_fit_without_writable_cache_directory_succeeds_and_names_the_variable(tmp_path):
    """A regular file at each cache path makes mkdir fail, even for root."""
    package = tmp_path / "steepest"
    shutil.copytree(steepest.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    (regular_file := package / "kernels" / "__pycache__").touch()
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"], regular_file)
    stderr = wait_for_stderr(start_fit(PYTHONPATH=tmp_path, NUMBA_CACHE_DIR="", **variables))
    assert "NUMBA_CACHE_DIR" in stderr or os.name == "nt"  # Windows ignores these variables


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def create_kernel():
    """Return a kernel with nothing compiled in memory, as a new process has."""

    @compile_kernel
    def double_value(value):
        return 2 * value

    return double_value


DAMAGES = {
    "truncated": lambda content, other: content[: len(content) // 2],
    "empty": lambda content, other: b"",
    "overwritten in the middle": lambda content, other: content[:400] + b"?" * 64 + content[464:],
    "of another signature": lambda content, other: other,
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_entry_is_compiled_again_and_replaced(cache_directory, damage):
    def count_cache_hits():
        kernel = create_kernel()
        assert (kernel(3), kernel(0.25)) == (6, 0.5)
        return kernel.stats.cache_hits.total()

    assert count_cache_hits() == 0
    contents = {path: path.read_bytes() for path in cache_directory.rglob("*.nbc")}
    for (path, content), other in zip(contents.items(), reversed(contents.values()), strict=True):
        path.write_bytes(damage(content, other))
    assert [count_cache_hits(), count_cache_hits()] == [0, 2]


def test_a_cache_that_becomes_unwritable_is_ignored(cache_directory):
    kernel = create_kernel()
    shutil.rmtree(cache_directory)
    cache_directory.touch()
    assert kernel(3) == 6


def test_a_disabled_compiler_is_named(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    with pytest.raises(ValueError, match="NUMBA_DISABLE_JIT"):
        create_kernel()(3)
