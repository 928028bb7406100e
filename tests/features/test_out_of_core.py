"""A table that is read in many chunks and spilled to disk gives the in-memory results."""

import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import log_loss, roc_auc_score

from steepest import cluster_table, fit_table
from steepest.datasets.spilling_executor import SpillingExecutor
from steepest.features import column_statistics
from steepest.readers import sources
from steepest.readers.text import TextFile
from steepest.tables.sample import select_sample_indices

LOW_MEMORY, ROW_COUNT = {"memory": "1MB"}, 20_000
FORMATS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.fixture(scope="module")
def frame():
    """Sorted by label, with levels, missing values and a class that only the last rows have."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROW_COUNT, 3)).round(4)
    city = rng.choice(["Bonn", "Oslo", "oslo", "Rome"], ROW_COUNT)
    score = x @ [1, -1, 0.5] + (city == "Bonn") + rng.logistic(size=ROW_COUNT)
    frame = pd.DataFrame(x * [1, 100, 1] + [0, 5000, 0], columns=["a", "b", "c"]).round(4)
    frame = frame.assign(city=city, y=np.array(["low", "mid", "top"])[np.digitize(score, [0, 4])])
    frame = frame.assign(w=rng.integers(0, 3, ROW_COUNT), amount=score.round(4)).sort_values("y")
    frame.iloc[-30:, 3] = "Lima"
    frame.iloc[[5, -50], 3] = ["X", "Y"]
    frame.iloc[-900::3, 2] = np.nan
    return frame


@pytest.fixture
def save_table(tmp_path):
    def save_table(frame, suffix="csv"):
        FORMATS[suffix](frame, path := tmp_path / f"{len(list(tmp_path.iterdir()))}.{suffix}")
        return path

    return save_table


@pytest.fixture(autouse=True)
def require_spilling(temporary_directory, monkeypatch):
    """Spill every chunk under `LOW_MEMORY`. Each test must write to disk, and remove its files."""

    def create_executor(memory_bytes, thread_count):
        executor = SpillingExecutor(memory_bytes, thread_count)
        if memory_bytes > 10**6:
            return executor
        disk_only = SpillingExecutor(0, thread_count)
        disk_only.max_resident_bytes = executor.max_resident_bytes
        return disk_only

    monkeypatch.setattr(sources, "SpillingExecutor", create_executor)
    os.utime(temporary_directory, (0, 0))
    yield
    assert temporary_directory.stat().st_mtime > 0  # an entry was created in it
    assert not list(temporary_directory.iterdir())


def assert_same_fit(actual, expected):
    assert (actual.terms, actual.classes) == (expected.terms, expected.classes)
    assert actual.rows == expected.rows
    assert (actual.filled, actual.baselines) == (expected.filled, expected.baselines)
    assert actual.history.objective[-1] == pytest.approx(expected.history.objective[-1], rel=1e-5)
    assert actual.metrics == pytest.approx(expected.metrics, rel=1e-3)


@pytest.mark.parametrize(
    "suffix", ["csv", "parquet", pytest.param("jsonl", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "options",
    [
        {"target": "y", "ignore": "amount", "class_weight": "balanced"},
        {"target": "amount", "weight": "w", "offset": "a"},
        {"target": "w", "task": "classification", "text": "city"},
    ],
)
def test_sorted_file_on_disk_matches_shuffled_frame(frame, save_table, suffix, options):
    options = options | {"alpha": 1e-4}  # folds, and so a chosen alpha, depend on the row order
    expected = fit_table(frame.sample(frac=1, random_state=0), **options)
    actual = fit_table(save_table(frame, suffix), **options, **LOW_MEMORY)
    assert_same_fit(actual, expected)
    assert sorted(actual.notes) == sorted(expected.notes)


@pytest.mark.filterwarnings("ignore:The fit did not converge")
@pytest.mark.slow
def test_plain_descent_on_sorted_file_matches_shuffled_frame(frame, save_table):
    options = {"target": "y", "ignore": "amount", "batch_size": 16, "epochs": 5}
    shuffled = fit_table(frame.sample(frac=1, random_state=0), **options)
    actual = fit_table(save_table(frame), **options, **LOW_MEMORY)
    for name in "accuracy", "log_loss":
        assert actual.metrics[name] == pytest.approx(shuffled.metrics[name], rel=0.02)


@pytest.mark.slow
def test_text_file_is_read_once(frame, save_table, monkeypatch):
    reads, iter_blocks = [], TextFile.iter_blocks
    monkeypatch.setattr(
        TextFile, "iter_blocks", lambda *args: reads.append(1) or iter_blocks(*args)
    )
    with_marker = frame.astype({"a": object})
    with_marker.iloc[12_345, 0] = "-"
    for suffix in "csv", "jsonl":
        fit = fit_table(save_table(with_marker, suffix), "y", alpha=1e-4, **LOW_MEMORY)
        assert fit.filled["a"] == 1
    assert len(reads) == 2


def generate_cells(kind):
    """Return cells whose first 40% are ambiguous about the column's type, or imply another."""
    rng, late_mask = np.random.default_rng(1), np.arange(ROW_COUNT) > 0.4 * ROW_COUNT
    numbers = rng.integers(1, 12, ROW_COUNT) + 12 * late_mask
    return {
        "dates": [f"{day:02}/03/2024" for day in numbers],
        "timestamps": pd.date_range("2024-01-01", periods=ROW_COUNT, freq="7min").strftime(
            "%d.%m.%Y %H:%M"
        ),
        "codes": np.where(
            late_mask,
            np.char.add("A", (numbers * rng.integers(1, 5, ROW_COUNT)).astype(str)),
            "007",
        ),
        "prices": np.char.add(np.where(late_mask, "$", ""), numbers.astype(str)),
        "commas": np.char.add(numbers.astype(str), np.where(late_mask, ",5", ",125")),
        "empty at first": np.where(late_mask, rng.choice(["u", "v"], ROW_COUNT), ""),
    }[kind]


