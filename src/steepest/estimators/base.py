"""The base class of the estimators: options, rollback, and both kinds of callback."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from numbers import Integral
from typing import Any, Self

import sklearn
from numpy.random import RandomState
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metadata_routing import process_routing

from steepest.optimize.history import Epoch
from steepest.optimize.loop import Callback
from steepest.options.domains import CALLBACK
from steepest.options.schema import OptionRecord

type Attributes = Mapping[str, object]

_TRAINING_ATTRIBUTES = (
    *("history_", "path_", "labels_", "_warm_start_state", "_stream", "_stream_params"),
    *("_skl_callbacks", "_skl_callbacks_to_teardown", "_callback_fit_ctx", "_parent_callback_ctx"),
)


@contextmanager
def rollback_on_error(estimator: object) -> Iterator[None]:
    snapshot = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(snapshot)
        raise


class Estimator(CallbackSupportMixin, BaseEstimator):  # type: ignore[misc]
    random_state: int | RandomState | None
    n_jobs: int | None
    verbose: int
    n_features_in_: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _store_parameters(self, arguments: Attributes) -> None:
        """Store the constructor's arguments unchanged, as scikit-learn requires."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _select_options(self, record: type[OptionRecord]) -> dict[str, Any]:
        """Return the parameters that are options of `record`, and a seed from `random_state`."""
        attributes, seed = vars(self), self.random_state
        if not (isinstance(seed, Integral) and int(seed) >= 0):
            seed = check_random_state(seed).randint(2**31 - 1)
        names = record.get_schema().keys() & attributes.keys()
        return {name: attributes[name] for name in names} | {"seed": int(seed)}

    def _copy_for_workers(self) -> Self:
        """Return a shallow copy without the attributes that only training needs."""
        duplicate = copy(self)
        for name in _TRAINING_ATTRIBUTES:
            duplicate.__dict__.pop(name, None)
        return duplicate


class FitTask:
    """One call of `fit` or `partial_fit`, as scikit-learn's callback API sees it.

    Each epoch is a subtask. The estimator's method must be decorated with `with_callbacks`.
    """

    def __init__(
        self,
        estimator: Estimator,
        method: str,
        max_epochs: int | None,
        X: object,
        y: object,
        **metadata: object,
    ) -> None:
        self.estimator, self.is_observed = estimator, "_skl_callbacks" in vars(estimator)
        if not self.is_observed:
            return
        if sklearn.get_config()["enable_metadata_routing"]:
            metadata = {name: value for name, value in metadata.items() if value is not None}
            self.metadata = process_routing(estimator, method, **metadata).callback
        else:
            self.metadata = estimator._get_manual_callback_params(metadata["sample_weight"])
        self.arguments = {"estimator": estimator, "X": X, "y": y}
        self.context = estimator._init_callback_context(method, max_subtasks=max_epochs)
        self._call_hook(self.context, "on_fit_task_begin", None)

    def combine_callbacks(
        self, callback: Callback | None, get_attributes: Callable[[Epoch], Attributes]
    ) -> Callback | None:
        """Return an epoch callback for `callback`, `verbose` and scikit-learn's callbacks.

        `get_attributes` returns the fitted attributes of the model at an epoch.
        """
        CALLBACK.check_value("callback", callback)
        if not (self.is_observed or self.estimator.verbose):
            return callback
        attributes: Attributes | None = None

        def notify_all(epoch: Epoch) -> bool:
            nonlocal attributes
            should_stop = False
            if self.estimator.verbose:
                print(epoch.format_line())
            if self.is_observed:
                context = self.context.subcontext(task_name="epoch")
                self._call_hook(context, "on_fit_task_begin", attributes)
                attributes = get_attributes(epoch)
                should_stop = self._call_hook(context, "on_fit_task_end", attributes)
            return bool(callback and callback(epoch)) or should_stop

        return notify_all

    def notify_end(self) -> None:
        if self.is_observed:
            self._call_hook(self.context, "on_fit_task_end", {})

    def _call_hook(self, context: object, hook: str, attributes: Attributes | None) -> bool:
        call_hook = getattr(context, f"call_{hook}")
        return (
            call_hook(
                **self.arguments, metadata=self.metadata[hook], reconstruction_attributes=attributes
            )
            is True
        )
