"""A ranking at an early look: which systems need no more judging, and whether any do."""

from shinpan.analysis.gate.settling import has_enough_cases
from shinpan.analysis.ranking.standings import Standings


def hopeless(standings: Standings) -> list[str]:
    """With measures, a cheap near-equal is what is sought, so a system must be surely past the margin."""
    losers = [system for system in standings.remaining if system not in standings.contenders]
    return [
        system
        for system in losers
        if not standings.prices or standings.is_beaten(system, standings.evidence.margin)
    ]


def ranking_is_settled(standings: Standings) -> bool:
    """With measures, the cheapest system that is still in question must be known to be near the best too."""
    out = {*hopeless(standings), *(system for system, each in standings.decisions.items() if each == "fail")}
    wanted = (
        [system for system in standings.cheapest_first if system not in out][:1] if standings.prices else []
    )
    return all(_is_surely_near(standings, system) for system in {standings.best, *wanted})


def _is_surely_near(standings: Standings, system: str) -> bool:
    evidence = standings.evidence
    is_alone = standings.contenders == [system]
    return standings.is_near_the_best(system) and (
        is_alone or has_enough_cases(evidence.quantity.rarest_loss, evidence.units[system])
    )
