"""Making a system ready to run, and running those that are code: a function, a command or an endpoint."""

import asyncio
import glob
import hashlib
import os
import re
import shutil
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import structs
from yarl import URL

from shinpan.calls import RETRIED_CAUSES, SYSTEM_FAILED, Cause, Failure, Request, digest
from shinpan.cases import Case, case_mapping
from shinpan.data.table import json_text
from shinpan.errors import InputError
from shinpan.nested_cells import texts_in
from shinpan.providers.faults import http_failure
from shinpan.providers.http import Endpoint
from shinpan.providers.secrets import (
    SECRET_NAME,
    is_placeholder,
    public_url,
    secrets_in_environment,
    url_credentials,
)
from shinpan.providers.spec import Provider
from shinpan.suite.models import (
    CodeSystem,
    CommandSystem,
    Model,
    ModelSystem,
    Price,
    PythonSystem,
    SystemKeys,
    UrlSystem,
)
from shinpan.suite.schema import Suite
from shinpan.systems.answers import (
    ANSWER_LIMIT,
    FIELDS,
    TOO_LARGE,
    Answer,
    AnswerReader,
    CodeProvider,
    SystemFailed,
    is_current_output,
    stored_output,
    timed_out,
)
from shinpan.systems.conversation import with_conversations
from shinpan.systems.model import bind_model, refuse_constant_templates, value_template
from shinpan.systems.processes import Processes, open_processes, user_function
from shinpan.systems.system import NAMED_VARIABLE, System, Workspace, file_hash, small_text, variables_in_use
from shinpan.text import fold

if TYPE_CHECKING:
    from shinpan.providers.http import Connection

_SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl", ".php", ".jar")
_LIMITS = {"concurrency", "timeout", "requests_per_minute", "retries"}
_NEVER_HASHED = {"__pycache__", ".shinpan", ".git"}
_PLACEHOLDER = re.compile(r"\{\{\s*[^\W\d]\w*\s*\}\}")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SECRET_FIELD = re.compile(
    rf"{SECRET_NAME.pattern}|auth(?!or$)|cookie|jwt|passwd|^(code|sig|pwd?|pass)$", re.IGNORECASE
)
# A model's provider says these, through a gateway. "Insufficient funds" may be the application's own fault.
_PROVIDER_REFUSAL = re.compile(
    r"budget.{0,10}exceeded|ExceededBudget|insufficient_quota|location is not supp", re.IGNORECASE
)
# Any other status is the system's failure at once, and one from 500 up is so if it lasts.
_CAUSES: dict[int, Cause] = {401: "bad_key", 407: "proxy_refused", 408: "server_error", 429: "rate_limited"}


class _CodeLimits(Model):
    """Code as the scheduler and the budget see it. It costs what it says it does."""

    role: ClassVar[str] = "system"
    own_faults: ClassVar[frozenset[Cause]] = frozenset(
        {SYSTEM_FAILED, *RETRIED_CAUSES} - {"rate_limited", "proxy_unreachable"}
    )


def bind_system(name: str, keys: SystemKeys, workspace: Workspace, suite: Suite) -> System:
    """Make a system of any kind ready, and run nothing. A file that is absent or wrong is refused."""
    if isinstance(keys, ModelSystem):
        return with_conversations(bind_model(name, keys, workspace))
    checks = (*suite.checks, *(each.check for each in suite.criteria if each.check))
    reader = AnswerReader(name, keys, suite.measures, checks)
    match keys:
        case PythonSystem():
            system = _bind_function(name, keys, workspace, reader)
        case CommandSystem():
            system = _bind_command(name, keys, workspace, reader)
        case UrlSystem():
            system = _bind_url(name, keys, workspace, reader)
    if columns := suite.items_columns:
        request = system.request
        system = replace(system, request=lambda case: request(_without_columns(case, columns)))
    return with_conversations(replace(system, keys=keys, made_from=system.made_from + reader.settings))


def _without_columns(case: Case, hidden: Collection[str]) -> Case:
    """Keep a checklist from the code that is held to it. Editing an item then outdates no output."""
    columns = {name: cell for name, cell in case.columns.items() if fold(name) not in hidden}
    return structs.replace(case, columns=columns, typed=tuple(each for each in case.typed if each in columns))


