"""A page's grid of cases: their order, the filters that it offers, and the data that its script reads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import polars as pl

from shinpan.cases import Case, systems_of
from shinpan.judgments import MEASURE, OVERALL, SCHEMA, judged_systems
from shinpan.reports.blocks import Widget, grouped
from shinpan.reports.case_parts import part_choices, parts_of
from shinpan.reports.cases import CaseView, PreviousRun, Reading, TableRow, case_view
from shinpan.reports.words import Words, count, run_title
from shinpan.result import SinceLastRun
from shinpan.run_record import RunRecord

MAX_CASES = 10_000  # the worst are kept, so that the page opens quickly whatever the run's size
FIRST_CASES = 50  # are drawn before the others are read
CASES_AT_ONCE = 250
MOST_FORMATTED = 400_000  # characters of output in a file, since reading Markdown takes long

_READING_ORDER = [
    pl.col("criterion") != OVERALL,
    *map(pl.col, ("criterion", "trial", "judge", "repeat", "rotation", "order")),
]
_UNSHOWN = {"task", "group", "length", "length_a", "length_b", "hash", "signature", "cost", "sample"}
_WEIGHTED_NOISE = 0.025  # of the scale
_SEVERITIES = ("critical", "major", "minor")
STYLES = ("cases.css", "case_parts.css")
SCRIPTS = (
    *("elements.js", "marks.js", "differences.js", "turns.js", "formats.js", "case_parts.js", "case_data.js"),
    *("case_list.js", "case_export.js", "case.js", "case_earlier.js", "disagree.js", "case_address.js"),
)


def plain_title(number: int, name: str | None, say: Words) -> str:
    """Name a run in a heading or a link. A run's own name holds no backtick."""
    return run_title(number, name)[say.language].replace("`", "")


def previous_run(since: SinceLastRun, outputs: Mapping[str, str | None] | None = None) -> PreviousRun:
    known = {case.id: case.output_before for case in since.cases if not case.withheld}
    return PreviousRun({case.id: case for case in since.cases}, known | dict(outputs or {}))


