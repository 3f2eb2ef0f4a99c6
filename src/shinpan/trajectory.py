"""An agent's conversation as turns and tool calls, whichever provider's shape its messages have."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from shinpan.cases import Message, ToolCall, Turn
from shinpan.nested_cells import as_text, nested_in
from shinpan.text import fold

ASSISTANT, TOOL = "assistant", "tool"
STEPS, TOOL_CALLS = "steps", "tool_calls"  # the measures of a conversation
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys((ASSISTANT, "model", "gpt", "ai"), ASSISTANT),
    **dict.fromkeys((TOOL, "function"), TOOL),
}
MEDIA = ("image", "audio", "video", "file", "document")

# Folded: a part's `type`, or else the key that holds it, as in Gemini's and Bedrock's parts.
_CALLS = ("functioncall", "tooluse", "toolcall", "servertooluse", "mcptooluse", "customtoolcall", "mcpcall")
_RESULTS = (
    "functionresponse",
    "toolresult",
    "functioncalloutput",
    "customtoolcalloutput",
    "toolcallresponse",
)
_THOUGHTS = ("thinking", "reasoning", "redactedthinking")
_SAID = ("content", "parts", "value", "refusal")
_ARGUMENTS = ("arguments", "input", "args", "parameters", "input_parameters", "kwargs")


def conversation_in(text: str) -> tuple[Message, ...]:
    """Empty unless `text` is messages with an assistant's turn. A list of people with a `role` is not."""
    value = nested_in(text)
    items = value.get("messages", [value]) if isinstance(value, dict) else value
    if not (isinstance(items, list) and all(isinstance(item, dict) and _is_message(item) for item in items)):
        return ()
    return tuple(items) if ASSISTANT in map(_role, items) else ()


def turns_of(messages: Sequence[Message]) -> list[Turn]:
    """One turn for each reply of the model, though OpenAI's Responses API gives its parts one by one."""
    turns: list[Turn] = []
    tools: dict[str, str] = {}  # by the id of a call
    was_a_part = False
    for message in messages:
        is_a_part = _kind(message) in (*_CALLS, *_THOUGHTS)
        for turn in _turns(message, tools):
            if turns and turn.role == turns[-1].role == ASSISTANT and (is_a_part or was_a_part):
                turn = _merged([turns.pop(), turn], ASSISTANT)
            turns.append(turn)
        was_a_part = is_a_part
    return turns


def transcript_of(turns: Sequence[Turn]) -> str:
    """Without the calls' ids, which are random: the same work then reads the same, and is judged once."""

    def lines(turn: Turn) -> Iterator[str]:
        yield f"[{turn.role} {turn.tool}]" if turn.tool else f"[{turn.role}]"
        yield from filter(None, [turn.thinking and f"(thinking) {turn.thinking}", turn.text])
        yield from (f"(tool call) {call}" for call in turn.calls)

    return "\n\n".join("\n".join(lines(turn)) for turn in turns)


def last_reply(turns: Sequence[Turn]) -> str:
    return next((turn.text for turn in reversed(turns) if turn.role == ASSISTANT), "")


def call_in(item: object) -> ToolCall | None:
    """A call in any provider's shape, or a `name` beside its arguments."""
    if not isinstance(item, dict):
        return None
    inner = (value for key, value in item.items() if fold(key) in ("function", "custom", *_CALLS))
    call = next((each for each in inner if isinstance(each, dict)), item)
    name = next((call[key] for key in ("name", "function", "tool", "tool_name") if call.get(key)), None)
    arguments = next((call[key] for key in _ARGUMENTS if call.get(key) is not None), None)
    if isinstance(arguments, str):
        read = nested_in(arguments.strip() or "{}", json_only=True)
        arguments = arguments if read is None else read
    return ToolCall(name, arguments) if isinstance(name, str) else None


def _kind(part: Message) -> str:
    return fold(part["type"]) if isinstance(part.get("type"), str) else ""


def _role(message: Message) -> str | None:
    if (kind := _kind(message)) in (*_CALLS, *_THOUGHTS, *_RESULTS) or kind.endswith("searchcall"):
        return TOOL if kind in _RESULTS else ASSISTANT
    named = message.get("role") or message.get("from") or kind
    return ROLES.get(named.lower()) if isinstance(named, str) else None


