"""`--splines`, `--interactions`, `--increasing` and `--decreasing`."""

import json

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def path(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((300, 3)), columns=["a", "b", "t: s"])
    frame["y"] = np.sin(6 * frame.a) + 4 * frame.b * frame["t: s"] + 0.1 * rng.normal(size=300)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


@pytest.mark.parametrize(
    ("arguments", "splines", "pairs"),
    [
        ("FILE --splines", ["a", "b", "t: s"], []),
        ("--splines FILE --interactions auto", ["a", "b", "t: s"], ["b:t: s"]),
        ("FILE --splines --interactions 1 --decreasing a", ["a", "b", "t: s"], ["b:t: s"]),
        ("FILE --splines a,b --interactions a:b,b:t:_s", ["a", "b"], ["a:b", "b:t: s"]),
        ("FILE --splines a --splines b --increasing b", ["a", "b"], []),
    ],
)
def test_flags_select_the_effects(steepest, path, arguments, splines, pairs):
    words = [path if word == "FILE" else word for word in arguments.split()]
    output = json.loads(steepest("fit", "--target", "y", "--json", *words).out)
    assert [
        name for name in output["effects"] if name not in output["coefficients"]
    ] == splines + pairs


def test_summary_lists_effects_and_the_saved_model_evaluates(steepest, path, tmp_path):
    model = tmp_path / "model.safetensors"
    result = steepest(
        "fit", path, "--target", "y", "--splines", "--interactions", "auto", "-o", model
    )
    assert "spline, 17 knots" in result.out
    assert "@" not in result.out
    assert json.loads(steepest("evaluate", model, path, "--json").out)["metrics"]["r2"] > 0.98
