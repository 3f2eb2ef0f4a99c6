"""The HTML pages: a run's report, and an audit's."""

from shinpan.reports import estimate_tables, result_plots
from shinpan.reports.case_views import case_views
from shinpan.reports.health_tables import health_tables, need_tables, run_facts
from shinpan.reports.page import render_page
from shinpan.reports.words import Words
from shinpan.run_record import RunRecord
from shinpan.text import Language


def report_html(record: RunRecord, language: Language | None = None) -> str:
    say, result = Words(language or record.rules.language), record.result
    return render_page(
        "report.html",
        say,
        scripts=("marks.js", "case.js", "case_list.js"),
        name=record.name,
        result=result,
        wording=result.wording(say.language),
        needs=need_tables(result, say),
        forests=result_plots.forest_plots(result, say),
        verdicts=result_plots.verdict_plots(result, say),
        distributions=result_plots.distribution_plots(result, say),
        comparisons=estimate_tables.comparison_tables(result, say),
        scores=estimate_tables.score_tables(result, say),
        verdict_tables=estimate_tables.verdict_tables(result, say),
        further=estimate_tables.further_tables(result, say),
        health=health_tables(result, say),
        judges=record.judgments["judge"].drop_nulls().unique(maintain_order=True).to_list(),
        facts=run_facts(result, say),
        cases=case_views(record, say),
        case_count=record.by_case["id"].n_unique(),
    )
