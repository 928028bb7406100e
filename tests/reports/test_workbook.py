import copy
import subprocess
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from steepest import DivergenceError, fit_table, maximize, minimize, write_workbook
from steepest.cli import main
from steepest.functions.formula import parse_formula

TARGET = "Revenue_Generation"
NAMES = ["=1+1", "<script>", "<r><t>x</t></r>"]
EDITS = {"learning_rate": 0.0017, "start_1": -20, "start_intercept": 500, "epoch_shown": 7}

UPDATE_EDITS = {"batch_size": 5, "update_rate": 0.0003}
MINI_BATCH = {"batch_size": 3, "learning_rate": 0.05, "epochs": 12, "standardize": True}
EVERY_OPERATOR = (
    "-x^2 + 2^x^y - (x - y)/(3 + y)/2 + e^(-x) + sqrt(x)*ln(x) + log2(y) - log10(x*y) + |x - 5|"
    " + sin(pi*x)*cos(y)/9 + tan(x/4) + asin(x/9) + acos(y/9) + atan(x) + sinh(x) + cosh(y)"
    " + tanh(x*y) + relu(y - x) - sigmoid(-3x) + min(x, y^2) + max(1e-5, -x)"
)
# The command, the formula and the options of each function workbook.
FUNCTION_RUNS = {
    "descent": ["minimize", "(x-3)^2", "--start=x=0", "--learning-rate=0.1", "--epochs=40"],
    "ascent": ["maximize", "ln(t) - t", "--start=t=4", "--bounds=t=1.5:"],
    "operators": ["minimize", EVERY_OPERATOR, "--start=x=1.1,y=0.9", "--learning-rate=0.001"],
}
FUNCTION_RUNS["operators"].append("--epochs=20")


def run_command(*arguments):
    with pytest.raises(SystemExit) as raised:
        main(list(map(str, arguments)))
    return raised.value.code


def make_correlated_table():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(30, 3)) + rng.normal(size=(30, 1))) * [1, 300, 0.02] + [5, 2000, 0]
    return pd.DataFrame(X, columns=NAMES).assign(**{"@y": X @ [2, 0.01, 50] + rng.normal(size=30)})


def get_named_cell(book, name):
    ((sheet, address),) = book.defined_names[name].destinations
    return book[sheet][address.replace("$", "")]


def read_block(sheet, corner, row_count, column_count):
    """Read the values below and to the right of the cell in column A that equals `corner`."""
    top = next(cell.row for cell in sheet["A"] if cell.value == corner)
    return np.array(
        list(sheet.iter_rows(top + 1, top + row_count, 2, column_count + 1, True)), float
    )


@pytest.fixture(scope="module")
def load_workbook(find_executable, tmp_path_factory, sales_file, batch_options):
    """Load a workbook as written, or as LibreOffice recalculates it without cached values."""
    soffice, directory = (
        find_executable("soffice", "libreoffice"),
        tmp_path_factory.mktemp("workbooks"),
    )
    explicit_rate = fit_table(sales_file, TARGET, **batch_options)
    fits = {
        "explicit_rate": explicit_rate,
        "edited": explicit_rate,
        "automatic_rate": fit_table(make_correlated_table(), "@y"),
        "mini_batch": fit_table(sales_file, TARGET, **MINI_BATCH),
    }
    for name, fit in fits.items():
        assert len(write_workbook(directory / f"{name}.xlsx", fit)) == (name == "mini_batch")
    for name, arguments in FUNCTION_RUNS.items():
        assert run_command(*arguments, "--workbook", directory / f"{name}.xlsx") == 0
    edits = {"edited": EDITS | UPDATE_EDITS, "ascent": {"learning_rate": 0.3, "start_1": 6}}
    (directory / "uncached").mkdir()
    for name in [*fits, *FUNCTION_RUNS]:
        book = openpyxl.load_workbook(directory / f"{name}.xlsx")
        for cell, value in edits.get(name, {}).items():
            get_named_cell(book, cell).value = value
        book.save(directory / "uncached" / f"{name}.xlsx")
    profile = f"-env:UserInstallation={(directory / 'profile').as_uri()}"
    command = [
        soffice,
        profile,
        "--headless",
        "--convert-to",
        "xlsx",
        "--outdir",
        directory / "recalculated",
    ]
    subprocess.run([*command, *(directory / "uncached").iterdir()], check=True, timeout=120)
    return lambda name: openpyxl.load_workbook(directory / f"{name}.xlsx", data_only=True)


