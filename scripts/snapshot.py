"""Record what users see of a wide range of commands, or compare it with an earlier record.

python scripts/snapshot.py FOLDER [--record] [PATTERN]
"""

import contextlib
import difflib
import gzip
import json
import os
import re
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / "src"), str(ROOT)]
os.environ.update(COLUMNS="120", LANG="C.UTF-8", TZ="UTC")

import openpyxl  # noqa: E402

from tests.release.support import get, review_server, unpack  # noqa: E402
from tests.support.command import shinpan_command  # noqa: E402
from tests.support.judge_server import JudgeServer  # noqa: E402

LLMBAR = Path(os.environ["SHINPAN_PUBLIC_DATA"]) / "llmbar"
TOOLS = ROOT / "tests/data"


def run(name, more=""):
    return [f"run {name}.yaml --dry-run {more}", f"run {name}.yaml --verbose --out out {more}"]


def saved(*names):
    return [f"report {name}.yaml --out out-{name}" for name in names]


def first(pattern):
    return " ".join(str(each) for each in sorted(TOOLS.glob(pattern))[:2])


LIVE = {
    "score": [*run("score-en"), "run score-en.yaml --json", "show score-en.yaml", "history score-en.yaml"],
    "panel-ja": run("panel-ja", "--limit 12"),
    "errors-ja": [*run("errors-ja"), "show errors-ja.yaml"],
    "facts": run("facts-en"),
    "listwise": run("listwise-en"),
    "pairwise": [*run("pairwise-en"), "run pairwise-ja.yaml --repeat 2 --json"],
    "cascade": run("cascade"),
    "trials": [
        "run trials.yaml --dry-run",
        "run trials.yaml",
        "run trials.yaml --reuse-outputs",
        "doctor trials.yaml",
    ],
    "rules": run("rules"),
    "unpaired": run("unpaired"),
    "ranking": run("ranking"),
    "early-stop": ["run stopped-at-pass.yaml --json", "run stopped-at-fail.yaml"],
    "crashes": ["run crashes.yaml --limit 60"],
    "doctor": ["doctor score-en.yaml", "doctor pairwise-ja.yaml --json"],
    "live-audit": [
        "audit pairwise-ja.yaml --dry-run",
        "audit pairwise-ja.yaml --out out",
        "audit score-en.yaml --limit 8 --json",
    ],
    "drift": ["run few-labels.yaml", "drift few-labels.yaml", "drift few-labels.yaml --json"],
    "align": [
        "align few-labels.yaml",
        "align labelled.yaml --dry-run",
        "align labelled.yaml --out rubric.yaml",
        "rubric accuracy --suite few-labels.yaml --anchor",
        "rubric clarity --suite score-en.yaml --json",
    ],
    "explain": [
        "run score-en.yaml --explain --dry-run",
        "run score-en.yaml --explain",
        "explain score-en.yaml --dry-run",
        "explain score-en.yaml --out out --save kinds.yaml",
    ],
}
STORED = {
    "saved": [*saved("collapsed-task", "few-labels", "rejected"), "report unjudged.yaml --language ja"],
    "saved-rerun": ["run critical-errors.yaml", "run constant-judge.yaml", "run small-loss.yaml --json"],
    "history": ["history --out out", "history --json", "history --language ja"],
    "export": [
        "export score-en.yaml --out a.jsonl",
        "export pairwise-ja.yaml --out b.xlsx",
        "export errors-ja.yaml --what labels --out c.csv",
        "export panel-ja.yaml --what training --out d.jsonl",
        "analyze a.jsonl --verbose",
        "analyze b.xlsx --json",
    ],
    "sheets": [
        "review score-en.yaml --export s.csv",
        "review errors-ja.yaml --export e.xlsx",
        "review score-en.yaml --import sheets/score-en.csv --rater r",
        "review pairwise-ja.yaml --import sheets/pairwise-ja.xlsx --rater r",
        "audit pairwise-ja.yaml --no-probes",
    ],
    "page": ["page score-en.yaml", "page pairwise-ja.yaml"],
    "recorded": [
        f"audit {LLMBAR}/verdicts.jsonl.gz --cases {LLMBAR}/cases.jsonl.gz --where subset=Natural "
        "--labels labels.jsonl --judge ChatGPT/Vanilla --judge GPT-4/Vanilla --out out",
        f"analyze {LLMBAR}/verdicts.jsonl.gz --cases {LLMBAR}/cases.jsonl.gz --where subset=Natural "
        "--judge GPT-4/Vanilla --labels labels.jsonl --labels-are-random --language ja --out out2",
    ],
    "importers": [
        f"analyze {first(f'other_tools/{tool}/**/*.*')} --json"
        for tool in ("deepeval", "inspect", "lm_eval", "promptfoo")
    ],
    "init": [
        "init cases-en.jsonl --judge openai:x --out a.yaml",
        "init calls.xlsx --judge openai:x --out b.yaml",
        "init questions.jsonl --model openai:w --prompt v1.txt --prompt v2.txt --out c.yaml",
        "init langfuse.jsonl.gz --judge openai:x --out d.yaml",
        "init last-week.jsonl this-week.jsonl --template summary --out e.yaml",
        "init --out f.yaml",
    ],
    "mistakes": ["run none.yaml", "run v1.txt", "analyze questions.jsonl", "run rules.yaml --baseline x"],
    "help": [
        "--help",
        "schema",
        *(
            f"{verb} --help"
            for verb in ["run", "init", "analyze", "audit", "align", "rubric", "explain", "review", "export"]
        ),
    ],
}


