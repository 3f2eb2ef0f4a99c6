"""Checks that cannot work, found before any call: by their keys alone, and against the cases."""

import difflib
from collections import Counter
from collections.abc import Iterator, Sequence

from shinpan.cases import Case, ToolCall
from shinpan.errors import choices_hint
from shinpan.methods.checks.assessing import cell_of, expected_cells
from shinpan.methods.checks.expected_text import expected_parts
from shinpan.methods.checks.patterns import first_match, pattern_fault
from shinpan.methods.checks.retrieval import relevant_grades, unnamed_item
from shinpan.methods.checks.text_checks import length_limits
from shinpan.methods.checks.tool_calls import expected_calls, has_unread_calls, made_calls
from shinpan.methods.settings import JudgingSettings
from shinpan.nested_cells import nested_in
from shinpan.suite.criteria import Check, ToolCallsCheck
from shinpan.text import fold, short
from shinpan.trajectory import paths_in

_OPTIONS = {"tolerance": "equals", "extract": "equals", "timeout": "python"}
_READERS = {
    "contains": (expected_parts, '["30 days", "receipt"] with no empty text, or as [] to expect nothing'),
    "tool_calls.expected": (
        expected_calls,
        '[{"name": "search", "arguments": {"query": "x"}}], or names alone',
    ),
    "retrieval.relevant": (relevant_grades, '["doc1", "doc2"], or with grades, {"doc1": 2, "doc2": 1}'),
}


def check_problems(settings: JudgingSettings, cases: Sequence[Case]) -> Iterator[str]:
    for name, check in _named_checks(settings):
        problems = list(_key_problems(check)) or list(case_problems(check, cases))
        if check in settings.checks and (check.python or check.retrieval):
            problems = ["cannot settle a pair with `python` or `retrieval`. Make it a criterion."]
        place = f"The check '{name}'" if name else "A check"
        yield from (f"{place} {problem}" for problem in problems)


def tool_call_problems(settings: JudgingSettings, cases: Sequence[Case]) -> Iterator[str]:
    """Yield the checks of tool calls that could see no difference between these outputs."""
    outputs = [output for case in cases for trial in case.trials for output in trial.outputs.values()]
    for name, check in _named_checks(settings):
        if not (calls := check.tool_calls) or not outputs:
            continue
        place = f"the check '{name or 'tool_calls'}'"
        if not any(output.turns or made_calls(output) for output in outputs):
            yield (
                f"no output is a list of messages, so {place} sees no tool call. "
                "Return or record the agent's whole conversation."
            )
        known = {each.name for each in _all_expected(calls, cases)}
        known |= (
            {each.call.name for output in outputs for each in made_calls(output)} if calls.only else set()
        )
        for tool in sorted(set(calls.only) - known):
            for near in sorted(each for each in known - set(calls.only) if _is_misspelt(tool, each))[:1]:
                yield f"{place} looks only at '{tool}', which never comes up. Did you mean '{near}'?"


def _is_misspelt(tool: str, known: str) -> bool:
    """A letter more, less or out of place. Another letter makes another tool, as in get_user and set_user."""
    one, other = Counter(fold(tool)), Counter(fold(known))
    is_close = difflib.SequenceMatcher(None, fold(tool), fold(known)).ratio() >= 0.85
    return is_close and ((one - other) + (other - one)).total() <= 1


def _named_checks(settings: JudgingSettings) -> list[tuple[str | None, Check]]:
    own = [(each.check.name or each.name, each.check) for each in settings.criteria if each.check]
    return [*((check.name, check) for check in settings.checks), *own]


def _key_problems(check: Check) -> Iterator[str]:
    given = check.model_dump(exclude_defaults=True, exclude={"name"})
    for option, key in _OPTIONS.items():
        if option in given and key not in given:
            yield f"has `{option}`, which is for `{key}`. Add that, or remove it."
    if not given:
        keys = ", ".join(key for key in Check.model_fields if key not in ("name", *_OPTIONS))
        yield f"tests nothing. Set one of: {keys}."
    if check.python and check.retrieval:
        yield "has both `python` and `retrieval`, and each gives a score. Make them two criteria."
    if "" in check.required + check.forbidden:
        yield "has an empty text under `required` or `forbidden`. Remove it."
    for unit, least, most in length_limits(check):
        if least is not None and most is not None and least > most:
            yield f"has `min_{unit}` above `max_{unit}`, so nothing can pass. Swap them."
    yield from _pattern_problems(check)
    if check.json_schema is not None:
        from shinpan.methods.checks.json_check import schema_fault

        if fault := schema_fault(check.json_schema):
            yield f"has a `json_schema` that cannot be used: {fault}."


