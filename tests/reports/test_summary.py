import subprocess
import sys
from dataclasses import replace

import pytest

from steepest import fit_table
from steepest.errors import StopReason
from steepest.reports.summary import build_summary


@pytest.mark.parametrize(
    ("stop_reason", "converged", "expected"),
    [
        (StopReason.CONVERGED, True, "Text."),
        (StopReason.DIVERGED, False, "Text."),
        (StopReason.CALLBACK, False, "Did not converge. Text."),
        (StopReason.EARLY_STOPPING, True, "Converged. Text."),
        (StopReason.FIXED_EPOCHS, True, "Converged. Text."),
        (StopReason.FIXED_EPOCHS, False, "Did not converge: the requested epochs"),
    ],
)
def test_status_depends_on_the_stop_reason(sales_file, stop_reason, converged, expected):
    fit = fit_table(sales_file, "Revenue_Generation")
    fit = replace(fit, stop_reason=stop_reason, converged=converged, message="Text.")
    assert build_summary(fit).status.startswith(expected)


def run_python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.mark.slow
def test_summaries_import_only_the_modules_of_their_result(sales_file):
    for arguments, unused in (
        (["minimize", "x^2", "--start", "x=1"], "steepest.tables"),
        (["fit", str(sales_file), "--target", "Product_Sell"], "steepest.functions"),
    ):
        code = (
            "import contextlib, sys; from steepest.cli import main\n"
            f"with contextlib.suppress(SystemExit): main({arguments})\n"
            "print(*sys.modules)"
        )
        modules = set(run_python(code)[-1].split())
        assert "steepest.reports.summary" in modules
        assert not modules & {unused, "matplotlib", "jinja2", "sklearn"}


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("plot", "matplotlib"),
        ("write_report", "matplotlib"),
        ("write_report", "jinja2"),
        ("write_workbook", "xlsxwriter"),
    ],
)
def test_missing_report_extra_raises_with_the_install_command(name, module):
    (message,) = run_python(
        f"import sys; sys.modules[{module!r}] = None\n"
        "import steepest; from steepest.errors import MissingExtraError\n"
        f"try: steepest.{name}\n"
        "except MissingExtraError as error: print(error)"
    )
    assert f"{name} needs {module}. " in message
    assert "pip install" in message
    assert "[report]" in message
