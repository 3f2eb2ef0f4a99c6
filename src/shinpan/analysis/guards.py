"""Guards: tests that look for a proven loss in something that the mean would hide.

A guard rules nothing out, so it needs no number of cases. A run's guards share one allowance for chance.
The user's own cases have the allowance that they would have alone, so model-written ones never weaken a gate.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from shinpan.analysis.gate_input import GateInput
from shinpan.analysis.labels import MIN_LABELS, is_random, with_labels
from shinpan.analysis.margins import Compared, compare, floor_test, win_rate_floor
from shinpan.analysis.missing import MOST_MISSING
from shinpan.analysis.outputs import FLAGGED, is_count, judged_criterion, judged_incidents
from shinpan.analysis.part_changes import PartChange
from shinpan.analysis.quantities import Quantity, quantities_of
from shinpan.analysis.samples import Sample, UnpairedSample, differences, estimate_of, samples_of
from shinpan.analysis.tests import BLANK, FIRST, NO_LIMIT, Gain, Test, measured, number, on
from shinpan.analysis.values import case_tables
from shinpan.judgments import LEARNED, CodedJudgments
from shinpan.messages import listed
from shinpan.result import Decision, Estimate, GuardOutcome, Interval
from shinpan.stats.corrections import lengths_differ
from shinpan.stats.inference import ALPHA, Inference, Look
from shinpan.suite.schema import Rules

# Two-sided, so that guards fail 1.5% of harmless changes at most, beside the 2.5% that criteria do.
_ALLOWANCE = 0.03
_FEWEST_OWN_LABELS = 5
OWN_CASES = "own_cases"
_SURE = 1.645  # standard errors, for a one-sided 5%
_UNKNOWN = Gain(0, -math.inf, math.inf)  # of a task with no judgments, which has only its worst case


@dataclass(frozen=True)
class _Guard:
    """A guard that waits for its share of the allowance. Each family gets an equal one."""

    family: str
    test_at: Callable[[float], Test]


def guard_tests(inputs: GateInput) -> list[Test]:
    tests = (*_tests_of(inputs, _of_length(inputs)), *_held_at_equal_length(inputs), *_of_own_cases(inputs))
    return [test for test in tests if test.gain]


def _tests_of(inputs: GateInput, of_length: Iterable[_Guard] = ()) -> list[Test]:
    guards = [*_of_tasks(inputs), *_of_verdicts(inputs), *_of_outputs(inputs)]
    guards += [*of_length, *_of_labels(inputs), *_of_parts(inputs)]
    sizes = Counter(guard.family for guard in guards)
    allowance = _ALLOWANCE if inputs.rules.gate.edition > 1 else ALPHA
    tests = [guard.test_at(allowance / len(sizes) / sizes[guard.family]) for guard in guards]
    return _without_values_of_lost_fields(tests, inputs)


def _without_values_of_lost_fields(tests: list[Test], inputs: GateInput) -> list[Test]:
    """A field that fails as a whole is named once, and not again for each of its values."""
    parts = {id(each.found.sample): each.part for each in inputs.part_changes}
    own = [(test, parts.get(id(test.sample))) for test in tests]
    lost = {
        (test.system, part.criterion, part.name)
        for test, part in own
        if part and part.kind == "fields" and test.gain and test.decision == "fail"
    }
    return [test for test, part in own if not (part and (test.system, part.criterion, part.of_field) in lost)]


def outcome_of_guard(test: Test) -> GuardOutcome:
    values, sample, gain = test.values(), test.sample, test.gain
    assert sample and gain
    quantity, criterion = sample.quantity, values.get("criterion", sample.quantity.criterion)
    is_floor, means = "floor" in test.variants, (values.get("old"), values.get("new"))
    shown = estimate_of(gain.inference, Look(), quantity.bounds) if gain.inference and not is_floor else None
    if test.kind == "invented_fields":  # its test is on the share of outputs without the field
        quantity = replace(quantity, lower_is_better=True)
    before, after = (round(mean, 10) if isinstance(mean, float) else None for mean in means)
    return GuardOutcome(
        guard=test.kind,
        system=test.system,
        decision=test.decision,
        criterion=str(criterion) if criterion else None,
        task=sample.task,
        kind=quantity.kind,
        n=sample.n,
        estimate=None if is_floor or gain is _UNKNOWN else quantity.estimate_of(gain.estimate),
        interval=_as_shown(shown, test),
        scale=quantity.scale,
        before=before,
        after=after,
        part=str(values["part"]) if "part" in values else None,
        of_own_cases=bool(test.own_cases),
    )


def _as_shown(shown: Estimate | None, test: Test) -> Interval | None:
    if shown is None or shown.interval is None or test.kind != "invented_fields":
        return shown.interval if shown else None
    return -shown.interval[1], -shown.interval[0]


def _guard(
    kind: str,
    found: Compared,
    inference: Inference | None,
    *,
    family: str | None = None,
    on_loss: Decision = "fail",
    accepted: float | None = None,
    shared_loss: float = 0.0,
    worst: Callable[[], Inference | None] = lambda: None,
    values: Callable[[], Mapping[str, object]] = dict,
    variants: tuple[str, ...] = (),
) -> _Guard:
    """Make a guard that fires where a loss is proven and its estimate is past the margin, or `accepted`.

    With a `shared_loss`, the proven loss must be larger than that.
    """
    quantity, margin = found.sample.quantity, found.comparison.margin

    def test_at(level: float) -> Test:
        alpha = found.look.share_of(level)
        gain = found.gain_of(inference, alpha) if inference else _UNKNOWN if worst() else None
        beyond = max(found.orders.reach, shared_loss)
        if found.rules.gate.edition == 1:  # its whole interval had to be past the margin
            beyond = margin or 0

        def worst_cases() -> list[Gain]:
            return [found.gain_of(each, alpha)] if (each := worst()) else []

        def wording() -> dict[str, object]:
            shown = test.worst_case if test.outcome == "gaps" else gain
            value = number(quantity.estimate_of(shown.estimate) if shown else None, quantity, signed=True)
            estimate = estimate_of(inference, found.look, quantity.bounds) if inference else found.estimate
            sentence = measured(found.sample, found.comparison, estimate, kind == "length")
            figures = {"value": value, "measured": sentence, "cases": found.sample.gaps}
            return {**found.values, **figures, **values()}

        test = Test(
            kind=kind,
            system=found.sample.system,
            gain=gain,
            worst_cases=worst_cases,
            margin=NO_LIMIT,
            accepted=(margin or 0) if accepted is None else accepted,
            is_proven=gain is not None and gain.high < -beyond and not found.owed_to_failures,
            on_loss=on_loss,
            level=level,
            sample=found.sample,
            values=wording,
            variants=(*variants, *(["no_margin"] if margin is None else [])),
            prominence=abs(gain.estimate) / quantity.span if gain else 0,
        )
        return test

    return _Guard(family or kind, test_at)


def _of_tasks(inputs: GateInput) -> Iterator[_Guard]:
    if inputs.rules.gate.each_task is False:
        return
    whole = {(each.sample.system, each.sample.quantity): each for each in _changed(inputs)}
    is_own_guarded = inputs.own is not None and inputs.rules.gate.guards.own_cases
    own = inputs.ids.is_in(inputs.own.ids.implode() if inputs.own and is_own_guarded else []).arg_true()
    for found in inputs.task_compared if whole else ():
        task, overall = found.sample, whole.get((found.sample.system, found.sample.quantity))
        if overall is None or not 1 < len(task.cases) < len(overall.sample.cases):
            continue
        if len(own) and task.cases["case"].is_in(own.implode()).all():
            continue  # the guards of the user's own cases have it
        # Where every task has a loss that the user accepts, one of them will often look larger by chance.
        all_cases, gain = overall.sample, overall.test.gain
        shared = min(max(-gain.estimate, 0), overall.accepted) if gain else 0
        fewest = _FEWEST_OWN_LABELS if inputs.rules.gate.edition > 1 else MIN_LABELS
        worst = partial(_corrected, task, all_cases, fewest, at_worst=True)
        yield _guard("task", found, _corrected(task, all_cases, fewest), worst=worst, shared_loss=shared)
        if inputs.rules.gate.length_controlled and task.controlled:
            yield _guard("task", found, task.controlled, shared_loss=shared)


def _corrected(
    own: Sample, all_cases: Sample, fewest_labels: int, at_worst: bool = False
) -> Inference | None:
    """Correct a task by its own labels or, with too few, by the bias that all the labels show."""
    task = own.worst_case if at_worst else own
    if task is None or not (task.plain and all_cases.corrected and all_cases.plain):
        return task.best if task else None
    if by_its_own := task.corrected_by(fewest_labels):
        return by_its_own.inference
    people = all_cases.corrected.inference
    return replace(
        task.plain,
        estimate=task.plain.estimate + people.estimate - all_cases.plain.estimate,
        error=math.hypot(task.plain.error, people.error),
        resamples=None,
    )


def _of_own_cases(inputs: GateInput) -> Iterator[Test]:
    """Look in the user's own cases for what would fail if no model-written ones stood beside them."""
    if not inputs.rules.gate.guards.own_cases:
        return
    if own := inputs.own:
        for test in (*map(_with_many_gaps, _own_comparisons(own, inputs)), *_tests_of(own)):
            yield _among(test, own)
    whole = inputs.with_unshared or inputs  # a floor is about the cases that the baseline lacks too
    if own := whole.own:
        yield from (_among(_with_many_gaps(test), own) for test in _own_floors(own, whole))


