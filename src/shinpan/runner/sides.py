"""What a plan sets side by side: the suite's own systems, a git ref's, a pinned run's, or two saved runs'."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl
from msgspec import structs

from shinpan.cases import systems_of
from shinpan.data.cases import CasesRead, load_cases
from shinpan.errors import InputError
from shinpan.judgments import Judgments, judgments_table
from shinpan.messages import listed, message
from shinpan.methods.registry import METHODS, method_of
from shinpan.reports.words import run_title
from shinpan.result import ComparedRuns, RunSystem
from shinpan.run_record import SystemVersion, Unapplied
from shinpan.runner.plan import LiveSystems
from shinpan.runner.saved_outputs import Joined, saved_cases, with_baseline
from shinpan.runner.saved_runs import RunName, SavedSystem, find_system, pinned_baseline
from shinpan.store import Store
from shinpan.suite.schema import Gate, Suite
from shinpan.suite.validate import methods_in
from shinpan.text import Text

_MOST_UNSHARED = 0.5  # of a candidate's cases, for a pass


@dataclass(frozen=True, repr=False)
class Sides:
    """A suite's cases and systems. Its `baseline` is settled, wherever that comes from."""

    suite: Suite
    read: CasesRead
    live: LiveSystems | None = None
    samples: bool = False  # a system may answer differently each time
    compared_runs: ComparedRuns | None = None
    saved_versions: Mapping[str, SystemVersion] = field(default_factory=dict)
    unshared: tuple[str, ...] = ()
    unapplied: Unapplied | None = None
    source: Suite | None = None  # as it was written, which says how its files are read


def sides_of_run(
    suite: Suite, path: Path | None, store: Store, *, to_run: bool, reuse: bool = False
) -> Sides:
    """Return the sides of a suite's next run or, unless it is `to_run`, those that its last run had."""
    pinned, whole, live = pinned_baseline(suite, store, to_run=to_run), suite, None
    if pinned:  # it takes the place of the suite's own baseline
        systems = {name: entry for name, entry in suite.systems.items() if name != suite.baseline}
        suite = suite.changed(systems=systems)
    if suite.systems_to_run:
        from shinpan.runner.live_systems import live_systems

        suite, live = live_systems(suite, path, store, to_run=to_run, reuse=reuse)
        suite = _with_no_baseline(suite) if suite.against is not None and not live.commit else suite
    read = load_cases(whole, whole.measures, whole.language)
    samples = any(each.connect or each.model.temperature != 0 for each in (live.systems if live else ()))
    samples |= bool(live and live.user)
    sides = Sides(suite, read, live, samples, source=whole)
    return _against_pin(sides, pinned) if pinned else sides


def sides_of_comparison(
    suite: Suite, store: Store, baseline: RunName, candidate: RunName, file_labels: Judgments | None
) -> Sides:
    """Return two saved runs' systems. `file_labels` are those of the suite's `labels`, as they stand."""
    old, new = (find_system(store, suite, each) for each in (baseline, candidate))
    if (old.number, old.system) == (new.number, new.system):
        raise InputError(f"Both sides are run {old.number}. Name two runs, the baseline first.")
    first, second = _described(old, new)
    own = saved_cases(new, second.called, suite, load_cases(suite, suite.measures, suite.language))
    joined = with_baseline(own, old, first.called, suite)
    labels = _labels_of_files(old, new, file_labels) if suite.labels is not None else ()
    source = suite
    suite = suite.changed(systems={}, against=None, models={}, labels=labels if len(labels) else None)
    is_cut_short = bool((new.record.facts.cut_short or new.record.facts.broken) and new.lacking)
    sides = Sides(suite, own, samples=new.record.facts.samples, unapplied="cases" if is_cut_short else None)
    sides = _against_saved(
        replace(sides, source=source), old, first, joined, is_timed_beside=old.number == new.number
    )
    versions = {**sides.saved_versions, **({second.called: new.version} if new.version else {})}
    assert sides.compared_runs
    runs = structs.replace(sides.compared_runs, candidate=second)
    return replace(sides, compared_runs=runs, saved_versions=versions)


def as_lone_system(sides: Sides, *, is_named: bool) -> Sides:
    """Refuse to run one system where the gate compares. A named run is made, to be compared later."""
    suite, live = sides.suite, sides.live
    if live is None or len({*systems_of(sides.read.cases), *(each.name for each in live.systems)}) > 1:
        return sides
    compares = any(METHODS[name].compares for name in methods_in(suite))
    has_margins = any(measure.margin is not None for measure in suite.measures.values())
    has_margins |= any(criterion.has_own_margin for criterion in suite.criteria)
    if not (suite.baseline or compares or has_margins or suite.gate.require == "improvement"):
        return sides
    if not is_named:
        raise InputError(
            f"The suite '{suite.name}' runs one system, and needs a baseline to compare it with. "
            "Add --against with a git ref, as in --against main, or name another under `systems`. "
            "To make a run that you can compare or pin later, add --name."
        )
    return replace(sides, suite=_with_no_baseline(suite), unapplied="baseline")


