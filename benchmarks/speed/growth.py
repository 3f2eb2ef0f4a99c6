"""How the cost grows with checks, with a trace's calls and with documents: python -m benchmarks.speed.growth

Each figure is that of a whole `shinpan run --out`, or of a process that reads the documents.
The exit code is 1 if a target is missed.
"""

import json
import sys
import tempfile
import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.speed.jobs import SHINPAN, Process, case, timed
from benchmarks.speed.large_traces import request_line
from tests.support.pdfs import page_of, pdf_of

MOST_MEGABYTES = 500
MOST_GROWTH = 15  # for ten times the work, leaving out what a run of size 1 costs
_READ = (
    "from pathlib import Path; from shinpan.data.documents import read_documents; "
    "print(read_documents([Path('docs')]).count)"
)


def with_checks(folder: Path, checks: int, cases: int) -> dict:
    """Two systems, of which the new one fails each check in one case of fifty."""
    rows = (
        {"id": each["id"], "input": each["input"], "old": each["output"]}
        | {"new": each["output"] + " Sorry." * (number % 50 == 0)}
        for number, each in enumerate(map(case, range(cases)))
    )
    (folder / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    criteria = [{"name": f"check_{n}", "check": {"forbidden": ["Sorry", f"word {n}"]}} for n in range(checks)]
    return {"systems": {"old": "old", "new": "new"}, "baseline": "old", "criteria": criteria}


def with_calls(folder: Path, calls: int) -> dict:
    """One trace, whose calls are each a conversation of their own."""
    lines = (
        request_line(0, ["Be brief.", "Hello.", "Hello.", f"Sum up page {n}.", f"It is about {n}."], call=n)
        for n in range(calls)
    )
    (folder / "data.jsonl").write_text("".join(lines), "utf-8")
    return {"criteria": [{"name": "polite", "check": {"forbidden": ["Sorry"]}}]}


def reading_documents(count: int) -> Process:
    """Documents of eight sections and one shared footer: Markdown, HTML and text, and every tenth a PDF."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "docs")).mkdir()
        for number in range(count):
            sections = [(f"Part {part}", case(number * 8 + part)["output"] * 3) for part in range(8)]
            sections.append(("About us", "This page is for information only, and may change without notice."))
            suffix = "pdf" if number % 10 == 9 else ("md", "html", "txt")[number % 3]
            (folder / f"{number}.{suffix}").write_bytes(_document(suffix, sections))
        return timed([sys.executable, "-c", _READ], Path(name), PYTHONPATH=":".join(sys.path))


def _document(suffix: str, sections: list[tuple[str, str]]) -> bytes:
    if suffix == "pdf":
        return pdf_of(*(page_of(title, *textwrap.wrap(text, 90)) for title, text in sections))
    form = {"md": "## {}\n\n{}\n\n", "html": "<h2>{}</h2><p>{}</p>", "txt": "{}\n------\n\n{}\n\n"}[suffix]
    return "".join(form.format(*section) for section in sections).encode()


def measured(suite_in: Callable[[Path, int], dict], size: int) -> Process:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "suite.yaml").write_text(json.dumps({"data": "data.jsonl", **suite_in(folder, size)}))
        process = timed([SHINPAN, "run", "suite.yaml", "--out", "out"], folder, PYTHONPATH=":".join(sys.path))
        if not (folder / "out/report.html").exists():
            sys.exit(f"No report was written:\n{(folder / 'errors').read_text('utf-8')[-3000:]}")
        return process


def main() -> bool:
    table = Table("Job", "CPU", "Peak memory", "Target")
    run = measured(partial(with_checks, cases=3000), 20)
    missed = run.megabytes >= MOST_MEGABYTES
    table.add_row("3,000 cases, 20 checks", *_figures(run), f"Under {MOST_MEGABYTES} MB")
    for job, measure, size in (
        ("100 cases, {:,} checks", partial(measured, partial(with_checks, cases=100)), 100),
        ("A trace of {:,} calls", partial(measured, with_calls), 3000),
        ("Reading {:,} documents", reading_documents, 500),
    ):
        least, small, large = map(measure, (1, size, 10 * size))
        growth = (
            (large.cpu_seconds - least.cpu_seconds) / (small.cpu_seconds - least.cpu_seconds),
            large.megabytes / small.megabytes,
        )
        missed |= max(growth) > MOST_GROWTH
        table.add_row(job.format(size), *_figures(small))
        times = (
            f"{growth[0]:.1f} times the further CPU, {growth[1]:.1f} times the memory; at most {MOST_GROWTH}"
        )
        table.add_row(job.format(10 * size), *_figures(large), times)
    Console().print(table)
    return missed


def _figures(process: Process) -> tuple[str, str]:
    return f"{process.cpu_seconds:.1f} s", f"{process.megabytes:.0f} MB"


if __name__ == "__main__":
    raise SystemExit(main())
