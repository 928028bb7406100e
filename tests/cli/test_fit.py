import io
import json
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from steepest.cli import terminal

SALES = str(Path(__file__).parents[2] / "examples" / "sales.csv")
FIT_SALES = [SALES, "--target", "Revenue_Generation"]
BATCH_DESCENT = [*FIT_SALES, "--loss", "mse", "--batch-size", "full"]
WORKED_EXAMPLE = [*BATCH_DESCENT, "--learning-rate", "0.001", "--epochs", "100"]


@pytest.fixture
def run_fit(steepest):
    return partial(steepest, "fit")


@pytest.fixture
def flowers(tmp_path):
    rng = np.random.default_rng(0)
    lines = ["a,b,c,d,soil,kind"]
    for row in range(90):
        numbers = (rng.normal(size=4) + row % 3).round(2)
        cells = [*numbers, "clay" if row % 4 else "sand", ["iris", "lily", "rose"][row % 3]]
        lines.append(",".join(map(str, cells)))
    path = tmp_path / "flowers.csv"
    path.write_text("\n".join([*lines, "1,2,3,4,clay,", "NA,2,3,4,clay,rose"]))
    return path


def test_default_fit_prints_the_least_squares_line(run_fit):
    process = run_fit(*FIT_SALES)
    assert (process.status, process.err) == (0, "")
    assert "Revenue_Generation = 89.67624 * Product_Sell + 190.1038" in process.out
    assert re.search(r"regression.*8 used.*R² 0\.9795", process.out, re.DOTALL)


def test_json_has_the_documented_keys(run_fit):
    result = json.loads(run_fit(*FIT_SALES, "--json").out)
    assert result["coefficients"] == {"Product_Sell": pytest.approx(89.67623702, abs=1e-8)}
    assert result["intercept"] == pytest.approx(190.1038485, abs=1e-7)
    assert (result["rows"], result["converged"]) == (8, True)
    assert list(result["metrics"]) == ["r2", "rmse", "mae", "bias"]


def test_worked_example_matches_known_values(run_fit):
    process = run_fit(*WORKED_EXAMPLE, "--json", "--trace")
    result = json.loads(process.out)
    trace = result["trace"]
    assert process.status == 0
    assert len(trace) == 100
    assert result["coefficients"]["Product_Sell"] == pytest.approx(97.3224251473, abs=1e-10)
    assert result["intercept"] == pytest.approx(10.2151799879, abs=1e-10)
    losses = [trace[entry]["loss_before"] for entry in (0, 1, 99)]
    assert_allclose(losses, [4432500, 43208.20125, 18295.1371063], rtol=1e-10)
    assert_allclose(list(trace[0]["gradient_before"].values()), [-90300, -3900], rtol=1e-10)
    assert_allclose(list(trace[0]["weights_after"].values()), [90.3, 3.9], rtol=1e-10)


def test_trace_has_a_line_for_each_epoch(run_fit):
    out = run_fit(*WORKED_EXAMPLE, "--trace").out
    rows = [line.split() for line in out.splitlines() if re.match(r" *\d+ ", line)]
    assert re.search("Before step.*After step", out)
    assert [row[0] for row in rows] == [str(epoch) for epoch in range(1, 101)]
    assert rows[0][1:] == ["4432500", "-90300", "-3900", "90.3", "3.9"]
    assert [rows[99][1], *rows[99][4:]] == ["18295.13711", "97.32242515", "10.21517999"]


@pytest.mark.parametrize("start", ["2,-5", "intercept=-5, product_sell=2"])
def test_explicit_start_sets_the_initial_parameters(run_fit, start):
    options = ["--learning-rate", "0.001", "--epochs", "1", "--start", start, "--json"]
    result = json.loads(run_fit(*BATCH_DESCENT, *options).out)
    x, y = np.loadtxt(SALES, delimiter=",", skiprows=1).T
    errors = 2 * x - 5 - y
    assert result["coefficients"]["Product_Sell"] == pytest.approx(2 - 0.002 * np.mean(errors * x))
    assert result["intercept"] == pytest.approx(-5 - 0.002 * errors.mean())


def test_seed_makes_a_random_fit_reproducible(run_fit):
    options = [*FIT_SALES, "--start", "random", "--optimizer", "adam", "--epochs", "3", "--json"]
    assert run_fit(*options).out == run_fit(*options, "--seed", "0", "--threads", "1").out
    assert run_fit(*options).out != run_fit(*options, "--seed", "1").out


def test_summary_counts_skipped_rows_and_imputed_values(run_fit, flowers):
    out = run_fit(flowers, "--target", "kind").out
    assert re.search(r"Term +iris +lily +rose", out)
    assert re.search(r"soil=sand .*intercept .*Baseline +soil=clay", out, re.DOTALL)
    assert "91 used, 1 skipped" in out
    assert "1 filled with the column's mean: 1 in a" in out


