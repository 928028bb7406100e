"""Detection of a text file's delimiter from its first rows."""

import re
from functools import cache
from itertools import dropwhile, islice

from steepest.options.reading import ReadOptions
from steepest.readers.layout import (
    SAMPLE_ROWS,
    are_names,
    find_first_data_row,
    find_header,
    find_modal_width,
    is_comment,
)
from steepest.readers.names import match_names
from steepest.readers.profiles import is_number_like
from steepest.readers.records import ALIGNED, Record, RecordParser, has_text

DELIMITERS = ("\t", ";", "|", ",")  # in order of preference: a comma is the likeliest inside a cell
PADDED = "  "  # the delimiter of aligned columns whose cells contain single spaces
SAMPLE_CHARACTERS = 1 << 19
MIN_SAMPLE_LINES = 8
LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
PADDING = re.compile(r"\S  +\S")
SEPARATED = re.compile(r'\S  +\S|" "')
DECIMAL_COMMA_NUMBER = re.compile(r" *[-+]?[\d.]*,?\d+ *")


def detect_delimiter(head: str, options: ReadOptions) -> tuple[str, list[Record]]:
    """Return the delimiter, and the first non-empty rows on or below `options.first_line`."""
    lines = _sample_lines(head, options)

    @cache
    def split_rows(delimiter: str) -> list[Record]:
        if delimiter == PADDED:
            parser = RecordParser(
                [replace_padding(s) or "\n" for s in lines], "\t", options.first_line
            )
        else:
            parser = RecordParser(lines, delimiter, options.first_line)
        return [record for record in parser.iter_records() if has_text(record.cells)]

    @cache
    def score_delimiter(delimiter: str) -> tuple[int, ...]:
        return _score_misfit(split_rows(delimiter), options.header)

    if options.delimiter:
        return options.delimiter, split_rows(options.delimiter)
    present = [delimiter for delimiter in DELIMITERS if any(delimiter in line for line in lines)]
    candidates = [d for d in present if find_modal_width(split_rows(d)) > 1]
    best = min(candidates, key=score_delimiter) if candidates[1:] else next(iter(candidates), None)
    has_spaces = any(ALIGNED in line for line in lines[-2:])
    if has_spaces and not match_names(lines[0].strip(' "\r\n'), options.named_columns):
        # Spaces must fit better than the delimiter, unless they also pad text inside its cells.
        is_padded = best == "\t" and all(PADDING.search(line) for line in (lines[0], lines[-1]))
        misfit = score_delimiter(best)[:2] if best and not is_padded else (1, 0)
        if best is None or any(misfit):
            has_padding = bool(PADDING.search(lines[-1]))
            spaces = min([ALIGNED, PADDED][: 1 + has_padding], key=score_delimiter)
            is_better = best is None or score_delimiter(spaces)[:2] < misfit
            is_explicit = all(SEPARATED.search(line) for line in lines if line.strip())
            if is_better and _are_aligned(split_rows(spaces), options.header, is_explicit):
                return spaces, split_rows(spaces)
    if best is None:  # most rows are short, or there is one column
        splitting = (d for d in present if any(len(row.cells) > 1 for row in split_rows(d)))
        # A single column gets a delimiter that it does not contain, which `predict` then writes.
        best = max(splitting, key=lambda d: sum(d in line for line in lines), default=",")
    if best == "," and options.header and _is_decimal_comma_column(split_rows(best)):
        best = ";"
    return best, split_rows(best)


def replace_padding(text: str) -> str:
    """Convert lines with the `PADDED` delimiter to tab-separated lines."""
    return re.sub(r"[ \t]{2,}", "\t", re.sub(r"(?m)^ +|(?<! ) ++(?=[\r\n]|\Z)", "", text))


def _sample_lines(head: str, options: ReadOptions) -> list[str]:
    """Return the leading comments, however many, and about `SAMPLE_ROWS` more lines."""
    lines: list[str] = []
    line_count = character_count = 0
    for match in islice(LINE.finditer(head), options.first_line - 1, options.last_line):
        lines.append(line := match[0])
        if line_count or not (line.isspace() or is_comment([line])):
            line_count, character_count = line_count + 1, character_count + len(line)
        is_long = character_count > SAMPLE_CHARACTERS and line_count >= MIN_SAMPLE_LINES
        if line_count >= SAMPLE_ROWS or is_long or len(lines) >= 100 * SAMPLE_ROWS:
            break
    return lines


def _score_misfit(rows: list[Record], has_header: bool) -> tuple[int, ...]:
    """Count the rows that are unsplit or too long, above the header, and short. Lower is better."""
    if not rows:
        return 0, 0, 0
    start = find_header(rows) if has_header else find_first_data_row(rows)
    width = max(len(rows[start].cells), find_modal_width(rows[start:]), 2)
    body = list(dropwhile(lambda row: len(row.cells) == 1, reversed(rows[start:])))  # no footnotes
    misfit_count = sum(len(row.cells) == 1 or has_text(row.cells[width:]) for row in body)
    return misfit_count, start, sum(len(row.cells) < width for row in body)


def _are_aligned(rows: list[Record], has_header: bool, is_explicit: bool) -> bool:
    """Words in one column of text also split at spaces, so require numbers or `is_explicit`."""
    if (width := find_modal_width(rows)) < 2:
        return False
    start = find_header(rows) + 1 if has_header else find_first_data_row(rows)
    body = [row.cells for row in rows[start:] if len(row.cells) == width]
    if 4 * len(body) < 3 * len(rows[start:]):
        return False
    counts = (sum(map(is_number_like, cells)) for cells in zip(*body, strict=True))
    return is_explicit or any(2 * count > len(body) for count in counts)


def _is_decimal_comma_column(rows: list[Record]) -> bool:
    if not rows or len(rows[0].cells) > 1 or all(len(row.cells) == 1 for row in rows):
        return False
    lines = (",".join(row.cells) for row in rows[1:])
    return are_names(rows[0].cells) and all(map(DECIMAL_COMMA_NUMBER.fullmatch, lines))
