"""`history`, `report`, `export` and `show`: what earlier runs left in a store."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import polars as pl
from msgspec import structs

from shinpan.analysis.changes import RunChange, RunValues, changes_between, run_values
from shinpan.calls import Reply
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import CHECK, OVERALL, Judgment, Judgments, meaning_of_overall
from shinpan.methods.registry import METHODS, computed_judgments, method_of
from shinpan.methods.spec import Method, Question, Unreadable
from shinpan.providers.secrets import masked_text, masked_value, secrets_in_environment
from shinpan.reports.blocks import grouped
from shinpan.reports.preview import Transcript
from shinpan.result import Result
from shinpan.run_record import RunRecord
from shinpan.runner.outputs import making_of, secrets_in
from shinpan.runner.overwriting import inputs_of, refuse_overwriting
from shinpan.runner.planning import (
    check_judges,
    plan_of,
    resolve,
    store_if_any,
    store_path,
    with_outputs_only,
)
from shinpan.runner.questions import (
    case_exchanges,
    questions_for,
    with_function_ids,
    with_saved_steps,
)
from shinpan.store import RunEntry, Store, last_output, list_runs, load_run
from shinpan.suite.models import Judge
from shinpan.suite.schema import Criterion, Suite
from shinpan.text_file import FilePath

# `history`, `report` and `export`: finding what earlier runs left in a store.


def _existing_store(suite: Suite | None, store: FilePath | None) -> Store:
    path = store_path(suite, store) if suite else Path(store or ".shinpan")
    if not path.exists():
        raise InputError(
            f"There is no store at {path}. Name the suite whose runs you want, or its store with --store. "
            "`shinpan run` makes one."
        )
    return Store(path)


def past_runs(suite: Suite | None, store: FilePath | None) -> list[RunEntry]:
    """The suite's runs, or with no suite all those in the store; oldest first."""
    with _existing_store(suite, store) as opened:
        runs = list_runs(opened)
    if not runs:
        raise InputError(f"The store {opened.file} holds no finished run. `shinpan run` adds one.")
    own = [run for run in runs if suite is None or run.name == suite.name]
    if suite and not own:
        names = dict.fromkeys(run.name for run in runs)
        raise InputError(
            f"The store {opened.file} holds no run of '{suite.name}'. {choices_hint(suite.name, names)}"
        )
    return own


def past_changes(runs: Sequence[RunEntry], suite: Suite | None, store: FilePath | None) -> list[RunChange]:
    """From each usable run to its suite's next. One run is in memory at a time, beside each suite's last."""
    changes: list[RunChange] = []
    usable = [run for run in runs if run.result.decision != "invalid"]
    counts, last = Counter(run.name for run in usable), dict[str, RunValues]()
    with _existing_store(suite, store) as opened:
        for run in (run for run in usable if counts[run.name] > 1):
            values = run_values(run.id, load_run(opened, run.id))
            changes += changes_between(last[run.name], values) if run.name in last else ()
            last[run.name] = values
    return changes


def past_run(suite: Suite | None, store: FilePath | None, run_id: int | None) -> RunRecord:
    with _existing_store(suite, store) as opened:
        record = load_run(opened, run_id, suite.name if suite else None)
    return _masked(record, secrets_in(suite) if suite else frozenset(secrets_in_environment()))


def _masked(record: RunRecord, secrets: frozenset[str]) -> RunRecord:
    """Earlier releases kept some replies and errors as they came, with a key in them."""
    written = pl.col("reason", "details").map_elements(lambda text: masked_text(text, secrets), pl.String)
    result = masked_text(msgspec.json.encode(record.result).decode(), secrets)
    return replace(
        record,
        judgments=record.judgments.with_columns(written),
        cases=masked_value(record.cases, secrets),
        result=msgspec.json.decode(result, type=Result),
    )


def past_labels(suite: Suite | None, store: FilePath | None, run_id: int | None) -> pl.DataFrame:
    """A suite's labels as they are now, or else those that a run used."""
    if suite and run_id is None:
        labels = resolve(suite, store_path(suite, store)).labels
    else:
        labels = past_run(suite, store, run_id).labels
    if labels is None or labels.is_empty():
        raise InputError(
            "There are no human labels to export. Add some with `shinpan review` or the suite's `labels`, "
            "and name the suite here."
        )
    return labels


# Labelled cases as chats for fine-tuning a judge: the real prompt, then a person's answer.

Answers = Mapping[str, Judgment]  # one rater's labels of what one question shows, by criterion


@dataclass(frozen=True)
class Training:
    chats: list[list[dict[str, str]]]
    one_call: bool  # the tuned judge sees the same prompts only with this setting, and `reasons: false`


