"""Rows that no judge has a part in: check criteria, and reference metrics."""

from collections.abc import Iterator

from msgspec.structs import replace

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.judgments import Judgment
from shinpan.methods.checks.reference_metrics import reference_metrics
from shinpan.methods.checks.text_checks import failures
from shinpan.methods.prompting.questions import row_hash, score_row
from shinpan.methods.spec import as_details
from shinpan.segmenting import TOKENIZER
from shinpan.suite.keys import Suite
from shinpan.suite.signed import signed


def offline_rows(suite: Suite, case: Case, system: str) -> list[Judgment]:
    rows = [*_check_rows(suite, case, system), *_metric_rows(suite, case, system)]
    return [replace(row, hash=row_hash(case, row)) for row in rows]


def _check_rows(suite: Suite, case: Case, system: str) -> Iterator[Judgment]:
    for criterion in suite.criteria:
        if criterion.check is None:
            continue
        signature = digest(signed(criterion.check))
        row = score_row(case, system, criterion.name, (0, 1), method="check", signature=signature)
        if system in case.outputs:
            failed = failures(criterion.check, case.outputs[system].text)
            row = replace(
                row,
                score=0.0 if failed else 1.0,
                mode="check",
                reason="; ".join(failed) or None,
                details=as_details(failed_checks=failed or None),
            )
        yield row


def _metric_rows(suite: Suite, case: Case, system: str) -> Iterator[Judgment]:
    if not (suite.metrics and case.reference and system in case.outputs):
        return
    for name, value in reference_metrics(suite.metrics, case.outputs[system].text, case.reference).items():
        yield score_row(
            case,
            system,
            f"{name} ({TOKENIZER} words)",
            (0, 1),
            method="metric",
            score=value,
            signature=digest(name, TOKENIZER),
            details=as_details(tokenizer=TOKENIZER),
        )
