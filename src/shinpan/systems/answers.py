"""Reading what a function, a command or an endpoint answers, whole or as a stream."""

import json
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError
from msgspec.structs import asdict

from shinpan.calls import OUTPUT_EDITION, SYSTEM_FAILED, Failure, Outcome, Reply, Request, cost_in, tokens_in
from shinpan.cases import Output
from shinpan.conversations import (
    ASSISTANT,
    CALL_LISTS,
    UnknownShape,
    call_in,
    completion_in,
    conversation_of,
    may_hold_calls,
    paths_in,
    turns_of,
)
from shinpan.data.cases import passages_in
from shinpan.data.logs import read_output, why_no_answer
from shinpan.data.table import cell_text, json_text
from shinpan.errors import InputError
from shinpan.messages import message
from shinpan.nested_cells import as_text, names_in_cell
from shinpan.providers.secrets import masked_outcome, masked_text, secrets_in_environment
from shinpan.suite.models import CodeSystem
from shinpan.text import fold, words_of

# A streamed reply, as server-sent events or as lines of JSON, joined into the reply that it spells.

_SSE = re.compile(r"(?:(?::|id:|retry:).*\n+)*(?:event:.*\n(?:id:.*\n)?)?data:")
_TEXT_KEYS = ("delta", "token", "chunk", "text", "content", "answer", "response", "output", "message", "data")
_NOT_THE_ANSWER = {
    "status",
    "progress",
    "ping",
    "heartbeat",
    "thinking",
    "reasoning",
    "thought",
    "log",
    "debug",
}
_NOT_THE_ANSWER |= {"source", "sources", "citation", "citations", "metadata", "usage"}


@dataclass(frozen=True)
class Event:
    name: str
    data: Any  # JSON, or else its text


@dataclass
class _Joined:
    """What the events of a provider's own protocol add up to."""

    text: list[str] = field(default_factory=list)
    thinking: list[str] = field(default_factory=list)
    calls: dict[object, tuple[str, list[str]]] = field(
        default_factory=dict
    )  # a name, and its arguments' pieces

    def add_call(self, key: object, name: object = None, arguments: object = None) -> None:
        known, pieces = self.calls.get(key, ("", []))
        if arguments:
            pieces.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        self.calls[key] = (known or str(name or ""), pieces)

    def as_reply(self) -> dict[str, Any]:
        calls = [{"name": name, "arguments": "".join(pieces)} for name, pieces in self.calls.values()]
        said = {"content": "".join(self.text), "tool_calls": calls, "thinking": "".join(self.thinking)}
        return {"message": {"role": ASSISTANT, **said}}


def events_in(text: str) -> list[Event]:
    """Return a stream's events. Any other text has none."""
    if _SSE.match(text.lstrip("\n")) and "\n\n" in text + "\n":
        events = list(_server_sent(text))
        # One line of prose may start with "data:" too.
        is_prose = len(events) == 1 and isinstance(events[0].data, str) and not text.endswith("\n\n")
        return [] if is_prose else [each for each in events if each.data != "[DONE]"]
    lines = [line for line in text.split("\n") if line.strip()] if text.lstrip().startswith("{") else []
    events = [Event("", _data(line)) for line in lines]
    return events if len(events) > 1 and all(isinstance(each.data, dict) for each in events[:2]) else []


def joined_reply(events: Sequence[Event]) -> object:
    """Return the whole reply, as a server that does not stream would have given it."""
    objects = [each.data for each in events if isinstance(each.data, dict)]
    for data in objects[::-1]:
        if str(data.get("type")).startswith("response.") and "output" in (data.get("response") or ()):
            if data["type"] not in ("response.created", "response.in_progress"):
                return {"object": "response", **data["response"]}
            raise UnknownShape("its stream ends before `response.completed`")
    joined = _Joined()
    others = [each for each in events if not (isinstance(each.data, dict) and _add(joined, each.data))]
    usage = next(
        (data for data in objects[::-1] if data.keys() & {"usage", "usageMetadata", "eval_count"}), {}
    )
    figures = {key: value for key, value in usage.items() if "usage" in key or key.endswith("eval_count")}
    if len(others) < len(events):
        return joined.as_reply() | figures
    return {"output": _own_protocol(events)} | figures


