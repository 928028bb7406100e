"""The certificate: honest gaps, handovers that reach the optimum, and optima that do not exist."""

import numpy as np
import pytest
from awkward_problems import generate_problem
from judges import compute_reference, list_failures
from oracles import (
    PENALTIES,
    assert_optimal,
    compute_objective,
    compute_optimum,
    create_estimator,
    make_raw_table,
)
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import as_vector
from steepest.datasets.partitioned import PartitionedDataset
from steepest.datasets.partitions import Partitions
from steepest.datasets.spilling_executor import SpillingExecutor
from steepest.errors import StopReason
from steepest.linear.duality.design import Design
from steepest.linear.fitting import fit_linear
from steepest.linear.objective import Objective
from steepest.linear.problem import prepare_problem
from steepest.options.linear import LinearOptions

MISSING_CODE = 999_999_999


def make_word_counts(rng, row_count, column_count, word_count=10):
    odds = 1 / np.arange(3, column_count + 3)
    words = rng.choice(column_count, row_count * word_count, p=odds / odds.sum())
    indices = np.repeat(np.arange(row_count), word_count), words
    return sparse.csr_array((np.ones(len(words)), indices), (row_count, column_count))


@pytest.mark.parametrize("seed", range(36))
def test_awkward_problem_passes_the_independent_judges(seed):
    problem = generate_problem(seed, ["small", "small", "wide", "text"][seed % 4])
    problem.layout = problem.layout.replace("float32", "dense")  # avoids compiling more kernels
    assert not list_failures(problem, compute_reference(problem), problem.fit_steepest())


@pytest.mark.parametrize("seed", [100_450, 100_564, 100_903, 101_021, 101_193, 101_255])
def test_former_failure_of_the_sweep_passes_the_independent_judges(seed):
    problem = generate_problem(seed)
    assert not list_failures(problem, compute_reference(problem), problem.fit_steepest())


def test_judges_reject_an_early_stop_that_claims_convergence():
    problem = generate_problem(1, "small")
    problem.layout, reference = "dense", compute_reference(problem)
    fit = problem.fit_steepest()
    assert "wrong" in list_failures(problem, reference, fit._replace(params=fit.params * 0.8))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", ["log_loss", "hinge", "poisson", "huber", "squared_hinge"])
@pytest.mark.parametrize("penalty", PENALTIES)
def test_gap_bounds_the_true_gap_after_any_epoch(loss, penalty):
    X, y = make_raw_table(loss, 120, 5)
    optimum = compute_optimum(create_estimator(loss, **PENALTIES[penalty]), X, y)
    for max_iter in 1, 2, 3, 4, 6, 8, 10:
        model = create_estimator(loss, max_iter=max_iter, **PENALTIES[penalty]).fit(X, y)
        assert model.gap_ >= compute_objective(model, X, y) - optimum - 1e-14


@pytest.mark.parametrize("loss", ["log_loss", "hinge", "squared_hinge"])
@pytest.mark.parametrize("cell_count", [1, 3])
def test_huge_cells_on_their_own_side_change_nothing(loss, cell_count):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 4))
    y = X @ [2, 1, 1, -1] + rng.logistic(size=len(X)) > 0
    expected = create_estimator(loss).fit(X, y)
    X[7, :cell_count], y[7] = MISSING_CODE, True
    model = create_estimator(loss).fit(X, y)
    assert compute_objective(model, X, y) <= compute_objective(expected, X, y) + model.gap_
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=0.02)


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
@pytest.mark.parametrize("row_count", [300, 20_000])
@pytest.mark.parametrize("target", [1e12, -1e17])
def test_size_of_a_huge_target_does_not_change_a_robust_fit(loss, row_count, target):
    X, y = make_raw_table(loss, row_count, 4)
    y[3] = np.sign(target) * 1e3
    expected = create_estimator(loss, alpha=1e-4).fit(X, y).predict(X)
    y[3] = target
    actual = create_estimator(loss, alpha=1e-4).fit(X, y).predict(X)
    np.testing.assert_allclose(actual, expected, atol=0.02)


