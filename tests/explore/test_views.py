"""Each view's run equals a naive NumPy loop, and its contours lie on their levels."""

import numpy as np
import pytest

from steepest.explore.session import Session
from steepest.explore.tables import read_table
from steepest.options.reading import ReadOptions

SALES_X = np.array([10.0, 15, 18, 22, 26, 30, 5, 31])
SALES_Y = np.array([1000.0, 1400, 1800, 2400, 2600, 2800, 700, 2900])


def create_design(X, standardize):
    scaled = (X - X.mean(axis=0)) / X.std(axis=0) if standardize == "on" else X
    return np.column_stack([scaled, np.ones(len(X))])


def get_problem(run):
    """Return the design matrix, the targets, and functions for the loss and its derivative."""
    points, standardize = run.scatter.points, run.settings["standardize"]
    if run.scatter.classes is None:
        design = create_design(points[:, :1], standardize)
        return design, points[:, 1], lambda s, y: (s - y) ** 2, lambda s, y: 2 * (s - y)
    return (
        create_design(points, standardize),
        run.scatter.classes,
        lambda s, y: np.logaddexp(0, s) - y * s,
        lambda s, y: 1 / (1 + np.exp(-s)) - y,
    )


@pytest.mark.parametrize("standardize", ["on", "off"])
@pytest.mark.parametrize("batch_size", ["full", "3"])
@pytest.mark.parametrize(("view", "start"), [("regression", "2,-3"), ("classification", "1,-1,2")])
def test_linear_run_equals_a_naive_loop(session, view, start, batch_size, standardize):
    query = {"view": view, "start": start, "batch_size": batch_size, "standardize": standardize}
    run = session.compute_run(query | {"learning_rate": "0.0004", "epochs": "2"})
    (design, y, compute_loss, compute_derivative), trajectory = get_problem(run), run.trajectory
    params, batches = np.array(start.split(","), float), trajectory.rows or [np.arange(len(y))] * 2
    assert np.bincount(np.concatenate(batches)).tolist() == [2] * len(y)
    for index, rows in enumerate(batches):
        derivatives = compute_derivative(design[rows] @ params, y[rows])
        gradient = derivatives @ design[rows] / len(rows)
        params = params - 0.0004 * gradient
        assert run.details.derivatives[index] == pytest.approx(derivatives[:8], 1e-9)
        assert trajectory.gradients[index] == pytest.approx(gradient, 1e-9)
        assert trajectory.params[index + 1] == pytest.approx(params, 1e-9)
        loss = compute_loss(design @ params, y).mean()
        assert trajectory.values[index + 1] == pytest.approx(loss, 1e-9)
    raw_design = create_design(run.scatter.points[:, : len(params) - 1], "off")
    assert raw_design @ trajectory.model_params[-1] == pytest.approx(design @ params)
    assert trajectory.model_params[-1] @ run.transform == pytest.approx(params)
    optimal_gradient = compute_derivative(design @ run.optimum, y) @ design / len(y)
    assert optimal_gradient == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("standardize", ["on", "off"])
@pytest.mark.parametrize("view", ["regression", "classification"])
def test_loss_contours_lie_on_their_levels(session, view, standardize):
    query = {"view": view, "standardize": standardize}
    design, y, compute_loss, _ = get_problem(session.compute_run(query))
    surface = session.compute_surface(query | {"intercept": "0.5"})
    assert len(surface.levels) == 11
    for level, lines in zip(surface.levels[1:], surface.lines[1:], strict=True):
        params = np.insert(np.vstack(lines), 2, 0.5, axis=1)[:, : design.shape[1]]
        losses = compute_loss(params @ design.T, y).mean(axis=1)
        assert np.median(losses) == pytest.approx(level, 0.02)


