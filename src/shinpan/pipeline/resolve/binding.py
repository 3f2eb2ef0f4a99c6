"""A suite's systems made ready to run, with the one at a git ref among them. Nothing is run here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from shinpan.calls import Tokens
from shinpan.cases import Case
from shinpan.errors import InputError
from shinpan.execution.cost import price_of_tokens
from shinpan.pipeline.plan import Making, Plan
from shinpan.pipeline.resolve.conflicts import model_conflicts
from shinpan.pipeline.resolve.shorthand import full_system
from shinpan.providers.registry import secrets_of
from shinpan.providers.secrets import secrets_in_environment
from shinpan.store.database import Store
from shinpan.suite.key_errors import Origin, problems_in
from shinpan.suite.keys import CaseSource, Suite
from shinpan.suite.systems import BASE, CodeSystem, ModelSystem, SystemKeys, UrlSystem
from shinpan.suite.yaml_file import parse_yaml, yaml_text
from shinpan.systems.code import file_hash
from shinpan.systems.functions import user_function
from shinpan.systems.git_ref import workspace_at
from shinpan.systems.registry import bind_system
from shinpan.systems.system import System, Workspace
from shinpan.systems.url import secrets_of_url

_OF_A_MODEL = ("latency", "cost", "output_tokens")


def making_of(suite: Suite, *, reuse: bool = False) -> Making | None:
    to_run, working = suite.systems_to_run, Workspace(suite=suite.name, folder=suite.folder)
    if not to_run:
        return None
    if reuse and suite.gates_latency:
        raise InputError(
            "--reuse-outputs cannot go with a gate on `latency`, since an earlier latency says nothing of "
            "today's. Leave out one of the two."
        )
    base, commit = [], None
    if suite.against is not None:
        ((name, keys),) = to_run.items()
        at_ref = workspace_at(suite.against, working)
        base, commit = [_at_the_ref(suite, name, at_ref)], at_ref.commit
        # Nobody raises a version for a pull request.
        to_run = {name: keys.changed(version=None) if isinstance(keys, CodeSystem) else keys}
    own = [bind_system(name, keys, working, suite.measures) for name, keys in to_run.items()]
    return Making(
        systems=(*base, *own),
        trials=suite.trials,
        strip_thinking=suite.strip_thinking,
        reuse=reuse,
        is_timed=suite.gates_latency,
        commit=commit,
        secrets=secrets_in(suite),
    )


def secrets_in(suite: Suite) -> frozenset[str]:
    """Return the secrets of the environment, and those that the suite's judges and systems are sent."""
    systems = suite.systems_to_run.values()
    models = (*suite.judges, *(each for each in systems if isinstance(each, ModelSystem)))
    urls = (each for each in systems if isinstance(each, UrlSystem))
    return frozenset(secrets_in_environment()).union(*map(secrets_of, models), *map(secrets_of_url, urls))


def with_check_functions(plan: Plan, suite: Suite) -> Plan:
    """A function's file is part of its rows' signature, as a rubric is."""
    workspace = Workspace(suite=suite.name, folder=suite.folder)
    functions = {
        each.name: user_function(
            check.python, ("output", "case"), check.timeout, workspace, f"The check '{each.name}'"
        )
        for each in suite.criteria
        if (check := each.check) and check.python is not None
    }
    versions = {name: file_hash(file) for name, function in functions.items() for file in function.files}
    return replace(plan, check_functions=functions, judging=replace(plan.judging, function_versions=versions))


def _at_the_ref(suite: Suite, name: str, workspace: Workspace) -> System:
    try:
        keys = (
            _keys_in(workspace.path(suite.own_file), name) if suite.own_file else suite.systems_to_run[name]
        )
        if isinstance(keys, UrlSystem) or callable(getattr(keys, "python", None)):
            raise InputError(
                "a `url` or a callable cannot be run at a ref. Name a file, as in app.py:answer."
            )
        return bind_system(BASE, keys, workspace, suite.measures)
    except InputError as error:
        said = str(error).replace(str(workspace.folder), str(suite.folder))
        raise InputError(f"At the ref '{suite.against}': {said}") from None


def _keys_in(file: Path, name: str) -> SystemKeys:
    """The system of this name in a suite file, or else its only one."""
    if not file.is_file():
        raise InputError(
            f"there is no {file.name}, so its system is unknown. Commit the suite, then compare."
        )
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
    if name not in systems and len(systems) != 1:
        raise InputError(
            f"{file.name} runs no system called '{name}'. Commit the suite as it is, then compare."
        )
    keys = systems.get(name) or next(iter(systems.values()))
    if isinstance(keys, ModelSystem) and (problems := list(model_conflicts(keys, ("systems", name)))):
        raise origin.error(problems)
    return keys


def as_last_run(suite: Suite, store: Store | None) -> Suite:
    """For what only looks at outputs: with the commit that the suite's last run was compared with."""
    commit = store and len(suite.systems_to_run) == 1 and store.recall(_against_note(suite.name))
    return suite.changed(against=commit, baseline=BASE) if commit else suite


def remember_commit(store: Store, suite: str, commit: str | None) -> None:
    store.remember(_against_note(suite), commit)


def _against_note(suite: str) -> str:
    return f"against:{suite}"


def measure_problems(suite: Suite, making: Making | None, cases: Sequence[Case]) -> Iterator[str]:
    """Measures that a system is already known not to give."""
    recorded: dict[str, set[str]] = {}
    for case in cases if suite.measures else ():
        for system, output in case.outputs.items():
            recorded.setdefault(system, set()).update(output.measures or ())
    models = [each.model for each in (making.systems if making else ()) if each.connect is None]
    for name, measure in suite.measures.items():
        lacking = [system for system, has in recorded.items() if name not in has]
        needed = [each for each in lacking if measure.margin is not None or each != suite.baseline]
        if (measure.is_gated and needed) or (making is None and len(lacking) == len(recorded)):
            yield (
                f"no column holds `measures.{name}` of '{(needed or lacking)[0]}'. Add one called "
                f"'{name}_{(needed or lacking)[0]}', or '{name}' where each row is one system's."
            )
        for model in models if measure.is_gated else ():
            if name not in _OF_A_MODEL:
                yield f"the {model.title} is a model, and has no `{name}`. It has: {', '.join(_OF_A_MODEL)}."
            elif name == "cost" and price_of_tokens(model, Tokens()) is None:
                yield f"`measures.cost` needs the price of the {model.title}. Give it a `price`."
