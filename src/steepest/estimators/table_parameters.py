"""The constructors and docstrings of the table estimators, derived from `fit_table`'s options."""

from collections.abc import Callable, Collection
from dataclasses import field, make_dataclass
from textwrap import fill

from steepest.options.linear import LinearOptions
from steepest.options.reading import ReadOptions
from steepest.options.schema import Option
from steepest.options.tables import TableFitOptions

FRAME_OPTIONS = "ignore", "categorical", "text", "missing", "decimal", "date_order", "memory"
ROLE_DESCRIPTIONS = {
    "weight": "A column of row weights.",
    "offset": "A column that is added to each row's score.",
}


def declare_parameters[T](omit: Collection[str]) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that adds `__init__`, and expands <parameters> in the docstring."""
    schema: dict[str, Option] = {name: ReadOptions.get_schema()[name] for name in FRAME_OPTIONS}
    schema |= TableFitOptions.get_schema() | LinearOptions.get_schema()
    references = {name: f"`{option.keyword}`" for name, option in schema.items()}
    descriptions = ROLE_DESCRIPTIONS | {
        option.keyword: option.description.format_map(references)
        for option in schema.values()
        if option.flag and option.keyword not in (*omit, "task")
    }

    def decorate_class(estimator: type[T]) -> type[T]:
        fields = [(name, object, field(default=None)) for name in descriptions]
        constructor = vars(make_dataclass(estimator.__name__, fields, kw_only=True))["__init__"]
        setattr(estimator, "__init__", constructor)  # noqa: B010
        lines = (
            f"{name}\n{fill(text, 96, initial_indent='    ', subsequent_indent='    ')}"
            for name, text in descriptions.items()
        )
        estimator.__doc__ = (estimator.__doc__ or "").replace("<parameters>", "\n".join(lines))
        return estimator

    return decorate_class
