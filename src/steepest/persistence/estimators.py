"""The prediction section of `SGDRegressor`, `SGDClassifier` and `MiniBatchKMeans`."""

from collections.abc import Container, Mapping
from numbers import Integral
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from steepest.errors import warn_caller
from steepest.features.definitions import NumericFeature
from steepest.features.encoder import Encoding
from steepest.features.target import format_label
from steepest.linear.problem import count_outputs
from steepest.linear.records import ArraySpec, PositiveCount, Record, check_field
from steepest.options.kmeans import METRIC_NAMES
from steepest.options.linear_fields import DefaultAlpha
from steepest.options.losses import LOSS_REGISTRY, list_losses
from steepest.persistence.tables import Coefficients, Intercepts, TaggedRecord, check_choice
from steepest.readers.names import normalize_names
from steepest.tables.cluster_model import ClusterModel
from steepest.tables.model import TableModel

# The command line converts these records to table models, and must not import scikit-learn.
lazy from steepest.estimators.classifier import SGDClassifier
lazy from steepest.estimators.kmeans import MiniBatchKMeans
lazy from steepest.estimators.regressor import SGDRegressor
lazy from steepest.estimators.tables import TableEstimator

LABEL_DTYPES = (
    *("str", "object", "bool", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
MT19937_KEY_LENGTH = 624

type Estimator = SGDRegressor | SGDClassifier | MiniBatchKMeans
type Scalar = bool | int | float | str | None
type FloatCenters = Annotated[np.ndarray, ArraySpec("clusters columns", "float64 or float32")]


class MappingRecord(TaggedRecord, tag="mapping"):
    pairs: list[tuple[Scalar, Scalar]]


class ListRecord(TaggedRecord, tag="list"):
    values: list[float]


class MatrixRecord(TaggedRecord, tag="matrix"):
    values: Annotated[np.ndarray, ArraySpec("matrix_rows matrix_columns")]


class RandomStateRecord(TaggedRecord, tag="mt19937"):
    key: Annotated[np.ndarray, ArraySpec("words", "uint32")]
    position: Annotated[int, Meta(ge=0, le=MT19937_KEY_LENGTH)]


type Parameter = Scalar | MappingRecord | ListRecord | MatrixRecord | RandomStateRecord


class ClassesRecord(Record):
    dtype: str
    labels: list[Scalar]


class BaseEstimatorRecord(TaggedRecord, kw_only=True):
    parameters: dict[str, Parameter]
    column_count: PositiveCount
    column_names: list[str] | None = None


class RegressorRecord(BaseEstimatorRecord, tag="regressor"):
    coefficients: Coefficients
    intercepts: Intercepts
    is_sparsified: bool


class ClassifierRecord(RegressorRecord, tag="classifier"):
    classes: ClassesRecord


class KMeansRecord(BaseEstimatorRecord, tag="kmeans"):
    centers: FloatCenters | None  # `None` until `partial_fit` has seen `n_clusters` rows
    transform_output: Literal["default", "pandas", "polars"] | None = None


type EstimatorRecord = RegressorRecord | ClassifierRecord | KMeansRecord


def export_estimator(model: Any, parameter_names: Container[str] | None = None) -> EstimatorRecord:
    # A subclass is rejected, because it would load as its base class.
    if type(model) not in (SGDRegressor, SGDClassifier, MiniBatchKMeans):
        raise TypeError(
            "save(model, path) takes one of Steepest's own estimators, or a result of fit_table or"
            f" cluster_table, not a {type(model).__module__}.{type(model).__name__}."
        )
    if "n_features_in_" not in (attributes := vars(model)):
        raise ValueError(f"This {type(model).__name__} is not fitted, so there is nothing to save.")
    names = attributes.get("feature_names_in_")
    parameters = {k: v for k, v in model.get_params().items() if not isinstance(v, DefaultAlpha)}
    if parameter_names is not None:
        parameters = {k: v for k, v in parameters.items() if k in parameter_names}
    fields = {
        "parameters": {k: _export_parameter(k, v) for k, v in parameters.items()},
        "column_count": model.n_features_in_,
        "column_names": None if names is None else list(names),
    }
    if isinstance(model, MiniBatchKMeans):
        centers = attributes.get("cluster_centers_")
        if centers is not None and getattr(centers, "dtype", None) != np.float32:
            centers = np.asarray(centers, np.float64)
        output = attributes.get("_sklearn_output_config", {}).get("transform")
        return KMeansRecord(centers, output, **fields)
    coef = model._get_coef()
    params = coef, model._get_intercept(len(coef)), hasattr(model.coef_, "toarray")
    if isinstance(model, SGDClassifier):
        return ClassifierRecord(*params, export_classes(model.classes_), **fields)
    return RegressorRecord(*params, **fields)


def restore_estimator(record: EstimatorRecord) -> Estimator:
    classes = _check_record(record)
    model: Estimator
    if isinstance(record, KMeansRecord):
        model = MiniBatchKMeans()
        if record.centers is not None:
            model.cluster_centers_ = record.centers
        if record.transform_output:
            model.set_output(transform=record.transform_output)
    else:
        model = SGDRegressor() if classes is None else SGDClassifier()
        if classes is not None:
            model.classes_ = classes
        model._set_coef(record.coefficients, record.intercepts)
        if record.is_sparsified:
            model.sparsify()
    set_known_parameters(model, {k: _restore_parameter(v) for k, v in record.parameters.items()})
    model.n_features_in_ = record.column_count
    if record.column_names is not None:
        model.feature_names_in_ = np.array(record.column_names, object)
    return model


def set_known_parameters(model: Estimator | TableEstimator, parameters: dict[str, object]) -> None:
    for name in sorted(parameters.keys() - model.get_params().keys()):
        warn_caller(f"Ignoring {name}={parameters.pop(name)!r}, a parameter of a newer Steepest.")
    model.set_params(**parameters)


def convert_to_table_model(record: EstimatorRecord) -> TableModel | ClusterModel:
    """Return an equivalent table model, whose features are numeric and have no fill value."""
    classes, parameters = _check_record(record), record.parameters
    names = normalize_names(record.column_names or [""] * record.column_count)
    features = tuple(NumericFeature(name, None) for name in names)
    encoding = Encoding(features, by_position=record.column_names is None)
    if isinstance(record, KMeansRecord):
        if record.centers is None:
            raise ValueError("this MiniBatchKMeans has not yet seen enough rows to have centres.")
        centers = record.centers.astype(np.float64)
        metric = check_choice("metric", parameters.get("metric"), *METRIC_NAMES)
        return ClusterModel(encoding, centers, centers, np.ones(len(names)), metric)
    labels = [] if classes is None else classes.tolist()
    class_names = tuple(format_label(x) if isinstance(x, float) else str(x) for x in labels)
    params = np.column_stack([record.coefficients, record.intercepts])
    loss = check_choice("loss", parameters.get("loss"), *list_losses(bool(labels)))
    is_numeric = all(type(label) in (int, float) for label in labels)
    is_ovr = parameters.get("multi_class") == "ovr"
    value = parameters.get(LOSS_REGISTRY[loss].parameter or "")
    return TableModel(
        *(encoding, "", class_names, params, loss, is_numeric, is_ovr, None, None),
        loss_parameter=float(value) if isinstance(value, int | float) else None,
    )


def _check_record(record: EstimatorRecord) -> np.ndarray | None:
    """Check the array shapes against the columns and the classes. Return the classes, if any."""
    count, names = record.column_count, record.column_names
    check_field(names is None or len(names) == count, "column_names", f"{count} names")
    if isinstance(record, KMeansRecord):
        centers = record.centers
        is_valid = centers is None or (len(centers) and centers.shape[1] == count)
        check_field(is_valid, "centers", f"at least one row of {count} columns")
        return None
    classes = restore_classes(record.classes) if isinstance(record, ClassifierRecord) else None
    shape = 1 if classes is None else count_outputs(len(classes)), count
    check_field(record.coefficients.shape == shape, "coefficients", f"of shape {shape}")
    return classes


def export_classes(classes: np.ndarray) -> ClassesRecord:
    dtype = "str" if classes.dtype.kind in "UT" else classes.dtype.name
    if dtype not in LABEL_DTYPES:
        raise ValueError(f"Class labels of type {dtype} cannot be saved. Use text or numbers.")
    return ClassesRecord(dtype, [export_scalar("A class label", label) for label in classes])


def restore_classes(record: ClassesRecord) -> np.ndarray:
    dtype = check_choice("classes.dtype", record.dtype, *LABEL_DTYPES)
    labels: list[Any] = record.labels
    try:
        classes = np.array(labels, dtype)
        is_valid = classes.tolist() == labels == sorted(set(labels)) and len(labels) > 1
    except TypeError, ValueError, OverflowError:
        is_valid = False
    check_field(is_valid, "classes.labels", f"two or more sorted values of type {dtype}")
    return classes


def _export_parameter(name: str, value: Any) -> Parameter:
    if name == "cv" and not isinstance(value, Integral | None):
        warn_caller(f"A model file cannot hold a {type(value).__name__}, so cv is saved as None.")
        return None
    if isinstance(value, Mapping):
        pairs = [(export_scalar(name, k), export_scalar(name, v)) for k, v in value.items()]
        return MappingRecord(pairs)
    if isinstance(value, np.random.RandomState):
        state = value.get_state(legacy=False)
        if state["bit_generator"] == "MT19937":
            return RandomStateRecord(state["state"]["key"], state["state"]["pos"])
    value = value.toarray() if hasattr(value, "toarray") else value
    if np.ndim(value) == 1:
        return ListRecord(np.asarray(value, np.float64).tolist())
    if np.ndim(value) == 2:
        return MatrixRecord(np.asarray(value, np.float64))
    return export_scalar(name, value)


def _restore_parameter(value: Parameter) -> object:
    match value:
        case MappingRecord(pairs):
            return dict(pairs)
        case ListRecord(numbers):
            return numbers
        case MatrixRecord(values):
            return values
        case RandomStateRecord(key, position):
            check_field(len(key) == MT19937_KEY_LENGTH, "key", f"of length {MT19937_KEY_LENGTH}")
            generator = np.random.RandomState()
            generator.set_state(("MT19937", key, position, 0, 0.0))
            return generator
    return value


def export_scalar(name: str, value: object) -> Scalar:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, bool | int | float | str | None):
        raise ValueError(f"{name} is a {type(value).__name__}, which a model file cannot hold.")
    return value
