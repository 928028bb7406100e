"""Whole processes on CSV files, from interpreter start-up to the result."""

import json
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.commands import create_cli_job, create_script_job
from benchmarks.comparison import Comparison, compare_equal_work
from benchmarks.environments import PEER_PYTHON
from benchmarks.groups.startup import SALES_ARGUMENTS, SALES_PATH, create_cold_job
from benchmarks.linear_peers import build_linear_model
from benchmarks.objectives import compute_objective
from benchmarks.peers import is_available
from benchmarks.timing import time_after_warmup, time_call, time_interleaved

ROW_COUNT, COLUMN_COUNT = 2_000_000, 30
LOSS_RTOL = 1e-4
FRAME_LIBRARIES = "pandas", "polars"

FIT_SCRIPT = """
import json, pickle, sys, {library}
from sklearn.linear_model import LogisticRegression
table = {library}.read_csv(sys.argv[1])
model = LogisticRegression().fit(table[list(table.columns[:-1])], table["y"])
pickle.dump(model, open(sys.argv[2], "wb"))
print(json.dumps([*model.coef_[0], *model.intercept_]))
"""
PREDICT_SCRIPT = """
import pickle, sys, {library}
model, table = pickle.load(open(sys.argv[1], "rb")), {library}.read_csv(sys.argv[2])
proba = model.predict_proba(table[list(table.columns[:-1])])
columns = dict(prediction=proba.argmax(1), probability_0=proba[:, 0], probability_1=proba[:, 1])
{write_statement}
"""
WRITE_STATEMENTS = [
    ("pandas", "table.assign(**columns).to_csv(sys.argv[3], index=False)"),
    ("polars", "table.with_columns(**columns).write_csv(sys.argv[3])"),
    ("pandas", "pandas.DataFrame(columns).to_csv(sys.argv[3], index=False)"),
]
CLUSTER_SCRIPT = """
import sys, {library}
from sklearn import cluster, preprocessing
table = {library}.read_csv(sys.argv[1])
X = preprocessing.scale(table[list(table.columns[:-1])])
print(cluster.MiniBatchKMeans(20).fit(X).inertia_)
"""
SALES_SCRIPT = """
import sys, pandas
from sklearn.linear_model import LinearRegression
table = pandas.read_csv(sys.argv[1])
print(LinearRegression().fit(table[["Product_Sell"]], table["Revenue_Generation"]).coef_)
"""
VOWPAL_WABBIT_SCRIPT = """
import sys, vowpalwabbit
arguments = ["--data", sys.argv[1], "--loss_function", "logistic", "--quiet"]
model = vowpalwabbit.Workspace(arg_list=arguments)
print(model.get_weighted_examples())
model.finish()
"""


@contextmanager
def create_temporary_csv(data, row_count):
    """Yield a file's path, X and y. Values have four decimals: 450 MB for 2M rows."""
    X, y = data.make_classification(row_count, COLUMN_COUNT)
    with TemporaryDirectory() as directory:
        table = pl.DataFrame(X := X.round(4), [f"x{j}" for j in range(COLUMN_COUNT)], orient="row")
        table.with_columns(y=y).write_csv(path := Path(directory, "table.csv"), float_precision=4)
        yield path, X, y


def create_fit_jobs(path):
    """Return Steepest's, pandas's and Polars's jobs. Each saves a model named after it."""
    job = create_cli_job("fit", path, "--target", "y", "-o", path.with_name("steepest"), "--json")
    return job, *(
        create_script_job(FIT_SCRIPT.format(library=library), path, path.with_name(library))
        for library in FRAME_LIBRARIES
    )


def create_vowpal_wabbit_job(path, row_count):
    """Convert the file to Vowpal Wabbit's format, untimed, and check that it reads every row."""
    table = pl.read_csv(path, infer_schema=False)
    label = pl.when(pl.col("y") == "1").then(pl.lit("1 |")).otherwise(pl.lit("-1 |"))
    pairs = [pl.lit(f"{j}:") + pl.col(f"x{j}") for j in range(COLUMN_COUNT)]
    lines = table.select(pl.concat_str(label, *pairs, separator=" "))
    lines.write_csv(output_path := path.with_suffix(".vw"), include_header=False)
    job = create_script_job(VOWPAL_WABBIT_SCRIPT, output_path, python=PEER_PYTHON)
    if (example_count := float(job())) != row_count:
        raise AssertionError(f"Vowpal Wabbit read {example_count} rows; expected {row_count}.")
    return job


