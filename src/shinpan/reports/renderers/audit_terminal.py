"""An audit in the terminal: the verdict, then each judge's faults with their remedies, then the figures."""

from collections.abc import Iterable

from rich.console import Console

from shinpan.audit_result import Audit, Finding, JudgeAudit
from shinpan.reports.commands import commands_after_audit
from shinpan.reports.interface_words import Words
from shinpan.reports.renderers.terminal import plain_text, print_list, print_note, print_tables
from shinpan.reports.run_facts import usage_facts
from shinpan.reports.tables.audit_tables import (
    disagreement_tables,
    drift_tables,
    judge_tables,
    overview_tables,
    shared_tables,
)
from shinpan.reports.tables.table import Table
from shinpan.text import in_language

JUDGES_EXPLAINED = 6  # of more than these, the rest are only in the overview
ROWS = 14
_DISAGREEMENTS = 5
_LONGEST_REASON = 160


def print_audit(
    audit: Audit, console: Console, arguments: str | None = None, *, has_page: bool = False
) -> None:
    say = Words(audit.language, audit.titles)
    _print_headline(audit, say, console)
    print_tables(overview_tables(audit, say), console)
    for judge in audit.judges[:JUDGES_EXPLAINED]:
        title = judge.summary[say.language] if len(audit.judges) > 1 else say("audit.findings")
        _print_findings(title, judge.findings, say, console)
    leading = next((judge for judge in audit.judges if judge.judge == audit.recommended), audit.judges[0])
    _print_figures(leading, audit, say, console)
    shared = (table for table in shared_tables(audit, say) if "answers" not in table.headings)
    _print_shortened(shared, say, console)
    print_list(say("title.advice"), commands_after_audit(audit, arguments, say), "-", console)
    console.print()
    more = [] if has_page else [say("audit.more")]
    splits = [say("audit.split_cases", count=audit.split_cases)] if audit.split_cases else []
    print_note(say.sentences([*splits, *usage_facts(audit.usage, say), *more]), console)


def print_drift(audit: Audit, console: Console) -> None:
    say = Words(audit.language, audit.titles)
    _print_headline(audit, say, console)
    for judge in audit.judges:
        _print_findings(judge.judge, [each for each in judge.findings if each.fault == "drift"], say, console)
        print_tables((table.without("against", "spearman") for table in drift_tables(judge, say)), console)
    console.print()
    print_note(say.sentences(usage_facts(audit.usage, say)), console)


def _print_headline(audit: Audit, say: Words, console: Console) -> None:
    console.print(plain_text(audit.headline[say.language], console, "bold"))
    print_list(say("title.warnings"), in_language(audit.warnings, say.language), "!", console, "yellow")


def _print_findings(title: str, findings: Iterable[Finding], say: Words, console: Console) -> None:
    """Faults that share a remedy share a paragraph."""
    by_remedy: dict[str, list[str]] = {}
    for finding in findings:
        by_remedy.setdefault(finding.remedy[say.language], []).append(finding.message[say.language])
    paragraphs = tuple(say.sentences([*faults, remedy]) for remedy, faults in by_remedy.items())
    print_list(title, paragraphs, "-", console)


def _print_figures(judge: JudgeAudit, audit: Audit, say: Words, console: Console) -> None:
    if len(audit.judges) > 1:
        console.print()
        console.rule(plain_text(judge.judge, console, "bold"), align="left", style="dim")
    _print_shortened(judge_tables(judge, say), say, console)
    differing = disagreement_tables(judge, say, _LONGEST_REASON)
    print_tables((each.without("input", "output").first(_DISAGREEMENTS, say) for each in differing), console)
    print_list(say("audit.not_measured"), in_language(judge.not_measured, say.language), "-", console)


def _print_shortened(tables: Iterable[Table], say: Words, console: Console) -> None:
    print_tables((table.first(ROWS, say) for table in tables), console)
