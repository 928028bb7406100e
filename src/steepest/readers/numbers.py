"""Parsing of formatted numbers: 1.234,5 and $1,234.50 and (12) and 7 %."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steepest.options.reading import ReadOptions
from steepest.readers.categorical import MISSING_TEXT, is_ascii, match_pattern, match_values
from steepest.readers.names import match_all_names

# These could be levels of a category, so they are missing values only in numeric columns.
MISSING_NUMBER = r"(?i:none|n\.?/?a\.?|<na>|nan|null|[-–—.*?]+|\\N|#[A-Z/0_]+[!?]?)"  # noqa: RUF001
INFINITY = r"(?i:inf|infinity|∞)"
EXPONENT = r"(?:[eE][+-]?\d+)?"
CURRENCY = r"(?:[A-Z]{1,2}\$|\p{Sc})"
DEBIT, CREDIT = r"D[Rr]\.?", r"C[Rr]\.?"
NUMBER_PATTERN = (
    rf"^(?P<sign>[-+(]?) ?(?P<currency>{CURRENCY}?) ?(?P<inner_sign>[-(]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.,])??{EXPONENT}|{INFINITY})"
    rf"(?P<unit>(?: ?(?:{CURRENCY}|%|[\pL°][\pL/]{{0,4}}))?) ?(?P<end_sign>[-)]?)$"
)


def _build_digits_pattern(decimal: str, thousands: str) -> str:
    # Indian grouping has pairs above the last three digits: 12,34,567.
    groups = rf"[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+|[1-9]\d?(?:[{thousands}]\d\d)+,\d{{3}}"
    return rf"(?:(?:\d+|{groups})(?:[{decimal}]\d*)?|[{decimal}]\d+){EXPONENT}|{INFINITY}"


DIGITS_PATTERNS = {".": _build_digits_pattern(".", ",' "), ",": _build_digits_pattern(",", ".' ")}


@dataclass(frozen=True)
class NumberTokens:
    """Strings split into digits, sign and unit. `digits` is null where a string is no number."""

    digits: pa.Array
    negative_mask: np.ndarray
    units: pa.Array

    def is_valid(self, decimal: str) -> np.ndarray:
        return match_pattern(self.digits, DIGITS_PATTERNS[decimal])

    def has_separator(self) -> np.ndarray:
        return match_pattern(self.digits, ".*[.,].*")

    def is_ambiguous(self) -> np.ndarray:
        """Return the mask of the strings whose value depends on the decimal mark."""
        return np.asarray(self.has_separator() & self.is_valid(".") & self.is_valid(","))

    def has_unit(self, unit: str) -> np.ndarray:
        # A currency symbol is often omitted, but 5 is neither 5% nor 5k.
        is_currency = match_pattern(pa.array([unit]), CURRENCY)[0]
        return match_values(self.units, [unit, ""] if is_currency else [unit])

    def compute_values(self, decimal: str, is_percentage: bool = False) -> np.ndarray:
        """Return the numbers, with NaN for strings that are invalid with this decimal mark."""
        digits = pc.if_else(self.is_valid(decimal), self.digits, None)
        digits = pc.replace_substring_regex(digits, "[,' ]" if decimal == "." else "[.' ]", "")
        digits = pc.replace_substring(pc.replace_substring(digits, ",", "."), "∞", "inf")
        magnitudes = np.asarray(digits.cast(pa.float64()))
        if is_percentage:  # 7.1e-2 is the float 0.071, and 7.1 / 100 is not
            shifted = pc.replace_substring_regex(digits, r"^[\d.]+$", r"\0e-2").cast(pa.float64())
            magnitudes = np.where(match_pattern(digits, r"[\d.]+"), shifted, magnitudes / 100)
        return np.where(self.negative_mask, -magnitudes, magnitudes)


def replace_ledger_suffixes(text: pa.Array) -> pa.Array:
    """Rewrite `5 DR` as `5-`, and `5 CR` as `5`."""
    text = pc.replace_substring_regex(text, rf"^([^-+(]*[\d\p{{Sc}}]) ?{DEBIT}$", r"\1-")
    return pc.replace_substring_regex(text, rf"^([^-+(]*[\d\p{{Sc}}]) ?{CREDIT}$", r"\1")


def tokenize_numbers(text: pa.Array) -> NumberTokens:
    if not is_ascii(text):
        text = pc.utf8_normalize(text, "NFKC")
        text = pc.replace_substring_regex(text, r"[\x{2212}\x{2013}]", "-")
        text = pc.replace_substring(text, "\u2019", "'")
    groups = pc.extract_regex(text, NUMBER_PATTERN)
    sign, currency, inner_sign, digits, unit, end_sign = groups.flatten()
    empty = pa.scalar("", text.type)
    signs = pc.binary_join_element_wise(sign, inner_sign, end_sign, empty)
    digits = pc.if_else(match_values(signs, ["", "+", "-", "()"]), digits, None)
    units = pc.utf8_trim_whitespace(pc.binary_join_element_wise(currency, unit, empty))
    return NumberTokens(digits, match_values(signs, ["-", "()"]), units)


def detect_file_decimal(
    names: Sequence[str], rows: Sequence[Sequence[str]], delimiter: str | None, options: ReadOptions
) -> str | None:
    """Return the decimal mark for columns whose own cells do not determine one.

    Only the columns of the sample `rows` that are used as numbers are evidence.
    """
    if options.decimal:
        return options.decimal
    if options.numeric_names is None:
        unused = match_all_names(options.ignore + options.categorical + options.text, names)
        used = set(names).difference(unused)
    else:
        used = set(options.numeric_names)
        used.update(match_all_names(used.difference(names), names))
    indices = [index for index, name in enumerate(names) if name in used]
    cells = [row[index] for row in rows for index in indices]
    if _has_only_decimal_points(cells):
        return "."
    default = options.get_training_decimal(delimiter)
    return _select_decimal(cells, len(indices), delimiter, default) if cells else default


def _select_decimal(
    cells: list[str], column_count: int, delimiter: str | None, default: str | None
) -> str | None:
    def count_by_column(mask: np.ndarray) -> np.ndarray:
        return np.asarray(mask.reshape(-1, column_count).sum(axis=0))

    text = pc.utf8_trim_whitespace(pa.array(cells, pa.string()))
    tokens = tokenize_numbers(replace_ledger_suffixes(text))
    points, commas = (count_by_column(tokens.is_valid(decimal)) for decimal in ".,")
    present_counts = count_by_column(~match_pattern(text, f"|{MISSING_NUMBER}"))
    is_numeric = 2 * np.maximum(points, commas) >= present_counts
    votes = (points - commas)[is_numeric]
    has_ambiguity = count_by_column(tokens.is_ambiguous())[is_numeric][votes == 0].any()
    if votes.any():
        is_contested = has_ambiguity and votes.min() < 0 < votes.max()
        return default if is_contested else "." if votes.sum() >= 0 else ","
    # 1.234 is a decimal, unless semicolons suggest a locale in which it is 1234.
    has_commas = count_by_column(match_pattern(tokens.digits, ".*,.*"))[is_numeric].any()
    return default or ("." if delimiter != ";" and not has_commas and has_ambiguity else None)


def _has_only_decimal_points(cells: Sequence[str]) -> bool:
    """Fast path that saves a small file the compilation of `NUMBER_PATTERN`."""
    text = "\n".join(cells)
    has_other_marks = re.search(r",\d|\d,|\.\d{3}\.", text) or not text.isascii()
    return not has_other_marks and bool(re.search(r"(?m)^-?\d+\.(?:\d\d?|\d{4,})$", text))


def are_plain_numbers(cells: Sequence[str], decimal: str | None) -> bool:
    """Return whether a float parser loses nothing: no format, and no code such as 01 beside 1."""
    fraction = rf"\d*[{decimal}]\d+|\d+[{decimal}]|" if decimal else ""
    pattern = re.compile(rf" *[+-]?(?:{fraction}\d+){EXPONENT} *", re.ASCII)
    spellings = set(cells).difference(MISSING_TEXT)
    if not all(map(pattern.fullmatch, spellings)):
        return False
    codes = (cell for cell in spellings if cell[0] == "0" and cell.isdecimal() and cell != "0")
    return not any((code.lstrip("0") or "0") in spellings for code in codes)


def cast_plain_numbers(text: pa.Array | pa.ChunkedArray, decimal: str | None) -> np.ndarray | None:
    """Fast path for a column without grouping or units. Returns `None` for any other column."""
    if decimal != "." and pc.any(pc.match_substring(text, ".")).as_py():
        return None
    if decimal == ",":
        text = pc.replace_substring(text, ",", ".")
    cleaners: list[Callable[[pa.Array], pa.Array]] = [lambda cells: cells, _trim_and_nullify]
    for clean in cleaners:
        with suppress(pa.ArrowInvalid):
            # A failing cast takes as long as a successful one, so a short prefix is tried first.
            clean(text.slice(0, 100)).cast(pa.float64())
            return np.asarray(clean(text).cast(pa.float64()))
    return None


def _trim_and_nullify(text: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    text = pc.ascii_trim_whitespace(text)
    is_missing = pc.is_in(text, pa.array(MISSING_TEXT))
    return pc.if_else(is_missing, None, text) if pc.any(is_missing).as_py() else text
