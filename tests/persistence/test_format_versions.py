"""Compatibility with each version's fixtures, and rejection of invalid files.

The release that defined a version wrote its fixtures; never regenerate them. A deliberate change to
a solver may change the "continued" values in expected.json, and nothing else.
"""

import json
import pickle
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from safetensors import safe_open
from safetensors.numpy import save_file
from scipy import sparse

from steepest.persistence.container import read_header
from steepest.persistence.migrations import migrate_header
from steepest.persistence.model_files import load, load_table_model, save
from steepest.persistence.resume_migrations import migrate_resume_section

ROOT = Path(__file__).parent
ORDERS = ROOT / "version_1" / "orders.csv"


def parametrize_fixtures(pattern):
    paths = sorted(ROOT.glob(f"{pattern}.safetensors"))
    assert paths
    return pytest.mark.parametrize("source", paths, ids=lambda p: f"{p.parent.name}/{p.stem}")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def read_expected(source, suffix=""):
    return json.loads(source.with_name("expected.json").read_text())[source.stem + suffix]


def read_container(path):
    """Omit the checksums, so that only the validation of the fields can reject an edited copy."""
    with safe_open(path, "numpy") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        header = json.loads(file.metadata()["steepest"])
    return {name: value for name, value in header.items() if name != "checksums"}, tensors


def write_container(path, header, tensors):
    save_file(tensors, path, {"steepest": json.dumps(header)})


def load_training_data(name):
    orders = pd.read_csv(ORDERS)
    X = orders[["price", "weight"]].to_numpy() / [100, 1]
    X = np.hstack([X**0.5 * np.sin(j * X) for j in range(1, 66)]) if "wide" in name else X
    X = sparse.csr_array(X * (np.sin(7 * X) > -0.5)) if "sparse" in name else X
    return X, orders["size"].to_numpy() if "classifier" in name else orders["area"].to_numpy() / 100


def compute_first_output(model, name, X):
    methods = {"classifier": "predict_proba", "kmeans": "transform", "regressor": "predict"}
    return getattr(model, methods[name.partition("_")[0]])(X[:6]).reshape(6, -1)[:, 0]


@pytest.mark.filterwarnings("ignore:Filled 1 missing number")
@parametrize_fixtures("version_*/table*")
def test_table_fixture_predicts_expected_values(source):
    model = load(source)
    table = ORDERS.with_name("pairs.libsvm") if "libsvm" in source.stem else ORDERS
    is_classifier = getattr(model, "classes", ())
    actual = model.predict_proba(table)[:, 0] if is_classifier else model.predict(table)
    assert_allclose(actual[:6], read_expected(source), atol=1e-9)


@parametrize_fixtures("version_*/[!t]*")
def test_estimator_fixture_predicts_and_resumes_with_expected_values(source):
    model, (X, y) = load(source), load_training_data(source.stem)
    rtol = 1e-5 if source.stem == "kmeans_fitted" else 1e-7  # its centres are float32
    if expected := read_expected(source):
        assert_allclose(compute_first_output(model, source.stem, X), expected, rtol, atol=1e-9)
    actual = compute_first_output(model.partial_fit(X[16:], y[16:]), source.stem, X)
    assert_allclose(actual, read_expected(source, ", continued"), rtol, atol=1e-7)


@parametrize_fixtures("version_*/*")
def test_saving_a_loaded_fixture_reproduces_its_migrated_header(path, source):
    original = read_header(source)
    expected = deepcopy(migrate_header(original))
    if resume := expected.pop("training", None):
        expected["training"] = migrate_resume_section(resume, resume["version"])
    if expected["kind"] == "kmeans" and (stream := expected["training"]["stream"]):
        stream["history"] |= {"params": None, "gradient": None}  # they contain training rows
    save(load(source), path)
    actual = {key: value for key, value in read_header(path).items() if value is not None}
    if actual["kind"] in ("regressor", "classifier", "kmeans"):  # its record is derived on saving
        del actual["training_record"]
        expected.pop("training_record", None)
        for name in "alpha", "has_offset", "l1_ratio", "path":  # added after version 1
            if name not in expected.get("training", {}):
                actual.get("training", {}).pop(name, None)
    if encoding := actual.get("encoding"):
        records = [[e, *e["features"]] for e in (encoding, expected["encoding"])]
        for record, expected_record in zip(*records, strict=True):
            for name in record.keys() - expected_record.keys():
                assert not record.pop(name)  # added after the fixture was written
    if parameters := actual.get("parameters"):
        for name in parameters.keys() - expected["parameters"].keys():
            del parameters[name]  # added after the fixture was written
    assert_equal(actual, {key: value for key, value in expected.items() if value is not None})
    assert_equal(original, read_header(source))


