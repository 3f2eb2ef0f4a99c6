"""Fake judges with one planted bias each, and a fair one, before the audit."""

import tempfile
from collections.abc import Iterator

import shinpan
from tests.support.biased_judges import fake_judge, fake_suite, summaries

CASES = 40
PLANTED = [  # the bias, the method, and what the audit should call it
    ("position", "pairwise", {"position"}),
    *(("length", method, {"length", "verbosity"}) for method in ("score", "pairwise")),
    *((bias, method, {bias}) for bias in ("authority", "blindness") for method in ("score", "pairwise")),
    ("drift", "score", {"drift"}),
]


def audited(bias: str | None, method: str, seed: int):
    rows = summaries(CASES, seed, language=("en", "ja")[seed % 2])

    def suite(judge: dict) -> dict:
        return fake_suite(rows, judge, method, language=("en", "ja")[seed % 2])

    with tempfile.TemporaryDirectory() as store:
        if bias in ("drift", "no drift"):
            now = fake_judge(seed=seed + 1000, shift=0.5 * (bias == "drift"))
            return shinpan.drift(suite(now), against=suite(fake_judge(seed=seed)), store=store).judges[0]
        return shinpan.audit(suite(fake_judge(bias, seed=seed)), store=store).judges[0]


def audits(trials: int = 40) -> Iterator[dict]:
    for bias, method, names in [
        *PLANTED,
        (None, "score", None),
        (None, "pairwise", None),
        ("no drift", "score", None),
    ]:
        judges = [audited(bias, method, seed) for seed in range(trials)]
        faults = [{finding.fault for finding in judge.findings} for judge in judges]
        yield {
            "planted": bias or "nothing",
            "method": method,
            "named": sum(bool(found & names if names else found) for found in faults) / trials,
            "called fit": "" if "drift" in (bias or "") else sum(j.verdict == "fit" for j in judges) / trials,
        }