def test_edited_inputs_recalculate_to_the_solver_history(load_workbook, sales_file, batch_options):
    options = batch_options | {"learning_rate": 0.0017, "start": [-20, 500]}
    history, book = (
        fit_table(sales_file, TARGET, **options).history,
        load_workbook("recalculated/edited"),
    )
    expected = np.column_stack([history.params, history.objective, history.gradient])
    assert_allclose(read_block(book["Epochs"], "After epoch", 101, 5), expected, rtol=1e-9)
    update = read_block(book["One epoch"], "The update", 5, 2)
    assert_allclose(update[[0, 2, 4]], [expected[6, :2], expected[6, 3:], expected[7, :2]], 1e-9)


def check_updates(book, history):
    updates, rule = history.updates, history.step_rule
    actual = read_block(book["Updates"], "After update", len(updates), 9)
    assert_allclose(actual[:, 0], updates.epoch)
    assert_allclose(actual[:, 3], list(map(len, updates.rows)))
    assert_allclose(actual[:, 4:6], rule.convert_params(updates.params[:-1]), 1e-9, 1e-9)
    assert_allclose(actual[:, 6], updates.objective, rtol=1e-9)
    assert_allclose(actual[:, 7:], rule.convert_gradient(updates.gradient), rtol=1e-9)


def test_shuffled_mini_batches_recalculate_to_the_solver_updates(load_workbook, sales_file):
    history = fit_table(sales_file, TARGET, **MINI_BATCH).history
    check_updates(load_workbook("recalculated/mini_batch"), history)


def test_edited_batch_size_recalculates_to_the_solver_updates(load_workbook, sales_file):
    options = {"batch_size": 5, "learning_rate": 0.0003, "epochs": 100, "shuffle": False}
    history = fit_table(sales_file, TARGET, loss="mse", start=[-20, 500], **options).history
    check_updates(load_workbook("recalculated/edited"), history)


def test_fit_without_recorded_updates_gets_its_own_row_order(tmp_path, sales_file):
    fit = fit_table(sales_file, TARGET, **MINI_BATCH)
    history = copy.copy(fit.history)
    assert history.updates is None
    write_workbook(tmp_path / "a.xlsx", replace(fit, history=history))
    check_updates(openpyxl.load_workbook(tmp_path / "a.xlsx", data_only=True), fit.history)


@pytest.mark.parametrize(
    ("name", "optimize", "x0", "options"),
    [
        ("descent", minimize, [0], {"learning_rate": 0.1, "max_iter": 40}),
        ("ascent", maximize, [6], {"learning_rate": 0.3, "max_iter": 30, "bounds": (1.5, None)}),
        ("operators", minimize, [1.1, 0.9], {"learning_rate": 0.001, "max_iter": 20}),
    ],
)
def test_function_steps_recalculate_to_the_solver_history(
    load_workbook, name, optimize, x0, options
):
    history = optimize(parse_formula(FUNCTION_RUNS[name][1]), x0, tol=None, **options).history
    expected = np.column_stack([history.params, history.objective, history.gradient])
    sheet = load_workbook(f"recalculated/{name}")["Ascent" if optimize is maximize else "Descent"]
    assert_allclose(read_block(sheet, "After step", *expected.shape), expected, rtol=1e-9)


