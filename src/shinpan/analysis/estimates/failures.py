"""The outputs that systems failed to make, and how reliably a system passes over its trials."""

from math import comb, fsum

import polars as pl

from shinpan.analysis.frames.outputs import SystemOutputs
from shinpan.analysis.frames.trials import TrialOutcomes
from shinpan.result import ErrorCases, SystemFailures
from shinpan.stats.inference import ALPHA
from shinpan.stats.significance import sign_test


def system_failures(outputs: SystemOutputs, ids: pl.Series) -> tuple[SystemFailures, ...]:
    failing = outputs.filter(pl.col("failed").any().over("system")).sort("system", maintain_order=True)
    return tuple(_failures(rows, ids) for rows in failing.partition_by("system"))


def _failures(outputs: SystemOutputs, ids: pl.Series) -> SystemFailures:
    failed = outputs.filter("failed")
    by_error = failed.group_by(pl.col("error").fill_null(""), maintain_order=True).agg(
        pl.col("case").unique(maintain_order=True)
    )
    errors = (ErrorCases(error=error, cases=tuple(ids.gather(cases))) for error, cases in by_error.rows())
    return SystemFailures(
        system=outputs["system"][0],
        cases=failed["case"].n_unique(),
        failed=len(failed),
        outputs=len(outputs),
        errors=tuple(sorted(errors, key=lambda each: -len(each.cases))),
    )


def fail_as_often(outputs: SystemOutputs, baseline: str | None) -> set[str]:
    """The systems that are not shown to fail more often than a baseline that fails too."""
    if not outputs.filter(pl.col("system").eq_missing(baseline))["failed"].any():
        return set()
    return set(outputs["system"]) - fail_more_often(outputs, baseline, ALPHA)


def fail_more_often(outputs: SystemOutputs, baseline: str | None, alpha: float) -> set[str]:
    """Return the systems that a sign test shows to fail in more cases than the baseline."""
    shares = outputs.group_by("case", "system").agg(pl.col("failed").mean())
    theirs = shares.filter(pl.col("system").eq_missing(baseline)).select("case", baseline="failed")
    gap = pl.col("failed") - pl.col("baseline")
    counts = shares.join(theirs, on="case").group_by("system").agg(more=(gap > 0).sum(), less=(gap < 0).sum())
    return {name for name, more, less in counts.rows() if more > less and sign_test(more, less) < alpha}


def pass_k(outcomes: TrialOutcomes) -> tuple[float, ...] | None:
    """Of one system: for k from 1, the chance that k trials of a case all pass (Yao et al., τ-bench).

    Each k is over the cases that have as many trials with an outcome.
    """
    counts = outcomes.group_by("case").agg(known=pl.col("met").count(), passed=pl.col("met").sum())
    tallies = counts.group_by("known", "passed").len().rows()
    most = max((known for known, _, _ in tallies), default=0)

    def chance(k: int) -> float:
        able = [(known, passed, cases) for known, passed, cases in tallies if known >= k]
        total = fsum(cases * comb(passed, k) / comb(known, k) for known, passed, cases in able)
        return round(total / sum(cases for _, _, cases in able), 10)

    return tuple(map(chance, range(1, most + 1))) if most > 1 else None
