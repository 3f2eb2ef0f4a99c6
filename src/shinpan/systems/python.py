"""A `python` system: a function that is given each case."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from shinpan.suite.systems import PythonSystem
from shinpan.systems.answers import Answered, AnswerReader, CodeProvider
from shinpan.systems.code import code_system
from shinpan.systems.functions import user_function
from shinpan.systems.system import System, Workspace


def bind(name: str, keys: PythonSystem, workspace: Workspace, reader: AnswerReader) -> System:
    function_in = partial(
        user_function, keys.python, ("case",), keys.timeout, place=f"`systems.{name}.python`"
    )
    function = function_in(workspace)

    @asynccontextmanager
    async def connect() -> AsyncIterator[CodeProvider]:
        async with function_in(await workspace.ready()).start() as call:

            async def run(case: bytes) -> Answered:
                returned = await call(b"[" + case + b"]")
                return Answered(reader.of_value(returned.value), returned.seconds)

            yield CodeProvider(run)

    identity = f"python:{function.name}"
    return code_system(name, keys, workspace, identity=identity, connect=connect, own_files=function.files)
