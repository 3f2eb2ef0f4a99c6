"""Putting a saved run's outputs beside other outputs of the same cases, for a pin or for `compare`."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from msgspec import structs

from shinpan.cases import Case, Output, Trial
from shinpan.data.cases import CasesRead
from shinpan.data.transcripts import read_judged_output
from shinpan.messages import message
from shinpan.runner.saved_runs import SavedSystem
from shinpan.suite.schema import Suite
from shinpan.systems.system import System
from shinpan.text import fold


@dataclass(frozen=True, repr=False)
class Joined:
    """Cases that have a saved run's outputs as their baseline's."""

    read: CasesRead
    unshared: tuple[str, ...] = ()  # the ids of those that the baseline lacks
    left_out: int = 0  # those, and the cases that only the baseline has


def saved_cases(saved: SavedSystem, called: str, suite: Suite, today: CasesRead) -> CasesRead:
    """Return the cases that a saved system answered. One that the suite still has takes today's reference."""
    answered, facts = _answered(saved, called), saved.record.facts
    current = _Matcher(today.cases, suite, today.given)
    matches = [current.match(case) for case in answered]
    cases = [
        _with_outputs(structs.replace(now.of_systems(()), id=case.id), case, suite) if now else case
        for case, now in zip(answered, matches, strict=True)
    ]
    seen = {now.id for now in matches if now}
    unseen = [case for case in today.cases if case.id not in seen and suite.paired]
    return CasesRead(
        tuple(cases),
        warnings=(message("runs.not_in_the_runs", count=len(unseen), system=called),) if unseen else (),
        left_out=saved.lacking,
        must_pass_left_out=max(facts.must_pass - sum(case.must_pass for case in answered), 0),
        given=today.given,
        own_left_out=sum(not case.model_origin for case in unseen),
    )


def with_baseline(
    read: CasesRead, saved: SavedSystem, called: str, suite: Suite, model: System | None = None
) -> Joined:
    """Give each case the saved system's outputs. With its `model`, only where that would be sent the same."""
    answered = _answered(saved, called)
    if not suite.paired:
        ids = {case.id for case in read.cases}
        own = (
            structs.replace(each, id=f"{called}/{each.id}") if each.id in ids else each for each in answered
        )
        return Joined(replace(read, cases=(*own, *read.cases)))
    earlier, cases, unshared, used = _Matcher(answered, suite, read.given), [], [], set()
    for case in read.cases:
        then = earlier.match(case)
        if then and not (model and _is_sent_otherwise(model, then, case)):
            cases.append(_with_outputs(case, then, suite))
            used.add(then.id)
        else:
            cases.append(case)
            unshared.append(case.id)
    gone = {case.id for case in answered} - used - set(unshared)
    return Joined(replace(read, cases=tuple(cases)), tuple(unshared), len(unshared) + len(gone))


class _Matcher:
    """Finds the case that a system was asked the same in: by its id, or else by an input that is unique."""

    def __init__(self, cases: Sequence[Case], suite: Suite, given: Collection[str]) -> None:
        counts = Counter(case.input for case in cases)
        self._by_id = {case.id: case for case in cases}
        self._by_input = {case.input: case for case in cases if counts[case.input] == 1}
        self._columns = {each for each in given if fold(each) not in suite.items_columns}
        self._columns -= _expected_columns(suite)
        self._is_context_given = bool(suite.systems_to_run)  # beside a recorded output, it is the system's

    def match(self, case: Case) -> Case | None:
        found = (self._by_id.get(case.id), self._by_input.get(case.input))
        return next((each for each in found if each and self._is_same(each, case)), None)

    def _is_same(self, one: Case, other: Case) -> bool:
        shared = self._columns & one.columns.keys() & other.columns.keys()
        return (
            one.input == other.input
            and (one.context == other.context or not self._is_context_given)
            and all(one.columns[name] == other.columns[name] for name in shared)
        )


def _is_sent_otherwise(model: System, then: Case, now: Case) -> bool:
    return then.columns != now.columns and model.request(then).key != model.request(now).key


def _expected_columns(suite: Suite) -> set[str]:
    checks = (*suite.checks, *(each.check for each in suite.criteria if each.check))
    return {column for check in checks for column in check.columns.values()}


def _answered(saved: SavedSystem, called: str) -> list[Case]:
    """Return the cases that the system answered or failed on, with only its outputs, under its new name."""
    system, cases = saved.system, []
    for case in filter(saved.has_answered, saved.record.cases):
        trials = [
            Trial({called: _read_again(trial.outputs[system])})
            if system in trial.outputs
            else Trial({}, {called: (trial.faults or {})[system]})
            for trial in case.trials
            if system in trial.systems
        ]
        cases.append(case.with_trials(trials))
    return cases


def _read_again(output: Output) -> Output:
    """Give a chat that the first release kept as JSON the transcript that a judge sees today."""
    return output if output.turns or output.written else read_judged_output(output)


def _with_outputs(case: Case, saved: Case, suite: Suite) -> Case:
    """Add a saved case's outputs to another. What its row said of a recorded output goes with the output."""
    cells = {} if suite.systems_to_run or saved.columns == case.columns else _own_cells(saved, case, suite)

    def own(output: Output) -> Output:
        differs = output.passages is None and saved.context != case.context
        passages = saved.context if differs else output.passages
        return structs.replace(output, passages=passages, columns={**cells, **(output.columns or {})} or None)

    def joined(first: Trial, second: Trial) -> Trial:
        outputs = {name: own(output) for name, output in first.outputs.items()}
        return Trial({**outputs, **second.outputs}, {**(first.faults or {}), **(second.faults or {})} or None)

    pairs: Iterable[tuple[Trial, Trial]] = zip_longest(saved.trials, case.trials, fillvalue=Trial({}))
    return case.with_trials(joined(*pair) for pair in pairs)


def _own_cells(saved: Case, case: Case, suite: Suite) -> dict[str, str]:
    expected, of_the_case = _expected_columns(suite), {saved.reference, saved.guide, saved.task, saved.group}
    return {
        name: cell
        for name, cell in saved.columns.items()
        if case.columns.get(name) != cell and name not in expected and cell not in of_the_case
    }
