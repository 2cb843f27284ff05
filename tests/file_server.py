"""A file server on loopback, with the faults that real mirrors have."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest


class FileServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {}  # by path: the content, or an error status
        self.requests = []  # the path and the first byte asked for
        self.range_status = 206  # 200 ignores a range, and 416 refuses it
        self.cut_at = None  # the offset in the file at which the connection drops
        self.cut_after = None  # or the bytes of each response after which it does

    def handle_error(self, *_):
        """Clients hang up on purpose."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        server.requests.append((self.path, start))
        content = server.files.get(self.path, 404)
        if isinstance(content, int):
            return self.send_error(content)
        if server.range_status == 200:
            start = 0
        if start and (start >= len(content) or server.range_status == 416):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        if not content.startswith(b"<"):
            self.send_header("Content-Disposition", 'attachment; filename="file"')
        self.end_headers()
        return self.wfile.write(content[start : server.cut_at][: server.cut_after])

    def log_message(self, *_):
        pass


@contextmanager
def serving(tls=None):
    """A running `FileServer` at its `url`, which is HTTPS if an `SSLContext` is given."""
    with FileServer() as server, pytest.MonkeyPatch.context() as patch:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        patch.setenv("no_proxy", "127.0.0.1")
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
