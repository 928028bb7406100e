"""Dictionary-to-dictionary migrations. The keys of earlier versions occur only in migrations.

Each function converts one version to the next. The result is validated as any other file is.
"""

from collections.abc import Callable, Mapping
from typing import Any

from steepest.linear.records import DamagedFileError
from steepest.persistence.container import Fields

type Migrations = Mapping[int, Callable[[Fields], Fields]]


def migrate_header(header: Fields) -> Fields:
    return apply_migrations(header, header["format_version"], {1: _migrate_header_v1})


def apply_migrations(fields: Fields, version: int, migrations: Migrations) -> Fields:
    try:
        while version in migrations:
            fields, version = migrations[version](fields), version + 1
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DamagedFileError(f"a field of version {version} is invalid ({error!r})") from error
    return fields


def rename_keys(fields: Any, /, **new_names: str) -> Any:
    """Return a copy of `fields` with some keys renamed, or `None` for `None`."""
    return None if fields is None else {new_names.get(k, k): v for k, v in fields.items()}


def _migrate_header_v1(header: Fields) -> Fields:
    """The training state of this header is version 1 of the resume section."""
    model: Fields = rename_keys(
        header, centres="centers", scaled_centres="scaled_centers", sparsified="is_sparsified"
    )
    resume = model.pop("training", None)
    if model["kind"] == "kmeans":
        resume = {key: model.pop(key) for key in ("labels", "inertia", "epochs", "steps", "stream")}
    if model["kind"] == "classifier":
        model["classes"] = rename_keys(model["classes"], type="dtype")
    if "parameters" in model:
        model["parameters"] = {k: _migrate_parameter_v1(v) for k, v in model["parameters"].items()}
        if model["kind"] != "kmeans" and not _uses_sgd_v1(model["parameters"]):
            model["parameters"]["half_life"] = None  # partial_fit neither forgot nor shuffled
            if model["parameters"].get("shuffle", True) is True:
                model["parameters"]["shuffle"] = False
    else:
        model["encoding"] = encoding = rename_keys(model["encoding"], missing="missing_values")
        encoding["features"] = list(map(_migrate_feature_v1, encoding.pop("columns")))
        encoding["has_version_1_values"] = True
    return model | {"format_version": 2, "training": resume and resume | {"version": 1}}


def _uses_sgd_v1(parameters: Fields) -> bool:
    names = "batch_size", "optimizer", "eta0", "power_t", "average"
    has_schedule = parameters.get("learning_rate", "auto") != "auto"
    is_set = any(
        parameters.get(name) is not None and parameters[name] is not False for name in names
    )
    return is_set or has_schedule or parameters.get("loss") == "perceptron"


def _migrate_parameter_v1(value: object) -> object:
    match value:
        case {"pairs": pairs}:
            return {"kind": "mapping", "pairs": pairs}
        case {"matrix": values}:
            return {"kind": "matrix", "values": values}
        case {"mt19937": key, "position": position}:
            return {"kind": "mt19937", "key": key, "position": position}
    return value


def _migrate_feature_v1(column: Fields) -> Fields:
    feature: Fields = rename_keys(column, fill="fill_value", rare="rare_levels")
    if feature["kind"] in ("number", "date", "time"):
        feature |= {"kind": "numeric", "value_type": feature["kind"]}
    return feature
