"""A loopback web server whose routes a test sets: bytes, a status, or a function of the request."""

import hashlib
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", /, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "HEAD":  # The client would take a body for the start of its next reply.
            return
        self.wfile.write(body)
        self.server.sent[self.path] += len(body)

    def serve(self, body):
        etag = f'"{hashlib.sha256(body).hexdigest()[:16]}"'
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if self.headers.get("If-None-Match") == etag:
            self.reply(304, ETag=etag)
        elif wanted and self.server.has_ranges and self.headers.get("If-Range", etag) == etag:
            first, last = int(wanted[1]), min(int(wanted[2] or len(body)), len(body) - 1)
            self.reply(206, body[first : last + 1], ETag=etag, Content_Range=f"bytes {first}-{last}/{len(body)}")
        else:
            self.reply(200, body, ETag=etag)

    def do_GET(self):
        self.server.log.append((self.path, self.headers, self.client_address[1]))
        route = self.server.routes.get(self.path, self.server.routes.get(urlsplit(self.path).path, 404))
        if isinstance(route, bytes):
            self.serve(route)
        elif isinstance(route, int):
            self.reply(route)
        else:
            route(self)


class Site(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()
        self.reset()

    def reset(self):
        self.routes, self.log, self.sent = {}, [], Counter()
        self.has_ranges, self.RequestHandlerClass = True, Handler

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # Clients hang up on purpose.

    def add(self, path, route):
        self.routes[path] = route
        return self.url + path

    def take_requests(self):
        """The paths asked for since the last call, but for robots.txt."""
        paths = [path for path, *_ in self.log if not path.endswith("/robots.txt")]
        self.log.clear()
        return sorted(paths)


def redirect(target):
    return lambda request: request.reply(302, Location=target)
