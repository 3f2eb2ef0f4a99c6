"""What the gate costs a harmless change on ordinary suites, and whether it stops a loss of the margin."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.validation.scope import Scope, share_of
from benchmarks.validation.suites import Suite

KINDS, SIZES = ("scores", "yes/no", "verdicts"), (30, 50, 100)
VARIANTS = {
    "plain": {},
    "five tasks": {"tasks": 5},
    "a few gaps on one side": {"one_sided_gaps": 1 / 30},
    "gaps on both sides, up to 5%": {"shared_gaps": 0.05},
    "four criteria": {"criteria": 4},
    "all guards live": {"tasks": 5, "mishaps": 0.02, "lists_errors": True, "labels": 10},
}


def settings() -> Iterator[tuple[str, str, Suite]]:
    """Yes/no and verdicts seldom pass on few cases, so most of their variants have only the largest size."""
    for variant, keys in VARIANTS.items():
        for kind in (*KINDS, "errors", "facts") if variant == "plain" else KINDS:
            has_all_sizes = kind == "scores" or variant in ("plain", "five tasks")
            for cases in SIZES if has_all_sizes else SIZES[-1:]:
                yield f"{kind}, {cases} cases", variant, Suite(kind, cases, **keys)


def decisions(suite: Suite, seeds: list[int]) -> list[str | None]:
    return [replace(suite, seed=seed).result().decision for seed in seeds]


def ordinary(scope: Scope) -> Iterator[dict]:
    """A variant has the draws of its plain suite. The loss has a quarter of the runs."""
    for size, variant, suite in settings():
        if scope.holds(name := f"{size}, {variant}"):
            harmless = decisions(suite, scope.seeds(size, 1000))
            loss = decisions(replace(suite, loss=1), scope.seeds(f"{size}, a loss", 1000, share=0.25))
            yield {
                "setting": name,
                "runs": len(harmless),
                "harmless passes": share_of("pass", harmless),
                "harmless fails": share_of("fail", harmless),
                "runs of the loss": len(loss),
                "loss passes": share_of("pass", loss),
            }
