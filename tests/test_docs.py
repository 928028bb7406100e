"""The examples in the manual run, and print what their comments say."""

import doctest
import inspect
import re
import runpy
import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import steepest
from steepest.cli import main
from steepest.tables.clustering import TableClusters
from steepest.tables.evaluator import Evaluation
from steepest.tables.results import TableFit

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md"))),
]


def find_code_blocks(page, *languages):
    text = (ROOT / page).read_text("utf-8")
    return re.findall(rf"```(?:{'|'.join(languages)})\n(.*?)```", text, re.DOTALL)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page, "python")])
def test_python_examples(page, clone, capsys):
    for example in find_code_blocks(page, "python"):
        exec(example, {})
        comments = re.findall(r"^print\(.*\)(?:  # (.*))?$", example, re.MULTILINE)
        printed = capsys.readouterr().out.splitlines()
        assert [
            line if item else "" for line, item in zip(printed, comments, strict=True)
        ] == comments


def find_commands(page):
    """Each `steepest` command and the lines shown below it, but for those that need a cluster."""
    text = "".join(find_code_blocks(page, "sh", "console")).replace("\\\n", "")
    matches = re.findall(
        r"^(?:\$ )?steepest (.*)\n((?:(?!steepest |\$ ).*\n)*)", text, re.MULTILINE
    )
    return [
        (command, documented) for command, documented in matches if "--scheduler" not in command
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if find_commands(page)])
def test_commands(page, clone, capsys):
    for command, documented in find_commands(page):
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(command.partition(" > ")[0]))
        assert exit_info.value.code == 0
        printed = round_numbers("".join(capsys.readouterr())).splitlines()
        expected = [
            line for line in round_numbers(documented).splitlines() if line.strip() != "..."
        ]
        assert [line for line in expected if line not in printed] == []


def round_numbers(text):
    """The last digits of a long number, or of a rounding error, depend on the processor."""
    return re.sub(r"[\d.]+e-[1-9]\d", "0", re.sub(r"(\.\d{8})\d+", r"\1", text))


def test_every_link_resolves():
    for page in PAGES:
        for link in re.findall(r"\]\(([^)]+)\)", (ROOT / page).read_text("utf-8")):
            name, _, anchor = link.partition("#")
            target = (ROOT / page).parent / name if name else ROOT / page
            assert target.exists(), f"{page}: {link}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
                assert anchor in slugs, f"{page}: {link}"


def test_every_public_name_has_a_docstring():
    public = [
        getattr(steepest, name) for name in [*steepest.__all__, "write_report", "write_workbook"]
    ]
    public += [getattr(steepest.plot, name) for name in steepest.plot.__all__]
    public += [TableFit, TableClusters, Evaluation]
    members = {
        f"{public_class.__name__}.{name}": member
        for public_class in filter(inspect.isclass, public)
        for name, member in inspect.getmembers(public_class)
        if not name.startswith("_")
        and getattr(getattr(member, "fget", member), "__module__", "").startswith("steepest")
    }
    assert len(members) > 50
    members |= {item.__name__: item for item in public}
    assert [name for name, member in members.items() if not inspect.getdoc(member)] == []


@pytest.mark.parametrize("name", ["regressor", "classifier", "kmeans"])
def test_docstring_examples(name):
    failed, attempted = doctest.testmod(import_module(f"steepest.estimators.{name}"))
    assert (failed, bool(attempted)) == (0, True)


def test_readme_gives_the_test_command_that_ci_runs():
    command = re.search(r"bash -c '(.*)'", (ROOT / ".ci" / "run").read_text())[1]
    assert f"\n{command}\n" in (ROOT / "README.md").read_text("utf-8")


def test_photo_example(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "in.png")
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "in.png"), str(tmp_path / "out.png")])
    runpy.run_path(ROOT / "examples" / "photo_colours.py", run_name="__main__")
    with Image.open(tmp_path / "out.png") as image:
        reduced = np.asarray(image.convert("RGB"), float)
    assert len(np.unique(reduced.reshape(-1, 3), axis=0)) == 64
    assert np.sqrt(np.mean((reduced - pixels) ** 2)) < 20


def test_options_page_matches_the_schema():
    page = runpy.run_path(ROOT / "docs" / "write_options_page.py")["format_page"]()
    assert (ROOT / "docs" / "options.md").read_text("utf-8") == page
