"""The sets of values that options accept: how to check, describe and parse each."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
lazy from difflib import get_close_matches

from steepest.errors import OptionError, OptionName


class Domain:
    """A set of valid values. `str` describes it, as in "a number above 0"."""

    def __contains__(self, value: object) -> bool:
        raise NotImplementedError

    def __or__(self, other: Domain) -> Domain:
        return _Union(self, other)

    def parse_text(self, text: str) -> object:
        """Convert a command-line argument. Raises `ValueError` if it has another syntax."""
        return text

    def list_choices(self) -> list[str]:
        return []

    def check_value(self, name: str, value: object) -> None:
        """Raise an `OptionError` for the option `name` unless `value` is in the domain."""
        if value not in self:
            nearest = get_close_matches(str(value).lower(), self.list_choices(), 1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise OptionError(t"{OptionName(name)} must be {self}, not {value!r}.{hint}")


@dataclass(frozen=True)
class _Union(Domain):
    first: Domain
    second: Domain

    def __contains__(self, value: object) -> bool:
        return value in self.first or value in self.second

    def __str__(self) -> str:
        return f"{self.first} or {self.second}"

    def parse_text(self, text: str) -> object:
        try:
            return self.first.parse_text(text)
        except ValueError:
            return self.second.parse_text(text)

    def list_choices(self) -> list[str]:
        return self.first.list_choices() + self.second.list_choices()


@dataclass(frozen=True)
class Number(Domain):
    """Finite numbers from `low` to `high`. `exclusive` omits both end points."""

    low: float = 0
    high: float = math.inf
    exclusive: bool = False

    def __contains__(self, value: object) -> bool:
        if not (isinstance(value, (float, Real)) and math.isfinite(value)):
            return False
        number = float(value)
        return self.low < number < self.high if self.exclusive else self.low <= number <= self.high

    def __str__(self) -> str:
        if self.high < math.inf:
            return f"a number {'strictly ' * self.exclusive}between {self.low} and {self.high}"
        return f"a number above {self.low}" if self.exclusive else f"a number of {self.low} or more"

    def parse_text(self, text: str) -> object:
        return float(text)


@dataclass(frozen=True)
class Integer(Domain):
    """Integers from `low` to `high`, excluding booleans."""

    low: int = 1
    high: float = math.inf

    def __contains__(self, value: object) -> bool:
        is_integer = isinstance(value, (int, Integral)) and not isinstance(value, bool)
        return is_integer and self.low <= int(value) <= self.high  # type: ignore[call-overload]

    def __str__(self) -> str:
        limit = f"from {self.low} to {self.high:,}" if self.high < math.inf else None
        return f"an integer {limit or f'of {self.low} or more'}"

    def parse_text(self, text: str) -> object:
        return int(text)


@dataclass(frozen=True)
class NumberList(Domain):
    """Nonempty sequences of the numbers in `element`."""

    element: Number

    def __contains__(self, value: object) -> bool:
        is_vector = isinstance(value, Sequence) or getattr(value, "ndim", 0) == 1
        items = list(value) if is_vector else []  # type: ignore[call-overload]
        return bool(items) and all(item in self.element for item in items)

    def __str__(self) -> str:
        return "a list of such numbers"

    def parse_text(self, text: str) -> object:
        return [float(part) for part in text.split(",")]


class Choice(Domain):
    def __init__(self, *choices: str | None) -> None:
        self.choices = choices

    def __contains__(self, value: object) -> bool:
        return isinstance(value, str | None) and value in self.choices

    def __str__(self) -> str:
        return "one of " * (len(self.choices) > 1) + ", ".join(map(repr, self.choices))

    def parse_text(self, text: str) -> object:
        if text not in self.choices:
            raise ValueError(text)
        return text

    def list_choices(self) -> list[str]:
        return [choice for choice in self.choices if choice]


@dataclass(frozen=True)
class Predicate(Domain):
    """The values that pass `test`. `parser` converts a command-line argument."""

    description: str
    test: Callable[[object], bool]
    parser: Callable[[str], object] = str

    def __contains__(self, value: object) -> bool:
        return self.test(value)

    def __str__(self) -> str:
        return self.description

    def parse_text(self, text: str) -> object:
        return self.parser(text)


def parse_named_numbers(text: str) -> dict[str, float]:
    """Parse "a=1,b=2". A name may itself contain "="."""
    pairs = [part.rpartition("=") for part in text.split(",")]
    if not all(name for name, _, _ in pairs):
        raise ValueError(text)
    return {name.strip(): float(value) for name, _, value in pairs}


def parse_byte_count(size: object) -> int | None:
    """Convert a size such as "512MB" or "2 GiB" to bytes. Returns `None` for another syntax."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not match:
        return None
    number, prefix, is_binary = match.groups()
    exponent = "kmgt".index(prefix) + 1 if prefix else 0
    return int(float(number) * (1024 if is_binary else 1000) ** exponent)


# NumPy's boolean scalar is also named "bool", and this package must not import NumPy.
BOOLEAN = Predicate("True or False", lambda value: type(value).__name__ == "bool")
TEXT = Predicate("text", lambda value: isinstance(value, str))
TEXT_LIST = Predicate("one value or a list", lambda value: isinstance(value, tuple))
POSITIVE = Number(exclusive=True)
FRACTION = Number(0, 1, exclusive=True)
THREAD_COUNT = Predicate(
    "a non-zero integer", lambda value: isinstance(value, Integral) and value != 0, int
)
CALLBACK = Predicate("a function of one Epoch", lambda value: value is None or callable(value))
NAMED_NUMBERS = Predicate(
    "names with numbers (a=5,b=1 on the command line)",
    lambda value: isinstance(value, Mapping),
    parse_named_numbers,
)
