"""`steepest fit -o`, `predict` and `evaluate`."""

import csv
import gzip
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from steepest.readers import text as text_files

TRAINING = """\
id,area,city,day,price,sold
1,50,Köln,13/01/2024,210.5,yes
2,70,Bonn,14/01/2024,250,no
3,-200,Köln,02/02/2024,305.25,yes
4,90,Köln,20/02/2024,390,no
5,65,Bonn,01/03/2024,220,yes
6,120,Köln,15/03/2024,520,no
7,45,Bonn,30/03/2024,170,no
8,80,Köln,05/04/2024,355,yes
"""
NEW = """\
day,remark,city,id,area
03/04/2024," a, ""b""
c ",Bonn,007,1.50e2
04/04/2024,=1+1,KÖLN,008,NA
05/04/2024,,Ulm,009,-200
"""


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.csv").write_text(TRAINING, "utf-8")
    Path("new.csv").write_text(NEW, "utf-8")
    return tmp_path


@pytest.fixture
def run_fit(steepest, working_directory):
    def run_fit(*arguments):
        process = steepest("fit", *arguments, "-o", "model", "--json")
        assert process.status == 0, process.err
        return json.loads(process.out)

    return run_fit


@pytest.fixture
def expected(run_fit):
    """The predictions for the rows of NEW, computed from the printed coefficients."""
    result = run_fit("train.csv", "--target", "price", "--missing", "-200", "--ignore", "sold")
    assert list(result["coefficients"]) == ["area", "city=Bonn", "day"]
    X = np.array([[150, 1, 81], [520 / 7, 0, 82], [520 / 7, 0, 83]])
    return X @ list(result["coefficients"].values()) + result["intercept"]


def parse_rows(text, delimiter=","):
    return list(csv.reader(io.StringIO(text), delimiter=delimiter))


def test_predict_preserves_cells_and_reuses_the_training_format(steepest, expected):
    process = steepest("predict", "model", "new.csv")
    rows = parse_rows(process.out)
    assert [row[:-1] for row in rows] == parse_rows(NEW)
    assert rows[0][-1] == "prediction"
    assert_allclose([float(row[-1]) for row in rows[1:]], expected, rtol=1e-12)
    assert "1 row had a level of 'city' unseen in training, such as 'Ulm'" in process.err
    assert "Filled 2 missing numbers" in process.err


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet"])
def test_output_suffix_selects_the_format(steepest, expected, name):
    assert steepest("predict", "model", "new.csv", "-o", name).out == ""
    as_text = {"sep": "\t" if "tsv" in name else ",", "dtype": str, "keep_default_na": False}
    frame = pd.read_parquet(name) if "parquet" in name else pd.read_csv(name, **as_text)
    assert_allclose(frame.pop("prediction").astype(float), expected, rtol=1e-12)
    assert [list(frame), *frame.to_numpy().tolist()] == parse_rows(NEW)


def test_output_has_the_input_delimiter_and_decimal_mark(steepest, expected):
    text = "Export\n Area ;CITY;Day\n150,0;Bonn;2024-04-03\n;;\nTotal;;\n"
    Path("new.csv").write_bytes(text.encode("utf-16"))
    header, row, totals = parse_rows(steepest("predict", "model", "new.csv").out, ";")
    assert header == [" Area ", "CITY", "Day", "prediction"]
    assert row == [
        "150,0",
        "Bonn",
        "2024-04-03",
        repr(float(row[3].replace(",", "."))).replace(".", ","),
    ]
    assert float(row[3].replace(",", ".")) == pytest.approx(expected[0])
    assert totals == ["Total", "", "", ""]


def test_several_files_use_the_column_order_of_the_first(steepest, expected):
    typed = {"area": [150, None], "id": [1, None], "city": ["Bonn", None], "remark": [True, None]}
    pd.DataFrame(typed | {"day": pd.to_datetime(["2024-04-03", None]).date}).to_parquet("typed")
    rows = parse_rows(steepest("predict", "model", "new.csv", "typed").out)
    assert [row[:-1] for row in rows[4:]] == [["2024-04-03", "true", "Bonn", "1", "150"], [""] * 5]
    assert float(rows[4][-1]) == pytest.approx(expected[0])


def test_probability_columns_avoid_existing_names(steepest, run_fit):
    result = run_fit("train.csv", "--target", "sold", "--ignore", "day", "--ignore", "city")
    steepest("predict", "model", "train.csv", "-o", "once.csv")
    frame = pd.read_csv(io.StringIO(steepest("predict", "model", "once.csv").out))
    odds = frame[["area", "price"]] @ pd.Series(result["coefficients"]) + result["intercept"]
    assert list(frame)[6:10] == ["prediction", "probability_no", "probability_yes", "prediction_2"]
    assert_allclose(frame[["probability_no", "probability_yes_2"]].T, expit([-odds, odds]))
    assert list(frame.prediction) == list(np.where(odds > 0, "yes", "no"))


