"""Makes a Python import the project from the checkout that it is run for, and from nowhere else.

An install of the project, or a path that was written out in full, would make the baseline the candidate.
It may run in an older Python than shinpan's own.
"""

from __future__ import annotations

import csv
import filecmp
import glob
import importlib.machinery
import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from urllib.parse import unquote, urlparse

# A JSON list: the working tree, its copy, and then the environments in it that both of them use.
PLACES = "SHINPAN_CHECKOUTS"


def is_inside(path: str, folder: str) -> bool:
    return os.path.normcase(path + os.path.sep).startswith(os.path.normcase(os.path.join(folder, "")))


def relocated(tree: str, copy: str, shared: Sequence[str], path: str) -> str:
    """The place in the copy of a path in the working tree. Any other text is unchanged."""
    if not os.path.isabs(path) or "\0" in path or is_inside(path, copy):
        return path
    folder, name = os.path.split(path)
    # The last part is left as it is, for a virtual environment's Python is a link to one outside.
    for real in (
        os.path.normpath(path),
        os.path.join(os.path.realpath(folder), name),
        os.path.realpath(path),
    ):
        if is_inside(real, tree):
            moved = copy + real[len(tree) :] + (path[-1] if path[-1] in "/\\" else "")
            return path if any(is_inside(real, each) for each in shared) else moved
    return path


def path_of(url: str) -> str:
    """Read a file: address, which on Windows is file:///C:/folder or file://server/share."""
    parts = urlparse(url)
    path = re.sub("^/(?=[A-Za-z]:)", "", unquote(parts.path))
    return os.path.normpath(path if parts.netloc in ("", "localhost") else f"//{parts.netloc}{path}")


class _FromTheCopy:
    """Asks the other finders, and moves what they find in the working tree or in an install of it."""

    def __init__(self, tree: str, copy: str, *shared: str) -> None:
        self.moved = lru_cache(maxsize=None)(partial(relocated, tree, copy, shared))
        self.installed: set[str] = set()  # files that were installed from the working tree

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for paths in filter(lambda each: isinstance(each, list), (sys.path, path)):
            paths[:] = map(self.moved, map(str, paths))  # type: ignore[index, arg-type]
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None:
            return None
        folders = list(spec.submodule_search_locations or ())
        if not (spec.has_location and spec.origin):
            if folders != list(map(self.moved, folders)):
                spec.submodule_search_locations = list(map(self.moved, folders))
            return spec
        origin = self.moved(spec.origin)
        if spec.origin in self.installed or (origin != spec.origin and not os.path.exists(origin)):
            said = f"No module named '{name}' at the ref. If it must be built, give the system a `setup`"
            raise ModuleNotFoundError(said, name=name)
        return spec if origin == spec.origin else importlib.util.spec_from_file_location(name, origin)


def _installs(tree: str, copy: str) -> Iterator[tuple[str, list[str], str]]:
    """Yield each install from the working tree: its folder in the copy, its files, and where they are."""
    seen = set()
    for folder in sys.path:
        for record in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "direct_url.json")):
            name = os.path.basename(os.path.dirname(record)).partition("-")[0].lower()
            with suppress(OSError, ValueError, KeyError):  # or else Python would go on without this hook
                install = None if name in seen else _install_from(tree, record)
                if install:
                    yield copy + install[0][len(tree) :], install[1], folder
            seen.add(name)  # `setup` may have installed it from the copy


def _install_from(tree: str, record: str) -> tuple[str, list[str]] | None:
    """Return the project in the working tree that a record names, and the files that were copied from it."""
    with open(record, encoding="utf-8") as file:
        source = json.load(file)
    project = os.path.realpath(path_of(source["url"]))
    if "dir_info" not in source:  # a wheel is the project's own where it is in dist/, and else vendored
        project, folder = os.path.split(os.path.dirname(project))
        project = project if folder == "dist" else ""
    if not (source["url"].startswith("file:") and is_inside(project, tree)):
        return None
    if source.get("dir_info", {}).get("editable"):
        return project, []
    with open(os.path.join(os.path.dirname(record), "RECORD"), encoding="utf-8") as file:
        return project, [row[0] for row in csv.reader(file) if row and not row[0].startswith("..")]


def _source_folders(project: str, files: Sequence[str]) -> list[str]:
    """Return the folders of a project from which its modules were installed."""
    modules = {name.partition("/")[0]: name for name in reversed(files) if name.endswith(".py")}.values()
    folders = [os.path.join(project, "src"), project, *glob.glob(os.path.join(glob.escape(project), "*"))]
    found = (
        next((each for each in folders if os.path.exists(os.path.join(each, name))), "") for name in modules
    )
    return list(dict.fromkeys([*filter(None, found), *folders[:2]]))


def _differs(files: Sequence[str], installed: str, sources: Sequence[str]) -> bool:
    pairs = ((os.path.join(installed, name), os.path.join(each, name)) for name in files for each in sources)
    return any(all(map(os.path.isfile, pair)) and not filecmp.cmp(*pair, shallow=False) for pair in pairs)


def _hook_in(tree: str, copy: str, *shared: str) -> None:
    finder, here = _FromTheCopy(tree, copy, *shared), os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [finder.moved(folder) for folder in sys.path if folder != here]
    first_site = next((i for i, each in enumerate(sys.path) if each.endswith("-packages")), len(sys.path))
    for project, files, installed in list(_installs(tree, copy)):
        sources = _source_folders(project, files)
        # In the working tree itself, an install is passed over only when it is out of date.
        if tree != copy or _differs(files, installed, sources):
            sys.path[first_site:first_site] = sources
        if tree != copy:
            finder.installed.update(os.path.join(installed, *name.split("/")) for name in files)
    if tree != copy:
        sys.meta_path.insert(0, finder)
    if (own := importlib.machinery.PathFinder.find_spec("sitecustomize")) and own.loader:
        own.loader.exec_module(importlib.util.module_from_spec(own))  # the one that this one hides


if __name__ == "sitecustomize" and PLACES in os.environ:
    _hook_in(*json.loads(os.environ[PLACES]))