def benchmark_fit(data):
    with create_temporary_csv(data, ROW_COUNT) as (path, X, y):
        job, pandas_job, _ = jobs = [*create_fit_jobs(path)]
        yield job
        summary, peer_weights = json.loads(job()), json.loads(pandas_job())
        loss, peer_loss = (
            compute_objective(X, y, build_linear_model(np.array(weights)), "log_loss", alpha=0)
            for weights in ([*summary["coefficients"].values(), summary["intercept"]], peer_weights)
        )
        if not ((converged := summary["converged"]) and loss < peer_loss * (1 + LOSS_RTOL)):
            raise AssertionError(f"`steepest fit` ended with {converged=}, {loss=}, {peer_loss=}.")
        if is_available("Vowpal Wabbit"):
            jobs.append(create_vowpal_wabbit_job(path, len(y)))
        seconds, pandas_seconds, polars_seconds, *vw_times = time_interleaved(*jobs, round_count=3)
    note = f"with Polars {polars_seconds:.2f} s"
    yield Comparison(seconds, "pandas and scikit-learn", pandas_seconds, notes=(note,))
    for vw_seconds in vw_times:
        yield Comparison(seconds, "Vowpal Wabbit, one pass", vw_seconds, goal=1)


def benchmark_predict(data):
    """Each process writes the input table with a label and two probabilities appended."""
    with create_temporary_csv(data, ROW_COUNT) as (path, _, _):
        fit_job, *peer_fit_jobs = create_fit_jobs(path)
        fit_job()
        output_path = path.with_name("output.csv")
        yield (
            job := create_cli_job("predict", path.with_name("steepest"), path, "-o", output_path)
        )
        for warmup_job in *peer_fit_jobs, job:
            warmup_job()
        peer_jobs = [
            create_script_job(
                PREDICT_SCRIPT.format(library=library, write_statement=statement),
                path.with_name(library),
                path,
                output_path,
            )
            for library, statement in WRITE_STATEMENTS
        ]
        seconds, pandas_seconds, *other_times = time_interleaved(job, *peer_jobs, round_count=1)
    note = "with Polars {:.2f} s; pandas writing only the new columns {:.2f} s".format(*other_times)
    yield Comparison(seconds, "pandas and scikit-learn", pandas_seconds, notes=(note,))


def benchmark_cluster(data):
    with create_temporary_csv(data, ROW_COUNT // 2) as (path, _, _):
        yield (job := create_cli_job("cluster", path, "-k", 20, "--ignore", "y"))
        peer_jobs = {
            f"{name} and scikit-learn": create_script_job(CLUSTER_SCRIPT.format(library=name), path)
            for name in FRAME_LIBRARIES
        }
        yield compare_equal_work(job, peer_jobs)


def benchmark_sales_example():
    yield (job := create_cli_job(*SALES_ARGUMENTS))
    notes = (
        f"the first run, which compiles, {time_call(create_cold_job())[0]:.1f} s",
        f"`--help` {time_after_warmup(create_cli_job('--help')):.2f} s",
    )
    peer_jobs = {"pandas and scikit-learn": create_script_job(SALES_SCRIPT, SALES_PATH)}
    yield compare_equal_work(job, peer_jobs, goal=1).prepend_notes(*notes)


def list_cases(data):
    yield "steepest fit, the sales example", benchmark_sales_example
    yield "steepest fit, CSV of 2,000,000 x 30", partial(benchmark_fit, data)
    yield "steepest predict, CSV of 2,000,000 x 30", partial(benchmark_predict, data)
    yield "steepest cluster, CSV of 1,000,000 x 30", partial(benchmark_cluster, data)
