"""Values that could be misread in silence, the advice of errors, and what an encoding stores."""

import re
import shlex
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from steepest import fit_table, load, save
from steepest.features.encoding_builder import round_outward


def fit_cells(cells, y, **options):
    return fit_table(pd.DataFrame({"x": cells, "y": y}), "y", task="regression", **options)


def reload_model(model, tmp_path):
    save(model, tmp_path / "model")
    return load(tmp_path / "model")


MASSES = 'x,other,y\n1.125,"3,4",1\n2.250,"5,6",2\n4.500,"7,8",4\n'


@pytest.mark.parametrize("option", ["ignore", "categorical"])
def test_column_that_is_not_numeric_does_not_select_decimal_mark(load_table, option):
    assert_array_equal(load_table(MASSES, **{option: "other"}).X[:, 0], [1.125, 2.25, 4.5])


def test_used_column_selects_decimal_mark_of_ambiguous_column(load_table):
    assert_array_equal(load_table(MASSES).X, [[1125, 3.4], [2250, 5.6], [4500, 7.8]])


def test_conflicting_columns_leave_decimal_mark_ambiguous(load_table):
    with pytest.raises(ValueError, match=r"'1\.125' depends on the decimal mark"):
        load_table("x;a;b;y\n1.125;0,5;0.5;1\n2.250;1,5;3.5;2\n4.500;2,5;7;4\n")


def test_column_that_model_lacks_does_not_select_decimal_mark(write_file):
    model = fit_cells([1, 2, 4], [1, 2, 4])
    assert_allclose(model.predict(write_file(MASSES)), [1.125, 2.25, 4.5])


def test_ambiguous_dates_take_order_of_used_dates_only(load_table):
    text = "a,b,y\n01/02/2024,13/01/2024,1\n01/03/2024,14/01/2024,2\n01/04/2024,20/01/2024,4\n"
    assert_array_equal(load_table(text).X[:, 0], [0, 29, 60])
    with pytest.raises(ValueError, match="--date-order"):
        load_table(text, ignore="b")


def test_change_of_date_order_needs_evidence_and_warns():
    days = np.arange(0, 300, 11)
    model = fit_cells([f"{date(2024, 1, 1) + timedelta(int(day)):%d/%m/%Y}" for day in days], days)
    one_error = {"x": ["02/03/2024", "02/04/2024", "01/13/2024"]}
    with pytest.raises(ValueError, match=r"'01/13/2024'.*--date-order mdy"):
        model.predict(one_error)
    assert_allclose(model.predict(one_error, date_order="mdy"), [33, 34, 12])
    with pytest.warns(UserWarning, match="dmy in training, and was read as mdy"):
        assert_allclose(model.predict({"x": ["02/03/2024", "01/14/2024", "01/13/2024"]})[0], 33)


@pytest.mark.parametrize(
    ("first", "last"), [(1952, 1998), (1935, 2012), (1985, 2040), (2001, 2003)]
)
def test_two_digit_years_stay_together(tmp_path, first, last):
    dates = [date(year, 3, 25) for year in range(first, last + 1)]
    short, ordinals = [f"{day:%d/%m/%y}" for day in dates], [day.toordinal() for day in dates]
    for cells in short, dates:
        model = reload_model(fit_cells(cells, ordinals), tmp_path)
        for row in 0, -1:
            assert_allclose(model.predict({"x": short[row]}), ordinals[row], rtol=0, atol=1e-3)
            assert_allclose(model.predict({"x": dates[row]}), ordinals[row], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["52:30", "1:06:00", "09:00"], [0.875, 1.1, 0.15]),
        (["1:30.0", "0:45.0"], [0.025, 0.0125]),
        (["18:30", "09:15:36", "6:00"], [18.5, 9.26, 6]),
        (["37:30", "140:00:36", "-0:30:00"], [37.5, 140.01, -0.5]),
        (["7.1%", "1e1%", "(5%)"], [0.071, 0.1, -0.05]),
        (["12.50 DR", "1,200.00 DR", "3DR"], [-12.5, -1200, -3]),
        (["$12.50 Dr", "$7.00 Cr", "0.00"], [-12.5, 7, 0]),
        (["12,5 DR", "7", "8,25"], [-12.5, 7, 8.25]),
    ],
)
def test_durations_percentages_and_debits_are_parsed(load_column, cells, values):
    assert_allclose(load_column(cells).X[:, 0], values, rtol=1e-15)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["05:30", "12:10", "1:02:00"], "'05:30' may be h:mm or m:ss"),
        ([f"25/03/{year:02}" for year in range(0, 100, 5)], "two-digit year"),
        ([40, *(f"{number} b" for number in range(41, 60))], "'40' lacks the 'b'"),
        ([*range(1, 20), "5 CR"], "'5 CR' is not a number"),
    ],
)
def test_ambiguous_values_raise(load_column, cells, message):
    with pytest.raises(ValueError, match=message):
        load_column(cells)


