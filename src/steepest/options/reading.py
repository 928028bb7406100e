"""The options that describe how to read a table."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass

from steepest.options.domains import (
    BOOLEAN,
    TEXT,
    TEXT_LIST,
    Choice,
    Integer,
    Predicate,
    parse_byte_count,
)
from steepest.options.schema import Flag, OptionRecord, declare_option

DATE_ORDERS = "ymd", "dmy", "mdy"
MIN_MEMORY_BYTES = 10**6


def _is_delimiter(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n\0'


def _is_encoding(value: object) -> bool:
    try:
        "".encode(str(value))
    except LookupError:
        return False
    return True


@dataclass(frozen=True)
class ReadOptions(OptionRecord):
    """An option that is `None` is inferred from the file."""

    ignore: tuple[str, ...] = declare_option((), TEXT_LIST, "A column to omit.", Flag("COLUMN"))
    categorical: tuple[str, ...] = declare_option(
        (), TEXT_LIST, "A column to read as categories, exactly as written.", Flag("COLUMN")
    )
    text: tuple[str, ...] = declare_option(
        (), TEXT_LIST, "A column of free text, encoded as a bag of words.", Flag("COLUMN")
    )
    missing: tuple[str, ...] = declare_option(
        (), TEXT_LIST, "An additional missing-value marker.", Flag("VALUE")
    )
    sheet: str | int | None = declare_option(
        None, TEXT | Integer(), "The sheet of a workbook.", Flag("NAME|N", default="the first")
    )
    decimal: str | None = declare_option(
        None, Choice(".", ","), "The decimal mark, '.' or ','.", Flag("MARK")
    )
    date_order: str | None = declare_option(
        None,
        Choice(*DATE_ORDERS),
        "The order of year, month and day in dates: ymd, dmy or mdy.",
        Flag("ORDER"),
    )
    delimiter: str | None = declare_option(
        None,
        Predicate("one character or 'tab'", _is_delimiter),
        "The field delimiter, or 'tab'. A space stands for any run of spaces.",
        Flag("CHAR"),
    )
    encoding: str | None = declare_option(
        None,
        Predicate("a known text encoding", _is_encoding),
        "The text encoding, such as cp1251.",
        Flag("NAME"),
    )
    header: bool = declare_option(
        True,
        BOOLEAN,
        "Read the column names from a row. Without one, they are column1, column2 and so on.",
        Flag(),
    )
    header_line: int | None = declare_option(
        None, Integer(), "The line that has the column names.", Flag("N")
    )
    data_line: int | None = declare_option(
        None, Integer(), "The first line of data, below any units or descriptions.", Flag("N")
    )
    last_line: int | None = declare_option(
        None, Integer(), "The last line of data, above any notes or other tables.", Flag("N")
    )
    skip_ragged: bool = declare_option(
        False, BOOLEAN, "Skip rows with too few or too many cells.", Flag()
    )
    memory: str | int | None = declare_option(
        None,
        Predicate(
            "a size of 1MB or more with its unit, such as 512MB or 2GB",
            lambda size: (parse_byte_count(size) or 0) >= MIN_MEMORY_BYTES,
        ),
        "The memory for rows, such as 2GB. The remainder is spilled to disk.",
        Flag("SIZE", default="half of the available memory"),
    )
    threads: int | None = declare_option(
        None,
        Integer(),
        "The number of threads. The result does not depend on it.",
        Flag("N", default="all"),
    )
    scheduler: str | None = declare_option(
        None,
        TEXT,
        "A Dask scheduler, whose workers read the files and hold the rows.",
        Flag("ADDRESS"),
    )
    training_format: tuple[str | None, str | None] = (None, None)  # delimiter and decimal mark
    numeric_names: tuple[str, ...] | None = None  # the columns that a model reads as numbers
    describes_ignored: bool = False  # a clustering summarises the columns in `ignore`
    has_version_1_values: bool = False  # see `Encoding`
    levels: frozenset[str] = (
        frozenset()
    )  # a model's levels in lower case, which may include "total"

    def __post_init__(self) -> None:
        for name, option in self.get_schema().items():
            if option.domain is TEXT_LIST:
                object.__setattr__(self, name, _as_strings(getattr(self, name)))
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        with self.name_errors_by_flag():
            super().__post_init__()
        if self.encoding is not None:
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
        if self.header_line and not self.header:
            raise ValueError("--header-line cannot be combined with --no-header.")
        lines = [line for line in (self.header_line, self.data_line, self.last_line) if line]
        is_header_data = self.header and self.data_line == (self.header_line or 1)
        if lines != sorted(lines) or is_header_data:
            raise ValueError(
                "--data-line must be below the header (or give --no-header), and --last-line must"
                " not be above either."
            )

    @property
    def first_line(self) -> int:
        """The first line that may belong to the table."""
        return (self.header_line if self.header else self.data_line) or 1

    @property
    def named_columns(self) -> tuple[str, ...]:
        """The columns that an option or a fitted model refers to."""
        return (*self.ignore, *self.categorical, *self.text, *(self.numeric_names or ()))

    def get_training_decimal(self, delimiter: str | None) -> str | None:
        """Return the training file's decimal mark if that file had the same `delimiter`."""
        return self.training_format[1] if delimiter == self.training_format[0] else None


def _as_strings(values: str | float | Iterable[object] | None) -> tuple[str, ...]:
    if values is None:
        return ()
    return tuple(map(str, [values] if isinstance(values, str | int | float) else values))
