"""Jobs that run a whole Python process."""

import compileall
import subprocess
import sys
from functools import cache, partial
from importlib.util import find_spec


def run_python(*arguments, python=sys.executable, environment=None):
    """Return the process's stdout. A failure's exception includes its stderr."""
    command = [python, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    if process.returncode:
        raise RuntimeError(f"{command} exited with {process.returncode}:\n{process.stderr}")
    return process.stdout


@cache
def _compile_bytecode():
    """An installed package has bytecode, as the peers do, but a source tree may not."""
    compileall.compile_dir(find_spec("steepest").submodule_search_locations[0], quiet=1)


def create_cli_job(*arguments):
    _compile_bytecode()
    return partial(run_python, "-m", "steepest", *arguments)


def create_script_job(script, *arguments, **options):
    return partial(run_python, "-c", script, *arguments, **options)
