"""Missing judgments, measures and outputs: when they make a run invalid, and what a result says of them.

A judge tends to fail on exactly the outputs that went wrong. Gaps too small to be caught here enter each
test's worst case, which `Sample.worst_case` fills in.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from shinpan.analysis.gate_input import Candidate, GateInput
from shinpan.analysis.measures import about_measure
from shinpan.analysis.quantities import NO_CLAIM
from shinpan.analysis.samples import Sample
from shinpan.analysis.tests import BLANK, FIRST, GateFinding, about, as_clause, lasting_doubt
from shinpan.analysis.values import PanelMissing
from shinpan.calls import remedy
from shinpan.judgments import CHECK_ERROR, HAS_VALUE, METRIC, NOT_MADE, SYSTEM_JUDGED, Judgments
from shinpan.messages import joined, listed, message, section
from shinpan.messages.diagnostics import with_cause
from shinpan.result import CaseCounts, Missing, SystemFailures
from shinpan.stats.inference import rates_differ, sign_test, wilson
from shinpan.text import Text

MOST_MISSING = 0.2
_CAUSE = pl.col("cause").fill_null("not_judged")
_UNEVEN_MISSING_P = 0.01
_LONGEST_MESSAGE = 400
# Their messages are shinpan's own, and add nothing to the cause, or another note gives them.
_SELF_EXPLAINED = ["unreadable", "out_of_range", "truncated", "timeout", "expired", NOT_MADE, CHECK_ERROR]


@dataclass(frozen=True)
class _MissingCases:
    """The cases of one sample that lack a judgment: from `judge`, or else from every judge."""

    sample: Sample
    judge: str | None
    of_candidate: frozenset[int]
    of_baseline: frozenset[int]


def check_share(candidate: Candidate) -> Iterator[GateFinding]:
    """Make the run invalid if either side lacks a fifth of its judgments or of a measure's values."""
    said, baseline = set(), candidate.inputs.rules.baseline or ""
    for missing in _missing_cases(candidate):
        quantity, asked = missing.sample.quantity, len(missing.sample.cases)
        for system, cases in ((candidate.name, missing.of_candidate), (baseline, missing.of_baseline)):
            if asked and len(cases) / asked >= MOST_MISSING and (system, quantity) not in said:
                said.add((system, quantity))
                counts = {"missing": len(cases), "asked": asked, "share": len(cases) / asked}
                values = about(system, quantity) | counts | {"from_judge": _from(missing.judge)}
                yield GateFinding("invalid", "much_missing", values)
    measured = [each for ratio in candidate.ratios for each in (ratio.pair.new, ratio.pair.old)]
    measured += [limit.sample for limit in candidate.limits]
    for sample in {(each.measure, each.system): each for each in measured}.values():
        if sample.missing >= MOST_MISSING * len(sample.outputs):
            yield GateFinding("invalid", "measure_missing", about_measure(sample))


def check_balance(candidate: Candidate) -> Iterator[GateFinding]:
    """Make the run invalid if one side clearly lacks more scores than the other."""
    is_paired, (old_cases, new_cases) = candidate.inputs.rules.paired, _case_counts(candidate)
    for judge, old, new in _one_sided_counts(candidate):
        p = sign_test(old, new) if is_paired else rates_differ((old, old_cases), (new, new_cases))
        if p < _UNEVEN_MISSING_P:
            counts = {"only_baseline": old, "only_candidate": new, "from_judge": _from(judge)}
            values = candidate.compared[0].values | counts | {"old_cases": old_cases, "new_cases": new_cases}
            overrides = [] if is_paired else ["uneven_missing_unpaired"]
            yield GateFinding("invalid", "uneven_missing", values, overrides)
            return


def check_shared_failures(candidate: Candidate) -> Iterator[GateFinding]:
    """Leave undecided a loss that comes only from failures, which the baseline has as often."""
    for found in candidate.compared:
        if found.owed_to_failures and not found.test.passes:
            values = found.values | about_failures(candidate.inputs.failures[candidate.name])
            yield lasting_doubt("both_fail", values, FIRST)
            return


def failing_baseline(inputs: GateInput) -> GateFinding | None:
    """Make the run invalid if the baseline often failed, since the cases left may be the easy ones."""
    failures = inputs.baseline_failures
    if failures is None or failures.failed < MOST_MISSING * failures.outputs:
        return None
    is_compared = len(inputs.systems) > 1 and inputs.rules.gate.require != "nothing"
    is_compared &= any(each.is_compared for each in inputs.quantities) or bool(inputs.gated_ratios)
    matters = is_compared or failures.system in inputs.facts.broken
    return GateFinding("invalid", "baseline_failed", about_failures(failures)) if matters else None


def stopped_by_failures(inputs: GateInput) -> dict[str, tuple[GateFinding, ...]]:
    """Fail each candidate that failed on all of its first cases. The others were not judged."""
    return {
        name: (GateFinding("fail", "broken", about_failures(inputs.failures[name]), lies_in_cases=False),)
        for name in inputs.facts.broken
        if name != inputs.rules.baseline and name in inputs.failures
    }


