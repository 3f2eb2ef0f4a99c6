"""The one reader of chat messages. It gives turns and tool calls, whichever tool's shape the messages have.

What it does not understand, it refuses by name. Nothing is ever taken for an empty answer, or for no call.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from shinpan.cases import Message, ToolCall, Turn
from shinpan.errors import InputError
from shinpan.nested_cells import as_text, leaves, nested_in
from shinpan.text import fold, short

SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
STEPS, TOOL_CALLS, TURNS = "steps", "tool_calls", "turns"  # the measures of a conversation
ROLES = {
    **dict.fromkeys((SYSTEM, "developer", "システム"), SYSTEM),
    **dict.fromkeys((USER, "human", "customer", "ユーザー", "ユーザ", "顧客", "お客様"), USER),
    **dict.fromkeys((ASSISTANT, "model", "gpt", "ai", "agent", "bot", "chatbot"), ASSISTANT),
    **dict.fromkeys(("アシスタント", "エージェント", "ボット"), ASSISTANT),
    **dict.fromkeys((TOOL, "function", "ipython", "observation", "ツール"), TOOL),
}
FILE_MARK = "(a file, not shown)"
MEDIA = ("image", "audio", "video", "file", "document")

_PLAIN_ROLES = (SYSTEM, USER, ASSISTANT)
_PLAIN_KEYS = {"role", "content", "parts", "finish_reason"}
_TEXT_KEYS = ("content", "parts", "value", "refusal")
_OTHER_TEXT_KEYS = ("text", "message", "transcript", "answer", "output", "response", "reply")
_SPEAKER_KEYS = ("speaker", "sender", "author")
_LANGCHAIN_TYPE = re.compile(r"(human|ai|system|tool|function|user|assistant)(?:message(?:chunk)?)?")
# The names below are folded. A part's kind is its `type`, or else its key, as in Gemini's and Bedrock's.
_CALLS = (
    *("functioncall", "tooluse", "toolcall", "servertooluse", "mcptooluse", "customtoolcall", "mcpcall"),
    *("toolinvocation", "dynamictool", "servertoolcall", "invalidtoolcall", "mcpapprovalrequest"),
)
_BUILT_IN_CALL = re.compile(
    r"(\w+search|computer|codeinterpreter|imagegeneration|(local)?shell|applypatch)call|executablecode"
)
_RESULT = re.compile(
    r"\w*(toolresult|calloutput)|(function|tool|toolcall)response|toolerror|codeexecutionresult"
)
_THOUGHTS = ("thinking", "reasoning", "redactedthinking", "reasoningcontent", "redactedreasoning")
_SILENT_PARTS = ("stepstart", "cachepoint", "source", "sourceurl", "mcplisttools", "compaction")
CALL_LISTS = (
    "toolcalls",
    "functioncall",
    "functioncalls",
    "toolinvocations",
    "toolscalled",
    "invalidtoolcalls",
)
_NAME_KEYS = ("name", "function", "tool", "toolname", "functionname", "action")
_ARGUMENTS = re.compile(
    r"(tool|function|action|input)?(arguments|inputs?|args|parameters|params|kwargs)(json)?", re.ASCII
)
_CALL_IDS = ("id", "callid", "tooluseid", "toolcallid")
_CALL_KEYS = {*_NAME_KEYS, *_CALL_IDS, "type", "index", "status", "state", "description", "output", "result"}
_METADATA_KEY = re.compile(
    r"(id|role|from|speaker|sender|author|type|name|model|status|reason|phase|object|sequence|tier|version"
    r"|signature|system|time|timestamp|date|created|at|ts|channel|recipient|error)$"
)
_CALL_SIGNS = re.compile(r"tool|function|call|action|^args$|^arguments$")
_THINK_TAG = re.compile(r"(</?think(?:ing)?>)", re.IGNORECASE)
_SHOWN_PATHS = 12

_folded = lru_cache(maxsize=4096)(fold)


class UnknownShape(InputError):
    """Messages or a reply that cannot be read. The text names the shape, and holds none of its values."""


def conversation_in(text: str) -> tuple[Message, ...]:
    """Return the messages in JSON text, if an assistant speaks in them. Any other JSON gives none."""
    return conversation_of(nested_in(text))


def conversation_of(value: object) -> tuple[Message, ...]:
    """Return the messages of a list, of one message, of {"messages": ...} or of a model's whole reply.

    A list that is messages only in part is returned too, so that `turns_of` refuses it.
    """
    if isinstance(value, dict):
        value = completion_in(value) or value.get("messages", [value])
    if not isinstance(value, list):
        return ()
    messages = [from_pair(item) for item in value]
    # Speakers and their words are also what people have a model extract.
    if not all(
        isinstance(each, dict) and ("role" in each or each.keys().isdisjoint(_SPEAKER_KEYS))
        for each in messages
    ):
        return ()
    roles = [role_of(each) for each in messages]
    if None not in roles:
        return tuple(messages) if ASSISTANT in roles else ()
    is_begun = any(
        (role and not _bare_kind(each)) or (each.get("role") == ASSISTANT and "name" not in each)
        for role, each in zip(roles, messages, strict=True)
    )
    return tuple(messages) if is_begun else ()


def completion_in(reply: Message) -> list[Message]:
    """Return what the model said in a provider's whole reply. Of several choices, that is the first."""
    match reply:
        case {"choices": [{"message": dict(message)}, *_]} | {"output": {"message": dict(message)}}:
            return [{"role": ASSISTANT, **message}]
        case {"choices": [{"text": str(text), "finish_reason": _}, *_]} | {"response": str(text), "done": _}:
            return [{"role": ASSISTANT, "content": text, "thinking": reply.get("thinking")}]
        case {"candidates": [{"content": {"parts": list(parts)}}, *_]}:
            return [{"role": ASSISTANT, "parts": parts}]
        case {"candidates": [{"finishReason": _} | {"finish_reason": _}, *_]}:
            return [{"role": ASSISTANT, "parts": []}]
        case {"object": "response", "output": list(items)}:
            return items or [{"role": ASSISTANT, "content": ""}]
        case {"message": {"role": "assistant"} as message}:
            return [message]
    return []


