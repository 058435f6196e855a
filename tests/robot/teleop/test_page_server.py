"""The access checks of the operator page's HTTP server."""

from contextlib import closing
from http.client import HTTPConnection

import pytest

from robot_datasets import UserError
from robot_rl.http_server import LoopbackHttpServer
from robot_rl.robot.ipc.messages import TeleopInput

SAME_ORIGIN = {"Origin": "http://localhost:9"}


@pytest.fixture
def handled_requests():
    return []


@pytest.fixture
def server(handled_requests):
    def handle_request(path, body):
        handled_requests.append(TeleopInput.model_validate_json(body) if body else path)
        return "text/plain", b"ok"

    with closing(LoopbackHttpServer(handle_request, 0)) as server:
        yield server


def send_request(server: LoopbackHttpServer, method, path, body, headers):
    """Returns the HTTP status."""
    with closing(HTTPConnection("127.0.0.1", server.server_port)) as connection:
        connection.request(method, path.format(token=server.token), body, {"Host": "localhost:9", **headers})
        return connection.getresponse().status


@pytest.mark.parametrize(
    ("method", "path", "body", "headers", "expected_status"),
    [
        ("GET", "/{token}/", None, {}, 200),
        ("POST", "/{token}/input", "{}", SAME_ORIGIN, 200),
        ("GET", "/", None, {}, 403),
        ("POST", "/{token}x/input", "{}", SAME_ORIGIN, 403),
        ("POST", "/{token}/input", "{}", {}, 403),
        ("POST", "/{token}/input", "{}", {"Origin": "http://localhost:10"}, 403),
        ("GET", "/{token}/", None, {"Origin": "null"}, 403),
        ("POST", "/{token}/input", "{}", {"Host": "site.example", "Origin": "http://site.example"}, 403),
        ("POST", "/{token}/input", '{"axes": [9, 0, 0, 0, 0, 0]}', SAME_ORIGIN, 400),
        ("POST", "/{token}/input", None, SAME_ORIGIN | {"Content-Length": "999999999"}, 400),
    ],
)
def test_server_requires_its_token_and_origin(
    server, handled_requests, method, path, body, headers, expected_status
):
    assert send_request(server, method, path, body, headers) == expected_status
    assert len(handled_requests) == (expected_status == 200)


def test_server_binds_to_loopback(server):
    assert server.socket.getsockname()[0] == "127.0.0.1"


def test_error_names_a_port_that_is_in_use(server):
    with pytest.raises(UserError, match=f"port {server.server_port}"):
        LoopbackHttpServer(lambda path, body: None, server.server_port)
