"""`check`: a pass, a fail or a score by code, with no judge."""

from msgspec.structs import replace

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.details import Details
from shinpan.judgments import CHECK, CHECK_ERROR, GRADED, NOT_APPLICABLE, Judgment
from shinpan.messages import message
from shinpan.methods.checks.assessing import assess, expected_cells, function_arguments
from shinpan.methods.prompting.blank_rows import score_row
from shinpan.methods.settings import JudgingSettings
from shinpan.methods.spec import MethodSpec
from shinpan.nested_cells import as_text
from shinpan.suite.criteria import Criterion
from shinpan.suite.signed import signed
from shinpan.text import Language, short

_NOT_RUN = "not_judged"  # the cause of a row that waits for its `python` function
_LONGEST_REASON = 2000


def _checked(settings: JudgingSettings, criterion: Criterion, case: Case, system: str) -> Judgment:
    check, version = criterion.check, settings.function_versions.get(criterion.name)
    assert check is not None
    signature = digest(signed(check), *filter(None, [version]))
    row = score_row(case, system, criterion.name, (0, 1), method=CHECK, signature=signature)
    if (cells := expected_cells(check, case, system)) is None:
        return replace(row, cause=NOT_APPLICABLE)
    if (output := case.outputs.get(system)) is None:
        return row
    if check.python or cells:
        given = function_arguments(case, system) if check.python else check.retrieval and output.retrieved
        row = replace(row, hash=digest(cells, given))
    found = assess(check, output, cells, settings.language)
    if found.score is None:
        return with_error(row, found.remark or "")
    if check.python and not found.failures:
        return replace(row, cause=_NOT_RUN)
    return replace(
        row,
        score=found.score,
        mode=GRADED if check.retrieval else "check",
        reason="; ".join(found.failures) or found.remark,
        details=Details(failed_checks=found.failures, wrong_call=found.wrong_call).as_cell(),
    )


def awaits_function(row: Judgment) -> bool:
    return row.cause == _NOT_RUN


def with_returned(row: Judgment, returned: object, language: Language) -> Judgment:
    """The row with what its function returned: a value, a value and a reason, or a mapping of the two."""
    reason: object
    match returned:
        case [value, str() | None as reason]:
            pass
        case {"score": value, **rest} | {"pass": value, **rest} | {"passed": value, **rest}:
            reason = rest.get("reason")
        case _:
            value, reason = returned, None
    if not (isinstance(value, int | float) and 0 <= value <= 1):
        return with_error(row, message("checks.python.no_verdict", value=short(repr(returned)))[language])
    said = as_text(reason)[:_LONGEST_REASON] if reason else None
    return replace(row, score=float(value), cause=None, mode="check", reason=said)


def with_error(row: Judgment, error: str) -> Judgment:
    return replace(row, cause=CHECK_ERROR, details=Details(message=error[:_LONGEST_REASON]).as_cell())


SPEC = MethodSpec(name=CHECK, kind="score", bind=None, compute=_checked, scale=(0, 1), criterion_key="check")
