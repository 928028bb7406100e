"""Parsers of cells with many values: free text, and LIBSVM index:value pairs."""

import zlib
from bisect import bisect_left

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from steepest.datasets.matrix import as_read_only
from steepest.datasets.validation import MAX_MAGNITUDE
from steepest.features.column_parser import ColumnParser
from steepest.kernels.parsing import COLON, MAX_LIBSVM_INDEX, scan_pairs
from steepest.readers.categorical import fold_case
from steepest.readers.columns import SparseColumn
from steepest.readers.scanning import allocate_unparsed_cells, wrap_strings

HASH_BUCKETS = 1 << 20
# These scripts have no spaces between words, so each character is a token.
UNSPACED_CHARACTER = r"([\p{Han}\p{Hiragana}\p{Katakana}])"
WORD_SEPARATOR = r"[^\pL\pN\pM]+"
INVALID_PAIR = f"is not an index of 0 to {MAX_LIBSVM_INDEX:,}, a colon and a finite number."


def hash_words(words: pa.Array) -> np.ndarray:
    keys = (zlib.crc32(word.encode()) % HASH_BUCKETS for word in words.to_pylist())
    return np.fromiter(keys, np.int32)


def parse_words(parser: ColumnParser) -> SparseColumn:
    """Return each row's hashed, binary bag of words, scaled to unit L2 norm."""
    if isinstance(parsed := parser.chunk.parsed.get(parser.name), SparseColumn):
        return parsed
    labels = parser.parse_labels()
    text = pc.replace_substring_regex(fold_case(labels.levels), UNSPACED_CHARACTER, r" \1 ")
    tokens = pc.ascii_split_whitespace(pc.replace_substring_regex(text, WORD_SEPARATOR, " "))
    is_word = pc.not_equal(tokens.flatten(), "")
    words = tokens.flatten().filter(is_word).dictionary_encode()
    keys, codes = hash_words(words.dictionary), words.indices.to_numpy()
    rows = tokens.value_parent_indices().filter(is_word).to_numpy()
    # The extra last row is empty: the code -1 of a missing text selects it.
    matrix = csr_array((np.ones(len(rows)), (rows, keys[codes])), (len(text) + 1, HASH_BUCKETS))
    lengths = np.diff(matrix.indptr)
    matrix.data = np.repeat(lengths, lengths) ** -0.5
    counts = np.bincount(codes, labels.count_levels()[rows], len(keys))
    return SparseColumn(matrix[labels.codes], (words.dictionary, counts))


def parse_pairs(parser: ColumnParser) -> SparseColumn:
    """The key is the index as written, so that zero-based and one-based files are aligned."""
    if isinstance(parsed := parser.chunk.parsed.get(parser.name), SparseColumn):
        return parsed
    cells = parser.cast_to_text()
    lines = pc.binary_join_element_wise(cells.fill_null(""), "", "\n").combine_chunks()
    matrix = _scan_lines(parser, lines) if len(lines) else csr_array((0, 1))
    if not matrix.has_canonical_format:
        counts = np.diff(matrix.indptr)
        matrix.sum_duplicates()
        if (duplicate_mask := np.diff(matrix.indptr) < counts).any():
            row = int(duplicate_mask.argmax())
            raise parser.build_error(row, cells[row].as_py(), "gives an index twice.")
    matrix.eliminate_zeros()
    return SparseColumn(matrix)


def _scan_lines(parser: ColumnParser, lines: pa.Array) -> csr_array:
    ends = as_read_only(np.frombuffer(lines.buffers()[1], np.int32, len(lines) + 1))
    text = as_read_only(np.frombuffer(lines.buffers()[2], np.uint8, ends[-1]))
    capacity, indptr = int(np.count_nonzero(text == COLON)), np.zeros(len(ends), np.int32)
    keys, values = np.zeros(capacity, np.int32), np.empty(capacity)
    unparsed = allocate_unparsed_cells(len(text), capacity)
    count, error_offset = scan_pairs(text, ends, indptr, (keys, values), unparsed)
    if error_offset >= 0:
        row = int(ends.searchsorted(error_offset, "right")) - 1
        pair = text[error_offset : ends[row + 1]].tobytes().split()[0].decode()
        raise parser.build_error(row, pair, INVALID_PAIR)
    cells = wrap_strings(unparsed.ends[: count + 1], unparsed.text)
    if (numbers := _cast_finite(cells)) is None:
        first = bisect_left(range(count), True, key=lambda i: _cast_finite(cells[: i + 1]) is None)
        row = int(indptr.searchsorted(entry := unparsed.rows[first], "right")) - 1
        raise parser.build_error(row, f"{keys[entry]}:{cells[first].as_py()}", INVALID_PAIR)
    values[unparsed.rows[:count]] = numbers
    return csr_array((values, keys, indptr), (len(lines), int(keys.max(initial=0)) + 1))


def _cast_finite(text: pa.Array) -> np.ndarray | None:
    try:
        values = text.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return values if np.all(np.abs(values) < MAX_MAGNITUDE) else None
