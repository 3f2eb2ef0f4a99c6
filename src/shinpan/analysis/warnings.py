"""A result's warnings. None of them changes the decision."""

from collections import Counter
from collections.abc import Iterator, Sequence

import polars as pl
from msgspec.structs import replace

from shinpan.analysis.conditions import (
    MOST_MISSING,
    Candidate,
    about_failures,
    inconsistencies,
    lone_task_warnings,
    unproven_gain,
)
from shinpan.analysis.gate import GateDecision
from shinpan.analysis.gate_input import GateInput
from shinpan.analysis.margins import position_decides
from shinpan.analysis.measures import RARE_RISE
from shinpan.analysis.outputs import pass_k, trial_outcomes
from shinpan.analysis.tests import BLANK
from shinpan.calls import remedy, system_remedy
from shinpan.judgments import (
    CHECK_ERROR,
    METRIC,
    NO_CALL,
    NOT_MADE,
    WORTH_TO_B,
    CodedJudgments,
    Judgments,
    has_trials,
    read_details,
)
from shinpan.messages import joined, listed, measure_title, message, section
from shinpan.result import CaseCounts, Missing, Position, SystemSummary
from shinpan.stats.inference import ALPHA
from shinpan.text import Text

# Warnings about how the judgments were made. None of them changes the decision.

_FEWEST_PAIRS = 10  # for a task's lean to mean anything


def judging_warnings(inputs: GateInput, by_judge: Sequence[Position]) -> Iterator[Text]:
    yield from _unpaired(inputs)
    yield from _low_consistency(inputs)
    yield from _leaning_judges(inputs, by_judge)
    yield from _unknown_order(inputs)
    yield from _other_pairs(inputs)
    yield from _identical_repeats(inputs.table)
    yield from _flags(inputs.table, inputs.ids)
    if stale := inputs.facts.stale:
        yield message("explanation.warning.stale", stale=stale)


def _unpaired(inputs: GateInput) -> Iterator[Text]:
    """Both systems have scores that cannot be set side by side: under other ids, or from other judges."""
    scored = {(sample.system, sample.quantity): sample.n for sample in inputs.score_samples}
    baseline = inputs.rules.baseline or ""
    apart = [
        compared.sample.system
        for compared in inputs.gated
        if compared.sample.n == 0
        and all(scored.get((name, compared.sample.quantity)) for name in (baseline, compared.sample.system))
    ]
    if apart:
        yield message("explanation.warning.unpaired", baseline=baseline, names=listed(apart))


def _low_consistency(inputs: GateInput) -> Iterator[Text]:
    for compared in inputs.compared:
        decides = compared.comparison.gated and position_decides(
            compared.sample, inputs.rules, compared.few_changed
        )
        if compared.sample.quantity.decides and not decides:
            yield from (finding.reason for finding in inconsistencies(compared, inputs))


def _leaning_judges(inputs: GateInput, by_judge: Sequence[Position]) -> Iterator[Text]:
    gate = inputs.rules.gate
    leaning = {
        position.judge
        for position in by_judge
        if position.task is None and abs(position.fairness or 0) > gate.max_fairness
    }
    for position in by_judge:
        own = gate.tasks[position.task].max_fairness if position.task in gate.tasks else None
        said_already = position.task is not None and (
            position.judge in leaning or position.pairs < _FEWEST_PAIRS
        )
        fairness = position.fairness or 0
        if abs(fairness) > (gate.max_fairness if own is None else own) and not (own is None and said_already):
            yield _leaning(position.judge, position.task, fairness)


def _leaning(judge: str | None, task: str | None, fairness: float) -> Text:
    return message(
        "explanation.warning.leaning",
        judge=message("explanation.phrase.named_judge" if judge else "explanation.phrase.judge", judge=judge),
        side=message("explanation.phrase.second" if fairness > 0 else "explanation.phrase.first"),
        task=BLANK if task is None else message("explanation.phrase.in_task", task=task),
        fairness=fairness,
    )


def _unknown_order(inputs: GateInput) -> Iterator[Text]:
    if inputs.table.select(
        (pl.col("winner").is_not_null() & ~NO_CALL & pl.col("order").is_null()).any()
    ).item():
        yield message("explanation.warning.unknown_order")


def _other_pairs(inputs: GateInput) -> Iterator[Text]:
    baseline = inputs.rules.baseline
    is_other = (pl.col("kind") == "verdict") & (pl.col("system_a") != pl.lit(baseline))
    if rows := inputs.table.select(is_other.sum()).item():
        yield message("explanation.warning.other_pairs", rows=rows, baseline=baseline)


