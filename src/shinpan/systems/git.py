"""What shinpan asks of git. The user's checkout, with its index and its objects, is only read."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from shinpan.errors import InputError
from shinpan.systems.system import GIT_VARIABLES

_SUBMODULE = "160000"
# Nothing in the user's settings may narrow a checkout, or have git write anything beside it.
_SETTINGS = (
    *("core.sparseCheckout", "index.sparse", "core.splitIndex", "core.fsmonitor", "submodule.recurse"),
    *("maintenance.auto", "fetch.writeCommitGraph", "grep.lineNumber", "grep.column", "color.grep"),
)
_OPTIONS = [
    part
    for setting in (*(f"{name}=false" for name in _SETTINGS), "gc.auto=0", f"core.hooksPath={os.devnull}")
    for part in ("-c", setting)
]


def root_of(folder: Path) -> Path:
    if not shutil.which("git"):
        raise InputError("--against needs git, which is not on the PATH. Install it.")
    done = _run(folder, "rev-parse", "--show-toplevel")
    if not done.returncode:
        return Path(os.fsdecode(done.stdout).removesuffix("\n")).resolve()
    said = os.fsdecode(done.stderr).strip()
    if command := re.search("git config --global --add safe.directory .*", said):
        raise InputError(
            f"--against: the repository belongs to another user, so git will not read it. "
            f"If you trust it, run: {command[0]}"
        )
    raise InputError(f"--against: {folder} is not in a git repository. Git says: {said[:300]}")


def commit_of(root: Path, ref: str) -> str | None:
    done = _run(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    return None if done.returncode else done.stdout.decode().strip()


def head_of(folder: Path) -> tuple[str | None, bool]:
    """Return the commit that a folder has checked out, if any, and whether tracked files differ from it."""
    commit = commit_of(folder, "HEAD") if shutil.which("git") else None
    return commit, bool(commit and _run(folder, "status", "--porcelain", "--untracked-files=no").stdout)


def unknown_ref(root: Path, ref: str) -> InputError:
    """Say how to get a commit that this clone lacks."""
    unknown, remotes = f"--against: git knows no commit '{ref}'.", _git(root, "remote").split()
    if known := next((f"{each}/{ref}" for each in remotes if commit_of(root, f"{each}/{ref}")), None):
        return InputError(f"{unknown} Write: --against {known}")
    name = re.split("[~^]", ref)[0]
    steps = sum(int(count or 1) if sign == "~" else 1 for sign, count in re.findall(r"([~^])(\d*)", ref))
    is_shallow = _git(root, "rev-parse", "--is-shallow-repository").strip() == "true"
    if not remotes or (commit_of(root, name) and not is_shallow):
        return InputError(f"{unknown} Name a branch, a tag or a commit.")
    remote = next((each for each in remotes if name.startswith(f"{each}/")), None)
    depth = [f"--depth={steps + 1}"] if is_shallow else []
    if remote:
        wanted = f"+{name.removeprefix(f'{remote}/')}:refs/remotes/{name}"
    elif commit := commit_of(root, name):
        wanted = commit
    elif re.fullmatch("[0-9a-f]{7,39}", name):  # a server does not take a short hash
        wanted, depth = "+refs/heads/*:refs/remotes/origin/*", ["--unshallow"] if is_shallow else []
    else:
        wanted = name if re.fullmatch("[0-9a-f]{40,64}", name) else f"{name}:{name}"
    remote = remote or ("origin" if "origin" in remotes else remotes[0])
    command = shlex.join(["git", "fetch", *depth, remote, wanted])
    return InputError(f"{unknown} If that is its name, fetch it: {command}")


def borrow(repository: Path, commit: str, copy: Path) -> None:
    """Make `copy` a repository of its own, with no files yet, that reads the user's objects.

    A build can then ask git for its version. `git worktree` would leave a trace in the user's repository.
    """
    copy.mkdir(parents=True, exist_ok=True)
    asked = ("--show-object-format", "--git-path", "objects", "--git-path", "shallow")
    hashing, objects, shallow = _git(repository, "rev-parse", *asked).splitlines()
    _git(copy, "init", "--quiet", "--template=", f"--object-format={hashing}")
    own = copy / ".git"
    (own / "objects/info/alternates").write_bytes(os.fsencode(repository / objects) + b"\n")
    (own / "HEAD").write_bytes(f"{commit}\n".encode())
    (own / "packed-refs").write_bytes(_run(repository, "show-ref", "--tags").stdout)
    if (repository / shallow).exists():
        shutil.copyfile(repository / shallow, own / "shallow")


def check_out(repository: Path, commit: str, copy: Path) -> None:
    """Write a commit's files into `copy`, with those of the submodules that the user has checked out."""
    borrow(repository, commit, copy)
    own = copy / ".git"
    # With the user's settings, for filters and remotes. What a partial clone lacks comes in one fetch.
    places = {"GIT_INDEX_FILE": str(own / "index"), "GIT_OBJECT_DIRECTORY": str(own / "objects")}
    done = _run(repository, f"--work-tree={copy}", "read-tree", "--reset", "-u", commit, variables=places)
    if done.returncode:
        command = shlex.join(["git", "-C", str(repository), "fetch", "origin", commit])
        raise InputError(
            f"--against: the commit {commit[:12]} cannot be read. Git says: "
            f"{os.fsdecode(done.stderr).strip()[:300]}\nFetch it: {command}"
        )
    for path, own_commit in _submodules(copy, repository):
        check_out(repository / path, own_commit, copy / path)