def _among(test: Test, own: GateInput) -> Test:
    """Mark a test as one of the user's own cases. Its headline goes before those of other guards."""
    return replace(test, own_cases=len(own.ids), prominence=test.prominence + (test.kind == OWN_CASES))


def _with_many_gaps(test: Test) -> Test:
    """Withhold a pass where a fifth of the own cases lack a value, as would make a run of them invalid."""
    sample = test.sample
    if sample is None or sample.corrected:
        return test
    is_gap = pl.col("value").is_null() & ~pl.col("identical").fill_null(False)
    share = max(side.cases.select(is_gap.mean()).item() or 0 for side in sample.sides)
    lost = Gain(-math.inf, -math.inf, -math.inf)
    return replace(test, worst_cases=lambda: [lost]) if round(share, 9) >= MOST_MISSING else test


def _own_comparisons(own: GateInput, inputs: GateInput) -> Iterator[Test]:
    whole = {(each.sample.system, each.sample.quantity.key): each.sample for each in inputs.gated}
    for found in (changed := _changed(own)):
        sample, level = found.sample, ALPHA / len(changed)
        all_cases = whole.get((sample.system, sample.quantity.key), sample)
        infer = partial(_corrected, all_cases=all_cases, fewest_labels=_FEWEST_OWN_LABELS)
        guard = partial(_guard, OWN_CASES, found)
        worst = partial(infer, sample, at_worst=True)
        yield guard(infer(sample), worst=worst, accepted=found.accepted).test_at(level)
        if own.rules.gate.length_controlled and sample.quantity.is_judged and sample.controlled:
            yield guard(sample.controlled, accepted=found.accepted).test_at(level)
        if apart := _case_by_case(sample, own.rules):
            worst = partial(infer, apart, at_worst=True)
            yield guard(infer(apart), worst=worst, on_loss="inconclusive", variants=("grouped",)).test_at(
                level
            )


