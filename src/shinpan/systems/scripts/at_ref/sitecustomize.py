"""Makes a Python that runs at a git ref import the project from that ref, and never from the working tree.

An editable install, or a path that was written out in full, would make the baseline the candidate.
It may run in an older Python than shinpan's own.
"""

from __future__ import annotations

import glob
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from urllib.parse import unquote, urlparse

WORKING_TREE, COPY = "SHINPAN_WORKING_TREE", "SHINPAN_TREE_AT_REF"


def relocated(tree: str, copy: str, path: str) -> str:
    """The place in the copy of a path in the working tree. Any other text is unchanged."""
    if not os.path.isabs(path) or "\0" in path or (path + os.sep).startswith(copy + os.sep):
        return path
    folder, name = os.path.split(path)
    # The last part is left as it is, for a virtual environment's Python is a link to one outside.
    for real in (os.path.join(os.path.realpath(folder), name), os.path.realpath(path)):
        if (real + os.sep).startswith(tree + os.sep):
            moved = copy + real[len(tree) :]
            is_shared = os.path.realpath(moved) == os.path.realpath(path)  # git ignores it
            return path if is_shared else moved
    return path


class _FromTheCopy:
    """Asks the other finders, and moves what they find in the working tree."""

    def __init__(self, tree: str, copy: str) -> None:
        self.moved = lru_cache(maxsize=None)(partial(relocated, tree, copy))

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
        if (origin := self.moved(spec.origin)) == spec.origin:
            return spec
        if not os.path.exists(origin):
            raise ModuleNotFoundError(f"No module named '{name}' at the ref", name=name)
        return importlib.util.spec_from_file_location(name, origin)


def _installed_projects() -> Iterator[str]:
    """The folders that `pip install .` has copied from."""
    for folder in sys.path:
        for record in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "direct_url.json")):
            with open(record, encoding="utf-8") as file:
                source = json.load(file)
            if "dir_info" in source:
                yield unquote(urlparse(source["url"]).path)


def _install(finder: _FromTheCopy) -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [finder.moved(folder) for folder in sys.path if folder != here]
    first_site = next((i for i, each in enumerate(sys.path) if each.endswith("-packages")), len(sys.path))
    for project in list(_installed_projects()):
        if (moved := finder.moved(project)) != project:
            sys.path[first_site:first_site] = [os.path.join(moved, "src"), moved]
    sys.meta_path.insert(0, finder)
    if (own := importlib.machinery.PathFinder.find_spec("sitecustomize")) and own.loader:
        own.loader.exec_module(importlib.util.module_from_spec(own))  # the one that this one hides


if __name__ == "sitecustomize" and WORKING_TREE in os.environ:
    _install(_FromTheCopy(os.environ[WORKING_TREE], os.environ[COPY]))
