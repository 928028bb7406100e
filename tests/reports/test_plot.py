import math

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from PIL import Image

from steepest import (
    DivergenceError,
    MiniBatchKMeans,
    SGDClassifier,
    SGDRegressor,
    fit_table,
    maximize,
    minimize,
    plot,
)
from steepest.reports.plots.animation import find_animated_lines, subsample_frames


@pytest.fixture(autouse=True)
def _render_and_close_figures():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).draw_without_rendering()  # an invalid label or limit fails only here
    pyplot.close("all")


def fit_batch_descent(rate, X, y):
    options = {"batch_size": "full", "learning_rate": "constant", "max_iter": 100, "tol": None}
    try:
        return SGDRegressor("mse", penalty=None, eta0=rate, **options).fit(X, y)
    except DivergenceError as error:
        return error


def get_line_points(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_xydata()


def get_marked_point(ax, label):
    return next(text for text in ax.texts if text.get_text() == label).xy


def fit_mini_batches(X, y, **options):
    options |= {"batch_size": 3, "learning_rate": "constant", "max_iter": 4, "tol": None}
    return SGDRegressor("mse", penalty=None, eta0=2e-4, random_state=0, **options).fit(X, y)


def evaluate_quadratic(p):
    return (p[0] - 3) ** 2 + 4 * (p[1] + 1) ** 2


def test_loss_plots_each_history(sales):
    runs = {"slow": fit_batch_descent(1e-5, *sales), "fast": fit_batch_descent(1e-3, *sales)}
    ax = pyplot.subplots()[1]
    assert plot.loss(runs, ax=ax) is ax
    assert ax.get_yscale() == "log"
    for name, run in runs.items():
        assert_allclose(get_line_points(ax, name).T, [range(101), run.history_.objective])


def test_contours_are_level_sets_and_mark_the_least_squares_solution(sales):
    X, y = sales
    model = fit_batch_descent(1e-3, X, y)
    ax = plot.contours({"run": model}, X, y)
    assert_allclose(get_line_points(ax, "run"), model.history_.params)
    assert_allclose(get_marked_point(ax, "best fit"), np.polyfit(X.iloc[:, 0], y, 1), rtol=1e-6)
    assert ax.get_xlabel() == "coefficient of Product_Sell"
    lines = ax.collections[1]
    for level, path in list(zip(lines.levels, lines.get_paths(), strict=True))[4:-1]:
        errors = X.to_numpy() * path.vertices[:, 0] + path.vertices[:, 1] - y.to_numpy()[:, None]
        assert_allclose(np.mean(errors**2, axis=0), level, rtol=0.01)


@pytest.mark.parametrize(("optimize", "sign"), [(minimize, 1), (maximize, -1)])
def test_arrows_labels_and_colors_of_a_descent_and_an_ascent(optimize, sign):
    def compute_value(p):
        return sign * evaluate_quadratic(p)

    ax = plot.contours(optimize(compute_value, [0, 1], learning_rate=0.05), compute_value)
    shading, lines, arrows = ax.collections
    expected = np.arctan2(-8 * (arrows.Y + 1), -2 * (arrows.X - 3))
    assert len(expected) > 50
    assert_allclose(np.arctan2(arrows.V, arrows.U), expected, atol=1e-6)
    assert len(lines.labelTexts) >= 4
    for label in lines.labelTexts:
        assert float(label.get_text()) == pytest.approx(compute_value(label.get_position()), 0.01)
    assert (np.diff(shading.get_facecolor()[:, :3].sum(axis=1)) > 0).all()  # darker is lower
    assert_allclose(get_marked_point(ax, "minimum" if sign > 0 else "maximum"), [3, -1], 1e-6)


def test_arrows_are_omitted_by_default_for_steps_on_scaled_columns(sales):
    model = fit_mini_batches(*sales, standardize=True)
    assert len(plot.contours(model, *sales).collections) == 2
    assert len(plot.contours(model, *sales, arrows=True).collections) == 3


@pytest.mark.parametrize("rate", [1e-3, 1.5], ids=["slow", "divergent"])
def test_limits_include_a_minimum_that_the_run_does_not_reach(rate):
    def compute_square(x):
        return (x - 3) ** 2

    result = minimize(evaluate_quadratic, [0, 1], learning_rate=rate, max_iter=10)
    assert plot.contours(result, evaluate_quadratic).viewLim.contains(3, -1)
    result = minimize(compute_square, 0, learning_rate=rate, max_iter=10)
    assert plot.tangents(result, compute_square).viewLim.contains(3, 0)


def test_limits_include_the_optimum_of_several_columns():
    X = np.random.default_rng(0).normal(size=(50, 3))
    y = X @ [5, 0.1, -7]
    assert plot.contours(fit_batch_descent(1e-4, X, y), X, y).viewLim.contains(5, -7)


def test_mini_batches_are_drawn_by_update_and_synchronized_with_the_loss(sales):
    model = fit_mini_batches(*sales)
    history, (left, middle, right) = model.history_, pyplot.subplots(1, 3)[1]
    plot.contours({"run": model}, *sales, ax=left)
    plot.line(model, *sales, ax=middle)
    plot.loss({"run": model}, ax=right)
    assert_allclose(get_line_points(left, "run"), history.updates.params)
    for line in [*find_animated_lines(ax) for ax in (left, middle, right)]:
        line.set_frame(1.7)  # 5 updates, with 3 in an epoch
    assert_allclose(get_line_points(left, "run"), history.updates.params[:6])
    x, y = get_line_points(middle, "fit").T
    assert_allclose(y, np.polyval(history.updates.params[5], x))
    assert_allclose(get_line_points(right, "run")[:, 1], history.objective[:2])
    ax = plot.contours({"run": model}, *sales, by_update=False)
    assert_allclose(get_line_points(ax, "run"), history.params)


def test_averaged_fit_is_drawn_as_its_model(sales):
    model = fit_mini_batches(*sales, average=True)
    x, y = get_line_points(plot.line(model, *sales), "fit").T
    assert_allclose(y, model.coef_[0] * x + model.intercept_[0])


def test_path_lies_on_the_surface_and_is_animated():
    result = minimize(evaluate_quadratic, [0, 1], learning_rate=0.1, max_iter=5)
    ax = plot.surface({"run": result}, evaluate_quadratic)
    expected = np.column_stack([result.history.params, result.history.objective])
    assert_allclose(np.transpose(ax.lines[0].get_data_3d()), expected)
    assert plot.animate(ax, frames=2)._repr_html_().count("data:image/png") == 2
    ax.lines[0].set_frame(2)
    assert_allclose(np.transpose(ax.lines[0].get_data_3d()), expected[:3])
    with pytest.raises(ValueError, match="3-D axes"):
        plot.surface(result, evaluate_quadratic, ax=pyplot.subplots()[1])


def test_contours_are_masked_outside_the_bounds():
    ax = plot.contours(
        minimize(evaluate_quadratic, [0, 1], bounds=[(None, 2), (None, None)]), evaluate_quadratic
    )
    shaded = np.vstack([path.vertices for path in ax.collections[0].get_paths()])
    assert 1.9 < shaded[:, 0].max() <= 2 < ax.get_xlim()[1]


def test_contours_default_to_the_two_variables_with_the_largest_range():
    def compute_value(x):
        return np.sum((x - [0.1, 5, 0, -7]) ** 2)

    result = minimize(compute_value, np.zeros(4))
    ax = plot.contours(result, compute_value, names=list("abcd"))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("b", "d")
    assert plot.contours(result, compute_value, pair=(2, 0)).get_xlabel() == "x2"


def test_line_starts_at_zero_and_ends_at_the_predictions(sales_file, batch_options):
    ax = plot.line(fit_table(sales_file, "Revenue_Generation", **batch_options))
    x, y = get_line_points(ax, "fit").T
    assert_allclose(y, 97.3224251473 * x + 10.2151799879)
    assert not get_line_points(ax, "earlier epochs")[:2, 1].any()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Product_Sell", "Revenue_Generation")


def test_tangents_match_the_value_and_derivative():
    def compute_value(x):
        return math.log(x) - x

    result = maximize(compute_value, 4, learning_rate=1, max_iter=2)
    ax = plot.tangents(result, compute_value)
    x = result.x[0]
    endpoints = get_line_points(ax, "tangents")
    assert_allclose(endpoints[:, 1], compute_value(x) + (1 / x - 1) * (endpoints[:, 0] - x))
    assert_allclose(
        get_line_points(ax, "steps"),
        [(step, compute_value(step)) for step in result.history.params[:, 0]],
    )


@pytest.mark.parametrize("class_count", [2, 4])
def test_boundary_is_where_the_two_highest_probabilities_tie(class_count):
    rng = np.random.default_rng(class_count)
    y = np.arange(120) % class_count
    X = (rng.normal(size=(120, 2)) + 3 * np.column_stack([y % 2, y // 2])) * [1, 100] + 50
    model = SGDClassifier("log_loss").fit(X, np.array(list("abcd"))[y])
    ax = plot.boundary(model, X, np.array(list("abcd"))[y])
    points = find_animated_lines(ax)[-1].get_xydata()
    points = points[np.isfinite(points[:, 0])]
    probabilities = np.sort(model.predict_proba(points))
    assert len(points) >= 2 * class_count - 2
    assert_allclose(probabilities[:, -1], probabilities[:, -2], atol=1e-9)
    assert [text.get_text() for text in ax.get_legend().texts] == list("abcd")[:class_count]


@pytest.mark.parametrize("column_count", [1, 2, 5])
def test_center_paths_end_at_the_cluster_means(column_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, column_count)) + 20 * (np.arange(90) % 3)[:, None]
    model = MiniBatchKMeans(3, init=X[:3] + 4, random_state=0).fit(X)
    ax = plot.clusters(model, X)
    (rows,), centers = ax.collections, find_animated_lines(ax)[-1]
    means = [rows.get_offsets()[model.labels_ == k, 0].mean() for k in range(3)]
    assert_allclose(centers.get_xydata()[:, 0], means, atol=0.1)
    assert len(np.unique(rows.get_facecolors(), axis=0)) == 3
    centers.set_frame(0)
    assert_allclose(abs(centers.get_xydata()[:, 0] - means).min(), 4 * column_count**0.5, atol=2.5)


@pytest.mark.parametrize("rate", [0.0025, 1e3, 1e200])
def test_divergent_run_has_finite_limits_around_its_first_iterates(sales, rate):
    error = fit_batch_descent(rate, *sales)
    assert isinstance(error, DivergenceError)
    assert (
        plot.loss({"divergent": error, "stable": fit_batch_descent(1e-3, *sales)}).get_ylim()[1]
        < 1e9
    )
    assert np.isfinite(plot.surface(error, *sales).get_zlim()).all()
    for ax in plot.loss(error), plot.line(error, *sales), plot.contours(error, *sales):
        assert np.isfinite(ax.viewLim.bounds).all()
    assert ax.viewLim.contains(0, 0)


def test_empty_and_unbounded_runs_are_plotted():
    for f in (lambda x: x * x), (lambda x: x), np.log:
        result = minimize(f, 1 if f is np.log else 0)
        assert plot.tangents(result, f).viewLim.containsx(result.history.params[0, 0])
        assert plot.loss(result).viewLim.containsy(0)


def test_mathtext_and_control_characters_in_names_are_escaped(sales):
    ax = plot.line(
        {r"$\frac{$": fit_batch_descent(1e-3, *sales), "_b": fit_batch_descent(1e-4, *sales)},
        *sales,
        names=["$x^$\0"],
    )
    assert [text.get_text() for text in ax.get_legend().texts] == [r"\$\frac{\$", "_b"]
    assert ax.get_xlabel() == r"\$x^\$\x00"


def test_animation_renders_as_html_and_saves_as_gif(tmp_path):
    result = minimize(evaluate_quadratic, [0, 1], learning_rate=0.1)
    ax = plot.contours({"run": result}, evaluate_quadratic)
    animation = plot.animate(ax, frames=4)
    animation.save(tmp_path / "run.gif", dpi=40)
    with Image.open(tmp_path / "run.gif") as gif:
        assert gif.n_frames == 4
    assert_allclose(get_line_points(ax, "run"), result.history.params)
    assert animation._repr_html_().count("data:image/png") == 4
    assert [path.name for path in tmp_path.iterdir()] == ["run.gif"]


def test_subsampled_frames_increase_from_first_to_last():
    for count in range(1, 400, 7):
        for max_count in 2, 12, 40:
            indices = subsample_frames(count, max_count)
            assert (indices[0], indices[-1], len(indices)) == (0, count - 1, min(count, max_count))
            assert (np.diff(indices) > 0).all()


def test_unsupported_input_raises_a_specific_message(sales):
    X, y = sales
    result, model = minimize(evaluate_quadratic, [0, 1]), fit_batch_descent(1e-3, X, y)
    for message, draw in {
        "no history": lambda: plot.loss(SGDRegressor()),
        "no runs": lambda: plot.loss({}),
        "give X and y": lambda: plot.line(model),
        "7 targets": lambda: plot.line(model, X, y[1:]),
        "needs two columns": lambda: plot.boundary(model, X, y),
        "needs 1 parameters": lambda: plot.tangents(result, evaluate_quadratic),
        "use plot.tangents": lambda: plot.contours(minimize(np.cosh, 1), np.cosh),
        "pair must be": lambda: plot.contours(result, evaluate_quadratic, pair=(1, 1)),
        "takes the Axes": lambda: plot.animate(result),
    }.items():
        with pytest.raises(ValueError, match=message):
            draw()


def test_function_that_returns_its_gradient_is_plotted():
    def value_and_gradient(x):
        return (x - 2) ** 2, 2 * (x - 2)

    curve = plot.tangents(minimize(value_and_gradient, 0.0, jac=True), value_and_gradient).lines[0]
    assert_allclose(curve.get_ydata(), (curve.get_xdata() - 2) ** 2)


def test_function_with_args_raises_with_a_note():
    def shifted_square(x, center):
        return (x - center) ** 2

    with pytest.raises(TypeError, match="give lambda x"):
        plot.tangents(minimize(shifted_square, 0.0, args=(2,)), shifted_square)


def test_series_name_labels_the_axis(sales):
    X, y = sales
    assert plot.line(fit_batch_descent(1e-3, X, y), X.iloc[:, 0], y).get_xlabel() == X.columns[0]
