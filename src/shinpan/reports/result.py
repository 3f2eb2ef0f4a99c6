"""What a report says of a result, in order: the decision, its evidence, and the details."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from shinpan.cases import Case
from shinpan.data.logs import first_words
from shinpan.reports import blocks as display
from shinpan.reports.blocks import (
    TONES,
    Badge,
    Numeral,
    Row,
    Table,
    Tone,
    Words,
    commands_after_run,
    count,
    estimate_cells,
    fine,
    interval,
    money,
    number,
    numeral,
    numerals,
    p_value,
    percent,
    run_facts,
    tabulate,
)
from shinpan.reports.estimates import (
    amount_style,
    breakdown_tables,
    comparison_tables,
    criterion_label,
    difference_style,
    gain_bars,
    kind_tables,
    limit_row,
    ratio_outcome,
    rise_outcome,
    rule_outcome,
    rule_tables,
    scale_bar,
    score_tables,
    standings_tables,
    system_tables,
    without_rule_comparisons,
)
from shinpan.result import (
    Agreement,
    CascadeSummary,
    Comparison,
    Position,
    Result,
    RuleOutcome,
    Style,
    WorstCase,
    comparison_style,
    ratio_style,
    score_style,
)
from shinpan.run_record import RunFacts, RunOrigin, RunRecord

# A report's main table: its rules, fired guards, criteria, measures and kinds of failure, worst first.

_COLUMNS = ("subject", "system", "before", "after", "change", "interval", "gain_bar", "scale_bar", "outcome")
_MOST_GUARDS = 10
_COMMONEST_KINDS = 2  # shown beside those that rose
_LEAST_LATENCY = 0.05  # seconds, under which a difference is the machine's and not the system's


def evidence_tables(result: Result, say: Words) -> list[Table]:
    """A ranking takes the table's place, and only what fails or is in doubt is then listed under it."""
    result, ranked = without_rule_comparisons(result), standings_tables(result, say)
    parts = (_rule_rows, _guard_rows, _comparison_rows, _score_rows, _limit_rows, _measure_rows, _kind_rows)
    rows = sorted((row for part in parts for row in part(result, say)), key=_urgency)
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
    if len(result.candidates) > 1:
        each = (f"{name} ({say.decision(decision)})" for name, decision in result.candidates.items())
        yield say("evidence.decisions", decisions=", ".join(each))
    if any(isinstance(cell, Badge) and not cell.decides for row in rows for cell in row.values()):
        yield say("note.not_gated")
    if any(each.corrected for each in result.systems if not result.comparisons) or any(
        each.correction for each in result.comparisons
    ):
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
    """A reader takes one mean from the other, and must be told why the change is something else."""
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
            "outcome": rule_outcome(rule, say),
        }


def _guard_rows(result: Result, say: Words) -> Iterator[Row]:
    for each in result.guards[:_MOST_GUARDS]:
        if each.guard == "verdict":
            continue  # it is its criterion's own row
        subject = say(
            f"evidence.guard.{each.guard}",
            criterion=say.criterion(each.criterion or ""),
            task=each.task or "-",
        )
        if each.after is not None:
            figures = numerals(
                percent if each.scale[1] == 1 else score_style(each.scale),
                before=each.before,
                after=each.after,
            )
        else:
            style = percent if each.kind == "verdict" else score_style(each.scale, signed=True)
            figures = estimate_cells("change", each.estimate, each.interval, style)
        outcome = "worse" if each.decision == "fail" else "inconclusive"
        yield {
            "subject": subject,
            "system": each.system,
            **figures,
            "outcome": Badge(say(f"outcome.{outcome}"), TONES[outcome]),
        }


def _comparison_rows(result: Result, say: Words) -> Iterator[Row]:
    known = [each for each in result.comparisons if each.estimate is not None]
    has_scores = bool(result.systems or result.rules or result.measures)
    for each, bar in zip(known, gain_bars(known), strict=True):
        (old, new), name = _means(each, result), criterion_label(each, say)
        is_open = each.outcome == "within_margin" and each.margin is None
        word = say("outcome.no_clear_change" if is_open else f"outcome.{each.outcome}")
        yield {
            "subject": say("evidence.win_rate", criterion=name)
            if each.kind == "verdict" and has_scores
            else name,
            "system": each.candidate,
            **numerals(score_style(each.scale), before=old, after=new),
            **estimate_cells("change", each.estimate, each.interval, comparison_style(each)),
            "gain_bar": bar,
            "outcome": Badge(
                word,
                TONES[each.outcome],
                each.gated or not result.decision,
            ),
        }


def _score_rows(result: Result, say: Words) -> Iterator[Row]:
    """Where nothing is compared."""
    ruled = {rule.criterion for rule in result.rules if not rule.must_pass}
    is_compared = any(each.estimate is not None for each in result.comparisons)
    for each in () if is_compared else result.systems:
        if each.mean is not None and each.criterion not in ruled:
            yield {
                "subject": criterion_label(each, say),
                "system": each.system,
                **estimate_cells("after", each.shown.estimate, each.shown.interval, score_style(each.scale)),
                "scale_bar": scale_bar(each),
            }


