"""A suite's human labels as they stand today: its own, and those from `shinpan review`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import msgspec
import polars as pl

from shinpan.calls import digest
from shinpan.cases import Case, label_hash
from shinpan.data.labels.label_reader import Labels, read_labels, without_copies
from shinpan.data.spellings import typo_warnings, with_one_spelling
from shinpan.judgments import Judgments
from shinpan.messages import message
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.label_questions import current_setup, rescored
from shinpan.pipeline.resolve.learned_labels import without_learned
from shinpan.store.database import Store
from shinpan.store.runs import list_runs, load_run
from shinpan.store.saved_labels import load_labels
from shinpan.suite.keys import Suite
from shinpan.suite.systems import BASE
from shinpan.text import Text


def labels_for(
    suite: Suite, plan: Plan, store: Store | None, *, remember: bool = False
) -> tuple[Judgments | None, list[Text]]:
    """The labels of the plan's cases, without the stale ones; and warnings."""
    read = list(_read(suite, plan, store))
    if not read or plan.rules.stop_early:
        return None, [message("runs.labels_unused")] if read else []
    warnings = [warning for each in read for warning in each.warnings]
    table = pl.concat([each.table for each in read], how="diagonal")
    if len(read) > 1:
        warnings += typo_warnings(table, {"rater": ()})
        table, of_copies = without_copies(with_one_spelling(table, "judge"))
        warnings += of_copies
    if suite.systems_to_run:
        table, of_outputs = _about_these_outputs(table, suite, plan, store, remember=remember)
        warnings += of_outputs
    labels, of_rubrics = without_learned(rescored(table, plan), plan.rules.criteria, plan.cases)
    return labels, list(dict.fromkeys([*warnings, *of_rubrics]))


def _about_these_outputs(
    labels: Judgments, suite: Suite, plan: Plan, store: Store | None, *, remember: bool
) -> tuple[Judgments, list[Text]]:
    """A label with no hash would pass for one of any later output, and so cancel the loss that a judge sees.

    So the store notes, when it first meets a set of labels, the outputs of the run before.
    """
    systems = pl.concat_list("system", "system_a", "system_b").list.drop_nulls().list.sort()
    is_of_a_run = systems.list.set_intersection([*suite.systems_to_run, BASE]).list.len() > 0
    is_unsure = pl.col("hash").is_null() & is_of_a_run
    unsure = labels.filter(is_unsure).select("id", systems, "criterion", "judge", "score", "winner")
    if unsure.is_empty():
        return labels, []
    subjects = [(id, *names) for id, names, *_ in unsure.iter_rows()]
    now, note = (
        _hashes(subjects, plan.cases),
        f"labelled:{digest(plan.name, sorted(map(str, unsure.rows())))}",
    )
    noted = store and store.recall(note)
    if noted:
        then = msgspec.json.decode(noted, type=dict[str, str])
    else:
        has_run = store and any(run.name == plan.name for run in list_runs(store))
        then = _hashes(subjects, load_run(store, name=plan.name).cases if store and has_run else ())
    then = now | then
    if store and remember:
        store.remember(note, msgspec.json.encode(then).decode())
    holds = iter(then.get(key) == now.get(key) for key in map(digest, subjects))
    kept = labels.filter([not each or next(holds) for each in labels.select(is_unsure).to_series()])
    counts = {"outdated": len(labels) - len(kept), "assumed": len(kept.filter(is_unsure))}
    return kept, [message(f"runs.labels_{key}", count=count) for key, count in counts.items() if count]


def _hashes(subjects: Sequence[tuple[str, ...]], cases: Sequence[Case]) -> dict[str, str]:
    """Of each subject, an id and its systems, for which there are outputs."""
    by_id = {case.id: case for case in cases}
    return {
        digest((id, *systems)): label_hash(by_id[id], *systems)
        for id, *systems in subjects
        if id in by_id and by_id[id].outputs.keys() >= set(systems)
    }


def _read(suite: Suite, plan: Plan, store: Store | None) -> Iterator[Labels]:
    setup = current_setup(plan, store)
    systems = sorted(plan.judging.systems, key=lambda system: system != plan.rules.baseline)
    read = partial(read_labels, cases=plan.cases, systems=systems, scales=setup.scales)
    if suite.labels is not None:
        yield read(suite.labels, case_file=suite, notes=suite.notes, setup=setup)
    # A rater's places count through the verdicts that are stored beside them.
    if store is not None and len(reviewed := load_labels(store, plan.name).filter(pl.col("kind") != "rank")):
        yield read(reviewed, setup=replace(setup, from_store=True))
