import os
import stat
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from sklearn import linear_model

from steepest import SGDClassifier, SGDRegressor, fit_table
from steepest.datasets import column_subset
from steepest.estimators.kmeans import MiniBatchKMeans
from steepest.persistence.model_files import load, load_table_model, save

# Most of these fits deliberately stop after a few epochs.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
FIXTURES = Path(__file__).with_name("version_1")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def round_trip(path):
    def save_and_load(model):
        save(model, path)
        return load(path)

    return save_and_load


def make_data(column_count, class_count=0, is_sparse=False):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 2, (240, column_count)) * (
        rng.random((240, column_count)) < 0.3 if is_sparse else 1
    )
    y = X[:, 0] - X[:, 1] + rng.normal(size=240)
    y = np.array(["a", "b", "c"])[pd.qcut(y, class_count, labels=False)] if class_count else y
    return sparse.csr_array(X) if is_sparse else X, y, rng.uniform(0.5, 2, 240)


def get_fields(value):
    return msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else vars(value)


def flatten_state(value):
    """Convert an object to nested lists and dicts, so that every field is compared."""
    if isinstance(value, tuple | list):
        return [flatten_state(item) for item in value]
    if isinstance(value, dict):
        return {key: flatten_state(item) for key, item in value.items() if key != "_stream_params"}
    if type(value).__name__ == "Epoch" or not type(value).__module__.startswith("steepest"):
        return value
    return flatten_state(get_fields(value))


def assert_same_state(expected, actual):
    for model in expected, actual:
        model.history_._entries = [e._replace(seconds=0) for e in model.history_._entries]
        model.history_.updates = model.history_.step_rule = None  # a file holds neither
    assert_equal(flatten_state(actual), flatten_state(expected))


STREAMS = {
    "automatic": (SGDRegressor(), make_data(5)),
    "automatic, l1, three classes": (SGDClassifier("log_loss", penalty="l1"), make_data(5, 3)),
    "automatic, wide": (SGDRegressor(standardize=True), make_data(140)),
    "automatic, wide and sparse": (SGDRegressor(penalty="elasticnet"), make_data(140, 0, True)),
    "sgd": (SGDRegressor(eta0=0.01, average=50), make_data(5)),
    "sgd, l1, sparse": (SGDRegressor(eta0=0.01, penalty="l1"), make_data(9, 0, True)),
    "adam, derived rate": (SGDRegressor(optimizer="adam", batch_size=8), make_data(5)),
}


@pytest.mark.parametrize("first_method", ["fit", "partial_fit"])
@pytest.mark.parametrize(("model", "data"), STREAMS.values(), ids=STREAMS)
def test_loaded_estimator_resumes_partial_fit_exactly(round_trip, model, data, first_method):
    model = type(model)(**model.get_params()).set_params(max_iter=3, random_state=1)
    X, y, weights = data
    classes = {"classes": np.unique(y)} if y.dtype.kind == "U" and first_method != "fit" else {}
    getattr(model, first_method)(X[:70], y[:70], sample_weight=weights[:70], **classes)
    loaded = model
    for span in slice(70, 71), slice(71, 160), slice(160, 240):
        loaded = round_trip(loaded)
        for estimator in model, loaded:
            estimator.partial_fit(X[span], y[span], sample_weight=weights[span])
        assert_array_equal(loaded.coef_, model.coef_, strict=True)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    for estimator in model, loaded:
        if (
            solver := estimator._stream.online_solver
        ):  # the padding beyond the columns is never read
            solver.statistics[:, solver.column_count : -1] = 0
    assert_same_state(model, loaded)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_loaded_estimator_warm_starts_exactly(round_trip, monkeypatch, is_sparse):
    monkeypatch.setattr(column_subset, "MIN_COLUMNS_TO_DROP_EMPTY", 10)
    X, y, _ = make_data(9, 0, is_sparse)
    X = sparse.hstack([X, sparse.csr_array((240, 40))], format="csr") if is_sparse else X
    options = {"eta0": 0.01, "learning_rate": "adaptive", "max_iter": 12, "warm_start": True}
    model = SGDRegressor(**options, random_state=np.random.RandomState(3)).fit(X, y)
    loaded = round_trip(model).fit(X, y)
    assert loaded.random_state.rand() == model.fit(X, y).random_state.rand()
    assert_same_state(model.set_params(random_state=0), loaded.set_params(random_state=0))


