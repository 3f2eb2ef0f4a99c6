"""What a result says of pass/fail criteria: cases that newly fail, and those that a check cannot assess."""

from collections.abc import Iterator

import polars as pl

from shinpan.analysis.gate.case_rules import case_outcomes
from shinpan.analysis.gate.comparisons import Compared
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.details import read_details
from shinpan.judgments import APPLIES, CHECK_ERROR, Judgments
from shinpan.messages import listed, message
from shinpan.text import Text

_MOST_NAMED = 3


def newly_failing(inputs: GateInput) -> list[Text]:
    """Where nobody chose a tolerance, the gate's margin must not hide cases that went from pass to fail."""
    comparisons = [
        each
        for each in inputs.gated
        if inputs.rules.paired
        and each.sample.quantity.is_pass_fail
        and not each.sample.quantity.has_own_margin
    ]
    counted = [(*counts, compared) for compared in comparisons if (counts := _changes(compared, inputs))[0]]
    counted.sort(key=lambda each: -each[0])
    sentences = [
        message(
            f"explanation.headline.newly_failing{'_and_passing' if mended else ''}",
            **compared.values,
            count=count,
            mended=mended,
        )
        for count, mended, compared in counted[:_MOST_NAMED]
    ]
    if others := [
        f"{each.sample.system} ({each.comparison.criterion})" for *_, each in counted[_MOST_NAMED:]
    ]:
        sentences.append(message("explanation.headline.more_newly_failing", which=listed(others)))
    return sentences


def _changes(compared: Compared, inputs: GateInput) -> tuple[int, int]:
    """How many cases fail only for the candidate, and how many only for the baseline where it ran."""
    quantity = compared.sample.quantity
    rows = inputs.table.filter(
        pl.col("case").is_in(compared.sample.cases["case"].implode()), criterion=quantity.criterion
    )
    outcomes = case_outcomes(rows, inputs.labels, quantity)
    both = outcomes.filter(system=compared.sample.system).join(
        outcomes.filter(system=compared.comparison.baseline), on="case"
    )
    return len(both.filter(~pl.col("met"), "met_right")), len(both.filter("met", ~pl.col("met_right")))


def check_warnings(table: Judgments) -> Iterator[Text]:
    for criterion, cases, id, _ in _by_criterion(table.lazy().filter(~APPLIES)):
        yield message("explanation.checks.not_applicable", criterion=criterion, cases=cases, id=id)
    for criterion, cases, id, details in _by_criterion(table.lazy().filter(cause=CHECK_ERROR)):
        error = (read_details(details).message or "").strip().rstrip(".。")
        yield message("explanation.checks.error", criterion=criterion, cases=cases, id=id, error=error)


def _by_criterion(rows: pl.LazyFrame) -> list[tuple[str, int, str, str | None]]:
    """How many cases, with the first one's id and details."""
    counted = rows.sort("criterion", "id", "details").group_by("criterion", maintain_order=True)
    return (
        counted.agg(pl.col("id").n_unique().alias("cases"), pl.col("id", "details").first()).collect().rows()
    )
