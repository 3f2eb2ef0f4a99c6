"""Whether the embedded judge puts good outputs above the middle of the scale, and bad ones below it.

It reads the public data under SHINPAN_PUBLIC_DATA. Each set is a seeded sample of pairs, a good and a bad
output for one input, and each output is scored alone. `right-and-wrong` is split by passage. `--fit` tries
each leniency on the working half, and every other figure is from the held-out half or from other data.
"""

import argparse
import gzip
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from unittest import mock

import numpy as np

import shinpan
from benchmarks.checklists import FILES, ITEMS
from benchmarks.controls import rows_of
from shinpan.methods.spec import BUNDLED_PROMPTS
from shinpan.providers.local import DEFAULT_MODEL, SPEC
from shinpan.suite.yaml_file import parse_yaml

LONGEST = {"en": 900, "ja": 260}  # characters of a pair from other data, to spare a CPU
FOLLOWS = {"name": "quality", "description": "The output does just what the input asks, and does it rightly."}
FOLLOWS_JA = {"name": "品質", "description": "指示に沿っていて、正確で役に立つ。"}
FAITHFUL = {"name": "faithfulness", "description": "The output summarises the input and adds nothing to it."}
HELP_CENTRE = Path(__file__).parents[1] / "examples" / "rag-gate"
VARIANTS = {
    "plain": {},
    "reference": {},
    "rubric": {},
    "1-10": {"scale": [1, 10]},
    "0-1": {"scale": [0, 1]},
    "checklist": {"method": "checklist", "items": "items", "description": ""},
}


def read(name: str) -> list[dict]:
    file = Path(os.environ["SHINPAN_PUBLIC_DATA"], f"{name}.jsonl.gz")
    return list(map(json.loads, gzip.decompress(file.read_bytes()).splitlines()))


def drawn(text: str) -> bytes:
    return hashlib.sha256(f"0:{text}".encode()).digest()


def questions(language: str, variant: str, *, held_out: bool) -> tuple[list[dict], dict]:
    """Return one half's pairs, and the first criterion of the `general` template."""
    rows = [
        row for row in read(f"right-and-wrong/{FILES[language]}") if drawn(row["context"])[0] % 2 == held_out
    ]
    rows.sort(key=lambda row: drawn(row["context"])[1:])
    for row in rows:
        row["good"], row["bad"] = row.pop("right"), row.pop("wrong")
        if variant == "reference":
            row["reference"] = row["good"]
        if variant == "checklist":
            row["items"] = [item | {"text": item["text"].format(row["good"])} for item in ITEMS[language]]
    template = Path(shinpan.__file__).parent / "suite" / "templates" / language / "general.yaml"
    criterion = parse_yaml(template.read_text("utf-8"), "general")["criteria"][0]
    keys = ("name", "description", *(["rubric"] if variant == "rubric" else []))
    return rows, {key: criterion[key] for key in keys} | VARIANTS[variant]


def short_pairs(rated: Iterable[tuple[str, str, bool]], language: str) -> list[dict]:
    """Given inputs, outputs and whether each is good, draw one short pair for each input that has one."""
    by_input = defaultdict(lambda: ([], []))
    for input, output, is_good in sorted(rated, key=lambda each: drawn(each[0]) + drawn(each[1])):
        if output.strip() and len(input) + 2 * len(output) <= LONGEST[language]:
            by_input[input][is_good].append(output)
    both = ((input, bad, good) for input, (bad, good) in by_input.items() if bad and good)
    return [{"input": input, "good": good[0], "bad": bad[0]} for input, bad, good in both]


def graded(name: str, bad: float, good: float) -> Iterator[tuple[str, str, bool]]:
    """Yield the outputs that the recorded judges found plainly bad or plainly good."""
    scores = defaultdict(list)
    for row in read(f"{name}/verdicts"):
        scores[row["id"]] += [row["score"]] if row["score"] is not None else []
    for row in read(f"{name}/cases"):
        if (own := scores[row["id"]]) and not bad < fmean(own) < good:
            yield row["input"], row["output"], fmean(own) >= good


def help_centre() -> list[dict]:
    """Pair a reply that quotes the right article, alone or among its neighbours, with one that omits it."""
    articles = (HELP_CENTRE / "help.txt").read_text("utf-8").splitlines()
    asked = rows_of(HELP_CENTRE / "questions.csv")
    return [
        {
            "input": asked[place]["question"],
            "context": (context := " ".join(articles[place - 1 : place + 2])),
            "good": "Thank you for asking. " + (context if place % 2 else articles[place]),
            "bad": f"Thank you for asking. {articles[place - 1]} {articles[place + 1]}",
        }
        for place in range(4, len(asked) - 1, 7)
    ]


