"""A suite's systems made ready to run, with the one at a git ref among them. Nothing is run here."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from shinpan.errors import InputError
from shinpan.providers.secrets import secrets_in_environment
from shinpan.providers.spec import secrets_of
from shinpan.runner.plan import MODEL_MEASURES, LiveSystems
from shinpan.runner.saved_runs import place_of
from shinpan.store import Store, store_file
from shinpan.suite.models import (
    BASE,
    CodeSystem,
    LocalCode,
    ModelSystem,
    PythonSystem,
    SystemKeys,
    UrlSystem,
)
from shinpan.suite.schema import Suite
from shinpan.systems.baseline import Baseline, baseline_at
from shinpan.systems.checkout import with_own_python
from shinpan.systems.code import bind_system, secrets_of_url
from shinpan.systems.system import Workspace, folders_to_root, secrets_in_settings
from shinpan.systems.versions import version_of
from shinpan.systems.working_tree import Memory, candidate_preparation, read_working_tree


def live_systems(
    suite: Suite, path: Path | None, store: Store, *, to_run: bool, reuse: bool = False
) -> tuple[Suite, LiveSystems]:
    """Return the suite as it can be run, and its systems. `path` is where the store is, or will be.

    Unless they are `to_run`, the baseline is the one that the suite's last run had.
    """
    if reuse and suite.gates_latency:
        raise InputError(
            "--reuse-outputs cannot go with a gate on `latency`, since an earlier latency says nothing of "
            "today's. Leave out one of the two."
        )
    place = place_of(suite, path)
    note = f"systems:{place}:{suite.name}"
    memory: Memory = json.loads(store.recall(note) or "{}")
    is_old = not to_run and not memory  # release 0.2.0 made the last run, if there was one
    if not to_run and len(suite.systems_to_run) == 1:
        commit = store.recall(f"against:{suite.name}") if is_old else memory.get("commit")
        suite = suite.changed(against=commit, baseline=BASE) if commit else suite
    wanted, base, repository = suite.systems_to_run, Baseline(), None
    workspaces = {name: _workspace(suite, keys, None if is_old else place) for name, keys in wanted.items()}
    name, keys = next(iter(wanted.items()))
    is_code = isinstance(keys, LocalCode) and not callable(getattr(keys, "python", None))
    if suite.against is not None:
        repository = read_working_tree(suite, workspaces[name], memory, path and store_file(path))
        base = baseline_at(repository, suite.against, to_run=to_run)
        # Nobody raises a version for a pull request.
        wanted = {name: keys.changed(version=None) if isinstance(keys, CodeSystem) else keys}
    elif suite.needs_a_ref and is_code and to_run:
        with suppress(InputError):  # it is in no repository
            repository = read_working_tree(suite, workspaces[name], memory, path and store_file(path))
    if to_run:
        memory |= {"commit": base.commit, "version": base.version, "given": base.given}
    if repository and not is_old:
        prepare = (
            candidate_preparation(repository, keys, base.commit)
            if isinstance(keys, LocalCode) and to_run
            else None
        )
        circumstances = {**(workspaces[name].circumstances or {}), "given": memory.get("given")}
        workspaces[name] = replace(workspaces[name], prepare=prepare, circumstances=circumstances)
    own = [bind_system(name, keys, workspaces[name], suite) for name, keys in wanted.items()]
    systems = (*([base.system] if base.system else []), *own)
    live = LiveSystems(
        systems=systems,
        versions={each.name: version_of(each, suite.folder) for each in systems if to_run},
        user=suite.user,
        trials=suite.trials,
        strip_thinking=suite.strip_thinking,
        reuse=reuse,
        is_timed=suite.gates_latency,
        secrets=secrets_in(suite),
        commit=base.commit if base.system else None,
        note=note,
        memory=memory,
        repository=repository if is_code else None,
    )
    return suite, live


def secrets_in(suite: Suite) -> frozenset[str]:
    """Return the secrets of the environment and of .env files, and those that judges and systems are sent."""
    systems = suite.systems_to_run.values()
    prompted = (each for each in systems if isinstance(each, ModelSystem))
    models = (*suite.judges, *filter(None, [suite.user]), *prompted)
    urls = (each for each in systems if isinstance(each, UrlSystem))
    settings = (
        (file for each in folders_to_root(suite.folder) for file in each.glob(".env*")) if systems else ()
    )
    around = [*secrets_in_environment(), *secrets_in_settings(settings)]
    return frozenset(around).union(*map(secrets_of, models), *map(secrets_of_url, urls))


def _workspace(suite: Suite, keys: SystemKeys, place: str | None) -> Workspace:
    # A function's output keeps all its numbers. Any other keeps only the measures that the suite names.
    is_reused = isinstance(keys, CodeSystem) and (keys.version or keys.files)
    read = suite.measures.keys() - MODEL_MEASURES if is_reused and not isinstance(keys, PythonSystem) else ()
    setup = keys.setup if isinstance(keys, LocalCode) else ()
    workspace = Workspace(
        suite=suite.name,
        folder=suite.folder,
        is_unbuilt=bool(setup),
        circumstances=None if place is None else {"place": place, "measures": sorted(read), "setup": setup},
    )
    return with_own_python(workspace) if setup else workspace
