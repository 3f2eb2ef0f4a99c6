"""The commands that a report suggests. Each names the user's own suite and case, so that it can be pasted."""

import shlex
from collections.abc import Iterator
from os import PathLike, fspath

from shinpan.audit_result import Audit
from shinpan.reports.interface_words import Words
from shinpan.result import Result
from shinpan.run_record import RunFacts
from shinpan.sources import FilePath

_LABELS_TO_ALIGN = 45


def suite_arguments(suite: object, store: FilePath | None) -> str | None:
    """What names a suite and its store in a command. None for a suite that is no file."""
    if not isinstance(suite, str | PathLike):
        return None
    path = fspath(suite)
    named = [f"./{path}" if path.startswith("-") else path, *(["--store", fspath(store)] if store else [])]
    return shlex.join(named)


def commands_after_run(result: Result, facts: RunFacts, arguments: str | None, say: Words) -> list[str]:
    return _sentences(_after_run(result, facts), arguments, say)


def commands_after_audit(audit: Audit, arguments: str | None, say: Words) -> list[str]:
    judge = audit.judges[0]
    # An audit counts outputs, and `align` counts cases.
    labelled = min(judge.cases, max((each.n for each in judge.agreement), default=0))
    can_learn = judge.disagreements and len(audit.judges) == 1 and labelled >= _LABELS_TO_ALIGN
    steps = [("align", "--out", "aligned.yaml")] if can_learn else [("review",)] * (labelled < judge.cases)
    return _sentences(iter(steps), arguments, say)


def _after_run(result: Result, facts: RunFacts) -> Iterator[tuple[str, ...]]:
    is_judged = bool(result.usage.calls or result.usage.cached)
    is_bad = result.decision in ("fail", "inconclusive")
    to_read = [
        *(case.id for case in result.worst_cases if is_bad),
        *(each.errors[0].cases[0] for each in result.failures),
        *(each.example for each in result.missing if each.example and each.cause == "unreadable"),
    ]
    if to_read and to_read[0].isprintable():
        yield ("show", "--", to_read[0]) if to_read[0].startswith("-") else ("show", to_read[0])
    if not is_judged or result.decision == "invalid":
        return
    is_checked = any(each.other == "people" for each in result.agreement)
    more_cases_settle = any(need.add == "cases" for need in result.needs[:1])
    if result.decision == "fail" and not result.failure_kinds and result.worst_cases:
        yield ("explain",)
    if facts.label_warnings or (
        result.decision == "inconclusive" and not (more_cases_settle or result.early_stop)
    ):
        yield ("review",)
    elif not is_bad and not is_checked:
        yield ("audit",)


def _sentences(steps: Iterator[tuple[str, ...]], arguments: str | None, say: Words) -> list[str]:
    return [
        say(f"command.{verb}", command=" ".join(["shinpan", verb, arguments, *map(shlex.quote, rest)]))
        for verb, *rest in steps
        if arguments
    ]
