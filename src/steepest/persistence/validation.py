"""Conversion of a header's fields to records, with checks of their types and array shapes."""

from functools import cache
from typing import Any, get_args, get_type_hints

import msgspec
import numpy as np

from steepest.linear.records import ArraySpec, DamagedFileError, Record, check_field


def decode_record(fields: object, record_type: Any, field_path: str, **sizes: int) -> Any:
    """Convert `fields` to `record_type`, and validate its arrays given the dimensions `sizes`."""
    try:
        record = msgspec.convert(fields, record_type)
    except msgspec.ValidationError as error:
        raise DamagedFileError(f"in {field_path}: {error}") from error
    _check_arrays(record, field_path, sizes)
    return record


def _check_arrays(value: object, field_path: str, sizes: dict[str, int]) -> None:
    """A dimension that is not in `sizes` is bound by its first use, until the record ends."""
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, Record):
                _check_arrays(item, f"{field_path}.{key}", sizes)
    elif isinstance(value, Record):
        sizes = dict(sizes)
        for name, spec in _get_array_specs(type(value)).items():
            item, item_path = getattr(value, name), f"{field_path}.{name}"
            if spec and item is not None:
                dimensions = spec.shape.split()
                sizes = dict(zip(dimensions, item.shape, strict=False)) | sizes
                shape = tuple(sizes.get(dimension, dimension) for dimension in dimensions)
                is_valid = item.shape == shape and item.dtype.name in spec.dtypes.split(" or ")
                check_field(is_valid, item_path, f"{spec.dtypes} of shape {shape}")
                check_field(not spec.is_finite or np.isfinite(item).all(), item_path, "finite")
            _check_arrays(item, item_path, sizes)


@cache
def _get_array_specs(record_type: type) -> dict[str, ArraySpec | None]:
    hints = get_type_hints(record_type, include_extras=True)
    return {name: _find_array_spec(hint) for name, hint in hints.items()}


def _find_array_spec(hint: object) -> ArraySpec | None:
    if isinstance(hint, ArraySpec):
        return hint
    arguments = get_args(getattr(hint, "__value__", hint))  # `__value__` expands a type alias
    return next(filter(None, map(_find_array_spec, arguments)), None)
