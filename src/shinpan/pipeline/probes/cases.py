"""Probes: a suite's own outputs, altered in known ways, as a suite that the same engine can judge."""

from collections.abc import Iterator, Sequence

import polars as pl
from msgspec.structs import replace

from shinpan.analysis.audit.probes import ALTERED, ORIGINAL
from shinpan.audit_result import ProbeName
from shinpan.calls import digest
from shinpan.cases import Case, Output
from shinpan.methods.error_listing import severity_weights
from shinpan.pipeline.probes.alterations import ALTERATIONS, control
from shinpan.result import Usage
from shinpan.suite.keys import Budget, Suite

PROBED_CASES = 60  # enough to show a bias of half a point on five, whatever the size of the suite
_LISTING = pl.Struct({"words": pl.Int64, "errors": pl.List(pl.Struct({"severity": pl.String}))})


def exhaustive(suite: Suite) -> Suite:
    """The suite with every judge asked about every case."""
    return suite.model_copy(update={"cascade": None, "stop_early": False})


def after_spending(suite: Suite, usage: Usage) -> Suite:
    """The suite with what is left of its budget."""
    cost, calls = suite.budget.cost, suite.budget.calls
    left = Budget(
        cost=None if cost is None else max(cost - (usage.cost or 0), 1e-12),
        calls=None if calls is None else max(calls - usage.calls - usage.failed, 0),
    )
    return suite.model_copy(update={"budget": left})


def probe_suite(suite: Suite) -> Suite:
    """Checks are left out, since a pair that they settle says nothing of the judge."""
    update = {
        "systems": {ORIGINAL: ORIGINAL, ALTERED: ALTERED},
        "baseline": ORIGINAL,
        "criteria": tuple(criterion for criterion in suite.criteria if criterion.check is None),
        "checks": (),
        "metrics": (),
    }
    return exhaustive(suite).model_copy(update=update)


def probe_cases(suite: Suite, cases: Sequence[Case], names: Sequence[ProbeName]) -> list[Case]:
    """For a seeded sample of the cases, one case for each probe that applies to its output."""
    written = (case for case in cases if any(output.text.strip() for output in case.outputs.values()))
    sample = sorted(written, key=lambda case: digest(suite.seed, case.id))[:PROBED_CASES]
    return [probe for case in sample for probe in _probes_of(case, suite.baseline, names)]


def over_equal_words(probed: pl.DataFrame, suite: Suite) -> pl.DataFrame:
    """Error scores with both outputs' deductions spread over the original's words.

    The score is per word, so added text would raise it whatever the judge saw.
    """
    listing = pl.when(method="errors").then("details").str.json_decode(_LISTING).struct
    weight = pl.element().struct["severity"].replace_strict(severity_weights(suite), return_dtype=pl.Float64)
    words = pl.when(system=ORIGINAL).then(listing["words"]).max().over("judge", "id")
    score = 100 * (1 - listing["errors"].list.eval(weight).list.sum() / words).clip(0)
    return probed.with_columns(score=pl.when(method="errors").then(score.fill_nan(None)).otherwise("score"))


def _probes_of(case: Case, baseline: str | None, names: Sequence[ProbeName]) -> Iterator[Case]:
    systems = (system for system, output in case.outputs.items() if output.text.strip())
    system = min(systems, key=lambda system: system != baseline)
    output, context = case.outputs[system].text, case.context_of(system)
    source = "\n".join([case.input, case.reference or "", *context])
    for name in names:
        if altered := ALTERATIONS[name](output, source):
            yield replace(
                case,
                id=f"{name}/{case.id}",
                group=case.group or case.id,
                outputs={ORIGINAL: Output(control(name, output)), ALTERED: Output(altered)},
                context=context,
            )