def about_failures(failures: SystemFailures) -> dict[str, object]:
    counts = {"cases": failures.cases, "failed": failures.failed, "outputs": failures.outputs}
    share, error = failures.failed / failures.outputs, as_clause(failures.errors[0].error)
    return {"system": failures.system, "share": share, "error": error, **counts}


def is_surely_little(candidate: Candidate) -> bool:
    """Say whether, at an early look, what is missing is surely too little to decide the whole run."""
    old_cases, new_cases = _case_counts(candidate)
    if any(new * old_cases > old * new_cases for _, old, new in _one_sided_counts(candidate)):
        return False
    counts = []
    for missing in _missing_cases(candidate):
        whole, both = len(missing.sample.cases), missing.of_baseline & missing.of_candidate
        counts += [(len(cases), whole, MOST_MISSING) for cases in (missing.of_baseline, missing.of_candidate)]
        counts += [(len(both), whole, missing.sample.quantity.most_unjudged)] if missing.judge is None else []
    if failures := candidate.inputs.baseline_failures:
        counts.append((failures.failed, failures.outputs, MOST_MISSING))
    return all(wilson(part / whole, whole)[1] < most for part, whole, most in counts if part)


def _missing_cases(candidate: Candidate) -> Iterator[_MissingCases]:
    inputs = candidate.inputs
    for sample in (each.sample for each in candidate.compared):
        if sample.quantity.method != NO_CLAIM:  # it lacks just what its own criterion lacks
            yield from _of_comparison(sample, inputs)
    for sample in (test.sample for test in candidate.floors if test.sample):
        panel = inputs.panel_missing_scores if sample.quantity.kind == "score" else inputs.panel_missing_pairs
        yield from _by_judge(sample, panel)
    for rule in candidate.case_rules:
        if not (rule.is_broken or rule.must_pass):  # nothing that is missing could mend a broken rule
            sample = inputs.whole_sample(rule.system, rule.quantity)
            yield from _by_judge(sample, inputs.panel_missing_scores)


def _of_comparison(sample: Sample, inputs: GateInput) -> Iterator[_MissingCases]:
    if inputs.rules.paired:
        yield from _by_judge(sample, inputs.panel_missing_pairs, has_baseline=sample.quantity.kind == "score")
        return
    old, new = (_by_judge(side, inputs.panel_missing_scores) for side in sample.sides)
    yield from (_MissingCases(each.sample, each.judge, frozenset(), each.of_candidate) for each in old)
    yield from new


def _by_judge(sample: Sample, panel: PanelMissing, *, has_baseline: bool = False) -> Iterator[_MissingCases]:
    """Yield what the whole panel lacks, then what each of its judges does.

    Each judge's share is of all the cases, so that a cascade's few hard ones do not count as many.
    """
    quantity, tables = sample.quantity, dict[str | None, pl.DataFrame]({None: sample.cases})
    if len(panel):
        own = panel.filter(kind=quantity.kind, criterion=quantity.criterion, candidate=sample.system)
        by_judge = own.drop_nulls("judge").partition_by("judge", as_dict=True)
        tables |= {judge: by_judge[judge,] for (judge,) in sorted(by_judge)}
    for judge, cases in tables.items():
        old = _lacking(cases, "baseline_value") if has_baseline else frozenset()
        yield _MissingCases(sample, judge, _lacking(cases, "candidate_value"), old)


def _lacking(cases: pl.DataFrame, column: str) -> frozenset[int]:
    return frozenset(cases["case"].filter(cases[column].is_null()) if cases[column].null_count() else ())


def _one_sided_counts(candidate: Candidate) -> Iterator[tuple[str | None, int, int]]:
    """Count by judge the cases that lack some score only for the baseline, and only for the candidate."""
    scored = [each.sample for each in candidate.compared if each.sample.quantity.kind == "score"]
    by_judge: dict[str | None, tuple[set[int], set[int]]] = {}
    for sample in scored:
        for missing in _of_comparison(sample, candidate.inputs):
            old, new = by_judge.setdefault(missing.judge, (set(), set()))
            old |= missing.of_baseline
            new |= missing.of_candidate
    return ((judge, len(old - new), len(new - old)) for judge, (old, new) in by_judge.items() if old != new)


def _case_counts(candidate: Candidate) -> tuple[int, int]:
    """Count the baseline's cases, and the candidate's."""
    inputs = candidate.inputs
    if inputs.rules.paired:
        return len(inputs.ids), len(inputs.ids)
    systems = inputs.tasks["system"]
    return int(systems.eq_missing(inputs.rules.baseline).sum()), int((systems == candidate.name).sum())


def _from(judge: str | None) -> Text:
    return message("gate.phrase.from_judge", judge=judge) if judge else BLANK


@dataclass(frozen=True)
class MissingReport:
    by_cause: tuple[Missing, ...]
    cases: CaseCounts
    warnings: list[Text]
    advice: list[Text]


