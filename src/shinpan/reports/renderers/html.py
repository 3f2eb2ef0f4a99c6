"""The HTML pages: a run's report, an audit's, and the history of runs."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from shinpan.analysis.run_changes import RunChange
from shinpan.audit_result import Audit, JudgeAudit
from shinpan.reports.commands import commands_after_audit
from shinpan.reports.interface_words import Words
from shinpan.reports.plots import result_plots
from shinpan.reports.plots.audit_plots import calibration_plot, gap_plot
from shinpan.reports.plots.history_plots import trend_plots
from shinpan.reports.plots.ranking_plots import cost_plot, ranking_plot
from shinpan.reports.renderers import case_views
from shinpan.reports.renderers.html_page import page_parts, render_page
from shinpan.reports.run_facts import token_facts, usage_facts
from shinpan.reports.summary import summary_of
from shinpan.reports.tables import audit_tables, detail_tables, estimate_tables
from shinpan.reports.tables.health_tables import health_tables
from shinpan.reports.tables.history_tables import (
    change_tables,
    error_count_tables,
    run_tables,
    words_for_runs,
)
from shinpan.reports.tables.kind_tables import kind_tables
from shinpan.reports.tables.ranking_tables import standings_tables
from shinpan.reports.tables.rule_tables import rule_tables, without_rule_comparisons
from shinpan.reports.tables.system_tables import system_tables
from shinpan.reports.tables.table import grouped
from shinpan.run_record import RunRecord
from shinpan.store.runs import RunEntry
from shinpan.text import Language

OPEN_JUDGES = 2  # in an audit of many judges, the rest start folded
PLOTTED_JUDGES = 12
_LONGEST_REASON = 600


def report_html(record: RunRecord, language: Language | None = None) -> str:
    return "".join(report_parts(record, language))


def report_parts(record: RunRecord, language: Language | None = None) -> Iterator[str]:
    say = Words(language or record.rules.language, record.result.titles)
    result = without_rule_comparisons(record.result)
    return page_parts(
        "report.html",
        say,
        scripts=("elements.js", "marks.js", "differences.js", "turns.js", "case.js", "case_list.js"),
        name=record.name,
        result=result,
        summary=summary_of(record, say),
        rules=rule_tables(result, say),
        is_compared=bool(record.result.comparisons) and record.rules.paired,
        ranking=standings_tables(result, say),
        ranking_plot=ranking_plot(result, say),
        cost_plot=cost_plot(result, say),
        kinds=kind_tables(result, say, examples=3),
        forests=result_plots.forest_plots(result, say),
        verdicts=result_plots.verdict_plots(result, say),
        distributions=result_plots.distribution_plots(result, say),
        comparisons=estimate_tables.comparison_tables(result, say),
        scores=estimate_tables.score_tables(result, say),
        verdict_tables=detail_tables.verdict_tables(result, say),
        of_systems=system_tables(result, say),
        further=detail_tables.further_tables(result, say),
        breakdowns=estimate_tables.breakdown_tables(result, say),
        health=health_tables(result, say),
        judges=record.judgments["judge"].drop_nulls().unique(maintain_order=True).to_list(),
        tokens=token_facts(result.usage, say),
        cases=case_views.case_views(record, say),
        most_cases=case_views.MAX_CASES,
        case_count=record.by_case["id"].n_unique(),
    )


def audit_html(audit: Audit, language: Language, arguments: str | None = None) -> str:
    say = Words(language, audit.titles)
    ordered = sorted(audit.judges, key=lambda judge: judge.judge != audit.recommended)
    return render_page(
        "audit.html",
        say,
        audit=audit,
        overview=audit_tables.overview_tables(audit, say),
        judges=[_judge_view(judge, place < PLOTTED_JUDGES, say) for place, judge in enumerate(ordered)],
        open_judges=OPEN_JUDGES,
        shared=audit_tables.shared_tables(audit, say),
        commands=commands_after_audit(audit, arguments, say),
        facts=[say("fact.analysed", created=datetime.now(UTC)), *usage_facts(audit.usage, say)],
    )


def _judge_view(judge: JudgeAudit, plotted: bool, say: Words) -> dict[str, object]:
    return {
        "audit": judge,
        "badge": audit_tables.fitness_badge(judge, say),
        "tables": audit_tables.judge_tables(judge, say),
        "disagreements": audit_tables.disagreement_tables(judge, say, _LONGEST_REASON),
        "gaps": audit_tables.gap_tables(judge, say),
        "gap_plot": plotted and judge.gaps and gap_plot(judge.gaps, say),
        "calibration_plot": plotted and judge.calibration and calibration_plot(judge.calibration, say),
    }


def history_html(runs: Sequence[RunEntry], changes: Sequence[RunChange], language: Language) -> str:
    say = words_for_runs(runs, language)
    by_suite = grouped(runs, lambda run: run.name)
    suites = []
    for name, own in by_suite.items():
        ids = {run.id for run in own}
        tables = change_tables([change for change in changes if change.run in ids], say)
        suites.append(
            (name, trend_plots(own, say), [*tables, *error_count_tables(own, say), *run_tables(own, say)])
        )
    return render_page("history.html", say, suites=suites)
