"""A `model` system, and the templates that fill its prompts or a `url`'s body from a case."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from jinja2 import (
    BaseLoader,
    FileSystemLoader,
    FunctionLoader,
    StrictUndefined,
    TemplateNotFound,
    TemplateSyntaxError,
    UndefinedError,
    meta,
)
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shinpan.calls import OUTPUT_EDITION, Reply, Request
from shinpan.cases import Case, Message, Output, case_mapping, cell_values
from shinpan.conversations import ASSISTANT, FILE_MARK, TOOL, UnknownShape, conversation_in, turns_of
from shinpan.data.table import cell_text, field_columns, find_column, json_text
from shinpan.errors import InputError, choices_hint
from shinpan.execution.budget import price_of
from shinpan.methods.templates import MAX_TEMPLATE_BYTES
from shinpan.nested_cells import Cell
from shinpan.providers.spec import check_ready, is_own_server, provider_spec, server_of
from shinpan.providers.step_downs import SYSTEM_STEPS
from shinpan.suite.models import Model, ModelSystem
from shinpan.systems.system import System, Workspace
from shinpan.text import short
from shinpan.text_file import decode, read_bytes

T = TypeVar("T")

PROMPT_KEYS = ("system_prompt", "prompt")
_TOOL_PARAMETERS = ("tools", "functions", "toolConfig", "mcp_servers")
_EXPRESSION = re.compile(r"\{\{((?:(?!\{\{|\}\}).)+)\}\}", re.DOTALL)
_ONE_PAIR_OF_BRACES = re.compile(r"(?<!\{)\$?\{([^\W\d]\w*)\}(?!\})")
_RAW = re.compile(r"\{%[-+]?\s*raw\s*[-+]?%\}.*?\{%[-+]?\s*endraw\s*[-+]?%\}", re.DOTALL)
_COMMENT = re.compile(
    r"(?P<alone>^[ \t]*\{#-?\s(?:(?!#\}).)*(?<=[\s-])#\}[ \t]*$)|\{#.*?#\}", re.DOTALL | re.MULTILINE
)
_AS_TEXT = "If the braces are meant as text, put them between {% raw %} and {% endraw %}."


def bind_model(name: str, keys: ModelSystem, workspace: Workspace) -> System:
    """Make a prompt on a model ready to run."""
    files = {key: workspace.path(written) for key in PROMPT_KEYS if (written := getattr(keys, key))}
    texts, folder = (
        {key: template_text(file) for key, file in files.items()},
        FileSystemLoader(workspace.folder),
    )

    def included(part: str) -> str:
        if f"./{part}" not in texts:
            texts[f"./{part}"] = folder.get_source(_jinja(), part)[0]
        return texts[f"./{part}"]

    system = _model_system(name, keys, texts, files, FunctionLoader(included))
    return replace(system, files=tuple(files.values()), workspace=workspace)


def bind_saved_model(name: str, keys: ModelSystem, prompts: Mapping[str, str]) -> System:
    """Make a model ready to run on the prompts that a saved run kept."""
    places = {key: f"The {key} of '{name}'" for key in PROMPT_KEYS if key in prompts}
    return _model_system(name, keys, prompts, places, FunctionLoader(lambda part: prompts.get(f"./{part}")))


def _model_system(
    name: str, keys: ModelSystem, texts: Mapping[str, str], places: Mapping[str, object], parts: BaseLoader
) -> System:
    """`places` name the prompts in errors, and `parts` finds the files that they include."""
    model = keys.changed(name=name)
    system_prompt, prompt = (
        _text_template(texts[key], str(places[key]), parts) if key in places else None for key in PROMPT_KEYS
    )
    if prompt:
        refuse_constant_templates([texts[key] for key in places], str(places["prompt"]))
    shared = Request(
        model=model.model,
        base_url=server_of(model),
        instructions="",
        case_text="",
        temperature=model.temperature,
        max_tokens=model.max_tokens,
        parameters=msgspec.json.encode(model.parameters).decode() if model.parameters else None,
        version=model.version,
    )

    writes_history = any("messages" in variables_in(texts[key], str(places[key])) for key in places)

    def request(case: Case) -> Request:
        turns = [("system", system_prompt(case))] if system_prompt else []
        if case.script and not writes_history:
            turns += _earlier_turns(cell_values(case)["messages"])
        if prompt or not case.messages:
            turns += [("user", prompt(case) if prompt else case.input)]
        else:
            turns += [_text_turn(each, case, name) for each in case.messages]
        instructions = "\n\n".join(text for role, text in turns if role == "system" and text.strip())
        match [turn for turn in turns if turn[0] != "system"]:
            case [("user", text)]:
                return msgspec.structs.replace(shared, instructions=instructions, case_text=text)
            case dialogue:
                return msgspec.structs.replace(shared, instructions=instructions, turns=tuple(dialogue))

    return System(
        model=model,
        request=request,
        output=partial(_output, model),
        check_ready=partial(check_ready, model),
        is_current=partial(_is_current, model),
        is_timed_singly=(is_own_server(model) or provider_spec(model.provider).embedded)
        and "concurrency" not in keys.model_fields_set,
        keys=keys,
        prompts=texts,
    )


def _text_turn(message: Message, case: Case, system: str) -> tuple[str, str]:
    """Return the role and the text of an input's message. One that holds more than text is refused."""
    with suppress(UnknownShape):
        match turns_of([message]):
            case [turn] if not (turn.role == TOOL or turn.calls or FILE_MARK in turn.text):
                return turn.role, turn.text
    raise InputError(
        f"The case '{case.id}' is a conversation with tool calls or files, and the system '{system}' can "
        "be sent only text. Give it a `prompt`, where {{ input }} is the transcript, or use `python`."
    )


