"""A system and its repository: its baseline at a git ref, and when its outputs can be a later baseline.

Outputs of code at a commit are stored under one version, which names all that they were made from.
"""

import glob
import json
import mmap
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from shinpan.calls import digest
from shinpan.errors import InputError
from shinpan.reports.exports import AUDIT_FILES, HISTORY_FILE, REPORT_FILES
from shinpan.suite.load import has_system, load_system
from shinpan.suite.models import (
    BASE,
    CommandSystem,
    LocalCode,
    ModelSystem,
    PythonSystem,
    SystemKeys,
    UrlSystem,
)
from shinpan.suite.schema import Suite
from shinpan.systems import git
from shinpan.systems.checkout import Checkout, in_place, only_installs, path_mover, runs_python, setup_for
from shinpan.systems.code import bind_system, named_files
from shinpan.systems.ignored_files import (
    MOST_BYTES,
    MOST_FILES,
    RUNNING_FILES,
    Ignored,
    data_hash,
    in_use,
    is_within,
    made_from_changes,
    may_be_data,
    sort_ignored,
)
from shinpan.systems.processes import defines
from shinpan.systems.system import (
    NAMED_VARIABLE,
    SMALL,
    System,
    Workspace,
    file_hash,
    is_settings,
    small_text,
    variables_in_use,
)

# What is kept in the store between runs of one suite. All of it is JSON.
Memory = dict[str, Any]

# Keys that bear on when and how fast a system runs, and not on what it answers.
_NO_BEARING = {"version", "files", "concurrency", "timeout", "requests_per_minute", "ignored_files"}
_PROJECT_FILES = ("package.json", "pyproject.toml", "Makefile", "Cargo.toml", "go.mod")
_SHORTEST_ANSWER = 8  # characters. A shorter one is in a file by chance


