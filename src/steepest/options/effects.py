"""The options that add splines, interactions and monotonicity constraints to a table model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from steepest.options.domains import BOOLEAN, TEXT, Choice, Domain, Integer, Predicate
from steepest.options.schema import Flag, OptionRecord, declare_option


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and hasattr(value, "__len__") and not isinstance(value, str)


def _is_pair(value: Any) -> bool:
    return isinstance(value, str) or (_is_collection(value) and len(value) == 2)


def _are_pairs(value: Any) -> bool:
    return (
        ":" in value
        if isinstance(value, str)
        else _is_collection(value) and all(map(_is_pair, value))
    )


_COLUMNS: Domain = Predicate(
    "a column or a list of columns", lambda value: value in TEXT or _is_collection(value)
)
_PAIRS = Predicate("pairs of columns (a:b,c:d on the command line)", _are_pairs)


@dataclass(frozen=True)
class EffectOptions(OptionRecord):
    """After construction, each list is a tuple. An item of text may name several columns: `a,b`."""

    splines: Any = declare_option(
        False,
        BOOLEAN | _COLUMNS,
        "Fit a penalised spline in place of the slope of these columns, or of every number if none"
        " is named. A date also gets its cycles.",
        Flag("[COLUMNS]", is_repeatable=True),
    )
    interactions: Any = declare_option(
        None,
        Choice("auto") | Integer(0) | _PAIRS,
        "Add pairwise terms: auto for those that the data supports, at most N, or the pairs"
        " a:b,c:d.",
        Flag("auto|N|PAIRS"),
    )
    increasing: Any = declare_option(
        (),
        _COLUMNS,
        "The prediction never falls as one of these columns rises.",
        Flag("COLUMNS", is_repeatable=True),
    )
    decreasing: Any = declare_option(
        (),
        _COLUMNS,
        "The prediction never rises as one of these columns rises.",
        Flag("COLUMNS", is_repeatable=True),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in EffectOptions.get_schema():
            value = getattr(self, name)
            if value in BOOLEAN:
                value = bool(value)
            elif _is_collection(value):
                value = tuple(value)
            elif isinstance(value, str) and (name, value) != ("interactions", "auto"):
                value = (value,)
            object.__setattr__(self, name, value)

    @property
    def has_effects(self) -> bool:
        return bool(self.effect_option_names)

    @property
    def effect_option_names(self) -> list[str]:
        return [name for name in EffectOptions.get_schema() if getattr(self, name)]

    @property
    def max_selected_pairs(self) -> float:
        """The limit on the interactions that are chosen from the data."""
        if self.interactions == "auto":
            return float("inf")
        return int(self.interactions) if self.interactions in Integer() else 0
