"""The tables that say more about a result than its estimates do."""

from collections.abc import Sequence

from shinpan.cases import Case
from shinpan.data.cases.conversations import first_words
from shinpan.figure_styles import comparison_style
from shinpan.reports import display
from shinpan.reports.display import count, number, p_value, percent
from shinpan.reports.interface_words import Words
from shinpan.reports.tables.cell_types import Numeral, Row, estimate_cells, numeral, numerals
from shinpan.reports.tables.estimate_tables import difference_style
from shinpan.reports.tables.table import Table, tabulate
from shinpan.result import Comparison, Result, WorstCase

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
