"""`check`: a pass or a fail by code, with no judge."""

from msgspec.structs import replace

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.details import Details
from shinpan.judgments import CHECK, Judgment
from shinpan.methods.checks.text_checks import failures
from shinpan.methods.prompting.blank_rows import score_row
from shinpan.methods.spec import MethodSpec
from shinpan.suite.criteria import Criterion
from shinpan.suite.signed import signed


def _checked(criterion: Criterion, case: Case, system: str) -> Judgment:
    signature, text = digest(signed(criterion.check)), case.text_of(system)
    row = score_row(case, system, criterion.name, (0, 1), method=CHECK, signature=signature)
    if text is None or criterion.check is None:
        return row
    failed = failures(criterion.check, text)
    details = Details(failed_checks=tuple(failed)).as_cell()
    return replace(
        row, score=float(not failed), mode="check", reason="; ".join(failed) or None, details=details
    )


SPEC = MethodSpec(name=CHECK, kind="score", bind=None, compute=_checked, scale=(0, 1), criterion_key="check")
