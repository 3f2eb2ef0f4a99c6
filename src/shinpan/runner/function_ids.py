"""Keeping apart the replies of judges that are Python functions.

A request names such a judge by `__name__`, which many functions share. The first function to use a name and
`version` alone in a store keeps the plain requests, as it always has. Any other gets a `function_id` in its
own, and the store notes which function has which.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from itertools import combinations
from os import PathLike
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from shinpan.calls import digest
from shinpan.errors import StoreError
from shinpan.messages import message
from shinpan.methods.prompting import request_to, wants_reasons
from shinpan.methods.registry import specs_in_use
from shinpan.methods.spec import JudgingSettings
from shinpan.store import Store
from shinpan.suite.models import Judge
from shinpan.suite.validate import names_a_secret
from shinpan.text import Text

_PLAIN = ""  # noted for the function whose requests have no `function_id`
_DEPTH = 3  # objects within objects: a client's settings are within reach, and a model's weights are not
_KEY_LENGTH = 16  # a shorter `token` may be a verdict

Judges = tuple[Judge, ...]


def with_function_ids(judges: Judges, store: Store) -> Judges:
    """Return the judges, with the functions among them told apart. The store is only read."""
    return tuple(
        judge.changed(function_id=_function_id(judges, judge, store) or None) if judge.function else judge
        for judge in judges
    )


@contextmanager
def keeping_function_ids(judges: Judges, store: Store, *, fresh: bool) -> Iterator[Judges]:
    """Give the judges their ids, and note those in the store, unless `fresh` work stores no replies."""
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


def _function_id(judges: Judges, judge: Judge, store: Store) -> str:
    namesakes = _namesakes(judges, judge)
    if judge.version is None:  # nothing is stored, so only this run's judges matter
        return digest(judge.name) if namesakes else _PLAIN
    own = _fingerprint(judges, judge)
    noted = store.recall_all(_prefix(judge))
    return noted.get(_prefix(judge) + own, own if namesakes or _PLAIN in noted.values() else _PLAIN)


def _note_ids(judges: Judges, store: Store) -> None:
    for judge in judges:
        if judge.function and judge.version is not None:
            name = _prefix(judge) + _fingerprint(judges, judge)
            if store.recall(name) is None:
                store.remember(name, judge.function_id or _PLAIN)


def _namesakes(judges: Judges, judge: Judge) -> list[Judge]:
    """Return the suite's other functions that would be sent the same requests."""
    key = _plain_key(judge)
    return [other for other in judges if other.function != judge.function and _plain_key(other) == key]


def _fingerprint(judges: Judges, judge: Judge) -> str:
    """Hash a judge's function. The judge's name stands in for whatever the function does not show."""
    assert judge.function
    own = _fingerprint_of(judge.function)
    alike = any(
        other.function and _fingerprint_of(other.function) == own for other in _namesakes(judges, judge)
    )
    return own.hash if own.complete and not alike else digest(own.hash, judge.name)


def _plain_key(judge: Judge) -> str:
    return request_to(judge.changed(function_id=None), "", "", None).key


def _prefix(judge: Judge) -> str:
    return f"function:{_plain_key(judge)}:"


class _Fingerprint(NamedTuple):
    hash: str
    complete: bool  # otherwise two callables may differ where it could not look


def _fingerprint_of(function: Callable[..., Any]) -> _Fingerprint:
    """Hash a function's name and the values that it closes over or is bound to, alike in every process.

    The code of a module's `def` is left out, so that it may be edited.
    """
    reader = _Reader()
    return _Fingerprint(reader.hash(function, _DEPTH), reader.complete)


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
        """Hash what `copy` would take of an object, or else its attributes."""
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
