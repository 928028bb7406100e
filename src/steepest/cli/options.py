"""Command-line parameters that are derived from the option schema."""

import os
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import wraps
from inspect import Parameter, signature
from itertools import pairwise
from typing import Annotated, Any
lazy from glob import glob

import typer
from typer.core import TyperCommand

from steepest.options.schema import Option, OptionRecord

type Command = Callable[..., None]

NO_VALUE = "\0"  # no argument can contain it
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


class StrictCommand(TyperCommand):
    """A command that rejects a repeated option, of which the parser would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = self._fill_optional_values(args)
        _, _, parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(parameters).items():
            is_switch = getattr(parameter, "is_flag", False) and not parameter.secondary_opts
            if count > 1 and not (parameter.multiple or is_switch):
                ctx.fail(f"{parameter.opts[-1]} takes one value, but is given {count} times.")
        return super().parse_args(ctx, args)

    def _fill_optional_values(self, args: list[str]) -> list[str]:
        """Give `NO_VALUE` to a flag with an optional value, if another flag or a file follows."""
        flags = {flag for p in self.params if (p.metavar or "").startswith("[") for flag in p.opts}
        return [
            f"{arg}={NO_VALUE}"
            if arg in flags and (after.startswith("-") or _is_file(after))
            else arg
            for arg, after in pairwise([*args, "-"])
        ]


def _is_file(argument: str) -> bool:
    return any(map(os.path.isfile, [argument, *glob(argument)]))


def add_options(
    *records: type[OptionRecord], omit: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Return a decorator that gives a command the flags of `records`, in place of its `**options`.

    The command receives the flags that were given, under their keywords. The records validate
    them, so text that cannot be parsed is passed on unchanged.
    """
    declared = {
        option.keyword: (record, option)
        for record in records
        for option in record.get_schema().values()
        if option.flag and option.keyword not in omit
    }

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def run_command(**arguments: object) -> None:
            for keyword, (_, option) in declared.items():
                if (value := arguments[keyword]) is None:
                    del arguments[keyword]
                elif isinstance(value, list) and NO_VALUE in value:
                    arguments[keyword] = True
                elif isinstance(value, str):
                    with suppress(ValueError):
                        arguments[keyword] = option.flag_domain.parse_text(value)
            command(**arguments)

        parameters = [p for p in signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        parameters += [_create_parameter(record, option) for record, option in declared.values()]
        vars(run_command)["__signature__"] = signature(command).replace(parameters=parameters)
        run_command.__annotations__ = {p.name: p.annotation for p in parameters}
        return run_command

    return decorate_command


def _create_parameter(record: type[OptionRecord], option: Option) -> Parameter:
    assert option.flag
    name, metavar = option.flag_name, option.flag.metavar
    annotation = list[str] if option.is_repeatable else str if metavar else bool
    if not metavar and (option.default or option.flag.default):
        name += name.replace("--", "/--no-")
    default = typer.Option(
        None, name, metavar=metavar, help=record.describe_flag(option), show_default=False
    )
    return Parameter(
        option.keyword, Parameter.KEYWORD_ONLY, default=default, annotation=annotation | None
    )