def export_training(suite: Suite, path: Path, store: FilePath | None = None) -> Training:
    if path.suffix.lower() != ".jsonl":
        raise InputError(f"{path}: fine-tuning data is JSON Lines. End the name in .jsonl.")
    refuse_overwriting([path], inputs_of(suite, store))
    training = training_chats(suite, store)
    if not training.chats:
        raise InputError(
            "No label is a whole answer to one of this suite's prompts. Fine-tuning needs whole-number "
            "scores for `score`, preferences for `pairwise`, or for `errors` each error's span, issue_type, "
            "syntactic_label and severity."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.Encoder().encode_lines({"messages": chat} for chat in training.chats))
    return training


def training_chats(suite: Suite, store: FilePath | None = None) -> Training:
    """People give no reasons, so the prompts ask for none. Raters who differ each give a chat."""
    table = past_labels(suite, store, None)
    plan = with_outputs_only(resolve(suite, store_path(suite, store), labelled=False))
    labels = grouped(_rows(table), lambda row: (row.id, _subject(row)))
    with store_if_any(store_path(suite, store)) as opened:
        judge = next(iter(with_function_ids(plan.judges, opened)), Judge(model="local:"))
        settings = with_saved_steps(plan.judging, judge, opened)
    asked = {each.name for each in settings.criteria if method_of(each).one_token_answer}
    one_call = settings.one_call and (len(asked) < 2 or asked <= set(table["criterion"]))
    ids = set(table["id"])
    cases = [case for case in plan.cases if case.id in ids]

    chats = []
    settings = dataclasses.replace(settings, one_call=one_call, repeats=1)
    for method, question in questions_for(settings, judge.changed(reasons=False), cases):
        by_rater = grouped(
            labels.get((question.case.id, frozenset(question.shown)), []), lambda row: row.judge
        )
        replies = (_reply(question, _by_criterion(own, settings.criteria)) for own in by_rater.values())
        chats += [
            [*question.request.messages, {"role": "assistant", "content": reply}]
            for reply in dict.fromkeys(replies)
            if reply and _is_readable(method, question, reply)
        ]
    return Training(chats, one_call)


def _rows(table: Judgments) -> Iterator[Judgment]:
    return (Judgment(**row) for row in table.select(Judgment.__struct_fields__).iter_rows(named=True))


def _subject(label: Judgment) -> frozenset[str | None]:
    return frozenset([label.system] if label.system else [label.system_a, label.system_b])


def _by_criterion(labels: Sequence[Judgment], criteria: Sequence[Criterion]) -> Answers:
    """A suite's only judged criterion and `overall` are one and the same."""
    only = meaning_of_overall([each.name for each in criteria if method_of(each).bind])
    named = {label.criterion: label for label in labels}
    if only != OVERALL and (label := named.get(only) or named.get(OVERALL)):
        return {name: structs.replace(label, criterion=name) for name in (only, OVERALL)}
    return named


def _reply(question: Question, labels: Answers) -> str | None:
    """What the judge should have written, or none where the rater did not answer all that it is asked."""
    write = METHODS[question.blanks[0].method or ""].ideal_reply
    if write is None or any(blank.criterion not in labels for blank in question.blanks):
        return None
    # There is no schema where a user's own prompt ends in a plain answer.
    properties = json.loads(question.request.schema)["properties"] if question.request.schema else None
    answer = write(question, [labels[blank.criterion] for blank in question.blanks], properties)
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


def _is_readable(method: Method, question: Question, reply: str) -> bool:
    """A reply that shinpan itself could not read must not be taught."""
    try:
        method.read(question, Reply(text=reply))
    except Unreadable:
        return False
    return True


# `show`: what each system and judge is sent about a case, and what it answered.


def transcript(suite: Suite, case_id: str | None, store: FilePath | None = None) -> Transcript:
    check_judges(plan_of(suite), calling=False)
    secrets, path = secrets_in(suite), store_path(suite, store)
    plan = resolve(suite, path, labelled=False)
    cases = {case.id: case for case in plan.cases}
    case_id = case_id or next(iter(cases))
    if case_id not in cases:
        raise InputError(f"No case has the id '{case_id}'. {choices_hint(case_id, cases, shown=8)}")
    case, systems = cases[case_id], []
    with store_if_any(path) as opened:
        if making := making_of(suite, path, opened, is_looking=True)[1]:
            for system in making.systems:
                requests = system.requests(case, making.trials)
                systems.append((system, [(each, last_output(opened, each.key)) for each in requests]))
        checks = [row for row in computed_judgments(plan.judging, case) if row.method == CHECK]
        judges = [
            (judge.name, list(case_exchanges(plan.judging, judge, [case], opened)))
            for judge in with_function_ids(plan.judges, opened)
        ]
    return Transcript(case, systems, checks, judges, secrets)