def _own_floors(own: GateInput, inputs: GateInput) -> Iterator[Test]:
    whole = {(test.system, test.sample.quantity.key): test.sample for test in inputs.floors if test.sample}
    win_rates = {id(each.sample): each for each in own.compared}

    def guard(sample: Sample, bound: float, reach: float, *variants: str) -> Test:
        all_cases = whole.get((sample.system, sample.quantity.key), sample)
        infer = partial(_corrected, all_cases=all_cases, fewest_labels=_FEWEST_OWN_LABELS)
        test = floor_test(sample, bound, own.look, infer=infer)
        return replace(
            test,
            kind=OWN_CASES,
            gain=test.gain or _UNKNOWN,
            margin=NO_LIMIT,
            is_proven=test.gain is not None and test.gain.high < -reach,
            on_loss="inconclusive" if variants else "fail",
            units=None,
            variants=(*variants, "floor"),
        )

    for sample in (test.sample for test in own.floors if test.sample):
        rate = win_rates.get(id(sample))
        bound = win_rate_floor(rate) if rate else own.rules.gate.min[sample.quantity.criterion]
        yield guard(sample, bound, rate.orders.reach if rate else 0)
        if apart := _case_by_case(sample, own.rules):
            yield guard(apart, bound, rate.orders.reach if rate else 0, "grouped_floor")


