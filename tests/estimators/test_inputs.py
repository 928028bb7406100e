import numpy as np
import pandas as pd
import pytest
from oracles import compute_objective, create_estimator, make_raw_table
from scipy import sparse

from steepest import SGDClassifier, SGDRegressor

X, Y = make_raw_table("log_loss", 40, 3)


def inject_value(array, value):
    array = np.array(array, float)
    array[(5, 1)[: array.ndim]] = value
    return array


@pytest.mark.parametrize("estimator_class", [SGDRegressor, SGDClassifier])
@pytest.mark.parametrize(
    ("table", "target", "extra", "message"),
    [
        (inject_value(X, np.nan), Y, {}, "NaN in row 5, column 1"),
        (sparse.csr_array(inject_value(X, -np.inf)), Y, {}, "infinity in row 5, column 1"),
        (inject_value(X, 1e200), Y, {}, "too large"),
        (X, inject_value(Y, np.nan), {}, "y contains NaN"),
        (X, inject_value(Y, np.inf), {}, "y contains infinity"),
        (X[:0], Y[:0], {}, "0 sample"),
        (X[:, 0], Y, {}, "2D array"),
        (X, Y[:-1], {}, r"y has shape \(39,\), but X has 40 rows"),
        (X, Y, {"sample_weight": np.ones(3)}, "sample_weight has shape"),
        (X, Y, {"sample_weight": inject_value(Y, -1)}, "negative in row 5"),
        (X, Y, {"sample_weight": np.zeros(40)}, "weight is zero"),
        (X, Y, {"offset": inject_value(Y, np.nan)}, "offset contains NaN"),
        (X, Y, {"coef_init": [1, 2]}, "coef_init has shape"),
        (X, Y, {"X_val": X}, "both X_val and y_val"),
        (X, Y, {"X_val": X[:, :2], "y_val": Y}, "validation set.*2 features"),
        (X, Y, {"callback": 3}, "callback must be a function"),
    ],
)
def test_invalid_data_is_named_and_the_previous_fit_is_preserved(
    estimator_class, table, target, extra, message
):
    model = estimator_class().fit(X[:, :1], Y)
    before = model.predict(X[:, :1])
    with pytest.raises(ValueError, match=message):
        model.fit(table, target, **extra)
    np.testing.assert_array_equal(model.predict(X[:, :1]), before)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (SGDClassifier(), Y * 0, "at least two classes"),
        (SGDClassifier(), Y + X[:, 0], "Unknown label type"),
        (SGDClassifier(), np.array(["a", None] * 20), "missing labels"),
        (SGDClassifier("poisson"), Y, "classifier's loss"),
        (SGDClassifier("log"), Y, "loss must be one of"),
        (SGDClassifier("log_loss", learning_rate="pa1"), Y, "only works with loss='hinge'"),
        (SGDClassifier(learning_rate="pa1", batch_size=4), Y, "larger batches"),
        (SGDClassifier(class_weight={"spam": 2}), Y, "not among the classes"),
        (SGDClassifier(class_weight={1: -2}), Y, "class_weight of 1"),
        (SGDRegressor("hinge"), Y, "regression's loss"),
        (SGDRegressor("poisson"), Y - 1, "targets of zero or more"),
        (SGDRegressor("gamma"), Y, "targets above zero"),
        (SGDRegressor("tweedie", power=0.5), Y, "power must be"),
        (SGDRegressor("quantile", quantile=1), Y, "strictly between"),
        (SGDRegressor(optimizer="Adam"), Y, "Did you mean 'adam'"),
        (SGDRegressor(learning_rate=0.1), Y, "eta0=0.1"),
        (SGDRegressor(learning_rate="optimal", alpha=0), Y, "alpha must be above 0"),
        (SGDRegressor(batch_size=0), Y, "batch_size must be"),
        (SGDRegressor(alpha=np.nan), Y, "alpha must be"),
        (SGDRegressor(penalty="elasticnet", l1_ratio=None), Y, "l1_ratio must be"),
    ],
)
def test_invalid_options_are_rejected_with_the_reason(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_partial_fit_requires_consistent_classes():
    with pytest.raises(ValueError, match="first call"):
        SGDClassifier().partial_fit(X, Y)
    model = SGDClassifier().partial_fit(X, Y, classes=[0, 1])
    with pytest.raises(ValueError, match="label 2"):
        model.partial_fit(X, 2 * Y)
    with pytest.raises(ValueError, match="not the same"):
        model.partial_fit(X, Y, classes=[0, 1, 2])


@pytest.mark.parametrize("rows", [50, 100_000])
def test_predict_rejects_nan_even_under_a_zero_coefficient(rows):
    table = np.ones((rows, 3))
    table[-1, 1] = np.nan
    model = SGDRegressor(penalty="l1", alpha=1e9).fit(X, Y)
    with pytest.raises(ValueError, match=f"NaN in row {rows - 1}, column 1"):
        model.predict(table)


@pytest.mark.parametrize("rows", [200, 120_000])
@pytest.mark.parametrize("options", [{}, {"batch_size": 16, "max_iter": 2, "tol": None}])
def test_memory_layout_does_not_change_the_model_or_the_input(rows, options):
    table, y = make_raw_table("mse", rows, 20)
    table = table.astype(np.float32).astype(float)
    weights = np.random.default_rng(0).random(rows)
    expected = create_estimator("mse", **options).fit(table, y, sample_weight=weights)
    strided = np.repeat(table, 2, axis=1)[:, ::2]
    for array in y, weights:
        array.setflags(write=False)
    for other in np.asfortranarray(table), strided, table.astype(np.float32):
        other.setflags(write=False)
        model = create_estimator("mse", **options).fit(other, y, sample_weight=weights)
        np.testing.assert_allclose(model.predict(other), expected.predict(table), rtol=1e-9)
        np.testing.assert_array_equal(other, table)


@pytest.mark.parametrize(
    "labels",
    [
        lambda y: np.array(["no", "maybe", "yes"])[y],
        lambda y: pd.Series(np.array(["no", "maybe", "yes"])[y], dtype="category"),
        lambda y: np.array([10.0, -3.0, 7.0])[y],
    ],
)
def test_label_types_and_a_class_missing_from_the_label_sample(labels):
    y = np.arange(5000) % 2
    y[1234] = 2
    table = np.eye(3)[y]
    model = create_estimator("log_loss", alpha=1e-7).fit(table, labels(y))
    np.testing.assert_array_equal(model.predict(table), labels(y))


def test_balanced_weights_give_each_class_the_same_total():
    table, y = make_raw_table("log_loss", 300, 3)
    y[:100] = 0
    weights = np.random.default_rng(0).random(300)
    balanced = weights / np.bincount(y, weights)[y]
    model = create_estimator("log_loss", class_weight="balanced").fit(
        table, y, sample_weight=weights
    )
    reference = create_estimator("log_loss").fit(table, y, sample_weight=balanced)
    assert compute_objective(model, table, y, balanced) == pytest.approx(
        compute_objective(reference, table, y, balanced)
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_row_has_the_score_and_the_errors_of_a_large_batch(dtype):
    model, rows = SGDClassifier("log_loss").fit(X, Y), np.tile(X.astype(dtype), (20, 1))
    offset = np.linspace(-1, 1, len(rows))
    expected = model.decision_function(rows, offset=offset)
    actual = [model.decision_function(rows[[i]], offset=offset[[i]])[0] for i in range(40)]
    np.testing.assert_allclose(actual, expected[:40], rtol=1e-10)
    with pytest.raises(ValueError, match="infinity in row 0, column 1"):
        model.predict(inject_value(X, np.inf).astype(dtype)[5:6])
