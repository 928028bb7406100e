"""The files of a table: patterns, partition directories, standard input and later changes."""

import errno
import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from steepest.options.reading import ReadOptions
from steepest.readers.chunk import TableChunk
from steepest.readers.names import match_names, normalize_names

STANDARD_INPUT = "-"
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class InputFile:
    name: str
    content: Path | pa.Table
    partition: dict[str, str] = field(default_factory=dict)  # the columns that its path gives
    signature: tuple[int, int] | None = None  # the size and modification time when it was opened

    def check_unchanged(self) -> None:
        if isinstance(self.content, Path) and _get_signature(self.content) != self.signature:
            raise ValueError(
                "the file was truncated or changed while it was being read. Run again when it is"
                " complete, or on a copy."
            )

    def add_partition_columns(self, chunk: TableChunk) -> TableChunk:
        """A column in the file takes precedence over a directory of the same name."""
        for name, value in self.partition.items():
            if match_names(name, chunk.names):
                continue
            cells = chunk.cells.append_column(name, pa.repeat(value, chunk.row_count))
            lines, header = chunk.lines, chunk.header and [*chunk.header, name]
            if lines is not None:
                is_plain = set(value).isdisjoint(f'"\r\n{chunk.delimiter}')
                cell = value if is_plain else '"{}"'.format(value.replace('"', '""'))
                lines = pc.ascii_rtrim(lines, "\r\n")
                lines = pc.binary_join_element_wise(lines, cell + "\n", chunk.delimiter)
            chunk = replace(chunk, cells=cells, lines=lines, header=header)
        return chunk


def expand_pattern(pattern: str | os.PathLike[str]) -> list[str]:
    """Expand a path, a glob pattern or a directory of `key=value` partitions to file names."""
    path = os.path.expanduser(pattern)
    if path != STANDARD_INPUT and glob.glob("*=*/", root_dir=path):
        path = os.path.join(glob.escape(path), "*=*", "**")
    elif path == STANDARD_INPUT or os.path.lexists(path):
        return [path]
    matches = sorted(glob.glob(path, recursive=True))
    if matches := [name for name in matches if _is_data_file(name)] or matches:
        return matches
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def open_files(names: Sequence[str], options: ReadOptions, cleanup: ExitStack) -> list[InputFile]:
    """A stream that can be read only once is copied to a temporary file that `cleanup` removes."""
    partitions = [_parse_partition(name) for name in names]
    # A key with one value, as in runs/seed=1/table.csv, is a column only if it is asked for.
    keys = [
        key
        for key in {**partition for partition in partitions}
        if len({partition.get(key) for partition in partitions} - {None}) > 1
        or match_names(key, options.named_columns)
    ]
    files = []
    for name, partition in zip(names, partitions, strict=True):
        path = _ensure_regular_file(name, cleanup)
        label = "standard input" if name == STANDARD_INPUT else name
        values = {key: partition.get(key, "") for key in keys}
        files.append(InputFile(label, path, values, _get_signature(path)))
    return files


def _is_data_file(name: str) -> bool:
    """Spark and Hadoop write markers such as _SUCCESS beside the data."""
    is_marker = os.path.basename(name).startswith("_") and not os.path.splitext(name)[1]
    return not (is_marker or os.path.isdir(name))


def _parse_partition(name: str) -> dict[str, str]:
    parts = (part.partition("=") for part in Path(name).parent.parts)
    return {
        normalize_names([unquote(key)])[0]: "" if value == NULL_PARTITION else unquote(value)
        for key, separator, value in parts
        if key and separator
    }


def _get_signature(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _ensure_regular_file(name: str, cleanup: ExitStack) -> Path:
    is_stdin = name == STANDARD_INPUT
    if os.path.isdir(name) and not is_stdin:
        example = os.path.join(name, "*.csv")
        raise ValueError(
            f"{name}: this is a directory, not a file. Give a pattern, as in {example}."
        )
    if os.path.isfile(name) and not is_stdin:
        return Path(name)
    if is_stdin and sys.stdin is None:
        raise ValueError("standard input is closed.")
    with nullcontext(sys.stdin.buffer) if is_stdin else open(name, "rb") as stream:
        try:
            directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="steepest-"))
            with (path := Path(directory, "input")).open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        except OSError as error:
            source = "standard input" if is_stdin else name
            raise OSError(
                error.errno,
                f"cannot copy {source} to a temporary file in {tempfile.tempdir}"
                f" ({error.strerror}). Set TMPDIR to a directory with free space",
            ) from error
    return path
