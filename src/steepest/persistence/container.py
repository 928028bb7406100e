"""The container: a safetensors file with records as JSON metadata, and their arrays as tensors."""

import json
import math
import os
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load as deserialize_tensors
from safetensors.numpy import save as serialize_tensors

from steepest.linear.records import DamagedFileError, check_field
from steepest.persistence.atomic_write import open_atomic

FORMAT_VERSION = 2
METADATA_KEY = "steepest"
FOREIGN_FILE_MESSAGE = "this is not a Steepest model file. `steepest fit -o MODEL` writes one."
DAMAGED_RESUME_VERSION = -1
MAX_HEADER_BYTES = 100_000_000  # the limit of safetensors
SPARSE_SIZES = range(1024, 2**30)  # the upper limit bounds what a small file can allocate
MAX_SPARSE_DENSITY = 0.25

type Fields = dict[str, Any]
type Tensors = dict[str, np.ndarray]


def write_header(path: str | os.PathLike[str], header: Fields) -> None:
    tensors: Tensors = {}
    fields = msgspec.to_builtins(header, builtin_types=[np.ndarray], enc_hook=np.generic.item)
    fields = _encode_value({"format_version": FORMAT_VERSION} | fields, "", tensors)
    fields["checksums"] = _compute_checksums(fields, tensors)
    text = json.dumps(fields, allow_nan=False, separators=(",", ":"))
    try:
        content = serialize_tensors(tensors, {METADATA_KEY: text})
    except SafetensorError:
        content = b""
    if not 0 < int.from_bytes(content[:8], "little") <= MAX_HEADER_BYTES:
        raise ValueError(
            f"The model's column names, levels and words take {len(text):,} bytes, and a model file"
            f" holds up to {MAX_HEADER_BYTES:,}."
        )
    with open_atomic(path) as stream:
        stream.write(content)


def read_header(path: str | os.PathLike[str]) -> Fields:
    """Return the header, with each tensor reference replaced by a writable array.

    The version and the checksums are verified, and the fields are not.
    """
    try:
        text, tensors = _read_container(Path(path).expanduser())
        is_resumable = _verify_header(json.loads(text), tensors)
        header: Fields = json.loads(text, object_hook=partial(_decode_object, tensors))
    except (
        SafetensorError,
        json.JSONDecodeError,
        UnicodeDecodeError,
        RecursionError,
        AttributeError,
        LookupError,
        TypeError,
    ) as error:
        raise ValueError("the model file is cut short or damaged.") from error
    header.pop("checksums", None)
    return header if is_resumable else header | {"training": {"version": DAMAGED_RESUME_VERSION}}


def _read_container(path: Path) -> tuple[str, Tensors]:
    """Read the file once, so that it may be a pipe. A foreign file is rejected by its header."""
    with path.open("rb") as stream:
        prefix = stream.read(9)
        if prefix[8:] not in (b"{", b""):
            raise ValueError(FOREIGN_FILE_MESSAGE)
        header_size = min(int.from_bytes(prefix[:8], "little"), MAX_HEADER_BYTES)
        prefix += stream.read(max(header_size - 1, 0))
        if METADATA_KEY not in (metadata := json.loads(prefix[8:]).get("__metadata__") or {}):
            raise ValueError(FOREIGN_FILE_MESSAGE)
        return metadata[METADATA_KEY], deserialize_tensors(prefix + stream.read())


def _verify_header(fields: Fields, tensors: Tensors) -> bool:
    """Raise an error if predictions cannot be trusted. Return whether the resume section can."""
    version = fields.get("format_version")
    check_field(type(version) is int and version >= 1, "format_version", "a positive integer")
    if fields["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"the model file has format version {version}, and this release of Steepest reads up"
            f" to version {FORMAT_VERSION}. Install a newer Steepest from its repository."
        )
    expected, actual = fields.pop("checksums", {}), _compute_checksums(fields, tensors)
    changed = {name for name, checksum in expected.items() if actual.get(name) != checksum}
    if damaged := changed - {"training"}:
        raise DamagedFileError(f"the checksum of {min(damaged)!r} does not match")
    return not changed


def _compute_checksums(fields: Fields, tensors: Tensors) -> dict[str, int]:
    """Return the CRC-32 of each field, of each constructor parameter, and of all the tensors."""
    values = dict(fields)
    values |= {f"parameters.{name}": value for name, value in values.pop("parameters", {}).items()}
    values["tensors"] = {
        name: [tensor.dtype.name, tensor.shape, zlib.crc32(tensor.data)]
        for name, tensor in sorted(tensors.items())
    }
    return {name: zlib.crc32(json.dumps(value).encode()) for name, value in values.items()}


def _encode_value(value: object, field_path: str, tensors: Tensors) -> Any:
    """Move the arrays to `tensors`, and wrap the floats that JSON cannot represent."""
    match value:
        case np.ndarray():
            array = np.ascontiguousarray(value)
            if sparse_fields := _convert_to_sparse(array):
                return _encode_value(sparse_fields, field_path, tensors)
            tensors[field_path[1:]] = array
            return {"tensor": field_path[1:]}
        case dict():
            return {k: _encode_value(v, f"{field_path}.{k}", tensors) for k, v in value.items()}
        case list() | tuple():
            return [_encode_value(v, f"{field_path}.{i}", tensors) for i, v in enumerate(value)]
        case float() if not math.isfinite(value):
            return {"float": str(value)}
    return value


def _convert_to_sparse(array: np.ndarray) -> Fields | None:
    """Return the entries that differ, bit for bit, from a value that fills most of the array."""
    if array.size not in SPARSE_SIZES:
        return None
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    sample = bits[np.random.default_rng(0).integers(len(bits), size=SPARSE_SIZES.start)]
    fill = np.sort(sample)[[len(sample) // 2]]
    if np.count_nonzero(entry_mask := bits != fill) > MAX_SPARSE_DENSITY * len(bits):
        return None
    return {
        "shape": array.shape,
        "fill": fill.view(array.dtype),
        "indices": np.flatnonzero(entry_mask).astype(np.uint32),
        "values": bits[entry_mask].view(array.dtype),
    }


def _decode_object(tensors: Tensors, fields: Fields) -> object:
    match fields:
        case {"tensor": str(name)} if name in tensors:  # else an error only if the field is known
            return np.array(tensors[name])
        case {"shape": list(shape), "fill": fill, "indices": indices, "values": values}:
            is_valid = all(type(length) is int and length > 0 for length in shape)
            is_valid &= math.prod(shape) in SPARSE_SIZES and indices.shape == values.shape
            is_valid &= (fill.shape, fill.dtype, indices.dtype) == ((1,), values.dtype, np.uint32)
            check_field(is_valid and indices.ndim == 1, "a sparse array", "consistent")
            array = np.full(shape, fill[0])
            array.reshape(-1)[indices] = values
            return array
        case {"float": "nan" | "inf" | "-inf" as text}:
            return float(text)
    return fields
