"""The tables of the checks `fields` and `label`: each field's accuracy, each class, and the confusions."""

from collections.abc import Iterator, Sequence

from shinpan.reports.blocks import Block, Group, Link, Numeral, Row, Table, grouped, numerals
from shinpan.reports.links import NO_CLASS, LinkedNumeral, cases_address
from shinpan.reports.words import Words, count, fine, interval, percent
from shinpan.result import OTHER_FIELDS, ClassSummary, FieldSummary, Result

_MOST_IN_A_GRID = 8  # classes, past which the cells that are not empty are listed
_MOST_OPEN = 2  # systems, past which a page folds each one's tables
_EXAMPLES = 3


def part_name(name: str, say: Words) -> str:
    return say("parts.others") if name == OTHER_FIELDS else name


def f1_rows(result: Result, say: Words) -> Iterator[Row]:
    """Yield the main table's rows of macro-F1, which decides nothing."""
    old = {each.criterion: each.macro_f1 for each in result.classes if each.system == result.baseline}
    for each in () if result.ranking else result.classes:
        if each.system != result.baseline:
            yield {
                "subject": say("parts.macro_f1_of", criterion=say.criterion(each.criterion)),
                "system": each.system,
                **numerals(fine, before=old.get(each.criterion), after=each.macro_f1),
                "interval": None if old else Numeral(interval(each.interval, fine)),
            }


def part_cards(result: Result, say: Words) -> Iterator[Block]:
    fields = grouped(result.fields, lambda each: (each.criterion, each.invented is not None))
    for (criterion, are_invented), own in fields.items():
        title = say(f"parts.{'invented' if are_invented else 'fields'}_title", criterion=criterion)
        notes = (say("parts.invented_note"),) if are_invented else ()
        yield Group("card", title, [_field_table(title, own, result.baseline, notes, say)])
    for criterion, found in grouped(result.classes, lambda each: each.criterion).items():
        systems = sorted(found, key=lambda each: (each.system != result.baseline, -each.macro_f1))
        old = systems[0] if systems[0].system == result.baseline and len(systems) > 1 else None
        title = say("parts.classes_title", criterion=criterion)
        content: list[Block] = [_f1_table(title, systems, say)]
        for each in (*systems[bool(old) :], *filter(None, [old])):
            own_tables = [*([] if each is old else [_class_table(each, old, say)]), *_confusions(each, say)]
            content += [Group("folded", each.system, own_tables)] if len(systems) > _MOST_OPEN else own_tables
        yield Group("card", title, content)


def _field_table(
    title: str, found: Sequence[FieldSummary], baseline: str | None, notes: tuple[str, ...], say: Words
) -> Table:
    """List the fields with a column for each system, the largest loss first and then the least right."""
    systems = sorted({each.system for each in found}, key=lambda own: (own != baseline, own))

    def right(each: FieldSummary) -> float:
        return 1 - (each.invented or 0) if each.accuracy is None else each.accuracy

    def worst(own: Sequence[FieldSummary]) -> FieldSummary:
        return min(own, key=lambda each: (each.system == baseline, right(each)))

    def urgency(own: Sequence[FieldSummary]) -> tuple[float, float]:
        old = next((right(each) for each in own if each.system == baseline), 0)
        return min(right(worst(own)) - old, 0), right(worst(own))

    def address(each: FieldSummary) -> str:
        named = {"invented" if each.accuracy is None else "field": each.field}
        return cases_address(criterion=each.criterion, of=each.system, **named)

    def name(own: Sequence[FieldSummary]) -> str:
        """Lead to the cases of the worst candidate or, if only the baseline has any, to those."""
        text, wrong = part_name(own[0].field, say), [each for each in own if each.cases]
        return Link(text, address(worst(wrong))) if wrong else text

    def share(each: FieldSummary) -> Numeral:
        text = percent(each.invented if each.accuracy is None else each.accuracy)
        return LinkedNumeral(text, address(each)) if each.cases else Numeral(text)

    rows = tuple(
        {
            "field": name(own),
            "n": Numeral(count(max(each.n for each in own))),
            **{f"#{each.system}": share(each) for each in own},
            "such_as": ", ".join(worst(own).cases[:_EXAMPLES]),
        }
        for own in sorted(grouped(found, lambda each: each.field).values(), key=urgency)
    )
    headings = {"field": say("parts.field"), "n": say("column.n")} | {f"#{own}": own for own in systems}
    return Table(
        title, headings | {"such_as": say("column.such_as")}, rows, notes, expendable=(("such_as",),)
    )


