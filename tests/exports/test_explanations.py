"""Contributions, `--explain`, `inspect`, and the fast path for dicts."""

import io
import json
import warnings
from dataclasses import replace
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from export_cases import create_case

from steepest import (
    MiniBatchKMeans,
    SGDClassifier,
    TableClassifier,
    cluster_table,
    fit_table,
    load,
    save,
)
from steepest.cli import main


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_command(command, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(command.split())
        assert exit_info.value.code == status
        return capsys.readouterr()

    return run_command


@pytest.fixture(scope="module")
def policies():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(50, 9, 200), "power": rng.normal(size=200)})
    frame["region"], frame["years"] = rng.choice([*"abc"], 200), rng.uniform(0.5, 2, 200)
    frame["weight"] = rng.integers(1, 5, 200)
    rates = np.exp(frame.age / 30 + frame.power / 3 - (frame.region == "b") - 1)
    return frame.assign(claims=rng.poisson(rates * frame.years))


def test_contributions_are_the_products_of_coefficients_and_values(policies):
    model = fit_table(policies, "claims", loss="poisson", exposure="years", weight="weight")
    parts, coefficients = model.compute_contributions(policies), model.coefficients
    assert list(parts) == ["age", "power", "region", "years", "intercept"]
    assert parts["age"] == pytest.approx(coefficients["age"] * policies.age)
    assert parts["region"] == pytest.approx(
        [coefficients.get(f"region={x}", 0) for x in policies.region]
    )
    assert parts["years"] == pytest.approx(np.log(policies.years))
    assert parts["intercept"] == pytest.approx(np.full(200, model.intercept))
    assert np.exp(sum(parts.values())) == pytest.approx(model.predict(policies))
    assert model.compute_contributions(policies[:0])["age"].shape == (0,)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["poisson", "softmax"])
def test_contributions_of_splines_and_interactions_add_up(name):
    model, frame = create_case(name)
    parts = model.compute_contributions(frame)
    assert {"x", "when", "shop:when (hour)", "flag:shop"} < set(parts)
    assert "when (hour)" not in parts
    assert sum(parts.values()) == pytest.approx(model.compute_scores(frame).squeeze())


def test_contributions_of_estimators_add_up_to_the_decision_function(policies):
    table, classes = policies[["age", "power", "region"]], np.minimum(policies.claims, 2)
    numbers = table[["age", "power"]]
    for estimator, X in [
        (TableClassifier(positive_class=False).fit(table, classes > 0), table),
        (TableClassifier().fit(table, classes), table),
        (SGDClassifier("log_loss").fit(numbers, classes), numbers),
    ]:
        parts = estimator.compute_contributions(X)
        assert list(parts) == [*X, "intercept"]
        assert sum(parts.values()) == pytest.approx(estimator.decision_function(X))


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "poisson", "exposure": "years"},
        {"loss": "poisson", "exposure": "years", "splines": True},
        {"task": "classification", "class_weight": "balanced", "alpha": 0.01},
    ],
)
def test_explain_ranks_by_the_distance_from_the_average_row(options, policies, run_command):
    frame = policies.assign(claims=np.minimum(policies.claims, 2))
    save(model := fit_table(frame, "claims", weight="weight", **options), "model")
    frame.to_csv("rows.csv", index=False)
    result = pd.read_csv(io.StringIO(run_command("predict model rows.csv --explain 3").out))
    parts = model.compute_contributions(frame)
    del parts["intercept"]
    changes = np.array([x - np.average(x, 0, frame.weight) for x in parts.values()])
    changes = changes[:, range(200), result.prediction] if model.classes else changes
    for rank, indices in enumerate(np.argsort(-abs(changes), axis=0)[:3], start=1):
        assert list(result[f"reason_{rank}"]) == [list(parts)[index] for index in indices]
        assert list(result[f"contribution_{rank}"]) == pytest.approx(changes[indices, range(200)])
    assert "has only 4 parts" in run_command("predict model rows.csv --explain 9 -o a.parquet").err
    assert list(pd.read_parquet("a.parquet").reason_1) == list(result.reason_1)


