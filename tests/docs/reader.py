"""A reader who follows a page of the manual from top to bottom, in the current folder.

- Each line of a shell block is run.
- A block whose lead-in ends with a file's name, as in "Save this as `app.py`:", is saved under that name.
- A YAML block is a whole suite, or else keys that are put into `suite.yaml`. That suite is then run.
- A Python block is executed, and so are the tests that it defines.
- A text block must begin as the last command's output did.
"""

import asyncio
import json
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock
from urllib.request import urlopen

from shinpan.suite.yaml_file import parse_yaml
from shinpan.web import server
from tests.support.command import shinpan_command
from tests.web.raters import read_rows, write_rows

DECISIONS = {0: "pass", 1: "fail", 3: "inconclusive", 4: "invalid"}
DECIDING = ("run", "compare", "analyze")
BLOCK = re.compile(r"(?:`([\w./-]+\.\w+)`:\n\n)?^ *```(\w*)[^\n]*\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Step:
    """One command, or one whole block in any other language."""

    language: str
    text: str
    file: str = ""


def steps_in(page):
    for file, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language in ("sh", "bash", "console"):
            lines = text.replace("\\\n", " ").splitlines()
            yield from (Step("sh", line.removeprefix("$ ")) for line in lines if line.strip())
        else:
            yield Step(language, text, file)


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def label(sheet, score_of):
    """Fill in an exported sheet as a rater would, with a note on each output that fails."""
    rows = read_rows(Path(sheet))
    for row in rows:
        for key in [key for key in row if re.search(" [AB]$", key) and not row[key]]:
            score = score_of(row[f"output {key[-1]}"])
            row[key] = "It must not say that." * (score == 1) if key.startswith("note") else str(score)
        row["rater"] = row["rater"] or "rater-1"
    write_rows(Path(sheet), rows)


async def serve_one_screen(site, port, ready, serve=server.serve):
    """Serve the app on a free port, open its first screen, and end."""
    address = asyncio.Future()
    serving = asyncio.create_task(serve(site, 0, address.set_result))
    await asyncio.wait([address, serving], return_when=asyncio.FIRST_COMPLETED)
    ready(address.result())
    with await asyncio.to_thread(urlopen, address.result()) as screen:
        assert screen.status == 200
    serving.cancel()


@dataclass
class Reader:
    address: str  # of the fake server, which stands in for every server that a page names
    score_of: object  # gives the reader's own score for an output
    decisions: list = field(default_factory=list)  # "none" where no gate applied
    printed: str = ""
    names: dict = field(default_factory=dict)  # what the page's Python has defined

    def take(self, step):
        text = re.sub(r"http://(127\.0\.0\.1|localhost):\d+", self.address, step.text)
        if step.language == "sh":
            self.type(text)
        elif step.file and step.file != "suite.yaml":
            # A page shows only a few lines of a file of cases, and the others are there already.
            with Path(step.file).open("a" if step.file.endswith(".jsonl") else "w", encoding="utf-8") as file:
                file.write(text)
        elif step.language == "yaml":
            self.write_suite(text)
            self.type("shinpan run suite.yaml" + " --default-against main" * Path(".git").exists())
        elif step.language == "python":
            self.execute(text)
        else:
            assert step.language == "text", f"Nothing runs this block, so list it in NOT_RUN:\n{text}"
            assert self.printed.split()[:6] == text.split()[:6]

    def write_suite(self, text):
        keys, suite = parse_yaml(text, "the page"), Path("suite.yaml")
        if "data" not in keys:
            earlier = parse_yaml(suite.read_text(encoding="utf-8"), suite.name)
            keys = {key: each for key, each in earlier.items() if f"{key}s" not in keys} | keys
        suite.write_text(json.dumps(keys), encoding="utf-8")

    def execute(self, text):
        exec(text, self.names)
        for name in re.findall(r"^def (test_\w+)", text, re.MULTILINE):
            self.names[name]()

    def type(self, line):
        program, *words = shlex.split(re.sub(r"local:\S*", "openai:small", line), comments=True)
        if program == "cp":
            shutil.copy(*words)
        elif program == "git":
            git(*words)
        else:
            assert Path(program).name == "shinpan", f"Nothing runs this, so list it in NOT_RUN: {line}"
            self.shinpan(*words)

    def shinpan(self, verb, *words):
        if verb in ("demo", "init") and "--judge" not in words:  # in place of the embedded judge
            words += ("--judge", "openai:judge")
        with mock.patch.object(server, "serve", serve_one_screen):
            ran = shinpan_command(verb, *words)
        print(f"$ shinpan {verb} {shlex.join(words)}\n{ran.out}{ran.err}")
        self.printed = ran.out
        if verb in DECIDING and "--dry-run" not in words:
            assert ran.code in DECISIONS
            is_gated = ran.code or ran.out.startswith(("[PASS]", "[合格]"))
            self.decisions.append(DECISIONS[ran.code] if is_gated else "none")
        else:
            assert ran.code == 0
        if "--export" in words:
            self.fill_in(words[words.index("--export") + 1])
        elif verb == "review" and ran.out.startswith("Label at"):  # a sheet asks what the page asks
            self.shinpan(verb, *words, "--export", "page.csv")
            self.shinpan(verb, *words, "--import", "page.csv")

    def fill_in(self, sheet):
        """shinpan knows a file's format by its content, so a workbook can come back as CSV."""
        if sheet.endswith(".xlsx"):
            assert shinpan_command("review", "suite.yaml", "--export", "filled.csv").code == 0
            Path("filled.csv").replace(sheet)
        label(sheet, self.score_of)
