"""A checklist's items: reading them from a cell or a suite, running their checks, and adding them up."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from math import fsum, isfinite
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic import TypeAdapter, ValidationError

from shinpan.cases import Output
from shinpan.errors import choices_hint
from shinpan.judgments import Item
from shinpan.messages import message
from shinpan.methods.checks import ALONE, Surroundings, assess, literal_problems
from shinpan.methods.matching import expected_parts, same_width
from shinpan.methods.typed_items import INVISIBLE, BadItems, written_items
from shinpan.nested_cells import as_text
from shinpan.suite.schema import Check
from shinpan.text import Language, short

Items = tuple[Item, ...]

MOST_ITEMS = 200  # the reply's schema grows with them, and providers take 1,000 choices at most
LONGEST_ITEM = 5000
_MOST_GUARDED = 200
_MOST_POINTS = 1e6
_SYNONYMS = {"criterion": "text", "weight": "points"}
_OWN_KEYS = ("text", "points", "must_pass", "tags")  # HealthBench's tags are read, and not used
# Code that a data file names must not be run, and a retrieval score is neither met nor unmet.
_NO_ITEMS = ("python", "retrieval")
# Checks that are worded as a demand, each with the key that describes its breach, where there is one.
_DEMANDS: dict[str, str | None] = {"forbidden": "contains", "forbidden_pattern": "pattern"} | dict.fromkeys(
    ("required", "min_characters", "max_characters", "min_words", "max_words", "json_schema", "citations")
)


@lru_cache(maxsize=4096)
def items_in(cell: str) -> Items:
    return items_from(written_items(cell))


def items_from(written: Sequence[object]) -> Items:
    if len(written) > MOST_ITEMS:
        raise BadItems(f"has {len(written):,} items, and the limit is {MOST_ITEMS}. Split it.")
    items = tuple(_item(each, number) for number, each in enumerate(written, 1))
    if not items:
        raise BadItems("has no items. Write some, or delete the case.")
    if not any(item.points > 0 for item in items):
        raise BadItems(
            "has no item with positive points, and a score is a share of those. Add one that says what a "
            "good output does."
        )
    return items


def _item(written: object, number: int) -> Item:
    try:
        return _item_of_keys(written if isinstance(written, Mapping) else {"text": written})
    except BadItems as problem:
        raise BadItems(f"has an item, number {number}, that {problem}") from None


def _item_of_keys(written: Mapping[Any, Any]) -> Item:
    # A Parquet file gives every item all the keys that any item has.
    given = {str(key): value for key, value in written.items() if value is not None}
    keys = {_SYNONYMS.get(key, key): value for key, value in given.items()}
    for synonym, key in _SYNONYMS.items():
        if synonym in given and key in given:
            raise BadItems(f"has both `{key}` and `{synonym}`, which mean the same. Keep one.")
    of_check = {key: value for key, value in keys.items() if key not in _OWN_KEYS}
    check = _check(of_check) if of_check else None
    text = keys.get("text", "")
    if not isinstance(text, str):
        raise BadItems(f"is {short(as_text(text))}. Write a sentence, or a mapping with `text`.")
    text = " ".join(INVISIBLE.sub("", text).split())
    if not (text or check):
        raise BadItems("has no text. Write a sentence for the judge, or a key of a check.")
    if len(text) > LONGEST_ITEM:
        raise BadItems(f"has {len(text):,} characters, and the limit is {LONGEST_ITEM:,}. Shorten it.")
    text = text or of_check.get("name") or ", ".join(f"{key}: {as_text(of_check[key])}" for key in of_check)
    if (points := _points(keys.get("points", 1))) < 0 and check:
        _refuse_a_penalised_demand(_parsed_check(check))
    return Item(str(text), points, must_pass=_is_rule(keys), check=check)


def _refuse_a_penalised_demand(check: Check) -> None:
    """Negative points go to an output that meets the item, which here is the one that obeys it."""
    for key in check.model_dump(exclude_defaults=True):
        if key in _DEMANDS:
            fault = _DEMANDS[key]
            raise BadItems(
                f"has `{key}` and negative points, which would penalise the outputs that keep to it. Give it "
                "positive points, or 0 with `must_pass: true`."
                + (f" To subtract points for a match, write `{fault}` in its place." if fault else "")
            )


def _points(written: Any) -> float:
    try:
        points = float(written)
    except (TypeError, ValueError, OverflowError):
        points = float("nan")
    if isinstance(written, bool) or not isfinite(points) or abs(points) > _MOST_POINTS:
        raise BadItems(f"has the points {short(as_text(written))}. Write a number, such as 2 or -5.")
    return points


def _is_rule(keys: Mapping[str, Any]) -> bool:
    try:
        return TypeAdapter(bool).validate_python(keys["must_pass"]) if "must_pass" in keys else False
    except ValidationError:
        raise BadItems(f"has `must_pass: {short(keys['must_pass'])}`. Write true or false.") from None


def _check(written: Mapping[str, Any]) -> str:
    """Return a check as JSON. Where a check would name a column, an item has the value itself."""
    for key in written:
        if key not in Check.model_fields:
            known = [
                *_OWN_KEYS[:3],
                *_SYNONYMS,
                *(each for each in Check.model_fields if each not in _NO_ITEMS),
            ]
            raise BadItems(f"has the unknown key `{short(key)}`. {choices_hint(key, known)}")
        if key in _NO_ITEMS:
            raise BadItems(f"has `{key}`, which no item may have. Make that a criterion of its own.")
    try:
        check = Check.model_validate({key: _as_a_cell(key, value) for key, value in written.items()})
    except ValidationError as error:
        first = error.errors()[0]
        raise BadItems(f"has a wrong `{'.'.join(map(str, first['loc']))}`: {first['msg'].lower()}.") from None
    for problem in literal_problems(check):
        raise BadItems(problem)
    return check.model_dump_json(exclude_defaults=True)


def _as_a_cell(key: str, value: object) -> object:
    if key in ("required", "forbidden", "contains") and not isinstance(value, list | tuple):
        value = [value]
    if key == "tool_calls" and isinstance(value, Mapping) and "expected" in value:
        return {**value, "expected": as_text(value["expected"])}
    return as_text(value) if _names_a_column(key) else value


@lru_cache
def _names_a_column(key: str) -> bool:
    try:
        return bool(Check.model_validate({key: "column"}).columns)
    except ValidationError:
        return False


@lru_cache(maxsize=4096)
def _parsed_check(check: str) -> Check:
    return Check.model_validate(msgspec.json.decode(check))


def with_checks_answered(
    items: Items, output: Output, language: Language, around: Surroundings = ALONE
) -> Items:
    """Answer what needs no judge. An empty output does nothing that a sentence could say of it."""

    def answered(item: Item) -> Item:
        if item.check is None:
            return item if output.length else replace(item, met=False)
        check = _parsed_check(item.check)
        found = assess(check, output, {cell: cell for cell in check.columns.values()}, language, around)
        met = None if found.score is None else found.score == 1
        return replace(item, met=met, evidence="; ".join(found.failures) or found.remark)

    return tuple(map(answered, items))


def shared_texts(texts: Iterable[str]) -> list[str]:
    """Return the items that are guarded, the commonest first. `texts` has each once for each of its cases."""
    counts = Counter(texts)
    shared = (text for text, count in counts.items() if count > 1)
    return sorted(shared, key=lambda text: (-counts[text], text))[:_MOST_GUARDED]


def bans_in(items: Iterable[Item]) -> Iterator[Check]:
    """Yield a check for each item that bans some text, by forbidding it or by penalising a match."""
    for item in items:
        if item.check is None:
            continue
        check = _parsed_check(item.check)
        if check.forbidden or check.forbidden_pattern:
            yield Check(forbidden=check.forbidden, forbidden_pattern=check.forbidden_pattern)
        if item.points < 0 and check.pattern:
            yield Check(forbidden_pattern=check.pattern)
        if item.points < 0 and check.contains:  # which, unlike `forbidden`, ignores case and spacing
            for text in expected_parts(check.contains) or ():
                yield Check(forbidden_pattern="(?i)" + r"\s*".join(map(re.escape, same_width(text).split())))


def _share(points: Iterator[float], items: Sequence[Item]) -> float:
    return round(fsum(points) / (fsum(item.points for item in items if item.points > 0) or 1), 10)


def lowest_score(items: Sequence[Item]) -> float:
    """Return the score of an output that does nothing good and everything bad."""
    return _share((item.points for item in items if item.points < 0), items)


def score_range(items: Sequence[Item]) -> tuple[float, float]:
    """Return the least and the most that the output can score, whatever the missing answers are."""
    least, most = (
        _share(
            (each.points for each in items if each.met or (each.met is None and sign * each.points > 0)),
            items,
        )
        for sign in (-1, 1)
    )
    return least, most


def score_of(items: Sequence[Item], *, is_empty: bool = False) -> float | None:
    """Return the points met over the positive points. Saying nothing avoids all faults, and earns none."""
    if is_empty:
        return lowest_score(items)
    return None if any(item.met is None for item in items) else score_range(items)[0]


def judged_share(items: Sequence[Item]) -> float | None:
    """Return the share of points that went the output's way, among those that a judge decided."""
    judged = [
        (abs(each.points) or 1, each.is_kept) for each in items if not each.check and each.met is not None
    ]
    return (
        fsum(points for points, kept in judged if kept) / fsum(each for each, _ in judged) if judged else None
    )


def lost_lines(items: Sequence[Item], language: Language) -> str | None:
    """Return a line for each item that went against the output, the weightiest first."""
    lost = sorted((each for each in items if each.is_kept is False), key=lambda each: -abs(each.points))
    keys = ("checklist.reason.met" if each.met else "checklist.reason.unmet" for each in lost)
    return (
        "\n".join(message(key, item=each.text)[language] for key, each in zip(keys, lost, strict=True))
        or None
    )
