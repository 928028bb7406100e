"""Compare splines and interactions with boosting: `python -m benchmarks.splines_sweep --help`.

Times are CPU seconds on one thread. The peers run in a Python 3.12 environment, and their results
are cached, because the explainable boosting machine takes minutes for each table.
"""

import argparse
import json
import os
import resource
import sys
import time
import warnings
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.boosting_peers import TABLES, load_split, measure_peer
from benchmarks.environments import CACHE_DIRECTORY, PEER_PYTHON, build_process_environment
from benchmarks.worker import Worker
from steepest import fit_table

ADDITIVE = {"splines": True, "interactions": "auto"}
PEERS = "EBM", "LightGBM"
FILE_ROWS = 250_000


def measure_steepest(split, **options):
    task, start = "classification" if split.is_classification else "regression", time.process_time()
    model = fit_table(split.training, split.target, task=task, threads=1, **options)
    seconds = time.process_time() - start
    return split.compute_loss(model), seconds


def compare_tables(arguments):
    cache = json.loads(arguments.cache.read_text()) if arguments.cache.exists() else {}
    worker = (
        Worker(arguments.peer_python, os.environ | {"OMP_NUM_THREADS": "1"})
        if arguments.peers
        else None
    )
    ratios = {name: [] for name in ("linear", *PEERS)}
    print("| Table | Rows | Loss | Time | / linear | / EBM | / LightGBM |\n" + "|---" * 7 + "|")
    for name in arguments.tables:
        measure_steepest(load_split(name, 100), **ADDITIVE)  # loads the kernels
        row_count = len(load_split(name).training)
        for size in (size for size in arguments.sizes if size < row_count):
            split = load_split(name, size or None)
            loss, seconds = measure_steepest(split, **ADDITIVE)
            results, cells = {"linear": measure_steepest(split)}, []
            for peer in PEERS:
                if (
                    key := f"{peer}|{name}|{size or 'all'}"
                ) not in cache and peer in arguments.peers:
                    cache[key] = worker.call_function(measure_peer, peer, name, size or None)
                    arguments.cache.write_text(json.dumps(cache))
                results[peer] = cache.get(key)
            for peer, result in results.items():
                ratios[peer] += [loss / result[0]] if result else []
                cells.append(
                    f"{loss / result[0]:.3f}, in {result[1]:.3g} s" if result else "not run"
                )
            cells = name, f"{len(split.training):,}", f"{loss:.4g}", f"{seconds:.2g} s", *cells
            print(f"| {' | '.join(cells)} |", flush=True)
    for peer, values in filter(lambda item: item[1], ratios.items()):
        print(f"/ {peer}: geometric mean {geometric_mean(values):.3f}, maximum {max(values):.3f}")
    if worker:
        worker.close()


def write_rows(path, seed):
    """Write 16 numbers and 4 categories, with curves and two interactions."""
    rng = np.random.default_rng(seed)
    X, codes = rng.normal(size=(16, FILE_ROWS)), rng.integers(0, 8, (4, FILE_ROWS))
    score = np.sin(2 * X[:6]).sum(axis=0) + X[6] * X[7] + X[8] * (codes[0] < 3) + codes[1] / 4 - 1
    columns = {f"x{j}": values for j, values in enumerate(X)}
    columns |= {f"c{j}": pa.array([*"abcdefgh"]).take(values) for j, values in enumerate(codes)}
    parquet.write_table(pa.table(columns | {"y": score > rng.logistic(size=FILE_ROWS)}), path)


def measure_large_fit(pattern, memory):
    start = time.process_time()
    model = fit_table(pattern, "y", memory=memory, **ADDITIVE)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return (
        f"{model.rows:,} rows: {time.process_time() - start:.1f} s, {peak_bytes / 1e6:,.0f} MB,"
        f" {len(model.terms):,} terms, {len(model.history) - 1} epochs. {model.message}"
    )


def measure_scaling(arguments):
    from benchmarks.splines_sweep import measure_large_fit  # a worker cannot import `__main__`

    for millions in arguments.millions:
        with TemporaryDirectory() as directory:
            for index in range(round(millions * 1e6 / FILE_ROWS)):
                write_rows(Path(directory, f"{index}.parquet"), index)
            worker = Worker(sys.executable, build_process_environment())
            print(
                worker.call_function(measure_large_fit, f"{directory}/*.parquet", arguments.memory),
                flush=True,
            )
            worker.close()


def run_command():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument(
        "--sizes", nargs="+", type=int, default=[200, 1000, 3000, 0], help="0 is all"
    )
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=PEERS, help="to run if not cached"
    )
    parser.add_argument("--peer-python", default=PEER_PYTHON)
    parser.add_argument("--cache", type=Path, default=CACHE_DIRECTORY / "boosting.json")
    parser.add_argument(
        "--millions", nargs="+", type=float, help="of rows, to measure scaling instead"
    )
    parser.add_argument("--memory", help="the limit for --millions")
    arguments = parser.parse_args()
    arguments.cache.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # on unseen levels
        (measure_scaling if arguments.millions else compare_tables)(arguments)


if __name__ == "__main__":
    run_command()
