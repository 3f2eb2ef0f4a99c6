"""Fake judges with one planted bias each, and fair ones, before the audit."""

import tempfile
from collections.abc import Iterator

import shinpan
from shinpan.audit_result import JudgeAudit
from tests.support.biased_judges import fake_judge, fake_suite, summaries

CASES, TRIALS = 40, 40
METHODS = ("score", "pairwise")
NAMES = {"length": {"length", "verbosity"}}  # where the audit has another name for a bias
JUDGES = [  # the bias, the method, and the noise in points
    ("position", "pairwise", 0.3),
    *((bias, method, 0.3) for bias in ("length", "authority", "blindness") for method in METHODS),
    ("drift", "score", 0.3),
    ("no drift", "score", 0.3),
    ("none", "score", 0.3),
    ("none", "pairwise", 0.2),
    ("none", "pairwise", 0.3),  # its true consistency is about 0.8, the audit's own limit
]


def audited(bias: str, method: str, noise: float, seed: int) -> JudgeAudit:
    language = ("en", "ja")[seed % 2]

    def suite(**settings) -> dict:
        judge = fake_judge(bias, noise=noise, **settings)
        return fake_suite(summaries(CASES, seed, language), judge, method, language=language)

    with tempfile.TemporaryDirectory() as store:
        if "drift" in bias:
            now = suite(seed=seed + TRIALS, shift=0.5 * (bias == "drift"))
            return shinpan.drift(now, against=suite(seed=seed), store=store).judges[0]
        return shinpan.audit(suite(seed=seed), store=store).judges[0]


def audits() -> Iterator[dict]:
    for bias, method, noise in JUDGES:
        judges = [audited(bias, method, noise, seed) for seed in range(TRIALS)]
        faults = [{finding.fault for finding in judge.findings} for judge in judges]
        named = faults if bias.startswith("no") else [found & NAMES.get(bias, {bias}) for found in faults]
        yield {
            "planted": bias,
            "method": method,
            "noise": str(noise),
            "named": sum(map(bool, named)) / TRIALS,
            "called fit": "" if "drift" in bias else sum(each.verdict == "fit" for each in judges) / TRIALS,
        }
