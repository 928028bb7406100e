"""The known part of each row's score: an offset column, and the logarithm of an exposure."""

import numpy as np

from steepest.features.column_parser import parse_required_numbers
from steepest.readers.chunk import TableChunk

LOG_OF_ZERO = -1e4  # finite, and its exponential is exactly 0


def compute_offsets(chunk: TableChunk, offset: str | None, exposure: str | None) -> np.ndarray:
    """Return a new array, which is empty if there is neither column."""
    terms = [] if offset is None else [parse_required_numbers(chunk, offset)]
    if exposure is not None:
        with np.errstate(divide="ignore"):
            terms.append(
                np.maximum(np.log(parse_required_numbers(chunk, exposure, 0)), LOG_OF_ZERO)
            )
    return np.sum(terms, axis=0) if terms else np.empty(0)


def find_exposed_rows(chunk: TableChunk, exposure: str, y: np.ndarray) -> np.ndarray:
    """Return the mask of the rows with exposure. Any other row must have no events."""
    row_mask = parse_required_numbers(chunk, exposure, 0) > 0
    if (invalid_mask := ~row_mask & (y != 0)).any():
        row = int(invalid_mask.argmax())
        raise ValueError(
            f"{chunk.locate_row(row)}, column {exposure!r}: the exposure is zero, so the target"
            f" must be too, but it is {y[row]:g}."
        )
    return np.asarray(row_mask)