def _identical_repeats(table: CodedJudgments) -> Iterator[Text]:
    if table["repeat"].n_unique() < 2:
        return
    rows = table.lazy().filter(~NO_CALL).with_columns(value=pl.coalesce("score", "probability", WORTH_TO_B))
    subject = ("case", "trial", "criterion", "system", "system_a", "system_b", "order")
    questions = rows.group_by("judge", *subject).agg(
        repeats=pl.col("value").count(), same=pl.col("value").min() == pl.col("value").max()
    )
    judges = (
        questions.filter(pl.col("repeats") > 1).group_by("judge").agg(pl.col("same").all()).filter("same")
    )
    for judge in judges.collect()["judge"].sort():
        key = "identical_repeats_of_judge" if judge else "identical_repeats"
        yield message(f"explanation.warning.{key}", judge=judge)


def _flags(table: CodedJudgments, ids: pl.Series) -> Iterator[Text]:
    for flag in ("unverified_quote", "verdict_in_output"):
        flagged = table["case"].filter(table["flags"].str.contains(flag, literal=True))
        if cases := flagged.n_unique():
            yield message(f"explanation.warning.{flag}", cases=cases, example=ids[flagged.sort()[0]])


# Missing judgments: counted by cause, and explained.

_LONGEST_MESSAGE = 400
_IS_MISSING = pl.col("score").is_null() & pl.col("winner").is_null()
_SYSTEM = pl.coalesce("system", "system_b")
# Their messages are shinpan's own, and add nothing to the cause, or another note gives them.
_SELF_EXPLAINED = ["unreadable", "out_of_range", "truncated", "timeout", "expired", NOT_MADE, CHECK_ERROR]


def count_missing(table: Judgments, inputs: GateInput) -> tuple[Missing, ...]:
    """The table's missing rows, and the rows that a system lacks altogether. The commonest come first."""
    rows = _judgments(table).filter(_IS_MISSING).with_columns(pl.col("cause").fill_null("not_judged"))
    words = pl.when(~pl.col("cause").is_in(_SELF_EXPLAINED)).then(
        pl.col("details").str.json_path_match("$.message").str.head(_LONGEST_MESSAGE)
    )
    grouped = rows.group_by("cause", _SYSTEM, "judge")
    sizes = grouped.agg(pl.len(), words.drop_nulls().mode().min(), pl.col("id").min()).collect().rows()
    counts = Counter({(cause, system, judge): n for cause, system, judge, n, *_ in sizes})
    samples = {(cause, system, judge): (said, id) for cause, system, judge, _, said, id in sizes}
    for system, absent in _absent_rows(inputs):
        counts["not_judged", system, None] += absent
    found = []
    for key, n in sorted((+counts).items(), key=lambda item: (-item[1], [name or "" for name in item[0]])):
        (cause, system, judge), (said, id) = key, samples.get(key, (None, None))
        found.append(Missing(cause=cause, judgments=n, system=system, judge=judge, message=said, example=id))
    return tuple(found)


def count_cases(table: Judgments, inputs: GateInput) -> CaseCounts:
    by_case = _judgments(table).group_by("id").agg(some=_IS_MISSING.any(), all=_IS_MISSING.all()).collect()
    deciding = [each.criterion for each in inputs.quantities if each.is_main]
    unpaired = inputs.pairs.filter(pl.col("value").is_null(), pl.col("criterion").is_in(deciding))["case"]
    lacks_some = pl.col("some") | pl.col("id").is_in(inputs.ids.gather(unpaired).implode())
    return CaseCounts(
        total=inputs.facts.total_cases or len(inputs.ids),
        judged=len(inputs.ids),
        unanswered=len(by_case.filter("all")),
        incomplete=len(by_case.filter(lacks_some, ~pl.col("all"))),
        stale=inputs.facts.stale,
    )


def _absent_rows(inputs: GateInput) -> Iterator[tuple[str, int]]:
    """For each system and criterion, the cases that have no row."""
    for sample in inputs.score_samples:
        if sample.quantity.is_main:
            yield sample.system, inputs.asked(sample) - len(sample.cases)


def missing_advice(missing: Sequence[Missing], table: Judgments, inputs: GateInput) -> Iterator[Text]:
    """In cases, since one failed call loses a judgment for each of its criteria."""
    rows = _judgments(table).filter(_IS_MISSING).group_by(pl.col("cause").fill_null("not_judged"))
    cases = Counter(dict(rows.agg(pl.col("id").n_unique()).sort("cause").collect().rows()))
    cases["not_judged"] += max((absent for _, absent in _absent_rows(inputs)), default=0)
    for cause, count in (+cases).most_common():
        unknown = message("explanation.missing.other_cause", cause=cause)
        because = section("explanation.because").get(cause, unknown)
        samples = [
            message("explanation.missing.sample", words=each.message.rstrip(".。"))
            for each in missing
            if each.cause == cause and each.message
        ]
        counted = message("explanation.missing.in_cases", cases=count, because=because)
        yield joined(counted, *samples[:1], remedy(cause))