def _f1_table(title: str, systems: Sequence[ClassSummary], say: Words) -> Table:
    rows = tuple(
        {
            "system": each.system,
            "n": Numeral(count(each.n)),
            "macro_f1": Numeral(fine(each.macro_f1)),
            "interval": Numeral(interval(each.interval, fine)),
            "no_class": _counted(each.no_class, each, given=NO_CLASS),
        }
        for each in systems
    )
    notes = (say("parts.no_class_note"),) if any(each.no_class for each in systems) else ()
    return Table(title, _headings(rows[0], say), rows, notes)


def _class_table(new: ClassSummary, old: ClassSummary | None, say: Words) -> Table:
    """List a system's classes, each figure after the baseline's, and the largest loss of recall first."""
    before = {each.name: each for each in old.by_class} if old else {}
    rows: list[Row] = []
    recalls = {name: each.recall for name, each in before.items()}
    for each in sorted(new.by_class, key=lambda own: (min(own.recall - recalls.get(own.name, 0), 0), own.f1)):
        sides = [*([before.get(each.name)] if old else []), each]
        figures = {
            name: Numeral(" → ".join(f"{getattr(side, name):.2f}" if side else "-" for side in sides))
            for name in ("precision", "recall", "f1")
        }
        cases = {"expected" if each.n else "given": each.name}
        named = Link(each.name, cases_address(criterion=new.criterion, of=new.system, **cases))
        rows.append({"class": named, "n": Numeral(count(each.n)), **figures})
    systems = f"{old.system} → {new.system}" if old else new.system
    return Table(say("parts.by_class_title", systems=systems), _headings(rows[0], say), tuple(rows))


def _confusions(found: ClassSummary, say: Words) -> Iterator[Table]:
    """Yield the matrix. Of many classes nearly every cell is empty, so the wrong answers are listed."""
    no_class = say("parts.no_class")

    def expected(name: str) -> Link:
        return Link(name, cases_address(criterion=found.criterion, of=found.system, expected=name))

    if len(found.by_class) > _MOST_IN_A_GRID:
        wrong = (each for each in found.confusion if each.given != each.expected)
        listed = tuple(
            {
                "expected": expected(each.expected),
                "given": no_class if each.given is None else each.given,
                "n": _counted(each.count, found, expected=each.expected, given=each.given or NO_CLASS),
                "such_as": ", ".join(each.cases[:_EXAMPLES]),
            }
            for each in sorted(wrong, key=lambda each: -each.count)
        )
        if listed:
            title = say("parts.confusions_title", system=found.system)
            yield Table(title, _headings(listed[0], say), listed, expendable=(("such_as",),))
        return
    answers: list[str | None] = [*(each.name for each in found.by_class), *([None] if found.no_class else [])]
    counts = {(each.expected, each.given): each.count for each in found.confusion}
    rows = tuple(
        {"expected": expected(each.name)}
        | {
            f"#{at}": _counted(
                counts.get((each.name, name), 0), found, expected=each.name, given=name or NO_CLASS
            )
            for at, name in enumerate(answers)
        }
        for each in found.by_class
        if each.n
    )
    headings = {"expected": say("parts.expected")} | {
        f"#{at}": no_class if name is None else name for at, name in enumerate(answers)
    }
    yield Table(say("parts.matrix_title", system=found.system), headings, rows, (say("parts.matrix_note"),))


def _counted(cases: float, found: ClassSummary, **filters: str) -> Numeral:
    address = cases_address(criterion=found.criterion, of=found.system, **filters)
    return LinkedNumeral(count(cases), address) if cases else Numeral(count(cases))


def _headings(row: Row, say: Words) -> dict[str, str]:
    shared = ("system", "n", "interval", "such_as")
    return {name: say(f"{'column' if name in shared else 'parts'}.{name}") for name in row}
