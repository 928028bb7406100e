"""Start-up time of the command line, with and without compiled kernels."""

import os
from functools import partial
from tempfile import TemporaryDirectory

from benchmarks import ROOT
from benchmarks.commands import create_cli_job
from benchmarks.timing import format_duration, time_after_warmup, time_call

HEADER = "Case", "Time"
SALES_PATH = ROOT / "examples" / "sales.csv"
SALES_ARGUMENTS = "fit", SALES_PATH, "--target", "Revenue_Generation"


def create_cold_job():
    """Return a job that fits the sales example with an empty Numba cache."""
    job = create_cli_job(*SALES_ARGUMENTS)

    def run_with_empty_cache():
        with TemporaryDirectory() as directory:
            job(environment=os.environ | {"NUMBA_CACHE_DIR": directory})

    return run_with_empty_cache


def benchmark_command(*arguments):
    yield (job := create_cli_job(*arguments))
    yield (format_duration(time_after_warmup(job)),)


def benchmark_first_run():
    yield (job := create_cold_job())
    yield (format_duration(time_call(job)[0]),)


def list_cases(data):
    yield "`steepest --help`", partial(benchmark_command, "--help")
    yield "The sales example, first run", benchmark_first_run
    yield "The sales example, cached kernels", partial(benchmark_command, *SALES_ARGUMENTS)
