"""Number scanners for delimited lines and LIBSVM pairs. `text` must end with a newline.

They convert only decimals that one division rounds correctly, and copy other cells out as text.
"""

from typing import NamedTuple

import numpy as np

from steepest.formulas.jit import inline_function
from steepest.kernels.caching import compile_kernel
from steepest.kernels.rows import Array

NEWLINE, RETURN, SPACE, QUOTE, MINUS, POINT, COLON = b'\n\r "-.:'
QUERY_PREFIX = tuple(b"qid:")
MAX_LIBSVM_INDEX = 2**31 - 2
NO_BYTE, SCAN_FAILED = 256, -1
# A 15-digit integer and these powers are exact in float64, so their quotient is rounded once.
MAX_DIGITS = 15
POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(MAX_DIGITS + 1)])
# Unsigned indices skip Numba's negative-index check.
ZERO, ONE, TEN, ZERO_DIGIT = (np.uint64(number) for number in (0, 1, 10, ord("0")))


class UnparsedCells(NamedTuple):
    """The cells that a scanner did not convert. Cell i is `text[ends[i] : ends[i + 1]]`."""

    text: Array
    ends: Array
    rows: Array  # for LIBSVM, the indices of the pairs
    columns: Array


@compile_kernel
def scan_lines(
    text: Array,
    delimiter: int,
    decimal_point: int,
    slots: Array,
    out: Array,
    first_row: int,
    line_ends: Array,
    cells: UnparsedCells,
) -> int:
    """Write each number to `out[slots[column], first_row + row]`, and fill `line_ends`.

    Return the count of unparsed `cells`, or `SCAN_FAILED` for a blank, ragged or misquoted line.
    """
    start, count, last = ZERO, 0, len(slots) - 1
    cells.ends[0] = 0
    for row in range(len(line_ends) - 1):
        has_content = False
        for column in range(len(slots)):
            value, stop = _parse_decimal(text, start, decimal_point)
            byte = text[stop]
            is_cell_end = (byte == delimiter) | (byte == NEWLINE) | (byte == RETURN)
            if is_cell_end and stop > start and slots[column] >= 0:
                out[np.uint64(slots[column]), np.uint64(first_row + row)] = value
                has_content = True
            else:
                size = cells.ends[count]
                stop, end, has_text = _copy_cell(text, start, delimiter, cells.text, size)
                if end == SCAN_FAILED:
                    return SCAN_FAILED
                cells.rows[count], cells.columns[count], cells.ends[count + 1] = row, column, end
                count, has_content = count + 1, has_content or has_text
            if column == last and text[stop] == RETURN:
                stop += ONE
            if text[stop] != (NEWLINE if column == last else delimiter):
                return SCAN_FAILED
            start = stop + ONE
        if not has_content:
            return SCAN_FAILED
        line_ends[row + 1] = start
    return count


@compile_kernel
def scan_pairs(
    text: Array, line_ends: Array, indptr: Array, pairs: tuple[Array, Array], cells: UnparsedCells
) -> tuple[int, int]:
    """Fill the CSR arrays `indptr` and `pairs`, which is (indices, values).

    Return the count of unparsed `cells`, and the byte offset of the first invalid pair or -1.
    """
    (indices, values), pair_count, cell_count = pairs, 0, 0
    cells.ends[0] = indptr[0] = 0
    for row in range(len(line_ends) - 1):
        start, end = np.uint64(line_ends[row]), np.uint64(line_ends[row + 1])
        while start < end:
            if text[start] <= SPACE:
                start += ONE
                continue
            index, colon = _parse_digits(text, start, ZERO)
            value, stop = _parse_decimal(text, colon + np.uint64(text[colon] == COLON), POINT)
            is_parsed = text[stop] <= SPACE and stop > colon + ONE
            while text[stop] > SPACE:
                stop += ONE
            has_index = text[colon] == COLON and start < colon <= start + np.uint64(MAX_DIGITS)
            if has_index and index <= MAX_LIBSVM_INDEX:
                indices[pair_count], values[pair_count] = index, value
                if not is_parsed:
                    size = cells.ends[cell_count]
                    for k in range(colon + ONE, stop):
                        cells.text[size], size = text[k], size + 1
                    cells.rows[cell_count], cells.ends[cell_count + 1] = pair_count, size
                    cell_count += 1
                pair_count += 1
            elif not _is_query_id(text, start):
                return cell_count, int(np.int64(start))
            start = stop
        indptr[row + 1] = pair_count
    return cell_count, -1


@inline_function
def _is_query_id(text: Array, start: np.uint64) -> bool:
    k = 0
    while k < len(QUERY_PREFIX) and text[start + np.uint64(k)] == QUERY_PREFIX[k]:
        k += 1
    return k == len(QUERY_PREFIX)


@inline_function
def _parse_decimal(text: Array, start: np.uint64, decimal_point: int) -> tuple[float, np.uint64]:
    """Return the value and its end offset, or (0, start) unless it has 1 to `MAX_DIGITS` digits."""
    is_negative = text[start] == MINUS
    first_digit = start + np.uint64(is_negative)
    mantissa, stop = _parse_digits(text, first_digit, ZERO)
    integer_digits, fraction_digits = stop - first_digit, ZERO
    if text[stop] == decimal_point:
        first_digit = stop + ONE
        mantissa, stop = _parse_digits(text, first_digit, mantissa)
        fraction_digits = stop - first_digit
    if not ZERO < integer_digits + fraction_digits <= MAX_DIGITS:
        return 0.0, start
    return np.int64(mantissa) / POWERS_OF_TEN[fraction_digits] * (1 - 2 * is_negative), stop


@inline_function
def _parse_digits(text: Array, i: np.uint64, value: np.uint64) -> tuple[np.uint64, np.uint64]:
    while np.uint64(text[i]) - ZERO_DIGIT < TEN:
        value = value * TEN + (np.uint64(text[i]) - ZERO_DIGIT)
        i += ONE
    return value, i


@inline_function
def _copy_cell(
    text: Array, i: np.uint64, delimiter: int, out: Array, size: int
) -> tuple[np.uint64, int, bool]:
    """Append the unquoted cell to `out`. Return its end, the new size, and if it is non-blank."""
    is_quoted, has_text = text[i] == QUOTE, False
    i += np.uint64(is_quoted)
    while text[i] != NEWLINE and text[i] != RETURN and (is_quoted or text[i] != delimiter):
        if is_quoted and text[i] == QUOTE:
            i += ONE
            is_quoted = text[i] == QUOTE
            if not is_quoted:
                continue
        out[np.uint64(size)] = text[i]
        has_text |= text[i] > SPACE
        i, size = i + ONE, size + 1
    return i, SCAN_FAILED if is_quoted else size, has_text