def report(table: Judgments, inputs: GateInput) -> MissingReport:
    """Count and explain the rows that have no value, and the rows that a system lacks altogether."""
    # A reference metric has no value where a case has no reference, and that is no fault.
    rows = table.filter(pl.col("method").ne_missing(METRIC)).select(
        "id", "criterion", "judge", "details", _CAUSE, system=SYSTEM_JUDGED, is_missing=~HAS_VALUE
    )
    main = (sample for sample in inputs.score_samples if sample.quantity.is_main)
    absent = [(sample.system, inputs.cases_asked(sample) - len(sample.cases)) for sample in main]
    gaps = rows.filter("is_missing")
    by_cause = _count_by_cause(gaps, absent)
    advice = _advice(by_cause, gaps, max((cases for _, cases in absent), default=0))
    return MissingReport(by_cause, _count_cases(rows, gaps, inputs), [*_warnings(rows, inputs)], [*advice])


def _count_by_cause(gaps: pl.DataFrame, absent: Iterable[tuple[str, int]]) -> tuple[Missing, ...]:
    said = pl.col("details").str.json_path_match("$.message").str.head(_LONGEST_MESSAGE)
    words = pl.when(~pl.col("cause").is_in(_SELF_EXPLAINED)).then(said).drop_nulls().mode().min()
    sizes = gaps.group_by("cause", "system", "judge").agg(pl.len(), words, pl.col("id").min()).rows()
    counts = Counter({(cause, system, judge): n for cause, system, judge, n, *_ in sizes})
    samples = {(cause, system, judge): (text, id) for cause, system, judge, _, text, id in sizes}
    for system, cases in absent:
        counts["not_judged", system, None] += cases
    found = []
    for key, n in sorted((+counts).items(), key=lambda item: (-item[1], [name or "" for name in item[0]])):
        (cause, system, judge), (text, id) = key, samples.get(key, (None, None))
        found.append(Missing(cause=cause, judgments=n, system=system, judge=judge, message=text, example=id))
    return tuple(found)


def _count_cases(rows: pl.DataFrame, gaps: pl.DataFrame, inputs: GateInput) -> CaseCounts:
    deciding = [each.criterion for each in inputs.quantities if each.is_main]
    unpaired = inputs.pairs.filter(pl.col("value").is_null(), pl.col("criterion").is_in(deciding))["case"]
    lacking = pl.concat([gaps["id"], inputs.ids.gather(unpaired)]).implode()
    by_case = rows.filter(pl.col("id").is_in(lacking)).group_by("id").agg(pl.col("is_missing").all())
    unanswered = int(by_case["is_missing"].sum())
    return CaseCounts(
        total=inputs.facts.total_cases or len(inputs.ids),
        judged=len(inputs.ids),
        unanswered=unanswered,
        incomplete=len(by_case) - unanswered,
        stale=inputs.facts.stale,
    )


def _advice(missing: Sequence[Missing], gaps: pl.DataFrame, absent: int) -> Iterator[Text]:
    """Give a remedy for each cause. It counts cases, since one failed call loses several judgments."""
    cases = Counter(dict(gaps.group_by("cause").agg(pl.col("id").n_unique()).sort("cause").rows()))
    cases["not_judged"] += absent
    for cause, count in (+cases).most_common():
        unknown = message("explanation.missing.other_cause", cause=with_cause(cause))
        because = section("explanation.because").get(cause, unknown)
        said = (each.message for each in missing if each.cause == cause and each.message)
        samples = [message("explanation.missing.sample", words=as_clause(words)) for words in said]
        counted = message("explanation.missing.in_cases", cases=count, because=because)
        yield joined(counted, *samples[:1], remedy(cause))


def _warnings(rows: pl.DataFrame, inputs: GateInput) -> Iterator[Text]:
    """Warn if a system lacks a fifth of its cases, or of one judge's judgments on a criterion."""
    shares = rows.group_by("system", "criterion", "judge").agg(share=pl.col("is_missing").mean())
    found = [(system, share) for system, _, _, share in shares.iter_rows()]
    deciding = (sample for sample in inputs.score_samples if sample.quantity.decides)
    found += [(sample.system, 1 - sample.n / inputs.cases_asked(sample)) for sample in deciding]
    verdicts = (each.sample for each in inputs.gated if each.comparison.kind == "verdict")
    found += [(sample.system, 1 - sample.n / len(sample.cases)) for sample in verdicts]
    heavy = sorted((system or "", share) for system, share in found if round(share, 9) >= MOST_MISSING)
    if not heavy or shares["share"].min() == 1:  # then there is no figure to be biased
        return
    systems, most = listed((system for system, _ in heavy), as_code=True), max(share for _, share in heavy)
    judges = shares.filter(pl.col("share") >= MOST_MISSING)["judge"].drop_nulls().sort()
    says_whose = len(judges) and shares["judge"].drop_nulls().n_unique() > 1
    by = message("explanation.phrase.by", judges=listed(judges, as_code=True)) if says_whose else BLANK
    yield message("explanation.missing.heavy", systems=systems, by=by, most=most)
