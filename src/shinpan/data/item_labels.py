"""People's answers to a checklist's items: a row for each answer, which become one label for each output."""

from collections.abc import Sequence
from functools import partial

import msgspec
import polars as pl
from msgspec.structs import replace

from shinpan.calls import MISSING_ITEMS
from shinpan.data.cells import as_scores, is_empty_word, trimmed
from shinpan.data.judgment_rows import DraftTable, as_judgments
from shinpan.data.stale_labels import Checklist, Checklists
from shinpan.data.table import ROW, TableError, TextTable, first_column, headers, json_text, refuse
from shinpan.judgments import OVERALL, SCHEMA, Details, Item, Judgment, Judgments, has_flag, read_details
from shinpan.methods.items import score_of
from shinpan.methods.registry import methods_with_items
from shinpan.text import fold, short

_ITEM, _MET = ("item", "項目"), ("met", "該当")
_OF_ONE_ITEM = "#of_one_item"
_SUBJECT = ("id", "trial", "criterion", "system", "judge", "repeat")


def with_item_answers(table: TextTable) -> TextTable:
    """Put each answer in the columns `item` and `met` where the judge's are: under `items` in `details`."""
    item, met = (first_column(headers(table), names) for names in (_ITEM, _MET))
    if not (item and met):
        return table
    table = table.with_columns(item=trimmed(pl.col(item)), met=trimmed(pl.col(met)))
    is_blank = table["met"].map_elements(is_empty_word, pl.Boolean).fill_null(True)
    answers = as_scores(table["met"])
    problem = "`met` is '{met}'. Write yes or no, or leave it empty."
    refuse(table, ~is_blank & ~answers.is_in([0.0, 1.0]).fill_null(False), problem)
    refuse(
        table, ~is_blank & pl.col("item").is_null(), "this answer names no item. Give its text or its number."
    )
    cells = [
        None if blank else Details(items=(Item(text, 1.0, met=answer == 1),)).as_cell()
        for text, answer, blank in zip(table["item"], answers, is_blank, strict=True)
    ]
    details = pl.Series(cells, dtype=pl.String)
    return table.with_columns(
        details.is_not_null().alias(_OF_ONE_ITEM),
        details=pl.coalesce(details, "details") if "details" in table else details,
    )


def gathered(table: DraftTable, as_written: str) -> DraftTable:
    """Make one label of a rater's answers about one output, with all their notes."""
    if _OF_ONE_ITEM not in table:
        return table
    joined = {name: pl.col(name).drop_nulls().unique(maintain_order=True) for name in (as_written, "reason")}
    rest = pl.exclude(*_SUBJECT, *joined, "details").drop_nulls().first()
    by_output = table.filter(_OF_ONE_ITEM).group_by(_SUBJECT, maintain_order=True)
    labels = by_output.agg(
        rest,
        "details",
        joined[as_written].sort().str.join(),
        joined["reason"].str.join("\n").replace("", None),
    )
    cells = [
        Details(items=tuple(item for cell in own for item in read_details(cell).items or ())).as_cell()
        for own in labels["details"].to_list()
    ]
    labels = labels.with_columns(details=pl.Series(cells, dtype=pl.String))[table.columns]
    # The answers take the place of a plain score that the same rater gave the same output.
    plain = table.filter(~pl.col(_OF_ONE_ITEM)).join(labels, on=_SUBJECT, how="anti", nulls_equal=True)
    return pl.concat([plain, labels]).sort(ROW, maintain_order=True).drop(_OF_ONE_ITEM)