def test_prediction_reads_two_time_fields_as_training_did(tmp_path):
    model = reload_model(fit_cells(["52:30", "1:06:00", "45:00"], [52.5, 66, 45]), tmp_path)
    assert_allclose(model.predict({"x": "20:30"}), 20.5)
    with pytest.raises(ValueError, match="training read two fields as h:mm"):
        fit_cells(["52:30", "45:00"], [52.5, 45]).predict({"x": ["52:30", "1:06:00"]})


def test_percentages_and_fractions_are_interchangeable():
    y, fractions, percentages = [1, 2, 4], [0.1, 0.2, 0.4], ["10%", "20%", "40%"]
    assert_allclose(fit_cells(fractions, y).predict({"x": percentages}), y)
    assert_allclose(fit_cells(percentages, y).predict({"x": fractions}), y)
    with pytest.warns(UserWarning, match="with 7% as 0.07"):
        fit_cells([10, 20, 40], y).predict({"x": percentages})


@pytest.mark.filterwarnings("ignore:.*used as written")
@pytest.mark.parametrize(("cell", "new", "old"), [("7%", 0.07, 7), ("5 DR", -5, 5)])
def test_version_1_model_keeps_its_values(tmp_path, cell, new, old):
    model = fit_cells([-9, 0, 9], [-9, 0, 9])
    assert_allclose(model.predict({"x": cell}), new)
    model = replace(model, encoding=replace(model.encoding, has_version_1_values=True))
    assert_allclose(reload_model(model, tmp_path).predict({"x": cell}), old)


@pytest.mark.parametrize(
    "levels",
    [
        ["1Fam", "2fmCon", "Duplex"],
        ["1. White", "2. Black", "3. Asian"],
        ["1Story", "2Story", "SLvl"],
        ["4DR", "2DR", "Wagon"],
    ],
)
def test_codes_with_leading_digits_are_categories(load_column, levels):
    encoded = load_column((levels[:1] * 4 + levels) * 3)
    assert encoded.encoding.terms == [f"x={level}" for level in sorted(levels[1:])]


@pytest.mark.parametrize(
    ("name", "values", "is_kept"),
    [
        ("S.No", range(1, 21), False),
        ("Sr. No.", range(101, 121), False),
        ("Serial Number", range(20), False),
        ("", [*range(10)] * 2, False),
        ("Sn", range(0, 2000, 100), True),
        ("Week No", range(20), True),
    ],
)
def test_serial_numbers_and_saved_indices_are_omitted(load_table, name, values, is_kept):
    frame = pd.DataFrame({name: values, "x": np.arange(20) ** 2, "y": np.arange(20) % 7})
    assert load_table(frame.to_csv(index=False)).encoding.terms == [name] * is_kept + ["x"]


def build_classes_csv(labels, repeat_count=6):
    rows = (f"{row % 11},{label}\n" for row, label in enumerate(np.repeat(labels, repeat_count)))
    return "x,y\n" + "".join(rows)


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        (["1.1", "1.10", "1.2"], None, ("1.1", "1.10", "1.2")),
        (["01", "1", "2"], "classification", ("01", "1", "2")),
        (["1", "1.0", "-0.0", "0"], None, ("0", "1")),
        (["1", "2", "3", "4+"], "classification", ("1", "2", "3", "4+")),
    ],
)
def test_classes_keep_their_spelling(load_table, labels, task, classes):
    assert load_table(build_classes_csv(labels), task=task).target.classes == classes


@pytest.mark.usefixtures("small_blocks")
def test_classes_in_different_chunks_keep_their_spelling(load_table):
    encoded = load_table(build_classes_csv(["1.1", "1.2", "1.10"], 600), task="classification")
    assert encoded.target.classes == ("1.1", "1.10", "1.2")
    assert_array_equal(encoded.y, np.repeat([0, 2, 1], 600))


