"""The options of `export_model` and `steepest export`."""

from dataclasses import dataclass

from steepest.errors import OptionError, OptionName
from steepest.options.domains import Choice, Predicate
from steepest.options.schema import Flag, OptionRecord, declare_option

DIALECT_NAMES = "duckdb", "sqlite", "postgres"
DEFAULT_TABLE = "data"


@dataclass(frozen=True)
class ExportOptions(OptionRecord):
    dialect: str | None = declare_option(
        None,
        Choice(*DIALECT_NAMES),
        "The database that runs the SQL.",
        Flag("NAME", default=DIALECT_NAMES[0]),
    )
    table: str | None = declare_option(
        None,
        Predicate("a name or schema.name", lambda x: isinstance(x, str) and all(x.split("."))),
        "The table or view that the SQL reads.",
        Flag("NAME", default=DEFAULT_TABLE),
    )

    def check_suffix(self, suffix: str) -> None:
        for name, value in vars(self).items():
            if value is not None and suffix != ".sql":
                raise OptionError(t"{OptionName(name)} applies only to a .sql file, not {suffix}.")
