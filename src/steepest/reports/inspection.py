"""The summary of a model file: its columns, its terms and its training record."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from steepest.features.definitions import CategoricalFeature, Feature, NumericFeature
from steepest.formatting import format_count, format_names, format_number
from steepest.persistence.estimators import BaseEstimatorRecord, Scalar, convert_to_table_model
from steepest.persistence.model_files import read_sections
from steepest.persistence.tables import restore_table_model
from steepest.readers.columns import DATE
from steepest.readers.dates import format_date
from steepest.readers.names import prefix_errors
from steepest.reports.summary import Fact, Summary, tabulate_coefficients
from steepest.reports.tables import MAX_TABLE_ROWS, Table, format_omitted
from steepest.tables.cluster_model import ClusterModel
from steepest.tables.model import INFERENCE_KEYS, TableModel

MODEL_KEYS = "target", "task", "loss", "classes", "positive_class", "threshold"
PARAMETER_KEYS = "weight", "offset", "exposure", "coefficients", "intercept", "baselines"
METRIC_LABELS = {"metrics": "Training", "cv_metrics": "Folds", "test_metrics": "Test"}


def summarize_model_file(path: str | os.PathLike[str]) -> Summary:
    with prefix_errors(os.fspath(path)):
        record, training_record, _ = read_sections(path)
        content: dict[str, Any] = {"kind": record.__struct_config__.tag}
        if isinstance(record, BaseEstimatorRecord):
            model = _name_columns(convert_to_table_model(record))
            items = record.parameters.items()
            content["parameters"] = {k: v for k, v in items if isinstance(v, Scalar.__value__)}
        else:
            model = restore_table_model(record)
    if isinstance(model, TableModel):
        keys = MODEL_KEYS + PARAMETER_KEYS + INFERENCE_KEYS * bool(model.inference)
        content |= {key: getattr(model, key) for key in keys}
        terms = tabulate_coefficients(model, lists_nodes=True)
    else:
        content |= {"metric": model.metric, "k": model.k, "centres": model.centres.tolist()}
        terms = _tabulate_centers(model)
    columns = list(map(_describe_column, model.features))
    content |= {"columns": columns, "terms": model.terms, "training_record": training_record}
    return Summary(
        to_dict=lambda: _replace_nonfinite(content),
        tables=[_tabulate_columns(columns), terms],
        facts=[*_iter_model_facts(model), *_iter_training_facts(content)],
    )


def _name_columns(model: TableModel | ClusterModel) -> TableModel | ClusterModel:
    """Name an estimator's target y, and its unnamed columns as an export does."""
    if model.encoding.by_position:
        features = tuple(NumericFeature(f"x{j}", None) for j in range(len(model.features)))
        model = replace(model, encoding=replace(model.encoding, features=features))
    return replace(model, target="y") if isinstance(model, TableModel) else model


def _describe_column(feature: Feature) -> dict[str, Any]:
    if isinstance(feature, NumericFeature):
        kind, details = feature.value_format.kind, {"unit": feature.value_format.unit}
        values = {"fill_value": feature.mean, "training_range": feature.bounds}
        return {"name": feature.name, "kind": kind, **details, **values}
    if isinstance(feature, CategoricalFeature):
        levels = {"baseline": feature.baseline, "levels": feature.levels}
        return {"name": feature.name, "kind": "category", **levels}
    kind = "libsvm" if feature.words is None else "text"
    return {"name": feature.name, "kind": kind, "term_count": feature.term_count}


def _tabulate_columns(columns: list[dict[str, Any]]) -> Table:
    rows = []
    for column in columns[:MAX_TABLE_ROWS]:
        format_value = format_date if column["kind"] == DATE else format_number
        fill_value, bounds = column.get("fill_value"), column.get("training_range")
        values = " to ".join(map(format_value, bounds or ()))
        if "levels" in column:
            values = format_count(len(column["levels"]) + (column["baseline"] is not None), "level")
        elif "term_count" in column:
            values = format_count(column["term_count"], "term")
        default = column.get("baseline") if fill_value is None else format_value(fill_value)
        rows.append([column["name"], column["kind"], values, default or ""])
    footnote = format_omitted(len(columns) - len(rows), "more column")
    return Table("Columns", ["Column", "Kind", "Values", "Mean or baseline"], rows, footnote)


def _tabulate_centers(model: ClusterModel) -> Table:
    pairs = zip(model.terms[:MAX_TABLE_ROWS], model.centres.T, strict=False)
    rows = [[term, *map(format_number, values)] for term, values in pairs]
    footnote = format_omitted(len(model.terms) - len(rows), "more term")
    return Table("Centres", ["Term", *map(str, range(model.k))], rows, footnote)


def _iter_model_facts(model: TableModel | ClusterModel) -> Iterator[Fact]:
    terms = format_count(len(model.terms), "term")
    if isinstance(model, ClusterModel):
        yield "Model", f"{format_count(model.k, 'cluster')}, {model.metric}, {terms}"
        return
    yield "Model", f"{model.task} of {model.target}, {model.loss}, {terms}"
    if model.classes:
        positive = f"; {model.positive_class!r} is positive" * (model.positive_class is not None)
        yield "Classes", format_names(model.classes) + positive
    if model.threshold is not None:
        yield "Threshold", format_number(model.threshold)
    for role in "weight", "offset", "exposure":
        if (column := getattr(model, role)) is not None:
            yield role.capitalize(), column


def _iter_training_facts(content: dict[str, Any]) -> Iterator[Fact]:
    record = content["training_record"] or {}
    if options := record.get("options") or content.get("parameters"):
        yield "Options", ", ".join(f"{k}={v!r}" for k, v in options.items() if v is not None)
    if not record:
        yield "Training", "The file has no training record."
        return
    status = {True: "converged", False: "did not converge", None: None}[record["converged"]]
    details = f"Steepest {record['library_version']}", record["solver"], status
    yield "Fit", ", ".join(filter(None, details))
    if record["row_count"] is not None:
        test_rows = f", and {record['test_row_count'] or 0:,} to test"
        yield "Rows", f"{record['row_count']:,}" + test_rows * bool(record["test_row_count"])
    for key, label in METRIC_LABELS.items():
        metrics = {k: v for k, v in (record[key] or {}).items() if v is not None}
        if metrics:
            yield label, ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())


def _replace_nonfinite(value: Any) -> Any:
    """JSON has no infinity, so an option such as `tol=inf` becomes text."""
    if isinstance(value, dict):
        return {key: _replace_nonfinite(item) for key, item in value.items()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
