"""The user's working tree: where the candidate runs, and when its outputs can be a later baseline.

Outputs of code at a commit are stored under one version, which names all that they were made from.
"""

import glob
import json
import mmap
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from shinpan.calls import digest
from shinpan.suite.models import CommandSystem, LocalCode, PythonSystem, SystemKeys
from shinpan.suite.schema import Suite
from shinpan.systems import git
from shinpan.systems.checkout import Checkout, in_place, only_installs, path_mover, runs_python
from shinpan.systems.code import named_files
from shinpan.systems.ignored_files import (
    MOST_BYTES,
    MOST_FILES,
    RUNNING_FILES,
    IgnoredFiles,
    data_hash,
    in_use,
    is_within,
    sort_ignored,
    uncommitted_entries,
)
from shinpan.systems.system import (
    NAMED_VARIABLE,
    Workspace,
    file_hash,
    is_settings,
    small_text,
    variables_in_use,
)

Memory = dict[str, Any]  # JSON that the store keeps between runs of one suite

# Keys that bear on when and how fast a system runs, and not on what it answers.
_NO_BEARING = {"version", "files", "concurrency", "timeout", "requests_per_minute", "ignored_files"}
_SHORTEST_ANSWER = 8  # characters. A shorter one is in a file by chance


@dataclass
class WorkingTree:
    """A suite's one system, and what git said of the repository around it before the run."""

    suite: Suite
    name: str  # the system's
    keys: SystemKeys
    workspace: Workspace
    memory: Memory
    head: str | None
    uncommitted: Sequence[str]  # the entries that no commit has
    patterns: Sequence[str] | None  # the system's `ignored_files`, as full paths
    ignored: IgnoredFiles
    written: set[str]  # the ignored files that the system itself wrote in an earlier run
    at_head: str | None = None  # the version under which the candidate's outputs are HEAD's too
    _named_variables: dict[Path, set[str]] = field(default_factory=dict)  # by the folder of the code

    @property
    def root(self) -> Path:
        return self.ignored.root

    @cached_property
    def portable(self) -> Callable[[str], str]:
        """A function that takes the repository's own path out of a text."""
        length = len(str(self.root))
        return path_mover(self.root, Path.home(), lambda path: path[length:])

    def is_at_head(self) -> bool:
        return git.is_at(self.root, str(self.head))

    def shown(self, names: Iterable[str]) -> str:
        """List files as the suite would name them."""
        folder = self.suite.folder.resolve()
        return ", ".join(Path(os.path.relpath(self.root / name, folder)).as_posix() for name in names)

    def variables(self, keys: LocalCode, code: Path) -> dict[str, str]:
        """Return the variables that may change what the code in this folder answers."""
        if code not in self._named_variables:
            self._named_variables[code] = _named_variables(code, self.ignored)
        in_commands = re.findall(r"\w+", " ".join([*getattr(keys, "command", ()), *keys.setup]))
        variables = variables_in_use({*self._named_variables[code], *in_commands})
        return {name: self.portable(value) for name, value in variables.items()}


def read_working_tree(suite: Suite, workspace: Workspace, memory: Memory, store: Path | None) -> WorkingTree:
    """Look at the repository of a suite's one system. It raises InputError where there is none."""
    ((name, keys),) = suite.systems_to_run.items()
    root, folder = git.root_of(suite.folder), Path(glob.escape(str(suite.folder.resolve())))
    listed = keys.ignored_files if isinstance(keys, LocalCode) else None
    patterns = None if listed is None else [str(folder / each) for each in listed]
    head, entries = git.commit_of(root, "HEAD"), uncommitted_entries(root)
    ignored = sort_ignored(root, entries, store and store.resolve(), patterns)
    as_written = memory.get("written", {})
    written = {file for file, stamp in ignored.stamps.items() if as_written.get(file) == list(stamp)}
    if patterns is None:
        ignored.withhold(written)
    return WorkingTree(suite, name, keys, workspace, memory, head, entries, patterns, ignored, written)


