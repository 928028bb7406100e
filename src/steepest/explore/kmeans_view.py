"""Sculley's mini-batch k-means on two columns."""

import math
from dataclasses import replace

import numpy as np

from steepest.datasets.dataset import InMemoryDataset
from steepest.explore.records import (
    Run,
    Scatter,
    Status,
    Trajectory,
    describe_progress,
    format_value,
)
from steepest.explore.settings import Settings
from steepest.explore.tables import Table
from steepest.kmeans.assignment import LloydState
from steepest.kmeans.fitting import fit_kmeans
from steepest.optimize.step_rule import StepRule
from steepest.options.kmeans import KMeansOptions

DEFAULT_BATCH_SIZE, DEFAULT_EPOCHS = 10, 2
CONVERGED_FRACTION = 0.02  # of the automatic solver's inertia


def compute_run(settings: Settings, table: Table) -> Run:
    names = table.select_axes(settings, list(table.columns))
    X, standardize = table.stack_columns(names), settings.standardize or "off"
    if len(X) < settings.k:
        raise ValueError(f"k must be at most the number of rows, {len(X)}.")
    X = X / X.std(axis=0) if standardize == "on" else X
    dataset, batch_size = InMemoryDataset(X), settings.get_batch_size(DEFAULT_BATCH_SIZE, len(X))
    rule = StepRule(updates_per_epoch=math.ceil(len(X) / batch_size))
    default_epochs = DEFAULT_EPOCHS if rule.updates_per_epoch > 1 else 20
    epochs, notes = settings.limit_epochs(default_epochs, rule.updates_per_epoch)
    random_rows = np.random.default_rng(settings.seed).choice(len(X), settings.k, replace=False)
    start = settings.get_start(X[random_rows])
    automatic = KMeansOptions(settings.k, n_jobs=1)
    options = replace(
        automatic,
        solver="minibatch",
        init=lambda _: start.reshape(-1, 2),
        batch_size=batch_size,
        max_iter=epochs,
        max_no_improvement=None,
        seed=settings.seed,
    )
    updates, best = fit_kmeans(dataset, options).history.updates, fit_kmeans(dataset, automatic)
    assert updates
    centers = updates.params.reshape(-1, settings.k, 2)
    inertias = np.array([LloydState(dataset, iterate, False).inertia for iterate in centers])
    axis_names = [name + " (in standard deviations)" * (standardize == "on") for name in names]
    return Run(
        settings=dict(zip("xy", names, strict=True))
        | {"k": settings.k, "standardize": standardize, "seed": settings.seed, "start": start}
        | {"batch_size": "full" if batch_size == len(X) else batch_size, "epochs": epochs},
        choices={"x": list(table.columns), "y": list(table.columns)},
        notes=notes,
        status=_describe_result(inertias, best.inertia),
        objective_name="inertia",
        param_names=names,
        trajectory=Trajectory.from_updates(updates, rule, inertias),
        optimum=best.centers.ravel(),
        optimal_value=best.inertia,
        scatter=Scatter(axis_names, X),
        batch_labels=[update.labels for update in updates],
    )


def _describe_result(inertias: np.ndarray, best_inertia: float) -> Status:
    progress = describe_progress(inertias, "inertia")
    return Status(
        "success" if inertias[-1] <= best_inertia * (1 + CONVERGED_FRACTION) else "progress",
        f"{progress} The automatic solver reaches {format_value(best_inertia)}.",
    )
