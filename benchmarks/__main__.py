"""Set up the benchmark environments, then time Steepest against its peers or another revision."""

import argparse
import json
import re
import subprocess
import sys

from benchmarks import ROOT, environments
from benchmarks.groups import DOCUMENTED_GROUPS, GROUPS, GROUPS_WITHOUT_PEERS


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add_argument = parser.add_argument
    add_argument("groups", nargs="*", choices=GROUPS, help="default: all but startup")
    add_argument("--only", default="", metavar="REGEX", help="run the cases whose name matches")
    add_argument("--headline", action="store_true", help="run the headline cases")
    add_argument("--baseline", metavar="REVISION", help="compare with a Git revision, not peers")
    add_argument("--seconds", type=float, default=3, help="time per case with --baseline (3)")
    add_argument("--scale", type=float, default=1, help="size factor for generated data (1)")
    add_argument("--seed", type=int, default=2028, help="seed for generated data (2028)")
    add_argument("--peer-python", default="python3.12", metavar="PATH", help="Python 3.12")
    add_argument("--update-docs", action="store_true", help="store the results in docs/")
    options = parser.parse_args()
    if options.update_docs and (options.baseline or options.scale != 1):
        parser.error("--update-docs excludes --baseline and --scale")
    try:
        re.compile(options.only)
    except re.PatternError as error:
        parser.error(f"--only {options.only!r} is not a regular expression: {error}")
    options.groups = options.groups or list(DOCUMENTED_GROUPS)
    return options


def main():
    options = parse_options()
    try:
        environments.set_up_main_environment()
        if options.baseline:
            options.baseline_directory = str(environments.set_up_revision(options.baseline))
        elif set(options.groups) - set(GROUPS_WITHOUT_PEERS):
            environments.set_up_peers(options.peer_python)
    except subprocess.CalledProcessError as error:
        sys.exit(f"Setup failed: {' '.join(map(str, error.cmd))} exited with {error.returncode}.")
    command = [environments.MAIN_PYTHON, "-m", "benchmarks.runner", json.dumps(vars(options))]
    sys.exit(subprocess.call(command, cwd=ROOT, env=environments.build_process_environment()))


if __name__ == "__main__":
    main()
