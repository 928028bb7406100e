"""What differs between databases: reading a column, limits, and naming intermediate values."""

from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Any, ClassVar

from sqlglot import exp

SOURCE = "source"  # the table's alias; SQLite would read an unknown, unqualified name as a string
ZONE_PATTERN = "':[0-9.]+ ?([Zz]|UTC|[-+][0-9:]+)$'"
MAX_FUNCTION_ARGUMENTS = 100

type Layers = Sequence[Sequence[str]]  # the code of each value, which may use earlier layers


class Dialect:
    """Each template's `{0}` is a column, or its text. Its result is NULL for a missing value."""

    name: ClassVar[str]
    max_table_columns: ClassVar[float] = float("inf")
    max_result_columns: ClassVar[float] = float("inf")
    is_case_sensitive: ClassVar[bool] = False  # in quoted column names
    number = "NULLIF(CAST({0} AS FLOAT8), 'NaN')"
    # A value without a zone is in UTC, whatever the session's time zone.
    epoch_seconds = (
        "CAST(CASE WHEN {is_zoned} THEN EXTRACT(EPOCH FROM CAST({0} AS TIMESTAMPTZ))"
        " ELSE EXTRACT(EPOCH FROM CAST({0} AS TIMESTAMP)) END AS FLOAT8)"
    )
    is_zoned = ""
    duration_seconds = "CAST(EXTRACT(EPOCH FROM CAST({0} AS INTERVAL)) AS FLOAT8)"  # of text
    whitespace = "' ' || CHR(9) || CHR(10) || CHR(13) || CHR(160)"
    greatest, infinity, has_arrays = "GREATEST", "CAST('Infinity' AS FLOAT8)", True

    def quote_name(self, name: str) -> str:
        return exp.to_identifier(_check_text(name), quoted=True).sql(self.name)

    def format_label(self, label: object) -> str:
        return exp.convert(_check_text(label) if isinstance(label, str) else label).sql(self.name)

    def format_element(self, column: str, index: int) -> str:
        return f"{column}[{index + 1}]"

    def define_value(self, code: str, is_text: bool) -> str:
        """Return the entry of a layer that stores the value of `code`."""
        return code

    def format_reference(self, layer: int, index: int) -> str:
        raise NotImplementedError

    def format_lookup(self, index: str, values: Sequence[str], is_float: bool) -> str:
        """Return the entry of `values` at `index`, which is evaluated once."""
        array = f"ARRAY[{', '.join(values)}]"
        return f"({f'CAST({array} AS FLOAT8[])' if is_float else array})[{index} + 1]"

    def format_mapping(self, text: str, table: dict[str, int]) -> str:
        """Return the value in `table` of the key `text`, or NULL."""
        keys, values = ", ".join(map(self.format_label, table)), ", ".join(map(str, table.values()))
        return f"(ARRAY[{values}])[array_position(ARRAY[{keys}], {text})]"

    def format_query(self, table: str, layers: Layers, outputs: str, keeps_inputs: bool) -> str:
        raise NotImplementedError


class DuckDB(Dialect):
    """Each layer is a subquery that adds columns, which the outermost query excludes."""

    name = "duckdb"
    is_zoned = f"regexp_matches({{0}}, {ZONE_PATTERN})"

    def format_reference(self, layer: int, index: int) -> str:
        return f"_steepest_{layer}_{index}"

    def format_query(self, table: str, layers: Layers, outputs: str, keeps_inputs: bool) -> str:
        names: list[str] = []
        for layer, values in enumerate(layers):
            aliases = [self.format_reference(layer, index) for index in range(len(values))]
            columns = ",\n  ".join(map("{} AS {}".format, values, aliases, strict=True))
            table, names = f"(SELECT *,\n  {columns}\nFROM {table} AS {SOURCE})", names + aliases
        excluded = f" EXCLUDE ({', '.join(names)})" * bool(names)
        return f"SELECT *{excluded},\n  {outputs}\nFROM {table} AS {SOURCE}"


