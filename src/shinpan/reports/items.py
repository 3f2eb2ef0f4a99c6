"""The tables of a checklist's items: those that were lost most often, and a judge's agreement on each."""

from collections.abc import Sequence

from shinpan.audit_result import ItemAgreement
from shinpan.reports.blocks import Entries, Link, Numeral, Table, numerals, tabulate
from shinpan.reports.links import cases_address
from shinpan.reports.words import Words, count, number, one_line, percent
from shinpan.result import LostItem, Result

_LONGEST_TEXT = 160
_MOST_ROWS = 10
_MOST_CASES = 3


def item_filter(item: LostItem) -> str:
    """Name an item in an address. The same words may be a merit in some cases and a fault in others."""
    return f"not: {item.text}" if item.points < 0 else item.text


def lost_item_tables(result: Result, say: Words) -> list[Table]:
    items = result.lost_items
    is_compared = any(each.gained is not None for each in items)
    systems, criteria = {each.system for each in items}, {each.criterion for each in items}
    is_alone = len(systems) == 1 and len({each.system for each in result.systems} - {result.baseline}) == 1
    rows = (
        {
            "item": Link(
                one_line(each.text, _LONGEST_TEXT),
                cases_address(criterion=each.criterion, of=each.system, item=item_filter(each)),
            ),
            "criterion": say.criterion(each.criterion) if len(criteria) > 1 else None,
            "system": None if is_alone else each.system,
            "item_points": Numeral(count(each.points)),
            "item_lost" if is_compared else "item_missed": Numeral(f"{count(each.lost)}/{count(each.n)}"),
            **numerals(count, item_gained=each.gained or None),
            "such_as": ", ".join(each.cases[:_MOST_CASES]),
        }
        for each in items
    )
    notes = [say("items.lost_note", baseline=result.baseline)] if is_compared else []
    notes += [say("items.penalty_note")] if any(each.points < 0 for each in items[:_MOST_ROWS]) else []
    title = say("items.lost" if is_compared else "items.unmet")
    return [table.first(_MOST_ROWS, say) for table in tabulate(say, title, rows, *notes)]


def lost_item_entries(table: Table, most: int) -> Entries:
    """Give the first items a line each, for a summary that must fit a screen."""
    counts = ("system", "item_lost", "item_missed")
    lines = (
        (" ".join(str(row[name]) for name in counts if row.get(name)), str(row["item"]))
        for row in table.rows[:most]
    )
    return Entries(table.title, [[line] for line in lines], wraps=False)


def item_agreement_tables(agreements: Sequence[ItemAgreement], say: Words) -> list[Table]:
    several = len({each.criterion for each in agreements}) > 1
    rows = (
        {
            "item": say("items.all") if each.text is None else one_line(each.text, _LONGEST_TEXT),
            "criterion": say.criterion(each.criterion) if several else None,
            **numerals(count, item_answers=each.n),
            **numerals(percent, item_agreement=each.accuracy),
            **numerals(number, item_kappa=each.kappa),
            **numerals(count, only_judge=each.only_judge, only_people=each.only_people),
        }
        for each in agreements
    )
    return tabulate(say, say("items.agreement"), rows)
