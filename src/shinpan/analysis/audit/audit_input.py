"""An audit's input, and which of it can be used."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from shinpan.analysis.estimates.plain_agreement import MOST_JUDGES_PAIRED
from shinpan.analysis.frames.ratings import JudgeRatings, PairedRatings
from shinpan.analysis.frames.spending import WAS_CALLED
from shinpan.calls import FATAL_CAUSES, RETRIED_CAUSES
from shinpan.cases import Case
from shinpan.judgments import Judgments, judgments_table
from shinpan.messages import message
from shinpan.run_record import RunFacts
from shinpan.suite.rules import Rules
from shinpan.text import Text

_NEVER_ANSWERED = [*FATAL_CAUSES, *RETRIED_CAUSES, "budget", "not_judged", "expired", "stale"]


@dataclass(frozen=True, kw_only=True)
class AuditInput:
    table: Judgments
    rules: Rules = field(default_factory=Rules)
    facts: RunFacts = field(default_factory=RunFacts)
    labels: Judgments = field(default_factory=lambda: judgments_table([]))
    probed: Judgments = field(default_factory=lambda: judgments_table([]))
    earlier: Judgments = field(default_factory=lambda: judgments_table([]))  # to check drift against
    earlier_name: str = ""
    cases: Sequence[Case] = ()
    # The model behind a judge's or a system's name. By default the name is taken to be the model.
    judge_models: Mapping[str, str] = field(default_factory=dict)
    system_models: Mapping[str, str] = field(default_factory=dict)


def answered_rows(table: Judgments) -> Judgments:
    """The rows that say something of a judge: not pairs settled without it, nor calls that it never got."""
    unasked = pl.col("cause").is_in(_NEVER_ANSWERED).fill_null(False)
    return table.filter(pl.col("judge").is_not_null() & ~unasked & WAS_CALLED)


def input_warnings(inputs: AuditInput, ratings: JudgeRatings, labelled: PairedRatings) -> Iterator[Text]:
    unanswered = pl.concat([inputs.table["cause"], inputs.probed["cause"]])
    if len(causes := unanswered.filter(unanswered.is_in(_NEVER_ANSWERED))):
        names = ", ".join(causes.unique().sort())
        yield message("audit.warning.unanswered", judgments=len(causes), names=names)
    if routed := len(inputs.labels.filter(sample="routed")):
        yield message("audit.warning.routed", routed=routed)
    if len(inputs.labels) > routed and labelled.is_empty():
        yield message("audit.warning.no_label_matches")
    cases = ratings.group_by("judge").agg(pl.col("id").n_unique())["id"]
    if cases.n_unique() > 1 and cases.sort()[0] < 0.9 * ratings["id"].n_unique():
        yield message("audit.warning.different_cases")
    if len(cases) > MOST_JUDGES_PAIRED:
        yield message("audit.warning.many_judges", most_judges_paired=MOST_JUDGES_PAIRED)
