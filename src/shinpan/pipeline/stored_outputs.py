"""Cases with the outputs that the store holds, or with stand-ins for them. Nothing here runs a system."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest

from msgspec.structs import replace

from shinpan.calls import OUTPUT_EDITION, Failure, Outcome, Reply
from shinpan.cases import Case, Output, Trial, Turn
from shinpan.data.cases.output_reading import read_output
from shinpan.errors import InputError
from shinpan.pipeline.plan import Making
from shinpan.providers.secrets import MASK, masked_text, masked_value
from shinpan.store.database import Store
from shinpan.store.outputs import last_output, save_output
from shinpan.systems.system import System
from shinpan.trajectory import ASSISTANT, UnknownShape

Outcomes = Mapping[str, Sequence[Outcome | None]]  # of one case, by system and trial

_ABSENT = Failure("not_judged", "It has not been run on this case.")
_STAND_IN = "This stands for an output of about two hundred tokens, which is yet to be made. " * 10


def with_outcomes(case: Case, making: Making, outcomes: Outcomes) -> Case:
    made = {
        system.name: [_output(case, system, making, each) for each in outcomes[system.name]]
        for system in making.systems
    }
    return _with_made(case, made)


def with_last_outputs(case: Case, making: Making, store: Store | None) -> Case:
    last = {
        system.name: [last_output(store, request.key) for request in system.requests(case, making.trials)]
        for system in making.systems
    }
    return with_outcomes(case, making, last)


def as_last_sent(case: Case, making: Making, store: Store | None) -> Case:
    """Return the case with its values as text, if that is how its stored outputs were made.

    Earlier releases sent every value so. A run makes those outputs again, unless it is told to reuse them.
    """
    if not case.typed:
        return case
    for form in (case, replace(case, typed=())):
        with suppress(InputError):  # a template may need the types
            if any(last_output(store, system.request(form).key) for system in making.systems):
                return form
    return case


def standing_reply(system: System, making: Making, key: str, store: Store | None) -> Reply | None:
    """Return the stored output that a run would use. It is never a failure, or one that lost a secret."""
    outcome = last_output(store, key) if making.takes_stored(system) else None
    if not isinstance(outcome, Reply) or not system.is_current(outcome):
        return None
    was_masked = outcome.masked if outcome.edition else MASK in outcome.text  # earlier releases do not say
    return outcome if not was_masked and (making.reuse or outcome.made_from == system.made_from) else None


def keep_output(system: System, making: Making, key: str, outcome: Outcome, store: Store) -> None:
    """Save what a system answered, with its secrets masked."""
    kept = masked_value(outcome, making.secrets)
    if isinstance(kept, Reply):
        kept = replace(kept, masked=kept.text != outcome.text, made_from=system.made_from)
    save_output(store, key, system.series, kept)


def keep_as_a_baseline(
    system: System, making: Making, case: Case, trial: int, outcome: Outcome, store: Store
) -> None:
    """Save a clean working tree's output as its commit's too, where a later `--against` will look for it."""
    version = making.repository and making.repository.at_head
    if version and system.workspace and not system.workspace.commit and isinstance(outcome, Reply):
        request = replace(system.request(case), version=version, repeat=trial)
        keep_output(dataclasses.replace(system, series=version), making, request.key, outcome, store)


def with_stand_ins(case: Case, making: Making, store: Store | None) -> Case:
    """As it will be judged, for checks and forecasts: each output that is still to be made differs."""

    def output(system: System, key: str) -> Output | Failure:
        if reply := standing_reply(system, making, key, store):
            return _output(case, system, making, reply)
        if system.connect is None:
            return _output(case, system, making, Reply(text=_STAND_IN + key, edition=OUTPUT_EDITION))
        passages, turns = None if case.context else ("A passage.",), (Turn(ASSISTANT, _STAND_IN),)
        return Output(_STAND_IN + key, passages, retrieved=(), turns=turns)

    made = {
        system.name: [output(system, request.key) for request in system.requests(case, making.trials)]
        for system in making.systems
    }
    return _with_made(case, made)


def _output(case: Case, system: System, making: Making, outcome: Outcome | None) -> Output | Failure:
    if not isinstance(outcome, Reply):
        return masked_value(outcome or _ABSENT, making.secrets)
    try:
        output = read_output(
            system.output(outcome),
            case.messages,
            strip_thinking=making.strip_thinking,
            secrets=making.secrets,
        )
    except UnknownShape as error:
        return Failure("unreadable", masked_text(f"Its answer cannot be read: {error}.", making.secrets))
    return replace(output, masked=True) if outcome.masked else output


def _with_made(case: Case, made: Mapping[str, Sequence[Output | Failure]]) -> Case:
    trials = []
    for recorded, own in zip_longest(case.trials, zip(*made.values(), strict=True)):
        earlier, by_system = recorded or Trial({}), dict(zip(made, own or (), strict=False))
        outputs = {name: each for name, each in by_system.items() if isinstance(each, Output)}
        faults = {name: each for name, each in by_system.items() if isinstance(each, Failure)}
        trials.append(Trial({**earlier.outputs, **outputs}, {**(earlier.faults or {}), **faults} or None))
    return case.with_trials(trials)
