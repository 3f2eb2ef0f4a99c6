"""How long a report of 10,000 cases takes to write and to open: python -m benchmarks.report"""

import json
import random
import statistics
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.table import Table

from shinpan.commands.analyze import analyze
from shinpan.reports.exports import record_of, write_reports
from tests.support.browser import chromium

CASES = 10_000
OPENINGS = 5
TARGET_SECONDS = 3
WORDS = [
    "order",
    "refund",
    "customer",
    "parcel",
    "Friday",
    "the",
    "of",
    "注文",
    "返金",
    "お客様",
    "確認しました。",
]


def prose(chance, words):
    return " ".join(chance.choices(WORDS, k=words))


def large_record():
    """Two systems and three criteria, each judgment with a quote and a reason."""
    chance = random.Random(0)
    cases, rows = [], []
    for number in range(CASES):
        texts = {"input": prose(chance, 150), "v1": prose(chance, 60), "v2": prose(chance, 60)}
        for system in ("v1", "v2"):
            case = {"id": f"case-{number}", "system": system}
            cases.append({**case, "input": texts["input"], "output": texts[system]})
            details = json.dumps({"evidence": [{"quote": texts[system][:40], "verified": True}]})
            judged = {**case, "task": f"task-{number % 8}", "details": details}
            rows += [
                {**judged, "criterion": name, "score": chance.randint(1, 5), "reason": prose(chance, 25)}
                for name in ("accuracy", "completeness", "tone")
            ]
    record = record_of(analyze(rows, cases=cases, scale=(1, 5), baseline="v1"))
    assert len(record.cases) == CASES
    return record


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def wait_until_drawn(page, selector):
    page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
    page.evaluate("new Promise(requestAnimationFrame)")


def wait_until_read(page):
    read = "text => document.getElementById('found').textContent === text"
    page.wait_for_function(read, arg=f"{CASES:,} of {CASES:,} cases", polling=20)


def open_screen(page, address, drawn):
    """Seconds until something is drawn. The rest of the page may still be on its way."""
    return seconds(lambda: page.goto(address, wait_until="commit") and wait_until_drawn(page, drawn))


def search_key(page, key):
    """Seconds from a key in the search box to the frame that shows what it found."""
    return page.evaluate(
        """async (key) => {
          const box = document.getElementById("search"), start = performance.now();
          box.value += key;
          box.dispatchEvent(new Event("input", { bubbles: true }));
          await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
          return (performance.now() - start) / 1000;
        }""",
        key,
    )


def open_and_search(browser, report):
    """Seconds until the grid is drawn, until every case is read, and for the slowest key of a search."""
    with browser.new_page() as page:
        opening = open_screen(page, report.as_uri(), ".case")
        reading = seconds(lambda: wait_until_read(page))
        searching = max(search_key(page, key) for key in f"case-{CASES - 1}")
        assert page.inner_text("#found") == f"1 of {CASES:,} cases"
        return opening, opening + reading, searching


def main():
    record = large_record()
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        report = Path(folder, "report.html")
        writing = seconds(lambda: write_reports(record, report.parent))
        megabytes = report.stat().st_size / 1e6
        measured = [open_and_search(browser, report) for _ in range(OPENINGS)]
    opening, reading, searching = map(statistics.median, zip(*measured, strict=True))
    table = Table(f"{CASES:,} cases, {record.judgments.height:,} judgments", "Measured", "Target")
    table.add_row(f"Open report.html (median of {OPENINGS})", f"{opening:.2f} s", f"under {TARGET_SECONDS} s")
    table.add_row("Until every case can be searched", f"{reading:.2f} s")
    table.add_row("The slowest key of a search", f"{searching:.2f} s")
    table.add_row("Write all six files", f"{writing:.2f} s")
    table.add_row("Size of report.html", f"{megabytes:.0f} MB")
    Console().print(table)
    return opening >= TARGET_SECONDS


if __name__ == "__main__":
    raise SystemExit(main())
