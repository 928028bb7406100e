"""The default penalty does not depend on the target's units."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from steepest import SGDRegressor, fit_table, load, save

RNG = np.random.default_rng(0)
X = np.c_[RNG.integers(1, 7, 400), RNG.uniform(0, 30, 400)]
PRICES = 100_000 + X @ [60_000, -4000] + 20_000 * RNG.standard_normal(400)


@pytest.mark.parametrize("loss", ["huber", "quantile", "absolute_error", "epsilon_insensitive"])
def test_robust_fit_of_prices_is_the_same_in_dollars_and_cents(loss):
    dollars, cents = (SGDRegressor(loss).fit(X, PRICES * unit) for unit in (1, 100))
    assert_allclose(dollars.coef_, [60_000, -4000], rtol=0.08)
    assert_allclose(cents.coef_, 100 * dollars.coef_, rtol=0.01)
    assert cents.alpha_ == pytest.approx(dollars.alpha_ / 100)


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({"loss": "huber", "alpha": 1e-4}, PRICES),
        ({"loss": "huber", "alpha": np.float64(1e-4)}, PRICES),
        ({"loss": "huber", "penalty": "l1"}, PRICES),
        ({"loss": "squared_error"}, PRICES),
        ({"loss": "huber"}, np.append(PRICES[1:] / 1e5, 1e9)),
    ],
)
def test_alpha_is_otherwise_used_as_it_is(options, y):
    assert SGDRegressor(**options).fit(X, y).alpha_ == 1e-4


def test_default_stays_a_default_through_copies_and_files(tmp_path):
    model = SGDRegressor("huber").fit(X, PRICES)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (model.alpha, repr(model)) == (1e-4, "SGDRegressor(loss='huber')")
    assert loaded.alpha_ == model.alpha_ < 1e-7
    for duplicate in clone(model), pickle.loads(pickle.dumps(model)), loaded:
        assert duplicate.fit(X, PRICES).alpha_ == model.alpha_


def test_spread_is_weighted_and_excludes_offsets_and_ties():
    def fit_alpha(X, y, **vectors):
        return SGDRegressor("huber").fit(X, y, **vectors).alpha_

    counts = np.arange(400) % 3
    expected = fit_alpha(X.repeat(counts, axis=0), PRICES.repeat(counts))
    assert fit_alpha(X, PRICES, sample_weight=counts) == expected
    assert fit_alpha(X, PRICES + X[:, 0], offset=PRICES) == 1e-4
    assert fit_alpha(X, PRICES * (X[:, 0] == 6)) < 1e-7


def test_table_reports_the_lowered_default():
    table = {"rooms": X[:, 0], "age": X[:, 1], "price": PRICES}
    fit = fit_table(table, "price", loss="huber", penalty="l2")
    assert fit.options.alpha < 1e-7
    assert fit.metrics["r2"] > 0.95
