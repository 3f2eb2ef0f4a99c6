"""A case's texts as a rater is shown them: a conversation as turns, and any other text whole.

Each piece keeps its place in the text that the judge reads, so that an error in it can be marked.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from string import ascii_uppercase
from typing import Literal

from msgspec import Struct

from shinpan.cases import Turn
from shinpan.conversations import SYSTEM, TOOL, USER, UnknownShape, turns_of
from shinpan.data.transcripts import messages_in, read_judged_output, turns_in
from shinpan.providers.secrets import masked_text
from shinpan.web.form import ReviewItem, texts_of

_Kind = Literal["said", "thinking", "call", "result"]
_RawTurn = tuple[str, list[tuple[_Kind, str]]]  # a role, and what its turn holds

# How an input's transcript sets out a call, on one line, and a result.
_TOOL_PART = re.compile(r"^\(tool call[^)\n]*\) (.*)\n?|^\(tool result[^)\n]*\) ", re.MULTILINE)
_LAST_IN_VIEW = 2  # of a long input's stretches


class Piece(Struct, frozen=True):
    kind: _Kind
    text: str
    start: int | None  # in the whole text, where it stands there as it is shown


class ShownTurn(Struct, frozen=True):
    role: str
    pieces: list[Piece]

    @property
    def is_a_step(self) -> bool:
        return any(piece.kind in ("call", "result") for piece in self.pieces)


class Stretch(Struct, frozen=True):
    """One spoken turn, or the tool calls and results between two."""

    turns: list[ShownTurn]

    @property
    def tools(self) -> list[str]:
        pieces = (piece for turn in self.turns for piece in turn.pieces)
        return [piece.text.partition("(")[0] for piece in pieces if piece.kind == "call"]


class ShownText(Struct, frozen=True):
    whole: Piece | None = None  # none for a conversation
    earlier: Sequence[Stretch] = ()  # folded away, so that the last question is in view
    stretches: Sequence[Stretch] = ()


def shown_texts(item: ReviewItem, secrets: Collection[str], *, to_mark: bool) -> dict[str, ShownText]:
    """Return the texts by their names in `texts_of`. `to_mark` says that errors will be marked in them."""
    texts = {name: text for name, text in texts_of(item).items() if name != "id"}
    outputs = [read_judged_output(item.case.outputs[system]).turns for system in item.shown]
    prompts_differ = len({tuple(turn.text for turn in own if turn.role == SYSTEM) for own in outputs}) > 1
    turns = {
        f"output {side}": list(map(_raw, own)) for side, own in zip(ascii_uppercase, outputs, strict=False)
    }
    turns["input"], shown = _input_turns(item.case.input), {}
    for name, text in texts.items():
        own, is_input = turns.get(name, []), name == "input"
        # In JSON, words may be escaped, and an error in them could not be placed.
        is_lost = to_mark and any(part not in text for _, parts in own for _, part in parts)
        if is_lost or not own:
            shown[name] = ShownText(_piece("said", text, 0, secrets))
            continue
        is_telling = prompts_differ and not is_input  # of which system made the output
        placed = [turn for turn in _placed(own, text, secrets) if not (is_telling and turn.role == SYSTEM)]
        shown[name] = _conversation(placed, folds=is_input)
    return shown


def _raw(turn: Turn) -> _RawTurn:
    parts: list[tuple[_Kind, str]] = [
        ("thinking", turn.thinking),
        ("result" if turn.role == TOOL else "said", turn.text),
    ]
    parts += [("call", str(call)) for call in turn.calls]
    return turn.role, [part for part in parts if part[1]]


def _input_turns(text: str) -> list[_RawTurn]:
    if transcribed := turns_in(text):
        return [(role, list(_parts_of(role, said))) for role, said in transcribed]
    with suppress(UnknownShape):
        return list(map(_raw, turns_of(messages_in(text))))
    return []


def _parts_of(role: str, said: str) -> Iterator[tuple[_Kind, str]]:
    usual: _Kind = "result" if role == TOOL else "said"
    kind, at = usual, 0
    for found in _TOOL_PART.finditer(said):
        if before := said[at : found.start()].rstrip("\n"):
            yield kind, before
        if found[1]:
            yield "call", found[1]
        kind, at = usual if found[1] else "result", found.end()
    if said[at:]:
        yield kind, said[at:]


def _placed(turns: Sequence[_RawTurn], whole: str, secrets: Collection[str]) -> Iterator[ShownTurn]:
    at = 0
    for role, parts in turns:
        at = whole.find("]\n", at) + 1 or at  # past the role's tag, whose letters a short text may share
        pieces = []
        for kind, text in parts:
            start = whole.find(text, at)
            pieces.append(_piece(kind, text, None if start < 0 else start, secrets))
            at = at if start < 0 else start + len(text)
        yield ShownTurn(role, pieces)


def _piece(kind: _Kind, text: str, start: int | None, secrets: Collection[str]) -> Piece:
    masked = masked_text(text, secrets)
    return Piece(kind, masked, start if masked == text else None)


def _conversation(turns: Sequence[ShownTurn], *, folds: bool) -> ShownText:
    stretches: list[Stretch] = []
    for are_steps, run in groupby(turns, lambda turn: turn.is_a_step):
        own = list(run)
        stretches += [Stretch(own)] if are_steps else [Stretch([turn]) for turn in own]
    asked = [
        at for at, each in enumerate(stretches) if each.turns[0].role == USER and not each.turns[0].is_a_step
    ]
    cut = min([len(stretches) - _LAST_IN_VIEW, *asked[-1:]]) if folds else 0
    cut = cut if cut > 2 else 0
    return ShownText(None, stretches[:cut], stretches[cut:])
