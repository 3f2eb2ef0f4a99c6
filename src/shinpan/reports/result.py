"""What a report says of a result, in order: the decision, its evidence, and the details."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from shinpan.cases import Case
from shinpan.data.transcripts import first_words
from shinpan.reports import words as display
from shinpan.reports.blocks import (
    TONES,
    Badge,
    Block,
    Bullets,
    Entries,
    Footer,
    Group,
    Headline,
    Numeral,
    OneScreen,
    Only,
    Report,
    Row,
    Table,
    Tone,
    estimate_cells,
    numeral,
    numerals,
    tabulate,
    warning_list,
)
from shinpan.reports.judges import health_tables
from shinpan.reports.tables import (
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
from shinpan.reports.words import (
    Words,
    call_facts,
    count,
    interval,
    number,
    p_value,
    percent,
    suggest_commands,
    token_facts,
    usage_facts,
)
from shinpan.result import (
    Comparison,
    Result,
    RuleOutcome,
    Style,
    WorstCase,
    comparison_style,
    ratio_style,
    score_style,
)
from shinpan.run_record import RunFacts, RunOrigin, RunRecord
from shinpan.text import Language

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
        evidence=tuple(replace(table, explains_bars=True) for table in evidence_tables(result, say)),
        # The lowest scores of a ranking are those of systems that nobody will use.
        worst_cases=() if is_ranking else tuple(worst_case_tables(result, cases, say)),
        advice=wording.advice,
        commands=tuple(suggest_commands(_after_run(result, facts), origin.arguments, say)),
        facts=tuple(run_facts(result, origin, say)),
    )


def tables_after_summary(result: Result, say: Words) -> list[Table]:
    parts = (
        *(rule_tables, comparison_tables, score_tables, kind_tables, system_tables),
        *(verdict_tables, further_tables, breakdown_tables, health_tables),
    )
    return [table for part in parts for table in part(without_rule_comparisons(result), say)]


def _after_run(result: Result, facts: RunFacts) -> Iterator[tuple[str, ...]]:
    is_judged = bool(result.usage.calls or result.usage.cached)
    is_bad = result.decision in ("fail", "inconclusive")
    to_read = [
        *(case.id for case in result.worst_cases if is_bad),
        *(each.errors[0].cases[0] for each in result.failures),
        *(each.example for each in result.missing if each.example and each.cause == "unreadable"),
    ]
    if to_read and to_read[0].isprintable():
        yield ("show", "--", to_read[0]) if to_read[0].startswith("-") else ("show", to_read[0])
    if not is_judged or result.decision == "invalid":
        return
    is_checked = any(each.other == "people" for each in result.agreement)
    more_cases_settle = any(need.add == "cases" for need in result.needs[:1])
    if result.decision == "fail" and not result.failure_kinds and result.worst_cases:
        yield ("explain",)
    if facts.label_warnings or (
        result.decision == "inconclusive" and not (more_cases_settle or result.early_stop)
    ):
        yield ("review",)
    elif not is_bad and not is_checked:
        yield ("audit",)


def run_facts(result: Result, origin: RunOrigin, say: Words) -> list[str]:
    cases, stop, facts = result.cases, result.early_stop, []
    if origin.created:
        key = "fact.analysed" if origin.number is None else "fact.run"
        facts.append(say(key, number=origin.number, created=origin.created))
    counts = {
        "judged": cases.answered,
        "whole": cases.answered - cases.incomplete,
        "incomplete": cases.incomplete,
    }
    written = {name: count(each) for name, each in counts.items()}
    facts.append(
        say("fact.incomplete" if cases.incomplete else "fact.cases", total=count(cases.total), **written)
    )
    if stop and stop.stopped:
        facts.append(say("fact.stopped", looks=stop.looks, calls=count(stop.calls_saved)))
    return facts + call_facts(result.usage, say)


@dataclass(frozen=True)
class _Room:
    """How many items of each part of a summary are printed."""

    causes: int = 4
    warnings: int = 6
    rows: int = 14
    cases: int = 5
    advice: int = 4
    commands: int = 3


# A summary that is too long gives these up in turn, each down to the number beside it.
_CUTS = (
    *(
        ("cases", 3),
        ("causes", 2),
        ("advice", 3),
        ("rows", 10),
        ("warnings", 3),
        ("cases", 2),
        ("commands", 1),
    ),
    *(("rows", 6), ("advice", 2), ("warnings", 2), ("cases", 1), ("causes", 1), ("rows", 5), ("warnings", 1)),
    *(("cases", 0), ("advice", 1), ("rows", 2)),
)
_ALL = _Room(*[10**6] * 6)


_ICONS = {"pass": "✅", "fail": "❌", "inconclusive": "⚠️", "invalid": "🚫", None: "📊"}


def run_report(record: RunRecord, *, verbose: bool = True) -> Report:
    result, say = record.result, Words(record.rules.language, record.result.titles)
    summary = summary_of(record, say)
    if not verbose:
        return Report(say, [OneScreen([list(_in_terminal(summary, room, say)) for room in _rooms()])])
    tables = tables_after_summary(result, say)
    facts = [*token_facts(result.usage, say), say("fact.signature", signature=result.signature)]
    footer = Footer([say.sentences(facts)])
    markdown: list[Block] = [
        Headline(summary.headline, Badge(summary.decision, summary.tone), _ICONS[result.decision]),
        Bullets("", summary.causes),
        warning_list(summary.warnings, say),
        *summary.evidence,
        *summary.worst_cases,
        Bullets(say("title.advice"), (*summary.advice, *summary.commands)),
        Footer([say.sentences(summary.facts)]),
        Group("folded", say("title.more"), [*(table.without("p_raw") for table in tables), footer]),
    ]
    terminal = [*_in_terminal(summary, _ALL, say), *(table.first(40, say) for table in tables), footer]
    return Report(say, [Only(["terminal"], terminal), Only(["markdown"], markdown)], record.name)


def summary_report(result: Result) -> Report:
    say = Words("en", result.titles)
    return Report(say, list(_in_terminal(summary_of(result, say), _ALL, say)))


def explanation_report(result: Result, language: Language) -> Report:
    say = Words(language, result.titles)
    headline, _, warnings, *_ = _in_terminal(summary_of(result, say), _ALL, say)
    footer = Footer([say.sentences(usage_facts(result.usage, say))])
    return Report(say, [headline, warnings, *kind_tables(result, say, examples=2), footer])


def _rooms() -> Iterator[_Room]:
    yield (room := _Room())
    for part, least in _CUTS:
        while (size := getattr(room, part)) > least:
            yield (room := replace(room, **{part: size - 1}))


def _in_terminal(summary: Summary, room: _Room, say: Words) -> Iterator[Block]:
    yield Headline(summary.headline, Badge(summary.decision, summary.tone))
    yield Bullets("", summary.causes[: room.causes])
    yield replace(warning_list(summary.warnings[: room.warnings], say), title="")
    for table in summary.evidence:
        yield _compact(table.first(room.rows, say, "evidence.more_rows"), say)
    for table in summary.worst_cases if room.cases else ():
        yield Entries(table.title, [_case_lines(row) for row in table.rows[: room.cases]], wraps=room == _ALL)
    yield Bullets(say("title.advice"), (*summary.advice[: room.advice], *summary.commands[: room.commands]))
    hidden = len(summary.warnings[room.warnings :])
    more = say("fact.verbose_with_warnings" if hidden else "fact.verbose", count=hidden)
    yield Footer([say.sentences([*summary.facts, *([] if room == _ALL else [more])])])


def _compact(table: Table, say: Words) -> Table:
    """Fit a table of evidence to a terminal. The means may go only where every row has its change."""
    has_changes = "change" in table.headings and all(row.get("change") is not None for row in table.rows)
    is_starred = any(
        isinstance(cell, Badge) and not cell.decides for row in table.rows for cell in row.values()
    )
    return replace(
        table,
        shows_title=False,
        expendable=(("gain_bar", "scale_bar", "n"), ("before", "after") if has_changes else ()),
        # The starred rows may have been cut.
        notes=tuple(note for note in table.notes if is_starred or note != say("note.not_gated")),
    )


def _case_lines(row: Row) -> list[tuple[str, str]]:
    """Return what was asked on one line, and what the judge made of the answer on the next."""
    case, asked, reason = (str(row[column] or "") for column in ("case", "input", "reason"))
    found = " ".join(str(row[column]) for column in ("system", "values") if row[column])
    return [(case, asked), (found, reason)] if asked or reason else [(case, found)]
