"""The main table of a run's report: its rules, fired guards, criteria, measures and kinds of failure."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from shinpan.judgments import OVERALL
from shinpan.reports import classes, tables
from shinpan.reports.blocks import (
    Badge,
    Link,
    Numeral,
    Row,
    Table,
    estimate_cells,
    numeral,
    numerals,
    outcome_badge,
)
from shinpan.reports.items import item_filter
from shinpan.reports.links import cases_address
from shinpan.reports.words import Words, count, interval, one_line, percent
from shinpan.result import (
    Comparison,
    GuardOutcome,
    Result,
    RuleOutcome,
    SystemSummary,
    comparison_style,
    ratio_style,
    score_style,
)

_COLUMNS = ("subject", "system", "before", "after", "change", "interval", "gain_bar", "scale_bar", "outcome")
_MOST_GUARDS = 10
_PART_FILTERS = {"fields": "field", "invented_fields": "invented", "classes": "expected"}  # by guard
_COMMONEST_KINDS = 2  # shown beside those that rose
_LEAST_LATENCY = 0.05  # seconds, under which a difference is the machine's and not the system's


def evidence_tables(result: Result, say: Words) -> list[Table]:
    """Return the table, worst first. A ranking takes its place, with only failures and doubts under it."""
    result, ranked = tables.without_rule_comparisons(result), tables.standings_tables(result, say)
    parts = (_rule_rows, _guard_rows, _comparison_rows, _score_rows, _limit_rows, _measure_rows, _kind_rows)
    rows = sorted(
        (row for part in (*parts, classes.f1_rows, _own_case_rows) for row in part(result, say)), key=_urgency
    )
    if ranked:
        rows = [row for row in rows if _urgency(row) < 2] + [*_kind_rows(result, say)]
    return [*ranked, _table(rows, result, say)] if rows else ranked


def _urgency(row: Row) -> int:
    outcome = row.get("outcome")
    if not isinstance(outcome, Badge):
        return 5
    if not outcome.decides:
        return 3 if outcome.tone == "bad" and row.get("gain_bar") is None else 4
    return {"bad": 0, "doubt": 1}.get(outcome.tone, 2)


def _table(rows: list[Row], result: Result, say: Words) -> Table:
    systems = list(dict.fromkeys(str(row["system"]) for row in rows))
    is_alone = len(systems) == 1 and not result.ranking
    only_verdicts = all(row.get("change") is None or row.get("after") is None for row in rows)
    only_verdicts &= any(each.kind == "verdict" for each in result.comparisons)
    own = {
        "subject": say("evidence.subject"),
        "before": result.baseline or "",
        "after": systems[0] if is_alone and result.baseline else say("column.values"),
        "change": say("column.win_rate" if only_verdicts else "column.change"),
    }
    used = [name for name in _COLUMNS if any(row.get(name) is not None for row in rows)]
    headings = {name: own.get(name) or say(f"column.{name}") for name in used}
    table = Table(say("evidence.title"), headings, tuple(rows), tuple(_notes(rows, result, say)))
    return table.without("system") if is_alone else table


def _notes(rows: list[Row], result: Result, say: Words) -> Iterator[str]:
    if result.decision == "invalid":
        yield say("evidence.invalid")
    if len(result.candidates) > 1 and not result.ranking:  # whose standings say who fails
        named = result.candidates.items()
        each = (say("evidence.decision", system=name, decision=say.decision(own)) for name, own in named)
        yield say("evidence.decisions", decisions=say.commas(each))
    if any(isinstance(cell, Badge) and not cell.decides for row in rows for cell in row.values()):
        yield say("note.not_gated")
    if not result.ranking:
        yield from tables.scale_notes((each.criterion for each in result.systems), result, say)
    means = () if result.comparisons else result.systems
    if any(each.corrected for each in means) or any(each.correction for each in result.comparisons):
        yield say("evidence.corrected")
    reasons = (_why_not_the_difference(each, result) for each in result.comparisons)
    yield from (say(f"evidence.{key}") for key in dict.fromkeys(reasons) if key)


def _means(comparison: Comparison, result: Result) -> list[float | None]:
    """Return the two systems' means, which are corrected by labels where the change between them is."""
    means = {
        each.system: each.shown.estimate if comparison.correction else each.mean
        for each in result.systems
        if each.criterion == comparison.criterion
    }
    systems = (comparison.baseline, comparison.candidate)
    return [means.get(system) if comparison.kind == "score" else None for system in systems]


