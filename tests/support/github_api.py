"""A stand-in for GitHub's API, with its limits on statuses and comments."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest


class Api(BaseHTTPRequestHandler):
    def respond(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        query = {key: int(values[0]) for key, values in parse_qs(urlsplit(self.path).query).items()}
        start = (query["page"] - 1) * query["per_page"]
        self.respond(200, self.server.comments[start : start + query["per_page"]])

    def do_POST(self):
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
