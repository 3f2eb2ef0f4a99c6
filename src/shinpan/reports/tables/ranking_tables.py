"""The table of a ranking."""

from shinpan.figure_styles import Style
from shinpan.messages.amounts import amount
from shinpan.reports import display
from shinpan.reports.interface_words import Words
from shinpan.reports.tables.cell_types import Badge, Numeral, Row, estimate_cells, numeral
from shinpan.reports.tables.table import Table, tabulate
from shinpan.result import RankedSystem, RankingBasis, Result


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
