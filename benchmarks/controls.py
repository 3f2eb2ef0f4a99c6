"""Whether a real model clears its controls, on the criteria of the demo, the examples and a template.

Each run holds good outputs of one system to a floor that any would reach, so only the controls decide it.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

import shinpan
from shinpan.store import Store
from shinpan.suite.yaml_file import read_yaml

ROOT = Path(__file__).parents[1]
DEMO, EXAMPLES, TEMPLATES = ROOT / "src/shinpan/demo", ROOT / "examples", ROOT / "src/shinpan/suite/templates"
CASES = 16


def rows_of(path: Path) -> list[dict]:
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def demo(language: str) -> list[dict]:
    rows = (row for row in rows_of(DEMO / "cases.csv") if row["id"].startswith(language))
    return [{key: row[key] for key in ("id", "reference", "input", "old")} for row in rows]


def answered(example: str) -> list[dict]:
    rows = rows_of(EXAMPLES / example / "questions.csv")[:CASES]
    return [
        {"input": row["question"], "reference": row["reference"], "old": row["reference"]} for row in rows
    ]


def suites() -> Iterator[tuple[str, dict]]:
    agrees = read_yaml(DEMO / "suite.yaml")["criteria"]
    in_japanese = [
        {
            "name": "accuracy",
            "description": "出力が正解と一致している。",
        }
    ]
    yield "demo", {"data": demo("en"), "criteria": agrees}
    yield "demo-ja", {"data": demo("ja"), "criteria": in_japanese, "language": "ja"}
    yield (
        "rag-gate",
        {"data": answered("rag-gate"), "criteria": read_yaml(EXAMPLES / "rag-gate/suite.yaml")["criteria"]},
    )
    yield "two-prompts", {"data": answered("two-prompts"), **read_yaml(TEMPLATES / "en/general.yaml")}
    yield "general-ja", {"data": demo("ja"), "language": "ja", **read_yaml(TEMPLATES / "ja/general.yaml")}
    centre = read_yaml(EXAMPLES / "call-centre/suite.yaml")
    own = {"data": EXAMPLES / "call-centre/calls.xlsx", "systems": {"old": centre["systems"]["old"]}}
    yield "call-centre", centre | own | {"baseline": None, "criteria": ["errors"], "sample": 8}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.controls", description=__doc__)
    parser.add_argument("suites", nargs="*", help="all by default")
    parser.add_argument("--judge", default="local-int8:")
    parser.add_argument("--store", default=".shinpan")
    parser.add_argument("--seeds", type=int, default=1, help="each further one draws other outputs to spoil")
    options = parser.parse_args()
    for name, suite in suites():
        if options.suites and name not in options.suites:
            continue
        names = [each if isinstance(each, str) else each["name"] for each in suite["criteria"]]
        lowest = 1.001 if name.startswith(("demo", "two", "general")) else 0.001
        suite = (
            {"name": name, "systems": ["old"]}
            | suite
            | {"gate": {"min": dict.fromkeys(names, lowest), "min_cases": 8}}
        )
        judge = suite.get("judge", {}) | {"model": options.judge}
        for seed in range(options.seeds):
            forget_controls(options.store)
            result = shinpan.run(suite, judge=judge, store=options.store, seed=seed)
            print(f"{name}, seed {seed}: {result.decision}, {result.usage.calls} calls", flush=True)
            for controls in (each.controls for each in result.judge_skill):
                print(f"  {controls}", flush=True)


def forget_controls(store: str) -> None:
    """The replies stay, so a seed pays only for the outputs that no other has drawn."""
    with Store(store) as opened:
        for note in opened.recall_all("controls:"):
            opened.remember(note, None)


if __name__ == "__main__":
    main()
