import numpy as np
import pytest

from steepest import SGDClassifier, fit_table
from steepest.datasets.splitting import select_holdout_rows


@pytest.mark.parametrize("seed", range(20))
def test_each_stratum_is_held_out_in_proportion(seed):
    rng = np.random.default_rng(seed)
    row_count, fraction = int(rng.integers(20, 2000)), rng.uniform(0.05, 0.6)
    strata = rng.choice(5, row_count, p=rng.dirichlet(np.ones(5)))
    mask = select_holdout_rows(0, row_count, fraction, seed, strata)
    assert mask.sum() == round(row_count * fraction)
    assert np.abs(np.bincount(strata, mask) - fraction * np.bincount(strata)).max() <= 1


def test_estimators_and_tables_hold_out_the_same_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = (X[:, 0] + rng.normal(size=300) > 0).astype(int)
    options = {"early_stopping": True, "standardize": True, "alpha": 1e-4}
    model = SGDClassifier("log_loss", random_state=3, **options).fit(X, y)
    fit = fit_table({"a": X[:, 0], "b": X[:, 1], "y": y}, "y", seed=3, **options)
    np.testing.assert_array_equal(fit.history.validation_score, model.history_.validation_score)
    np.testing.assert_allclose(fit.params[:, :-1], model.coef_)


def test_class_with_one_row_is_named_by_its_label():
    y = np.array([2, 5] * 20 + [9])
    with pytest.raises(ValueError, match=r"\[9\]"):
        SGDClassifier(early_stopping=True).fit(np.c_[y], y)
