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


def open_and_search(browser, report):
    """Seconds until the worst case is drawn, and for the first search, which reads every case."""
    with browser.new_page() as page:

        def open_report():
            page.goto(report.as_uri())
            page.wait_for_selector(".case-body")
            page.evaluate("new Promise(requestAnimationFrame)")

        opening = seconds(open_report)
        searching = seconds(lambda: page.fill("#search", f"case-{CASES - 1}"))
        assert page.inner_text("#found") == f"1 of {CASES:,} cases"
        return opening, searching


def main():
    record = large_record()
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        report = Path(folder, "report.html")
        writing = seconds(lambda: write_reports(record, report.parent))
        megabytes = report.stat().st_size / 1e6
        openings, searches = zip(*(open_and_search(browser, report) for _ in range(OPENINGS)), strict=True)
    opening = statistics.median(openings)
    table = Table(f"{CASES:,} cases, {record.judgments.height:,} judgments", "Measured", "Target")
    table.add_row(f"Open report.html (median of {OPENINGS})", f"{opening:.2f} s", f"under {TARGET_SECONDS} s")
    table.add_row("First search", f"{statistics.median(searches):.2f} s")
    table.add_row("Write all six files", f"{writing:.2f} s")
    table.add_row("Size of report.html", f"{megabytes:.0f} MB")
    Console().print(table)
    return opening >= TARGET_SECONDS


if __name__ == "__main__":
    raise SystemExit(main())
