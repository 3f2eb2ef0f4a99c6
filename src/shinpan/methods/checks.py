"""`check`: a pass, a fail or a score by code, with no judge."""

import dataclasses
import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import asdict, replace

from shinpan.calls import digest
from shinpan.cases import Case, Output, ToolCall, case_mapping
from shinpan.conversations import paths_in, without_thinking
from shinpan.errors import choices_hint
from shinpan.judgments import (
    CHECK,
    CHECK_ERROR,
    GRADED,
    NOT_APPLICABLE,
    Details,
    Judgment,
    read_details,
)
from shinpan.messages import message
from shinpan.methods.classes import MOST_CLASSES, Classes, class_in, class_key, compare_class, expected_class
from shinpan.methods.fields import MOST_FIELDS, GuardedValues, compare_fields, expected_json, field_names
from shinpan.methods.forbidden import Unquotable, all_said, forbidding
from shinpan.methods.matching import (
    absent_from,
    contains_failures,
    equals_failures,
    expected_calls,
    expected_parts,
    first_difference,
    first_match,
    has_unread_calls,
    made_calls,
    pattern_fault,
    relevant_grades,
    retrieval_reason,
    retrieval_score,
    same_width,
    unnamed_item,
    widths,
)
from shinpan.methods.rows import score_row
from shinpan.methods.spec import JudgingSettings, MethodSpec
from shinpan.nested_cells import as_text, nested_in
from shinpan.suite.models import signed
from shinpan.suite.schema import Check, Criterion, ToolCallsCheck
from shinpan.text import Language, Text, fold, short, words

_NOT_RUN = "not_judged"  # the cause of a row that waits for its `python` function
_LONGEST_REASON = 2000

_CITATION = re.compile(
    r"\[[¹²³⁴-⁹][⁰¹²³⁴-⁹]{0,3}\]|"
    r"[\[【][\^]?\s?(?:(?:source|doc|document|ref|passage|出典|資料|文書|参考)[\s:_-]{0,2})?[1-9]\d{0,3}"
    r"(?:\s?[,、–-]\s?\d{1,4}){0,20}\s?[\]】]"  # [1], [2, 3], [doc 4], 【資料5】
    r"|https?://\S|\bdoi:\s?10\."
    r"|\((?-i:[A-Z])[^()\n]{1,60}(?:,|et al\.)\s?(?:19|20)\d\d[a-z]?\)"  # (Author, 2020)
    r"|(?:\bsources?|\breferences?|出典|出所|参考文献|引用元|参照元?)\s?:\s{0,9}\S",
    re.I,
)

_OPTIONS = {
    "tolerance": ("equals", "fields"),
    "extract": ("equals", "fields", "label"),
    "timeout": ("python",),
}
_NO_PARTS = Details()
_MOST_PARTS = {"fields": MOST_FIELDS, "label": MOST_CLASSES}
_READERS = {
    "fields": (expected_json, 'a JSON object, such as {"name": "x", "total": 12.5}'),
    "label": (expected_class, "one short class, such as fraud. For a list or an object, use `fields`"),
    "contains": (expected_parts, '["30 days", "receipt"] with no empty text, or as [] to expect nothing'),
    "tool_calls.expected": (
        expected_calls,
        '[{"name": "search", "arguments": {"query": "x"}}], or names alone',
    ),
    "retrieval.relevant": (relevant_grades, '["doc1", "doc2"], or with grades, {"doc1": 2, "doc2": 1}'),
}


@dataclass(frozen=True)
class Surroundings:
    """What a check must know of the suite's other cases and checks."""

    classes: Classes = field(default_factory=Classes)
    values: GuardedValues = field(default_factory=dict)
    forbidding: tuple[Check, ...] = ()  # the suite's checks that forbid some text
    forbidding_items: tuple[Check, ...] = ()  # those of this case's checklists

    def unquotable(self, texts: Iterable[str]) -> Unquotable:
        return Unquotable.of((*self.forbidding, *self.forbidding_items), texts)


ALONE = Surroundings()


def surroundings(settings: JudgingSettings, case: Case, criterion: str = "") -> Surroundings:
    return Surroundings(
        settings.classes.get(criterion, Classes()),
        settings.guarded_values.get(criterion, {}),
        settings.forbidding,
        settings.forbidding_items.get(case.id, ()),
    )


