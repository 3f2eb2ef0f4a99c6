"""A user's templates over a case's columns: a model's prompts, and the strings of a request's body."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jinja2 import (
    FileSystemLoader,
    StrictUndefined,
    TemplateNotFound,
    TemplateSyntaxError,
    UndefinedError,
    meta,
)
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shinpan.cases import Case
from shinpan.data.column_names import field_columns, find_column
from shinpan.data.formats.cells import json_text
from shinpan.errors import InputError, choices_hint

Filled = Callable[[Case], str]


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
    """`place` names it in errors, and `folder` holds what it may include."""
    jinja, uses = _jinja(folder), variables_in(source, place)
    template = jinja.from_string(source)

    def filled(case: Case) -> str:
        variables = _variables(case)
        variables |= {
            name: case.columns[column]
            for name in uses - variables.keys()
            if (column := find_column(list(case.columns), name))
        }
        try:
            return template.render(variables)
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
    fields = {"reference": case.reference, "context": "\n\n".join(case.context), "task": case.task}
    columns = list(case.columns)
    known = {name: value or "" for name, value in fields.items() if value or field_columns(columns, name)}
    turns = {"messages": case.messages} if case.messages else {}
    return {**case.columns, **known, **turns, "columns": case.columns, "id": case.id, "input": case.input}


def _jinja(folder: Path) -> ImmutableSandboxedEnvironment:
    jinja = ImmutableSandboxedEnvironment(
        loader=FileSystemLoader(folder), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    jinja.filters["tojson"] = json_text  # Jinja's own would send Japanese as escape sequences
    return jinja