def test_difference_quotients_and_tangent_of_a_parabola(load_workbook):
    sheet = load_workbook("recalculated/descent")["Derivative"]
    h, *_, quotients, derivatives = read_block(sheet, "Vary x", 5, 6).T
    assert_allclose(quotients, -6 + h)
    assert_allclose(derivatives, -6)
    x, tangent, secant = read_block(sheet, "Right edge", 2, 3).T
    assert_allclose([tangent, secant], [9 - 6 * x, 9 - 5 * x])
    x, y = read_block(sheet, "The curve", 61, 2).T
    assert_allclose(y, (x - 3) ** 2, atol=1e-12)
    assert x[0] < 0 < 3 < x[-1]


@pytest.mark.parametrize(
    ("formula", "options", "status", "message"),
    [
        ("x^4 - 3x", [], 0, "plain steps at the rate"),
        ("x - ln(x)", ["--learning-rate=9", "--epochs=5"], 0, "step 1, which the run shortened"),
        ("x^2", ["--learning-rate=0.1", "--optimizer=adam", "--epochs=5"], 0, "did not"),
        ("sigmoid(" * 14 + "x" + ")" * 14, ["--epochs=1"], 2, "spreadsheet cell's limit"),
    ],
    ids=["automatic", "domain", "adam", "long"],
)
def test_function_workbook_reports_how_it_differs_from_the_run(
    tmp_path, capsys, formula, options, status, message
):
    path = tmp_path / "a.xlsx"
    assert run_command("minimize", formula, "--start=x=2", *options, "--workbook", path) == status
    assert message in " ".join(capsys.readouterr().err.split())
    assert path.exists() == (status == 0)
    if not options:
        final = openpyxl.load_workbook(path, data_only=True)["Descent"]["D6"].value
        assert final == pytest.approx(0.75 ** (1 / 3))


@pytest.mark.parametrize(
    "name", ["explicit_rate", "automatic_rate", "mini_batch", "descent", "operators"]
)
def test_cached_values_equal_recalculated_values(load_workbook, name):
    stored, recalculated, number_count = (
        load_workbook(name),
        load_workbook(f"recalculated/{name}"),
        0,
    )
    for sheet in stored:
        for cell in (cell for row in sheet for cell in row if cell.value is not None):
            actual = recalculated[sheet.title][cell.coordinate].value
            if isinstance(cell.value, str):
                assert (actual or "").strip() == cell.value.strip()
            else:
                assert actual == pytest.approx(cell.value, rel=1e-8, abs=1e-9), cell
                number_count += 1
    assert number_count > 300


def test_cached_values_match_the_documented_example(load_workbook):
    book = load_workbook("explicit_rate")
    names = ["Derivative", "Descent", "Data", "One epoch", "Epochs", "Row order", "Updates"]
    assert book.sheetnames == names
    epochs = read_block(book["Epochs"], "After epoch", 101, 5)
    assert_allclose(epochs[0], [0, 0, 4432500, -90300, -3900])
    assert_allclose(epochs[100, :2], [97.3224251473, 10.2151799879], rtol=1e-10)
    assert len(book["Descent"]._charts) == 2


def test_forward_differences_converge_linearly_to_the_gradient(load_workbook):
    sheet = load_workbook("recalculated/explicit_rate")["Derivative"]
    differences, derivatives = read_block(sheet, "Nudge each weight", 2, 6)[:, 4:].T
    assert_allclose(derivatives, [-90300, -3900])
    assert_allclose(differences, derivatives, rtol=1e-5)
    errors = read_block(sheet, "Shrink the nudge", 5, 6)[:, 4] + 90300
    assert_allclose(errors[1:] / errors[:-1], 0.1, rtol=1e-3)


def test_automatic_rate_converges_to_the_fit(load_workbook):
    weights = read_block(load_workbook("recalculated/automatic_rate")["Descent"], "Weight", 4, 4)
    expected = fit_table(make_correlated_table(), "@y").params[0]
    assert_allclose(weights[:, 2], expected, rtol=1e-8)
    assert_allclose(weights[:, 3], expected, rtol=1e-8)