def _judge_by_check(settings: JudgingSettings, criterion: Criterion, case: Case, system: str) -> Judgment:
    check, version = criterion.check, settings.function_versions.get(criterion.name)
    assert check is not None
    signature = digest(signed(check), *filter(None, [version]))
    row = score_row(case, system, criterion.name, (0, 1), method=CHECK, signature=signature)
    if (cells := expected_cells(check, case, system)) is None:
        return replace(row, cause=NOT_APPLICABLE)
    around = surroundings(settings, case, criterion.name)
    if (output := case.outputs.get(system)) is None:
        return replace(row, details=_unanswered_parts(check, cells, around).as_cell())
    if check.python or cells:
        given = function_arguments(case, system) if check.python else check.retrieval and output.retrieved
        row = replace(row, hash=digest(cells, given))
    found = assess(check, output, cells, settings.language, around)
    if found.score is None:
        return with_error(
            replace(row, details=_unanswered_parts(check, cells, around).as_cell()), found.remark or ""
        )
    if check.python and not found.failures:
        return replace(row, cause=_NOT_RUN)
    return replace(
        row,
        score=found.score,
        mode=GRADED if check.is_graded else "check",
        reason="; ".join(found.failures) or found.remark,
        details=replace(found.parts, failed_checks=found.failures, wrong_call=found.wrong_call).as_cell(),
    )


def _unanswered_parts(check: Check, cells: dict[str, str], around: Surroundings) -> Details:
    """Return the case's fields or class, so that an output which is lacking counts against them too."""
    if check.fields is not None:
        return compare_fields(check, None, cells[check.fields], around.values, around.forbidding).details
    if check.label is not None:
        return compare_class(check, None, cells[check.label], around.classes, around.forbidding)[1]
    return _NO_PARTS


def awaits_function(row: Judgment) -> bool:
    return row.cause == _NOT_RUN


def with_returned(row: Judgment, returned: object, language: Language) -> Judgment:
    """Fill in what the function returned: a value, a value and a reason, or a mapping of the two."""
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
    details = replace(read_details(row.details), message=error[:_LONGEST_REASON])
    return replace(row, cause=CHECK_ERROR, details=details.as_cell())


SPEC = MethodSpec(
    name=CHECK, kind="score", bind=None, compute=_judge_by_check, scale=(0, 1), criterion_key="check"
)


@dataclass(frozen=True)
class Assessment:
    """What a check makes of one output, by every key but `python`, which the runner calls."""

    failures: tuple[str, ...]
    score: float | None  # none where the output lacks what is checked
    remark: str | None = None  # on a score under 1, or on why there is none
    wrong_call: int | None = None
    parts: Details = _NO_PARTS  # what `fields` or `label` found


def cell_of(case: Case, system: str, column: str) -> str | None:
    """Return a case's cell, or None if it has no such column. A field such as `reference` counts as one."""
    output = case.outputs.get(system) or next(iter(case.outputs.values()), None)
    cells = {**case.columns, **output.columns} if output and output.columns else case.columns
    if column in cells:
        return cells[column]
    fields = {"reference": case.reference, "input": case.input, "guide": case.guide}
    alike = (cell for name, cell in cells.items() if fold(name) == fold(column))
    return next(alike, fields.get(fold(column)))


def expected_cells(check: Check, case: Case, system: str) -> dict[str, str] | None:
    """Return the cells that a check reads, by column, or None where the case gives it nothing to go by."""
    cells = {column: cell_of(case, system, column) or "" for column in check.columns.values()}
    if check.retrieval and relevant_grades(cells[check.retrieval.relevant]) == {}:
        return None
    return cells if all(cell.strip() for cell in cells.values()) else None


def assess(
    check: Check, output: Output, cells: dict[str, str], language: Language, around: Surroundings = ALONE
) -> Assessment:
    """Assess the output as the system gave it. No reason quotes one with a secret or forbidden text."""
    if own := forbidding([check]):  # it may be there already, and to search for it would cost more
        around = dataclasses.replace(around, forbidding=(*around.forbidding, *own))
    if not output.masked:
        return _assess_as_it_stands(check, output, cells, language, around)
    if (unmasked := output.unmasked) is None:
        return Assessment((), None, message("checks.masked.not_kept")[language])
    found, shown = (_assess_as_it_stands(check, each, cells, language, around) for each in (unmasked, output))
    if (found.score, len(found.failures)) == (shown.score, len(shown.failures)):
        return shown
    said = message("checks.masked.fails" if found.failures else "checks.masked.no_reason")[language]
    parts = replace(
        found.parts,
        invented_fields=shown.parts.invented_fields,
        wrong_fields=(),
        given_class=found.parts.expected_class if found.score == 1 else shown.parts.given_class,
        gives_a_class=found.score != 1 and shown.parts.gives_a_class,
    )
    remark = None if found.score == 1 else said
    return Assessment((said,) if found.failures else (), found.score, remark, parts=parts)


