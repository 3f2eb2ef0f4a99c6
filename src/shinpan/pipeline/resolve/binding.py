"""A suite's systems made ready to run, with the one at a git ref among them. Nothing is run here."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from shinpan.calls import Reply, Tokens
from shinpan.cases import Case
from shinpan.errors import InputError, StoreError
from shinpan.execution.cost import price_of_tokens
from shinpan.methods.registry import METHODS, method_of
from shinpan.pipeline.plan import Making, Plan
from shinpan.pipeline.resolve.against import InRepository, Memory
from shinpan.providers.registry import secrets_of
from shinpan.providers.secrets import secrets_in_environment
from shinpan.store.database import Store, store_file
from shinpan.store.outputs import forget_outputs, last_output
from shinpan.suite.keys import Suite
from shinpan.suite.rules import Gate
from shinpan.suite.systems import (
    BASE,
    CodeSystem,
    LocalCode,
    ModelSystem,
    PythonSystem,
    SystemKeys,
    UrlSystem,
)
from shinpan.systems.checkout import with_own_python
from shinpan.systems.code import file_hash
from shinpan.systems.functions import user_function
from shinpan.systems.model import has_tools
from shinpan.systems.registry import bind_system
from shinpan.systems.system import Workspace
from shinpan.systems.url import secrets_of_url
from shinpan.trajectory import STEPS, TOOL_CALLS

_SAMPLED_ANSWERS = 20  # that are looked for in the files that a run has changed
_OF_A_MODEL = ("latency", "cost", "output_tokens")


def making_of(
    suite: Suite, path: Path | None, store: Store | None, *, is_looking: bool, reuse: bool = False
) -> tuple[Suite, Making | None]:
    """Return the suite as it can be run, and its systems. `store` is the one at `path`, if that exists.

    What only looks at outputs gets the baseline that the suite's last run had.
    """
    if not suite.systems_to_run:
        return suite, None
    if reuse and suite.gates_latency:
        raise InputError(
            "--reuse-outputs cannot go with a gate on `latency`, since an earlier latency says nothing of "
            "today's. Leave out one of the two."
        )
    place = _place(suite, path)
    note = f"systems:{place}:{suite.name}"
    memory: Memory = json.loads((store and store.recall(note)) or "{}")
    is_old = is_looking and not memory  # release 0.2.0 made the last run, if there was one
    if is_looking and len(suite.systems_to_run) == 1:
        commit = store and store.recall(f"against:{suite.name}") if is_old else memory.get("commit")
        suite = suite.changed(against=commit, baseline=BASE) if commit else suite
    workspaces = {
        name: _workspace(suite, keys, None if is_old else place)
        for name, keys in suite.systems_to_run.items()
    }
    to_run, base, repository = suite.systems_to_run, None, None
    name, keys = next(iter(to_run.items()))
    is_code = isinstance(keys, LocalCode) and not callable(getattr(keys, "python", None))
    if suite.against is not None:
        repository = InRepository(suite, workspaces[name], memory, path and store_file(path))
        base = repository.baseline(suite.against, is_looking=is_looking)
        # Nobody raises a version for a pull request.
        to_run = {name: keys.changed(version=None) if isinstance(keys, CodeSystem) else keys}
    elif suite.needs_a_ref and is_code and not is_looking:
        with suppress(InputError):  # it is in no repository
            repository = InRepository(suite, workspaces[name], memory, path and store_file(path))
    at_ref = base.workspace if base else None
    if not is_looking:
        memory["commit"] = repository and repository.commit
        memory["version"], memory["given"] = at_ref and at_ref.version, repository and repository.given
    if repository and not is_old:
        prepare = (
            repository.preparing_candidate(keys) if isinstance(keys, LocalCode) and not is_looking else None
        )
        circumstances = {**(workspaces[name].circumstances or {}), "given": memory.get("given")}
        workspaces[name] = replace(workspaces[name], prepare=prepare, circumstances=circumstances)
    own = [bind_system(name, keys, workspaces[name], suite) for name, keys in to_run.items()]
    making = Making(
        systems=(*([base] if base else []), *own),
        trials=suite.trials,
        strip_thinking=suite.strip_thinking,
        reuse=reuse,
        is_timed=suite.gates_latency,
        secrets=secrets_in(suite),
        commit=at_ref.commit if at_ref else None,
        note=note,
        memory=memory,
        repository=repository if is_code else None,
    )
    return _with_no_baseline(suite) if suite.against is not None and not base else suite, making


def _place(suite: Suite, store: Path | None) -> str:
    """Tell apart suites of one name that share a store, in a way that holds in another clone."""
    folder = suite.folder.resolve()
    if store is None or store.resolve().parent == folder:
        return ""
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    with suppress(ValueError):  # Windows has no path from one drive to another
        folder = Path(os.path.relpath(folder, root or store.resolve().parent))
    is_outside = not (root and store.resolve().is_relative_to(root))
    return "" if folder == Path() and is_outside else ascii(folder.as_posix())


def _workspace(suite: Suite, keys: SystemKeys, place: str | None) -> Workspace:
    """A function's output keeps all its numbers. Any other keeps only the measures that the suite names."""
    is_reused = isinstance(keys, CodeSystem) and (keys.version or keys.files)
    read = suite.measures.keys() - _OF_A_MODEL if is_reused and not isinstance(keys, PythonSystem) else ()
    setup = keys.setup if isinstance(keys, LocalCode) else ()
    workspace = Workspace(
        suite=suite.name,
        folder=suite.folder,
        is_unbuilt=bool(setup),
        circumstances=None if place is None else {"place": place, "measures": sorted(read), "setup": setup},
    )
    return with_own_python(workspace) if setup else workspace


def _with_no_baseline(suite: Suite) -> Suite:
    """Keep the rules, floors and limits, and leave out all that compares."""
    criteria = [
        each.changed(margin="gate", method="score" if method_of(each).compares else each.method)
        for each in suite.criteria
    ]
    return suite.changed(
        baseline=None,
        method="score" if METHODS[suite.method].compares else suite.method,
        criteria=criteria
        or [{"name": "quality", "description": "Answers the input well.", "method": "score"}],
        checks=(),
        gate=suite.gate.changed(require=Gate().require),
        measures={name: measure.changed(margin=None) for name, measure in suite.measures.items()},
    )


@contextmanager
def remembering(store: Store, plan: Plan, making: Making) -> Iterator[None]:
    """Note what a run is compared with, and after it, what the working tree's code has written."""
    store.remember(making.note, json.dumps(making.memory))
    try:
        yield
    finally:
        system, repository = making.systems[-1], making.repository
        with suppress(InputError, StoreError):
            if repository and repository.at_head and not repository.is_still_at_head():
                forget_outputs(store, repository.at_head)  # it was edited during the run
            if repository:
                last = (
                    last_output(store, system.request(case).key) for case in plan.cases[:_SAMPLED_ANSWERS]
                )
                repository.note_what_was_written(
                    [system.output(each).text for each in last if isinstance(each, Reply)]
                )
                store.remember(making.note, json.dumps(making.memory))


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
            if name not in _OF_A_MODEL and not (name in (STEPS, TOOL_CALLS) and has_tools(model)):
                yield f"the {model.title} is a model, and has no `{name}`. It has: {', '.join(_OF_A_MODEL)}."
            elif name == "cost" and price_of_tokens(model, Tokens()) is None:
                yield f"`measures.cost` needs the price of the {model.title}. Give it a `price`."
