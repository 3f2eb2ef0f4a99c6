"""A result's warnings, none of which changes the decision. Those on missing judgments are in missing.py."""

from collections.abc import Iterator, Sequence

import polars as pl

from shinpan.analysis.gate import GateDecision, inconsistencies, lone_task_warnings, unproven_gain
from shinpan.analysis.gate_input import Candidate, GateInput
from shinpan.analysis.labels import MIN_LABELS, is_random, unanswered_in_sample
from shinpan.analysis.margins import position_decides
from shinpan.analysis.measures import RARE_RISE, about_measure
from shinpan.analysis.missing import about_failures
from shinpan.analysis.outputs import FLAGGED
from shinpan.analysis.ranking import MOST_RANKED, Standings, judges_differ, ranked_quantity
from shinpan.analysis.tests import BLANK, about_sample, as_clause, number
from shinpan.calls import MISSING_ITEMS, remedy_for
from shinpan.judgments import (
    CHECK_ERROR,
    NO_CALL,
    NOT_APPLICABLE,
    NOT_MADE,
    WORTH_TO_B,
    CodedJudgments,
    Judgments,
    read_details,
)
from shinpan.messages import joined, listed, measure_title, message
from shinpan.messages.diagnostics import with_cause
from shinpan.result import CaseCounts, Position
from shinpan.stats.inference import ALPHA
from shinpan.suite.schema import Gate
from shinpan.text import Text

_FEWEST_PAIRS = 10  # for a task's lean to mean anything
_MOST_CAUSES = 3


def about_systems(inputs: GateInput) -> Iterator[Text]:
    is_compared = len(inputs.systems) > 1
    for name, failures in inputs.failures.items():
        if name not in inputs.facts.broken:
            key = "baseline_failed" if name == inputs.rules.baseline and is_compared else "failed"
            yield message(f"explanation.systems.{key}", **about_failures(failures))
    yield from _unmade(inputs)


def _unmade(inputs: GateInput) -> Iterator[Text]:
    """Give the server's own words on outputs that were not made, which a count of gaps would hide."""
    rows = inputs.table.filter(cause=NOT_MADE).group_by("details").agg(pl.col("case").n_unique())
    by_cause: dict[str, tuple[Text, int]] = {}
    for details, cases in rows.sort("case", "details", descending=True).rows():
        cause, _, given = (read_details(details).message or "").partition(": ")
        commonest, before = by_cause.get(cause, (as_clause(given) if given else with_cause(cause), 0))
        by_cause[cause] = commonest, before + cases
    by_cause.pop("not_judged", None)  # the run had stopped, and says why itself
    for cause, (words, cases) in list(by_cause.items())[:_MOST_CAUSES]:
        said = message("explanation.systems.not_made", cases=cases, words=words)
        yield joined(said, remedy_for("system", cause))


def about_judging(inputs: GateInput, by_judge: Sequence[Position]) -> Iterator[Text]:
    table, baseline = inputs.table, inputs.rules.baseline
    yield from _unpaired(inputs)
    if inputs.has_verdicts:
        yield from _low_consistency(inputs)
        yield from _leaning_judges(inputs.rules.gate, by_judge)
        if table.select((pl.col("winner").is_not_null() & ~NO_CALL & pl.col("order").is_null()).any()).item():
            yield message("explanation.warning.unknown_order")
        is_other = (pl.col("kind") == "verdict") & (pl.col("system_a") != pl.lit(baseline))
        if rows := table.select(is_other.sum()).item():
            yield message("explanation.warning.other_pairs", rows=rows, baseline=baseline)
    yield from _identical_repeats(table)
    for flag in ("unverified_quote", FLAGGED):
        flagged = table["case"].filter(table["flags"].str.contains(flag, literal=True))
        if cases := flagged.n_unique():
            yield message(f"explanation.warning.{flag}", cases=cases, example=inputs.ids[flagged.sort()[0]])
    if stale := inputs.facts.stale:
        yield message("explanation.warning.stale", stale=stale)


