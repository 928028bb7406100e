"""Held-out loss of `fit_table`'s default, relative to scikit-learn's cross-validated pipelines.

Usage: python -m benchmarks.penalty_sweep DATA_DIRECTORY [--seeds 3] [--rows 100 300 1000 0]

A cell has the ratio of the mean losses over the seeds, and in parentheses the largest single ratio.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.environments import CACHE_DIRECTORY
from steepest import TableClassifier, TableRegressor

MAX_TEST_ROWS, MIN_CLASS_ROWS = 5000, 2
# Each table's target, and the columns to drop.
TABLES = {
    "classification/adult_train.csv.gz": ("income",),
    "classification/bank-full.csv.gz": ("y",),
    "classification/letter.csv": ("letter",),
    "classification/mammography.csv": ("class",),
    "classification/mushrooms.csv": ("type",),
    "classification/penguins.csv": ("species",),
    "classification/spambase.csv": ("spam",),
    "regression/Advertising.csv": ("sales", "Unnamed: 0"),
    "regression/SingaporeAuto.csv": ("Clm_Count",),
    "regression/auto_mpg.csv": ("mpg", "name"),
    "regression/bike_hour.csv.gz": ("cnt", "casual", "registered", "instant", "dteday"),
    "regression/california_housing.csv.gz": ("median_house_value",),
    "regression/diamonds.csv.gz": ("price",),
    "regression/winequality-white.csv": ("quality",),
}


def read_table(path, target, *dropped):
    separator = ";" if path.name.startswith(("bank", "wine")) else ","
    table = pd.read_csv(path, sep=separator, na_values="?", skipinitialspace=True)
    return table.drop(columns=[target, *dropped]), table[target]


def split_rows(y, row_count, seed, is_classification):
    """Return the training and the test rows. A `row_count` of 0 trains on three quarters."""
    order = np.random.default_rng(seed).permutation(len(y))
    count = row_count or 3 * len(y) // 4
    training, test = order[:count], order[count:][:MAX_TEST_ROWS]
    if is_classification:  # scikit-learn's folds fail on rarer classes
        counts = y.iloc[training].value_counts()
        is_kept = y.isin(counts.index[counts >= MIN_CLASS_ROWS]).to_numpy()
        training, test = training[is_kept[training]], test[is_kept[test]]
    return training, test


def compute_test_loss(model, X, y, training, test):
    model.fit(X.iloc[training], y.iloc[training])
    if hasattr(model, "classes_"):
        return log_loss(y.iloc[test], model.predict_proba(X.iloc[test]), labels=model.classes_)
    return mean_squared_error(y.iloc[test], model.predict(X.iloc[test]))


@Memory(CACHE_DIRECTORY / "penalty-sweep", verbose=0).cache(ignore=["X", "y"])
def compute_peer_loss(name, training, test, X, y):
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    numbers = X.select_dtypes("number").columns
    columns = make_column_transformer((SimpleImputer(), numbers), remainder=encoder)
    model = RidgeCV(np.logspace(-4, 5, 28))
    if name.startswith("classification"):
        model = LogisticRegressionCV(scoring="neg_log_loss", max_iter=300)
    return compute_test_loss(make_pipeline(columns, StandardScaler(), model), X, y, training, test)


def compare_losses(name, X, y, row_count, seeds):
    """Return our held-out loss and the peer's, in a row for each seed whose sample is usable."""
    is_classification, losses = name.startswith("classification"), []
    for seed in seeds if row_count <= 0.75 * len(y) else ():
        training, test = split_rows(y, row_count, seed, is_classification)
        if y.iloc[training].nunique() > 1:
            model = TableClassifier() if is_classification else TableRegressor()
            loss = compute_test_loss(model, X, y, training, test)
            losses.append((loss, compute_peer_loss(name, training, test, X, y)))
    return np.reshape(losses, (-1, 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=3, help="for each sample; all rows get one")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 300, 1000, 0])
    parser.add_argument("--only", default="", help="a substring of the tables' names")
    arguments, ratios = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for name in filter(lambda name: arguments.only in name, TABLES):
        X, y = read_table(arguments.directory / name, *TABLES[name])
        cells = []
        for row_count in arguments.rows:
            seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
            losses = compare_losses(name, X, y, row_count, seeds if row_count else seeds[:1])
            ratios += (values := (losses[:, 0] / losses[:, 1]).tolist())
            cell = f"{losses[:, 0].sum() / losses[:, 1].sum():.2f}" if values else ""
            cells.append(f"{cell} ({max(values):.2f})" if values[1:] else cell)
        print(f"| {Path(name).name.partition('.')[0]} | {' | '.join(cells)} |", flush=True)
    mean, count = np.exp(np.log(ratios).mean()), np.sum(np.array(ratios) > 1.08)
    print(f"Geometric mean {mean:.3f}, mean {np.mean(ratios):.3f}, maximum {max(ratios):.3f};")
    print(f"{count} of {len(ratios)} ratios exceed 1.08.")


if __name__ == "__main__":
    main()
