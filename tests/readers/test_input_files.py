"""Partition directories, files that change, limits, and options that a format does not use."""

import errno
import io
import os
import shutil
import sys
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest

from steepest.errors import ResultWarning
from steepest.options.reading import ReadOptions
from steepest.readers import delimited, records, text
from steepest.readers.sources import open_source

FRAME = pd.DataFrame({"x": [f"{i}.5" for i in range(300)], "y": [str(i % 7) for i in range(300)]})
CONTENTS = {
    "csv": FRAME.to_csv(index=False).encode(),
    "jsonl": FRAME.to_json(orient="records", lines=True).encode(),
    "parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("content", CONTENTS.values(), ids=CONTENTS)
@pytest.mark.usefixtures("small_blocks")
def test_partition_directories_are_columns(read_cells, tmp_path, content):
    root = tmp_path / "seed=1"
    for directory in "city=A%2C%20B", "city=C", "city=__HIVE_DEFAULT_PARTITION__":
        (root / directory).mkdir(parents=True)
        (root / directory / "part-0").write_bytes(content)
        (root / directory / "_SUCCESS").touch()
    expected = [[*row, city] for city in ("A, B", "C", "") for row in FRAME.to_numpy().tolist()]
    for source in root, root / "**":
        table = read_cells(source)
        assert (table.names, table.rows) == (["x", "y", "city"], expected)
    assert read_cells(root / "city=C" / "part-0").names == ["x", "y"]
    assert read_cells(root / "city=C" / "part-0", categorical="city").rows == expected[300:600]


def test_column_in_file_takes_precedence_over_directory(read_cells, tmp_path):
    for value in "ab":
        (tmp_path / f"y={value}").mkdir()
        (tmp_path / f"y={value}" / "part.csv").write_text("x,y\n1,2\n")
    assert read_cells(tmp_path).rows == [["1", "2"]] * 2


@pytest.mark.parametrize("name", ["csv", "jsonl"])
@pytest.mark.parametrize("size_change", [-1001, -8, 0, 5])
@pytest.mark.usefixtures("small_blocks")
def test_file_that_changes_while_it_is_read_is_an_error(write_file, name, size_change):
    path = write_file(CONTENTS[name] + CONTENTS[name].partition(b"\n")[2] * 9)
    with open_source(path, ReadOptions()) as source:
        next(chunks := source.iter_chunks([]))
        os.truncate(path, path.stat().st_size + size_change)
        os.utime(path, (0, 0))
        with pytest.raises(ValueError, match="changed while it was being read"):
            list(chunks)


def test_write_error_while_copying_standard_input_names_tmpdir(
    read_cells, monkeypatch, temporary_directory
):
    def fail_copy(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO()))
    monkeypatch.setattr(shutil, "copyfileobj", fail_copy)
    with pytest.raises(OSError, match="TMPDIR") as error:
        read_cells(["-"])
    assert str(temporary_directory) in str(error.value)
    assert list(temporary_directory.iterdir()) == []


def test_overlapping_sources_restore_arrow_thread_count(request):
    request.addfinalizer(partial(pa.set_cpu_count, pa.cpu_count()))
    pa.set_cpu_count(4)
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(open_source(FRAME, ReadOptions(threads=1)))
        second.enter_context(open_source(FRAME, ReadOptions(threads=2)))
        assert pa.cpu_count() == 1
        first.close()
        assert pa.cpu_count() == 2
    assert pa.cpu_count() == 4


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("csv", {"sheet": 2}, "--sheet has no effect on delimited text"),
        ("jsonl", {"header": False}, "--no-header has no effect on a JSON file"),
        ("parquet", {"encoding": "cp1252"}, "--encoding has no effect on a Parquet file"),
        ("frame", {"delimiter": ";"}, "--delimiter has no effect on a data frame"),
    ],
)
def test_option_without_effect_gives_warning_and_note(read_cells, name, options, message):
    with pytest.warns(ResultWarning, match=message):
        assert message in read_cells(CONTENTS.get(name, FRAME), **options).notes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_chunk_reports_utf8_byte_order_mark(read_cells, encoding):
    (chunk,) = read_cells("x,y\n1,2\n".encode(encoding)).chunks
    assert chunk.has_byte_order_mark == (encoding == "utf-8-sig")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("cell", ["°±§", "Ã©", "\x1b[31mé", "charset=cp1252 é", "日本😀"])
def test_unicode_is_never_read_as_windows_1252(read_cells, monkeypatch, encoding, cell):
    for size in range(100, 104):
        monkeypatch.setattr(text, "BLOCK_BYTES", size)
        content = (f"{cell},y\n" + f"{cell},1\n" * 30).encode(encoding)
        assert read_cells(content).rows == [[cell, "1"]] * 30


@pytest.mark.usefixtures("small_blocks")
def test_header_longer_than_a_block_is_read(read_cells):
    names = [f"{'question ' * 50}{index}" for index in range(20)]
    table = read_cells(",".join(names) + "\n" + (",".join(["1"] * 20) + "\n") * 3)
    assert (table.names, len(table.rows)) == (names, 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1," + "a" * 6000 + "\n2,b\n", "a line is longer than the limit"),
        ('x,y\n1,"' + "a\n" * 6000, "line 2 opens a quote that is not closed within the limit"),
        ("x,y\n" + "1,2\n" * 9 + "1," * 200 + "\n", "line 11 has 201 columns, over the limit"),
    ],
    ids=["line", "quote", "columns"],
)
@pytest.mark.usefixtures("small_blocks")
def test_input_over_a_limit_is_rejected(read_cells, monkeypatch, content, message):
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 5000)
    monkeypatch.setattr(delimited, "MAX_LINE_BYTES", 5000)
    monkeypatch.setattr(records, "MAX_COLUMN_COUNT", 100)
    with pytest.raises(ValueError, match=message):
        read_cells(content)


def test_memory_suggested_for_many_columns_is_accepted(read_cells, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_UNBUDGETED_COLUMNS", 100)
    monkeypatch.setattr(delimited, "MAX_ARROW_COLUMNS", 100)
    rows = [[f"x{index}" for index in range(300)], list(map(str, range(300)))]
    content = "\n".join(map(",".join, rows))
    with pytest.raises(ValueError, match="300 columns need --memory 2MB"):
        read_cells(content, memory="1MB")
    assert read_cells(content, memory="2MB").rows == rows[1:]
