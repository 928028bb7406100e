from types import SimpleNamespace

import pytest

from steepest.cli import main
from steepest.cli.compiling import CompilingNotice


@pytest.fixture
def steepest(capsys, monkeypatch):
    """Runs the command in this process."""
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    # Whether a kernel compiles depends on the tests that ran before.
    monkeypatch.setattr(CompilingNotice, "on_start", lambda self, event: None)

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit_info.value.code, out=out, err=err)

    return run_command