def candidate_preparation(
    tree: WorkingTree, keys: LocalCode, baseline: str | None
) -> Callable[[], Awaitable[Workspace]] | None:
    """Return how the working tree's code is made ready beside a baseline's commit, and set `at_head`.

    It runs in a fresh copy where a build or a cache in the working tree may hold older code or answers.
    """
    can_copy, is_listed = not data_problem(tree), tree.patterns is not None
    is_head = tree.head not in (None, baseline) and can_copy and _is_clean(tree)
    if not (baseline or is_head or keys.setup):
        return None
    builds, caches = builds_in_use(tree, keys, tree.root), tree.ignored.caches
    has_cache = bool(tree.written & {*caches} or _entries_in_use(tree, caches, keys, tree.root))
    builds_more = keys.setup and not only_installs(keys.setup)
    # Until `setup` has run, any data may be something that it builds.
    builds_data = builds_more and not all(map(is_settings, tree.ignored.data))
    is_fresh = not (builds or has_cache or builds_data or is_listed)
    is_built = all(file.exists() for file in named_files(keys, tree.workspace))
    needs_a_build = builds_more or (keys.setup and not (is_fresh and is_built))
    is_copied = can_copy and (
        needs_a_build or (baseline and has_cache) or ((baseline or is_head) and is_listed)
    )
    if is_head and (is_copied or is_fresh):
        tree.at_head = output_version(tree, keys, str(tree.head), tree.root, tree.suite.folder.resolve())

    async def prepare() -> Workspace:
        if is_copied:
            checkout = Checkout(tree.ignored, tree.workspace, None)
            ready, _ = await checkout.build(keys.setup, _built_entries(tree, keys, baseline))
            if is_listed or not checkout.lacking(builds):
                return ready
            tree.at_head = None
        return in_place(tree.root, tree.workspace)

    return prepare if baseline or is_copied or tree.at_head else None


def remember_written_files(tree: WorkingTree, answers: Sequence[str]) -> None:
    """After a run, remember what the working tree's code has written, so that no baseline is given it."""
    before = tree.ignored
    after = sort_ignored(tree.root, uncommitted_entries(tree.root), before.store, tree.patterns)
    written, holding = {}, {*tree.memory.get("answers", ())} & {*after.stamps}
    for entry, names in after.data.items():
        for name in names:
            holds = after.stamps[name] != before.stamps.get(name) and _holds(tree.root / name, answers)
            holding |= {name} if holds else set()
            if entry not in before.data or name in tree.written or (holds and name not in before.stamps):
                written[name] = after.stamps[name]
    tree.memory |= {"written": written, "answers": sorted(holding)}


def output_version(
    tree: WorkingTree, keys: LocalCode, commit: str, code: Path, folder: Path, scripts: Sequence[str] = ()
) -> str:
    """Hash all that outputs are made from, when a commit that is checked out in `code` runs in `folder`."""
    built = _built_entries(tree, keys, commit)
    names = [name for entry, files in tree.ignored.data.items() if entry not in built for name in files]
    version = digest(
        commit,
        ascii(folder.relative_to(code).as_posix()),
        tree.portable(keys.model_dump_json(exclude=_NO_BEARING, exclude_defaults=True)),
        sorted(tree.suite.measures),
        given_hash(tree, keys, code, names),
        [file_hash(tree.root / name) for name in scripts],
    )
    return str(tree.memory.get("same", {}).get(version, version))


def given_hash(tree: WorkingTree, keys: LocalCode, code: Path, names: Sequence[str]) -> str:
    """Hash what code is given beside its commit: these ignored files, and its variables."""
    data = data_hash(tree.ignored, names, tree.portable, tree.memory.setdefault("hashes", {}))
    return digest(data, ascii(sorted(tree.variables(keys, code).items())))


