import inspect
import pickle

import numpy as np
import pytest

from steepest import DivergenceError, MiniBatchKMeans, SGDClassifier, SGDRegressor, fit_table
from steepest.errors import Message, OptionError, OptionName
from steepest.formulas.update_rules import UPDATE_RULES
from steepest.options.kmeans import KMeansOptions
from steepest.options.linear import LinearOptions
from steepest.options.optimizers import OPTIMIZER_NAMES

TABLE = {"x": [1.0, 2, 4, 7], "y": [3.0, 5, 9, 16]}


@pytest.mark.parametrize(
    ("estimator_class", "record", "exceptions"),
    [
        (SGDRegressor, LinearOptions, set()),
        (SGDClassifier, LinearOptions, {"loss"}),
        (MiniBatchKMeans, KMeansOptions, set()),
    ],
)
def test_constructor_defaults_and_docstring_match_the_schema(estimator_class, record, exceptions):
    defaults, schema = estimator_class().get_params(), record.get_schema()
    del defaults["random_state"]
    assert {name for name, value in defaults.items() if value != schema[name].default} == exceptions
    assert all(f"\n{name} : " in inspect.getdoc(estimator_class) for name in defaults)


def test_every_optimizer_name_has_an_update_rule():
    assert set(OPTIMIZER_NAMES) == set(UPDATE_RULES)


@pytest.mark.parametrize(
    ("name", "keyword", "value"),
    [("max_iter", "epochs", 0), ("eta0", "learning_rate", -1), ("learning_rate", "schedule", "x")],
)
def test_each_interface_spells_the_option_of_an_error(name, keyword, value):
    with pytest.raises(OptionError, match=f"^{name} must be") as from_estimator:
        SGDRegressor(**{name: value}).fit(np.c_[TABLE["x"]], TABLE["y"])
    with pytest.raises(OptionError, match=f"^--{keyword.replace('_', '-')} must be") as from_table:
        fit_table(TABLE, "y", **{keyword: value})
    assert from_estimator.value.option == from_table.value.option == name


def test_user_text_that_contains_an_option_name_is_not_rewritten():
    column = "max_iter"
    advice = Message(t"raise {OptionName('max_iter')} or set {OptionName('fit_intercept', False)}")
    message = Message(t"Column {column!r}, {0.125:.0%}: {advice}.")
    assert message == "Column 'max_iter', 12%: raise max_iter or set fit_intercept=False."
    expected = "Column 'max_iter', 12%: raise --epochs or set --no-intercept."
    assert LinearOptions.format_with_flags(pickle.loads(pickle.dumps(message))) == expected


def test_divergence_error_survives_pickling():
    with pytest.raises(DivergenceError) as raised:
        SGDRegressor(eta0=10.0, learning_rate="constant").fit(np.c_[TABLE["x"]], TABLE["y"])
    restored = pickle.loads(pickle.dumps(raised.value))
    assert (str(restored), restored.eta0) == (str(raised.value), raised.value.eta0)


def test_numpy_scalars_are_valid_values():
    options = LinearOptions(positive=np.True_, max_iter=np.int32(3), alpha=np.float32(0.5))
    assert (options.positive, options.max_iter, options.penalty_strengths) == (True, 3, (0.5, 0))