def _limit_rows(result: Result, say: Words) -> Iterator[Row]:
    for row in (limit_row(each, say) for each in result.measure_limits):
        yield {**row, "subject": row["measure"], "after": row["estimate"]}


def _measure_rows(result: Result, say: Words) -> Iterator[Row]:
    """One that is not gated is worth a row only where it has clearly changed."""
    means = {(each.measure, each.system): each.mean for each in result.measures}
    for each in result.measure_comparisons:
        old, new = (means.get((each.measure, system)) for system in (each.baseline, each.candidate))
        is_noise = each.measure == "latency" and abs((new or 0) - (old or 0)) < _LEAST_LATENCY
        if each.gated or (each.outcome in ("better", "worse") and not is_noise):
            style: Style = ratio_style(each)
            yield {
                "subject": say.name("measure", each.measure),
                "system": each.candidate,
                **numerals(amount_style(each.measure), before=old, after=new),
                "change": Numeral(f"×{style(each.ratio)}"),
                "interval": Numeral(interval(each.interval, style)),
                "outcome": ratio_outcome(each, say),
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
            outcome = rise and rise_outcome(rise, say)
            yield {
                "subject": say("evidence.kind", kind=kind.name),
                "system": system,
                "before": numeral(kind.rates[rise.baseline].rate if rise else None, percent),
                "after": numeral(rate, percent),
                "outcome": replace(outcome, decides=False) if outcome else None,
            }


# The tables that say more about a result than its estimates do.

_SEVERITIES = ("critical", "major", "minor")
_MOST_TASKS = 8


def _subject_cells(each: Comparison, result: Result, say: Words) -> Row:
    several = any(other.candidate != each.candidate for other in result.comparisons)
    return {"candidate": each.candidate if several else None, "criterion": say.criterion(each.criterion)}


def verdict_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {
            **_subject_cells(each, result, say),
            **numerals(count, wins=each.wins, ties=each.ties, losses=each.losses),
            "wilson": Numeral(display.interval(each.wilson, percent)),
            "consistency": numeral(each.position.consistency if each.position else None, display.fine),
        }
        for each in result.comparisons
        if each.wins is not None
    )
    return tabulate(say, say("title.verdicts"), rows)


def length_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {
            **_subject_cells(each, result, say),
            **estimate_cells("estimate", controlled.estimate, controlled.interval, comparison_style(each)),
            "p": Numeral(p_value(controlled.p)),
        }
        for each in result.comparisons
        if (controlled := each.length_controlled)
    )
    return tabulate(say, say("title.length"), rows)