def _code_system(
    name: str,
    keys: CodeSystem,
    workspace: Workspace,
    identity: str,
    connect: Callable[[], AbstractAsyncContextManager[Provider]],
    own_files: Sequence[Path] = (),
    sent: Callable[[Case], object] = case_mapping,
) -> System:
    """Build what all code has in common. `identity` names what is run, and `sent` is what it is given."""
    version, variables = (
        (workspace.version, "") if workspace.version else _version(name, keys, workspace, own_files)
    )

    def request(case: Case) -> Request:
        return Request(model=identity, instructions="", case_text=json_text(sent(case)), version=version)

    limits: dict[str, Any] = {"retries": 0} | keys.model_dump(include=_LIMITS)
    return System(
        model=_CodeLimits(model=identity, name=name, price=Price(input=0, output=0), **limits),
        request=request,
        output=stored_output,
        series=None if workspace.commit or keys.version or keys.files else version,
        connect=connect,
        is_current=is_current_output,
        variables=variables,
        files=tuple(own_files),
        workspace=workspace,
    )


def _version(
    system: str, keys: CodeSystem, workspace: Workspace, own_files: Sequence[Path]
) -> tuple[str, str]:
    """Hash all that a system's outputs are known to depend on: first its code, and then its variables.

    A part that a later release added comes last and only where it applies, so that stored outputs are found.
    """
    files = {f"#{number}": file for number, file in enumerate(own_files) if keys.files and file.is_file()}
    for pattern in keys.files:
        found = dict(matching_files(workspace.relocated(pattern), workspace))
        if not found and not workspace.is_unbuilt:
            raise InputError(
                f"`systems.{system}.files`: nothing in {workspace.folder} matches '{pattern}', so a change "
                "would go unseen. Correct the pattern."
            )
        files |= found
    further, variables = dict(workspace.circumstances or {}), {}
    if keys.files and workspace.circumstances is not None:
        listed = {file.resolve() for file in files.values()}
        named = list(filter(Path.is_file, (*named_files(keys, workspace), *_loosely_named(keys, workspace))))
        further["named"] = [file_hash(file) for file in dict.fromkeys(named) if file.resolve() not in listed]
        if not isinstance(keys, UrlSystem):  # a server has an environment of its own
            code = [*getattr(keys, "command", ()), *filter(None, map(small_text, [*listed, *named]))]
            variables = variables_in_use({each[1:] for each in re.findall(NAMED_VARIABLE, "\n".join(code))})
    hashed = {name: file_hash(file) for name, file in files.items()}
    expressions = [getattr(keys, field) for field in FIELDS]
    added = [part for part in sorted(further.items()) if part[1]]
    version = digest(workspace.suite, system, expressions, workspace.commit or keys.version, hashed, *added)
    return version, digest(ascii(sorted(variables.items()))) if variables else ""


def named_files(keys: CodeSystem, workspace: Workspace) -> list[Path]:
    """Return the files that a system's entry names, with a program or a script even if it is absent."""
    modules: list[str] = []
    words = [*getattr(keys, "command", ()), *getattr(keys, "setup", ())]
    if isinstance(function := getattr(keys, "python", None), str):
        source = function.rpartition(":")[0]
        (words if source.endswith(".py") else modules).append(source)
    modules += [word for flag, word in pairwise(words) if flag == "-m"]
    for module in (module.replace(".", "/") for module in modules):
        ends = (".py", "/__init__.py", "/__main__.py")
        paths = (f"{folder}{module}{end}" for folder in ("", "src/") for end in ends)
        words += [path for path in paths if os.path.isfile(workspace.path(path))]  # noqa: PTH113
    paths = (word.rpartition("=")[2] if word.startswith("-") else word for word in words)
    return [
        workspace.folder / path
        for place, path in enumerate(paths)
        if os.path.isfile(workspace.folder / path)  # noqa: PTH113
        or (" " not in path and (path.endswith(_SCRIPT_SUFFIXES) or (place == 0 and "/" in path)))
    ]


