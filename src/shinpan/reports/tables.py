"""The tables that say how the systems did."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from shinpan.messages import amount
from shinpan.reports import words as display
from shinpan.reports.blocks import (
    TONES,
    Badge,
    Bar,
    Numeral,
    Row,
    Table,
    estimate_cells,
    grouped,
    numeral,
    numerals,
    tabulate,
)
from shinpan.reports.words import Words, count, fine, one_line, p_value, percent
from shinpan.result import (
    Comparison,
    FailureKind,
    KindRise,
    MeasureComparison,
    MeasureLimit,
    MeasureSummary,
    RankedSystem,
    RankingBasis,
    Result,
    RuleOutcome,
    Style,
    SystemSummary,
    comparison_style,
    ratio_style,
    score_style,
)

_WORST_FIRST = ("worse", "inconclusive", "better", "within_margin")


def difference_style(comparison: Comparison) -> Style:
    return display.points if comparison.kind == "verdict" else display.signed


def no_change(comparison: Comparison) -> float:
    return 0.5 if comparison.kind == "verdict" else 0.0


def criterion_label(figure: Comparison | SystemSummary, say: Words) -> str:
    return say.criterion(figure.criterion, lower_is_better=figure.lower_is_better)


def _gain(comparison: Comparison, value: float) -> float:
    """`value` on an axis that all criteria share: a share of the scale, with better to the right."""
    if comparison.kind == "verdict":
        return value - 0.5
    low, high = comparison.scale
    return value / ((high - low) or 1) * (-1 if comparison.lower_is_better else 1)


def _margin(comparison: Comparison) -> float:
    return abs(_gain(comparison, no_change(comparison) + (comparison.margin or 0)))


def gain_bars(comparisons: Sequence[Comparison]) -> list[Bar | None]:
    ends = [abs(_gain(each, end)) for each in comparisons for end in each.interval or ()]
    reach = max([0.01, *ends, *(1.5 * _margin(each) for each in comparisons)])

    def bar(each: Comparison) -> Bar | None:
        if each.estimate is None or each.interval is None:
            return None
        places = (0.5 + _gain(each, value) / reach / 2 for value in (*each.interval, each.estimate))
        one_end, other_end, point = (min(1, max(0, place)) for place in places)
        margin = 0.5 - _margin(each) / reach / 2 if each.margin else None
        return Bar(min(one_end, other_end), point, max(one_end, other_end), TONES[each.outcome], 0.5, margin)

    return [bar(each) for each in comparisons]


def _comparison_row(each: Comparison, bar: Bar | None, say: Words) -> Row:
    column = "win_rate" if each.kind == "verdict" else "change"
    return {
        "criterion": criterion_label(each, say),
        "n": Numeral(f"{count(each.n)} / {count(each.unpaired.baseline_n)}")
        if each.unpaired
        else numeral(each.n, count),
        **estimate_cells(column, each.estimate, each.interval, comparison_style(each)),
        "gain_bar": bar,
        **numerals(p_value, p_raw=each.p, p=each.p_adjusted),
        "outcome": Badge(say(f"outcome.{each.outcome}"), TONES[each.outcome]),
    }


def _comparison_table(title: str, comparisons: Sequence[Comparison], own: Iterable[Row], say: Words) -> Table:
    """A row's `own` cells go before its comparison's, or replace them."""
    rows = (
        {**cells, **_comparison_row(each, bar, say), **cells}
        for each, bar, cells in zip(comparisons, gain_bars(comparisons), own, strict=True)
    )
    first = comparisons[0]
    [table] = tabulate(say, say(title, candidate=first.candidate, baseline=first.baseline), rows)
    return replace(table, wide_only=("n", "p_raw") if "gain_bar" in table.headings else ())


def _table_key(comparison: Comparison) -> tuple[str, ...]:
    return comparison.baseline, comparison.candidate, comparison.kind


def _main_table(comparisons: Sequence[Comparison], result: Result, say: Words) -> Table:
    is_gate = any(each.gated for each in result.comparisons)
    marks = [" *" if is_gate and not each.gated else "" for each in comparisons]
    labels = ({"criterion": criterion_label(each, say) + marks[at]} for at, each in enumerate(comparisons))
    table = _comparison_table("title.against", comparisons, labels, say)
    own_decision = result.candidates.get(comparisons[0].candidate) if len(result.candidates) > 1 else None
    notes = {"not_gated": any(marks), "unpaired": comparisons[0].unpaired}
    names = {"candidate": comparisons[0].candidate, "baseline": comparisons[0].baseline}
    return replace(
        table,
        title=f"{table.title}: {say.decision(own_decision)}" if own_decision else table.title,
        notes=tuple(say(f"note.{key}", **names) for key, applies in notes.items() if applies),
    )


def comparison_tables(result: Result, say: Words) -> list[Table]:
    return [_main_table(group, result, say) for group in grouped(result.comparisons, _table_key).values()]


def _task_tables(result: Result, say: Words) -> list[Table]:
    if not result.task_comparisons:
        rows = (_score_row(each, say) for each in result.task_systems)
        return tabulate(say, say("title.task_scores"), rows)
    one_criterion = len({each.criterion for each in result.task_comparisons}) == 1
    needless = ("p_raw", "p", "criterion") if one_criterion else ("p_raw", "p")
    ordered = sorted(result.task_comparisons, key=lambda each: _WORST_FIRST.index(each.outcome))
    return [
        _comparison_table("title.tasks", own, ({"task": each.task} for each in own), say).without(*needless)
        for own in grouped(ordered, _table_key).values()
    ]


def _panel_tables(result: Result, say: Words) -> list[Table]:
    judged = [(member.judge, each) for member in result.panel for each in member.comparisons]
    if judged:
        return [
            _comparison_table(
                "title.panel", [each for _, each in group], ({"judge": judge} for judge, _ in group), say
            ).without("p_raw", "p")
            for group in grouped(judged, lambda pair: _table_key(pair[1])).values()
        ]
    rows = (
        {"judge": member.judge, **_score_row(each, say)} for member in result.panel for each in member.systems
    )
    return tabulate(say, say("title.panel_scores"), rows)


def breakdown_tables(result: Result, say: Words) -> list[Table]:
    return [*_task_tables(result, say), *_panel_tables(result, say)]


def scale_bar(summary: SystemSummary) -> Bar | None:
    (low, high), mean = summary.scale, summary.shown
    if mean.estimate is None or not mean.interval or high <= low:
        return None
    values = (mean.interval[0], mean.estimate, mean.interval[1])
    start, point, end = (min(1, max(0, (value - low) / (high - low))) for value in values)
    return Bar(start, point, end)


def _score_row(summary: SystemSummary, say: Words) -> Row:
    style = score_style(summary.scale)
    return {
        "task": summary.task,
        "criterion": criterion_label(summary, say),
        "system": summary.system,
        **estimate_cells("mean", summary.shown.estimate, summary.shown.interval, style),
        "scale_bar": scale_bar(summary),
        **numerals(style, judge_only=summary.mean if summary.corrected else None),
        **numerals(count, n=summary.n, missing=summary.missing or None),
    }


def score_tables(result: Result, say: Words) -> list[Table]:
    by_criterion = grouped(result.systems, lambda each: each.criterion)
    basis = result.ranked_on
    if (
        basis
        and basis.kind == "score"
        and len(by_criterion) == 1
        and not any(each.missing or each.corrected for each in result.systems)
    ):
        return []  # the ranking has them all
    rows = (_score_row(each, say) for group in by_criterion.values() for each in group)
    return tabulate(say, say("title.scores"), rows)


# The table of a ranking.


def mean_style(basis: RankingBasis) -> Style:
    if basis.kind == "verdict":
        return display.percent
    return display.fine if basis.scale[1] - basis.scale[0] <= 1 else display.number


def ranking_title(basis: RankingBasis, say: Words) -> str:
    return say(
        "title.ranking", criterion=say.criterion(basis.criterion, lower_is_better=basis.lower_is_better)
    )


def standing(each: RankedSystem, result: Result, say: Words) -> Badge:
    if each.system == result.recommended:
        return Badge(say("standing.recommended"), "good")
    if each.could_be_best:
        is_alone = sum(other.could_be_best for other in result.ranking) == 1
        is_sure = is_alone and result.ranked_on is not None and result.ranked_on.settled
        return (
            Badge(say("standing.best"), "good") if is_sure else Badge(say("standing.could_be_best"), "doubt")
        )
    return Badge(say("standing.dropped" if each.dropped else "standing.behind"), "plain")


def chosen_measure(result: Result) -> dict[str, float]:
    """By system, the mean of the measure by which one is recommended."""
    name = result.ranked_on and result.ranked_on.measure
    return {
        each.system: each.mean for each in result.measures if each.measure == name and each.mean is not None
    }


def standings_tables(result: Result, say: Words) -> list[Table]:
    if (basis := result.ranked_on) is None:
        return []
    style, measured, measure = mean_style(basis), chosen_measure(result), basis.measure or ""
    is_verdict = basis.kind == "verdict"

    def signed(value: float | None) -> str:
        return ("+" if not style(value).startswith("-") else "") + style(value)

    def row(each: RankedSystem) -> Row:
        return {
            "system": each.system,
            **estimate_cells("win_rate" if is_verdict else "mean", each.mean, each.interval, style),
            "gap": numeral(each.gap, signed),
            say.name("measure", measure): Numeral(amount(measure, measured.get(each.system)))
            if measure
            else None,
            "n": numeral(each.n, display.count),
            "standing": standing(each, result, say),
        }

    notes = [say("note.ranking", margin=style(basis.margin)), *([say("note.ranking_verdicts")] * is_verdict)]
    return tabulate(say, ranking_title(basis, say), map(row, result.ranking), say.sentences(notes))


# The tables on kinds of failure: their rates, and what each is.


def kind_tables(result: Result, say: Words, examples: int = 1) -> list[Table]:
    kinds = result.failure_kinds
    rates = (row for kind in kinds for row in _rate_rows(kind, say))
    notes = [say("note.kinds"), *([say("note.kind_rises")] if any(kind.rises for kind in kinds) else [])]
    described = (row for kind in kinds for row in _example_rows(kind, examples))
    return [
        *tabulate(say, say("title.kinds"), rates, say.sentences(notes)),
        *tabulate(say, say("title.kind_examples"), described),
    ]


def rise_outcome(rise: KindRise, say: Words) -> Badge:
    return Badge(say("outcome.rose"), "bad") if rise.real else Badge(say("outcome.no_clear_rise"), "plain")


def _rate_rows(kind: FailureKind, say: Words) -> Iterator[Row]:
    rises = {each.candidate: each for each in kind.rises}
    for place, (system, own) in enumerate(kind.rates.items()):
        rise = rises.get(system)
        yield {
            "kind": "" if place else kind.name,
            "system": system,
            **estimate_cells("rate", own.rate, own.interval, percent),
            "outcome": rise_outcome(rise, say) if rise else None,
        }


def _example_rows(kind: FailureKind, most: int) -> Iterator[Row]:
    about = {"kind": kind.name, "description": kind.description}
    if not kind.examples:
        yield about
    for place, each in enumerate(kind.examples[:most]):
        quote = {"case": f"{each.id} ({each.system})", "quote": one_line(each.quote)}
        yield (dict.fromkeys(about, "") if place else about) | quote


# The tables on rules: how each system did under them, and why its cases failed.

_MOST_EXAMPLES = 10


def without_rule_comparisons(result: Result) -> Result:
    """For display. "Within margin" beside a broken rule would say that its failures are tolerated."""
    ruled = {rule.criterion for rule in result.rules if not rule.must_pass}
    ruled -= {each.criterion for each in result.comparisons if each.gated}
    return structs.replace(
        result,
        comparisons=tuple(each for each in result.comparisons if each.criterion not in ruled),
        task_comparisons=tuple(each for each in result.task_comparisons if each.criterion not in ruled),
    )


def rule_name(rule: RuleOutcome, say: Words) -> str:
    name = say.criterion(rule.criterion)
    return say("note.must_pass", criterion=name) if rule.must_pass else name


def rule_tables(result: Result, say: Words) -> list[Table]:
    rules = sorted(result.rules, key=lambda rule: not (rule.gated and rule.outcome == "broken"))
    notes = [] if all(rule.gated for rule in rules) else [say("note.not_gated")]
    gated = [rule for rule in rules if rule.gated]
    several = len({rule.system for rule in gated}) > 1
    each = max(_MOST_EXAMPLES // max(sum(rule.failures > 0 for rule in gated), 1), 1)
    examples = {
        (case.id, rule.system, rule.criterion): {
            "case": case.id,
            "system": rule.system if several else None,
            "criterion": say.criterion(rule.criterion),
            "reason": case.reason and one_line(say.reason(case.reason), 200),
        }
        for rule in gated
        for case in rule.examples[:each]
    }
    more = len({(id, rule.system, rule.criterion) for rule in gated for id in rule.cases}) - len(examples)
    return [
        *tabulate(say, say("title.rules"), (_rule_row(rule, say) for rule in rules), *notes),
        *tabulate(
            say,
            say("title.rule_cases"),
            examples.values(),
            *([say("note.more_cases", count=more)] if more else []),
        ),
    ]


def rule_outcome(rule: RuleOutcome, say: Words) -> Badge:
    tone = TONES[rule.outcome] if rule.gated else "plain"
    return Badge(say(f"outcome.rule_{rule.outcome}"), tone, rule.gated)


def _rule_row(rule: RuleOutcome, say: Words) -> Row:
    return {
        "criterion": rule_name(rule, say),
        "system": rule.system,
        **numerals(
            count,
            n=rule.total,
            failures=rule.failures,
            allowed=rule.allowed,
            unassessed=rule.unassessed or None,
        ),
        "outcome": rule_outcome(rule, say),
    }


# The tables on the systems beside their quality: measures, failures, and passes over several trials.

_MOST_ERRORS = 5  # of one system
_MOST_IDS = 3
_MOST_K = 8


def amount_style(measure: str) -> Style:
    return partial(amount, measure)


def system_tables(result: Result, say: Words) -> list[Table]:
    return [*_failure_tables(result, say), *_measure_tables(result, say), *_pass_k_tables(result, say)]


def _measure_tables(result: Result, say: Words) -> list[Table]:
    compared = {(each.measure, each.candidate): each for each in result.measure_comparisons}
    # A free model's cost is zero for every system, and says nothing.
    shown = {each.measure for each in result.measures if each.mean != 0}
    shown |= {each.measure for each in compared.values() if each.gated}
    measures = (each for each in result.measures if each.measure in shown)
    rows = [_measure_row(each, compared.get((each.measure, each.system)), say) for each in measures]
    is_gate = result.decision is not None and any(not each.gated for each in compared.values())
    notes = [say("note.measures", baseline=result.baseline)] if compared else []
    return [
        *tabulate(say, say("title.measures"), rows, *notes, *([say("note.not_gated")] if is_gate else [])),
        *tabulate(say, say("title.limits"), (limit_row(each, say) for each in result.measure_limits)),
    ]


def _measure_row(each: MeasureSummary, compared: MeasureComparison | None, say: Words) -> Row:
    row: Row = {
        "measure": say.name("measure", each.measure),
        "system": each.system,
        **numerals(amount_style(each.measure), mean=each.mean, median=each.median, p95=each.p95),
    }
    if compared is None:
        return row
    ratio = estimate_cells("ratio", compared.ratio, compared.interval, ratio_style(compared))
    return {**row, **ratio, "outcome": ratio_outcome(compared, say)}


def ratio_outcome(compared: MeasureComparison, say: Words) -> Badge:
    # With no margin, "within margin" would claim more than that no change is proven.
    is_open = not compared.gated and compared.outcome == "within_margin"
    word = say(f"outcome.{'no_clear_change' if is_open else compared.outcome}")
    return Badge(word, TONES[compared.outcome], compared.gated)


def limit_row(each: MeasureLimit, say: Words) -> Row:
    style, measure = amount_style(each.measure), say.name("measure", each.measure)
    figure = (
        say("evidence.mean")
        if each.quantile is None
        else say("evidence.quantile", percent=100 * each.quantile)
    )
    bounds = None if each.low is None else (each.low, float("inf") if each.high is None else each.high)
    return {
        "measure": say("evidence.limit", measure=measure, figure=figure, max=style(each.max)),
        "system": each.system,
        **estimate_cells("estimate", each.estimate, bounds, style),
        "outcome": Badge(say(f"outcome.{each.outcome}"), TONES[each.outcome]),
    }


def _failure_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {
            "system": "" if place else failures.system,
            **numerals(count, n=len(each.cases)),
            "error": one_line(each.error, 300),
            "such_as": ", ".join(each.cases[:_MOST_IDS]),
        }
        for failures in result.failures
        for place, each in enumerate(failures.errors[:_MOST_ERRORS])
    )
    more = sum(max(len(each.errors) - _MOST_ERRORS, 0) for each in result.failures)
    return tabulate(say, say("title.failures"), rows, *([say("note.more_rows", count=more)] if more else []))


def _pass_k_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {
            "criterion": say.criterion(each.criterion),
            "system": each.system,
            **numerals(
                fine,
                **{
                    f"pass^{k}": chance
                    for k, chance in enumerate(each.pass_k, 1)
                    if k < _MOST_K or k == len(each.pass_k)
                },
            ),
        }
        for each in result.systems
        if each.pass_k
    )
    return tabulate(say, say("title.pass_k"), rows, say("note.pass_k"))
