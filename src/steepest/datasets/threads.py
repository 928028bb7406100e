"""The thread pool for the kernels, which release the GIL."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, Token, copy_context
from functools import cache
from importlib import import_module
from itertools import chain, islice, pairwise

from threadpoolctl import LibController, ThreadpoolController
lazy from joblib import cpu_count


class _SharedState:
    """The state that the concurrent fits of a process share."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(256, "steepest")  # threads start on demand
        self.lock, self.fit_count = threading.Lock(), 0
        self.blas_thread_counts: dict[LibController, int] = {}  # to restore


_shared = _SharedState()
_is_threading_enabled = ContextVar("is_threading_enabled", default=True)
if hasattr(os, "register_at_fork"):  # a forked child inherits the pool but not its threads
    os.register_at_fork(after_in_child=lambda: _SharedState.__init__(_shared))


@cache
def _count_cores() -> int:
    try:
        return int(cpu_count())
    except RuntimeError:  # joblib cannot be imported after the main thread has returned
        return 1


@cache
def _find_blas_libraries() -> list[LibController]:
    import_module("scipy.linalg")  # SciPy bundles a second BLAS, which is found only once loaded
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def resolve_thread_count(n_jobs: int | None) -> int:
    """Interpret `n_jobs` as joblib does, except that None divides the cores among running fits."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _count_cores() + 1 + n_jobs)
    limit = os.environ.get("OMP_NUM_THREADS", "")  # joblib sets this in its worker processes
    core_count = min(_count_cores(), int(limit)) if limit.isdigit() else _count_cores()
    return max(1, core_count // max(1, _shared.fit_count))


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread while any fit runs.

    Its idle threads spin on cores that the pool needs, and its sums depend on its thread count.
    The count is process-wide, and other code may set it during a fit. So only a count that was
    lowered here is restored, and only if it is still 1.
    """
    with _shared.lock:
        for library in _find_blas_libraries():
            if (thread_count := library.num_threads or 1) != 1:
                _shared.blas_thread_counts[library] = thread_count
                library.set_num_threads(1)
        _shared.fit_count += 1
    try:
        yield
    finally:
        with _shared.lock:
            _shared.fit_count -= 1
            while _shared.blas_thread_counts and not _shared.fit_count:
                library, thread_count = _shared.blas_thread_counts.popitem()
                if library.num_threads == 1:
                    library.set_num_threads(thread_count)


def disable_threading() -> Token[bool]:
    """Return a context in which `map_ordered` is serial, for one of many concurrent tasks."""
    return _is_threading_enabled.set(False)


def split_range(stop: int, count: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(stop * i // count for i in range(count + 1))]


def map_ordered[T, R](
    task: Callable[[T], R],
    items: Iterable[T],
    consume: Callable[[R], object],
    n_jobs: int | None,
    max_threads: int = sys.maxsize,
) -> None:
    """Run `task` on every item, and pass the results to `consume` in input order.

    If several items fail, the error of the first in input order is raised.
    """
    if isinstance(items, Sized):
        count = len(items)
    else:
        head = deque(islice(items, 2))
        count = len(head) if len(head) < 2 else max_threads
        items = chain((head.popleft() for _ in range(len(head))), items)
    is_parallel = count > 1 and _is_threading_enabled.get()
    thread_count = min(count, max_threads, resolve_thread_count(n_jobs)) if is_parallel else 1
    if thread_count == 1:
        for item in items:
            consume(task(item))
        return
    queue = _OrderedWorkQueue(task, iter(items), consume)
    futures: list[Future[None]] = []
    try:
        futures.extend(_submit_workers(queue.run_worker, thread_count - 1))
        queue.run_worker()
    finally:
        queue.is_stopped = True  # after Ctrl-C, this stops the other threads too
        for future in futures:
            if not future.cancel():
                future.result()
    if queue.errors:
        raise queue.errors[min(queue.errors)]


def _submit_workers(worker: Callable[[], None], count: int) -> Iterator[Future[None]]:
    """Submit none after the main thread has returned, when Python shuts down all pools."""
    try:
        for _ in range(count):
            yield _shared.pool.submit(copy_context().run, worker)  # with NumPy's error state
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise


class _OrderedWorkQueue[T, R]:
    """A work queue whose threads, including the caller's, consume the results in input order.

    `Executor.map(buffersize=)` is slower on short tasks, because it creates a future for each item
    and blocks the calling thread.
    """

    def __init__(
        self, task: Callable[[T], R], items: Iterator[T], consume: Callable[[R], object]
    ) -> None:
        self.task, self.items, self.consume = task, items, consume
        self.input_lock, self.output_lock = threading.Lock(), threading.Lock()
        self.results: dict[int, R] = {}
        self.errors: dict[int, Exception] = {}
        self.input_index = self.output_index = 0
        self.is_stopped = False

    def run_worker(self) -> None:
        while not self.is_stopped:
            try:
                with self.input_lock:
                    index, self.input_index = self.input_index, self.input_index + 1
                    try:
                        item = next(self.items)
                    except StopIteration:
                        return
                self.results[index] = self.task(item)
                del item
                with self.output_lock:
                    while self.output_index in self.results:
                        index = self.output_index
                        self.consume(self.results.pop(index))
                        self.output_index += 1
            except Exception as error:
                self.errors[index], self.is_stopped = error, True