def _loosely_named(keys: CodeSystem, workspace: Workspace) -> Iterator[Path]:
    """Yield the files that a command may name in a line of shell, or without a suffix as in `node app`."""
    for word in re.findall(r"[\w./-]{1,200}", " ".join(getattr(keys, "command", ())[1:])):
        if not Path(word).is_absolute():
            yield from (workspace.folder / f"{word}{suffix}" for suffix in ("", *_SCRIPT_SUFFIXES))


def matching_files(pattern: str, workspace: Workspace) -> Iterator[tuple[str, Path]]:
    """Yield the name and the path of each file that a glob matches. A folder stands for all that is in it."""
    options: dict[str, Any] = {"root_dir": workspace.folder, "recursive": True, "include_hidden": True}
    for name in (*glob.glob(pattern, **options), *glob.glob(f"{pattern}/**", **options)):  # noqa: PTH207
        if (file := workspace.folder / name).is_file() and _NEVER_HASHED.isdisjoint(Path(name).parts):
            yield name.replace(str(workspace.temporary), ""), file


def _bind_command(name: str, keys: CommandSystem, workspace: Workspace, reader: AnswerReader) -> System:
    place = f"`systems.{name}.command`"
    files = _command_files(keys.command, workspace, place)

    @asynccontextmanager
    async def connect() -> AsyncIterator[CodeProvider]:
        ready = replace(await workspace.ready(), is_unbuilt=False)
        _command_files(keys.command, ready, place)
        arguments = [_program(keys.command[0], ready, place), *map(ready.relocated, keys.command[1:])]
        async with open_processes(ready) as processes:
            yield CodeProvider(partial(_run_command, arguments, keys.timeout, reader, processes))

    def check_ready() -> None:
        if not workspace.is_unbuilt:
            _program(keys.command[0], workspace, place)

    system = _code_system(name, keys, workspace, f"command:{json_text(keys.command)}", connect, files)
    return replace(system, check_ready=check_ready)


def _command_files(command: Sequence[str], workspace: Workspace, place: str) -> list[Path]:
    """Return the program, where it is given by its path, and the script that follows it."""
    program, *rest = command
    files = [workspace.path(each) for each in rest[:1] if each.endswith(_SCRIPT_SUFFIXES) and " " not in each]
    if Path(program).name != program:
        files.insert(0, Path(shutil.which(workspace.path(program)) or workspace.path(program)))
    for file in files:
        if not (file.is_file() or workspace.is_unbuilt):
            at = f" at {workspace.commit[:12]}. If it is built, write a `setup`" if workspace.commit else ""
            raise InputError(f"{place}: there is no file {file}{at}. A path starts from the suite's folder.")
    return files


def _program(written: str, workspace: Workspace, place: str) -> str:
    if found := workspace.program(written):
        return found
    if Path(written).name != written:
        path = workspace.path(written)
        raise InputError(f"{place}: {path} is not executable. Run: chmod +x {path}")
    advice = "Install it, or give its path."
    if workspace.path(written).is_file():
        advice = f"For the file beside the suite, write ./{written}."
    elif workspace.commit and shutil.which(written):
        advice = "Yours is in the working tree, so write a `setup` that builds the baseline's own."
    raise InputError(f"{place}: no program '{written}' is on the PATH. {advice}")


async def _run_command(
    arguments: Sequence[str], timeout: float, reader: AnswerReader, processes: Processes, case: bytes
) -> Answer:
    started = time.perf_counter()
    try:
        child = await processes.start(arguments)
    except OSError as error:
        raise SystemFailed(
            f"It could not be started: {error.strerror}. Check its first line, #!..."
        ) from None
    try:
        child.send(case + b"\n", last=True)
        async with asyncio.timeout(timeout):
            await child.wait()
        seconds = time.perf_counter() - started
    except TimeoutError:
        raise timed_out(timeout) from None
    finally:
        await processes.end(child)
    if len(child.written) > ANSWER_LIMIT:
        raise SystemFailed(TOO_LARGE)
    if child.exit_code:
        raise SystemFailed(f"It {child.how_it_ended()}")
    return Answer(reader.of_bytes(bytes(child.written)), seconds)