def data_problem(tree: WorkingTree) -> str | None:
    """Say why the ignored files cannot be copied unless the suite lists them, if they cannot."""
    ignored = tree.ignored
    if tree.patterns is not None:
        return None
    if ignored.is_too_large:
        doubtful = [max(ignored.data, key=lambda entry: ignored.size_of(ignored.data[entry]))]
        problem = (
            f"the ignored files are more than the {MOST_BYTES // 2**30} GB or {MOST_FILES:,} files "
            f"that are copied for the baseline unasked. The largest is {tree.shown(doubtful)}."
        )
    elif doubtful := sorted({*tree.memory.get("answers", ())} & {*ignored.files}):
        problem = (
            f"the system has written its answers to {tree.shown(doubtful)}, which git ignores, so the "
            "baseline might repeat them. If that is only a log, which the system needs and never answers "
            "from, add it to the list below."
        )
    else:
        return None
    rest = [entry for entry in ignored.data if not any(is_within(each, entry) for each in doubtful)]
    return (
        f"{problem} Under `systems.{tree.name}`, list the ignored files that the baseline needs, as in "
        f"`ignored_files: [{tree.shown(rest)}]`."
    )


def builds_in_use(tree: WorkingTree, keys: LocalCode, code: Path) -> list[str]:
    """Return the ignored builds that the code in this folder may use."""
    builds = [each for each in tree.ignored.built if each not in tree.ignored.data]
    return _entries_in_use(tree, builds, keys, code)


def is_python(keys: LocalCode) -> bool:
    return not isinstance(keys, CommandSystem) or runs_python(keys.command)


def _entries_in_use(tree: WorkingTree, entries: Sequence[str], keys: LocalCode, code: Path) -> list[str]:
    """Return the entries that are named by the code, its command, its variables or its settings."""
    if not entries:
        return []
    settings = (small_text(tree.root / name) or "" for name in tree.ignored.files if is_settings(name))
    paths = (value for name, value in os.environ.items() if name != "_" and tree.portable(value) != value)
    words = [*getattr(keys, "command", ()), *paths, *tree.variables(keys, code).values()]
    told = [f' "{tree.portable(word)}"' for word in words] + tree.portable("\n".join(settings)).splitlines()
    if isinstance(keys, PythonSystem):
        told += [str(keys.python), f"import {str(keys.python).partition(':')[0]}"]
    return in_use(entries, code, told, is_python=is_python(keys))


def _built_entries(tree: WorkingTree, keys: LocalCode, commit: str | None) -> Sequence[str]:
    """Return the entries of data that `setup` was seen to make for itself at this commit."""
    return list(tree.memory.get("built", {}).get(digest(commit, keys.setup), ()))


def _is_clean(tree: WorkingTree) -> bool:
    """Say whether the working tree is HEAD, with nothing untracked that the system could use."""
    if not tree.is_at_head():
        return False
    new = sort_ignored(tree.root, {*git.untracked_names(tree.root)} - {*tree.uncommitted}, tree.ignored.store)
    return not (new.data or new.built or new.caches)


def _named_variables(code: Path, ignored: IgnoredFiles) -> set[str]:
    """Return the names that code and .env files may take from the environment."""
    named = {each[1:] for each in git.found_in(code, NAMED_VARIABLE, RUNNING_FILES)}
    settings = [ignored.root / name for name in ignored.files if is_settings(name)]
    # Pydantic reads a variable for each field of such a class, in any case.
    settings += [code / name for name in git.files_holding(code, ["(BaseSettings"]) if name.endswith(".py")]
    for text in filter(None, map(small_text, settings)):
        named.update(each for name in re.findall(r"(\w+) *[=:]", text) for each in (name, name.upper()))
    return named


def _holds(file: Path, texts: Sequence[str]) -> bool:
    spellings = {each for text in texts for each in (text, json.dumps(text)[1:-1], text.partition("\n")[0])}
    wanted = [each.encode(errors="replace") for each in spellings if len(each) >= _SHORTEST_ANSWER]
    with (
        suppress(OSError, ValueError),
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return any(content.find(each) >= 0 for each in wanted)
    return False
