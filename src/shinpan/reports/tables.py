"""The tables that say in detail how the systems did. Each function returns none where nothing applies."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from shinpan.judgments import OVERALL
from shinpan.messages import amount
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
    outcome_badge,
    tabulate,
)
from shinpan.reports.words import (
    Words,
    count,
    fine,
    interval,
    number,
    one_line,
    p_value,
    percent,
    points,
    signed,
)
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
_SEVERITIES = ("critical", "major", "minor")
_MOST_EXAMPLES = 10  # of cases that fail a rule
_MOST_ERRORS = 5  # of one system
_MOST_IDS = 3
_MOST_K = 8
_MOST_TASKS = 8


def difference_style(comparison: Comparison) -> Style:
    return points if comparison.kind == "verdict" else signed


def no_change(comparison: Comparison) -> float:
    return 0.5 if comparison.kind == "verdict" else 0.0


def criterion_label(figure: Comparison | SystemSummary | RankingBasis, say: Words) -> str:
    return say.criterion(figure.criterion, lower_is_better=figure.lower_is_better)


def scale_notes(criteria: Iterable[str], result: Result, say: Words) -> list[str]:
    """Explain the scores that code works out, which a reader cannot guess from the criterion's name."""
    meanings, methods = say.section("score_of"), result.methods
    explained = (name for name in dict.fromkeys(criteria) if methods.get(name) in meanings)
    by_method = grouped(explained, methods.__getitem__).items()
    return [say(f"score_of.{key}", criteria=say.commas(map(say.criterion, own))) for key, own in by_method]


def _gain(comparison: Comparison, value: float) -> float:
    """Place `value` on an axis that all criteria share: a share of the scale, with better to the right."""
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
    sizes = [each.n, each.unpaired.baseline_n] if each.unpaired else [each.n]
    return {
        "criterion": criterion_label(each, say),
        "n": Numeral(" / ".join(map(count, sizes))),
        **estimate_cells(column, each.estimate, each.interval, comparison_style(each)),
        "gain_bar": bar,
        **numerals(p_value, p_raw=each.p, p=each.p_adjusted),
        "outcome": outcome_badge(each.outcome, say),
    }


def _comparison_table(title: str, comparisons: Sequence[Comparison], own: Iterable[Row], say: Words) -> Table:
    """Tabulate comparisons. Each row's `own` cells go before the usual ones, or replace them."""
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
    notes = {"not_gated": any(marks), "unpaired": comparisons[0].unpaired, "p": "p" in table.headings}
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


def _own_case_tables(result: Result, say: Words) -> list[Table]:
    if (own := result.own_cases) is None:
        return []
    compared = [
        _comparison_table("title.own_cases", each, [{}] * len(each), say).without("p_raw", "p")
        for each in grouped(own.comparisons, _table_key).values()
    ]
    return compared or tabulate(say, say("title.own_scores"), (_score_row(each, say) for each in own.systems))


def _panel_tables(result: Result, say: Words) -> list[Table]:
    judged = [(member.judge, each) for member in result.panel for each in member.comparisons]
    if judged:
        found = (
            _comparison_table(
                "title.panel", [each for _, each in group], ({"judge": judge} for judge, _ in group), say
            )
            for group in grouped(judged, lambda pair: _table_key(pair[1])).values()
        )
        return [replace(table, notes=(say("note.panel"),)).without("p_raw", "p") for table in found]
    rows = (
        {"judge": member.judge, **_score_row(each, say)} for member in result.panel for each in member.systems
    )
    return tabulate(say, say("title.panel_scores"), rows, say("note.panel"))


def breakdown_tables(result: Result, say: Words) -> list[Table]:
    return [*_own_case_tables(result, say), *_task_tables(result, say), *_panel_tables(result, say)]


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
    is_ranked = result.ranked_on and result.ranked_on.kind == "score" and len(by_criterion) == 1
    if is_ranked and not any(each.missing or each.corrected for each in result.systems):
        return []  # the ranking has them all
    rows = (_score_row(each, say) for group in by_criterion.values() for each in group)
    is_weighted = (
        OVERALL in by_criterion and len(by_criterion) > 2 and result.methods and OVERALL not in result.methods
    )
    notes = [*scale_notes(by_criterion, result, say), *([say("note.overall")] if is_weighted else [])]
    return tabulate(say, say("title.scores"), rows, *notes)