def test_built_in_sales_table_is_the_example_file(session, pytestconfig):
    expected = np.loadtxt(pytestconfig.rootpath / "examples/sales.csv", delimiter=",", skiprows=1)
    run = session.compute_run({})
    assert np.array_equal(run.scatter.points, expected)
    assert run.optimum == pytest.approx(np.polyfit(SALES_X, SALES_Y, 1))


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_formula_run_equals_a_naive_loop(session, goal, sign):
    query = {"view": "formula", "formula": "y^2 + xy + 2x^2", "goal": goal, "start": "1,2"}
    query |= {"optimizer": "momentum", "momentum": "0.5", "learning_rate": "0.1", "epochs": "5"}
    run, point, velocity = session.compute_run(query), np.array([1.0, 2]), 0
    assert run.param_names == ["x", "y"]
    for params in run.trajectory.params[1:]:
        velocity = 0.5 * velocity + np.array([[4, 1], [1, 2]]) @ point
        point = point - sign * 0.1 * velocity
        assert params == pytest.approx(point, 1e-10)
    surface = session.compute_surface(query)
    x, y = np.vstack(surface.lines[5]).T
    assert y**2 + x * y + 2 * x**2 == pytest.approx(surface.levels[5], 0.01)


@pytest.mark.parametrize(
    "formula", ["x log(x)", "sqrt(x) + y^2", "1/x", "0x", "abs(t)", "x^2 - y^2"]
)
def test_default_start_is_in_the_domain_and_in_view(session, formula):
    query = {"view": "formula", "formula": formula, "epochs": "2"}
    run, surface = session.compute_run(query), session.compute_surface(query)
    low, high = np.reshape(run.settings["window"], (-1, 2)).T
    assert np.all((low < run.settings["start"]) & (run.settings["start"] < high))
    assert np.isfinite(run.trajectory.values).all()
    assert surface.levels or np.isfinite(surface.curve[:, 1]).any()


@pytest.mark.parametrize("standardize", ["on", "off"])
def test_kmeans_run_equals_sculleys_loop(session, standardize):
    query = {"view": "k-means", "k": "2", "start": "1,1,3,3", "standardize": standardize}
    run, centers, counts = session.compute_run(query), np.array([[1.0, 1], [3, 3]]), np.zeros(2)
    X, trajectory = run.scatter.points, run.trajectory
    assert np.allclose(X.std(axis=0), 1) == (standardize == "on")
    assert len(trajectory.rows) == 30
    for index, rows in enumerate(trajectory.rows):
        labels = ((X[rows, None] - centers) ** 2).sum(axis=2).argmin(axis=1)
        for row, label in zip(rows, labels, strict=True):
            counts[label] += 1
            centers[label] += (X[row] - centers[label]) / counts[label]
        assert run.batch_labels[index].tolist() == labels.tolist()
        assert trajectory.params[index + 1] == pytest.approx(centers.ravel(), 1e-9)
    inertia = ((X[:, None] - centers) ** 2).sum(axis=2).min(axis=1).sum()
    assert trajectory.values[-1] == pytest.approx(inertia)


def test_setting_without_effect_gets_a_note(session):
    run = session.compute_run({"view": "k-means", "optimizer": "adam"})
    assert run.notes == ["optimizer has no effect with these settings."]


@pytest.fixture
def open_file(write_file):
    def create_session(lines, target=None):
        return Session(read_table(str(write_file("\n".join(lines))), target, None, ReadOptions()))

    return create_session


def test_large_file_is_sampled_and_offers_its_numeric_columns(open_file):
    rows = (f"{i * 7 % 11},{'ab'[i % 2]},5,{i / 4},{3 * i / 4 + 1}" for i in range(900))
    session = open_file(["noise,group,constant,size,price", *rows], "price")
    run = session.compute_run({})
    assert (run.settings["x"], run.choices["x"]) == ("size", ["noise", "size"])
    assert len(np.unique(run.scatter.points, axis=0)) == 500
    assert run.optimum == pytest.approx([3, 1])
    assert any("500 of the 900 rows" in note for note in run.notes)
    assert session.compute_run({"view": "k-means"}).choices["y"] == ["noise", "size", "price"]
    assert session.compute_run({"view": "classification"}).settings["data"] == "exam"


def test_one_class_is_separated_from_the_others(open_file):
    rows = (f"{i / 2},{i * 7 % 5},{'abc'[i // 10]}" for i in range(30))
    session = open_file(["u,v,kind", *rows], "kind")
    run = session.compute_run({"positive_class": "a"})
    assert run.scatter.class_names == ["not a", "a"]
    assert run.scatter.classes.tolist() == [1] * 10 + [0] * 20
    assert run.optimum is None
    assert any("no minimum" in note for note in run.notes)
    assert session.compute_run({"positive_class": "b"}).optimum is not None
