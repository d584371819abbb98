"""A package index on loopback, that can be told to misbehave."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Mirror(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests = {}, []
        self.cuts = self.errors = 0
        self.ranges, self.retry_after = True, None
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.env = {"PIP_INDEX_URL": f"{self.url}/simple", "PIP_CONFIG_FILE": "/dev/null"}

    def add(self, name, data):
        self.files[name] = data
        return hashlib.sha256(data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def answer(self, status, body, sent=None):
        self.send_response(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        if status == 503 and self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        self.wfile.write(body[:sent] if self.command == "GET" else b"")

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        mirror, name = self.server, self.path.strip("/").rpartition("/")[2]
        mirror.requests.append((name, self.headers["Range"]))
        if self.path.startswith("/simple/"):
            links = "".join(
                f'<a href="/files/{file}#sha256={hashlib.sha256(data).hexdigest()}">{file}</a>'
                for file, data in mirror.files.items()
                if file.startswith(f"{name.replace('-', '_')}-")
            )
            return self.answer(200 if links else 404, links.encode())
        if name not in mirror.files:
            return self.answer(404, b"")
        if mirror.errors:
            mirror.errors -= 1
            return self.answer(503, b"")
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and mirror.ranges else 0
        body, cut = mirror.files[name][start:], mirror.cuts > 0
        mirror.cuts -= cut
        return self.answer(206 if start else 200, body, len(body) // 2 if cut else None)


@contextmanager
def serving(tls=None):
    with Mirror(tls) as mirror:
        threading.Thread(target=mirror.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield mirror
        finally:
            mirror.shutdown()
