"""No number is clipped, broken or covered on any kind of page, at any width or in print."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from steepest import DivergenceError, cluster_table, fit_table, minimize
from steepest.reports.plots.style import format_labels
from steepest.reports.tables import shorten_names

SCREEN_WIDTHS = 320, 390, 480, 1080, 1280
PRINT_WIDTH = 718  # A4 paper with margins of 1 cm
CHECKS = (Path(__file__).parent / "layout_checks.js").read_text()
LONG_NAME = "customer_satisfaction_{}_MEASURED_IN_THE_LAST_WORKING_MONTH_OF_2024"


def compute_rosenbrock(p):
    return (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2


def make_table(column_count, class_count=0):
    """Columns have long names, and magnitudes that give their statistics many characters."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(240, column_count))
    y = X.sum(axis=1) + rng.normal(size=240)
    names = [LONG_NAME.format(j) for j in range(column_count)]
    table = pd.DataFrame(X * np.resize([2e5, 3e-12, 1e11], column_count), columns=names)
    labels = [LONG_NAME.format(f"class{k}") for k in range(class_count)]
    return table.assign(y=pd.qcut(y, class_count, labels).astype(str) if class_count else -1e5 * y)


def fit_until_divergence(sales_file, batch_options):
    with pytest.raises(DivergenceError) as raised:
        fit_table(sales_file, "Revenue_Generation", **batch_options | {"learning_rate": 0.01})
    return raised.value


RESULT_FACTORIES = {
    "descent": lambda path, options: fit_table(path, "Revenue_Generation", **options),
    "divergence": fit_until_divergence,
    "function": lambda *_: minimize(compute_rosenbrock, [-1.2, 1]),
    "regression": lambda *_: fit_table(make_table(3), "y", standard_errors="robust"),
    "boundary": lambda *_: fit_table(make_table(2, 2), "y", holdout=0.3),
    "many_classes": lambda *_: fit_table(make_table(3, 14), "y", holdout=0.3),
    "clusters": lambda *_: cluster_table(make_table(3, 4), 8),
}


@pytest.mark.parametrize("kind", RESULT_FACTORIES)
def test_no_number_is_clipped(open_report, sales_file, batch_options, kind):
    page = open_report(RESULT_FACTORIES[kind](sales_file, batch_options), compute_rosenbrock)
    checks = page.evaluate_handle(CHECKS)
    assert checks.evaluate("checks => checks.findFigureFaults()") == []
    for media, width in [*(("screen", width) for width in SCREEN_WIDTHS), ("print", PRINT_WIDTH)]:
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 700})
        assert checks.evaluate("checks => checks.findFaultsInFrames()") == [], (media, width)


def test_checks_detect_a_clipped_and_a_broken_number(open_report):
    page = open_report(minimize(np.cosh, 1), np.cosh)
    checks = page.evaluate_handle(CHECKS)
    for style in "width: 3ch; overflow: auto; white-space: nowrap", "width: 3ch":
        page.evaluate(f"document.body.innerHTML = '<p style=\"{style}\">2.069234e-10</p>'")
        assert checks.evaluate("checks => checks.findFaultsInFrames()") == ["2.069234e-10"]


@pytest.mark.parametrize("template", ["{}", "{}" + "_suffix" * 6, "prefix_" * 6 + "{}", LONG_NAME])
def test_truncated_labels_keep_the_part_that_differs(template):
    parts = "north", "south", "west"
    labels = format_labels([template.format(part) for part in parts], 24)
    assert all(part in label for part, label in zip(parts, labels, strict=True))
    assert all("…" in label for label in labels) == (template != "{}")


def test_truncated_labels_are_distinct_for_random_names():
    rng = random.Random(0)
    for _ in range(300):
        max_length, parts = rng.randint(8, 30), ["a" * rng.randint(1, 30), "b", "…", " #2"]
        names = ["".join(rng.choices(parts, k=rng.randint(1, 6))) for _ in range(12)]
        labels = shorten_names(names, max_length)
        assert len(set(labels)) == len(set(names)) == len(set(zip(names, labels, strict=True)))
        assert max(map(len, labels)) <= max_length
        assert all(a == b for a, b in zip(names, labels, strict=True) if len(a) <= max_length)
