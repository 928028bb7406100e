"""An executor on a Dask cluster, which schedules the tasks and recomputes a lost worker's."""

import asyncio
import io
import pickle
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any
from uuid import uuid4

import cloudpickle
import dask
import numpy as np
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker
from distributed.comm.core import CommClosedError
from distributed.utils import silence_logging_cmgr
from numba.core.dispatcher import Dispatcher

from steepest.datasets.partitions import Arguments, Consumer, Task
from steepest.datasets.threads import disable_threading

MAX_SAMPLE_BYTES = 2**23
MAX_INLINE_TASK_BYTES = 2**15  # a larger task is sent once per worker, not once per partition
GATHER_BATCH_SIZE = 64
CONNECT_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 1
NO_WORKERS_TIMEOUT_KEY = "distributed.scheduler.no-workers-timeout"
NO_WORKERS_TIMEOUT_SECONDS = 30  # unless that key is set


class DaskExecutor:
    is_local, max_resident_bytes = False, MAX_SAMPLE_BYTES

    def __init__(self, client: Client) -> None:
        self.client = client
        with self._translate_cluster_errors():
            self._had_workers = bool(client.nthreads())  # an adaptive cluster starts with none

    def run_tasks(self, task: Task, inputs: Iterable[Arguments], consume: Consumer) -> None:
        futures = self.persist_tasks(task, inputs)
        while futures:
            with self._translate_cluster_errors():
                results = self.client.sync(self._gather_results, futures[:GATHER_BATCH_SIZE])
            for result in results:
                consume(result)
            del futures[:GATHER_BATCH_SIZE]

    def persist_tasks(self, task: Task, inputs: Iterable[Arguments]) -> list[Future[Any]]:
        rows = [[x if isinstance(x, Future) else _Literal(x) for x in row] for row in inputs]
        if not rows:
            return []
        name = f"steepest-{uuid4().hex}"
        _KernelPickler(stream := io.BytesIO(), 5).dump(task)
        payload: object = stream.getvalue()
        keys, columns = [(name, index) for index in range(len(rows))], zip(*rows, strict=True)
        with self._translate_cluster_errors():
            if stream.tell() > MAX_INLINE_TASK_BYTES:
                # Unlike scattered data, a task's result is recomputed if its worker is lost.
                payload = self.client.submit(bytes, payload, key=f"task-{name}")
            return self.client.map(_run_task, [payload] * len(keys), *columns, key=keys)

    async def _gather_results(self, futures: list[Future[Any]]) -> list[object]:
        """`Client.gather`, which alone would wait indefinitely after the last worker is lost."""
        setting = dask.config.get(NO_WORKERS_TIMEOUT_KEY, None)
        timeout = parse_timedelta(setting or NO_WORKERS_TIMEOUT_SECONDS)
        deadline = time.monotonic() + timeout
        gathering = asyncio.ensure_future(self.client.gather(futures, asynchronous=True))
        try:
            while not (await asyncio.wait([gathering], timeout=POLL_INTERVAL_SECONDS))[0]:
                if await self.client.nthreads(asynchronous=True):
                    self._had_workers, deadline = True, time.monotonic() + timeout
                elif self._had_workers and time.monotonic() > deadline:
                    raise ConnectionError(
                        f"the last Dask worker was lost, and none joined within {timeout:g} s. To"
                        f" wait longer, set {NO_WORKERS_TIMEOUT_KEY} in Dask's configuration"
                    )
            self._had_workers = True
            return list(gathering.result())
        finally:
            if not gathering.done():  # cancelling it would orphan its subtasks, which log errors
                gathering.add_done_callback(lambda task: task.cancelled() or task.exception())
                for future in futures:
                    future.release()

    @contextmanager
    def _translate_cluster_errors(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise ConnectionError(
                "a task terminated each Dask worker that ran it. If they ran out of memory, use"
                " smaller files or blocks, or raise the workers' --memory-limit"
            ) from error
        except Exception as error:  # the type depends on the call that the disconnection interrupts
            is_cancelled = getattr(error, "reason", None) == "scheduler-connection-lost"
            if (
                is_cancelled
                or isinstance(error, CommClosedError)
                or self.client.status != "running"
            ):
                raise ConnectionError("the connection to the Dask scheduler was lost") from error
            raise


@contextmanager
def connect_to_scheduler(address: str) -> Iterator[DaskExecutor]:
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"--scheduler {address}: no Dask scheduler answers ({error}).") from None
    with silence_logging_cmgr("critical"), client:  # Dask would log a disconnection's tracebacks
        try:
            client.wait_for_workers(1, CONNECT_TIMEOUT_SECONDS)
        except TimeoutError:
            advice = f"Start some with `dask worker {address}`."
            raise ValueError(f"--scheduler {address} has no workers. {advice}") from None
        yield DaskExecutor(client)


class _Literal:
    """A wrapper that stops Dask from searching a list or a tuple for its keys and tasks."""

    def __init__(self, value: object) -> None:
        self.value = value


def _run_task(payload: bytes, *arguments: object) -> object:
    values = (x.value if isinstance(x, _Literal) else x for x in arguments)
    with disable_threading(), np.errstate(all="ignore"):  # the worker runs a task on each thread
        return pickle.loads(payload)(*values)


class _KernelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that refers to kernels by name. A copy would miss the cache and recompile."""

    def reducer_override(self, value: object) -> object:
        if isinstance(value, Dispatcher):
            return resolve_name, (f"{value.py_func.__module__}:{value.py_func.__name__}",)
        return super().reducer_override(value)