def _assess_as_it_stands(
    check: Check, output: Output, cells: dict[str, str], language: Language, around: Surroundings
) -> Assessment:
    quotes = check.columns or check.json_schema is not None
    of_output = around.unquotable(all_said(output) if quotes else ())
    of_cells = around.unquotable(form for cell in cells.values() for form in _spellings(cell))
    either = of_output.found | of_cells.found
    found = _unless_forbidden(of_output.found, "json_schema", _of_each_reply(_schema_failures, check, output))
    found += _text_failures(check, output)
    if check.equals is not None:
        found += _unless_forbidden(
            either, "equals", equals_failures(check, output.answer, cells[check.equals])
        )
    if check.contains is not None:
        stated, cell = _without_thoughts(_stated(output), [cells[check.contains]]), cells[check.contains]
        found += _unless_forbidden(of_cells.found, "contains", contains_failures(stated, cell))
    wrong_call = None
    if calls := check.tool_calls:
        expected = expected_calls(cells[calls.expected]) or []
        if has_unread_calls(output):
            return Assessment((), None, message("checks.tool_calls.unread")[language])
        if difference := first_difference(calls, made_calls(output), expected):
            found += _unless_forbidden(either, "tool_calls", [difference.reason])
            wrong_call = difference.wrong_call
    score, parts = float(not found), _NO_PARTS
    if check.fields is not None:
        compared = compare_fields(
            check, output.answer, cells[check.fields], around.values, around.forbidding, of_output
        )
        found, score, parts = [*found, *compared.failures], score * compared.score, compared.details
    elif check.label is not None:
        wrong, parts = compare_class(
            check, output.answer, cells[check.label], around.classes, around.forbidding
        )
        if wrong and not parts.gives_a_class and of_output.hides(parts.given_class or ""):
            parts = replace(parts, given_class=None)
        found, score = [*found, *_unless_forbidden(either, "label", wrong)], score * (not wrong)
    failures = tuple(f"{check.name}: {each[language]}" if check.name else each[language] for each in found)
    if failures or check.retrieval is None:
        return Assessment(failures, score, wrong_call=wrong_call, parts=parts)
    if output.retrieved is None:
        return Assessment((), None, message("checks.retrieval.none_given")[language])
    if unnamed := unnamed_item(output.retrieved):
        return Assessment((), None, message("checks.retrieval.unnamed", paths=unnamed)[language])
    scored = check.retrieval, output.retrieved, relevant_grades(cells[check.retrieval.relevant]) or {}
    score = retrieval_score(*scored)
    reasons = _unless_forbidden(of_cells.found, "retrieval", [retrieval_reason(*scored)] if score < 1 else [])
    return Assessment((), score, reasons[0][language] if reasons else None)


def _unless_forbidden(forbidden: frozenset[str], key: str, reasons: Iterable[Text]) -> list[Text]:
    """Put one reason that quotes nothing in place of those whose sources hold `forbidden` text."""
    own = list(reasons)
    return [message("checks.masked.forbidden", check=key)] if own and forbidden else own


def failed_checks(
    checks: Sequence[Check], case: Case, system: str, language: Language, around: Surroundings = ALONE
) -> list[str]:
    """Return why an output fails the checks that settle a pair. One that a check cannot read fails it."""
    expected = ((check, expected_cells(check, case, system)) for check in checks)
    found = (
        assess(check, case.outputs[system], cells, language, around)
        for check, cells in expected
        if cells is not None
    )
    return [said for each in found for said in each.failures or [each.remark] if said]


def function_arguments(case: Case, system: str) -> tuple[str, dict[str, Any]]:
    """Return what a `python` check is given. It is not told which system made the output."""
    output = case.outputs[system]
    beside = {
        "output_turns": [asdict(turn) for turn in output.turns],
        "output_tool_calls": [each.call for each in made_calls(output)],
        "output_context": case.context_of(system),
        "output_retrieved": output.retrieved,
    }
    reference = {"reference": case.reference} if case.reference else {}
    given = case_mapping(replace(case, typed=()))
    said = output.own_text if output.held else output.answer
    return said, {**reference, **given, **(output.columns or {}), **beside}


