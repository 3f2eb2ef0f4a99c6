"""`history`, `report`, `export` and `show`: what earlier runs left in a store."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from shinpan.analysis.changes import RunValues, changes_between, run_values
from shinpan.commands.arguments import suite_of
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import CHECK, Judgments
from shinpan.methods.registry import computed_judgments, methods_with_items
from shinpan.providers.secrets import masked_value, secrets_in_environment
from shinpan.reports.exports import (
    HISTORY_FILE,
    REPORT_FILES,
    export_judgments,
    export_labels,
    write_history,
    write_reports,
)
from shinpan.reports.preview import Transcript
from shinpan.result import RunChange
from shinpan.run_record import History, RunEntry, RunRecord
from shinpan.runner.live_systems import live_systems, secrets_in
from shinpan.runner.overwriting import (
    inputs_of,
    prepare_folder,
    refuse_overwriting,
    refuse_replacing_all_but_exports,
)
from shinpan.runner.plan import saved_store, store_path
from shinpan.runner.planning import check_models, plan_from_store, plan_of, with_outputs_only
from shinpan.runner.questions import stored_exchanges, stored_judgments
from shinpan.runner.saved_runs import RunName, find_run, pin_of, with_secrets_masked
from shinpan.runner.session import Session
from shinpan.store import Store, last_output, list_runs, load_run
from shinpan.suite.load import SuiteSource
from shinpan.suite.schema import Suite
from shinpan.text import Language
from shinpan.text_file import FilePath
from shinpan.tuning.fine_tuning import Training, training_chats


def history(
    suite: SuiteSource | None = None,
    *,
    store: FilePath | None = None,
    last: int = 20,
    language: Language | None = None,
    out: FilePath | None = None,
) -> History:
    """Return a suite's last runs, the oldest first, and how each figure changed from one to the next.

    Args:
        suite: As in `run`. With none, the runs of every suite in the store.
        store: As in `run`.
        last: How many runs.
        language: Of the page. By default the suite's.
        out: A folder for the page, `history.html`.
    """
    loaded = None if suite is None else suite_of(suite)
    with saved_store(store_path(loaded, store)) as opened:
        runs = _runs_of(loaded, opened)[-max(last, 1) :]
        pinned = pin_of(loaded, opened) if loaded else None
        found = History(runs=tuple(runs), changes=tuple(_changes(runs, opened)), pinned=pinned)
    found = masked_value(found, secrets_in(loaded) if loaded else frozenset(secrets_in_environment()))
    if out:
        prepare_folder(out, [HISTORY_FILE], inputs_of(loaded, store))
        write_history(found, Path(out), language or (loaded.language if loaded else "en"))
    return found


def report(
    suite: Suite | None,
    store: FilePath | None,
    number: RunName | None,
    language: Language | None,
    out: Path | None,
    arguments: str | None,
) -> RunRecord:
    """Return a past run, and write its reports again. `arguments` name its suite in suggested commands."""
    record = past_run(suite, store, number)
    rules = record.rules.changed(language=language) if language else record.rules
    record = replace(record, rules=rules, origin=replace(record.origin, arguments=arguments))
    if out:
        prepare_folder(out, REPORT_FILES, inputs_of(suite, store))
        write_reports(record, out)
    return record


def export(
    suite: Suite | None,
    store: FilePath | None,
    number: RunName | None,
    what: Literal["judgments", "labels", "training"],
    path: Path,
) -> Judgments | Training:
    """Write a run's judgments, the labels, or chats for fine-tuning, and return what was written."""
    refuse_overwriting([path], inputs_of(suite, store))
    if suite is None:
        refuse_replacing_all_but_exports(path)
    if what == "judgments":
        export_judgments(record := past_run(suite, store, number), path)
        return record.judgments
    if what == "labels":
        source = plan_from_store(suite, store) if suite and number is None else past_run(suite, store, number)
        export_labels(labels := _some_labels(source.labels), path)
        return labels
    if suite is None or number is not None:
        raise InputError(
            "--what training takes its prompts and labels from a suite as it is now. Name one, and no --run."
        )
    return _export_training(suite, store, path)


