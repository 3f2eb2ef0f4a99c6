"""Labelled cases as chats for fine-tuning a judge: the real prompt, and then a person's answer."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from shinpan.analysis.labels import answers_in
from shinpan.calls import Reply
from shinpan.judgments import OVERALL, Judgment, Judgments, meaning_of_overall
from shinpan.methods.registry import METHODS, method_of
from shinpan.methods.spec import Method, Question, Unreadable
from shinpan.reports.blocks import grouped
from shinpan.runner.plan import Plan
from shinpan.runner.questions import questions_for, with_saved_steps
from shinpan.runner.session import Session
from shinpan.suite.models import Judge
from shinpan.suite.schema import Criterion

_Answers = Mapping[str, Judgment]  # one rater's labels of what one question shows, by criterion


@dataclass(frozen=True)
class Training:
    chats: list[list[dict[str, str]]]
    one_call: bool  # the tuned judge sees the same prompts only with this setting, and `reasons: false`


def training_chats(plan: Plan, table: Judgments) -> Training:
    """Return a chat for each different answer in the labels. People give no reasons, so none is asked for."""
    labels = grouped(_rows(answers_in(table)), lambda row: (row.id, _subject(row)))
    with Session.preview(plan) as session:
        judge = next(iter(session.judges), Judge(model="local:"))
        settings = with_saved_steps(plan.judging, judge, session.store)
    asked = {each.name for each in settings.criteria if method_of(each).one_token_answer}
    one_call = settings.one_call and (len(asked) < 2 or asked <= set(table["criterion"]))
    ids = set(table["id"])
    cases = [case for case in plan.cases if case.id in ids]

    chats = []
    settings = replace(settings, one_call=one_call, repeats=1)
    # Tuned, it is another model, and is not asked with the prompts that this one was calibrated under.
    for method, question in questions_for(settings, judge.changed(reasons=False, logprobs=False), cases):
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


def _by_criterion(labels: Sequence[Judgment], criteria: Sequence[Criterion]) -> _Answers:
    """Name labels by criterion. A suite's only judged criterion and `overall` are one and the same."""
    only = meaning_of_overall([each.name for each in criteria if method_of(each).bind])
    named = {label.criterion: label for label in labels}
    if only != OVERALL and (label := named.get(only) or named.get(OVERALL)):
        return {name: structs.replace(label, criterion=name) for name in (only, OVERALL)}
    return named


def _reply(question: Question, labels: _Answers) -> str | None:
    """Return what the judge should have written, or None where the rater did not answer it all."""
    write = METHODS[question.blanks[0].method or ""].ideal_reply
    if write is None or any(blank.criterion not in labels for blank in question.blanks):
        return None
    # There is no schema where a user's own prompt ends in a plain answer.
    properties = json.loads(question.request.schema)["properties"] if question.request.schema else None
    answer = write(question, [labels[blank.criterion] for blank in question.blanks], properties)
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


def _is_readable(method: Method, question: Question, reply: str) -> bool:
    """Whether shinpan could read this reply. One that it could not must not be taught."""
    try:
        method.read(question, Reply(text=reply))
    except Unreadable:
        return False
    return True
