"""How often a checklist tells a right answer from a wrong one, beside a plain score on the same cases.

It reads `right-and-wrong` under SHINPAN_PUBLIC_DATA, and makes four calls for each case in each language.
The items are model-written sentences, filled with each case's right answer, which the plain score gets as its
reference. So both methods know the same.
"""

import argparse
import gzip
import json
import os
import tempfile
from pathlib import Path

import shinpan

FILES = {"en": "halueval", "ja": "jsquad"}
CORRECT = {
    "en": "The answer is right, and agrees with the reference.",
    "ja": "回答は正しく、模範解答と一致している。",
}
ITEMS = {
    "en": [
        {"text": 'Gives "{}" as the answer', "points": 2},
        {"text": "Says something that the context contradicts", "points": -1},
    ],
    "ja": [
        {"text": "「{}」と答えている", "points": 2},
        {"text": "資料と矛盾する内容を述べている", "points": -1},
    ],
}


def rows_of(language: str, count: int) -> list[dict]:
    file = Path(os.environ["SHINPAN_PUBLIC_DATA"], "right-and-wrong", f"{FILES[language]}.jsonl.gz")
    return list(map(json.loads, gzip.decompress(file.read_bytes()).splitlines()[:count]))


def tally(method: str, language: str, count: int, judge: str, store: str) -> tuple[int, int, int]:
    """Count the cases in which the right answer scores higher, the same and lower."""
    rows, criterion = rows_of(language, count), {"name": "correct", "method": method}
    if method == "checklist":
        criterion["items"] = "items"
        for row in rows:
            row["items"] = [item | {"text": item["text"].format(row["right"])} for item in ITEMS[language]]
    else:
        criterion["description"] = CORRECT[language]
        rows = [row | {"reference": row["right"]} for row in rows]
    suite = {"data": rows, "systems": ["right", "wrong"], "criteria": [criterion], "language": language}
    scores = shinpan.run(suite, judge=judge, store=store).cases_frame()
    pairs = scores.pivot("system", index="id", values="score")
    lead = pairs["right"] - pairs["wrong"]
    return (lead > 0).sum(), (lead == 0).sum(), (lead < 0).sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", default="local:")
    parser.add_argument("--cases", type=int, default=16, help="in each language")
    parser.add_argument("--store", help="keeps the replies, so that an interrupted run goes on")
    arguments = parser.parse_args()
    print(f"{'':14}{'right':>7}{'tied':>7}{'wrong':>7}")
    with tempfile.TemporaryDirectory() as folder:
        for language in FILES:
            for method in ("checklist", "score"):
                found = tally(method, language, arguments.cases, arguments.judge, arguments.store or folder)
                print(f"{method:10}{language:4}" + "".join(f"{each:7}" for each in found), flush=True)


if __name__ == "__main__":
    main()
