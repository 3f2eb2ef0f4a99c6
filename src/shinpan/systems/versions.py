"""What a run keeps of each system, so that a later one can say what changed, or run a pinned model again.

Code, commands, addresses and headers may hold a secret that shinpan does not know, so only their hashes are
kept.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec import structs

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.errors import InputError
from shinpan.providers.secrets import masked_value, public_url
from shinpan.providers.spec import server_of
from shinpan.run_record import SystemVersion
from shinpan.suite.models import CodeSystem, ModelSystem
from shinpan.systems import git
from shinpan.systems.code import matching_files, named_files
from shinpan.systems.conversation import with_conversations
from shinpan.systems.model import PROMPT_KEYS, bind_saved_model, template_text
from shinpan.systems.system import SMALL, System, Workspace, file_hash, is_settings

_PLAIN_KEYS = {"python", "version", "output", "context", "retrieved"}
_HASHED_KEYS = {"command", "setup", "url", "body", "headers"}
_PROMPT_PATTERNS = ("*prompt*", "*prompt*/*", "*/*prompt*", "*/*prompt*/*")
_PROMPT_SUFFIXES = (".txt", ".md", ".j2", ".jinja", ".jinja2", ".prompt")
_MOST_FILES = 200
_MOST_PROMPTS = 20
_HASH_DIGITS = 12


def version_of(system: System, folder: Path) -> SystemVersion:
    """Read a system's version before it is run, since its user may go on editing. `folder` is the suite's."""
    keys, workspace = system.keys, system.workspace
    assert keys and workspace
    commit, uncommitted = (workspace.commit, False) if workspace.commit else git.head_of(folder)
    version = SystemVersion(commit=commit, uncommitted=uncommitted)
    if isinstance(keys, ModelSystem):
        settings = keys.model_dump(mode="json", exclude=set(PROMPT_KEYS), exclude_defaults=True)
        if server := keys.base_url or server_of(keys):  # the environment may name it, and will change
            settings["base_url"] = public_url(server)
        return structs.replace(version, settings=settings, masked=settings.get("base_url") != server)
    given = {name: value for name, value in keys if value and not callable(value)}
    hashes = {name: digest(given[name]) for name in sorted(given.keys() & _HASHED_KEYS)}
    prompts = dict(islice(_prompts_of_code(system, workspace), _MOST_PROMPTS))
    hashes |= {name: file_hash(file) for name, file in _code_files(keys, workspace) if name not in prompts}
    return structs.replace(
        version,
        settings={name: value for name, value in given.items() if name in _PLAIN_KEYS},
        prompts=prompts,
        hashes={name: value[-_HASH_DIGITS:] for name, value in hashes.items()},
    )


def as_kept(version: SystemVersion, system: System, secrets: Collection[str]) -> SystemVersion:
    """Add a model's prompts, with the files that the run has included in them, and mask any secret."""
    whole = structs.replace(version, prompts={**version.prompts, **system.prompts})
    kept = masked_value(whole, secrets)
    return kept if kept == whole else structs.replace(kept, masked=True)


def saved_model(name: str, version: SystemVersion | None, cases: Sequence[Case] = ()) -> System | None:
    """Return a version's system, if it is a model, all of it was kept, and it can be sent these cases."""
    if version is None or version.masked or "model" not in version.settings:
        return None
    keys = ModelSystem.model_validate(version.settings)
    system = with_conversations(bind_saved_model(name, keys, version.prompts))
    try:
        for case in cases:
            system.request(case)
    except InputError:  # its prompt uses a column that is gone
        return None
    return system


def _code_files(keys: CodeSystem, workspace: Workspace) -> Iterator[tuple[str, Path]]:
    listed = (file for each in keys.files for _, file in matching_files(workspace.relocated(each), workspace))
    for file in islice(dict.fromkeys([*named_files(keys, workspace), *listed]), _MOST_FILES):
        if file.is_file() and file.stat().st_size <= SMALL and not is_settings(file.name):
            yield _shown_path(file, workspace), file


def _prompts_of_code(system: System, workspace: Workspace) -> Iterator[tuple[str, str]]:
    """Yield the text files near a system's code that have "prompt" in their names or their folders'."""
    folders = dict.fromkeys([workspace.folder, *(file.parent for file in system.files[-1:])])
    found = (file for folder in folders for pattern in _PROMPT_PATTERNS for file in folder.glob(pattern))
    for file in sorted({file for file in found if file.suffix in _PROMPT_SUFFIXES}):
        with suppress(InputError):  # it is too large, or no text
            yield _shown_path(file, workspace), template_text(file)


def _shown_path(file: Path, workspace: Workspace) -> str:
    with suppress(ValueError):  # Windows has no path from one drive to another
        return f"./{Path(os.path.relpath(file, workspace.folder)).as_posix()}"
    return f"./{file.name}"
