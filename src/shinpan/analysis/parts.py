"""The parts of a check's score, which are its fields or its classes, read from the judgments' `details`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from shinpan.errors import InputError
from shinpan.judgments import CHECK, OF_A_FAILURE, CodedJudgments, Details, Judgments, read_details
from shinpan.methods.classes import MOST_CLASSES, class_key
from shinpan.methods.fields import MOST_FIELDS, value_part
from shinpan.result import OTHER_FIELDS, ClassFigures, ClassSummary, ConfusionCell, FieldSummary
from shinpan.stats.classes import Answers, macro_f1, share

Kind = Literal["classes", "fields", "invented_fields", "item"]  # each is a guard's name

_MOST_INVENTED = 20  # names with figures of their own. The rest count as one
_MOST_VALUES = 20  # of fields, that are listed beside them
_FAR_WORSE = 0.25  # than its field's accuracy, for a value to be listed
_MOST_CASES = 20  # ids, for a field or a cell of the matrix
_HAS_PARTS = pl.col("method").eq_missing(CHECK) & pl.col("details").str.contains(
    '"(?:fields|expected_class)"'
)
_KEPT = ("case", "trial", "system", "group", "task", "mode", "cause", "score")


@dataclass(frozen=True)
class Part:
    kind: Kind
    criterion: str
    name: str
    of_field: str | None = None  # where it is one value of a field


@dataclass(frozen=True)
class CheckParts:
    """One check's rows, each with what its `details` say."""

    criterion: str
    rows: CodedJudgments
    said: Sequence[Details]

    @cached_property
    def classes(self) -> list[str]:
        """The classes that the cases expect, each in its commonest spelling."""
        spellings = Counter(each.expected_class for each in self.said if each.expected_class is not None)
        rarest_first = sorted(spellings, key=lambda name: (spellings[name], name))
        return self._limited(sorted({class_key(name): name for name in rarest_first}.values()), MOST_CLASSES)

    @cached_property
    def named_classes(self) -> list[str]:
        """Those, and then the classes that were given though only cases that were not judged expect them."""
        given = {each.given_class for each in self.said if each.gives_a_class and each.given_class}
        others = {class_key(name): name for name in sorted(given)}
        expected = set(map(class_key, self.classes))
        return [*self.classes, *[name for key, name in others.items() if key not in expected][:MOST_CLASSES]]

    @cached_property
    def answers(self) -> pl.DataFrame:
        """The rows with the numbers of their `expected` and `given` classes. -1 is no class."""
        numbers = {class_key(name): number for number, name in enumerate(self.named_classes)}

        def numbered(names: Iterator[str | None]) -> pl.Series:
            found = [-1 if name is None else numbers.get(class_key(name), -1) for name in names]
            return pl.Series(found, dtype=pl.Int64)

        return self.rows.with_columns(
            expected=numbered(each.expected_class for each in self.said),
            given=numbered(each.given_class for each in self.said),
        ).filter(pl.col("expected") >= 0)

    @cached_property
    def parts(self) -> list[Part]:
        fields = self._limited(
            sorted({name for each in self.said for name in each.fields or ()}), MOST_FIELDS
        )
        counts = Counter(name for each in self.said for name in each.invented_fields)
        invented = sorted(counts, key=lambda name: (-counts[name], name))
        invented = [*invented[:_MOST_INVENTED], OTHER_FIELDS] if invented[_MOST_INVENTED:] else invented
        named: dict[Kind, list[str]] = {
            "classes": self.classes,
            "fields": fields,
            "invented_fields": invented,
        }
        whole = [Part(kind, self.criterion, name) for kind, names in named.items() for name in names]
        of_fields = {name: field for each in self.said for field, name, _ in _values_in(each)}
        values = self._limited(sorted(of_fields.keys() - set(fields)), MOST_FIELDS)
        return [*whole, *(Part("fields", self.criterion, name, of_fields[name]) for name in values)]

    @cached_property
    def scores(self) -> pl.DataFrame:
        """A row for each output and `part`, which is its place in `parts`. Not to invent a field scores 1."""
        right = (pl.col("expected") == pl.col("given")).cast(pl.Float64)
        pieces = [self.answers.select(*_KEPT, part="expected", right=right)]
        places = {(each.kind, each.name): place for place, each in enumerate(self.parts)}
        found = [
            (row, places["fields", name], min(max(value, 0), 1))
            for row, each in enumerate(self.said)
            for name, value in (
                (each.fields or {}) | {name: right for _, name, right in _values_in(each)}
            ).items()
        ]
        if found:
            numbers, parts, values = zip(*found, strict=True)
            own = {"part": pl.Series(parts, dtype=pl.Int64), "right": pl.Series(values, dtype=pl.Float64)}
            pieces.append(self.rows[pl.Series(numbers)].with_columns(**own))
        inventing = defaultdict(list)
        for row, each in enumerate(self.said):
            for name in each.invented_fields:
                is_named = ("invented_fields", name) in places
                inventing[places["invented_fields", name if is_named else OTHER_FIELDS]].append(row)
        for place, rows in inventing.items():
            right = (~pl.int_range(pl.len()).is_in(rows)).cast(pl.Float64)
            marked = self.rows.with_columns(part=pl.lit(place, pl.Int64), right=right)
            pieces.append(marked.filter(~OF_A_FAILURE))  # a system that failed invented nothing
        is_known = pl.col("score").is_not_null()
        return pl.concat(pieces).with_columns(score=pl.when(is_known).then("right")).drop("right")

    def missed_only_by(self, system: str) -> list[str]:
        """Name the parts that a system never has right, and that another has right at least half the time."""
        means = self.scores.group_by("part", "system").agg(pl.col("score").mean())
        missed = means.filter(pl.col("score").max().over("part") >= 0.5, system=system, score=0)
        parts = (self.parts[place] for place in missed["part"].sort())
        return [each.name for each in parts if each.kind != "invented_fields"]

    def _limited(self, names: list[str], most: int) -> list[str]:
        if len(names) > most:
            raise InputError(
                f"The check '{self.criterion}' has {len(names):,} classes or fields, and may have {most}. "
                "Analyse fewer of its cases, or remove the column `details`."
            )
        return names


