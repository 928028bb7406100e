"""The HTTP server of the live page. It is reachable only from this machine."""

import mimetypes
import socket
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from steepest.explore.session import Session

HOST = "127.0.0.1"
STATIC_DIRECTORY = Path(__file__).with_name("static")
MAX_CONNECTIONS = 64
HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; base-uri 'none'; frame-ancestors 'none'"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Cache-Control", "no-cache"),
]
JSON_ENCODER = msgspec.json.Encoder(enc_hook=lambda array: array.tolist())


def bind_socket(port: int) -> socket.socket:
    """Listen on the loopback interface. With `port` 0, the system chooses a free port."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise ValueError(
            f"port {port} is in use or reserved. Give another --port, or --port 0 for a free one."
        ) from error
    # asyncio disables Nagle's algorithm, which delays a response by 40 ms, only for IPPROTO_TCP.
    return socket.socket(proto=socket.IPPROTO_TCP, fileno=listener.detach())


def create_server(session: Session) -> uvicorn.Server:
    """Return a server, to be started with `run([listener])`."""
    mimetypes.add_type("text/javascript", ".js")  # the Windows registry may have another type
    routes = [
        _create_route("/api/choices", lambda _: session.describe_choices()),
        _create_route("/api/run", session.compute_run),
        _create_route("/api/surface", session.compute_surface),
        Mount("/", StaticFiles(directory=STATIC_DIRECTORY, html=True)),
    ]
    # The Host check defeats DNS rebinding, by which another site could read the user's rows.
    host_check = Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
    config = uvicorn.Config(
        Starlette(routes=routes, middleware=[host_check]),
        headers=HEADERS,
        limit_concurrency=MAX_CONNECTIONS,
        log_config=None,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
    )
    return uvicorn.Server(config)


def _create_route(path: str, compute: Callable[[Mapping[str, str]], object]) -> Route:
    # The coroutine never yields, so that at most one solver runs at a time.
    async def handle_request(request: Request) -> Response:
        if request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            return _create_response({"error": "Another site made this request."}, 403)
        try:
            return _create_response(compute(request.query_params))
        except ValueError as error:
            return _create_response({"error": str(error)}, 400)

    return Route(path, handle_request)


def _create_response(content: object, status: int = 200) -> Response:
    return Response(JSON_ENCODER.encode(content), status, media_type="application/json")
