"""A conversation as the report's script shows it: turn by turn, with the first wrong call marked."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from msgspec import Struct

from shinpan.cases import Turn
from shinpan.details import read_details
from shinpan.nested_cells import as_text
from shinpan.reports.interface_words import Words


class CallView(Struct, frozen=True, omit_defaults=True):
    number: int  # from 1, as reasons count
    tool: str
    arguments: str = ""
    fault: str | None = None


class TurnView(Struct, frozen=True, omit_defaults=True):
    role: str
    speaker: str
    text: str = ""
    thinking: str = ""
    calls: tuple[CallView, ...] = ()


def turn_views(turns: Sequence[Turn], rows: Iterable[Mapping[str, Any]], say: Words) -> list[TurnView] | None:
    """`rows` are the judgments of this output. None where it is shown as text, with its errors marked."""
    details = [(read_details(row["details"]), row) for row in rows] if turns else []
    if not turns or any(each.errors for each, _ in details):
        return None
    wrong = [(each.wrong_call + 1, row["reason"]) for each, row in details if each.wrong_call is not None]
    faults, numbers = dict(sorted(wrong, key=lambda each: each[0])[:1]), count(1)
    return [
        TurnView(
            role=turn.role,
            speaker=" · ".join(filter(None, (say(f"speaker.{turn.role}"), turn.tool))),
            text=turn.text,
            thinking=turn.thinking,
            calls=tuple(
                CallView(number, call.name, as_text(call.arguments or ""), faults.get(number))
                for call, number in zip(turn.calls, numbers, strict=False)
            ),
        )
        for turn in turns
    ]
