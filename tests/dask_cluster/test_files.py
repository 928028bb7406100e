"""`--scheduler`: files that the workers read."""

import json
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from steepest import cluster_table, fit_table
from steepest.datasets import dask_executor
from steepest.readers import sources


@pytest.fixture(scope="module")
def pattern(tmp_path_factory):
    """Files of several formats, sorted by the label, one of which has no rows."""
    directory, rng = tmp_path_factory.mktemp("files"), np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(9000, 3)).round(3), columns=list("abc"))
    frame["city"] = rng.choice(["Bonn", "Oslo", None], 9000)
    frame["day"] = [f"{day}/03/2024" for day in rng.integers(1, 29, 9000)]
    frame["y"] = np.where(frame.a - frame.b + rng.logistic(size=9000) > 1, "yes", "no")
    frame = frame.sort_values("y")
    frame[:3000].to_csv(directory / "1.csv", index=False)
    frame[:0].to_csv(directory / "2.csv", index=False)
    frame[3000:7000].rename(columns=str.upper).to_parquet(directory / "3.parquet")
    frame[7000:].to_csv(directory / "4.csv.gz", index=False, sep=";", decimal=",")
    return str(directory / "*")


@pytest.mark.parametrize(
    "options", [{}, {"holdout": 0.2, "class_weight": "balanced", "text": "city"}]
)
def test_a_fit_reads_no_file_on_the_client_and_gives_the_same_model(
    cluster, pattern, monkeypatch, options
):
    expected = fit_table(pattern, "y", **options)
    monkeypatch.setattr(sources, "_read_chunks", None)
    actual = fit_table(pattern, "y", scheduler=cluster.scheduler_address, **options)
    assert (actual.terms, actual.notes, actual.rows) == (
        expected.terms,
        expected.notes,
        expected.rows,
    )
    assert actual.history.objective[-1] == pytest.approx(expected.history.objective[-1], rel=1e-6)
    assert actual.metrics == pytest.approx(expected.metrics, rel=1e-4)
    assert (actual.test_metrics or {}) == pytest.approx(expected.test_metrics or {}, rel=1e-4)


def test_clustering_matches_the_local_inertia(cluster, pattern):
    actual = cluster_table(pattern, 3, scheduler=cluster.scheduler_address)
    assert actual.inertia < 1.01 * cluster_table(pattern, 3).inertia
    assert_array_equal(actual.labels, actual.predict(pattern))


@pytest.mark.slow
def test_the_command_matches_the_local_metrics(cluster, pattern):
    arguments = "fit", pattern, "--target", "y", "--json", "--scheduler", cluster.scheduler_address
    printed = subprocess.check_output([sys.executable, "-m", "steepest", *arguments])
    assert json.loads(printed)["metrics"] == pytest.approx(
        fit_table(pattern, "y").metrics, rel=1e-4
    )


def test_a_worker_error_propagates_to_the_client(cluster, pattern, tmp_path):
    (path := tmp_path / "bad.csv").write_text("x,y\n" + "1,2\n3,5\n" * 9 + "lots,3\n")
    for source, options, error, reason in [
        (path, {}, ValueError, "bad.csv: line 20, column 'x': 'lots'"),
        (tmp_path / "absent*", {}, FileNotFoundError, "absent"),
        (pattern, {"batch_size": 8}, ValueError, "its steps are sequential"),
        ("-", {}, ValueError, "files that its workers can read"),
    ]:
        with pytest.raises(error, match=reason):
            fit_table(source, "y", scheduler=cluster.scheduler_address, **options)


def test_an_unreachable_scheduler_is_reported(pattern, monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ValueError, match="no Dask scheduler answers"):
            fit_table(pattern, "y", scheduler=f"127.0.0.1:{unused.getsockname()[1]}")


def test_splines_and_interactions_equal_the_local_fit(client, pattern):
    options = {"splines": ["a", "day"], "interactions": "b:city", "increasing": "a"}
    remote = fit_table(pattern, "y", scheduler=client.scheduler.address, **options)
    local = fit_table(pattern, "y", **options)
    assert remote.converged
    assert remote.terms == local.terms
    assert remote.objective == pytest.approx(local.objective, rel=1e-4)