def mean_style(basis: RankingBasis) -> Style:
    if basis.kind == "verdict":
        return percent
    return fine if basis.scale[1] - basis.scale[0] <= 1 else number


def ranking_title(basis: RankingBasis, say: Words) -> str:
    return say("title.ranking", criterion=criterion_label(basis, say))


def standing(each: RankedSystem, result: Result, say: Words) -> Badge:
    """Say where a system stands. One that has not passed the gate is never shown as a good choice."""
    if each.system == result.recommended:
        return Badge(say("standing.recommended"), "good")
    decision = result.candidates.get(each.system, "pass")
    if decision == "fail":
        rules = (rule for rule in result.rules if rule.gated and rule.system == each.system)
        is_broken = any(rule.outcome == "broken" for rule in rules)
        return Badge(say("standing.breaks_rule" if is_broken else "standing.fails"), "bad")
    if decision != "pass" and (each.could_be_best or each.good_enough):
        return Badge(say("standing.not_passed"), "doubt")
    if each.good_enough:
        return Badge(say("standing.good_enough"), "good")
    if not each.could_be_best:
        return Badge(say("standing.dropped" if each.dropped else "standing.behind"), "plain")
    is_alone = sum(other.could_be_best for other in result.ranking) == 1
    is_sure = is_alone and result.ranked_on is not None and result.ranked_on.settled
    return Badge(say("standing.best"), "good") if is_sure else Badge(say("standing.could_be_best"), "doubt")


def chosen_measure(result: Result) -> dict[str, float]:
    """Return each system's mean of the measure by which one is recommended."""
    return _measure_means(result, result.ranked_on.measure if result.ranked_on else None)


def _measure_means(result: Result, name: str | None) -> dict[str, float]:
    return {
        each.system: each.mean for each in result.measures if each.measure == name and each.mean is not None
    }


def standings_tables(result: Result, say: Words) -> list[Table]:
    if (basis := result.ranked_on) is None:
        return []
    style, is_verdict = mean_style(basis), basis.kind == "verdict"
    means = {name: _measure_means(result, name) for name in ("cost", "latency", basis.measure) if name}
    # A free model's cost is zero for every system, and says nothing.
    measured = {name: own for name, own in means.items() if any(own.values())}

    def with_sign(value: float | None) -> str:
        return ("+" if not style(value).startswith("-") else "") + style(value)

    def row(each: RankedSystem) -> Row:
        return {
            "system": each.system,
            **estimate_cells("win_rate" if is_verdict else "mean", each.mean, each.interval, style),
            "gap": numeral(each.gap, with_sign),
            **{f"#{name}": Numeral(amount(name, own.get(each.system))) for name, own in measured.items()},
            "n": numeral(each.n, count),
            "standing": standing(each, result, say),
        }

    has_near = any(standing(each, result, say).text == say("standing.good_enough") for each in result.ranking)
    keys = {"ranking": True, "good_enough": has_near, "ranking_verdicts": is_verdict}
    notes = (say(f"note.{key}", margin=style(basis.margin)) for key, applies in keys.items() if applies)
    [table] = tabulate(say, ranking_title(basis, say), map(row, result.ranking), say.sentences(notes))
    own = {f"#{name}": say.section("mean_of").get(name) or say.name("measure", name) for name in measured}
    return [replace(table, headings={**table.headings, **own}, wide_only=("gap",) if len(own) > 1 else ())]


def kind_tables(result: Result, say: Words, examples: int = 1) -> list[Table]:
    kinds = result.failure_kinds
    rates = (row for kind in kinds for row in _rate_rows(kind, say))
    notes = [say("note.kinds"), *([say("note.kind_rises")] if any(kind.rises for kind in kinds) else [])]
    described = (row for kind in kinds for row in _example_rows(kind, examples, say))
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


def _example_rows(kind: FailureKind, most: int, say: Words) -> Iterator[Row]:
    about = {"kind": kind.name, "description": kind.description}
    if not kind.examples:
        yield about
    for place, each in enumerate(kind.examples[:most]):
        quote = {"case": f"{each.id} ({each.system})", "quote": one_line(say.excerpt(each.quote))}
        yield (dict.fromkeys(about, "") if place else about) | quote


