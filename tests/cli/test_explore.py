import re
import socket

import pytest

from steepest.explore import session as session_module


@pytest.fixture
def explore(steepest, monkeypatch):
    """Run the command, which stops as if by Ctrl+C once it serves. The result has its `session`."""
    sessions = []

    def record_session(session):
        sessions.append(session)
        raise KeyboardInterrupt

    monkeypatch.setattr("steepest.cli.explore.create_server", record_session)
    monkeypatch.setattr(session_module, "OPTIMIZER_NAMES", ())  # each compiles for seconds

    def run_command(*arguments):
        result = steepest("explore", *arguments, *["--port", 0] * ("--port" not in arguments))
        result.session = sessions[-1] if sessions else None
        return result

    return run_command


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], {"view": "regression", "data": "sales"}),
        (["-x^2"], {"view": "formula", "formula": "-x^2"}),
        (["x/2.5"], {"view": "formula", "formula": "x/2.5"}),
        (["FILE"], {"view": "k-means", "data": "file", "x": "a", "y": "b"}),
        (["FILE", "--target", "c", "--ignore", "a"], {"view": "regression", "x": "b"}),
        (["FILE", "--target", "c", "--task", "classification"], {"positive_class": "3"}),
    ],
)
def test_arguments_select_the_default_view(explore, write_file, arguments, expected):
    path = write_file("a,b,c\n1,5,1\n2,3,2\n4,4,3\n5,1,1\n7,2,2\n8,6,3\n")
    result = explore(*(path if argument == "FILE" else argument for argument in arguments))
    assert result.status == 0
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\n", result.out)
    path.unlink()  # the file is read only at the start
    assert result.session.compute_run({}).settings.items() >= expected.items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "missing.csv"),
        (["x^"], "The formula ends"),
        (["--target", "y"], "need a FILE"),
        (["FILE", "--task", "regression"], "--task needs --target"),
        (["FILE", "--target", "kind", "--task", "other"], "--task must be"),
        (["FILE", "--target", "kind"], "two numeric columns beside the target"),
    ],
)
def test_invalid_arguments_are_reported(explore, write_file, arguments, message):
    path = write_file("a,kind\n1,u\n2,v\n4,u\n5,v\n")
    result = explore(*(path if argument == "FILE" else argument for argument in arguments))
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_port_in_use_is_reported(explore):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = explore("--port", listener.getsockname()[1])
    assert result.status == 2
    assert "--port 0" in result.err