def _against_pin(sides: Sides, pinned: SavedSystem) -> Sides:
    """Make the pinned system the baseline. A model is run again on whatever it lacks."""
    suite, live, cases = sides.suite, sides.live, sides.read.cases
    recorded = [name for name in systems_of(cases) if name != suite.baseline]
    if suite.baseline:
        cases = tuple(case.of_systems(recorded) for case in cases)
        cases = cases if suite.paired else tuple(case for case in cases if systems_of([case]))
    read, described = replace(sides.read, cases=cases), pinned.described(*recorded, *suite.systems)
    model = None
    if live:
        from shinpan.systems.versions import saved_model

        model = saved_model(described.called, pinned.version, cases)
    joined = with_baseline(read, pinned, described.called, suite, model)
    if is_run_again := bool(live and model and (joined.unshared or live.is_timed)):
        assert live and model
        live, joined = replace(live, systems=(model, *live.systems)), Joined(read)
    sides = replace(sides, live=live, read=read)
    return _against_saved(sides, pinned, described, joined, is_timed_beside=is_run_again)


def _against_saved(
    sides: Sides, saved: SavedSystem, described: RunSystem, joined: Joined, *, is_timed_beside: bool
) -> Sides:
    suite, read, title = sides.suite, joined.read, run_title(described.run, described.name)
    if len(joined.unshared) == len(read.cases):
        if any(case.users_part for case in (*read.cases, *saved.record.cases)):
            raise InputError(
                f"No case has the same input and the same user as in {title.en}, so nothing can be compared "
                "with it. Conversations compare only with the same `turns`, or the same `goal` and `user`. "
                "Choose another run, or undo a pin with `shinpan pin --clear`."
            )
        raise InputError(
            f"No case has the same input as in {title.en}, so nothing can be compared with it. Choose "
            "another run, or undo a pin with `shinpan pin --clear`. Different samples of cases, such as two "
            "weeks of logs, need `paired: false`."
        )
    if joined.unshared:
        read = replace(read, warnings=(*read.warnings, _left_out(joined.unshared, title)))
    is_timed_apart = not is_timed_beside and (saved.version is not None or saved.record.facts.samples)
    is_mostly_unshared = len(joined.unshared) > _MOST_UNSHARED * len(read.cases)
    measures, unapplied = dict(suite.measures), "cases" if is_mostly_unshared else sides.unapplied
    if is_timed_apart and "latency" in measures and measures["latency"].margin is not None:
        measures["latency"], unapplied = measures["latency"].changed(margin=None), "latency"
    models = {name: model for name, model in suite.models.items() if name != suite.baseline}
    return replace(
        sides,
        suite=suite.changed(baseline=described.called, models=models, measures=measures),
        read=read,
        samples=sides.samples or saved.record.facts.samples,
        compared_runs=ComparedRuns(
            baseline=described, candidate=None, left_out=joined.left_out, timed_apart=is_timed_apart
        ),
        saved_versions={described.called: saved.version} if saved.version else {},
        unshared=joined.unshared,
        unapplied=unapplied,
    )


def _described(old: SavedSystem, new: SavedSystem) -> tuple[RunSystem, RunSystem]:
    """Call the two sides by their runs or, where they are of one run, as that run called them."""
    if old.number == new.number:
        first, second = (structs.replace(each.described(), called=each.system) for each in (old, new))
        return first, second
    shared_name = old.record.origin.name if old.record.origin.name == new.record.origin.name else None
    first = old.described(shared_name)
    return first, new.described(shared_name, first.called)


def _labels_of_files(old: SavedSystem, new: SavedSystem, today: Judgments | None) -> Judgments:
    """Return the labels that a file gave either run, or gives today, each tied to the outputs it is about.

    The file itself goes by the systems' names, which a comparison does not keep. Labels from `review` are
    read from the store, where one may have been taken back since.
    """
    is_of_a_file = pl.col("details").str.json_path_match("$.ticket").is_null()
    used = (each.record.labels.filter(is_of_a_file) for each in (old, new) if each.record.labels is not None)
    tied = pl.concat([judgments_table([]), *used, *([] if today is None else [today])]).drop_nulls("hash")
    subject = ("judge", "id", "kind", "criterion", "system", "system_a", "system_b", "repeat", "hash")
    return tied.unique(subject, keep="last", maintain_order=True)


def _left_out(ids: Sequence[str], title: Text) -> Text:
    return message("runs.unshared", count=len(ids), run=title, ids=listed(ids))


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
