"""A ranking in words: who is best, which to use, and what would settle it."""

import math
from collections.abc import Iterator

from shinpan.analysis.gate.findings import number, on
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.ranking.standings import MOST_RANKED, Standings, judges_differ, ranked_quantity
from shinpan.messages import listed, message, section
from shinpan.messages.amounts import amount
from shinpan.messages.names import measure_title
from shinpan.stats.power import MOST_GROWTH
from shinpan.text import Text


def ranking_sentences(standings: Standings) -> Iterator[Text]:
    evidence, best = standings.evidence, standings.best
    quantity, rivals = evidence.quantity, standings.contenders[1:]
    is_near = standings.is_near_the_best(best)
    key = ("near_best" if rivals else "best") if is_near else ("open" if rivals else "too_few")
    yield message(
        f"ranking.headline.{key}",
        best=best,
        systems=len(evidence.means),
        on=on(quantity),
        mean=number(evidence.means[best].estimate, quantity),
        rivals=listed(rivals or [best]),
        least=standings.inputs.rules.gate.min_cases,
    )
    if chosen := standings.recommended:
        measure, means = next(iter(standings.prices.items()))
        other = message("ranking.least_of", measure=measure_title(measure))
        yield message(
            f"ranking.headline.{'use_best' if chosen == best else 'use_other'}",
            system=chosen,
            least=section("ranking.least").get(measure, other),
            own=amount(measure, means[chosen]),
            of_best=amount(measure, means[best]),
        )
    elif standings.prices and is_near:
        yield message("ranking.headline.none_qualifies")


def ranking_warnings(standings: Standings | None, inputs: GateInput) -> Iterator[Text]:
    if standings is None:
        if ranked_quantity(inputs) and len(inputs.systems) > MOST_RANKED:
            yield message("ranking.too_many", systems=len(inputs.systems), most=MOST_RANKED)
        elif ranked_quantity(inputs) and judges_differ(inputs):
            yield message("ranking.judges_differ")
        return
    evidence, best = standings.evidence, standings.best
    if inputs.labels is not None and not evidence.is_corrected:
        yield message("ranking.not_corrected")
    if apart := [system for system in standings.contenders[1:] if evidence.lead(best, system) is None]:
        yield message("ranking.not_compared", best=best, systems=listed(apart))


def ranking_advice(standings: Standings | None) -> Iterator[Text]:
    """The cases at which today's leads would be known to lie within the margin."""
    if standings is None or standings.is_near_the_best(standings.best):
        return
    evidence, best, growth = standings.evidence, standings.best, 1.0
    for rival in standings.contenders[1:]:
        lead = evidence.sure_lead(best, rival)
        room = lead.estimate + evidence.margin if lead else 0
        reach = lead.estimate - lead.interval(standings.alpha)[0] if lead else 0
        # A fifth more reach, since that is only the number at which half of all runs would be settled.
        growth = max(growth, (1.2 * reach / room) ** 2 if room > 0 else math.inf)
    growth = max(growth, standings.inputs.rules.gate.min_cases / max(evidence.units[best], 1))
    if growth > MOST_GROWTH:
        yield message("ranking.advice.unlikely")
    else:
        count = math.ceil(evidence.cases[best] * (growth - 1))
        yield message("ranking.advice.add_cases", count=count)
