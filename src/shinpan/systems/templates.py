"""A user's templates over a case's columns: a model's prompts, and the strings of a request's body."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from jinja2 import (
    FileSystemLoader,
    StrictUndefined,
    TemplateNotFound,
    TemplateSyntaxError,
    UndefinedError,
    meta,
)
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shinpan.cases import Case, case_mapping, cell_values
from shinpan.data.column_names import field_columns, find_column
from shinpan.data.formats.cells import cell_text, json_text
from shinpan.errors import InputError, choices_hint
from shinpan.nested_cells import Cell
from shinpan.text import short

T = TypeVar("T")
Filled = Callable[[Case], str]

_EXPRESSION = re.compile(r"\{\{((?:(?!\{\{|\}\}).)+)\}\}", re.DOTALL)
_NAME_IN_BRACES = re.compile(r"\{\{\s*[^\W\d]\w*\s*\}\}")
_ONE_PAIR_OF_BRACES = re.compile(r"(?<!\{)\$?\{([^\W\d]\w*)\}(?!\})")
_RAW = re.compile(r"\{%[-+]?\s*raw\s*[-+]?%\}.*?\{%[-+]?\s*endraw\s*[-+]?%\}", re.DOTALL)
_COMMENT = re.compile(
    r"(?P<alone>^[ \t]*\{#-?\s(?:(?!#\}).)*(?<=[\s-])#\}[ \t]*$)|\{#.*?#\}", re.DOTALL | re.MULTILINE
)
_AS_TEXT = "If the braces are meant as text, put them between {% raw %} and {% endraw %}."


def variables_in(source: str, place: str) -> set[str]:
    jinja = _jinja(Path())
    try:
        jinja.compile(source)
        return meta.find_undeclared_variables(jinja.parse(source))
    except TemplateSyntaxError as error:
        raise InputError(
            f"{place}, line {error.lineno}: {str(error.message).rstrip('.')}. It is a Jinja template, "
            "so put braces that are meant as text between {% raw %} and {% endraw %}."
        ) from None
    except (RecursionError, SyntaxError):
        raise InputError(f"{place}: the template is nested too deeply. Simplify it.") from None


def template_of(source: str, place: str, folder: Path) -> Filled:
    """Return a function that fills a template. `place` names it in errors; `folder` holds its parts."""
    return _filling(source, place, folder, lambda jinja: jinja.from_string(source).render)


def value_of(source: str, place: str, folder: Path) -> Callable[[Case], object]:
    """Do the same for a string in a JSON body. One that is a single expression keeps its value's type."""
    whole = _EXPRESSION.fullmatch(source)
    if whole is None:
        return template_of(source + "\n", place, folder)  # Jinja drops one last newline

    def compiled(jinja: ImmutableSandboxedEnvironment) -> Callable[[dict[str, Any]], object]:
        expression = jinja.compile_expression(whole[1].strip("-"), undefined_to_none=False)
        return lambda variables: json.loads(json_text(expression(variables)))

    return _filling(source, place, folder, compiled)


def refuse_the_same_request(sources: Iterable[str], place: str) -> None:
    """Refuse templates that take nothing from a case, since no question would be sent."""
    jinja = _jinja(Path())
    for source in sources:
        if variables_in(source, place) or any(meta.find_referenced_templates(jinja.parse(source))):
            return
    raise InputError(
        f"{place} uses no column, so every case would be sent the same, with no question. "
        "Write {{ input }} where the question goes, with two pairs of braces."
    )


def refuse_placeholders(text: str, place: str) -> None:
    """Refuse a placeholder where nothing fills it in."""
    if found := _NAME_IN_BRACES.search(text):
        raise InputError(
            f"{place} is no template, so {found[0]} would be sent as it stands. Put it in `body`."
        )


def _filling(
    source: str,
    place: str,
    folder: Path,
    compiled: Callable[[ImmutableSandboxedEnvironment], Callable[[dict[str, Any]], T]],
) -> Callable[[Case], T]:
    jinja, uses = _jinja(folder), variables_in(source, place)
    render, cooked = compiled(jinja), _RAW.sub("", source)
    for comment in (found[0] for found in _COMMENT.finditer(cooked) if not found["alone"]):
        raise InputError(
            f"{place}: Jinja takes {short(comment, 40)} for a comment, and would not send it. {_AS_TEXT} "
            "A comment stands on lines of its own, with a space inside each mark."
        )
    in_one_pair = {found[1]: found[0] for found in _ONE_PAIR_OF_BRACES.finditer(_COMMENT.sub("", cooked))}

    def filled(case: Case) -> T:
        variables = _variables(case)
        for name in (in_one_pair.keys() & variables.keys()) - uses - {"id", "columns", "messages"}:
            raise InputError(
                f"{place}: {in_one_pair[name]} would be sent as it stands. For the case's {name}, write "
                f"{{{{ {name} }}}}. {_AS_TEXT}"
            )
        variables |= {
            name: variables["columns"][column]
            for name in uses - variables.keys()
            if (column := find_column(list(case.columns), name))
        }
        try:
            return render(variables)
        except TemplateNotFound as error:
            raise InputError(f"{place}: it includes '{error.name}', which is not in {folder}.") from None
        except Exception as error:  # a template may fail in any way that an expression can
            unknown = sorted(uses - variables.keys() - jinja.globals.keys())
            hint = (
                choices_hint(unknown[0], variables) if unknown and isinstance(error, UndefinedError) else ""
            )
            problem = f"{place}, on case '{case.id}': {str(error).rstrip('.')}."
            raise InputError(f"{problem} {hint or 'Correct the template.'}") from None

    return filled


def _variables(case: Case) -> dict[str, Any]:
    """A field goes by its own name too, where the data has a column for it."""
    columns = {
        name: Cell(value) if isinstance(value, str) else value for name, value in cell_values(case).items()
    }
    fields = {"reference": case.reference, "context": "\n\n".join(case.context), "task": case.task}
    known = {
        name: columns[name] if name in case.typed and name != "context" else Cell(value or "")
        for name, value in fields.items()
        if value or field_columns(list(columns), name)
    }
    if "context" in known:
        known["context"] = Cell.of_items(known["context"], case.context)
    messages = case.messages or columns.get("messages") or [{"role": "user", "content": case.input}]
    given = case.input if case.messages else case_mapping(case)["input"]
    return {**columns, **known, "messages": messages, "columns": columns, "id": case.id, "input": given}


def _as_cell(value: object) -> object:
    """Print a value as its cell reads, and not as Python would."""
    return (cell_text(value) or "") if isinstance(value, bool | float | dict | list | tuple | None) else value


def _jinja(folder: Path) -> ImmutableSandboxedEnvironment:
    jinja = ImmutableSandboxedEnvironment(
        loader=FileSystemLoader(folder),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_cell,
    )
    jinja.filters["tojson"] = json_text  # Jinja's own would send Japanese as escape sequences
    return jinja
