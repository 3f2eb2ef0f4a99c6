"""Which run a report is of, and its cases, calls, tokens and cost, a sentence each."""

from shinpan.reports.display import count, money
from shinpan.reports.interface_words import Words
from shinpan.result import Result, Usage
from shinpan.run_record import RunOrigin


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


def usage_facts(usage: Usage, say: Words) -> list[str]:
    return call_facts(usage, say) + token_facts(usage, say)


def call_facts(usage: Usage, say: Words) -> list[str]:
    facts = []
    if usage.system_calls or usage.system_cached:
        facts.append(say("fact.outputs", made=count(usage.system_calls), cached=count(usage.system_cached)))
    # A result of the first release has no causes.
    by_cause = usage.failed_by_cause or ({"retried": usage.failed} if usage.failed else {})
    if failed := sum(by_cause.values()):
        causes = ", ".join(
            f"{say.name('cause', cause)} × {count(calls)}" for cause, calls in by_cause.items()
        )
        facts.append(
            say("fact.failed_calls", calls=usage.calls + failed, failed=count(failed), causes=causes)
        )
    elif usage.calls:
        facts.append(say("fact.calls", calls=usage.calls))
    if usage.cached:
        facts.append(say("fact.cached", cached=usage.cached))
    if usage.calls or (usage.system_calls and usage.cost != 0):
        facts.append(say("fact.no_cost") if usage.cost is None else say("fact.cost", cost=money(usage.cost)))
    return facts


def token_facts(usage: Usage, say: Words) -> list[str]:
    facts = []
    if usage.input_tokens or usage.output_tokens:
        facts.append(say("fact.tokens", input=count(usage.input_tokens), output=count(usage.output_tokens)))
    if usage.cache_read_tokens or usage.cache_write_tokens or usage.reasoning_tokens:
        read, written = count(usage.cache_read_tokens), count(usage.cache_write_tokens)
        reasoning = count(usage.reasoning_tokens)
        facts.append(say("fact.token_parts", read=read, written=written, reasoning=reasoning))
    return facts
