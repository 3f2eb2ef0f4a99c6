"""One judge's questions: asking until a reply can be read, and finding the replies in the store."""

import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import combinations, count
from os import PathLike
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct, structs

from shinpan.calls import SYSTEM_FAILED, Failure, Outcome, Reply, Request, digest, remedy
from shinpan.cases import Case
from shinpan.errors import ShinpanError, StoreError
from shinpan.execution.budget import price_of
from shinpan.execution.calls import Calls
from shinpan.judgments import Details, Judgment
from shinpan.messages import message
from shinpan.methods.prompting import request_to, wants_reasons
from shinpan.methods.registry import computed_judgments, methods_for, specs_in_use
from shinpan.methods.score import read_steps, steps_request
from shinpan.methods.spec import JudgingSettings, Method, Question, Unreadable
from shinpan.runner.plan import Plan
from shinpan.store import Store
from shinpan.suite.models import Judge
from shinpan.suite.schema import Criterion
from shinpan.suite.validate import names_a_secret
from shinpan.text import Text

# Asking until a reply can be read. Each re-ask is a further round, so it works on every executor.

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
    return structs.replace(
        request, reask=number, case_text=request.case_text.removesuffix(_REMINDER) + _REMINDER
    )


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


# What tells one Python callable from another of the same name, alike in every process.

_DEPTH = 3  # objects within objects: a client's settings are within reach, and a model's weights are not
_KEY_LENGTH = 16  # a shorter `token` may be a verdict


class Fingerprint(NamedTuple):
    hash: str
    complete: bool  # otherwise two callables may differ where it could not look


def fingerprint(function: Callable[..., Any]) -> Fingerprint:
    """Its name, and the values that it closes over or is bound to. A module's `def` may change its code."""
    reader = _Reader()
    return Fingerprint(reader.hash(function, _DEPTH), reader.complete)


class _Reader:
    def __init__(self) -> None:
        self.complete = True
        self._seen: dict[int, tuple[object, str]] = {}  # holds each value, so that its id is not used again

    def hash(self, value: object, depth: int) -> str:
        if value is None or type(value) in (bool, int, float, complex, str) or isinstance(value, PathLike):
            return ascii(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            self._seen[id(value)] = value, digest(type(value).__qualname__, self._parts(value, depth))
        return self._seen[id(value)][1]

    def _parts(self, value: Any, depth: int) -> object:
        if isinstance(value, bytes | bytearray):
            return bytes(value)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type):
            from_a_factory = "<" in value.__qualname__
            return _full_name(value), self.hash(dict(vars(value)) if from_a_factory else None, depth)
        if isinstance(value, FunctionType):
            return _full_name(value), self.hash(_state(value), depth)
        if isinstance(value, MethodType):
            return self.hash(value.__func__, depth), self.hash(value.__self__, depth)
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, self.hash(value.co_consts, depth)
        if isinstance(value, dict):
            # A new key does not make a new judge.
            items = [item for item in list(value.items()) if not _is_secret(*item)]
            return sorted(self.hash(item, depth) for item in items)
        if isinstance(value, list | tuple | set | frozenset):
            parts = [self.hash(each, depth) for each in list(value)]
            return sorted(parts) if isinstance(value, Set) else parts
        return self._object(value, depth)

    def _object(self, value: object, depth: int) -> str | None:
        """By what `copy` would take of it, or else by its attributes."""
        if depth > 0:
            try:
                reduced = value.__reduce_ex__(4)
            except Exception:  # a lock, a socket, or a class that forbids copies in its own way
                self.complete = False
                return self.hash([type(value), getattr(value, "__dict__", None)], depth - 1)
            if isinstance(reduced, str):
                return reduced
            parts = [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]
            return self.hash([type(value), *parts], depth - 1)
        self.complete = False
        return None


def _is_secret(name: object, value: object) -> bool:
    return (
        isinstance(name, str)
        and isinstance(value, str)
        and len(value) >= _KEY_LENGTH
        and names_a_secret(name)
    )


def _full_name(named: FunctionType | type) -> str:
    module = named.__module__
    if module == "__main__":  # two scripts are two modules, and a script is the same one when imported
        module = Path(getattr(sys.modules[module], "__file__", None) or module).stem
    return f"{module}.{named.__qualname__}"


def _state(function: FunctionType) -> list[object]:
    code = function.__code__
    closed_over = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that is not assigned yet
            closed_over[name] = cell.cell_contents
    state: list[object] = [closed_over, function.__defaults__, function.__kwdefaults__, function.__dict__]
    if "<" in code.co_qualname:  # a lambda or an inner function, whose name says little
        state += [code, _globals_read(code, function.__globals__)]
    return state


def _globals_read(code: CodeType, names: Mapping[str, object]) -> dict[str, object]:
    read = {name: names[name] for name in code.co_names if name in names}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            read |= _globals_read(inner, names)
    return read


# Keeping judges' replies apart. A request names a function judge by `__name__`, which many functions share.
#
# The first function to use a name and `version` alone in a store keeps the plain requests, as it always has.
# Any other gets a `function_id` in its own, and the store notes which function has which.

_PLAIN = ""  # noted for the function whose requests have no `function_id`

Judges = tuple[Judge, ...]


