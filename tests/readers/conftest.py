from types import SimpleNamespace

import pytest

from steepest.options.reading import ReadOptions
from steepest.readers.delimited import get_original_cells
from steepest.readers.sources import open_source


@pytest.fixture
def read_cells(write_file):
    """Read a source or a file's content, without parsing its cells."""

    def read_cells(content, **options):
        source, notes = write_file(content) if isinstance(content, str | bytes) else content, []
        with open_source(source, ReadOptions(**options)) as table_source:
            chunks = list(table_source.iter_chunks(notes))
        return SimpleNamespace(
            names=chunks[0].names,
            rows=[[*row.values()] for c in chunks for row in get_original_cells(c).to_pylist()],
            locations=[c.locate_row(row) for c in chunks for row in range(c.row_count)],
            notes=" ".join(notes),
            chunks=chunks,
        )

    return read_cells
