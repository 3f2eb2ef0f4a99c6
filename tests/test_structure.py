"""What keeps the source easy to find one's way in."""

import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from shinpan.commands.arguments import SuiteKeys
from shinpan.suite.schema import Suite

ROOT = Path(__file__).parents[1]


def test_no_import_is_circular_but_that_of_a_result_drawing_itself():
    graph = grimp.build_graph("shinpan", cache_dir=None)
    graph.remove_import(importer="shinpan.result", imported="shinpan.reports.exports")
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [line for extra in ("local", "aws", "ray") for line in project["optional-dependencies"][extra]]
    requirements = map(Requirement, project["dependencies"] + extras)
    return {canonicalize_name(each.name): each.specifier for each in requirements}


def test_all_that_is_imported_is_declared():
    if not all(map(find_spec, ("ray", "torch"))):
        pytest.skip("it needs every extra")
    graph = grimp.build_graph("shinpan", include_external_packages=True, cache_dir=None)
    imported = {name.partition(".")[0] for name in graph.modules} - sys.stdlib_module_names
    homes = packages_distributions()
    for name in imported - {"shinpan", "compression", "backports"}:  # zstd, which Python has from 3.14
        assert declared().keys() & set(map(canonicalize_name, homes[name])), name


def test_each_lower_bound_is_the_version_that_is_tested():
    lines = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    pins = (Requirement(line) for line in reversed(lines) if not line.startswith("#"))  # the oldest is first
    tested = {canonicalize_name(pin.name): str(pin.specifier).removeprefix("==") for pin in pins}
    for name, specifier in declared().items():
        assert [each.version for each in specifier if each.operator == ">="] == [tested[name]], name


def test_an_editor_is_shown_every_suite_key():
    assert SuiteKeys.__annotations__.keys() - {"judge"} == Suite.model_fields.keys() - {
        "folder",
        "files",
        "own_file",
        "overrides_pin",
    }


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5, as on Debian 12, `(?:...)*+` can match wrongly. `(?>(?:...)*)` means the same."""
    files = (ROOT / "src").rglob("*.py")
    assert [file.name for file in files if re.search(r"\)([*+?]|\{+[\d,]+\}+)\+", file.read_text())] == []
