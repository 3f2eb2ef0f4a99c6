"""The user's part in a conversation, from a file of cases: scripted `turns`, or a `goal` and a `persona`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
import polars as pl

from shinpan.calls import digest
from shinpan.cases import Message, Script
from shinpan.conversations import (
    ASSISTANT,
    ROLES,
    USER,
    UnknownShape,
    from_pair,
    speakers_of,
    turns_of,
)
from shinpan.data.cells import is_empty_word
from shinpan.data.columns import is_filled, keys_in
from shinpan.data.logs import as_cell, shapes_located_at
from shinpan.data.table import ROW, TableError, TextTable, first_column, headers, require_column
from shinpan.data.transcripts import messages_in
from shinpan.messages import message
from shinpan.nested_cells import nested_in
from shinpan.providers.spec import server_of
from shinpan.suite.models import MOST_TURNS, User
from shinpan.suite.schema import CaseField, CaseSource
from shinpan.text import Language, Text

_NAMES: dict[CaseField, tuple[str, ...]] = {
    "turns": ("turns", "user_turns", "ターン", "ユーザー発話"),
    "goal": ("goal", "user_goal", "目的", "目標", "ゴール"),
    "persona": ("persona", "ペルソナ", "人物像"),
}
_COUNT = re.compile(r"[\d.]*")
_BEGINS_A_LIST = re.compile(r"""\s*\[\s*["'“‘{\[]""")
_ROLES = ROLES | dict.fromkeys(("operator", "support", "staff", "オペレーター", "担当者", "店員"), ASSISTANT)
_SPEAKER = re.compile(r"^[ \t]*([^\W\d]{1,12})[ \t]*[:：](?!//)\s*", re.MULTILINE)


@dataclass(frozen=True)
class Scripted:
    """A table whose input column holds each conversation's first message."""

    table: TextTable
    scripts: pl.Series | None = None  # each row's Script as JSON, where the file holds any conversation
    warnings: tuple[Text, ...] = ()


def script_columns(table: TextTable, named: Mapping[CaseField, str]) -> dict[CaseField, str]:
    """Return the columns of turns, goals and personas. A column that only counts turns is none of them."""
    columns = [name for name in headers(table) if name not in named.values() or name == named.get("input")]
    found = {
        field: require_column(headers(table), named[field], f"`columns.{field}`")
        if field in named
        else first_column(columns, names)
        for field, names in _NAMES.items()
    }
    return {
        field: column
        for field, column in found.items()
        if column and not all(_COUNT.fullmatch(_filled(cell)) for cell in table[column])
    }


def with_scripts(table: TextTable, file: str, source: CaseSource, input: str | None) -> Scripted:
    """Read the conversations in a table of cases that systems are run on. `input` is their column.

    If one case is a conversation, all are, so that a system is always called in the same way.
    """
    columns = script_columns(table, source.columns)
    if input and input == columns.get("turns") and any(map(messages_in, table[input].drop_nulls())):
        del columns["turns"]  # a chat's history, which the suite names as the input
    warnings: tuple[Text, ...] = ()
    is_guessed = input and columns.get("turns", input) != input and "turns" not in source.columns
    if input and is_guessed and not _holds_scripts(table, input, columns["turns"]):
        warnings = (message("cases.conversation.no_script", file=file, column=columns.pop("turns")),)
    if "turns" not in columns and not ("goal" in columns and source.user):
        return Scripted(table, warnings=(*warnings, *_unused_goals(table, columns, file)))
    absent = pl.Series(dtype=pl.String).clear(table.height)
    cells = [map(_filled, table[columns[field]] if field in columns else absent) for field in _NAMES]
    given = table[input] if input and input != columns.get("turns") else absent
    simulator = source.user and _identity(source.user)
    # A column that a path leads into holds the same.
    hidden = tuple(
        name for each in columns.values() for name in headers(table) if name in {each, *keys_in(each)}
    )
    openings, scripts = [], []
    for row, first, turns, goal, persona in zip(table[ROW], given, *cells, strict=True):
        opening, further = _split(first, turns, row)
        script = Script(further, goal, persona, "" if turns else simulator or "", hidden)
        openings.append(opening)
        scripts.append(script if further or (goal and script.simulator) else Script(columns=hidden))
    if "turns" in columns:
        table = table.with_columns(pl.Series(input or "input", openings, pl.String))
    idle = table.filter(pl.Series([not each.has_more for each in scripts]))
    warnings += () if source.user else _unused_goals(idle, columns, file)
    if not any(each.has_more for each in scripts):
        return Scripted(table, warnings=warnings)
    return Scripted(table, pl.Series([msgspec.json.encode(each).decode() for each in scripts]), warnings)


def guide_with(script: Script | None, guide: str | None, language: Language) -> str | None:
    """Return a case's marking guide, with what a judge or a rater must know of its conversation."""
    if not (script and script.has_more):
        return guide
    goal = script.goal and message("cases.conversation.goal", goal=script.goal)[language]
    return "\n\n".join(filter(None, (message("cases.conversation.guide")[language], goal, guide)))


def _filled(cell: str | None) -> str:
    text = (cell or "").strip()
    return "" if text == "[]" or is_empty_word(text[:20]) else text


def _holds_scripts(table: TextTable, input: str, column: str) -> bool:
    """Say whether `turns` beside an input are the user's messages, and not a word or a call's transcript."""
    has_lists = False
    for row, first, cell in zip(table[ROW], table[input], map(_filled, table[column]), strict=True):
        try:
            messages = _messages(cell, row)
        except UnknownShape:
            return False
        roles = speakers_of(messages)
        if (
            ASSISTANT in roles
            and first
            and not (USER in roles and _opens_with(first, messages[roles.index(USER)]))
        ):
            return False
        has_lists |= len(messages) > 1 or cell.startswith("[") or (bool(cell) and not first)
    return has_lists


def _opens_with(input: str, said: Message) -> bool:
    opening = messages_in(input)
    return (_words(opening[-1]) if opening else input).strip() == _words(said).strip()


def _identity(user: User) -> str:
    """Hash all that changes how a simulated user talks, since its conversations compare with no other's."""
    settings = (user.version, user.temperature, user.max_tokens, user.parameters, user.max_turns)
    return digest(user.model, server_of(user), *settings)


def _unused_goals(table: TextTable, columns: Mapping[CaseField, str], file: str) -> tuple[Text, ...]:
    if "goal" not in columns or not is_filled(table[columns["goal"]]):
        return ()
    return (message("cases.conversation.no_user", file=file, column=columns["goal"]),)


def _split(input: str | None, cell: str, row: int) -> tuple[str | None, tuple[str, ...]]:
    """Return the input that opens a conversation, and the user's further messages."""
    with shapes_located_at(row):
        messages = _messages(cell, row)
        roles = speakers_of(messages)
        said = [_words(each) for each, role in zip(messages, roles, strict=True) if role == USER]
        if not said and messages:
            raise TableError("its `turns` hold no message of the user. Add one, or empty the cell.", row)
        if not all(map(str.strip, said)):
            raise TableError("one of its `turns` is empty. Fill it in, or remove it.", row)
        if len(said) > MOST_TURNS:
            raise TableError(f"it has {len(said):,} `turns`, and the limit is {MOST_TURNS}. Split it.", row)
        if not said:
            return input, ()
        if not (input and input.strip()):
            return as_cell(messages[: roles.index(USER) + 1]), tuple(said[1:])
        if _opens_with(input, messages[roles.index(USER)]):
            return input, tuple(said[1:])
    if ASSISTANT in roles:
        raise TableError(
            "its `turns` hold an assistant's replies, and do not begin with its input. For a script, list "
            "only what the user says. For a chat's history, put all the messages in the input.",
            row,
        )
    return input, tuple(said)


def _messages(cell: str, row: int) -> list[Message]:
    """Read a list of texts or of messages, or else a cell with one message on each line."""
    items = nested_in(cell)
    if items is None and _BEGINS_A_LIST.match(cell):
        raise TableError(
            'its `turns` are a list that cannot be read. Write ["First", "Second"], or one on each line.', row
        )
    if items is None and (first := _SPEAKER.match(cell)) and first[1].lower() in _ROLES:
        parts = _SPEAKER.split(cell)[1:]
        pairs = zip(parts[::2], parts[1::2], strict=True)
        items = [{"role": _ROLES.get(role.lower(), role), "content": text.strip()} for role, text in pairs]
    if items is None:
        items = [line.strip() for line in cell.splitlines() if line.strip()]
    listed: Sequence[object] = items if isinstance(items, list) else items.get("messages", [items])
    return [_message(from_pair(each)) for each in listed]


def _message(item: object) -> Message:
    if not isinstance(item, dict):
        return {"role": USER, "content": "" if item is None else str(item)}
    made = {"role": USER, **item} if item.keys() == {"content"} else item  # Arena-Hard's turns have no role
    turns_of([made])  # refuses an unknown shape
    return made


def _words(said: Message) -> str:
    return turns_of([said])[-1].text
