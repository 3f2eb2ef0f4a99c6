"""What a checklist's items say beyond its score: rules, gaps, each item's losses, and agreement."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from msgspec import structs

from shinpan.analysis.parts import Part
from shinpan.audit_result import ItemAgreement
from shinpan.judgments import (
    OF_A_FAILURE,
    CodedJudgments,
    Item,
    Judgments,
    columns,
    has_flag,
    read_details,
)
from shinpan.methods.items import lost_lines, score_range, shared_texts
from shinpan.methods.registry import methods_with_items
from shinpan.result import LostItem, WorstCase
from shinpan.stats.agreement import kappa
from shinpan.suite.schema import Rules
from shinpan.text import Language

ITEM_RULE = "item_rule"  # the method of the rows that are added here for a rule
_RULE_ENDING = " (must-pass items)"
_MOST_LOST = 20  # for each system
_MOST_AGREEMENTS = 50
# A row whose score was withdrawn, being stale, doubtful or swayed, has answers that no longer count.
_STANDS = pl.col("score").is_not_null() | (pl.col("cause") != "stale").fill_null(False)

# A row for each item of each row. `kept` is 1 where the item went the output's way, and null if unanswered.
ItemAnswers = pl.DataFrame
_ITEM_SCHEMA = columns(number="row", text="item text", real="points kept")
RANGES_SCHEMA = columns(real="lowest highest", flag="partial", text="asked")


def has_items() -> pl.Expr:
    return pl.col("method").is_in(methods_with_items()).fill_null(False) & (pl.col("kind") == "score")


def _items(details: str | None, stands: bool = True) -> Sequence[Item]:
    items = read_details(details).items or ()
    return items if stands else [structs.replace(each, met=None) for each in items]


def item_rule_criterion(criterion: str) -> str:
    return criterion + _RULE_ENDING


def criterion_of_rule(rule: str) -> str:
    return rule.removesuffix(_RULE_ENDING)


def criteria_with_item_rules(table: Judgments) -> tuple[str, ...]:
    rows = table.filter(has_items())
    return tuple(rows.filter(pl.col("details").str.contains(r'"must_pass"\s*:\s*true'))["criterion"].unique())


def with_item_rules(table: Judgments, known: Collection[str], language: Language) -> Judgments:
    """Add a pass/fail row beside each row of a checklist that has a `must_pass` item in any case.

    `known` are such checklists of the whole run, whose items may not have come up yet.
    """
    if not (names := {*known, *criteria_with_item_rules(table)}):
        return table
    rows = table.filter(has_items(), pl.col("criterion").is_in(names))
    scores, reasons = list[float | None](), list[str | None]()
    for details, reason, stands, failed in rows.select(
        "details", "reason", _STANDS, OF_A_FAILURE
    ).iter_rows():
        items = _items(details, stands)
        own = [each for each in items if each.must_pass]
        kept = {False} if failed and own else {each.is_kept for each in own} if items else {None}
        scores.append(0.0 if False in kept else None if None in kept else 1.0)
        reasons.append(reason if failed else lost_lines(own, language))
    score = pl.Series(scores, dtype=pl.Float64)
    added = rows.with_columns(
        pl.lit(None, pl.String).alias("details"),
        pl.lit(None, pl.String).alias("signature"),
        criterion=pl.col("criterion") + _RULE_ENDING,
        method=pl.lit(ITEM_RULE),
        score=score,
        reason=pl.Series(reasons, dtype=pl.String),
        cause=pl.when(score.is_null()).then("cause"),
    )
    return pl.concat([table, added])


def with_ranges(values: pl.DataFrame, table: CodedJudgments) -> pl.DataFrame:
    """Add to each judge's scores the `lowest` and `highest` that its missing judgments of items could be.

    They are `partial` where the judge did answer some item. `asked` names their requests.
    """
    key = ["judge", "case", "criterion", "system"]
    if (gaps := table.filter(pl.col("score").is_null(), has_items())).is_empty():
        return values.with_columns(pl.lit(None, kind).alias(name) for name, kind in RANGES_SCHEMA.items())
    found = []
    for details, hash, stands in gaps.select("details", "hash", _STANDS).iter_rows():
        items = _items(details, stands)
        is_partial = any(each.met is not None and not each.check for each in items)
        found.append((*(score_range(items) if items else (0.0, 1.0)), is_partial, hash))
    ranges = gaps[key].hstack(pl.DataFrame(found, RANGES_SCHEMA, orient="row"))
    ranges = ranges.group_by(key).agg(
        pl.col("lowest").min(),
        pl.col("highest").max(),
        pl.col("partial").any(),
        pl.col("asked").unique().sort().str.join(),
    )
    return values.join(ranges, on=key, how="left", nulls_equal=True, maintain_order="left")


def item_answers(table: CodedJudgments) -> ItemAnswers:
    """List the items of the outputs that were made. `item` is the text as the suite wrote it."""
    rows = table.filter(has_items(), ~OF_A_FAILURE)
    found: list[tuple[Any, ...]] = []
    listed = rows.select("details", _STANDS, has_flag("empty_output"))
    for row, (details, stands, is_empty) in enumerate(listed.iter_rows()):
        for each in _items(details, stands):
            kept = False if is_empty and stands else each.is_kept
            found.append((row, each.template or each.text, each.text, each.points, kept and 1.0))
    answers = pl.DataFrame(found, _ITEM_SCHEMA, orient="row")
    about = ("case", "trial", "system", "criterion", "task", "group", "judge", "repeat", "sample", "flags")
    return rows[about][answers["row"]].hstack(answers.drop("row"))


def gravest_faults(answers: ItemAnswers) -> dict[str, float]:
    """Return by checklist what an output's gravest fault would cost it, on average, in scores."""
    points, output = pl.col("points"), ["criterion", "case", "trial", "system", "judge", "repeat"]
    costs = answers.group_by(output).agg(cost=-points.min().clip(upper_bound=0) / points.clip(0).sum())
    return dict(costs.group_by("criterion").agg(pl.col("cost").mean().round(6)).rows())


