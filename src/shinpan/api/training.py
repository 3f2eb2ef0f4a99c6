"""Labelled cases as chats for fine-tuning a judge: the real prompt, then a person's answer."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from shinpan.api.past_runs import past_labels
from shinpan.calls import Reply
from shinpan.errors import InputError
from shinpan.judgments import OVERALL, Judgment, Judgments, meaning_of_overall
from shinpan.methods.registry import METHODS, method_of
from shinpan.methods.spec import Method, Question, Unreadable
from shinpan.pipeline.function_judges.identity import with_function_ids
from shinpan.pipeline.overwriting import inputs_of, refuse_overwriting
from shinpan.pipeline.resolve.planning import resolve, store_if_any, store_path, with_outputs_only
from shinpan.pipeline.stored_replies import questions_for, with_saved_steps
from shinpan.reports.tables.table import grouped
from shinpan.sources import FilePath
from shinpan.suite.criteria import Criterion
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge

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
        return {name: replace(label, criterion=name) for name in (only, OVERALL)}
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