def test_json_maps_each_class_to_its_coefficients(run_fit, flowers):
    result = json.loads(run_fit(flowers, "--target", "kind", "--ignore", "b", "--json").out)
    assert list(result["coefficients"]) == list(result["intercept"]) == ["iris", "lily", "rose"]
    assert list(result["coefficients"]["rose"]) == ["a", "c", "d", "soil=sand"]
    names = "accuracy baseline_accuracy log_loss brier precision recall f1"
    assert list(result["metrics"]) == names.split()


@pytest.mark.parametrize("options", [["--target", "kind"], ["--target", "soil"], ["--target", "a"]])
def test_output_fits_a_narrow_terminal(run_fit, flowers, monkeypatch, options):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "70")
    lines = re.sub(r"\x1b\[[\d;]*m", "", run_fit(flowers, *options, "--trace").out).splitlines()
    assert 50 < max(map(len, lines)) <= 70


def test_file_text_is_not_interpreted_as_markup_or_escapes(run_fit, tmp_path):
    path = tmp_path / "[a]*'.csv"
    path.write_text("[/b]:cat:,\x1b[2J,[red]y\n1,a,1\n2,a,3\n4,b,2\n3,b,7\n")
    process = run_fit(path, "--target", "[red]y", "--trace")
    assert process.status == 0
    assert "\x1b" not in process.out
    assert all(text in process.out for text in ("[/b]:cat:", "[red]y =", r"\x1b[2J=b"))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["nowhere.csv", "--target", "y"], "nowhere.csv: No such file"),
        ([".", "--target", "y"], "not a file"),
        ([SALES, "--target", "Revenue"], "sales.csv: --target.*'Revenue_Generation'"),
        ([*FIT_SALES, "--loss", "hubber"], "--loss.*Did you mean 'huber'"),
        ([*FIT_SALES, "--loss", "hinge", "--task", "regression"], "--loss hinge"),
        ([*FIT_SALES, "--optimizer", "adamw"], "--optimizer"),
        ([*FIT_SALES, "--alpha", "-1"], "--alpha"),
        ([*FIT_SALES, "--alpha", "1", "--penalty", "none"], "--alpha"),
        ([*FIT_SALES, "--l1-ratio", "2"], "--l1-ratio"),
        ([*FIT_SALES, "--l1-ratio", "0.5", "--penalty", "l2"], "--l1-ratio"),
        ([*FIT_SALES, "--quantile", "0.9"], "--quantile needs --loss quantile"),
        ([*FIT_SALES, "--batch-size", "0"], "--batch-size"),
        ([*FIT_SALES, "--learning-rate", "nan"], "--learning-rate"),
        ([*FIT_SALES, "--epochs", "0"], "--epochs"),
        ([*FIT_SALES, "--seed", "-1"], "--seed"),
        ([*FIT_SALES, "--start", "1,2,3"], "--start has 3 values.*'Product_Sell', 'intercept'"),
        ([*FIT_SALES, "--start", "ones"], "--start"),
        ([*FIT_SALES, "--start", "inf,0"], "--start"),
        ([*FIT_SALES, "--encoding", "klingon"], "--encoding"),
        ([*FIT_SALES, "--delimiter", "::"], "--delimiter"),
    ],
)
def test_invalid_input_prints_one_message_and_exits_with_status_2(run_fit, arguments, reason):
    process = run_fit(*arguments)
    assert (process.status, process.out) == (2, "")
    assert re.fullmatch(f"Error: .*{reason}.*\n", process.err)


def test_target_outside_the_loss_domain_is_located(run_fit, flowers):
    process = run_fit(flowers, "--target", "b", "--loss", "poisson")
    assert process.status == 2
    assert re.search(r"--loss poisson.*line 2, column 'b'", process.err)


def test_divergence_prints_its_trace_and_suggests_a_stable_rate(run_fit):
    process = run_fit(*BATCH_DESCENT, "--learning-rate", "0.01", "--epochs", "100", "--trace")
    assert process.status == 1
    assert re.search(r"1 +4432500 +-90300 +-3900 +903 +39\n", process.out)
    rate = re.findall(r"--learning-rate ([\d.e-]*\d)", process.err)[-1]
    assert run_fit(*BATCH_DESCENT, "--learning-rate", rate, "--epochs", "100").status == 0


def test_progress_bar_appears_on_a_terminal_after_the_delay(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    monkeypatch.setattr(terminal, "PROGRESS_DELAY", 0)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with terminal.show_progress(10) as callback:
        callback(SimpleNamespace(number=4, objective=0.25))
        deadline = time.monotonic() + 5
        while "epoch 4" not in sys.stderr.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    assert "epoch 4, loss 0.25" in sys.stderr.getvalue()


@pytest.mark.parametrize(
    ("arguments", "unexpected"),
    [(["--help"], {"numpy", "pyarrow", "rich"}), (FIT_SALES, {"sklearn", "matplotlib"})],
)
def test_command_imports_only_what_it_needs(arguments, unexpected):
    command = [sys.executable, "-X", "importtime", "-m", "steepest", "fit", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & unexpected