def _case_by_case(sample: Sample, rules: Rules) -> Sample | None:
    """Return a sample with each case on its own, where a few groups or unpaired tasks could prove nothing.

    Its cases may err together, so a loss that only it shows withholds a pass, and fails nothing.
    """
    if sample.units >= min(rules.gate.min_cases, *(len(side.cases) for side in sample.sides)):
        return None
    alone = pl.lit(None, pl.UInt32).alias("group"), pl.lit(None, pl.Categorical).alias("task")
    if isinstance(sample, UnpairedSample):
        baseline = replace(sample.baseline, cases=sample.baseline.cases.with_columns(alone))
        sample = replace(sample, baseline=baseline)
    elif not sample.cases["group"].count():
        return None
    return replace(sample, cases=sample.cases.with_columns(alone))


def _of_parts(inputs: GateInput) -> Iterator[_Guard]:
    """Guard each field, class and item, which may be lost whole while its criterion's mean hardly moves."""
    for change in inputs.part_changes:
        kind, gain = change.part.kind, change.whole.test.gain
        guard = _guard(
            kind,
            change.found,
            change.inference(),
            family="classes" if change.part.of_field else "fields" if kind == "invented_fields" else kind,
            shared_loss=min(max(-gain.estimate, 0), change.whole.accepted) if gain else 0,
            worst=partial(change.inference, at_worst=True),
            values=partial(change.values, inputs.ids),
        )
        yield replace(guard, test_at=partial(_doubted, guard, change)) if change.is_doubted else guard


def _doubted(guard: _Guard, change: PartChange, level: float) -> Test:
    """Withhold a pass where a part is lost in too few cases to prove it, but more than noise explains."""
    test, loss = guard.test_at(level), change.worst_change
    if test.shows_loss:
        return test
    lost = Gain(loss, loss, loss)
    if change.found.sample.gaps:
        return replace(test, gain=test.gain or _UNKNOWN, worst_cases=lambda: [lost], prominence=-loss)
    return replace(
        test, gain=lost, is_proven=True, on_loss="inconclusive", variants=("few",), prominence=-loss
    )


def _of_verdicts(inputs: GateInput) -> Iterator[_Guard]:
    """Guard each criterion's verdict, which may be lost throughout while the overall one is even."""
    for found in inputs.compared if inputs.rules.gate.require != "nothing" else ():
        if found.sample.quantity.is_guarded and not found.identical:
            yield _guard("verdict", found, found.sample.best)


def _of_outputs(inputs: GateInput) -> Iterator[_Guard]:
    """Guard against more failures, empty outputs and the like, however little they move a score."""
    rules = inputs.rules
    if rules.baseline is None or rules.gate.require == "nothing":
        return
    watched = [each.criterion for each in inputs.quantities if each.is_compared and each.is_judged]
    of_judge = judged_incidents(inputs.table.filter(pl.col("criterion").is_in(watched)))
    switched_on = [name for name, is_on in rules.gate.guards if is_on]
    table = pl.concat([inputs.incidents, of_judge]).filter(pl.col("method").is_in(switched_on))
    if table.is_empty():
        return
    quantities = [
        Quantity("score", name, (0.0, most), step=1.0, decides=False, lower_is_better=True, method=guard)
        for name, guard, most in table["criterion", "method", "scale_max"].unique().sort("criterion").rows()
    ]
    labels = inputs.labels
    if labels is not None:
        labels = judged_incidents(labels.filter(is_random(rules)), keep_all=True)
        labels = labels.filter(pl.col("criterion").is_in([each.criterion for each in quantities]))
    for found in _compare(_differences_in(table, quantities, rules, labels), inputs):
        guard = found.sample.quantity.method or ""
        yield _guard(
            guard,
            found,
            found.sample.best,
            family="outputs",
            on_loss="inconclusive" if guard == FLAGGED else "fail",
            values=partial(_about_incidents, found.sample, inputs),
            variants=("count",) if is_count(found.sample.quantity.criterion) else (),
        )


