"""What a sample says about each column, to tell a row of data from a row of labels."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from steepest.options.reading import ReadOptions
from steepest.readers.categorical import MISSING_TEXT

MAX_DESCRIPTION_ROWS = 4
MAX_NOVEL_ROW_PROBABILITY = 0.01
MAX_UNIT_LENGTH = 5
MISSING_CELL = re.compile(r"none|n\.?/?a\.?|[+-]?inf(?:inity)?|#[a-z/0]+[!?]?|\\n|[-–—.*?∞]+")  # noqa: RUF001
YEAR = re.compile(r"(?<![\d.,])(?:19|20)\d\d(?![\d.,])")
THOUSANDS = re.compile(r"(?<![\d.,])\d{4}")
UNIT = re.compile(r"(?!e[+-]?\d+$)[^\W\d]|^\[")  # a letter outside an exponent, or a bracket
RULE = re.compile(r"[-=_:+]+")


class Verdict(Enum):
    MISSING = auto()
    MATCH = auto()  # a number among numbers, or a value that the column repeats
    NOVEL = auto()  # new text among text
    UNEXPECTED_TEXT = auto()
    UNEXPECTED_NUMBER = auto()


class _Profile(NamedTuple):
    repeated_values: set[str]
    novel_probability: float  # the Good-Turing estimate that a cell is in no other row
    numeric_fraction: float
    has_units: bool
    has_thousands: bool
    is_year: bool


@dataclass
class ColumnProfiles:
    """Profiles are computed on demand, because a table may have 100,000 columns."""

    rows: Sequence[Sequence[str]]
    column_count: int
    options: ReadOptions
    leading_row_count: int | None = None  # the rows above the first gap, which give the types
    _profiles: dict[int, _Profile] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._missing = {marker.lower() for marker in (*MISSING_TEXT, *self.options.missing)}

    def classify_cell(self, index: int, cell: str) -> Verdict:
        if index >= self.column_count or self._is_missing(value := cell.strip().lower()):
            return Verdict.MISSING
        profile = self._get_profile(index)
        if value in profile.repeated_values or value in self.options.levels:
            return Verdict.MATCH
        if profile.numeric_fraction > 0.5:
            is_match = is_number_like(value) and (profile.has_units or not UNIT.search(value))
            return Verdict.MATCH if is_match else Verdict.UNEXPECTED_TEXT
        is_unexpected = profile.numeric_fraction == 0 and is_number_like(value)
        return Verdict.UNEXPECTED_NUMBER if is_unexpected else Verdict.NOVEL

    def classify_row(self, cells: Sequence[str]) -> list[Verdict]:
        return [self.classify_cell(index, cell) for index, cell in enumerate(cells)]

    def has_match(self, cells: Sequence[str]) -> bool:
        return any(self.classify_cell(*cell) is Verdict.MATCH for cell in enumerate(cells))

    def is_label_row(self, cells: Sequence[str]) -> bool:
        """Return whether no cell is like its column, and chance is an unlikely reason for that."""
        if (
            RULE.fullmatch("".join(cells).replace(" ", ""))
            and min(map(len, filter(None, cells))) > 2
        ):
            return True
        if self.column_count < 2 or self.has_match(cells):
            return False
        if Verdict.UNEXPECTED_TEXT in (verdicts := self.classify_row(cells)):
            return True
        novel = [
            (self._get_profile(i), cells[i]) for i, v in enumerate(verdicts) if v is Verdict.NOVEL
        ]
        levels = [pair for pair in novel if pair[0].novel_probability < 0.5]
        probability = math.prod(profile.novel_probability for profile, _ in levels)
        # A rare level and its rare code occur together, but are no longer than the other levels.
        is_longer = (len(cell) > max(map(len, p.repeated_values), default=0) for p, cell in levels)
        return len(levels) > 1 and probability < MAX_NOVEL_ROW_PROBABILITY and any(is_longer)

    def is_year_header(self, cells: Sequence[str]) -> bool:
        """Return whether the row's only numbers are years, which its columns would not hold."""
        indices = [i for i, cell in enumerate(cells[: self.column_count]) if is_number_like(cell)]
        years = [int(match[0]) for index in indices if (match := YEAR.search(cells[index]))]
        if not years or len(years) < len(indices):
            return False
        profiles = list(map(self._get_profile, indices))
        if years[1:] and all(abs(b - a) == 1 for a, b in pairwise(years)):
            return not any(profile.is_year for profile in profiles)
        is_labelled = self.classify_cell(0, cells[0]) is Verdict.NOVEL
        return is_labelled and not any(profile.has_thousands for profile in profiles)

    def is_mostly_distinct(self, index: int) -> bool:
        return self._get_profile(index).novel_probability > 0.5

    def _is_missing(self, value: str) -> bool:
        return value in self._missing or bool(MISSING_CELL.fullmatch(value))

    def _get_profile(self, index: int) -> _Profile:
        if index not in self._profiles:
            rows = [row for row in self.rows if len(row) > index]
            counts = Counter(row[index].strip().lower() for row in rows)
            present = {value for value in counts if not self._is_missing(value)}
            rows = rows[: self.leading_row_count]  # of these, a short one may have shifted cells
            rows = [row for row in rows if len(row) >= self.column_count] or rows
            leading = [value for row in rows if (value := row[index].strip().lower()) in present]
            repeated = {value for value in present if counts[value] > 1}
            self._profiles[index] = _Profile(
                repeated,
                max(len(present) - len(repeated), 1)
                / max(sum(map(counts.__getitem__, present)), 1),
                sum(map(is_number_like, leading)) / len(leading) if leading else math.nan,
                sum(map(bool, map(UNIT.search, leading)))
                > min(MAX_DESCRIPTION_ROWS, len(leading) / 2),
                any(map(THOUSANDS.search, leading)),
                2 * sum(map(bool, map(YEAR.search, leading))) > len(leading),
            )
        return self._profiles[index]


def is_number_like(cell: str) -> bool:
    """Return whether `cell` may be a number, a date or a time, with a short unit or month name."""
    if len(cell) > 64 or not (digit_count := sum(map(str.isdigit, cell))):
        return False
    letter_count = sum(map(str.isalpha, cell))
    starts_with_digit = re.match(r"\W*\d", cell) is not None
    return letter_count < digit_count or (starts_with_digit and letter_count <= MAX_UNIT_LENGTH)
