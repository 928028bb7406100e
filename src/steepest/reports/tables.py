"""A table of formatted cells, and the truncation of names that keeps them distinct."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from steepest.formatting import format_count
lazy from steepest.tables.sample import MIN_GROUP_ROWS

MAX_TABLE_ROWS = 200
MIN_CONTEXT_LENGTH = 2  # the characters that are kept before the first difference


class Table(NamedTuple):
    """Formatted rows, each led by its name. Without a `header`, each row is a label and a text."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footnote: str = ""


def format_omitted(count: int, noun: str) -> str:
    return f"and {format_count(count, noun)}, which --json lists" if count > 0 else ""


def append_withheld_note(footnote: str, count: int, noun: str) -> str:
    """Extend `footnote` with the `count` of entries that would disclose rows."""
    if not count:
        return footnote
    note = f"Withheld: {format_count(count, noun)} with under {MIN_GROUP_ROWS} rows."
    return f"{footnote}. {note}" if footnote else note


def shorten_names(names: Sequence[str], max_length: int, ellipsis: str = "…") -> list[str]:
    """Return labels of at most `max_length` characters, which differ wherever `names` do.

    A truncated name keeps its start, and the part in which it differs from the most similar name.
    """
    distinct, labels, counts = list(dict.fromkeys(names)), dict[str, str](), Counter[str]()
    for name in sorted(distinct, key=lambda name: len(name) > max_length):
        shared = (_find_first_difference(name, other) for other in distinct if other != name)
        label = base = _truncate_name(name, max(shared, default=0), max_length, ellipsis)
        while label in labels.values():  # the names differ at too many positions for one label
            counts[base] += 1
            suffix = f" #{counts[base] + 1}"
            label = base[: max_length - len(suffix)] + suffix
        labels[name] = label
    return [labels[name] for name in names]


def _find_first_difference(first: str, second: str) -> int:
    differences = (j for j, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _truncate_name(name: str, difference_index: int, max_length: int, ellipsis: str) -> str:
    if len(name) <= max_length:
        return name
    length = max_length - len(ellipsis)
    if difference_index < length - MIN_CONTEXT_LENGTH:
        return name[:length] + ellipsis
    tail_length = length - length // 3
    start = min(difference_index - MIN_CONTEXT_LENGTH, len(name) - tail_length)
    is_suffix = start == len(name) - tail_length
    tail = name[start:] if is_suffix else name[start:][: tail_length - len(ellipsis)] + ellipsis
    return name[: length // 3] + ellipsis + tail
