"""Process-wide settings that only the command may change. They save a third of a short run."""

import _thread
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer

lazy import pyarrow as pa

from steepest.cli.terminal import FIT_FAILED, INVALID_INPUT, print_message

GC_THRESHOLD = 1_000_000  # allocations
SIGNAL_RETRY_SECONDS = 0.05


@contextmanager
def configure_process() -> Iterator[None]:
    """Avoid garbage collections that traverse the imported modules, during the run and at exit."""
    gc.set_threshold(GC_THRESHOLD)
    # These signals raise SystemExit, so that temporary files are removed as after SIGINT.
    for name in "SIGTERM", "SIGHUP":
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    previous_hook = sys.unraisablehook

    def retry_signal(unraisable: sys.UnraisableHookArgs) -> None:
        """Python discards an exception in a finaliser or a C callback, as while Numba compiles."""
        match unraisable.exc_value:
            case KeyboardInterrupt():
                number = signal.SIGINT
            case SystemExit(code=int(status)) if status > 128:
                number = signal.Signals(status - 128)
            case _:
                previous_hook(unraisable)
                return
        Timer(SIGNAL_RETRY_SECONDS, _thread.interrupt_main, [number]).start()

    sys.unraisablehook = retry_signal
    try:
        with _report_output_errors():
            yield
    finally:
        sys.unraisablehook = previous_hook
        gc.freeze()


@contextmanager
def _report_output_errors() -> Iterator[None]:
    """Flush standard output, and end with one message if it cannot be written."""
    if sys.stdout is None:  # the descriptor is closed; a read-only one makes every write fail
        sys.stdout = open(os.open(os.devnull, os.O_RDONLY), "w")  # noqa: SIM115
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        if isinstance(error, BrokenPipeError):
            sys.exit(FIT_FAILED)
        if getattr(error.__context__, "code", None) != INVALID_INPUT:  # else it has been reported
            print_message("Error", f"standard output: {error.strerror}.", "bold red")
        sys.exit(INVALID_INPUT)


def initialize_arrow() -> None:
    """Run Arrow's first conversion with pandas hidden, since it would import pandas needlessly."""
    if "pandas" not in sys.modules and "pyarrow" not in sys.modules:
        sys.meta_path.insert(0, blocker := _PandasImportBlocker())
        try:
            pa.array([])
        finally:
            sys.meta_path.remove(blocker)


class _PandasImportBlocker:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
