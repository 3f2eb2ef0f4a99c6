"""The baseline of `--against`: a system as it stands at a git ref. What could hide a change is refused."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from shinpan.calls import digest
from shinpan.errors import InputError
from shinpan.suite.load import has_system, load_system
from shinpan.suite.models import BASE, LocalCode, ModelSystem, SystemKeys, UrlSystem
from shinpan.systems import git
from shinpan.systems.checkout import Checkout, setup_for
from shinpan.systems.code import bind_system, named_files
from shinpan.systems.ignored_files import is_within, made_from_changes, may_be_data
from shinpan.systems.processes import defines
from shinpan.systems.system import SMALL, System, Workspace
from shinpan.systems.working_tree import (
    WorkingTree,
    builds_in_use,
    data_problem,
    given_hash,
    is_python,
    output_version,
)

_PROJECT_FILES = ("package.json", "pyproject.toml", "Makefile", "Cargo.toml", "go.mod")
_INTERPRETERS = r"sh|bash|zsh|pwsh|python[\d.]*|node|tsx|bun|ruby|perl|php|run|make"
# The word after an interpreter and its options, or the first word of a command.
_RUN_BY_SETUP = re.compile(rf"(?=(?:(?<![\w.-])(?:{_INTERPRETERS})(?: -[\w-]+)* |^|[;&|]\s*)([\w./-]+))")


@dataclass(frozen=True)
class Baseline:
    commit: str | None = None
    system: System | None = None  # None where the change is what adds it
    version: str | None = None  # of its outputs, where it is code
    given: str | None = None  # a hash of its data and variables, where the candidate's outputs are reused


def baseline_at(tree: WorkingTree, ref: str, *, to_run: bool) -> Baseline:
    """Check a ref out, and make its system ready. Unless it is `to_run`, it only finds stored outputs."""
    if not (commit := git.commit_of(tree.root, ref)):
        raise git.unknown_ref(tree.root, ref)
    checkout, given = Checkout(tree.ignored, tree.workspace, commit), None
    try:
        if (keys := _keys_at(tree, checkout)) is None:
            return Baseline(commit)
        workspace = replace(checkout.workspace, circumstances=None, is_unbuilt=True)
        if isinstance(keys, LocalCode) and to_run:
            workspace = _code_workspace(tree, keys, checkout, workspace)
            if getattr(tree.keys, "files", ()):
                given = given_hash(tree, keys, tree.root, tree.ignored.files)
        elif isinstance(keys, LocalCode) and (version := tree.memory.get("version")):
            workspace = replace(workspace, version=version)
        else:  # a prompt, or the `files` of an old run, may be ignored
            checkout.copy_ignored(
                name for name in tree.ignored.files if tree.ignored.size_of([name]) <= SMALL
            )
            if to_run:
                _refuse_built_prompts(tree, keys, checkout)
        return Baseline(commit, bind_system(BASE, keys, workspace, tree.suite), workspace.version, given)
    except InputError as error:
        said = str(error).replace(str(checkout.copy), str(tree.root))
        raise InputError(f"At the ref '{ref}': {said}") from None


def _keys_at(tree: WorkingTree, checkout: Checkout) -> SystemKeys | None:
    """Return the system's keys in the commit's suite, or else today's, or None if the change adds it."""
    file = _suite_file(tree, checkout)
    own, keys = tree.keys, load_system(file, tree.name) if file else None
    if isinstance(keys or own, UrlSystem) or callable(getattr(keys or own, "python", None)):
        raise InputError("a `url` or a callable cannot be run at a ref. Name a file, as in app.py:answer.")
    if keys is None:
        return None if _is_added(tree, checkout.workspace) else own
    if isinstance(keys, LocalCode) and isinstance(own, LocalCode) and not keys.setup:
        return keys.changed(setup=own.setup)
    return keys


def _suite_file(tree: WorkingTree, checkout: Checkout) -> Path | None:
    """Return the commit's suite file. If the change moves that, the baseline runs where it was."""
    own = tree.suite.own_file
    if own is None or checkout.workspace.path(own).exists():
        return own and checkout.workspace.path(own)
    changed = git.changed_names(tree.root, str(checkout.commit), checkout.copy)
    gone = [name for name in changed if name.endswith((".yaml", ".yml")) and not (tree.root / name).exists()]
    moved = [name for name in gone if has_system(checkout.copy / name, tree.name)]
    moved = [name for name in moved if Path(name).name == own.name] or moved
    if len(moved) > 1:
        raise InputError(
            f"{own.name} may have been any of {', '.join(moved)}. Move one suite at a time, then compare."
        )
    if not moved:
        return None
    checkout.folder = (checkout.copy / moved[0]).parent
    return checkout.copy / moved[0]


def _is_added(tree: WorkingTree, at_ref: Workspace) -> bool:
    """Say whether the commit lacks the files that the system names, or else the project that it runs."""
    keys, folder = tree.keys, tree.suite.folder.resolve()
    if isinstance(keys, LocalCode):
        names = _tracked(tree, named_files(keys.changed(setup=()), tree.workspace))
        projects = (each / name for each in (folder, *folder.parents) for name in _PROJECT_FILES)
        names = names or _tracked(tree, projects)[:1]
    else:
        names = _tracked(tree, _prompts(keys, tree.workspace))
    if not all(at_ref.path(tree.root / name).exists() for name in names):
        return True
    source, _, function = str(getattr(keys, "python", "")).rpartition(":")
    is_there = source.endswith(".py") and at_ref.path(source).is_file()
    return is_there and not defines(at_ref.path(source), function)


