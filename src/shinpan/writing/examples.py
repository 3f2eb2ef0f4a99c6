"""More cases like a few examples: one call lists new situations, and one for each writes its case."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import msgspec

from shinpan.conversations import role_of
from shinpan.data.cells import input_hash, number_in
from shinpan.data.columns import (
    OPEN,
    case_fields,
    filled_columns,
    guess_columns,
    looks_like_classes,
    looks_like_output,
)
from shinpan.data.files import as_table, read_content
from shinpan.data.groups import given_columns
from shinpan.data.logs import without_last_answers
from shinpan.data.origins import origin_column, with_formulas_restored
from shinpan.data.table import (
    TYPED,
    TableError,
    TextTable,
    errors_located_in,
    find_column,
    find_columns,
    has_values,
    headers,
)
from shinpan.data.transcripts import messages_in
from shinpan.methods.parsing import JsonNode, texts_at
from shinpan.methods.reply_schemas import NUMBER, TEXT, Schema, as_json, list_of, one_of, record
from shinpan.nested_cells import as_text, decoded, nested_in
from shinpan.origins import FROM_EXAMPLES
from shinpan.providers.secrets import masked_value
from shinpan.suite.models import Judge
from shinpan.suite.schema import CaseField, CaseSource
from shinpan.text import fold, language_of, short
from shinpan.writing.attempts import Attempt, Dropped, Steps, ask
from shinpan.writing.case_file import ASKING_COLUMNS, USER, Row, short_hash, wording

MOST_EXAMPLES = 10_000
LONGEST_EXAMPLE = 20_000  # characters

_SITUATIONS = 10  # in one call
_MOST_LISTED = 30  # of the cases that there are, as those to differ from
_LISTED_LENGTH = 120
_SHOWN, _SHOWN_LENGTH = 3, 6_000  # whole examples in one call, and their characters
_TEMPERATURE = 0.8
_RECORDED = re.compile(
    "retriev|検索|^(is)?(pass(ed)?|correct|ok|good)$|verdict|grade|winner|prefer|judg|annotat|合否|判定|点数|スコア"
)
_ANSWER = re.compile("answers?|回答|答え|解答")
_A_MARK = re.compile(r"(?i)[\d.]+|true|false|pass|fail|good|bad|ok|ng|[ab]|tie|[○×]|合格|不合格")


@dataclass(frozen=True)
class Examples:
    """The user's own cases, and what each of their columns is."""

    rows: Sequence[Row]
    id: str
    origin: str
    asking: tuple[str, ...]  # the columns in which two cases differ
    given: tuple[str, ...]  # those that a new case has too
    recorded: tuple[str, ...]  # outputs, scores, labels and the like, which no model may invent
    task: str | None


def read_examples(source: CaseSource, secrets: Collection[str]) -> Examples:
    with errors_located_in(source.data):
        wanted = (*source.columns.values(), "turns", "goal")
        content = read_content(source.data, wanted, encoding=source.encoding, sheet=source.sheet, typed=True)
        table = as_table(content, typed=True)
        origin = origin_column(headers(table), table.iter_rows(named=True))
        if origin in table:
            table = with_formulas_restored(table)
            table = table.remove(table[origin].str.starts_with("model:").fill_null(False))
        if not 0 < table.height <= MOST_EXAMPLES:
            raise TableError(f"it has {table.height:,} cases of your own. Give from 1 to {MOST_EXAMPLES:,}.")
        table = table.drop(name for name in headers(table) if not has_values(table, name))
        fields, outputs = _fields(table, source.columns)
        table = without_last_answers(table, [fields["input"]])
        given = _given(table, fields, outputs, origin)
        asking = (fields["input"], *find_columns(headers(table), ASKING_COLUMNS[1:]).values())
        rows = [masked_value(_typed(row), secrets) for row in table.iter_rows(named=True)]
        # A file with a row for each system holds each case several times.
        rows = list(
            {as_json([row.get(name) for name in given]): row for row in rows if wording(row, asking)}.values()
        )
        if len({wording(row, asking) for row in rows}) == 1 < len(rows):  # as under "Summarise this."
            asking = given
        if not any(_size(row, given) <= LONGEST_EXAMPLE for row in rows):
            raise TableError(
                f"no example has an input and under {LONGEST_EXAMPLE:,} characters. Add a short one."
            )
    id = fields.get("id", "id")
    asked = [name for name in given if name not in (fields.get("reference"), fields.get("task"))]
    for row in rows:
        if row.get(id) is None:
            row[id] = input_hash("\n".join(as_text(row[name]) for name in asked if row.get(name) is not None))
    recorded = tuple(name for name in headers(table) if name not in (*given, id, origin, fields.get("group")))
    return Examples(rows, id, origin, tuple(dict.fromkeys(asking)), given, recorded, fields.get("task"))


