"""Seeded linear problems across shapes, losses, penalties, layouts and defects."""

from dataclasses import dataclass, field

import numpy as np
from oracles import CLASSIFICATION_LOSSES, LOSSES
from scipy import sparse

from steepest.datasets.dataset import InMemoryDataset
from steepest.datasets.matrix import as_vector
from steepest.datasets.partitioned import PartitionedDataset
from steepest.datasets.partitions import Partitions
from steepest.datasets.spilling_executor import SpillingExecutor
from steepest.datasets.threads import split_range
from steepest.linear.fitting import fit_linear
from steepest.linear.problem import prepare_problem
from steepest.options.linear import LinearOptions

# The probability, the ranges of the row and column counts, and whether the rows are word counts.
SHAPES = {
    "small": (0.50, (15, 400), (1, 25), False),
    "medium": (0.12, (400, 2500), (3, 30), False),
    "wide": (0.12, (10, 60), (60, 400), False),
    "text": (0.16, (100, 700), (100, 1500), True),
    "tall": (0.08, (5000, 60_000), (2, 12), False),
    "large text": (0.012, (2000, 5000), (2000, 8000), True),
    "large wide": (0.008, (60, 120), (2500, 4000), False),
}
DEFECTS = (
    "huge cell", "huge target", "timestamps", "heavy tails", "mixed units", "duplicate column",
    "constant column", "rare flag", "repeated rows", "uneven weights", "offset", "sorted rows",
    "rare class", "little noise", "large targets",
)  # fmt: skip
LAYOUTS = "dense", "dense", "Fortran", "float32", "sparse", "on disk", "sparse on disk"
ROBUST_LOSSES = "huber", "quantile", "absolute_error", "epsilon_insensitive"
LOG_LINK_LOSSES = "poisson", "gamma", "tweedie"
MAX_DISTINCT_ROWS = 1500  # a taller problem repeats rows, and its judges get the counts as weights


@dataclass
class AwkwardProblem:
    """`y` has class indices if `class_count` > 0. Row i is fitted `repeats[i]` times."""

    seed: int
    shape: str
    layout: str
    defects: list[str]
    options: dict
    class_count: int = 0
    X: object = field(default=None, repr=False)
    y: object = field(default=None, repr=False)
    weights: object = field(default=None, repr=False)
    offset: object = field(default=None, repr=False)
    repeats: object = field(default=None, repr=False)
    outlier_mask: object = field(default=None, repr=False)  # the rows with a huge target

    def __str__(self):
        size = f"{self.repeats.sum()} x {self.X.shape[1]}, {self.class_count} classes"
        return f"{self.seed}: {self.shape} {size}, {self.layout}, {self.defects}, {self.options}"

    def fit_steepest(self, **overrides):
        """Return the `LinearFit` of the automatic solver on one thread."""
        settings = self.options | {"is_classification": self.class_count > 0} | overrides
        options = LinearOptions(**settings, seed=self.seed, n_jobs=1)
        rows = np.repeat(np.arange(len(self.y)), self.repeats)
        if "sorted rows" in self.defects:
            rows = rows[np.argsort(self.y[rows], kind="stable")]
        X = self.X[rows]
        if "sparse" in self.layout or sparse.issparse(X):
            X = sparse.csr_array(X)
        elif self.layout == "Fortran":
            X = np.asfortranarray(X)
        X = X.astype(np.float32) if self.layout == "float32" else X
        vectors = (None if v is None else v[rows] for v in (self.y, self.weights, self.offset))
        dataset = InMemoryDataset(X, *map(as_vector, vectors), n_jobs=1)
        with SpillingExecutor(dataset.__sizeof__(), 1) as executor:
            if "disk" in self.layout:
                spans = split_range(len(rows), 3)
                parts = [dataset.take_rows(np.arange(span.start, span.stop)) for span in spans]
                stored = Partitions.from_values(executor, parts).persist_results()
                dataset = PartitionedDataset(stored, 1)
            return fit_linear(prepare_problem(dataset, options, self.class_count))