def _why_not_the_difference(comparison: Comparison, result: Result) -> str | None:
    """Return the key of a note, where the change is not what a reader gets by subtracting the means."""
    (old, new), change, (low, high) = _means(comparison, result), comparison.estimate, comparison.scale
    if old is None or new is None or change is None or abs(new - old - change) < (high - low) / 400:
        return None
    if comparison.correction:
        return "corrected_apart"
    return "equal_mix" if comparison.unpaired else "shared_cases"


def _rule_rows(result: Result, say: Words) -> Iterator[Row]:
    def failures(rule: RuleOutcome | None) -> Numeral | None:
        return None if rule is None else Numeral(f"{count(rule.failures)}/{count(rule.total)}")

    of_baseline = {(each.criterion, each.must_pass): each for each in result.rules if not each.gated}
    for rule in (each for each in result.rules if each.gated):
        key = "evidence.must_pass" if rule.must_pass else "evidence.rule"
        yield {
            "subject": say(key, criterion=say.criterion(rule.criterion), allowed=count(rule.allowed)),
            "system": rule.system,
            "before": failures(of_baseline.get((rule.criterion, rule.must_pass))),
            "after": failures(rule),
            "outcome": tables.rule_outcome(rule, say),
        }


def _guard_rows(result: Result, say: Words) -> Iterator[Row]:
    for each in result.guards[:_MOST_GUARDS]:
        if each.guard == "verdict" and not each.of_own_cases:
            continue  # it is its criterion's own row
        names = {"criterion": say.criterion(each.criterion or ""), "task": each.task or "-"}
        names["part"] = one_line(classes.part_name(each.part or "", say), 60)
        if each.after is not None:
            style = percent if each.scale[1] == 1 else score_style(each.scale)
            figures = numerals(style, before=each.before, after=each.after)
        else:
            style = percent if each.kind == "verdict" else score_style(each.scale, signed=True)
            figures = estimate_cells("change", each.estimate, each.interval, style)
        is_of_criterion = each.guard in ("own_cases", "verdict")
        subject = names["criterion"] if is_of_criterion else say(f"evidence.guard.{each.guard}", **names)
        filters = _part_filter(each, result)
        if each.of_own_cases:
            subject, filters = say("evidence.own_cases", subject=subject), filters | {"origin": "own"}
        means = _means_in_part(each.system, each.criterion, _summaries_under(each, result), result)
        address = cases_address(criterion=each.criterion or None, of=each.system, **filters)
        yield {
            "subject": Link(subject, address) if filters else subject,
            "system": each.system,
            **means,
            **figures,
            "outcome": outcome_badge("worse" if each.decision == "fail" else "inconclusive", say),
        }


def _own_case_rows(result: Result, say: Words) -> Iterator[Row]:
    """Yield the main figures of the user's own cases alone, but for those that a guard's row has."""
    if (own := result.own_cases) is None:
        return
    fired = {(each.system, each.criterion) for each in result.guards if each.guard == "own_cases"}

    def row(figure: Comparison | SystemSummary, system: str, cells: Row) -> Iterator[Row]:
        if (system, figure.criterion) not in fired:
            subject = say("evidence.own_cases", subject=tables.criterion_label(figure, say))
            address = cases_address(criterion=figure.criterion, origin="own")
            yield {"subject": Link(subject, address), "system": system, **cells}

    for each in (each for each in own.comparisons if each.gated and each.estimate is not None):
        change = estimate_cells("change", each.estimate, each.interval, comparison_style(each))
        scored = own.systems if each.kind == "score" else ()
        means = _means_in_part(each.candidate, each.criterion, scored, result)
        yield from row(each, each.candidate, {**means, **change})
    ruled = {rule.criterion for rule in result.rules if not rule.must_pass}
    for mean in () if own.comparisons else (each for each in own.systems if each.criterion not in ruled):
        cells = estimate_cells("after", mean.shown.estimate, mean.shown.interval, score_style(mean.scale))
        yield from row(mean, mean.system, {**cells, "scale_bar": tables.scale_bar(mean)})


def _summaries_under(guard: GuardOutcome, result: Result) -> Sequence[SystemSummary]:
    """Return the systems' summaries on the cases that a guard tests, if it tests their scores."""
    if guard.kind != "score":
        return ()
    if guard.guard == "task" and not guard.of_own_cases:
        return [each for each in result.task_systems if each.task == guard.task]
    return result.own_cases.systems if result.own_cases and guard.guard == "own_cases" else ()


def _means_in_part(
    system: str, criterion: str | None, scored: Sequence[SystemSummary], result: Result
) -> Row:
    sides = {result.baseline: "before", system: "after"}
    return {
        sides[each.system]: numeral(each.shown.estimate, score_style(each.scale))
        for each in scored
        if each.criterion == criterion and each.system in sides
    }