def _code_workspace(
    tree: WorkingTree, keys: LocalCode, checkout: Checkout, workspace: Workspace
) -> Workspace:
    """Give a workspace the version of its outputs, and a way to build it if some are not stored."""
    if problem := data_problem(tree):
        raise InputError(problem)
    commit, is_listed = str(checkout.commit), tree.patterns is not None
    derived = [] if is_listed else _derived_entries(tree, checkout)
    builds = [] if is_listed else builds_in_use(tree, keys, checkout.copy)
    packages = [] if is_listed or is_python(keys) else tree.ignored.packages
    if (unbuilt := [*builds, *derived, *packages]) and not keys.setup:
        raise _unbuilt_error(tree, unbuilt, "has no `setup` to build its own")
    scripts = _added_scripts(tree, keys, checkout)
    version = partial(output_version, tree, keys, commit, checkout.copy, workspace.folder, scripts)
    used = version()

    async def prepare() -> Workspace:
        ready, made = await checkout.build(keys.setup, derived, scripts)
        if lacking := [*checkout.lacking(builds), *(set(derived) - made)]:
            raise _unbuilt_error(tree, lacking, "its `setup` did not build that")
        if made:  # from now on these are not hashed, and the outputs of this run are still found
            tree.memory["built"] = {digest(commit, keys.setup): sorted(made)}
            tree.memory["same"] = {version(): used}
        return ready

    return replace(workspace, version=used, prepare=prepare)


def _added_scripts(tree: WorkingTree, keys: LocalCode, checkout: Checkout) -> list[str]:
    """Return the scripts that `setup` runs and that the change adds with it, which the baseline may borrow.

    A file that `setup` only reads is the new version's source. So is a script that may have been renamed.
    """
    if keys.setup != getattr(tree.keys, "setup", None):
        return []
    run = (tree.workspace.folder / word for word in _RUN_BY_SETUP.findall(" ".join(keys.setup)))
    if not (added := checkout.lacking(name for name in _tracked(tree, run) if (tree.root / name).is_file())):
        return []
    changed = git.changed_names(tree.root, str(checkout.commit), checkout.copy)
    removed = {Path(name).suffix for name in changed if not (tree.root / name).exists()}
    return [name for name in added if Path(name).suffix not in removed]


def _unbuilt_error(tree: WorkingTree, entries: Sequence[str], why: str) -> InputError:
    setup = setup_for(tree.suite.folder, getattr(tree.keys, "command", ["python"]))
    setup = setup or (["make"] if (tree.suite.folder / "Makefile").exists() else ["sh", "build.sh"])
    said = (
        f"the system may use {tree.shown(entries)}, which git ignores and which may be built from the "
        f"new code, and {why}. Under `systems.{tree.name}`, write the command that builds a fresh "
        f"checkout, as in `setup: [{', '.join(setup)}]`."
    )
    data = [each for each in tree.ignored.data if each not in entries]
    if with_code := [each for each in entries if each in tree.ignored.built and may_be_data(each)]:
        return InputError(
            f"{said} If {tree.shown(with_code)} is data that no change of yours alters, give it to the "
            f"baseline: `ignored_files: [{tree.shown([*data, *with_code])}]`."
        )
    return InputError(
        f"{said} If the baseline needs no build, list the ignored files that it does need, as in "
        f"`ignored_files: [{tree.shown(data)}]`."
    )


def _refuse_built_prompts(tree: WorkingTree, keys: SystemKeys, checkout: Checkout) -> None:
    prompts = [Path(os.path.relpath(each.resolve(), tree.root)) for each in _prompts(keys, tree.workspace)]

    def has_a_prompt(entry: str) -> bool:
        return any(is_within(prompt.as_posix(), entry) for prompt in prompts)

    if any(map(has_a_prompt, tree.uncommitted)):
        for entry in filter(has_a_prompt, (*tree.ignored.built, *_derived_entries(tree, checkout))):
            raise InputError(
                f"the prompt is in {tree.shown([entry])}, which git ignores and which may be built "
                "from the new files. Commit the prompt, or name the template that it is built from."
            )


def _derived_entries(tree: WorkingTree, checkout: Checkout) -> list[str]:
    """Return the ignored entries that may be made from the change. The suite's own files are no change."""
    suite = tree.suite
    data = suite.data.values() if isinstance(suite.data, Mapping) else [suite.data]
    own = {each.resolve() for each in (suite.own_file, *suite.files, *data) if isinstance(each, Path)}
    return made_from_changes(tree.ignored, str(checkout.commit), checkout.copy, own)


def _tracked(tree: WorkingTree, files: Iterable[Path]) -> list[str]:
    """Return those of these files of the working tree that a commit of it would have."""
    paths = (file.parent.resolve() / file.name for file in files if file.exists())
    names = (path.relative_to(tree.root).as_posix() for path in paths if path.is_relative_to(tree.root))
    return [name for name in names if not any(is_within(name, each) for each in tree.uncommitted)]


def _prompts(keys: SystemKeys, workspace: Workspace) -> list[Path]:
    written = (keys.system_prompt, keys.prompt) if isinstance(keys, ModelSystem) else ()
    return [workspace.path(each) for each in written if each]
