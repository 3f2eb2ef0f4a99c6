"""What `python`, `command` and `url` systems share: their requests, and reading what they answer."""

import glob
import hashlib
import json
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError

from shinpan.calls import RETRIED_CAUSES, SYSTEM_FAILED, Cause, Failure, Outcome, Reply, Request, digest
from shinpan.cases import Case, Output, case_mapping
from shinpan.data.cases.case_reader import passages_in
from shinpan.data.formats.cells import cell_text, json_text
from shinpan.errors import InputError
from shinpan.nested_cells import names_in_cell
from shinpan.providers.secrets import masked_outcome, secrets_in_environment
from shinpan.providers.spec import Provider
from shinpan.suite.models import Model, Price
from shinpan.suite.systems import CodeSystem
from shinpan.systems.system import System, Workspace
from shinpan.text import short
from shinpan.trajectory import conversation_in

ANSWER_LIMIT = 32 * 2**20  # bytes
TOO_LARGE = f"Its answer is larger than the limit of {ANSWER_LIMIT // 2**20} MB."
_FIELDS = ("output", "context", "retrieved")
_NEVER_HASHED = {"__pycache__", ".shinpan", ".git"}


class CodeLimits(Model):
    """Code as the scheduler and the budget see it. It costs what it says it does."""

    role: ClassVar[str] = "system"
    own_faults: ClassVar[frozenset[Cause]] = frozenset({SYSTEM_FAILED, *RETRIED_CAUSES}) - {
        "rate_limited",
        "proxy_unreachable",
    }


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


def code_system(
    name: str,
    keys: CodeSystem,
    workspace: Workspace,
    *,
    identity: str,
    connect: Callable[[], AbstractAsyncContextManager[Provider]],
    sent: Callable[[Case], object] = case_mapping,
    own_files: Sequence[Path] = (),
    retries: int = 0,
    check_ready: Callable[[], None] = lambda: None,
) -> System:
    """`identity` says what is run, and `own_files` are hashed with the user's `files`."""
    hashed = _hashed_files(name, keys.files, workspace, own_files) if keys.files else {}
    expressions = [getattr(keys, field) for field in _FIELDS]
    version = digest(workspace.suite, name, expressions, workspace.commit or keys.version, hashed)

    def request(case: Case) -> Request:
        return Request(model=identity, instructions="", case_text=json_text(sent(case)), version=version)

    limits = keys.model_dump(include={"concurrency", "timeout", "requests_per_minute"})
    return System(
        model=CodeLimits(
            model=identity, name=name, price=Price(input=0, output=0), retries=retries, **limits
        ),
        request=request,
        output=_stored_output,
        series=None if workspace.commit or keys.version or keys.files else version,
        check_ready=check_ready,
        connect=connect,
        files=tuple(own_files),
    )


def _stored_output(reply: Reply) -> Output:
    output = msgspec.json.decode(reply.text, type=Output)
    return msgspec.structs.replace(
        output, measures={"latency": reply.seconds or 0.0, **(output.measures or {})}
    )


def _hashed_files(
    system: str, patterns: Sequence[str], workspace: Workspace, own_files: Sequence[Path]
) -> dict[str, str]:
    files = {f"#{number}": file for number, file in enumerate(own_files)}
    for pattern in patterns:
        found = dict(_matches(workspace.relocated(pattern), workspace))
        if not found and not workspace.commit:  # the change may be what adds them
            raise InputError(
                f"`systems.{system}.files`: nothing in {workspace.folder} matches '{pattern}', so a change "
                "would go unseen. Correct the pattern."
            )
        files |= found
    return {name: file_hash(file) for name, file in files.items()}


def _matches(pattern: str, workspace: Workspace) -> Iterator[tuple[str, Path]]:
    """A folder stands for all that is in it."""
    options: dict[str, Any] = {"root_dir": workspace.folder, "recursive": True, "include_hidden": True}
    for name in (*glob.glob(pattern, **options), *glob.glob(f"{pattern}/**", **options)):  # noqa: PTH207
        if (file := workspace.folder / name).is_file() and _NEVER_HASHED.isdisjoint(Path(name).parts):
            yield name.replace(str(workspace.temporary), ""), file


def file_hash(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


class AnswerReader:
    """From what a system answered to its Output. Raises SystemFailed where there is none in it."""

    def __init__(self, system: str, keys: CodeSystem, measures: Collection[str]) -> None:
        self._measures = {"cost", "output_tokens", *measures} - {"latency"}
        self._paths = {}
        for name in _FIELDS:
            try:
                if (expression := getattr(keys, name)) is not None:
                    self._paths[name] = jmespath.compile(expression)
            except JMESPathError as error:
                raise InputError(
                    f"`systems.{system}.{name}` is not a JMESPath expression: {str(error).splitlines()[0]} "
                    'Write a path such as reply.text, with quotes around other names, as in "回答".'
                ) from None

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
        return self._output(answer, answer.keys() - _FIELDS if isinstance(answer, dict) else ())

    def _output(self, answer: object, measures: Collection[str]) -> Output:
        members: Mapping[str, Any] = answer if isinstance(answer, dict) else {}
        try:
            found = {name: members.get(name) for name in _FIELDS}
            is_a_message = (
                "role" in members and "output" not in members and conversation_in(json_text(answer))
            )
            found |= {} if isinstance(answer, dict) and not is_a_message else {"output": answer}
            found |= {name: path.search(answer) for name, path in self._paths.items()}
            text, context, retrieved = (cell_text(found[name]) for name in _FIELDS)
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
