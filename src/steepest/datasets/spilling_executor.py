"""A local executor that spills partitions to a temporary directory."""

import errno
import mmap
import pickle
import weakref
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from threading import RLock
from typing import Self

import numpy as np

from steepest.datasets.partitions import Arguments, Consumer, Task
from steepest.datasets.threads import map_ordered

ALIGNMENT_BYTES = 64
BYTES_PER_THREAD = 10**8  # the peak memory of a thread that parses a chunk of a file


def serialize_buffers(value: object) -> list[memoryview]:
    """Return the pickle of `value`, followed by views of its arrays' out-of-band buffers."""
    buffers: list[pickle.PickleBuffer] = []
    header = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return [memoryview(header), *(buffer.raw() for buffer in buffers)]


def _deserialize_copy(buffers: list[memoryview]) -> object:
    return pickle.loads(buffers[0], buffers=[np.array(buffer) for buffer in buffers[1:]])


@dataclass(eq=False)
class _ResidentValue:
    value: object


class _SpilledValue:
    """A value in a file, which is memory-mapped only while a task uses it."""

    def __init__(self, path: Path, buffers: list[memoryview]) -> None:
        self.path, self.spans = path, list[slice]()
        weakref.finalize(self, _remove_file, path)
        with path.open("xb") as file:
            for buffer in buffers:
                file.write(bytes(-file.tell() % ALIGNMENT_BYTES))
                self.spans.append(slice(file.tell(), file.tell() + len(buffer)))
                file.write(buffer)

    @property
    def value(self) -> object:
        with self.path.open("rb") as file:
            mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        header, *buffers = (mapped[span] for span in self.spans)
        return pickle.loads(header, buffers=buffers)  # trusted: the directory is private


def _run_task(task: Task, arguments: Arguments) -> tuple[object, bool]:
    """Return the result, and whether to copy it: one view would keep a whole file mapped."""
    values = (x.value if isinstance(x, _ResidentValue | _SpilledValue) else x for x in arguments)
    return task(*values), any(isinstance(x, _SpilledValue) for x in arguments)


def _remove_file(path: Path) -> None:
    with suppress(OSError):  # Windows keeps a mapped file until the directory is removed
        path.unlink()


class SpillingExecutor:
    """An executor that keeps partitions in half of `memory` bytes, and the rest on disk.

    The other half is for running tasks and for a solver's samples.
    """

    is_local = True

    def __init__(self, memory: int, n_jobs: int | None = None) -> None:
        self.max_resident_bytes, self._free_bytes, self._n_jobs = memory // 6, memory // 2, n_jobs
        self._max_threads = max(2, memory // BYTES_PER_THREAD)
        self._directory: TemporaryDirectory[str] | None = None
        self._lock, self._file_numbers = RLock(), count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._directory:
            self._directory.cleanup()

    def run_tasks(self, task: Task, inputs: Iterable[Arguments], consume: Consumer) -> None:
        def compute_result(arguments: Arguments) -> object:
            result, needs_copy = _run_task(task, arguments)
            return _deserialize_copy(serialize_buffers(result)) if needs_copy else result

        map_ordered(compute_result, inputs, consume, self._n_jobs, self._max_threads)

    def persist_tasks(self, task: Task, inputs: Iterable[Arguments]) -> list[object]:
        def store_result(arguments: Arguments) -> object:
            return self.store_value(*_run_task(task, arguments))

        handles: list[object] = []
        map_ordered(store_result, inputs, handles.append, self._n_jobs, self._max_threads)
        return handles

    def store_value(self, value: object, needs_copy: bool = False) -> object:
        """Return a handle that a task receives as `value`."""
        buffers = serialize_buffers(value)
        if self._reserve_memory(byte_count := sum(map(len, buffers))):
            handle = _ResidentValue(_deserialize_copy(buffers) if needs_copy else value)
            weakref.finalize(handle, self._reserve_memory, -byte_count)
            return handle
        try:
            return _SpilledValue(self._create_path(), buffers)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            message = (
                "the disk is full, and rows that exceed the memory limit are spilled there. Free"
                " some space, set TMPDIR to a directory on a larger disk, or raise --memory"
            )
            raise OSError(error.errno, message, gettempdir()) from None

    def _reserve_memory(self, byte_count: int) -> bool:
        with self._lock:
            is_available = byte_count <= self._free_bytes
            self._free_bytes -= byte_count * is_available
            return is_available

    def _create_path(self) -> Path:
        with self._lock:
            if not self._directory:
                self._directory = TemporaryDirectory(prefix="steepest-", ignore_cleanup_errors=True)
            return Path(self._directory.name, str(next(self._file_numbers)))