def generate_problem(seed, shape=None):
    rng = np.random.default_rng([seed, 13])
    shape = shape or str(rng.choice(list(SHAPES), p=[spec[0] for spec in SHAPES.values()]))
    _, row_range, column_range, is_text = SHAPES[shape]
    row_count, column_count = (
        round(np.exp(rng.uniform(*np.log(limits)))) for limits in (row_range, column_range)
    )
    options, class_count = _draw_options(rng, is_text, shape.startswith("large"))
    defects = sorted(map(str, rng.choice(DEFECTS, rng.integers(4), replace=False)))
    if is_text and rng.random() < 0.4:
        defects = sorted({*defects, "heavy tails"})
    layout = str(rng.choice(LAYOUTS))
    problem = AwkwardProblem(seed, shape, layout, defects, options, class_count)
    problem.repeats = np.ones(row_count, int)
    is_piecewise = options["loss"] in (*ROBUST_LOSSES, "hinge")
    if shape == "tall" and (is_piecewise or options["penalty"] not in (None, "l2")):
        problem.repeats = rng.integers(1, 2 * row_count // MAX_DISTINCT_ROWS, MAX_DISTINCT_ROWS)
        problem.repeats[0] = 1
    X = (_draw_word_counts if is_text else _draw_table)(rng, len(problem.repeats), column_count)
    signal = _draw_signal(rng, X, class_count if class_count > 2 else 1)
    _draw_targets(rng, problem, signal)
    X = _add_column_defects(rng, X, signal[:, 0], defects)
    problem.X = X.astype(np.float32).astype(float) if layout == "float32" else X
    return problem


def _draw_options(rng, is_text, is_large):
    loss = str(rng.choice([*LOSSES, "log_loss", "log_loss", "hinge", "quantile"]))
    penalty = rng.choice([None, "l2", "l1", "elasticnet"], p=[0.15, 0.4, 0.25, 0.2])
    options = {"loss": loss, "penalty": penalty}
    if penalty:
        options["alpha"] = float(10.0 ** rng.choice([-6, -4, -4, -4, -3, -2, -1, 0]))
    if loss == "quantile":
        options["quantile"] = float(rng.choice([0.01, 0.3, 0.5, 0.9, 0.99]))
    if rng.random() < 0.12:
        options["positive"] = True
    if rng.random() < 0.1:
        options["fit_intercept"] = False
    class_count = 2 if loss in CLASSIFICATION_LOSSES else 0
    if class_count and not is_large and rng.random() < (0.45 if loss == "log_loss" else 0.1):
        class_count = 3 if is_text else int(rng.integers(3, 6))
        if loss == "log_loss" and rng.random() < 0.2:
            options["multi_class"] = "ovr"
    return options, class_count


def _draw_table(rng, row_count, column_count):
    correlation = rng.choice([0, 1, 5])
    X = rng.standard_normal((row_count, column_count))
    X = (X + correlation * rng.standard_normal((row_count, 1))) / np.hypot(1, correlation)
    return X * (rng.random(X.shape) < rng.choice([0.3, 1, 1]))


def _draw_word_counts(rng, row_count, column_count):
    word_count, odds = rng.integers(5, 16), 1 / np.arange(3, column_count + 3)
    words = rng.choice(column_count, row_count * word_count, p=odds / odds.sum())
    indices = np.repeat(np.arange(row_count), word_count), words
    X = sparse.csr_array((np.ones(len(words)), indices), (row_count, column_count))
    return X / word_count**0.5 if rng.random() < 0.3 else X


def _draw_signal(rng, X, output_count):
    coef = rng.standard_normal((X.shape[1], output_count))
    coef[rng.choice([5, 20, X.shape[1]]) :] = 0
    signal = X @ coef
    return (signal - signal.mean(axis=0)) / (signal.std(axis=0) + 1e-9)


def _draw_targets(rng, problem, signal):
    loss, defects, row_count = problem.options["loss"], problem.defects, len(signal)
    noise = 0.01 if "little noise" in defects else 1.0
    unit = 1e4 if "large targets" in defects else 1.0
    offset, problem.outlier_mask = np.zeros(row_count), np.zeros(row_count, bool)
    if "offset" in defects and problem.class_count <= 2:
        problem.offset = offset = rng.normal(0, 0.7, row_count)
        if loss in ("poisson", "tweedie"):  # tiny exposures
            offset[rng.random(row_count) < 0.05] = np.log(rng.choice([1e-12, 1e-300]))
    if "uneven weights" in defects:
        problem.weights = np.exp(2.5 * rng.standard_normal(row_count))
        problem.weights[6:] *= rng.random(row_count - 6) < 0.9
    if problem.class_count:
        scores = np.column_stack([0 * offset, signal + offset[:, None]])[:, -problem.class_count :]
        scores = 2 * scores + noise * rng.gumbel(size=scores.shape)
        scores[:, 1] -= 5 * ("rare class" in defects)
        y = scores.argmax(axis=1)
        y[1 : 1 + problem.class_count] = np.arange(problem.class_count)
    elif loss in LOG_LINK_LOSSES:
        mean = np.exp(np.clip(signal[:, 0], -5, 5) / 2 + offset - 3 * ("rare class" in defects))
        y = unit * (rng.gamma(2, mean) if loss == "gamma" else rng.poisson(mean))
        y[1] += offset[1] > -20
    else:
        y = unit * (5 + 2 * signal[:, 0] + noise * rng.standard_t(4, row_count)) + offset
    problem.y = y.astype(float)
    if "huge target" in defects and loss in ROBUST_LOSSES:
        problem.y[7], problem.outlier_mask[7] = rng.choice([1e9, 1e12, -1e12]), True
    elif "huge target" in defects and not problem.class_count and offset[7] > -20:
        problem.y[7] = 1e4 * unit


def _add_column_defects(rng, X, signal, defects):
    """Change a few leading columns, and scale the others."""
    row_count, column_count = X.shape
    if "heavy tails" in defects and sparse.issparse(X):
        X.data = np.ceil(X.data * np.exp(3 * rng.standard_normal(X.nnz)))
    elif "heavy tails" in defects:
        X = X * np.exp(2 * rng.standard_normal(X.shape))
    if "mixed units" in defects:
        X = X * 10 ** rng.uniform(-3, 4, column_count)
        X = X.tocsr() if sparse.issparse(X) else X + rng.uniform(0, 50, column_count) * X.std(0)
    first = X[:, [0]].toarray()[:, 0] if sparse.issparse(X) else X[:, 0].copy()
    if "huge cell" in defects:
        first[0] = rng.choice([999_999_999, -999_999, 1e12])
    columns = [first]
    if "timestamps" in defects:
        start = 1.7e9 + rng.uniform(0, rng.choice([1e5, 3e8]), row_count).round()
        columns += [start, start + (300 + 60 * (signal + rng.standard_normal(row_count))).round()]
    if "duplicate column" in defects:
        columns.append(first)
    if "constant column" in defects:
        columns += [np.full(row_count, 0.1), np.zeros(row_count)]
    if "rare flag" in defects:
        flag = np.isin(np.arange(row_count), rng.choice(row_count, 3))
        columns += [flag, ~flag][: rng.integers(1, 3)]
    leading = np.column_stack(columns).astype(float)
    if sparse.issparse(X):
        X = sparse.hstack([sparse.csr_array(leading), X[:, 1:]], "csr")
    else:
        X = np.hstack([leading, X[:, 1:]])
    return X[np.arange(row_count) // 2 * 2] if "repeated rows" in defects else X
