"""What a suite's cases expect as a whole: the classes of `label`, and the fields of `fields`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shinpan.cases import Case
from shinpan.messages import listed, message
from shinpan.methods.checks import cell_of
from shinpan.methods.classes import Classes, class_in, class_key
from shinpan.methods.fields import expected_json, field_names, guarded_values
from shinpan.methods.forbidden import forbidding
from shinpan.methods.registry import items_of
from shinpan.methods.spec import JudgingSettings
from shinpan.suite.schema import Check, Criterion
from shinpan.text import Text


def with_expected(settings: JudgingSettings, cases: Sequence[Case]) -> JudgingSettings:
    """Add what the checks must know of all the cases."""
    values = {
        each.name: guarded_values(_cells(each.check.fields, cases), settings.forbidding)
        for each in settings.criteria
        if each.check and each.check.fields
    }
    classes = {
        each.name: Classes.of(_commonest_first(each.check.label, cases), settings.forbidding)
        for each in settings.criteria
        if each.check and each.check.label
    }
    items = {case.id: own for case in cases if (own := forbidding(_item_checks(settings, case)))}
    return replace(settings, classes=classes, guarded_values=values, forbidding_items=items)


def _item_checks(settings: JudgingSettings, case: Case) -> Iterator[Check]:
    for criterion in (each for each in settings.criteria if each.items):
        written = (item.check for item in items_of(criterion, case) if item.check)
        yield from (Check.model_validate_json(each) for each in written if '"forbidden' in each)


def count_parts(settings: JudgingSettings, cases: Sequence[Case]) -> int:
    """Count the fields, their guarded values and the classes that the cases expect, over all the criteria."""
    return sum(len(_parts(settings, each, cases)) for each in settings.criteria)


def unjudged_parts(
    settings: JudgingSettings, judged: Sequence[Case], cases: Sequence[Case]
) -> Iterator[Text]:
    """Warn of the classes and fields that only cases beyond a limit or a sample expect."""
    for each in settings.criteria if len(judged) < len(cases) else ():
        if each.check and (names := _parts(settings, each, cases) - _parts(settings, each, judged)):
            key = "classes" if each.check.label else "fields"
            parts = listed(sorted(names), as_code=True)
            yield message(f"classes.unjudged.{key}", criterion=each.name, parts=parts)


def _parts(settings: JudgingSettings, criterion: Criterion, cases: Sequence[Case]) -> set[str]:
    if (check := criterion.check) is None or not (column := check.fields or check.label):
        return set()
    cells = {cell for own in _cells(column, cases) for cell in own}
    if check.label:
        names = settings.classes.get(criterion.name, Classes()).names
        return {names.get(class_key(name), name) for name in map(class_in, cells)}
    known = settings.guarded_values.get(criterion.name), settings.forbidding
    return {name for cell in cells if expected_json(cell) is not None for name in field_names(cell, *known)}


def _commonest_first(column: str, cases: Sequence[Case]) -> list[str]:
    counts = Counter(cell for own in _cells(column, cases) for cell in own)
    return sorted(counts, key=lambda cell: (-counts[cell], cell))


def _cells(column: str, cases: Sequence[Case]) -> Iterator[list[str]]:
    """Yield each case's filled cells. It has several where its systems' rows differ."""
    for case in cases:
        own = (
            cell_of(trial, system, column) for trial in case.each_trial() for system in trial.outputs or [""]
        )
        yield [cell for cell in dict.fromkeys(own) if cell and cell.strip()]
