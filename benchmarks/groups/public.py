"""Public datasets, through `fit_table` and through the estimators."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import compose, datasets, impute, linear_model, pipeline, preprocessing

from benchmarks import ROOT
from benchmarks.comparison import compare_equal_work
from benchmarks.environments import log_message
from benchmarks.groups.kmeans import benchmark_kmeans_fit
from benchmarks.groups.linear import benchmark_linear_fit
from steepest import fit_table

DATA_DIRECTORY = Path(os.environ.get("STEEPEST_DATA", ROOT.parent / "shared" / "data"))
TARGET_COLUMNS = {
    "regression/california_housing.csv.gz": "median_house_value",
    "regression/diamonds.csv.gz": "price",
    "regression/winequality-white.csv": "quality",
    "classification/adult_train.csv.gz": "income",
    "classification/bank-full.csv.gz": "y",
    "classification/spambase.csv": "spam",
    "classification/letter.csv": "letter",
    "classification/mushrooms.csv": "type",
}


def read_table(path):
    return pd.read_csv(DATA_DIRECTORY / path, sep=";" if "bank" in path or "wine" in path else ",")


def build_preprocessor():
    numeric = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    categorical = preprocessing.OneHotEncoder(drop="first", sparse_output=False)
    selector = compose.make_column_selector(dtype_include="number")
    return compose.make_column_transformer((numeric, selector), remainder=categorical)


def load_encoded_table(path, target, is_regression):
    table = read_table(path)
    X, y = build_preprocessor().fit_transform(table.drop(columns=target)), table[target]
    return X, y.to_numpy(float) if is_regression else pd.factorize(y)[0]


def load_a9a():
    X, y = datasets.load_svmlight_file(DATA_DIRECTORY / "sparse/a9a.gz")
    X = sparse.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
    return X, (y > 0).astype(int)


def load_points(file_name):
    return np.ascontiguousarray(read_table(f"clustering/{file_name}").iloc[:, :2], np.float32)


def benchmark_fit_table(path, target, is_regression):
    """The peer keeps its default tolerance, although it then stops before the optimum."""

    def fit_pipeline():
        table = read_table(path)
        X, y = table.drop(columns=target), table[target]
        model = linear_model.LinearRegression if is_regression else linear_model.LogisticRegression
        return pipeline.make_pipeline(build_preprocessor(), model()).fit(X, y).score(X, y)

    yield (job := partial(fit_table, DATA_DIRECTORY / path, target))
    yield compare_equal_work(job, {"pandas and scikit-learn": fit_pipeline})


def list_cases(data):
    if not DATA_DIRECTORY.is_dir():
        log_message(f"WARNING: skipping `public`: STEEPEST_DATA={DATA_DIRECTORY} does not exist.")
        return
    for path, target in TARGET_COLUMNS.items():
        name, is_regression = Path(path).name.partition(".")[0], path.startswith("regression")
        load_data = partial(load_encoded_table, path, target, is_regression)
        loss = "squared_error" if is_regression else "log_loss"
        yield f"{name}, estimator", partial(benchmark_linear_fit, load_data, loss)
        yield f"{name}, `fit_table`", partial(benchmark_fit_table, path, target, is_regression)
    for loss in "log_loss", "hinge":
        yield f"a9a, `{loss}`", partial(benchmark_linear_fit, load_a9a, loss)
    for file_name, cluster_count in ("birch1.csv.gz", 100), ("a3.csv", 50):
        case = partial(benchmark_kmeans_fit, partial(load_points, file_name), cluster_count)
        yield f"{file_name.partition('.')[0]}, k={cluster_count}", case
