"""Save and load fitted models. The format uses no pickle, so loading executes no code."""

import os
from dataclasses import replace
from typing import Any

from msgspec.structs import asdict

from steepest.persistence import estimators
from steepest.persistence.container import Fields, read_header, write_header
from steepest.persistence.estimators import BaseEstimatorRecord, EstimatorRecord
from steepest.persistence.migrations import migrate_header
from steepest.persistence.tables import TableRecord, export_table_model, restore_table_model
from steepest.persistence.training_record import (
    TrainingRecord,
    create_training_record,
)
from steepest.persistence.validation import decode_record
from steepest.readers.names import prefix_errors
from steepest.tables.cluster_model import ClusterModel
from steepest.tables.model import EncodedModel, TableModel
lazy from steepest.estimators.tables import TableClassifier, TableRegressor
lazy from steepest.persistence.resume import (
    export_resume_section,
    restore_resume_section,
    select_legacy_steps,
)
lazy from steepest.persistence.table_estimators import (
    export_table_estimator,
    restore_table_estimator,
)

type PredictionRecord = TableRecord | EstimatorRecord


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, or a result of `fit_table` or `cluster_table`, to one file.

    The write is atomic. An estimator's file includes the state that `partial_fit` and warm starts
    need. A table model's file includes its column encoding, and no training rows.
    """
    record: PredictionRecord
    resume: Fields = {}
    if not isinstance(model, EncodedModel) and type(model) in (TableRegressor, TableClassifier):
        resume, model = {"estimator": export_table_estimator(model)}, model.model_
    if isinstance(model, TableModel | ClusterModel):
        record = export_table_model(model)
    else:
        record = estimators.export_estimator(model)
        resume = {"training": export_resume_section(model)}
    fields = {
        "kind": record.__struct_config__.tag,
        "training_record": create_training_record(model),
    }
    write_header(path, fields | asdict(record) | resume)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that `save` or `-o` wrote, as an estimator, `TableModel` or `ClusterModel`.

    A file that is truncated, damaged, foreign or of a newer format raises `ValueError`.
    """
    with prefix_errors(os.fspath(path)):
        record, training_record, header = read_sections(path)
        if isinstance(record, BaseEstimatorRecord):
            estimator = estimators.restore_estimator(record)
            if header.get("training") is not None:
                restore_resume_section(estimator, header["training"])
            elif training_record is None:  # a version 1 file of assigned coefficients
                select_legacy_steps(estimator)
            return estimator
        model = replace(restore_table_model(record), training_record=training_record)
        if isinstance(model, TableModel) and "estimator" in header:
            return restore_table_estimator(model, header["estimator"])
        return model


def load_table_model(path: str | os.PathLike[str]) -> TableModel | ClusterModel:
    """Read only the prediction section, and convert an estimator to a table model."""
    with prefix_errors(os.fspath(path)):
        record, training_record, _ = read_sections(path)
        if isinstance(record, BaseEstimatorRecord):
            model = estimators.convert_to_table_model(record)
        else:
            model = restore_table_model(record)
        return replace(model, training_record=training_record)


def read_sections(path: str | os.PathLike[str]) -> tuple[PredictionRecord, Fields | None, Fields]:
    header = migrate_header(read_header(path))
    record = decode_record(header, PredictionRecord, "header")
    fields = header.get("training_record")
    training_record = decode_record(fields, TrainingRecord | None, "training_record")
    return record, training_record and asdict(training_record), header
