"""Asking until a reply can be read. Each re-ask is a further round, so it works on every executor."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from shinpan.calls import Failure, Outcome, Reply, Request, remedy
from shinpan.errors import ShinpanError
from shinpan.execution.calling import Calls
from shinpan.execution.cost import price_of
from shinpan.methods.spec import Unreadable
from shinpan.suite.models import Judge

_REMINDER = "\n\nYour last reply could not be read. Answer once, in exactly the format that was asked for."

Tag = TypeVar("Tag")
Value = TypeVar("Value")


class Answer(Struct, Generic[Value], frozen=True):
    value: Value | Failure
    key: str  # of the request as first asked
    cost: float | None  # of all its attempts, cached or not


class _Attempt(Struct, Generic[Tag], frozen=True):
    tag: Tag
    request: Request  # as first asked
    first_key: str | None = None
    number: int = 0
    paid: int = 0
    cost: float = 0.0


def reasked(request: Request, number: int) -> Request:
    return replace(request, reask=number, case_text=request.case_text.removesuffix(_REMINDER) + _REMINDER)


async def ask_all(
    calls: Calls,
    judge: Judge,
    requests: Iterable[tuple[Request, Tag]],
    *,
    read: Callable[[Tag, Reply], Value],
    settle: Callable[[Tag, Answer[Value]], None],
    reasks: int,
) -> None:
    """Settle each request once, with what `read` made of its reply or with a failure.

    Unreadable replies of earlier runs do not use up the `reasks`, so a rerun tries the missing again.
    """
    again: list[tuple[Request, _Attempt[Tag]]] = []

    def deliver(attempt: _Attempt[Tag], key: str, outcome: Outcome) -> None:
        first_key = attempt.first_key or key
        if isinstance(outcome, Failure):
            return settle(attempt.tag, Answer(outcome, first_key, None))
        price = price_of(judge, outcome)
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
        return settle(attempt.tag, Answer(value, first_key, cost))

    await calls.answer(judge, ((request, _Attempt(tag, request)) for request, tag in requests), deliver)
    while again:
        this_round, again = again, []
        await calls.answer(judge, this_round, deliver)


async def ask_one(
    calls: Calls, judge: Judge, request: Request, parse: Callable[[Reply], Value], reasks: int = 2
) -> Value:
    """The answer to one request that the work cannot go on without."""
    answers: list[Answer[Value]] = []
    await ask_all(
        calls,
        judge,
        [(request, None)],
        read=lambda _, reply: parse(reply),
        settle=lambda _, answer: answers.append(answer),
        reasks=reasks,
    )
    value = answers[0].value
    if isinstance(value, Failure):
        why = f"{judge.name} gave no usable reply ({value.cause}: {value.message}). {remedy(value.cause).en}"
        raise ShinpanError(calls.stopped.en if calls.stopped else why)
    return value