def unwrapped(message: Message) -> Message:
    """Return the message without a framework's wrapper, and with the usual names for its role and text."""
    match message:
        case {"lc": _, "id": [*_, str(kind)], "kwargs": dict(inner)} | {
            "type": str(kind),
            "data": dict(inner),
        }:
            if "role" not in message and _LANGCHAIN_TYPE.fullmatch(_folded(kind)):
                message = {**inner, "type": kind}
        case {"from": "function_call", "value": calls}:  # ShareGPT
            message = {"role": ASSISTANT, "tool_calls": calls}
    if not (message.get("role") or message.get("from")):
        speaker = next(filter(None, map(message.get, _SPEAKER_KEYS)), None)
        speaker = speaker.get("role") if isinstance(speaker, dict) else speaker
        message = {**message, "role": speaker} if speaker else message
    if message.keys().isdisjoint(_TEXT_KEYS) and (message.get("role") or message.get("from")):
        said = next((message[key] for key in ("text", "message") if isinstance(message.get(key), str)), None)
        message = message if said is None else {**message, "content": said}
    return message


def role_of(message: Message) -> str | None:
    """Return system, user, assistant or tool, or None for what is no message in a known shape."""
    message = unwrapped(message)
    if kind := _bare_kind(message):
        return TOOL if _RESULT.fullmatch(kind) else ASSISTANT
    has_no_words = message.keys() <= {"role", "id"}  # as an SDK writes an empty reply
    if not (
        has_no_words or message.keys() & {*_TEXT_KEYS} or {*map(_folded, message)} & {*CALL_LISTS, *_THOUGHTS}
    ):
        return None
    if named := message.get("role") or message.get("from"):
        return ROLES.get(named.strip().lower()) if isinstance(named, str) else None
    typed = "value" not in message and _LANGCHAIN_TYPE.fullmatch(_type_of(message))
    return ROLES[typed[1]] if typed else None


