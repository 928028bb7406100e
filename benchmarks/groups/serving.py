"""Scoring with a table model, against a scikit-learn pipeline of the same terms."""

import runpy
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import steepest
from benchmarks.commands import create_cli_job, run_python
from benchmarks.comparison import compare_equal_work

LEVEL_COUNTS, NUMBER_COUNT = (2, 4, 8, 20, 50, 200), 9
TRAINING_ROWS = 20_000
MIN_AGREEMENT = 0.95  # of the two libraries' predictions, whose penalties differ
IMPORT_SCRIPT = """
import runpy, sys, time
start = time.perf_counter()
runpy.run_path(sys.argv[1])
print(time.perf_counter() - start)
"""


def make_customers(data, row_count):
    """Return 15 columns: numbers, of which 3% are missing, and Zipf levels as text."""
    rng, columns, scores = np.random.default_rng(data.seed), {}, np.zeros(row_count)
    effects = np.random.default_rng(0)
    for j in range(NUMBER_COUNT):
        scores += effects.normal() * (values := rng.normal(size=row_count))
        values[rng.random(row_count) < 0.03] = np.nan
        columns[f"number{j}"] = (values * 10 ** (j % 4)).round(4)
    for j, count in enumerate(LEVEL_COUNTS):
        weights = 1 / np.arange(1, count + 1)
        codes = rng.choice(count, row_count, p=weights / weights.sum())
        scores += effects.normal(size=count)[codes] / 2
        columns[f"factor{j}"] = pd.Series([f"level {i}" for i in range(count)]).array[codes]
    return pd.DataFrame(columns), (scores > rng.logistic(size=row_count)).astype(int)


@cache
def fit_models(data):
    X, y = make_customers(data, TRAINING_ROWS)
    transformer = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), list(X.columns[:NUMBER_COUNT])),
        (OneHotEncoder(handle_unknown="ignore"), list(X.columns[NUMBER_COUNT:])),
    )
    pipeline = make_pipeline(transformer, LogisticRegression(max_iter=1000)).fit(X, y)
    model = steepest.fit_table(X.assign(y=y), "y")
    if (
        agreement := np.mean(model.predict(X.fillna(0)) == pipeline.predict(X.fillna(0)))
    ) < MIN_AGREEMENT:
        raise AssertionError(f"The two models agree on only {agreement:.1%} of the rows.")
    return model, pipeline


def create_pipeline_jobs(data, records):
    """The pipeline needs a data frame, so building one is part of its job."""
    pipeline = fit_models(data)[1]
    return {"scikit-learn": lambda: pipeline.predict(pd.DataFrame(records))}


def benchmark_exported_module(data):
    (row,) = records = make_customers(data, 1)[0].to_dict("records")
    with TemporaryDirectory() as directory:
        steepest.export_model(fit_models(data)[0], path := Path(directory, "model.py"))
        yield (job := partial(runpy.run_path(path)["predict"], row))
        seconds = min(float(run_python("-c", IMPORT_SCRIPT, path)) for _ in range(3))
    comparison = compare_equal_work(job, create_pipeline_jobs(data, records), goal=100)
    yield comparison.prepend_notes(f"imports in {seconds * 1000:.0f} ms, without cached bytecode")


def benchmark_records(data, row_count):
    records = make_customers(data, row_count)[0].to_dict("records")
    yield (job := partial(fit_models(data)[0].predict, records if records[1:] else records[0]))
    yield compare_equal_work(job, create_pipeline_jobs(data, records), goal=5)


def benchmark_frame(data, dtype):
    frame, _ = make_customers(data, data.scale_size(1_000_000))
    frame = frame.astype(dict.fromkeys(frame.columns[NUMBER_COUNT:], dtype))
    job, peer_job = (partial(model.predict, frame) for model in fit_models(data))
    yield job
    yield compare_equal_work(job, {"scikit-learn": peer_job}, goal=3)


def benchmark_explanations(data):
    with TemporaryDirectory() as name:
        model, table, output = (Path(name, file) for file in ("model", "table.csv", "output.csv"))
        steepest.save(fit_models(data)[0], model)
        make_customers(data, data.scale_size(1_000_000))[0].to_csv(table, index=False)
        arguments = "predict", model, table, "-o", output
        yield (job := create_cli_job(*arguments, "--explain", 3))
        yield compare_equal_work(job, {"without `--explain`": create_cli_job(*arguments)}, goal=0.5)


def list_cases(data):
    yield "Exported `model.py`, one row", partial(benchmark_exported_module, data)
    yield "`predict`, one dict", partial(benchmark_records, data, 1)
    yield "`predict`, 100 dicts", partial(benchmark_records, data, 100)
    yield "`predict`, frame of 1M rows", partial(benchmark_frame, data, "str")
    yield "`predict`, frame of 1M rows, categorical", partial(benchmark_frame, data, "category")
    yield "`steepest predict --explain 3`, CSV of 1M rows", partial(benchmark_explanations, data)