def missing_warnings(table: Judgments, inputs: GateInput) -> Iterator[Text]:
    """From a fifth: of one system's judgments on a criterion, of its cases, or of one judge's replies."""
    shares = _judgments(table).group_by(_SYSTEM, "criterion", "judge").agg(share=_IS_MISSING.mean()).collect()
    found = [(system, share) for system, _, _, share in shares.iter_rows()]
    deciding = (sample for sample in inputs.score_samples if sample.quantity.decides)
    found += [(sample.system, 1 - sample.n / inputs.asked(sample)) for sample in deciding]
    verdicts = (test.sample for test in inputs.gated if test.comparison.kind == "verdict")
    found += [(sample.system, 1 - sample.n / len(sample.cases)) for sample in verdicts]
    heavy = sorted((system or "", share) for system, share in found if round(share, 9) >= MOST_MISSING)
    if not heavy or shares["share"].min() == 1:  # then there is no figure to be biased
        return
    systems, most = listed(system for system, _ in heavy), max(share for _, share in heavy)
    judges = shares.filter(pl.col("share") >= MOST_MISSING)["judge"].drop_nulls().sort()
    says_whose = len(judges) and shares["judge"].drop_nulls().n_unique() > 1
    by = message("explanation.phrase.by", judges=listed(judges)) if says_whose else BLANK
    yield message("explanation.missing.heavy", systems=systems, by=by, most=most)


def _judgments(table: Judgments) -> pl.LazyFrame:
    """A reference metric has no value where a case has no reference, and that is no fault."""
    return table.lazy().filter(pl.col("method").ne_missing(METRIC))


# What a pass is about, and what a sample of its size could not have held.


def pass_warnings(decided: GateDecision) -> Iterator[Text]:
    for candidate in decided.systems:
        if not any(finding.key == "lone_tasks" for finding in decided.by_system[candidate.name]):
            yield from lone_task_warnings(candidate)
        if decided.candidates[candidate.name] == "pass":
            yield from _accepted_losses(candidate)
            yield from _rare_rises(candidate)
            yield from _unmeasured(candidate)
            yield from _only_rules(candidate)
        if decided.candidates[candidate.name] == "pass" and not candidate.is_unchanged:
            yield from _rare_drops(candidate)
            better = (each for each in candidate.compared if each.comparison.outcome == "better")
            yield from (unproven_gain(each).reason for each in better if not each.is_surely_better)


def _accepted_losses(candidate: Candidate) -> Iterator[Text]:
    for compared in (each for each in candidate.compared if each.comparison.outcome == "worse"):
        yield message("explanation.warning.small_loss", **compared.values)
    for ratio in (each for each in candidate.ratios if each.shown.outcome == "worse"):
        on = message("gate.phrase.on", criterion=measure_title(ratio.sample.measure))
        yield message("explanation.warning.small_loss", system=candidate.name, on=on)


def _rare_drops(candidate: Candidate) -> Iterator[Text]:
    """A loss of the margin is hardest to see where a few cases fall over the whole scale."""
    for sample in (each.sample for each in candidate.compared):
        share = sample.quantity.rarest_loss or 1.0
        size = sample.labelled if sample.corrected else round(sample.effective_units)
        if (chance := (1 - share) ** size) > ALPHA:
            key = "rare_drops_in_labels" if sample.corrected else "rare_drops"
            yield message(f"explanation.limit.{key}", share=share, size=size, chance=chance)
            return


def _only_rules(candidate: Candidate) -> Iterator[Text]:
    """A rule gives a gate to a suite whose scores have none, and its pass must not seem to cover them."""
    quantities = candidate.inputs.quantities
    shown = [each.criterion for each in quantities if each.is_main and not each.is_rule]
    if shown and candidate.case_rules and not candidate.samples and candidate.inputs.rules.baseline is None:
        yield message("explanation.limit.only_rules", criteria=listed(shown))


def _rare_rises(candidate: Candidate) -> Iterator[Text]:
    for gated in candidate.gated_means:
        units = gated.test.units or 0
        if (chance := (1 - RARE_RISE) ** units) > ALPHA:
            values = {
                "measure": measure_title(gated.sample.measure),
                "share": RARE_RISE,
                "size": units,
                "chance": chance,
            }
            yield message("explanation.limit.rare_rises", **values)
            return


def _unmeasured(candidate: Candidate) -> Iterator[Text]:
    """A measure has no upper bound, so no worst case is the worst."""
    samples = (each.sample for each in candidate.gated_means)
    lacking = {sample.measure: sample.missing for sample in samples if sample.missing}
    for measure, missing in lacking.items():
        yield message(
            "explanation.limit.unmeasured",
            system=candidate.name,
            measure=measure_title(measure),
            missing=missing,
        )


# What a result says of the systems themselves: their failures, and outputs that could not be made.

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
