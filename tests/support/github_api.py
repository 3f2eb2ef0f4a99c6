"""A stand-in for GitHub's API, with its limits on statuses and comments, and for its git server."""

import base64
import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

GIT_CREDENTIALS = "basic " + base64.b64encode(b"x-access-token:can-write").decode()


class Api(BaseHTTPRequestHandler):
    def respond(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def serve_git(self):
        """Serve a private repository. Like GitHub, refuse a second Authorization header."""
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get_all("Authorization") != [GIT_CREDENTIALS]:
            return self.respond(401, {})
        address = urlsplit(self.path)
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.repository),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "PATH_INFO": address.path.removeprefix("/team/app"),
            "QUERY_STRING": address.query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=variables, capture_output=True)
        return self.wfile.write(b"HTTP/1.0 200 OK\r\n" + done.stdout)

    def do_GET(self):
        if self.path.startswith("/team/app/"):
            return self.serve_git()
        query = {key: int(values[0]) for key, values in parse_qs(urlsplit(self.path).query).items()}
        start = (query["page"] - 1) * query["per_page"]
        return self.respond(200, self.server.comments[start : start + query["per_page"]])

    def do_POST(self):
        if self.path.startswith("/team/app/"):
            return self.serve_git()
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        description = body.get("description", "")
        if self.headers["Authorization"] != "Bearer can-write":
            return self.respond(403, {"message": "Resource not accessible by integration"})
        if (
            len(description) > 140
            or re.search("[^\0-\uffff]", description)
            or len(body.get("body", "")) > 65536
        ):
            return self.respond(422, {"message": "Validation Failed"})
        if "/statuses/" in self.path:
            self.server.statuses.append({"path": self.path, **body})
        elif self.command == "PATCH":
            self.server.comments[int(self.path.rsplit("/")[-1])].update(body)
        else:
            self.server.comments.append({"id": len(self.server.comments), **body})
        return self.respond(201, {})

    do_PATCH = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def github():
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.statuses = []
        server.comments = [{"id": number, "body": "Looks fine."} for number in range(150)]
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()
