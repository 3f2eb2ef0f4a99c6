"""Finding the messages in what a span recorded, and undoing what its tracing library did to them."""

import re
from typing import Any

from shinpan.cases import Message
from shinpan.data.traces.attributes import parsed, undotted
from shinpan.data.traces.spans import as_name, as_object, first_value, objects_in
from shinpan.nested_cells import nested_in
from shinpan.trajectory import ASSISTANT, ROLES, TOOL, call_in, completion_in, from_pair, role_of

_HOLDERS = ("messages", "contents", "output", "input", "content")
_SAYS_NOTHING = {"role", "name", "id", "index", "finish_reason", "tool_call_id"}
_DEFINITION_KEYS = ("input_schema", "inputSchema", "parameters", "function_declarations", "toolSpec")
_BUILT_IN_TOOL = re.compile(r"(web|file)_(search|fetch)|code_|computer|mcp|bash|text_editor|image_generation")


def messages_in(value: object) -> list[Message]:
    """Return the messages of a list, of a request or of a reply. Anything else gives none."""
    if isinstance(value := parsed(value), str):
        value = nested_in(value)  # as pandas saves a list
    match value:
        case [[dict() | list(), *_] as batch]:  # LangChain's batch of one
            return messages_in(batch)
        case list():
            return _listed_messages(value)
        case {"generations": [[dict(first), *_], *_]}:
            return messages_in([first.get("message") or {"role": ASSISTANT, "content": first.get("text")}])
        case dict():
            return completion_in(value) or _listed_messages([value]) or _held_messages(value)
    return []


def bare_calls(value: object) -> list[Any]:
    """Return a list of nothing but tool calls, which Koog and the Vercel AI SDK record in place of a text."""
    items = value if isinstance(value, list) else []
    are_calls = all("toolCallId" in each or as_object(each.get("function")) for each in objects_in(items))
    return items if are_calls and all(map(call_in, items)) else []


def _held_messages(request: dict[str, Any]) -> list[Message]:
    key = next((key for key in _HOLDERS if isinstance(request.get(key), list | dict)), "")
    held = request.get(key)
    messages = _listed_messages([held]) if isinstance(held, dict) else messages_in(held)
    instructions = first_value(request, ("system", "instructions"))
    if messages and instructions and key != "output":
        return [{"role": "system", "content": instructions}, *messages]
    return messages


def _listed_messages(items: list[Any]) -> list[Message]:
    """A list that is messages only in part is returned too, so that it is refused and not taken for data."""
    messages, called = list[Message](), set[str]()
    for item in map(from_pair, items):
        message = _unspread(item) if isinstance(item, dict) else {"content": item}
        if _is_definition(message):
            continue
        # Langfuse's handler for LangChain in JavaScript gives a tool's result the tool's name as its role.
        if (role := as_name(message.get("role"))) in called and role not in ROLES:
            message = message | {"role": TOOL, "name": role}
        calls = message.get("tool_calls") or as_object(message.get("additional_kwargs")).get("tool_calls")
        called.update(call.name for call in map(call_in, objects_in(calls)) if call)
        messages.append(message)
    return messages if any(map(role_of, messages)) else []


def _unspread(item: dict[str, Any]) -> dict[str, Any]:
    """Return a message as it was before it was spread over attributes, which hold only text."""
    message = as_object(undotted(item))
    message = dict(message if "role" in message else as_object(message.get("message")) or message)
    if "role" not in message:
        return message
    if parts := objects_in(message.pop("contents", None)):
        message["parts"] = [as_object(each.pop("message_content", {})) | each for each in map(_nested, parts)]
    if calls := objects_in(message.get("tool_calls")):
        message["tool_calls"] = [each.get("tool_call", each) for each in map(_nested, calls)]
    if name := message.pop("function_call_name", None):
        message["function_call"] = {"name": name, "arguments": message.get("function_call_arguments_json")}
    if isinstance(text := message.get("content"), str) and text.startswith("[{"):
        if message["role"] in (ASSISTANT, TOOL) and (calls := bare_calls(parsed(text))):
            return {"role": ASSISTANT, "tool_calls": calls}
        if text.startswith('[{"type": "'):
            message["content"] = parsed(text)
    return {"content": "", **message} if message.keys() <= _SAYS_NOTHING else message


def _nested(fields: dict[str, Any]) -> dict[str, Any]:
    return as_object(undotted(fields))


def _is_definition(message: Message) -> bool:
    """Langfuse's handler for LangChain lists the tools that the model may call as if they were results."""
    if message.keys() != {"role", "content"} or message["role"] != TOOL:
        return False
    tool = as_object(message["content"])
    is_built_in = bool(_BUILT_IN_TOOL.match(as_name(tool.get("type"))))
    return is_built_in or "name" in as_object(tool.get("function")) or bool(tool.keys() & _DEFINITION_KEYS)
