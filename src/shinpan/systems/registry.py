"""From a system's keys to a system that is ready to run."""

from dataclasses import replace

from shinpan.suite.keys import Suite
from shinpan.suite.systems import CommandSystem, ModelSystem, PythonSystem, SystemKeys, UrlSystem
from shinpan.systems import command, model, python, url
from shinpan.systems.answers import AnswerReader
from shinpan.systems.system import System, Workspace


def bind_system(name: str, keys: SystemKeys, workspace: Workspace, suite: Suite) -> System:
    """Make a system ready, and run nothing. It raises InputError for a file that is absent or wrong."""
    if isinstance(keys, ModelSystem):
        return replace(model.bind(name, keys, workspace), workspace=workspace)
    checks = (*suite.checks, *(each.check for each in suite.criteria if each.check))
    expects_json = keys.output is None and any(check.json_schema is not None for check in checks)
    reader = AnswerReader(name, keys, suite.measures, expects_json=expects_json)
    match keys:
        case PythonSystem():
            system = python.bind(name, keys, workspace, reader)
        case CommandSystem():
            system = command.bind(name, keys, workspace, reader)
        case UrlSystem():
            system = url.bind(name, keys, workspace, reader)
    return replace(system, workspace=workspace, made_from=system.made_from + " as JSON" * expects_json)
