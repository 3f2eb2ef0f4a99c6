"""A user's own prompt, tried on every case before any call is paid for."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from shinpan.calls import Request
from shinpan.cases import Case
from shinpan.errors import InputError, choices_hint
from shinpan.methods.prompting.prompt_templates import case_variables, own_prompt
from shinpan.methods.spec import Method, Question

_UNKNOWN_NAME = re.compile(r"'(.+)' is undefined|.* has no attribute '(.+)'")
_REMEDIES = {
    "criterion": "It is there only when a call covers one. Use `criteria`, or set `one_call: false`.",
    "output": "A comparison shows several outputs. Use `output_a` and `output_b`, `outputs` or `material`.",
}
_WAYS_TO_SHOW_OUTPUTS = ({"material"}, {"output"}, {"output_a", "output_b"}, {"outputs"}, {"sentences"})


def try_prompt(path: Path, methods: Iterable[Method], cases: Sequence[Case]) -> None:
    """`methods` is lazy, since binding a method renders the part of its prompt that the cases share."""
    uses = own_prompt(path).variables
    shows_outputs = any(way <= uses for way in _WAYS_TO_SHOW_OUTPUTS)
    case = None
    try:
        bound = list(methods)
        for case in cases:
            planned = [[item for item in method.ask(case) if isinstance(item, Question)] for method in bound]
            for questions in planned:
                _refuse_blindness(path, questions, shows_outputs)
            _refuse_sameness(path, [questions[0].request for questions in planned if questions])
    except InputError:
        raise
    except Exception as error:  # a template may fail in any way that an expression can
        place = f"on case '{case.id}'" if case else "above the line {# each case #}"
        raise InputError(f"{path}, {place}: {str(error).rstrip('.')}. {_remedy(error, case)}") from None


def _refuse_blindness(path: Path, questions: Sequence[Question], shows_outputs: bool) -> None:
    """A prompt that leaves out what is to be judged still gets plausible answers, all of them the same."""
    shown_by_text: dict[str, list[str]] = {}
    for question in questions:
        text = question.request.case_text
        outputs = [question.case.outputs[system].text for system in question.shown]
        seen = shows_outputs or all(output.strip() in text for output in outputs)
        if not seen or shown_by_text.setdefault(text, outputs) != outputs:
            raise InputError(
                f"{path}, on case '{question.case.id}': the prompt does not follow the output being judged. "
                "Show it with {{ material }}, {{ output }}, or {{ output_a }} and {{ output_b }}. "
                "A column is the same whichever system is being judged."
            )


def _refuse_sameness(path: Path, one_for_each_call: Sequence[Request]) -> None:
    if len({(each.instructions, each.case_text) for each in one_for_each_call}) < len(one_for_each_call):
        raise InputError(f"{path}: two criteria would get the same prompt. Word it from `criteria`.")


def _remedy(error: Exception, case: Case | None) -> str:
    unknown = _UNKNOWN_NAME.fullmatch(str(error))
    if unknown is None:
        return "Correct the template."
    name = unknown[1] or unknown[2]
    if name == "criterion" or (case and name in _REMEDIES):
        return _REMEDIES[name]
    if case is None:
        return "Only the criteria and `answer_format` are known there; move the case's texts below the line."
    known = [*case.columns, *case_variables(case, list(case.outputs)[:1]), "criteria", "answer_format"]
    return choices_hint(name, dict.fromkeys(known), shown=40)