def _pattern_problems(check: Check) -> Iterator[str]:
    for key in ("pattern", "forbidden_pattern", "extract"):
        if (pattern := getattr(check, key)) is None:
            continue
        if fault := pattern_fault(pattern):
            yield f"has a `{key}` that is not a regular expression: {fault}."
        elif key != "pattern" and "\b" in pattern:
            yield f"has a `{key}` in which \\b became a backspace. Put it in single quotes."
        elif key == "forbidden_pattern" and all(first_match(pattern, text) for text in ("", "a", "\n")):
            yield "has a `forbidden_pattern` that matches any text, so nothing can pass. Correct it."


def case_problems(check: Check, cases: Sequence[Case]) -> Iterator[str]:
    if not check.columns:
        return
    subjects = [
        (trial, system) for case in cases for trial in case.each_trial() for system in trial.outputs or [""]
    ]
    for key, column in check.columns.items():
        cells = {
            cell: case.id
            for case, system in subjects[::-1]
            if (cell := cell_of(case, system, column)) is not None
        }
        if not cells:
            known = column_names(cases)
            yield f"reads the column '{column}' for `{key}`, and there is none. {choices_hint(column, known)}"
            return
        read, form = _READERS.get(key, (str, ""))
        for cell in [cell for cell in cells if read(cell) is None][-1:]:
            where = f"'{column}' in the case '{short(cells[cell])}'"
            yield f"cannot read {where}: {short(cell)}. Write it as {form}."
            return
    if not any(expected_cells(check, *subject) for subject in subjects):
        yield f"has nothing to check against: no case has {' and '.join(check.columns.values())} filled in."
    elif (calls := check.tool_calls) and calls.extra and not _counted(calls, _all_expected(calls, cases)):
        hint = (
            choices_hint(calls.only[0], {each.name: 0 for each in _all_expected(calls, cases)})
            if calls.only
            else ""
        )
        yield f"cannot fail: it expects no call in any case, and allows `extra` ones. {hint}".strip()
    for case, system in subjects if check.tool_calls else ():
        if system in case.outputs and has_unread_calls(output := case.outputs[system]):
            shape = paths_in(nested) if (nested := nested_in(output.text)) else "calls written as text"
            yield (
                f"cannot tell which calls '{system}' made in the case '{short(case.id)}', whose output has: "
                f"{shape}. Record it as messages, or name those by a path."
            )
            break
    if check.retrieval:
        outputs = [each for case, _ in subjects for each in case.outputs.items()]
        for unnamed in [*filter(None, (unnamed_item(output.retrieved or ()) for _, output in outputs))][:1]:
            yield (
                f"cannot tell which id a retrieved item has, among: {unnamed}. Give each an `id`, or name "
                "the ids by a path, as in `columns: {retrieved: 'hits[].doc_id'}`."
            )
        giving = {system for system, output in outputs if output.retrieved is not None}
        for system in sorted({system for system, _ in outputs} - giving)[:1]:
            yield (
                f"needs the ids that '{system}' retrieved. Put them in a column called 'retrieved_{system}', "
                "or 'retrieved' where each row is one system's. Code returns them as `retrieved`."
            )


def column_names(cases: Sequence[Case]) -> list[str]:
    own = (name for output in cases[0].outputs.values() for name in output.columns or ())
    return list(dict.fromkeys((*cases[0].columns, *own)))


def _all_expected(check: ToolCallsCheck, cases: Sequence[Case]) -> list[ToolCall]:
    cells = (cell_of(case, system, check.expected) for case in cases for system in case.outputs or [""])
    return [call for cell in dict.fromkeys(cells) for call in expected_calls(cell or "") or ()]


def _counted(check: ToolCallsCheck, calls: Sequence[ToolCall]) -> bool:
    return any(each.name in check.only or not check.only for each in calls)
