"""The tables of the spline comparison, and its peers. This module must run on Python 3.12."""

import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import ROOT

DATA_DIRECTORY = Path(os.environ.get("STEEPEST_DATA", ROOT.parent / "shared" / "data"))
# The path, the target, and the columns that are identifiers or that leak the target.
TABLES = {
    "advertising": ("regression/Advertising.csv", "sales", ["Unnamed: 0"]),
    "auto_mpg": ("regression/auto_mpg.csv", "mpg", ["name"]),
    "penguins": ("classification/penguins.csv", "species", []),
    "wine": ("regression/winequality-white.csv", "quality", []),
    "singapore": ("regression/SingaporeAuto.csv", "Clm_Count", []),
    "bike": ("regression/bike_hour.csv.gz", "cnt", ["instant", "dteday", "casual", "registered"]),
    "california": ("regression/california_housing.csv.gz", "median_house_value", []),
    "diamonds": ("regression/diamonds.csv.gz", "price", []),
    "adult": ("classification/adult_train.csv.gz", "income", []),
    "bank": ("classification/bank-full.csv.gz", "y", []),
    "mammography": ("classification/mammography.csv", "class", []),
    "spambase": ("classification/spambase.csv", "spam", []),
    "mushrooms": ("classification/mushrooms.csv", "type", []),
    "letter": ("classification/letter.csv", "letter", []),
}


class Split(NamedTuple):
    training: pd.DataFrame
    test: pd.DataFrame
    target: str
    is_classification: bool

    def compute_loss(self, model):
        """Return the held-out log loss or mean squared error of a fitted `model`."""
        X, y = self.test.drop(columns=self.target), self.test[self.target].to_numpy()
        if not self.is_classification:
            return float(np.mean((model.predict(X) - y) ** 2))
        classes = np.array(getattr(model, "classes", None) or model.classes_, str)
        probabilities = (model.predict_proba(X) * (y.astype(str)[:, None] == classes)).sum(axis=1)
        return float(-np.log(probabilities.clip(1e-15)).mean())


def load_split(name, row_count=None):
    """Hold out a random quarter, and train on the first `row_count` of the other rows."""
    path, target, dropped = TABLES[name]
    separator = ";" if name in ("bank", "wine") else ","
    missing = ["?"] if name == "auto_mpg" else None
    table = pd.read_csv(
        DATA_DIRECTORY / path, sep=separator, na_values=missing, skipinitialspace=True
    )
    table = table.drop(columns=dropped).sample(frac=1, random_state=0, ignore_index=True)
    table.columns = table.columns.str.replace(r"[\[\]]", "_", regex=True)  # LightGBM refuses these
    text_names = table.drop(columns=target).select_dtypes(exclude="number").columns
    table = table.astype(dict.fromkeys(text_names, "category"))
    end = len(table) * 3 // 4
    return Split(table[:end][:row_count], table[end:], target, path.startswith("classification"))


def create_peer(peer, is_classification, n_jobs):
    if peer == "LightGBM":
        import lightgbm

        model_class = lightgbm.LGBMClassifier if is_classification else lightgbm.LGBMRegressor
        return model_class(n_jobs=n_jobs, verbose=-1)
    from interpret import glassbox

    if is_classification:
        return glassbox.ExplainableBoostingClassifier(n_jobs=n_jobs)
    return glassbox.ExplainableBoostingRegressor(n_jobs=n_jobs)


def measure_peer(peer, name, row_count):
    """Return the held-out loss and the CPU seconds of the peer's defaults, on one thread."""
    split = load_split(name, row_count)
    model, start = create_peer(peer, split.is_classification, 1), time.process_time()
    model.fit(split.training.drop(columns=split.target), split.training[split.target])
    seconds = time.process_time() - start
    return split.compute_loss(model), seconds
