"""The tables on the systems beside their quality: measures, failures, and passes over several trials."""

from functools import partial

from shinpan.figure_styles import Style, ratio_style
from shinpan.messages.amounts import amount
from shinpan.reports.display import count, fine, one_line
from shinpan.reports.interface_words import Words
from shinpan.reports.tables.cell_types import TONES, Badge, Row, estimate_cells, numerals
from shinpan.reports.tables.table import Table, tabulate
from shinpan.result import MeasureComparison, MeasureLimit, MeasureSummary, Result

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