@pytest.mark.parametrize(
    "kind", ["dates", "timestamps", "codes", "prices", "commas", "empty at first"]
)
def test_type_inference_uses_late_rows(frame, save_table, monkeypatch, kind):
    path = save_table(frame[["b", "amount"]].round().astype(int).assign(x=generate_cells(kind)))
    expected = fit_table(path, "amount")
    monkeypatch.setattr(column_statistics, "MAX_SKETCH_VALUES", 500)
    actual = fit_table(path, "amount", **LOW_MEMORY)
    assert_same_fit(actual, expected)
    assert_allclose(actual.params, expected.params, rtol=1e-6)
    assert (actual.notes, actual.features[1].name) == (expected.notes, "x")


def test_sketch_detects_identifiers_and_all_levels_are_counted(frame, save_table, monkeypatch):
    monkeypatch.setattr(column_statistics, "MAX_SKETCH_VALUES", 500)
    rows = np.arange(ROW_COUNT)
    extended = frame.assign(
        name=[f"n{n}" for n in rows], id=rows, shop=[f"s{n % 999}" for n in rows]
    )
    actual = fit_table(save_table(extended), "amount", **LOW_MEMORY)
    assert [feature.name for feature in actual.features] == [*"abc", "city", "y", "w", "shop"]
    assert actual.features[-1].term_count == 998


@pytest.mark.parametrize(
    ("cell", "message"), [("lots", "'lots' is not a number"), ("inf", "'inf' is infinite")]
)
def test_invalid_cell_in_late_chunk_is_located(frame, save_table, cell, message):
    invalid = frame.astype({"b": object})
    invalid.iloc[17_000, 1], invalid.iloc[16_990, 4] = cell, ""
    with pytest.raises(ValueError, match=f"line 17002, column 'b': {message}"):
        fit_table(save_table(invalid), "y", **LOW_MEMORY)


@pytest.mark.slow
def test_libsvm_on_disk_matches_in_memory(tmp_path):
    rng = np.random.default_rng(0)
    X = sparse.random_array((ROW_COUNT, 3000), density=0.004, rng=rng, format="csr")
    y = X @ rng.normal(size=3000) + rng.logistic(size=ROW_COUNT) > 0
    dump_svmlight_file(sparse.csr_matrix(X)[y.argsort()], np.sort(y), path := str(tmp_path / "svm"))
    assert_same_fit(fit_table(path, **LOW_MEMORY), fit_table(path))


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.filterwarnings("ignore:Filled")
def test_evaluation_matches_scikit_learn(frame, save_table, class_count):
    frame = frame.replace({"y": {"top": "mid"}}) if class_count == 2 else frame
    model, path = fit_table(frame, "y", ignore="amount"), save_table(frame)
    actual, probabilities = (
        model.evaluate(path, **LOW_MEMORY),
        model.predict_proba(path, **LOW_MEMORY),
    )
    auc = roc_auc_score(
        frame.y, probabilities if class_count == 3 else probabilities[:, 1], multi_class="ovr"
    )
    assert actual.metrics["auc"] == pytest.approx(auc, rel=1e-9)
    assert actual.metrics["log_loss"] == pytest.approx(log_loss(frame.y, probabilities))
    assert actual.confusion == model.evaluate(frame).confusion


def test_holdout_is_sampled_from_whole_file(frame, save_table):
    fit = fit_table(
        save_table(frame), "y", holdout=0.25, early_stopping=True, ignore="amount", **LOW_MEMORY
    )
    assert (fit.rows, fit.test.rows) == (15_000, 5000)
    holdout_counts = [sum(row.values()) for row in fit.test.confusion.values()]
    assert_allclose(holdout_counts, frame.y.value_counts().sort_index() / 4, rtol=0.12)
    assert fit.test_metrics["accuracy"] == pytest.approx(fit.metrics["accuracy"], abs=0.03)


def test_clustering_on_disk_matches_in_memory(frame, save_table):
    path = save_table(table := frame[["a", "b", "amount", "w"]])
    actual = cluster_table(path, 6, weight="w", **LOW_MEMORY)
    assert actual.inertia < 1.01 * cluster_table(table, 6, weight="w").inertia
    assert_array_equal(actual.labels, actual.predict(path))
    assert_array_equal(actual.sizes, np.bincount(actual.labels))
    assert_array_equal(actual.sample.y, actual.labels[select_sample_indices(len(table))])
    members = (actual.labels == 0) * table.w
    assert_allclose(actual.centres[0], np.average(table.iloc[:, :3], axis=0, weights=members))
