"""Reading what a function, a command or an endpoint answers."""

import json
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError

from shinpan.calls import OUTPUT_EDITION, SYSTEM_FAILED, Failure, Outcome, Reply, Request, cost_in, tokens_in
from shinpan.cases import Output
from shinpan.conversations import (
    ASSISTANT,
    CALL_LISTS,
    TOOL_CALLS,
    UnknownShape,
    as_object,
    call_in,
    call_lists,
    completion_in,
    conversation_of,
    paths_in,
    turns_of,
)
from shinpan.data.cases import passages_in
from shinpan.data.table import cell_text, json_text
from shinpan.data.transcripts import read_output, why_no_answer
from shinpan.errors import InputError
from shinpan.messages import message
from shinpan.nested_cells import as_text, leaves, names_in_cell
from shinpan.providers.secrets import masked_outcome, masked_text, secrets_in_environment
from shinpan.suite.models import CodeSystem
from shinpan.suite.schema import Check
from shinpan.systems.streams import Event, ends_in_error, error_in, events_in, joined_reply, joined_text
from shinpan.text import fold, words_of

ANSWER_LIMIT = 32 * 2**20  # bytes
TOO_LARGE = f"Its answer is larger than the limit of {ANSWER_LIMIT // 2**20} MB."
FIELDS = ("output", "context", "retrieved")
_WHOLE_ANSWER = "@"  # the path to the whole answer
# Folded. Applications put their answer under one of these, or under one that holds another.
_ANSWER_KEYS = (
    *("answer", "response", "reply", "result", "text", "content", "message", "completion", "data", "回答"),
    *("outputs", "outputtext", "generatedtext", "finaloutput", "finalanswer", "generation"),
)
# A key that ends in one of these words tells about the answer, and holds no part of it.
_METADATA_WORDS = {
    *("id", "ids", "uuid", "model", "type", "object", "role", "name", "version", "mode", "event", "language"),
    *("status", "code", "reason", "error", "errors", "time", "timestamp", "date", "created", "at", "lang"),
    *("metadata", "meta", "usage", "trace", "debug", "reasoning", "thinking", "history", "calls", "messages"),
    *("question", "input", "query", "prompt", "context", "contexts", "retrieved", "documents", "docs"),
    *("source", "sources", "citations", "references", "confidence", "score"),
}
_SUCCESS_STATUSES = ("ok", "success", "succeeded", "done", "completed", "成功")
_ERROR_STATUSES = ("error", "failed", "failure", "fail")
_ERROR_KEYS = ("error", "errors", "errormessage")
_BARE_ERROR_KEYS = {"error", "errors", "message", "status", "output"}
_PAGE = re.compile(r"\s*<(!doctype html|html)", re.IGNORECASE)
# Servers that name these send Windows' wider set, with such characters as ① and ㈱.
_CHARSETS = dict.fromkeys(("shiftjis", "sjis", "xsjis", "windows31j"), "cp932")


class SystemFailed(Exception):
    """The system gave no output. The message is what the report shows."""

    def __init__(self, message: str, seconds: float | None = None) -> None:
        super().__init__(message)
        self.seconds = seconds  # that it was waited for, where that is known


def timed_out(timeout: float) -> SystemFailed:
    return SystemFailed(f"It reached its timeout of {timeout:g} seconds.", timeout)


@dataclass(frozen=True)
class Answer:
    output: Output
    seconds: float


@dataclass(frozen=True)
class CodeProvider:
    """Lets the scheduler call code like a model. A reply is an Output as JSON, and errors hold no secret."""

    run: Callable[[bytes], Awaitable[Answer | Failure]]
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


