from contextlib import ExitStack
from threading import Thread

import pytest

from steepest.explore.server import bind_socket, create_server
from steepest.explore.session import Session


@pytest.fixture(scope="module")
def start_server():
    """Serve a session from a thread until the module's tests end. Returns the listening socket."""
    with ExitStack() as cleanup:

        def serve_session(session):
            listener, server = cleanup.enter_context(bind_socket(0)), create_server(session)
            thread = Thread(target=server.run, args=([listener],))
            thread.start()
            cleanup.callback(thread.join)
            cleanup.callback(setattr, server, "should_exit", True)
            return listener

        yield serve_session


@pytest.fixture(scope="module")
def session():
    return Session()


@pytest.fixture(scope="module")
def port(start_server, session):
    return start_server(session).getsockname()[1]
