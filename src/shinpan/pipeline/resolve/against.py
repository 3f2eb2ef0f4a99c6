"""A system and its repository: its baseline at a git ref, and when its outputs can be a later baseline.

Outputs of code at a commit are stored under one version, which names all that they were made from.
"""

import glob
import json
import mmap
import os
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shinpan.calls import digest
from shinpan.errors import InputError
from shinpan.pipeline.resolve.conflicts import model_conflicts
from shinpan.pipeline.resolve.shorthand import full_system
from shinpan.providers.secrets import secrets_in_environment
from shinpan.reports.output_folder import AUDIT_FILES, HISTORY_FILE, REPORT_FILES
from shinpan.suite.key_errors import Origin, problems_in
from shinpan.suite.keys import CaseSource, Suite
from shinpan.suite.systems import (
    BASE,
    CommandSystem,
    LocalCode,
    ModelSystem,
    PythonSystem,
    SystemKeys,
    UrlSystem,
)
from shinpan.suite.yaml_file import parse_yaml, yaml_text
from shinpan.systems import git_ref
from shinpan.systems.checkout import Checkout, in_place, path_mover
from shinpan.systems.code import named_files
from shinpan.systems.functions import defines
from shinpan.systems.ignored import (
    MOST_BYTES,
    MOST_FILES,
    RUNNING_FILES,
    SMALL,
    Ignored,
    data_hash,
    in_use,
    is_settings,
    is_within,
    made_from_changes,
    small_text,
    sort_ignored,
)
from shinpan.systems.lock_files import runs_python, setup_for
from shinpan.systems.registry import bind_system
from shinpan.systems.system import System, Workspace

# What is kept in the store between runs of one suite. All of it is JSON.
Memory = dict[str, Any]

# Keys that bear on when and how fast a system runs, and not on what it answers.
_NO_BEARING = {"version", "files", "concurrency", "timeout", "requests_per_minute", "ignored_files"}
# A variable counts where the code names it, or where a library may take a model's settings from it.
_NAMED_VARIABLE = "[\"'${.][A-Z][A-Z0-9_]+"
_MODEL_SETTING = re.compile("MODEL|PROMPT_(?!COMMAND)|TEMPERATURE|BASE_URL|API_BASE|API_VERSION|OLLAMA_HOST")
_OF_THE_MACHINE = re.compile(
    r"(GITHUB|RUNNER|ACTIONS|CI|GITLAB|CIRCLE|BUILDKITE|GIT|SSH|XDG|TERM|SHINPAN|PYTEST|CONDA|VIRTUAL_ENV)(_.*)?"
    r"|PATH|(OLD)?PWD|HOME|HOSTNAME|USER|SHELL|SHLVL|TMPDIR|TE?MP|COLUMNS|LINES|BUILD_(ID|NUMBER|URL|TAG)"
    r"|BASE|SUITE|ARGUMENTS|PYTHON"
)
_SHORTEST_ANSWER = 8  # characters. A shorter one is in a file by chance
_SAMPLED_ANSWERS = 20