def pairs_of(name: str) -> tuple[list[dict], dict, str]:
    """Return a set's pairs, its criterion and its language."""
    if name == "llmbar":
        natural = [row for row in read("llmbar/cases") if row["subset"] == "Natural"]
        rated = [(row["input"], row[f"output_{s}"], row["human"] == s) for row in natural for s in "ab"]
        return short_pairs(rated, "en"), FOLLOWS, "en"
    if name == "faithbench":
        rated = [(row["input"], row["output"], row["human"] == 1) for row in read("faithbench/cases")]
        return short_pairs(rated, "en"), FAITHFUL, "en"
    if name == "help-centre":
        return help_centre(), questions("en", "plain", held_out=True)[1], "en"
    if name == "elyza":
        return short_pairs(graded("elyza-tasks-100", 2, 4), "ja"), FOLLOWS_JA, "ja"
    language, _, variant = name.partition(":")
    return *questions(language, variant or "plain", held_out=True), language


def places(rows: list[dict], criterion: dict, language: str, options: argparse.Namespace) -> np.ndarray:
    """Return the good outputs' scores and the bad ones', as shares of the scale."""
    data = [row | {"id": f"{number:03}"} for number, row in enumerate(rows[: options.cases])]
    suite = {"data": data, "systems": ["good", "bad"], "criteria": [criterion], "language": language}
    is_checklist = "items" in criterion
    if options.before:  # no calibration is applied to a suite's own prompt
        method, name = ("checklist", "checklist") if is_checklist else ("score", "score_brief")
        suite["prompts"] = {method: BUNDLED_PROMPTS / language / f"{name}.jinja"}
    scores = shinpan.run(suite, judge=options.judge, store=options.store).cases_frame()
    low, high = (0, 1) if is_checklist else criterion.get("scale", (1, 5))
    wide = scores.pivot("system", index="id", values="score").sort("id")
    return (wide["good", "bad"].to_numpy().T - low) / (high - low)


def line(name: str, good: np.ndarray, bad: np.ndarray) -> str:
    auc = (np.sign(good[:, None] - bad).mean() + 1) / 2
    counts = ((good > 0.5).sum(), (bad < 0.5).sum(), (good > bad).sum())
    return f"{name:26}{len(good):7}" + "".join(f"{count:12}" for count in counts) + f"{auc:7.2f}"


def measure(options: argparse.Namespace) -> None:
    print(f"{'':26}{'pairs':>7}{'good above':>12}{'bad below':>12}{'in order':>12}{'AUC':>7}")
    for name in options.sets:
        rows, criterion, language = pairs_of(name)
        good, bad = places(rows, criterion, language, options)
        print(line(name, good, bad), flush=True)
        longer = np.array([len(row["good"]) >= len(row["bad"]) for row in rows[: options.cases]])
        for part, which in (("  good is the shorter", ~longer), ("  good is no shorter", longer)):
            if options.by_length and which.any():
                print(line(part, good[which], bad[which]), flush=True)


def fit(options: argparse.Namespace) -> None:
    """Print how each leniency does. The requests do not depend on it, so only the first asks the model."""
    fitted = SPEC.calibrations[DEFAULT_MODEL]["score"]
    for leniency in np.arange(0, 4.5, 0.5):
        with mock.patch.dict(
            SPEC.calibrations[DEFAULT_MODEL], score=replace(fitted, leniency=float(leniency))
        ):
            for language in FILES:
                found = places(*questions(language, "plain", held_out=False), language, options)
                print(line(f"leniency {leniency} {language}", *found), flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    others = ["help-centre", "llmbar", "faithbench", "elyza"]
    varied = f"{', '.join(others)}, en or ja; or one like en:reference, with {', '.join(VARIANTS)}"
    parser.add_argument("sets", nargs="*", default=["en", "ja", *others], help=varied)
    parser.add_argument("--judge", default="local-int8:")
    parser.add_argument("--cases", type=int, default=50, help="the most pairs of each set")
    parser.add_argument("--before", action="store_true", help="with other judges' prompts and no calibration")
    parser.add_argument("--by-length", action="store_true", help="also by which output is the longer")
    parser.add_argument("--fit", action="store_true", help="try each leniency on the working half")
    parser.add_argument("--store", default=".shinpan/calibration", help="an interrupted run goes on from it")
    options = parser.parse_args(arguments)
    (fit if options.fit else measure)(options)


if __name__ == "__main__":
    main()
