"""The tables with which an exported model matches a cell to a level, as `predict` does."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from steepest.features.definitions import MISSING_LEVEL
from steepest.readers.categorical import MISSING_TEXT, LevelIndex

UNSEEN = 0
# How databases and data frames write a canonical boolean, integer or date.
ALIAS_TEMPLATES = {
    "0": ["false"],
    "1": ["true"],
    r"-?\d+": ["{}.0", "{}.00"],
    r"\d{4}-\d\d-\d\d": ["{} 00:00:00", "{}t00:00:00"],
    "(?s).*": ["{}"],
}


@dataclass(frozen=True)
class LevelMatcher:
    """Maps each of `levels` to its entry of `indices`, and all other text to `UNSEEN`.

    No table names a level whose index is `UNSEEN`.
    """

    levels: LevelIndex
    indices: Sequence[int]
    declared_markers: tuple[str, ...]  # the values of --missing

    @cached_property
    def missing_index(self) -> int:
        return self._find_indices([MISSING_LEVEL])[MISSING_LEVEL]

    @cached_property
    def exact(self) -> dict[str, int]:
        """The first table to search, by the trimmed text. It includes the missing-value markers."""
        matches = self._find_indices(self._markers).items()
        markers = {text: self.missing_index for text, i in matches if i != self.missing_index}
        return self._reindex_table(self.levels.exact) | markers

    @cached_property
    def folded(self) -> dict[str, int]:
        """The second table, by the text in NFKC and lower case."""
        return self._reindex_table(self.levels.folded)

    @cached_property
    def canonical(self) -> dict[str, int]:
        """The third table, by the text after `CANONICAL_FORMS`."""
        return self._reindex_table(self.levels.canonical)

    @cached_property
    def lowered(self) -> dict[str, int]:
        """The second and third tables in one, for a format that can only lower the case."""
        return {
            template.format(key): index
            for key, index in self.canonical.items()
            for pattern, templates in ALIAS_TEMPLATES.items()
            if re.fullmatch(pattern, key)
            for template in templates
        } | self.folded

    @cached_property
    def spellings(self) -> dict[str, int]:
        """All three tables in one, for a format that can only compare text."""
        cases = str.lower, str.upper, str.title, str.capitalize
        variants = self._find_indices([case(key) for key in self.lowered for case in cases])
        markers = dict.fromkeys(self._markers, self.missing_index)
        return _drop_unseen(variants | self.exact | markers)

    @property
    def _markers(self) -> list[str]:
        return [
            "",
            *sorted(set(MISSING_TEXT).difference(self.levels.exact)),
            *self.declared_markers,
        ]

    def _find_indices(self, texts: list[str]) -> dict[str, int]:
        matches = self.levels.find_indices(pa.array(texts, pa.string())).tolist()
        return {
            text: UNSEEN if match < 0 else self.indices[match]
            for text, match in zip(texts, matches, strict=True)
        }

    def _reindex_table(self, table: dict[str, int]) -> dict[str, int]:
        return _drop_unseen({key: self.indices[index] for key, index in table.items()})


def _drop_unseen(table: dict[str, int]) -> dict[str, int]:
    return {key: index for key, index in table.items() if index != UNSEEN}