def _unpaired(inputs: GateInput) -> Iterator[Text]:
    """Warn where both systems have scores but share none, since their ids or their judges differ."""
    scored = {(sample.system, sample.quantity): sample.n for sample in inputs.score_samples}
    baseline = inputs.rules.baseline or ""
    apart = [
        compared.sample.system
        for compared in inputs.gated
        if compared.sample.n == 0
        and all(scored.get((name, compared.sample.quantity)) for name in (baseline, compared.sample.system))
    ]
    if apart:
        yield message("explanation.warning.unpaired", baseline=baseline, names=listed(apart, as_code=True))


def _low_consistency(inputs: GateInput) -> Iterator[Text]:
    for each in inputs.compared:
        decides = each.comparison.gated and position_decides(each.sample, inputs.rules, each.few_changed)
        if each.sample.quantity.decides and not decides:
            yield from (finding.reason for finding in inconsistencies(each, inputs))


def _leaning_judges(gate: Gate, by_judge: Sequence[Position]) -> Iterator[Text]:
    overall = (each for each in by_judge if each.task is None)
    leaning = {each.judge for each in overall if abs(each.fairness or 0) > gate.max_fairness}
    for each in by_judge:
        own = gate.tasks[each.task].max_fairness if each.task in gate.tasks else None
        if own is None and each.task is not None and (each.judge in leaning or each.pairs < _FEWEST_PAIRS):
            continue
        if abs(fairness := each.fairness or 0) > (gate.max_fairness if own is None else own):
            judge = "named_judge" if each.judge else "judge"
            yield message(
                "explanation.warning.leaning",
                judge=message(f"explanation.phrase.{judge}", judge=each.judge),
                side=message("explanation.phrase.second" if fairness > 0 else "explanation.phrase.first"),
                task=BLANK if each.task is None else message("explanation.phrase.in_task", task=each.task),
                fairness=fairness,
            )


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


def about_passes(decided: GateDecision) -> Iterator[Text]:
    """Say what each pass is about, and what a sample of its size could not have shown."""
    for candidate in decided.systems:
        if not any(finding.key == "lone_tasks" for finding in decided.by_system[candidate.name]):
            yield from lone_task_warnings(candidate)
        if decided.candidates[candidate.name] == "pass":
            yield from _accepted_losses(candidate)
            yield from _rare_rises(candidate)
            yield from _unmeasured(candidate)
            yield from _only_rules(candidate, decided)
        if decided.candidates[candidate.name] == "pass" and not candidate.is_unchanged:
            yield from _rare_drops(candidate)
            better = (each for each in candidate.compared if each.comparison.outcome == "better")
            yield from (unproven_gain(each).reason for each in better if not each.is_surely_better)


def about_origins(decided: GateDecision, cases: CaseCounts) -> Iterator[Text]:
    if decided.decision == "pass" and cases.model_written == cases.total:
        yield message("explanation.limit.all_model_written")


def _accepted_losses(candidate: Candidate) -> Iterator[Text]:
    for compared in (each for each in candidate.compared if each.comparison.outcome == "worse"):
        yield message("explanation.warning.small_loss", **compared.values)
    for ratio in (each for each in candidate.ratios if each.shown.outcome == "worse"):
        on = message("gate.phrase.on", criterion=measure_title(ratio.sample.measure))
        yield message("explanation.warning.small_loss", system=candidate.name, on=on)


def _rare_drops(candidate: Candidate) -> Iterator[Text]:
    """Warn if the sample could have missed a loss in which a few cases fall over the whole scale."""
    for sample in (each.sample for each in candidate.compared):
        share = sample.quantity.rarest_loss or 1.0
        size = sample.labelled if sample.corrected else round(sample.effective_units)
        if (chance := (1 - share) ** size) > ALPHA:
            key = "rare_drops_in_labels" if sample.corrected else "rare_drops"
            yield message(f"explanation.limit.{key}", share=share, size=size, chance=chance)
            return


