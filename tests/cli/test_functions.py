import json
import subprocess
import sys

import pytest

QUADRATIC = ["(x-3)^2 + (y+1)^2", "--start", "x=0,y=0"]


def test_minimize_prints_point_method_and_outcome(steepest):
    result = steepest("minimize", *QUADRATIC)
    assert result.status == 0
    assert result.out.startswith("x = 3\ny = -1\n")
    assert "autograd" in result.out
    assert "Converged" in result.out


def test_repeated_start_and_bounds_are_combined(steepest):
    flags = "--start x=0 --start y=0 --bounds x=:1 --bounds y=0: --json"
    data = json.loads(steepest("minimize", QUADRATIC[0], *flags.split()).out)
    assert data["x"] == {"x": 1, "y": 0}


def test_a_formula_may_start_with_a_minus_sign(steepest):
    data = json.loads(steepest("maximize", "--json", "-(h-2)^2 + 5", "--start", "h=-1").out)
    assert (data["x"]["h"], data["fun"]) == pytest.approx((2, 5))
    assert data["success"] is True


def test_gradient_follows_the_order_of_the_start(steepest):
    assert steepest("gradient", "x^2*y", "--start", "y=1/2,x=3").out.startswith(
        "df/dy = 9\ndf/dx = 3\n"
    )
    data = json.loads(steepest("gradient", *QUADRATIC, "--json").out)
    assert (data["gradient"], data["fun"]) == ({"x": -6, "y": 2}, 10)


def test_bounds_are_given_by_name(steepest):
    data = json.loads(steepest("minimize", *QUADRATIC, "--bounds", "y=0:,x=:2", "--json").out)
    assert data["x"] == {"x": 2, "y": 0}


def test_learning_rate_with_epochs_takes_exactly_that_many_steps(steepest):
    result = steepest("minimize", *QUADRATIC, "--learning-rate", 0.25, "--epochs", 2, "--trace")
    lines = [line.split() for line in result.out.splitlines()]
    assert result.status == 0
    assert lines[2] == ["Step", "value", "x", "y", "x", "y"]
    assert lines[4:7] == [
        ["1", "10", "-6", "2", "1.5", "-0.5"],
        ["2", "2.5", "-3", "1", "2.25", "-0.75"],
        [],
    ]


def test_failed_run_names_flags_and_writes_report(steepest, tmp_path):
    result = steepest(
        "minimize", *QUADRATIC, "--learning-rate", 2, "--report", tmp_path / "run.html"
    )
    assert result.status == 1
    assert "Try --learning-rate 0.4" in result.out
    assert "Try --learning-rate 0.4" in (tmp_path / "run.html").read_text()
    result = steepest("maximize", *QUADRATIC, "--json")
    assert "give --bounds" in json.loads(result.out)["message"]
    assert (result.status, json.loads(result.out)["success"]) == (1, False)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["x+y", "--start", "x=1"], "no value for 'y'"),
        (["xz", "--start", "x=1,y=1"], "no value for 'xz'"),
        (["x^2", "--start", "x=1", "--start", "x=2"], "names 'x' twice"),
        (["x", "--start", "x=1,z=2"], "'z', which is not in the formula"),
        (["x", "--start", "1"], "as in x=0,y=1"),
        (["x", "--start", "x=nan"], "not a finite number"),
        (["x", "--start", "x=1,x=2"], "twice"),
        (["e^2", "--start", "e=1"], "built in"),
        (["log(x)", "--start", "x=-1"], "nan at --start"),
        (["x\x1b[2J", "--start", "x=1"], r"'\x1b'"),
        (["9^9^9^9", "--start", "x=1"], "too large"),
        ([*QUADRATIC, "--bounds", "x=2:1"], "no value"),
        ([*QUADRATIC, "--bounds", "x=2"], "LOW:HIGH"),
        ([*QUADRATIC, "--epochs", "0"], "--epochs must be"),
        ([*QUADRATIC, "--optimizer", "adan"], "--optimizer must be"),
        ([*QUADRATIC, "--report", "data.csv"], "ends in .html"),
        ([*QUADRATIC, "--report", "absent/run.html"], "absent"),
    ],
)
def test_invalid_input_prints_one_error_line(steepest, arguments, expected):
    result = steepest("minimize", *arguments)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert expected in result.err


def test_only_report_requires_optional_dependencies():
    script = (
        "import sys; sys.modules.update(matplotlib=None, jinja2=None, sklearn=None)\n"
        "from steepest.cli import app\n"
        "for extra in [], ['--report', 'run.html']:\n"
        f"    print('status', app(['minimize', *{QUADRATIC}, *extra], standalone_mode=False))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert result.stdout.startswith("x = 3")
    assert result.stdout.endswith("status None\nstatus 2\n")
    assert "--report needs matplotlib and jinja2" in result.stderr
    assert "pip install" in result.stderr


def test_infinite_gradient_is_an_error(steepest):
    result = steepest("gradient", "sqrt(x)", "--start", "x=0")
    assert (result.status, result.out) == (2, "")
    assert "not finite at --start" in result.err