@pytest.mark.parametrize(
    ("text", "values"),
    [("x\n4\n2.5\n", [9, 6]), ("x\n4\n2,5\n", [9, 6]), ("x\n", []), ('x\n"1,000"\n', None)],
)
def test_single_column_input_is_supported(steepest, run_fit, text, values):
    Path("line.csv").write_text("x,y\n1,3\n2,5\n3,7\n")
    run_fit("line.csv", "--target", "y")
    Path("new.csv").write_text(text)
    process = steepest("predict", "model", "new.csv")
    if values is None:
        assert "--decimal" in process.err
        return
    header, *rows = parse_rows(process.out, ";" if "," in text else ",")
    assert header == ["x", "prediction"]
    assert [float(row[1].replace(",", ".")) for row in rows] == pytest.approx(values)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_multi_chunk_file_preserves_row_order(steepest, run_fit, monkeypatch, name):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 1000)
    rows = [[f"{i:04}", f"{i / 8:.4f}", "a\nb" if i == 300 else "c", str(i)] for i in range(600)]
    with gzip.open("big.csv.gz", "wt", newline="") as file:
        csv.writer(file).writerows([["id", "x", "remark", "y"], *rows])
    run_fit("big.csv.gz", "--target", "y", "--ignore", "remark")
    steepest("predict", "model", "big.csv.gz", "-o", name)
    written = parse_rows(Path(name).read_text(), "\t" if "tsv" in name else ",")[1:]
    assert [row[:-1] for row in written] == rows
    assert_allclose([float(row[-1]) for row in written], range(600), atol=1e-9)
    assert json.loads(steepest("evaluate", "model", "big.csv.gz", "--json").out)["rows"] == 600


def test_date_order_cannot_change_between_chunks(steepest, expected, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 1000)
    Path("new.csv").write_text("area,city,day\n" + "1,a,04/05/2024\n" * 100 + "1,a,04/25/2024\n")
    assert "Give --date-order" in steepest("predict", "model", "new.csv").err
    assert steepest("predict", "model", "new.csv", "--date-order", "mdy").status == 0


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_indices_are_stable_between_files(steepest, run_fit, first):
    Path("train").write_text(f"1 {first}:1\n10 2:1\n100 3:1\n0\n111 {first}:1 2:1 3:1\n")
    run_fit("train")
    Path("new").write_text(f"0 2:2\n3:1 9:5\n5 {1 - first}:7 2:1\n")
    process = steepest("predict", "model", "new")
    rows = parse_rows(process.out)[1:]
    assert [row[:2] for row in rows[:2]] == [["0", "2:2"], ["", "3:1 9:5"]]
    assert [float(row[2]) for row in rows] == pytest.approx([20, 100, 10])
    assert "Ignored 2 values at an index unseen in training" in process.err


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("area", "areas", "needs the column 'area', which the table lacks. Did you mean 'areas'"),
        ("id,area", "area,area", "two columns are named 'area'"),
        ("NA", "large", "line 4, column 'area': 'large' is not a number"),
        ("04/04/2024", "45386", "line 4, column 'day': '45386' is not a date"),
        (",009,", ",009,1,", "line 5 has 6 cells"),
        (NEW, "1 2:3\n", "has LIBSVM pairs, but the model takes named columns"),
    ],
)
def test_failure_names_its_cause_and_preserves_the_output(
    steepest, expected, working_directory, old, new, reason
):
    Path("new.csv").write_text(NEW.replace(old, new), "utf-8")
    Path("out.csv").write_text("earlier")
    process = steepest("predict", "model", "new.csv", "-o", "out.csv")
    assert process.status == 2
    assert re.fullmatch(f"Error: new.csv: .*{reason}.*\n", process.err)
    assert Path("out.csv").read_text() == "earlier"
    assert len(list(working_directory.iterdir())) == 4


@pytest.mark.parametrize("delimiter", ["\t", ";"])
def test_ambiguous_decimal_mark_defaults_to_the_training_file(steepest, run_fit, delimiter):
    Path("german.csv").write_text("x;y\n0,5;1\n1,5;3\n4;8\n".replace(";", delimiter))
    Path("new.csv").write_text("x;z\n1.200;a\n".replace(";", delimiter))
    run_fit("german.csv", "--target", "y")
    [_, row] = parse_rows(steepest("predict", "model", "new.csv").out, delimiter)
    assert float(row[2].replace(",", ".")) == pytest.approx(2400)