class InRepository:
    """A suite's one system, with what git says of the working tree around it."""

    def __init__(self, suite: Suite, working: Workspace, memory: Memory, store: Path | None) -> None:
        ((self._name, self._keys),) = suite.systems_to_run.items()
        self._suite, self._working, self._memory = suite, working, memory
        self._store = store and store.resolve()
        self._root = git_ref.root_of(suite.folder)
        self._portable = path_mover(self._root, Path.home(), lambda path: path[len(str(self._root)) :])
        self._head = git_ref.commit_of(self._root, "HEAD")
        self._entries = git_ref.ignored_names(self._root)
        self._ignored = self._sorted(self._entries)
        self._stamps = dict(self._ignored.stamps)
        written = memory.get("written", {})
        self._written = {name for name, stamp in self._stamps.items() if written.get(name) == list(stamp)}
        if self._patterns is None:
            self._ignored.withhold(self._written)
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
        if not (commit := git_ref.commit_of(self._root, ref)):
            raise git_ref.unknown_ref(self._root, ref)
        self.commit, checkout = commit, Checkout(self._ignored, self._working, commit)
        workspace = replace(checkout.workspace, circumstances=None)
        try:
            keys = self._keys_at(workspace)
            if keys is None:
                return None
            if isinstance(keys, LocalCode) and not is_looking:
                workspace = self._for_code(keys, checkout, workspace)
            else:
                checkout.give(name for name in self._ignored.files if self._stamps[name][0] <= SMALL)
                workspace = replace(workspace, version=self._memory.get("version"), is_unbuilt=True)
            return bind_system(BASE, keys, workspace, self._suite)
        except InputError as error:
            said = str(error).replace(str(checkout.copy), str(self._root))
            raise InputError(f"At the ref '{ref}': {said}") from None

    def _keys_at(self, workspace: Workspace) -> SystemKeys | None:
        own, file = self._keys, self._suite.own_file
        keys = _keys_in(workspace.path(file), self._name) if file else None
        if isinstance(keys or own, UrlSystem) or callable(getattr(keys or own, "python", None)):
            raise InputError(
                "a `url` or a callable cannot be run at a ref. Name a file, as in app.py:answer."
            )
        if keys is None:
            return None if self._is_added(workspace) else own
        if isinstance(keys, LocalCode) and isinstance(own, LocalCode) and not keys.setup:
            return keys.changed(setup=own.setup)
        return keys

    def _is_added(self, workspace: Workspace) -> bool:
        """Does the commit lack a file of the system that a later commit would have?"""
        keys, working = self._keys, self._working
        if isinstance(keys, ModelSystem):
            files = [working.path(each) for each in (keys.system_prompt, keys.prompt) if each]
        else:
            files = named_files(keys, working)
        names = [
            path.relative_to(self._root).as_posix()
            for file in files
            if (path := file.parent.resolve() / file.name).is_relative_to(self._root) and path.exists()
        ]
        tracked = [name for name in names if not any(is_within(name, each) for each in self._entries)]
        if not all(workspace.path(self._root / name).exists() for name in tracked):
            return True
        source, _, function = str(getattr(keys, "python", "")).rpartition(":")
        is_there = source.endswith(".py") and workspace.path(source).is_file()
        return is_there and not defines(workspace.path(source), function)

    def _for_code(self, keys: LocalCode, checkout: Checkout, workspace: Workspace) -> Workspace:
        ignored, commit, is_told = self._ignored, str(workspace.commit), self._patterns is not None
        if not is_told:
            self._refuse_doubtful_data()
        derived = [] if is_told else made_from_changes(ignored, commit, checkout.copy, self._inputs)
        needed = [] if is_told else [*self._builds_in_use(keys, checkout.copy), *derived]
        if needed and not keys.setup:
            raise InputError(self._unbuilt(needed, "has no `setup` to build its own"))
        version = partial(self._version, keys, commit, checkout.copy)
        used = version()

        async def prepare() -> Workspace:
            ready, made = await checkout.prepared(keys.setup, derived)
            absent = [each for each in needed if not (checkout.copy / each).exists()]
            if lacking := [
                each for each in (*absent, *(set(derived) - made)) if each not in ignored.packages
            ]:
                raise InputError(self._unbuilt(lacking, "its `setup` did not build that"))
            if made:  # from now on these are not hashed, and the outputs of this run are still found
                self._memory["built"] = {digest(commit, keys.setup): sorted(made)}
                self._memory["same"] = {version(): used}
            return ready

        self.given = (
            self._given(keys, self._root, ignored.files) if getattr(self._keys, "files", ()) else None
        )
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
        ignored = self._ignored
        settings = (small_text(self._root / name) or "" for name in ignored.files if is_settings(name))
        pointing = (value for value in os.environ.values() if self._portable(value) != value)
        words = keys.command if isinstance(keys, CommandSystem) else [str(getattr(keys, "python", ""))]
        words = [*words, *pointing, *self._variables(tree).values(), os.environ.get("PYTHONPATH", "")]
        told = "\n".join([*(f'"{self._portable(word)}"' for word in words), *map(self._portable, settings)])
        is_python = isinstance(keys, PythonSystem) or runs_python(words)
        told += f"\nimport {words[0].partition(':')[0]}" if isinstance(keys, PythonSystem) else ""
        packages = [] if is_python else ignored.packages
        return [*in_use(ignored.built, tree, told, is_python=is_python), *packages]

    def _unbuilt(self, entries: Sequence[str], why: str) -> str:
        setup = setup_for(self._suite.folder, getattr(self._keys, "command", ["python"])) or ["make"]
        return (
            f"the system may use {self._shown(entries)}, which git ignores and which may be built from the "
            f"new code, and {why}. Under `systems.{self._name}`, write the command that builds a fresh "
            f"checkout, as in `setup: [{', '.join(setup)}]`. If the baseline needs no build, list the "
            f"ignored files that it does need, as in `ignored_files: [{self._shown(self._ignored.data)}]`."
        )

    def _shown(self, names: Collection[str]) -> str:
        folder = self._suite.folder.resolve()
        return ", ".join(
            Path(os.path.relpath(self._root / name, folder)).as_posix() for name in list(names)[:8]
        )

    def _refuse_doubtful_data(self) -> None:
        ignored = self._ignored
        answers = sorted({*self._memory.get("answers", ())} & {*ignored.files})
        if ignored.is_too_large:
            doubtful = [max(ignored.data, key=lambda entry: ignored.size_of(ignored.data[entry]))]
            problem = (
                f"the ignored files are more than the {MOST_BYTES // 2**30} GB or {MOST_FILES:,} files "
                f"that are copied for the baseline unasked. The largest is {self._shown(doubtful)}."
            )
        elif doubtful := answers:
            problem = (
                f"the system has written its answers to {self._shown(answers)}, which git ignores, so the "
                "baseline might repeat them."
            )
        else:
            return
        rest = [entry for entry in ignored.data if not any(is_within(each, entry) for each in doubtful)]
        raise InputError(
            f"{problem} Under `systems.{self._name}`, list the ignored files that the baseline needs, as in "
            f"`ignored_files: [{self._shown(rest)}]`."
        )

    def _version(self, keys: LocalCode, commit: str, tree: Path) -> str:
        built = self._memory.get("built", {}).get(digest(commit, keys.setup), ())
        names = [name for entry, files in self._ignored.data.items() if entry not in built for name in files]
        place = self._suite.folder.resolve().relative_to(self._root).as_posix()
        entry = self._portable(keys.model_dump_json(exclude=_NO_BEARING, exclude_defaults=True))
        version = digest(
            commit, ascii(place), entry, sorted(self._suite.measures), self._given(keys, tree, names)
        )
        return str(self._memory.get("same", {}).get(version, version))

    def _given(self, keys: LocalCode, tree: Path, names: Sequence[str]) -> str:
        data = data_hash(self._ignored, names, self._portable, self._memory.setdefault("hashes", {}))
        named = set(re.findall(r"\w+", f"{getattr(keys, 'command', '')}"))
        return digest(data, ascii(sorted(self._variables(tree, named).items())))

    def _variables(self, tree: Path, also: Collection[str] = ()) -> dict[str, str]:
        """Return the variables that may change what the system answers. A new key changes no answer."""
        named = {each[1:] for each in git_ref.found_in(tree, _NAMED_VARIABLE, RUNNING_FILES)} | {*also}
        for name in filter(is_settings, self._ignored.files):
            named.update(re.findall(r"(\w+) *=", small_text(self._root / name) or ""))
        prefixes, secrets = tuple(each for each in named if each.endswith("_")), secrets_in_environment()
        return {
            name: self._portable(value)
            for name, value in os.environ.items()
            if name in named or name.startswith(prefixes) or _MODEL_SETTING.search(name)
            if not _OF_THE_MACHINE.fullmatch(name) and value.strip() not in secrets
        }

    def preparing_candidate(self) -> Callable[[], Awaitable[Workspace]] | None:
        """Return how the working tree's code is made ready.

        It runs in a fresh copy where a build or a cache in the working tree may hold older code or answers.
        """
        keys, ignored, head, commit = self._keys, self._ignored, self._head, self.commit
        if not isinstance(keys, LocalCode):
            return None
        is_head = head is not None and head != commit and self._is_at_head()
        is_told = self._patterns is not None
        builds = [each for each in self._builds_in_use(keys, self._root) if each not in ignored.packages]
        builds = [each for each in builds if each not in ignored.data]
        caches = [each for each in ignored.caches if not any(is_within(each, one) for one in self._listed)]
        has_cache = bool(self._written) or any(in_use(caches, self._root, "", is_python=False))
        is_unbuilt = not all(file.exists() for file in named_files(keys, self._working))
        is_stale = bool(builds) and ((is_head and not commit) or self._is_older_than_its_source(builds))
        is_copied = bool(keys.setup and (is_stale or is_unbuilt)) or bool(commit and has_cache)
        is_copied &= is_told or not ignored.is_too_large
        is_doubtful = not is_told and (
            ignored.is_too_large or {*self._memory.get("answers", ())} & {*ignored.files}
        )
        if is_head and not is_doubtful and (is_copied or not (builds or has_cache)):
            self.at_head = self._version(keys, str(head), self._root)

        async def prepare() -> Workspace:
            if not is_copied:
                return in_place(self._root, self._working)
            return (await Checkout(ignored, self._working, None).prepared(keys.setup, ()))[0]

        return prepare if commit or is_copied or self.at_head else None

    @property
    def _listed(self) -> Sequence[str]:
        return () if self._patterns is None else list(self._ignored.data)

    def _is_at_head(self) -> bool:
        if not git_ref.is_at(self._root, str(self._head)):
            return False
        new = sort_ignored(self._root, git_ref.untracked_names(self._root), self._is_shinpans, None)
        return not (new.data or new.built or new.caches)

    def _is_older_than_its_source(self, builds: Sequence[str]) -> bool:
        def newest(paths: Iterator[Path]) -> float:
            return max((path.stat().st_mtime for path in paths if path.is_file()), default=0)

        files = (self._root / name for name in git_ref.working_names(self._root))
        sources = (file for file in files if file.suffix != ".md" and file not in self._inputs)
        edited = newest(file for file in sources if not self._is_shinpans(file))
        return any(newest(iter([path := self._root / each, *path.rglob("*")])) < edited for each in builds)

    def note_what_was_written(self, answers: Iterable[str]) -> None:
        """After a run, remember what the working tree's code has written, so that no baseline is given it."""
        if self.at_head and not git_ref.is_at(self._root, str(self._head)):
            self.at_head = None
        after = self._sorted(git_ref.ignored_names(self._root))
        sample = list(islice((each for each in answers if len(each) >= _SHORTEST_ANSWER), _SAMPLED_ANSWERS))
        written, holding = {}, {*self._memory.get("answers", ())} & {*after.stamps}
        for entry, names in after.data.items():
            is_new = entry not in self._ignored.data
            for name in names:
                holds = after.stamps[name] != self._stamps.get(name) and _holds(self._root / name, sample)
                holding |= {name} if holds else set()
                if is_new or name in self._written or (holds and name not in self._stamps):
                    written[name] = after.stamps[name]
        self._memory |= {"written": written, "answers": sorted(holding)}


