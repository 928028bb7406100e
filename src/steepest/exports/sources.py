"""Conversion of an estimator, a table model or a model file to what an export needs."""

import os
from typing import Any, NamedTuple

from steepest.persistence.estimators import (
    BaseEstimatorRecord,
    ClassesRecord,
    ClassifierRecord,
    EstimatorRecord,
    convert_to_table_model,
    export_estimator,
    restore_classes,
)
from steepest.persistence.model_files import read_sections
from steepest.persistence.tables import restore_table_model
from steepest.persistence.validation import decode_record
from steepest.readers.names import prefix_errors
from steepest.tables.cluster_model import ClusterModel
from steepest.tables.model import TableModel
lazy from steepest.estimators.classifier import SGDClassifier
lazy from steepest.estimators.kmeans import MiniBatchKMeans
lazy from steepest.estimators.regressor import SGDRegressor
lazy from steepest.estimators.tables import TableClassifier, TableRegressor

PREDICTION_PARAMETERS = "loss", "multi_class", "metric"


class ExportSource(NamedTuple):
    model: TableModel | ClusterModel
    labels: list[Any] | None = None  # an estimator's `classes_`
    matrix_columns: list[str] | None = None  # the column names of an estimator of matrices


def resolve_source(model: Any) -> ExportSource:
    if isinstance(model, TableModel | ClusterModel):
        return ExportSource(model)
    if isinstance(model, str | os.PathLike):
        with prefix_errors(os.fspath(model)):
            return _read_file(model)
    kind = type(model)
    if kind not in (SGDRegressor, SGDClassifier, MiniBatchKMeans, TableRegressor, TableClassifier):
        raise TypeError(
            "export_model(model, path) takes one of Steepest's own estimators, a table model or"
            f" the path of a model file, not a {kind.__module__}.{kind.__name__}."
        )
    if "n_features_in_" not in (attributes := vars(model)):
        raise ValueError(f"This {kind.__name__} is not fitted, so there is nothing to export.")
    if "model_" not in attributes:
        return _convert_estimator(export_estimator(model, PREDICTION_PARAMETERS))
    return ExportSource(model.model_, model.classes_.tolist() if "classes_" in attributes else None)


def _read_file(path: str | os.PathLike[str]) -> ExportSource:
    record, _, header = read_sections(path)
    if isinstance(record, BaseEstimatorRecord):
        return _convert_estimator(record)
    section = decode_record(header.get("estimator"), dict[str, Any] | None, "estimator") or {}
    classes = decode_record(section.get("classes"), ClassesRecord | None, "estimator.classes")
    return ExportSource(restore_table_model(record), classes and restore_classes(classes).tolist())


def _convert_estimator(record: EstimatorRecord) -> ExportSource:
    return ExportSource(
        convert_to_table_model(record),
        restore_classes(record.classes).tolist() if isinstance(record, ClassifierRecord) else None,
        record.column_names or [f"x{j}" for j in range(record.column_count)],
    )