def _bind_function(name: str, keys: PythonSystem, workspace: Workspace, reader: AnswerReader) -> System:
    function_in = partial(
        user_function, keys.python, ("case",), keys.timeout, place=f"`systems.{name}.python`"
    )
    function = function_in(workspace)

    @asynccontextmanager
    async def connect() -> AsyncIterator[CodeProvider]:
        async with function_in(await workspace.ready()).start() as call:

            async def run(case: bytes) -> Answer:
                returned = await call(b"[" + case + b"]")
                return Answer(reader.of_value(returned.value), returned.seconds)

            yield CodeProvider(run)

    return _code_system(name, keys, workspace, f"python:{function.name}", connect, function.files)


def _bind_url(name: str, keys: UrlSystem, workspace: Workspace, reader: AnswerReader) -> System:
    place = f"systems.{name}"

    @asynccontextmanager
    async def connect() -> AsyncIterator[CodeProvider]:
        from shinpan.providers.http import open_connection  # aiohttp is slow to import

        endpoint = _endpoint(keys, place)
        async with open_connection(endpoint, keys.timeout) as connection:
            secrets = (*endpoint.secrets, *secrets_in_environment())
            yield CodeProvider(partial(_post, connection, keys, reader), secrets)

    def check_ready() -> None:
        _endpoint(keys, place).proxy()

    _refuse_unfilled(keys, place)
    address = _VARIABLE.sub(lambda found: os.environ.get(found[1], found[0]), keys.url)
    versioned = keys.changed(version=keys.version and f"{keys.version} {digest(keys.headers)}")
    sent = case_mapping if keys.body is None else _body(keys.body, f"`{place}.body`", workspace)
    system = _code_system(
        name, versioned, workspace, f"url:{digest(public_url(address))}", connect, sent=sent
    )
    made_from = _request_hash(keys) if keys.version or keys.files else ""
    return replace(system, check_ready=check_ready, made_from=made_from)


def _refuse_unfilled(keys: UrlSystem, place: str) -> None:
    """Refuse a placeholder or a variable where nothing fills it in, and a body that takes no column."""
    headers = {f"headers.{name}": text for name, text in keys.headers.items()}
    for key, written in {"url": keys.url, **headers}.items():
        if found := _PLACEHOLDER.search(written):
            raise InputError(
                f"`{place}.{key}` is no template, so {found[0]} would be sent as it stands. Put it in `body`."
            )
    if keys.body is None:
        return
    refuse_constant_templates(texts_in(keys.body), f"`{place}.body`")
    for found in _VARIABLE.finditer(json_text(keys.body)):
        if found[1].isupper() and (found[1] in os.environ or _SECRET_FIELD.search(found[1])):
            raise InputError(
                f"`{place}.body` would send {found[0]} as it stands. Variables are filled in only in "
                "`url` and `headers`, so put it there, or send the request from a `python` system."
            )


def _request_hash(keys: UrlSystem) -> str:
    """Hash the address and the headers as they are sent, since a token may choose the application.

    The hash is slow, so that a store gives no way to guess a weak password.
    """
    sent = _filled(json_text([keys.url, keys.headers]))
    return hashlib.pbkdf2_hmac("sha256", sent.encode(errors="replace"), b"shinpan", 200_000).hex()


def _body(written: object, place: str, workspace: Workspace) -> Callable[[Case], object]:
    """Return a function that fills a body. Each string is filled alone, so no case can break the JSON."""
    if isinstance(written, str):
        return value_template(written, place, workspace.folder)
    if isinstance(written, Mapping):
        members = {str(key): _body(each, place, workspace) for key, each in written.items()}
        return lambda case: {key: fill(case) for key, fill in members.items()}
    if isinstance(written, list | tuple):
        items = [_body(each, place, workspace) for each in written]
        return lambda case: [fill(case) for fill in items]
    return lambda case: written


