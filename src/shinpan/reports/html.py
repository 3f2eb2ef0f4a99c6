"""Drawing reports as HTML pages, and in a notebook."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from shinpan.analysis.changes import RunChange
from shinpan.audit_result import Audit, JudgeAudit
from shinpan.reports import cases as case_views
from shinpan.reports import judges as audit_tables
from shinpan.reports import plots as result_plots
from shinpan.reports import result as detail_tables
from shinpan.reports import tables as estimate_tables
from shinpan.reports import words as display
from shinpan.reports.blocks import TONES, Badge, Bar, Numeral, grouped
from shinpan.reports.history import change_tables, error_count_tables, run_tables, words_for_runs
from shinpan.reports.judges import commands_after_audit, health_tables
from shinpan.reports.plots import calibration_plot, cost_plot, gap_plot, ranking_plot, trend_plots
from shinpan.reports.result import summary_of
from shinpan.reports.tables import (
    kind_tables,
    rule_tables,
    standings_tables,
    system_tables,
    without_rule_comparisons,
)
from shinpan.reports.words import Words, token_facts, usage_facts
from shinpan.result import Result
from shinpan.run_record import RunRecord
from shinpan.store import RunEntry
from shinpan.text import Language, printable

# The frame of every HTML page: its styles and scripts are inside, and its policy allows nothing else.

MAX_ROWS = 200  # of a table


def asset(name: str) -> str:
    return files("shinpan.reports").joinpath("assets", name).read_text(encoding="utf-8")


def _policy_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _script_data(value: object) -> Markup:
    """JSON that cannot end the script element that holds it."""
    return Markup(msgspec.json.encode(value).replace(b"<", rb"\u003c").decode())


def _with_code(sentence: str) -> Markup:
    """Our messages put commands and keys in backticks."""
    parts = display.one_line(sentence).split("`")
    if len(parts) % 2 == 0:
        return Markup.escape("`".join(parts))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if at % 2 else part for at, part in enumerate(parts)
    )


def _printable(value: object) -> object:
    return (
        printable(value.replace("\r\n", "\n"))
        if isinstance(value, str) and not isinstance(value, Markup)
        else value
    )


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shinpan.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(script_data=_script_data, with_code=_with_code)
    environment.globals.update(
        display=display, MAX_ROWS=MAX_ROWS, TONES=TONES, Badge=Badge, Bar=Bar, Numeral=Numeral
    )
    return environment


def page_parts(
    template: str,
    say: Words,
    scripts: Sequence[str] = (),
    styles: Sequence[str] = ("report.css",),
    served: bool = False,
    **content: object,
) -> Iterator[str]:
    """Yield a page in parts, since one can be large. A `served` page may talk to its own server."""
    style = "".join(asset(name) for name in ("base.css", *styles))
    own = "'self'" if served else "'none'"
    script = "\n".join(asset(name) for name in ("theme.js", *scripts))
    policy = (
        f"default-src 'none'; style-src {_policy_hash(style)}; script-src {_policy_hash(script)}; "
        f"base-uri 'none'; form-action {own}; connect-src {own}"
    )
    page = templates().get_template(template)
    return page.generate(say=say, style=Markup(style), script=Markup(script), policy=policy, **content)


def render_page(template: str, say: Words, **options: Any) -> str:
    return "".join(page_parts(template, say, **options))


# The HTML pages: a run's report, an audit's, and the history of runs.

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


# A result in a notebook.


def result_fragment(result: Result) -> str:
    """With no stylesheet, so that it takes the notebook's own theme and changes nothing around it."""
    say = Words("en", result.titles)
    return templates().get_template("notebook.html").render(say=say, summary=summary_of(result, say))
