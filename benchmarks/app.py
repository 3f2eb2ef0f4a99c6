"""How long the app's screens take to open, with 10,000 cases and 300 runs: python -m benchmarks.app"""

import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.table import Table

import shinpan
from benchmarks.report import (
    CASES,
    open_screen,
    prose,
    search_key,
    seconds,
    wait_until_drawn,
    wait_until_read,
)
from shinpan.store import Store
from tests.support.browser import chromium
from tests.support.judge_server import JudgeServer, fitting

RUNS = 300
OPENINGS = 3
SCREEN = "main > *"
SCREEN_SECONDS, KEY_SECONDS = 1, 0.1


def make_runs(folder, judge):
    """Judge one system's outputs for real, twice, and fill the store with copies of those two runs."""
    chance, path = random.Random(0), folder / "suite.yaml"
    rows = [
        {"id": f"case-{n}", "task": f"task-{n % 8}", "input": prose(chance, 50), "output": prose(chance, 60)}
        for n in range(CASES)
    ]
    criteria = [{"name": name, "description": name} for name in ("accuracy", "completeness", "tone")]
    path.write_text(json.dumps({"data": "cases.json", "criteria": criteria, "judge": judge.judge()}))
    judge.answer = lambda body: fitting(body, score=chance.randint(1, 5), justification=prose(chance, 25))
    for _ in range(2):
        (folder / "cases.json").write_text(json.dumps(rows))
        shinpan.run(path)
        rows = [row | {"output": prose(chance, 60)} if n % 5 == 0 else row for n, row in enumerate(rows)]
    with Store(folder / ".shinpan") as store:
        # Packing the same record again and again would take minutes, so SQLite copies its row.
        columns = "name, created, result, rules, facts, judgments, by_case, labels, cases"
        for number in range(3, RUNS + 1):
            store.query(f"INSERT INTO runs SELECT NULL, {columns} FROM runs WHERE id = ?", 2 - number % 2)
    shinpan.compare(path, RUNS - 1, RUNS)  # makes any call that the comparison needs
    return path


@contextmanager
def served(path):
    command = [sys.executable, "-m", "shinpan", "view", str(path), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://\S+(?=/)", server.stdout.readline())[0]
        finally:
            server.kill()


def measure(page, url):
    """Yield what was measured, its seconds and its target. Each step waits for the last to end."""

    def opened(path, drawn=SCREEN):
        page.goto("about:blank")
        taken = open_screen(page, url + path, drawn)
        return float("inf") if page.locator(".problem").count() else taken

    def at_rest():
        page.wait_for_load_state()
        wait_until_read(page)

    def again(path, drawn=SCREEN, rest=page.wait_for_load_state):
        return statistics.median((opened(path, drawn), rest())[0] for _ in range(OPENINGS))

    run, comparison = f"/runs/{RUNS}", f"/compare/{RUNS - 1}/{RUNS}"
    page.wait_for_timeout(3000)  # as someone goes from the terminal to the browser
    yield "/runs, first", opened("/runs"), SCREEN_SECONDS
    yield "/runs, later", again("/runs"), SCREEN_SECONDS
    yield "A run, first", opened(run, ".case"), SCREEN_SECONDS
    yield "  until every case can be searched", seconds(at_rest), None
    yield "A run, later", again(run, ".case", at_rest), SCREEN_SECONDS
    yield "The slowest key of a search", max(search_key(page, key) for key in "case-99"), KEY_SECONDS
    page.locator(".case-id").first.focus()
    yield (
        "A case",
        seconds(lambda: page.keyboard.press("Enter") or wait_until_drawn(page, ".sides")),
        SCREEN_SECONDS,
    )
    yield "  until its earlier runs are shown", seconds(lambda: page.wait_for_selector(".earlier li")), None
    yield "A comparison, first", opened(comparison, ".waiting:last-child, .case"), SCREEN_SECONDS
    yield "  until its result is shown", seconds(lambda: page.wait_for_selector(".case")), None
    at_rest()
    yield "A comparison, later", again(comparison, ".case", at_rest), SCREEN_SECONDS
    for path in ("/label?rater=a", "/raters"):
        yield f"{path}, first", opened(path), SCREEN_SECONDS
        yield f"{path}, later", again(path), SCREEN_SECONDS


def main():
    with tempfile.TemporaryDirectory() as folder:
        with JudgeServer() as judge:
            path = make_runs(Path(folder), judge)
        with served(path) as url, chromium() as browser:
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.set_default_timeout(180_000)
            measured = list(measure(page, url))
    table = Table(f"{CASES:,} cases, {RUNS} runs", "Measured", "Target")
    for name, taken, target in measured:
        table.add_row(name, f"{taken:.2f} s", f"under {target} s" if target else "")
    Console().print(table)
    return any(target and taken >= target for _, taken, target in measured)


if __name__ == "__main__":
    raise SystemExit(main())