def is_current_output(reply: Reply) -> bool:
    """Say whether a stored output may be reused.

    Earlier releases kept a wrapper, a stream, an error or broken bytes as the output.
    """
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
        self, system: str, keys: CodeSystem, measures: Collection[str], checks: Collection[Check] = ()
    ) -> None:
        # Under a schema or `fields`, JSON that is no model's reply and has no `output` is itself the answer.
        reads_json = any(check.json_schema is not None or check.fields for check in checks)
        self._expects_json = keys.output is None and reads_json
        # Where tool calls are checked, those beside an answer that the system or the suite names count too.
        self._checks_calls = any(check.tool_calls for check in checks) or TOOL_CALLS in measures
        self._measures = {"cost", "output_tokens", *measures} - {"latency"}
        self._system = system
        self._takes_whole = keys.output == _WHOLE_ANSWER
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

    @property
    def settings(self) -> str:
        """Name how the suite's checks change what is read, since a stored output depends on that."""
        return " as JSON" * self._expects_json + " with calls" * self._checks_calls

    def of_bytes(self, content: bytes, charset: str | None = None, media_type: str = "") -> Output:
        """Read what a command wrote or a server sent. Of the numbers beside it, only named ones count."""
        try:
            text = content.decode(_CHARSETS.get(fold(charset or ""), charset or "utf-8"))
        except (UnicodeError, LookupError) as error:
            raise SystemFailed(f"Its answer is not text in {charset or 'UTF-8'}: {error}.") from None
        try:
            return self._of_text(text.removeprefix("\ufeff").replace("\r\n", "\n"), media_type)
        except UnknownShape as error:
            raise self._refusal(error) from None

    def of_value(self, answer: object) -> Output:
        """Read what a function returned. Every number beside its `output` is a measure."""
        has_output = "output" in as_object(answer) or "output" in self._paths
        try:
            return self._of_json(answer, as_object(answer).keys() - FIELDS if has_output else self._measures)
        except UnknownShape as error:
            raise self._refusal(error) from None

    def _of_text(self, text: str, media_type: str) -> Output:
        plain, is_json = text.rstrip("\n"), media_type.endswith("json")
        if self._takes_whole and len(self._paths) == 1:
            return self._checked(Output(plain))
        try:
            answer = json.loads(text)
        except (ValueError, RecursionError):
            if events := events_in(text):
                return self._of_stream(events)
            if self._paths or (is_json and text.lstrip().startswith(("{", "["))):
                raise SystemFailed(f"Its answer is not JSON: {plain}") from None
            if media_type == "text/html" and _PAGE.match(text):
                raise UnknownShape("it is a whole web page, as a login or an error page is") from None
            return self._checked(Output(plain))
        # A bare number is its own text, and so is a quotation that nothing says is JSON.
        is_wrapped = isinstance(answer, dict | list) or (is_json and not isinstance(answer, int | float))
        if self._paths or is_wrapped or (isinstance(answer, str) and "\\" in text):
            return self._of_json(answer, self._measures)
        return Output(plain)

    def _of_stream(self, events: list[Event]) -> Output:
        if error := error_in(events):
            raise SystemFailed(f"Its stream reports an error: {as_text(error)}")

        def found(name: str) -> list[Any]:
            values = (self._search(name, each.data) for each in events)
            return [value for value in values if value not in (None, False, [])]

        if "output" not in self._paths:
            whole = joined_reply(events)
        elif pieces := [each for each in found("output") if isinstance(each, str)]:
            whole = {"output": joined_text(pieces)}
        else:
            raise self._no_output([each.data for each in events[:3]])
        beside = {name: held[-1] for name in FIELDS[1:] if (held := found(name))}
        return self._output(whole, {"output": _answer_in(whole), **beside}, self._measures)

    def _of_json(self, answer: object, measures: Collection[str]) -> Output:
        found = {name: self._search(name, answer) for name in FIELDS}
        if self._expects_json and not (conversation_of(answer) or self._search("output", answer) is not None):
            if as_object(answer).keys() <= _BARE_ERROR_KEYS:
                _refuse_an_error(answer)
            return self._output({}, {"output": answer}, ())
        if "output" not in self._paths:
            try:
                found["output"] = _answer_in(answer)
            except UnknownShape:
                _refuse_an_error(answer)
                raise
        is_empty = found["output"] is None or not as_text(found["output"]).strip("[]{} \n")
        if is_empty or (not self._takes_whole and _is_an_error(answer)):
            _refuse_an_error(answer)
        if found["output"] is None:
            raise self._no_output(answer)
        if self._checks_calls and isinstance(answer, dict) and not self._takes_whole:
            found["output"] = _with_calls(_after_messages(found["output"], answer), answer)
        return self._output(answer, found, measures)

    def _search(self, name: str, answer: object) -> Any:
        try:
            if name in self._paths:
                return self._paths[name].search(answer)
        except JMESPathError as error:
            raise SystemFailed(f"Its answer cannot be read: {error}") from None
        return as_object(answer).get(name)

    def _output(self, answer: object, found: Mapping[str, Any], measures: Collection[str]) -> Output:
        """Build the Output from the fields that were `found`, and the measures beside them in `answer`."""
        members = as_object(answer)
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

    def _no_output(self, answer: object) -> SystemFailed:
        if path := self._paths.get("output"):
            return SystemFailed(f"`output: {path.expression}` finds nothing in: {json_text(answer)}")
        return SystemFailed(
            "It returned None." if answer is None else f"It gave no output: {json_text(answer)}"
        )

    def _refusal(self, error: UnknownShape) -> UnknownShape:
        return UnknownShape(
            f"The answer of the system '{self._system}' is in a shape that shinpan does not know: {error}. "
            f"Name the path to its text, as in `systems.{self._system}.output: reply.text`. "
            f"Where the JSON itself is the answer, write `output: '{_WHOLE_ANSWER}'`."
        )