def mix_tables(result: Result, say: Words) -> list[Table]:
    """What the change in traffic accounts for, and the tasks whose shares moved most."""
    parts = (
        {
            **_subject_cells(each, result, say),
            **numerals(
                display.signed, raw=found.raw, by_mix=found.mix, within_tasks=(found.raw or 0) - found.mix
            ),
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


def correction_tables(result: Result, say: Words) -> list[Table]:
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


def ranking_tables(result: Result, say: Words) -> list[Table]:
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
    return tabulate(say, say("title.rankings"), rows)


def error_tables(result: Result, say: Words) -> list[Table]:
    """A row for every type and system, so that an error which only one system makes stands out."""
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


def case_values(kind: str, baseline: float | None, candidate: float | None, say: Words) -> str:
    """What one case came to, from the candidate's side."""
    if kind == "verdict" and candidate is not None:
        return say("worth.loss" if candidate < 0.5 else "worth.win" if candidate > 0.5 else "worth.tie")
    value = say("worth.missing") if candidate is None else count(candidate)
    return value if baseline is None else f"{count(baseline)} → {value}"


def worst_case_tables(result: Result, cases: Sequence[Case], say: Words) -> list[Table]:
    """With each input's first words, since an id may be only a hash."""
    ids = {case.id for case in result.worst_cases}
    inputs = {case.id: first_words(case.input) for case in cases if case.id in ids}
    several = len(({each.system for each in result.systems} | {*result.candidates}) - {result.baseline}) > 1
    verdicts = {each.criterion for each in result.comparisons if each.kind == "verdict"}

    def values(case: WorstCase) -> str:
        if case.fails_rule:
            return say("worth.fails_rule")
        kind = "verdict" if case.criterion in verdicts and case.baseline_value is None else "score"
        return case_values(kind, case.baseline_value, case.candidate_value, say)

    rows = (
        {
            "case": case.id,
            "input": inputs.get(case.id) or None,
            "system": case.candidate if several else None,
            "values": f"{say.criterion(case.criterion)}: {values(case)}",
            "reason": case.reason and display.one_line(say.reason(case.reason), 200),
        }
        for case in result.worst_cases
    )
    return tabulate(say, say("title.worst"), rows)


def further_tables(result: Result, say: Words) -> list[Table]:
    """All that supports the main table."""
    parts = (mix_tables, ranking_tables, error_tables, correction_tables, length_tables)
    return [table for part in parts for table in part(result, say)]


# The tables that say how the judge did.


def _missing(result: Result, say: Words) -> list[Table]:
    several = len({each.judge for each in result.missing}) > 1
    rows = (
        {
            "cause": say.name("cause", each.cause),
            "system": each.system,
            "judge": each.judge if several else None,
            "judgments": numeral(each.judgments, count),
            "such_as": each.example,
        }
        for each in result.missing
    )
    return tabulate(say, say("title.missing"), rows)


def position_tables(positions: Sequence[Position], say: Words) -> list[Table]:
    by_task, several = any(each.task for each in positions), len({each.judge for each in positions}) > 1
    rows = (
        {
            "judge": each.judge if several else None,
            "task": each.task or (say("name.all") if by_task else None),
            "consistency": Numeral(fine(each.consistency)),
            "fairness": Numeral(fine(each.fairness)),
            "stability": numeral(each.stability, fine),
            "pairs": numeral(each.pairs, count),
        }
        for each in sorted(positions, key=lambda each: each.task is not None)
    )
    return tabulate(say, say("title.position"), rows, say("note.position"))


def agreement_tables(agreements: Sequence[Agreement], say: Words) -> list[Table]:
    rows = (
        {
            "judge": each.judge,
            "other": say("name.people") if each.other == "people" else each.other,
            "criterion": say.criterion(each.criterion),
            "n": numeral(each.n, count),
            "accuracy": numeral(each.accuracy, percent),
            **numerals(number, kappa=each.kappa, spearman=each.spearman),
        }
        for each in agreements
    )
    return tabulate(say, say("title.agreement"), rows)


def _cascade_facts(cascade: CascadeSummary, say: Words) -> list[str]:
    share, threshold = percent(cascade.escalated), number(cascade.threshold)
    facts = [say("fact.escalated", share=share, threshold=threshold, doubt=count(cascade.still_in_doubt))]
    if cascade.cost is not None:
        facts.append(say("fact.cascade_cost", cost=money(cascade.cost)))
    if cascade.cost_saved is not None:
        key = "fact.cascade_saved" if cascade.cost_saved >= 0 else "fact.cascade_lost"
        facts.append(say(key, amount=money(abs(cascade.cost_saved))))
    if cascade.target_agreement is not None:
        key = "fact.target_met" if cascade.target_met else "fact.target_missed"
        facts.append(say(key, target=percent(cascade.target_agreement)))
    return facts


def _cascade(result: Result, say: Words) -> list[Table]:
    if not result.cascade:
        return []
    rows = (
        {"stage": str(place), "judge": judge, "calls": numeral(result.cascade.calls.get(judge, 0), count)}
        for place, stage in enumerate(result.cascade.stages, start=1)
        for judge in stage
    )
    return tabulate(say, say("title.cascade"), rows, say.sentences(_cascade_facts(result.cascade, say)))


def health_tables(result: Result, say: Words) -> list[Table]:
    return [
        *_missing(result, say),
        *position_tables(result.position, say),
        *agreement_tables(result.agreement, say),
        *_cascade(result, say),
        *_modes(result, say),
    ]


def _modes(result: Result, say: Words) -> list[Table]:
    rows = (
        {"system": "" if place else system, "mode": say.name("mode", mode), "judgments": numeral(rows, count)}
        for system, modes in result.modes.items()
        for place, (mode, rows) in enumerate(modes.items())
    )
    return tabulate(say, say("title.modes"), rows)


# What every report says first, in one order: the decision, its cause, the evidence, and the next step.


@dataclass(frozen=True, kw_only=True)
class Summary:
    decision: str
    tone: Tone
    headline: str
    causes: tuple[str, ...]
    warnings: tuple[str, ...]
    evidence: tuple[Table, ...]  # one, unless a ranking has failures under it
    worst_cases: tuple[Table, ...]  # one or none
    advice: tuple[str, ...]
    commands: tuple[str, ...]
    facts: tuple[str, ...]


def summary_of(run: RunRecord | Result, say: Words) -> Summary:
    """A result alone has no number, no suite to name in a command, and no texts."""
    result, origin, facts, cases = (
        (run, RunOrigin(), RunFacts(), ())
        if isinstance(run, Result)
        else (run.result, run.origin, run.facts, run.cases)
    )
    wording, is_ranking = result.wording(say.language), bool(result.ranking) and result.decision is None
    return Summary(
        decision=say.decision("ranking" if is_ranking else result.decision),
        tone=TONES[result.decision],
        headline=wording.headline,
        causes=wording.reasons if wording.causes is None else wording.causes,
        warnings=wording.warnings,
        evidence=tuple(evidence_tables(result, say)),
        # The lowest scores of a ranking are those of systems that nobody will use.
        worst_cases=() if is_ranking else tuple(worst_case_tables(result, cases, say)),
        advice=wording.advice,
        commands=tuple(commands_after_run(result, facts, origin.arguments, say)),
        facts=tuple(run_facts(result, origin, say)),
    )


def tables_after_summary(result: Result, say: Words) -> list[Table]:
    parts = (
        *(rule_tables, comparison_tables, score_tables, kind_tables, system_tables),
        *(verdict_tables, further_tables, breakdown_tables, health_tables),
    )
    return [table for part in parts for table in part(without_rule_comparisons(result), say)]
