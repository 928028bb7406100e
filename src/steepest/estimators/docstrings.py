"""Generation of the estimators' parameter documentation from the option schema."""

from collections.abc import Callable
from inspect import signature
from textwrap import fill

from steepest.options.domains import Choice
from steepest.options.losses import list_losses
from steepest.options.schema import OptionRecord

LINEAR_ATTRIBUTES = """alpha_ : float
    The penalty strength that was used.
l1_ratio_ : float
    The fraction of it that is on the L1 term.
path_ : RegularizationPath
    The candidates and their held-out losses, if the penalty was chosen or `cv` was given.
history_ : History
solver_ : str
    The solver that produced the coefficients.
converged_ : bool
gap_ : float
    How far the objective may be above its optimum.
n_iter_ : int
    The number of epochs in the last call.
t_ : float
    The number of rows processed, plus one.
n_features_in_ : int
feature_names_in_ : ndarray, if X had column names"""


def document_parameters[T](
    record: type[OptionRecord], is_classification: bool = False
) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that expands <parameters> and <attributes> in the docstring."""

    def expand_docstring(estimator: type[T]) -> type[T]:
        schema, lines = record.get_schema(), []
        for name, parameter in signature(estimator).parameters.items():
            option = schema["seed" if name == "random_state" else name]
            domain = {
                "loss": Choice(*list_losses(is_classification)),
                "random_state": "int, RandomState or None",
            }.get(name, option.domain)
            description = option.description.format_map({key: f"`{key}`" for key in schema})
            lines.append(f"{name} : {domain}, default={parameter.default!r}")
            lines.append(fill(description, 96, initial_indent="    ", subsequent_indent="    "))
        docstring = (estimator.__doc__ or "").replace("<parameters>", "\n".join(lines))
        estimator.__doc__ = docstring.replace("<attributes>", LINEAR_ATTRIBUTES)
        return estimator

    return expand_docstring
