"""Placeholders in a criterion's words, such as {{ rubric }}, which each case fills as plain text."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from shinpan.cases import Case
from shinpan.errors import choices_hint
from shinpan.suite.schema import Criterion
from shinpan.text import fold, short

# Single braces are ordinary text too, so they are a placeholder only around the name of a column.
_PLACEHOLDER = re.compile(r"\$?\{\{(?P<double>[^{}]+)\}\}|\$?\{(?P<single>[\w.]+)\}|\{%.*?%\}")
_OF_THE_ROW = re.compile(r"^(columns|case|item|vars)\.")
# What a system wrote or retrieved stays in its own block, where the judge is told not to obey it.
_BLOCKS = {"output": "<output>", "context": "<context>"}


def has_placeholders(criterion: Criterion) -> bool:
    return any(map(_PLACEHOLDER.search, _texts(criterion)))


def fill_placeholders(criterion: Criterion, case: Case) -> Criterion:
    """Return the criterion as it reads for this case. What a cell holds is never filled in turn."""
    return _reworded(
        criterion, lambda text: _PLACEHOLDER.sub(lambda found: _value(found, case) or found[0], text)
    )


def placeholder_problems(criterion: Criterion, cases: Sequence[Case]) -> Iterator[str]:
    """Yield a problem for each placeholder that some case cannot fill."""
    for text in _texts(criterion) if cases else ():
        for found in _PLACEHOLDER.finditer(text):
            values = [_value(found, case) for case in cases]
            where = f"the criterion '{criterion.name}' has {short(found[0])}"
            if all(value is None for value in values):
                if not (found["single"] or _is_quoted(found)):
                    hint = choices_hint(_name(found), cases[0].columns)
                    yield (
                        f"{where}, which names no column that the systems share. {hint} "
                        "If the judge should read those very braces, put them in `backticks`."
                    )
            elif lacking := [case.id for case, value in zip(cases, values, strict=True) if not value]:
                yield (
                    f"{where}, which is empty in {len(lacking):,} of the cases, such as "
                    f"'{short(lacking[0])}'. Fill it in, or delete those rows."
                )


def _is_quoted(found: re.Match[str]) -> bool:
    return found.string.count("`", 0, found.start()) % 2 == 1


def _name(found: re.Match[str]) -> str:
    return _OF_THE_ROW.sub("", (found["double"] or found["single"] or "").strip())


def _value(found: re.Match[str], case: Case) -> str | None:
    """Return None where the case has no such field or column, and "" where it is empty."""
    name = _name(found)
    if found["single"] and _is_quoted(found):
        return None
    if name in _BLOCKS:
        return _BLOCKS[name]
    fields = {"id": case.id, "input": case.input, "reference": case.reference, "guide": case.guide}
    alike = (cell for column, cell in case.columns.items() if name and fold(column) == fold(name))
    cell = (fields | {"task": case.task}).get(name) or case.columns.get(name, next(alike, None))
    return cell and cell.strip()


def _texts(criterion: Criterion) -> list[str]:
    texts: list[str] = []

    def keep(text: str) -> str:
        texts.append(text)
        return text

    _reworded(criterion, keep)
    return texts


def _reworded(criterion: Criterion, reword: Callable[[str], str]) -> Criterion:
    """Apply `reword` to all that instructs the judge. Examples quote outputs, so they stay as they are."""
    changes: dict[str, object] = {"description": reword(criterion.description)}
    if criterion.steps != "auto":
        changes["steps"] = tuple(map(reword, criterion.steps))
    if isinstance(criterion.items, tuple):
        changes["items"] = tuple(_reworded_item(each, reword) for each in criterion.items)
    if rubric := criterion.rubric:
        levels = (
            each.changed(
                description=reword(each.description), characteristics=tuple(map(reword, each.characteristics))
            )
            for each in rubric.levels
        )
        edge_cases = (
            each.changed(situation=reword(each.situation), guidance=reword(each.guidance))
            for each in rubric.edge_cases
        )
        changes["rubric"] = rubric.changed(
            levels=tuple(levels),
            edge_cases=tuple(edge_cases),
            guidelines=tuple(map(reword, rubric.guidelines)),
        )
    return criterion.changed(**changes)


def _reworded_item(item: str | Mapping[str, Any], reword: Callable[[str], str]) -> object:
    if isinstance(item, str):
        return reword(item)
    texts = {key: text for key in ("text", "criterion") if isinstance(text := item.get(key), str)}
    return {**item, **{key: reword(text) for key, text in texts.items()}}