def turns_of(messages: Sequence[Message]) -> list[Turn]:
    """Return one turn for each reply of the model, though OpenAI's Responses API gives its parts singly."""
    turns: list[Turn] = []
    tools: dict[str, str] = {}  # by the id of a call
    was_a_part = False
    for message in messages:
        plain = plain_turn(message)
        is_a_part = not plain and bool(kind := _bare_kind(message)) and not _RESULT.fullmatch(kind)
        for turn in [plain] if plain else _turns(unwrapped(message), tools):
            if turns and turn.role == turns[-1].role == ASSISTANT and (is_a_part or was_a_part):
                turn = _merged([turns.pop(), turn], ASSISTANT)
            turns.append(turn)
        was_a_part = is_a_part
    return turns


def plain_turn(message: object) -> Turn | None:
    """Return the turn of a message that is only a role and one text. Most are, and this is the quick way."""
    if not (isinstance(message, dict) and message.keys() <= _PLAIN_KEYS):
        return None
    role, text = message.get("role"), message.get("parts") or message.get("content")
    if isinstance(text, list) and len(text) == 1 and len(part := as_object(text[0])) == 2:
        text = part.get("text", part.get("content")) if part.get("type") == "text" else None
    return Turn(role, text) if role in _PLAIN_ROLES and isinstance(text, str) else None


def speakers_of(messages: Sequence[Message]) -> list[str]:
    """Return the role that speaks in each message, or nothing where the list is no conversation.

    Anthropic and Gemini put tools' results into a user's message, which is then the tool's.
    """
    if all(each.get("role") in _PLAIN_ROLES and type(each.get("content")) is str for each in messages):
        return [each["role"] for each in messages]
    if not any(map(role_of, messages)):
        return []
    roles = ([turn.role for turn in turns_of([each])] or [ASSISTANT] for each in messages)
    return [TOOL if TOOL in each and ASSISTANT not in each else each[-1] for each in roles]


def input_length(roles: Sequence[str]) -> int:
    """Count the turns up to the user's last. They are a conversation's input, and the rest its output."""
    return len(roles) - roles[::-1].index(USER) if USER in roles else 0


def transcript_of(turns: Sequence[Turn]) -> str:
    """Write turns as text, without the calls' random ids, so that the same work is judged only once."""

    def lines(turn: Turn) -> Iterator[str]:
        yield f"[{turn.role} {turn.tool}]" if turn.tool else f"[{turn.role}]"
        yield from filter(None, [turn.thinking and f"(thinking) {turn.thinking}", turn.text])
        yield from (f"(tool call) {call}" for call in turn.calls)

    return "\n\n".join("\n".join(lines(turn)) for turn in turns)


def without_thinking(output: str) -> str:
    """Remove <think> blocks. A missing tag means the start of the text, or its end."""
    parts = _THINK_TAG.split(output)
    kept, thinking = parts[:1], False
    for tag, text in zip(parts[1::2], parts[2::2], strict=True):
        closing = tag.startswith("</")
        if closing:
            kept = [*kept, text] if thinking else [text]
        thinking = not closing
    return "".join(kept).strip() if len(parts) > 1 else output


def call_in(item: object) -> ToolCall | None:
    """Return a call in any known shape. Where its arguments may be under an unknown key, it is no call."""
    if not isinstance(item, dict):
        return None
    members = _members(item)
    inner = (members.get(key) for key in ("function", "custom", *_CALLS))
    members = next((_members(each) for each in inner if isinstance(each, dict)), members)
    name = next((members[key] for key in _NAME_KEYS if key in members), None)
    kind = item.get("type")
    if name is None and "toolcallid" in members and isinstance(kind, str) and kind.startswith("tool-"):
        name = kind.removeprefix("tool-")  # the Vercel AI SDK's messages for a page
    given = [value for key, value in members.items() if _ARGUMENTS.fullmatch(key)]
    if not isinstance(name, str) or not name or not (given or members.keys() <= _CALL_KEYS):
        return None
    arguments = next(iter(given), None)
    if isinstance(arguments, str):
        read = nested_in(arguments.strip() or "{}", json_only=True)
        arguments = arguments if read is None else read
    return ToolCall(name, arguments)