@dataclass(frozen=True, repr=False)
class CaseList:
    """A run's cases, the worst first. Nothing is worked out until a page asks for it."""

    record: RunRecord
    say: Words

    def widget(self, served: Mapping[str, str] | None = None, previous: PreviousRun | None = None) -> Widget:
        """Return the grid. A file holds every case, and a `served` page asks its server for most."""
        since = self.record.result.since_last_run
        content = {"cases": self, "served": served, "previous": previous or (since and previous_run(since))}
        return Widget("cases.html", content, SCRIPTS, STYLES, runs_at_once=True)

    @cached_property
    def is_compared(self) -> bool:
        result = self.record.result
        return bool(result.comparisons or result.compared_runs) and self.record.rules.paired

    @cached_property
    def by_id(self) -> dict[str, Case]:
        return {case.id: case for case in self.record.cases}

    @cached_property
    def all_ids(self) -> list[str]:
        """The result's worst cases, then the rest in the same order: by rules, then by the gated loss."""
        result, gain = self.record.result, pl.col("gain").filter("decides")
        confidence = pl.col("confidence").filter("decides").fill_null(0).filter(gain == gain.min())
        is_baseline = pl.col("candidate").eq_missing(result.baseline).all()
        order = self._values.group_by("id").agg(worst=gain.min(), doubt=-confidence.max(), old=is_baseline)
        breaking = {id for id, *_ in self._reading.failing}
        keeps_rules = ~pl.col("id").is_in(list(breaking))
        rest = order.sort(keeps_rules, "worst", "old", "doubt", "id", nulls_last=True)["id"].to_list()
        # Of unpaired cases the result names only the candidate's, and the baseline may have lower scores.
        named = [case.id for case in result.worst_cases if self.record.rules.paired or case.fails_rule]
        if since := result.since_last_run:
            fallen = (case.id for case in since.cases if case.outcome == "worse")
            named = [*(id for id in (*named, *rest) if id in breaking), *fallen, *named]
        known = {*rest}
        unjudged = self.by_id if not known else ()
        return list(dict.fromkeys([*(id for id in named if id in known), *rest, *unjudged]))

    @cached_property
    def ids(self) -> list[str]:
        return self.all_ids[:MAX_CASES]

    @cached_property
    def systems(self) -> list[str]:
        named = dict.fromkeys([*systems_of(self.record.cases), *judged_systems(self.record.judgments)])
        places = {each.system: at for at, each in enumerate(self.record.result.ranking)}
        return sorted(named, key=lambda name: (name != self.record.result.baseline, places.get(name, 0)))

    @cached_property
    def choices(self) -> dict[str, dict[str, str]]:
        """What each filter offers: the names in an address, and the words for them."""
        say, result, values = self.say, self.record.result, self.record.by_case

        def own(column: str) -> list[str]:
            return values[column].drop_nulls().unique().sort().to_list()

        used = dict.fromkeys(each.severity for each in result.errors)
        severities = [each for each in dict.fromkeys([*_SEVERITIES, *used]) if each in used]
        return {
            "criterion": {name: say.criterion(name) for name in self._criteria},
            "candidate": {name: name for name in own("candidate")},
            "task": {name: name for name in own("task")},
            "origin": say.section("origin") if result.own_cases else {},
            "kind": {kind.name: kind.name for kind in result.failure_kinds},
            "severity": {name: say.name("severity", name) for name in severities},
        }

    @cached_property
    def measures(self) -> dict[str, str]:
        """The words for each measure. One that is nothing everywhere, as a free model's cost, is left out."""
        outputs = (output for case in islice(self.record.cases, 1000) for output in case.outputs.values())
        taken = (name for output in outputs for name, value in (output.measures or {}).items() if value)
        summed = (each.measure for each in self.record.result.measures if each.mean)
        names = sorted({*taken, *summed}, key=lambda name: (name != "latency", name != "cost", name))
        return {name: self.say.name("measure", name) for name in names}

    def notes(self, is_served: bool) -> Iterator[str]:
        """Say which cases the page lacks."""
        since = self.record.result.since_last_run
        if len(self.all_ids) > MAX_CASES:
            yield self.say("page.capped", shown=count(MAX_CASES), total=count(len(self.all_ids)))
        if since and not is_served and len(since.cases) < since.worse + since.better:
            counts = {"shown": len(since.cases), "worse": since.worse, "better": since.better}
            yield self.say("grid.some_changes", **{name: count(each) for name, each in counts.items()})

    def settings(self, served: Mapping[str, str] | None) -> dict[str, object]:
        say, result, since = self.say, self.record.result, self.record.result.since_last_run
        named = [
            *(id for rule in result.rules for id in rule.cases[:5]),
            *(each.id for each in result.worst_cases),
        ]
        named += [id for each in result.failures for error in each.errors[:5] for id in error.cases[:5]]
        return {
            "served": served,
            "name": self.record.name,
            "total": len(self.ids),
            "systems": self.systems,
            "baseline": result.baseline,
            "isPaired": self.record.rules.paired,
            "previousRun": since and plain_title(since.run, since.name, say),
            "hasPrompts": any(version.prompts for version in self.record.versions.values()),
            "criteria": [*self.choices["criterion"].items()],
            "measures": [*self.measures.items()],
            "parts": part_choices(self.record, say),
            "bins": [(each.criterion, [score for score, _ in each.distribution]) for each in result.systems],
            "named": [*named, *(each.example for each in result.missing if each.example)],
            "words": say.section("script"),
            "severities": say.section("severity"),
        }

    def parts(self, previous: PreviousRun | None, *, is_served: bool) -> Iterator[list[CaseView]]:
        """Yield the cases that a page holds, a few at a time, since their rows take much room."""
        ids = self.ids[:FIRST_CASES] if is_served else self.ids
        starts = [0, *range(FIRST_CASES, len(ids), CASES_AT_ONCE)]
        formatted = set[str]() if is_served else set(self._formatted_ids())
        for start, stop in zip(starts, [*starts[1:], None], strict=True):
            yield self.views(ids[start:stop], previous, formatted)

    def views(
        self,
        ids: Sequence[str],
        previous: PreviousRun | None,
        formatted: frozenset[str] | set[str] = frozenset(),
    ) -> list[CaseView]:
        values, rows = _rows_by_id(self._values, ids), _rows_by_id(self._judgments, ids, _READING_ORDER)
        cases = (self.by_id.get(id) or Case(id=id, input="", outputs={}) for id in ids)
        return [
            case_view(
                case,
                values.get(case.id, []),
                rows.get(case.id, []),
                self._reading,
                previous,
                formatted=case.id in formatted,
            )
            for case in cases
        ]

    def _formatted_ids(self) -> Iterator[str]:
        room = MOST_FORMATTED
        for case in filter(None, map(self.by_id.get, self.ids)):
            if room < 0:
                return
            room -= sum(len(output.text) for trial in case.trials for output in trial.outputs.values())
            yield case.id

    @cached_property
    def _values(self) -> pl.DataFrame:
        result = self.record.result
        gated = {each.criterion for each in result.comparisons if each.gated}
        gated |= {rule.criterion for rule in result.rules if rule.gated and gated}
        decides = pl.col("criterion").is_in(gated) if gated else pl.lit(True)
        values = self.record.by_case.with_columns(decides=decides)
        places = {name: place for place, name in enumerate(self._criteria)}
        return values.sort(pl.col("criterion").replace_strict(places, default=0), maintain_order=True)

    @cached_property
    def _criteria(self) -> list[str]:
        """The criteria that have values, in the suite's order."""
        used = self.record.by_case["criterion"].drop_nulls().unique().sort().to_list()
        named = dict.fromkeys(
            [*(each.name for each in self.record.rules.criteria if each.name in used), *used]
        )
        return sorted(named, key=lambda name: name == OVERALL)

    @cached_property
    def _judgments(self) -> pl.DataFrame:
        table = self.record.judgments
        measures = [name for name in table.columns if name.startswith(MEASURE)]
        shown = (name for name in SCHEMA if name not in _UNSHOWN)
        return table.select(*shown, pl.col(measures).cast(pl.Float64, strict=False))

    @cached_property
    def _reading(self) -> Reading:
        record, result = self.record, self.record.result
        checks = (criterion.check for criterion in record.rules.criteria if criterion.check)
        kinds = (
            (id, (kind.name, system))
            for kind in result.failure_kinds
            for system, rate in kind.rates.items()
            for id in rate.cases
        )
        weighted = set(record.judgments.filter(mode="weighted")["criterion"].unique())
        weighted |= {OVERALL} if weighted else set()
        names_judges = record.judgments["judge"].drop_nulls().n_unique() > 1
        return Reading(
            say=self.say,
            baseline=result.baseline,
            is_compared=self.is_compared,
            lower_is_better={each.criterion for each in result.systems if each.lower_is_better},
            least_moves={
                each.criterion: (each.scale[1] - each.scale[0]) * _WEIGHTED_NOISE
                for each in result.systems
                if each.criterion in weighted
            },
            failing={
                (id, rule.criterion, rule.system) for rule in result.rules if rule.gated for id in rule.cases
            },
            kinds={id: [each for _, each in own] for id, own in grouped(kinds, lambda pair: pair[0]).items()},
            columns=list(dict.fromkeys(column for check in checks for column in check.columns.values())),
            names_judges=names_judges,
            marks_own=result.own_cases is not None,
            parts=parts_of(record, self.say, is_compared=self.is_compared, names_judges=names_judges),
        )


def _rows_by_id(
    table: pl.DataFrame, ids: Sequence[str], order: Sequence[pl.Expr] = ()
) -> dict[str, list[TableRow]]:
    part = table.filter(pl.col("id").is_in(ids)).sort("id", *order, maintain_order=True)
    return grouped(part.iter_rows(named=True), lambda row: row["id"])
