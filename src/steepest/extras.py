"""Checks for the optional dependencies of reports, exports and Dask clusters."""

import json
from importlib.util import find_spec
lazy from importlib import metadata

from steepest.errors import MissingExtraError

EXTRAS = {"dask": "dask", "onnx": "export", "sqlglot": "export"}  # by the first required module


def require_modules(feature: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        instruction = _format_install_command(EXTRAS.get(modules[0], "report"))
        raise MissingExtraError(f"{feature} needs {' and '.join(missing)}. {instruction}")


def _format_install_command(extra: str) -> str:
    """Steepest is not on PyPI, so the command names the origin of this installation."""
    origin = json.loads(metadata.distribution("steepest").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        url = origin["url"].replace("file:///", "file://localhost/")  # older pips require a host
        return f'Run: pip install "steepest[{extra}] @ git+{url}"'
    return f'In your clone of Steepest, run: pip install ".[{extra}]"'