def test_class_named_na_in_text_is_reported_and_can_be_kept(load_table):
    text = build_classes_csv(["APAC", "EU", "NA"])
    assert load_table(text).notes == [
        "Took 'NA' in 'y' as missing; --categorical 'y' keeps such classes."
    ]
    assert load_table(text, categorical="y").target.classes == ("APAC", "EU", "NA")


@pytest.mark.parametrize(
    ("y", "task", "has_note"),
    [(range(10), None, True), (range(10), "regression", False), ([0, 1, 2.5], None, False)],
)
def test_small_integer_target_gives_note(load_table, y, task, has_note):
    notes = load_table(build_classes_csv(list(y)), task=task).notes
    assert any("--task classification" in note for note in notes) == has_note


def test_encoding_stores_no_pooled_level(tmp_path):
    cells = ["a", "b"] * 100 + [f"person{number}@example.com" for number in range(8)]
    y = np.repeat([0.0, 5.0], [200, 8]) + (np.array(cells) == "b")
    model = reload_model(fit_cells(cells, y), tmp_path)
    assert b"person" not in (tmp_path / "model").read_bytes()
    assert_allclose(model.predict({"x": cells}), y, atol=1e-9)
    with pytest.warns(UserWarning, match="unseen or rare"):
        assert_allclose(model.predict({"x": "new"}), 5)


def test_range_is_rounded_outward_to_few_digits():
    rng = np.random.default_rng(0)
    for low, high in np.sort(rng.normal(size=(200, 2)) * 10.0 ** rng.integers(-9, 9, (200, 1))):
        bounds = round_outward(float(low), float(high))
        assert bounds[0] < low < high < bounds[1]
        assert bounds[1] - bounds[0] <= 3 * (high - low)
    assert round_outward(18_250.0, 243_117.0) == (0, 300_000)


def test_values_far_outside_training_range_warn(tmp_path):
    model = reload_model(fit_cells([21.5, 40, 68.25], [1, 2, 4]), tmp_path)
    model.predict({"x": [0, 110]})
    with pytest.warns(UserWarning, match="2 rows had a value of 'x' .* 20 to 70, such as 1987"):
        model.predict({"x": [30, 1987, -500]})


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("x", ["The respondent closed the browser window before this question had been displayed"]),
        ("x", ["won't say", "-x", "a\\b"]),
        ("x", ["inf", "-inf", "1e200"]),
        ("x", [f"word{number}" for number in range(9)]),
        ("y", ["many"]),
        ("y", ["inf"]),
        ("w", ["-inf"]),
        ("w", ["none given"]),
    ],
)
def test_every_suggested_option_resolves_its_error(write_file, column, cells):
    frame = pd.DataFrame(
        {name: np.arange(120) % k for name, k in {"x": 37, "z": 5, "w": 3, "y": 4}.items()}
    )
    frame[column] = [*cells, *frame[column][len(cells) :]]
    path, roles = write_file(frame.to_csv(index=False)), {"offset": "w"} if column == "w" else {}
    with pytest.raises(ValueError, match=f"column '{column}'") as error:
        fit_table(path, "y", **roles)
    advice = str(error.value).partition(" Give ")[2].removesuffix(".")
    assert bool(advice) == (column != "w")
    for choice in re.split(r", or else | or (?=--)", advice) if advice else ():
        flag, *words = shlex.split(choice.partition(" if ")[0])
        values = words[0] if flag == "--task" else words[::2]
        assert fit_table(path, "y", **{flag[2:]: values}).rows >= 119


def test_wide_table_is_parsed_as_its_columns_are(load_table):
    X = np.random.default_rng(0).integers(100, size=(4, 600)) + np.arange(4)[:, None] * 100
    frame = pd.DataFrame(X).add_prefix("x").assign(y=[1.5, 2, 7, 4])
    frame["x3"], X[:, 3] = [20240101, 20240102, 20240201, 20240301], [0, 1, 31, 60]
    frame["x300"] = [f"${value}" for value in X[:, 300]]
    frame["x599"], X[:, 599] = [1, None, 2, 6], [1, 3, 2, 6]
    assert_array_equal(load_table(frame.to_csv(index=False)).X, X)
