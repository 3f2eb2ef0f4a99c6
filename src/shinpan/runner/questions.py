"""One judge's questions: asking until a reply can be read, and finding the replies in the store."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from msgspec import Struct, structs

from shinpan.calls import Failure, Outcome, Reply, Request, remedy
from shinpan.cases import Case
from shinpan.errors import ShinpanError
from shinpan.execution.calls import Calls
from shinpan.execution.scheduler import Executor
from shinpan.judgments import Judgment, with_details
from shinpan.messages import joined, message
from shinpan.messages.diagnostics import with_cause
from shinpan.methods.registry import methods_for
from shinpan.methods.score import read_steps, steps_request
from shinpan.methods.spec import JudgingSettings, Method, Question, Unreadable
from shinpan.store import Store
from shinpan.suite.models import Judge, Model
from shinpan.suite.schema import Criterion
from shinpan.text import Text

_REMINDER = "\n\nYour last reply could not be read. Answer once, in exactly the format that was asked for."

Tag = TypeVar("Tag")
Value = TypeVar("Value")
Progress = Callable[[str, float], None]  # a judge's name, and how many more cases it has just finished


class _Reader:
    """Reads the attempts at one question in turn. What an incomplete reply did answer stands."""

    def __init__(self, method: Method, question: Question) -> None:
        self._method = method
        self.question = question

    def __call__(self, reply: Reply) -> Sequence[Judgment]:
        try:
            return self._method.read(self.question, reply)
        except Unreadable as problem:
            self.question = structs.replace(self.question, blanks=problem.so_far or self.question.blanks)
            raise


_Asked = tuple[_Reader, float]  # with the question's share of its case


class CutShort(ShinpanError):
    """The work cannot go on. A report gives the `reason` in its own language."""

    def __init__(self, reason: Text) -> None:
        super().__init__(reason.en)
        self.reason = reason


class Exchange(Struct, frozen=True):
    request: Request
    reply: Reply | None  # none when it is yet to be asked
    problem: str | None = None  # why the reply could not be read


class _Attempt(Struct, Generic[Tag], frozen=True):
    tag: Tag
    request: Request  # as first asked
    first_key: str | None = None
    number: int = 0
    paid: int = 0
    cost: float = 0.0


async def judge_cases(
    judge: Judge,
    methods: Sequence[Method],
    cases: Sequence[Case],
    *,
    calls: Calls,
    reasks: int,
    rows: list[Judgment],
    progress: Progress = lambda name, cases: None,
) -> None:
    """Add this judge's rows to `rows` as they come, so that an interruption keeps them."""

    def requests() -> Iterator[tuple[Request, _Asked]]:
        for case in cases:
            planned = [(method, item) for method in methods for item in method.ask(case)]
            for method, item in planned:
                if isinstance(item, Question):
                    yield item.request, (_Reader(method, item), 1 / len(planned))
                else:
                    rows.append(item)
                    progress(judge.name, 1 / len(planned))

    def settle(asked: _Asked, answer: Sequence[Judgment] | Failure, key: str, cost: float | None) -> None:
        reader, share = asked
        filled = _missing(reader.question, answer) if isinstance(answer, Failure) else answer
        for row in filled:
            rows.append(structs.replace(row, hash=key, cost=cost and cost / len(filled)))
        progress(judge.name, share)

    await _ask(calls, judge, requests(), lambda asked, reply: asked[0](reply), settle, reasks)


async def prepared_methods(settings: JudgingSettings, judge: Judge, calls: Calls) -> list[Method]:
    """Return the methods for this judge, once it has written the evaluation steps that are left to it."""
    steps = {
        criterion.name: await ask_one(
            calls, judge, steps_request(judge, criterion, settings.language), read_steps, settings.reasks
        )
        for criterion in lacking_steps(settings)
    }
    return list(methods_for(_with_saved_orders(_with_steps(settings, steps), calls.store), judge))


async def ask_each(
    calls: Calls,
    judge: Model,
    requests: Iterable[tuple[Request, Tag]],
    read: Callable[[Tag, Reply], Value],
    reasks: int,
    on_answer: Callable[[], None] = lambda: None,
    executor: Executor | None = None,
) -> list[tuple[Tag, Value | Failure]]:
    """Return each request's tag, with what `read` made of its reply or with a failure, as they came."""
    answers: list[tuple[Tag, Value | Failure]] = []

    def settle(tag: Tag, answer: Value | Failure, *_: object) -> None:
        answers.append((tag, answer))
        on_answer()

    await _ask(calls, judge, requests, read, settle, reasks, executor)
    return answers


async def ask_one(
    calls: Calls, judge: Judge, request: Request, read: Callable[[Reply], Value], reasks: int
) -> Value:
    """Return the answer to one request that the work cannot go on without."""
    [(_, value)] = await ask_each(calls, judge, [(request, None)], lambda _, reply: read(reply), reasks)
    if isinstance(value, Failure):
        why = message("calls.stopped.no_reply", model=judge.name, cause=with_cause(value.described))
        raise CutShort(calls.stopped or joined(why, remedy(value.cause)))
    return value


