"""Formatting of user-supplied text, numbers and counts for messages and reports."""

import math
from collections.abc import Sequence

MAX_DISPLAYED_NAMES = 12
MAX_QUOTED_LENGTH = 60


def escape_control_characters(text: str) -> str:
    """Replace control characters, which terminals execute and XML rejects, by their escapes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_number(value: float, digits: int = 7) -> str:
    return f"{value + 0:.{digits}g}" if math.isfinite(value) else "overflow"


def format_names(names: Sequence[str], max_count: int = MAX_DISPLAYED_NAMES) -> str:
    """Quote and join the first `max_count` names, and count the remainder."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(quote_text, names[:max_count])) + remainder


def quote_text(text: str) -> str:
    """Return the `repr` of `text`, truncated to `MAX_QUOTED_LENGTH` characters."""
    return repr(text if len(text) <= MAX_QUOTED_LENGTH else text[: MAX_QUOTED_LENGTH - 3] + "...")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
