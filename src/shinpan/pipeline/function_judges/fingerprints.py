"""What tells one Python callable from another of the same name, alike in every process."""

import sys
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from os import PathLike
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from shinpan.calls import digest
from shinpan.suite.secret_parameters import names_a_secret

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