def error_in(events: Sequence[Event]) -> object:
    """Return what the first event that reports an error says, if one does."""
    for event in events:
        data = event.data if isinstance(event.data, dict) else {}
        kinds = {fold(str(kind)) for kind in (event.name, data.get("type"), data.get("event"))}
        if kinds & {"error", "runerror", "response.failed"} or data.get("error"):
            return data.get("error") or event.data or "error"
    return None


def _server_sent(text: str) -> Iterator[Event]:
    for block in text.split("\n\n"):
        fields = [
            (name, value.removeprefix(" "))
            for name, _, value in (line.partition(":") for line in block.split("\n"))
        ]
        lines = [value for name, value in fields if name == "data"]
        name = dict(fields).get("event", "")
        # Many servers leave out the empty line between two events of JSON.
        if len(lines) > 1 and all(isinstance(_data(line), dict) or line == "[DONE]" for line in lines):
            yield from (Event(name, _data(line)) for line in lines)
        elif lines:
            yield Event(name, _data("\n".join(lines)))


def _data(text: str) -> Any:
    """A token such as 42 or true stays text."""
    try:
        return json.loads(text) if text.startswith(("{", "[", '"')) else text
    except (ValueError, RecursionError):
        return text


def _add(joined: _Joined, data: dict[str, Any]) -> bool:
    """Add an event of OpenAI, Anthropic, Gemini, Ollama or the Vercel AI SDK. Say whether it is one."""
    match data:
        case {"choices": [{"delta": dict(delta), **choice}, *_]}:
            _add_delta(joined, {} if choice.get("index") else delta)
        case {"choices": [{"text": str(text)}, *_]}:
            joined.text.append(text)
        case {"type": "text-delta" | "TEXT_MESSAGE_CONTENT", "delta": str(text)}:
            joined.text.append(text)
        case {"type": "content_block_start", "index": key, "content_block": {"name": name}}:
            joined.add_call(key, name)
        case {"type": "content_block_delta", "index": key, "delta": {"partial_json": piece}}:
            joined.add_call(key, arguments=piece)
        case {"type": "content_block_delta", "delta": dict(delta)}:
            _add_delta(joined, {"content": delta.get("text"), "reasoning": delta.get("thinking")})
        case {"type": "tool-input-available" | "tool-input-error", "toolName": name}:
            joined.add_call(len(joined.calls), name, data.get("input"))
        case {"type": "TOOL_CALL_START" | "TOOL_CALL_ARGS", "toolCallId": str(key)}:
            joined.add_call(key, data.get("toolCallName"), data.get("delta"))
        case _:
            turns = turns_of(completion_in(data))
            for turn in turns:
                calls = [
                    {"index": len(joined.calls) + place, **asdict(each)}
                    for place, each in enumerate(turn.calls)
                ]
                _add_delta(joined, {"content": turn.text, "reasoning": turn.thinking, "tool_calls": calls})
            return bool(turns)
    return True


def _add_delta(joined: _Joined, delta: dict[str, Any]) -> None:
    """Add a piece of a message. Its calls come in pieces too, which only add up at the end."""
    for turn in turns_of(
        [{"content": "", **delta, "role": ASSISTANT, "tool_calls": None, "function_call": None}]
    ):
        joined.text.append(turn.text)
        joined.thinking.append(turn.thinking)
    for call in [*(delta.get("tool_calls") or ()), *filter(None, [delta.get("function_call")])]:
        function = call.get("function", call)
        joined.add_call(call.get("index", call.get("id")), function.get("name"), function.get("arguments"))


def _own_protocol(events: Sequence[Event]) -> str:
    """Join an application's own events, if exactly one kind of them carries text."""
    pieces: defaultdict[tuple[str, str], list[str]] = defaultdict(list)  # by the kind of event, and the key
    for event in events:
        data = event.data if isinstance(event.data, dict) else {"data": event.data}
        kind = " ".join(str(each) for each in (event.name, data.get("type"), data.get("event")) if each)
        if may_hold_calls([data, {"type": kind}]):
            raise UnknownShape(f"an event of the stream has {paths_in(data)}, which may be a tool call")
        for key in _TEXT_KEYS if _NOT_THE_ANSWER.isdisjoint(words_of(kind)) else ():
            held = data.get(key)
            held = held.get("text", held.get("content")) if isinstance(held, dict) else held
            if isinstance(held, str) and (held or not isinstance(event.data, dict)):
                pieces[kind, key].append(held)
    texts = {_spelled(each) for (kind, _), each in pieces.items() if not _is_farewell(kind, each)}
    if len(texts) != 1:
        shapes = dict.fromkeys(paths_in(each.data) for each in events if isinstance(each.data, dict))
        raise UnknownShape(
            f"the events of a stream have {'; '.join([*shapes][:4]) or 'several kinds of text'}"
        )
    return texts.pop()


