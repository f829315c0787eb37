"""An HTTP server on a free loopback port, for as long as a test needs one."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Reply = tuple[int, dict[str, str], bytes] | None
"""The status, headers and body, or `None` to hang up."""


@contextlib.contextmanager
def serving(answer: Callable[[str, dict[str, str], bytes], Reply]) -> Iterator[str]:
    """`answer` is given each POST's path, headers and body. This gives the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            reply = answer(
                self.path, dict(self.headers), self.rfile.read(int(self.headers["Content-Length"]))
            )
            if reply:
                status, headers, body = reply
                self.send_response(status)
                for name, value in (headers | {"Content-Length": str(len(body))}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
