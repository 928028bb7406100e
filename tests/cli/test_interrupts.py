"""Signals and a full disk in a subprocess that has spilled rows to the temporary directory."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and file size limits")


@pytest.fixture
def start_fit(tmp_path, temporary_directory):
    """Start a fit that cannot finish, and check afterwards that its output file is unchanged."""
    table, model = tmp_path / "table.csv", tmp_path / "model"
    rows = np.random.default_rng(0).normal(size=(60_000, 4))
    np.savetxt(table, rows, "%.4f", ",", header="a,b,c,y", comments="")
    model.write_bytes(b"the old model")

    @contextmanager
    def start_process(setup_code=""):
        program = f"import signal; signal.signal(2, signal.default_int_handler); {setup_code}"
        long_run_flags = "--learning-rate", "0.001", "--epochs", "100000000", "--memory", "1MB"
        command = sys.executable, "-c", program + "from steepest.cli import main; main()"
        arguments = "fit", table, "--target", "y", "-o", model, *long_run_flags
        with subprocess.Popen([*command, *arguments], stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    yield start_process
    assert model.read_bytes() == b"the old model"
    assert {path.name for path in tmp_path.rglob("*")} == {"table.csv", "model", "temporary"}


@pytest.mark.parametrize(("name", "is_in_finalizer"), [("SIGINT", False), ("SIGTERM", True)])
def test_signal_removes_temporary_files(start_fit, temporary_directory, name, is_in_finalizer):
    """SIGUSR1 raises the signal in a finaliser, where Python discards its handler's exception."""
    number = getattr(signal, name)
    finalizer = f"weakref.finalize(set(), signal.raise_signal, {number})"
    setup_code = f"import weakref; signal.signal(signal.SIGUSR1, lambda *_: {finalizer}); "
    with start_fit(setup_code) as process:
        while process.poll() is None and not list(temporary_directory.glob("*/*")):
            time.sleep(0.05)
        time.sleep(1)
        process.send_signal(signal.SIGUSR1 if is_in_finalizer else number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number


def test_full_disk_exits_with_one_message(start_fit, temporary_directory):
    with start_fit("import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (9000, 9000)); ") as process:
        message = process.communicate(timeout=60)[1].splitlines()[-1]
    assert message.startswith(f"Error: {temporary_directory}: the disk is full")
    assert process.returncode == 2
