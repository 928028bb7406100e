"""Resolution of the column names in `EffectOptions`, with errors that name the column."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from steepest.features.definitions import CategoricalFeature, Feature, NumericFeature, SparseFeature
from steepest.options.effects import EffectOptions
from steepest.readers.names import find_name, match_names


class EffectRequest(NamedTuple):
    spline_names: frozenset[str]  # named explicitly
    has_all_splines: bool
    signs: dict[str, int]  # 1 for an increasing column, and -1 for a decreasing one
    pairs: tuple[tuple[str, str], ...]
    max_selected_pairs: float


def resolve_request(
    options: EffectOptions, features: Sequence[Feature], column_names: Sequence[str]
) -> EffectRequest:
    resolver = _NameResolver({feature.name: feature for feature in features}, column_names)
    if all(isinstance(feature, SparseFeature) for feature in features):
        raise ValueError(
            f"--{options.effect_option_names[0]} needs columns of numbers or categories, but"
            f" {features[0].name!r} holds words or LIBSVM pairs."
        )
    named = () if isinstance(options.splines, bool) else options.splines
    increasing = resolver.find_numeric_names(options.increasing, "--increasing")
    decreasing = resolver.find_numeric_names(options.decreasing, "--decreasing")
    if both := [name for name in increasing if name in decreasing]:
        raise ValueError(f"{both[0]!r} is named by both --increasing and --decreasing.")
    signs = dict.fromkeys(increasing, 1) | dict.fromkeys(decreasing, -1)
    pairs = resolver.find_pairs(
        options.interactions if isinstance(options.interactions, tuple) else ()
    )
    if constrained := [name for pair in pairs for name in pair if name in signs]:
        flag = "--increasing" if signs[constrained[0]] > 0 else "--decreasing"
        raise ValueError(
            f"{constrained[0]!r} is named by both {flag} and --interactions, but an interaction"
            " could reverse its direction. Remove it from one of them."
        )
    spline_names = frozenset(resolver.find_numeric_names(named, "--splines"))
    has_all_splines = options.splines is True
    return EffectRequest(spline_names, has_all_splines, signs, pairs, options.max_selected_pairs)


@dataclass
class _NameResolver:
    features: dict[str, Feature]
    column_names: Sequence[str]

    def find_numeric_names(self, queries: Iterable[object], flag: str) -> list[str]:
        names = [*self._split_list(str(query)) for query in queries]
        features = [self._find_feature(name, flag) for name in names]
        for feature in features:
            if not isinstance(feature, NumericFeature):
                content = "categories" if isinstance(feature, CategoricalFeature) else "text"
                raise ValueError(
                    f"{flag} needs numbers or dates, but {feature.name!r} holds {content}."
                )
        return [feature.name for feature in features]

    def find_pairs(self, items: Iterable[str | Sequence[object]]) -> tuple[tuple[str, str], ...]:
        queries = [
            *(self._parse_pairs(item) if isinstance(item, str) else [item]) for item in items
        ]
        pairs: dict[frozenset[str], tuple[str, str]] = {}
        for query in queries:
            first, second = (self._find_feature(str(name), "--interactions") for name in query)
            if first is second:
                raise ValueError(f"--interactions pairs {first.name!r} with itself. Use --splines.")
            for feature in first, second:
                if isinstance(feature, SparseFeature):
                    raise ValueError(
                        f"--interactions needs numbers, dates or categories, but {feature.name!r}"
                        " holds free text."
                    )
            pairs.setdefault(frozenset([first.name, second.name]), (first.name, second.name))
        return tuple(pairs.values())

    def _is_column(self, query: str) -> bool:
        return bool(match_names(query, self.column_names))

    def _split_list(self, text: str) -> list[str]:
        return [text] if self._is_column(text) else [part.strip() for part in text.split(",")]

    def _parse_pairs(self, text: str) -> list[Sequence[object]]:
        """Split `a:b,c:d`. A name may contain a colon, and that of a single pair a comma too."""
        splits = [(text[:i], text[i + 1 :]) for i, character in enumerate(text) if character == ":"]
        if matches := [pair for pair in splits if all(map(self._is_column, pair))]:
            return [matches[0]]
        if "," in text:
            return [*self._parse_pairs(part) for part in text.split(",")]
        if len(splits) != 1:
            raise ValueError(f"--interactions takes pairs such as a:b, not {text!r}.")
        return [splits[0]]

    def _find_feature(self, query: str, flag: str) -> Feature:
        if (name := find_name(query, self.column_names, flag)) not in self.features:
            raise ValueError(
                f"{flag} names {name!r}, which is not a predictor: it has another role, is ignored,"
                " or was left out as constant or as an identifier."
            )
        return self.features[name]