def scored_by_items(table: DraftTable, checklists: Checklists) -> tuple[DraftTable, list[Judgment]]:
    """Score the labels that answer items by their cases' points. Those whose items have gone are stale."""
    answers_items = pl.col("details").str.contains(r'"items"\s*:\s*\[').fill_null(False)
    if not (checklists and table.select(answers_items.any()).item()):
        if "met" in table:
            refuse(table, answers_items, "this label answers an item, and no criterion is a checklist.")
        return table, []
    if len(checklists) == 1:
        meant = pl.col("criterion").replace(OVERALL, next(iter(checklists)))
        table = table.with_columns(criterion=pl.when(answers_items).then(meant).otherwise("criterion"))
    is_known = pl.col("criterion").is_in(list(checklists))
    problem = "this label answers an item, so its `criterion` must be a checklist: {names}."
    refuse(table, answers_items & ~is_known & pl.col("hash").is_null(), problem, names=", ".join(checklists))
    own, found, is_stale = table.filter(answers_items & is_known), [], []
    for row, criterion, id, system, *label in own[
        ROW, "criterion", "id", "system", "details", "score"
    ].rows():
        checklist = checklists[criterion](id, system)
        items = checklist and _answered(checklist.items, read_details(label[0]).items or (), row)
        is_stale.append(checklist is not None and items is None)
        if checklist and items:
            details = json_text(msgspec.json.decode(label[0]) | {"items": msgspec.to_builtins(items)})
            label = [details, score_of(items, is_empty=checklist.is_empty)]
        found.append((*label, checklist and checklist.method, MISSING_ITEMS if label[1] is None else None))
    kinds = {name: SCHEMA[name] for name in ("details", "score", "method", "cause")}
    own = own.with_columns(pl.DataFrame(found, kinds, orient="row"))
    stale = as_judgments(own.filter(is_stale))[SCHEMA.names()]
    kept = pl.concat(
        [table.filter(~(answers_items & is_known)), own.filter(~pl.Series(is_stale, dtype=pl.Boolean))]
    )
    return kept.sort(ROW, maintain_order=True), [Judgment(**row) for row in stale.iter_rows(named=True)]


def _answered(items: Sequence[Item], answers: Sequence[Item], row: int) -> tuple[Item, ...] | None:
    """Give the items their answers, or return None if one is about no item. A check is code's to answer."""
    if [each.text for each in answers] == [each.text for each in items]:
        # A whole list goes by place, since a text that is there twice may have two answers.
        pairs = zip(items, answers, strict=True)
        return tuple(item if item.check else replace(item, met=answer.met) for item, answer in pairs)
    given: dict[int, bool] = {}
    texts = [{_plain(item.text), _plain(item.template or item.text)} for item in items]
    for answer in (each for each in answers if not each.check):
        name = _plain(answer.text)
        places = [place for place, item in enumerate(items) if item.text == answer.text]
        places = places or [place for place, own in enumerate(texts) if name in own]
        places = places or [
            place for place in range(len(items)) if name in (f"{place + 1}", f"{place + 1}.0")
        ]
        if not places:
            return None
        for place in places:
            if answer.met is not None and given.setdefault(place, answer.met) != answer.met:
                problem = (
                    f"the item '{short(items[place].text)}' is answered both yes and no. Keep one answer."
                )
                raise TableError(problem, row)
    return tuple(item if item.check else replace(item, met=given.get(at)) for at, item in enumerate(items))


def _plain(text: str) -> str:
    return fold(text).rstrip(".。")


def checklists_in(judged: Judgments) -> Checklists:
    """Return the checklists as recorded judgments have them, for labels that come with no suite."""
    rows = judged.filter(pl.col("method").is_in(methods_with_items())).sort("trial", descending=True)
    listed = rows.select("criterion", "id", "system", "method", "details", has_flag("empty_output")).rows()
    by_output = {(criterion, id, system): rest for criterion, id, system, *rest in listed}

    def checklist(criterion: str, id: str, system: str) -> Checklist | None:
        method, details, is_empty = by_output.get((criterion, id, system), ("", None, False))
        items = read_details(details).items or ()
        blank = (
            each if each.check else replace(each, met=None, evidence=None, verified=None) for each in items
        )
        return Checklist(method, tuple(blank), is_empty) if items else None

    return {name: partial(checklist, name) for name in rows["criterion"].unique().sort()}
