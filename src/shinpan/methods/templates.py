"""Prompt templates, bundled and a user's own: loading them, their variables, and a trial before any call."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from jinja2 import PackageLoader, StrictUndefined, Template, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shinpan.calls import Request
from shinpan.cases import Case
from shinpan.errors import InputError, choices_hint
from shinpan.methods.material import LABELS, background, output_blocks, tagged
from shinpan.methods.reply_schemas import as_json
from shinpan.methods.spec import BUNDLED_PROMPTS, Method, Question
from shinpan.nested_cells import Cell
from shinpan.text import Language
from shinpan.text_file import decode, read_bytes

MAX_TEMPLATE_BYTES = 2**20


# What stands above this line is rendered once and sent first; what stands below is rendered for each case.
_DIVIDER = re.compile(r"^\{# each case #\}$", re.M)

# Bundled templates and a user's own have the same sandbox and the same variables.
_JINJA = ImmutableSandboxedEnvironment(
    loader=PackageLoader("shinpan.methods", "prompts"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_JINJA.filters["tojson"] = as_json  # Jinja's own would send Japanese as escape sequences
_JINJA.filters["tagged"] = lambda text, tag: tagged([(tag, str(text))])


class _Absent(StrictUndefined):
    """A field that this case lacks. A template may test for it, but may not print it."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False


_ABSENT = {
    name: _Absent(hint=f"the case has no {name}; put it inside {{% if {name} %}}...{{% endif %}}")
    for name in ("reference", "context", "guide", "task")
}


@dataclass(frozen=True)
class Prompt:
    source: str
    shared: Template
    per_case: Template
    variables: frozenset[str]  # the names that it uses


@cache
def bundled_prompt(
    name: str, language: Language | Literal["calibrated"], folder: Path = BUNDLED_PROMPTS
) -> Prompt:
    return _compile((folder / language / f"{name}.jinja").read_text(encoding="utf-8"))


def own_prompt(path: Path) -> Prompt:
    source = decode(read_bytes(path, MAX_TEMPLATE_BYTES), str(path))
    try:
        return _compile(source.replace("\r\n", "\n"))
    except TemplateSyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.message} Correct the template.") from None
    except (RecursionError, SyntaxError):
        raise InputError(f"{path}: the template is nested too deeply. Simplify it.") from None


def is_free_form(path: Path | None) -> bool:
    """Say whether a user's prompt words the reply's format itself, so that no schema may bind it."""
    return path is not None and "answer_format" not in own_prompt(path).variables


def _compile(source: str) -> Prompt:
    variables = meta.find_undeclared_variables(_JINJA.parse(source))
    *shared, per_case = _DIVIDER.split(source, maxsplit=1)
    each_case = _JINJA.from_string(per_case)
    each_case.globals = dict(each_case.globals)  # copying Jinja's ChainMap would be most of each rendering
    return Prompt(source, _JINJA.from_string("".join(shared)), each_case, frozenset(variables))


def case_variables(case: Case, shown: Sequence[str]) -> dict[str, object]:
    """Return what a template knows of a case. A field wins over a column of the same name."""
    outputs = [case.outputs[system].text for system in shown]
    contexts = {case.context_of(system) for system in shown}
    fields: Mapping[str, str | None] = {
        "reference": case.reference,
        "context": "\n\n".join(contexts.pop()) if len(contexts) == 1 else None,
        "guide": case.guide,
        "task": case.task,
    }
    columns = {name: Cell(cell) for name, cell in case.columns.items()}
    variables: dict[str, object] = {
        **columns,
        **{name: value or _ABSENT[name] for name, value in fields.items()},
        "columns": columns,
        "id": case.id,
        "input": case.input,
        "material": tagged(background(case, shown) + output_blocks(outputs)),
    }
    if len(outputs) == 1:
        return variables | {"output": outputs[0]}
    pair = {"output_a": outputs[0], "output_b": outputs[1]} if len(outputs) == 2 else {}
    return variables | pair | {"outputs": dict(zip(LABELS, outputs, strict=False))}


_UNKNOWN_NAME = re.compile(r"'(.+)' is undefined|.* has no attribute '(.+)'")
_REMEDIES = {
    "criterion": "It is there only when a call covers one. Use `criteria`, or set `one_call: false`.",
    "output": "A comparison shows several outputs. Use `output_a` and `output_b`, `outputs` or `material`.",
}
_WAYS_TO_SHOW_OUTPUTS = ({"material"}, {"output"}, {"output_a", "output_b"}, {"outputs"}, {"sentences"})


def try_prompt(path: Path, methods: Iterable[Method], cases: Sequence[Case]) -> None:
    """Try a user's own prompt on every case, before any call is paid for.

    `methods` must be lazy, since binding a method renders the part of its prompt that the cases share.
    """
    uses = own_prompt(path).variables
    shows_outputs = any(way <= uses for way in _WAYS_TO_SHOW_OUTPUTS)
    case = None
    try:
        bound = list(methods)
        for case in cases:
            planned = [[item for item in method.ask(case) if isinstance(item, Question)] for method in bound]
            for questions in planned:
                _require_the_output(path, questions, shows_outputs)
            _require_distinct_prompts(path, [questions[0].request for questions in planned if questions])
    except InputError:
        raise
    except Exception as error:  # a template may fail in any way that an expression can
        place = f"on case '{case.id}'" if case else "above the line {# each case #}"
        raise InputError(f"{path}, {place}: {str(error).rstrip('.')}. {_remedy(error, case)}") from None


def _require_the_output(path: Path, questions: Sequence[Question], shows_outputs: bool) -> None:
    """Refuse a prompt that leaves the output out. It would still get plausible answers, all the same."""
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


def _require_distinct_prompts(path: Path, one_for_each_call: Sequence[Request]) -> None:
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
