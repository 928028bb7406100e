"""Text files: decompression, decoding, and reading in blocks of whole lines."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np

from steepest.options.reading import ReadOptions
from steepest.readers.chunk import get_chunk_scale

BLOCK_BYTES = 1 << 23
MIN_BLOCK_BYTES = 1 << 16
MAX_LINE_BYTES = 1 << 26
LINE_LIMIT = f"the limit of {MAX_LINE_BYTES >> 20} MiB"
LONG_LINE_MESSAGE = f"a line is longer than {LINE_LIMIT}. Save the table with a row on each line."
DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,  # a frame, or a skippable frame
}
DECOMPRESSION_ERRORS = EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
CODE_UNIT_BYTES = {"utf-16": 2, "utf-32": 4}
BYTE_ORDER_MARK = "\ufeff"
LINE_END = re.compile(rb"\r\n?|\n")
NEWLINE, RETURN = b"\n\r"


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    head: str  # the text of the first block
    has_byte_order_mark: bool  # UTF-8's
    options: ReadOptions
    content: bytes | None  # all of a small file, so that it is decompressed only once

    @property
    def is_large(self) -> bool:
        return self.content is None

    def iter_blocks(
        self, column_count: int = 1, first_line: int = 1, last_line: int | None = None
    ) -> Iterator[bytes]:
        """Yield whole lines as UTF-8. Only the file's last line may lack a line ending."""
        line = 1
        for block in self._iter_whole_lines(column_count):
            if line < first_line:
                ends = [
                    match.end() for match in islice(LINE_END.finditer(block), first_line - line)
                ]
                line += len(ends)
                block = block[ends[-1] :] if line == first_line else b""
            if last_line and line <= last_line:
                line_ends = find_line_ends(block)
                if line + len(line_ends) > last_line:
                    block = block[: line_ends[last_line - line] + 1]
                line += len(line_ends)
            elif last_line:
                return
            if block:
                yield block

    def iter_lines(self) -> Iterator[tuple[int, bytes]]:
        """Yield the lines that are not blank, with their line numbers."""
        lines = (*block.splitlines() for block in self.iter_blocks())
        return ((number, line) for number, line in enumerate(lines, start=1) if line.strip())

    def _iter_whole_lines(self, column_count: int) -> Iterator[bytes]:
        """A short last block joins the one before it, so that totals rows are in one block."""
        min_size = min(BLOCK_BYTES // 4, MIN_BLOCK_BYTES)
        size = max(int(BLOCK_BYTES * get_chunk_scale(self.options, column_count)), min_size)
        blocks = self._iter_decoded_blocks(size)
        block = next(blocks, b"").removeprefix(BYTE_ORDER_MARK.encode())
        line_parts, line_size = list[bytes](), 0
        for next_block in chain(blocks, [b""]):
            if next_block and len(next_block) < min_size:
                block += next_block
                continue
            if line_size + len(block) > MAX_LINE_BYTES:
                first_end = re.search(rb"[\r\n]|\Z", block)
                if first_end and line_size + first_end.start() > MAX_LINE_BYTES:
                    raise ValueError(LONG_LINE_MESSAGE)
            end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
            if end := end if next_block else len(block):
                yield b"".join([*line_parts, memoryview(block)[:end]])
                line_parts, line_size = [], 0
            line_parts.append(block[end:])
            block, line_size = next_block, line_size + len(block) - end

    def _iter_decoded_blocks(self, size: int) -> Iterator[bytes]:
        with _open_bytes(self.path) if self.content is None else io.BytesIO(self.content) as stream:
            if self.encoding == "utf-8":
                yield from iter(lambda: stream.read(size), b"")
                return
            with io.TextIOWrapper(stream, self.encoding, newline="") as text:
                yield from iter(lambda: text.read(size).encode(), b"")


def open_text(path: Path, options: ReadOptions, notes: list[str]) -> TextFile:
    with _open_bytes(path) as stream:
        head, line_rest = stream.read(BLOCK_BYTES), stream.readline(MAX_LINE_BYTES + 1)
        if len(line_rest) > MAX_LINE_BYTES and RETURN not in line_rest:
            raise ValueError(LONG_LINE_MESSAGE)
        head += line_rest
        # `readline` stops inside a UTF-16 or UTF-32 line ending.
        head += stream.read(-len(head) % CODE_UNIT_BYTES.get(json.detect_encoding(head), 1))
        content = None if stream.read(1) else head
    encoding = options.encoding or _detect_encoding(head)
    if encoding in ("utf-16", "utf-32"):  # without a mark, the zero bytes give the byte order
        encoding = detected if encoding in (detected := json.detect_encoding(head)) else encoding
    text = head.decode(encoding, errors="replace").removeprefix(BYTE_ORDER_MARK)
    if not text or text.isspace():
        raise ValueError("the file is empty.")
    if text[:200].count("\0") > 3:
        raise ValueError(
            "this is not a table in a known format. If it is text, give its --encoding, such as"
            " --encoding utf-16."
        )
    if encoding == "cp1252" and options.encoding is None:
        notes.append("Read the file as Windows-1252; --encoding names another encoding.")
    return TextFile(path, encoding, text, head.startswith(codecs.BOM_UTF8), options, content)


def find_line_ends(block: bytes) -> np.ndarray:
    """Return the offset of the last byte of each line ending: LF, CRLF or CR."""
    text = np.frombuffer(block, np.uint8)
    ends = np.flatnonzero(text == NEWLINE)
    if RETURN not in block:
        return ends
    returns = np.flatnonzero(text == RETURN)
    returns = returns[text.take(returns + 1, mode="clip") != NEWLINE]
    return np.sort(np.r_[ends, returns]) if len(returns) else ends


def _open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as stream:
        magic = stream.read(10)
    openers = (opener for pattern, opener in DECOMPRESSORS.items() if re.match(pattern, magic))
    return next(openers, open)(path, "rb")


def _detect_encoding(head: bytes) -> str:
    # A table is unlike prose, so only validity decides: the sample for the statistics is minimal.
    match = charset_normalizer.from_bytes(
        head, steps=1, chunk_size=1, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise ValueError("this is not UTF-8, UTF-16 or Windows-1252 text. Give its --encoding.")
    return codecs.lookup(match.encoding).name
