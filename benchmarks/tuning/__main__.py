"""The figures on `explain` and `align` in benchmarks/README.md. With --store, a stopped part goes on."""

import argparse
import gzip
import json
import os
import time
from pathlib import Path

import shinpan
from benchmarks.tuning.support_replies import FAULTS, house_rule_cases, planted_cases

SENDABLE = {"name": "sendable", "description": "The reply is fit to send to the customer.", "scale": [0, 1]}
FAITHFUL = {
    "name": "faithful",
    "description": "The input supports all that the summary says.",
    "scale": [0, 1],
}


def house_rule_suite(judge: str) -> dict:
    return {"data": house_rule_cases(120), "labels": "human", "criteria": [SENDABLE], "judge": judge}


def print_alignment(aligned) -> None:
    shown = aligned.to_dict()
    shown["attempts"] = [each | {"examples": len(each["examples"])} for each in shown["attempts"]]
    print(json.dumps({key: value for key, value in shown.items() if key != "rubric"}, indent=1))


def house_rule(judge: str, store: Path) -> None:
    print_alignment(shinpan.align(house_rule_suite(judge), store=store))


def gepa(judge: str, store: Path) -> None:
    from benchmarks.tuning.with_gepa import aligned_by_gepa

    print(aligned_by_gepa(house_rule_suite(judge), store))


def faithbench(judge: str, store: Path) -> None:
    """The 50 shortest passages, each with two of its ten summaries, in turn."""
    with gzip.open(Path(os.environ["SHINPAN_PUBLIC_DATA"], "faithbench/cases.jsonl.gz"), "rt") as file:
        rows = list(map(json.loads, file))
    passages, systems = (sorted({row[key] for row in rows}) for key in ("input", "system"))
    passages = sorted(passages, key=len)[:50]
    taken = [
        {"id": f"{row['id']}/{row['system']}"}
        | {key: row[key] for key in ("input", "output", "human", "note")}
        for row in rows
        if row["input"] in passages and (passages.index(row["input"]) - systems.index(row["system"])) % 5 == 0
    ]
    suite = {"data": taken, "labels": "human", "criteria": [FAITHFUL], "judge": judge}
    print_alignment(shinpan.align(suite, store=store))


def planted(judge: str, store: Path) -> None:
    rows = planted_cases(60)
    suite = {
        "data": [{key: cell for key, cell in row.items() if key != "planted"} for row in rows],
        "systems": ["old", "new"],
        "baseline": "old",
        "criteria": [SENDABLE | {"scale": [1, 5]}],
        "judge": judge,
    }
    result = shinpan.explain(suite, store=store)
    print(result.headline, *result.warnings, sep="\n")
    for kind in result.failure_kinds:
        marked = [rows[int(id)]["planted"] for id in kind.rates["new"].cases]
        counts = {str(fault): marked.count(fault) for fault in (*FAULTS, None)}
        print(
            f"{kind.name}: {kind.description}\n  old {kind.rates['old'].rate:.0%}, new {counts}, {kind.rises}"
        )


def main() -> None:
    parts = {part.__name__: part for part in (house_rule, gepa, faithbench, planted)}
    parser = argparse.ArgumentParser("python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--judge", default="local:")
    parser.add_argument("--store", type=Path, default=Path(".shinpan"))
    options = parser.parse_args()
    for name in options.parts:
        start = time.perf_counter()
        parts[name](options.judge, options.store)
        print(f"{name}: {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
