"""Keeping judges' replies apart. A request names a function judge by `__name__`, which many functions share.

The first function to use a name and `version` alone in a store keeps the plain requests, as it always has.
Any other gets a `function_id` in its own, and the store notes which function has which.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from itertools import combinations

from shinpan.calls import digest
from shinpan.errors import StoreError
from shinpan.methods.prompting.questions import request_to, wants_reasons
from shinpan.pipeline.function_judges.fingerprints import fingerprint
from shinpan.store.database import Store
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge
from shinpan.text import Text

_PLAIN = ""  # noted for the function whose requests have no `function_id`


def with_function_ids(suite: Suite, store: Store | None) -> Suite:
    """The suite with its function judges told apart. The store is only read."""
    judges = tuple(
        judge.model_copy(update={"function_id": _function_id(suite, judge, store) or None})
        if judge.function
        else judge
        for judge in suite.judges
    )
    return suite.model_copy(update={"judges": judges})


@asynccontextmanager
async def keeping_function_ids(suite: Suite, store: Store, *, fresh: bool = False) -> AsyncIterator[Suite]:
    """`with_function_ids`, for work that stores replies."""
    if fresh or not any(judge.function and judge.version is not None for judge in suite.judges):
        yield with_function_ids(suite, store)
        return
    with store.transaction():  # or two runs could both take the plain requests
        suite = with_function_ids(suite, store)
        _note_ids(suite, store)
    try:
        yield suite
    finally:
        # A function that counts or logs its calls has changed by now, and is still the same judge.
        with suppress(StoreError):  # the run reports a failed store by itself
            _note_ids(suite, store)


def same_requests_warnings(suite: Suite) -> Iterator[Text]:
    for one, other in combinations(suite.judges, 2):
        if one.function == other.function and _asked(suite, one) == _asked(suite, other):
            yield Text(
                f"The judges {one.name} and {other.name} are sent the same requests, so they share one set "
                "of replies and always agree. To have each asked, give them different `version`s.",
                f"評価モデル {one.name} と {other.name} はリクエストが同一のため応答を共有し、"
                "常に一致します。別々に評価させるには、異なる `version` を指定してください。",
            )


def _asked(suite: Suite, judge: Judge) -> tuple[object, ...]:
    default_temperature = judge.temperature is None and suite.repeats > 1
    logprobs = judge.logprobs and bool(suite.methods & {"score", "pairwise"})
    return _plain_key(judge), default_temperature, logprobs, wants_reasons(suite, judge)


def _function_id(suite: Suite, judge: Judge, store: Store | None) -> str:
    namesakes = _namesakes(suite, judge)
    if judge.version is None:  # nothing is stored, so only this run's judges matter
        return digest(judge.name) if namesakes else _PLAIN
    own = _fingerprint(suite, judge)
    noted = store.recall_all(_prefix(judge)) if store else {}
    return noted.get(_prefix(judge) + own, own if namesakes or _PLAIN in noted.values() else _PLAIN)


def _note_ids(suite: Suite, store: Store) -> None:
    for judge in suite.judges:
        if judge.function and judge.version is not None:
            name = _prefix(judge) + _fingerprint(suite, judge)
            if store.recall(name) is None:
                store.remember(name, judge.function_id or _PLAIN)


def _namesakes(suite: Suite, judge: Judge) -> list[Judge]:
    """The suite's other functions that would be sent the same requests."""
    key = _plain_key(judge)
    return [other for other in suite.judges if other.function != judge.function and _plain_key(other) == key]


def _fingerprint(suite: Suite, judge: Judge) -> str:
    """The judge's name stands in for whatever the function does not show."""
    assert judge.function
    own = fingerprint(judge.function)
    alike = any(other.function and fingerprint(other.function) == own for other in _namesakes(suite, judge))
    return own.hash if own.complete and not alike else digest(own.hash, judge.name)


def _plain_key(judge: Judge) -> str:
    return request_to(judge.model_copy(update={"function_id": None}), "", "", None).key


def _prefix(judge: Judge) -> str:
    return f"function:{_plain_key(judge)}:"