def _answer_in(answer: object) -> object:
    """Return the text, the messages or the structured answer in a reply. None says that it has none."""
    if isinstance(answer, dict) and (messages := completion_in(answer)):
        return {"object": "response", "output": messages}  # with no id or time, which differ in every reply
    if isinstance(answer, dict) and "output" in answer:
        return _with_calls(answer["output"], answer)
    if conversation_of(answer):
        return _agent_messages(answer) if isinstance(answer, dict) and "messages" in answer else answer
    if isinstance(answer, list) and any(isinstance(each, dict) and not call_in(each) for each in answer):
        if len(answer) == 1:
            return _answer_in(answer[0])  # as n8n and Hugging Face wrap it
        raise UnknownShape(f"it has {paths_in(answer)}")
    if not isinstance(answer, dict) or ((call := call_in(answer)) and call.arguments is not None):
        return answer
    held = _under_usual_key(answer)
    try:
        return _with_calls(_answer_in(held), answer)
    except UnknownShape:
        raise UnknownShape(f"it has {paths_in(answer)}") from None


def _under_usual_key(reply: Mapping[str, Any]) -> object:
    """Return what is under the one usual key. Text under another might be the answer, and is refused."""
    named = [held for key, held in reply.items() if fold(key) in _ANSWER_KEYS]
    filled = {as_text(held): held for held in named if held not in (None, "")}
    if len(filled) > 1:
        filled = {text: held for text, held in filled.items() if fold(text) not in _SUCCESS_STATUSES}
    if len(filled) > 1 or not named or _has_other_text(reply):
        raise UnknownShape(f"it has {paths_in(reply)}")
    return next(iter(filled.values()), "" if "" in named else None)


def _has_other_text(reply: Mapping[str, Any]) -> bool:
    others = {
        key: held
        for key, held in reply.items()
        if fold(key) not in (*_ANSWER_KEYS, *CALL_LISTS) and _METADATA_WORDS.isdisjoint(words_of(key)[-1:])
    }
    return any(isinstance(leaf, str) and leaf for _, leaf in leaves(others, ""))


def _agent_messages(state: Mapping[str, Any]) -> object:
    """Return an agent's messages, ended by the answer that its state may hold beside them."""
    keys = (*_ANSWER_KEYS, "structuredresponse")
    said = {as_text(held) for key, held in state.items() if held and fold(key) in keys}
    if len(said) > 1:
        raise UnknownShape(f"it has {paths_in(state)}")
    return _after_messages(said.pop(), state) if said else state


def _after_messages(said: object, reply: Mapping[str, Any]) -> object:
    """Return the answer as the last of the messages that stand beside it, if any do."""
    if not isinstance(said, str) or not (messages := conversation_of(reply.get("messages"))):
        return said
    last = turns_of(messages)[-1]
    is_there = not said or (last.role, last.text) == (ASSISTANT, said)
    return list(messages) if is_there else [*messages, {"role": ASSISTANT, "content": said}]


def _with_calls(said: object, answer: Mapping[str, Any]) -> object:
    """Return the answer as a message where tool calls stand beside it, so that they are not lost."""
    calls = {key: held for key, held in call_lists(answer).items() if held and isinstance(held, list)}
    if not calls or not isinstance(said, str | None):
        return said
    calling = {"role": ASSISTANT, "content": None, **calls}
    return [calling, {"role": ASSISTANT, "content": said}] if said else [calling]


def _is_an_error(answer: object) -> bool:
    """Say whether the reply as a whole is marked as failed. What text it has is then the error's."""
    members = {fold(key): held for key, held in as_object(answer).items()}
    if ends_in_error(answer) or members.get("iserror") is True:
        return True
    is_failed = members.get("success") is False or members.get("ok") is False or members.get("error") is True
    has_status = any(str(members.get(key)).lower() in _ERROR_STATUSES for key in ("status", "type", "object"))
    codes = (str(members.get(key)) for key in ("status", "statuscode", "code"))
    has_code = any(re.fullmatch(r"[45]\d\d", code) for code in codes) or (
        members.get("errorcode") and fold(str(members["errorcode"])) not in ("0", *_SUCCESS_STATUSES)
    )
    return not members.get("output") and bool(
        is_failed or has_status or has_code or (members.get("error") and members.get("message"))
    )


def _refuse_an_error(answer: object) -> None:
    errors = (held for key, held in as_object(answer).items() if fold(key) in _ERROR_KEYS)
    if _is_an_error(answer) or any(errors):
        raise SystemFailed(f"Its answer is an error: {json_text(answer)}")


def _is_measure(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e300
