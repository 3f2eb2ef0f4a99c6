"""Labelled cases as chats for fine-tuning a judge: the real prompt, then a person's answer."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import replace

from shinpan.api.past_runs import past_labels
from shinpan.calls import Reply
from shinpan.data.cases.case_reader import read_cases
from shinpan.errors import InputError
from shinpan.judgments import OVERALL, Judgment
from shinpan.methods.spec import Method, Question, Unreadable
from shinpan.pipeline.function_judges.identity import with_function_ids
from shinpan.pipeline.overwriting import inputs_of, refuse_overwriting
from shinpan.pipeline.resolve.planning import AnyPath, store_if_any, store_path
from shinpan.pipeline.stored_replies import planned_questions, with_saved_steps
from shinpan.reports.tables.table import grouped
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge

Answers = Mapping[str, Judgment]  # one rater's labels of what one question shows, by criterion


@dataclass(frozen=True)
class Training:
    chats: list[list[dict[str, str]]]
    one_call: bool  # the tuned judge sees the same prompts only with this setting, and `reasons: false`


def export_training(suite: Suite, path: Path, store: AnyPath | None = None) -> Training:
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


def training_chats(suite: Suite, store: AnyPath | None = None) -> Training:
    """People give no reasons, so the prompts ask for none. Raters who differ each give a chat."""
    table = past_labels(suite, store, None)
    labels = grouped(_rows(table), lambda row: (row.id, _subject(row)))
    judge = (suite.judges[0] if suite.judges else Judge(model="local:")).model_copy(update={"reasons": False})
    with store_if_any(store_path(suite, store)) as opened:
        writer = with_function_ids(suite, opened).judges[0] if suite.judges else judge
        stepped = with_saved_steps(suite, writer, opened)
    asked = {each.name for each in suite.criteria if each.method in ("score", "pairwise")}
    one_call = suite.one_call and (len(asked) < 2 or asked <= set(table["criterion"]))
    ids = set(table["id"])
    cases = [case for case in read_cases(suite) if case.id in ids]

    chats = []
    for method, question in planned_questions(
        stepped.model_copy(update={"one_call": one_call, "repeats": 1}), judge, cases
    ):
        by_rater = grouped(
            labels.get((question.case.id, frozenset(question.shown)), []), lambda row: row.judge
        )
        replies = (_reply(question, _by_criterion(own, suite)) for own in by_rater.values())
        chats += [
            [*question.request.messages, {"role": "assistant", "content": reply}]
            for reply in dict.fromkeys(replies)
            if reply and _is_readable(method, question, reply)
        ]
    return Training(chats, one_call)


def _rows(table: pl.DataFrame) -> Iterator[Judgment]:
    return (Judgment(**row) for row in table.select(Judgment.__struct_fields__).iter_rows(named=True))


def _subject(label: Judgment) -> frozenset[str | None]:
    return frozenset([label.system] if label.system else [label.system_a, label.system_b])


def _by_criterion(labels: Sequence[Judgment], suite: Suite) -> Answers:
    """A suite's only criterion and `overall` are one and the same."""
    judged = [each.name for each in suite.criteria if each.method != "check"]
    named = {label.criterion: label for label in labels}
    if len(judged) == 1 and (label := named.get(judged[0]) or named.get(OVERALL)):
        return {name: replace(label, criterion=name) for name in (judged[0], OVERALL)}
    return named


def _reply(question: Question, labels: Answers) -> str | None:
    """What the judge should have written, or none where the rater did not answer all that it is asked."""
    write = {"score": _scores, "pairwise": _verdicts, "errors": _errors}.get(question.blanks[0].method or "")
    if write is None or any(blank.criterion not in labels for blank in question.blanks):
        return None
    properties = json.loads(question.request.schema)["properties"] if question.request.schema else None
    answer = write(question, [labels[blank.criterion] for blank in question.blanks], properties)
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


# Each takes the schema's properties, which are none where a user's own prompt ends in a plain answer.


def _scores(question: Question, labels: Sequence[Judgment], properties: Any) -> object:
    scores = {
        label.criterion: int(score) if (score := label.score) is not None and score.is_integer() else None
        for label in labels
    }
    return {name: {"score": score} for name, score in scores.items()} if properties else str(*scores.values())


def _verdicts(question: Question, labels: Sequence[Judgment], properties: Any) -> object:
    def shown_as(label: Judgment) -> str:
        winner = label.system_a if label.winner == "a" else label.system_b
        return "tie" if label.winner == "tie" else "A" if winner == question.shown[0] else "B"

    *itemised, last = labels
    if not properties:
        return f"[[{shown_as(last)}]]"
    criteria = {label.criterion: {"winner": shown_as(label)} for label in itemised}
    return ({"criteria": criteria} if "criteria" in properties else {}) | {"winner": shown_as(last)}


def _errors(question: Question, labels: Sequence[Judgment], properties: Any) -> object:
    listed = json.loads(labels[0].details or "{}").get("errors")
    keys = properties["errors"]["items"]["properties"]
    return {"errors": listed and [{key: error.get(key) for key in keys} for error in listed]}


def _is_readable(method: Method, question: Question, reply: str) -> bool:
    """A reply that shinpan itself could not read must not be taught."""
    try:
        method.read(question, Reply(text=reply))
    except Unreadable:
        return False
    return True
