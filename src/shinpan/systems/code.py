"""What `python`, `command` and `url` systems share: their requests, and when an output is reused."""

import glob
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, ClassVar

from shinpan.calls import RETRIED_CAUSES, SYSTEM_FAILED, Cause, Request, digest
from shinpan.cases import Case, case_mapping
from shinpan.data.formats.cells import json_text
from shinpan.errors import InputError
from shinpan.providers.spec import Provider
from shinpan.suite.models import Model, Price
from shinpan.suite.systems import CodeSystem
from shinpan.systems.answers import FIELDS, stored_output
from shinpan.systems.system import System, Workspace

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
) -> System:
    """`identity` says what is run, and `own_files` are hashed with the user's `files`."""
    hashed = _hashed_files(name, keys.files, workspace, own_files) if keys.files else {}
    expressions = [getattr(keys, field) for field in FIELDS]
    version = digest(workspace.suite, name, expressions, workspace.commit or keys.version, hashed)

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
        files=tuple(own_files),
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
