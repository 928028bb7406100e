"""Conversion of a column's distinct strings to numbers, dates or times, with located errors."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from steepest.formatting import format_count, quote_text
from steepest.readers.categorical import CategoricalColumn, match_pattern
from steepest.readers.chunk import TableChunk
from steepest.readers.columns import DATE, TIME, NumericColumn, ValueFormat
from steepest.readers.dates import (
    HOURS_MINUTES,
    MINUTES_SECONDS,
    POSIX_FIRST_YEAR,
    DateTokens,
    tokenize_dates,
    tokenize_times,
)
from steepest.readers.numbers import (
    CREDIT,
    DEBIT,
    NumberTokens,
    replace_ledger_suffixes,
    tokenize_numbers,
)

MAX_INVALID_LEVELS = 20
MAX_SCREENED_LEVELS = 2000
MAX_SUGGESTED_MARKERS = 5
MAX_MARKER_LENGTH = 200
DIGIT_PATTERN = r"[0-9\x{ff10}-\x{ff19}∞]|(?i:inf)"  # includes full-width digits and infinity

type Role = Literal["feature", "target", "required"]


class DateOrderError(ValueError):
    """A column's own dates do not determine the order of day and month."""


@dataclass(frozen=True)
class LabelConverter:
    """Each `convert_` method returns `None` if the labels are of another kind."""

    chunk: TableChunk
    name: str
    expected: ValueFormat | None = None  # from a fitted model; `None` infers the kind
    unit: str | None = None  # if set, any other unit is an error
    role: Role = "feature"  # selects the options that an error suggests

    def convert_numbers(self, labels: CategoricalColumn) -> NumericColumn | None:
        tokens, counts = self._tokenize_numbers(labels), labels.count_levels()
        if not (number_mask := tokens.is_valid(".") | tokens.is_valid(",")).any():
            return None
        if (unit := self.unit) is None:
            units = labels.rename_levels(pc.if_else(number_mask, tokens.units, None))
            # A currency also matches numbers without a unit, so it wins even if they are commoner.
            candidates = units.levels.take(np.argsort(-units.count_levels())[:2]).to_pylist()
            unit = max(candidates, key=lambda u: counts[number_mask & tokens.has_unit(u)].sum())
        valid_mask = number_mask & tokens.has_unit(unit)
        if not self.expected and _are_codes(unit, valid_mask):
            return None
        if not self._is_mostly_valid(labels, valid_mask, "numbers"):
            return None
        if unit and (bare_mask := number_mask & ~valid_mask & tokens.has_unit("")).any():
            example = quote_text(labels.find_first_cell(valid_mask)[1])
            problem = f"lacks the {unit!r} of most cells, such as {example}. Use it in all or none."
            raise self.build_level_error(labels, bare_mask, f"{problem} {self.suggest_fix([])}")
        decimal = self._select_decimal(labels, tokens)
        is_percentage = unit == "%" and not self.chunk.options.has_version_1_values
        values = np.where(valid_mask, tokens.compute_values(decimal, is_percentage), np.nan)
        if unit and not self.expected:
            detail = "fractions: 7% is 0.07" if is_percentage else f"numbers, without the {unit!r}"
            self.chunk.notes.append(f"Read {self.name!r} as {detail}.")
        values = self.map_valid_levels(labels, values, "a number like the others")
        used_decimal = decimal if tokens.has_separator().any() else None
        return NumericColumn(values, ValueFormat(unit=unit), used_decimal)

    def convert_dates(self, labels: CategoricalColumn) -> NumericColumn | None:
        tokens, requested_order = tokenize_dates(labels.levels), self.chunk.options.date_order
        orders = tokens.list_candidate_orders()
        # One file may have ISO dates in one column and localised dates in another.
        orders = [requested_order] if requested_order and orders != ["ymd"] else orders
        first_year = self._select_first_year(tokens, orders[0])
        days_by_order = {o: tokens.compute_days(o, first_year or POSIX_FIRST_YEAR) for o in orders}
        min_invalid = min(np.isnan(days).sum() for days in days_by_order.values())
        orders = [order for order in orders if np.isnan(days_by_order[order]).sum() == min_invalid]
        if self.expected and (expected_order := self.expected.date_order) in days_by_order:
            orders = [expected_order] if expected_order in orders else orders
            self._check_order_change(labels, days_by_order, expected_order, orders[0])
        days = days_by_order[orders[0]]
        if not self._is_mostly_valid(labels, ~np.isnan(days), "dates"):
            return None
        if (ambiguous_mask := np.abs(days_by_order[orders[-1]] - days) > 0).any():
            problem = "may have the day or the month first. Give --date-order dmy or mdy."
            raise DateOrderError(*self.build_level_error(labels, ambiguous_mask, problem).args)
        if first_year is None:
            problem = (
                "has a two-digit year, and the others leave its century open. Use four digits."
            )
            raise self.build_level_error(labels, days == days, f"{problem} {self.suggest_fix([])}")
        has_order = orders in (["dmy"], ["mdy"]) and not tokens.has_month_names()
        values = self.map_valid_levels(labels, days, "a date like the others")
        return NumericColumn(
            values, ValueFormat(DATE, "", orders[0] if has_order else None, first_year)
        )

    def convert_times(self, labels: CategoricalColumn) -> NumericColumn | None:
        tokens = tokenize_times(labels.levels)
        if not self._is_mostly_valid(labels, ~np.isnan(tokens.hours), "times"):
            return None
        expected_fields, inferred = (
            self.expected and self.expected.time_fields,
            tokens.infer_fields(),
        )
        if self.chunk.options.has_version_1_values:
            expected_fields = inferred = HOURS_MINUTES
        if self.unit is None and (expected_fields, inferred) == (HOURS_MINUTES, MINUTES_SECONDS):
            problem = "is m:ss, but training read two fields as h:mm. Use h:mm:ss in both tables."
            raise self.build_level_error(labels, tokens.short_mask, problem)
        if not (fields := expected_fields or inferred):
            problem = f"may be h:mm or m:ss. Write every cell as h:mm:ss. {self.suggest_fix([])}"
            raise self.build_level_error(labels, tokens.short_mask, problem)
        values = self.map_valid_levels(
            labels, tokens.compute_hours(fields), "a time like the others"
        )
        time_fields = fields if tokens.short_mask.any() else None
        return NumericColumn(values, ValueFormat(TIME, time_fields=time_fields))

    def map_valid_levels(
        self, labels: CategoricalColumn, values: np.ndarray, kind: str
    ) -> np.ndarray:
        """Return each row's entry of `values`. A level whose value is NaN is an error."""
        if not (invalid_mask := np.isnan(values)).any():
            return labels.map_levels(values, np.nan)
        problem = f"is not {kind}, and nor is any other cell."
        if not invalid_mask.all() or len(invalid_mask) == 1:
            count = format_count(labels.count_levels()[invalid_mask].sum(), "such cell")
            markers = labels.levels.filter(invalid_mask)[: MAX_SUGGESTED_MARKERS + 1].to_pylist()
            are_classes = len(labels.levels) <= min(
                MAX_INVALID_LEVELS, labels.count_levels().sum() / 2
            )
            problem = f"is not {kind} ({count}). {self.suggest_fix(markers, are_classes)}"
        raise self.build_level_error(labels, invalid_mask, problem)

    def suggest_fix(self, markers: list[str], are_classes: bool = False) -> str:
        """Return the options of which each resolves an error about the cells `markers`, or ""."""
        choices = []
        can_type = all(text.isprintable() and len(text) <= MAX_MARKER_LENGTH for text in markers)
        if self.role != "required" and can_type and 0 < len(markers) <= MAX_SUGGESTED_MARKERS:
            flags = " ".join(f"--missing {_quote_argument(text)}" for text in markers)
            subject = "they mark missing values" if markers[1:] else "it marks a missing value"
            choices.append(f"{flags} if {subject}")
        if self.role == "feature" and not self.expected:
            name = _quote_argument(self.name)
            choices.append(f"--categorical {name} or --ignore {name}")
        if self.role == "target" and are_classes:
            choices.append("--task classification")
        return f"Give {', or else '.join(choices)}." if choices else ""

    def build_error(self, row: int, text: str, problem: str) -> ValueError:
        location = f"{self.chunk.locate_row(row)}, column {self.name!r}"
        return ValueError(f"{location}: {quote_text(text)} {problem.rstrip()}")

    def build_level_error(
        self, labels: CategoricalColumn, level_mask: np.ndarray, problem: str
    ) -> ValueError:
        return self.build_error(*labels.find_first_cell(level_mask), problem)

    def _tokenize_numbers(self, labels: CategoricalColumn) -> NumberTokens:
        """DR is a minus sign. Credits beside unmarked amounts could have either sign."""
        text = labels.levels
        suffix_mask = match_pattern(text, rf".*[\d\p{{Sc}}] ?(?:{DEBIT}|{CREDIT})")
        if self.chunk.options.has_version_1_values or not suffix_mask.any():
            return tokenize_numbers(text)
        has_debits = match_pattern(text.filter(suffix_mask), f".*{DEBIT}").any()
        tokens = tokenize_numbers(replace_ledger_suffixes(text))
        if not self.expected:
            number_mask = np.asarray(tokens.digits.is_valid())
            has_unmarked = (match_pattern(text, ".*[1-9].*") & number_mask & ~suffix_mask).any()
            is_text = number_mask.mean() <= 0.5 or _are_codes("DR", number_mask)
            if is_text or (has_unmarked and not has_debits):
                return tokenize_numbers(text)
            self.chunk.notes.append(f"Read {self.name!r} with DR as negative and CR as positive.")
        return tokens

    def _select_decimal(self, labels: CategoricalColumn, tokens: NumberTokens) -> str:
        """Return the decimal mark with which more cells are valid, or else the file's."""
        point_count, comma_count = (labels.count_levels()[tokens.is_valid(d)].sum() for d in ".,")
        if point_count != comma_count and not self.chunk.options.decimal:
            return "." if point_count > comma_count else ","
        has_points_only = not (self.chunk.delimiter or match_pattern(tokens.digits, ".*,.*").any())
        if self.chunk.decimal or has_points_only or not tokens.is_ambiguous().any():
            return self.chunk.decimal or "."
        problem = "depends on the decimal mark. Give --decimal '.' or --decimal ','."
        raise self.build_level_error(labels, tokens.is_ambiguous(), problem)

    def _select_first_year(self, tokens: DateTokens, order: str) -> int | None:
        if self.expected:
            return self.expected.first_year or POSIX_FIRST_YEAR
        return tokens.infer_first_year(order)

    def _check_order_change(
        self, labels: CategoricalColumn, days_by_order: dict[str, np.ndarray], old: str, new: str
    ) -> None:
        """A few dates in another order are likelier to be typing errors than the file's order."""
        old_days, new_days = days_by_order[old], days_by_order[new]
        decisive_mask = np.isnan(old_days) & ~np.isnan(new_days)
        if decisive_mask.sum() < np.sum(np.abs(new_days - old_days) > 0):
            problem = (
                f"is in the date order {new}, but earlier dates were {old}. Correct it, or give"
                f" --date-order {new} if the whole column has that order."
            )
            raise self.build_level_error(labels, decisive_mask, problem)

    def _is_mostly_valid(self, labels: CategoricalColumn, mask: np.ndarray, kind: str) -> bool:
        if self.expected:
            return bool(mask.any())
        fraction = labels.count_levels()[mask].sum() / labels.count_levels().sum()
        if 0.5 < fraction < 0.9 and np.sum(~mask) > MAX_INVALID_LEVELS:
            note = f"Read {self.name!r} as text, though {fraction:.0%} are {kind}."
            self.chunk.notes.append(note)
            return False
        return _is_majority(labels, mask)


