"""The section that makes a table model's file a `TableRegressor` or a `TableClassifier`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from steepest.estimators.tables import TableClassifier, TableEstimator, TableRegressor
from steepest.linear.records import (
    Count,
    Finite,
    PositiveCount,
    Record,
    WarmStartRecord,
    check_field,
)
from steepest.linear.warm_start import WarmStartState
from steepest.persistence.estimators import (
    ClassesRecord,
    MappingRecord,
    Scalar,
    export_classes,
    export_scalar,
    restore_classes,
    set_known_parameters,
)
from steepest.persistence.validation import decode_record
from steepest.tables.model import TableModel
from steepest.tables.streaming import TableStream

type Parameter = Scalar | MappingRecord | list[Scalar | list[Scalar]]


class TableEstimatorRecord(Record):
    parameters: dict[str, Parameter]
    column_count: PositiveCount
    column_names: list[str] | None
    classes: ClassesRecord | None
    alpha: Finite
    converged: bool
    n_iter: Count
    state: WarmStartRecord


def export_table_estimator(estimator: TableEstimator) -> TableEstimatorRecord:
    if "model_" not in vars(estimator):
        name = type(estimator).__name__
        raise ValueError(f"This {name} is not fitted, so there is nothing to save.")
    names, classes = (vars(estimator).get(name) for name in ("feature_names_in_", "classes_"))
    return TableEstimatorRecord(
        {name: _export_parameter(name, value) for name, value in estimator._get_options().items()},
        estimator.n_features_in_,
        None if names is None else list(names),
        None if classes is None else export_classes(classes),
        *(estimator.alpha_, estimator.converged_, estimator.n_iter_),
        estimator._stream.export_state(estimator.model_.encoding).export_state(),
    )


def restore_table_estimator(model: TableModel, section: object) -> TableEstimator:
    record = decode_record(section, TableEstimatorRecord, "estimator", columns=len(model.terms))
    check_field(bool(record.classes) == bool(model.classes), "estimator.classes", "the model's")
    estimator = TableClassifier() if record.classes else TableRegressor()
    parameters = record.parameters.items()
    set_known_parameters(
        estimator, {k: dict(v.pairs) if isinstance(v, MappingRecord) else v for k, v in parameters}
    )
    estimator.model_, estimator.n_features_in_ = model, record.column_count
    if record.column_names is not None:
        estimator.feature_names_in_ = np.array(record.column_names, object)
    if record.classes:
        estimator.classes_ = restore_classes(record.classes)
    estimator.alpha_, estimator.converged_ = record.alpha, record.converged
    estimator.n_iter_ = record.n_iter
    estimator._stream = TableStream(WarmStartState.restore_state(record.state))
    return estimator


def _export_parameter(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return MappingRecord(
            [(export_scalar(name, k), export_scalar(name, v)) for k, v in value.items()]
        )
    if isinstance(value, list | tuple | np.ndarray):
        return [_export_parameter(name, item) for item in value]
    return export_scalar(name, value)
