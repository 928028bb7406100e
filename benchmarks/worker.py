"""A persistent subprocess that runs functions on request. This module must run on Python 3.12."""

import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable
from typing import NamedTuple

from benchmarks import ROOT

_state = None  # in the subprocess: the value that `Worker.submit_state` created


class WorkerError(RuntimeError):
    """A function raised an exception in a worker, or the worker exited."""


class Worker:
    """A subprocess of the interpreter `python`, which exchanges pickles over pipes."""

    def __init__(self, python, environment=None):
        command, pipe = (
            [python, "-c", f"import {__name__} as m; m.serve_requests()"],
            subprocess.PIPE,
        )
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=ROOT, env=environment)

    def submit_call(self, function, *arguments):
        pickle.dump((function, arguments), self.process.stdin, protocol=5)
        self.process.stdin.flush()

    def submit_state(self, factory, *arguments):
        """Replace the worker's state with `factory(*arguments)`."""
        self.submit_call(_set_state, factory, arguments)

    def receive_result(self):
        try:
            succeeded, result = pickle.load(self.process.stdout)
        except EOFError:
            raise WorkerError(f"The worker exited with status {self.process.wait()}.") from None
        if not succeeded:
            raise WorkerError(result)
        return result

    def call_function(self, function, *arguments):
        self.submit_call(function, *arguments)
        return self.receive_result()

    def close(self):
        self.process.communicate()


class RemoteJob(NamedTuple):
    """A job that is built and timed in a worker, so that its time excludes all transfers."""

    worker: Worker
    build_job: Callable  # maps the worker's state to a job
    export_result: Callable  # maps the job's result to a picklable value

    def run_timer(self, timer, *arguments):
        """Return `timer(job, *arguments)` from the worker: the seconds and the exported result."""
        functions = timer, self.build_job, self.export_result
        return self.worker.call_function(_run_timer, *functions, arguments)


def _set_state(factory, arguments):
    global _state
    _state = None  # release the previous state before its replacement is allocated
    _state = factory(*arguments)


def _run_timer(timer, build_job, export_result, arguments):
    seconds, result = timer(build_job(_state), *arguments)
    return seconds, export_result(result)


def warm_up_allocator():
    """Raise glibc's adaptive mmap threshold to nearly its 32 MiB maximum, by freeing such a block.

    Until then, a library that allocates a large scratch buffer page-faults it on every call, so its
    time depends on what the process ran before.
    """
    bytes(31 * 2**20)


def serve_requests():
    """Answer requests from stdin until it closes. Libraries' output is redirected to stderr."""
    warm_up_allocator()
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)
        while sys.stdin.buffer.peek(1):
            replies.write(_answer_request(*pickle.load(sys.stdin.buffer)))
            replies.flush()
    _set_state(tuple, ())  # finalise the state before the interpreter shuts down


def _answer_request(function, arguments):
    try:
        return pickle.dumps((True, function(*arguments)), protocol=5)
    except Exception:
        return pickle.dumps((False, traceback.format_exc()))
