"""From a system's keys to a system that is ready to run."""

from collections.abc import Collection
from dataclasses import replace

from shinpan.suite.systems import CommandSystem, ModelSystem, PythonSystem, SystemKeys, UrlSystem
from shinpan.systems import command, model, python, url
from shinpan.systems.system import System, Workspace


def bind_system(name: str, keys: SystemKeys, workspace: Workspace, measures: Collection[str]) -> System:
    """Raises InputError for a file that is absent or wrong. Nothing is run."""
    return replace(_bound(name, keys, workspace, measures), workspace=workspace)


def _bound(name: str, keys: SystemKeys, workspace: Workspace, measures: Collection[str]) -> System:
    match keys:
        case ModelSystem():
            return model.bind(name, keys, workspace)
        case PythonSystem():
            return python.bind(name, keys, workspace, measures)
        case CommandSystem():
            return command.bind(name, keys, workspace, measures)
        case UrlSystem():
            return url.bind(name, keys, workspace, measures)