def without_rule_comparisons(result: Result) -> Result:
    """Leave out comparisons that a rule decides. "Within margin" would say that failures are tolerated."""
    ruled = {rule.criterion for rule in result.rules if not rule.must_pass}
    ruled -= {each.criterion for each in result.comparisons if each.gated}
    return replace(
        result,
        comparisons=tuple(each for each in result.comparisons if each.criterion not in ruled),
        task_comparisons=tuple(each for each in result.task_comparisons if each.criterion not in ruled),
    )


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
            "reason": case.reason
            and one_line(say.reason(case.reason, method=result.methods.get(rule.criterion)), 200),
        }
        for rule in gated
        for case in rule.examples[:each]
    }
    more = len({(id, rule.system, rule.criterion) for rule in gated for id in rule.cases}) - len(examples)
    more_cases = [say("note.more_cases", count=more)] if more else []
    return [
        *tabulate(say, say("title.rules"), (_rule_row(rule, say) for rule in rules), *notes),
        *tabulate(say, say("title.rule_cases"), examples.values(), *more_cases),
    ]


def rule_outcome(rule: RuleOutcome, say: Words) -> Badge:
    tone = TONES[rule.outcome] if rule.gated else "plain"
    return Badge(say(f"outcome.rule_{rule.outcome}"), tone, rule.gated)


def _rule_row(rule: RuleOutcome, say: Words) -> Row:
    name = say.criterion(rule.criterion)
    return {
        "criterion": say("note.must_pass", criterion=name) if rule.must_pass else name,
        "system": rule.system,
        **numerals(count, n=rule.total, failures=rule.failures, allowed=rule.allowed),
        "unassessed": numeral(rule.unassessed or None, count),
        "outcome": rule_outcome(rule, say),
    }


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
    return outcome_badge("no_clear_change" if is_open else compared.outcome, say, compared.gated)


def limit_row(each: MeasureLimit, say: Words) -> Row:
    style, measure = amount_style(each.measure), say.name("measure", each.measure)
    share = each.quantile
    figure = say("evidence.mean") if share is None else say("evidence.quantile", percent=100 * share)
    bounds = None if each.low is None else (each.low, float("inf") if each.high is None else each.high)
    return {
        "measure": say("evidence.limit", measure=measure, figure=figure, max=style(each.max)),
        "system": each.system,
        **estimate_cells("estimate", each.estimate, bounds, style),
        "outcome": outcome_badge(each.outcome, say),
    }


def _failure_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {
            "system": "" if place else failures.system,
            **numerals(count, n=len(each.cases)),
            "error": one_line(say.reason(each.error), 300),
            "such_as": ", ".join(each.cases[:_MOST_IDS]),
        }
        for failures in result.failures
        for place, each in enumerate(failures.errors[:_MOST_ERRORS])
    )
    more = sum(max(len(each.errors) - _MOST_ERRORS, 0) for each in result.failures)
    return tabulate(say, say("title.failures"), rows, *([say("note.more_rows", count=more)] if more else []))


def _pass_k_tables(result: Result, say: Words) -> list[Table]:
    def chances(pass_k: Sequence[float]) -> Row:
        shown = (k for k in range(1, len(pass_k) + 1) if k < _MOST_K or k == len(pass_k))
        return {f"pass^{k}": numeral(pass_k[k - 1], fine) for k in shown}

    rows = (
        {"criterion": say.criterion(each.criterion), "system": each.system, **chances(each.pass_k)}
        for each in result.systems
        if each.pass_k
    )
    return tabulate(say, say("title.pass_k"), rows, say("note.pass_k"))


def _subject_cells(each: Comparison, result: Result, say: Words) -> Row:
    several = any(other.candidate != each.candidate for other in result.comparisons)
    return {"candidate": each.candidate if several else None, "criterion": say.criterion(each.criterion)}


def verdict_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {
            **_subject_cells(each, result, say),
            **numerals(count, wins=each.wins, ties=each.ties, losses=each.losses),
            "wilson": Numeral(interval(each.wilson, percent)),
            "consistency": numeral(each.position.consistency if each.position else None, fine),
        }
        for each in result.comparisons
        if each.wins is not None
    )
    return tabulate(say, say("title.verdicts"), rows, say("note.verdicts"))


