"""Each format gives the values of `predict` and `predict_proba`, on its real runtime."""

import ast
import sys
import warnings
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from export_cases import (
    AWKWARD_TEXTS,
    CASES,
    build_onnx_inputs,
    check_outputs,
    create_case,
    create_linear_model,
    load_module,
    predict_expected,
    run_python,
)
from onnx.reference import ReferenceEvaluator

from steepest import (
    MiniBatchKMeans,
    SGDClassifier,
    SGDRegressor,
    TableClassifier,
    TableRegressor,
    cluster_table,
    export_model,
    fit_table,
    load,
    save,
)
from steepest.features.definitions import CategoricalFeature, NumericFeature
from steepest.features.encoder import Encoding
from steepest.readers.columns import DATE, TIME, ValueFormat
from steepest.tables.cluster_model import ClusterModel

VERSION_1 = Path(__file__).parents[1] / "persistence" / "version_1"


def run_sql(model, frame, directory, database):
    dialect, run_query = database
    export_model(model, path := directory / "model.sql", dialect=dialect)
    result = run_query(path.read_text("utf-8"), frame)
    assert list(result)[: frame.shape[1] + 1] == [*frame, "prediction"]
    if isinstance(model, ClusterModel):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            assert list(result.pop("distance")) == pytest.approx(
                model.compute_distances(frame), 1e-9
            )
    elif isinstance(model, MiniBatchKMeans):
        distances = model.transform(frame.to_numpy()).min(axis=1)
        assert list(result.pop("distance")) == pytest.approx(distances, 1e-9)
    probabilities = result.iloc[:, frame.shape[1] + 1 :]
    assert all(name.startswith("probability_") for name in probabilities)
    return result["prediction"], probabilities.to_numpy() if probabilities.size else None


def run_onnx(model, rows, directory):
    export_model(model, path := directory / "model.onnx")
    onnx.checker.check_model(graph := onnx.load(path), full_check=True)
    session = ReferenceEvaluator(graph)
    is_frame = isinstance(rows, pd.DataFrame)
    inputs = build_onnx_inputs(session.input_names, rows) if is_frame else {"X": rows}
    outputs = dict(zip(session.output_names, session.run(None, inputs), strict=True))
    return outputs["prediction"], outputs.get("probabilities")


@pytest.mark.parametrize("name", CASES)
def test_python_and_onnx_match_predict(name, tmp_path):
    model, frame = create_case(name)
    expected = predict_expected(model, frame)
    check_outputs(run_python(model, frame.to_dict("records"), tmp_path), expected)
    check_outputs(run_onnx(model, frame, tmp_path), expected)


@pytest.mark.parametrize("name", CASES)
def test_sql_matches_predict(name, tmp_path, database):
    model, frame = create_case(name)
    check_outputs(run_sql(model, frame, tmp_path, database), predict_expected(model, frame))


