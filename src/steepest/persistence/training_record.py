"""The record of how a model was trained. It has no file names and no values from any row."""

from collections.abc import Mapping
from typing import Any
lazy from importlib.metadata import version as get_version

import numpy as np

from steepest.linear.records import Count, Record
from steepest.options.schema import OptionRecord
from steepest.tables.model import EncodedModel
lazy from steepest.tables.clustering import TableClusters
lazy from steepest.tables.results import TableFit

type OptionValue = bool | int | float | str | dict[str, float] | None


class TrainingRecord(Record):
    library_version: str
    options: dict[str, OptionValue] | None = None  # an estimator has its `parameters` instead
    solver: str | None = None
    converged: bool | None = None
    row_count: Count | None = None
    metrics: dict[str, float | None] | None = None
    test_row_count: Count | None = None
    test_metrics: dict[str, float | None] | None = None
    cv_metrics: dict[str, float | None] | None = None


def create_training_record(model: Any) -> TrainingRecord | None:
    """A loaded table model keeps its file's record, which version 1 does not have."""
    if not isinstance(model, EncodedModel):
        state = getattr(model, "_warm_start_state", None)
        labels = getattr(model, "labels_", None)  # a Dask array may have no known length
        row_count = len(labels) if isinstance(labels, np.ndarray) else state and state.row_count
        solver, converged = (getattr(model, name, None) for name in ("solver_", "converged_"))
        return TrainingRecord(get_version("steepest"), None, solver, converged, row_count)
    if not isinstance(model, TableFit | TableClusters):
        return TrainingRecord(**model.training_record) if model.training_record else None
    record = TrainingRecord(get_version("steepest"), None, None, model.converged, model.rows)
    if isinstance(model, TableClusters):
        record.options = _export_options(model.options) | {"standardize": model.standardized}
        record.metrics = {"inertia": model.inertia, "silhouette": model.silhouette}
    else:
        record.options = _export_options(model.options)
        record.solver, record.metrics = model.method, model.metrics
        splits = {name: getattr(model, name) for name in ("holdout", "time_column", "group_column")}
        record.options |= splits
        if model.term_errors is not None:
            record.options["alpha"] = "auto"
        for name, sign in ("increasing", 1), ("decreasing", -1):
            if columns := [key for key, value in model.monotonic_signs.items() if value == sign]:
                record.options[name] = ",".join(columns)
        record.cv_metrics = model.cross_validation.metrics if model.cross_validation else None
        if model.test:
            record.test_row_count, record.test_metrics = model.test.rows, model.test.metrics
    return record


def _export_options(options: OptionRecord) -> dict[str, OptionValue]:
    """Return the options that are scalars or class weights, under their names in `fit_table`."""
    values: dict[str, OptionValue] = {}
    for name, option in options.get_schema().items():
        value = getattr(options, name)
        if isinstance(value, Mapping):
            value = {str(label): float(weight) for label, weight in value.items()}
        value = value.item() if isinstance(value, np.generic) else value
        if option.flag and isinstance(value, bool | int | float | str | dict | None):
            values[option.keyword] = value
    return values
