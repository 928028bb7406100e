"""Dictionary-encoded text columns, so that each distinct value is parsed only once."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING_TEXT = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?", "***")
MAX_SCALAR_LEVELS = 100
CANONICAL_FORMS = {
    r"^\+?(-?\d+)(?:[.,]0+)?$": r"\1",
    r"^(-?\d+),(\d+)$": r"\1.\2",
    r"[ t]00:00:00(?:\.0+)?$": "",
    "^true$": "1",
    "^false$": "0",
}


@dataclass(frozen=True)
class CategoricalColumn:
    """A dictionary-encoded column: row i is `levels[codes[i]]`, or missing if its code is -1."""

    levels: pa.Array
    codes: np.ndarray
    frequencies: np.ndarray | None = None  # the number of rows that each code represents

    def count_levels(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return each level's row count, or its sum of `weights`."""
        return self._row_counts if weights is None else self._sum_by_level(weights)

    @cached_property
    def _row_counts(self) -> np.ndarray:
        return self._sum_by_level(self.frequencies).astype(int, copy=False)

    def _sum_by_level(self, weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(np.add(self.codes, 1, dtype=np.intp), weights, len(self.levels) + 1)[1:]

    @cached_property
    def first_rows(self) -> np.ndarray:
        """The index of each level's first row, or the row count if it has none."""
        rows = np.full(len(self.levels) + 1, len(self.codes))
        np.minimum.at(rows, self.codes, np.arange(len(self.codes)))
        return rows[:-1]

    def filter_rows(self, row_mask: np.ndarray) -> CategoricalColumn:
        subset = CategoricalColumn(self.levels, self.codes[row_mask])
        return subset.drop_levels(subset.count_levels() == 0)

    def map_levels(self, level_values: np.ndarray, missing: float) -> np.ndarray:
        padded = np.append(level_values, np.array([missing], level_values.dtype))
        return np.asarray(padded.take(self.codes))

    def find_first_cell(self, level_mask: np.ndarray) -> tuple[int, str]:
        row = int(self.map_levels(level_mask, False).argmax())
        return row, self.levels[int(self.codes[row])].as_py()

    def rename_levels(self, levels: pa.Array) -> CategoricalColumn:
        """Replace the levels. Equal names are merged, and a null name becomes missing."""
        merged = dictionary_encode(levels)
        is_unchanged = len(merged.levels) == len(levels)
        codes = self.codes if is_unchanged else self.map_levels(merged.codes, -1)
        return CategoricalColumn(merged.levels, codes, self.frequencies)

    def drop_levels(self, mask: np.ndarray) -> CategoricalColumn:
        return self.rename_levels(pc.if_else(mask, None, self.levels)) if mask.any() else self


def dictionary_encode(text: pa.Array) -> CategoricalColumn:
    encoded = text.dictionary_encode()
    return CategoricalColumn(encoded.dictionary, encoded.indices.fill_null(-1).to_numpy())


def parse_categorical(text: pa.ChunkedArray, markers: Sequence[str]) -> CategoricalColumn:
    """Encode `text` with trimmed levels. Empty cells and `markers` become missing values."""
    labels = dictionary_encode(text.cast(pa.large_string()).combine_chunks())
    levels = pc.utf8_trim_whitespace(labels.levels)
    if not is_ascii(levels):
        levels = pc.replace_substring_regex(pc.utf8_normalize(levels, "NFC"), r"\p{Zs}", " ")
    # A space between a delimiter and a quote makes a CSV parser keep the quotes.
    labels = labels.rename_levels(pc.replace_substring_regex(levels, r'^"([^"]*)"$', r"\1"))
    return labels.drop_levels(match_values(labels.levels, ["", *markers]))


def merge_letter_case(labels: CategoricalColumn) -> CategoricalColumn:
    """Merge levels that differ only in letter case or width into the most frequent of them."""
    groups = dictionary_encode(fold_case(labels.levels)).codes
    if groups.max(initial=-1) + 1 == len(groups):
        return labels
    # Ties are broken alphabetically, so that the result is independent of the row order.
    order = np.lexsort([pc.rank(labels.levels).to_numpy(), -labels.count_levels()])
    _, modes = np.unique(groups[order], return_index=True)
    return labels.rename_levels(labels.levels.take(order[modes][groups]))


def find_level_indices(levels: pa.Array, known_levels: Sequence[str]) -> np.ndarray:
    """Return each level's index in `known_levels`, or -1.

    Programs reformat values on export, so `TRUE` matches `true` and `2.0` matches `2`, unless
    two known levels differ only in that way.
    """
    return LevelIndex(known_levels).find_indices(levels)


class LevelIndex:
    """The tables of `find_level_indices`, from a text in each of its three forms to an index."""

    def __init__(self, known_levels: Sequence[str]) -> None:
        self.known_levels = known_levels

    @cached_property
    def exact(self) -> dict[str, int]:
        return {level: index for index, level in reversed([*enumerate(self.known_levels)])}

    @cached_property
    def folded(self) -> dict[str, int]:
        return self._index_unambiguous(fold_case)

    @cached_property
    def canonical(self) -> dict[str, int]:
        return self._index_unambiguous(canonicalize_levels)

    def find_indices(self, levels: pa.Array) -> np.ndarray:
        texts, exact = levels.to_pylist(), self.exact
        indices = np.array([exact.get(text, -1) for text in texts], np.intp)
        if exact.keys() >= set(texts):
            return indices
        positions = (indices < 0).nonzero()[0]
        texts = [texts[position] for position in positions.tolist()]
        if len(texts) <= MAX_SCALAR_LEVELS and "".join(texts).isascii():
            folded = list(map(str.lower, texts))
            canonical = list(map(_canonicalize_ascii, folded))
        else:
            others = levels.take(positions)
            folded, canonical = (f(others).to_pylist() for f in (fold_case, canonicalize_levels))
        pairs = zip(folded, canonical, strict=True)
        indices[positions] = [self.folded.get(a, self.canonical.get(b, -1)) for a, b in pairs]
        return indices

    def _index_unambiguous(self, normalize: Callable[[pa.Array], pa.Array]) -> dict[str, int]:
        counts = Counter(keys := normalize(pa.array(self.known_levels, pa.string())).to_pylist())
        return {key: index for index, key in enumerate(keys) if counts[key] == 1}


def _canonicalize_ascii(text: str) -> str:
    """For a few levels, this is faster than Arrow's compilation of the patterns."""
    for pattern, replacement in CANONICAL_FORMS.items():
        text = re.sub(pattern, replacement, text)
    return text


def canonicalize_levels(text: pa.Array) -> pa.Array:
    text = fold_case(text)
    for pattern, replacement in CANONICAL_FORMS.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def fold_case(text: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_normalize(text, "NFKC"))


def is_ascii(text: pa.Array) -> bool:
    return bool(pc.all(pc.string_is_ascii(text), min_count=0).as_py())


def match_values(text: pa.Array, values: Sequence[str]) -> np.ndarray:
    return np.asarray(pc.is_in(text, pa.array(values, text.type)))


def match_pattern(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False))
