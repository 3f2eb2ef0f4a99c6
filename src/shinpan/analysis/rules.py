"""Rules: `max_failures` and `must_pass`. They count these very cases, with no interval and no baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from shinpan.analysis.margins import systems_with_minimums
from shinpan.analysis.outputs import trial_outcomes
from shinpan.analysis.quantities import Quantity
from shinpan.analysis.tests import BLANK, FIRST, Gain, Test, about
from shinpan.judgments import MUST_PASS, CodedJudgments, columns
from shinpan.messages import listed, message
from shinpan.result import FailedCase, RuleOutcome
from shinpan.suite.schema import Rules
from shinpan.text import short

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


def case_outcomes(
    table: CodedJudgments, labels: CodedJudgments | None, quantity: Quantity, split_counts: bool = True
) -> CaseOutcomes:
    """A case fails if any trial does. People's answer takes the judge's place, even where they are split."""
    answers = trial_outcomes(table, quantity)
    if labels is not None:
        of_people = trial_outcomes(labels.drop_nulls("score"), quantity)
        answers = answers.update(of_people, on=["case", "system", "trial"], include_nulls=split_counts)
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
        outcomes = case_outcomes(table, evidence.labels, quantity, rules.gate.edition > 1)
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


def rule_test(rule: CaseRule, evidence: RuleEvidence, rules_in_all: int, *, is_limited: bool) -> Test:
    """A count needs no interval, and any case that was not assessed is a gap."""
    spare = float(rule.allowed - len(rule.failed))
    is_undecided = bool(rule.undecided) and not rule.unjudged
    applies = {
        "must_pass": rule.must_pass,
        "several": rules_in_all > 1,
        "allowance": bool(rule.allowed and rule.failed) and not (rule.must_pass and rule.is_broken),
        "left_out": bool(rule.unjudged) and is_limited,
        "check": is_undecided and not rule.quantity.is_judged,
        "undecided": is_undecided,
    }

    def values() -> dict[str, object]:
        has_gaps = bool(rule.unassessed) and not rule.is_broken
        reason = failure_reason(rule, rule.failed[0], evidence) if rule.is_broken else None
        reason = short(reason or "", 200).strip().rstrip(".。")
        cases = f"gate.phrase.{'must_pass_cases' if rule.must_pass else 'cases'}"
        return about(rule.system, rule.quantity) | {
            "failed": len(rule.failed),
            "allowed": rule.allowed,
            "unassessed": rule.unassessed,
            "rules": rules_in_all,
            "ids": listed((rule.undecided if has_gaps else rule.failed) or [""]),
            "cases": message(cases, total=rule.total if has_gaps else rule.judged or rule.total),
            "example": message("gate.phrase.in_case", id=rule.failed[0], reason=reason) if reason else BLANK,
        }

    is_kept = not (rule.is_broken or rule.unassessed)
    return Test(
        kind="rule",
        system=rule.system,
        gain=Gain(spare, spare, spare),
        worst_cases=lambda: [Gain(-1, -1, -1)] if rule.unassessed else [],
        values=values,
        variants=tuple(name for name, holds in applies.items() if holds),
        prominence=-1 if is_kept else 3 * FIRST + rule.is_broken * len(rule.failed) / rule.total,
    )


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