def may_be_numeric(labels: CategoricalColumn) -> bool:
    """A cheap screen that avoids the slower patterns on a column of text."""
    levels = labels.levels.slice(0, MAX_SCREENED_LEVELS)
    if len(labels.levels) <= MAX_SCREENED_LEVELS:
        digit_mask = np.asarray(pc.match_substring_regex(levels, DIGIT_PATTERN))
        return bool(digit_mask.any()) and _is_majority(labels, digit_mask)
    is_number = np.asarray(tokenize_numbers(replace_ledger_suffixes(levels)).digits.is_valid())
    is_date = ~np.isnan(tokenize_dates(levels).seconds)
    return bool((is_number | is_date | ~np.isnan(tokenize_times(levels).hours)).any())


def _is_majority(labels: CategoricalColumn, mask: np.ndarray) -> bool:
    """Return whether `mask` has over half of the cells, or over two thirds of the levels."""
    counts, invalid_count = labels.count_levels(), np.sum(~mask)
    has_most_levels = invalid_count <= MAX_INVALID_LEVELS and mask.sum() > 2 * invalid_count
    return bool(2 * counts[mask].sum() > counts.sum() or has_most_levels)


def _are_codes(unit: str, valid_mask: np.ndarray) -> bool:
    """Return whether the letters `unit` follow too few numbers to be a unit, as in `1Fam`."""
    valid_count, invalid_count = valid_mask.sum(), np.sum(~valid_mask)
    is_rare = valid_count <= 2 * invalid_count and valid_count <= MAX_INVALID_LEVELS / 2
    return bool(unit[-1:].isalpha() and is_rare)


def _quote_argument(text: str) -> str:
    """Quote for a POSIX shell. Unlike `quote_text`, this never truncates."""
    return "'" + text.replace("'", r"'\''") + "'" if text.isprintable() else repr(text)