def with_function_ids(judges: Judges, store: Store | None) -> Judges:
    """The judges, with the functions among them told apart. The store is only read."""
    return tuple(
        judge.changed(function_id=_function_id(judges, judge, store) or None) if judge.function else judge
        for judge in judges
    )


@asynccontextmanager
async def keeping_function_ids(judges: Judges, store: Store, *, fresh: bool = False) -> AsyncIterator[Judges]:
    """`with_function_ids`, for work that stores replies."""
    if fresh or not any(judge.function and judge.version is not None for judge in judges):
        yield with_function_ids(judges, store)
        return
    with store.transaction():  # or two runs could both take the plain requests
        judges = with_function_ids(judges, store)
        _note_ids(judges, store)
    try:
        yield judges
    finally:
        # A function that counts or logs its calls has changed by now, and is still the same judge.
        with suppress(StoreError):  # the run reports a failed store by itself
            _note_ids(judges, store)


def same_requests_warnings(judges: Judges, settings: JudgingSettings) -> Iterator[Text]:
    def asked(judge: Judge) -> tuple[object, ...]:
        default_temperature = judge.temperature is None and settings.repeats > 1
        logprobs = judge.logprobs and any(spec.one_token_answer for spec in specs_in_use(settings))
        return (
            judge.function,
            _plain_key(judge),
            default_temperature,
            logprobs,
            wants_reasons(settings, judge),
        )

    for one, other in combinations(judges, 2):
        if asked(one) == asked(other):
            yield message("runs.same_requests", one=one.name, other=other.name)


def _function_id(judges: Judges, judge: Judge, store: Store | None) -> str:
    namesakes = _namesakes(judges, judge)
    if judge.version is None:  # nothing is stored, so only this run's judges matter
        return digest(judge.name) if namesakes else _PLAIN
    own = _fingerprint(judges, judge)
    noted = store.recall_all(_prefix(judge)) if store else {}
    return noted.get(_prefix(judge) + own, own if namesakes or _PLAIN in noted.values() else _PLAIN)


def _note_ids(judges: Judges, store: Store) -> None:
    for judge in judges:
        if judge.function and judge.version is not None:
            name = _prefix(judge) + _fingerprint(judges, judge)
            if store.recall(name) is None:
                store.remember(name, judge.function_id or _PLAIN)


def _namesakes(judges: Judges, judge: Judge) -> list[Judge]:
    """The suite's other functions that would be sent the same requests."""
    key = _plain_key(judge)
    return [other for other in judges if other.function != judge.function and _plain_key(other) == key]


def _fingerprint(judges: Judges, judge: Judge) -> str:
    """The judge's name stands in for whatever the function does not show."""
    assert judge.function
    own = fingerprint(judge.function)
    alike = any(other.function and fingerprint(other.function) == own for other in _namesakes(judges, judge))
    return own.hash if own.complete and not alike else digest(own.hash, judge.name)


def _plain_key(judge: Judge) -> str:
    return request_to(judge.changed(function_id=None), "", "", None).key


def _prefix(judge: Judge) -> str:
    return f"function:{_plain_key(judge)}:"


# What a run would ask, and what the store already holds of it. Nothing here calls a model.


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


# One judge's rounds: its questions about some cases, and the rows that its replies give.

Progress = Callable[[str, float], None]  # a judge's name, and how many more cases it has just finished
_Asked = tuple[Method, Question, float]  # with the question's share of its case


async def prepared_methods(settings: JudgingSettings, judge: Judge, calls: Calls) -> list[Method]:
    """The methods for this judge, once it has written the evaluation steps that are left to it."""
    steps = {
        criterion.name: await ask_one(
            calls, judge, steps_request(judge, criterion, settings.language), read_steps, settings.reasks
        )
        for criterion in lacking_steps(settings)
    }
    return list(methods_for(with_saved_orders(with_steps(settings, steps), calls.store), judge))


async def judge_cases(
    judge: Judge,
    methods: Sequence[Method],
    cases: Sequence[Case],
    *,
    calls: Calls,
    reasks: int,
    rows: list[Judgment],
    progress: Progress,
) -> None:
    """Add this judge's rows to `rows` as they come, so that an interruption keeps them."""

    def requests() -> Iterator[tuple[Request, _Asked]]:
        for case in cases:
            planned = [(method, item) for method in methods for item in method.ask(case)]
            for method, item in planned:
                if isinstance(item, Question):
                    yield item.request, (method, item, 1 / len(planned))
                else:
                    rows.append(item)
                    progress(judge.name, 1 / len(planned))

    def settle(asked: _Asked, answer: Answer[Sequence[Judgment]]) -> None:
        _, question, share = asked
        filled = _missing(question, answer.value) if isinstance(answer.value, Failure) else answer.value
        cost = None if answer.cost is None else answer.cost / len(filled)
        rows.extend(structs.replace(row, hash=answer.key, cost=cost) for row in filled)
        progress(judge.name, share)

    await ask_all(
        calls,
        judge,
        requests(),
        read=lambda asked, reply: asked[0].read(asked[1], reply),
        settle=settle,
        reasks=reasks,
    )


def _missing(question: Question, failure: Failure) -> Sequence[Judgment]:
    details = Details(message=failure.message or None).as_cell()
    return [structs.replace(blank, cause=failure.cause, details=details) for blank in question.blanks]
