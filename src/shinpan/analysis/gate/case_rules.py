"""Rules: `max_failures` and `must_pass`. They count these very cases, with no interval and no baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from shinpan.analysis.frames.coding import CodedJudgments
from shinpan.analysis.frames.quantities import Quantity
from shinpan.analysis.frames.schemas import columns
from shinpan.analysis.frames.trials import trial_outcomes
from shinpan.analysis.gate.minimums import systems_with_minimums
from shinpan.judgments import MUST_PASS
from shinpan.result import FailedCase, RuleOutcome
from shinpan.suite.rules import Rules

_MOST_EXAMPLES = 5

CaseOutcomes = pl.DataFrame  # `met` is null where the case has no judgment, or a split one
CASE_OUTCOMES_SCHEMA = columns(number="case", name="system", flag="met")


@dataclass(frozen=True)
class RuleEvidence:
    """The judgments that rules count. After an early stop, they are of more cases than the estimates."""

    table: CodedJudgments
    ids: pl.Series
    labels: CodedJudgments | None
    cases: int  # in all, judged or not
    must_pass_cases: int  # the same, where that is known beside the table


@dataclass(frozen=True)
class CaseRule:
    system: str
    quantity: Quantity
    allowed: int
    must_pass: bool  # it is about the cases so marked, and not about all
    gated: bool
    judged: int  # cases that the run came to
    failed: tuple[str, ...]
    undecided: tuple[str, ...]  # with no judgment, or with a split one
    unjudged: int  # the rest. Where systems have their own cases, these may be any system's

    @property
    def total(self) -> int:
        return self.judged + self.unjudged

    @property
    def is_broken(self) -> bool:
        return len(self.failed) > self.allowed

    @property
    def unassessed(self) -> int:
        return len(self.undecided) + self.unjudged


def case_outcomes(table: CodedJudgments, labels: CodedJudgments | None, quantity: Quantity) -> CaseOutcomes:
    """A case fails if any trial does. People's answer, where there is one, stands in place of the judge's."""
    answers = trial_outcomes(table, quantity)
    if labels is not None:
        answers = answers.update(trial_outcomes(labels, quantity), on=["case", "system", "trial"])
    return answers.group_by("case", "system").agg(pl.col("met").all(ignore_nulls=False))


def case_rules_of(evidence: RuleEvidence, quantities: Sequence[Quantity], rules: Rules) -> list[CaseRule]:
    """Of every system, the baseline too, whose failures are shown and gate nothing."""
    table, ids = evidence.table, evidence.ids
    marked = table.filter(MUST_PASS)["case"].unique().sort()
    unjudged = {False: evidence.cases - len(ids), True: max(evidence.must_pass_cases - len(marked), 0)}
    limits = [(each, each.max_failures, False) for each in quantities if each.max_failures is not None]
    if len(marked) or unjudged[True]:
        limits += [(each, 0, True) for each in quantities if each.is_pass_fail and each.max_failures != 0]
    systems = table["system"].drop_nulls().unique().cast(pl.String).sort().to_list() if limits else []
    gated, found = systems_with_minimums(systems, rules.baseline), []
    for quantity, allowed, must_pass in limits:
        outcomes = case_outcomes(table, evidence.labels, quantity)
        cases = (marked if must_pass else pl.int_range(len(ids), dtype=pl.UInt32, eager=True)).to_frame(
            "case"
        )
        for system in systems:
            own = cases if rules.paired else cases.join(table.filter(system=system), on="case", how="semi")
            own = own.join(outcomes.filter(system=system), on="case", how="left").sort("case")
            found.append(
                CaseRule(
                    system=system,
                    quantity=quantity,
                    allowed=allowed,
                    must_pass=must_pass,
                    gated=system in gated,
                    judged=len(own),
                    failed=tuple(ids.gather(own.filter(~pl.col("met"))["case"])),
                    undecided=tuple(ids.gather(own.filter(pl.col("met").is_null())["case"])),
                    unjudged=unjudged[must_pass],
                )
            )
    return [rule for rule in found if rule.total]


def outcome_of_rule(rule: CaseRule, evidence: RuleEvidence) -> RuleOutcome:
    return RuleOutcome(
        system=rule.system,
        criterion=rule.quantity.criterion,
        failures=len(rule.failed),
        allowed=rule.allowed,
        cases=rule.failed,
        unassessed=rule.unassessed,
        total=rule.total,
        must_pass=rule.must_pass,
        gated=rule.gated,
        examples=tuple(
            FailedCase(id=id, reason=failure_reason(rule, id, evidence))
            for id in rule.failed[:_MOST_EXAMPLES]
        ),
    )


def failure_reason(rule: CaseRule, id: str, evidence: RuleEvidence) -> str | None:
    """Of the harshest judgment. One that people overruled says nothing of the failure."""
    quantity = rule.quantity
    about = {"case": evidence.ids.index_of(id), "system": rule.system, "criterion": quantity.criterion}
    is_low = quantity.sign * (pl.col("score") - quantity.worst_and_best[1]) < 0
    rows = evidence.table.filter(is_low, **about).drop_nulls("reason")
    return next(iter(rows.sort(quantity.sign * pl.col("score"), "trial", "reason")["reason"]), None)
