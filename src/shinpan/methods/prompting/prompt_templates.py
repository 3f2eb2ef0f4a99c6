"""Prompt templates, bundled or a user's own. Both have the same sandbox and the same variables."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from jinja2 import PackageLoader, StrictUndefined, Template, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shinpan.cases import Case
from shinpan.errors import InputError
from shinpan.methods.prompting.case_text import LABELS, background, output_blocks, tagged
from shinpan.methods.prompting.reply_schemas import as_json
from shinpan.methods.spec import BUNDLED_PROMPTS
from shinpan.nested_cells import Cell
from shinpan.text import Language
from shinpan.text_file import decode, read_bytes

MAX_TEMPLATE_BYTES = 2**20

# What stands above this line is rendered once and sent first; what stands below is rendered for each case.
_DIVIDER = re.compile(r"^\{# each case #\}$", re.M)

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
def bundled_prompt(name: str, language: Language, folder: Path = BUNDLED_PROMPTS) -> Prompt:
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
    """Whether this is a user's prompt that words the reply's format itself, so that no schema may bind it."""
    return path is not None and "answer_format" not in own_prompt(path).variables


def _compile(source: str) -> Prompt:
    variables = meta.find_undeclared_variables(_JINJA.parse(source))
    *shared, per_case = _DIVIDER.split(source, maxsplit=1)
    return Prompt(
        source, _JINJA.from_string("".join(shared)), _JINJA.from_string(per_case), frozenset(variables)
    )


def case_variables(case: Case, shown: Sequence[str]) -> dict[str, object]:
    """What a template knows of a case. A field's name wins over a column of the same name."""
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
