"""Each solver by name against a conic solver, the refusals, and the handovers between solvers."""

import numpy as np
import pytest
from oracles import PENALTIES, assert_optimal, create_estimator, make_raw_table
from scipy import sparse

from steepest.errors import OptionError
from steepest.options.linear_fields import SOLVER_NAMES

SUPPORTED_PROBLEMS = {
    "newton": [("squared_error", "l2"), ("log_loss", "none"), ("huber", "l2")],
    "lbfgs": [("squared_error", "l2"), ("poisson", "l2"), ("huber", "l2")],
    "proximal-newton": [("squared_error", "l1"), ("log_loss", "positive")],
    "orthant-lbfgs": [("squared_error", "elasticnet"), ("log_loss", "l1")],
    "working-set": [("squared_error", "l1"), ("log_loss", "positive")],
    "interior-point": [
        ("hinge", "l2"),
        ("quantile", "l1"),
        ("squared_error", "l1"),
        ("log_loss", "l1"),
    ],
    "dual": [("hinge", "l2"), ("quantile", "elasticnet")],
}


def make_scaled_table(loss, row_count=300, column_count=8):
    X, y = make_raw_table(loss, row_count, column_count, density=0.5)
    return X / X.std(axis=0), y


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("solver", "loss", "penalty"),
    [(name, *problem) for name in SOLVER_NAMES for problem in SUPPORTED_PROBLEMS[name]],
)
def test_named_solver_reaches_the_optimum(solver, loss, penalty, convert):
    X, y = make_scaled_table(loss)
    model = create_estimator(loss, solver=solver, **PENALTIES[penalty]).fit(convert(X), y)
    assert model.solver_ == solver
    assert_optimal(model, X, y)


@pytest.mark.parametrize(
    ("solver", "penalty"),
    [("newton", "l2"), ("lbfgs", "l2"), ("orthant-lbfgs", "l1"), ("working-set", "l1")],
)
@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
def test_named_solver_matches_the_automatic_multiclass_fit(solver, penalty, multi_class):
    X, y = make_scaled_table("mse")
    y, options = np.digitize(y, [19, 21]), PENALTIES[penalty] | {"multi_class": multi_class}
    expected = create_estimator("log_loss", **options).fit(X, y)
    model = create_estimator("log_loss", solver=solver, **options).fit(X, y)
    assert (model.solver_, model.converged_) == (solver, True)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize(
    ("solver", "loss", "penalty", "reason"),
    [
        ("newton", "hinge", "l2", "loss='hinge' is nonsmooth"),
        ("newton", "log_loss", "l1", "does not support an L1 penalty"),
        ("lbfgs", "log_loss", "positive", "does not support an L1 penalty or positive=True"),
        ("proximal-newton", "log_loss", "l2", "needs an L1 penalty"),
        ("orthant-lbfgs", "quantile", "l1", "loss='quantile' is nonsmooth"),
        ("working-set", "log_loss", "l2", "needs an L1 penalty"),
        ("working-set", "huber", "l1", "piecewise loss='huber'"),
        ("interior-point", "log_loss", "l2", "not loss='log_loss'"),
        ("dual", "squared_error", "l2", "not loss='squared_error'"),
    ],
)
def test_unsupported_loss_or_penalty_is_refused(solver, loss, penalty, reason):
    model = create_estimator(loss, solver=solver, **PENALTIES[penalty])
    with pytest.raises(OptionError, match=f"solver='{solver}' cannot .*{reason}") as error:
        model.fit(*make_scaled_table(loss))
    assert error.value.option == "solver"


def test_oversized_hessian_is_refused():
    X, y = sparse.eye_array(7000, format="csr"), np.arange(7000) % 2
    with pytest.raises(OptionError, match="too large"):
        create_estimator("log_loss", solver="newton").fit(X, y)


def read_solver_log(capsys):
    """Return the verbose lines about solvers, without their reasons."""
    lines = capsys.readouterr().out.splitlines()
    return [line.split(":")[0] for line in lines if line.startswith(("Solver", "Handover"))]


def test_verbose_prints_the_reason_for_the_solver(capsys):
    create_estimator("log_loss", verbose=1).fit(*make_scaled_table("log_loss"))
    assert capsys.readouterr().out.startswith("Solver newton: the loss is smooth")
    create_estimator("log_loss", verbose=1, eta0=0.1).fit(*make_scaled_table("log_loss"))
    assert not read_solver_log(capsys)


def test_stalled_dual_ascent_hands_over_to_interior_point(capsys):
    X, y = make_raw_table("hinge", 1000, 12)
    X[:, 1:] += 100 * X[:, :1]
    X = sparse.hstack([X, sparse.eye_array(1000, 800)], "csr")
    model = create_estimator("hinge", verbose=1).fit(X, y)
    assert read_solver_log(capsys) == ["Solver dual", "Handover", "Solver interior-point"]
    assert model.solver_ == "interior-point"
    assert_optimal(model, X, y)


def test_smoothing_hands_over_to_the_active_set(capsys):
    X, y = make_raw_table("quantile", 5000, 4)
    model = create_estimator("quantile", solver="interior-point", verbose=1).fit(X, y)
    assert read_solver_log(capsys) == ["Solver interior-point", "Handover", "Solver interior-point"]
    assert_optimal(model, X, y)


def test_nearly_interpolating_lasso_hands_over_to_interior_point(capsys):
    X, y = make_raw_table("mse", 130, 1500)
    model = create_estimator("squared_error", penalty="l1", verbose=1).fit(X, y)
    assert read_solver_log(capsys) == ["Solver working-set", "Handover", "Solver interior-point"]
    assert model.solver_ == "interior-point"
    assert np.count_nonzero(model.coef_) <= len(y)
    assert_optimal(model, X, y)