def _endpoint(keys: UrlSystem, place: str) -> Endpoint:
    try:
        url = URL(_expanded(keys.url, f"{place}.url").strip())
        usable = url.scheme in ("http", "https") and url.host and url.port
    except InputError:
        raise
    except ValueError:
        usable = False
    if not usable:
        raise InputError(
            f"`{place}.url` is not a web address. Write it in full, as in http://127.0.0.1:8000/chat."
        )
    headers, _ = url_credentials(url)
    for name, written in keys.headers.items():
        value = headers[name] = _expanded(written, f"{place}.headers.{name}").strip()
        if not (_HEADER_NAME.fullmatch(name) and value.isprintable()):
            raise InputError(
                f"`{place}.headers.{name}` holds a character that no header may have. Remove it."
            )
    return Endpoint(url.with_user(None), headers, tuple(secrets_of_url(keys)))


def secrets_of_url(keys: UrlSystem) -> list[str]:
    """Return what a server must not be seen to repeat: variables' values, and fields named as secrets.

    A header that is written out under any other name, such as a tenant's, is no secret.
    """
    fields = [(name, _filled(written).strip()) for name, written in keys.headers.items()]
    fields += _constant_fields(keys.body)
    secrets = [_filled(found[0]) for text in keys.headers.values() for found in _VARIABLE.finditer(text)]
    with suppress(ValueError):  # a wrong address is reported where it is called
        url = URL(_filled(keys.url).strip())
        fields += url.query.items()
        secrets += url_credentials(url)[1]
        values = (_filled(found[0]) for found in _VARIABLE.finditer(keys.url))
        server = f"{url.scheme}://{url.host}:{url.port}/"
        secrets += [each for each in values if each not in server and "://" not in each]
        parts = (part for part in (*url.parts, *url.query.values()) if part not in keys.url)
        secrets += [part for part in parts if not is_placeholder(part)]
    for value in (value for name, value in fields if value and _SECRET_FIELD.search(name)):
        cookies = (each.partition("=")[2] for each in value.split(";"))
        secrets += [value, value.split()[-1], *(each for each in cookies if not is_placeholder(each))]
    return list(filter(None, secrets))


def _constant_fields(body: object) -> Iterator[tuple[str, str]]:
    """Yield the fields of a body that no case fills in, and that could be a key."""
    for name, value in body.items() if isinstance(body, Mapping) else ():
        if isinstance(value, str) and not (is_placeholder(value) or re.search(r"\s|\{\{", value)):
            yield str(name), value
        yield from _constant_fields(value)


def _expanded(text: str, place: str) -> str:
    """Fill in ${VARIABLES}, and refuse one that is not set."""
    for variable in _VARIABLE.findall(text):
        if not os.environ.get(variable, "").strip():
            raise InputError(
                f"`{place}` names the environment variable {variable}, which is not set. Set it."
            )
    return _filled(text)


def _filled(text: str) -> str:
    return _VARIABLE.sub(lambda found: os.environ.get(found[1], "").strip(), text)


async def _post(
    connection: "Connection", keys: UrlSystem, reader: AnswerReader, body: bytes
) -> Answer | Failure:
    from aiohttp import ClientError

    endpoint, started, content = connection.endpoint, time.perf_counter(), bytearray()
    headers = {name.lower(): value for name, value in endpoint.headers.items()}
    headers = {"content-type": "application/json"} | headers
    try:
        async with connection.session.post(
            endpoint.base, data=body, headers=headers, allow_redirects=False
        ) as response:
            while piece := await response.content.readany():
                content += piece
                if len(content) > ANSWER_LIMIT:
                    raise SystemFailed(TOO_LARGE)
    except (ClientError, OSError) as error:
        if (failure := connection.failure_of(error)).cause == "timeout":
            raise timed_out(keys.timeout) from None
        return failure
    seconds = time.perf_counter() - started
    if response.status // 100 != 2:
        secrets = (*connection.secrets, *secrets_in_environment())
        failure = http_failure(response.status, bytes(content), response.headers, secrets)
        cause = _CAUSES.get(response.status, "server_error" if response.status >= 500 else SYSTEM_FAILED)
        if failure.cause in ("quota", "account") and _PROVIDER_REFUSAL.search(failure.message):
            cause = failure.cause
        said = failure.message.replace("`base_url`", "`url`")
        return structs.replace(failure, cause=cause, message=said, seconds=seconds)
    return Answer(reader.of_bytes(bytes(content), response.charset, response.content_type), seconds)