def _is_farewell(kind: str, pieces: Sequence[str]) -> bool:
    return (
        len(pieces) == 1 and fold(pieces[0]) in ("", "done", "end", "ok", "[end]") and kind in ("done", "end")
    )


def _spelled(pieces: Sequence[str]) -> str:
    """Some servers repeat the whole text in the last event, and some in every event."""
    is_cumulative = len(pieces) > 2 and all(later.startswith(earlier) for earlier, later in pairwise(pieces))
    is_repeated = len(pieces) > 2 and "".join(pieces[:-1]) == pieces[-1]
    return pieces[-1] if is_repeated or (is_cumulative and pieces[0] != pieces[-1]) else "".join(pieces)


# Reading what a `python`, `command` or `url` system answers.

ANSWER_LIMIT = 32 * 2**20  # bytes
TOO_LARGE = f"Its answer is larger than the limit of {ANSWER_LIMIT // 2**20} MB."
FIELDS = ("output", "context", "retrieved")
AS_IT_STANDS = "@"  # the path to the whole answer
# Folded. Applications put their answer under one of these, or under one that holds another.
_ANSWER_KEYS: tuple[str, ...] = (
    "answer",
    "response",
    "reply",
    "result",
    "text",
    "content",
    "message",
    "completion",
    "data",
)
_ANSWER_KEYS += ("outputs", "outputtext", "generatedtext", "finaloutput", "finalanswer", "回答")
_ERROR_STATUSES = ("error", "failed", "failure", "fail")


class SystemFailed(Exception):
    """The system gave no output. The message is what the report shows."""

    def __init__(self, message: str, seconds: float | None = None) -> None:
        super().__init__(message)
        self.seconds = seconds  # that it was waited for, where that is known


def timed_out(timeout: float) -> SystemFailed:
    return SystemFailed(f"It reached its timeout of {timeout:g} seconds.", timeout)


@dataclass(frozen=True)
class Answered:
    output: Output
    seconds: float


@dataclass(frozen=True)
class CodeProvider:
    """Code as a provider. Its reply is its Output as JSON, and its errors hold no secret."""

    run: Callable[[bytes], Awaitable[Answered | Failure]]
    secrets: Collection[str] = field(default_factory=secrets_in_environment, repr=False)

    async def send(self, request: Request) -> Outcome:
        try:
            answered = await self.run(request.case_text.encode())
        except SystemFailed as error:
            answered = Failure(SYSTEM_FAILED, str(error), seconds=error.seconds)
        except UnknownShape as error:
            raise UnknownShape(masked_text(str(error), self.secrets)) from None
        if isinstance(answered, Failure):
            return masked_outcome(answered, self.secrets)
        cost = (answered.output.measures or {}).get("cost")
        text = msgspec.json.encode(answered.output).decode()
        return Reply(text=text, seconds=answered.seconds, cost=cost, edition=OUTPUT_EDITION)


def is_read_as_today(reply: Reply) -> bool:
    """Earlier releases kept a wrapper, a stream, an error or broken bytes as the output."""
    if reply.edition:
        return True
    text = stored_output(reply).text.lstrip()
    return bool(text) and not (
        text.startswith(("{", "[", '"')) or events_in(text + "\n\n") or "\ufffd" in text
    )


def stored_output(reply: Reply) -> Output:
    output = msgspec.json.decode(reply.text, type=Output)
    return msgspec.structs.replace(
        output, measures={"latency": reply.seconds or 0.0, **(output.measures or {})}
    )


