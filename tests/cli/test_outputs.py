"""Outputs lose nothing, and text stays text in a spreadsheet."""

import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from steepest import fit_table, save

LABELS = ["=high", "+ve", "-ve", "@home"]
TABLE = pd.DataFrame({"x": [i % 4 + i / 100 for i in range(24)], "label": LABELS * 6})
needs_devices = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and /dev/fd")


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv", index=False)
    save(fit_table(TABLE, "label"), "model")


def run_process(*arguments, **options):
    command = [sys.executable, "-m", "steepest", *arguments]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)


def read_columns(text):
    return {name: cells for name, *cells in zip(*csv.reader(io.StringIO(text)), strict=True)}


def test_predicted_labels_are_escaped_and_delimited_cells_are_not(steepest):
    columns = read_columns(steepest("predict", "model", "table.csv").out)
    assert columns["label"] == LABELS * 6
    assert columns["prediction"] == [f"'{label}" for label in LABELS * 6]
    columns = read_columns(steepest("predict", "model", "table.csv", "--no-escape-formulas").out)
    assert columns["prediction"] == LABELS * 6


def test_text_and_names_of_a_typed_input_are_escaped_and_its_numbers_are_not(steepest):
    remarks = ["=1+1", "\t@x", "-1.5e3", "a-b", "-2+3"]
    table = pd.DataFrame({"x": 1.0, "=name": remarks, "level": pd.Categorical(remarks), "n": -1})
    table.to_parquet("typed.parquet")
    columns = read_columns(steepest("predict", "model", "typed.parquet").out)
    assert columns["'=name"] == columns["level"] == ["'=1+1", "'\t@x", "-1.5e3", "a-b", "'-2+3"]
    assert columns["n"] == ["-1"] * 5


@pytest.mark.parametrize(
    "arguments",
    [
        ("predict", "model", "table.csv", "-o", "kept.html"),
        ("fit", "table.csv", "--target", "x", "-o", "kept.html"),
        ("fit", "table.csv", "--target", "x", "--report", "kept.html"),
    ],
)
def test_read_only_file_is_not_replaced(steepest, arguments):
    (kept := Path("kept.html")).write_text("kept")
    kept.chmod(0o444)
    result = steepest(*arguments)
    assert (result.status, result.err) == (2, "Error: kept.html: The file is read-only.\n")
    with pytest.raises(PermissionError):
        save(fit_table(TABLE, "x"), kept)
    assert kept.read_text() == "kept"


@needs_devices
def test_output_to_a_descriptor_appends_to_its_log(steepest):
    (log := Path("log.csv")).write_text("earlier\n")
    with log.open("a") as stream:
        run_process("predict", "model", "table.csv", "-o", "/dev/stdout", stdout=stream)
        steepest("predict", "model", "table.csv", "-o", f"/dev/fd/{stream.fileno()}")
    assert log.read_text() == "earlier\n" + 2 * steepest("predict", "model", "table.csv").out


@needs_devices
@pytest.mark.parametrize("arguments", [("predict", "model", "table.csv"), ("--version",)])
def test_full_standard_output_is_one_message(arguments):
    with open("/dev/full", "w") as full:
        result = run_process(*arguments, stdout=full)
    errors = [line for line in result.stderr.splitlines() if not line.startswith("Compiling")]
    assert (result.returncode, len(errors)) == (2, 1)
    assert "No space left on device" in errors[0]


def test_files_are_written_after_standard_output_closes():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "w") as stream:
        options = "--ignore", "label", "--report", "clusters.html", "-o", "clusters.model"
        result = run_process("cluster", "table.csv", "-k", "2", *options, stdout=stream)
    assert "Traceback" not in result.stderr
    assert Path("clusters.html").stat().st_size > 0 < Path("clusters.model").stat().st_size


@pytest.mark.parametrize(
    "arguments",
    [
        ("fit", "table.csv", "--target", "x", "--target", "label"),
        ("fit", "table.csv", "--target", "x", "--alpha", "1", "--alpha=2"),
        ("fit", "table.csv", "--target", "x", "--intercept", "--no-intercept"),
        ("cluster", "table.csv", "-k", "2", "-k", "3"),
        ("predict", "model", "table.csv", "-o", "a.csv", "--output", "b.csv"),
        ("minimize", "x^2", "--start", "x=1", "--learning-rate", "1", "--learning-rate", "2"),
    ],
)
def test_repeated_option_is_rejected(steepest, arguments):
    result = steepest(*arguments)
    assert result.status == 2
    assert "takes one value, but is given 2 times" in result.err


def test_python_warns_where_the_command_does(steepest):
    result = steepest("fit", "table.csv", "--target", "label", "--epochs", 1)
    with pytest.warns(UserWarning, match="converge") as caught:
        fit_table("table.csv", "label", epochs=1)
    assert (len(caught), caught[0].filename) == (1, __file__)
    assert result.err.count(str(caught[0].message)) == 1
    with pytest.warns(UserWarning, match="Filled 1 missing number.*'x'"):
        fit_table(TABLE, "label").predict({"x": [1.0, None]})


def test_byte_order_mark_is_kept(steepest):
    TABLE.to_csv("marked.csv", index=False, encoding="utf-8-sig")
    plain, marked = (steepest("predict", "model", name).out for name in ("table.csv", "marked.csv"))
    assert marked == "\ufeff" + plain
