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


def case_ids(page):
    return page.locator(".case-id").all_inner_texts()


def first_case(page):
    """Open the grid's first case, and return its screen."""
    page.locator(".case-id").first.click()
    page.locator("#case .case-bar").wait_for()
    return page.locator("#case")
