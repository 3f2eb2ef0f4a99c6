"""What `python`, `command` and `url` systems share: their requests, and when an output is reused."""

import glob
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

from shinpan.calls import RETRIED_CAUSES, SYSTEM_FAILED, Cause, Request, digest
from shinpan.cases import Case, case_mapping
from shinpan.data.formats.cells import json_text
from shinpan.errors import InputError
from shinpan.providers.spec import Provider
from shinpan.suite.models import Model, Price
from shinpan.suite.systems import CodeSystem
from shinpan.systems.answers import FIELDS, is_read_as_today, stored_output
from shinpan.systems.system import System, Workspace

SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl", ".php", ".jar")
_NEVER_HASHED = {"__pycache__", ".shinpan", ".git"}


class CodeLimits(Model):
    """Code as the scheduler and the budget see it. It costs what it says it does."""

    role: ClassVar[str] = "system"
    own_faults: ClassVar[frozenset[Cause]] = frozenset({SYSTEM_FAILED, *RETRIED_CAUSES}) - {
        "rate_limited",
        "proxy_unreachable",
    }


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
    made_from: str = "",
) -> System:
    """`identity` says what is run, and `own_files` are hashed with the user's `files`."""
    version = workspace.version or _version(name, keys, workspace, own_files)

    def request(case: Case) -> Request:
        return Request(model=identity, instructions="", case_text=json_text(sent(case)), version=version)

    limits = keys.model_dump(include={"concurrency", "timeout", "requests_per_minute"})
    return System(
        model=CodeLimits(
            model=identity, name=name, price=Price(input=0, output=0), retries=retries, **limits
        ),
        request=request,
        output=stored_output,
        series=None if workspace.commit or keys.version or keys.files else version,
        check_ready=check_ready,
        connect=connect,
        is_current=is_read_as_today,
        made_from=made_from,
        files=tuple(own_files),
    )


def _version(system: str, keys: CodeSystem, workspace: Workspace, own_files: Sequence[Path]) -> str:
    """What is new in it comes last, and only where it applies, so that stored outputs keep their keys."""
    files = {f"#{number}": file for number, file in enumerate(own_files) if keys.files and file.is_file()}
    for pattern in keys.files:
        found = dict(_matches(workspace.relocated(pattern), workspace))
        if not found and not workspace.is_unbuilt:
            raise InputError(
                f"`systems.{system}.files`: nothing in {workspace.folder} matches '{pattern}', so a change "
                "would go unseen. Correct the pattern."
            )
        files |= found
    further = dict(workspace.circumstances or {})
    if keys.files and workspace.circumstances is not None:
        listed = {file.resolve() for file in files.values()}
        named = (file for file in named_files(keys, workspace) if file.is_file())
        further["named"] = [file_hash(file) for file in named if file.resolve() not in listed]
    hashed = {name: file_hash(file) for name, file in files.items()}
    expressions = [getattr(keys, field) for field in FIELDS]
    added = [part for part in sorted(further.items()) if part[1]]
    return digest(workspace.suite, system, expressions, workspace.commit or keys.version, hashed, *added)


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
        or (" " not in path and (path.endswith(SCRIPT_SUFFIXES) or (place == 0 and "/" in path)))
    ]


def _matches(pattern: str, workspace: Workspace) -> Iterator[tuple[str, Path]]:
    """A folder stands for all that is in it."""
    options: dict[str, Any] = {"root_dir": workspace.folder, "recursive": True, "include_hidden": True}
    for name in (*glob.glob(pattern, **options), *glob.glob(f"{pattern}/**", **options)):  # noqa: PTH207
        if (file := workspace.folder / name).is_file() and _NEVER_HASHED.isdisjoint(Path(name).parts):
            yield name.replace(str(workspace.temporary), ""), file


def file_hash(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
