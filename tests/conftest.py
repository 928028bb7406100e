import os
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
lazy from playwright.sync_api import sync_playwright

from steepest.features.loading import ColumnRoles
from steepest.features.preparation import PreparationOptions, prepare_table
from steepest.options.reading import ReadOptions
from steepest.readers import chunk, json_rows, scanning, text
from steepest.readers.sources import open_source

OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    for item in items:
        if "public_data" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def public_data():
    """The directory of public tables beside the checkout. Tests that need it skip without it."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public tables are not beside this checkout")
    return directory


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    """An empty directory that replaces the system's temporary directory."""
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.setenv("TMPDIR", str(directory))
    return directory


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def load_table(write_file):
    """Encode a source or a file's content, and add the materialised arrays `X` and `y`."""

    def load_table(content, target="y", task=None, **options):
        source = write_file(content) if isinstance(content, str | bytes) else content
        with open_source(source, ReadOptions(**options)) as table_source:
            table = prepare_table(table_source, PreparationOptions(ColumnRoles(target), task=task))
            rows = table.dataset.materialize_rows()
        return SimpleNamespace(**vars(table), X=rows.X, y=rows.y)

    return load_table


@pytest.fixture
def load_column(load_table):
    """Encode a table that has `cells` as the column `x`, and a numeric target."""

    def load_column(cells, delimiter="\t", **options):
        rows = [f"{cell}{delimiter}{row % 7}" for row, cell in enumerate(cells)]
        return load_table("\n".join([f"x{delimiter}y", *rows]), task="regression", **options)

    return load_column


@pytest.fixture
def small_blocks(monkeypatch):
    """Reduce the chunk sizes, so that a file of a few kilobytes uses the large-file path."""
    monkeypatch.setattr(text, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(scanning, "SPAN_BYTES", 700)
    monkeypatch.setattr(json_rows, "JSON_CHUNK_ROWS", 50)
    monkeypatch.setattr(chunk, "CHUNK_CELLS", 300)


@pytest.fixture(scope="session")
def find_executable():
    """A lookup on PATH. A missing executable skips the test, or fails it in CI."""

    def find_first(*names):
        for name in names:
            if path := shutil.which(name):
                return path
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{names[0]} is missing")

    return find_first


@pytest.fixture(scope="module")
def browser(find_executable):
    path = find_executable("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE_FLAGS)


@pytest.fixture(autouse=True)
def _seed_global_generator():
    """An estimator without `random_state` draws its seed from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002