@dataclass(frozen=True)
class ItemParts:
    """The items that one checklist's cases share, which are guarded as a check's fields and classes are."""

    criterion: str
    answers: ItemAnswers
    of_people: ItemAnswers | None

    @cached_property
    def parts(self) -> list[Part]:
        texts = shared_texts(self.answers.select("case", "item").unique()["item"])
        return [Part("item", self.criterion, text) for text in texts]

    @cached_property
    def _places(self) -> pl.DataFrame:
        return (
            pl.Series("item", [each.name for each in self.parts], pl.String).to_frame().with_row_index("part")
        )

    @property
    def scores(self) -> pl.DataFrame:
        """A row for each answer to a `part`, which is its place in `parts`."""
        return self._scores(self.answers)

    @property
    def labels(self) -> pl.DataFrame | None:
        return None if self.of_people is None else self._scores(self.of_people).drop_nulls("score")

    def _scores(self, answers: ItemAnswers) -> pl.DataFrame:
        rows = answers.join(self._places, on="item", maintain_order="left")
        return rows.rename({"kept": "score"}).drop("item", "text", "points")

    def noise_elsewhere(self, system: str, rules: Rules) -> tuple[float, float]:
        """Count the system's losses in the items that are no parts, and what those are out of."""
        own = _by_output(self.answers.join(self._places, on="item", how="anti"), rules).filter(system=system)
        before = own["kept_right"] if "kept_right" in own else pl.repeat(1.0, len(own), eager=True)
        return float((before - own["kept"]).clip(0).sum()), float(before.sum())


def item_parts(answers: ItemAnswers, labels: CodedJudgments | None) -> Iterator[ItemParts]:
    """Yield each checklist's parts. `labels` are those that may correct a judge."""
    of_people = None if labels is None or answers.is_empty() else item_answers(labels)
    for (name,), own in sorted(answers.partition_by("criterion", as_dict=True).items()):
        yield ItemParts(name, own, None if of_people is None else of_people.filter(criterion=name))


def count_shared_items(table: Judgments) -> int:
    answers = item_answers(table.with_columns(case=pl.col("id").rank("dense")))
    return sum(len(each.parts) for each in item_parts(answers, None))


