"""The `setup` that a project's lock file suggests."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_FOR_PYTHON = {
    "uv.lock": ["uv", "sync"],
    "poetry.lock": ["poetry", "install"],
    "pdm.lock": ["pdm", "sync"],
    "Pipfile.lock": ["pipenv", "sync"],
}
_FOR_NODE = {
    "pnpm-lock.yaml": ["pnpm", "install", "--frozen-lockfile"],
    "yarn.lock": ["yarn", "install", "--frozen-lockfile"],
    "bun.lock": ["bun", "install", "--frozen-lockfile"],
    "bun.lockb": ["bun", "install", "--frozen-lockfile"],
    "package-lock.json": ["npm", "ci"],
    "npm-shrinkwrap.json": ["npm", "ci"],
}
_FOR_OTHERS = {
    "Cargo.lock": ["cargo", "build"],
    "Gemfile.lock": ["bundle", "install"],
    "composer.lock": ["composer", "install"],
}
_RUNS_PYTHON = re.compile(r"(python[\d.]*|py|uv|poetry|pdm|pipenv|hatch)(\.exe)?|.*\.py")
_RUNS_NODE = re.compile(r"(node|np[mx]|pnpm|yarn|bunx?|tsx|ts-node)(\.exe|\.cmd)?|.*\.[cm]?[jt]s")


def runs_python(command: Sequence[str]) -> bool:
    return bool(_RUNS_PYTHON.fullmatch(Path(command[0]).name))


def only_installs(setup: Sequence[str]) -> bool:
    """Is it an installer's usual command, which builds nothing but an environment?"""
    return any(list(setup[:2]) == each[:2] for each in (_FOR_PYTHON | _FOR_NODE).values())


def setup_for(folder: Path, command: Sequence[str]) -> list[str] | None:
    """Return the command for the nearest lock file that fits a system, up to the repository's root."""
    locks = _FOR_NODE | _FOR_PYTHON | _FOR_OTHERS
    if runs_python(command):
        locks = _FOR_PYTHON
    elif _RUNS_NODE.fullmatch(Path(command[0]).name):
        locks = _FOR_NODE
    above = [folder.resolve(), *folder.resolve().parents]
    top = next((place for place, each in enumerate(above) if (each / ".git").exists()), 0)
    for each in above[: top + 1]:
        for name, setup in locks.items():
            if (each / name).is_file():
                return _with_build(setup, each) if name in _FOR_NODE else _in_release(setup, command)
    return None


def _in_release(setup: list[str], command: Sequence[str]) -> list[str]:
    return [*setup, "--release"] if setup[0] == "cargo" and "release" in " ".join(command) else setup


def _with_build(install: list[str], project: Path) -> list[str]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        if json.loads((project / "package.json").read_bytes())["scripts"]["build"]:
            return ["sh", "-c", f"{' '.join(install)} && {install[0]} run build"]
    return install
