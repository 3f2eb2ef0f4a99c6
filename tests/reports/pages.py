"""The pages of reports as text, in a language that a test chooses."""

from dataclasses import replace

from msgspec import structs

from shinpan.reports.html import to_page
from shinpan.reports.judges import audit_report
from shinpan.reports.result import run_report


def report_html(record, language=None):
    rules = record.rules.changed(language=language or record.rules.language)
    return "".join(to_page(run_report(replace(record, rules=rules))))


def audit_html(audit, language):
    return "".join(to_page(audit_report(structs.replace(audit, language=language))))