def test_unit_change_is_reported(steepest, expected):
    Path("new.csv").write_text("area,city,day\n5%,Bonn,2024-01-01\n")
    assert "had no unit in training and has '%' here" in steepest("predict", "model", "new.csv").err


@pytest.mark.parametrize(
    "command",
    [
        "predict model new.csv -o new.csv",
        "predict model new.csv -o ./model",
        "predict model n*.csv -o link",
        "predict model new.csv -o twin",
        "fit train.csv --target price -o train.csv",
        "fit train.csv --target price --test new.csv -o link",
        "fit train.csv --target price --test new.csv --workbook twin.xlsx",
        "fit train.csv --target price -o a.html --report a.html",
        "cluster new.csv -k 2 -o link",
    ],
)
def test_output_never_overwrites_an_input(steepest, expected, working_directory, command):
    Path("link").symlink_to("new.csv")
    for name in "twin", "twin.xlsx":
        os.link("new.csv", name)
    before = {path: path.read_bytes() for path in working_directory.iterdir()}
    process = steepest(*command.split())
    assert process.status == 2
    assert "would overwrite" in process.err
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == before


def test_redirected_standard_input_is_protected_as_an_input(steepest, expected, monkeypatch):
    with open("new.csv") as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "would overwrite" in steepest("predict", "model", "-", "-o", "new.csv").err
        assert len(parse_rows(steepest("predict", "model", "-").out)) == 4


def test_control_characters_are_escaped_on_a_terminal(steepest, expected, monkeypatch):
    Path("new.csv").write_text(NEW.replace("=1+1", "\x1b[2J"), "utf-8")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert r",\x1b[2J,KÖLN" in steepest("predict", "model", "new.csv").out


def test_evaluate_agrees_with_the_fit_and_prints_a_confusion_matrix(steepest, run_fit):
    result = run_fit("train.csv", "--target", "sold", "--test", "train.csv")
    Path("renamed.csv").write_text(TRAINING.replace("sold", "outcome"), "utf-8")
    repeated = json.loads(
        steepest("evaluate", "model", "renamed.csv", "--target", "outcome", "--json").out
    )
    assert repeated["metrics"] == result["test_metrics"]
    assert repeated["metrics"]["log_loss"] == pytest.approx(result["metrics"]["log_loss"])
    counts = [count for row in result["test_confusion"].values() for count in row.values()]
    table = r"AUC .*Actual +no +yes.*no +{} +{}\s+yes +{} +{}".format(*counts)
    assert re.search(table, steepest("evaluate", "model", "train.csv").out, re.DOTALL)
    assert "needs the target column 'sold'" in steepest("evaluate", "model", "new.csv").err


def test_predict_process_imports_neither_scikit_learn_nor_pandas(expected):
    command = [sys.executable, "-X", "importtime", "-m", "steepest", "predict", "model", "-"]
    process = subprocess.run(command, input=NEW.encode(), capture_output=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.decode().splitlines()}
    assert_allclose(pd.read_csv(io.BytesIO(process.stdout)).prediction, expected, rtol=1e-12)
    assert "pyarrow" in imported
    assert not imported & {"sklearn", "pandas.core"}


@pytest.mark.parametrize("name", ["days.xlsx", "days.parquet"])
def test_typed_dates_are_written_without_zero_padding(steepest, tmp_path, name):
    days = ["2024-01-31", "2024-02-01", "2024-03-05"]
    timestamps = ["2024-01-31 00:00:00", "2024-02-01 18:30:00", "2024-03-05 06:00:10"]
    frame = pd.DataFrame({"day": days, "at": timestamps}).apply(pd.to_datetime).assign(y=[1, 2, 4])
    path, model = tmp_path / name, tmp_path / "days.safetensors"
    (frame.to_excel if name.endswith("xlsx") else frame.to_parquet)(path, index=False)
    steepest("fit", path, "--target", "y", "-o", model)
    written = pd.read_csv(io.StringIO(steepest("predict", model, path).out))
    assert (list(written["day"]), list(written["at"])) == (days, timestamps)


@pytest.mark.parametrize("command", [["fit", "--target", "price"], ["cluster", "-k", "2"]])
def test_model_output_never_replaces_a_table(steepest, tmp_path, command):
    first, second = tmp_path / "january.csv", tmp_path / "february.csv"
    for path in first, second:
        path.write_text(TRAINING, "utf-8")
    process = steepest(*command, "-o", first, second)
    assert (process.status, first.read_text("utf-8")) == (2, TRAINING)
    assert "steepest predict" in process.err
