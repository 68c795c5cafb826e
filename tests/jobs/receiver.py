"""A loopback server that takes webhooks, and checks them with the Standard Webhooks library."""

import base64
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(b"a secret that only the tests use").decode()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        answer = server.answers.pop(0) if server.answers else 200
        server.requests.append((self.path, dict(self.headers), body))
        with suppress(ConnectionError):
            if answer == "drip":
                self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
                while not server.over.wait(0.05):
                    self.wfile.write(b"z")
                return
            self.send_response(200 if answer == "endless" else answer)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            while answer == "endless" and not server.over.is_set():
                self.wfile.write(b"z" * 65_536)


class Receiver(ThreadingHTTPServer):
    """`answers` scripts the next replies: a status, `drip` for headers without end, or `endless` for such a body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.answers, self.requests, self.over = [], [], threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.over.set()
        self.shutdown()
        self.server_close()

    @property
    def messages(self):
        return [Webhook(SECRET).verify(body, headers) for _, headers, body in self.requests]

    @property
    def ids(self):
        return [headers["webhook-id"] for _, headers, _ in self.requests]