def _only_rules(candidate: Candidate, decided: GateDecision) -> Iterator[Text]:
    """Warn where only rules were gated, so that a system's pass does not seem to cover its scores."""
    quantities = candidate.inputs.quantities
    shown = [each.criterion for each in quantities if each.is_main and not each.is_rule]
    if shown and candidate.case_rules and not candidate.samples and candidate.inputs.rules.baseline is None:
        key = "only_rules" if decided.decision == "pass" else "only_rules_of_some"
        yield message(f"explanation.limit.{key}", criteria=listed(shown, as_code=True))


def _rare_rises(candidate: Candidate) -> Iterator[Text]:
    for gated in candidate.gated_means:
        size, measure = gated.test.units or 0, measure_title(gated.sample.measure)
        if (chance := (1 - RARE_RISE) ** size) > ALPHA:
            yield message(
                "explanation.limit.rare_rises", measure=measure, share=RARE_RISE, size=size, chance=chance
            )
            return


def _unmeasured(candidate: Candidate) -> Iterator[Text]:
    """Warn of missing measures. A measure has no upper bound, so even its worst case may be too kind."""
    for sample in {each.sample.measure: each.sample for each in candidate.gated_means}.values():
        if sample.missing:
            yield message("explanation.limit.unmeasured", **about_measure(sample))


def about_labels(inputs: GateInput) -> Iterator[Text]:
    if inputs.given_labels is not None and len(
        unsure := unanswered_in_sample(inputs.given_labels, inputs.rules)
    ):
        key = "open_items" if (unsure["cause"] == MISSING_ITEMS).any() else "left_out"
        yield message(f"review.unsure.{key}", cases=unsure["case"].n_unique())
    if inputs.labels is None:
        return
    unused = inputs.labels.filter(~is_random(inputs.rules))["sample"]
    if routed := unused.count():
        yield message("explanation.labels.routed", routed=routed)
    if unmarked := unused.null_count():
        yield message("explanation.labels.unmarked", unmarked=unmarked)
    short = inputs.uncorrected
    if short and not unmarked:
        each = [message("explanation.phrase.labelled", **about_sample(r), labels=r.labelled) for r in short]
        names = Text(listed(one.en for one in each).en, listed(one.ja for one in each).ja)
        yield message("explanation.labels.too_few", names=names, min_labels=MIN_LABELS)
    yield from _biased_judge(inputs)


def _biased_judge(inputs: GateInput) -> Iterator[Text]:
    """Warn where the judge's own estimate lies outside the corrected interval."""
    for compared in inputs.gated:
        sample, interval, mean = compared.sample, compared.comparison.interval, compared.sample.mean
        if sample.corrected and interval and mean is not None and not interval[0] <= mean <= interval[1]:
            judge = number(mean, sample.quantity, signed=True)
            people = number(compared.comparison.estimate, sample.quantity, signed=True)
            yield message("explanation.labels.biased_judge", **compared.values, judge=judge, people=people)


def about_ranking(standings: Standings | None, inputs: GateInput) -> Iterator[Text]:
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
        yield message("ranking.not_compared", best=best, systems=listed(apart, as_code=True))


def about_checks(table: Judgments) -> Iterator[Text]:
    """Warn of the cases that a check could not assess, and name the first of them."""
    rows = table["cause", "criterion", "id", "details"].filter(
        pl.col("cause").is_in([NOT_APPLICABLE, CHECK_ERROR])
    )
    counts = rows.sort("criterion", "id", "details").group_by("cause", "criterion", maintain_order=True)
    found = counts.agg(pl.col("id", "details").first(), cases=pl.col("id").n_unique()).rows()
    for cause, criterion, id, details, cases in sorted(found, key=lambda row: row[0] == CHECK_ERROR):
        key, error = (
            "error" if cause == CHECK_ERROR else cause,
            as_clause(read_details(details).message or "", of_a_check=True),
        )
        yield message(f"explanation.checks.{key}", criterion=criterion, cases=cases, id=id, error=error)
