"""Probes: a plan's own outputs, altered in known ways, as cases that are judged like any other."""

from collections.abc import Iterator, Sequence

import polars as pl
from msgspec.structs import replace

from shinpan.analysis.audit.probes import ALTERED, ORIGINAL
from shinpan.audit_result import ProbeName
from shinpan.calls import digest
from shinpan.cases import Case, Output
from shinpan.judgments import Judgments
from shinpan.methods.registry import METHODS, method_of
from shinpan.methods.settings import JudgingSettings
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.probes.alterations import ALTERATIONS, control, source_of

PROBED_CASES = 60  # enough to show a bias of half a point on five, whatever the size of the suite
_LISTING = pl.Struct({"words": pl.Int64, "errors": pl.List(pl.Struct({"severity": pl.String}))})


def probe_plan(plan: Plan, names: Sequence[ProbeName]) -> Plan:
    """For a seeded sample of the cases, a case for each probe that applies to its output.

    Checks are left out, since a pair that they settle says nothing of the judge.
    """
    written = (case for case in plan.cases if any(output.text.strip() for output in case.outputs.values()))
    sample = sorted(written, key=lambda case: digest(plan.rules.seed, case.id))[:PROBED_CASES]
    probes = [probe for case in sample for probe in _probes_of(case, plan.rules.baseline, names)]
    judged = [criterion for criterion in plan.judging.criteria if method_of(criterion).bind]
    return plan.for_criteria(judged, plan.judging.methods).for_cases(probes, baseline=ORIGINAL)


def over_equal_words(probed: Judgments, settings: JudgingSettings) -> Judgments:
    """Error scores with both outputs' deductions spread over the original's words.

    The score is per word, so added text would raise it whatever the judge saw.
    """
    lists_errors = pl.col("method").is_in([spec.name for spec in METHODS.values() if spec.lists_errors])
    weights = settings.errors.severity_weights
    listing = pl.when(lists_errors).then("details").str.json_decode(_LISTING).struct
    weight = pl.element().struct["severity"].replace_strict(weights, return_dtype=pl.Float64)
    words = pl.when(system=ORIGINAL).then(listing["words"]).max().over("judge", "id")
    score = 100 * (1 - listing["errors"].list.eval(weight).list.sum() / words).clip(0)
    return probed.with_columns(score=pl.when(lists_errors).then(score.fill_nan(None)).otherwise("score"))


def _probes_of(case: Case, baseline: str | None, names: Sequence[ProbeName]) -> Iterator[Case]:
    systems = (system for system, output in case.outputs.items() if output.text.strip())
    system = min(systems, key=lambda system: system != baseline)
    output, context = case.outputs[system].text, case.context_of(system)
    for name in names:
        if altered := ALTERATIONS[name](output, source_of(case, system)):
            yield replace(
                case,
                id=f"{name}/{case.id}",
                group=case.group or case.id,
                outputs={ORIGINAL: Output(control(name, output)), ALTERED: Output(altered)},
                context=context,
            )