def _by_output(answers: ItemAnswers, rules: Rules) -> pl.DataFrame:
    """Return each candidate's items, each `lost`, `gained` or neither by most of its judgments."""
    key = ["case", "criterion", "item", "points"]
    shares = answers.group_by("system", *key).agg(pl.col("kept").mean().round(9), pl.col("text").min())
    shares, kept, before = shares.drop_nulls("kept"), pl.col("kept"), pl.col("kept_right")
    own = shares.filter(pl.col("system").ne_missing(rules.baseline))
    if rules.baseline is None or not rules.paired:
        return own.with_columns(lost=kept < 0.5, gained=False)
    both = own.join(shares.filter(system=rules.baseline).select(*key, "kept"), on=key)
    return both.with_columns(lost=(before > 0.5) & (kept < 0.5), gained=(before < 0.5) & (kept > 0.5))


def lost_items(answers: ItemAnswers, ids: pl.Series, rules: Rules) -> tuple[LostItem, ...]:
    """Return the items that each system lost most often or, with no baseline beside it, missed."""
    if answers.is_empty():
        return ()
    is_compared = rules.baseline is not None and rules.paired
    counts = (
        _by_output(answers, rules)
        .group_by(pl.col("system", "criterion").cast(pl.String), "item", is_fault=pl.col("points") < 0)
        .agg(
            pl.col("points").mean().round(6),
            pl.col("lost", "gained").sum(),
            n=pl.len(),
            cases=pl.col("case").filter("lost").unique().sort(),
        )
        .filter(pl.col("lost") > 0)
        .sort(
            -pl.col("lost").cast(pl.Int64), -pl.col("points").abs(), "system", "criterion", "item", "points"
        )
        .filter(pl.int_range(pl.len()).over("system") < _MOST_LOST)
    )
    return tuple(
        LostItem(
            system=row["system"],
            criterion=row["criterion"],
            text=row["item"],
            points=row["points"],
            lost=row["lost"],
            gained=row["gained"] if is_compared else None,
            n=row["n"],
            cases=tuple(ids.gather(row["cases"])),
        )
        for row in counts.iter_rows(named=True)
    )


def naming_lost_items(
    worst: Sequence[WorstCase], answers: ItemAnswers, ids: pl.Series, rules: Rules
) -> tuple[WorstCase, ...]:
    """Give a worst case the items that it lost as its reason, without those that the baseline missed too."""

    def named(case: WorstCase) -> WorstCase:
        own = answers.filter(case=ids.index_of(case.id), criterion=case.criterion)
        if own.filter(has_flag("empty_output"), system=case.candidate).height:
            return case
        lost = _by_output(own, rules).filter("lost", system=case.candidate).sort("text")
        items = [Item(text, points, met=points < 0) for text, points in lost["text", "points"].rows()]
        return structs.replace(case, reason=lost_lines(items, rules.language) or case.reason)

    return tuple(worst if answers.is_empty() else map(named, worst))


def item_agreement(table: Judgments, labels: Judgments) -> tuple[ItemAgreement, ...]:
    """Compare one judge's answers with each rater's: on all of a checklist's items, and then on each."""
    key = ["id", "system", "criterion"]
    pairs: dict[tuple[str, str | None], list[tuple[bool, bool]]] = defaultdict(list)
    both = table.filter(has_items(), _STANDS).select(*key, "details")
    both = both.join(labels.filter(has_items()).select(*key, theirs="details"), on=key)
    for criterion, details, of_people in both.select("criterion", "details", "theirs").iter_rows():
        truths = {each.text: each.met for each in _items(of_people)}
        for each in _items(details):
            if not each.check and each.met is not None and (truth := truths.get(each.text)) is not None:
                pairs[criterion, None].append((each.met, truth))
                pairs[criterion, each.template or each.text].append((each.met, truth))
    found = sorted(
        _agreements(pairs),
        key=lambda each: (
            each.text is not None,
            -each.only_judge - each.only_people,
            each.criterion,
            each.text,
        ),
    )
    return tuple(found[:_MOST_AGREEMENTS])


def _agreements(pairs: dict[tuple[str, str | None], list[tuple[bool, bool]]]) -> Iterator[ItemAgreement]:
    for (criterion, text), answers in pairs.items():
        counts, (judged, truth) = Counter(answers), np.array(sorted(answers), dtype=np.float64).T
        yield ItemAgreement(
            criterion=criterion,
            text=text,
            n=len(answers),
            accuracy=(counts[True, True] + counts[False, False]) / len(answers),
            kappa=kappa(judged, truth) if len(answers) > 1 else None,
            only_judge=counts[True, False],
            only_people=counts[False, True],
        )
