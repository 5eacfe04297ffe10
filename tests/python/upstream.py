"""An upstream for the proxy's tests: the files of the working directory, git repositories in it, and a few tricks.

Its arguments are http or https, and the loopback address to listen on. It prints its port.
"""

import os
import ssl
import subprocess
import sys
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        with open("requests", "a") as log:
            log.write(f"{self.command} {self.path}\n{self.headers}")
        body, (path, _, query) = self.read_body(), self.path.partition("?")
        if ".git/" in path:
            self.git(path, query, body)
        elif path.endswith("/echo"):
            self.answer(200, {"X-Echo": self.headers.get("Authorization", "")}, str(self.headers).encode() + body)
        elif path.endswith("/redirect"):
            self.answer(302, {"Location": query}, b"")
        elif path.endswith("/stream"):
            self.stream(Path(query))
        else:
            super().do_GET()

    do_POST = do_GET

    def read_body(self) -> bytes:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers.get("Transfer-Encoding") == "chunked":
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:size]
            if size == 0:
                break
        return body

    def answer(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def stream(self, gate: Path) -> None:
        """Sends a first line, and a second once the file `gate` is there."""
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
        while not gate.exists():
            time.sleep(0.02)
        self.wfile.write(b"7\r\nsecond\n\r\n0\r\n\r\n")

    def git(self, path: str, query: str, body: bytes) -> None:
        if "private" in path and "Authorization" not in self.headers:
            return self.answer(401, {}, b"")
        variables = {
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "anyone",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        printed = subprocess.check_output(["git", "http-backend"], input=body, env=os.environ | variables)
        head, _, content = printed.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.answer(int(headers.pop("Status", "200")[:3]), headers, content)


server = ThreadingHTTPServer((sys.argv[2], 0), Handler)
if sys.argv[1] == "https":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate.pem", "key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
