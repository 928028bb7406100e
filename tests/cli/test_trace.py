"""Traces can be followed by hand."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

x, y = np.array([10.0, 15, 18, 22, 5]), np.array([1000.0, 1400, 1800, 2400, 700])


@pytest.fixture
def run_descent(steepest, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    path = tmp_path / "sales.csv"
    np.savetxt(path, np.column_stack([x, y]), "%g", ",", header="x,y", comments="")
    options = "--target", "y", "--loss", "mse", "--epochs", 3
    return lambda arguments: steepest("fit", path, *options, *arguments.split())


def parse_table(text):
    return np.array([line.split() for line in text.splitlines() if re.match(r" *\d+ ", line)])


@pytest.mark.parametrize(
    "arguments",
    [
        "--batch-size full --learning-rate 0.1 --standardize --trace",
        "--batch-size full --trace",
        "--batch-size full --learning-rate 0.1 --standardize --average --trace",
        "--batch-size 2 --learning-rate 0.1 --standardize --trace-updates",
        "--learning-rate 0.001 --penalty l2 --alpha 1 --trace-updates",
        "--learning-rate 0.001 --momentum 0.5 --trace-updates",
    ],
)
def test_new_weights_follow_from_the_start_the_rate_and_the_table(run_descent, arguments):
    out = run_descent(arguments).out
    start = np.array(re.search(r"Start +x = (\S+), intercept = (\S+)", out).groups(), float)
    rate, factor = re.search(r"new = old - (\S+) \* (\w+)", out).groups()
    directions, weights = np.hsplit(parse_table(out)[:, -4:].astype(float), 2)
    assert factor == ("direction" if "momentum" in arguments else "gradient")
    assert_allclose(weights, start - float(rate) * directions.cumsum(axis=0), rtol=1e-7, atol=1e-5)


def test_update_gradients_follow_from_the_listed_rows_and_scaling(run_descent):
    out = run_descent("--batch-size 2 --learning-rate 0.1 --standardize --trace-updates").out
    mean, deviation = map(float, re.search(r"\(x - (\S+)\) / (\S+)", out).groups())
    design, old = np.column_stack([(x - mean) / deviation, np.ones(len(x))]), np.zeros(2)
    table = parse_table(out)
    assert len(table) == 9
    for _, _, numbers, *cells in table:
        rows, values = np.array(numbers.split(","), int) - 1, np.array(cells, float)
        residuals = design[rows] @ old - y[rows]
        expected = [np.mean(residuals**2), *(2 * residuals @ design[rows] / len(rows))]
        assert_allclose(values[:3], expected, rtol=1e-6, atol=1e-4)
        old = values[3:]


def test_json_updates_are_in_the_units_of_the_file_and_of_the_steps(run_descent):
    arguments = "--learning-rate 0.1 --standardize --no-shuffle --trace-updates --json"
    result = json.loads(run_descent(arguments).out)
    assert [step["rows"] for step in result["trace"]] == [[i] for i in range(5)] * 3
    assert result["trace"][-1]["weights_after"]["intercept"] == pytest.approx(result["intercept"])
    for step in result["trace"]:
        old, gradient, new = (np.array([*v.values()]) for v in step["standardized"].values())
        assert_allclose(new, old - step["learning_rate"] * gradient, atol=1e-9)


def test_trace_updates_warns_if_there_are_none(run_descent):
    assert "--trace-updates needs a --batch-size" in run_descent("--trace-updates").err