def _part_filter(guard: GuardOutcome, result: Result) -> dict[str, str]:
    """Return the filter for the cases of a guard's field, class or item, if it has one."""
    if guard.part and guard.guard in _PART_FILTERS:
        return {_PART_FILTERS[guard.guard]: guard.part}
    key = guard.system, guard.criterion, guard.part
    lost = (each for each in result.lost_items if (each.system, each.criterion, each.text) == key)
    return next(({"item": item_filter(each)} for each in lost), {})


def _without_repeated_verdicts(comparisons: list[Comparison]) -> list[Comparison]:
    """Leave out an only criterion's verdict, which is the overall one again."""
    verdicts = [each for each in comparisons if each.kind == "verdict"]
    if len({each.criterion for each in verdicts}) != 2:
        return comparisons
    overall = {(each.candidate, each.estimate) for each in verdicts if each.criterion == OVERALL}
    shown_only = (each for each in verdicts if each.criterion != OVERALL and not each.gated)
    repeated = [each for each in shown_only if (each.candidate, each.estimate) in overall]
    return [each for each in comparisons if each not in repeated]


def _comparison_rows(result: Result, say: Words) -> Iterator[Row]:
    known = _without_repeated_verdicts([each for each in result.comparisons if each.estimate is not None])
    has_scores = bool(result.systems or result.rules or result.measures)
    for each, bar in zip(known, tables.gain_bars(known), strict=True):
        (old, new), name = _means(each, result), tables.criterion_label(each, say)
        is_open = each.outcome == "within_margin" and each.margin is None
        outcome = "no_clear_change" if is_open else each.outcome
        is_named_rate = each.kind == "verdict" and has_scores
        yield {
            "subject": say("evidence.win_rate", criterion=name) if is_named_rate else name,
            "system": each.candidate,
            **numerals(score_style(each.scale), before=old, after=new),
            **estimate_cells("change", each.estimate, each.interval, comparison_style(each)),
            "gain_bar": bar,
            "outcome": outcome_badge(outcome, say, decides=each.gated or not result.decision),
        }


def _score_rows(result: Result, say: Words) -> Iterator[Row]:
    """Yield each system's means, where nothing is compared."""
    ruled = {rule.criterion for rule in result.rules if not rule.must_pass}
    is_compared = any(each.estimate is not None for each in result.comparisons)
    for each in () if is_compared else result.systems:
        if each.mean is not None and each.criterion not in ruled:
            yield {
                "subject": tables.criterion_label(each, say),
                "system": each.system,
                **estimate_cells("after", each.shown.estimate, each.shown.interval, score_style(each.scale)),
                "scale_bar": tables.scale_bar(each),
            }


def _limit_rows(result: Result, say: Words) -> Iterator[Row]:
    for row in (tables.limit_row(each, say) for each in result.measure_limits):
        yield {**row, "subject": row["measure"], "after": row["estimate"]}


def _measure_rows(result: Result, say: Words) -> Iterator[Row]:
    """Yield a row for each measure that is gated, or that has clearly changed."""
    means = {(each.measure, each.system): each.mean for each in result.measures}
    for each in result.measure_comparisons:
        old, new = (means.get((each.measure, system)) for system in (each.baseline, each.candidate))
        is_noise = each.measure == "latency" and abs((new or 0) - (old or 0)) < _LEAST_LATENCY
        if each.gated or (each.outcome in ("better", "worse") and not is_noise):
            style = ratio_style(each)
            yield {
                "subject": say.name("measure", each.measure),
                "system": each.candidate,
                **numerals(tables.amount_style(each.measure), before=old, after=new),
                "change": Numeral(f"×{style(each.ratio)}"),
                "interval": Numeral(interval(each.interval, style)),
                "outcome": tables.ratio_outcome(each, say),
            }


def _kind_rows(result: Result, say: Words) -> Iterator[Row]:
    rates = [
        (kind, system, own.rate, next((each for each in kind.rises if each.candidate == system), None))
        for kind in result.failure_kinds
        for system, own in kind.rates.items()
        if own.rate and (system != result.baseline or len(kind.rates) == 1)
    ]
    for place, (kind, system, rate, rise) in enumerate(sorted(rates, key=lambda each: -each[2])):
        if place < _COMMONEST_KINDS or (rise and rise.real):
            outcome = rise and tables.rise_outcome(rise, say)
            yield {
                "subject": say("evidence.kind", kind=kind.name),
                "system": system,
                "before": numeral(kind.rates[rise.baseline].rate if rise else None, percent),
                "after": numeral(rate, percent),
                "outcome": replace(outcome, decides=False) if outcome else None,
            }
