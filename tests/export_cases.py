"""Seeded random tables and models, and runners for their exports. The benchmarks use them too."""

import runpy
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from steepest import export_model
from steepest.features.definitions import CategoricalFeature, NumericFeature
from steepest.features.effects import Interaction, LevelAxis, Spline
from steepest.features.encoder import Encoding
from steepest.readers.columns import DATE, TIME, ValueFormat
from steepest.tables.cluster_model import ClusterModel
from steepest.tables.model import TableModel

AWKWARD_TEXTS = [
    "it's",
    'say "hi" twice',
    "back\\slash\\",
    "two\nlines",
    "-- comment",
    "'); SELECT 1; --",
    "''' + str(1 / 0) + '''",
    '""" + str(1 / 0) + """',
    "{0} %s $1 :x ? */",
    "École",
]
LEVELS = ("north", "South", "ab", "AB", "(missing)", "NA", "2", "true", *AWKWARD_TEXTS)
OTHER_CELLS = (
    "base",
    "NORTH",
    "south",
    "Ab",
    "new",
    "",
    "null",
    "2.0",
    "TRUE",
    "ÉCOLE",
    "none",
    None,
)
# The loss, the class count and any other fields of each linear model.
VARIANTS = {
    "least squares": ("squared_error", 0, {"offset": "shift"}),
    "poisson": ("poisson", 0, {"offset": "shift", "exposure": "years"}),
    "logistic": ("log_loss", 2, {}),
    "logistic threshold": ("log_loss", 2, {"threshold": 0.2, "offset": "shift"}),
    "hinge threshold": ("hinge", 2, {"threshold": -0.7}),
    "huber": ("modified_huber", 2, {}),
    "softmax": ("log_loss", 4, {}),
    "one versus rest": ("log_loss", 3, {"one_versus_rest": True}),
    "huber classes": ("modified_huber", 3, {"one_versus_rest": True}),
    "hinge classes": ("hinge", 3, {"one_versus_rest": True}),
}
CASES = [*VARIANTS, "euclidean", "cosine"]


def create_linear_model(encoding, rng, loss="squared_error", class_count=0, **fields):
    shape = class_count if class_count > 2 else 1, len(encoding.terms) + 1
    classes = tuple(sorted(AWKWARD_TEXTS[:class_count]))
    params = rng.normal(size=shape) * (rng.random(shape) < 0.9) / 2
    model = TableModel(encoding, "y", classes, params, loss, not classes, False, None, None)
    return replace(model, **fields)


def create_case(name):
    """Return a model with every kind of dense term and random parameters, and rows for it."""
    rng, row_count = np.random.default_rng(CASES.index(name)), 120
    x, z = NumericFeature("x", 0.25), NumericFeature('it\'s "z" -- \\ {0}', -1.0)
    when = NumericFeature("when", 19_000.25, 19_000.0, ValueFormat(DATE))
    span = NumericFeature("span", 1.5, None, ValueFormat(TIME))
    shop = CategoricalFeature("shop", "base", LEVELS, rng.choice([0, 0.1]))
    flag = CategoricalFeature("flag", "false", ("true",))
    encoding = Encoding((x, z, when, span, shop, flag), missing=("-999", "none"))
    if name in VARIANTS:
        curve = Spline(x, tuple(np.sort(rng.normal(size=20)).tolist()), has_missing_term=True)
        hour = Spline(when, (0.0, 6.0, 13.5, 24.0), cycle="hour")
        weekday = Spline(when, (0.0, 4.0, 5.0, 6.0), cycle="weekday")
        season = Spline(when, (0.0, 100.0, 365.2425), has_missing_term=True, cycle="season")
        trend, z_axis = Spline(when, (18_900.0, 19_300.0)), Spline(z, (-1.0, 0.0, 2.0))
        shops, flags = LevelAxis(shop, ("base", "ab", "2")), LevelAxis(flag, ("false", "true"))
        pairs = (curve, z_axis), (shops, hour), (z_axis, flags), (flags, shops)
        encoding = replace(
            encoding,
            splines=(curve, trend, hour, weekday, season),
            interactions=tuple(Interaction(*pair) for pair in pairs),
        )
        loss, class_count, fields = VARIANTS[name]
        model = create_linear_model(encoding, rng, loss, class_count, **fields)
    else:
        centers, scale = rng.normal(size=(20, len(encoding.terms))), np.ones(len(encoding.terms))
        centers /= np.linalg.norm(centers, axis=1, keepdims=True) if name == "cosine" else 1
        scale[:4] = 2, 0.5, 300, 3
        model = ClusterModel(encoding, centers * scale, centers, scale, name)
    seconds = rng.integers(18_800 * 86_400, 19_400 * 86_400, row_count)
    columns = {
        "x": rng.choice([*rng.normal(size=50) * 2, -999, *[np.nan] * 5], row_count),
        z.name: np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count)),
        "when": pd.Series(seconds.astype("M8[s]")).mask(rng.random(row_count) < 0.1),
        "span": pd.Series(rng.choice(["1:30", "0:05:30", "12:00:01.5", "-0:45", None], row_count)),
        "shop": rng.permutation(np.resize(np.array(LEVELS + OTHER_CELLS, object), row_count)),
        "flag": rng.random(row_count) < 0.5,
        "shift": rng.normal(size=row_count),
        "years": rng.choice([0, 0.5, 2], row_count),
    }
    return model, pd.DataFrame(columns)


def predict_expected(model, rows):
    """Return the predictions, and the probabilities or `None`."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        has_probabilities = getattr(model, "has_probabilities", hasattr(model, "predict_proba"))
        return model.predict(rows), model.predict_proba(rows) if has_probabilities else None


def check_outputs(actual, expected, tolerance=1e-9):
    for values, expected_values in zip(actual, expected, strict=True):
        assert (values is None) == (expected_values is None)
        if values is not None and expected_values.dtype.kind == "f":
            np.testing.assert_allclose(
                np.array(values, float), expected_values, tolerance, tolerance
            )
        elif values is not None:
            assert list(values) == list(expected_values)


def load_module(model, directory):
    export_model(model, path := directory / "model.py")
    return runpy.run_path(path)


def run_python(model, records, directory):
    module = load_module(model, directory)
    predictions, predict_proba = list(map(module["predict"], records)), module.get("predict_proba")
    return predictions, predict_proba and [[*predict_proba(row).values()] for row in records]


def build_onnx_inputs(names, frame):
    """Dates become days, times hours, and missing levels empty strings."""
    inputs = {}
    for name in names:
        column = frame[name]
        if name == "span":
            texts = column.where(column.str.count(":") != 1, column + ":00")
            column = pd.to_timedelta(texts) / pd.Timedelta(hours=1)
        elif column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)) / pd.Timedelta(days=1)
        is_number = column.dtype.kind in "if"
        inputs[name] = (
            np.array(column, float)
            if is_number
            else np.array(["" if pd.isna(cell) else str(cell) for cell in column], object)
        )
    return inputs
