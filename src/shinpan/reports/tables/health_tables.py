"""The tables that say how the judge did."""

from collections.abc import Sequence

from shinpan.reports.display import count, fine, money, number, percent
from shinpan.reports.interface_words import Words
from shinpan.reports.tables.cell_types import Numeral, numeral, numerals
from shinpan.reports.tables.table import Table, tabulate
from shinpan.result import Agreement, CascadeSummary, Position, Result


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
