"""Each part measures something and yields rows: the figure, its value and its target."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed import server
from benchmarks.speed.jobs import PEERS, Bench, timed, write_suite
from benchmarks.speed.two_prompts import compare_prompts

Rows = Iterator[tuple[str, str, str]]


def target(words: str, met: bool) -> str:
    return f"{words}: {'met' if met else 'MISSED'}"


def cpu_per_call(bench: Bench, tool: str, scenario: str, calls: int, **suite) -> float:
    """Milliseconds for each further call, so starting up does not count."""
    few, many = (bench.run(tool, scenario, count, **suite) for count in (50, 50 + calls))
    assert tool == "bare" or many.scored == many.requests == 50 + calls, many
    return (many.process.cpu_seconds - few.process.cpu_seconds) / calls * 1000


def cpu(bench: Bench) -> Rows:
    calls = {"pydantic_evals": 1500, "inspect": 400, "deepeval": 200}
    peers = {tool: cpu_per_call(bench, tool, "fast", count) for tool, count in calls.items()}
    ours, limit = cpu_per_call(bench, "shinpan", "fast", 20_000), peers["pydantic_evals"] / 20
    yield "CPU per further call: shinpan", f"{ours:.2f} ms", target(f"at most {limit:.2f} ms", ours <= limit)
    for tool, name in PEERS.items():
        yield f"CPU per further call: {name}", f"{peers[tool]:.1f} ms", ""
    yield "CPU per further call: bare aiohttp", f"{cpu_per_call(bench, 'bare', 'fast', 20_000):.2f} ms", ""


def logprobs(bench: Bench) -> Rows:
    ours, bare = (cpu_per_call(bench, tool, "logprobs", 5000) for tool in ("shinpan", "bare"))
    goal = target(f"at most {2 * bare:.2f} ms", ours <= 2 * bare)
    yield "With 20 logprobs per token: shinpan", f"{ours:.2f} ms", goal
    yield "With 20 logprobs per token: fetching and decoding only", f"{bare:.2f} ms", ""


def faults(bench: Bench) -> Rows:
    calls = 100
    good = [server.true_score(case) for case in range(calls) if case % 20 not in server.LASTING_FAULTS]
    right = sum(good) / len(good)
    for tool, name in {"shinpan": "shinpan", **PEERS}.items():
        run = bench.run(tool, "faults", calls, concurrency=16, timeout=3)
        value = (
            f"{run.scored} scored, mean {run.mean:.3f}, {run.requests} requests, {run.process.seconds:.0f} s"
        )
        exact = run.scored == len(good) and abs(run.mean - right) < 1e-6
        yield f"All faults together: {name}", value, target(f"{len(good)} scored, mean {right:.3f}", exact)


def throughput(bench: Bench) -> Rows:
    run = bench.run("shinpan", "slow", 256 * 20, concurrency=256)
    share = run.scored / run.calling_seconds / (256 / server.SLOW_SECONDS)
    goal = target("at least 90%", share >= 0.9)
    yield "Throughput at concurrency 256 and 500 ms latency", f"{share:.0%} of the ideal", goal


def limited(bench: Bench) -> Rows:
    calls = 2000
    run = bench.run("shinpan", "limited", calls)
    share = run.scored / run.calling_seconds / server.LIMIT
    value = (
        f"{share:.0%} of its limit, {calls - run.scored} missing, {run.requests / calls - 1:.2f} 429s a call"
    )
    goal = target("at least 85%, none missing", share >= 0.85 and run.scored == calls)
    yield "Throughput against a rate-limited server", value, goal


def scale(bench: Bench) -> Rows:
    small, large = (bench.run("shinpan", "fast", calls) for calls in (10_000, 100_000))
    megabytes = large.process.megabytes
    yield "100,000 calls: memory", f"{megabytes:.0f} MB", target("under 500 MB", megabytes < 500)
    before, after = (run.calling_seconds / run.scored * 1000 for run in (small, large))
    goal = target(f"within a tenth of the {before:.2f} ms at 10,000", after <= before * 1.1)
    yield "100,000 calls: time per call", f"{after:.2f} ms", goal


_WRITE_JUDGMENTS = """
import numpy as np, polars as pl
row = np.arange(1_000_000)
pl.DataFrame({
    "id": row // 8, "system": np.array(["old", "new"])[row % 2], "judge": "judge",
    "criterion": np.array(["accuracy", "brevity", "coverage", "tone"])[row // 2 % 4],
    "score": np.random.default_rng(0).uniform(1, 5, len(row)).round(3),
}).write_ndjson("judgments.jsonl")
"""


def analyze(bench: Bench) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        # In another process, because a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, "-c", _WRITE_JUDGMENTS], cwd=folder, check=True)
        run = bench.shinpan(Path(folder), "analyze", "judgments.jsonl", "--baseline", "old", "--json")
    assert json.loads(run.output)["cases"]["judged"] == 125_000
    value = f"{run.seconds:.1f} s ({run.cpu_seconds:.1f} s of CPU), {run.megabytes:.0f} MB"
    goal = target("under 10 s and 1.5 GB", run.seconds < 10 and run.megabytes < 1500)
    yield "`analyze` on 1,000,000 judgments", value, goal


def rerun(bench: Bench) -> Rows:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_suite(folder, 100, {"base_url": f"{bench.server}/shinpan/fast/{folder.name}"}, {})
        _, *again = (bench.shinpan(folder, "run", "suite.yaml", "--json") for _ in range(10))
    assert all(json.loads(each.output)["usage"]["calls"] == 0 for each in again)
    yield "A rerun of 100 stored cases", f"{statistics.median(each.seconds for each in again):.2f} s", ""


def start(bench: Bench) -> Rows:
    programs = [bench.peers_python.with_name(name) for name in ("inspect", "deepeval")]
    with tempfile.TemporaryDirectory() as folder:
        ours = min(bench.shinpan(Path(folder), "--help").seconds for _ in range(3))
        peers = [min(timed([each, "--help"], Path(folder)).seconds for _ in range(3)) for each in programs]
    yield "`shinpan --help`", f"{ours:.2f} s", target("under 0.3 s", ours < 0.3)
    yield "`inspect --help` and `deepeval --help`", " and ".join(f"{seconds:.1f} s" for seconds in peers), ""


def ray(bench: Bench) -> Rows:
    for workers in (1, 2):
        run = bench.run("shinpan", "fast", 5000, executor="ray", ray={"workers": workers})
        yield (
            f"Ray with {workers} of its workers",
            f"{run.scored / run.calling_seconds:.0f} calls a second",
            "",
        )
    driver = cpu_per_call(bench, "shinpan", "fast", 5000, executor="ray")
    yield "Ray: the driver's CPU per further call", f"{driver:.2f} ms", ""


def promptfoo(bench: Bench) -> Rows:
    jobs = {"A clear loss": (server.WORSE_PROMPT, True), "A harmless change": ("Answer kindly.", False)}
    for job, (prompt, stop_early) in jobs.items():
        runs = {
            tool: compare_prompts(bench, tool, prompt, stop_early=stop_early)
            for tool in ("shinpan", "promptfoo")
        }
        ours, theirs = runs.values()
        goal = target("no more wall time", ours.process.seconds <= theirs.process.seconds)
        if stop_early:
            goal = target("a fifth of the calls", 5 * ours.calls <= theirs.calls)
        for tool, run in runs.items():
            spent = f"{run.calls} calls, {run.process.seconds:.1f} s, {run.process.cpu_seconds:.1f} s of CPU"
            yield f"{job}: {tool}", f"{spent}; {run.result}", goal if run is ours else ""


PARTS = {
    part.__name__: part
    for part in (cpu, logprobs, faults, throughput, limited, scale, analyze, rerun, start, ray, promptfoo)
}
WITH_PEERS = {"cpu", "faults", "start"}