def test_explain_without_mean_parts_uses_a_reference_row(policies, run_command):
    model = fit_table(policies[["age", "region", "claims"]], "claims")
    save(replace(model, mean_parts=None), "model")
    row = {"age": [policies.age.mean() + 2], "region": [model.baselines["region"]]}
    pd.DataFrame(row).to_csv("rows.csv", index=False)
    output = run_command("predict model rows.csv --explain 2")
    assert "no record of its average training row" in output.err
    expected = ["age", pytest.approx(2 * model.coefficients["age"]), "region", 0]
    assert list(pd.read_csv(io.StringIO(output.out)).iloc[0, -4:]) == expected
    save(cluster_table(policies[["age", "region"]], 2), "model")
    assert "clusters have none" in run_command("predict model rows.csv --explain 1", 2).err


def test_inspect_and_export_commands(policies, run_command):
    save(model := fit_table(policies, "claims", loss="poisson", exposure="years"), "model")
    content = json.loads(run_command("inspect model --json").out)
    assert (content["coefficients"], content["exposure"]) == (model.coefficients, "years")
    assert content["training_record"] == load("model").training_record
    text = run_command("inspect model").out
    assert all(word in text for word in (*model.terms, "poisson", "converged", "200"))
    assert "--dialect applies only" in run_command("export model -o a.py --dialect sqlite", 2).err
    assert "would overwrite" in run_command("export model -o model", 2).err
    run_command("export model -o a.sql --table sales.rows --dialect postgres")
    with open("a.sql") as file:
        assert 'FROM "sales"."rows"' in file.read()
    save(clusters := MiniBatchKMeans(2).fit(policies[["age", "power"]].to_numpy()), "model")
    content = json.loads(run_command("inspect model --json").out)
    assert (content["terms"], content["parameters"]["n_clusters"]) == (["x0", "x1"], 2)
    assert content["centres"] == clusters.cluster_centers_.tolist()
    assert "Centres" in run_command("inspect model").out


def record_outcome(model, rows):
    with warnings.catch_warnings(record=True, action="always") as records:
        try:
            result = model.predict(rows).tolist()
        except ValueError as error:
            result = str(error)
    return result, [str(record.message) for record in records]


@pytest.mark.parametrize("markers", [(), ("-999", "none")])
def test_a_list_of_dicts_predicts_and_warns_as_any_other_source(markers):
    """A tuple of dicts takes the general path."""
    model, frame = create_case("poisson")
    bounded = replace(model.features[1], bounds=(-1.0, 1.0))
    features = model.features[0], bounded, *model.features[2:]
    model = replace(model, encoding=replace(model.encoding, missing=markers, features=features))
    days = date(2022, 3, 4), datetime(2022, 3, 4, 5), "2022-03-04", "2022-03-04T05:06:07"
    cells = {
        bounded.name: [1, 0.5, None, np.nan, 40, -999, np.float64(2), "1.5", True, np.inf, 10**400],
        "when": [*days, None, "2022-02-30", "2022-03-04 25:00", 20220304, "04.03.2022"],
        "shop": ["north", "NORTH", "new", None, np.nan, " ab", '"AB"', "NA", "", "none", 2, True],
        "shift": [0.5, 1, None],
        "extra (column 3)": [1],
        "x ": [2],
    }
    rng, base = np.random.default_rng(0), frame.drop(columns="span").iloc[0].to_dict()
    base |= {"span": None, "when": days[0], "years": 1}
    for name, values in cells.items():
        for choice in [
            *([value] for value in values),
            *(rng.permutation(np.array(values, object))[:3] for _ in range(4)),
        ]:
            rows = [base | {name: value} for value in choice]
            assert record_outcome(model, rows if rows[1:] else rows[0]) == record_outcome(
                model, tuple(rows)
            )