@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile"])
def test_difference_of_timestamps_fits_as_well_as_the_duration(loss):
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 3e8, 8000).round(), rng.exponential(60, 8000).round()
    y = duration / 60 + 0.1 * rng.standard_normal(8000)
    expected, actual = (
        compute_objective(create_estimator(loss, penalty=None).fit(X, y), X, y)
        for X in (np.c_[start - 1.7e9, duration], np.c_[start, start + duration])
    )
    assert actual == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("loss", ["absolute_error", "squared_error", "poisson"])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_timestamps_among_more_columns_than_rows_meet_the_tolerance(loss, penalty, to_matrix):
    rng = np.random.default_rng(0)
    y, start = rng.poisson(3, 15), 1.7e9 + rng.uniform(0, 3e8, 15).round()
    X = np.c_[start, start + 60 * y + rng.integers(99, size=15), rng.standard_normal((15, 80))]
    model = create_estimator(loss, penalty=penalty, alpha=1e-4).fit(to_matrix(X), y)
    tolerance = 1e-3 if loss == "absolute_error" else 1e-4
    assert model.converged_
    assert model.gap_ <= tolerance * compute_objective(model, X, y)


@pytest.mark.parametrize("penalty", ["l1", "elasticnet"])
def test_heavy_tailed_counts_reach_the_optimum(penalty):
    X = make_word_counts(rng := np.random.default_rng(0), 200, 500)
    y = X[:, :20] @ rng.standard_normal(20) > 0
    X.data = np.ceil(X.data * np.exp(3 * rng.standard_normal(X.nnz)))
    assert_optimal(create_estimator("squared_hinge", penalty=penalty).fit(X, y), X, y)


@pytest.mark.parametrize(
    ("loss", "is_sorted"), [("hinge", False), ("hinge", True), ("quantile", False)]
)
def test_spilled_wide_rows_reach_the_optimum_in_memory(loss, is_sorted):
    X = make_word_counts(rng := np.random.default_rng(0), 4800, 6500)
    y = X @ rng.standard_normal(6500) + rng.standard_normal(4800)
    y = 1.0 * (y > 0) if loss == "hinge" else y
    order = np.argsort(y) if is_sorted else np.arange(len(y))
    parts = [InMemoryDataset(X[rows], as_vector(y[rows])) for rows in np.split(order, 3)]
    options = LinearOptions(loss=loss, alpha=0.01, is_classification=loss == "hinge", seed=0)
    class_count = 2 * (loss == "hinge")
    expected = fit_linear(prepare_problem(InMemoryDataset(X, as_vector(y)), options, class_count))
    with SpillingExecutor(10**5) as executor:
        dataset = PartitionedDataset(Partitions.from_values(executor, parts).persist_results())
        actual = fit_linear(prepare_problem(dataset, options, class_count))
    assert actual.termination.reason is StopReason.CONVERGED
    assert actual.objective - actual.termination.gap <= expected.objective
    assert actual.objective == pytest.approx(expected.objective, rel=1e-3)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_scores_beyond_the_memory_limit_are_never_held(penalty, monkeypatch):
    X = make_word_counts(rng := np.random.default_rng(0), 12_000, 1500)
    scores = X @ rng.normal(0, 0.5, (1500, 2)) + rng.gumbel(size=(12_000, 2))
    dataset, row_counts = InMemoryDataset(X, as_vector(1.0 * scores.argmax(axis=1))), []
    create_design = Design.__init__

    def record_row_count(design, objective, rows):
        row_counts.append(rows.row_count)
        create_design(design, objective, rows)

    monkeypatch.setattr(Design, "__init__", record_row_count)
    monkeypatch.setattr(Objective, "max_vector_size", 3000)
    options = LinearOptions(loss="log_loss", penalty=penalty, is_classification=True, seed=0)
    assert fit_linear(prepare_problem(dataset, options, 2)).termination.converged
    assert max(row_counts, default=0) <= 3000


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_rows_with_tiny_exposures_change_nothing(loss):
    rng = np.random.default_rng(0)
    X, exposure = rng.standard_normal((500, 3)), np.r_[[1e-300] * 25, rng.uniform(0.1, 2, 475)]
    y, offset = rng.poisson(exposure * np.exp(X @ [0.5, -0.3, 0.2])), np.log(exposure)
    expected = create_estimator(loss, penalty=None).fit(X[25:], y[25:], offset=offset[25:])
    model = create_estimator(loss, penalty=None).fit(X, y, offset=offset)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-6)


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_log_link_converges_on_huge_columns_and_targets(loss):
    X, y = make_raw_table("gamma", 300, 3)
    expected = create_estimator(loss, penalty=None).fit(X, y).predict(X)
    huge_X = 1e10 + 1e8 * X
    actual = create_estimator(loss, penalty=None).fit(huge_X, 1e5 * y).predict(huge_X)
    np.testing.assert_allclose(actual, 1e5 * expected, rtol=1e-6)