def call_lists(members: Message) -> dict[str, Any]:
    """Return the members whose keys say that they list tool calls."""
    return {key: held for key, held in members.items() if _folded(key) in CALL_LISTS}


def may_hold_calls(value: object) -> bool:
    """Say whether JSON has a key or a `type` that speaks of tools, with something under it."""
    if isinstance(value, list):
        return any(map(may_hold_calls, value))
    return isinstance(value, dict) and (
        bool(_CALL_SIGNS.search(_type_of(value)))
        or any(
            held and (_CALL_SIGNS.search(key) or may_hold_calls(held))
            for key, held in _members(value).items()
        )
    )


def paths_in(value: object) -> str:
    """Return the paths that JSON has, to name a shape without showing what it holds."""
    paths = [short(path.removeprefix(".").replace("[-1]", "[]")) for path, _ in leaves(value, "")]
    more = f" and {len(paths) - _SHOWN_PATHS} more" if len(paths) > _SHOWN_PATHS else ""
    return (", ".join(paths[:_SHOWN_PATHS]) or "none") + more


def from_pair(item: Any) -> Any:
    """Turn LangChain's pair of a role and a text into a message. Anything else is unchanged."""
    match item:
        case ["system" | "user" | "human" | "assistant" | "ai" as role, str(text)]:
            return {"role": role, "content": text}
    return item


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def unpacked(value: object) -> object:
    """Return the list or object that a text spells, or else the value as it is."""
    return nested_in(value) or value if isinstance(value, str) else value


def _members(item: Message) -> dict[str, Any]:
    """Return an object's members that are not null, by their folded keys."""
    return {_folded(key): value for key, value in item.items() if value is not None}


def _type_of(part: Message) -> str:
    return _folded(part["type"]) if isinstance(part.get("type"), str) else ""


def _bare_kind(item: Message) -> str:
    """Return the kind of a call, a result or a thought that stands among messages with no role of its own."""
    kind = _type_of(item)
    if not kind or "tool_calls" in item:
        return ""
    if kind in _THOUGHTS:
        return "" if item.keys().isdisjoint(("summary", "thinking", "text", "content", "data")) else kind
    is_known = kind in (*_CALLS, "mcplisttools") or _BUILT_IN_CALL.fullmatch(kind) or _RESULT.fullmatch(kind)
    return kind if is_known else ""


def _turns(message: Message, tools: dict[str, str]) -> Iterator[Turn]:
    """Yield the turns of one message. `tools` collects each call's tool by its id, to name its result."""
    if (role := role_of(message)) is None:
        raise _unknown_message(message)
    is_a_part = bool(_bare_kind(message))
    parts = [message] if is_a_part else _parts_of(message)
    pieces = [piece for part in parts for piece in _pieces(part, role, tools)]
    if role == ASSISTANT:
        pieces = list(_with_texts_joined(pieces))
    else:  # Anthropic and Gemini put tools' results into a user's message, which they precede
        pieces.sort(key=lambda piece: piece.role == role)
    turns: list[Turn] = []
    for is_own, group in groupby(pieces, key=lambda piece: piece.role == role):
        run = list(group)
        turns += [_merged(run, role)] if is_own and (role != TOOL or not _are_all_results(parts)) else run
    if role == ASSISTANT and not is_a_part:
        turns = _with_listed_calls(message, turns, tools)
    if role == TOOL:
        named = _tool_of(message, tools)
        turns = [
            replace(each, text=_unescaped(each.text), tool=each.tool or named)
            for each in turns or [Turn(role)]
        ]
    yield from [turn for turn in turns if turn != Turn(role)] or ([] if is_a_part else [Turn(role)])


