"""Planning and reading without a server."""

import json
import math
import re
from dataclasses import replace

from shinpan.calls import Choice, Reply, may_be_answer
from shinpan.cases import Case, Output
from shinpan.methods.registry import computed_judgments, methods_for
from shinpan.methods.spec import Question
from shinpan.runner.planning import check_methods, plan_of
from shinpan.suite.load import load_suite


def suite_of(**settings):
    return load_suite({"data": [], "judge": "openai:fake", **settings})


def as_output(output):
    return output if isinstance(output, Output) else Output(output)


def outputs_of(**texts):
    return {system: Output(text) for system, text in texts.items()}


def texts_of(case):
    return {system: output.text for system, output in case.outputs.items()}


def case_of(*outputs, input="A question", id="1", **fields):
    """The systems are v1, v2 and so on."""
    named = {f"v{number}": as_output(output) for number, output in enumerate(outputs or ["An answer"], 1)}
    return Case(id=id, input=input, outputs=named, **fields)


def _methods(suite, cases):
    """As in a run whose other cases have an output of every system that the suite names."""
    settings = plan_of(suite, cases).judging
    return methods_for(replace(settings, systems=tuple(suite.systems) or settings.systems), suite.judges[0])


def planned(suite, case):
    return [item for method in _methods(suite, [case]) for item in method.ask(case)]


def judged(suite, case, answer, other_cases=()):
    """Every row of a case. `answer` is a Reply, text or JSON, or a function from a question to one."""
    rows = []
    for method in _methods(suite, [case, *other_cases]):
        for item in method.ask(case):
            if isinstance(item, Question):
                rows += method.read(item, as_reply(answer(item) if callable(answer) else answer))
            else:
                rows.append(item)
    return rows


def computed(suite, case):
    return computed_judgments(plan_of(suite).judging, case)


def vetted(suite, cases):
    return check_methods(suite, plan_of(suite, cases), cases)


def as_reply(answer):
    if isinstance(answer, Reply):
        return answer
    return Reply(text=answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False))


def weighed(*pieces, text=None):
    """A reply with logprobs. A piece is certain text, or {token: probability} with the chosen token first."""
    spelled, choices = b"", []
    for piece in pieces:
        tokens = [piece] if isinstance(piece, dict) else [{part: 1} for part in re.split(r"(\d)", piece)]
        for odds in tokens:
            token = next(iter(odds))
            if may_be_answer(token):
                logprobs = [(each, math.log(share) if share else -9999.0) for each, share in odds.items()]
                choices.append(Choice(len(spelled), token, tuple(logprobs)))
            spelled += token.encode()
    return Reply(text=spelled.decode() if text is None else text, spelled=spelled, choices=tuple(choices))


def details(row):
    return json.loads(row.details)
