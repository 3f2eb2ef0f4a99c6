import json
import sqlite3
import subprocess
import textwrap
import threading
import zlib
from contextlib import closing
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.command import shinpan_command
from tests.support.judge_server import JudgeServer
from tests.support.suites import honest


@dataclass
class Project:
    """A folder with questions, a judge that reads `quality=N`, and whatever a test writes."""

    folder: Path
    judge: JudgeServer

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def questions(self, count):
        rows = (f"q{n:03},Question {n},{n},Recorded {n} quality=4" for n in range(count))
        self.write("questions.csv", "\n".join(["id,question,number,recorded", *rows]))

    def suite(self, systems, **settings):
        settings = {
            "data": "questions.csv",
            "systems": systems,
            "criteria": [{"name": "accuracy", "description": "Is correct."}],
            "judge": self.judge.judge(),
            **({"baseline": next(iter(systems))} if len(systems) > 1 else {}),
            **settings,
        }
        return self.write("suite.yaml", json.dumps(settings))

    def command(self, verb, *arguments):
        return shinpan_command(verb, self.folder / "suite.yaml", *arguments)

    def run(self, *arguments):
        ran = self.command("run", "--json", *arguments)
        assert ran.out, ran.err
        return json.loads(ran.out)

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        done = subprocess.run(["git", *identity, *arguments], cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def commit(self):
        self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-qm", "A change")

    def stored_cases(self):
        """The store keeps them compressed, where a search of its bytes would miss a text."""
        (file,) = (self.folder / ".shinpan").glob("*.sqlite")
        with closing(sqlite3.connect(file)) as database:
            return b"".join(zlib.decompress(cases) for (cases,) in database.execute("SELECT cases FROM runs"))

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in (self.folder / ".shinpan").rglob("*") if path.is_file())


@pytest.fixture
def project(tmp_path, judge_server):
    judge_server.answer = honest
    project = Project(tmp_path / "project", judge_server)
    project.questions(40)
    project.write(".gitignore", ".shinpan/\n.env\n")
    return project


def prompted(body):
    """A model whose answers are as good as its system prompt says."""
    *instructions, question = (message["content"] for message in body["messages"])
    return f"To {question}: {' '.join(instructions)}"


@pytest.fixture
def model_server():
    with JudgeServer(prompted) as server:
        yield server


@pytest.fixture
def two_prompts(project, model_server):
    def write(old=4, new=4, keys=None, **settings):
        project.write("v1.txt", f"Old, quality={old}")
        project.write("v2.txt", f"New, quality={new}")
        systems = {
            name: model_server.judge(system_prompt=f"{name}.txt", **keys or {}) for name in ("v1", "v2")
        }
        project.suite(systems, **settings)

    return write


@pytest.fixture
def endpoint():
    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            server.seen.append((dict(self.headers), body))
            status, answer = server.answer(body, self.headers)
            content = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("content-length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Chat) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/chat"
        server.answer = lambda body, headers: (
            200,
            {"reply": {"text": f"{body} quality=4"}, "hits": ["A hit"]},
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