@parametrize_fixtures("version_*/*")
def test_every_invalid_shape_and_field_is_rejected(path, source):
    header, tensors = read_container(source)

    def iter_corruptions(fields):
        for key, value in fields.items() if isinstance(fields, dict) else enumerate(fields):
            fields[key] = [[]]
            yield
            fields[key] = value
            if isinstance(value, dict | list):
                yield from iter_corruptions(value)

    def assert_rejected(tensors):
        write_container(path, header, tensors)
        with pytest.raises(ValueError, match="damaged"):
            load(path)

    for name, tensor in tensors.items():
        assert_rejected(tensors | {name: tensor[None]})
        assert_rejected({key: value for key, value in tensors.items() if key != name})
        # No kernel reads these, and `fit` validates `init`, so any length is valid.
        if not name.endswith(("problem", "labels")) and ".init." not in name:
            padding = np.ones((*tensor.shape[:-1], 1), tensor.dtype)
            assert_rejected(tensors | {name: np.concatenate([tensor, padding], axis=-1)})
        if not name.endswith(("problem", "recent_means")):
            assert_rejected(tensors | {name: np.zeros(tensor.shape, np.float16)})
    for _ in iter_corruptions(header):
        assert_rejected(tensors)


@parametrize_fixtures("version_*/table_regression")
def test_truncated_foreign_and_newer_files_have_distinct_errors(path, source):
    content, (header, tensors) = source.read_bytes(), read_container(source)
    for length in 0, 5, 9, 200, len(content) - 1:
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"model\.safetensors: .*cut short"):
            load(path)
    for foreign in b"x,y\n1,2\n3,4\n", pickle.dumps(header), None:
        path.write_bytes(foreign) if foreign else save_file(tensors, path)
        with pytest.raises(ValueError, match="not a Steepest model"):
            load(path)
    write_container(path, {"format_version": 3}, tensors)
    with pytest.raises(ValueError, match=r"format version 3.*up to version 2"):
        load(path)


@pytest.mark.parametrize("version", [0, 1000])
@pytest.mark.parametrize("name", ["regressor_adam", "classifier", "kmeans_fitted"])
def test_unknown_resume_version_warns_and_restarts_from_the_model(path, name, version):
    source = ROOT / "version_2" / f"{name}.safetensors"
    (header, tensors), (X, y) = read_container(source), load_training_data(name)
    write_container(
        path, header | {"training": {"version": version, "history": {"tensor": "new"}}}, tensors
    )
    with pytest.warns(
        UserWarning, match=f"version {version}.*restarts from the saved coefficients"
    ):
        model = load(path)
    assert_array_equal(model.predict(X), load(source).predict(X))
    assert_array_equal(load_table_model(path).terms, load_table_model(source).terms)
    save(model, path)
    model, expected = load(path), load(source)
    if name == "kmeans_fitted":  # a centre is a fixed point of its own update
        model.partial_fit(expected.cluster_centers_[::-1])
        assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-6)
    else:
        start = np.c_[np.atleast_2d(expected.coef_), expected.intercept_].ravel()
        assert_array_equal(model.partial_fit(X, y).history_.params[0], start)


def test_unknown_fields_and_parameters_are_ignored(path):
    source = ROOT / "version_2" / "regressor_adam.safetensors"
    (header, tensors), (X, y) = read_container(source), load_training_data(source.stem)
    for fields in (
        header,
        header["parameters"],
        header["training"],
    ):
        fields["extension"] = 1
    write_container(path, header, tensors)
    with pytest.warns(UserWarning, match="extension=1, a parameter of a newer"):
        model = load(path)
    assert_array_equal(model.partial_fit(X, y).coef_, load(source).partial_fit(X, y).coef_)