class AnswerReader:
    """Turns what a system answered into its Output.

    It raises SystemFailed where the answer says that there is none, and UnknownShape where it cannot tell.
    Messages are not cut short here, since half a secret could no longer be masked.
    """

    def __init__(
        self, system: str, keys: CodeSystem, measures: Collection[str], *, expects_json: bool = False
    ) -> None:
        """With `expects_json`, JSON that is no model's reply and has no `output` is itself the answer."""
        self._expects_json = expects_json
        self._measures = {"cost", "output_tokens", *measures} - {"latency"}
        self._system = system
        self._paths = {}
        for name in FIELDS:
            try:
                if (expression := getattr(keys, name)) is not None:
                    self._paths[name] = jmespath.compile(expression)
            except JMESPathError as error:
                raise InputError(
                    f"`systems.{system}.{name}` is not a JMESPath expression: {str(error).splitlines()[0]} "
                    'Write a path such as reply.text, with quotes around other names, as in "回答".'
                ) from None

    def of_bytes(self, content: bytes, charset: str | None = None, *, is_json: bool = False) -> Output:
        """Read what a command wrote or a server sent. Of the numbers beside it, only named ones count."""
        try:
            text = content.decode(charset or "utf-8").removeprefix("\ufeff").replace("\r\n", "\n")
        except (UnicodeError, LookupError) as error:
            raise SystemFailed(f"Its answer is not text in {charset or 'UTF-8'}: {error}.") from None
        try:
            return self._of_text(text, is_json)
        except UnknownShape as error:
            raise self._refusal(error) from None

    def of_value(self, answer: object) -> Output:
        """Read what a function returned. Every number beside its `output` is a measure."""
        has_own_keys = isinstance(answer, dict) and ("output" in answer or "output" in self._paths)
        try:
            return self._output(
                answer,
                answer.keys() - FIELDS if isinstance(answer, dict) and has_own_keys else self._measures,
            )
        except UnknownShape as error:
            raise self._refusal(error) from None

    def _of_text(self, text: str, is_json: bool) -> Output:
        path, plain = self._paths.get("output"), text.rstrip("\n")
        if path and path.expression == AS_IT_STANDS and len(self._paths) == 1:
            return self._checked(Output(plain))
        try:
            answer = json.loads(text)
        except (ValueError, RecursionError):
            if events := events_in(text):
                return self._of_stream(events)
            if self._paths or (is_json and text.lstrip().startswith(("{", "["))):
                raise SystemFailed(f"Its answer is not JSON: {plain}") from None
            return self._checked(Output(plain))
        # A bare number is its own text, and so is a quotation that nothing says is JSON.
        is_wrapped = isinstance(answer, dict | list) or (is_json and not isinstance(answer, int | float))
        if self._paths or is_wrapped or (isinstance(answer, str) and "\\" in text):
            return self._output(answer, self._measures)
        return Output(plain)

    def _of_stream(self, events: list[Event]) -> Output:
        if error := error_in(events):
            raise SystemFailed(f"Its stream reports an error: {as_text(error)}")

        def found(name: str) -> list[Any]:
            return [
                held for each in events if (held := self._search(name, each.data)) not in (None, False, [])
            ]

        if "output" not in self._paths:
            whole = joined_reply(events)
        elif pieces := [each for each in found("output") if isinstance(each, str)]:
            whole = {"output": "".join(pieces)}
        else:
            raise self._nothing_in([each.data for each in events[:3]])
        beside = {name: held[-1] for name in FIELDS[1:] if (held := found(name))}
        return self._read(whole, {"output": _answer_in(whole), **beside}, self._measures)

    def _output(self, answer: object, measures: Collection[str]) -> Output:
        found = {name: self._search(name, answer) for name in FIELDS}
        if self._expects_json and not (conversation_of(answer) or self._search("output", answer) is not None):
            if isinstance(answer, dict) and answer.keys() <= {
                "error",
                "errors",
                "message",
                "status",
                "output",
            }:
                _refuse_an_error(answer)
            return self._read({}, {"output": answer}, ())
        if "output" not in self._paths:
            try:
                found["output"] = _answer_in(answer)
            except UnknownShape:
                _refuse_an_error(answer)
                raise
        is_empty = found["output"] is None or not as_text(found["output"]).strip("[]{} \n")
        if is_empty or ("output" not in self._paths and _is_an_error(answer)):
            _refuse_an_error(answer)
        if found["output"] is None:
            raise self._nothing_in(answer)
        return self._read(answer, found, measures)

    def _search(self, name: str, answer: object) -> Any:
        try:
            if name in self._paths:
                return self._paths[name].search(answer)
        except JMESPathError as error:
            raise SystemFailed(f"Its answer cannot be read: {error}") from None
        return answer.get(name) if isinstance(answer, dict) else None

    def _read(self, answer: object, found: Mapping[str, Any], measures: Collection[str]) -> Output:
        members: Mapping[str, Any] = answer if isinstance(answer, dict) else {}
        tokens = tokens_in(members, with_output=True)
        used = {"output_tokens": tokens.output if tokens else None, "cost": cost_in(members)}
        numbers = used | {name: members[name] for name in sorted(measures) if _is_measure(members.get(name))}
        try:
            text, context, retrieved = (cell_text(found.get(name)) for name in FIELDS)
            output = Output(
                text or "",
                None if context is None else passages_in(context),
                measures={name: float(number) for name, number in numbers.items() if number is not None},
                retrieved=None if retrieved is None else tuple(names_in_cell(retrieved)),
            )
            msgspec.json.encode(output)
        except (InputError, UnicodeError) as error:
            raise SystemFailed(f"Its answer cannot be read: {error}") from None
        return self._checked(output)

    def _checked(self, output: Output) -> Output:
        if fault := why_no_answer(read_output(output)):
            raise SystemFailed(message(f"cases.fault.{fault}").en)
        return output

    def _nothing_in(self, answer: object) -> SystemFailed:
        if path := self._paths.get("output"):
            return SystemFailed(f"`output: {path.expression}` finds nothing in: {json_text(answer)}")
        return SystemFailed(
            "It returned None." if answer is None else f"It gave no output: {json_text(answer)}"
        )

    def _refusal(self, error: UnknownShape) -> UnknownShape:
        return UnknownShape(
            f"The answer of the system '{self._system}' is in a shape that shinpan does not know: {error}. "
            f"Name the path to its text, as in `systems.{self._system}.output: reply.text`. "
            f"Where the JSON itself is the answer, write `output: '{AS_IT_STANDS}'`."
        )