def test_constant_sparse_column_with_uneven_weights_gets_no_coefficient():
    X, y = make_raw_table("mse", 300, 3, density=0.5)
    weights = np.random.default_rng(0).lognormal(0, 2, 300)
    expected, actual = (
        create_estimator("squared_error", standardize=True, alpha=0.1)
        .fit(sparse.csr_array(table), y, sample_weight=weights)
        .coef_
        for table in (X, np.c_[X, np.full(300, 0.1)])
    )
    np.testing.assert_allclose(actual, [*expected, 0], rtol=1e-8)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "hinge"])
@pytest.mark.parametrize("penalty", ["l2", "l1", "none"])
def test_warm_start_with_an_all_zero_column_equals_the_cold_fit(loss, penalty):
    X, y = make_raw_table(loss, 200, 4)
    model = create_estimator(loss, warm_start=True, **PENALTIES[penalty]).fit(X, y)
    X[:, 1] = 0
    expected = create_estimator(loss, **PENALTIES[penalty]).fit(X, y).coef_
    np.testing.assert_allclose(model.fit(X, y).coef_, expected, rtol=1e-5, atol=1e-9)
    assert not model.coef_[..., 1].any()


@pytest.mark.parametrize(("x", "y"), [([1, 2, 3, 4], [0, 0, 1, 1]), ([0, 0, 1, 1], [0, 1, 1, 1])])
def test_separation_warns_and_the_advice_works(x, y):
    X = np.c_[x]
    with pytest.warns(ConvergenceWarning, match="No optimum.*'column 0'.*penalty='l2'"):
        assert not create_estimator("log_loss", penalty=None).fit(X, y).converged_
    assert create_estimator("log_loss", penalty="l2").fit(X, y).converged_


@pytest.mark.parametrize("row_count", [300, 60_000])
@pytest.mark.parametrize(
    ("loss", "class_count", "options"),
    [
        ("poisson", 0, {}),
        ("log_loss", 2, {}),
        ("log_loss", 3, {}),
        ("log_loss", 3, {"multi_class": "ovr"}),
    ],
)
def test_only_the_separating_column_is_named(loss, class_count, options, row_count):
    rng = np.random.default_rng(0)
    X = np.c_[rng.standard_normal((row_count, 2)), np.arange(row_count) < 6]
    y = rng.integers(class_count or 4, size=row_count) * (X[:, 2] == 0)
    with pytest.warns(ConvergenceWarning, match="coefficient of 'column 2' diverges"):
        create_estimator(loss, penalty=None, **options).fit(X, y)
    y[:3] = np.arange(3) % (class_count or 4)
    assert create_estimator(loss, penalty=None, **options).fit(X, y).converged_


def test_separating_column_keeps_its_index_among_empty_columns():
    X = sparse.csr_array(([1.0, 1.0], ([2, 3], [90_000, 90_000])), (4, 100_000))
    with pytest.warns(ConvergenceWarning, match="'column 90000'"):
        create_estimator("log_loss", penalty=None).fit(X, [0, 1, 1, 1])
