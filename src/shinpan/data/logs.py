"""Splitting logged conversations into the input and the output, which follows the user's last message."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from shinpan.cases import Message, Turn
from shinpan.conversations import (
    ASSISTANT,
    SYSTEM,
    USER,
    UnknownShape,
    input_length,
    role_of,
    speakers_of,
    turns_of,
    unwrapped,
)
from shinpan.data.table import FAULT, MISSING, ROW, TableError, TextTable, find_column, headers
from shinpan.data.transcripts import messages_in
from shinpan.nested_cells import as_text, decoded

CORRECT_THE_SHAPE = "Write it as OpenAI's messages, or name the text by a path under `columns`."
_COLUMNS = ("messages", "conversation", "conversations", "会話")
_SYSTEM_PROMPT = r"\S+\s+\S+\s+\S+\s+\S|[。、]"  # no system's name reads like this


def conversation_column(table: TextTable, inputs: Sequence[str]) -> str | None:
    """Return the first of `inputs`, or of the usual columns, in which a conversation has an answer."""
    for name in (*inputs, *filter(None, (find_column(headers(table), name) for name in _COLUMNS))):
        if any(output is not None for _, output in map(_split_row, table[name], table[ROW])):
            return name
    return None


def system_prompt_column(table: TextTable) -> str | None:
    """Return the column `system` if it holds system prompts, as in Anthropic's requests, and not names."""
    name = find_column(headers(table), "system")
    return name if name and table[name].str.contains(_SYSTEM_PROMPT).any() else None


def split_conversations(table: TextTable, column: str, output: str, system_prompt: str | None) -> TextTable:
    """Move each answer from `column` to `output`. FAULT marks a row that has none, or cannot be read."""
    prompts = table[system_prompt] if system_prompt in table.columns else [None] * table.height
    cells = table[column] if column in table else [None] * table.height
    pairs = list(map(_split_row, cells, table[ROW], prompts))
    table = table.drop([system_prompt] if system_prompt else [], strict=False).with_columns(
        pl.Series(name, [pair[place] for pair in pairs], dtype=pl.String)
        for place, name in enumerate((column, output))
    )
    fault = pl.when(table[column].is_null()).then(pl.lit(MISSING)).otherwise(pl.lit("no_answer"))
    return table.with_columns(pl.when(table[output].is_null()).then(fault).alias(FAULT))


def without_last_answers(table: TextTable, columns: Sequence[str]) -> TextTable:
    """Cut the old answer off each logged conversation, for a system that is to answer it anew."""

    def asked(cell: str | None) -> str | None:
        messages = messages_in(cell or "")
        end = input_length(speakers_of(messages)) if messages and role_of(messages[-1]) == ASSISTANT else 0
        return as_text(messages[:end]) if end else cell

    nested = (name for name in columns if name in table and table[name].str.contains(r"^\s*[\[{]").any())
    return table.with_columns(pl.Series(name, list(map(asked, table[name])), pl.String) for name in nested)


def split(
    conversation: Any, *, at_first: bool = False, system_prompt: str | None = None
) -> tuple[str | None, str | None]:
    """Return a conversation's input and output as cells.

    With `at_first` it is split before the first reply, since several systems share only what precedes that.
    """
    messages = conversation.get("messages") if isinstance(conversation, dict) else conversation
    if not (isinstance(messages, list) and set(map(type, messages)) == {dict}):
        return None, None
    roles = speakers_of(messages)
    if not (end := input_length(roles)):
        return None, None
    if at_first and ASSISTANT in roles[roles.index(USER) :]:
        end = roles.index(ASSISTANT, roles.index(USER))
    before = [{"role": SYSTEM, "content": decoded(system_prompt)}] if system_prompt else []
    has_answer = roles[-1] == ASSISTANT and not _is_null(messages[-1])
    messages = list(map(_with_role, messages))
    return as_cell([*before, *messages[:end]]), as_cell(messages[end:]) if has_answer else None


def as_cell(messages: Sequence[Message]) -> str:
    """Return messages as JSON, or the text alone where there is one message with nothing else in it."""
    if len(messages) == 1:
        text = messages[0].get("content")
        if isinstance(text, str) and not any(
            map(messages[0].get, ("tool_calls", "function_call", "refusal"))
        ):
            return text
        match turns_of(messages):
            case [only] if only == Turn(only.role, only.text):
                return only.text
    return as_text(messages)


@contextmanager
def shapes_located_at(row: int) -> Iterator[None]:
    """Report messages in an unknown shape as an error in this row."""
    try:
        yield
    except UnknownShape as error:
        raise TableError(f"{error}. {CORRECT_THE_SHAPE}", row) from None


def _split_row(cell: str | None, row: int, system_prompt: str | None = None) -> tuple[str | None, str | None]:
    with shapes_located_at(row):
        return split(decoded(cell), system_prompt=system_prompt)


def _with_role(message: Message) -> Message:
    """Give a message its `role`. Only in a log is a `speaker` known to be one."""
    if "role" in message or "from" in message:
        return message
    return plain if "role" in (plain := unwrapped(message)) else message


def _is_null(message: Message) -> bool:
    """Say whether a reply is null, as a logger writes where a call failed. An empty text is an answer."""
    said = (message.get(key) for key in ("content", "parts", "value"))
    return all(each is None for each in said) and turns_of([message]) == [Turn(ASSISTANT)]
