"""What a check, with all of its keys, makes of one output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from shinpan.cases import Case, Output, case_mapping
from shinpan.messages import message
from shinpan.methods.checks.expected_text import contains_failures, equals_failures
from shinpan.methods.checks.retrieval import relevant_grades, retrieval_reason, retrieval_score, unnamed_item
from shinpan.methods.checks.text_checks import text_failures
from shinpan.methods.checks.tool_calls import expected_calls, first_difference, has_unread_calls, made_calls
from shinpan.suite.criteria import Check
from shinpan.text import Language, Text, fold


@dataclass(frozen=True)
class Assessment:
    """Of every key but `python`, which the pipeline runs."""

    failures: tuple[str, ...]
    score: float | None  # none where the output lacks what is checked
    remark: str | None = None  # on a score under 1, or on why there is none
    wrong_call: int | None = None


def cell_of(case: Case, system: str, column: str) -> str | None:
    """None where there is no such column. A field goes by its own name too, as `reference` does."""
    output = case.outputs.get(system) or next(iter(case.outputs.values()), None)
    cells = {**case.columns, **output.columns} if output and output.columns else case.columns
    if column in cells:
        return cells[column]
    fields = {"reference": case.reference, "input": case.input, "guide": case.guide}
    alike = (cell for name, cell in cells.items() if fold(name) == fold(column))
    return next(alike, fields.get(fold(column)))


def expected_cells(check: Check, case: Case, system: str) -> dict[str, str] | None:
    """By column. None where the case gives the check nothing to go by."""
    cells = {column: cell_of(case, system, column) or "" for column in check.columns.values()}
    if check.retrieval and relevant_grades(cells[check.retrieval.relevant]) == {}:
        return None
    return cells if all(cell.strip() for cell in cells.values()) else None


def assess(check: Check, output: Output, cells: dict[str, str], language: Language) -> Assessment:
    """Assess the output as the system gave it. No reason quotes one that held a secret."""
    if not output.masked:
        return _assessed(check, output, cells, language)
    if (true := output.unmasked) is None:
        return Assessment((), None, message("checks.masked.not_kept")[language])
    found, shown = (_assessed(check, each, cells, language) for each in (true, output))
    if (found.score, len(found.failures)) == (shown.score, len(shown.failures)):
        return shown
    said = message("checks.masked.fails" if found.failures else "checks.masked.no_reason")[language]
    return Assessment((said,) if found.failures else (), found.score, None if found.score == 1 else said)


def _assessed(check: Check, output: Output, cells: dict[str, str], language: Language) -> Assessment:
    found: list[Text] = list(text_failures(check, output))
    if check.equals is not None:
        found += equals_failures(check, output.answer, cells[check.equals])
    if check.contains is not None:
        found += contains_failures(output.answer, cells[check.contains])
    wrong_call = None
    if calls := check.tool_calls:
        expected = expected_calls(cells[calls.expected]) or []
        if has_unread_calls(output):
            return Assessment((), None, message("checks.tool_calls.unread")[language])
        if difference := first_difference(calls, made_calls(output), expected):
            found.append(difference.reason)
            wrong_call = difference.wrong_call
    failures = tuple(f"{check.name}: {each[language]}" if check.name else each[language] for each in found)
    if failures or check.retrieval is None:
        return Assessment(failures, float(not failures), wrong_call=wrong_call)
    if output.retrieved is None:
        return Assessment((), None, message("checks.retrieval.none_given")[language])
    if unnamed := unnamed_item(output.retrieved):
        return Assessment((), None, message("checks.retrieval.unnamed", paths=unnamed)[language])
    scored = check.retrieval, output.retrieved, relevant_grades(cells[check.retrieval.relevant]) or {}
    score = retrieval_score(*scored)
    return Assessment((), score, retrieval_reason(*scored)[language] if score < 1 else None)


def failed_checks(checks: Sequence[Check], case: Case, system: str, language: Language) -> list[str]:
    """Return why an output fails the checks that settle a pair. One that a check cannot read fails it."""
    expected = ((check, expected_cells(check, case, system)) for check in checks)
    found = (
        assess(check, case.outputs[system], cells, language) for check, cells in expected if cells is not None
    )
    return [said for each in found for said in each.failures or [each.remark] if said]


def function_arguments(case: Case, system: str) -> tuple[str, dict[str, Any]]:
    """What a `python` check is given. It is not told which system made the output."""
    output = case.outputs[system]
    beside = {
        "output_turns": [msgspec.structs.asdict(turn) for turn in output.turns],
        "output_tool_calls": [each.call for each in made_calls(output)],
        "output_context": case.context_of(system),
        "output_retrieved": output.retrieved,
    }
    reference = {"reference": case.reference} if case.reference else {}
    return output.answer, reference | case_mapping(msgspec.structs.replace(case, typed=())) | dict(
        output.columns or {}
    ) | beside
