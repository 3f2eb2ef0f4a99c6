"""What a run would ask, and what the store already holds of it. Nothing here calls a model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from msgspec import Struct

from shinpan.calls import SYSTEM_FAILED, Reply, Request
from shinpan.cases import Case
from shinpan.judgments import Judgment
from shinpan.methods.prompting.evaluation_steps import read_steps, steps_request
from shinpan.methods.registry import computed_judgments, methods_for, specs_in_use
from shinpan.methods.settings import JudgingSettings
from shinpan.methods.spec import Method, Question, Unreadable
from shinpan.pipeline.function_judges.identity import with_function_ids
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.reasking import reasked
from shinpan.store.database import Store
from shinpan.suite.criteria import Criterion
from shinpan.suite.models import Judge


class Exchange(Struct, frozen=True):
    request: Request
    reply: Reply | None  # none when it is yet to be asked
    problem: str | None = None  # why the reply could not be read


def questions_for(
    settings: JudgingSettings, judge: Judge, cases: Sequence[Case]
) -> Iterator[tuple[Method, Question]]:
    methods = list(methods_for(settings, judge))
    for case in cases:
        for method in methods:
            yield from ((method, item) for item in method.ask(case) if isinstance(item, Question))


def current_hashes(plan: Plan, store: Store | None) -> set[str | None]:
    """The hashes that a run would give its rows today. Any other row is stale."""
    hashes = {row.hash for case in plan.cases for row in computed_judgments(plan.judging, case)}
    for judge in with_function_ids(plan.judges, store):
        settings = with_saved_steps(plan.judging, judge, store)
        # A ranking is of today's case in either order: as drawn, or as earlier releases showed it.
        listed = replace(settings, keeps_listed_order=lambda listed, drawn: True)
        ranking = [spec.name for spec in specs_in_use(settings) if spec.kind == "rank"]
        for method in (
            *methods_for(settings, judge),
            *(methods_for(listed, judge, ranking) if ranking else ()),
        ):
            asked = (item for case in plan.cases for item in method.ask(case))
            hashes.update(item.hash if isinstance(item, Judgment) else item.request.key for item in asked)
    return hashes


def failure_rows(plan: Plan, cases: Sequence[Case], store: Store) -> list[Judgment]:
    """The rows of the outputs that systems failed to make, which need no call."""
    planned: list[Question | Judgment] = [
        row for case in cases for row in computed_judgments(plan.judging, case)
    ]
    for judge in plan.judges:
        for method in methods_for(with_saved_steps(plan.judging, judge, store), judge):
            planned += (item for case in cases for item in method.ask(case))
    return [row for row in planned if isinstance(row, Judgment) and row.mode == SYSTEM_FAILED]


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
    settings: JudgingSettings, judge: Judge, cases: Sequence[Case], store: Store | None
) -> Iterator[tuple[Question, list[Exchange]]]:
    settings = with_saved_orders(with_saved_steps(settings, judge, store), store)
    for method, question in questions_for(settings, judge, cases):
        yield question, exchanges(store, question.request, partial(method.read, question))


def next_requests(
    settings: JudgingSettings, judge: Judge, cases: Sequence[Case], store: Store
) -> Iterator[Request]:
    """What one round would send: for each question that lacks a readable reply, its next attempt."""
    latest = (history[-1] for _, history in case_exchanges(settings, judge, cases, store))
    return (exchange.request for exchange in latest if exchange.reply is None)


def lacking_steps(settings: JudgingSettings) -> list[Criterion]:
    return [criterion for criterion in settings.criteria if criterion.steps == "auto"]


def with_steps(settings: JudgingSettings, steps: dict[str, tuple[str, ...]]) -> JudgingSettings:
    criteria = (
        each.changed(steps=steps[each.name]) if each.name in steps else each for each in settings.criteria
    )
    return replace(settings, criteria=tuple(criteria))


def steps_exchange(
    settings: JudgingSettings, judge: Judge, criterion: Criterion, store: Store | None
) -> Exchange:
    return exchanges(store, steps_request(judge, criterion, settings.language), read_steps)[-1]


def with_saved_steps(settings: JudgingSettings, judge: Judge, store: Store | None) -> JudgingSettings:
    """The settings with the steps that this judge wrote, or with none where it has not yet."""
    replies = {
        each.name: steps_exchange(settings, judge, each, store).reply for each in lacking_steps(settings)
    }
    return with_steps(settings, {name: read_steps(reply) if reply else () for name, reply in replies.items()})


def with_saved_orders(settings: JudgingSettings, store: Store | None) -> JudgingSettings:
    """Earlier releases showed the systems as listed. A case that was ranked so is not paid for again."""

    def is_stored(requests: Sequence[Request]) -> bool:
        return store is not None and all(store.reply(each.key) for each in requests)

    return replace(
        settings, keeps_listed_order=lambda listed, drawn: is_stored(listed) and not is_stored(drawn)
    )