def _schema_failures(check: Check, answer: str) -> Iterator[Text]:
    if check.json_schema is not None:
        from shinpan.methods.json_schema import json_failure

        if failure := json_failure(check.json_schema, answer):
            yield failure


def _text_failures(check: Check, output: Output) -> Iterator[Text]:
    """Yield each constant key that fails. Forbidden text counts in all that was said, not just the answer."""
    answers = output.replies if output.held == "simulated" else [output.answer]
    forms = (form for answer in answers for form in _spellings(answer))
    if check.pattern is not None and not any(first_match(check.pattern, form) for form in forms):
        yield message("checks.text.no_match", pattern=check.pattern)
    if check.forbidden or check.forbidden_pattern is not None:
        yield from _forbidden_failures(check, list(all_said(output)))
    if check.required or check.citations:
        stated = _without_thoughts(_stated(output), check.required)
        yield from _part_failures(check, [same_width(form) for form in _spellings(stated)])
    yield from _of_each_reply(_length_failures, check, output)


def _stated(output: Output) -> str:
    """Return where to look for what must be said. A simulated user's last turn is often only a goodbye."""
    return output.own_text if output.held == "simulated" else output.answer


def _of_each_reply(
    failures: Callable[[Check, str], Iterable[Text]], check: Check, output: Output
) -> list[Text]:
    """Return the failures of the first reply that has any. In a conversation, they name its turn."""
    for turn, reply in enumerate(output.replies, 1):
        if found := list(failures(check, reply)):
            return (
                [message("checks.text.in_turn", turn=turn, within=each) for each in found]
                if output.held
                else found
            )
    return []


def _length_limits(check: Check) -> list[tuple[str, int | None, int | None]]:
    return [
        ("characters", check.min_characters, check.max_characters),
        ("words", check.min_words, check.max_words),
    ]


def _without_thoughts(answer: str, wanted: Sequence[str]) -> str:
    """Leave out <think> blocks, since a thought is no answer, unless the check asks for those very tags."""
    return answer if any(without_thinking(part) != part for part in wanted) else without_thinking(answer)


def _spellings(text: str) -> list[str]:
    """Return a text and, if it is JSON that hides letters in escapes, the same without them."""
    nested = nested_in(text, json_only=True) if "\\" in text else None
    return [text, as_text(nested)] if nested else [text]


def _forbidden_failures(check: Check, said: Sequence[str]) -> Iterator[Text]:
    """A pattern's reason gives only the place: it goes into pull requests, and the match may be a secret."""
    if (pattern := check.forbidden_pattern) is not None:
        matches = ((text, first_match(pattern, form)) for text in said for form in widths(text)[::-1])
        for text, found in matches:
            if found:
                key = "forbidden_match" if text == said[0] else "forbidden_match_elsewhere"
                yield message(f"checks.text.{key}", pattern=pattern, place=found.start() + 1)
                break
    # A forbidden text counts inside a longer number too, since it may be the start of a card's.
    forms = list(map(same_width, said))
    for part in check.forbidden:
        if any(same_width(part) in form for form in forms):
            yield message("checks.text.holds", part=part)


def _part_failures(check: Check, forms: Sequence[str]) -> Iterator[Text]:
    absent = [absent_from(form, list(map(same_width, check.required))) for form in forms]
    for part, *in_each in zip(check.required, *absent, strict=True):
        if all(in_each):
            yield message("checks.text.lacks", part=part)
    if check.citations and not _CITATION.search(forms[0]):
        yield message("checks.text.no_citation")


def _length_failures(check: Check, text: str) -> Iterator[Text]:
    for unit, least, most in _length_limits(check):
        if least is None and most is None:
            continue
        count = len(words(text) if unit == "words" else text)
        if least is not None and count < least:
            yield message(f"checks.text.few_{unit}", count=count, limit=least)
        if most is not None and count > most:
            yield message(f"checks.text.many_{unit}", count=count, limit=most)


def check_problems(settings: JudgingSettings, cases: Sequence[Case]) -> Iterator[str]:
    """Yield each check that cannot work, by its keys alone or against the cases, before any call."""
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
        if calls.only:
            known |= {each.call.name for output in outputs for each in made_calls(output)}
        for tool in sorted(set(calls.only) - known):
            for near in sorted(each for each in known - set(calls.only) if _is_misspelt(tool, each))[:1]:
                yield f"{place} looks only at '{tool}', which never comes up. Did you mean '{near}'?"