class InRepository:
    """A suite's one system, with what git says of the working tree around it."""

    def __init__(self, suite: Suite, working: Workspace, memory: Memory, store: Path | None) -> None:
        ((self._name, self._keys),) = suite.systems_to_run.items()
        self._suite, self._working, self._memory = suite, working, memory
        self._store = store and store.resolve()
        self._root = git.root_of(suite.folder)
        self._portable = path_mover(self._root, Path.home(), lambda path: path[len(str(self._root)) :])
        self._head = git.commit_of(self._root, "HEAD")
        self._entries = _uncommitted_entries(self._root)
        self._ignored = self._sorted(self._entries)
        self._stamps = dict(self._ignored.stamps)
        written = memory.get("written", {})
        self._written = {name for name, stamp in self._stamps.items() if written.get(name) == list(stamp)}
        if self._patterns is None:
            self._ignored.withhold(self._written)
        self._named: dict[Path, set[str]] = {}  # the variables that each tree's code names
        self.commit: str | None = None  # the baseline's
        self.given: str | None = None  # names the data and the variables that the baseline has
        self.at_head: str | None = None  # the version under which the working tree's outputs are HEAD's

    @property
    def _patterns(self) -> Sequence[str] | None:
        return self._keys.ignored_files if isinstance(self._keys, LocalCode) else None

    def _sorted(self, entries: Sequence[str]) -> Ignored:
        folder = Path(glob.escape(str(self._suite.folder.resolve())))
        patterns = None if self._patterns is None else [str(folder / each) for each in self._patterns]
        return sort_ignored(self._root, entries, self._is_shinpans, patterns)

    def _is_shinpans(self, path: Path) -> bool:
        if path.name in (*REPORT_FILES, *AUDIT_FILES, HISTORY_FILE):
            marks = (REPORT_FILES[:2], AUDIT_FILES, [HISTORY_FILE])
            return any(path.name in (*names, *REPORT_FILES) and _has(path.parent, names) for names in marks)
        store = self._store
        is_its_note = store is not None and path == store.with_name(".gitignore")
        return is_its_note or (store is not None and str(path).startswith(str(store)))

    def baseline(self, ref: str, *, is_looking: bool) -> System | None:
        """Return the system as it stands at the ref, or None where the change is what adds it."""
        if not (commit := git.commit_of(self._root, ref)):
            raise git.unknown_ref(self._root, ref)
        self.commit, checkout = commit, Checkout(self._ignored, self._working, commit)
        try:
            file = self._suite_file_in(checkout)
            workspace = replace(checkout.workspace, circumstances=None)
            keys = self._keys_at(workspace, file)
            if keys is None:
                return None
            if isinstance(keys, LocalCode) and not is_looking:
                workspace = self._for_code(keys, checkout, workspace)
            else:
                version = self._memory.get("version") if isinstance(keys, LocalCode) else None
                workspace = replace(workspace, version=version, is_unbuilt=True)
                if not version:  # a prompt, or the `files` of an old run, may be among them
                    checkout.give(name for name in self._ignored.files if self._stamps[name][0] <= SMALL)
                if not is_looking:
                    self._refuse_built_prompts(keys, checkout)
            return bind_system(BASE, keys, workspace, self._suite)
        except InputError as error:
            said = str(error).replace(str(checkout.copy), str(self._root))
            raise InputError(f"At the ref '{ref}': {said}") from None

    def _suite_file_in(self, checkout: Checkout) -> Path | None:
        """Return the commit's suite file. If the change moves that, the baseline runs where it was."""
        own = self._suite.own_file
        if own is None or checkout.workspace.path(own).exists():
            return own and checkout.workspace.path(own)
        changed = git.changed_names(self._root, str(self.commit), checkout.copy)
        gone = [
            name for name in changed if name.endswith((".yaml", ".yml")) and not (self._root / name).exists()
        ]
        moved = [name for name in gone if has_system(checkout.copy / name, self._name)]
        moved = [name for name in moved if Path(name).name == own.name] or moved
        if len(moved) > 1:
            raise InputError(
                f"{own.name} may have been any of {', '.join(moved)}. Move one suite at a time, then compare."
            )
        if moved:
            checkout.run_in((checkout.copy / moved[0]).parent)
        return checkout.copy / moved[0] if moved else None

    def _keys_at(self, workspace: Workspace, file: Path | None) -> SystemKeys | None:
        own, keys = self._keys, load_system(file, self._name) if file else None
        if isinstance(keys or own, UrlSystem) or callable(getattr(keys or own, "python", None)):
            raise InputError(
                "a `url` or a callable cannot be run at a ref. Name a file, as in app.py:answer."
            )
        if keys is None:
            return None if self._is_added(workspace) else own
        if isinstance(keys, LocalCode) and isinstance(own, LocalCode) and not keys.setup:
            return keys.changed(setup=own.setup)
        return keys

    def _tracked(self, files: Iterable[Path]) -> list[str]:
        """Return those of these files of the working tree that a commit of it would have."""
        paths = (file.parent.resolve() / file.name for file in files if file.exists())
        names = (path.relative_to(self._root).as_posix() for path in paths if path.is_relative_to(self._root))
        return [name for name in names if not any(is_within(name, each) for each in self._entries)]

    def _is_added(self, workspace: Workspace) -> bool:
        """Does the commit lack the files that the entry names, or else the project that it runs?"""
        keys, folder = self._keys, self._suite.folder.resolve()
        if isinstance(keys, LocalCode):
            names = self._tracked(named_files(keys.changed(setup=()), self._working))
            projects = (each / name for each in (folder, *folder.parents) for name in _PROJECT_FILES)
            names = names or self._tracked(projects)[:1]
        else:
            names = self._tracked(_prompts(keys, self._working))
        if not all(workspace.path(self._root / name).exists() for name in names):
            return True
        source, _, function = str(getattr(keys, "python", "")).rpartition(":")
        is_there = source.endswith(".py") and workspace.path(source).is_file()
        return is_there and not defines(workspace.path(source), function)

    def _refuse_built_prompts(self, keys: SystemKeys, checkout: Checkout) -> None:
        prompts = [os.path.relpath(each.resolve(), self._root) for each in _prompts(keys, self._working)]
        if any(is_within(Path(name).as_posix(), each) for name in prompts for each in self._entries):
            derived = made_from_changes(self._ignored, str(self.commit), checkout.copy, self._inputs)
            for each in (*self._ignored.built, *derived):
                if any(is_within(Path(name).as_posix(), each) for name in prompts):
                    raise InputError(
                        f"the prompt is in {self._shown([each])}, which git ignores and which may be built "
                        "from the new files. Commit the prompt, or name the template that it is built from."
                    )

    def _for_code(self, keys: LocalCode, checkout: Checkout, workspace: Workspace) -> Workspace:
        ignored, commit, is_told = self._ignored, str(workspace.commit), self._patterns is not None
        if problem := self._doubt_about_data():
            raise InputError(problem)
        derived = [] if is_told else made_from_changes(ignored, commit, checkout.copy, self._inputs)
        builds = [] if is_told else self._builds_in_use(keys, checkout.copy)
        packages = [] if is_told or _is_python(keys) else ignored.packages
        if (builds or derived or packages) and not keys.setup:
            raise InputError(self._unbuilt([*builds, *derived, *packages], "has no `setup` to build its own"))
        # The change that adds `setup` may add its script too.
        named = self._tracked(self._working.folder / word for word in " ".join(keys.setup).split())
        is_new = keys.setup == getattr(self._keys, "setup", None)
        scripts = [
            name
            for name in named
            if is_new and (self._root / name).is_file() and not (checkout.copy / name).exists()
        ]
        version = partial(self._version, keys, commit, checkout.copy, workspace.folder, scripts)
        used = version()

        async def prepare() -> Workspace:
            ready, made = await checkout.prepared(keys.setup, derived, scripts)
            if lacking := [*checkout.lacking(builds), *(set(derived) - made)]:
                raise InputError(self._unbuilt(lacking, "its `setup` did not build that"))
            if made:  # from now on these are not hashed, and the outputs of this run are still found
                self._memory["built"] = {digest(commit, keys.setup): sorted(made)}
                self._memory["same"] = {version(): used}
            return ready

        if getattr(self._keys, "files", ()):
            self.given = self._given(keys, self._root, ignored.files)
        return replace(workspace, version=used, prepare=prepare, is_unbuilt=True)

    @cached_property
    def _inputs(self) -> set[Path]:
        data = self._suite.data
        named = (
            self._suite.own_file,
            *self._suite.files,
            *(data.values() if isinstance(data, Mapping) else [data]),
        )
        return {each.resolve() for each in named if isinstance(each, Path)}

    def _builds_in_use(self, keys: LocalCode, tree: Path) -> list[str]:
        builds = [each for each in self._ignored.built if each not in self._ignored.data]
        return self._in_use(builds, keys, tree) if builds else []

    def _in_use(self, entries: Sequence[str], keys: LocalCode, tree: Path) -> list[str]:
        settings = (small_text(self._root / name) or "" for name in self._ignored.files if is_settings(name))
        pointing = (
            value for name, value in os.environ.items() if name != "_" and self._portable(value) != value
        )
        words = [*getattr(keys, "command", ()), *pointing, *self._variables(keys, tree).values()]
        told = [
            *(f' "{self._portable(word)}"' for word in words),
            *self._portable("\n".join(settings)).splitlines(),
        ]
        if isinstance(keys, PythonSystem):
            told += [str(keys.python), f"import {str(keys.python).partition(':')[0]}"]
        return in_use(entries, tree, told, is_python=_is_python(keys))

    def _unbuilt(self, entries: Sequence[str], why: str) -> str:
        setup = setup_for(self._suite.folder, getattr(self._keys, "command", ["python"]))
        setup = setup or (["make"] if (self._suite.folder / "Makefile").exists() else ["sh", "build.sh"])
        said = (
            f"the system may use {self._shown(entries)}, which git ignores and which may be built from the "
            f"new code, and {why}. Under `systems.{self._name}`, write the command that builds a fresh "
            f"checkout, as in `setup: [{', '.join(setup)}]`."
        )
        data = [each for each in self._ignored.data if each not in entries]
        if with_code := [each for each in entries if each in self._ignored.built and may_be_data(each)]:
            return (
                f"{said} If {self._shown(with_code)} is data that no change of yours alters, give it to the "
                f"baseline: `ignored_files: [{self._shown([*data, *with_code])}]`."
            )
        return (
            f"{said} If the baseline needs no build, list the ignored files that it does need, as in "
            f"`ignored_files: [{self._shown(data)}]`."
        )

    def _shown(self, names: Iterable[str]) -> str:
        folder = self._suite.folder.resolve()
        return ", ".join(Path(os.path.relpath(self._root / name, folder)).as_posix() for name in names)

    def _doubt_about_data(self) -> str | None:
        ignored = self._ignored
        if self._patterns is not None:
            return None
        if ignored.is_too_large:
            doubtful = [max(ignored.data, key=lambda entry: ignored.size_of(ignored.data[entry]))]
            problem = (
                f"the ignored files are more than the {MOST_BYTES // 2**30} GB or {MOST_FILES:,} files "
                f"that are copied for the baseline unasked. The largest is {self._shown(doubtful)}."
            )
        elif doubtful := sorted({*self._memory.get("answers", ())} & {*ignored.files}):
            problem = (
                f"the system has written its answers to {self._shown(doubtful)}, which git ignores, so the "
                "baseline might repeat them. If that is only a log, which the system needs and never answers "
                "from, add it to the list below."
            )
        else:
            return None
        rest = [entry for entry in ignored.data if not any(is_within(each, entry) for each in doubtful)]
        return (
            f"{problem} Under `systems.{self._name}`, list the ignored files that the baseline needs, as in "
            f"`ignored_files: [{self._shown(rest)}]`."
        )

    def _version(
        self, keys: LocalCode, commit: str, tree: Path, folder: Path, scripts: Sequence[str] = ()
    ) -> str:
        built = self._memory.get("built", {}).get(digest(commit, keys.setup), ())
        names = [name for entry, files in self._ignored.data.items() if entry not in built for name in files]
        version = digest(
            commit,
            ascii(folder.relative_to(tree).as_posix()),
            self._portable(keys.model_dump_json(exclude=_NO_BEARING, exclude_defaults=True)),
            sorted(self._suite.measures),
            self._given(keys, tree, names),
            [file_hash(self._root / name) for name in scripts],
        )
        return str(self._memory.get("same", {}).get(version, version))

    def _given(self, keys: LocalCode, tree: Path, names: Sequence[str]) -> str:
        data = data_hash(self._ignored, names, self._portable, self._memory.setdefault("hashes", {}))
        return digest(data, ascii(sorted(self._variables(keys, tree).items())))

    def _variables(self, keys: LocalCode, tree: Path) -> dict[str, str]:
        """Return the variables that may change what the system answers. A new key changes no answer."""
        if tree not in self._named:
            self._named[tree] = _variables_named(tree, self._ignored)
        named = self._named[tree] | {
            *re.findall(r"\w+", " ".join([*getattr(keys, "command", ()), *keys.setup]))
        }
        return {name: self._portable(value) for name, value in variables_in_use(named).items()}

    def candidate_preparation(self, keys: LocalCode) -> Callable[[], Awaitable[Workspace]] | None:
        """Return how the working tree's code is made ready.

        It runs in a fresh copy where a build or a cache in the working tree may hold older code or answers.
        """
        ignored, head, commit = self._ignored, self._head, self.commit
        is_head = head not in (None, commit) and not self._doubt_about_data() and self._is_at_head()
        if not (commit or is_head or keys.setup):
            return None
        builds = self._builds_in_use(keys, self._root)
        # Until `setup` has run, any data may be something that it builds.
        unsure = keys.setup and not only_installs(keys.setup) and not all(map(is_settings, ignored.data))
        caches = ignored.caches
        has_cache = bool(self._written & {*caches} or (caches and self._in_use(caches, keys, self._root)))
        is_proven = not (builds or has_cache or unsure or self._patterns is not None)
        is_built = all(file.exists() for file in named_files(keys, self._working))
        is_copied = bool(keys.setup and not (is_proven and is_built))
        is_copied |= bool((commit and has_cache) or ((commit or is_head) and self._patterns is not None))
        is_copied &= not self._doubt_about_data()
        if is_head and (is_copied or is_proven):
            self.at_head = self._version(keys, str(head), self._root, self._suite.folder.resolve())

        async def prepare() -> Workspace:
            if is_copied:
                checkout = Checkout(ignored, self._working, None)
                made = self._memory.get("built", {}).get(digest(commit, keys.setup), [])
                ready, _ = await checkout.prepared(keys.setup, made)
                if self._patterns is not None or not checkout.lacking(builds):
                    return ready
                self.at_head = None
            return in_place(self._root, self._working)

        return prepare if commit or is_copied or self.at_head else None

    def _is_at_head(self) -> bool:
        if not self.is_still_at_head():
            return False
        new = sort_ignored(
            self._root, {*git.untracked_names(self._root)} - {*self._entries}, self._is_shinpans, None
        )
        return not (new.data or new.built or new.caches)

    def is_still_at_head(self) -> bool:
        return git.is_at(self._root, str(self._head))

    def note_what_was_written(self, answers: Sequence[str]) -> None:
        """After a run, remember what the working tree's code has written, so that no baseline is given it."""
        after = self._sorted(_uncommitted_entries(self._root))
        written, holding = {}, {*self._memory.get("answers", ())} & {*after.stamps}
        for entry, names in after.data.items():
            is_new = entry not in self._ignored.data
            for name in names:
                holds = after.stamps[name] != self._stamps.get(name) and _holds(self._root / name, answers)
                holding |= {name} if holds else set()
                if is_new or name in self._written or (holds and name not in self._stamps):
                    written[name] = after.stamps[name]
        self._memory |= {"written": written, "answers": sorted(holding)}