def _answer_in(answer: object) -> object:
    """Return the text, the messages or the structured answer in a reply. None says that it has none."""
    if isinstance(answer, dict) and (messages := completion_in(answer)):
        return {"object": "response", "output": messages}  # with no id or time, which differ in every reply
    if isinstance(answer, dict) and "output" in answer:
        return _with_calls(answer["output"], answer)
    if conversation_of(answer):
        return answer
    if (
        isinstance(answer, list)
        and len(answer) == 1
        and isinstance(answer[0], dict)
        and not call_in(answer[0])
    ):
        return _answer_in(answer[0])  # as n8n and Hugging Face wrap it
    if isinstance(answer, list) and any(isinstance(each, dict) and not call_in(each) for each in answer):
        raise UnknownShape(f"it has {paths_in(answer)}")
    if not isinstance(answer, dict) or ((call := call_in(answer)) and call.arguments is not None):
        return answer
    named = {key: held for key, held in answer.items() if fold(key) in _ANSWER_KEYS}
    filled = {as_text(held): held for held in named.values() if held not in (None, "")}
    if len(filled) > 1 or not named:
        raise UnknownShape(f"it has {paths_in(answer)}")
    held = next(iter(filled.values()), "" if "" in named.values() else None)
    try:
        return _with_calls(_answer_in(held), answer)
    except UnknownShape:
        raise UnknownShape(f"it has {paths_in(answer)}") from None


def _with_calls(said: object, answer: Mapping[str, Any]) -> object:
    """Return the answer as a message where tool calls stand beside it, so that they are not lost."""
    calls = {
        key: held
        for key, held in answer.items()
        if held and isinstance(held, list) and fold(key) in CALL_LISTS
    }
    if not calls or not isinstance(said, str | None):
        return said
    return [
        {"role": "assistant", "content": None, **calls},
        *[{"role": "assistant", "content": said}] * bool(said),
    ]


def _is_an_error(answer: object) -> bool:
    """Say whether the reply as a whole is marked as failed. What text it has is then the error's."""
    members = answer if isinstance(answer, dict) else {}
    is_failed = members.get("success") is False or members.get("ok") is False or members.get("error") is True
    has_status = any(str(members.get(key)).lower() in _ERROR_STATUSES for key in ("status", "type", "object"))
    return not members.get("output") and (
        is_failed or has_status or bool(members.get("error") and members.get("message"))
    )


def _refuse_an_error(answer: object) -> None:
    members = answer if isinstance(answer, dict) else {}
    if _is_an_error(answer) or any(
        held for key, held in members.items() if fold(key) in ("error", "errors", "errormessage")
    ):
        raise SystemFailed(f"Its answer is an error: {json_text(answer)}")


def _is_measure(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e300