async def _ask(
    calls: Calls,
    judge: Model,
    requests: Iterable[tuple[Request, Tag]],
    read: Callable[[Tag, Reply], Value],
    settle: Callable[[Tag, Value | Failure, str, float | None], None],
    reasks: int,
    executor: Executor | None = None,
) -> None:
    """Settle each request once, with its answer, its first key and the cost of all its attempts.

    Each re-ask is a further round, so that it works on every executor. Unreadable replies of earlier runs
    do not use up the `reasks`, so a rerun tries the missing again.
    """
    again: list[tuple[Request, _Attempt[Tag]]] = []
    prices = calls.budget.prices(judge)

    def deliver(attempt: _Attempt[Tag], key: str, outcome: Outcome) -> None:
        first_key = attempt.first_key or key
        if isinstance(outcome, Failure):
            return settle(attempt.tag, outcome, first_key, None)
        price = prices.of_outcome(outcome)
        cost = None if price is None else attempt.cost + price
        value: Value | Failure
        try:
            value = read(attempt.tag, outcome)
        except Unreadable as problem:
            number, paid = attempt.number + 1, attempt.paid + (not calls.was_cached(key))
            if paid <= reasks:
                following = _Attempt(attempt.tag, attempt.request, first_key, number, paid, cost or 0.0)
                return again.append((reasked(attempt.request, number), following))
            value = Failure(problem.cause, str(problem))
        return settle(attempt.tag, value, first_key, cost)

    first = ((request, _Attempt(tag, request)) for request, tag in requests)
    await calls.answer(judge, first, deliver, executor)
    while again:
        this_round, again = again, []
        await calls.answer(judge, this_round, deliver, executor)


def reasked(request: Request, number: int) -> Request:
    return structs.replace(
        request, reask=number, case_text=request.case_text.removesuffix(_REMINDER) + _REMINDER
    )


def _missing(question: Question, failure: Failure) -> Sequence[Judgment]:
    blanks = (structs.replace(blank, cause=failure.cause) for blank in question.blanks)
    return [with_details(blank, message=failure.message or None) for blank in blanks]


def questions_for(
    settings: JudgingSettings, judge: Judge, cases: Sequence[Case]
) -> Iterator[tuple[Method, Question]]:
    methods = list(methods_for(settings, judge))
    for case in cases:
        for method in methods:
            yield from ((method, item) for item in method.ask(case) if isinstance(item, Question))


def stored_exchanges(
    settings: JudgingSettings, judge: Judge, cases: Sequence[Case], store: Store
) -> Iterator[tuple[Question, list[Exchange]]]:
    """Yield each question that a run would ask, with what the store holds of it. No model is called."""
    settings = _with_saved_orders(with_saved_steps(settings, judge, store), store)
    for method, question in questions_for(settings, judge, cases):
        yield question, _attempts(store, question.request, _Reader(method, question))


def stored_judgments(settings: JudgingSettings, judge: Judge, case: Case, store: Store) -> Iterator[Judgment]:
    """Yield the rows that the stored replies give, and those that need none. No model is called."""
    for method in methods_for(with_saved_steps(settings, judge, store), judge):
        for asked in method.ask(case):
            if isinstance(asked, Judgment):
                yield asked
                continue
            reader = _Reader(method, asked)
            reply = _attempts(store, asked.request, reader)[-1].reply
            yield from reader(reply) if reply else reader.question.blanks


def next_requests(
    settings: JudgingSettings, judge: Judge, cases: Sequence[Case], store: Store
) -> Iterator[Request]:
    """Yield what one round would send: for each question that lacks a readable reply, its next attempt."""
    latest = (history[-1] for _, history in stored_exchanges(settings, judge, cases, store))
    return (exchange.request for exchange in latest if exchange.reply is None)


def lacking_steps(settings: JudgingSettings) -> list[Criterion]:
    return [criterion for criterion in settings.criteria if criterion.steps == "auto"]


def steps_exchanges(settings: JudgingSettings, judge: Judge, store: Store) -> dict[str, Exchange]:
    """Return the latest attempt at each criterion's evaluation steps, where the judge is to write them."""
    return {
        each.name: _attempts(store, steps_request(judge, each, settings.language), read_steps)[-1]
        for each in lacking_steps(settings)
    }


def with_saved_steps(settings: JudgingSettings, judge: Judge, store: Store) -> JudgingSettings:
    """Return the settings with the steps that this judge wrote, or with none where it has not yet."""
    written = steps_exchanges(settings, judge, store).items()
    return _with_steps(
        settings, {name: read_steps(each.reply) if each.reply else () for name, each in written}
    )


def _attempts(store: Store, request: Request, read: Callable[[Reply], object]) -> list[Exchange]:
    """Return a request's stored attempts, ending with the readable one or with the one to be asked next."""
    history: list[Exchange] = []
    while True:
        attempt = reasked(request, len(history)) if history else request
        try:
            if (reply := store.reply(attempt.key)) is not None:
                read(reply)
            return [*history, Exchange(attempt, reply)]
        except Unreadable as problem:
            history.append(Exchange(attempt, reply, str(problem)))


def _with_steps(settings: JudgingSettings, steps: dict[str, tuple[str, ...]]) -> JudgingSettings:
    criteria = (
        each.changed(steps=steps[each.name]) if each.name in steps else each for each in settings.criteria
    )
    return replace(settings, criteria=tuple(criteria))


def _with_saved_orders(settings: JudgingSettings, store: Store) -> JudgingSettings:
    """Keep the listed order of systems for a case that an earlier release ranked so, not to pay again."""

    def is_stored(requests: Sequence[Request]) -> bool:
        return all(store.reply(each.key) for each in requests)

    return replace(
        settings, keeps_listed_order=lambda listed, drawn: is_stored(listed) and not is_stored(drawn)
    )
