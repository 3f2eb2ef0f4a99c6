"""Evaluation steps: the judge writes them once for a criterion, never for each case."""

from shinpan.calls import Reply, Request
from shinpan.methods.parsing.json_answers import required_json, texts_at
from shinpan.methods.prompting.questions import bundled_request
from shinpan.methods.prompting.reply_schemas import TEXT, list_of, record
from shinpan.methods.spec import Unreadable
from shinpan.suite.criteria import Criterion
from shinpan.suite.models import Judge
from shinpan.text import Language


def steps_request(judge: Judge, criterion: Criterion, language: Language) -> Request:
    schema = record({"steps": list_of(TEXT)})
    return bundled_request(judge, "steps", language, schema, criterion=criterion)


def read_steps(reply: Reply) -> tuple[str, ...]:
    steps = texts_at(required_json(reply.text, "steps"), "steps")
    if not steps:
        raise Unreadable("the reply lists no steps")
    return tuple(step.strip() for step in steps)