class Postgres(Dialect):
    """Each layer is a lateral subquery. `OFFSET 0` stops the planner from inlining its values."""

    name, max_table_columns, max_result_columns, is_case_sensitive = "postgres", 1600, 1664, True
    is_zoned = f"{{0}} ~ {ZONE_PATTERN}"
    batch_size = 1000

    def format_reference(self, layer: int, index: int) -> str:
        return f"layer{layer}_{index // self.batch_size}.v{index}"

    def format_query(self, table: str, layers: Layers, outputs: str, keeps_inputs: bool) -> str:
        """The layers are joined apart from the table, since a join's width is limited too."""
        subqueries = []
        for layer, values in enumerate(layers):
            batches = batched(enumerate(values), self.batch_size, strict=False)
            for number, batch in enumerate(batches):
                columns = ",\n  ".join(f"{code} AS v{index}" for index, code in batch)
                subqueries.append(
                    f"LATERAL (SELECT\n  {columns}\nOFFSET 0) AS layer{layer}_{number}"
                )
        sources = "\nFROM " * bool(layers) + ",\n".join(subqueries)
        return (
            f"SELECT {f'{SOURCE}.*, ' * keeps_inputs}outputs.*\nFROM {table} AS {SOURCE},\n"
            f"LATERAL (SELECT\n  {outputs}{sources}\nOFFSET 0) AS outputs"
        )


class SQLite(Dialect):
    """SQLite has no lateral subquery, so each layer is a JSON array that `json_each` joins."""

    name, max_table_columns, max_result_columns = "sqlite", 2000, 2000
    # The comparison fails for text that is not a number, which a cast alone would read as 0.
    number = "CASE WHEN CAST({0} AS NUMERIC) = {0} THEN CAST({0} AS REAL) END"
    epoch_seconds = "(strftime('%s', {0}) + (strftime('%f', {0}) - strftime('%S', {0})))"
    duration_seconds = (
        "CASE WHEN {0} GLOB '*[0-9]:[0-9][0-9]*' THEN (CASE WHEN {0} LIKE '-%' THEN -1 ELSE 1 END)"
        " * (3600 * ABS(CAST({0} AS INTEGER))"
        " + 60 * CAST(SUBSTR({0}, INSTR({0}, ':') + 1) AS REAL)"
        " + CASE WHEN {0} LIKE '%:%:%' THEN CAST(SUBSTR({0}, INSTR({0}, ':') + 4) AS REAL)"
        " ELSE 0 END) END"
    )
    whitespace, greatest, infinity, has_arrays = "char(32, 9, 10, 13, 160)", "MAX", "9e999", False

    def format_element(self, column: str, index: int) -> str:
        return f"json_extract({column}, '$[{index}]')"

    def define_value(self, code: str, is_text: bool) -> str:
        # `quote` keeps every digit of a number, which `json_array` alone may round.
        return f"'' || {code}" if is_text else f"json(lower(quote({code})))"

    def format_reference(self, layer: int, index: int) -> str:
        batch, position = divmod(index, MAX_FUNCTION_ARGUMENTS)
        return f"json_extract(layer{layer}.value, '$[{batch}][{position}]')"

    def format_mapping(self, text: str, table: dict[str, int]) -> str:
        return format_case(text, {self.format_label(key): value for key, value in table.items()})

    def format_query(self, table: str, layers: Layers, outputs: str, keeps_inputs: bool) -> str:
        query = f"SELECT{f' {SOURCE}.*,' * keeps_inputs}\n  {outputs}\nFROM {table} AS {SOURCE}"
        for layer, values in enumerate(layers):
            batches = batched(values, MAX_FUNCTION_ARGUMENTS, strict=False)
            arrays = ", ".join("json_array(\n  {}\n)".format(",\n  ".join(x)) for x in batches)
            query += f"\nCROSS JOIN json_each(json_array(json_array({arrays}))) AS layer{layer}"
        return query


DIALECTS = {dialect.name: dialect for dialect in (DuckDB(), SQLite(), Postgres())}


def format_case(subject: str, branches: Mapping[Any, object]) -> str:
    cases = " ".join(f"WHEN {key} THEN {result}" for key, result in branches.items())
    return f"CASE {subject} {cases} END"


def _check_text(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot express {text!r}, which holds a null character.")
    return text