def _values_in(details: Details) -> Iterator[tuple[str, str, float]]:
    """Yield each guarded value's field, its name as a part, and its share that is right."""
    for field, values in (details.field_values or {}).items():
        yield from ((field, value_part(field, value), right) for value, right in values.items())


def check_parts(table: CodedJudgments) -> list[CheckParts]:
    if not table["details"].count():
        return []
    rows = table.lazy().filter(_HAS_PARTS, kind="score").select("criterion", "details", *_KEPT).collect()
    by_criterion = rows.sort("case", "trial").partition_by("criterion", as_dict=True)
    found = []
    for (criterion,), own in sorted(by_criterion.items()):
        read = {cell: read_details(cell) for cell in own["details"].unique()}
        found.append(CheckParts(criterion, own[_KEPT], [read[cell] for cell in own["details"]]))
    return [each for each in found if each.parts]


def count_expected_parts(table: Judgments) -> int:
    """Count the classes and the fields that a table's cases expect."""
    rows = table.filter(_HAS_PARTS).with_columns(case=pl.col("id").rank("dense"))
    return sum(part.kind != "invented_fields" for each in check_parts(rows) for part in each.parts)


def field_summaries(checks: Sequence[CheckParts], ids: pl.Series) -> tuple[FieldSummary, ...]:
    return tuple(each for check in checks if not check.classes for each in _field_summaries(check, ids))


def _field_summaries(check: CheckParts, ids: pl.Series) -> Iterator[FieldSummary]:
    score, system = pl.col("score"), pl.col("system").cast(pl.String)
    by_case = check.scores.drop_nulls("score").group_by("part", system, "case").agg(score.mean())
    found = (
        by_case.sort("case")
        .group_by("part", "system")
        .agg(pl.len(), score.mean().round(10), wrong=pl.col("case").filter(score < 1).head(_MOST_CASES))
    )
    listed = _values_to_list(check, found)
    for place, name, count, mean, wrong in found.sort("part", "system").iter_rows():
        part = check.parts[place]
        if part.of_field and part not in listed:
            continue
        is_invented = part.kind == "invented_fields"
        yield FieldSummary(
            system=name,
            criterion=check.criterion,
            field=part.name,
            n=count,
            accuracy=None if is_invented else mean,
            invented=round(1 - mean, 10) if is_invented else None,
            cases=tuple(ids[case] for case in wrong),
        )


def _values_to_list(check: CheckParts, means: pl.DataFrame) -> list[Part]:
    """Choose the values that their field's accuracy hides. All of them would flood the tables."""
    rows = [
        (check.parts[place], system, mean) for place, system, mean in means["part", "system", "score"].rows()
    ]
    of_fields = {(part.name, system): mean for part, system, mean in rows if part.kind == "fields"}
    gaps = [
        (of_fields.get((part.of_field, system), 0) - mean, part)
        for part, system, mean in rows
        if part.of_field
    ]
    worst_first = sorted(gaps, key=lambda each: (-each[0], each[1].name))
    return list(dict.fromkeys(part for gap, part in worst_first if gap >= _FAR_WORSE))[:_MOST_VALUES]


def class_summaries(check: CheckParts, ids: pl.Series, system: str, alpha: float) -> Iterator[ClassSummary]:
    """Yield the system's figures, if it has any. Each case counts once, however many trials it has."""
    rows = check.answers.filter(system=system).drop_nulls("score")
    if rows.is_empty():
        return
    unit = pl.coalesce(-pl.col("group").cast(pl.Int64), "case").rank("dense").cast(pl.Int64) - 1
    rows = rows.with_columns(weight=1 / pl.len().over("case"), unit=unit)
    expected, given, weights, units = (
        rows[name].to_numpy() for name in ("expected", "given", "weight", "unit")
    )
    answers = Answers(expected, given, weights, units, len(check.named_classes))
    right, cases, said = answers.sums()
    shares = share(right, said), share(right, cases), share(2 * right, cases + said)
    figures = np.stack([cases, *shares], axis=1).round(10).tolist()
    estimate, interval = macro_f1(answers, alpha)
    cells = rows.group_by("expected", "given").agg(
        pl.col("weight").sum().round(10), pl.col("case").unique(maintain_order=True).head(_MOST_CASES)
    )
    yield ClassSummary(
        system=system,
        criterion=check.criterion,
        n=rows["case"].n_unique(),
        macro_f1=round(estimate, 10),
        interval=interval and (round(interval[0], 10), round(interval[1], 10)),
        no_class=round(float(weights[given < 0].sum()), 10),
        by_class=tuple(
            ClassFigures(name=name, n=round(size), precision=precision, recall=recall, f1=f1)
            for name, (size, precision, recall, f1), times in zip(
                check.named_classes, figures, said, strict=True
            )
            if size or times
        ),
        confusion=tuple(
            ConfusionCell(
                expected=check.classes[wanted],
                given=None if answer < 0 else check.named_classes[answer],
                count=count,
                cases=tuple(ids[case] for case in own),
            )
            for wanted, answer, count, own in cells.sort("expected", "given").iter_rows()
        ),
    )
