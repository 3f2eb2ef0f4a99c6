"""Keeping judges' replies apart. A request names a function judge by `__name__`, which many functions share.

The first function to use a name and `version` alone in a store keeps the plain requests, as it always has.
Any other gets a `function_id` in its own, and the store notes which function has which.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from itertools import combinations

from shinpan.calls import digest
from shinpan.errors import StoreError
from shinpan.messages import message
from shinpan.methods.prompting.questions import request_to, wants_reasons
from shinpan.methods.registry import specs_in_use
from shinpan.methods.settings import JudgingSettings
from shinpan.pipeline.function_judges.fingerprints import fingerprint
from shinpan.store.database import Store
from shinpan.suite.models import Judge
from shinpan.text import Text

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
