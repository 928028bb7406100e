"""The guards of a server that these tests start on a free loopback port."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest

from steepest.explore import formula_view


@pytest.fixture
def get_response(port):
    def send_request(path, method="GET", **headers):
        with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read().decode(), response.headers

    return send_request


@pytest.fixture
def get_run(get_response):
    def request_run(**settings):
        status, body, _ = get_response(f"/api/run?{urlencode(settings)}")
        return status, json.loads(body, parse_constant=pytest.fail)

    return request_run


def test_server_listens_only_on_loopback(start_server, session):
    assert start_server(session).getsockname()[0] == "127.0.0.1"


@pytest.mark.parametrize("path", ["/", "/main.js", "/api/run"])
def test_host_header_must_name_this_machine(get_response, port, path):
    for host in "localhost", f"localhost:{port}", f"127.0.0.1:{port}":
        assert get_response(path, Host=host)[0] == 200
    for host in "example.test", f"127.0.0.1.example.test:{port}", "localhost.example.test", "":
        assert get_response(path, Host=host)[:2] == (400, "Invalid host header")


def test_other_sites_may_link_to_the_page_but_not_run_fits(get_response):
    headers = {"Sec-Fetch-Site": "cross-site"}
    status, _, response_headers = get_response("/?view=formula", **headers)
    assert status == 200
    assert "default-src 'self'" in response_headers["Content-Security-Policy"]
    assert get_response("/api/run", **headers)[0] == 403
    assert get_response("/api/run", "POST")[0] == 405


def test_no_request_reads_another_file(get_response, get_run, write_file):
    path = write_file("x,y\n1,2\n3,5\n")
    for url in "/../server.py", "/%2e%2e/server.py", "/..%2fserver.py", str(path), f"/{path}":
        assert get_response(url)[0] == 404
    status, body = get_run(data=path)
    assert (status, body["error"].partition(", not")[0]) == (
        400,
        "data must be one of 'sales', 'fares'",
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 501}, "epochs must be an integer from 1 to 500"),
        ({"view": "k-means", "k": 9}, "k must be an integer from 1 to 8"),
        ({"view": "formula", "formula": "x+" * 100 + "x"}, "the page's limit is 200"),
        ({"view": "formula", "formula": "x^2 +"}, "The formula ends where it needs a number"),
        ({"view": "formula", "formula": "sni(x)"}, "no function named 'sni'"),
        ({"view": "formula", "formula": "x + y + z"}, "one or two variables"),
        ({"view": "formula", "formula": "3"}, "no variables"),
        ({"view": "formula", "formula": "log(x)", "start": -1}, "not finite at the start"),
        ({"view": "k-means", "x": "x1", "y": "x1"}, "different columns"),
        ({"learning_rate": "nan"}, "learning_rate must be a number"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"start": "1,inf"}, "start must be numbers"),
        ({"start": "1"}, "start must have 2 numbers, not 1"),
        ({"window": "0,0,0,1"}, "upper limit of window"),
        ({"view": "regresion"}, "Did you mean 'regression'?"),
        ({"rate": 1}, "no setting named 'rate'"),
    ],
)
def test_invalid_setting_gets_a_message(get_run, settings, message):
    status, body = get_run(**settings)
    assert status == 400
    assert message in body["error"]


def test_updates_are_limited(get_run):
    _, run = get_run(data="fares", batch_size=1, epochs=500)
    assert len(run["trajectory"]["gradients"]) == 33 * 60
    assert "at most 2,000 updates, so it ran 33 epochs" in run["notes"][0]


def test_slow_formula_is_stopped(get_run, monkeypatch):
    monkeypatch.setattr(formula_view, "TIMEOUT_SECONDS", -1)
    _, run = get_run(view="formula", formula="cos(x) + x/9", epochs=500)
    assert len(run["trajectory"]["gradients"]) == 1
    assert run["status"]["text"].startswith("Stopped after")


@pytest.mark.parametrize("rate", [5, 1e29])
@pytest.mark.parametrize("settings", [{}, {"batch_size": 1}, {"view": "formula"}])
def test_diverging_rate_gets_its_path_and_a_rate_that_works(get_run, settings, rate):
    status, run = get_run(learning_rate=rate, **settings)
    assert (status, run["status"]["text"][:8]) == (200, "Diverged")
    assert len(run["trajectory"]["params"]) > 1
    _, run = get_run(learning_rate=run["status"]["suggested_rate"], **settings)
    assert run["trajectory"]["values"][-1] < run["trajectory"]["values"][0] / 20