def _is_message(item: Message) -> bool:
    is_a_part = _role(item) and not (item.get("role") or item.get("from") or _kind(item) in ROLES)
    return bool(is_a_part or (_role(item) and item.keys() & {*_SAID, "tool_calls", "function_call"}))


def _turns(message: Message, tools: dict[str, str]) -> Iterator[Turn]:
    """Anthropic and Gemini put tools' results into a user's message. Each becomes a turn of its own."""
    role = _role(message) or "user"
    said = [part for key in _SAID for part in _listed(message.get(key))]
    is_a_part = _kind(message) in (*_CALLS, *_THOUGHTS, *_RESULTS) or not message.keys() & {*_SAID, "role"}
    pieces = [
        _piece(part, role, tools)
        for part in ([message] if is_a_part and "tool_calls" not in message else said)
    ]
    yield from (piece for piece in pieces if piece.role != role)
    turn = _merged([piece for piece in pieces if piece.role == role], role)
    # LangChain lists the calls both here and among the parts.
    if listed := [*_listed(message.get("tool_calls")), *_listed(message.get("function_call"))]:
        turn = replace(turn, calls=tuple(filter(None, (_remembered_call(each, tools) for each in listed))))
    if role == TOOL:
        turn = replace(turn, text=_unescaped(turn.text), tool=turn.tool or _tool_of(message, tools))
    if turn != Turn(role) or not pieces:
        yield turn


def _piece(part: object, role: str, tools: dict[str, str]) -> Turn:
    if not isinstance(part, dict):
        return Turn(role, as_text(part))
    keyed = ((fold(key), value) for key, value in part.items() if isinstance(value, dict))
    kind, held = next((each for each in keyed if each[0] in (*_CALLS, *_RESULTS)), (_kind(part), part))
    if kind in _CALLS and (call := _remembered_call(held, tools)):
        return Turn(role, calls=(call,))
    if kind in _RESULTS:
        result = next((held[key] for key in ("content", "output", "response") if key in held), "")
        return Turn(TOOL, _unescaped(_text(result)), tool=_tool_of(held, tools))
    if kind in _THOUGHTS or part.get("thought"):
        return Turn(
            role, thinking=_text(next(filter(None, map(part.get, ("thinking", "text", "summary"))), ""))
        )
    return Turn(role, _text(part))


def _text(part: object) -> str:
    if isinstance(part, list) and all(
        isinstance(each, dict) and each.keys() & {"text", "type"} for each in part
    ):
        return "\n".join(map(_text, part))
    if not isinstance(part, dict):
        return as_text(part)
    given = {key: value for key, value in part.items() if value is not None}
    if any(medium in _kind(part) for medium in MEDIA) or {"inlinedata", "filedata"} & {*map(fold, given)}:
        return "(a file, not shown)"
    is_text = _kind(part).endswith(("text", "refusal")) or given.keys() <= {
        "text",
        "thoughtSignature",
        "thought_signature",
    }
    texts = (given[key] for key in ("text", "content", "refusal") if key in given and is_text)
    return as_text(next(texts, given))


def _unescaped(result: str) -> str:
    """A tool's result is often JSON inside JSON, with Japanese hidden in escapes."""
    return as_text(nested_in(result, json_only=True) or result) if "\\u" in result else result


def _remembered_call(item: object, tools: dict[str, str]) -> ToolCall | None:
    call = call_in(item)
    if call and isinstance(item, dict):
        tools |= {str(item[key]): call.name for key in ("id", "call_id", "toolUseId") if item.get(key)}
    return call


def _tool_of(result: Message, tools: dict[str, str]) -> str:
    ids = (str(result.get(key)) for key in ("tool_call_id", "tool_use_id", "call_id", "toolUseId", "id"))
    return str(result.get("name") or next((tools[id] for id in ids if id in tools), ""))


def _merged(pieces: Sequence[Turn], role: str) -> Turn:
    return Turn(
        role,
        text="\n".join(piece.text for piece in pieces if piece.text),
        calls=tuple(call for piece in pieces for call in piece.calls),
        thinking="\n".join(piece.thinking for piece in pieces if piece.thinking),
        tool=next((piece.tool for piece in pieces if piece.tool), ""),
    )


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [] if value in (None, "") else [value]
