"""Normalisation and lookup of column names."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
lazy from difflib import get_close_matches

from steepest.errors import OptionError
from steepest.formatting import format_names


def normalize_names(header: Iterable[str]) -> list[str]:
    names: dict[str, None] = {}
    for position, cell in enumerate(header, start=1):
        name = " ".join(unicodedata.normalize("NFC", cell).split()) or f"Unnamed {position}"
        if name[0] == name[-1] and name[0] in "\"'":
            name = name[1:-1] or f"Unnamed {position}"
        while name in names:
            name = f"{name} (column {position})"
        names[name] = None
    return list(names)


def map_original_names(header: Sequence[str], names: Collection[object]) -> dict[str, str]:
    """Return the cell of `header` for each of `names` that is its normalised spelling."""
    pairs = zip(normalize_names(header), header, strict=True)
    changed = ((name, cell) for name, cell in pairs if name != cell and name in names)
    return {name: cell for name, cell in changed if cell.strip() and header.count(cell) == 1}


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"Unnamed:? \d+|__index_level_\d+__", name))


def match_names(query: str, names: Sequence[str]) -> list[str]:
    """Return the exact match, or else all matches that ignore case, spaces and underscores."""
    return [query] if query in names else [n for n in names if _fold_name(n) == _fold_name(query)]


def match_all_names(queries: Iterable[str], names: Sequence[str]) -> list[str]:
    return [*match_names(query, names) for query in queries]


def find_name(query: str, names: Sequence[str], option: str, noun: str = "column") -> str:
    matches = match_names(str(query), names)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(
            f"{option} {query!r} could be any of {format_names(matches)}. Spell it exactly."
        )
    raise ValueError(f"{option}: no {noun} is named {query!r}. {suggest_name(str(query), names)}")


def suggest_name(query: str, names: Sequence[str]) -> str:
    originals = {_fold_name(name): name for name in names}
    if nearest := get_close_matches(_fold_name(query), originals, n=1):
        return f"Did you mean {originals[nearest[0]]!r}?"
    return f"Found {format_names(names)}." if names else ""


def format_header_hint(names: Sequence[str]) -> str:
    """Return the likely reason that a header lacks a requested column, or ""."""
    if len(names) == 1:
        return " That is only one column: give the file's --delimiter."
    if sum(name[0] in "0123456789-." for name in names) >= len(names) / 2:
        return " That looks like data: give --no-header, or the --header-line that has the names."
    return ""


def is_numeric_header(header: Sequence[str]) -> bool:
    """Return whether most cells are numbers, other than consecutive ones such as years."""
    numbers = [float(c.replace(",", ".")) for c in header if re.fullmatch(r" *-?\d*[.,]?\d+ *", c)]
    return 2 * len(numbers) > len(header) and any(b - a != 1 for a, b in pairwise(numbers))


@contextmanager
def prefix_errors(source: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if not source:
            raise
        if isinstance(error, OptionError):
            raise OptionError(t"{source}: {error.message}") from error
        raise ValueError(f"{source}: {error}") from error


def list_parameter_names(terms: Sequence[str], classes: Sequence[str] = ()) -> list[str]:
    """Return the terms and the intercept, once for each class if there are more than two."""
    names = [*terms, "(intercept)" if "intercept" in terms else "intercept"]
    return [f"{label}: {name}" for label in classes for name in names] if classes[2:] else names


def _fold_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
