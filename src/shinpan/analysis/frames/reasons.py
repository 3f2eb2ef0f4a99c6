"""What a judge or a rater said for a value, as one text."""

from shinpan.details import ListedError, read_details


def stated_reason(reason: str | None, details: str | None) -> str | None:
    """With the errors that were listed, and the claims that were not supported."""
    said = read_details(details)
    claims = [each.claim for each in said.claims or () if not each.supported]
    errors = said.errors or ()
    repeats_them = reason in ("\n".join(error.summary for error in errors), "\n".join(claims))
    parts = [None if repeats_them else reason, *map(error_line, errors), *claims]
    return "\n".join(dict.fromkeys(filter(None, parts))) or None


def error_line(error: ListedError) -> str:
    return " | ".join(filter(None, (error.severity, error.issue_type, error.span, error.reason)))