def _with_texts_joined(pieces: Iterable[Turn]) -> Iterator[Turn]:
    """Join neighbouring blocks of text. A provider may cut a sentence into several, as for citations."""

    def is_text(piece: Turn) -> bool:
        return piece == Turn(ASSISTANT, piece.text) and piece.text != FILE_MARK

    for are_texts, group in groupby(pieces, is_text):
        run = list(group)
        yield from [Turn(ASSISTANT, "".join(piece.text for piece in run))] if are_texts else run


def _parts_of(message: Message) -> list[object]:
    """Return a message's parts. Where it has `parts`, its `content` only repeats their text."""
    content = message.get("parts") or message.get("content")
    if isinstance(content, dict) and not _kind_of(content)[0]:  # a structured answer, or ChatGPT's export
        content = content.get("parts") or _text(content)
    return [
        part for held in (content, message.get("value"), message.get("refusal")) for part in _listed(held)
    ]


def _are_all_results(parts: Iterable[object]) -> bool:
    return all(isinstance(part, dict) and _RESULT.fullmatch(_kind_of(part)[0]) for part in parts)


def _with_listed_calls(message: Message, turns: list[Turn], tools: dict[str, str]) -> list[Turn]:
    """Add the calls that an assistant's message lists beside its parts, and what stands in for its text."""
    members = _members(message)
    for key, held in members.items():
        is_read = key in (*CALL_LISTS, *_TEXT_KEYS, "toolcallchunks", "tools")
        if held and isinstance(held, dict | list) and _CALL_SIGNS.search(key) and not is_read:
            raise UnknownShape(f"an assistant's message has {paths_in({key: held})}, which may be tool calls")
    listed = _listed_calls(message) or _listed_calls(as_object(members.get("additionalkwargs")))
    calls = tuple(_known_call(each, tools) for each in listed)
    last = turns[-1] if turns and turns[-1].role == ASSISTANT else Turn(ASSISTANT)
    earlier = turns[:-1] if turns and last is turns[-1] else turns
    if calls and not any(turn.calls for turn in earlier):  # LangChain lists them among the parts too
        last = replace(last, calls=calls)
    if not earlier and last == Turn(ASSISTANT):
        beside = (
            _members(as_object(members.get("additionalkwargs")) | as_object(members.get("audio"))) | members
        )
        said, thought = (
            next(filter(None, map(beside.get, keys)), "") for keys in (_OTHER_TEXT_KEYS, _THOUGHTS)
        )
        last = Turn(ASSISTANT, _text(said), thinking=_text(thought))
        texts = (key for key, held in members.items() if held and isinstance(held, str))
        if last == Turn(ASSISTANT) and not all(map(_METADATA_KEY.search, texts)):
            raise _unknown_message(message)
    return [*earlier, last]


def _listed_calls(message: Message) -> list[object]:
    lists = filter(None, call_lists(message).values())
    return [call for held in lists for call in _listed(unpacked(held))]


def _kind_of(part: Message) -> tuple[str, Message]:
    """Return a part's kind, if it is more than text, and the object that holds its members."""
    for kind, held in (*_members(part).items(), (_type_of(part), part)):
        is_known = kind in (*_CALLS, *_THOUGHTS, *_SILENT_PARTS) or _BUILT_IN_CALL.fullmatch(kind)
        is_keyed = held is not part and isinstance(held, dict) and kind != "source"  # an image has a `source`
        if (is_keyed or held is part) and (is_known or _RESULT.fullmatch(kind)):
            return kind, held
    return ("toolinvocation" if "toolCallId" in part else ""), part