def show(suite: Suite, case_id: str | None, store: FilePath | None = None) -> Transcript:
    """Return what each system and judge is sent about a case, and what it answered."""
    check_models(plan_of(suite), calling=False)
    plan = plan_from_store(suite, store, labelled=False)
    cases = {case.id: case for case in plan.cases}
    case_id = case_id or next(iter(cases))
    if case_id not in cases:
        raise InputError(f"No case has the id '{case_id}'. {choices_hint(case_id, cases, shown=8)}")
    case, systems = cases[case_id], []
    with Session.preview(plan) as session:
        if suite.systems_to_run:
            _, live = live_systems(suite, plan.store, session.store, to_run=False)
            for system in live.systems:
                requests = system.requests(case, live.trials)
                systems.append((system, [(each, last_output(session.store, each.key)) for each in requests]))
        judges = [
            (judge.name, list(stored_exchanges(plan.judging, judge, [case], session.store)))
            for judge in session.judges
        ]
        rows = [
            row
            for each in session.judges
            for row in stored_judgments(plan.judging, each, case, session.store)
        ]
    rows += computed_judgments(plan.judging, case)
    checks = [row for row in rows if row.method == CHECK]
    checklists = [row for row in rows if row.method in methods_with_items()]
    return Transcript(case, systems, checks, judges, secrets_in(suite), checklists, plan.rules.baseline)


def past_run(suite: Suite | None, store: FilePath | None, number: RunName | None) -> RunRecord:
    """Return a saved run, by default the latest, with every secret that is known today masked in it."""
    with saved_store(store_path(suite, store)) as opened:
        name = suite.name if suite else None
        record = load_run(opened, None if number is None else find_run(opened, suite, number), name)
    return with_secrets_masked(record, secrets_in(suite) if suite else frozenset(secrets_in_environment()))


def _runs_of(suite: Suite | None, store: Store) -> list[RunEntry]:
    runs = list_runs(store)
    if not runs:
        raise InputError(f"The store {store.file} holds no finished run. `shinpan run` adds one.")
    own = [run for run in runs if suite is None or run.name == suite.name]
    if suite and not own:
        names = dict.fromkeys(run.name for run in runs)
        raise InputError(
            f"The store {store.file} holds no run of '{suite.name}'. {choices_hint(suite.name, names)}"
        )
    return own


def _changes(runs: Sequence[RunEntry], store: Store) -> Iterator[RunChange]:
    """Yield the changes from each usable run to its suite's next, with one whole run in memory at a time."""
    usable = [run for run in runs if run.result.decision != "invalid"]
    counts, last = Counter(run.name for run in usable), dict[str, RunValues]()
    for run in (run for run in usable if counts[run.name] > 1):
        values = run_values(load_run(store, run.id))
        yield from changes_between(last[run.name], values) if run.name in last else ()
        last[run.name] = values


def _some_labels(labels: Judgments | None) -> Judgments:
    if labels is None or labels.is_empty():
        raise InputError(
            "There are no human labels to export. Add some with `shinpan review` or the suite's `labels`, "
            "and name the suite here."
        )
    return labels


def _export_training(suite: Suite, store: FilePath | None, path: Path) -> Training:
    if path.suffix.lower() != ".jsonl":
        raise InputError(f"{path}: fine-tuning data is JSON Lines. End the name in .jsonl.")
    plan = plan_from_store(suite, store)
    labels = _some_labels(plan.labels)
    training = training_chats(with_outputs_only(plan), labels)
    if not training.chats:
        raise InputError(
            "No label is a whole answer to one of this suite's prompts. Fine-tuning needs whole-number "
            "scores for `score`, preferences for `pairwise`, or for `errors` each error's span, issue_type, "
            "syntactic_label and severity."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.Encoder().encode_lines({"messages": chat} for chat in training.chats))
    return training
