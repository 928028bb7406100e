"""Lazy collections of partitions, and the protocol of the executors that compute them."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Protocol

type Task = Callable[..., Any]
type Arguments = tuple[object, ...]  # values, or handles from `persist_tasks`
type Consumer = Callable[[Any], object]


class Executor(Protocol):
    """A back end that stores partitions and runs tasks on them."""

    is_local: bool
    max_resident_bytes: int  # the size of the rows that a solver may materialise

    def run_tasks(self, task: Task, inputs: Iterable[Arguments], consume: Consumer) -> None:
        """Call `task` on each tuple of arguments, and pass the results to `consume` in order."""

    def persist_tasks(self, task: Task, inputs: Iterable[Arguments]) -> Sequence[object]:
        """Call `task` on each tuple of arguments, store the results and return their handles."""


class _InlineExecutor:
    is_local, max_resident_bytes = True, sys.maxsize

    def run_tasks(self, task: Task, inputs: Iterable[Arguments], consume: Consumer) -> None:
        for arguments in inputs:
            consume(task(*arguments))

    def persist_tasks(self, task: Task, inputs: Iterable[Arguments]) -> list[object]:
        return [task(*arguments) for arguments in inputs]


INLINE_EXECUTOR = _InlineExecutor()


def _return_argument[T](value: T) -> T:
    return value


@dataclass(frozen=True, eq=False)
class Partitions[T]:
    """A lazy sequence whose element i is `task(*inputs[i])`, recomputed on each use."""

    executor: Executor
    inputs: list[Arguments]
    task: Task = _return_argument

    @classmethod
    def from_values(cls, executor: Executor, values: Iterable[object]) -> Partitions[Any]:
        return cls(executor, [(value,) for value in values])

    def __len__(self) -> int:
        return len(self.inputs)

    def select_partitions(self, indices: Iterable[int]) -> Partitions[T]:
        return replace(self, inputs=[self.inputs[index] for index in indices])

    def map_partitions[R](
        self, task: Callable[..., R], *others: Partitions[Any] | Sequence[object]
    ) -> Partitions[R]:
        """Apply `task` to corresponding elements of `self` and `others`. Chained maps are fused."""
        wrap = partial(self.from_values, self.executor)
        sources = [self, *(x if isinstance(x, Partitions) else wrap(x) for x in others)]
        arities = [len(source.inputs[0]) if source.inputs else 0 for source in sources]
        spans = [slice(*ends) for ends in pairwise(accumulate(arities, initial=0))]
        steps = [(source.task, span) for source, span in zip(sources, spans, strict=True)]
        inputs = [sum(group, ()) for group in zip(*(s.inputs for s in sources), strict=True)]
        return Partitions(self.executor, inputs, partial(_run_fused, task, steps))

    def persist_results(self) -> Partitions[T]:
        """Compute and store the elements. This empties `self`, to release each input after use."""
        self.inputs.reverse()
        inputs = (self.inputs.pop() for _ in range(len(self)))
        return self.from_values(self.executor, self.executor.persist_tasks(self.task, inputs))

    def for_each(self, consume: Callable[[T], object]) -> None:
        self.executor.run_tasks(self.task, self.inputs, consume)

    def gather_results(self) -> list[T]:
        values: list[T] = []
        self.for_each(values.append)
        return values


def _run_fused(task: Task, steps: list[tuple[Task, slice]], *arguments: object) -> object:
    return task(*(step(*arguments[span]) for step, span in steps))


class SumAccumulator(list[Any]):
    """The elementwise sum of lists of terms. Terms that are lists are concatenated."""

    def add_terms(self, terms: list[Any]) -> None:
        if not self:
            return self.extend(terms)
        for index, term in enumerate(terms):
            self[index] += term