def _fields(table: TextTable, columns: Mapping[CaseField, str]) -> tuple[dict[str, str], set[str]]:
    """Return the column of each field as `init` would guess it, and the columns of recorded outputs."""
    names = headers(table)
    opening = columns.get("input") or find_column(names, "input") or find_column(names, "turns")
    if not opening and find_column(names, "goal") and not filled_columns(table, "input"):
        raise TableError(
            "a case with a `goal` needs an `input` too, which is the user's first message. Add it."
        )
    guess = guess_columns(table, None, [], {}, to_run=True) if opening is None else None
    if guess and guess.columns.get("input") == OPEN:
        inputs = [name for name in guess.open["input"] if not looks_like_output(name)]
        guess = guess_columns(table, inputs[0], [], {}, to_run=True) if len(inputs) == 1 else guess
    if guess and guess.columns.get("input") == OPEN:
        either = " or ".join(f"'{name}'" for name in guess.open["input"])
        raise TableError(f"cannot tell whether {either} is the input. Call its column 'input'.")
    named: Any = guess.columns if guess else {}
    if opening and "input" not in case_fields(table, {}, (), wide=True):
        named = {"input": opening}
    fields = case_fields(table, {**named, **columns}, (), wide=True)
    outputs = {name for name in names if looks_like_output(name) and name not in fields.values()}
    if "reference" not in fields and len(outputs) == 1 and _ANSWER.fullmatch(fold(*outputs)):
        return fields | {"reference": outputs.pop()}, set()  # questions with their answers
    with suppress(TableError):  # it finds none
        recorded = guess_columns(
            table.drop(["turns", "goal", "persona"], strict=False), fields["input"], [], {}
        )
        outputs.update(name for name in recorded.systems.values() if name not in columns.values())
    return fields, outputs


def _given(
    table: TextTable, fields: Mapping[str, str], outputs: Collection[str], origin: str
) -> tuple[str, ...]:
    """Return the columns that make a case: what a system is given, and what is expected of it."""
    own = {fields.get(name) for name in ("input", "reference", "guide", "task")}
    own.update(find_columns(headers(table), ("turns", "goal", "persona")).values())
    never = {
        *outputs,
        origin,
        *(fields.get(name) for name in ("id", "group", "must_pass", "retrieved", "trial")),
    }
    free = [name for name in headers(table) if name not in never and not _RECORDED.search(fold(name))]
    own.update(given_columns(table, free, (), is_run=not outputs))
    for name in filter(looks_like_classes, free):
        # Beside outputs, a `label` of 4 or "pass" is a person's mark, and no class to expect.
        if not (outputs and all(map(_A_MARK.fullmatch, table[name].drop_nulls()))):
            own.add(name)
    return tuple(name for name in headers(table) if name in own)


