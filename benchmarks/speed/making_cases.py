"""What `cases` costs as the documents grow: python -m benchmarks.speed.making_cases

The model is a fake on loopback. The exit code is 1 if the calls change with the documents, or if ten times
the documents take over fifteen times the CPU or the memory.
"""

import json
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.speed.growth import MOST_GROWTH
from benchmarks.speed.jobs import Process, timed
from tests.support.case_writer import good_writer, write_documents
from tests.support.judge_server import JudgeServer

SIZES, COUNTS = (500, 5000), (100, 200)


def measured(documents: Path, count: int) -> tuple[Process, int]:
    with tempfile.TemporaryDirectory() as name, JudgeServer(good_writer) as server:
        command = [sys.executable, "-m", "shinpan", "cases", documents, "--count", str(count), "--json"]
        model = ["--model", "openai:fake", "--base-url", server.base_url]
        process = timed([*command, *model], Path(name), PYTHONPATH=":".join(sys.path))
        if json.loads(process.output)["added"] != count:
            sys.exit(f"It made too few cases:\n{process.output}")
        return process, len(server.bodies)


def main() -> bool:
    table, missed = Table("Documents", "--count", "Calls", "CPU", "Peak memory"), False
    with tempfile.TemporaryDirectory() as name:
        folders = [write_documents(Path(name, str(size)), size) for size in SIZES]
        for count in COUNTS:
            runs = [measured(folder, count) for folder in folders]
            for size, (process, calls) in zip(SIZES, runs, strict=True):
                figures = f"{process.cpu_seconds:.1f} s", f"{process.megabytes:.0f} MB"
                table.add_row(f"{size:,}", str(count), str(calls), *figures)
            (small, few), (large, many) = runs
            growth = max(large.cpu_seconds / small.cpu_seconds, large.megabytes / small.megabytes)
            missed |= few != many or growth > MOST_GROWTH
    Console().print(table)
    return missed


if __name__ == "__main__":
    raise SystemExit(main())