def _about_incidents(sample: Sample, inputs: GateInput) -> dict[str, object]:
    criterion = judged_criterion(sample.quantity.criterion)
    judged = next((each for each in inputs.quantities if each.criterion == criterion), None)
    if len(sample.sides) > 1:
        old, new = (side.mean for side in sample.sides)
    else:
        paired = sample.cases.drop_nulls("value")
        old, new = paired.select(pl.col("baseline_value", "candidate_value").mean()).row(0)
    return {
        "criterion": criterion,
        "on": on(judged) if judged else BLANK,
        "old": old,
        "new": new,
        "ids": listed(inputs.ids.gather(sample.cases.filter(pl.col("value") > 0)["case"]).to_list() or [""]),
    }


def _of_length(inputs: GateInput) -> Iterator[_Guard]:
    for found in _open_to_length(inputs):
        if found.sample.controlled and found.sample.controlled is not found.sample.plain:
            yield _guard("length", found, found.sample.controlled, on_loss="inconclusive")


def _held_at_equal_length(inputs: GateInput) -> Iterator[Test]:
    """Where a change in length has provably lifted the score, the margin must hold without that lift.

    The fit reaches beyond the data there, so that a loss as large as the margin could seldom be proven.
    """
    for found in _open_to_length(inputs):
        sample, margin = found.sample, found.comparison.margin
        if not margin or found.few_changed or not lengths_differ(*sample.lengths, paired=inputs.rules.paired):
            continue
        # The pairs speak first, unless their lengths never come close enough to say much.
        fits = [each for each in (sample.controlled, sample.controlled_across_cases) if each]
        for equal in fits[::-1] if fits and _SURE * fits[0].error > margin else fits:
            test = _guard("length", found, equal, on_loss="inconclusive").test_at(2 * ALPHA)
            test = replace(test, margin=margin, is_proven=False)
            if _is_lifted(sample, equal):
                yield test
                break
            if test.passes:
                break


def _is_lifted(sample: Sample, equal: Inference) -> bool:
    """Test the lift, whose variance is the controlled estimate's less the plain one's (Hausman)."""
    plain = sample.plain or equal
    lift = sample.quantity.sign * (plain.estimate - equal.estimate)
    return lift > _SURE * math.sqrt(max(equal.error**2 - plain.error**2, 0))


def _open_to_length(inputs: GateInput) -> list[Compared]:
    """Return the comparisons that length may have swayed. Labels already correct a judge's taste for it."""
    judged = (
        each for each in _changed(inputs) if each.sample.quantity.is_judged and not each.sample.corrected
    )
    return list(judged) if inputs.rules.gate.length_controlled is None else []


def _of_labels(inputs: GateInput) -> Iterator[_Guard]:
    """Guard by labels that are few, chosen or learned from. They cannot correct a judge, only refute it."""
    rules, every_label = inputs.rules, inputs.all_labels
    if every_label is None or not rules.gate.guards.labels:
        return
    labels, floors = every_label, [test.sample for test in inputs.floors if test.sample]
    deciding = (*(each.sample for each in inputs.gated), *floors)
    for kind, criterion in {each.quantity.key for each in deciding if each.corrected}:
        is_used = is_random(rules) & ~LEARNED & (pl.col("kind") == kind) & (pl.col("criterion") == criterion)
        labels = labels.filter(~is_used)
    quantities = _labelled_quantities(every_label, inputs)
    known = pl.DataFrame([each.key for each in quantities], ["kind", "criterion"], orient="row")
    labels = labels.join(known.cast(pl.Categorical), on=["kind", "criterion"], how="semi")
    if labels.is_empty():
        return
    gated = {each.sample.system for each in _changed(inputs)}
    for found in _compare(_labelled_samples(labels, quantities, inputs), inputs):
        sample, quantity = found.sample, found.sample.quantity
        if sample.system in gated and (quantity.is_compared or not quantity.is_rule):
            is_task = sample.task is not None
            yield _guard(
                "labels",
                found,
                sample.plain,
                family="labels by task" if is_task else None,
                on_loss="inconclusive",
                accepted=None if is_task else found.accepted,
                variants=("task",) if is_task else (),
            )
    bounds = {(each.system, each.quantity.key) for each in floors}
    for sample in samples_of(case_tables(labels, rules, quantities)[0].cases, quantities, rules.seed):
        if (sample.system, sample.quantity.key) in bounds:
            yield _floor_guard(sample, rules.gate.min[sample.quantity.criterion], inputs.look)


