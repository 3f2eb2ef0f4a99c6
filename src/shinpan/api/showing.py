"""`show`: what each judge is asked about a case, and what it replied."""

from collections.abc import Iterator

from shinpan.errors import InputError, choices_hint
from shinpan.pipeline.function_judges.identity import with_function_ids
from shinpan.pipeline.resolve.planning import check_judges, plan_of, resolve, store_if_any, store_path
from shinpan.pipeline.stored_replies import Exchange, case_exchanges
from shinpan.providers.registry import secrets_of
from shinpan.providers.secrets import masked_text
from shinpan.sources import FilePath
from shinpan.suite.keys import Suite


def transcript(suite: Suite, case_id: str | None, store: FilePath | None = None) -> Iterator[str]:
    """Keys are masked here too, since an earlier release stored replies as they came."""
    check_judges(plan_of(suite), calling=False)
    secrets = {secret for judge in suite.judges for secret in secrets_of(judge)}
    return (masked_text(part, secrets) for part in _parts(suite, case_id, store))


def _parts(suite: Suite, case_id: str | None, store: FilePath | None) -> Iterator[str]:
    plan = resolve(suite)
    cases = {case.id: case for case in plan.cases}
    case_id = case_id or next(iter(cases))
    if case_id not in cases:
        raise InputError(f"No case has the id '{case_id}'. {choices_hint(case_id, cases, shown=8)}")
    with store_if_any(store_path(suite, store)) as opened:
        for judge in with_function_ids(plan.judges, opened):
            asked = list(case_exchanges(plan.judging, judge, [cases[case_id]], opened))
            if not asked:
                yield f"===== {judge.name} is not asked: a check or identical outputs settle this case."
            for question, history in asked:
                systems = ", then ".join(question.shown)
                yield f"===== {judge.name} on {case_id}: {systems} (repeat {question.request.repeat})"
                for exchange in history:
                    yield from _exchange(exchange)


def _exchange(exchange: Exchange) -> Iterator[str]:
    request = exchange.request
    for message in request.messages:
        yield f"----- {message['role']}" + (f" (re-ask {request.reask})" if request.reask else "")
        yield message["content"]
    if request.schema:
        yield f"----- schema\n{request.schema}"
    if exchange.reply is None:
        yield "----- no reply is stored\n"
    else:
        problem = f" (unreadable: {exchange.problem})" if exchange.problem else ""
        yield f"----- reply{problem}\n{exchange.reply.text}\n"
