"""The prediction section of the models that `fit_table` and `cluster_table` return."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from steepest.evaluation.inference import Inference
from steepest.features.definitions import CategoricalFeature, Feature, NumericFeature, SparseFeature
from steepest.features.encoder import Encoding
from steepest.features.sparse_columns import HASH_BUCKETS
from steepest.kernels.parsing import MAX_LIBSVM_INDEX
from steepest.linear.problem import count_outputs
from steepest.linear.records import (
    ArraySpec,
    ColumnVector,
    Count,
    Finite,
    PositiveCount,
    Record,
    check_field,
)
from steepest.options.domains import Choice
from steepest.options.kmeans import METRIC_NAMES
from steepest.options.losses import list_losses
from steepest.persistence.effects import (
    InteractionRecord,
    SplineRecord,
    export_effects,
    restore_effects,
)
from steepest.readers.columns import DATE, NUMBER, TIME, ValueFormat
from steepest.readers.dates import HOURS_MINUTES, MINUTES_SECONDS
from steepest.tables.cluster_model import ClusterModel
from steepest.tables.model import TableModel

type Coefficients = Annotated[np.ndarray, ArraySpec("outputs columns")]
type TermErrors = Annotated[np.ndarray, ArraySpec("outputs columns", is_finite=False)]
type Intercepts = Annotated[np.ndarray, ArraySpec("outputs")]
type Centers = Annotated[np.ndarray, ArraySpec("clusters columns")]
type MeanParts = Annotated[np.ndarray, ArraySpec("outputs parts")]
type Keys = Annotated[np.ndarray, ArraySpec("keys", "int64")]


class TaggedRecord(Record, tag_field="kind"):
    """A member of a union of records."""


class NumericRecord(TaggedRecord, tag="numeric"):
    name: str
    fill_value: Finite | None
    origin: Finite | None
    value_type: str
    unit: str = ""
    date_order: str | None = None
    first_year: Annotated[int, Meta(ge=-(10**6), le=10**6)] | None = None
    time_fields: str | None = None
    training_range: list[Finite] | None = None


class CategoricalRecord(TaggedRecord, tag="category"):
    name: str
    baseline: str | None
    levels: tuple[str, ...]
    rare_fraction: Annotated[float, Meta(ge=0, le=1)] = 0.0
    rare_levels: tuple[str, ...] = ()


class TextRecord(TaggedRecord, tag="text"):
    name: str
    hashes: Keys
    words: tuple[str, ...]


class LibsvmRecord(TaggedRecord, tag="libsvm"):
    name: str
    indices: Keys


type FeatureRecord = NumericRecord | CategoricalRecord | TextRecord | LibsvmRecord


class EncodingRecord(Record):
    features: list[FeatureRecord]
    missing_values: tuple[str, ...] = ()
    delimiter: str | None = None
    decimal: str | None = None
    has_version_1_values: bool = False
    vector_widths: dict[str, Annotated[int, Meta(ge=1, le=10**6)]] = {}  # noqa: RUF012
    splines: list[SplineRecord] = []  # noqa: RUF012
    interactions: list[InteractionRecord] = []  # noqa: RUF012
    original_names: dict[str, str] = {}  # noqa: RUF012


class StandardErrorsRecord(Record):
    kind: str
    values: Annotated[np.ndarray, ArraySpec("params", is_finite=False)]
    reasons: list[tuple[Count, str]]
    degrees_of_freedom: PositiveCount | None


class TableLinearRecord(TaggedRecord, tag="table_linear"):
    encoding: EncodingRecord
    coefficients: Coefficients
    intercepts: Intercepts
    target: str
    classes: tuple[str, ...]
    loss: str
    numeric_target: bool
    one_versus_rest: bool
    weight_column: str | None = None
    offset_column: str | None = None
    loss_parameter: Finite | None = None
    positive_class: str | None = None
    threshold: Finite | None = None
    term_errors: TermErrors | None = None
    exposure_column: str | None = None
    standard_errors: StandardErrorsRecord | None = None
    mean_parts: MeanParts | None = None


class TableClustersRecord(TaggedRecord, tag="table_clusters"):
    encoding: EncodingRecord
    means: Centers
    scaled_centers: Centers
    scale: ColumnVector
    metric: str


type TableRecord = TableLinearRecord | TableClustersRecord


def export_table_model(model: TableModel | ClusterModel) -> TableRecord:
    source = model.encoding
    features = list(map(_export_feature, source.features))
    file_format = source.missing, source.delimiter, source.decimal, source.has_version_1_values
    encoding = EncodingRecord(features, *file_format, source.vector_widths, *export_effects(source))
    encoding.original_names = source.original_names
    if isinstance(model, ClusterModel):
        arrays = model.centres, model.scaled_centres, model.scale
        return TableClustersRecord(encoding, *arrays, model.metric)
    coef, intercept = model.params[:, :-1], model.params[:, -1]
    task = model.target, model.classes, model.loss, model.numeric_target, model.one_versus_rest
    errors = None
    if inference := model.inference:
        reasons = list(inference.reasons.items())
        errors = StandardErrorsRecord(
            inference.kind, inference.errors, reasons, inference.degrees_of_freedom
        )
    return TableLinearRecord(
        *(encoding, coef, intercept, *task, model.weight, model.offset),
        loss_parameter=model.loss_parameter,
        positive_class=model.positive_class if len(model.classes) > 2 else None,
        threshold=model.threshold,
        term_errors=model.term_errors,
        exposure_column=model.exposure,
        standard_errors=errors,
        mean_parts=model.mean_parts,
    )


def restore_table_model(record: TableRecord) -> TableModel | ClusterModel:
    encoding = _restore_encoding(record.encoding)
    term_count = len(encoding.terms)
    if isinstance(record, TableClustersRecord):
        is_valid = len(record.scale) == term_count and np.all(record.scale > 0)
        check_field(is_valid, "scale", f"{term_count} positive numbers")
        check_field(len(record.means), "means", "at least one row")
        metric = check_choice("metric", record.metric, *METRIC_NAMES)
        return ClusterModel(encoding, record.means, record.scaled_centers, record.scale, metric)
    classes, offset = record.classes, record.offset_column
    check_field(len(set(classes)) == len(classes) != 1, "classes", "empty or 2+ distinct names")
    shape = count_outputs(len(classes)), term_count
    check_field(record.coefficients.shape == shape, "coefficients", f"of shape {shape}")
    check_field(
        record.exposure_column is None or not classes, "exposure_column", "null with classes"
    )
    check_field(offset is None or shape[0] == 1, "offset_column", "null with over two classes")
    params = np.column_stack([record.coefficients, record.intercepts])
    loss = check_choice("loss", record.loss, *list_losses(bool(classes)))
    flags = record.numeric_target, record.one_versus_rest
    columns = record.weight_column, offset
    check_choice("positive_class", record.positive_class, None, *classes)
    check_field(
        record.threshold is None or len(classes) == 2, "threshold", "null without two classes"
    )
    count, means = len(encoding.effects) + 1, record.mean_parts
    check_field(means is None or means.shape[1] == count, "mean_parts", f"of {count} columns")
    return TableModel(
        *(encoding, record.target, classes, params, loss, *flags, *columns),
        loss_parameter=record.loss_parameter,
        positive_class=record.positive_class,
        threshold=record.threshold,
        term_errors=record.term_errors,
        exposure=record.exposure_column,
        inference=_restore_inference(record.standard_errors, params.size),
        mean_parts=means,
    )


def _restore_inference(record: StandardErrorsRecord | None, size: int) -> Inference | None:
    if record is None:
        return None
    reasons = dict(record.reasons)
    is_valid = len(record.values) == size > max(reasons, default=0)
    check_field(is_valid, "standard_errors", f"of {size} parameters")
    return Inference(record.kind, record.values, reasons, record.degrees_of_freedom)


def check_choice(field: str, value: object, *choices: str | None) -> str:
    check_field(value in Choice(*choices), field, str(Choice(*choices)))
    return str(value)


def _export_feature(feature: Feature) -> FeatureRecord:
    if isinstance(feature, NumericFeature):
        values, bounds = feature.value_format, list(feature.bounds or ()) or None
        return NumericRecord(feature.name, feature.mean, feature.origin, *values, bounds)
    if isinstance(feature, CategoricalFeature):
        rare = feature.rare_fraction, feature.version_1_rare
        return CategoricalRecord(feature.name, feature.baseline, feature.levels, *rare)
    keys = np.array(feature.keys, np.int64)
    if feature.words is None:
        return LibsvmRecord(feature.name, keys)
    return TextRecord(feature.name, keys, feature.words)


def _restore_encoding(record: EncodingRecord) -> Encoding:
    features = tuple(map(_restore_feature, record.features))
    are_sparse = [isinstance(feature, SparseFeature) for feature in features]
    are_distinct = len({feature.name for feature in features}) == len(features) > 0
    is_valid = are_distinct and are_sparse == sorted(are_sparse)
    check_field(is_valid, "features", "distinct, with text last")
    check_choice("decimal", record.decimal, ".", ",", None)
    splines, interactions = restore_effects(features, record.splines, record.interactions)
    return Encoding(
        features,
        record.missing_values,
        record.delimiter,
        record.decimal,
        has_version_1_values=record.has_version_1_values,
        vector_widths=record.vector_widths,
        splines=splines,
        interactions=interactions,
        original_names=record.original_names,
    )


def _restore_feature(record: FeatureRecord) -> Feature:
    match record:
        case NumericRecord():
            value_type = check_choice("value_type", record.value_type, NUMBER, DATE, TIME)
            check_choice("date_order", record.date_order, "dmy", "mdy", None)
            check_choice("time_fields", record.time_fields, HOURS_MINUTES, MINUTES_SECONDS, None)
            details = record.unit, record.date_order, record.first_year, record.time_fields
            values, ends = ValueFormat(value_type, *details), record.training_range
            check_field(ends is None or len(ends) == 2, "training_range", "two numbers")
            bounds = (ends[0], ends[1]) if ends else None
            return NumericFeature(record.name, record.fill_value, record.origin, values, bounds)
        case CategoricalRecord(name, baseline, levels, rare_fraction, rare_levels):
            check_field(levels or rare_fraction or rare_levels, "levels", "non-empty")
            return CategoricalFeature(name, baseline, levels, rare_fraction, rare_levels)
        case TextRecord(name, hashes, words):
            check_field(len(words) == len(hashes), "words", f"{len(hashes)} strings")
            return SparseFeature(name, _check_keys("hashes", hashes, HASH_BUCKETS - 1), words)
        case LibsvmRecord(name, indices):
            return SparseFeature(name, _check_keys("indices", indices, MAX_LIBSVM_INDEX))


def _check_keys(field: str, keys: np.ndarray, max_key: int) -> tuple[int, ...]:
    is_valid = len(keys) and keys.min() >= 0 and keys.max() <= max_key and np.all(np.diff(keys) > 0)
    check_field(is_valid, field, f"increasing, from 0 to {max_key}")
    return tuple(keys.tolist())