def _uncommitted_entries(root: Path) -> list[str]:
    """Return what git ignores, and any .env file that someone forgot to have it ignore."""
    forgotten = (name for name in git.untracked_names(root) if Path(name).name in (".env", ".env.local"))
    return sorted([*git.ignored_names(root), *forgotten])


def _is_python(keys: LocalCode) -> bool:
    return not isinstance(keys, CommandSystem) or runs_python(keys.command)


def _prompts(keys: SystemKeys, workspace: Workspace) -> list[Path]:
    written = (keys.system_prompt, keys.prompt) if isinstance(keys, ModelSystem) else ()
    return [workspace.path(each) for each in written if each]


def _variables_named(tree: Path, ignored: Ignored) -> set[str]:
    """Return the names that code and .env files may take from the environment."""
    named = {each[1:] for each in git.found_in(tree, NAMED_VARIABLE, RUNNING_FILES)}
    settings = [ignored.root / name for name in ignored.files if is_settings(name)]
    # Pydantic reads a variable for each field of such a class, in any case.
    settings += [tree / name for name in git.files_holding(tree, ["(BaseSettings"]) if name.endswith(".py")]
    for text in filter(None, map(small_text, settings)):
        named.update(each for name in re.findall(r"(\w+) *[=:]", text) for each in (name, name.upper()))
    return named


def _has(folder: Path, names: Sequence[str]) -> bool:
    return all((folder / name).exists() for name in names)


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
