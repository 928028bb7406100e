"""Checksums, sparse arrays, the training record, and the kinds of file that hold a model."""

import json
import os
import warnings
from importlib.metadata import version

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import save_file
from scipy import sparse

from steepest import SGDClassifier, SGDRegressor, cluster_table, fit_table, load, save
from steepest.persistence import container
from steepest.persistence.container import read_header, write_header

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
TABLE = {"a": X[:, 0], "kind": ["p", "q", "r"] * 20, "y": X @ [1.0, 2.0]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("kind", ["table", "estimator"])
def test_no_flipped_bit_changes_a_prediction_without_an_error(path, kind):
    if kind == "table":
        model, rows = fit_table(TABLE, "y"), TABLE
    else:
        model, rows = SGDClassifier("log_loss", multi_class="ovr").fit(X, TABLE["kind"]), X
    predict = type(model).predict_proba if kind == "estimator" else type(model).predict
    save(model, path)
    content, expected, rejected_count = path.read_bytes(), predict(model, rows), 0
    bits = np.random.default_rng(1).choice(8 * len(content), 600, replace=False)
    for bit in bits:
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        try:
            with warnings.catch_warnings(action="ignore"):
                loaded = load(path)
        except ValueError:
            rejected_count += 1
        else:
            assert_array_equal(predict(loaded, rows), expected)
    assert rejected_count > len(bits) / 2


def test_damaged_resume_section_is_omitted_with_a_warning(path):
    save(model := SGDRegressor().partial_fit(X, TABLE["y"]), path)
    with safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["steepest"])
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    header["training"]["t"] += 1
    save_file(tensors, path, {"steepest": json.dumps(header)})
    with pytest.warns(UserWarning, match="resume section does not match its checksum"):
        loaded = load(path)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert not hasattr(loaded, "t_")


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "bool"])
@pytest.mark.parametrize("fill", [0, 1])
def test_mostly_constant_array_round_trips_bit_for_bit_in_a_small_file(path, dtype, fill):
    array = np.full((3, 50_000), fill, dtype)
    array[1, ::1000] = 1 - fill
    if array.dtype.kind == "f":
        array[2, :2] = -0.0, np.nan
    write_header(path, {"array": array})
    restored = read_header(path)["array"]
    assert (restored.dtype, restored.shape) == (array.dtype, array.shape)
    assert restored.tobytes() == array.tobytes()
    assert path.stat().st_size < 3000


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_file_size_follows_the_nonzeros_of_hashed_columns(path, method):
    rows = sparse.random_array((100, 2**18), density=5 / 2**18, rng=0, format="csr")
    model = getattr(SGDRegressor(random_state=0), method)(rows, np.arange(100.0))
    save(model, path)
    assert_array_equal(load(path).predict(rows), model.predict(rows))
    assert path.stat().st_size < 2**18  # one dense vector takes eight times that


def test_file_records_its_training(path):
    fit = fit_table(TABLE, "y", alpha=0.5, holdout=0.25)
    save(fit, path)
    record = load(path).training_record
    assert (record["library_version"], record["converged"]) == (version("steepest"), True)
    assert (record["options"]["alpha"], record["options"]["penalty"]) == (0.5, "l2")
    assert record["row_count"] + record["test_row_count"] == 60
    assert (record["metrics"], record["test_metrics"]) == (fit.metrics, fit.test_metrics)
    save(clusters := cluster_table(TABLE, 2), path)
    record = load(path).training_record
    assert (record["row_count"], record["metrics"]["inertia"]) == (60, clusters.inertia)


def test_names_beyond_the_header_limit_are_rejected(path, monkeypatch):
    monkeypatch.setattr(container, "MAX_HEADER_BYTES", 5000)
    with pytest.raises(ValueError, match="holds up to 5,000"):
        save(fit_table({"a" * 5000: X[:, 0], "y": TABLE["y"]}, "y"), path)
    assert not path.exists()


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")
def test_model_passes_through_a_pipe():
    fit, (read_descriptor, write_descriptor) = fit_table(TABLE, "y"), os.pipe()
    with open(read_descriptor, "rb"):
        with open(write_descriptor, "wb"):
            save(fit, f"/dev/fd/{write_descriptor}")
        assert load(f"/dev/fd/{read_descriptor}").coefficients == fit.coefficients
