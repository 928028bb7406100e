"""A check of an xlsx sheet's used range, for which calamine allocates 32 bytes a cell."""

import re
from contextlib import suppress
from pathlib import Path
lazy from xml.etree import ElementTree
lazy from zipfile import BadZipFile, ZipFile

MAX_SPARSE_CELLS = 10_000_000
DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')
CELL_WITH_VALUE = re.compile(rb'\br="([A-Z]{1,3})(\d{1,7})"[^<>]*(?<!/)><[^/]')
STRAY_CELL_ADVICE = "Press Ctrl+End in the sheet, and delete any cell that is far from the table."


def check_sheet_extent(path: Path, name: str) -> None:
    """Raise `ValueError` if a stray cell makes the sheet `name` huge and almost empty."""
    if addresses := _list_cells_if_sparse(path, name):
        width = max(_parse_column(letters) for letters, _ in addresses)
        if width * max(int(row) for _, row in addresses) > max(
            MAX_SPARSE_CELLS, 20 * len(addresses)
        ):
            last = b"".join(max(addresses, key=_count_cells)).decode()
            raise ValueError(f"the sheet {name!r} extends to {last}. {STRAY_CELL_ADVICE}")


def _list_cells_if_sparse(path: Path, name: str) -> list[tuple[bytes, bytes]]:
    """The declared range is only a screen, because it includes empty cells that have a format."""
    errors = BadZipFile, ElementTree.ParseError, KeyError, StopIteration  # xls, xlsb and ods
    with suppress(*errors), ZipFile(path) as archive:
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == name)
        key = next(value for attribute, value in attributes.items() if attribute.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        member = archive.getinfo(target[1:] if target.startswith("/") else f"xl/{target}")
        with archive.open(member) as stream:
            declared = DIMENSION.findall(head := stream.read(4096))
            if declared and _count_cells(declared[0]) > max(MAX_SPARSE_CELLS, member.file_size):
                return CELL_WITH_VALUE.findall(head + stream.read())
    return []


def _count_cells(address: tuple[bytes, bytes]) -> int:
    return _parse_column(address[0]) * int(address[1])


def _parse_column(letters: bytes) -> int:
    return int(sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))))
