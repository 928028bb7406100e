"""The helpers of an exported `model.py`, which receives a copy of the statements that it uses.

This module must run on Python 3.11 with only the standard library. It is never imported.
"""

import math
import re
import unicodedata
import zlib
from bisect import bisect_right  # noqa: F401
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from operator import mul

# The exporter defines these.
COLUMNS = BY_POSITION = MISSING_MARKERS = MAX_MAGNITUDE = LOG_OF_ZERO = None
CANONICAL_FORMS = HASH_BUCKETS = UNSPACED_CHARACTER = None


def _get_cells(row):
    """Return the cells of `COLUMNS`. Names match regardless of case, spaces and underscores."""
    try:
        return [row[name] for name in COLUMNS]
    except (LookupError, TypeError):
        if not hasattr(row, "keys") or BY_POSITION:
            cells = list(row.values() if isinstance(row, Mapping) else row)
            if isinstance(row, str) or len(cells) != len(COLUMNS):
                raise ValueError(f"Expected one row of {len(COLUMNS)} columns.") from None
            return cells
    return [row[_find_key(row, name)] for name in COLUMNS]


def _find_key(row, name):
    if name in row:
        return name
    keys = [key for key in dict(row) if _fold_name(key) == _fold_name(name) and key not in COLUMNS]
    if len(keys) != 1:
        raise ValueError(f"The row has no column {name!r}.")
    return keys[0]


def _fold_name(name):
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


def _is_missing(cell):
    if isinstance(cell, str):
        return cell.strip() in MISSING_MARKERS
    return type(cell).__name__ in ("NoneType", "NAType") or cell != cell


def _read_number(cell, column, convert=float):
    """Return `convert(cell)`, or NaN for a missing value."""
    if cell != cell if type(cell) is float else _is_missing(cell):
        return math.nan
    try:
        value = convert(cell)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"Column {column!r}: cannot read {cell!r} ({error}).") from None
    if abs(value) >= MAX_MAGNITUDE:
        raise ValueError(f"Column {column!r}: {cell!r} is too large to compute with.")
    return value


def _require_number(value, column):
    if value != value:
        raise ValueError(f"Column {column!r}: a number is needed.")
    return value


def _read_list(cells, column, length):
    is_empty = not hasattr(cells, "__len__") or isinstance(cells, str)
    if _is_missing(cells) if is_empty else len(cells) == 0:
        return [None] * length
    if is_empty or len(cells) != length:
        raise ValueError(f"Column {column!r} should hold a list of {length} numbers.")
    return cells


def _convert_date(cell):
    """Return the days since 1970. A date without a time zone is in UTC."""
    moment = datetime.fromisoformat(str(cell).strip())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400


def _convert_time(cell, has_hours=True):
    """Return hours. `has_hours` says whether text with two fields is h:mm, or else m:ss."""
    if isinstance(cell, timedelta):
        return cell.total_seconds() / 3600
    if not (match := re.fullmatch(r"(-?)(\d+):(\d\d)(?::(\d\d))?(\.\d+)?", str(cell).strip())):
        raise ValueError("expected h:mm:ss")
    sign, *fields, fraction = match.groups("")
    fields = [float(field) for field in fields if field]
    fields[-1] += float(fraction or 0)
    units = (3600, 60, 1) if has_hours or fields[2:] else (60, 1)
    return sum(map(mul, fields, units)) / (-3600 if sign else 3600)


def _convert_stopwatch_time(cell):
    return _convert_time(cell, has_hours=False)


def _clean_text(cell):
    """Return a cell as trimmed text, which is empty for a null."""
    if not isinstance(cell, str):
        if _is_missing(cell):
            return ""
        return str(cell).lower() if type(cell).__name__ == "bool" else str(cell).removesuffix(".0")
    if not (text := cell.strip()).isascii():
        text = unicodedata.normalize("NFC", text)
        text = "".join(" " if unicodedata.category(char) == "Zs" else char for char in text)
    return text[1:-1] if text.count('"') == 2 and text[0] == text[-1] == '"' else text


def _fold_case(text):
    if text.isascii():
        return text.lower()
    return "".join(char.lower()[0] for char in unicodedata.normalize("NFKC", text))


def _find_level(cell, exact, folded, canonical):
    """Return the index of a cell's level, or 0 for an unseen one."""
    if (index := exact.get(text := _clean_text(cell))) is not None:
        return index
    if (index := folded.get(text := _fold_case(text))) is not None:
        return index
    for pattern, replacement in CANONICAL_FORMS.items():
        text = re.sub(pattern, replacement, text, flags=re.ASCII)
    return canonical.get(text, 0)


def _read_words(cell):
    """Return the hashed, binary bag of words, scaled to unit length."""
    text = "" if (text := _clean_text(cell)) in MISSING_MARKERS else _fold_case(text)
    text = text if text.isascii() else re.sub(UNSPACED_CHARACTER, r" \g<0> ", text)
    words = "".join(c if unicodedata.category(c)[0] in "LNM" else " " for c in text).split()
    keys = {zlib.crc32(word.encode()) % HASH_BUCKETS for word in words}
    return [(key, len(keys) ** -0.5) for key in sorted(keys)]


def _read_pairs(cell):
    """Read LIBSVM's text, `3:0.5 7:1`, or a dict from index to value."""
    if isinstance(cell, Mapping):
        pairs = cell.items()
    else:
        pairs = (pair.split(":") for pair in _clean_text(cell).split())
    return [(int(key), float(value)) for key, value in pairs]


def _sum_rows(pairs, table, width):
    totals = [0.0] * width
    for key, value in pairs:
        for index, weight in enumerate(table.get(key, ())):
            totals[index] += weight * value
    return totals


def _compute_exp(value):
    try:
        return math.exp(value)
    except OverflowError:
        return math.inf


def _compute_log(value):
    if value < 0:
        raise ValueError(f"The exposure {value!r} is below 0.")
    return math.log(value) if value else LOG_OF_ZERO