@pytest.mark.parametrize(
    ("model", "state_path"),
    [
        (SGDRegressor(eta0=0.01, average=True), "_warm_start_state"),
        (SGDRegressor(eta0=0.01, average=True), "_warm_start_state.sgd_state"),
        (SGDRegressor(), "_stream.online_solver"),
        (MiniBatchKMeans(3), "_stream"),
    ],
)
def test_every_solver_counter_is_restored(round_trip, model, state_path):
    """The comparisons above would not detect the loss of a counter that is usually zero."""
    fields = get_fields(state := attrgetter(state_path)(model.partial_fit(*make_data(5)[:2])))
    derived_names = ("column_count", "coordinate_count", "rate_multiplier", "unscaled_l2")
    counters = [n for n, v in fields.items() if isinstance(v, int | float) and type(v) is not bool]
    changed = {
        name: {"l2_factor": 0.5}.get(name, fields[name] + 7)
        for name in counters
        if name not in derived_names
    }
    for name, value in changed.items():
        setattr(state, name, value)
    restored = get_fields(attrgetter(state_path)(round_trip(model)))
    assert changed
    assert {name: restored[name] for name in changed} == changed


@pytest.mark.parametrize("first_method", ["fit", "partial_fit"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_loaded_kmeans_resumes_exactly_including_buffered_rows(round_trip, is_sparse, first_method):
    X, _, weights = make_data(9, 0, is_sparse)
    X = X if is_sparse else X.astype(np.float32)
    model = MiniBatchKMeans(5, metric="cosine" if is_sparse else "euclidean", random_state=0)
    loaded = getattr(model, first_method)(X[: 50 if first_method == "fit" else 2])
    for span in slice(50, 52), slice(52, 90), slice(90, 95), slice(95, 240):
        loaded = round_trip(loaded)
        for estimator in model, loaded:
            estimator.partial_fit(X[span], sample_weight=weights[span])
    loaded = round_trip(loaded)
    assert_array_equal(loaded.cluster_centers_, model.cluster_centers_, strict=True)
    model.history_.keeps_params = False  # a file omits the earlier centres
    model.history_._entries = [e._replace(params=None, gradient=None) for e in model.history_]
    assert_same_state(model, loaded)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_kmeans_file_contains_no_training_value(path, method, init):
    X = make_data(3)[0]
    model = getattr(MiniBatchKMeans(4, init=init, n_init=1, random_state=0), method)(X)
    assert np.isin(model.history_.params[0], X).all()
    save(model, path)
    content = path.read_bytes()
    assert not any(value.tobytes() in content for value in X.flat)
    assert_array_equal(load(path).history_.objective, model.history_.objective)


def test_kmeans_preserves_init_and_output_format_and_loads_as_table_model(round_trip, path):
    table = pd.DataFrame(make_data(2)[0], columns=["a", "b"])
    model = MiniBatchKMeans(3, init=table[:3].to_numpy()).set_output(transform="pandas").fit(table)
    loaded = round_trip(model)
    assert_array_equal(loaded.init, model.init)
    pd.testing.assert_frame_equal(loaded.transform(table), model.transform(table))
    assert_array_equal(load_table_model(path).predict(table[["b", "a"]]), model.labels_)
    with pytest.raises(ValueError, match="init is a function"):
        save(model.set_params(init=lambda X, count, random_state: X[:count]), path)


@pytest.mark.parametrize("labels", [[False, True], [-1, 2**62], [0.0, 3.0], ["nan", "é"]])
def test_labels_names_and_parameters_keep_their_types(round_trip, labels):
    X, y, _ = make_data(2, 2)
    X, y = pd.DataFrame(X, columns=["a", "b"]), pd.Series(np.array(labels)[(y == "a") * 1])
    model = SGDClassifier("log_loss", class_weight={labels[0]: 2.5}, alpha=np.float64(0.1))
    loaded = round_trip(model.fit(X, y).sparsify())
    assert loaded.get_params() == model.get_params()
    assert sparse.issparse(loaded.coef_)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert_array_equal(loaded.feature_names_in_, model.feature_names_in_, strict=True)


@pytest.fixture
def orders():
    return pd.read_csv(FIXTURES / "orders.csv")


@pytest.mark.filterwarnings("ignore:Filled 1 missing number")
def test_table_model_round_trip_preserves_predictions_and_bytes(round_trip, path, orders):
    fit = fit_table(orders, "size", text="remark", weight="weight", missing=-1)
    loaded, content = round_trip(fit), path.read_bytes()
    assert (loaded.encoding, loaded.coefficients) == (fit.encoding, fit.coefficients)
    assert_array_equal(loaded.predict_proba(orders), fit.predict_proba(orders))
    assert loaded.evaluate(orders) == fit.evaluate(orders)
    save(loaded, path)
    assert path.read_bytes() == content


def test_a_model_file_holds_no_training_row(path):
    x = np.random.default_rng(0).normal(size=50)
    names = [f"secret person {row}" for row in range(50)]
    save(fit_table({"name": names, "x": x, "y": x**3}, "y"), path)
    content = path.read_bytes()
    assert b"secret" not in content
    assert not any(value.tobytes() in content or str(value).encode() in content for value in x)


def test_estimator_loads_as_table_model(path):
    X, y, _ = make_data(2, 3)
    table = pd.DataFrame(X, columns=["a", "b"])
    save(model := SGDClassifier("log_loss").fit(table, y), path)
    shuffled = table.assign(y=y)[["y", "b", "a"]]
    assert_allclose(load_table_model(path).predict_proba(shuffled), model.predict_proba(table))
    save(model.fit(X, y), path)
    result = load_table_model(path).evaluate(shuffled[["a", "y", "b"]], target="y")
    assert result.metrics["accuracy"] == model.score(X, y)
    assert "in their order" in result.notes[0]
    with pytest.raises(ValueError, match="exactly its 2 columns"):
        load_table_model(path).predict(shuffled)


def test_save_rejects_unfitted_and_foreign_estimators(path):
    X, y, _ = make_data(2)
    with pytest.raises(ValueError, match="not fitted"):
        save(SGDRegressor(), path)
    with pytest.raises(TypeError, match="sklearn"):
        save(linear_model.SGDRegressor().fit(X, y), path)
    with pytest.raises(TypeError, match="Subclass"):
        save(type("Subclass", (SGDRegressor,), {})().fit(X, y), path)
    assert not path.exists()


def test_failed_write_preserves_old_file_and_removes_temporary_file(path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    model = load(FIXTURES / "table_regression.safetensors")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(OSError, match=r"No space.*model\.safetensors"):
            save(model, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_save_preserves_symlink_and_permissions(path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    save(load(FIXTURES / "table_regression.safetensors"), link)
    assert (link.is_symlink(), stat.S_IMODE(path.stat().st_mode)) == (True, 0o600)
    assert load(path).target == "price"


def test_table_models_do_not_import_scikit_learn(path):
    script = (
        "import sys; from steepest.persistence.model_files import load_table_model, save\n"
        "for source in sys.argv[2:]: save(load_table_model(source), sys.argv[1])\n"
        "assert 'sklearn' not in sys.modules"
    )
    sources = [
        FIXTURES / f"{name}.safetensors" for name in ("table_classes", "classifier", "kmeans")
    ]
    subprocess.run([sys.executable, "-c", script, path, *sources], check=True)
