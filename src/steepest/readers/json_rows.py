"""The reader of JSON objects: one on each line, or the items of one array."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from steepest.formatting import quote_text
from steepest.readers.chunk import TableChunk, count_chunk_rows, format_line, get_chunk_scale
from steepest.readers.names import match_names, normalize_names
from steepest.readers.records import check_column_count
from steepest.readers.text import BLOCK_BYTES, LINE_LIMIT, MAX_LINE_BYTES, TextFile

JSON_CHUNK_ROWS = 20_000
MAX_JSON_DEPTH = 100
# Keys beyond both limits are data, such as user names, and would make a table of missing values.
MAX_SPARSE_KEY_COUNT = 2000
MAX_KEYS_PER_VALUE = 100
# A comment above the first object is invalid, but matching it gives an error with its line.
JSON_START = re.compile(
    r"\s*+(?:(?://|#|```).*+\s*+)*+(?P<array>\[\s*+)?"
    r'\{\s*+(?:"(?:[^"\\]|\\.)*+"\s*+:|\})'
)
ARRAY_SEPARATOR = re.compile(r"\s*+(?:,\s*+|(?P<end>(?:\]\s*+\Z)))")
SURROGATE = re.compile("[\ud800-\udfff]")

type JsonObject = dict[str, object]


class _SparseKeysError(ValueError):
    def __init__(self, keys: list[str], mean_count: float) -> None:
        parents = Counter(key.partition(".")[0] for key in keys if "." in key)
        self.parent = next((p for p, count in parents.items() if 2 * count > len(keys)), None)
        advice = "Store such names as values, or save sparse rows in the LIBSVM format."
        if self.parent:
            advice = f"Give --ignore {quote_text(self.parent)} to leave out the object with most."
        super().__init__(
            f"the objects have over {len(keys) - 1:,} different keys, but only {mean_count:.0f}"
            f" each, so most keys are not column names. {advice}"
        )


@dataclass
class JsonReader:
    """Reads every cell as text, because a key may have a number on one line and "NA" on another."""

    file: TextFile
    notes: list[str]
    keys: dict[str, None] = field(default_factory=dict)
    unflattened_keys: dict[str, bool] = field(default_factory=dict)  # a cache, by nested object

    def iter_chunks(self, late_columns: bool) -> Iterator[TableChunk]:
        """Unless the caller accepts `late_columns`, a first pass collects the keys of all rows."""
        options = self.file.options
        if not late_columns:
            self._collect_keys()
        for lines, rows in self._iter_batches():
            columns = [_format_values([row.get(key) for row in rows]) for key in self.keys]
            cells = pa.table(columns, normalize_names(map(_replace_surrogates, self.keys)))
            locator = partial(format_line, np.array(lines))
            chunk = TableChunk(cells, options, locator, options.decimal or ".", self.notes)
            yield replace(chunk, has_late_columns=late_columns)

    def _collect_keys(self) -> None:
        """A model needs no --ignore: an object with too many keys becomes one column of text."""
        try:
            for _ in self._iter_batches():
                pass
        except _SparseKeysError as error:
            if not error.parent or self.unflattened_keys.get(error.parent, True):
                raise
            self.keys, self.unflattened_keys[error.parent] = {}, True
            self._collect_keys()

    def _iter_batches(self) -> Iterator[tuple[list[int], list[JsonObject]]]:
        """Yield line numbers and flat objects, in batches of bounded rows, cells and bytes."""
        options, scale = self.file.options, get_chunk_scale(self.file.options)
        lines, rows = list[int](), list[JsonObject]()
        max_rows, byte_count, value_count = math.ceil(JSON_CHUNK_ROWS * scale), 0, 0
        for row_count, (line, text, row) in enumerate(_iter_objects(self.file), start=1):
            if text.count("{") > 1 or text.count("[") >= MAX_JSON_DEPTH:
                row = dict(self._flatten_object(row, line))
            value_count += len(row)
            if not row.keys() <= self.keys.keys():
                self.keys |= dict.fromkeys(row)
                key_count, mean_count = len(self.keys), value_count / row_count
                check_column_count(key_count, "the file")
                if key_count > max(MAX_SPARSE_KEY_COUNT, MAX_KEYS_PER_VALUE * mean_count):
                    raise _SparseKeysError(list(self.keys), mean_count)
            if not rows or len(rows) % 100 == 0:
                max_rows = min(max_rows, count_chunk_rows(len(self.keys), len(text), options))
            lines.append(line)
            rows.append(row)
            if (
                len(rows) >= max_rows
                or (byte_count := byte_count + len(text)) > BLOCK_BYTES * scale
            ):
                yield lines, rows
                lines, rows, byte_count = [], [], 0
        if rows:
            yield lines, rows

    def _flatten_object(
        self, row: JsonObject, line: int, prefix: str = "", depth: int = 1
    ) -> Iterator[tuple[str, object]]:
        for key, value in row.items():
            name = prefix + key
            if isinstance(value, dict) and depth < MAX_JSON_DEPTH and self._is_flattened(name):
                yield from self._flatten_object(value, line, name + ".", depth + 1)
                continue
            if isinstance(value, dict | list) and _exceeds_depth(value, MAX_JSON_DEPTH - depth):
                raise _build_depth_error(line)
            yield name, value

    def _is_flattened(self, name: str) -> bool:
        if name not in self.unflattened_keys:
            self.unflattened_keys[name] = bool(match_names(name, self.file.options.ignore))
        return not self.unflattened_keys[name]


def _iter_objects(file: TextFile) -> Iterator[tuple[int, str, JsonObject]]:
    """Yield each object with its line number and its text."""
    if (start := JSON_START.match(file.head)) and start["array"]:
        yield from _iter_array_items(file, start.end("array"))
        return
    for line, content in file.iter_lines():
        text = content.decode()
        try:
            row = json.loads(text)
        except RecursionError:
            raise _build_depth_error(line) from None
        except ValueError:
            row = None
        if not isinstance(row, dict):
            raise ValueError(f"line {line} is not one whole JSON object, as JSON Lines requires.")
        yield line, text, row


def _iter_array_items(file: TextFile, position: int) -> Iterator[tuple[int, str, JsonObject]]:
    content = bytearray()
    for block in file.iter_blocks():
        content += block
        if len(content) > MAX_LINE_BYTES:
            raise ValueError(
                f"this JSON array is larger than {LINE_LIMIT}. Save it as JSON Lines, with one"
                " object on each line."
            )
    text, decoder, line, start = content.decode(), json.JSONDecoder(), 1, 0
    while position < len(text):
        line, start = line + text.count("\n", start, position), position
        try:
            row, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise _build_depth_error(line) from None
        except ValueError:
            break
        if not (isinstance(row, dict) and (separator := ARRAY_SEPARATOR.match(text, end))):
            break
        yield line, text[start:end], row
        if separator["end"]:
            return
        position = separator.end()
    raise ValueError(f"line {line}: the JSON array is truncated, or an item is no valid object.")


def _exceeds_depth(container: JsonObject | list[object], max_depth: int) -> bool:
    items = container.values() if isinstance(container, dict) else container
    if max_depth < 1 or not {dict, list} & set(map(type, items)):
        return max_depth < 1
    return any(_exceeds_depth(i, max_depth - 1) for i in items if isinstance(i, dict | list))


def _build_depth_error(line: int) -> ValueError:
    return ValueError(f"line {line} has JSON nested deeper than the limit of {MAX_JSON_DEPTH}.")


def _format_values(values: list[object]) -> pa.Array:
    types = set(map(type, values)) - {type(None)}
    if len(types) < 2 and not types & {dict, list}:
        try:
            return pa.array(values).cast(pa.string())
        except pa.ArrowException, OverflowError, UnicodeError:  # beyond 64 bits, or a surrogate
            pass
    texts = (v if isinstance(v, str | None) else json.dumps(v, ensure_ascii=False) for v in values)
    return pa.array((text and _replace_surrogates(text) for text in texts), pa.string())


def _replace_surrogates(text: str) -> str:
    """JSON can escape half of a UTF-16 pair, which UTF-8 cannot encode."""
    return text if text.isascii() else SURROGATE.sub("\ufffd", text)
