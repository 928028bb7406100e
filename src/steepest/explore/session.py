"""What one server offers, and the dispatch of a query to its view."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import product

import numpy as np

from steepest.explore import formula_view, kmeans_view, linear_view
from steepest.explore.records import Run, Surface
from steepest.explore.settings import MAX_CLUSTERS, VIEW_NAMES, Settings, select_choice
from steepest.explore.tables import Table, create_examples
from steepest.options.optimizers import OPTIMIZER_NAMES

FILE_KEY = "file"


class Session:
    """The built-in examples, with the user's table or formula as the default."""

    def __init__(self, table: Table | None = None, formula: str | None = None) -> None:
        self.default_formula = formula or formula_view.DEFAULT_FORMULA
        self.default_view = table.views[0] if table else "formula" if formula else "regression"
        self.tables = create_examples()
        if table:
            for view in table.views:
                view_table = table.merge_target() if view == "k-means" else table
                self.tables[view] = {FILE_KEY: view_table} | self.tables[view]

    def describe_choices(self) -> dict[str, object]:
        """Return the choices that do not depend on the settings."""
        titles = {
            view: {key: table.title for key, table in tables.items()}
            for view, tables in self.tables.items()
        }
        return {"view": self.default_view, "tables": titles, "optimizers": OPTIMIZER_NAMES}

    @np.errstate(all="ignore")
    def compute_run(self, query: Mapping[str, str]) -> Run:
        settings, table = self._resolve_query(query)
        if table is None:
            run = formula_view.compute_run(settings)
        else:
            view = kmeans_view if settings.view == "k-means" else linear_view
            run = view.compute_run(settings, table)
            run.settings["data"] = settings.data
            run.notes.extend(table.notes)
        run.settings["view"] = settings.view
        unused = [name for name in query if name not in run.settings]
        run.notes.extend(f"{name} has no effect with these settings." for name in unused)
        return run

    @np.errstate(all="ignore")
    def compute_surface(self, query: Mapping[str, str]) -> Surface:
        settings, table = self._resolve_query(query)
        if settings.view == "k-means":
            raise ValueError("The k-means view has no contours.")
        if table is None:
            return formula_view.compute_surface(settings)
        return linear_view.compute_surface(settings, table)

    @contextmanager
    def warm_kernels(self) -> Iterator[None]:
        """Compile or load the default view's kernels, and then all others in the background."""
        self.compute_run({})
        with ThreadPoolExecutor(1) as pool:
            for query in _list_kernel_variants():
                pool.submit(self.compute_run, query)
            try:
                yield
            finally:
                pool.shutdown(cancel_futures=True)

    def _resolve_query(self, query: Mapping[str, str]) -> tuple[Settings, Table | None]:
        settings = Settings.from_query({"view": self.default_view, **query})
        if not (tables := self.tables.get(settings.view or "")):
            return replace(settings, formula=query.get("formula", self.default_formula)), None
        key = select_choice("data", settings.data, list(tables), next(iter(tables)))
        return replace(settings, data=key), tables[key]


def _list_kernel_variants() -> list[dict[str, str]]:
    """Return queries that together call every kernel that a request can."""
    variants = {
        "optimizer": OPTIMIZER_NAMES,
        "view": ("regression", "classification"),
        "standardize": ("on", "off"),
        "batch_size": ("1", "2", "full"),
        "epochs": ("1",),
    }
    return [
        *({"view": view} for view in VIEW_NAMES),
        {"view": "k-means", "data": "groups", "k": str(MAX_CLUSTERS)},
        *(dict(zip(variants, values, strict=True)) for values in product(*variants.values())),
    ]
