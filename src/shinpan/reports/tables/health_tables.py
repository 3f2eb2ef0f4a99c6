"""The tables and sentences that say how the judge did, and what the run cost."""

from collections.abc import Sequence

from shinpan.calls import remedy
from shinpan.judgments import NO_OUTPUT
from shinpan.reports.display import count, fine, money, number, percent
from shinpan.reports.interface_words import Words
from shinpan.reports.tables.cell_types import Numeral, numeral, numerals
from shinpan.reports.tables.table import Table, tabulate
from shinpan.result import Agreement, CascadeSummary, Position, Result, Usage


def _missing(result: Result, say: Words) -> list[Table]:
    several = len({each.judge for each in result.missing}) > 1
    rows = (
        {
            "cause": say.name("cause", each.cause),
            "system": each.system,
            "judge": each.judge if several else None,
            "judgments": numeral(each.judgments, count),
            "remedy": None if each.cause == NO_OUTPUT else remedy(each.cause)[say.language],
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


def _mode_facts(result: Result, say: Words) -> list[str]:
    def listed(modes: dict[str, int]) -> str:
        return ", ".join(f"{say.name('mode', mode)} × {count(rows)}" for mode, rows in modes.items())

    by_system = "; ".join(f"{system}: {listed(modes)}" for system, modes in result.modes.items())
    return [say("fact.modes", modes=by_system)] if by_system else []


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
    ]


def need_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {
            "add": say(f"add.{need.add}"),
            **numerals(count, count=need.count, calls=need.calls),
            "cost": numeral(need.cost, money),
        }
        for need in result.needs
    )
    return tabulate(say, say("title.needs"), rows)


def run_facts(result: Result, say: Words) -> list[str]:
    """Cases, calls, tokens and cost, a sentence each."""
    cases, stop = result.cases, result.early_stop
    facts = [say("fact.cases", judged=count(cases.judged), total=count(cases.total))]
    if cases.stale:
        facts.append(say("fact.stale", count=count(cases.stale)))
    if stop:
        key = "fact.stopped" if stop.stopped else "fact.not_stopped"
        facts.append(say(key, looks=stop.looks, calls=count(stop.calls_saved)))
    return facts + _mode_facts(result, say) + usage_facts(result.usage, say)


def usage_facts(usage: Usage, say: Words) -> list[str]:
    facts = []
    if usage.system_calls or usage.system_cached:
        facts.append(say("fact.outputs", made=count(usage.system_calls), cached=count(usage.system_cached)))
    if usage.calls or usage.cached or usage.failed:
        facts.append(say("fact.calls", calls=count(usage.calls), cached=count(usage.cached)))
    if usage.failed:
        facts.append(say("fact.failed_calls", failed=count(usage.failed)))
    if usage.input_tokens or usage.output_tokens:
        facts.append(say("fact.tokens", input=count(usage.input_tokens), output=count(usage.output_tokens)))
    if usage.cache_read_tokens or usage.cache_write_tokens or usage.reasoning_tokens:
        read, written = count(usage.cache_read_tokens), count(usage.cache_write_tokens)
        reasoning = count(usage.reasoning_tokens)
        facts.append(say("fact.token_parts", read=read, written=written, reasoning=reasoning))
    if usage.calls or (usage.system_calls and usage.cost != 0):
        facts.append(say("fact.no_cost") if usage.cost is None else say("fact.cost", cost=money(usage.cost)))
    return facts
