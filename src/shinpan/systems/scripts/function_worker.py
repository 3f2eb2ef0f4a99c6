"""Imports a user's function, and calls it with each line of standard input. Each answer is a line of JSON.

It runs in the project's own Python, which may be as old as 3.9 and has no shinpan.
"""

import asyncio
import dataclasses
import datetime
import decimal
import enum
import importlib
import importlib.util
import inspect
import json
import os
import re
import sys
import time
import traceback
import uuid
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path, PurePath
from typing import IO, Any

# What cannot be written under a key that the answer is read from is a failure, and is never left out.
_READ_WHOLE = {"output", "arguments", "args", "input"}
_READ_BESIDE_OUTPUT = {"output", "context", "retrieved"}
_READ = {
    *_READ_BESIDE_OUTPUT,
    "choices",
    "messages",
    "message",
    "content",
    "parts",
    "text",
    "function",
    "name",
}
_CALLS = re.compile("(?:^|_|tool|function)(?:calls?|use|invocations)$", re.IGNORECASE)


def join_stream(value: Any) -> Any:
    """Join the text that a generator yields. For an async one, return an awaitable that does so."""

    async def joined() -> str:
        return "".join([piece async for piece in value])

    is_a_generator = inspect.isgenerator(value)
    return "".join(value) if is_a_generator else joined() if inspect.isasyncgen(value) else value


def returned_as_json(value: object) -> bytes:
    """Write what a function returned. A value beside its output that JSON cannot hold is left out."""
    output = value.get("output") if isinstance(value, dict) else value
    if isinstance(output, Exception):
        raise output
    try:
        return _as_json(value)
    except Exception:
        return _as_json(_without_extras(value, ()))


def _without_extras(value: Any, within: "tuple[int, ...]") -> object:
    if id(value) in within:
        raise ValueError("what it returned holds itself")
    within = (*within, id(value))
    if isinstance(value, (list, tuple)):
        return [_without_extras(each, within) for each in value]
    if value is None or isinstance(value, (str, int, float)):
        return value
    if not isinstance(value, dict):
        return _without_extras(_plain(value), within)
    kept, has_output = {}, "output" in value
    for key, each in value.items():
        try:
            is_whole = key == "output" if has_output else key in _READ_WHOLE
            kept[str(key)] = each if is_whole else _without_extras(each, within)
        except Exception:
            if key in (_READ_BESIDE_OUTPUT if has_output else _READ) or _CALLS.search(str(key)):
                raise
    return kept


def _as_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, default=_plain).encode(errors="replace")


def _plain(value: Any) -> object:
    """Convert an SDK's message, a data class, a date, an id or NumPy's numbers to what JSON can hold."""
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (uuid.UUID, PurePath, Exception)):
        return str(value)
    if isinstance(value, decimal.Decimal):
        return float(value)
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(value, "model_dump"):
        try:
            return value.model_dump(mode="json", exclude_none=True)
        except ValueError:  # a field holds an object that Pydantic cannot write
            return value.model_dump(exclude_none=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "keys"):
        return dict(value)
    raise TypeError(f"it returned a {type(value).__name__}. Return text, a list of messages or a mapping")


def describe_error(error: BaseException) -> str:
    """Name the error, and the last line of the user's own code that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(Path.cwd())]
    own = [frame for frame in own if not {"site-packages", "shinpan"} & {*Path(frame.filename).parts[-4:]}]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}".removesuffix(": ") + place


def parameters_fault(function: Callable[..., Any], parameters: Sequence[str]) -> "str | None":
    try:
        inspect.signature(function, follow_wrapped=False).bind(*parameters)
    except ValueError:
        return None  # it does not say what it takes
    except TypeError:
        return f"the function must take ({', '.join(parameters)})"
    return None


def _module_in(file: Path) -> object:
    """Import a file. One inside a package is imported as part of it, so that its relative imports work."""
    root = file.parent
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    sys.path.insert(0, str(root))
    if root != file.parent:
        sys.path.append(str(file.parent))
        return importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts))
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(file.stem, module)
    spec.loader.exec_module(module)
    return module


def _function(source: str, name: str, *parameters: str) -> Callable[..., Any]:
    sys.path.insert(0, str(Path.cwd()))
    module = _module_in(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    function: Any = reduce(getattr, name.split("."), module)
    if not callable(function):
        raise TypeError(f"'{name}' is not a function")
    if fault := parameters_fault(function, parameters):
        raise TypeError(fault)
    return function  # type: ignore[no-any-return]


def _serve(target: Sequence[str], cases: IO[bytes], answers: IO[bytes]) -> None:
    def answer(line: bytes) -> None:
        answers.write(line + b"\n")
        answers.flush()

    try:
        function = _function(*target)
    except BaseException as error:
        return answer(_as_json({"error": describe_error(error)}))
    answer(b"{}")
    loop = asyncio.new_event_loop()  # one for all the cases, since an async client is tied to its loop
    for line in cases:
        try:
            arguments, started = json.loads(line), time.perf_counter()
            value = join_stream(function(*arguments))
            value = loop.run_until_complete(value) if inspect.isawaitable(value) else value
            answer(b'{"seconds": %r, "value": %b}' % (time.perf_counter() - started, returned_as_json(value)))
        except BaseException as error:
            answer(_as_json({"error": describe_error(error)}))
    return None


if __name__ == "__main__":
    # The function gets other streams, so that nothing that it prints or reads is taken for these lines.
    own_input, own_output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).resolve().parent]
    target, sys.argv = sys.argv[1:], sys.argv[1:2]
    _serve(target, own_input, own_output)