def _earlier_turns(messages: Sequence[Message]) -> Iterator[tuple[str, str]]:
    """Yield the role and the text of each turn before the user's last. A call, which nobody ran, is told."""
    for turn in turns_of(messages)[:-1]:
        if turn.role != TOOL:
            # Providers refuse a message that is empty.
            yield turn.role, "\n".join(filter(None, (turn.text, *map(str, turn.calls)))) or "..."


def has_tools(model: Model) -> bool:
    return any(map(model.parameters.get, _TOOL_PARAMETERS))


def _is_current(model: ModelSystem, reply: Reply) -> bool:
    """Say whether a stored reply may be reused.

    Earlier releases dropped tool calls, took reasoning for an empty answer, and altered the request.
    """
    if reply.edition >= OUTPUT_EDITION:
        return True
    spec, tokens = provider_spec(model.provider), reply.tokens
    altered = set(reply.step_downs) - SYSTEM_STEPS - spec.initial_step_downs(model) - {"no_prompt_cache"}
    was_marked = spec.marks_cache(model.model) and (tokens.cache_read or tokens.cache_write)
    is_miscounted = tokens.reasoning > tokens.output
    return bool(reply.text.strip()) and not (has_tools(model) or altered or was_marked or is_miscounted)


def _output(model: ModelSystem, reply: Reply) -> Output:
    counted = bool(reply.tokens.input or reply.tokens.output)
    measures = {
        "latency": reply.seconds,
        "cost": price_of(model, reply) if counted else None,
        "output_tokens": float(reply.tokens.output) if counted else None,
    }
    text = reply.text
    if reply.edition and has_tools(model) and not conversation_in(text):
        # As a message, it counts as making no call.
        text = msgspec.json.encode({"role": ASSISTANT, "content": text}).decode()
    return Output(text, measures={name: value for name, value in measures.items() if value is not None})


def template_text(file: Path) -> str:
    return decode(read_bytes(file, MAX_TEMPLATE_BYTES), str(file)).replace("\r\n", "\n")


def variables_in(source: str, place: str) -> set[str]:
    """Return the variables that a template uses. One that is not valid Jinja is refused."""
    jinja = _jinja()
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


def _text_template(source: str, place: str, parts: BaseLoader) -> Callable[[Case], str]:
    """Return a function that fills a template. `place` names it in errors."""
    return _checked_template(source, place, parts, lambda jinja: jinja.from_string(source).render)


def value_template(source: str, place: str, folder: Path) -> Callable[[Case], object]:
    """Return a function that fills a string of a JSON body. A single expression keeps its value's type."""
    whole = _EXPRESSION.fullmatch(source)
    if whole is None:
        return _text_template(source + "\n", place, FileSystemLoader(folder))  # Jinja drops one last newline

    def compiled(jinja: ImmutableSandboxedEnvironment) -> Callable[[dict[str, Any]], object]:
        expression = jinja.compile_expression(whole[1].strip("-"), undefined_to_none=False)
        return lambda variables: json.loads(json_text(expression(variables)))

    return _checked_template(source, place, FileSystemLoader(folder), compiled)


def refuse_constant_templates(sources: Iterable[str], place: str) -> None:
    """Refuse templates that take nothing from a case, since no question would be sent."""
    jinja = _jinja()
    for source in sources:
        if variables_in(source, place) or any(meta.find_referenced_templates(jinja.parse(source))):
            return
    raise InputError(
        f"{place} uses no column, so every case would be sent the same, with no question. "
        "Write {{ input }} where the question goes, with two pairs of braces."
    )


def _checked_template(
    source: str,
    place: str,
    parts: BaseLoader,
    compiled: Callable[[ImmutableSandboxedEnvironment], Callable[[dict[str, Any]], T]],
) -> Callable[[Case], T]:
    """Return a function that fills a template from a case, and refuses what would be sent by mistake."""
    jinja, uses = _jinja(parts), variables_in(source, place)
    render, outside_raw = compiled(jinja), _RAW.sub("", source)
    for comment in (found[0] for found in _COMMENT.finditer(outside_raw) if not found["alone"]):
        raise InputError(
            f"{place}: Jinja takes {short(comment, 40)} for a comment, and would not send it. {_AS_TEXT} "
            "A comment stands on lines of its own, with a space inside each mark."
        )
    in_one_pair = {
        found[1]: found[0] for found in _ONE_PAIR_OF_BRACES.finditer(_COMMENT.sub("", outside_raw))
    }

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
            raise InputError(
                f"{place}: it includes '{error.name}', which is not in the suite's folder."
            ) from None
        except Exception as error:  # a template may fail in any way that an expression can
            unknown = sorted(uses - variables.keys() - jinja.globals.keys())
            is_unknown = unknown and isinstance(error, UndefinedError)
            hint = f"{choices_hint(unknown[0], variables)} {_AS_TEXT}" if is_unknown else ""
            problem = f"{place}, on case '{case.id}': {str(error).rstrip('.')}."
            raise InputError(f"{problem} {hint or 'Correct the template.'}") from None

    return filled


def _variables(case: Case) -> dict[str, Any]:
    """Return what a template may use: the columns, and each field under its own name if the data has it."""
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


def _jinja(parts: BaseLoader | None = None) -> ImmutableSandboxedEnvironment:
    jinja = ImmutableSandboxedEnvironment(
        loader=parts,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_cell,
    )
    jinja.filters["tojson"] = json_text  # Jinja's own would send Japanese as escape sequences
    return jinja
