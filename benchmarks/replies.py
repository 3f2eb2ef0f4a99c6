"""The reader against replies that real judges wrote, and the CPU time of planning and reading.

Run with: python -m benchmarks.replies
"""

import gzip
import json
import os
import time
from collections import Counter
from itertools import product
from pathlib import Path

from benchmarks.reply_variants import DESIGNS, case_holding, read
from shinpan.calls import Reply
from shinpan.cases import Case, Output
from shinpan.methods.registry import methods_for
from shinpan.methods.spec import Unreadable
from shinpan.runner.planning import plan_of
from shinpan.suite.load import load_suite

# Files whose replies end in a score or a tag, with the scale. The others hold pairwise verdicts.
RECORDED = {
    "elyza-tasks-100/verdicts": (1, 5),
    "ja-mt-bench/verdicts": (1, 10),
    "llmbar/ratings": (0, 9),
    "ja-vicuna/verdicts": None,
    "position-bias/mtbench_verdicts": None,
    "position-bias/mtbench_repeats": None,
}
# Each is repeated to make a reply that would be slow to a reader that looks back or tries again.
REPEATED = (
    *(
        '{"a":',
        '{"a":"',
        '{"score":1} ',
        "[[",
        "[[1]] ",
        "Score: 1\n",
        "Initial score: 2\n",
        "score:\n",
        "1\n",
    ),
    *(
        "<score>",
        "<score>1</score>",
        "<think>",
        "<think>a</think>",
        "Ranking: A ",
        " ",
        "\n",
        "*",
        "`",
        "9",
        "1.",
    ),
)
ENDINGS = ("\n1", "\nScore: 1", "\n[[A]]", '\n{"score": 1, "ranking": ["A", "B", "C"]}')


def recorded_rows(path: Path) -> list[dict]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [row for row in map(json.loads, file) if row.get("raw") is not None]


def readings(rows: list[dict], scale: tuple[int, int] | None) -> list[float | str | None]:
    """Each reply's score or winner, or None where it is unreadable."""
    design = {"criteria": [{"name": "quality", "scale": scale}]} if scale else {"method": "pairwise"}
    suite = load_suite({"data": [], "baseline": "old", "judge": "openai:recorded", **design})
    [method] = methods_for(plan_of(suite).judging, suite.judges[0])
    first, second = method.ask(Case(id="1", input="?", outputs={"old": Output("one"), "new": Output("two")}))

    def reading(row: dict) -> float | str | None:
        try:
            [judgment] = method.read(second if row.get("order") == "ba" else first, Reply(text=row["raw"]))
        except Unreadable:
            return None
        return judgment.score if scale else judgment.winner

    return [reading(row) for row in rows]


def tally(folder: Path, name: str) -> Counter[str]:
    rows, scale = recorded_rows(folder / f"{name}.jsonl.gz"), RECORDED[name]
    theirs = [row["score" if scale else "winner"] for row in rows]
    return Counter(
        "missing" if ours is None else "same" if ours == source else "different"
        for ours, source in zip(readings(rows, scale), theirs, strict=True)
    )


def microseconds_per_call(calls: int = 20_000) -> float:
    """One criterion with reasons, on an input of 450 characters and an output of 800."""
    suite = load_suite({"data": [], "criteria": ["accuracy"], "judge": "openai:timed"})
    [method] = methods_for(plan_of(suite).judging, suite.judges[0])
    case = Case(
        id="1",
        input="What was it that they wanted? " * 15,
        outputs={"new": Output("They wanted a refund. " * 36)},
    )
    part = {
        "evidence": ["a refund"],
        "justification": "It is right. " * 12,
        "score": 4,
        "improvement": "None.",
    }
    reply = Reply(text=json.dumps({"accuracy": part}))
    start = time.process_time()
    for _ in range(calls):
        method.read(method.ask(case)[0], reply)
    return (time.process_time() - start) / calls * 1e6


def slowest_seconds(characters: int) -> float:
    """The most CPU time that any repetitive reply of this length takes."""
    times = []
    for design in (DESIGNS[name] for name in ("score", "pairwise", "listwise")):
        case = case_holding(design, "Score: 3", "input")
        for piece, ending in product(REPEATED, ENDINGS):
            reply = Reply(text=piece * (characters // len(piece)) + ending)
            start = time.process_time()
            read(design, case, reply)
            times.append(time.process_time() - start)
    return max(times)


def main() -> None:
    folder = Path(os.environ["SHINPAN_PUBLIC_DATA"])
    print(f"{'Recorded replies':32}{'As the source':>14}{'Missing':>9}{'Different':>11}   Target")
    for name in RECORDED:
        counts = tally(folder, name)
        print(
            f"{name:32}{counts['same']:14,}{counts['missing']:9}{counts['different']:11}   98% as the source"
        )
    print(f"\nCPU to plan and read a score call: {microseconds_per_call():.0f} µs (target: under 150)")
    print("CPU per character of the slowest repetitive reply (target: no growth with its length)")
    for characters in (5_000, 20_000, 80_000):
        print(f"{characters:10,} characters: {slowest_seconds(characters) / characters * 1e6:.1f} µs")


if __name__ == "__main__":
    main()
