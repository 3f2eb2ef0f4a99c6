"""Hunts for a reply that is misread, or that raises anything but Unreadable. It is not part of CI.

Run with: python -m benchmarks.fuzz_replies [--seconds 180] [--seed 0]
"""

import argparse
import os
import sys
import time
from collections import Counter
from pathlib import Path
from random import Random

from benchmarks.replies import RECORDED, recorded_rows
from benchmarks.reply_variants import (
    DESIGNS,
    PLACE,
    Design,
    case_holding,
    changed_reading,
    forms_of,
    marked,
    quoted_reading,
    read,
    scoring,
    written,
)

SHOWN = 12
PIECES = [
    *'{}[]":,\\\n\r `*>-./0159ABC点。：\x00\u200b\ud83dİſ²٣',
    "[[",
    "]]",
    "</think>",
    "<think>",
    "1e999",
    "9" * 400,
]


def real_replies(folder: Path) -> list[tuple[Design, list[str]]]:
    return [
        (
            scoring(scale) if scale else DESIGNS["pairwise"],
            [row["raw"] for row in recorded_rows(folder / f"{name}.jsonl.gz")],
        )
        for name, scale in RECORDED.items()
    ]


def damaged(design: Design, text: str, random: Random) -> str:
    """Characters cut, repeated and put in anywhere."""
    for _ in range(random.randint(1, 6)):
        start = random.randint(0, len(text))
        end = start + random.choice([0, 0, 1, 5, 40])
        verdict = marked(design, random.choice(design.verdicts), random)
        text = (
            text[:start]
            + random.choice(["", text[start:end] * 3, verdict, *random.sample(PIECES, 3)])
            + text[end:]
        )
    return text


def trial(real: list[tuple[Design, list[str]]], random: Random) -> tuple[str, str | None]:
    """What was tried, and what went wrong, if anything."""
    if real and random.random() < 0.4:
        design, replies = random.choice(real)
        source, reply = "real", random.choice(replies).replace("\n\n", f"\n{PLACE}\n", 1)
    else:
        design = random.choice(list(DESIGNS.values()))
        form = random.choice(list(forms_of(design).values()))
        source, reply = "written", written(design, form, random.choice(design.verdicts), random)
    share = random.random()
    if share < 0.6:
        return f"text added to a {source} reply", changed_reading(design, reply, random)
    if share < 0.75:
        return "only a quotation", quoted_reading(design, random)
    reply = damaged(design, reply, random)
    held = damaged(design, reply, random).encode(errors="replace").decode()
    try:
        read(design, case_holding(design, held, "input"), reply)
    except Exception as error:
        return f"a damaged {source} reply", f"{error!r} from {reply!r}"
    return f"a damaged {source} reply", None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    folder = os.environ.get("SHINPAN_PUBLIC_DATA")
    real = real_replies(Path(folder)) if folder else []
    random, end = Random(options.seed), time.monotonic() + options.seconds
    tried, faults = Counter[str](), []
    while time.monotonic() < end:
        kind, fault = trial(real, random)
        tried[kind] += 1
        faults += [fault] if fault else []
    for fault in sorted(faults, key=len)[:SHOWN]:
        print(fault)
    for kind, count in sorted(tried.items()):
        print(f"{count:10,}  {kind}")
    print(f"{len(faults):10,}  faults")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