def _labelled_samples(labels: CodedJudgments, quantities: list[Quantity], inputs: GateInput) -> list[Sample]:
    """Compare the labels whoever gave them: by case, by task, and apart where a case has only one side's."""
    rules, tasks = inputs.rules, inputs.table.group_by("case").agg(pl.col("task", "group").max())
    pooled = labels.drop("task", "group").join(tasks, on="case", how="left", maintain_order="left")
    pooled = pooled.with_columns(judge=pl.when(pl.col("kind") != "score").then("judge"))
    found = _differences_in(pooled, quantities, rules)
    if rules.gate.each_task is not False and tasks["task"].n_unique() > 1:
        by_task = _differences_in(pooled, quantities, rules, by_task=True)
        found += [each for each in by_task if each.n >= _FEWEST_OWN_LABELS]
    apart = pooled.filter(pl.col("system").n_unique().over("case", "criterion") == 1, kind="score")
    if rules.paired and apart["system"].n_unique() > 1:
        apart = apart.with_columns(task=pl.lit(None, pl.Categorical))
        found += _differences_in(apart, quantities, rules.changed(paired=False))
    return [each for each in found if each.plain]


def _labelled_quantities(labels: CodedJudgments, inputs: GateInput) -> list[Quantity]:
    """Return what people labelled, which includes questions that the judge was not asked."""
    asked, score = {each.key: each for each in inputs.quantities}, pl.col("score")
    others = labels.with_columns(  # scores that came with no scale have at least their own range
        scale_min=pl.coalesce(pl.col("scale_min").min(), score.min()).over("kind", "criterion"),
        scale_max=pl.coalesce(pl.col("scale_max").max(), score.max()).over("kind", "criterion"),
    ).filter((pl.col("kind") == "verdict") | (pl.col("scale_max") > pl.col("scale_min")))
    for kind, criterion in asked:
        others = others.filter((pl.col("kind") != kind) | (pl.col("criterion") != criterion))
    found = {each.key: each for each in quantities_of(others, inputs.rules)} | asked
    shown = {each.name for each in inputs.rules.criteria if not each.gated}
    return [
        replace(each, weight=0, most_unjudged=1.0)
        for each in found.values()
        if each.is_judged and each.criterion not in shown
    ]


def _floor_guard(sample: Sample, bound: float, look: Look) -> _Guard:
    def test_at(level: float) -> Test:
        test = floor_test(sample, bound, look, level=level)
        return replace(
            test,
            kind="labels",
            margin=NO_LIMIT,
            worst_cases=tuple,
            on_loss="inconclusive",
            units=None,
            variants=("floor",),
            prominence=FIRST,
        )

    return _Guard("labels", test_at)


def _changed(inputs: GateInput) -> list[Compared]:
    return [each for each in inputs.gated if not each.identical]


def _differences_in(
    table: CodedJudgments,
    quantities: Sequence[Quantity],
    rules: Rules,
    labels: CodedJudgments | None = None,
    *,
    by_task: bool = False,
) -> list[Sample]:
    """Set each candidate against the baseline in another table of the same cases, such as the labels."""
    scores, pairs = case_tables(table, rules, quantities)
    if labels is not None:
        scores, pairs = map(with_labels, (scores, pairs), case_tables(labels, rules, quantities))
    return differences(table, scores.cases, pairs.cases, quantities, rules, by_task=by_task)


def _compare(samples: list[Sample], inputs: GateInput) -> list[Compared]:
    plain = inputs.rules.changed(gate=inputs.rules.gate.changed(length_controlled=False))
    found = compare(samples, plain, inputs.look, {}, {}, inputs.facts.identical)
    return [each for each in found if not each.identical]
