import json
import re

import numpy as np
import pytest

SHOPS = """\
opened,town,note,floor,sales
2020-01-01,Ulm,fresh bread,10,1000000
2020-01-03,Ulm,fresh bread daily,12,1200000
2020-01-05,Bonn,fresh cake daily,14,1400000
2020-01-03,Ulm,fresh cake,12,1200000
2024-06-01,Bonn,used cars,100,5000
2024-06-03,Bonn,used cars,104,7000
"""


@pytest.fixture
def shops(tmp_path):
    (path := tmp_path / "shops.csv").write_text(SHOPS)
    return path


def test_summary_shows_sizes_and_centers_in_file_units(steepest, shops):
    out = steepest("cluster", shops, "-k", 2, "--text", "note").out
    lines = [re.split(" {2,}", line.strip()) for line in out.splitlines()[4:9]]
    names, *clusters, overall = zip(*lines, strict=True)
    assert names == ("Rows", "opened", "town", "floor", "sales")
    assert sorted(clusters) == [
        ("2", "2024-06-02", "Bonn 100%", "102", "6000"),
        ("4", "2020-01-03", "Ulm 75%", "12", "1200000"),
    ]
    assert overall == ("6", "2021-06-23", "Bonn 50%", "42", "802000")
    assert re.search(r"\d +fresh, ", out)
    assert "high floor (102 vs 42)" in " ".join(out.split())


def test_range_prints_each_k_and_saves_the_best(steepest, shops, tmp_path):
    arguments = "cluster", shops, "-k", "2..4", "--ignore", "note", "-o", tmp_path / "model"
    result, out = json.loads(steepest(*arguments, "--json").out), steepest(*arguments).out
    assert [choice["k"] for choice in result["choices"]] == [2, 3, 4]
    assert all(f"{choice['silhouette']:.3f}" in out for choice in result["choices"])
    assert f"{result['k']} (best)" in out
    rows = steepest("predict", tmp_path / "model", shops).out.splitlines()[1:]
    labels = [int(row.split(",")[-2]) for row in rows]
    assert [labels.count(label) for label in range(result["k"])] == result["sizes"]
    assert "no true values" in steepest("evaluate", tmp_path / "model", shops).err


@pytest.mark.parametrize("k", [2, 6])
def test_output_fits_a_narrow_terminal(steepest, shops, monkeypatch, k):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "50")
    lines = re.sub(r"\x1b\[[\d;]*m", "", steepest("cluster", shops, "-k", k).out).splitlines()
    assert 30 < max(map(len, lines)) <= 50


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("cluster -k 2", 0),
        ("fit --target sales --ignore note --holdout 0.2", 0),
        ("fit --target sales --ignore note --learning-rate 1", 1),
    ],
)
def test_report_is_written_even_for_a_diverged_fit(steepest, shops, tmp_path, command, status):
    process = steepest(*command.split(), shops, "--report", tmp_path / "report.html")
    assert process.status == status, process.err
    assert "floor" in (tmp_path / "report.html").read_text("utf-8")


def test_a_column_named_distance_does_not_rename_the_prediction(steepest, tmp_path):
    (path := tmp_path / "trips.csv").write_text("distance\n1\n3\n20\n26\n")
    steepest("cluster", path, "-k", 2, "--no-standardize", "-o", tmp_path / "model")
    header, *rows = steepest("predict", tmp_path / "model", path).out.splitlines()
    assert header == "distance,prediction,distance_2"
    assert [float(row.split(",")[2]) for row in rows] == [1, 1, 3, 3]


@pytest.fixture
def minibatch_command(tmp_path):
    (tmp_path / "points.csv").write_text("x,y\n1,10\n2,30\n8,80\n9,60\n")
    (tmp_path / "start.csv").write_text("y,x\n0,0\n100,10\n")
    options = "--solver", "minibatch", "--init", tmp_path / "start.csv", "--trace"
    return "cluster", tmp_path / "points.csv", *options


def test_minibatch_trace_has_the_arithmetic_in_file_units(steepest, minibatch_command):
    lines = steepest(*minibatch_command, "--epochs", 1).out.splitlines()
    assert [line.split() for line in lines[1:5]] == [
        ["1", "0", "1,2", "2", "x", "0", "-3", "1.5"],
        ["y", "0", "-40", "20"],
        ["1", "3,4", "2", "x", "10", "3", "8.5"],
        ["y", "100", "60", "70"],
    ]


def test_minibatch_trace_in_json_ends_at_the_centers(steepest, minibatch_command):
    result = json.loads(steepest(*minibatch_command, "--batch-size", 3, "--json").out)
    rows, assigned = np.array([[1, 10], [2, 30], [8, 80], [9, 60]]), ([], [])
    for update in result["trace"]:
        for row, label in zip(update["rows"], update["clusters"], strict=True):
            assert label == row // 2
            assigned[label].append(rows[row])
        means = np.ravel([np.mean(members, axis=0) for members in assigned])
        assert list(update["weights_after"].values()) == pytest.approx(means)
    assert [*center.values() for center in result["centres"]] == pytest.approx(means)


def test_invalid_initial_centers_are_named(steepest, minibatch_command, tmp_path):
    assert "--init has 2 centres, so give -k 2" in steepest(*minibatch_command, "-k", 3).err
    assert "--n-init has no effect" in steepest(*minibatch_command, "--n-init", 3).err
    assert "-k is required" in steepest(*minibatch_command[:2]).err
    (tmp_path / "start.csv").write_text("x,z\n0,0\n10,100\n")
    assert re.search(r"(?s)--init .*start.csv.*'y'", steepest(*minibatch_command).err)
