"""An HTTP server for pages that can move a robot or modify data.

It listens on loopback only. Every path starts with a secret token, which excludes the machine's other users.
Checks of the Host and Origin headers exclude other sites that are open in the same browser.
"""

import secrets
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any

from robot_datasets.errors import ArgumentError

HttpResponse = tuple[str, bytes]  # the content type and the content
# Takes the path after the token, and the body of a POST or None for a GET. Returns None for 404.
RequestRouter = Callable[[str, bytes | None], HttpResponse | None]

# The filename and content type for each path.
STATIC_FILES = {
    "": ("index.html", "text/html"),
    "page.js": ("page.js", "text/javascript"),
    "page.css": ("page.css", "text/css"),
}
MAX_BODY_BYTES = 16 * 1024
SHUTDOWN_POLL_SECONDS = 0.1
LOOPBACK_ADDRESS = "127.0.0.1"
ALLOWED_HOSTS = (LOOPBACK_ADDRESS, "localhost")
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def read_static_file(package: str, path: str) -> HttpResponse | None:
    """Return a file from the `page` directory of `package`, or None if `path` is not in STATIC_FILES."""
    if path not in STATIC_FILES:
        return None
    filename, content_type = STATIC_FILES[path]
    return f"{content_type}; charset=utf-8", (files(package) / "page" / filename).read_bytes()


class LoopbackHttpServer(ThreadingHTTPServer):
    """Serves from background threads until it is closed. A ValueError from the router gives status 400."""

    def __init__(self, router: RequestRouter, port: int) -> None:
        try:
            super().__init__((LOOPBACK_ADDRESS, port), _RequestHandler)
        except (OSError, OverflowError) as error:
            raise ArgumentError(
                f"The HTTP server cannot listen on port {port}: {error}. Choose another port."
            ) from None
        self.route_request = router
        self.token = secrets.token_urlsafe(18)
        self.url = f"http://{LOOPBACK_ADDRESS}:{self.server_port}/{self.token}/"
        threading.Thread(target=self.serve_forever, args=(SHUTDOWN_POLL_SECONDS,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    server: LoopbackHttpServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # it delays each small response by 40 ms
    timeout = 10

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # the browser tab was closed
            self.close_connection = True

    def do_GET(self) -> None:
        self._serve_request(is_post=False)

    def do_POST(self) -> None:
        self._serve_request(is_post=True)

    def log_message(self, format: str, *args: Any) -> None:
        pass  # every line would contain the token

    def _serve_request(self, is_post: bool) -> None:
        path_without_query = self.path.partition("?")[0]
        token, _, path = path_without_query.removeprefix("/").partition("/")
        is_token_valid = secrets.compare_digest(token.encode(), self.server.token.encode())
        if not (is_token_valid and self._has_trusted_origin(is_post)):
            self.send_error(HTTPStatus.FORBIDDEN, explain="Open the URL that the program printed")
            return
        try:
            body = self._read_body()
            response = self.server.route_request(path, body if is_post else None)
        except ValueError:
            self.send_error(HTTPStatus.BAD_REQUEST)
            return
        if response is None:
            self._send_content(HTTPStatus.NOT_FOUND, "text/plain", b"")
        else:
            self._send_content(HTTPStatus.OK, *response)

    def _has_trusted_origin(self, is_post: bool) -> bool:
        host = self.headers.get("Host", "")
        # Any port is allowed, because an SSH tunnel may change it.
        if host.partition(":")[0] not in ALLOWED_HOSTS:
            return False
        origin = self.headers.get("Origin")
        if not origin:
            return not is_post  # browsers send an Origin with every POST
        return origin == f"http://{host}"

    def _read_body(self) -> bytes:
        size = int(self.headers.get("Content-Length", 0))
        if not 0 <= size <= MAX_BODY_BYTES:
            raise ValueError(f"Content-Length is {size}; the limit is {MAX_BODY_BYTES}.")
        return self.rfile.read(size)

    def _send_content(self, status: HTTPStatus, content_type: str, content: bytes) -> None:
        self.send_response(status)
        for name, value in SECURITY_HEADERS.items():
            self.send_header(name, value)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)
