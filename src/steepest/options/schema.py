"""The option schema. Validation, the command line, docstrings and docs/options.md derive from it.

Each option is a field of an `OptionRecord`, under its name in the estimators and the solvers.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, NamedTuple

from steepest.errors import Message, OptionError, OptionName
from steepest.options.domains import TEXT_LIST, Domain


class Flag(NamedTuple):
    """An option's form on the command line, and as a keyword of `fit_table` or `cluster_table`."""

    metavar: str | None = None  # `None` for a switch; in brackets if without a value it is `True`
    keyword: str | None = None  # if it differs from the option's name
    default: str | None = None  # a description, if it differs from the option's default
    domain: Domain | None = None  # if it differs from the option's
    is_repeatable: bool = False


@dataclass(frozen=True)
class Option:
    name: str
    default: object
    domain: Domain
    description: str  # refers to other options as {name}
    flag: Flag | None  # `None` if only Python has the option

    @property
    def keyword(self) -> str:
        return (self.flag and self.flag.keyword) or self.name

    @property
    def flag_name(self) -> str:
        return "-" * min(2, len(self.keyword)) + self.keyword.replace("_", "-")

    @property
    def is_repeatable(self) -> bool:
        return self.domain is TEXT_LIST or bool(self.flag and self.flag.is_repeatable)

    @property
    def flag_domain(self) -> Domain:
        return (self.flag and self.flag.domain) or self.domain


def declare_option(
    default: object, domain: Domain, description: str, flag: Flag | None = None
) -> Any:
    """Declare a field of an `OptionRecord`. The default is valid even if it is not in `domain`."""
    return field(default=default, metadata={Option: Option("", default, domain, description, flag)})


@dataclass(frozen=True, eq=False)
class OptionRecord:
    """Options that are validated on construction."""

    def __post_init__(self) -> None:
        values = vars(self)
        for name, option in self.get_schema().items():
            if values[name] is not option.default:
                option.domain.check_value(name, values[name])

    @classmethod
    @cache
    def get_schema(cls) -> dict[str, Option]:
        declared = (item for item in fields(cls) if item.metadata)
        return {item.name: replace(item.metadata[Option], name=item.name) for item in declared}

    @classmethod
    def select_keywords(cls, keywords: Mapping[str, object]) -> dict[str, Any]:
        """Rename this record's table keywords to option names, omitting those that are `None`."""
        options = (option for option in cls.get_schema().values() if option.flag)
        return {o.name: value for o in options if (value := keywords.get(o.keyword)) is not None}

    @classmethod
    def format_flag(cls, reference: OptionName) -> str:
        """Spell an option, and any value, as on the command line."""
        option = cls.get_schema().get(reference.name)
        name = option.flag_name if option else "--" + reference.name.replace("_", "-")
        if reference.value is False:
            return name.replace("--", "--no-")
        return (
            name
            if reference.value is ... or reference.value is True
            else f"{name} {reference.value}"
        )

    @classmethod
    def describe_flag(cls, option: Option) -> str:
        """Return the help text of an option's flag, with its choices and its default."""
        flags = {name: cls.format_flag(OptionName(name)) for name in cls.get_schema()}
        sentences = [option.description.format_map(flags)]
        if (
            option.flag
            and option.flag.metavar == "NAME"
            and (choices := option.flag_domain.list_choices())
        ):
            sentences.append(f"One of {', '.join(choices)}.")
        if option.is_repeatable:
            sentences.append("Repeatable.")
        if default := (option.flag and option.flag.default) or option.default:
            sentences.append(f"Default: {'on' if default is True else default}.")
        return " ".join(sentences)

    @classmethod
    def format_with_flags(cls, message: str) -> str:
        return Message(message).format_options(cls.format_flag)

    @classmethod
    @contextmanager
    def name_errors_by_flag(cls) -> Iterator[None]:
        """Make any `OptionError` that leaves the block name options as the command line does."""
        try:
            yield
        except OptionError as error:
            error.args = (cls.format_with_flags(error.message),)
            raise


def reuse_option(record: type[OptionRecord], name: str) -> Any:
    """Declare a field that is the option `name` of another record."""
    option = record.get_schema()[name]
    return declare_option(option.default, option.domain, option.description, option.flag)


def check_keywords(
    function: str, keywords: Mapping[str, object], *records: type[OptionRecord]
) -> None:
    """Raise `TypeError`, as a call would, for a keyword that none of the `records` has."""
    known = {
        option.keyword
        for record in records
        for option in record.get_schema().values()
        if option.flag
    }
    if unknown := keywords.keys() - known:
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")