def _typed(cells: Mapping[str, str | None]) -> Row:
    """Return a row with the types that its file gave it. In a CSV file, a list is known by its brackets."""
    typed, row = nested_in(cells.get(TYPED) or "") or (), {}
    for name, cell in cells.items():
        if not name.startswith("#"):
            row[name] = cell if TYPED in cells else decoded(cell)
            with suppress(msgspec.DecodeError):  # a date
                row[name] = msgspec.json.decode(cell) if cell and name in typed else row[name]
    return row


def _size(row: Row, columns: Sequence[str]) -> int:
    return sum(len(as_text(row.get(name))) for name in columns)


class LikeExamples:
    """Each new case takes its columns and their shapes from one example, and the examples take turns."""

    origin = FROM_EXAMPLES

    def __init__(self, examples: Examples, about: str, seed: int) -> None:
        self.about, self._examples, self.asking = about, examples, (*examples.asking, "input")
        rows = (row for row in examples.rows if _size(row, examples.given) <= LONGEST_EXAMPLE)
        self._rows = sorted(rows, key=lambda row: short_hash(seed, wording(row, self.asking)))
        self._texts = [wording(row, self.asking) for row in self._rows]
        self._series = short_hash(seed, self._texts)
        self.language = language_of(self._texts)
        values = {
            name: Counter(as_json(row[name]) for row in self._rows if row.get(name) is not None)
            for name in examples.given
        }
        others = {name: seen for name, seen in values.items() if name not in examples.asking}
        self._constant = {name for name, seen in others.items() if len(seen) == 1 < seen.total()}
        self._choices = {
            name: list(map(msgspec.json.decode, seen))
            for name, seen in others.items()
            if name == examples.task or looks_like_classes(name) or 2 * len(seen) <= seen.total()
        }

    def laps(self, written: Mapping[str, str]) -> Iterator[list[Attempt]]:
        for lap in count():
            places = range(lap * _SITUATIONS, (lap + 1) * _SITUATIONS)
            ids = [f"like-{short_hash(self._series, place)}" for place in places]
            # Only model-written cases of other laps, so that a lap asks the same when it is resumed.
            made = sorted({text for id, text in written.items() if id.startswith("like-") and id not in ids})
            listed = [*_some(self._texts, lap, _MOST_LISTED // 3), *_some(made, lap, _MOST_LISTED * 2 // 3)]
            yield [
                Attempt(id, partial(self._case, id, place, listed), 2)
                for id, place in zip(ids, places, strict=True)
            ]

    def _case(self, id: str, place: int, listed: Sequence[str], writer: Judge) -> Steps[Row]:
        writer = writer.changed(temperature=_TEMPERATURE) if writer.temperature is None else writer
        about, (lap, number) = [("about", self.about)] * bool(self.about), divmod(place, _SITUATIONS)
        known = [*about, ("cases", "\n".join(f"- {short(text, _LISTED_LENGTH)}" for text in listed))]
        asking = partial(ask, writer, language=self.language, about=bool(about))
        keys = {"situations": list_of(TEXT)}
        reply = yield from asking("case_situations", keys=keys, blocks=known, count=_SITUATIONS, repeat=lap)
        if number >= len(situations := texts_at(reply, "situations")):
            raise Dropped("no_situation")
        lead = self._rows[place % len(self._rows)]
        shape = self._to_write(lead)
        keys = {name: self._schema(name, value) for name, value in shape.items()}
        shown = [("example", as_json(each)) for each in self._shown(place, shape)]
        reply = yield from asking(
            "case_like", keys=keys, blocks=[*about, *shown, ("situation", situations[number])]
        )
        made = {name: self._cell(name, reply, lead) for name in shape}
        text, model = wording(made, self.asking), wording(lead, self.asking)
        if language_of([text]) != language_of([model]):
            raise Dropped("other_language")
        kept = {name: lead[name] for name in self._constant if lead.get(name) is not None}
        return (
            {name: None for name in lead if name in self._examples.given}
            | {self._examples.id: id}
            | kept
            | made
        )

    def _to_write(self, row: Row) -> Row:
        """Return the cells that a model writes. A conversation's system prompt stays as it is."""
        names = (name for name in self._examples.given if name not in self._constant)
        return {
            name: _split_prompt(value)[1]
            for name in names
            if (value := row.get(name)) is not None and value not in ("", [], {})
        }

    def _shown(self, place: int, shape: Row) -> list[Row]:
        """Return the example in turn, after others with the same columns as far as there is room."""
        start = place % len(self._rows)
        others = map(self._to_write, (*self._rows[start + 1 : start + 20], *self._rows[:start][:20]))
        shown = [shape]
        for other in (each for each in others if each.keys() == shape.keys()):
            if len(shown) < _SHOWN and len(as_json([*shown, other])) <= _SHOWN_LENGTH:
                shown.insert(0, other)
        return shown

    def _schema(self, name: str, value: object) -> Schema:
        choices = self._choices.get(name, ())
        return (
            one_of(choices) if choices and all(isinstance(each, str) for each in choices) else _schema(value)
        )

    def _cell(self, name: str, reply: JsonNode, lead: Row) -> object:
        prompt, example = _split_prompt(lead[name])
        value = _fitted({name: self._schema(name, example)}, reply)[name]
        is_number = isinstance(example, str) and all(
            number_in(as_text(row[name])) is not None for row in self._rows[:20] if row.get(name) is not None
        )
        if not _has_content(value) or (is_number and number_in(value) is None):
            raise Dropped("wrong_shape")
        if isinstance(example, list) and messages_in(as_text(example)):
            if not (messages_in(as_text(value)) and role_of(value[-1]) == USER):
                raise Dropped("wrong_shape")
            return [*prompt, *value]
        return value


def _some(texts: Sequence[str], lap: int, most: int) -> list[str]:
    """Return a part of the texts, and another part in each lap."""
    step = max(1, -(-len(texts) // most))
    return list(texts[lap % step :: step])


def _split_prompt(value: Any) -> tuple[list[Any], Any]:
    """Return a conversation's system messages and its others. Any other value has no such messages."""
    if not (isinstance(value, list) and messages_in(as_text(value))):
        return [], value
    return [each for each in value if role_of(each) == "system"], [
        each for each in value if role_of(each) != "system"
    ]


def _schema(value: object) -> Schema:
    match value:
        case bool():
            return {"type": "boolean"}
        case int():
            return {"type": "integer"}
        case float():
            return NUMBER
        case [dict() as first, *rest]:
            shared = (key for key in first if all(isinstance(each, dict) and key in each for each in rest))
            return list_of(_schema({key: first[key] for key in shared}))
        case list():
            return list_of(_schema(value[0] if value else ""))
        case dict():
            return record({key: _schema(part) for key, part in value.items() if part is not None})
    return TEXT


def _fitted(properties: Mapping[str, Schema], node: JsonNode) -> Row:
    """Return an object's values. A server may ignore the schema, so each is checked against it."""

    def fitted(schema: Schema, node: JsonNode | None) -> object:
        match schema["type"], node and node.value:
            case "object", dict() if node:
                return _fitted(schema["properties"], node)
            case "array", list(items):
                return [fitted(schema["items"], each) for each in items]
            case "string", str(text) if text.strip() in schema.get("enum", [text.strip()]):
                return text.strip()
            case "boolean", bool(truth):
                return truth
            case ((("integer" | "number") as kind), (int() | float()) as number) if not isinstance(
                number, bool
            ):
                return int(number) if kind == "integer" and number % 1 == 0 else number
        raise Dropped("wrong_shape")

    found = node.value if isinstance(node.value, dict) else {}
    return {name: fitted(schema, found.get(name.casefold())) for name, schema in properties.items()}


def _has_content(value: object) -> bool:
    if isinstance(value, list):
        return bool(value) and all(map(_has_content, value))
    return bool(value.strip(" .…")) if isinstance(value, str) else True
