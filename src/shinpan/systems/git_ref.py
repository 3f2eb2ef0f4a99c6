"""A copy of the repository as it stands at a git ref. The user's checkout and its index are only read."""

import os
import shutil
import subprocess
import tempfile
import weakref
from functools import partial
from pathlib import Path

from shinpan.errors import InputError
from shinpan.systems.processes import SCRIPTS
from shinpan.systems.scripts.at_ref.sitecustomize import COPY, WORKING_TREE, relocated
from shinpan.systems.system import Workspace

_SUBMODULE = "160000"
_STALE_AT_A_REF = ("__pycache__", ".shinpan")


def workspace_at(ref: str, working: Workspace) -> Workspace:
    """The copy is removed once nothing refers to it."""
    root, commit = _root_and_commit(ref, working.folder)
    temporary = Path(tempfile.mkdtemp(prefix="shinpan-")).resolve()
    copy = temporary / "tree" / root.name
    relocate = partial(relocated, str(root), str(copy))
    weakref.finalize(relocate, shutil.rmtree, temporary, ignore_errors=True)
    _check_out(root, commit, copy, temporary / "index")
    _link_ignored(root, copy)
    paths = [str(SCRIPTS / "at_ref"), *filter(None, [os.environ.get("PYTHONPATH")])]
    folder = copy / working.folder.resolve().relative_to(root)
    environment = {
        WORKING_TREE: str(root),
        COPY: str(copy),
        "PYTHONPATH": os.pathsep.join(paths),
        "PATH": os.pathsep.join(map(relocate, os.get_exec_path())),
        "PWD": str(folder),
    }
    return Workspace(
        suite=working.suite,
        folder=folder,
        commit=commit,
        environment=environment,
        relocated=relocate,
        temporary=temporary,
    )


def _root_and_commit(ref: str, folder: Path) -> tuple[Path, str]:
    if not shutil.which("git"):
        raise InputError("--against needs git, which is not on the PATH. Install it.")
    root = _git(folder, "rev-parse", "--show-toplevel", problem=f"{folder} is not in a git repository")
    problem = (
        f"git knows no commit '{ref}'. Name a branch, a tag or a commit. In a shallow clone, "
        "fetch it first, as in: git fetch --depth=1 origin main:main"
    )
    commit = _git(
        folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}", problem=problem
    )
    return Path(root.removesuffix("\n")).resolve(), commit.strip()


def _check_out(repository: Path, commit: str, copy: Path, index: Path) -> None:
    """Through an index of its own. `git archive` would leave out files, and `git worktree` leave a trace."""
    copy.mkdir(parents=True, exist_ok=True)
    problem = f"the commit {commit[:12]} of {repository} cannot be read. Fetch it, then rerun"
    git = partial(_git, repository, index=index, problem=problem)
    git("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "read-tree", commit)
    git("checkout-index", "--all", f"--prefix={copy}/")
    for entry in git("ls-files", "--stage", "-z").split("\0"):
        if entry.startswith(_SUBMODULE):
            about, _, path = entry.partition("\t")
            if (repository / path / ".git").exists():
                _check_out(repository / path, about.split()[1], copy / path, index)
                _link_ignored(repository / path, copy / path)


def _link_ignored(repository: Path, copy: Path) -> None:
    """Such as .env, an index or a virtual environment, which no commit holds."""
    options = ("--others", "--ignored", "--exclude-standard", "--directory", "-z")
    listed = _git(repository, "ls-files", *options, problem=f"{repository} cannot be read")
    for name in filter(None, listed.split("\0")):
        _link(repository / name, copy / name)


def _link(source: Path, link: Path) -> None:
    if source.name in _STALE_AT_A_REF or source.suffix == ".pyc" or link.is_symlink():
        return
    if link.is_dir() and source.is_dir():
        for each in source.iterdir():
            _link(each, link / each.name)
    elif not link.exists() and not any(parent.is_file() or parent.is_symlink() for parent in link.parents):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source, target_is_directory=source.is_dir())


def _git(folder: Path, *arguments: str, problem: str, index: Path | None = None) -> str:
    environment = os.environ | {"GIT_OPTIONAL_LOCKS": "0"} | ({"GIT_INDEX_FILE": str(index)} if index else {})
    done = subprocess.run(["git", *arguments], cwd=folder, env=environment, capture_output=True, check=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise InputError(f"--against: {problem}." + (f" Git says: {said[:300]}" if said else ""))
    return os.fsdecode(done.stdout)
