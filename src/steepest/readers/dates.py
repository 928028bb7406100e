"""Parsing of formatted dates and timestamps: 2024-01-31, 31.01.2024 18:30, Jan 31, 2024."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steepest.readers.categorical import match_pattern, match_values

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH_PATTERN = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sept?(?:ember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
TIME_SUFFIX = (
    r"(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<meridiem>[ap]m)?"
    r" ?(?:z|utc|gmt|(?P<zone_sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
)
TIME_PATTERN = rf"(?P<hour>\d\d?):(?P<minute>\d\d){TIME_SUFFIX}"
DURATION_PATTERN = rf"^(?P<sign>-?)(?P<hour>\d{{1,7}}):(?P<minute>\d\d(?:\.\d+)?){TIME_SUFFIX}$"
DATE_PATTERN = (
    rf"^(?P<first>\d{{4}}|\d\d?|{MONTH_PATTERN})[-/., ]+(?P<middle>\d\d?|{MONTH_PATTERN})[-/., ]+"
    rf"(?P<last>\d{{4}}|\d\d?)(?:(?:t|,? +){TIME_PATTERN})?$"
)
SECONDS_PER_DAY = 86_400
POSIX_FIRST_YEAR = 1969
LAST_TWO_DIGIT_YEAR = 2049  # as in RFC 5280
HOURS_MINUTES, MINUTES_SECONDS = "h:mm", "m:ss"


@dataclass(frozen=True)
class DateTokens:
    """Strings split into three date fields, in their original order, and a time of day."""

    fields: list[pa.Array]
    seconds: np.ndarray  # NaN where the string does not match `DATE_PATTERN`

    def list_candidate_orders(self) -> list[str]:
        """The year can be first only if it has four digits: 24/01/31 is never read as ymd."""
        return ["ymd"] if match_pattern(self.fields[0], r"\d{4}").any() else ["dmy", "mdy"]

    def has_month_names(self) -> bool:
        return any(match_pattern(field, MONTH_PATTERN).any() for field in self.fields[:2])

    def infer_first_year(self, order: str) -> int | None:
        """Return the start of the 100 years that keep the dates together, or `None` if unclear.

        On a circle of 100 years, the century changes in the widest gap between two-digit years.
        """
        years = _parse_field(self.fields[order.index("y")], r"\d{4}|\d\d")
        if len(full_years := years[years >= 100]):
            return int(np.median(full_years)) - 50
        if not len(years := np.unique(years[years < 100]).astype(int)):
            return POSIX_FIRST_YEAR
        gaps = np.diff(years, append=years[0] + 100)
        if (gap := gaps.max()) <= 50 and gap < 2 * np.sort(gaps)[-2]:
            return None
        last_year = LAST_TWO_DIGIT_YEAR - (LAST_TWO_DIGIT_YEAR - years[gaps.argmax()]) % 100
        return int(last_year + gap // 2 - 99)

    def compute_days(self, order: str, first_year: int = POSIX_FIRST_YEAR) -> np.ndarray:
        """Return the days since 1970, with NaN for strings that are invalid in this `order`."""
        year, month, day = (self.fields[order.index(letter)] for letter in "ymd")
        years = _parse_field(year, r"\d{4}|\d\d")
        months, days = _parse_month(month), _parse_field(day)
        years = np.where(years < 100, first_year + (years - first_year) % 100, years)
        month_index = np.nan_to_num((years - 1970) * 12 + months - 1).astype(int)
        start, end = ((month_index + i).astype("M8[M]").astype("M8[D]").astype(int) for i in (0, 1))
        valid = (years > 0) & (months >= 1) & (months <= 12) & (days >= 1) & (days <= end - start)
        return np.where(valid, start + days - 1 + self.seconds / SECONDS_PER_DAY, np.nan)


@dataclass(frozen=True)
class TimeTokens:
    """Times of day and durations."""

    hours: np.ndarray  # with two fields read as h:mm; NaN where a string is not a time
    short_mask: np.ndarray  # has two fields, and no am, pm or zone
    has_clock_times: bool  # some string has am, pm or a zone
    has_short_fraction: bool  # as in 1:05.3

    def infer_fields(self) -> str | None:
        """Return the meaning of the strings with two fields, or `None` if it is unclear."""
        magnitudes = np.abs(self.hours)
        short, full = magnitudes[self.short_mask], magnitudes[~self.short_mask & (magnitudes >= 0)]
        if self.has_short_fraction:
            return MINUTES_SECONDS
        if self.has_clock_times or not (len(short) and len(full)):
            return HOURS_MINUTES
        # A stopwatch omits the hour below 1:00:00. A clock may omit seconds that are zero.
        if short.max() >= 24 > full.max():
            return MINUTES_SECONDS
        are_clock_times = short.max() < 24 and full.max() >= min(6, np.median(short))
        if are_clock_times or full.min() < 1 or short.max() >= 60:
            return HOURS_MINUTES
        return None

    def compute_hours(self, fields: str) -> np.ndarray:
        return np.where(self.short_mask & (fields == MINUTES_SECONDS), self.hours / 60, self.hours)


def tokenize_dates(text: pa.Array) -> DateTokens:
    text = pc.utf8_lower(text)
    text = pc.replace_substring_regex(text, r"^(\d{4})(\d\d)(\d\d)(?:[.,]0)?$", r"\1-\2-\3")
    # A year and month without a day denote the first of that month.
    text = pc.replace_substring_regex(text, r"^(\d{4})-(\d\d)$", r"\1-\2-01")
    text = pc.replace_substring_regex(text, rf"^({MONTH_PATTERN})[- ](\d{{4}})$", r"01 \1 \2")
    fields = pc.extract_regex(text, DATE_PATTERN).flatten()
    seconds = np.where(np.asarray(fields[0].is_valid()), _compute_seconds(fields[3:]), np.nan)
    return DateTokens(fields[:3], seconds)


def are_packed_dates(numbers: np.ndarray) -> bool:
    """Return whether all finite `numbers` have the form YYYYMMDD."""
    if len(numbers) and (numbers[0] < 1800_00_00 or numbers[0] > 2200_00_00):
        return False
    year, month_and_day = np.divmod(numbers[np.isfinite(numbers)], 10_000)
    month, day = np.divmod(month_and_day, 100)
    in_range = (year >= 1800) & (year < 2200) & (month >= 1) & (month <= 12) & (day >= 1)
    return len(year) > 0 and bool((in_range & (day <= 31) & (day % 1 == 0)).all())


def tokenize_times(text: pa.Array) -> TimeTokens:
    sign, *fields = pc.extract_regex(text := pc.utf8_lower(text), DURATION_PATTERN).flatten()
    is_valid = np.asarray(sign.is_valid())
    hours = np.where(is_valid, _compute_seconds(fields) / 3600, np.nan)
    is_short = match_pattern(text, r"-?\d+:[\d.]+") & is_valid
    return TimeTokens(
        np.where(match_values(sign, ["-"]), -hours, hours),
        is_short,
        bool((is_valid & ~match_pattern(text, r"-?[\d:.]+")).any()),
        bool((is_short & match_pattern(text, r".*\..*")).any()),
    )


def format_date(days: float) -> str:
    timestamp = np.datetime64(round(days * SECONDS_PER_DAY), "s")
    return str(timestamp).replace("T", " ").removesuffix(" 00:00:00")


def _compute_seconds(fields: list[pa.Array]) -> np.ndarray:
    """Convert the groups of `TIME_PATTERN` to seconds since midnight, in UTC if there is a zone."""
    hour, minute, second, _, _, zone_hour, zone_minute = (
        np.nan_to_num(_parse_field(field)) for field in fields
    )
    meridiem, zone_sign = fields[3:5]
    is_pm = match_values(meridiem, ["pm"])
    hour = np.where(match_values(meridiem, ["am", "pm"]), hour % 12 + 12 * is_pm, hour)
    offset = np.where(match_values(zone_sign, ["-"]), -1, 1) * (zone_hour * 60 + zone_minute)
    return np.asarray((hour * 60 + minute - offset) * 60 + second)


def _parse_field(field: pa.Array, pattern: str = r"[\d.]+") -> np.ndarray:
    return np.asarray(pc.if_else(match_pattern(field, pattern), field, None).cast(pa.float64()))


def _parse_month(field: pa.Array) -> np.ndarray:
    indices = pc.index_in(pc.utf8_slice_codeunits(field, 0, 3), pa.array(MONTHS, field.type))
    return np.asarray(np.fmax(_parse_field(field), np.asarray(indices) + 1.0))
