"""How splines and interactions map a row to a score, against SciPy's and NumPy's interpolation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import RegularGridInterpolator

from steepest import load, save
from steepest.features.definitions import CategoricalFeature, NumericFeature
from steepest.features.effects import Interaction, LevelAxis, Spline
from steepest.features.encoder import Encoding
from steepest.readers.columns import DATE, ValueFormat
from steepest.tables.model import TableModel

X, Z = NumericFeature("x", 0.5), NumericFeature("z", 2.0)
WHEN = NumericFeature("when", 19_000.0, 18_000.0, ValueFormat(DATE))
SHOP = CategoricalFeature("shop", "b", ("a", "c"))


def create_model(features, splines=(), interactions=()):
    encoding = Encoding(features, splines=splines, interactions=interactions)
    params = np.random.default_rng(0).normal(size=(1, len(encoding.terms) + 1))
    return TableModel(encoding, "y", (), params, "squared_error", True, False, None, None)


def test_spline_interpolates_and_is_constant_beyond_its_knots():
    model = create_model((X,), (Spline(X, knots := (0.0, 0.25, 1.0), has_missing_term=True),))
    *values, missing, intercept = model.params[0]
    x = [-5, 0, 0.1, 0.25, 0.9, 1, 1.01, 1e9]
    expected = np.append(np.interp(x, knots, values), missing) + intercept
    assert model.terms == ["x@0", "x@0.25", "x@1", "x=(missing)"]
    assert model.predict(pd.DataFrame({"x": [*x, np.nan]})) == pytest.approx(expected)


def test_cycles_follow_the_calendar():
    ranges = {"hour": (0.0, 24.0), "weekday": (0.0, 6.0), "season": (0.0, 365.2425)}
    model = create_model((WHEN,), tuple(Spline(WHEN, k, cycle=c) for c, k in ranges.items()))
    when = pd.date_range("1969-02-03 01:30", "1975-12-01", freq="1000h")
    when = when[(when.day_of_year > 2) & (when.day_of_year < 364)]
    expected = [when.hour + 0.5, when.day_of_week, when.day_of_year - 0.5]
    for index, (values, tolerance) in enumerate(zip(expected, [1e-6, 1e-9, 1.5], strict=True)):
        params = np.zeros((1, 7))
        params[0, 2 * index + 1] = [*ranges.values()][index][1]
        actual = replace(model, params=params).predict(pd.DataFrame({"when": when}))
        assert actual == pytest.approx(np.array(values), abs=tolerance)


def test_interactions_are_bilinear_and_survive_a_model_file(tmp_path):
    x_axis, z_axis = Spline(X, (0.0, 0.5, 1.0)), Spline(Z, (1.0, 4.0))
    pairs = Interaction(x_axis, z_axis), Interaction(LevelAxis(SHOP, ("b", "c")), z_axis)
    model = create_model((X, Z, SHOP), (x_axis,), pairs)
    save(model, tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors")
    assert loaded.encoding.effects == (x_axis, Z, SHOP, *pairs)
    rng = np.random.default_rng(1)
    x, z, shop = rng.random(40), rng.uniform(1, 4, 40), rng.choice([*"abc", "new"], 40)
    spline, (slope,), levels, grid, lines, (intercept,) = np.split(
        model.params[0], [3, 4, 6, 12, 18]
    )
    nodes = [{"c": 1, "a": 2}.get(level, 0) for level in shop]
    expected = intercept + np.interp(x, x_axis.knots, spline) + slope * z
    expected += levels[0] * (shop == "a") + levels[1] * (shop == "c")
    expected += RegularGridInterpolator((x_axis.knots, z_axis.knots), grid.reshape(3, 2))((x, z))
    expected += [
        np.interp(v, z_axis.knots, lines[2 * i : 2 * i + 2]) for v, i in zip(z, nodes, strict=True)
    ]
    with pytest.warns(UserWarning, match="unseen"):
        actual = loaded.predict(pd.DataFrame({"x": x, "z": z, "shop": shop}))
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("spline", "field"),
    [
        (Spline(X, (1.0, 1.0)), "knots"),
        (Spline(X, (0.0, 1.0), cycle="tide"), "cycle"),
        (Spline(Z, (0.0, 1.0)), "column"),
    ],
)
def test_invalid_spline_in_a_file_is_refused(tmp_path, spline, field):
    save(create_model((X,), (spline,)), tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=f"damaged.*{field}"):
        load(tmp_path / "model.safetensors")