def _has(folder: Path, names: Sequence[str]) -> bool:
    return all((folder / name).exists() for name in names)


def _holds(file: Path, texts: Sequence[str]) -> bool:
    spellings = {each for text in texts for each in (text, json.dumps(text)[1:-1], text.splitlines()[0])}
    wanted = [each.encode(errors="replace") for each in spellings if len(each) >= _SHORTEST_ANSWER]
    with (
        suppress(OSError, ValueError),
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return any(content.find(each) >= 0 for each in wanted)
    return False


def _keys_in(file: Path, name: str) -> SystemKeys | None:
    """Return the system of this name in a suite file, or else its only one, if it has either."""
    if not file.is_file():
        return None
    origin = Origin(file.name, yaml_text(file))
    written = parse_yaml(origin.text, origin.name)
    entries = written.get("systems") if isinstance(written, dict) else None
    spelled = (
        {str(key): full_system(each) for key, each in entries.items()} if isinstance(entries, dict) else {}
    )
    try:
        systems = CaseSource(data=(), systems=spelled).systems_to_run
    except ValidationError as error:
        raise origin.error(problems_in(error, CaseSource)) from None
    if not systems:
        return None
    if name not in systems and len(systems) != 1:
        raise InputError(
            f"{file.name} runs no system called '{name}'. Commit the suite as it is, then compare."
        )
    keys = systems.get(name) or next(iter(systems.values()))
    if isinstance(keys, ModelSystem) and (problems := list(model_conflicts(keys, ("systems", name)))):
        raise origin.error(problems)
    return keys