def _submodules(repository: Path, working: Path) -> Iterator[tuple[str, str]]:
    """Yield the path and the commit of each submodule that the working tree has checked out."""
    for entry in _names(repository, "ls-files", "--stage") if (repository / ".gitmodules").exists() else ():
        about, _, path = entry.partition("\t")
        if about.startswith(_SUBMODULE) and (working / path / ".git").exists():
            yield path, about.split()[1]


def _listed(root: Path, *options: str) -> list[str]:
    names = _names(root, "ls-files", *options, "--exclude-standard")
    for path, _ in _submodules(root, root):
        names += [f"{path}/{name}" for name in _listed(root / path, *options)]
    return [name.removesuffix("/") for name in names]


def ignored_names(root: Path) -> list[str]:
    """Return what git ignores. A folder in which all is ignored stands for what is in it."""
    names = set(_listed(root, "--others", "--ignored", "--directory"))
    return sorted(name for name in names if names.isdisjoint(map(Path.as_posix, Path(name).parents)))


def untracked_names(root: Path) -> list[str]:
    return _listed(root, "--others", "--directory", "--no-empty-directory")


def working_names(root: Path) -> list[str]:
    """Return all the files that git does not ignore."""
    return _listed(root, "--cached", "--others")


def changed_names(root: Path, commit: str, copy: Path) -> list[str]:
    """Return the files of the working tree that may differ from the commit, which `copy` has checked out."""
    objects = {"GIT_OBJECT_DIRECTORY": str(copy / ".git/objects")}  # a partial clone may lack its folders
    done = _run(root, "diff-index", "-z", "--name-only", "--no-renames", commit, variables=objects)
    return [*os.fsdecode(done.stdout).split("\0")[:-1], *_listed(root, "--others")]


def is_at(root: Path, commit: str) -> bool:
    """Is every tracked file there, and as the commit has it? Git can be told not to look at a file."""
    return (
        commit_of(root, "HEAD") == commit
        and not _git(root, "status", "--porcelain", "--untracked-files=no", "--ignore-submodules=none")
        and all(entry.startswith("H") for entry in _names(root, "ls-files", "-v"))
    )


def found_in(tree: Path, pattern: str, paths: Iterable[str]) -> set[str]:
    """Return each piece of the tracked text files that matches an extended regular expression."""
    return set(os.fsdecode(_run(tree, "grep", "-IohE", "-e", pattern, "--", *paths).stdout).splitlines())


def lines_holding(tree: Path, texts: Iterable[str], paths: Iterable[str]) -> list[str]:
    """Return the lines of the tracked text files that hold one of the texts."""
    patterns = os.fsencode("\n".join(texts))
    found = _run(tree, "grep", "-IhF", "-f", "-", "--", *paths, given=patterns).stdout if patterns else b""
    return list(set(found.decode(errors="replace").splitlines()))


def files_holding(tree: Path, texts: Iterable[str], paths: Iterable[str] = ()) -> list[str]:
    """Return the tracked text files that hold one of the texts."""
    patterns = (part for text in texts for part in ("-e", text))
    return os.fsdecode(_run(tree, "grep", "-IlzF", *patterns, "--", *paths).stdout).split("\0")[:-1]


def _names(folder: Path, verb: str, *arguments: str) -> list[str]:
    return _git(folder, verb, "-z", *arguments).split("\0")[:-1]


def _git(folder: Path, *arguments: str) -> str:
    done = _run(folder, *arguments)
    if done.returncode:
        raise InputError(f"--against: {folder} cannot be read. Git says: {os.fsdecode(done.stderr)[:300]}")
    return os.fsdecode(done.stdout)


def _run(
    folder: Path, *arguments: str, variables: Mapping[str, str] | None = None, given: bytes = b""
) -> "subprocess.CompletedProcess[bytes]":
    environment = {name: value for name, value in os.environ.items() if name not in GIT_VARIABLES}
    environment |= {"GIT_OPTIONAL_LOCKS": "0", **(variables or {})}
    command = ["git", "-C", str(folder), *_OPTIONS, *arguments]
    return subprocess.run(command, env=environment, input=given, capture_output=True, check=False)