def fill(schema, seed):
    number = zlib.crc32(seed.encode())
    if "enum" in schema:
        return schema["enum"][number % len(schema["enum"])]
    if schema["type"] == "object":
        return {key: fill(part, seed + key) for key, part in schema["properties"].items()}
    if schema["type"] == "array":
        return schema["items"].get("enum") or [fill(schema["items"], seed)]
    return {"string": f"Reason {number % 7}.", "integer": 1, "number": 0.8, "boolean": True}[schema["type"]]


def answer(body):
    seed = json.dumps(body["messages"])
    if "response_format" not in body:
        return f"It takes {zlib.crc32(seed.encode()) % 9} days."
    return fill(body["response_format"]["json_schema"]["schema"], seed)


def text_of(file):
    if file.suffix == ".xlsx":
        return "\n".join(repr(row) for sheet in openpyxl.load_workbook(file) for row in sheet.values)
    return file.read_text(errors="replace").replace("><", ">\n<")


def steady(text, folder):
    for varying, fixed in [
        (re.escape(str(folder)), "FOLDER"),
        (r"(\.\./)*" + re.escape(str(ROOT)[1:]), "ROOT"),
        (r"(?m)^  latency .*", "LATENCY"),
        (r"127\.0\.0\.1:\d+", "HOST"),
        (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z]*", "TIME"),
        (r'("\w*(seconds|latency)\w*": ?)[\d.e-]+', r"\1T"),
        (r"\b[\d.]+ ?(m?s\b|seconds|秒)", "T"),
        (r"(?<![\d.])\b(?=\d*[a-f])[mp]?[0-9a-f]{8,}\b", "HASH"),
        (r"(\d\.\d{9})\d+", r"\1"),
    ]:
        text = re.sub(varying, fixed, text)
    return text


def seen(commands, live):
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name), JudgeServer(answer) as server:
        folder = unpack("project", Path(name), "format-2")
        Path("store").rename(".shinpan")
        lines = gzip.decompress((LLMBAR / "cases.jsonl.gz").read_bytes()).decode().splitlines()[::2]
        Path("labels.jsonl").write_text("\n".join(lines).replace('"human":', '"winner":'))
        rows = [
            {
                "input": f"Question {n}",
                "old": f"Yes {n}",
                "new": f"No {n}",
                "human_old": 5,
                "human_new": n % 5 + 1,
            }
            for n in range(70)
        ]
        Path("labelled.jsonl").write_text("\n".join(map(json.dumps, rows)))
        Path("labelled.yaml").write_text(
            Path("few-labels.yaml").read_text().replace("few-labels", "labelled")
        )
        shutil.copy(ROOT / "examples/call-centre/calls.xlsx", ".")
        shutil.copy(TOOLS / "traces/langfuse.jsonl.gz", ".")
        if live:
            shutil.rmtree(".shinpan")
            for suite in folder.glob("*.yaml"):
                text = suite.read_text().replace("http://127.0.0.1:9/v1", server.base_url)
                suite.write_text(text.replace("budget:\n  calls: 0\n", ""))
        known, parts = set(folder.rglob("*")), []
        for command in commands:
            if command.startswith("page "):
                with review_server(command.split()[1], "--rater", "r") as address:
                    parts.append(get(address).replace("><", ">\n<"))
                continue
            ran = shinpan_command(*command.split())
            parts.append(f"$ {command}\nexit {ran.code}\n{ran.out}\n{ran.err}")
            parts += sorted(json.dumps(body, ensure_ascii=False, indent=1) for body in server.bodies)
            server.bodies.clear()
        for file in sorted(set(folder.rglob("*")) - known):
            if file.is_file() and not {".shinpan", "__pycache__"} & set(file.parts):
                parts.append(f"# {file.relative_to(folder)}\n{text_of(file)}")
        return steady("\n".join(parts), folder)


def by_tag(text):
    """Put each tag of a page on a line of its own, since the indentation of its source is not seen."""
    page = re.compile(r"<!doctype html>.*?</html>", re.S | re.I)
    return page.sub(
        lambda found: re.sub(r"\s*(<[^<>]+>)\s*", r"\n\1\n", found[0]).replace("\n\n", "\n"), text
    )


def main():
    folder, *rest = sys.argv[1:]
    pattern = next((each for each in rest if each != "--record"), "")
    different = 0
    for name, commands in (LIVE | STORED).items():
        if not re.search(pattern, name):
            continue
        now, file = seen(commands, name in LIVE), Path(folder) / f"{name}.txt"
        now = now if "--record" in rest else by_tag(now)
        if "--record" in rest:
            file.write_text(now)
        elif (before := by_tag(file.read_bytes().decode())) != now:
            lines = list(difflib.unified_diff(before.splitlines(), now.splitlines(), n=0, lineterm=""))
            print(f"DIFFERENT: {name}, {len(lines)} lines", *(line[:300] for line in lines[2:]), sep="\n")
            different += 1
    print(f"{different} different")
    sys.exit(different > 0)


if __name__ == "__main__":
    main()