@pytest.fixture(scope="module")
def estimators():
    """Pairs of a fitted model and rows for it."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, len(AWKWARD_TEXTS)))
    score, numbers = X[:, 0] + rng.normal(size=90), pd.DataFrame(X, columns=AWKWARD_TEXTS)
    classes, distant = np.digitize(score, [-0.5, 0.5]), X + 1e9
    table = numbers.assign(**{" shop  name": rng.choice([*AWKWARD_TEXTS, None], 90)})
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, 90), "D")
    labelled = table.assign(y=np.array(["a", "b", "c"])[classes])
    return [
        (SGDRegressor().fit(X, score), X),
        (SGDRegressor("poisson").fit(X[:, :1], classes), X[:, :1]),
        (SGDClassifier("log_loss").fit(numbers, score > 0), numbers),
        (SGDClassifier("log_loss", multi_class="ovr").fit(X, classes * 1.0), X * 1000),
        (SGDClassifier().fit(X, np.where(score > 0, "true'", "false")).sparsify(), X),
        (MiniBatchKMeans(4, init=lambda X, k, random_state: X[:k]).fit(distant), distant),
        (MiniBatchKMeans(3, metric="cosine", random_state=0).fit(X), X),
        (MiniBatchKMeans(1).fit(X), X),
        (TableRegressor().fit(table, score), table),
        (TableClassifier(positive_class=5, threshold=0.3).fit(table, 5 + 5 * (score > 0)), table),
        (TableClassifier().fit(table, classes, sample_weight=classes != 1), table),
        (fit_table(labelled, "y"), table),
        (
            fit_table(table.assign(y=score**2), "y", splines=True, interactions=[("it's", "day")]),
            table,
        ),
        (cluster_table(table, 3), table),
    ]


def test_fitted_models_in_python_and_onnx(estimators, tmp_path):
    for model, rows in estimators:
        expected, is_frame = predict_expected(model, rows), isinstance(rows, pd.DataFrame)
        records = rows.to_dict("records") if is_frame else rows.tolist()
        check_outputs(run_python(model, records, tmp_path), expected)
        rows = np.asarray(rows) if isinstance(model, SGDClassifier) else rows
        check_outputs(run_onnx(model, rows, tmp_path), expected)


def test_fitted_models_in_sql(estimators, tmp_path, database):
    for model, rows in estimators:
        frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows).add_prefix("x")
        check_outputs(run_sql(model, frame, tmp_path, database), predict_expected(model, rows))


def test_a_file_exports_as_its_model_does(estimators, tmp_path):
    for model, _ in estimators:
        if not callable(getattr(model, "init", None)):
            save(model, tmp_path / "model.safetensors")
            export_model(tmp_path / "model.safetensors", tmp_path / "file.py")
            export_model(model, tmp_path / "object.py")
            assert (tmp_path / "file.py").read_text() == (tmp_path / "object.py").read_text()


@pytest.mark.parametrize("name", ["table_classes", "table_clusters", "table_regression"])
def test_version_1_table_models(name, tmp_path):
    model, rng = load(path := VERSION_1 / f"{name}.safetensors"), np.random.default_rng(0)
    columns = {getattr(model, "offset", None) or "unused": rng.normal(size=30)}
    for feature in model.features:
        if isinstance(feature, CategoricalFeature):
            columns[feature.name] = rng.choice([*feature.known_levels, "new", None], 30)
        elif not isinstance(feature, NumericFeature):
            columns[feature.name] = [" ".join(rng.choice(feature.words, 3)) for _ in range(30)]
        else:
            unit = {DATE: "M8[D]", TIME: "m8[h]"}.get(feature.value_format.kind, float)
            columns[feature.name] = (feature.mean + rng.normal(size=30)).astype(unit)
    frame = pd.DataFrame(columns)
    actual = run_python(path, frame.to_dict("records"), tmp_path)
    check_outputs(actual, predict_expected(model, frame))


@pytest.mark.parametrize(
    ("column_count", "level_count", "class_count"), [(1100, 900, 2), (120, 1880, 3)]
)
def test_sql_of_2000_terms(column_count, level_count, class_count, tmp_path, database):
    rng, levels = np.random.default_rng(0), tuple(f"v{i}" for i in range(level_count))
    frame = pd.DataFrame(rng.normal(size=(3, column_count)).round()).add_prefix("x").astype(int)
    frame = pd.concat([frame, pd.DataFrame({"code": ["v7", "V499", "new"]})], axis=1)
    numbers = (NumericFeature(name, 0.5) for name in frame.columns[:-1])
    encoding = Encoding((*numbers, CategoricalFeature("code", "v", levels)))
    model = create_linear_model(encoding, rng, "log_loss", class_count)
    if database[0] == "postgres" and column_count > 1000:  # a row must fit in a page of 8 kB
        frame.iloc[:, 500:-1] = 0
        frame = frame.mask(frame == 0)
    check_outputs(run_sql(model, frame, tmp_path, database), predict_expected(model, frame))


def test_sql_column_limits_are_reported(tmp_path):
    features = tuple(NumericFeature(f"x{j}", 0.0) for j in range(2000))
    model = create_linear_model(Encoding(features), np.random.default_rng(0))
    with pytest.raises(ValueError, match=r"2,000 columns.*at most 1,600"):
        export_model(model, tmp_path / "model.sql", dialect="postgres")
    with pytest.warns(UserWarning, match="only the new ones"):
        export_model(model, tmp_path / "model.sql", dialect="sqlite")
    assert (tmp_path / "model.sql").read_text().startswith("SELECT\n")


def test_text_spellings_of_levels_dates_and_times(tmp_path, database):
    when = NumericFeature("when", 19_000.0, 19_000.0, ValueFormat(DATE))
    lap = NumericFeature("lap", 0.1, None, ValueFormat(TIME, time_fields="m:ss"))
    features = when, lap, CategoricalFeature("shop", "a", ("b c", "(missing)"))
    features += (CategoricalFeature("size", "1", ("2", "2.5")),)
    model = create_linear_model(Encoding(features), np.random.default_rng(3))
    dates = "2024-02-29", "2024-02-29T10:30:00.25+02:00", "1969-07-20 20:17:40Z", "", None
    frame = pd.DataFrame(
        {
            "when": dates,
            "lap": ["59:30", "1:02:03", "0:07.5", None, ""],
            "shop": [" b c\t", "\u00a0B c ", " NA ", "  ", "bc"],
            "size": [1, 2, 2.5, 3, np.nan],
        }
    )
    expected = predict_expected(model, frame)
    check_outputs(run_sql(model, frame, tmp_path, database), expected)
    check_outputs(run_python(model, frame.to_dict("records"), tmp_path), expected)


def test_sql_gives_null_without_a_required_number(tmp_path, database):
    for name in "poisson", "logistic threshold":
        model, frame = create_case(name)
        predictions, probabilities = run_sql(
            model, frame[:3].assign(shift=np.nan), tmp_path, database
        )
        assert predictions.isna().all()
        assert probabilities is None or pd.isna(probabilities).all()


def test_words_lists_and_libsvm_in_python(tmp_path):
    rng = np.random.default_rng(0)
    words = ["red", "Green", "ΟΔΟΣ", "İz", "東京", "カナ", "ｗｉｄｅ", "नमस्ते", "a_b", "x-1"]  # noqa: RUF001
    notes = [" ".join(rng.choice(words, 4)) for _ in range(57)] + ["NA", None, "!!"]
    vectors = [*rng.normal(size=(59, 3)).tolist(), None]
    frame = pd.DataFrame({"note": notes, "vector": vectors, "y": rng.choice([*"abc"], 60)})
    model = fit_table(frame, "y", text="note")
    actual = run_python(model, frame.to_dict("records"), tmp_path)
    check_outputs(actual, predict_expected(model, frame))
    assert "green" not in (tmp_path / "model.py").read_text()
    for suffix in "sql", "onnx":
        with pytest.raises(ValueError, match="hashed text of the column 'note'"):
            export_model(model, path := tmp_path / f"model.{suffix}")
        assert not path.exists()
    model, lines = load(VERSION_1 / "table_libsvm.safetensors"), VERSION_1 / "pairs.libsvm"
    texts = [line.partition(" ")[2] for line in lines.read_text().splitlines()]
    dicts = [dict(pair.split(":") for pair in text.split()) for text in texts]
    for records in dicts, [{"features": text} for text in texts]:
        check_outputs(run_python(model, records, tmp_path), predict_expected(model, lines))


def test_lists_in_sql_and_onnx(tmp_path, database):
    rng = np.random.default_rng(0)
    features = NumericFeature("v[0]", 1.0), NumericFeature("v[2]", 2.0)
    model = create_linear_model(Encoding(features, vector_widths={"v": 3}), rng)
    dialect, run_query = database
    export_model(model, tmp_path / "model.sql", dialect=dialect, table="lists")
    cell = "'[4, 5, 6.5]'" if dialect == "sqlite" else "ARRAY[4, 5, 6.5]"
    query = f"WITH lists AS (SELECT {cell} AS v) {(tmp_path / 'model.sql').read_text()}"
    expected = pytest.approx([model.params[0] @ [4, 6.5, 1]])
    assert list(run_query(query, pd.DataFrame({"x": [1]}))["prediction"]) == expected
    export_model(model, tmp_path / "model.onnx")
    session = ReferenceEvaluator(str(tmp_path / "model.onnx"))
    assert list(session.run(None, {"v": np.array([[4, 5, 6.5]])})[0]) == expected


def test_python_module_is_standalone_and_rejects_invalid_rows(tmp_path):
    model, frame = create_case("poisson")
    predict, row = load_module(model, tmp_path)["predict"], frame.iloc[0].to_dict()
    for node in ast.walk(ast.parse((tmp_path / "model.py").read_text(), feature_version=(3, 11))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", node.names[0].name)
            assert module.partition(".")[0] in sys.stdlib_module_names
    assert predict({name.upper(): value for name, value in row.items()}) == predict(row)
    assert predict(row | {"when": date(2022, 1, 2), "x": " 1.5"}) == predict(
        row | {"when": "2022-01-02", "x": 1.5}
    )
    invalid = {"x": "$1,200", "when": "02/01/2022", "span": "noon", "shift": None}
    for name, value in [*invalid.items(), ("x", np.inf)]:
        with pytest.raises(ValueError, match=f"Column '{name}'"):
            predict(row | {name: value})
    with pytest.raises(ValueError, match="exposure"):
        predict(row | {"years": -1})
    with pytest.raises(ValueError, match="no column 'x'"):
        predict({name: value for name, value in row.items() if name != "x"})


@pytest.mark.parametrize("suffix", ["py", "sql", "onnx"])
def test_export_omits_levels_that_score_as_unseen(suffix, tmp_path):
    feature = CategoricalFeature("name", "common", ("frequent",), version_1_rare=("private",))
    model = create_linear_model(Encoding((feature,)), np.random.default_rng(0))
    export_model(replace(model, params=np.array([[1.0, 2, 3]])), path := tmp_path / f"m.{suffix}")
    content = path.read_bytes()
    assert (b"common" in content, b"frequent" in content, b"private" in content) == (1, 1, 0)


def test_invalid_requests(tmp_path):
    model, path = create_case("logistic")[0], tmp_path / "model.py"
    with pytest.raises(ValueError, match=r"must end in \.py, \.sql or \.onnx"):
        export_model(model, tmp_path / "model.txt")
    with pytest.raises(ValueError, match=r"table applies only to a \.sql file"):
        export_model(model, path, table="rows")
    with pytest.raises(ValueError, match="Did you mean 'postgres'"):
        export_model(model, tmp_path / "model.sql", dialect="postgresql")
    with pytest.raises(ValueError, match="not fitted"):
        export_model(TableRegressor(), path)
    with pytest.raises(TypeError, match=r"builtins\.dict"):
        export_model({}, path)
    features = tuple(NumericFeature(name, 0.0) for name in ("a", "A", "prediction"))
    model = create_linear_model(Encoding(features), np.random.default_rng(0))
    with pytest.raises(ValueError, match="cannot distinguish the columns 'a' and 'A'"):
        export_model(model, tmp_path / "model.sql")
    with pytest.raises(ValueError, match="'prediction' has the name of an ONNX output"):
        export_model(model, tmp_path / "model.onnx")
    with pytest.warns(UserWarning, match="prediction_2"):
        export_model(model, tmp_path / "model.sql", dialect="postgres")
