"""What a run would ask, and what the store already holds of it. Nothing here calls a model."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count

from msgspec import Struct

from shinpan.calls import Reply, Request
from shinpan.cases import Case
from shinpan.judgments import Judgment
from shinpan.methods.prompting.evaluation_steps import read_steps, steps_request
from shinpan.methods.registry import methods_for, offline_judgments, reasked, with_systems
from shinpan.methods.spec import Method, Question, Unreadable
from shinpan.pipeline.function_judges.identity import with_function_ids
from shinpan.store.database import Store
from shinpan.suite.criteria import Criterion
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge


class Exchange(Struct, frozen=True):
    request: Request
    reply: Reply | None  # none when it is yet to be asked
    problem: str | None = None  # why the reply could not be read


def planned_questions(suite: Suite, judge: Judge, cases: Sequence[Case]) -> Iterator[tuple[Method, Question]]:
    methods = methods_for(suite, judge)
    for case in cases:
        for method in methods:
            yield from ((method, item) for item in method.plan(case) if isinstance(item, Question))


def current_hashes(suite: Suite, cases: Sequence[Case], store: Store | None) -> set[str | None]:
    """The hashes that a run would give its rows today. Any other row is stale."""
    suite = with_function_ids(with_systems(suite, cases), store)
    hashes = {row.hash for case in cases for row in offline_judgments(suite, case)}
    for judge in suite.judges:
        for method in methods_for(with_saved_steps(suite, judge, store), judge):
            planned = (item for case in cases for item in method.plan(case))
            hashes.update(item.hash if isinstance(item, Judgment) else item.request.key for item in planned)
    return hashes


def exchanges(store: Store | None, request: Request, read: Callable[[Reply], object]) -> list[Exchange]:
    """A request's stored attempts, ending with the readable one or with the one to be asked next."""
    history = []
    for number in count():
        attempt = reasked(request, number) if number else request
        reply = store.reply(attempt.key) if store else None
        try:
            if reply is not None:
                read(reply)
        except Unreadable as problem:
            history.append(Exchange(attempt, reply, str(problem)))
        else:
            history.append(Exchange(attempt, reply))
            break
    return history


def case_exchanges(
    suite: Suite, judge: Judge, cases: Sequence[Case], store: Store | None
) -> Iterator[tuple[Question, list[Exchange]]]:
    for method, question in planned_questions(with_saved_steps(suite, judge, store), judge, cases):
        yield question, exchanges(store, question.request, partial(method.read, question))


def next_requests(suite: Suite, judge: Judge, cases: Sequence[Case], store: Store) -> Iterator[Request]:
    """What one round would send: for each question that lacks a readable reply, its next attempt."""
    latest = (history[-1] for _, history in case_exchanges(suite, judge, cases, store))
    return (exchange.request for exchange in latest if exchange.reply is None)


def lacking_steps(suite: Suite) -> list[Criterion]:
    return [criterion for criterion in suite.criteria if criterion.steps == "auto"]


def with_steps(suite: Suite, steps: dict[str, tuple[str, ...]]) -> Suite:
    criteria = [
        each.model_copy(update={"steps": steps.get(each.name, each.steps)}) for each in suite.criteria
    ]
    return suite.model_copy(update={"criteria": tuple(criteria)})


def steps_exchange(suite: Suite, judge: Judge, criterion: Criterion, store: Store | None) -> Exchange:
    return exchanges(store, steps_request(suite, judge, criterion), read_steps)[-1]


def with_saved_steps(suite: Suite, judge: Judge, store: Store | None) -> Suite:
    """The suite with the steps that this judge wrote, or with none where it has not yet."""
    replies = {each.name: steps_exchange(suite, judge, each, store).reply for each in lacking_steps(suite)}
    return with_steps(suite, {name: read_steps(reply) if reply else () for name, reply in replies.items()})