def _pieces(part: object, role: str, tools: dict[str, str]) -> Iterator[Turn]:
    """Yield the turns that one part of a message adds, before they are merged."""
    if not isinstance(part, dict):
        yield Turn(role, as_text(part))
        return
    kind, held = _kind_of(part)
    if kind in _CALLS:
        yield Turn(role, calls=(call := _known_call(held, tools),))
        if kind != "mcpcall" and (result := held.get("output", held.get("result"))) is not None:
            yield Turn(TOOL, _unescaped(_text(result)), tool=call.name)
    elif _BUILT_IN_CALL.fullmatch(kind):
        name = str(held.get("type") or "code_execution").removesuffix("_call")
        given = {key: held[key] for key in ("queries", "code", "operation", "arguments") if held.get(key)}
        tools[str(held.get("call_id"))] = name
        yield Turn(role, calls=(ToolCall(name, held.get("action") or given),))
    elif _RESULT.fullmatch(kind):
        result = next(
            (held[key] for key in ("content", "output", "response", "result", "error") if key in held), ""
        )
        is_wrapped = isinstance(result, dict) and result.keys() == {"type", "value"}
        yield Turn(
            TOOL,
            _unescaped(_text(as_object(result)["value"] if is_wrapped else result)),
            tool=_tool_of(held, tools),
        )
    elif kind in _THOUGHTS or part.get("thought"):
        keys = ("thinking", "text", "summary", "reasoning", "reasoningText", "content")
        thought = next(filter(None, map(held.get, keys)), "")
        yield Turn(role, thinking=_text(as_object(thought).get("text", thought)))
    elif kind not in _SILENT_PARTS:
        text = _part_text(part)
        if text is None and role == ASSISTANT:
            named = f"of the type '{short(part['type'])}'" if "type" in part else f"with {paths_in(part)}"
            raise UnknownShape(
                f"an assistant's message has a part {named}, which is no text and no tool call"
            )
        yield Turn(role, _text(part))


def _text(part: object) -> str:
    """Return the text of a part or of a list of parts, and anything else as JSON."""
    if isinstance(part, list) and all(
        isinstance(each, dict) and each.keys() & {"text", "type"} for each in part
    ):
        return "\n".join(map(_text, part))
    if not isinstance(part, dict):
        return as_text(part)
    text = _part_text(part)
    return as_text({key: value for key, value in part.items() if value is not None}) if text is None else text


def _part_text(part: Message) -> str | None:
    members, kind = _members(part), _type_of(part)
    if (
        any(medium in kind for medium in MEDIA)
        or kind in ("blob", "uri")
        or {"inlinedata", "filedata"} & {*members}
    ):
        return FILE_MARK
    if not kind and members.keys() <= {"text", "thoughtsignature", "thought", "partmetadata"}:
        return as_text(members.get("text", ""))
    said = next((members[key] for key in ("text", "content", "refusal", "value") if key in members), None)
    if said is None or not kind.endswith(("text", "refusal")):
        return None
    return as_text(as_object(said).get("value", said))  # OpenAI's Assistants nest it once more


def _unescaped(result: str) -> str:
    """Decode a tool's result, which is often JSON inside JSON with Japanese hidden in escapes."""
    return as_text(nested_in(result, json_only=True) or result) if "\\u" in result else result


def _known_call(item: object, tools: dict[str, str]) -> ToolCall:
    if (call := call_in(item)) is None:
        raise UnknownShape(f"a tool call has {paths_in(item)}, and not a name with its arguments")
    members = _members(as_object(item))
    tools |= {str(members[key]): call.name for key in _CALL_IDS if members.get(key)}
    return call


def _tool_of(result: Message, tools: dict[str, str]) -> str:
    members = _members(result)
    ids = (str(members[key]) for key in _CALL_IDS[::-1] if key in members)
    return str(
        members.get("name") or members.get("toolname") or next((tools[id] for id in ids if id in tools), "")
    )


def _unknown_message(message: Message) -> UnknownShape:
    named = message.get("role") or message.get("from")
    if isinstance(named, str) and named.strip().lower() not in ROLES:
        return UnknownShape(
            f"a message has the role '{short(named)}', which is not user, assistant, system or tool"
        )
    return UnknownShape(f"a message has {paths_in(message)}, and not a `role` with its `content`")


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