def further_tables(result: Result, say: Words) -> list[Table]:
    parts = (_mix_tables, _ranking_tables, _error_tables, _correction_tables, _length_tables)
    return [table for part in parts for table in part(result, say)]


def _length_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {
            **_subject_cells(each, result, say),
            **estimate_cells("estimate", controlled.estimate, controlled.interval, comparison_style(each)),
            "p": Numeral(p_value(controlled.p)),
        }
        for each in result.comparisons
        if (controlled := each.length_controlled)
    )
    return tabulate(say, say("title.length"), rows, say("note.length"))


def _mix_tables(result: Result, say: Words) -> list[Table]:
    """Show what the change in traffic accounts for, and the tasks whose shares moved most."""
    parts = (
        {
            **_subject_cells(each, result, say),
            **numerals(signed, raw=found.raw, by_mix=found.mix, within_tasks=(found.raw or 0) - found.mix),
        }
        for each in result.comparisons
        if (found := each.unpaired) and found.mix is not None
    )
    shares = {(each.task, each.system): each.share for each in result.task_mix}
    systems = sorted({system for _, system in shares}, key=lambda system: (system != result.baseline, system))
    by_task = {task: [shares.get((task, system), 0.0) for system in systems] for task, _ in shares}
    moved = sorted(by_task.items(), key=lambda each: min(each[1]) - max(each[1]))
    rows = tuple(
        {"task": task or "-"} | {f"#{at}": Numeral(percent(share)) for at, share in enumerate(own)}
        for task, own in moved
    )
    headings = {"task": say("column.task")} | {f"#{at}": system for at, system in enumerate(systems)}
    of_tasks = [Table(say("title.task_mix"), headings, rows).first(_MOST_TASKS, say)] if len(rows) > 1 else []
    return [*tabulate(say, say("title.mix"), parts, say("note.mix", baseline=result.baseline)), *of_tasks]


def _correction_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {
            **_subject_cells(each, result, say),
            "judge_only": Numeral(comparison_style(each)(plain.estimate)),
            "corrected": Numeral(comparison_style(each)(each.estimate)),
            "bias": numeral(correction.judge_bias, difference_style(each)),
            "labels": numeral(correction.labels, count),
            **numerals(count, labels_saved=correction.labels_saved, labels_needed=correction.labels_needed),
        }
        for each in result.comparisons
        if (plain := each.judge_only) and (correction := each.correction)
    )
    return tabulate(say, say("title.correction"), rows, say("note.correction"))


def _ranking_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {
            "criterion": "" if place else say.criterion(ranking.criterion),
            "system": system,
            "rank": Numeral(number(rank)),
            "n": None if place else numeral(ranking.n, count),
            "best_agreement": None if place else numeral(ranking.best_agreement, percent),
            "ranking_agreement": None if place else numeral(ranking.ranking_agreement, percent),
        }
        for ranking in result.rankings
        for place, (system, rank) in enumerate(sorted(ranking.mean_ranks.items(), key=lambda item: item[1]))
    )
    return tabulate(say, say("title.rankings"), rows, say("note.rankings"))


def _error_tables(result: Result, say: Words) -> list[Table]:
    """Give every type a row for every system, so that an error which only one makes stands out."""
    counts = {(each.issue_type, each.system, each.severity): each.count for each in result.errors}
    systems = dict.fromkeys([each.system for each in result.systems] + [system for _, system, _ in counts])
    severities = dict.fromkeys([*_SEVERITIES, *(each.severity for each in result.errors)])
    found = [severity for severity in severities if any(each.severity == severity for each in result.errors)]
    rows = (
        {
            "issue_type": "" if place else say.name("issue_type", issue_type),
            "system": system,
            **{
                say.name("severity", severity): numeral(counts.get((issue_type, system, severity), 0), count)
                for severity in found
            },
        }
        for issue_type in dict.fromkeys(each.issue_type for each in result.errors)
        for place, system in enumerate(systems)
    )
    return tabulate(say, say("title.errors"), rows, say("note.errors"))
