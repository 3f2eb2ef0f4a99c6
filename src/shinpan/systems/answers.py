"""Reading what a `python`, `command` or `url` system answers."""

import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError

from shinpan.calls import SYSTEM_FAILED, Failure, Outcome, Reply, Request
from shinpan.cases import Output
from shinpan.data.cases.case_reader import passages_in
from shinpan.data.formats.cells import cell_text, json_text
from shinpan.errors import InputError
from shinpan.nested_cells import names_in_cell
from shinpan.providers.secrets import masked_outcome, secrets_in_environment
from shinpan.suite.systems import CodeSystem
from shinpan.text import short
from shinpan.trajectory import conversation_in

ANSWER_LIMIT = 32 * 2**20  # bytes
TOO_LARGE = f"Its answer is larger than the limit of {ANSWER_LIMIT // 2**20} MB."
FIELDS = ("output", "context", "retrieved")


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
    """Code as a provider. Its reply is its Output as JSON, with no secret left in it."""

    run: Callable[[bytes], Awaitable[Answered | Failure]]
    secrets: Collection[str] = field(default_factory=secrets_in_environment, repr=False)

    async def send(self, request: Request) -> Outcome:
        try:
            answered = await self.run(request.case_text.encode())
        except SystemFailed as error:
            answered = Failure(SYSTEM_FAILED, str(error), seconds=error.seconds)
        if isinstance(answered, Failure):
            return masked_outcome(answered, self.secrets)
        text, cost = (
            msgspec.json.encode(answered.output).decode(),
            (answered.output.measures or {}).get("cost"),
        )
        return masked_outcome(Reply(text=text, seconds=answered.seconds, cost=cost), self.secrets)


def stored_output(reply: Reply) -> Output:
    output = msgspec.json.decode(reply.text, type=Output)
    return msgspec.structs.replace(
        output, measures={"latency": reply.seconds or 0.0, **(output.measures or {})}
    )


class AnswerReader:
    """From what a system answered to its Output. Raises SystemFailed where there is none in it."""

    def __init__(self, system: str, keys: CodeSystem, measures: Collection[str]) -> None:
        self._measures = {"cost", "output_tokens", *measures} - {"latency"}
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

    def of_bytes(self, content: bytes) -> Output:
        """Read what a command wrote."""
        return self.of_text(content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").rstrip("\n"))

    def of_text(self, text: str) -> Output:
        """A command's or a server's answer. Its other numbers may be anything, so only named ones count."""
        if not self._paths:
            return Output(text)
        try:
            answer = json.loads(text)
        except (ValueError, RecursionError):
            raise SystemFailed(f"Its answer is not JSON: {short(text)}") from None
        return self._output(answer, self._measures)

    def of_value(self, answer: object) -> Output:
        """What a function returned."""
        return self._output(answer, answer.keys() - FIELDS if isinstance(answer, dict) else ())

    def _output(self, answer: object, measures: Collection[str]) -> Output:
        members: Mapping[str, Any] = answer if isinstance(answer, dict) else {}
        try:
            found = {name: members.get(name) for name in FIELDS}
            is_a_message = (
                "role" in members and "output" not in members and conversation_in(json_text(answer))
            )
            found |= {} if isinstance(answer, dict) and not is_a_message else {"output": answer}
            found |= {name: path.search(answer) for name, path in self._paths.items()}
            text, context, retrieved = (cell_text(found[name]) for name in FIELDS)
            if text is None:
                raise SystemFailed(self._nothing_in(answer))
            output = Output(
                text,
                None if context is None else passages_in(context),
                measures={
                    name: float(members[name]) for name in sorted(measures) if _is_measure(members.get(name))
                },
                retrieved=None if retrieved is None else tuple(names_in_cell(retrieved)),
            )
            msgspec.json.encode(output)
        except (JMESPathError, InputError, UnicodeError) as error:
            raise SystemFailed(f"Its answer cannot be read: {error}") from None
        return output

    def _nothing_in(self, answer: object) -> str:
        if "output" in self._paths:
            return (
                f"`output: {self._paths['output'].expression}` finds nothing in: {short(json_text(answer))}"
            )
        if isinstance(answer, dict):
            return (
                f"Its answer has no `output`, only: {short(', '.join(answer))}. Name the key under `output`."
            )
        return "It returned None."


def _is_measure(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e300
