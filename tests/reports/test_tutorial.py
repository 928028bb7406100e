import ast
import re
from base64 import b64decode
from pathlib import Path

import nbformat
import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted(ROOT.glob("tutorial/*.ipynb"))
NUMBER = re.compile(r"-?\d+(?:\.(\d*))?(?:e([-+]\d+))?")
MAX_IMAGE_BYTES = 80_000
REFRESH_ADVICE = "Check the notebook's text, and run python tutorial/refresh.py."


def execute_cell(source, namespace):
    """Return the cell's number of figures. A kernel for each notebook would double the time."""
    module = ast.parse(source)
    last = module.body.pop() if isinstance(module.body[-1], ast.Expr) else None
    exec(compile(module, "<cell>", "exec"), namespace)
    namespace["_"] = last and eval(ast.unparse(last), namespace)  # keeps an animation alive
    for number in (numbers := pyplot.get_fignums()):
        pyplot.figure(number).draw_without_rendering()
    pyplot.close("all")
    return len(numbers)


def assert_same_text(actual, stored):
    """A number's last digit may depend on the processor."""
    assert NUMBER.sub("#", actual).split() == NUMBER.sub("#", stored).split(), REFRESH_ADVICE
    for a, b in zip(NUMBER.finditer(actual), NUMBER.finditer(stored), strict=True):
        tolerance = 1.5 * 10.0 ** (int(b[2] or 0) - len(b[1])) if b[1] else 0
        assert float(a[0]) == pytest.approx(float(b[0]), abs=tolerance), REFRESH_ADVICE


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_passes_its_assertions_and_stores_its_current_outputs(path, monkeypatch, capsys):
    monkeypatch.chdir(path.parent)
    pyplot.close("all")
    namespace = {}
    for cell in nbformat.read(path, 4).cells:
        if cell.cell_type == "code":
            figure_count = execute_cell(cell.source, namespace)
            stored = "".join(output.get("text", "") for output in cell.outputs)
            assert_same_text(capsys.readouterr().out, stored)
            assert figure_count == sum("data" in output for output in cell.outputs), REFRESH_ADVICE


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_has_checked_answers_valid_links_and_small_outputs(path):
    notebook = nbformat.read(path, 4)
    text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    exercises = re.findall(r"^\d\. ", text.partition("## Exercises")[2], re.MULTILINE)
    answers = [cell for cell in notebook.cells if cell.metadata.get("tags") == ["answer"]]
    assert len(exercises) == sum("assert " in cell.source for cell in answers) > 0
    assert all((path.parent / link).exists() for link in re.findall(r"\]\(([^)]+)\)", text))
    assert f"({path.name})" in (path.parent / "README.md").read_text("utf-8")
    for cell in notebook.cells:
        assert set(cell.metadata) <= {"tags"}
        for output in cell.get("outputs", []):
            if output.get("name") != "stdout":
                assert list(output.data) == ["image/png"]
                assert len(b64decode(output.data["image/png"])) < MAX_IMAGE_BYTES


@pytest.mark.parametrize("page", ["pictures", "spreadsheet"])
def test_documented_example_prints_its_comments_and_writes_its_files(
    page, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall("```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    exec(code, {})
    pyplot.close("all")
    assert capsys.readouterr().out.splitlines() == re.findall("  # (.*)", code)
    assert [path.name for path in tmp_path.iterdir()] == re.findall(r'"(\w+\.\w+)"', code)
