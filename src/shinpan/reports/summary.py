"""What every report says first, in one order: the decision, its cause, the evidence, and the next step."""

from dataclasses import dataclass

from shinpan.reports.commands import commands_after_run
from shinpan.reports.interface_words import Words
from shinpan.reports.run_facts import run_facts
from shinpan.reports.tables.cell_types import TONES, Tone
from shinpan.reports.tables.detail_tables import further_tables, verdict_tables, worst_case_tables
from shinpan.reports.tables.estimate_tables import breakdown_tables, comparison_tables, score_tables
from shinpan.reports.tables.evidence import evidence_tables
from shinpan.reports.tables.health_tables import health_tables
from shinpan.reports.tables.kind_tables import kind_tables
from shinpan.reports.tables.rule_tables import rule_tables, without_rule_comparisons
from shinpan.reports.tables.system_tables import system_tables
from shinpan.reports.tables.table import Table
from shinpan.result import Result
from shinpan.run_record import RunFacts, RunOrigin, RunRecord


@dataclass(frozen=True, kw_only=True)
class Summary:
    decision: str
    tone: Tone
    headline: str
    causes: tuple[str, ...]
    warnings: tuple[str, ...]
    evidence: tuple[Table, ...]  # one, unless a ranking has failures under it
    worst_cases: tuple[Table, ...]  # one or none
    advice: tuple[str, ...]
    commands: tuple[str, ...]
    facts: tuple[str, ...]


def summary_of(run: RunRecord | Result, say: Words) -> Summary:
    """A result alone has no number, no suite to name in a command, and no texts."""
    result, origin, facts, cases = (
        (run, RunOrigin(), RunFacts(), ())
        if isinstance(run, Result)
        else (run.result, run.origin, run.facts, run.cases)
    )
    wording, is_ranking = result.wording(say.language), bool(result.ranking) and result.decision is None
    return Summary(
        decision=say.decision("ranking" if is_ranking else result.decision),
        tone=TONES[result.decision],
        headline=wording.headline,
        causes=wording.reasons if wording.causes is None else wording.causes,
        warnings=wording.warnings,
        evidence=tuple(evidence_tables(result, say)),
        # The lowest scores of a ranking are those of systems that nobody will use.
        worst_cases=() if is_ranking else tuple(worst_case_tables(result, cases, say)),
        advice=wording.advice,
        commands=tuple(commands_after_run(result, facts, origin.arguments, say)),
        facts=tuple(run_facts(result, origin, say)),
    )


def tables_after_summary(result: Result, say: Words) -> list[Table]:
    parts = (
        *(rule_tables, comparison_tables, score_tables, kind_tables, system_tables),
        *(verdict_tables, further_tables, breakdown_tables, health_tables),
    )
    return [table for part in parts for table in part(without_rule_comparisons(result), say)]
