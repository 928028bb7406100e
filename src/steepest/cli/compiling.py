"""The notice that a run is slow because Numba is compiling."""

from threading import Lock

from numba.core.event import Event, Listener

from steepest.cli.terminal import print_message
from steepest.kernels.caching import UNCACHED_KERNELS


class CompilingNotice(Listener):
    """A listener for the "numba:compile" event, which a cached kernel does not raise."""

    def __init__(self) -> None:
        self._once = Lock()  # kernels also compile in worker threads

    def on_start(self, event: Event) -> None:
        if self._once.acquire(blocking=False):
            caching = "and later runs reuse the result"
            if UNCACHED_KERNELS:
                caching = "in every run until NUMBA_CACHE_DIR names a writable directory"
            print_message("Compiling", f"this takes some seconds, {caching}.")

    def on_end(self, event: Event) -> None:
        pass
