"""One job, given to any of the tools: score each case's output on one criterion."""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.server import serve

PEERS = {"pydantic_evals": "pydantic-evals", "inspect": "Inspect", "deepeval": "DeepEval"}
PEER_SCRIPTS = Path(__file__).with_name("peers")
SHINPAN = str(Path(sys.executable).with_name("shinpan"))
CRITERION = "States only what the shop's policy supports."

_PATIENCE = 300  # seconds, after which a tool is stopped
_NO_TELEMETRY = {
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    **{f"PROMPTFOO_DISABLE_{name}": "1" for name in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")},
}
_POLICY = "Unopened goods may be returned for 30 days, and are refunded within five working days. "


@dataclass(frozen=True)
class Process:
    output: str
    seconds: float
    cpu_seconds: float
    megabytes: float


@dataclass(frozen=True)
class Measured:
    process: Process
    scored: int
    mean: float  # as a share of the scale
    requests: int
    calling_seconds: float  # from the server's first request to its last answer


def timed(command: list, folder: Path, **variables: str) -> Process:
    """Run with no keys or proxies in the environment, and with `folder` as the home."""
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8", **_NO_TELEMETRY}
    environment |= variables
    output, errors = folder / "output", folder / "errors"
    with output.open("wb") as stdout, errors.open("wb") as stderr:
        start = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=stdout, stderr=stderr)
        stopper = threading.Timer(_PATIENCE, process.kill)
        stopper.start()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        stopper.cancel()
    if not output.stat().st_size:
        sys.exit(f"{command} printed nothing:\n{errors.read_text('utf-8')[-3000:]}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Process(output.read_text("utf-8"), time.monotonic() - start, cpu_seconds, usage.ru_maxrss / 1024)


def case(number: int) -> dict[str, str]:
    return {
        "id": str(number),
        "input": f"{_POLICY * 4}\nI sent back order no. {number} last week. When will I get my money?",
        "output": f"Thank you for asking about {number}. We refund within five working days of receiving the "
        "goods, to the card that you paid with. You will get an email as soon as it is done.",
    }


@dataclass(frozen=True)
class Bench:
    server: str
    peers_python: Path
    checkout: Path | None = None  # another version of shinpan, to be measured in place of this one

    def shinpan(self, folder: Path, *arguments: str) -> Process:
        variables = {"PYTHONPATH": str(self.checkout.absolute() / "src")} if self.checkout else {}
        return timed([SHINPAN, *arguments], folder, **variables)

    def run(self, tool: str, scenario: str, calls: int, *, concurrency=64, timeout=60, **suite) -> Measured:
        """`suite` holds further keys for shinpan."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            url = f"{self.server}/{tool}/{scenario}/{folder.name}"
            judge = {"base_url": url, "concurrency": concurrency, "timeout": timeout}
            if tool == "shinpan":
                process, scored, mean = _run_shinpan(self, folder, calls, judge, suite)
            else:
                python = sys.executable if tool == "bare" else self.peers_python
                process, scored, mean = _run_script(folder, calls, judge, [python, script_of(tool)])
        return Measured(process, scored, mean, **seen_by_server(url))

    @property
    def promptfoo(self) -> Path:
        return self.peers_python.parents[1] / "node_modules/.bin/promptfoo"


def seen_by_server(url: str) -> dict:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as seen:
        return json.load(seen)


def script_of(tool: str) -> Path:
    return PEER_SCRIPTS / f"{tool}_job.py"


def write_suite(folder: Path, calls: int, judge: dict, more: dict) -> None:
    with (folder / "cases.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(case(number)) + "\n" for number in range(calls))
    criteria = [{"name": "accuracy", "description": CRITERION}]
    suite = {"data": "cases.jsonl", "criteria": criteria, "judge": {"model": "openai:judge", **judge}, **more}
    (folder / "suite.yaml").write_text(json.dumps(suite), encoding="utf-8")


def _run_shinpan(
    bench: Bench, folder: Path, calls: int, judge: dict, more: dict
) -> tuple[Process, int, float]:
    write_suite(folder, calls, judge, more)
    process = bench.shinpan(folder, "run", "suite.yaml", "--json")
    summary = json.loads(process.output)["systems"][0]
    return process, summary["n"], (summary["mean"] - 1) / 4


def _run_script(folder: Path, calls: int, judge: dict, command: list) -> tuple[Process, int, float]:
    job = {"criterion": CRITERION, "cases": [case(number) for number in range(calls)], **judge}
    (folder / "job.json").write_text(json.dumps(job), encoding="utf-8")
    process = timed([*command, "job.json"], folder)
    scores = json.loads(process.output.splitlines()[-1])
    return process, len(scores), sum(scores) / max(1, len(scores))


@contextmanager
def open_bench(peers_python: Path) -> Iterator[Bench]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = multiprocessing.Process(target=serve, args=(listener,))
        server.start()
        try:
            yield Bench(f"http://127.0.0.1:{listener.getsockname()[1]}", peers_python)
        finally:
            server.kill()
