"""A folder in which one prompt is edited and run again and again, on a model and a judge that are fakes.

The prompt says how good the answers are: `quality=4`, and for single cases, `c007=1`.
"""

import json
import re
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

import shinpan
from tests.support.judge_server import JudgeServer
from tests.support.suites import honest


def as_prompted(body):
    prompt, question = body["messages"][0]["content"], body["messages"][-1]["content"]
    number = int(re.search(r"\d+", question)[0])
    quality = re.search(rf"c{number:03}=(\d)", prompt) or re.search(r"quality=(\d)", prompt)
    return f"{prompt.split()[0]} answer to {number}, quality={quality[1]}"


def lowered(numbers, to):
    """Words for a prompt, which give these cases another quality."""
    return " ".join(f"c{number:03}={to}" for number in numbers)


@dataclass(frozen=True)
class Afternoon:
    folder: Path
    model: JudgeServer
    judge: JudgeServer

    @property
    def path(self):
        return self.folder / "suite.yaml"

    @property
    def calls(self):
        return len(self.model.bodies) + len(self.judge.bodies)

    def cases(self, numbers, **columns):
        rows = (
            {"id": f"c{n:03}", "input": f"Question {n}", **{name: cell(n) for name, cell in columns.items()}}
            for n in numbers
        )
        lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        (self.folder / "cases.jsonl").write_text(lines, encoding="utf-8")

    def system(self, prompt="prompt.txt", **keys):
        return self.model.judge(system_prompt=prompt, **keys)

    def suite(self, **keys):
        written = {
            "data": "cases.jsonl",
            "systems": {"bot": self.system()},
            "criteria": [{"name": "accuracy", "description": "Is correct."}],
            "judge": self.judge.judge(model="openai:referee"),
            **keys,
        }
        self.path.write_text(yaml.safe_dump(written, allow_unicode=True), encoding="utf-8")

    def edit(self, prompt, file="prompt.txt"):
        (self.folder / file).write_text(prompt, encoding="utf-8")

    def run(self, prompt, name=None, **options):
        self.edit(prompt)
        return shinpan.run(self.path, run_name=name, **options)


@contextmanager
def open_afternoon(folder, cases=40):
    with JudgeServer(as_prompted) as model, JudgeServer(honest) as judge:
        made = Afternoon(folder, model, judge)
        made.cases(range(cases))
        made.suite()
        yield made
