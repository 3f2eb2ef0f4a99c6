"""A `model` system: prompts over a case, sent to any provider."""

from functools import partial
from pathlib import Path

import msgspec

from shinpan.calls import OUTPUT_EDITION, Reply, Request
from shinpan.cases import Case, Output
from shinpan.data.cases.conversations import plain_turn
from shinpan.errors import InputError
from shinpan.execution.cost import price_of
from shinpan.methods.prompting.prompt_templates import MAX_TEMPLATE_BYTES
from shinpan.providers.registry import check_ready, is_own_server, provider_spec, server_of
from shinpan.providers.step_downs import SYSTEM_STEPS
from shinpan.suite.models import Model
from shinpan.suite.systems import ModelSystem
from shinpan.systems.system import System, Workspace
from shinpan.systems.templates import refuse_the_same_request, template_of
from shinpan.text_file import decode, read_bytes
from shinpan.trajectory import ASSISTANT, conversation_in

_TOOL_PARAMETERS = ("tools", "functions", "toolConfig", "mcp_servers")


def bind(name: str, keys: ModelSystem, workspace: Workspace) -> System:
    model = keys.changed(name=name)
    files = [written and workspace.path(written) for written in (keys.system_prompt, keys.prompt)]
    system_prompt, prompt = (
        file and template_of(template_text(file), str(file), workspace.folder) for file in files
    )
    if files[1]:
        refuse_the_same_request((template_text(file) for file in files if file), str(files[1]))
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

    def request(case: Case) -> Request:
        turns = [("system", system_prompt(case))] if system_prompt else []
        turns += [("user", prompt(case))] if prompt else _turns_of(case, name)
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
        is_timed_singly=is_own_server(model) and "concurrency" not in keys.model_fields_set,
        files=tuple(filter(None, files)),
    )


def template_text(file: Path) -> str:
    return decode(read_bytes(file, MAX_TEMPLATE_BYTES), str(file)).replace("\r\n", "\n")


def _turns_of(case: Case, system: str) -> list[tuple[str, str]]:
    turns = list(map(plain_turn, case.messages)) or [("user", case.input)]
    if None in turns:
        raise InputError(
            f"The case '{case.id}' is a conversation with tool calls or files, and the system '{system}' can "
            "be sent only text. Give it a `prompt`, where {{ input }} is the transcript, or use `python`."
        )
    return list(filter(None, turns))


def has_tools(model: Model) -> bool:
    return any(map(model.parameters.get, _TOOL_PARAMETERS))


def _is_current(model: ModelSystem, reply: Reply) -> bool:
    """Earlier releases dropped tool calls, took reasoning for an empty answer, and altered the request."""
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
    if (
        reply.edition and has_tools(model) and not conversation_in(text)
    ):  # so that it counts as making no call
        text = msgspec.json.encode({"role": ASSISTANT, "content": text}).decode()
    return Output(text, measures={name: value for name, value in measures.items() if value is not None})
