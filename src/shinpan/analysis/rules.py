"""Rules: `max_failures` and `must_pass`. They count these very cases, with no interval and no baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from shinpan.analysis.items import ITEM_RULE
from shinpan.analysis.margins import systems_with_minimums
from shinpan.analysis.outputs import trial_outcomes
from shinpan.analysis.quantities import Quantity
from shinpan.analysis.tests import BLANK, FIRST, Gain, Test, about, as_clause
from shinpan.judgments import CHECK, CHECK_ERROR, CodedJudgments
from shinpan.messages import listed, message
from shinpan.result import FailedCase, RuleOutcome
from shinpan.run_record import RunFacts
from shinpan.suite.schema import Rules
from shinpan.text import short

_MOST_EXAMPLES = 5

CaseOutcomes = pl.DataFrame  # `case`, `system` and `met`, which is null with no judgment or a split one


@dataclass(frozen=True)
class CaseRule:
    """How one system did under one rule."""

    system: str
    quantity: Quantity
    allowed: int
    must_pass: bool  # it is about the cases so marked, and not about all
    gated: bool
    judged: int  # cases that the run came to
    failed: tuple[str, ...]
    undecided: tuple[str, ...]  # with no judgment, or with a split one
    unjudged: int  # the rest. Where systems have their own cases, these may be any system's
    table: CodedJudgments
    ids: pl.Series

    @property
    def total(self) -> int:
        return self.judged + self.unjudged

    @property
    def is_broken(self) -> bool:
        return len(self.failed) > self.allowed

    @property
    def unassessed(self) -> int:
        return len(self.undecided) + self.unjudged

    @property
    def shown(self) -> RuleOutcome:
        return RuleOutcome(
            system=self.system,
            criterion=self.quantity.criterion,
            failures=len(self.failed),
            allowed=self.allowed,
            cases=self.failed,
            unassessed=self.unassessed,
            total=self.total,
            must_pass=self.must_pass,
            gated=self.gated,
            examples=tuple(FailedCase(id=id, reason=self.reason(id)) for id in self.failed[:_MOST_EXAMPLES]),
        )

    def reason(self, id: str) -> str | None:
        """Return the harshest judgment's reason for a failure. One that people overruled gives none."""
        quantity = self.quantity
        about = {"case": self.ids.index_of(id), "system": self.system, "criterion": quantity.criterion}
        is_low = quantity.sign * (pl.col("score") - quantity.worst_and_best[1]) < 0
        rows = self.table.filter(is_low, **about).drop_nulls("reason")
        return next(iter(rows.sort(quantity.sign * pl.col("score"), "trial", "reason")["reason"]), None)


def case_rules_of(
    table: CodedJudgments,
    ids: pl.Series,
    labels: CodedJudgments | None,
    quantities: Sequence[Quantity],
    rules: Rules,
    facts: RunFacts,
) -> list[CaseRule]:
    """Hold every system to each rule. The baseline's failures are shown, and gate nothing."""
    every_case = pl.int_range(len(ids), dtype=pl.UInt32, eager=True)
    marked = table["case"].filter(table["must_pass"] == 1).unique().sort()
    unjudged = max((facts.total_cases or 0) - len(ids), 0) + facts.left_out
    unjudged_marked = max(facts.must_pass - len(marked), 0)
    limits = [(each, each.max_failures, False) for each in quantities if each.max_failures is not None]
    if len(marked) or unjudged_marked:
        limits += [(each, 0, True) for each in quantities if each.is_pass_fail and each.max_failures != 0]
    systems = table["system"].drop_nulls().unique().cast(pl.String).sort().to_list() if limits else []
    gated, found = systems_with_minimums(systems, rules.baseline), []
    for quantity, allowed, must_pass in limits:
        outcomes = case_outcomes(table, labels, quantity, rules.gate.edition > 1)
        cases = (marked if must_pass else every_case).to_frame("case")
        for system in systems:
            own = cases if rules.paired else cases.join(table.filter(system=system), on="case", how="semi")
            own = own.join(outcomes.filter(system=system), on="case", how="left").sort("case")
            rule = CaseRule(
                system=system,
                quantity=quantity,
                allowed=allowed,
                must_pass=must_pass,
                gated=system in gated,
                judged=len(own),
                failed=tuple(ids.gather(own.filter(~pl.col("met"))["case"])),
                undecided=tuple(ids.gather(own.filter(pl.col("met").is_null())["case"])),
                unjudged=unjudged_marked if must_pass else unjudged,
                table=table,
                ids=ids,
            )
            found.append(rule)
    return [rule for rule in found if rule.total]


def case_outcomes(
    table: CodedJudgments, labels: CodedJudgments | None, quantity: Quantity, split_counts: bool = True
) -> CaseOutcomes:
    """Fail each case in which any trial fails. People's answer replaces the judge's, even a split one."""
    answers = trial_outcomes(table, quantity)
    if labels is not None:
        of_people = trial_outcomes(labels.drop_nulls("score"), quantity)
        answers = answers.update(of_people, on=["case", "system", "trial"], include_nulls=split_counts)
    return answers.group_by("case", "system").agg(pl.col("met").all(ignore_nulls=False))


def _is_left_open_by_a_check(rule: CaseRule) -> bool:
    if rule.quantity.method != ITEM_RULE:
        return not rule.quantity.is_judged
    rows = rule.table.filter(system=rule.system, criterion=rule.quantity.criterion)
    return not rows.filter(cause=CHECK_ERROR).is_empty()


def rule_test(rule: CaseRule, rules_in_all: int, *, is_limited: bool) -> Test:
    """Test a count, which needs no interval. Any case that was not assessed is a gap."""
    spare = float(rule.allowed - len(rule.failed))
    is_undecided = bool(rule.undecided) and not rule.unjudged
    applies = {
        "must_pass": rule.must_pass,
        "several": rules_in_all > 1,
        "allowance": bool(rule.allowed and rule.failed) and not (rule.must_pass and rule.is_broken),
        "left_out": bool(rule.unjudged) and is_limited,
        "check": is_undecided and _is_left_open_by_a_check(rule),
        "undecided": is_undecided,
    }

    def values() -> dict[str, object]:
        has_gaps = bool(rule.unassessed) and not rule.is_broken
        said = short(rule.reason(rule.failed[0]) or "", 200) if rule.is_broken else ""
        reason = as_clause(said, of_a_check=rule.quantity.method == CHECK)
        cases = f"gate.phrase.{'must_pass_cases' if rule.must_pass else 'cases'}"
        return about(rule.system, rule.quantity) | {
            "failed": len(rule.failed),
            "allowed": rule.allowed,
            "unassessed": rule.unassessed,
            "rules": rules_in_all,
            "ids": listed((rule.undecided if has_gaps else rule.failed) or [""]),
            "cases": message(cases, total=rule.total if has_gaps else rule.judged or rule.total),
            "example": message("gate.phrase.in_case", id=rule.failed[0], reason=reason)
            if reason.en
            else BLANK,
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