def _is_misspelt(tool: str, known: str) -> bool:
    """Allow a letter more, less or out of place. Another letter makes another tool: get_user, set_user."""
    one, other = Counter(fold(tool)), Counter(fold(known))
    is_close = difflib.SequenceMatcher(None, fold(tool), fold(known)).ratio() >= 0.85
    return is_close and ((one - other) + (other - one)).total() <= 1


def _named_checks(settings: JudgingSettings) -> list[tuple[str | None, Check]]:
    own = [(each.check.name or each.name, each.check) for each in settings.criteria if each.check]
    return [*((check.name, check) for check in settings.checks), *own]


def _key_problems(check: Check) -> Iterator[str]:
    given = check.model_dump(exclude_defaults=True, exclude={"name"})
    for option, owners in _OPTIONS.items():
        if option in given and given.keys().isdisjoint(owners):
            yield f"has `{option}`, which is for `{'` or `'.join(owners)}`. Add that, or remove it."
    if not given:
        keys = ", ".join(key for key in Check.model_fields if key not in ("name", *_OPTIONS))
        yield f"tests nothing. Set one of: {keys}."
    if len(scoring := [key for key in ("python", "retrieval", "fields", "label") if key in given]) > 1:
        yield f"has both `{scoring[0]}` and `{scoring[1]}`, and each gives a score. Make them two criteria."
    if "" in check.required + check.forbidden:
        yield "has an empty text under `required` or `forbidden`. Remove it."
    for unit, least, most in _length_limits(check):
        if least is not None and most is not None and least > most:
            yield f"has `min_{unit}` above `max_{unit}`, so nothing can pass. Swap them."
    yield from _pattern_problems(check)
    if check.json_schema is not None:
        from shinpan.methods.json_schema import schema_fault

        if fault := schema_fault(check.json_schema):
            yield f"has a `json_schema` that cannot be used: {fault}."


def literal_problems(check: Check) -> Iterator[str]:
    """Yield what is wrong with a check that has each expected value in place of its column's name."""
    yield from _key_problems(check)
    for key, cell in check.columns.items():
        read, form = _READERS.get(key, (str, ""))
        if not cell.strip() or read(cell) is None:
            yield f"has a `{key}` that cannot be used: '{short(cell)}'. Write it as {form or 'a value'}."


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
        if problem := _cell_problem(key, column, cells):
            yield problem
            return
    if not any(expected_cells(check, *subject) for subject in subjects):
        yield f"has nothing to check against: no case has {' and '.join(check.columns.values())} filled in."
    elif (
        (calls := check.tool_calls)
        and calls.extra
        and not _expects_a_call(calls, _all_expected(calls, cases))
    ):
        names = dict.fromkeys(each.name for each in _all_expected(calls, cases))
        hint = choices_hint(calls.only[0], names) if calls.only else ""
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


def _cell_problem(key: str, column: str, cells: dict[str, str]) -> str | None:
    """Say why a column cannot be used. `cells` gives, for each of its values, a case that has it."""
    read, form = _READERS.get(key, (str, ""))
    for cell in [cell for cell in cells if cell.strip() and read(cell) is None][-1:]:
        where = f"'{column}' in the case '{short(cells[cell])}'"
        return f"cannot read {where}: {short(cell)}. Write it as {form}."
    if (count := len(_parts_in(key, cells))) <= (most := _MOST_PARTS.get(key, 0)):
        return None
    what, whole = ("fields", "objects") if key == "fields" else ("classes", "answers")
    return (
        f"finds {count:,} different {what} in '{column}', and `{key}` takes at most {most}. "
        f"To compare whole {whole}, use `equals`."
    )


def _parts_in(key: str, cells: Iterable[str]) -> set[str]:
    filled = filter(str.strip, cells)
    if key == "fields":
        return {name for cell in filled for name in field_names(cell)}
    return {class_key(class_in(cell)) for cell in filled} if key == "label" else set()


def column_names(cases: Sequence[Case]) -> list[str]:
    own = (name for output in cases[0].outputs.values() for name in output.columns or ())
    return list(dict.fromkeys((*cases[0].columns, *own)))


def _all_expected(check: ToolCallsCheck, cases: Sequence[Case]) -> list[ToolCall]:
    cells = (cell_of(case, system, check.expected) for case in cases for system in case.outputs or [""])
    return [call for cell in dict.fromkeys(cells) for call in expected_calls(cell or "") or ()]


def _expects_a_call(check: ToolCallsCheck, calls: Sequence[ToolCall]) -> bool:
    return any(each.name in check.only or not check.only for each in calls)