def test_formulas_and_markup_in_names_are_stored_as_text(load_workbook):
    for book in load_workbook("automatic_rate"), load_workbook("recalculated/automatic_rate"):
        header = book["Data"][8][1:5]
        assert [cell.value.strip() for cell in header] == [*NAMES, "@y"]


def test_divergent_rate_fills_every_epoch(tmp_path, sales_file, sales, batch_options):
    with pytest.raises(DivergenceError) as raised:
        fit_table(sales_file, TARGET, **batch_options | {"learning_rate": 0.01})
    write_workbook(tmp_path / "a.xlsx", raised.value)
    book = openpyxl.load_workbook(tmp_path / "a.xlsx", data_only=True)
    design, weights = np.column_stack([sales[0], np.ones(8)]), np.zeros(2)
    for _ in range(100):
        weights = weights - 0.01 * 2 * design.T @ (design @ weights - sales[1]) / 8
    assert_allclose(read_block(book["Epochs"], "After epoch", 101, 2)[-1], weights, rtol=1e-9)
    assert "too large" in book["Descent"]["C5"].value


def test_array_input_caches_overflow_as_an_error_value(tmp_path, sales):
    write_workbook(tmp_path / "a.xlsx", *sales, learning_rate=50, start=[1, 2])
    book = openpyxl.load_workbook(tmp_path / "a.xlsx", data_only=True)
    assert [get_named_cell(book, name).value for name in list(EDITS)[:3]] == [50, 1, 2]
    assert book["Epochs"]["B106"].value == "#NUM!"


def test_notes_report_differences_from_the_fit(tmp_path, sales_file, batch_options):
    fit = fit_table(sales_file, TARGET, **batch_options | {"batch_size": 1, "learning_rate": 1e-4})
    assert "first 800 updates" in write_workbook(tmp_path / "a.xlsx", fit)[0]
    fit = fit_table(sales_file, TARGET, **batch_options, schedule="invscaling")
    assert "weights differ" in write_workbook(tmp_path / "a.xlsx", fit)[0]
    table = make_correlated_table()
    notes = write_workbook(tmp_path / "a.xlsx", table[NAMES], table["@y"], epochs=3)
    assert "3 epochs end short" in notes[0]


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2001, 1), {}, "at most 2,000 rows"),
        ((30, 21), {}, "at most 20 terms"),
        ((30, 1), {"epochs": 10**9}, "at most 5,000 epochs"),
        ((2000, 19), {"epochs": 251}, "at most 250 epochs"),
        ((1, 1), {}, "constant"),
        ((30, 2), {"start": [1]}, "start needs 3"),
        ((30, 2), {"names": ["a"]}, "1 entries for 2 columns"),
        ((30, 2), {"learning_rate": -1}, "learning_rate must be"),
    ],
)
def test_invalid_input_raises_and_writes_no_file(tmp_path, shape, options, message):
    X = np.random.default_rng(0).normal(size=shape)
    with pytest.raises(ValueError, match=message):
        write_workbook(tmp_path / "a.xlsx", X, X[:, 0], **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("role", ["weight", "offset"])
def test_fit_with_weights_or_offset_is_rejected(tmp_path, role):
    table = make_correlated_table().assign(extra=np.arange(1.0, 31))
    with pytest.raises(ValueError, match="least-squares regression"):
        write_workbook(tmp_path / "a.xlsx", fit_table(table, "@y", **{role: "extra"}))


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--alpha", "0.1"], 2)])
def test_command_writes_a_workbook_only_for_least_squares(
    tmp_path, capsys, sales_file, options, status
):
    path = tmp_path / "a.xlsx"
    actual = run_command("fit", sales_file, "--target", TARGET, "--workbook", path, *options)
    assert (actual, path.exists()) == (status, not status)
    assert ("least-squares" if status else "Workbook:") in capsys.readouterr().err
