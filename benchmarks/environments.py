"""Create the virtual environments and export revisions, with the standard library only."""

import hashlib
import io
import os
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import ROOT

CACHE_DIRECTORY = Path(
    os.environ.get("STEEPEST_BENCHMARK_CACHE", ROOT / ".benchmark_cache")
).resolve()
INTERPRETER_PATH = "Scripts/python.exe" if os.name == "nt" else "bin/python"
MAIN_PYTHON = CACHE_DIRECTORY / "main" / INTERPRETER_PATH
PEER_PYTHON = CACHE_DIRECTORY / "py312" / INTERPRETER_PATH
PATH_PEER_PYTHON = CACHE_DIRECTORY / "paths312" / INTERPRETER_PATH
# These restrict OpenBLAS to an older processor's kernels, which would slow the peers.
BLAS_OVERRIDES = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"


def log_message(message):
    print(message, file=sys.stderr, flush=True)


def build_process_environment(project_directory=ROOT):
    """Return environment variables that import Steepest from `project_directory`."""
    variables = {name: value for name, value in os.environ.items() if name not in BLAS_OVERRIDES}
    return variables | {"PYTHONPATH": f"{project_directory / 'src'}{os.pathsep}{ROOT}"}


def _create_environment(python, base_python):
    if not python.exists():
        log_message(f"Creating {python.parents[1]}")
        # pyenv's shim runs python3.12 only if that version is selected.
        variables = os.environ | {"PYENV_VERSION": "3.12"}
        subprocess.run([base_python, "-m", "venv", python.parents[1]], check=True, env=variables)


def _install_requirements(python, requirements, cache_key=""):
    """Run pip, unless it has already succeeded with the same `requirements` and `cache_key`."""
    digest = hashlib.sha256(repr((requirements, cache_key)).encode()).hexdigest()[:16]
    marker = python.parents[1] / f"installed-{digest}"
    if not marker.exists():
        log_message(f"Installing {' '.join(requirements)}")
        command = [python, "-m", "pip", "install", "--quiet", "--prefer-binary", *requirements]
        subprocess.run(command, check=True, stdout=sys.stderr)
        marker.touch()


def _install_peers(python, file_name):
    """Install the peers together, or separately if that fails, so that one cannot block others."""
    lines = (ROOT / "benchmarks" / file_name).read_text("utf-8").splitlines()
    requirements = [text for line in lines if (text := line.partition("#")[0].strip())]
    try:
        _install_requirements(python, requirements)
    except subprocess.CalledProcessError:
        for requirement in requirements:
            try:
                _install_requirements(python, [requirement])
            except subprocess.CalledProcessError:
                log_message(f"WARNING: pip could not install {requirement} for {python}.")


def set_up_main_environment():
    _create_environment(MAIN_PYTHON, sys.executable)
    requirements = ["--editable", f"{ROOT}[all]", "pandas", "pillow", "polars"]
    _install_requirements(MAIN_PYTHON, requirements, (ROOT / "pyproject.toml").read_text("utf-8"))


def set_up_peers(base_python):
    """Install every peer. `base_python` is the Python 3.12 interpreter."""
    _install_peers(MAIN_PYTHON, "requirements.txt")
    try:
        _create_environment(PEER_PYTHON, base_python)
        _create_environment(PATH_PEER_PYTHON, base_python)
    except (OSError, subprocess.CalledProcessError) as error:
        log_message(f"WARNING: --peer-python {base_python} cannot create an environment: {error}")
    else:
        _install_peers(PEER_PYTHON, "requirements-py312.txt")
        _install_peers(PATH_PEER_PYTHON, "requirements-paths.txt")


def set_up_revision(revision):
    """Export a Git revision and install its dependencies. Return its directory.

    The directory is reused by later runs, and so is the Numba cache inside it.
    """
    git = "git", "-C", ROOT
    command = [*git, "rev-parse", "--verify", f"{revision}^{{commit}}"]
    commit = subprocess.check_output(command, text=True).strip()
    directory = CACHE_DIRECTORY / f"revision-{commit[:12]}"
    if not directory.exists():
        content = subprocess.check_output([*git, "archive", commit, "src", "pyproject.toml"])
        with (
            TemporaryDirectory(dir=CACHE_DIRECTORY) as temporary_directory,
            tarfile.open(fileobj=io.BytesIO(content)) as archive,
        ):
            archive.extractall(temporary_path := Path(temporary_directory, "export"))
            temporary_path.rename(directory)
    project = tomllib.loads((directory / "pyproject.toml").read_text("utf-8"))["project"]
    _install_requirements(MAIN_PYTHON, project["dependencies"])
    return directory
