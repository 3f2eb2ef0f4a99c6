"""Splitting logged conversations into inputs and outputs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from shinpan.cases import Message, Turn
from shinpan.conversations import (
    ASSISTANT,
    TOOL,
    UnknownShape,
    plain_message,
    role_of,
    turns_of,
)
from shinpan.data.table import FAULT, MISSING, ROW, TableError, TextTable, find_column, headers
from shinpan.data.transcripts import messages_in
from shinpan.nested_cells import as_text, decoded

# Logged conversations: what follows the last user message is the output, and the rest is the input.

CORRECT_THE_SHAPE = "Write it as OpenAI's messages, or name the text by a path under `columns`."
_COLUMNS = ("messages", "conversation", "conversations", "会話")
_USUAL_ROLES = ("user", ASSISTANT, "system")
_SYSTEM_PROMPT = r"\S+\s+\S+\s+\S+\s+\S|[。、]"  # no system's name reads like this


def conversation_column(table: TextTable, inputs: Sequence[str]) -> str | None:
    """The first of `inputs`, or of the usual columns, in which a conversation has an answer."""
    usual = filter(None, (find_column(headers(table), name) for name in _COLUMNS))
    return next(
        (
            name
            for name in (*inputs, *usual)
            if any(
                _split_row(cell, row)[1] is not None
                for cell, row in zip(table[name], table[ROW], strict=True)
            )
        ),
        None,
    )


def system_prompt_column(table: TextTable) -> str | None:
    """Anthropic's requests keep the system prompt beside the messages, under `system`."""
    name = find_column(headers(table), "system")
    return name if name and table[name].str.contains(_SYSTEM_PROMPT).any() else None


def split_conversations(table: TextTable, column: str, output: str, system_prompt: str | None) -> TextTable:
    """`column` keeps the input. FAULT marks a conversation that has no answer, or cannot be read."""
    prompts = table[system_prompt] if system_prompt in table.columns else [None] * table.height
    cells = table[column] if column in table else [None] * table.height
    pairs = [_split_row(*each) for each in zip(cells, table[ROW], prompts, strict=True)]
    table = table.drop([system_prompt] if system_prompt else [], strict=False).with_columns(
        pl.Series(name, [pair[place] for pair in pairs], dtype=pl.String)
        for place, name in enumerate((column, output))
    )
    fault = pl.when(table[column].is_null()).then(pl.lit(MISSING)).otherwise(pl.lit("no_answer"))
    return table.with_columns(pl.when(table[output].is_null()).then(fault).alias(FAULT))


def _split_row(cell: str | None, row: int, system_prompt: str | None = None) -> tuple[str | None, str | None]:
    with shapes_located_at(row):
        return split(decoded(cell), system_prompt=system_prompt)


@contextmanager
def shapes_located_at(row: int) -> Iterator[None]:
    try:
        yield
    except UnknownShape as error:
        raise TableError(f"{error}. {CORRECT_THE_SHAPE}", row) from None


def split(
    conversation: Any, *, at_first: bool = False, system_prompt: str | None = None
) -> tuple[str | None, str | None]:
    """The input and the output. `at_first` splits before the first reply, which all systems' inputs share."""
    messages = conversation.get("messages") if isinstance(conversation, dict) else conversation
    if not (isinstance(messages, list) and set(map(type, messages)) == {dict}):
        return None, None
    roles = _speakers(messages)
    if "user" not in roles:
        return None, None
    end = len(roles) - roles[::-1].index("user")
    if at_first and ASSISTANT in roles[roles.index("user") :]:
        end = roles.index(ASSISTANT, roles.index("user"))
    before = [{"role": "system", "content": decoded(system_prompt)}] if system_prompt else []
    has_answer = roles[-1] == ASSISTANT and (messages[-1].get("content") or not _is_void(messages[-1]))
    messages = [each if "role" in each or "from" in each else _with_role(each) for each in messages]
    return as_cell([*before, *messages[:end]]), as_cell(messages[end:]) if has_answer else None


def without_last_answers(table: TextTable, columns: Sequence[str]) -> TextTable:
    """Cut the old answer off each logged conversation, for a system that is to answer it anew."""

    def asked(cell: str | None) -> str | None:
        messages = messages_in(cell or "")
        if not messages or role_of(messages[-1]) != ASSISTANT or "user" not in (roles := _speakers(messages)):
            return cell
        return as_text(messages[: len(roles) - roles[::-1].index("user")])

    nested = (name for name in columns if name in table and table[name].str.contains(r"^\s*[\[{]").any())
    return table.with_columns(pl.Series(name, list(map(asked, table[name])), pl.String) for name in nested)


def _speakers(messages: Sequence[Message]) -> list[str | None]:
    """Return who speaks in each message. Where none is a message, the list is no conversation."""
    # Most logs are plain, and this runs for every row of one.
    if all(each.get("role") in _USUAL_ROLES and type(each.get("content")) is str for each in messages):
        return [each["role"] for each in messages]
    return list(map(_speaker, messages)) if any(map(role_of, messages)) else []


def _with_role(message: Message) -> Message:
    """Only in a log is a `speaker` known to be a role."""
    plain = plain_message(message)
    return plain if "role" in plain else message


def as_cell(messages: Sequence[Message]) -> str:
    """One plain message is its text."""
    if len(messages) == 1:
        if _is_plain(messages[0]):
            return str(messages[0]["content"])
        match turns_of(messages):
            case [only] if only == Turn(only.role, only.text):
                return only.text
    return as_text(messages)


def _is_plain(message: Message) -> bool:
    return isinstance(message.get("content"), str) and not (
        message.get("tool_calls") or message.get("function_call") or message.get("refusal")
    )


def _is_void(message: Message) -> bool:
    """A logger writes null where a call failed. An empty text is an answer, and is judged."""
    said = (message.get(key) for key in ("content", "parts", "value"))
    return all(each is None for each in said) and turns_of([message]) == [Turn(ASSISTANT)]


def _speaker(message: Message) -> str | None:
    """Anthropic and Gemini put tools' results into a user's message, which is then the tool's."""
    roles = [turn.role for turn in turns_of([message])] or [ASSISTANT]
    return TOOL if TOOL in roles and ASSISTANT not in roles else roles[-1]
