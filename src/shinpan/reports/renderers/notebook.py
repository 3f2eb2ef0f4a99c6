"""A result in a notebook."""

from shinpan.reports.interface_words import Words
from shinpan.reports.renderers.html_page import templates
from shinpan.reports.tables.detail_tables import worst_case_tables
from shinpan.reports.tables.estimate_tables import comparison_tables, score_tables
from shinpan.reports.tables.kind_tables import kind_tables
from shinpan.reports.tables.ranking_tables import standings_tables
from shinpan.reports.tables.rule_tables import rule_tables, without_rule_comparisons
from shinpan.reports.tables.system_tables import system_tables
from shinpan.result import Result


def result_fragment(result: Result) -> str:
    """With no stylesheet, so that it takes the notebook's own theme and changes nothing around it."""
    say = Words("en")
    parts = (
        standings_tables,
        rule_tables,
        comparison_tables,
        kind_tables,
        score_tables,
        system_tables,
        worst_case_tables,
    )
    tables = [table for part in parts for table in part(without_rule_comparisons(result), say)]
    return templates().get_template("notebook.html").render(say=say, result=result, tables=tables)
