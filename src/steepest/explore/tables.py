"""The tables that the page can show: the built-in examples, and a sample of the user's file."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from steepest.datasets.matrix import wrap_matrix
from steepest.explore.settings import MAX_ROWS, Settings, select_choice
from steepest.features.definitions import NumericFeature, SparseFeature
from steepest.features.loading import ColumnRoles
from steepest.features.preparation import EncodedTable, PreparationOptions, prepare_table
from steepest.formatting import format_count
from steepest.options.reading import ReadOptions
from steepest.readers.sources import open_source

MAX_COLUMNS = 200


@dataclass(frozen=True, eq=False)
class Table:
    """Numeric columns, of which none is constant, and a target of numbers or class indices."""

    title: str
    columns: dict[str, np.ndarray]
    target_name: str = ""
    target: np.ndarray = field(default_factory=lambda: np.empty(0))
    classes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def views(self) -> list[str]:
        """The views that can show this table. The first is the default."""
        has_two_columns = len(self.columns) > 1
        if self.classes:
            return ["classification", "k-means"] * has_two_columns
        return ["regression", "k-means"] if self.target_name else ["k-means"] * has_two_columns

    def merge_target(self) -> Table:
        """Return the table without a target, with a numeric target as its last column."""
        is_numeric = self.target_name and not self.classes
        columns = self.columns | ({self.target_name: self.target} if is_numeric else {})
        return Table(self.title, columns, notes=self.notes)

    def select_axes(self, settings: Settings, ranking: list[str]) -> list[str]:
        """Return the columns `x` and `y`, by default the first two of `ranking`."""
        names = list(self.columns)
        x = select_choice("x", settings.x, names, next(n for n in ranking if n != settings.y))
        y = select_choice("y", settings.y, names, next(n for n in ranking if n != x))
        if x == y:
            raise ValueError("Choose different columns for the two axes.")
        return [x, y]

    def stack_columns(self, names: list[str]) -> np.ndarray:
        return np.column_stack([self.columns[name] for name in names])


def read_table(path: str, target: str | None, task: str | None, options: ReadOptions) -> Table:
    """Read the file as `steepest fit` does, and keep a sample of its numeric columns."""
    preparation = PreparationOptions(ColumnRoles(target), target is not None, task)
    with open_source(path, options) as source:
        encoded = prepare_table(source, preparation)
        row_count, indices = encoded.dataset.row_count, _find_numeric_terms(encoded)
        sample = np.random.default_rng(0).choice(row_count, min(row_count, MAX_ROWS), replace=False)
        rows = encoded.dataset.take_rows(np.sort(sample))
        X = np.array(wrap_matrix(rows.X[:, list(indices.values())]).to_dense(), float)
        y = np.array(rows.y)
    columns = {name: values for name, values in zip(indices, X.T, strict=True) if np.ptp(values)}
    notes = [
        f"Filled {format_count(count, 'missing value')} of {name!r} with the mean."
        for name, count in encoded.imputed_counts.items()
    ]
    if row_count > MAX_ROWS:
        size = f"{MAX_ROWS} of the {row_count:,} rows"
        notes.insert(0, f"The page uses {size}, drawn at random and numbered from 1.")
    if len(indices) == MAX_COLUMNS:
        notes.append(f"The page offers the first {MAX_COLUMNS} numeric columns.")
    table = Table(Path(path).name, columns, encoded.target.name, y, encoded.target.classes)
    if not (columns and table.views):
        needed = "a numeric column" if target and not table.classes else "two numeric columns"
        raise ValueError(f"{path}: the page needs {needed}{' beside the target' * bool(target)}.")
    if target is not None and not np.ptp(y):
        raise ValueError(f"{path}: {target!r} has one value in the {MAX_ROWS} sampled rows.")
    return replace(table, notes=(*notes, *encoded.notes))


def _find_numeric_terms(table: EncodedTable) -> dict[str, int]:
    """Return the names and indices of the first `MAX_COLUMNS` terms that are numbers or dates."""
    terms, first_index = list[tuple[str, int]](), 0
    for feature in table.encoding.features:
        is_libsvm = isinstance(feature, SparseFeature) and feature.words is None
        if is_libsvm or isinstance(feature, NumericFeature):
            terms += ((name, first_index + i) for i, name in enumerate(feature.terms))
        first_index += feature.term_count
    return dict(terms[:MAX_COLUMNS])


def create_examples() -> dict[str, dict[str, Table]]:
    """Return each view's built-in tables, by their keys in the URL."""
    rng = np.random.default_rng(0)
    sales = Table(
        "Sales",
        {"Product_Sell": np.array([10.0, 15, 18, 22, 26, 30, 5, 31])},
        "Revenue_Generation",
        np.array([1000.0, 1400, 1800, 2400, 2600, 2800, 700, 2900]),
    )
    distance = rng.uniform(0.5, 8, 60).round(1)
    fare = (4 + 2.5 * distance + rng.normal(0, 1.8, 60)).round(1)
    fares = Table("Taxi fares (simulated)", {"distance": distance}, "fare", fare)
    study, sleep = rng.uniform(0, 10, 80).round(1), rng.normal(7, 1.2, 80).round(1)
    has_passed = 0.8 * study + 1.1 * sleep + rng.logistic(size=80) > 11.3
    hours = {"hours studied": study, "hours slept": sleep}
    exam = Table("Exam (simulated)", hours, "result", 1.0 * has_passed, ("fail", "pass"))
    centers = np.array([[2.5, 2.5], [8.5, 3], [5.5, 7]])
    x1, x2 = rng.normal(centers[rng.integers(3, size=150)], 0.95).round(1).T
    return {
        "regression": {"sales": sales, "fares": fares},
        "classification": {"exam": exam},
        "k-means": {"groups": Table("Groups (simulated)", {"x1": x1, "x2": x2})},
    }
