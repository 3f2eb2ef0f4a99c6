"""What a result says of the systems themselves: their failures, and outputs that could not be made."""

from collections.abc import Iterator, Sequence

import polars as pl
from msgspec.structs import replace

from shinpan.analysis.estimates.failures import pass_k
from shinpan.analysis.frames.trials import has_trials, trial_outcomes
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.gate.missing import about_failures
from shinpan.calls import system_remedy
from shinpan.details import read_details
from shinpan.judgments import NOT_MADE
from shinpan.messages import joined, message
from shinpan.result import SystemSummary
from shinpan.text import Text

_MOST_CAUSES = 3


def with_reliability(summaries: Sequence[SystemSummary], inputs: GateInput) -> tuple[SystemSummary, ...]:
    """Each with the cases on which its system failed and, for pass/fail over trials, with pass^k."""
    repeated = (
        [each for each in inputs.quantities if each.is_pass_fail and each.is_main]
        if has_trials(inputs.table)
        else []
    )
    outcomes = {each.criterion: trial_outcomes(inputs.table, each) for each in repeated}
    return tuple(
        replace(
            each,
            failed=inputs.failures[each.system].cases if each.system in inputs.failures else 0,
            pass_k=pass_k(outcomes[each.criterion].filter(system=each.system))
            if each.criterion in outcomes
            else None,
        )
        for each in summaries
    )


def system_warnings(inputs: GateInput) -> Iterator[Text]:
    is_compared = len(inputs.systems) > 1
    for name, failures in inputs.failures.items():
        if name not in inputs.facts.broken:
            key = "baseline_failed" if name == inputs.rules.baseline and is_compared else "failed"
            yield message(f"explanation.systems.{key}", **about_failures(failures))
    yield from _unmade(inputs)


def _unmade(inputs: GateInput) -> Iterator[Text]:
    """The server's own words, which a count of missing judgments would hide."""
    rows = inputs.table.lazy().filter(cause=NOT_MADE).group_by("details").agg(pl.col("case").n_unique())
    by_cause: dict[str, tuple[str, int]] = {}
    for details, cases in rows.sort("case", "details", descending=True).collect().rows():
        cause, _, words = (read_details(details).message or "").partition(": ")
        commonest, before = by_cause.get(cause, (words or cause, 0))
        by_cause[cause] = commonest, before + cases
    for cause, (words, cases) in list(by_cause.items())[:_MOST_CAUSES]:
        said = message("explanation.systems.not_made", cases=cases, words=words.strip().rstrip(".。"))
        yield joined(said, system_remedy(cause))
