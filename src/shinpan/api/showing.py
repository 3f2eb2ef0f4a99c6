"""`show`: what each system and judge is sent about a case, and what it answered."""

from collections.abc import Iterator, Sequence

from shinpan.calls import Failure, Reply, Request
from shinpan.cases import Case
from shinpan.data.cases.output_reading import as_far_as_readable
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import CHECK
from shinpan.methods.check import awaits_function
from shinpan.methods.registry import computed_judgments
from shinpan.pipeline.function_judges.identity import with_function_ids
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.binding import making_of, secrets_in
from shinpan.pipeline.resolve.planning import check_judges, plan_of, resolve, store_if_any, store_path
from shinpan.pipeline.stored_replies import Exchange, case_exchanges
from shinpan.providers.secrets import masked_text
from shinpan.sources import FilePath
from shinpan.store.database import Store
from shinpan.store.outputs import last_output
from shinpan.suite.keys import Suite
from shinpan.systems.system import System


def transcript(suite: Suite, case_id: str | None, store: FilePath | None = None) -> Iterator[str]:
    """Keys are masked here too, since an earlier release stored replies as they came."""
    check_judges(plan_of(suite), calling=False)
    secrets = secrets_in(suite)
    return (masked_text(part, secrets) for part in _parts(suite, case_id, store))


def _parts(suite: Suite, case_id: str | None, store: FilePath | None) -> Iterator[str]:
    plan = resolve(suite, store_path(suite, store), labelled=False)
    cases = {case.id: case for case in plan.cases}
    case_id = case_id or next(iter(cases))
    if case_id not in cases:
        raise InputError(f"No case has the id '{case_id}'. {choices_hint(case_id, cases, shown=8)}")
    with store_if_any(store_path(suite, store)) as opened:
        if making := making_of(suite, store_path(suite, store), opened, is_looking=True)[1]:
            for system in making.systems:
                yield from _of_system(system, system.requests(cases[case_id], making.trials), case_id, opened)
        yield from _of_checks(plan, cases[case_id])
        for judge in with_function_ids(plan.judges, opened):
            asked = list(case_exchanges(plan.judging, judge, [cases[case_id]], opened))
            if not asked:
                why = "a check or identical outputs settle this case"
                why = "an output is lacking" if cases[case_id].faults else why
                yield f"===== {judge.name} is not asked: {why}."
            for question, history in asked:
                systems = ", then ".join(question.shown)
                trial = "" if question.case.trial is None else f"trial {question.case.trial}, "
                yield f"===== {judge.name} on {case_id}: {systems} ({trial}repeat {question.request.repeat})"
                for exchange in history:
                    yield from _exchange(exchange)


def _of_checks(plan: Plan, case: Case) -> Iterator[str]:
    rows = [row for row in computed_judgments(plan.judging, case) if row.method == CHECK]
    for trial in case.each_trial() if rows else ():
        for system, output in trial.outputs.items():
            yield f"===== checks of {system} on {case.id}" + (
                "" if trial.trial is None else f" (trial {trial.trial})"
            )
            yield f"----- output\n{output.text}"
            for row in (row for row in rows if (row.system, row.trial) == (system, trial.trial)):
                absent = "its function is run by `shinpan run`" if awaits_function(row) else row.cause
                answer = (absent or "").replace("_", " ") if row.score is None else f"{row.score:.3g}"
                yield f"----- {row.criterion}: {answer}" + (f"\n{row.reason}" if row.reason else "")
            yield ""


def _of_system(
    system: System, requests: Sequence[Request], case_id: str, store: Store | None
) -> Iterator[str]:
    yield f"===== the system {system.name} on {case_id}"
    for message in requests[0].messages:
        yield f"----- {'sent' if system.connect else message['role']}\n{message['content']}"
    for request in requests:
        trial = f" (trial {request.repeat})" if len(requests) > 1 else ""
        match last_output(store, request.key):
            case Reply() as reply:
                output = as_far_as_readable(system.output(reply))
                yield f"----- output{trial}\n{output.text}"
                yield from (f"----- context\n{passage}" for passage in output.passages or ())
                if output.retrieved is not None:
                    yield f"----- retrieved: {', '.join(output.retrieved)}"
                if output.measures:
                    yield "----- " + ", ".join(
                        f"{name} {value:.4g}" for name, value in output.measures.items()
                    )
            case Failure() as failure:
                yield f"----- failed{trial}\n{failure.message}"
            case None:
                yield f"----- no output is stored{trial}"
    yield ""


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
