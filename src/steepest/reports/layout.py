"""The widths from which the HTML report's style sheet lays out a table, so that no cell is cut."""

import re
from collections.abc import Iterable, Sequence
from itertools import batched
from math import ceil
from typing import NamedTuple

from markupsafe import Markup

from steepest.formatting import escape_control_characters
from steepest.reports.tables import Table

# Widths are in CSS `ch` units, the width of a digit.
MAX_TABLE_WIDTH = 64  # one table fits a printed page, and two fit a wide screen
MAX_NAME_WIDTH = 14  # a longer name of a row or a column may wrap
MAX_CELL_WIDTH = 24
MAX_UNSPLIT_COLUMNS = 8  # those of a coefficient with its standard error and intervals
MAX_UNBREAKABLE_WIDTH = 20  # a longer run of digits is part of a name, and must be able to wrap
# A number or a date. Browsers would break one after a hyphen.
UNBREAKABLE = re.compile(r"((?<!\w)-?\d[\d,.]*(?:e[-+]\d+|(?:-\d\d){2})?%?)")


class TableLayout(NamedTuple):
    """A table with equally wide cells.

    In a container narrower than `full_width`, each row's name is above its cells. In one narrower
    than `cells_width`, the cells also wrap, and each repeats its column's name.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    cell_width: int

    @property
    def cells_width(self) -> int:
        return self.cell_width * (len(self.header) - 1)

    @property
    def name_width(self) -> int:
        return min(MAX_NAME_WIDTH, 1 + max(len(row[0]) for row in [self.header, *self.rows]))

    @property
    def full_width(self) -> int:
        return self.name_width + (self.cell_width + 1) * (len(self.header) - 1)


def measure_cells(names: Iterable[str], cells: Iterable[str]) -> int:
    """Return the width of the longest word of `cells`, or of a column's name, with padding."""
    words = [word for cell in cells for word in cell.split()]
    words += [word[:MAX_NAME_WIDTH] for name in names for word in name.split()]
    return min(MAX_CELL_WIDTH, max(map(len, words), default=0) + 1)


def split_table(table: Table) -> list[TableLayout]:
    """Split many columns evenly over as many tables as `MAX_TABLE_WIDTH` requires."""
    if not (count := len(table.header[1:])):
        return []
    width = measure_cells(table.header[1:], (cell for row in table.rows for cell in row[1:]))
    part_count = ceil(count / ((MAX_TABLE_WIDTH - MAX_NAME_WIDTH) // (width + 1)))
    part_count, parts = part_count if count > MAX_UNSPLIT_COLUMNS else 1, []
    for indices in batched(range(1, count + 1), ceil(count / part_count), strict=False):
        header, *rows = ([row[j] for j in (0, *indices)] for row in [table.header, *table.rows])
        parts.append(TableLayout(header, rows, width))
    return parts


def prevent_line_breaks(text: str) -> Markup:
    """Escape `text`, and keep each hyphenated match of `UNBREAKABLE` on one line."""
    parts = UNBREAKABLE.split(escape_control_characters(text))
    template = Markup('<span class="unbreakable">{}</span>')
    return Markup().join(
        template.format(part)
        if index % 2 and "-" in part and len(part) <= MAX_UNBREAKABLE_WIDTH
        else part
        for index, part in enumerate(parts)
    )
