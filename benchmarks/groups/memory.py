"""Files larger than `--memory`: time and peak memory, against a limit that holds all the data."""

import json
import signal
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.commands import create_cli_job, run_python

MEMORY_LIMITS = "512MB", "16GB"
HEADER = "Case", *(f"`--memory {x}`" for x in MEMORY_LIMITS), "Ratio of times", "Results differ by"
INTERRUPT_DELAYS_SECONDS = np.linspace(0.5, 2.2, 8)
FIT_TEMPLATE = "fit {}/*.parquet --target y --json"
# A child inherits its parent's peak RSS, so a small intermediate process starts the command.
MONITOR_SCRIPT = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
stdout = subprocess.check_output([sys.executable, "-m", "steepest", *sys.argv[1:]])
unit = 1 if sys.platform == "darwin" else 1024
peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit
print(json.dumps([time.perf_counter() - start, peak_bytes, json.loads(stdout or "{}")]))
"""


@cache
def write_parquet_files(data):
    """Return a `TemporaryDirectory` of ten files sorted by label, and a 10% `sample` of them."""
    X, y = data.make_classification(10_000_000, 30, raw=True)
    table = pl.DataFrame(X, [f"x{j}" for j in range(30)], orient="row").with_columns(y=y).sort("y")
    directory = TemporaryDirectory()
    for index, part in enumerate(table.iter_slices(len(y) // 10)):
        part.write_parquet(Path(directory.name, f"{index}.parquet"), compression="snappy")
    table.gather_every(10).write_parquet(Path(directory.name, "sample"), compression="snappy")
    return directory


def write_libsvm_file(path, X, y):
    row_indices = np.arange(len(y)).repeat(np.diff(X.indptr))
    pairs = pl.DataFrame({"row": row_indices, "key": X.indices})
    pairs = pairs.select("row", pair=pl.format("{}:{}", "key", pl.Series(X.data.round(4))))
    lines = pairs.group_by("row", maintain_order=True).agg(pl.col("pair").str.join(" "))
    lines = lines.select(pl.Series(y), "pair")
    lines.write_csv(path, include_header=False, separator=" ", quote_style="never")


def measure_command(arguments, round_count):
    """Return the minimum time, the maximum peak RSS, and the objective, inertia or AUC."""
    runs = [json.loads(run_python("-c", MONITOR_SCRIPT, *arguments)) for _ in range(round_count)]
    times, peaks, (summary, *_) = zip(*runs, strict=True)
    value = (
        summary.get("objective") or summary.get("inertia") or summary.get("metrics", {}).get("auc")
    )
    return min(times), max(peaks), value


def benchmark_command(arguments, round_count):
    yield create_cli_job(*arguments, "--memory", MEMORY_LIMITS[0])
    runs = [measure_command([*arguments, "--memory", x], round_count) for x in MEMORY_LIMITS]
    (seconds, _, value), (reference_seconds, _, reference) = runs
    cells = [f"{run_seconds:.1f} s, {peak / 1e6:,.0f} MB" for run_seconds, peak, _ in runs]
    if value is None:
        difference = ""
    else:
        difference = "0" if value == reference else f"{abs(value / reference - 1):.0e}"
    yield *cells, f"{seconds / reference_seconds:.2f}", difference


def expand_command(data, template):
    """Split a command line, replacing `{}` with the directory of the Parquet files."""
    return [word.format(write_parquet_files(data).name) for word in template.split()]


def benchmark_parquet(data, template, round_count):
    if "{}/model" in template:
        create_cli_job(*expand_command(data, f"{FIT_TEMPLATE} -o {{}}/model"))()
    yield from benchmark_command(expand_command(data, template), round_count)


def benchmark_libsvm(data, row_count):
    with TemporaryDirectory() as directory:
        write_libsvm_file(path := Path(directory, "svm"), *data.make_documents(row_count, 100_000))
        yield from benchmark_command(["fit", path, "--json"], 2)


def measure_interrupt_latency(arguments, delay):
    """Return the seconds from SIGINT, sent after `delay` seconds, to the process's exit."""
    with subprocess.Popen(
        [sys.executable, "-m", "steepest", *arguments],
        # A background process inherits an ignored SIGINT.
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        time.sleep(delay)
        start = time.perf_counter()
        process.send_signal(signal.SIGINT)
    return time.perf_counter() - start


def benchmark_interrupt(data):
    measurements = [
        partial(measure_interrupt_latency, expand_command(data, f"{FIT_TEMPLATE} --memory {limit}"))
        for limit in MEMORY_LIMITS
    ]
    yield partial(measurements[0], INTERRUPT_DELAYS_SECONDS[0])  # its time includes the delay
    latencies = [max(map(measure, INTERRUPT_DELAYS_SECONDS)) for measure in measurements]
    yield *(f"{seconds:.2f} s" for seconds in latencies), "", ""


def list_cases(data):
    for name, template, round_count in [
        ("`fit`, Parquet, 1M x 30", "fit {}/sample --target y --json", 3),
        ("`fit`, ten Parquet files, 10M x 30", f"{FIT_TEMPLATE} -o {{}}/output.model", 3),
        ("The same, 3 epochs of batches of 256", f"{FIT_TEMPLATE} --batch-size 256 --epochs 3", 2),
        ("`cluster -k 20`", "cluster {}/*.parquet -k 20 --ignore y --json", 3),
        ("`evaluate`", "evaluate {}/model {}/*.parquet --json", 2),
        ("`predict`", "predict {}/model {}/*.parquet -o {}/output.pq", 1),
    ]:
        yield name, partial(benchmark_parquet, data, template, round_count)
    yield "Ctrl-C in the 10M fit, slowest of 8", partial(benchmark_interrupt, data)
    for row_count in 200_000, 2_000_000:
        name = f"`fit`, LIBSVM, {row_count / 1e6:g}M x 100k, 50 a row"
        yield name, partial(benchmark_libsvm, data, row_count)
